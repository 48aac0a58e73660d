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

    /// The feed that has a batch for this lane.
    fn offering(&self) -> Option<String> {
        self.shared.offers.next(&self.outlet.name).filter(|_| self.queue == Queue::Outbox)
    }

    /// Sends a feed's batch if it would overtake nothing. It waits for what is due, and is refused for what is not.
    async fn take_offer(&mut self, feed: &str) -> Result<Option<Job<Done>>> {
        let (shared, name) = (&self.shared, &self.outlet.name);
        // In this order, as an event that is held can be released at any time, but only this lane holds a ready one.
        let (is_refused, due) = read!(shared, |tx| Ok((
            tx.destination_orders(name).await?.paused || tx.may_have_waiting(feed).await?,
            tx.next_event_due(self.queue, &self.topics).await?
        )))?;
        if !is_refused && due.is_some_and(|due| due <= shared.clock.now()) {
            return Ok(None);
        }
        let offer = shared.offers.take(feed, name).filter(|_| !is_refused);
        self.is_offer_out = offer.is_some();
        Ok(offer.map(|offer| send::Request::offered(offer).start(shared, &self.outlet, self.queue)))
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

    async fn next_due(&mut self, _owner: bool) -> Result<Option<Timestamp>> {
        if self.offering().is_some() {
            return Ok(Some(Timestamp::UNIX_EPOCH));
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
        // Calls with batches do not overlap, so whatever is done is that one.
        self.is_offer_out &= done.is_empty();
        if self.is_offer_out {
            return Ok(Vec::new());
        }
        if let Some(feed) = self.offering().filter(|_| self.chooser.window(room) > 0) {
            return match self.take_offer(&feed).await? {
                Some(job) => Ok(vec![job]),
                None => self.claim(lease, room, false).await,
            };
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
