//! Tables whose old rows are deleted outright.

use jiff::Timestamp;
use recoup_core::Result;

use super::{PAGE, Swept};
use crate::{
    Queue, Tx,
    driver::{Rows, args},
};

/// Rows that are numbered about in the order in which they were written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum History {
    /// Events that are sent or discarded, and that no polled row must still hear of.
    Events(Queue),
    /// The times of acknowledgements whose events are gone.
    Acknowledgements(Queue),
    /// Incidents that are closed.
    Incidents,
    /// Operators' commands.
    Audit,
}

impl History {
    pub(super) fn table(self) -> &'static str {
        match self {
            Self::Events(Queue::Outbox) => "recoup_outbox_event",
            Self::Events(Queue::Alerts) => "recoup_alert_event",
            Self::Acknowledgements(Queue::Outbox) => "recoup_outbox_sent",
            Self::Acknowledgements(Queue::Alerts) => "recoup_alert_sent",
            Self::Incidents => "recoup_incident",
            Self::Audit => "recoup_audit",
        }
    }
}

/// The feeds that have links, by one hop through the index for each.
const FEEDS: &str = "with recursive feeds(name) as (select (select feed from recoup_feed_link order by feed limit 1) union all
    select (select feed from recoup_feed_link where feed > name order by feed limit 1) from feeds where name is not null)";

impl Tx {
    /// Deletes what ended before `before`, among a page of the rows behind `after`.
    pub async fn prune_history(&mut self, history: History, after: i64, before: Timestamp) -> Result<Swept> {
        let (table, instant) = (history.table(), format!("(select {})", self.instant("$2")));
        let is_unlinked = |queue: Queue, events: &str| match queue {
            Queue::Alerts => "true".to_owned(),
            Queue::Outbox => {
                let on = format!("l.feed = f.name and l.stage in (0, 1, 2) and l.event {events}");
                format!(
                    "(select 1 from feeds f {} limit 1) is null",
                    (self.dialect().lookup)("recoup_feed_link", "l", &on)
                )
            }
        };
        let (id, columns, is_old, is_over) = match history {
            History::Events(queue) => (
                "id",
                "created_at, discarded_at",
                format!("created_at < {instant}"),
                format!(
                    "(select 1 from {name}_open o where o.id = t.id) is null and {} and coalesce(discarded_at,
                        (select sent_at from {name}_sent s where s.last_id >= t.id order by s.last_id limit 1)) < {instant}",
                    is_unlinked(queue, "= t.id"),
                    name = queue.table()
                ),
            ),
            History::Acknowledgements(queue) => (
                "last_id",
                "first_id, sent_at",
                format!("sent_at < {instant}"),
                format!(
                    "(select id from {}_event e where e.id between t.first_id and t.last_id order by id limit 1) is null and {}",
                    queue.table(),
                    is_unlinked(queue, "between t.first_id and t.last_id")
                ),
            ),
            History::Incidents => ("id", "opened_at, resolved_at", "opened_at < $2".into(), "resolved_at < $2".into()),
            History::Audit => ("id", "at", "at < $2".into(), "true".into()),
        };
        let sql = format!(
            "{FEEDS} select {id}, cast(case when not ({is_old}) then 0 when {is_over} then 2 else 1 end as bigint)
            from (select {id}, {columns} from {table} where {id} > $1 order by {id} limit {PAGE}) t order by {id}"
        );
        let page = self.query(&sql, &args![after, before]).await?;
        let page = page.iter().map(|row| Ok((row.int(0)?, row.int(1)?))).collect::<Result<Vec<(i64, i64)>>>()?;
        let over: Vec<_> = page.iter().filter(|(_, age)| *age == 2).map(|(id, _)| *id).collect();
        if let Some(last) = over.last() {
            let delete = format!("delete from {table} where {id} in (select gone from v)");
            self.with_rows(&Rows::new("gone", over.iter().map(|id| args![*id])), &delete).await?;
            self.move_horizon(table, *last, before).await?;
        }
        // A writer may give an event any time, so it takes a whole page of young rows to end the search.
        let goes_on = page.len() == PAGE && page.iter().any(|(_, age)| *age > 0);
        Ok(Swept { count: over.len() as u64, next: page.last().filter(|_| goes_on).map(|(id, _)| *id) })
    }

    /// Deletes a page of the inbox's entries from before `before`.
    pub async fn prune_inbox(&mut self, before: Timestamp) -> Result<Swept> {
        let sql = format!(
            "delete from recoup_inbox where (consumer, event_id) in (select consumer, event_id from recoup_inbox
                where received_at < (select {}) order by received_at limit {PAGE})",
            self.instant("$1")
        );
        let count = self.execute(&sql, &args![before]).await?;
        Ok(Swept { count, next: (count == PAGE as u64).then_some(0) })
    }
}
