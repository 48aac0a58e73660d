//! Change data capture, as a way to read another service's outbox.

use recoup_core::{
    feed::{Mapping, Role},
    named_enum,
};
use recoup_store::replication::Capture;

use crate::{Error, Result};

/// PostgreSQL's limit for the name of a slot.
const LONGEST_NAME: usize = 63;
/// An idle slot is left to fall a quarter of this behind.
const LEAST_LAG: u64 = 1_000_000;

/// How a [`Feed`](super::Feed) reads inserts from PostgreSQL's logical replication, in place of polling.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cdc {
    /// The replication slot. By default `recoup_` and the feed's name.
    pub slot: Option<String>,
    /// The publication, with the same default.
    pub publication: Option<String>,
    /// How many bytes of log the slot may fall behind before that pages.
    pub max_lag: u64,
    /// What becomes of the rows from before the slot.
    pub existing_rows: ExistingRows,
    /// Whether every event is stored, so that it can be listed and replayed. Otherwise events go straight to a
    /// destination that takes batches, which is faster, and are stored only if it does not acknowledge them.
    pub history: bool,
}

named_enum! {
    /// What becomes of the rows in the table whose insert the slot does not hold.
    pub enum ExistingRows as "choice" {
        /// They are sent first, unless their status says that they are sent or discarded.
        Send = "send",
        /// They are left out.
        Skip = "skip",
    }
}

#[cfg(feature = "openapi")]
recoup_core::enum_schema!(ExistingRows as "ExistingRows");

impl Default for Cdc {
    fn default() -> Self {
        Self {
            slot: None,
            publication: None,
            max_lag: 1_000_000_000,
            existing_rows: ExistingRows::Send,
            history: false,
        }
    }
}

impl Cdc {
    pub(crate) fn slot(&self, feed: &str) -> String {
        name_for(self.slot.as_ref(), feed)
    }

    pub(crate) fn capture(&self, feed: &str, mapping: &Mapping) -> Capture {
        let copies = self.existing_rows == ExistingRows::Send;
        let mut columns: Vec<_> = mapping.content_columns().into_iter().map(String::from).collect();
        let mut place = |role| {
            let name = mapping.column(role)?;
            columns.iter().position(|it| it == name).or_else(|| {
                columns.push(name.to_owned());
                Some(columns.len() - 1)
            })
        };
        let [order, created_at, status] = [Role::Order, Role::CreatedAt, Role::Status].map(&mut place);
        let sent_at = if status.is_none() { place(Role::SentAt) } else { None };
        let statuses = &mapping.statuses;
        let discarded = statuses.discarded.iter().filter(|it| !statuses.aside().contains(&it.as_str()));
        let sent = status.map(|at| (at, discarded.chain([&statuses.sent]).cloned().collect()));
        let sent = sent.or(sent_at.map(|at| (at, Vec::new())));
        let (slot, publication) = (self.slot(feed), name_for(self.publication.as_ref(), feed));
        Capture { table: mapping.table.clone(), columns, order, created_at, sent, copies, slot, publication }
    }

    pub(super) fn check(&self, feed: &str) -> Result<()> {
        for (setting, given) in [("slot", &self.slot), ("publication", &self.publication)] {
            let name = name_for(given.as_ref(), feed);
            let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
            if !is_plain || !(1..=LONGEST_NAME).contains(&name.len()) {
                let rule = format!("`{name}` must be 1 to {LONGEST_NAME} of the characters a-z, 0-9 and _");
                return Err(Error::usage(rule).under(setting));
            }
        }
        if self.max_lag < LEAST_LAG {
            return Err(Error::usage("must be at least 1MB").under("max_lag"));
        }
        Ok(())
    }
}

fn name_for(given: Option<&String>, feed: &str) -> String {
    let plain = || feed.to_ascii_lowercase().replace(|it: char| !it.is_ascii_alphanumeric(), "_");
    given.cloned().unwrap_or_else(|| format!("recoup_{}", plain()))
}
