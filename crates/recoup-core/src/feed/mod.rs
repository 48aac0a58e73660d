//! Other services' outboxes: what their rows mean, and when a polled row is set aside.

mod event;
mod mapping;

use std::time::Duration;

pub use event::{FeedEvent, LARGEST_EVENT};
pub use mapping::{Mapping, OUR_TABLE, Preset, Role, Statuses};

/// The most rows that a poll reads, and so the most that are taken and still have their first status.
pub const WINDOW: usize = 2000;

/// Whether a row whose event has not failed should leave the poll's sight, so that it hides no later row.
pub fn is_set_aside(waited: Duration, is_held: bool, is_window_full: bool) -> bool {
    match is_window_full {
        true => is_held || waited >= Duration::from_secs(1),
        false => waited >= Duration::from_secs(5),
    }
}
