//! Relays events and alerts: at least once, in order within a key, and marked only after the receiver acknowledges.

use std::{collections::HashSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
use recoup_core::{
    breaker::Call,
    delivery::{Delivery, Moment, Rules, State},
};
use recoup_store::{Event, EventChange, Lease, Queue, Topics, transact};

use super::lane::{Health, Job, Room, Work, request};
use crate::{
    Limits, Result, RetryPolicy, counted,
    define::Outlet,
    engine::{Shared, Signal, read},
    handler::{Handler, Outcome, Reply},
    incident::About,
};

/// How far past the free slots a claim looks for events of other keys.
const LOOK_AHEAD: usize = 64;

pub(super) struct Events {
    shared: Arc<Shared>,
    outlet: Arc<Outlet>,
    rules: Rules,
    queue: Queue,
    topics: Topics,
    /// The rows and keys of the events that are out.
    busy: (HashSet<i64>, HashSet<String>),
}

pub(super) struct Done {
    events: Vec<Event>,
    reply: Reply<Outcome>,
}

/// The destination of events that no route matches.
pub(super) fn nowhere() -> Arc<Outlet> {
    struct Nowhere;

    #[async_trait]
    impl Handler for Nowhere {
        fn batch_size(&self) -> usize {
            1000
        }

        async fn publish(&self, _: Queue, _: &[Event]) -> Reply<Outcome> {
            Reply::new(Outcome::Refused, "no pattern under `outbox.routes` matches its topic")
        }
    }

    let timeout = Duration::from_secs(1);
    let rules = Rules { retry: RetryPolicy::none(), timeout, lookup: None, idempotent: None, repeatable: true };
    Arc::new(Outlet {
        name: "(no route)".to_owned(),
        handler: Arc::new(Nowhere),
        timeout,
        rules,
        limits: Limits::default(),
    })
}

impl Events {
    pub(super) fn new(shared: &Arc<Shared>, outlet: &Arc<Outlet>, queue: Queue, topics: Topics) -> Self {
        let rules = Rules { repeatable: true, lookup: None, ..outlet.rules.clone() };
        Self { shared: Arc::clone(shared), outlet: Arc::clone(outlet), rules, queue, topics, busy: Default::default() }
    }

    /// What to record of one request. After a failure only each key's first event has failed: the rest wait behind it.
    fn changes<'a>(&self, Done { events, reply }: &'a Done, at: Moment) -> Vec<EventChange<'a>> {
        let delivered = reply.verdict == Outcome::Delivered;
        let mut keys = HashSet::new();
        let first_of_key =
            |event: &&'a Event| delivered || event.blocking || event.key.as_ref().is_none_or(|key| keys.insert(key));
        let change = |event: &'a Event| {
            let mut delivery = Delivery::default();
            delivery.failures = event.failures;
            let outcome = if reply.verdict == Outcome::Accepted { Outcome::Unknown } else { reply.verdict };
            delivery.sent(&self.rules, outcome, at);
            let error = (!delivered).then_some(reply.note.as_str());
            EventChange { event, state: delivery.state, failures: delivery.failures, due: delivery.due, error }
        };
        events.iter().filter(first_of_key).map(change).collect()
    }

    /// Chooses what goes out next: one batch in order, or else single events of keys that have none out.
    fn choose(&mut self, mut due: Vec<Event>, room: Room) -> Vec<Vec<Event>> {
        if room.untried_first && due.iter().any(|event| !event.blocking) {
            due.retain(|event| !event.blocking);
        }
        let (size, (rows, keys)) = (self.outlet.handler.batch_size(), &mut self.busy);
        if size > 1 {
            // One that is no text goes alone, to be refused.
            due.truncate(due.iter().position(|event| !event.is_utf8).unwrap_or(size).clamp(1, size));
            rows.extend(due.iter().map(|event| event.row));
            return if due.is_empty() { Vec::new() } else { vec![due] };
        }
        let free = |event: &Event| {
            !rows.contains(&event.row)
                && event.key.as_ref().is_none_or(|key| keys.insert(key.clone()))
                && rows.insert(event.row)
        };
        due.into_iter().filter(free).take(room.slots).map(|event| vec![event]).collect()
    }

    fn start(&self, events: Vec<Event>) -> Job<Done> {
        let (outlet, queue) = (Arc::clone(&self.outlet), self.queue);
        let work = async move {
            let reply = match events.iter().all(|event| event.is_utf8) {
                true => request(outlet.timeout, Outcome::Unknown, outlet.handler.publish(queue, &events)).await,
                false => Reply::new(Outcome::Refused, "its topic, key, payload or headers are not UTF-8"),
            };
            Done { events, reply }
        };
        Job { work: Box::pin(work), is_request: true }
    }
}

#[async_trait]
impl Work for Events {
    type Done = Done;

    const POLL: Duration = Duration::from_millis(80);
    const RESTS: bool = true;

    fn signal(shared: &Shared) -> &Signal {
        &shared.new_events
    }

    fn name(&self) -> String {
        format!("{}:{}", if self.queue == Queue::Outbox { "events" } else { "alerts" }, self.outlet.name)
    }

    async fn next_due(&mut self, _owner: bool) -> Result<Option<Timestamp>> {
        read!(self.shared, |tx| {
            let due = tx.next_event_due(self.queue, &self.topics).await?;
            let held = due.is_some() && tx.destination_orders(&self.outlet.name).await?.paused;
            Ok(if held { Some(Timestamp::MAX) } else { due })
        })
    }

    /// An event that was out is still unmarked, so it simply goes again.
    async fn recover(&mut self, _lease: &Lease) -> Result<()> {
        self.busy = Default::default();
        Ok(())
    }

    async fn exchange(&mut self, lease: &Lease, done: Vec<(Done, Moment)>, room: Room) -> Result<Vec<Job<Done>>> {
        let slots = room.slots;
        for event in done.iter().flat_map(|(done, _)| &done.events) {
            self.busy.0.remove(&event.row);
            if let Some(key) = &event.key {
                self.busy.1.remove(key);
            }
        }
        let changes: Vec<_> = done.iter().flat_map(|(done, at)| self.changes(done, *at)).collect();
        // An alert that cannot be delivered has nobody to page.
        let critical: Vec<_> =
            changes.iter().filter(|change| change.state == State::Critical && self.queue == Queue::Outbox).collect();
        let wanted = match self.outlet.handler.batch_size() {
            _ if slots == 0 => 0,
            ..=1 => self.busy.0.len() + slots + LOOK_AHEAD,
            // After a batch that was not full it rests until it is woken, so that a trickle shares its commits.
            size if done.iter().any(|(done, _)| done.events.len() < size) => 0,
            size => size * usize::from(self.busy.0.is_empty()),
        };
        let (shared, name) = (&self.shared, &self.outlet.name);
        let due = transact!(lease.step(), |tx| {
            tx.save_events(self.queue, &changes).await?;
            let mut due = Vec::new();
            if wanted > 0 && !tx.destination_orders(name).await?.paused {
                due = tx.due_events(self.queue, &self.topics, wanted, shared.clock.now()).await?;
            }
            if let Some(first) = critical.first() {
                let summary = format!(
                    "Events need a person, and hold back later events of their keys ({}; more may follow). Event {} of \
                     topic `{}`: {}. Mend the cause, then run `recoup events retry`.",
                    counted(critical.len() as u64, "event"),
                    first.event.id,
                    first.event.topic,
                    first.error.unwrap_or_default()
                );
                shared.raise(tx, About::Events, &summary, critical.len()).await?;
            }
            Ok(due)
        })?;
        if !critical.is_empty() {
            shared.new_events.send_replace(());
        }
        Ok(self.choose(due, room).into_iter().map(|events| self.start(events)).collect())
    }

    fn health(done: &Done) -> Option<Health<'_>> {
        let failed = !matches!(done.reply.verdict, Outcome::Delivered | Outcome::Refused);
        Some(Health { call: Call::Send, key: done.events.first()?.row, error: failed.then_some(&done.reply.note) })
    }
}
