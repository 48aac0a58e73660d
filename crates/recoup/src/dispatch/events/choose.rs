//! Chooses what goes out next: one batch in order, or else single events of keys that have none out.

use std::collections::{HashMap, HashSet};

use recoup_store::{DueEvent, Hold};

use crate::{dispatch::work::Room, handler::Handler};

/// How far past the free slots a claim looks for events of other keys, at first and at most.
const LOOK_AHEAD: (usize, usize) = (64, 8192);
/// A batch ends with the event that takes it past this many bytes.
const BATCH_BYTES: u64 = 8 << 20;

pub(super) struct Chooser {
    batch_size: usize,
    per_key: usize,
    look_ahead: usize,
    /// The rows that are out. A batch is known by its first.
    out: HashSet<i64>,
    /// The row that each key has out, unless events go in batches.
    keys: HashMap<String, i64>,
    caught_up: bool,
}

#[derive(Default)]
pub(super) struct Choice {
    pub chosen: Vec<DueEvent>,
    pub holds: Vec<Hold>,
    /// The keys of those that are held.
    pub held_keys: HashSet<String>,
    /// Whether the claim saw all that is due, and left nothing.
    is_everything: bool,
}

impl Choice {
    /// Whether the events to hold filled half of the widest window, so that there may be any number more.
    pub(super) fn is_crowded(&self) -> bool {
        self.holds.len() >= LOOK_AHEAD.1 / 2
    }

    fn hold(&mut self, event: DueEvent, behind: i64, is_out: bool) {
        self.holds.push(Hold { row: event.row, behind, is_out });
        self.held_keys.extend(event.key);
    }
}

impl Chooser {
    pub(super) fn new(handler: &dyn Handler) -> Self {
        Self {
            batch_size: handler.batch_size().max(1),
            per_key: handler.batch_size_per_key().max(1),
            look_ahead: LOOK_AHEAD.0,
            out: HashSet::new(),
            keys: HashMap::new(),
            caught_up: false,
        }
    }

    pub(super) fn in_batches(&self) -> bool {
        self.batch_size > 1
    }

    /// How many events a claim should look at.
    pub(super) fn window(&self, room: Room) -> usize {
        match self.in_batches() {
            _ if room.slots == 0 => 0,
            true => self.batch_size.max(self.look_ahead) * usize::from(self.out.is_empty()),
            false => self.out.len() + room.slots + self.look_ahead,
        }
    }

    /// How many held events to release for each of so many keys. They get half of a batch, and newer events the rest.
    pub(super) fn share(&self, keys: usize) -> usize {
        self.batch_size.div_ceil(2 * keys.max(1)).min(self.per_key)
    }

    pub(super) fn is_out(&self, row: i64) -> bool {
        self.out.contains(&row)
    }

    /// Whether the last batch took all that was due.
    pub(super) fn has_caught_up(&self) -> bool {
        self.caught_up
    }

    pub(super) fn choose(&self, due: Vec<DueEvent>, room: Room) -> Choice {
        let is_full = due.len() >= self.window(room);
        let mut choice = Choice::default();
        let mut free = Vec::with_capacity(due.len());
        for event in due.into_iter().filter(|event| !self.out.contains(&event.row)) {
            match event.behind {
                Some(behind) => choice.hold(event, behind, false),
                None => free.push(event),
            }
        }
        let seen = free.len();
        if room.untried_first && free.iter().any(|event| event.failures.is_none()) {
            free.retain(|event| event.failures.is_none());
        }
        if self.in_batches() {
            let crowd = self.one_batch(free, &mut choice.chosen);
            // Busy keys would fill every window, so they are moved out of sight.
            if crowd.len() > choice.chosen.len() {
                for (event, last) in crowd {
                    choice.chosen[last].is_followed = true;
                    choice.hold(event, choice.chosen[last].row, true);
                }
            }
            let releases = choice.chosen.iter().any(|event| event.is_followed);
            choice.is_everything = !is_full && !releases && choice.chosen.len() == seen;
        } else {
            let crowd = self.one_of_each_key(free, room.slots, &mut choice.chosen);
            // Busy keys have filled the window and left slots idle, so they are moved out of sight.
            if is_full && choice.chosen.len() < room.slots {
                crowd.into_iter().for_each(|(event, behind)| choice.hold(event, behind, true));
            }
        }
        choice
    }

    /// Gives the new events that were passed over because their key has its share, each with the place of its last.
    fn one_batch(&self, free: Vec<DueEvent>, chosen: &mut Vec<DueEvent>) -> Vec<(DueEvent, usize)> {
        let (mut bytes, mut crowd) = (0, Vec::new());
        let mut taken: HashMap<String, (usize, usize)> = HashMap::new();
        for event in free {
            if chosen.len() == self.batch_size || bytes >= BATCH_BYTES {
                break;
            }
            if let Some(key) = event.key.as_ref().filter(|_| self.per_key < self.batch_size) {
                let (count, last) = taken.entry(key.clone()).or_default();
                if *count == self.per_key {
                    crowd.extend(event.failures.is_none().then_some((event, *last)));
                    continue;
                }
                (*count, *last) = (*count + 1, chosen.len());
            }
            bytes += event.size;
            chosen.push(event);
        }
        crowd
    }

    /// Gives the new events that were passed over because their key is busy, each with the row that is out.
    fn one_of_each_key(&self, free: Vec<DueEvent>, slots: usize, chosen: &mut Vec<DueEvent>) -> Vec<(DueEvent, i64)> {
        let (mut taken, mut crowd) = (HashMap::new(), Vec::new());
        for event in free {
            match event.key.as_ref().and_then(|key| self.keys.get(key).or_else(|| taken.get(key))) {
                Some(_) if event.failures.is_some() => {}
                Some(&behind) => crowd.push((event, behind)),
                None if chosen.len() == slots => break,
                None => {
                    taken.extend(event.key.clone().map(|key| (key, event.row)));
                    chosen.push(event);
                }
            }
        }
        crowd
    }

    pub(super) fn went_out(&mut self, choice: &Choice) {
        let (least, most) = LOOK_AHEAD;
        self.look_ahead =
            if choice.holds.len() * 2 > self.look_ahead { (self.look_ahead * 4).min(most) } else { least };
        self.caught_up = choice.is_everything;
        if self.in_batches() {
            self.out.extend(choice.chosen.first().map(|event| event.row));
        } else {
            self.out.extend(choice.chosen.iter().map(|event| event.row));
            self.keys.extend(choice.chosen.iter().filter_map(|event| Some((event.key.clone()?, event.row))));
        }
    }

    /// Frees an event's key, and says whether events may be held behind it.
    pub(super) fn came_back(&mut self, event: &DueEvent) -> bool {
        if self.in_batches() {
            self.out.clear();
            return event.is_followed;
        }
        self.out.remove(&event.row);
        event.key.as_ref().is_some_and(|key| self.keys.remove(key).is_some())
    }
}
