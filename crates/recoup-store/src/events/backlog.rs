//! What is not delivered yet.

use recoup_core::Result;
use serde::Serialize;

use super::{CRITICAL, Queue, Topics};
use crate::{Tx, driver::Filter};

/// Events that are not delivered yet.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Backlog {
    /// Those that will go out by themselves.
    pub waiting: u64,
    /// Those that need a person, or wait behind one that does.
    pub critical: u64,
    /// The error of one that failed.
    pub last_error: Option<String>,
}

impl Tx {
    /// Counts the undelivered events of these topics, and of one run if given. It reads each of them.
    pub async fn backlog(&mut self, queue: Queue, topics: &Topics, run: Option<&str>) -> Result<Backlog> {
        let (table, filter) = (queue.table(), self.open_events(topics, run));
        let sql = format!(
            "select total, stuck, (select last_error from {table}_event where id = failed) from (
                select count(*) as total, count(case when {} then 1 end) as stuck,
                    min(case when status <> 'init' then id end) as failed
                from {table}_open e where {}) counted",
            needs_person(table),
            filter.sql()
        );
        let row = self.query_one(&sql, &filter.args).await?;
        let critical = row.int(1)?;
        Ok(Backlog { waiting: row.int::<u64>(0)? - critical, critical, last_error: row.maybe_text(2)? })
    }

    /// Whether an event of these topics, and of one run if given, will go out by itself.
    pub async fn has_moving_events(&mut self, queue: Queue, topics: &Topics, run: Option<&str>) -> Result<bool> {
        if run.is_none() {
            return Ok(self.next_event_due(queue, topics).await?.is_some());
        }
        let (table, filter) = (queue.table(), self.open_events(topics, run));
        let sql =
            format!("select 1 from {table}_open e where {} and not {} limit 1", filter.sql(), needs_person(table));
        Ok(self.query_first(&sql, &filter.args).await?.is_some())
    }

    /// Whether the outbox has a critical event.
    pub async fn has_critical_events(&mut self) -> Result<bool> {
        let sql = format!("select 1 from recoup_outbox_open where {CRITICAL} order by partition_key limit 1");
        Ok(self.query_first(&sql, &[]).await?.is_some())
    }

    fn open_events<'a>(&self, topics: &Topics, run: Option<&'a str>) -> Filter<'a> {
        let mut filter = Filter::default();
        let (ours, _) = self.topic_tests(topics, &mut filter);
        filter.and(ours);
        filter.and_some("run_id =", run);
        filter
    }
}

/// Whether the open event `e` is critical, or behind one that is.
fn needs_person(table: &str) -> String {
    format!(
        "({CRITICAL} or (select 1 from {table}_open b
            where b.{CRITICAL} and b.partition_key = e.partition_key and b.id + 0 < e.id limit 1) is not null)"
    )
}
