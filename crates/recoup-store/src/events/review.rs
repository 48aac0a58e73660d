//! What an operator does with events.

use jiff::Timestamp;
use recoup_core::Result;

use super::{EventFilter, Queue};
use crate::{
    Tx,
    driver::{Rows, args},
};

impl Tx {
    /// Makes the failing and critical events that match due now, with a fresh set of retries. Gives their number.
    pub async fn retry_events(&mut self, queue: Queue, filter: &EventFilter, now: Timestamp) -> Result<u64> {
        let (table, (from, mut bound)) = (queue.table(), self.select_events(queue, filter, "asc"));
        let sql = format!(
            "update {table}_open set status = 'send_fail', failures = 0, due_at = {}
            where id in (select e.id {from}) and status <> 'init'",
            bound.bind(now)
        );
        self.execute(&sql, &bound.args).await
    }

    /// Gives up the first `filter.limit` open events that match, and lets their keys go on. Gives their rows.
    pub async fn discard_events(&mut self, queue: Queue, filter: &EventFilter) -> Result<Vec<i64>> {
        let (table, (from, mut bound)) = (queue.table(), self.select_events(queue, filter, "asc"));
        let limit = bound.bind(filter.limit.unwrap_or(usize::MAX));
        let sql = format!(
            "delete from {table}_open where id in (select e.id {from} limit {limit}) returning id, partition_key"
        );
        let (mut rows, mut keys) = (Vec::new(), Vec::new());
        for row in self.query(&sql, &bound.args).await? {
            let ([key], _) = row.foreign_texts([1])?;
            rows.push(row.int(0)?);
            keys.extend(key);
        }
        let mark = self.fill_in(&format!("update {table}_event set discarded = 1, discarded_at = {{current_instant}} where id in (select event from v)"));
        self.with_rows(&Rows::new("event", rows.iter().map(|row| args![*row])), &mark).await?;
        keys.sort_unstable();
        keys.dedup();
        self.release_events(queue, &keys.iter().map(String::as_str).collect::<Vec<_>>(), 1).await?;
        Ok(rows)
    }

    /// Appends a copy of each event that matches, in order. Gives their number.
    pub async fn replay_events(&mut self, queue: Queue, filter: &EventFilter, new_ids: bool) -> Result<u64> {
        let (table, (from, bound)) = (queue.table(), self.select_events(queue, filter, "asc"));
        let id = if new_ids { self.fill_in("{new_uuid}, null") } else { "e.event_id, e.feed_event_id".to_owned() };
        let sql = format!(
            "insert into {table}_event (event_id, feed_event_id, topic, partition_key, payload, payload_bytes, headers, feed, fault)
            select {id}, e.topic, e.partition_key, e.payload, e.payload_bytes, e.headers, e.feed, e.fault {from}"
        );
        self.execute(&sql, &bound.args).await
    }
}
