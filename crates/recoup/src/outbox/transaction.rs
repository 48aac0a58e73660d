//! A transaction on which domain code publishes typed events.

use std::{
    any::Any,
    fmt,
    ops::{Deref, DerefMut},
    sync::Arc,
};

use recoup_store::CommitFailure;
use tokio::{
    runtime::Handle,
    sync::{oneshot, watch},
};

use super::{Backend, BoxError, Completion, Listeners, Message, listeners::AnyEvent};
use crate::{Engine, Error, engine::Signal};

/// Listeners may publish further events, and those listeners again, to this depth.
const MOST_ROUNDS: usize = 100;

/// Opens transactions on your own pool, which must be on the store's database if they write to the outbox.
///
/// `examples/orders.rs` in this crate is a whole service.
pub struct Transactions<DB: Backend>(Arc<Common<DB>>);

struct Common<DB: Backend> {
    pool: sqlx::Pool<DB>,
    listeners: Listeners<DB>,
    relay: Signal,
    /// Each transaction that is ending holds a receiver.
    ending: watch::Sender<()>,
}

/// An sqlx transaction that collects events. Run queries on `&mut *tx`. Dropping it rolls back.
pub struct Transaction<DB: Backend> {
    /// Taken when it ends.
    inner: Option<sqlx::Transaction<'static, DB>>,
    events: Vec<AnyEvent>,
    messages: Vec<Message>,
    common: Arc<Common<DB>>,
    runtime: Handle,
}

/// Why [`Transaction::commit`] did not report success.
#[derive(Debug)]
pub enum CommitError {
    /// A listener refused it, with this error. Nothing was changed.
    Vetoed(BoxError),
    /// The database refused it. Nothing was changed.
    RolledBack(Error),
    /// The commit got no answer, so it may have taken place. If it did, its outbox events go out.
    Unknown(Error),
}

impl<DB: Backend> Clone for Transactions<DB> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<DB: Backend> Transactions<DB> {
    /// Transactions with these listeners, whose commits wake the engine's relay.
    pub fn new(engine: &Engine, pool: sqlx::Pool<DB>, listeners: Listeners<DB>) -> Self {
        Self(Arc::new(Common { pool, listeners, relay: engine.0.new_events.clone(), ending: watch::Sender::default() }))
    }

    /// Begins a transaction. On SQLite it takes the write lock at once.
    ///
    /// # Errors
    /// If the database cannot be reached.
    pub async fn begin(&self) -> sqlx::Result<Transaction<DB>> {
        let (inner, common) = (Some(self.0.pool.begin_with(DB::BEGIN).await?), Arc::clone(&self.0));
        Ok(Transaction { inner, events: Vec::new(), messages: Vec::new(), common, runtime: Handle::current() })
    }

    /// Waits for the listeners that run in the background. Call it before the process exits.
    pub async fn settle(&self) {
        self.0.ending.closed().await;
    }
}

impl<DB: Backend> Transaction<DB> {
    /// Publishes an event to the listeners of its type. None of them runs before the transaction is ending.
    pub fn publish(&mut self, event: impl Any + Send + Sync) {
        self.events.push(Arc::new(event));
    }

    /// Adds an event to the outbox. It is written just before the commit.
    pub fn append(&mut self, message: Message) {
        self.messages.push(message);
    }

    /// As [`first_time`](super::first_time).
    ///
    /// # Errors
    /// If the database fails.
    pub async fn first_time(&mut self, consumer: &str, event_id: &str) -> crate::Result<bool> {
        DB::receive(self, consumer, event_id).await
    }

    /// Runs the listeners before the commit, commits, and runs those after it.
    ///
    /// Once the commit is on its way, dropping this future stops neither it nor its listeners.
    ///
    /// # Errors
    /// If it did not commit, or nobody can tell.
    pub async fn commit(mut self) -> Result<(), CommitError> {
        if let Err(error) = self.prepare().await {
            self.rollback().await;
            return Err(error);
        }
        let stopped = |_| CommitError::Unknown(Error::failed("the runtime stopped during the commit"));
        self.end(true).await.map_err(stopped)?
    }

    /// Rolls back, and runs the listeners. It cannot fail: a transaction whose connection is lost is rolled back too.
    pub async fn rollback(mut self) {
        let _ = self.end(false).await;
    }

    async fn prepare(&mut self) -> Result<(), CommitError> {
        let (common, mut heard) = (Arc::clone(&self.common), 0);
        for _ in 0..MOST_ROUNDS {
            let round = self.events[heard..].to_vec();
            if round.is_empty() {
                return self.write_messages().await.map_err(CommitError::RolledBack);
            }
            heard += round.len();
            for event in &round {
                common.listeners.before(event, self).await.map_err(CommitError::Vetoed)?;
            }
        }
        Err(CommitError::RolledBack(Error::failed(format!(
            "listeners still publish events after {MOST_ROUNDS} rounds"
        ))))
    }

    /// Either way a statement runs, which fails if an error that nobody passed on has spoilt the transaction.
    async fn write_messages(&mut self) -> crate::Result<()> {
        let connection = &mut **self.inner.as_mut().expect("it has not ended");
        for message in &self.messages {
            DB::append(connection, message).await?;
        }
        if self.messages.is_empty() { DB::ensure_open(connection).await } else { Ok(()) }
    }

    /// Ends it in a task of its own, which answers once the listeners that are waited for have run.
    fn end(&mut self, commit: bool) -> oneshot::Receiver<Result<(), CommitError>> {
        let (answer, answered) = oneshot::channel();
        let Some(inner) = self.inner.take() else { return answered };
        let (common, events) = (Arc::clone(&self.common), std::mem::take(&mut self.events));
        let (ending, has_messages) = (common.ending.subscribe(), !self.messages.is_empty());
        self.runtime.spawn(async move {
            let (end, result) = match commit {
                true => match inner.commit().await.map_err(DB::commit_failure) {
                    Ok(()) => (Completion::Committed, Ok(())),
                    Err(CommitFailure::RolledBack(error)) => {
                        (Completion::RolledBack, Err(CommitError::RolledBack(error)))
                    }
                    Err(CommitFailure::Unknown(error)) => (Completion::Unknown, Err(CommitError::Unknown(error))),
                },
                false => {
                    let _ = inner.rollback().await;
                    (Completion::RolledBack, Ok(()))
                }
            };
            if has_messages && end != Completion::RolledBack {
                common.relay.send_replace(());
            }
            common.listeners.ended(&events, end).await;
            let _ = answer.send(result);
            common.listeners.ended_in_background(&events, end).await;
            drop(ending);
        });
        answered
    }
}

impl<DB: Backend> Drop for Transaction<DB> {
    fn drop(&mut self) {
        drop(self.end(false));
    }
}

impl<DB: Backend> Deref for Transaction<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &Self::Target {
        self.inner.as_ref().expect("only what consumes it ends it")
    }
}

impl<DB: Backend> DerefMut for Transaction<DB> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.inner.as_mut().expect("only what consumes it ends it")
    }
}

impl fmt::Display for CommitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Vetoed(error) => write!(f, "a listener vetoed the commit: {error}"),
            Self::RolledBack(error) => write!(f, "the transaction was rolled back: {error}"),
            Self::Unknown(error) => write!(f, "cannot tell whether the transaction committed: {error}"),
        }
    }
}

impl std::error::Error for CommitError {}
