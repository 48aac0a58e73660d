//! What happened in a drill, and when.

use std::{collections::HashMap, fmt, time::Duration};

use jiff::Timestamp;
use recoup_core::{duration, named_enum};
use serde::{Serialize, Serializer};

use crate::{RunReport, grouped};

/// Up to so many like requests in a row keep their own lines, which shows the first waits between them.
const UNFOLDED: usize = 3;

/// What happened in a drill. Its `Display` is a table, for the message of an assertion.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Timeline {
    /// When the run started.
    pub start: Timestamp,
    /// The virtual time that the drill took.
    #[serde(serialize_with = "in_words")]
    pub took: Duration,
    /// Whether the drill's limit ended it while more could have happened.
    pub cut_short: bool,
    /// All that happened, in order.
    pub entries: Vec<Entry>,
    /// The items and events that destinations applied, in order. An item that was paid twice is here twice.
    pub received: Vec<Received>,
    /// Where the run stood in the end.
    pub report: RunReport,
}

/// One thing that happened.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Entry {
    /// The time since the start.
    #[serde(serialize_with = "in_words")]
    pub after: Duration,
    /// The same as an instant.
    pub at: Timestamp,
    /// A destination, a task, or an undo or a callback such as `reserve:undo`.
    pub subject: String,
    /// What happened to it.
    pub what: What,
    /// To how many requests it happened at that moment. Otherwise 1.
    pub count: u64,
    /// The attempt and its error, the kind of request, or the alert's summary.
    pub detail: String,
}

/// An item or an event that a destination applied.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Received {
    /// The time since the start.
    #[serde(serialize_with = "in_words")]
    pub after: Duration,
    /// The destination's name.
    pub destination: String,
    /// An event's topic. An item has none.
    pub topic: Option<String>,
    /// Its key.
    pub key: Option<String>,
    /// Its body or payload.
    pub body: String,
}

named_enum! {
    /// What can happen to a task, to a request, or at a receiver of alerts.
    pub enum What as "kind of entry" {
        /// An attempt that takes time began.
        Started = "started",
        /// An attempt failed, and another follows.
        Retry = "retry",
        /// A batch released its items, and waits for them.
        Released = "released",
        /// A task succeeded.
        Success = "success",
        /// A task failed for good.
        Failed = "failed",
        /// A task was skipped.
        Skipped = "skipped",
        /// A failure before a task kept it from starting.
        UpstreamFailed = "upstream_failed",
        /// A task's undo succeeded.
        Undone = "undone",
        /// A request was applied and answered.
        Delivered = "delivered",
        /// A request found its destination down.
        Down = "down",
        /// A request was refused for good.
        Refused = "refused",
        /// A request was applied, and its reply was lost.
        ReplyLost = "reply_lost",
        /// A request was lost, and not applied.
        RequestLost = "request_lost",
        /// A lookup found its item applied.
        Found = "found",
        /// A lookup did not find its item.
        Absent = "absent",
        /// A person was paged.
        Page = "page",
        /// A person was paged again.
        Reminder = "reminder",
        /// A page's cause was gone.
        Resolved = "resolved",
        /// A message came that needs nobody.
        Notice = "notice",
    }
}

impl What {
    pub(super) fn is_request(self) -> bool {
        (Self::Delivered..=Self::Absent).contains(&self)
    }
}

impl Timeline {
    /// When this happened to a task or destination, since the start. A moment is given once for each request.
    pub fn times(&self, subject: &str, what: What) -> Vec<Duration> {
        let entries = self.entries.iter().filter(|entry| entry.subject == subject && entry.what == what);
        entries.flat_map(|entry| std::iter::repeat_n(entry.after, entry.count as usize)).collect()
    }

    /// The pages, to any receiver, without their reminders.
    pub fn pages(&self) -> Vec<&Entry> {
        self.entries.iter().filter(|entry| entry.what == What::Page).collect()
    }

    /// The entries for a person to read. Where requests go on and on, each kind has one line until something else
    /// happens.
    pub fn folded(&self) -> Vec<Entry> {
        let stretches = self.entries.chunk_by(|a, b| a.what.is_request() && b.what.is_request());
        stretches.flat_map(fold).collect()
    }
}

fn fold(stretch: &[Entry]) -> Vec<Entry> {
    // Each line with the time of its last entry, and for each kind where its lines are.
    let (mut lines, mut kinds) = (Vec::<(Entry, Duration)>::new(), HashMap::<_, Vec<usize>>::new());
    for entry in stretch {
        let like = kinds.entry((&entry.subject, entry.what, &entry.detail)).or_default();
        if let Some(last) = like.get(UNFOLDED) {
            let (line, until) = &mut lines[*last];
            (line.count, *until) = (line.count + entry.count, entry.after);
        } else {
            like.push(lines.len());
            lines.push((entry.clone(), entry.after));
        }
    }
    let worded = |(mut line, until): (Entry, Duration)| {
        if line.what.is_request() {
            line.detail = format!("{} × {}", grouped(line.count), line.detail);
        }
        if until > line.after {
            line.detail += &format!(", until +{}", duration::format(until));
        }
        line
    };
    lines.into_iter().map(worded).collect()
}

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Entry { after, subject, what, detail, .. } in self.folded() {
            writeln!(f, "{}", format!("+{:10} {subject:20} {what:15} {detail}", duration::format(after)).trim_end())?;
        }
        write!(f, "+{:10} the run is {}", duration::format(self.took), self.report.state)
    }
}

fn in_words<S: Serializer>(time: &Duration, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(&duration::format(*time))
}
