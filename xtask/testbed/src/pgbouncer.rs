//! A throwaway PgBouncer in transaction mode.

use std::path::PathBuf;
use std::{env, fs};

use crate::{install_dir, keeper::Keeper};

/// The folder that holds `pgbouncer`: the first on `PATH`, Debian's, or the one in [`pgbouncer_dir`].
///
/// # Errors
///
/// Says what to do if there is none.
pub fn find_pgbouncer() -> Result<PathBuf, String> {
    let path = env::var_os("PATH").unwrap_or_default();
    let others = ["/usr/sbin".into(), pgbouncer_dir().join("root/usr/sbin")];
    let found = env::split_paths(&path).chain(others).find(|folder| folder.join("pgbouncer").is_file());
    found.ok_or_else(|| "the tests need PgBouncer: run `cargo xtask test`, which installs it, or put it on PATH".into())
}

/// Where `cargo xtask test` puts a PgBouncer that is not installed for the whole system.
pub fn pgbouncer_dir() -> PathBuf {
    install_dir().with_file_name("pgbouncer")
}

/// A pooler on a free port of 127.0.0.1. It is stopped and removed when this is dropped, or when the process dies.
#[derive(Debug)]
pub struct PgBouncer {
    keeper: Keeper,
    database: String,
}

impl PgBouncer {
    /// Starts one in front of the database at a URL from [`Postgres`](crate::Postgres).
    ///
    /// It takes its `connections` to the server in turn, so a client seldom meets the same session twice.
    pub fn start(url: &str, connections: u32) -> Self {
        Self::try_start(url, connections).unwrap_or_else(|problem| panic!("{problem}"))
    }

    /// The database's URL through the pooler.
    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/{}", self.keeper.port, self.database)
    }

    fn try_start(url: &str, connections: u32) -> Result<Self, String> {
        let place = url.rsplit_once(':').and_then(|(_, place)| place.split_once('/'));
        let (port, database) = place.ok_or("the URL must end in PORT/DATABASE")?;
        let mut keeper = Keeper::new("PgBouncer", include_str!("pgbouncer.sh"), &find_pgbouncer()?)?;
        let settings = format!(
            "[databases]\n{database} = host=127.0.0.1 port={port} user=postgres\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\n\
             default_pool_size = {connections}\nserver_round_robin = 1\nserver_login_retry = 1\n"
        );
        fs::write(keeper.home.join("settings.ini"), settings)
            .map_err(|error| format!("cannot configure PgBouncer: {error}"))?;
        keeper.start()?;
        Ok(Self { keeper, database: database.to_owned() })
    }
}
