//! Sends items: the intent is committed first, and only for those that have a slot.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
use recoup_core::{
    breaker::Call,
    delivery::{Action, Moment, State},
    duration::after,
};
use recoup_store::{Item, Lease, Place};

use super::{
    Also, Change,
    claim::{Candidates, Claim},
    seldom::Seldom,
    work::{Health, Job, Room, Work, request},
};
use crate::{
    Result,
    define::Outlet,
    engine::{Shared, Signal, read},
    handler::{Finding, Outcome, Outgoing, Reply},
};

/// A look for due items starts this far back, since an item is committed a little after the time that it is given.
const LOOK_BACK: Duration = Duration::from_secs(1);
/// How often a busy lane looks at the front of the line, at most.
const BUSY_PAUSE: Duration = Duration::from_millis(250);

pub(super) struct Items {
    shared: Arc<Shared>,
    outlet: Arc<Outlet>,
    candidates: Candidates,
    has_submissions: bool,
    poll: Duration,
    front: Seldom,
    /// Where the line began at the last look from the front. Other seats' claims lie behind that.
    head: Place,
    other_seats: Seldom,
}

pub(super) struct Done {
    item: Item,
    began: Timestamp,
    result: Performed,
}

enum Performed {
    Sent(Reply<Outcome>),
    LookedUp(Reply<Finding>),
    /// Too long has passed since the intent was recorded, so nothing was sent.
    TooLate,
    Nothing,
}

impl Items {
    pub(super) fn new(shared: &Arc<Shared>, outlet: &Arc<Outlet>) -> Self {
        Self {
            shared: Arc::clone(shared),
            outlet: Arc::clone(outlet),
            candidates: Candidates::new(outlet, 0),
            has_submissions: false,
            poll: poll_for(shared, &outlet.name),
            front: Seldom::default(),
            head: Place::FRONT,
            other_seats: Seldom::default(),
        }
    }

    fn start(&self, claim: Claim) -> Job<Done> {
        let (action, item) = (claim.action, claim.into_item());
        let (outlet, clock) = (Arc::clone(&self.outlet), self.shared.clock.clone());
        let work = async move {
            let began = clock.now();
            let result = match action {
                // A lookup's "absent" relies on the recorded end, so a request must not run past it.
                Action::Send(end) if after(began, outlet.timeout) > end => Performed::TooLate,
                Action::Send(_) => Performed::Sent(
                    request(outlet.timeout, Outcome::Unknown, outlet.handler.send(outgoing(&item))).await,
                ),
                Action::Lookup => Performed::LookedUp(look_up(&outlet, &item).await),
                Action::Record => Performed::Nothing,
            };
            Done { item, began, result }
        };
        Job { work: Box::pin(work), is_request: action != Action::Record }
    }

    fn apply(&self, Done { item, began, result }: Done, at: Moment) -> Change {
        let (rules, mut change) = (&self.outlet.rules, Change::of_claimed(item));
        match result {
            Performed::Sent(reply) => {
                change.item.delivery.sent(rules, reply.verdict, at);
                let (outcome, failed) = match reply.verdict {
                    Outcome::Delivered => ("delivered", false),
                    Outcome::Accepted => ("accepted", false),
                    Outcome::NotApplied { .. } => ("not_applied", true),
                    Outcome::Refused => ("refused", true),
                    Outcome::Unknown | Outcome::UnknownAndBusy(_) => ("unknown", true),
                };
                change.item.last_error = failed.then(|| reply.note.clone());
                change.note(began, "send", outcome, reply.note);
                change.response = Some(reply.response);
            }
            Performed::LookedUp(reply) => change.looked_up(rules, reply, began, at.now),
            Performed::TooLate => change.item.delivery.abandoned(at.now),
            Performed::Nothing => match change.item.delivery.state {
                State::Withdrawn => change.note(began, "cancel", "withdrawn", "its run was cancelled"),
                State::Critical => {
                    change.note(began, "send", "not repeated", "it is in doubt, and a repeat is no longer safe")
                }
                _ => change.note(began, "hook", "run again", ""),
            },
        }
        change
    }
}

#[async_trait]
impl Work for Items {
    type Done = Done;

    const CLAIMS_BY_READING: bool = false;

    fn signal(shared: &Shared) -> &Signal {
        &shared.new_items
    }

    fn poll(&self) -> Duration {
        self.poll
    }

    fn name(&self) -> String {
        format!("items:{}", self.outlet.name)
    }

    fn seats(&self) -> u32 {
        self.outlet.limits.seats()
    }

    fn sit(&mut self, seat: u32) {
        self.candidates = Candidates::new(&self.outlet, seat);
    }

    async fn busy_seats(&mut self) -> Result<Vec<u32>> {
        if !self.other_seats.is_due(BUSY_PAUSE) {
            return Ok(Vec::new());
        }
        let (shared, Outlet { name, limits, .. }, head) = (&self.shared, &*self.outlet, self.head);
        let seats = async { read!(shared, |tx| tx.busy_seats(name, head, limits.concurrency + 1).await) };
        Ok(self.other_seats.look(seats).await?.into_iter().filter(|seat| *seat != self.candidates.seat).collect())
    }

    async fn next_due(&mut self, owner: bool) -> Result<Option<Timestamp>> {
        let (shared, name, own) = (&self.shared, &self.outlet.name, owner.then_some(self.candidates.seat));
        let recent = Place { due: shared.clock.now().checked_sub(LOOK_BACK).unwrap_or(Timestamp::MIN), id: 0 };
        let first_from = |from| async move { read!(shared, |tx| tx.first_in_line(name, from, own).await) };
        let from_front = self.front.is_due(Duration::ZERO);
        let (first, submitted) = match from_front {
            true => self.front.look(first_from(Place::FRONT)).await?,
            false => first_from(self.candidates.floor.min(recent)).await?,
        };
        self.candidates.floor = first.map_or(recent, |first| first.min(recent));
        if from_front {
            self.head = self.candidates.floor;
        }
        let due = first.map(|first| first.due);
        self.has_submissions = submitted;
        if submitted {
            return Ok(Some(Timestamp::UNIX_EPOCH));
        }
        // A paused destination's items are due, and are not claimed. A predecessor's leavings still are recovered.
        let held = due.is_some() && owner && read!(shared, |tx| tx.destination_orders(name).await)?.paused;
        Ok(if held { Some(Timestamp::MAX) } else { due })
    }

    async fn recover(&mut self, lease: &Lease, seat: u32) -> Result<()> {
        let (shared, now) = (&self.shared, self.shared.clock.now());
        let interrupt = |item: Item| {
            let (was_sending, mut change) = (item.delivery.state == State::InFlight, Change::new(item));
            change.item.delivery.interrupted(&self.outlet.rules, now);
            if was_sending {
                let note = "Recoup stopped while this was being sent";
                change.item.last_error = Some(note.to_owned());
                change.note(now, "send", "unknown", note);
            }
            change
        };
        let begun = read!(shared, |tx| tx.begun_items(&self.outlet.name, seat).await)?;
        if !begun.is_empty() {
            shared.commit_items(|| lease.step(), begun.into_iter().map(interrupt).collect(), Also::Nothing).await?;
        }
        Ok(())
    }

    async fn exchange(&mut self, lease: &Lease, done: Vec<(Done, Moment)>, room: Room) -> Result<Vec<Job<Done>>> {
        if self.front.is_due(BUSY_PAUSE) {
            self.next_due(true).await?;
        }
        if self.has_submissions {
            self.has_submissions = self.shared.admit_submissions(lease, &self.outlet.name).await?;
        }
        let recorded = !done.is_empty();
        let changes = done.into_iter().map(|(done, at)| self.apply(done, at)).collect();
        self.candidates.room = room;
        let committed = self.shared.commit_items(|| lease.step(), changes, Also::Claim(&mut self.candidates)).await?;
        // A probe may have passed over items that were tried before.
        if let Some(last) = committed.claimed.last().filter(|_| !room.untried_first) {
            self.candidates.floor = last.place;
        }
        if recorded && committed.claimed.is_empty() {
            self.shared.new_events.send_replace(());
        }
        Ok(committed.claimed.into_iter().map(|claimed| self.start(claimed)).collect())
    }

    fn masked(&self, done: &Done, error: &str) -> String {
        self.shared.checked.sensitive.text_about(&done.item, error)
    }

    fn health(done: &Done) -> Option<Health<'_>> {
        let (call, failed, note) = match &done.result {
            Performed::Sent(reply) => (
                Call::Send,
                reply.verdict.is_unknown() || matches!(reply.verdict, Outcome::NotApplied { .. }),
                &reply.note,
            ),
            Performed::LookedUp(reply) => (Call::Lookup, reply.verdict == Finding::Unknown, &reply.note),
            Performed::TooLate | Performed::Nothing => return None,
        };
        Some(Health { call, key: done.item.id, others: &[], error: failed.then_some(note) })
    }
}

/// A receiver of alerts or events that no task sends to seldom gets an item, and must cost an idle server little.
fn poll_for(shared: &Shared, name: &String) -> Duration {
    let gets_items = shared.project.pipelines.values().any(|it| it.sends_to().any(|to| to == name));
    let has_other_use = shared.checked.alerted.contains(name) || shared.project.routes.values().any(|to| to == name);
    Duration::from_millis(if has_other_use && !gets_items { 2000 } else { 100 })
}

pub(crate) async fn look_up(outlet: &Outlet, item: &Item) -> Reply<Finding> {
    request(outlet.timeout, Finding::Unknown, outlet.handler.lookup(outgoing(item))).await
}

fn outgoing(item: &Item) -> Outgoing<'_> {
    Outgoing { key: &item.key, idempotency_key: &item.idempotency_key, body: &item.body }
}
