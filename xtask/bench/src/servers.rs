//! The PostgreSQL servers of a benchmark, and the databases that it makes on them.

use std::{
    cell::OnceCell,
    net::SocketAddr,
    path::Path,
    process::Command,
    sync::{Arc, OnceLock},
    time::Duration,
};

use reqwest::Url;
use testbed::Postgres;

use crate::{
    Result, delay,
    site::{Site, Store},
};

pub(crate) struct Servers {
    given: Option<String>,
    delay: Option<Duration>,
    plain: OnceCell<Arc<Server>>,
    /// A log that can be decoded is larger, so only the workloads that need one pay for it.
    logical: OnceCell<Arc<Server>>,
    all_logical: bool,
}

struct Server {
    url: Url,
    proxy: Option<SocketAddr>,
    _throwaway: Option<Postgres>,
}

/// An empty database. It is dropped with this, so that no later measurement pays for its vacuum.
pub(crate) struct Database {
    server: Arc<Server>,
    name: String,
}

impl Servers {
    pub(crate) fn new(given: Option<String>, delay: Option<Duration>) -> Self {
        Self { given, delay, plain: OnceCell::new(), logical: OnceCell::new(), all_logical: false }
    }

    /// Puts every workload on the one server, as a comparison needs.
    pub(crate) fn all_logical(self) -> Self {
        Self { all_logical: true, ..self }
    }

    pub(crate) fn site(&self, store: Store) -> Result<Site> {
        match store {
            Store::Sqlite => Site::new(None),
            Store::Postgres if self.all_logical => self.logical_site(),
            Store::Postgres => Site::new(Some(self.database(&self.plain, "replica")?)),
        }
    }

    /// A site on PostgreSQL whose log can be decoded.
    pub(crate) fn logical_site(&self) -> Result<Site> {
        Site::new(Some(self.database(&self.logical, "logical")?))
    }

    fn database(&self, cell: &OnceCell<Arc<Server>>, wal_level: &str) -> Result<Database> {
        let started = cell.get().cloned().map_or_else(|| self.start(wal_level), Ok)?;
        let server = Arc::clone(cell.get_or_init(|| started));
        let name = format!("recoup_bench_{:08x}", fastrand::u32(..));
        server.sql(&format!("create database {name} template template0 encoding 'UTF8' locale 'C.UTF-8'"))?;
        Ok(Database { server, name })
    }

    fn start(&self, wal_level: &str) -> Result<Arc<Server>> {
        let settings = [("shared_buffers", "1GB"), ("max_wal_size", "4GB"), ("wal_level", wal_level)];
        let throwaway = self.given.is_none().then(|| Postgres::start_with(&settings));
        let url = throwaway.as_ref().map(Postgres::new_database).or_else(|| self.given.clone()).unwrap_or_default();
        let url = Url::parse(&url).map_err(|error| format!("--postgres: {error}"))?;
        let proxy = self.delay.map(|delay| delay::in_front_of(url.socket_addrs(|| Some(5432))?[0], delay));
        Ok(Arc::new(Server { proxy: proxy.transpose()?, url, _throwaway: throwaway }))
    }
}

impl Server {
    fn sql(&self, sql: &str) -> Result {
        psql(&self.url, &["-c", sql], Path::new(".")).map(drop)
    }
}

impl Database {
    /// The URL for what is timed, which `--delay` applies to.
    pub(crate) fn url(&self) -> String {
        let mut url = self.direct_url();
        if let Some(proxy) = self.server.proxy {
            url.set_ip_host(proxy.ip()).and(url.set_port(Some(proxy.port()))).expect("the URL has a host");
        }
        url.into()
    }

    /// Runs `psql` in `folder`, with no delay, and gives what it printed.
    pub(crate) fn psql(&self, args: &[&str], folder: &Path) -> Result<String> {
        psql(&self.direct_url(), args, folder)
    }

    fn direct_url(&self) -> Url {
        let mut url = self.server.url.clone();
        url.set_path(&self.name);
        url
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // A replication slot goes with its database, but only once nobody reads it.
        let name = &self.name;
        let readers = format!(
            "select pg_terminate_backend(pid, 5000) from pg_stat_activity where datname = '{name}' and backend_type = 'walsender'"
        );
        let dropped = [readers, format!("drop database {name} with (force)")].map(|sql| self.server.sql(&sql));
        if let [_, Err(error)] = dropped {
            eprintln!("warning: the database {name} is left: {error}");
        }
    }
}

fn psql(url: &Url, args: &[&str], folder: &Path) -> Result<String> {
    static PROGRAMS: OnceLock<std::result::Result<std::path::PathBuf, String>> = OnceLock::new();
    let mut psql = Command::new(PROGRAMS.get_or_init(testbed::find_postgres).clone()?.join("psql"));
    let output =
        psql.args(["-XqAt", "-vON_ERROR_STOP=1", "-d", url.as_str()]).args(args).current_dir(folder).output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
