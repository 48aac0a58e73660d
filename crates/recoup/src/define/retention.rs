//! How long finished work is kept.

use std::time::Duration;

/// How long each kind of record is kept once it is over. `None` keeps it for ever.
///
/// Whatever is set, open work stays, and so does what is needed to refuse a repeated payment or run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retention {
    /// The tasks, logs and skipped rows of a successful run. Its outcome and the books of its batches stay.
    pub runs: Option<Duration>,
    /// The logs of any run that has ended.
    pub logs: Option<Duration>,
    /// The body, row and history of a closed item. Its key, digest, amount and outcome stay.
    pub bodies: Option<Duration>,
    /// Events and alerts that are sent or discarded.
    pub events: Option<Duration>,
    /// Closed incidents.
    pub incidents: Option<Duration>,
    /// The inbox's entries. An event that comes again after its entry has gone is applied again.
    pub inbox: Option<Duration>,
    /// The audit trail.
    pub audit: Option<Duration>,
}

impl Retention {
    /// Prunes nothing.
    pub const FOREVER: Self = Self::of(None);

    /// Keeps runs, logs, bodies, events and incidents for so long, and the inbox and the audit trail for ever.
    pub const fn of(kept: Option<Duration>) -> Self {
        Self { runs: kept, logs: kept, bodies: kept, events: kept, incidents: kept, inbox: None, audit: None }
    }

    pub(crate) fn shortest(&self) -> Option<Duration> {
        let Self { runs, logs, bodies, events, incidents, inbox, audit } = *self;
        [runs, logs, bodies, events, incidents, inbox, audit].into_iter().flatten().min()
    }
}

/// What concerns money outlasts a year's books and their audit. Logs and events, which are the bulk, go after a month.
impl Default for Retention {
    fn default() -> Self {
        let days = |count: u64| Some(Duration::from_secs(count * 86_400));
        Self { logs: days(30), events: days(30), ..Self::of(days(400)) }
    }
}
