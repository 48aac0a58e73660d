//! How a poll sees past the rows that wait.

use std::time::Duration;

/// How many rows a poll reads.
pub const WINDOW: usize = 2000;
/// The most that it reads of a table with no failed status.
pub const WIDEST_WINDOW: usize = 64 * WINDOW;
/// A row that was taken this long ago is waiting, and no longer just on its way.
pub const WAITING_AFTER: Duration = Duration::from_secs(1);
const JAMMED_AFTER: Duration = Duration::from_secs(10);

/// Whether a full window has stopped moving, by its oldest untried row. Only then may one that never failed be set aside.
pub fn is_jammed(waited: Duration, is_held: bool) -> bool {
    is_held || waited >= JAMMED_AFTER
}

/// How many rows to read next of a table with no failed status, after `width` gave `seen`, of which `waiting` wait.
pub fn next_width(width: usize, seen: usize, waiting: usize) -> usize {
    match seen {
        _ if seen == width && 2 * waiting >= width => (2 * width).min(WIDEST_WINDOW),
        _ if 4 * seen <= width => (width / 2).max(WINDOW),
        _ => width,
    }
}
