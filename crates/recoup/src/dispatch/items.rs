//! Sends items: the intent is committed first, and only for those that have a slot.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
use recoup_core::{
    breaker::Call,
    delivery::{Action, Delivery, Moment, Orders, State},
    duration::after,
};
use recoup_store::{Item, Lease, Tx};

use super::{
    Also, Change,
    lane::{Health, Job, Room, Work, request},
};
use crate::{
    Result,
    define::Outlet,
    engine::{Shared, Signal, read},
    handler::{Finding, Outcome, Outgoing, Reply},
};

pub(super) struct Items {
    shared: Arc<Shared>,
    outlet: Arc<Outlet>,
    has_submissions: bool,
}

/// An item whose next action is recorded as begun.
pub(crate) struct Claimed {
    item: Item,
    action: Action,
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
        Self { shared: Arc::clone(shared), outlet: Arc::clone(outlet), has_submissions: false }
    }

    fn start(&self, Claimed { item, action }: Claimed) -> Job<Done> {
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

    const POLL: Duration = Duration::from_millis(100);

    fn signal(shared: &Shared) -> &Signal {
        &shared.new_items
    }

    fn name(&self) -> String {
        format!("items:{}", self.outlet.name)
    }

    async fn next_due(&mut self, owner: bool) -> Result<Option<Timestamp>> {
        let (shared, name) = (&self.shared, &self.outlet.name);
        let (due, submitted) = read!(shared, |tx| tx.next_item_due(name, !owner).await)?;
        self.has_submissions = submitted;
        if submitted {
            return Ok(Some(Timestamp::UNIX_EPOCH));
        }
        // A paused destination's items are due, and are not claimed. A predecessor's leavings still are recovered.
        let held = due.is_some() && owner && read!(shared, |tx| tx.destination_orders(name).await)?.paused;
        Ok(if held { Some(Timestamp::MAX) } else { due })
    }

    async fn recover(&mut self, lease: &Lease) -> Result<()> {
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
        let begun = read!(shared, |tx| tx.begun_items(&self.outlet.name).await)?;
        if !begun.is_empty() {
            shared.commit_items(|| lease.step(), begun.into_iter().map(interrupt).collect(), Also::Nothing).await?;
        }
        Ok(())
    }

    async fn exchange(&mut self, lease: &Lease, done: Vec<(Done, Moment)>, room: Room) -> Result<Vec<Job<Done>>> {
        if self.has_submissions {
            self.has_submissions = self.shared.admit_submissions(lease, &self.outlet.name).await?;
        }
        let recorded = !done.is_empty();
        let changes = done.into_iter().map(|(done, at)| self.apply(done, at)).collect();
        let committed = self.shared.commit_items(|| lease.step(), changes, Also::Claim(&self.outlet, room)).await?;
        if recorded && committed.claimed.is_empty() {
            self.shared.new_events.send_replace(());
        }
        Ok(committed.claimed.into_iter().map(|claimed| self.start(claimed)).collect())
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
        Some(Health { call, key: done.item.id, error: failed.then_some(note) })
    }
}

/// Records the next action of due items as begun.
pub(super) async fn claim(tx: &mut Tx, outlet: &Outlet, room: Room, now: Timestamp) -> Result<Vec<Claimed>> {
    if room.slots == 0 {
        return Ok(Vec::new());
    }
    let (mut items, mut restored_at) = tx.due_items(&outlet.name, room.slots, room.untried_first, now).await?;
    if items.is_empty() && room.untried_first {
        (items, restored_at) = tx.due_items(&outlet.name, room.slots, false, now).await?;
    }
    let mut begun: Vec<(Action, Delivery)> = Vec::with_capacity(items.len());
    for item in &mut items {
        let mut next = item.delivery.clone();
        let action = next.begin(&outlet.rules, Orders { withdraw: item.withdraw, restored_at }, now);
        // A change with no request may run a hook or page, so it is recorded like an outcome, in the next turn.
        item.delivery = if action == Action::Record { std::mem::take(&mut item.delivery) } else { next.clone() };
        item.delivery.due = None;
        begun.push((action, next));
    }
    let saved = tx.save_items(&items.iter().collect::<Vec<_>>()).await?;
    let claimed = items.into_iter().zip(begun).filter(|(item, _)| saved.contains(&item.id));
    Ok(claimed
        .map(|(item, (action, delivery))| Claimed {
            item: Item { version: item.version + 1, delivery, ..item },
            action,
        })
        .collect())
}

pub(crate) async fn look_up(outlet: &Outlet, item: &Item) -> Reply<Finding> {
    request(outlet.timeout, Finding::Unknown, outlet.handler.lookup(outgoing(item))).await
}

fn outgoing(item: &Item) -> Outgoing<'_> {
    Outgoing { key: &item.key, idempotency_key: &item.idempotency_key, body: &item.body }
}
