//! Lets other keys go first while a crowd of events is being set aside.
//!
//! A claim reads the oldest events, so it sees what lies behind a crowd only once all of that is held. A detour steps
//! over the crowd once, and lists what is free to go. Claims then begin at the first listed event.
//!
//! That is no cursor. With each event the list has all open ones that were committed before it under its key, so
//! sending only what is listed keeps the order. What commits late, or is released meanwhile, waits for the detour's end.

use std::{collections::BTreeSet, time::Instant};

use recoup_store::{DueEvent, Queue, Topics, Tx, Window};

use super::choose::{Choice, Chooser};
use crate::Result;

const MOST_ROWS: usize = 250_000;
const MOST_KEYS: usize = 1000;
/// For each second spent on stepping over the crowd, a detour may last this long, and setting aside then gets that.
const FOR_SENDING: u32 = 30;
const FOR_SETTING_ASIDE: u32 = 2;

#[derive(Default)]
pub(super) struct Detour {
    /// The keys of the crowd.
    keys: Vec<String>,
    /// The listed events that are not sent yet. With none, there is no detour.
    rows: BTreeSet<i64>,
    /// When the last search began and ended.
    searched: Option<(Instant, Instant)>,
    next_search: Option<Instant>,
}

impl Detour {
    pub(super) fn is_needed(&self, choice: &Choice) -> bool {
        choice.is_crowded() && !self.is_on() && self.next_search.is_none_or(|next| next <= Instant::now())
    }

    /// Steps over the keys that `choice` has held.
    pub(super) async fn find(tx: &mut Tx, queue: Queue, topics: &Topics, choice: &Choice) -> Result<Self> {
        let (began, keys) = (Instant::now(), choice.held_keys.iter().take(MOST_KEYS).cloned().collect::<Vec<_>>());
        let rows = tx.free_events(queue, topics, Window { size: MOST_ROWS, from: None, without: &keys }).await?;
        let mut detour = Self { keys, rows, searched: Some((began, Instant::now())), next_search: None };
        detour.put_off_next_search();
        Ok(detour)
    }

    pub(super) fn is_on(&self) -> bool {
        !self.rows.is_empty()
    }

    pub(super) fn window(&self, size: usize) -> Window<'_> {
        Window { size, from: self.rows.first().copied(), without: if self.is_on() { &self.keys } else { &[] } }
    }

    /// Drops the new events that are free to go and yet not listed. Ends the detour if it has nothing more to offer,
    /// or has had its time.
    pub(super) fn narrow(&mut self, due: &mut Vec<DueEvent>, chooser: &Chooser) {
        if !self.is_on() {
            return;
        }
        let is_free = |event: &DueEvent| event.failures.is_none() && event.behind.is_none();
        due.retain(|event| !is_free(event) || self.rows.contains(&event.row));
        let is_late = self.searched.is_some_and(|(began, ended)| ended.elapsed() > (ended - began) * FOR_SENDING);
        if is_late || due.iter().all(|event| !is_free(event) || chooser.is_out(event.row)) {
            self.rows.clear();
            self.put_off_next_search();
        }
    }

    pub(super) fn sent(&mut self, rows: &[i64]) {
        if self.is_on() {
            for row in rows {
                self.rows.remove(row);
            }
            self.put_off_next_search();
        }
    }

    fn put_off_next_search(&mut self) {
        self.next_search = self.searched.map(|(began, ended)| Instant::now() + (ended - began) * FOR_SETTING_ASIDE);
    }
}
