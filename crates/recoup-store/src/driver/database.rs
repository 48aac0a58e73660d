//! Opening a database, and beginning its transactions.

use std::{path::Path, sync::Arc, time::Duration};

use recoup_core::{Error, ErrorKind, Result};

use super::{Connection, Contact, Planner, Record, Tx, mysql, postgres, sqlite};
use crate::Syntax;

/// A pool of connections to one database.
#[derive(Clone)]
pub struct Database {
    pub(crate) pool: Pool,
    pub(crate) contact: Arc<Contact>,
    name: Arc<str>,
}

#[derive(Clone)]
pub(crate) enum Pool {
    Sqlite(sqlite::Pool),
    Postgres(postgres::Pool),
    Mysql(mysql::Pool),
}

impl Database {
    /// Checks a URL without connecting: `sqlite:PATH`, `postgres://…` or `mysql://…`.
    ///
    /// # Errors
    /// If it is none of them. The message never holds the URL, which may hold a password.
    pub fn check_url(url: &str) -> Result<()> {
        match sqlite::path(url) {
            Some(path) => sqlite::check(path),
            None if mysql::is_url(url) => mysql::Options::parse(url).map(drop),
            None => postgres::Url::parse(url, Path::new("")).map(drop),
        }
    }

    /// The same for the store's URL.
    ///
    /// # Errors
    /// Also if it is MySQL's.
    pub fn check_store_url(url: &str) -> Result<()> {
        if mysql::is_url(url) {
            return Err(Error::usage(
                "the store must be SQLite or PostgreSQL; name a MySQL database under `databases`",
            ));
        }
        Self::check_url(url)
    }

    /// How SQL is written for the database at `url`.
    pub fn syntax_at(url: &str) -> Syntax {
        if mysql::is_url(url) { Syntax::Mysql } else { Syntax::Standard }
    }

    /// How SQL is written for it.
    pub fn syntax(&self) -> Syntax {
        if let Pool::Mysql(_) = self.pool { Syntax::Mysql } else { Syntax::Standard }
    }

    /// Whether `url` names an SQLite file that [`Database::connect`] would create.
    pub fn is_missing(url: &str, base: &Path) -> bool {
        sqlite::path(url).is_some_and(|path| matches!(base.join(path).try_exists(), Ok(false)))
    }

    /// Connects. Paths in the URL are relative to `base`. An SQLite file is created if it is missing.
    ///
    /// A server ends a transaction of ours that stays idle for `idle_limit`, so a frozen process loses its locks.
    ///
    /// # Errors
    /// If the database cannot be reached.
    pub async fn connect(url: &str, base: &Path, connections: u32, idle_limit: Duration) -> Result<Self> {
        Self::check_url(url)?;
        let (name, pool) = if let Some(path) = sqlite::path(url) {
            let path = base.join(path);
            (format!("SQLite at {}", path.display()), sqlite::Pool::open(&path, connections).await.map(Pool::Sqlite))
        } else if mysql::is_url(url) {
            let options = mysql::Options::parse(url)?;
            (options.describe(), mysql::Pool::open(options, connections, idle_limit).await.map(Pool::Mysql))
        } else {
            let url = postgres::Url::parse(url, base)?;
            (
                postgres::describe(&url.options),
                postgres::Pool::open(url, connections, idle_limit).await.map(Pool::Postgres),
            )
        };
        let pool = pool.map_err(|error| error.context(format!("cannot open {name}")).with_kind(ErrorKind::Failed))?;
        Ok(Self::new(pool, name))
    }

    pub(super) fn new(pool: Pool, name: String) -> Self {
        Self { pool, contact: Arc::default(), name: name.into() }
    }

    /// Which database this is, without its password.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A connection for reading, on which each statement sees the latest commit. It never waits for a writer.
    ///
    /// Take a new one after an error.
    ///
    /// # Errors
    /// If the database cannot be reached.
    pub async fn read(&self) -> Result<Tx> {
        let connection = match &self.pool {
            Pool::Sqlite(pool) => pool.reader().await.map(Connection::Sqlite),
            Pool::Postgres(pool) => pool.reader().await.map(Connection::Postgres),
            Pool::Mysql(pool) => pool.reader().await.map(Connection::Mysql),
        };
        Ok(Tx::new(connection.map_err(|error| error.context(&self.name))?, false))
    }

    /// A read-only transaction in which every statement sees the same state.
    ///
    /// # Errors
    /// If the database cannot be reached.
    pub async fn snapshot(&self) -> Result<Tx> {
        let (connection, begin) = match &self.pool {
            Pool::Sqlite(pool) => (pool.reader().await.map(Connection::Sqlite), "begin"),
            Pool::Postgres(pool) => {
                (pool.acquire(Planner::Users).await.map(Connection::Postgres), &*pool.begin_snapshot)
            }
            Pool::Mysql(pool) => (pool.snapshot().await.map(Connection::Mysql), ""),
        };
        let mut tx = Tx::new(connection.map_err(|error| error.context(&self.name))?, true);
        tx.script(begin).await?;
        Ok(tx)
    }

    /// Begins a durable transaction and runs `first`, in one round trip. Gives the rows that `first` returned.
    pub(crate) async fn begin(&self, first: &str) -> Result<(Tx, Vec<Record>)> {
        let (connection, begin) = match &self.pool {
            Pool::Sqlite(pool) => (pool.writer().await.map(Connection::Sqlite), "begin immediate"),
            Pool::Postgres(pool) => (pool.acquire(Planner::Ours).await.map(Connection::Postgres), &*pool.begin),
            Pool::Mysql(pool) => (pool.writer().await.map(Connection::Mysql), ""),
        };
        let mut tx = Tx::new(connection.map_err(|error| error.context(&self.name))?, true);
        let rows = tx.script(format!("{begin}; {first}").trim_start_matches([';', ' '])).await?;
        Ok((tx, rows))
    }

    /// Closes every connection. SQLite then folds its log into the main file.
    pub async fn close(&self) {
        match &self.pool {
            Pool::Sqlite(pool) => pool.close().await,
            Pool::Postgres(pool) => pool.connections.close().await,
            Pool::Mysql(pool) => pool.connections.close().await,
        }
    }
}
