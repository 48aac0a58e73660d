//! One cause, one page.

use std::time::Duration;

use jiff::Timestamp;

use crate::{duration::after, named_enum};

/// An open incident stays quiet this long. After that it must not hide a new occurrence.
const QUIET: Duration = Duration::from_secs(4 * 3600);

named_enum! {
    /// What an alert says of its incident.
    pub enum Notice as "action" {
        /// It is new.
        Open = "open",
        /// It is still open.
        Remind = "remind",
        /// Its cause is gone.
        Resolve = "resolve",
        /// There is none: this is for the log.
        Log = "log",
    }
}

/// What to send for an occurrence, given when a person last heard of its incident.
pub fn notice_of_occurrence(notified_at: Option<Timestamp>, now: Timestamp) -> Option<Notice> {
    match notified_at {
        None => Some(Notice::Open),
        Some(at) => (now >= after(at, QUIET)).then_some(Notice::Remind),
    }
}
