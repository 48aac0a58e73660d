//! Recoup's own outbox table, in a database that is not the store.

use recoup_core::{Error, ErrorKind, Result, feed::OUR_TABLE};

use super::catalog::Vendor;
use crate::{
    Database, Syntax,
    driver::{postgres, sqlite},
    transact,
};

const STANDARD: &str = include_str!("../../migrations/feed.sql");
const MYSQL: &str = include_str!("../../migrations/feed.mysql.sql");

impl Database {
    /// The statements that create Recoup's outbox table in the database at `url`.
    pub fn outbox_schema(url: &str) -> String {
        schema(match Self::syntax_at(url) {
            Syntax::Mysql => Vendor::Mysql,
            Syntax::Standard if sqlite::path(url).is_some() => Vendor::Sqlite,
            Syntax::Standard => Vendor::Postgres,
        })
    }

    /// Creates that table, and says whether it was missing.
    ///
    /// # Errors
    /// If the database refuses.
    pub async fn create_outbox(&self) -> Result<bool> {
        if self.read().await?.has_table(OUR_TABLE).await? {
            return Ok(false);
        }
        let created = transact!(self.repeatable(), |tx| {
            tx.lock_schema().await?;
            tx.script(&schema(Vendor::of(tx))).await
        });
        created.map(|_| true).map_err(|error| match error.kind() {
            ErrorKind::Transient => error,
            _ => Error::usage(format!("{error}; or give a DBA the statements from `recoup migrate --print NAME`")),
        })
    }
}

fn schema(vendor: Vendor) -> String {
    match vendor {
        Vendor::Sqlite => sqlite::DIALECT.fill_in(STANDARD),
        Vendor::Postgres => postgres::DIALECT.fill_in(STANDARD),
        Vendor::Mysql => MYSQL.to_owned(),
    }
}
