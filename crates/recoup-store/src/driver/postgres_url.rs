//! A PostgreSQL URL, and a first connection that says what is wrong with it.

use std::path::{Path, PathBuf};

use recoup_core::{Error, Result};
use sqlx::{ConnectOptions, PgConnection, postgres::PgConnectOptions};

use super::{CONNECT_TIMEOUT, NO_ANSWER};

pub(crate) struct Url {
    pub options: PgConnectOptions,
    /// False if the URL forbids named prepared statements, for a pooler that passes as a server.
    pub allows_prepared: bool,
    /// The certificates and keys that it names, by parameter.
    files: Vec<(String, PathBuf)>,
}

impl Url {
    pub(super) fn parse(url: &str, base: &Path) -> Result<Self> {
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(Error::usage(
                "expected sqlite:PATH or postgres://USER:PASSWORD@HOST/DATABASE (or mysql://… under `databases`)",
            ));
        }
        let invalid = || {
            Error::usage("not a valid PostgreSQL URL; characters such as / and # in a password must be percent-encoded")
        };
        let url: sqlx_core::Url = url.parse().map_err(|_| invalid())?;
        let options = PgConnectOptions::from_url(&url).map_err(|_| invalid())?;
        // PgBouncer refuses a client that sets `extra_float_digits`, and the server's default is exact.
        let mut options = options.extra_float_digits(None).disable_statement_logging();
        if options.get_application_name().is_none() {
            options = options.application_name("recoup");
        }
        let mut files = Vec::new();
        for (key, value) in url.query_pairs() {
            let path = base.join(&*value);
            options = match &*key {
                "sslrootcert" => options.ssl_root_cert(&path),
                "sslcert" => options.ssl_client_cert(&path),
                "sslkey" => options.ssl_client_key(&path),
                _ => continue,
            };
            files.push((key.into_owned(), path));
        }
        let allows_prepared = !url.query_pairs().any(|(key, value)| key == "statement-cache-capacity" && value == "0");
        Ok(Self { options, allows_prepared, files })
    }

    pub(super) async fn connect(&self) -> Result<PgConnection> {
        for (key, path) in &self.files {
            std::fs::File::open(path)
                .map_err(|error| Error::failed(format!("cannot read `{key}`, {}: {error}", path.display())))?;
        }
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, self.options.connect()).await;
        connected.map_err(|_| Error::failed(NO_ANSWER))?.map_err(|error| match error {
            sqlx::Error::Io(cause) if cause.to_string().starts_with("invalid peer certificate") => Error::failed(format!(
                "the server's certificate is refused ({cause}). It must be valid for {}, and signed by the authority \
                 in the URL's `sslrootcert` or by one that this system trusts",
                self.options.get_host()
            )),
            error => super::translate(error),
        })
    }
}

/// Which database it is, without the password.
pub(crate) fn describe(options: &PgConnectOptions) -> String {
    let database = options.get_database().unwrap_or(options.get_username());
    format!("PostgreSQL at {}:{}/{database}", options.get_host(), options.get_port())
}
