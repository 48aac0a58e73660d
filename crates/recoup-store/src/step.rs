//! The one transaction helper: the fence, replay after a deadlock, and the commit whose reply was lost.
//!
//! Locks are taken in this order: lease, pipeline, run, item counter, items, events, incident. PostgreSQL breaks any
//! deadlock that users' statements add, and the step is replayed.

use std::time::{Duration, Instant};

use recoup_core::{Error, ErrorKind, Result};

use crate::{
    Database, Lease, Node, Tx,
    driver::{Pool, args},
    nodes::Ticket,
};

/// Runs a block in a transaction, again if need be, and gives its value once it has committed exactly once.
///
/// The block may run several times, so it must not touch the outside world.
#[macro_export]
macro_rules! transact {
    ($step:expr, |$tx:ident| $body:expr) => {
        async {
            let mut step: $crate::Step<'_> = $step;
            loop {
                let mut owned = step.begin().await?;
                let $tx = &mut owned;
                let result: ::recoup_core::Result<_> = async { $body }.await;
                if let Some(value) = step.finish(owned, result).await? {
                    return ::recoup_core::Result::<_>::Ok(value);
                }
            }
        }
        .await
    };
}

/// One transaction and its replays. Use it through [`transact!`].
pub struct Step<'a> {
    database: &'a Database,
    node: Option<&'a Node>,
    lease: Option<&'a Lease>,
    ticket: Option<Ticket<'a>>,
    began: Instant,
    failing_since: Option<Instant>,
    pause: Duration,
}

impl Database {
    /// A step that is safe to commit twice: after a lost reply it is simply run again.
    pub fn repeatable(&self) -> Step<'_> {
        let (began, pause) = (Instant::now(), Duration::from_millis(2));
        Step { database: self, node: None, lease: None, ticket: None, began, failing_since: None, pause }
    }
}

impl Node {
    /// A step that commits once, and needs no lease.
    pub fn step(&self) -> Step<'_> {
        Step { node: Some(self), ..self.database().repeatable() }
    }
}

impl Lease {
    /// A step that commits once, and only if nobody has taken the lease over.
    pub fn step(&self) -> Step<'_> {
        Step { lease: Some(self), ..self.node.step() }
    }
}

impl Step<'_> {
    /// Begins the next try.
    ///
    /// # Errors
    /// [`ErrorKind::Replaced`] if the lease is lost, or any error that does not pass.
    pub async fn begin(&mut self) -> Result<Tx> {
        loop {
            let on_postgres = matches!(self.database.pool, Pool::Postgres(_));
            self.ticket = self.node.filter(|_| on_postgres).map(Node::ticket);
            let mut first = String::new();
            if let Some(Ticket { node, step }) = &self.ticket {
                first = format!("insert into recoup_commit select {}, {step} from {};", node.id(), node.mark());
            }
            if let Some(Lease { id, epoch, .. }) = self.lease {
                let lock = if on_postgres { "for key share" } else { "" };
                first += &format!("select 1 from recoup_lease where id = {id} and epoch = {epoch} {lock}");
            }
            match self.database.begin(&first).await {
                Ok((tx, fence)) if self.lease.is_some() && fence.is_empty() => {
                    tx.rollback().await;
                    return Err(Error::new(ErrorKind::Replaced, "another process has taken over this work"));
                }
                Ok((tx, _)) => {
                    self.began = Instant::now();
                    return Ok(tx);
                }
                Err(error) => self.wait_out(error).await?,
            }
        }
    }

    /// Commits or rolls back. `None` means that the step must run again.
    ///
    /// # Errors
    /// The block's own error, or any other that does not pass.
    pub async fn finish<T>(&mut self, mut tx: Tx, mut result: Result<T>) -> Result<Option<T>> {
        // On SQLite the heartbeat queues behind this transaction, so a long one renews the node itself.
        if let Some(node) = self.node.filter(|node| self.ticket.is_none() && self.began.elapsed() > node.lease() / 3)
            && result.is_ok()
        {
            result = tx.renew(node).await.and(result);
        }
        let error = match result {
            Err(error) => {
                tx.rollback().await;
                error
            }
            Ok(value) => match tx.commit().await {
                Ok(()) => return Ok(Some(value)),
                Err(error) if error.kind() == ErrorKind::Transient && self.did_commit().await? => {
                    return Ok(Some(value));
                }
                Err(error) => error,
            },
        };
        self.wait_out(error).await.map(|()| None)
    }

    /// Inserting the same ticket waits for the first transaction to end, and collides only if it committed.
    async fn did_commit(&mut self) -> Result<bool> {
        let Some(ticket) = self.ticket.take() else { return Ok(false) };
        loop {
            let asked = async {
                let (mut tx, _) = self.database.begin("").await?;
                let sql = "insert into recoup_commit values ($1, $2) on conflict do nothing";
                let inserted = tx.execute(sql, &args![ticket.node.id(), ticket.step]).await?;
                tx.rollback().await;
                Ok(inserted == 0)
            };
            match asked.await {
                Ok(committed) => return Ok(committed),
                // The caller cannot know what is stored now, so it must start again from the store.
                Err(error) => self.wait_out(error).await.map_err(|error| {
                    error.context("cannot tell whether the last step committed").with_kind(ErrorKind::Transient)
                })?,
            }
        }
    }

    pub(crate) async fn wait_out(&mut self, error: Error) -> Result<()> {
        let since = *self.failing_since.get_or_insert_with(Instant::now);
        if !self.database.is_worth_waiting_for(&error, since) {
            return Err(error);
        }
        tracing::debug!("replaying a transaction: {error}");
        tokio::time::sleep(self.pause).await;
        self.pause = (self.pause * 2).min(Duration::from_secs(1));
        Ok(())
    }
}
