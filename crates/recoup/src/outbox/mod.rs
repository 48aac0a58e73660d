//! Changing your data and announcing it, in one transaction.
//!
//! [`append`] adds an event to a transaction of your own. [`Transactions`] opens transactions on which domain code
//! publishes typed events, with listeners before and after the commit. [`first_time`] is the consumer's side.
//!
//! ```
//! use recoup::{Destination, Engine, Project, outbox::{self, Message}, sqlx};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let url = format!("sqlite:{}/shop.db", folder.path().display());
//! let project = Project::new(&*url).destination("log", Destination::file("events.jsonl")).route("order.*", "log");
//! let engine = Engine::connect(project.base(folder.path())).await?;
//! let pool = sqlx::SqlitePool::connect(&url).await?;
//!
//! let mut tx = pool.begin().await?;
//! outbox::append(&mut tx, &Message::new("order.created", r#"{"id":42}"#).key(42)).await?;
//! tx.commit().await?;
//!
//! assert_eq!(engine.drain(std::future::pending()).await?.events.waiting, 0);
//! # assert!(std::fs::read_to_string(folder.path().join("events.jsonl"))?.contains(r#"{"id":42}"#));
//! # engine.close().await; Ok(()) }
//! ```

mod durable;
mod listeners;
mod transaction;

pub use durable::Received;
pub use futures_util::future::BoxFuture;
pub use listeners::{Completion, Listeners};
pub use recoup_core::feed::{Mapping, Preset, Role as Column, Statuses};
pub use recoup_store::{Backend, Message};
pub use transaction::{CommitError, Transaction, Transactions};

pub use crate::define::{Cdc, ExistingRows};
use crate::{Engine, Result};

/// Any error that a listener gives.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Adds an event to your own transaction on the store's database. It goes out if, and only if, that commits.
///
/// The relay finds it at its next poll, or at once after [`Engine::wake_relay`].
///
/// # Errors
/// If the topic or key is longer than 500 characters, or the database fails.
pub async fn append<DB: Backend>(tx: &mut sqlx::Transaction<'_, DB>, message: &Message) -> Result<()> {
    DB::append(tx, message).await
}

/// Whether `consumer` sees this event for the first time. Apply it in the same transaction if so, and only then.
///
/// While another transaction is applying the same event, this waits to see whether that one commits.
///
/// # Errors
/// If the database fails, or has no `recoup_inbox`.
pub async fn first_time<DB: Backend>(
    tx: &mut sqlx::Transaction<'_, DB>,
    consumer: &str,
    event_id: &str,
) -> Result<bool> {
    DB::receive(tx, consumer, event_id).await
}

impl Engine {
    /// Tells this process's relay that a transaction with events has committed. [`Transaction`] does so by itself.
    pub fn wake_relay(&self) {
        self.0.new_events.send_replace(());
    }
}
