//! Connections and transactions, the same on SQLite, PostgreSQL and MySQL.

mod args;
mod contact;
mod database;
mod embedded;
pub(crate) mod mysql;
pub(crate) mod postgres;
mod postgres_url;
mod record;
mod spare;
pub(crate) mod sqlite;
mod tx;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

pub(crate) use args::{Arg, Filter, Rows, args};
use contact::Contact;
pub use database::Database;
pub(crate) use database::Pool;
pub use embedded::StorePool;
pub(crate) use postgres::Planner;
pub(crate) use record::Record;
use recoup_core::{Error, ErrorKind};
pub(crate) use tx::Connection;
pub use tx::Tx;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const NO_ANSWER: &str = "no answer in 10 s";

/// The tables that users' statements write, by name.
pub(crate) type Tables = Arc<Mutex<HashMap<String, crate::Table>>>;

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
