//! Prunes what [`Retention`](crate::Retention) no longer keeps: in short transactions, on one node at a time.
//!
//! Every step leaves a whole store behind, so a pass may be cut off anywhere, and the next one goes on.

mod runs;

use std::{
    collections::HashSet,
    sync::{Arc, PoisonError},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use recoup_store::{History, Lease, Queue, Tx, transact};
use serde::Serialize;

use crate::{
    Engine, Error, Pruned, Result,
    dispatch::digest_of,
    engine::{Shared, read},
};

const LEASE: &str = "retention";
const LEASE_POLL: Duration = Duration::from_millis(200);
const BETWEEN_PASSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(600));
/// An item that was spared is looked at again after so long at most.
const LONGEST_SPARED: Duration = Duration::from_secs(86_400);

/// What one pass has pruned.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PruneReport {
    /// Successful runs that lost their details.
    pub runs: u64,
    /// Runs that lost their logs.
    pub logs: u64,
    /// Items that lost their bodies.
    pub bodies: u64,
    /// Events.
    pub events: u64,
    /// Alerts.
    pub alerts: u64,
    /// Incidents.
    pub incidents: u64,
    /// Entries of the inbox.
    pub inbox: u64,
    /// Entries of the audit trail.
    pub audit: u64,
    /// What had to be left for a later pass, such as receipts in a database that is down.
    pub warnings: Vec<String>,
}

struct Pass<'a> {
    shared: &'a Shared,
    lease: &'a Lease,
    now: Timestamp,
    report: PruneReport,
    /// Databases that are not tried again in this pass.
    failed: HashSet<String>,
}

/// One step, and then as long a rest, so that pruning never has SQLite's one writer for more than half of the time.
macro_rules! step {
    ($pass:expr, |$tx:ident| $body:expr) => {{
        let began = Instant::now();
        let value = transact!($pass.lease.step(), |$tx| $body)?;
        tokio::time::sleep(began.elapsed().min(Duration::from_secs(1))).await;
        value
    }};
}
use step;

impl Engine {
    /// Prunes all that is due now. While another process is pruning, it waits for that one first.
    ///
    /// Dropping the future stops it, and what is pruned stays so.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn prune(&self) -> Result<PruneReport> {
        loop {
            match self.0.prune().await? {
                Some(report) => return Ok(report),
                None => tokio::time::sleep(LEASE_POLL).await,
            }
        }
    }

    /// Starts the dispatcher, and prunes in the background for as long as that runs. [`Engine::serve`] does so too.
    pub fn start_pruning(&self) {
        self.start_dispatcher();
        let mut loops = self.0.lanes.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((loops, shortest)) = loops.as_mut().zip(self.0.project.retention.shortest()) {
            loops.spawn(keep_pruning(Arc::clone(&self.0), (shortest / 2).clamp(BETWEEN_PASSES.0, BETWEEN_PASSES.1)));
        }
    }

    /// How much of a run is pruned, if any of it is.
    ///
    /// # Errors
    /// If there is no such run, or the store fails.
    pub async fn pruned_of(&self, run: &str) -> Result<Option<Pruned>> {
        Ok(self.0.find_run(run).await?.pruned)
    }

    /// If events have been pruned: those that were sent or discarded before this time may be gone.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn events_pruned_before(&self) -> Result<Option<Timestamp>> {
        Ok(read!(self.0, |tx| tx.horizon(History::Events(Queue::Outbox)).await)?.map(|horizon| horizon.before))
    }
}

async fn keep_pruning(shared: Arc<Shared>, pause: Duration) {
    let passes = async {
        loop {
            let next = recoup_core::duration::after(shared.clock.now(), pause);
            match shared.prune().await {
                Ok(report) => {
                    report.iter().flat_map(|it| &it.warnings).for_each(|it| tracing::warn!("retention: {it}"))
                }
                Err(error) => tracing::warn!("retention: {error}"),
            }
            shared.clock.sleep(Some(next), pause).await;
        }
    };
    let mut stopping = shared.stopping.subscribe();
    tokio::select! {
        () = passes => {}
        _ = stopping.wait_for(|stopping| *stopping) => {}
    }
}

impl Shared {
    /// Makes one pass, unless another process is making one.
    async fn prune(&self) -> Result<Option<PruneReport>> {
        let _turn = self.turn(LEASE).lock_owned().await;
        let Some(lease) = self.acquire(LEASE).await? else { return Ok(None) };
        // The charts count rows by their ids, so they must see them first.
        self.sample().await;
        let (report, failed) = Default::default();
        let mut pass = Pass { shared: self, lease: &lease, now: self.clock.now(), report, failed };
        let done = Box::pin(pass.everything()).await;
        done.and(lease.release().await).map(|()| Some(pass.report))
    }
}

/// The error for a row of `history` that is not there. It is called `what`.
pub(crate) async fn missing(tx: &mut Tx, history: History, what: &str, id: i64) -> Error {
    match tx.horizon(history).await {
        Ok(Some(horizon)) if (1..=horizon.last_id).contains(&id) => {
            Error::not_found(format!("{what} {id} has been pruned"))
        }
        Ok(_) => Error::not_found(format!("there is no {what} {id}")),
        Err(error) => error,
    }
}

impl Pass<'_> {
    async fn everything(&mut self) -> Result<()> {
        let kept = self.shared.project.retention;
        if let Some(before) = self.cutoff(kept.logs) {
            self.logs(before).await?;
        }
        if let Some(before) = self.cutoff(kept.runs) {
            self.runs(before).await?;
        }
        if let Some(kept) = kept.bodies {
            self.report.bodies = self.bodies(kept).await?;
        }
        self.report.events = self.history(History::Events(Queue::Outbox), kept.events).await?;
        self.report.alerts = self.history(History::Events(Queue::Alerts), kept.events).await?;
        for queue in [Queue::Outbox, Queue::Alerts] {
            self.history(History::Acknowledgements(queue), kept.events).await?;
        }
        self.report.incidents = self.history(History::Incidents, kept.incidents).await?;
        self.report.audit = self.history(History::Audit, kept.audit).await?;
        while let Some(before) = self.cutoff(kept.inbox) {
            let swept = step!(self, |tx| tx.prune_inbox(before).await);
            self.report.inbox += swept.count;
            if swept.next.is_none() {
                break;
            }
        }
        Ok(())
    }

    /// What ended before this is due, if anything is.
    fn cutoff(&self, kept: Option<Duration>) -> Option<Timestamp> {
        self.now.checked_sub(kept?).ok()
    }

    async fn history(&self, history: History, kept: Option<Duration>) -> Result<u64> {
        let (mut next, mut count) = (Some(0), 0);
        while let Some((after, before)) = next.zip(self.cutoff(kept)) {
            let swept = step!(self, |tx| tx.prune_history(history, after, before).await);
            (next, count) = (swept.next, count + swept.count);
        }
        Ok(count)
    }

    async fn bodies(&self, kept: Duration) -> Result<u64> {
        let cutoffs = self.cutoff(Some(kept)).zip(self.cutoff(Some(kept.min(LONGEST_SPARED))));
        let Some((before, spared_before)) = cutoffs else { return Ok(0) };
        let mut count = 0;
        loop {
            let pruned = step!(self, |tx| {
                let mut items = tx.spared_items(before, spared_before).await?;
                if items.is_empty() {
                    items = tx.take_old_items(before).await?;
                }
                let (over, spared): (Vec<_>, Vec<_>) = items.iter().partition(|item| item.is_over);
                let over: Vec<_> = over.iter().map(|item| (item.id, item.amended.as_deref().map(digest_of))).collect();
                tx.prune_items(&over).await?;
                tx.spare_items(&spared.iter().map(|item| item.id).collect::<Vec<_>>(), self.now).await?;
                Ok((!items.is_empty()).then_some(over.len() as u64))
            });
            let Some(pruned) = pruned else { return Ok(count) };
            count += pruned;
        }
    }
}
