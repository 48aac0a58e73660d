//! A transaction, and the ways in which it runs the store's own statements.

use futures_util::{
    StreamExt, TryFutureExt, TryStreamExt,
    stream::{self, BoxStream},
};
use recoup_core::{Error, Result};
use sqlx::{AssertSqlSafe, Executor};

use super::{Arg, Dialect, Planner, Record, Rows, mysql, postgres, sqlite, translate};
use crate::Syntax;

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

impl Tx {
    /// `open` is false for a reader, which has nothing to roll back.
    pub(super) fn new(connection: Connection, open: bool) -> Self {
        Self { connection, open, abandoned: false }
    }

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
                let query = c.query(sql, args);
                c.inner.fetch(query).map_ok(Record::Postgres).map_err(translate).boxed()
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
                let query = c.query(sql, args);
                c.inner.execute(query).await.map(|done| done.rows_affected())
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
