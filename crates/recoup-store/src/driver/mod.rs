//! Connections and transactions, the same on SQLite, PostgreSQL and MySQL.

mod args;
mod embedded;
pub(crate) mod mysql;
pub(crate) mod postgres;
mod record;
mod spare;
pub(crate) mod sqlite;

use std::{
    collections::HashMap,
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

pub(crate) use args::{Arg, Filter, Rows, args};
pub use embedded::StorePool;
use futures_util::{
    StreamExt, TryFutureExt, TryStreamExt,
    stream::{self, BoxStream},
};
pub(crate) use postgres::Planner;
pub(crate) use record::Record;
use recoup_core::{Error, ErrorKind, Result};
use sqlx::{AssertSqlSafe, Executor};

use crate::Syntax;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const NO_ANSWER: &str = "no answer in 10 s";

/// The tables that users' statements write, by name.
pub(crate) type Tables = Arc<Mutex<HashMap<String, crate::Table>>>;

/// A pool of connections to one database.
#[derive(Clone)]
pub struct Database {
    pub(crate) pool: Pool,
    name: Arc<str>,
}

#[derive(Clone)]
pub(crate) enum Pool {
    Sqlite(sqlite::Pool),
    Postgres(postgres::Pool),
    Mysql(mysql::Pool),
}

/// A transaction, or a reader from [`Database::read`]. Dropping it rolls back.
pub struct Tx {
    pub(crate) connection: Connection,
    open: bool,
    abandoned: bool,
}

pub(crate) enum Connection {
    Sqlite(sqlite::Connection),
    Postgres(postgres::Connection),
    Mysql(mysql::Connection),
}

/// The words that differ between databases.
pub(crate) struct Dialect {
    /// The database's clock, in microseconds.
    pub now: &'static str,
    pub for_update: &'static str,
    pub for_share: &'static str,
    pub skip_locked: &'static str,
    /// Null-safe equality.
    pub same_as: &'static str,
    /// A case-sensitive match, and the pattern for it from one in which `*` stands for any text.
    pub matches: (&'static str, fn(&str) -> String),
    /// Joins a table, under an alias, by one lookup for each row so far. No statistics can turn that around.
    pub lookup: fn(&str, &str, &str) -> String,
    /// Placeholders in migrations.
    pub schema: &'static [(&'static str, &'static str)],
}

impl Dialect {
    pub(crate) fn fill_in(&self, sql: &str) -> String {
        self.schema.iter().fold(sql.to_owned(), |sql, (placeholder, words)| sql.replace(placeholder, words))
    }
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
            None => postgres::options(url).map(drop),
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

    /// Connects. An SQLite path is relative to `base`, and its file is created if it is missing.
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
            let options = postgres::options(url)?;
            let name = postgres::describe(&options);
            (name, postgres::Pool::open(options, connections, idle_limit).await.map(Pool::Postgres))
        };
        let pool = pool.map_err(|error| error.context(format!("cannot open {name}")).with_kind(ErrorKind::Failed))?;
        Ok(Self { pool, name: name.into() })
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
        Ok(Tx { connection: connection.map_err(|error| error.context(&self.name))?, open: false, abandoned: false })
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
        let mut tx =
            Tx { connection: connection.map_err(|error| error.context(&self.name))?, open: true, abandoned: false };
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
        let mut tx =
            Tx { connection: connection.map_err(|error| error.context(&self.name))?, open: true, abandoned: false };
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

impl Tx {
    /// Commits.
    ///
    /// # Errors
    /// If the commit failed, or its reply was lost. [`Step`](crate::Step) tells the two apart.
    pub async fn commit(mut self) -> Result<()> {
        match &mut self.connection {
            Connection::Mysql(c) => c.commit().await?,
            // After an error that nobody passed on, PostgreSQL would answer a bare `commit` by rolling back in silence.
            _ => drop(self.script("select 1; commit").await?),
        }
        self.ended();
        Ok(())
    }

    /// Rolls back, and keeps the connection for the next transaction.
    pub async fn rollback(mut self) {
        let failed = match &mut self.connection {
            _ if self.abandoned => true,
            Connection::Mysql(c) => c.rollback().await.is_err(),
            _ => self.script("rollback").await.is_err(),
        };
        if failed {
            self.open = true;
        } else if self.open {
            self.ended();
        }
    }

    fn ended(&mut self) {
        self.open = false;
        if let Connection::Postgres(c) = &mut self.connection {
            c.inner.set_idle();
        }
    }

    /// Says that a statement was given up and may still be running, so that a rollback does not wait for it.
    pub fn abandon(&mut self) {
        self.abandoned = true;
    }

    /// Ends a [`Database::snapshot`], or gives back a connection from [`Database::read`].
    pub async fn finish_reading(self) {
        if self.open {
            self.rollback().await;
        }
    }

    /// Marks a point that [`Tx::end_savepoint`] can go back to.
    ///
    /// # Errors
    /// If the database fails.
    pub async fn savepoint(&mut self) -> Result<()> {
        self.script("savepoint recoup").await.map(drop)
    }

    /// Keeps or undoes all since the last [`Tx::savepoint`].
    ///
    /// # Errors
    /// If the database fails.
    pub async fn end_savepoint(&mut self, keep: bool) -> Result<()> {
        let undo = if keep { "" } else { "rollback to recoup; " };
        let ended = self.script(&format!("{undo}release savepoint recoup")).await;
        if let (Connection::Postgres(connection), false) = (&mut self.connection, keep) {
            connection.planner = None;
        }
        ended.map(drop)
    }

    /// How SQL is written for its database.
    pub fn syntax(&self) -> Syntax {
        if let Connection::Mysql(_) = self.connection { Syntax::Mysql } else { Syntax::Standard }
    }

    pub(crate) fn dialect(&self) -> &'static Dialect {
        match self.connection {
            Connection::Sqlite(_) => &sqlite::DIALECT,
            Connection::Postgres(_) => &postgres::DIALECT,
            Connection::Mysql(_) => &mysql::DIALECT,
        }
    }

    /// Runs statements that have no parameters, and keeps none prepared.
    pub(crate) async fn script(&mut self, sql: &str) -> Result<Vec<Record>> {
        let script = sqlx::raw_sql(AssertSqlSafe(sql));
        match &mut self.connection {
            Connection::Mysql(_) if sql.is_empty() => Ok(Vec::new()),
            Connection::Mysql(c) => return c.script(sql).await,
            Connection::Sqlite(c) => c.inner.fetch(script).map_ok(Record::Sqlite).try_collect().await,
            Connection::Postgres(c) => c.inner.fetch(script).map_ok(Record::Postgres).try_collect().await,
        }
        .map_err(translate)
    }

    /// Runs one statement with parameters `$1`, `$2`, ….
    pub(crate) fn stream<'a>(&'a mut self, sql: &'a str, args: &'a [Arg<'_>]) -> BoxStream<'a, Result<Record>> {
        match &mut self.connection {
            Connection::Mysql(c) => {
                c.numbered(sql, args).map_ok(|reply| stream::iter(reply.rows).map(Ok)).try_flatten_stream().boxed()
            }
            Connection::Sqlite(c) => {
                c.inner.fetch(sqlite::query(sql, args)).map_ok(Record::Sqlite).map_err(translate).boxed()
            }
            Connection::Postgres(c) => {
                c.inner.fetch(postgres::query(sql, args)).map_ok(Record::Postgres).map_err(translate).boxed()
            }
        }
    }

    pub(crate) async fn use_planner(&mut self, planner: Planner) -> Result<()> {
        match &mut self.connection {
            Connection::Sqlite(_) | Connection::Mysql(_) => Ok(()),
            Connection::Postgres(c) => c.use_planner(planner).await,
        }
    }

    pub(crate) async fn query(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Vec<Record>> {
        self.use_planner(Planner::Ours).await?;
        self.stream(sql, args).try_collect().await
    }

    pub(crate) async fn query_first(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Option<Record>> {
        Ok(self.query(sql, args).await?.into_iter().next())
    }

    pub(crate) async fn query_one(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Record> {
        self.query_first(sql, args).await?.ok_or_else(|| Error::failed("the store lacks a row that it must have"))
    }

    /// Gives the number of rows changed.
    pub(crate) async fn execute(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<u64> {
        self.use_planner(Planner::Ours).await?;
        self.execute_as_set(sql, args).await
    }

    /// The same, with the planner left as it is.
    pub(crate) async fn execute_as_set(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<u64> {
        match &mut self.connection {
            Connection::Mysql(c) => return Ok(c.numbered(sql, args).await?.matched),
            Connection::Sqlite(c) => c.inner.execute(sqlite::query(sql, args)).await.map(|done| done.rows_affected()),
            Connection::Postgres(c) => {
                c.inner.execute(postgres::query(sql, args)).await.map(|done| done.rows_affected())
            }
        }
        .map_err(translate)
    }

    /// Runs `sql` with `rows` as its table `v`, in their order. With no rows it does nothing.
    ///
    /// On MySQL it must be a query.
    pub(crate) async fn with_rows(&mut self, rows: &Rows<'_>, sql: &str) -> Result<Vec<Record>> {
        if rows.values.is_empty() {
            return Ok(Vec::new());
        }
        self.use_planner(Planner::Ours).await?;
        let names = &rows.names;
        match &mut self.connection {
            Connection::Sqlite(c) => {
                let (head, tail) = (format!("with v({names}) as (values "), format!(") {sql}"));
                c.in_pieces((&head, &tail), (rows.values.len() / rows.width, rows.width), rows.values.iter()).await
            }
            Connection::Postgres(c) => c.with_arrays(rows, sql).await,
            Connection::Mysql(c) => c.with_rows(rows, sql).await,
        }
    }
}

impl Tx {
    /// Runs statements as [`Tx::with_rows`] does, in one round trip, and gives all that they return.
    ///
    /// They must not depend on each other or change the same row, and any `returning` must be of `id` alone.
    pub(crate) async fn with_each(&mut self, statements: &[(Rows<'_>, &str)]) -> Result<Vec<Record>> {
        let statements: Vec<_> = statements.iter().filter(|(rows, _)| !rows.values.is_empty()).collect();
        let fits_sqlite = statements.iter().all(|(rows, _)| rows.values.len() <= rows.width * sqlite::FEW_ROWS);
        self.use_planner(Planner::Ours).await?;
        match &mut self.connection {
            Connection::Postgres(c) if statements.len() > 1 => c.with_each(&statements).await,
            Connection::Sqlite(c) if statements.len() > 1 && fits_sqlite => c.with_each(&statements).await,
            _ => {
                let mut records = Vec::new();
                for (rows, sql) in statements {
                    records.extend(self.with_rows(rows, sql).await?);
                }
                Ok(records)
            }
        }
    }
}

impl Drop for Tx {
    fn drop(&mut self) {
        // A statement may still be running. Closing the connection stops it and rolls back.
        match &mut self.connection {
            Connection::Sqlite(c) if self.open => c.abort(),
            Connection::Postgres(c) if self.open => c.inner.close_on_drop(),
            Connection::Postgres(c) => c.end_reading(),
            Connection::Sqlite(_) | Connection::Mysql(_) => {}
        }
    }
}

/// The pattern for `like` from one in which `*` stands for any text.
fn like_pattern(pattern: &str) -> String {
    pattern.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_").replace('*', "%")
}

/// Sorts a driver's error by what the caller can do about it.
pub(crate) fn translate(error: sqlx::Error) -> Error {
    match error {
        sqlx::Error::Database(error) => match (error.try_downcast_ref(), error.try_downcast_ref()) {
            (Some(error), _) => postgres::translate(error),
            (_, Some(error)) => mysql::translate(error),
            _ => sqlite::translate(&*error),
        },
        sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut => Error::new(ErrorKind::Transient, error),
        _ => Error::failed(error),
    }
}
