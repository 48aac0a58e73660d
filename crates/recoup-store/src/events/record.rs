//! Records what became of events, and holds and releases those that wait behind another of their key.
//!
//! Holding takes an event out of the indexes that claims read. Releasing too many does no harm, since a claim checks
//! again. Releasing too few would, so whoever closes an event releases the next of its key.

use std::collections::HashSet;

use jiff::Timestamp;
use recoup_core::Result;

use super::{Queue, WAITING, stretches};
use crate::{
    Tx,
    driver::{Arg, Connection, Rows, args},
};

/// A failed attempt.
#[derive(Debug, Clone, Copy)]
pub struct EventFailure<'a> {
    /// The event's row.
    pub row: i64,
    /// Whether it now needs a person.
    pub critical: bool,
    /// Failures that have spent a retry.
    pub failures: u32,
    /// When to try again.
    pub due: Option<Timestamp>,
    /// What went wrong.
    pub error: &'a str,
}

/// An event that must wait for an earlier one of its key.
#[derive(Debug, Clone, Copy)]
pub struct Hold {
    /// The event's row.
    pub row: i64,
    /// The earlier one's row.
    pub behind: i64,
    /// Whether the caller is sending the earlier one, and will release this one afterwards.
    pub is_out: bool,
}

impl Tx {
    /// Closes events as acknowledged.
    pub async fn mark_sent(&mut self, queue: Queue, rows: &[i64]) -> Result<()> {
        let table = queue.table();
        let close = format!("delete from {table}_open {}", self.in_stretches(table, "using"));
        let receipt = self.fill_in(&format!(
            "insert into {table}_sent select high, low, {{current_instant}} from v where true on conflict do nothing"
        ));
        self.with_each(&[(stretches(rows), &close), (stretches(rows), &receipt)]).await.map(drop)
    }

    /// Records failures, and gives the rows of those that were open and not critical already.
    pub async fn mark_failed(&mut self, queue: Queue, failures: &[EventFailure<'_>]) -> Result<HashSet<i64>> {
        let table = queue.table();
        let rows = failures.iter().map(|failure| {
            args![failure.row, if failure.critical { "critical" } else { "send_fail" }, failure.failures, failure.due]
        });
        let fail = format!(
            "update {table}_open set status = v.next, failures = v.spent, due_at = v.due, held = 0
            from v where id = v.event and status <> 'critical' returning id"
        );
        let changed = self.with_rows(&Rows::new("event, next, spent, due", rows), &fail).await?;
        let changed: HashSet<i64> = changed.iter().map(|row| row.int(0)).collect::<Result<_>>()?;
        let notes = failures.iter().filter(|failure| changed.contains(&failure.row));
        let notes = Rows::new("event, error", notes.map(|failure| args![failure.row, Arg::note(failure.error)]));
        let note = format!(
            "update {table}_event set failed_attempts = failed_attempts + 1, last_error = v.error from v where id = v.event"
        );
        self.with_rows(&notes, &note).await?;
        Ok(changed)
    }

    /// Holds each event, unless the one that it is behind has gone ahead meanwhile.
    pub async fn hold_events(&mut self, queue: Queue, holds: &[Hold]) -> Result<()> {
        let (table, lock) = (queue.table(), self.dialect().for_share);
        // The lock makes whoever closes or releases the earlier event wait, and then see these rows as held.
        let earlier: HashSet<_> = holds.iter().map(|hold| (hold.behind, hold.is_out)).collect();
        let earlier = Rows::new("event, is_out", earlier.into_iter().map(|(row, is_out)| args![row, is_out]));
        let sql = format!(
            "select (select id from {table}_open where id = v.event and (v.is_out = 1 or {WAITING}) {lock}) from v"
        );
        let there = self.with_rows(&earlier, &sql).await?;
        let there: HashSet<_> = there.iter().map(|row| row.maybe_int(0)).collect::<Result<_>>()?;
        let rows = holds.iter().filter(|hold| there.contains(&Some(hold.behind))).map(|hold| hold.row);
        let hold = format!("update {table}_open set held = 1 {} and status = 'init'", self.in_stretches(table, "from"));
        self.with_rows(&stretches(&rows.collect::<Vec<_>>()), &hold).await.map(drop)
    }

    /// Releases the oldest `each` held events of every key. Call it after closing events of these keys.
    pub async fn release_events(&mut self, queue: Queue, keys: &[&str], each: usize) -> Result<()> {
        let table = queue.table();
        let oldest = format!(
            "select id from {table}_open w where {WAITING} and w.partition_key between v.freed and v.freed
            order by w.partition_key, w.id limit {each}"
        );
        let rows = match self.connection {
            Connection::Postgres(_) => format!("select o.id from v cross join lateral ({oldest}) o"),
            _ => format!("select o.id from v cross join {table}_open o on o.id in ({oldest})"),
        };
        let sql = format!("update {table}_open set held = 0 where id in ({rows}) and held + 0 = 1");
        self.with_rows(&Rows::new("freed", keys.iter().map(|key| args![*key])), &sql).await.map(drop)
    }

    /// The end of a `delete` or an `update` of the open events in the stretches `v`. `join` is its word for a join.
    fn in_stretches(&self, table: &str, join: &str) -> String {
        match self.connection {
            Connection::Postgres(_) => format!("{join} v where id between low and high"),
            _ => {
                format!("where id in (select o.id from v cross join {table}_open o on o.id between low and high)")
            }
        }
    }
}
