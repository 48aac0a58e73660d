//! A person who confirms only what the provider's ledger shows at that moment, and otherwise retries blindly.

use recoup_core::delivery::{Delivery, Finding};

use super::world::{World, instant};

impl World {
    /// One command, over every open item.
    pub(super) fn operate(&mut self) {
        let (command, now) = (self.rng.u8(..8), instant(self.now));
        for key in 0..self.store.rows.len() {
            let mut delivery = self.for_command(key);
            let shown = self.provider.status(key, self.now);
            let unpaid = matches!(shown, Finding::Absent | Finding::Refused);
            let doubted = delivery.is_in_doubt();
            let done = match command {
                0 | 1 => delivery.retry(&self.rules, unpaid, now).is_ok(),
                2 if unpaid && self.rng.bool() => delivery.discard(&self.rules, true, now).is_ok(),
                3 if shown == Finding::Delivered => delivery.resolve().is_ok(),
                4 if self.rules.lookup.is_some() && delivery.ensure_unsettled().is_ok() => {
                    let finding = self.provider.look_up(&mut self.rng, key, self.now);
                    delivery.looked_up(&self.rules, finding, now, now);
                    true
                }
                _ => {
                    let done = delivery.retry(&self.rules, false, now).is_ok();
                    self.reached.extend((doubted && !done).then_some("blind retry refused"));
                    done
                }
            };
            if done {
                let dropped = command < 3 && doubted && !delivery.is_in_doubt();
                self.reached.extend(dropped.then_some("doubt dropped by a person"));
                self.commit(key, delivery);
            }
        }
    }

    /// Cancels the run: nothing more is sent, and what is certainly not applied is closed at once.
    pub(super) fn cancel(&mut self) {
        self.store.orders.withdraw = true;
        for key in 0..self.store.rows.len() {
            let mut delivery = self.for_command(key);
            if self.rng.bool() && delivery.withdraw() {
                self.commit(key, delivery);
            }
        }
    }

    /// An item as a command sees it.
    pub(super) fn for_command(&self, key: usize) -> Delivery {
        let mut delivery = self.store.rows[key].delivery.clone();
        delivery.distrust(&self.rules, self.store.orders.restored_at, instant(self.now));
        delivery
    }
}
