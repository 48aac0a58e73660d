//! What is not delivered yet.

use recoup_core::Result;
use serde::Serialize;

use super::{CRITICAL, Queue, READY, RETRYING, Topics, WAITING};
use crate::{Tx, driver::Filter};

/// How many events of each state a count of the whole queue reads. The cost test's store is too small for the real bound.
const MOST_COUNTED: u64 = if cfg!(test) { 20 } else { 10_000 };

/// Events that are not delivered yet.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Backlog {
    /// Those that will go out by themselves.
    pub waiting: u64,
    /// Those that need a person, or wait behind one that does.
    pub critical: u64,
    /// The error of one that failed.
    pub last_error: Option<String>,
    /// Whether the count stopped early, at 10,000 events of one state, so that there may be more.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_partial: bool,
}

impl Tx {
    /// Counts the undelivered events of these topics: all of one run's, or else up to a bound.
    pub async fn backlog(&mut self, queue: Queue, topics: &Topics, run: Option<&str>) -> Result<Backlog> {
        let (table, filter) = (queue.table(), self.open_events(queue, topics, run));
        let some = |state: &str, order: &str, counts: &str| {
            format!(
                "select *, '{order}' as part, {counts} as counts from (select id, status, topic, partition_key
                    from {table}_open where {state} order by {order} limit {MOST_COUNTED}) part"
            )
        };
        // Each state has an index and a bound of its own, so that a crowd in one does not hide another.
        let parts = [
            some(READY, "id", "true"),
            some(RETRYING, "due_at + 0", "true"),
            some(CRITICAL, "partition_key", "true"),
            some(WAITING, "partition_key, id", "status = 'init'"),
        ];
        let (events, counts) = match run {
            Some(_) => (format!("select *, 0 as part from {table}_open where {}", filter.sql()), "true".to_owned()),
            None => (parts.join(" union all "), format!("counts and {}", filter.sql())),
        };
        let sql = format!(
            "select seen, total, stuck, (select last_error from {table}_event where id = failed) from (
                select count(*) as seen, count(case when {counts} then 1 end) as total,
                    count(case when {counts} and {} then 1 end) as stuck,
                    min(case when {counts} and status <> 'init' then id end) as failed
                from ({events}) e group by part) counted order by failed",
            needs_person(table),
        );
        let mut backlog = Backlog::default();
        for part in self.query(&sql, &filter.args).await? {
            let [seen, total, stuck]: [u64; 3] = [part.int(0)?, part.int(1)?, part.int(2)?];
            backlog.waiting += total - stuck;
            backlog.critical += stuck;
            backlog.last_error = backlog.last_error.or(part.maybe_text(3)?);
            backlog.is_partial |= run.is_none() && seen == MOST_COUNTED && total > 0;
        }
        Ok(backlog)
    }

    /// Whether an event of these topics, and of one run if given, will go out by itself.
    pub async fn has_moving_events(&mut self, queue: Queue, topics: &Topics, run: Option<&str>) -> Result<bool> {
        if run.is_none() {
            return Ok(self.next_event_due(queue, topics).await?.is_some());
        }
        let (table, filter) = (queue.table(), self.open_events(queue, topics, run));
        let sql =
            format!("select 1 from {table}_open e where {} and not {} limit 1", filter.sql(), needs_person(table));
        Ok(self.query_first(&sql, &filter.args).await?.is_some())
    }

    /// Whether the outbox has a critical event.
    pub async fn has_critical_events(&mut self) -> Result<bool> {
        let sql = format!("select 1 from recoup_outbox_open where {CRITICAL} order by partition_key limit 1");
        Ok(self.query_first(&sql, &[]).await?.is_some())
    }

    fn open_events<'a>(&self, queue: Queue, topics: &Topics, run: Option<&'a str>) -> Filter<'a> {
        let mut filter = Filter::default();
        let ours = self.ours(queue, topics);
        filter.and(ours.test);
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
