//! One destination's loop: take a seat, claim what is due and has a slot, send, and record.
//!
//! Each turn records all finished requests and claims their successors in one transaction, so the busier the loop,
//! the more share a commit.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use recoup_core::{delivery::Moment, gate::Gate};
use recoup_store::{Lease, transact};
use tokio::task::JoinSet;

use super::{
    gate::StoredGate,
    work::{Health, Room, Work},
};
use crate::{
    Error, ErrorKind, IncidentFilter, Result,
    define::Outlet,
    engine::{Shared, read},
    host,
    incident::{About, LAST_ERROR},
};

const AFTER_ERROR: Duration = Duration::from_secs(1);

struct Lane<W: Work> {
    shared: Arc<Shared>,
    outlet: Arc<Outlet>,
    name: String,
    work: W,
    gate: StoredGate,
    /// The seat that it had last. It asks for that first, so that it never holds two.
    seat: u32,
    last_error: Option<String>,
}

/// What one turn came to.
struct Turn {
    slots: usize,
    started: usize,
}

/// Runs until the engine stops. After an error it starts again from the store, as after a crash.
pub(super) async fn run<W: Work>(shared: Arc<Shared>, outlet: Arc<Outlet>, work: W) {
    let (name, gate) = (work.name(), Gate::new(outlet.limits.clone(), outlet.rules.timeout, work.seats() > 1));
    let gate = StoredGate::new(&shared, name.clone(), gate);
    let (mut stopping, mut new_work) = (shared.stopping.subscribe(), W::signal(&shared).subscribe());
    let mut lane = Lane { shared, outlet, name, work, gate, seat: 0, last_error: None };
    while !*stopping.borrow_and_update() {
        lane.shared.meters.update(&lane.name, |meter| meter.breaker_open = false);
        let acquired = tokio::select! {
            acquired = lane.take_seat_if_needed() => acquired,
            _ = stopping.changed() => break,
        };
        let served = match acquired {
            Ok(Some(lease)) => lane.serve(&lease).await,
            other => other.map(drop),
        };
        if let Some(error) = served.as_ref().err().filter(|error| error.kind() != ErrorKind::Replaced) {
            tracing::warn!("{}: {error}", lane.name);
        }
        tokio::select! {
            () = tokio::time::sleep(if served.is_ok() { lane.work.poll() } else { AFTER_ERROR }) => {}
            _ = new_work.changed(), if served.is_ok() => {}
            _ = stopping.changed() => {}
        }
    }
}

impl<W: Work> Lane<W> {
    async fn take_seat_if_needed(&mut self) -> Result<Option<Lease>> {
        if self.work.next_due(false).await?.is_none() {
            return Ok(None);
        }
        let last = self.seat;
        for seat in [last].into_iter().chain((0..self.work.seats()).filter(|seat| *seat != last)) {
            if let Some(lease) = self.shared.acquire(&self.lease_of(seat)).await? {
                self.seat = seat;
                return Ok(Some(lease));
            }
        }
        Ok(None)
    }

    fn lease_of(&self, seat: u32) -> String {
        if seat == 0 { self.name.clone() } else { format!("{} #{}", self.name, seat + 1) }
    }

    async fn serve(&mut self, lease: &Lease) -> Result<()> {
        self.work.sit(self.seat);
        self.work.recover(lease, self.seat).await?;
        self.gate.load().await?;
        let (shared, cause) = (Arc::clone(&self.shared), Some(About::Outage(&self.name).to_string()));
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
            let (answered, mut fruitless) = (self.count(&done), false);
            let only_claims = done.is_empty() || W::CLAIMS_BY_READING;
            if (!done.is_empty() || (!stop && due.is_some_and(|due| due <= now)))
                && let Some(turn) = self.turn(lease, std::mem::take(&mut done), &mut running, stop).await?
            {
                due = (turn.started == turn.slots).then_some(now);
                fruitless = turn.started == 0 && turn.slots > 0 && only_claims;
            }
            if running.is_empty() {
                shared.went_idle.send_replace(());
                due = self.work.next_due(true).await?;
            }
            if due.is_some() {
                self.recover_other_seats().await?;
            }
            let finished = running.is_empty() && due.is_none();
            if finished && self.gate.seen().breaker.has_failures() {
                self.gate.update(lease, |gate| gate.breaker.reset()).await?;
            }
            let breaker = &self.gate.seen().breaker;
            let (is_open, needs_person) = (breaker.open_since().is_some(), breaker.needs_person());
            shared.meters.update(&self.name, |meter| meter.breaker_open = is_open);
            if if paged { finished || (answered && !is_open) } else { needs_person && self.last_error.is_some() } {
                paged = !paged;
                self.report_outage(lease, paged).await?;
            }
            if stop && running.is_empty() {
                return Ok(());
            }
            let allowance = self.gate.seen().allowance(running.len(), shared.clock.now());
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

    /// Records `done`, and starts as many more as the gate lets through. `None` if there is neither to do.
    async fn turn(
        &mut self,
        lease: &Lease,
        done: Vec<W::Done>,
        running: &mut JoinSet<W::Done>,
        stop: bool,
    ) -> Result<Option<Turn>> {
        let (clock, out) = (self.shared.clock.clone(), if stop { usize::MAX } else { running.len() });
        let healths: Vec<_> = done.iter().map(W::health).collect();
        let judge_and_reserve = |gate: &mut Gate| {
            let now = clock.now();
            let judged: Vec<_> = healths.iter().map(|health| judge(gate, health.as_ref(), now)).collect();
            (judged, gate.reserve(out, now))
        };
        let (judged, reservation) = self.gate.update(lease, judge_and_reserve).await?;
        if done.is_empty() && reservation.slots == 0 {
            return Ok(None);
        }
        let room = Room { slots: reservation.slots, untried_first: self.gate.seen().breaker.wants_untried() };
        let jobs = self.work.exchange(lease, done.into_iter().zip(judged).collect(), room).await?;
        let (started, requests) = (jobs.len(), jobs.iter().filter(|job| job.is_request).count());
        jobs.into_iter().for_each(|job| drop(running.spawn(job.work)));
        if reservation.exceeds(requests) {
            self.gate.update(lease, |gate| gate.settle(reservation, requests)).await?;
        }
        Ok(Some(Turn { slots: room.slots, started }))
    }

    /// Counts finished requests, keeps the last error, and says whether the destination answered any.
    fn count(&mut self, done: &[W::Done]) -> bool {
        let errors = || done.iter().filter_map(|done| Some((done, W::health(done)?.error)));
        let (requests, failed) =
            (errors().count() as u64, errors().filter(|(_, error)| error.is_some()).count() as u64);
        if let Some((done, error)) = errors().rev().find_map(|(done, error)| Some((done, error?))) {
            self.last_error = Some(self.work.masked(done, error));
        }
        self.shared.meters.update(&self.name, |meter| {
            meter.answered += requests - failed;
            meter.failed += failed;
        });
        requests > failed
    }

    /// A seat whose node is gone may find no new holder, so those that are left see to its requests.
    async fn recover_other_seats(&mut self) -> Result<()> {
        for seat in self.work.busy_seats().await? {
            let name = self.lease_of(seat);
            let is_held =
                read!(self.shared, |tx| tx.holder(&name).await)?.is_some_and(|holder| host::is_alive(&holder));
            if !is_held && let Some(lease) = self.shared.acquire(&name).await? {
                let recovered = self.work.recover(&lease, seat).await;
                lease.release().await.and(recovered)?;
            }
        }
        Ok(())
    }

    async fn report_outage(&mut self, lease: &Lease, down: bool) -> Result<()> {
        let (shared, name, lane) = (&self.shared, &self.outlet.name, &self.name);
        // Alerts that fail have an incident of their own.
        if About::Outage(lane).queue() == Some("alerts") {
            return Ok(());
        }
        let since = self.gate.seen().breaker.open_since().unwrap_or_else(|| shared.clock.now());
        let summary = format!(
            "`{name}` has failed every request since {since:.0}. Deliveries wait, spend no retries, and go on by \
             themselves once it answers. {LAST_ERROR}{}",
            self.last_error.as_deref().unwrap_or_default()
        );
        transact!(lease.step(), |tx| {
            if down {
                return shared.raise(tx, About::Outage(lane), &summary, 1).await;
            }
            shared
                .resolve_if_open(tx, About::Outage(lane), &format!("Deliveries to `{name}` are no longer held up."))
                .await
        })?;
        shared.new_events.send_replace(());
        Ok(())
    }
}

/// Tells the breaker of a request. A failure while it was open is the destination's, and spends no retry.
fn judge(gate: &mut Gate, health: Option<&Health<'_>>, now: Timestamp) -> Moment {
    let outage = gate.breaker.open_since().is_some();
    gate.ended();
    match health {
        Some(Health { call, error: None, .. }) => gate.breaker.answered(*call),
        Some(Health { call, key, others, .. }) => {
            [key].into_iter().chain(*others).for_each(|key| gate.breaker.failed(*call, *key, now));
        }
        None => {}
    }
    Moment { now, outage, random: fastrand::f64() }
}
