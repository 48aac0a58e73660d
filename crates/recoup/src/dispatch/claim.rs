//! Chooses the items that go next, and what is done with each.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use jiff::Timestamp;
use recoup_core::delivery::{Action, Delivery, Orders};
use recoup_store::{Item, Place, Tx, Wanted};
use tokio::time::Instant;

use super::work::Room;
use crate::{Result, define::Outlet};

/// How long items that were read ahead are trusted. Their versions guard them; this bounds how late a pause is seen.
const FRESH: Duration = Duration::from_millis(40);
const MOST_AHEAD: usize = 256;

/// Due items, read ahead so that most turns need no query.
pub(crate) struct Candidates {
    outlet: Arc<Outlet>,
    items: VecDeque<Item>,
    restored_at: Option<Timestamp>,
    read_at: Instant,
    pub(super) room: Room,
    pub(super) seat: u32,
    /// Where in the line reading starts. An item that lands before it is found by the next look from the front.
    pub(super) floor: Place,
}

/// An item as it is stored while its next action runs.
pub(crate) struct Claim {
    pub(super) item: Item,
    pub(super) action: Action,
    /// Where it stands in line.
    pub(super) place: Place,
    /// Its state once the action has begun.
    next: Delivery,
}

impl Candidates {
    pub(super) fn new(outlet: &Arc<Outlet>, seat: u32) -> Self {
        let room = Room { slots: 0, untried_first: false };
        Self {
            outlet: Arc::clone(outlet),
            items: VecDeque::new(),
            restored_at: None,
            read_at: Instant::now(),
            room,
            seat,
            floor: Place::FRONT,
        }
    }

    /// Takes as many as there is room for. Those whose transaction fails are simply read again.
    pub(super) async fn take(&mut self, tx: &mut Tx, now: Timestamp) -> Result<Vec<Claim>> {
        let (Room { slots, untried_first }, outlet) = (self.room, &self.outlet);
        if slots > 0 && (self.items.len() < slots || self.read_at.elapsed() > FRESH || untried_first) {
            // Other nodes would claim what this one reads ahead.
            let locked = outlet.limits.seats() > 1;
            let ahead = if untried_first || locked { 0 } else { outlet.limits.concurrency.min(MOST_AHEAD) };
            let wanted = Wanted { from: self.floor, limit: slots + ahead, untried: untried_first, locked };
            let mut due = tx.due_items(&outlet.name, wanted, now).await?;
            if due.0.is_empty() && untried_first {
                due = tx.due_items(&outlet.name, Wanted { untried: false, ..wanted }, now).await?;
            }
            (self.items, self.restored_at, self.read_at) = (due.0.into(), due.1, Instant::now());
        }
        let begin = |mut item: Item| {
            let (place, mut next) =
                (Place { due: item.delivery.due.unwrap_or(now), id: item.id }, item.delivery.clone());
            let action =
                next.begin(&outlet.rules, Orders { withdraw: item.withdraw, restored_at: self.restored_at }, now);
            // A change with no request may run a hook or page, so it is recorded like an outcome, in the next turn.
            if action != Action::Record {
                item.delivery = next.clone();
            }
            Claim { item, action, place, next }
        };
        Ok(self.items.drain(..slots.min(self.items.len())).map(begin).collect())
    }
}

impl Claim {
    /// The item once this claim is committed.
    pub(super) fn into_item(self) -> Item {
        Item { version: self.item.version + 1, delivery: self.next, ..self.item }
    }
}
