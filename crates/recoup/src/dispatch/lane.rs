//! One destination's loop: take the lease, claim what is due and has a slot, send, and record.
//!
//! Each turn records all finished requests and claims their successors in one transaction, so the busier the loop,
//! the more share a commit.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use recoup_core::{breaker::Call, delivery::Moment, duration, gate::Gate};
use recoup_store::{Lease, transact};
use tokio::task::JoinSet;

use crate::{
    Error, ErrorKind, IncidentFilter, Result,
    define::Outlet,
    engine::{Shared, Signal, read},
    handler::Reply,
    incident::{About, LAST_ERROR},
};

const LONGEST_NOTE: usize = 2000;
const AFTER_ERROR: Duration = Duration::from_secs(1);

/// One kind of delivery: items, events or alerts.
#[async_trait]
pub(super) trait Work: Send + 'static {
    /// A finished request, with what it was for.
    type Done: Send + 'static;

    /// Whether a claim is a mere read. A wake then claims without asking what is due, and a turn that finds nothing
    /// is followed by a rest.
    const CLAIMS_BY_READING: bool;

    /// What tells of work that this process adds.
    fn signal(shared: &Shared) -> &Signal;

    /// How often to look for work that other programs add.
    fn poll(&self) -> Duration;

    /// The name of its lease.
    fn name(&self) -> String;

    /// When there is next something to claim. Unless this process is the `owner`, a predecessor's leavings count.
    async fn next_due(&mut self, owner: bool) -> Result<Option<Timestamp>>;

    /// Deals with what the last owner began and did not record.
    async fn recover(&mut self, lease: &Lease) -> Result<()>;

    /// Records `done`, and claims as many more as there is room for.
    async fn exchange(
        &mut self,
        lease: &Lease,
        done: Vec<(Self::Done, Moment)>,
        room: Room,
    ) -> Result<Vec<Job<Self::Done>>>;

    /// What a finished request says of the destination, if one was made.
    fn health(done: &Self::Done) -> Option<Health<'_>>;

    /// The error of [`Work::health`] without sensitive values, unless it is so already.
    fn masked(&self, _done: &Self::Done, error: &str) -> String {
        error.to_owned()
    }
}

/// How much may be claimed.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub slots: usize,
    /// Whether what has never failed goes first.
    pub untried_first: bool,
}

pub(super) struct Job<D> {
    pub work: BoxFuture<'static, D>,
    /// Whether it counts against the destination's rate.
    pub is_request: bool,
}

pub(super) struct Health<'a> {
    pub call: Call,
    pub key: i64,
    /// The further keys of a batch that failed.
    pub others: &'a [i64],
    pub error: Option<&'a str>,
}

struct Lane<W: Work> {
    shared: Arc<Shared>,
    outlet: Arc<Outlet>,
    work: W,
    gate: Gate,
    last_error: String,
}

/// Makes one request. Whatever goes wrong with it, the verdict is `unknown`.
pub(crate) async fn request<T>(timeout: Duration, unknown: T, call: impl Future<Output = Reply<T>>) -> Reply<T> {
    let mut reply = guarded(timeout, call).await.unwrap_or_else(|error| Reply::new(unknown, error));
    shorten(&mut reply.note);
    reply
}

/// Calls a handler, and says what went wrong if it panics or runs out of time.
pub(super) async fn guarded<T>(timeout: Duration, call: impl Future<Output = T>) -> Result<T, String> {
    match tokio::time::timeout(timeout, AssertUnwindSafe(call).catch_unwind()).await {
        Ok(answer) => answer.map_err(|_| "the handler panicked".to_owned()),
        Err(_) => Err(format!("no complete reply within {}", duration::format(timeout))),
    }
}

pub(super) fn shorten(note: &mut String) {
    note.truncate(note.floor_char_boundary(LONGEST_NOTE));
}

/// Runs until the engine stops. After an error it starts again from the store, as after a crash.
pub(super) async fn run<W: Work>(shared: Arc<Shared>, outlet: Arc<Outlet>, work: W) {
    let gate = Gate::new(outlet.limits.clone(), outlet.rules.timeout);
    let (mut stopping, mut new_work) = (shared.stopping.subscribe(), W::signal(&shared).subscribe());
    let mut lane = Lane { shared, outlet, work, gate, last_error: String::new() };
    while !*stopping.borrow_and_update() {
        lane.shared.meters.update(lane.work.name(), |meter| meter.breaker_open = false);
        let acquired = tokio::select! {
            acquired = lane.acquire_if_needed() => acquired,
            _ = stopping.changed() => break,
        };
        let served = match acquired {
            Ok(Some(lease)) => lane.serve(&lease).await,
            other => other.map(drop),
        };
        if let Some(error) = served.as_ref().err().filter(|error| error.kind() != ErrorKind::Replaced) {
            tracing::warn!("{}: {error}", lane.work.name());
        }
        tokio::select! {
            () = tokio::time::sleep(if served.is_ok() { lane.work.poll() } else { AFTER_ERROR }) => {}
            _ = new_work.changed(), if served.is_ok() => {}
            _ = stopping.changed() => {}
        }
    }
}

impl<W: Work> Lane<W> {
    async fn acquire_if_needed(&mut self) -> Result<Option<Lease>> {
        match self.work.next_due(false).await? {
            Some(_) => self.shared.acquire(&self.work.name()).await,
            None => Ok(None),
        }
    }

    async fn serve(&mut self, lease: &Lease) -> Result<()> {
        self.work.recover(lease).await?;
        let (shared, cause) = (Arc::clone(&self.shared), Some(About::Outage(&self.work.name()).to_string()));
        let outage = IncidentFilter { cause, ..IncidentFilter::unresolved() };
        let mut paged = !read!(shared, |tx| tx.incidents(&outage).await)?.is_empty();
        let (mut stopping, mut new_work) = (shared.stopping.subscribe(), W::signal(&shared).subscribe());
        let (mut running, mut done) = (JoinSet::new(), Vec::new());
        let mut due = Some(Timestamp::UNIX_EPOCH);
        loop {
            while let Some(finished) = running.try_join_next() {
                done.push(finished.map_err(Error::failed)?);
            }
            let (stop, now) = (*stopping.borrow_and_update(), shared.clock.now());
            let answered = done.iter().filter_map(W::health).any(|health| health.error.is_none());
            let judged: Vec<_> = done.drain(..).map(|done| self.judge(done, now)).collect();
            let allowance = self.gate.allowance(running.len(), now);
            let slots = if stop { 0 } else { allowance.slots };
            let mut fruitless = false;
            if !judged.is_empty() || (slots > 0 && due.is_some_and(|due| due <= now)) {
                let only_claims = judged.is_empty() || W::CLAIMS_BY_READING;
                let room = Room { slots, untried_first: self.gate.breaker.wants_untried() };
                let jobs = self.work.exchange(lease, judged, room).await?;
                self.gate.started(jobs.iter().filter(|job| job.is_request).count(), now);
                (due, fruitless) = ((jobs.len() == slots).then_some(now), jobs.is_empty() && slots > 0 && only_claims);
                jobs.into_iter().for_each(|job| drop(running.spawn(job.work)));
            }
            if running.is_empty() {
                shared.went_idle.send_replace(());
                due = self.work.next_due(true).await?;
            }
            let finished = running.is_empty() && due.is_none();
            if finished {
                self.gate.breaker.reset();
            }
            let breaker_open = self.gate.breaker.open_since().is_some();
            shared.meters.update(self.work.name(), |meter| meter.breaker_open = breaker_open);
            let recovered = finished || (answered && self.gate.breaker.open_since().is_none());
            if if paged { recovered } else { self.gate.breaker.needs_person() } {
                paged = !paged;
                self.report_outage(lease, paged).await?;
            }
            if stop && running.is_empty() {
                return Ok(());
            }
            let allowance = self.gate.allowance(running.len(), shared.clock.now());
            // What is due and yet cannot be claimed is left to the poll, or this would spin.
            let claimable = due.filter(|due| !stop && (!fruitless || *due > now));
            let wake_at = claimable
                .and_then(|due| if allowance.slots > 0 { Some(due) } else { Some(allowance.reopens?.max(due)) });
            tokio::select! {
                biased;
                Some(finished) = running.join_next() => {
                    done.push(finished.map_err(Error::failed)?);
                    continue;
                }
                () = shared.clock.sleep(wake_at, self.work.poll()) => {}
                _ = new_work.changed() => if W::CLAIMS_BY_READING {
                    due = Some(Timestamp::UNIX_EPOCH);
                },
                _ = stopping.changed() => {}
            }
            if due.is_none_or(|due| due > shared.clock.now()) {
                due = self.work.next_due(true).await?;
            }
        }
    }

    /// Tells the breaker of a request. A failure while it was open is the destination's, and spends no retry.
    fn judge(&mut self, done: W::Done, now: Timestamp) -> (W::Done, Moment) {
        let breaker = &mut self.gate.breaker;
        let outage = breaker.open_since().is_some();
        if let Some(Health { error, .. }) = W::health(&done) {
            let name = self.work.name();
            self.shared
                .meters
                .update(name, |it| *(if error.is_some() { &mut it.failed } else { &mut it.answered }) += 1);
        }
        match W::health(&done) {
            Some(Health { call, error: None, .. }) => breaker.answered(call),
            Some(Health { call, key, others, error: Some(error) }) => {
                [key].iter().chain(others).for_each(|key| breaker.failed(call, *key, now));
                self.last_error = self.work.masked(&done, error);
            }
            None => {}
        }
        (done, Moment { now, outage, random: fastrand::f64() })
    }

    async fn report_outage(&mut self, lease: &Lease, down: bool) -> Result<()> {
        let (shared, name, lane) = (&self.shared, &self.outlet.name, self.work.name());
        // Alerts that fail have an incident of their own.
        if About::Outage(&lane).queue() == Some("alerts") {
            return Ok(());
        }
        let since = self.gate.breaker.open_since().unwrap_or_else(|| shared.clock.now());
        let summary = format!(
            "`{name}` has failed every request since {since:.0}. Deliveries wait, spend no retries, and go on by \
             themselves once it answers. {LAST_ERROR}{}",
            self.last_error
        );
        transact!(lease.step(), |tx| {
            if down {
                return shared.raise(tx, About::Outage(&lane), &summary, 1).await;
            }
            shared
                .resolve_if_open(tx, About::Outage(&lane), &format!("Deliveries to `{name}` are no longer held up."))
                .await
        })?;
        shared.new_events.send_replace(());
        Ok(())
    }
}
