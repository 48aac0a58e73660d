//! The outbox and the inbox, from a transaction that a user opened with sqlx.

use recoup_core::{Error, ErrorKind, Result};
use serde::Serialize;
use sqlx::{Executor, Postgres, Sqlite, postgres::PgDatabaseError};
use uuid::Uuid;

use crate::driver::translate;

/// An event to append to the outbox.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Message {
    id: Uuid,
    topic: String,
    key: Option<String>,
    payload: Vec<u8>,
    headers: serde_json::Map<String, serde_json::Value>,
}

impl Message {
    /// An event with a new id, whose payload is this text or these bytes.
    pub fn new(topic: impl Into<String>, payload: impl Into<Vec<u8>>) -> Self {
        Self {
            id: Uuid::new_v4(),
            topic: topic.into(),
            key: None,
            payload: payload.into(),
            headers: Default::default(),
        }
    }

    /// An event whose payload is `value` as JSON.
    ///
    /// # Errors
    /// If `value` cannot be written as JSON.
    pub fn json(topic: impl Into<String>, value: &impl Serialize) -> Result<Self> {
        Ok(Self::new(topic, serde_json::to_vec(value).map_err(Error::invalid)?))
    }

    /// Sets the key, of up to 500 characters. Events of one key arrive in order.
    #[must_use]
    pub fn key(mut self, key: impl ToString) -> Self {
        self.key = Some(key.to_string());
        self
    }

    /// Adds a header.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into().into());
        self
    }

    /// The id that receivers see.
    pub fn id(&self) -> String {
        self.id.to_string()
    }
}

/// Why a commit did not report success.
#[derive(Debug)]
pub enum CommitFailure {
    /// The database said no.
    RolledBack(Error),
    /// No answer came.
    Unknown(Error),
}

/// A database that can hold an outbox: [`sqlx::Postgres`] or [`sqlx::Sqlite`].
pub trait Backend: sqlx::Database {
    /// Begins a transaction that is going to write.
    #[doc(hidden)]
    const BEGIN: &'static str;

    /// Inserts into the outbox.
    #[doc(hidden)]
    fn append(connection: &mut Self::Connection, message: &Message) -> impl Future<Output = Result<()>> + Send;

    /// Inserts into the inbox, and says whether the row is new.
    #[doc(hidden)]
    fn receive(
        connection: &mut Self::Connection,
        consumer: &str,
        id: &str,
    ) -> impl Future<Output = Result<bool>> + Send;

    /// Fails if an earlier error has ended the transaction, which a commit would hide.
    #[doc(hidden)]
    fn ensure_open(connection: &mut Self::Connection) -> impl Future<Output = Result<()>> + Send;

    /// Sorts the error of a commit.
    #[doc(hidden)]
    fn commit_failure(error: sqlx::Error) -> CommitFailure {
        let refused = match error.as_database_error() {
            None => false,
            Some(answer) => match answer.try_downcast_ref::<PgDatabaseError>() {
                Some(answer) => {
                    answer.severity() == sqlx::postgres::PgSeverity::Error
                        && !["08", "40003"].iter().any(|doubtful| answer.code().starts_with(doubtful))
                }
                // After SQLite's other errors, such as a failed sync, the log may hold the commit.
                None => crate::driver::sqlite::translate(answer).kind() != ErrorKind::Failed,
            },
        };
        if refused { CommitFailure::RolledBack(translate(error)) } else { CommitFailure::Unknown(translate(error)) }
    }
}

macro_rules! backend {
    ($database:ty, begin: $begin:literal, id: $id:literal, before_writing: $guard:expr) => {
        impl Backend for $database {
            const BEGIN: &'static str = $begin;

            async fn append(connection: &mut Self::Connection, message: &Message) -> Result<()> {
                let sql = concat!(
                    "insert into recoup_outbox (event_id, topic, partition_key, payload, payload_bytes, headers) values (",
                    $id,
                    ", $2, $3, $4, $5, $6)"
                );
                $guard(connection).await?;
                // PostgreSQL's text cannot hold NUL.
                let text = str::from_utf8(&message.payload).ok().filter(|text| !text.contains('\0'));
                let headers = (!message.headers.is_empty()).then(|| crate::to_json(&message.headers));
                let query = sqlx::query(sql).bind(message.id()).bind(&message.topic).bind(&message.key);
                let query = query.bind(text).bind(text.is_none().then_some(&message.payload)).bind(headers);
                let appended = connection.execute(query).await;
                appended.map(drop).map_err(|error| translate(error).context("cannot append to the outbox"))
            }

            async fn receive(connection: &mut Self::Connection, consumer: &str, id: &str) -> Result<bool> {
                let sql = "insert into recoup_inbox (consumer, event_id) values ($1, $2) on conflict do nothing";
                $guard(connection).await?;
                let inserted = connection.execute(sqlx::query(sql).bind(consumer).bind(id)).await;
                Ok(inserted.map_err(|error| translate(error).context("cannot write to the inbox"))?.rows_affected() == 1)
            }

            async fn ensure_open(connection: &mut Self::Connection) -> Result<()> {
                $guard(connection).await?;
                connection.execute("select 1").await.map(drop).map_err(translate)
            }
        }
    };
}

backend!(Postgres, begin: "begin", id: "$1::uuid", before_writing: async |_: &mut _| Result::<()>::Ok(()));
backend!(Sqlite, begin: "begin immediate", id: "$1", before_writing: still_in_transaction);

/// After some errors SQLite rolls back by itself, and then commits each later statement on its own.
///
/// Only then does `begin` succeed. The empty transaction that it opens is left for the caller's rollback to end.
async fn still_in_transaction(connection: &mut sqlx::SqliteConnection) -> Result<()> {
    match connection.execute("begin").await {
        Ok(_) => Err(Error::failed("an earlier error has rolled the transaction back")),
        Err(sqlx::Error::Database(_)) => Ok(()),
        Err(error) => Err(translate(error)),
    }
}
