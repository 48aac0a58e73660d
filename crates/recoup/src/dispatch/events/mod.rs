//! Relays events and alerts: at least once, in order within a key, and marked only after the receiver acknowledges.

mod borrowed;
mod choose;
mod detour;
mod direct;
mod send;

use std::{collections::HashSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use borrowed::Borrowed;
use choose::{Choice, Chooser};
use detour::Detour;
pub(crate) use direct::Offers;
use jiff::Timestamp;
use recoup_core::{
    breaker::Call,
    delivery::{Delivery, Moment, Rules, State},
};
use recoup_store::{Event, EventFailure, Lease, Queue, Topics, Tx, transact};
use send::{Claimed, Done};
use tokio::sync::watch;

use super::work::{Health, Job, Room, Work};
use crate::{
    Result,
    define::Outlet,
    engine::{Shared, Signal, read},
    handler::{Outcome, Reply},
    incident::About,
};

pub(super) struct Events {
    shared: Arc<Shared>,
    outlet: Arc<Outlet>,
    rules: Rules,
    queue: Queue,
    topics: Topics,
    borrowed: Borrowed,
    chooser: Chooser,
    detour: Detour,
    /// Set if the last thing that this loop did was to see that nothing is due before then.
    idle_until: Option<Timestamp>,
    /// Whether a batch that a feed offered is out.
    is_offer_out: bool,
    /// Whether this process has added events since the last claim.
    woken: watch::Receiver<()>,
}

impl Events {
    pub(super) fn new(shared: &Arc<Shared>, outlet: &Arc<Outlet>, queue: Queue, topics: Topics) -> Self {
        let rules = Rules { repeatable: true, lookup: None, ..outlet.rules.clone() };
        let (chooser, woken) = (Chooser::new(&*outlet.handler), shared.new_events.subscribe());
        let (shared, outlet, detour) = (Arc::clone(shared), Arc::clone(outlet), Detour::default());
        Self {
            shared,
            outlet,
            rules,
            queue,
            topics,
            borrowed: Borrowed::default(),
            chooser,
            detour,
            idle_until: None,
            is_offer_out: false,
            woken,
        }
    }

    fn failure<'a>(&self, claimed: &Claimed, reply: &'a Reply<Outcome>, at: Moment) -> EventFailure<'a> {
        let mut delivery = Delivery::default();
        delivery.failures = claimed.due.failures.unwrap_or(0);
        let outcome = if reply.verdict == Outcome::Accepted { Outcome::Unknown } else { reply.verdict };
        delivery.sent(&self.rules, outcome, at);
        let (row, critical) = (claimed.due.row, delivery.state == State::Critical);
        EventFailure { row, critical, failures: delivery.failures, due: delivery.due, error: &reply.note }
    }

    /// Of each key, what was acknowledged before the first failure is sent. The rest waits behind that failure.
    async fn record(&mut self, lease: &Lease, done: &[(Done, Moment)]) -> Result<()> {
        let (mut sent, mut failed, mut stopped, mut freed) = (Vec::new(), Vec::new(), HashSet::new(), HashSet::new());
        for (done, at) in done {
            for (claimed, reply) in &done.events {
                let (key, is_followed) = (claimed.due.key.as_deref(), self.chooser.came_back(&claimed.due));
                if key.is_some_and(|key| stopped.contains(key)) {
                    continue;
                }
                if reply.as_ref().is_some_and(|reply| reply.verdict == Outcome::Delivered) {
                    sent.push(claimed.due.row);
                    freed.extend(key.filter(|_| is_followed));
                } else {
                    stopped.extend(key);
                    failed.extend(reply.as_ref().map(|reply| (claimed, self.failure(claimed, reply, *at))));
                }
            }
        }
        self.detour.sent(&sent);
        let delivered = sent.len() + done.iter().map(|(done, _)| done.sent_directly).sum::<usize>();
        if delivered > 0 {
            self.shared.meters.update(&self.name(), |meter| meter.delivered_events += delivered as u64);
        }
        if sent.is_empty() && failed.is_empty() {
            return Ok(());
        }
        let (freed, failures): (Vec<_>, Vec<_>) = (freed.into_iter().collect(), failed.iter().map(|it| it.1).collect());
        let each = self.chooser.share(freed.len());
        let paged = transact!(lease.step(), |tx| {
            tx.mark_sent(self.queue, &sent).await?;
            let changed = tx.mark_failed(self.queue, &failures).await?;
            tx.release_events(self.queue, &freed, each).await?;
            // Alerts that fail are left to `incident::watch`.
            let pages = |it: &EventFailure| it.critical && changed.contains(&it.row) && self.queue == Queue::Outbox;
            let critical: Vec<_> = failed.iter().filter(|(_, failure)| pages(failure)).collect();
            let Some((first, failure)) = critical.first() else { return Ok(false) };
            let summary = format!(
                "Events need a person, and hold back later events of their keys. Event {} of \
                 topic `{}`: {}. See `recoup events --state critical`, and mend the cause.",
                failure.row, first.topic, failure.error
            );
            self.shared.raise(tx, About::Events, &summary, critical.len()).await.map(|()| true)
        })?;
        if paged {
            self.shared.new_events.send_replace(());
        }
        Ok(())
    }

    fn has_offer(&self) -> bool {
        self.queue == Queue::Outbox && self.shared.offers.has_any(&self.outlet.name)
    }

    /// Starts the next batch that a feed offers, if there is room. The feed has seen to it that it overtakes nothing.
    fn take_offer(&mut self, room: Room) -> Option<Vec<Job<Done>>> {
        let has_room = self.queue == Queue::Outbox && self.chooser.window(room) > 0;
        let offer = has_room.then(|| self.shared.offers.take(&self.outlet.name))??;
        self.is_offer_out = true;
        Some(vec![send::Request::offered(offer).start(&self.shared, &self.outlet, self.queue)])
    }

    /// Claiming only reads. A process that was replaced can therefore repeat events, but not reorder or mark them.
    async fn claim(&mut self, lease: &Lease, room: Room, was_idle: bool) -> Result<Vec<Job<Done>>> {
        self.woken.mark_unchanged();
        let (shared, queue, on_detour) = (&Arc::clone(&self.shared), self.queue, self.detour.is_on());
        let (choice, loaded) = read!(shared, |tx| self.choose(tx, room, was_idle && !on_detour).await)?;
        let asks_others = self.borrowed.is_stale() || choice.chosen.iter().any(|due| !due.is_routed);
        if asks_others && self.borrow_routes().await? {
            return Box::pin(self.claim(lease, room, false)).await;
        }
        if !choice.holds.is_empty() {
            transact!(lease.step(), |tx| tx.hold_events(queue, &choice.holds).await)?;
        }
        if self.detour.is_needed(&choice) {
            self.detour = read!(shared, |tx| Detour::find(tx, queue, &self.topics, &choice).await)?;
        }
        // Once these are out of the way, more may be in sight.
        if !choice.holds.is_empty() || (on_detour && (self.chooser.in_batches() || !self.detour.is_on())) {
            shared.new_events.send_replace(());
        }
        self.chooser.went_out(&choice);
        let requests = send::requests(choice.chosen, loaded, self.outlet.handler.batch_size());
        Ok(requests.into_iter().map(|request| request.start(shared, &self.outlet, queue)).collect())
    }

    /// True if the topics have changed.
    async fn borrow_routes(&mut self) -> Result<bool> {
        let has_changed = self.borrowed.refresh(&self.shared, &self.outlet.name, &mut self.topics).await?;
        if has_changed {
            self.detour = Detour::default();
        }
        Ok(has_changed)
    }

    /// What goes out next, with its content. After an idle spell no retry is due, and one statement usually does.
    async fn choose(
        &mut self,
        tx: &mut Tx,
        room: Room,
        was_idle: bool,
    ) -> Result<(Choice, Vec<(Event, Option<String>)>)> {
        let (queue, name, now) = (self.queue, &self.outlet.name, self.shared.clock.now());
        if was_idle && let Some(few) = tx.few_new_events(queue, &self.topics).await? {
            let (due, loaded) = few.into_iter().unzip();
            return Ok((self.chooser.choose(due, room), loaded));
        }
        let window = self.detour.window(self.chooser.window(room));
        let mut due = tx.due_events(queue, &self.topics, name, window, now).await?;
        self.detour.narrow(&mut due, &self.chooser);
        let choice = self.chooser.choose(due, room);
        let fits = choice.chosen.iter().filter(|due| due.size <= send::LARGEST_EVENT);
        let loaded = tx.load_events(queue, &fits.map(|due| due.row).collect::<Vec<_>>()).await?;
        Ok((choice, loaded))
    }
}

#[async_trait]
impl Work for Events {
    type Done = Done;

    const CLAIMS_BY_READING: bool = true;

    fn signal(shared: &Shared) -> &Signal {
        &shared.new_events
    }

    /// This process announces its own alerts, so only those of other processes wait for the poll.
    fn poll(&self) -> Duration {
        Duration::from_millis(if self.queue == Queue::Outbox { 50 } else { 1000 })
    }

    fn name(&self) -> String {
        format!("{}:{}", if self.queue == Queue::Outbox { "events" } else { "alerts" }, self.outlet.name)
    }

    async fn next_due(&mut self, owner: bool) -> Result<Option<Timestamp>> {
        if self.has_offer() {
            if owner || self.shared.acquire(&self.name()).await?.is_some() {
                return Ok(Some(Timestamp::UNIX_EPOCH));
            }
            // Another process sends to this destination, and the feed need not wait to learn that.
            drop(self.shared.offers.take(&self.outlet.name));
        }
        if self.borrowed.is_stale() {
            self.borrow_routes().await?;
        }
        let due = read!(self.shared, |tx| {
            let due = tx.next_event_due(self.queue, &self.topics).await?;
            let held = due.is_some() && tx.destination_orders(&self.outlet.name).await?.paused;
            Ok(if held { Some(Timestamp::MAX) } else { due })
        })?;
        self.idle_until = Some(due.unwrap_or(Timestamp::MAX));
        Ok(due)
    }

    /// An event that was out is still unmarked, so it simply goes again.
    fn sit(&mut self, _seat: u32) {
        (self.chooser, self.detour) = (Chooser::new(&*self.outlet.handler), Detour::default());
        self.is_offer_out = false;
    }

    async fn exchange(&mut self, lease: &Lease, done: Vec<(Done, Moment)>, room: Room) -> Result<Vec<Job<Done>>> {
        let was_idle = self.idle_until.take().is_some_and(|until| done.is_empty() && until > self.shared.clock.now());
        self.record(lease, &done).await?;
        if self.is_offer_out {
            // Calls with batches do not overlap, so whatever is done is that one.
            self.is_offer_out = done.is_empty();
            if self.is_offer_out || self.chooser.window(room) == 0 {
                return Ok(Vec::new());
            }
            // Stored events and offers take turns, so that neither can starve the other.
            let jobs = self.claim(lease, room, false).await?;
            return Ok(if jobs.is_empty() { self.take_offer(room).unwrap_or_default() } else { jobs });
        }
        if let Some(jobs) = self.take_offer(room) {
            return Ok(jobs);
        }
        // A trickle that nobody announces is left to the poll, so that it shares its commits.
        let rests = !done.is_empty() && self.chooser.has_caught_up() && !self.woken.has_changed().unwrap_or(false);
        let unfinished = done.iter().any(|(done, _)| done.events.iter().any(|(_, reply)| reply.is_none()));
        if (rests && !unfinished) || self.chooser.window(room) == 0 {
            return Ok(Vec::new());
        }
        self.claim(lease, room, was_idle).await
    }

    fn health(done: &Done) -> Option<Health<'_>> {
        let (key, others) = done.tried.split_first()?;
        Some(Health { call: Call::Send, key: *key, others, error: done.outage.as_deref() })
    }
}
