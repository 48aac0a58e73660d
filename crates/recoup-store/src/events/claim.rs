//! Finds what is due. Events are claimed by state, never by a cursor, and a claim writes nothing.

use jiff::Timestamp;
use recoup_core::Result;

use super::{Event, Queue, READY, RETRYING, Topics, WAITING, stretches};
use crate::{
    Tx,
    driver::{Filter, Record},
};

/// What the relay needs to know of an event before it reads the payload.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DueEvent {
    /// Its row.
    pub row: i64,
    /// Events of one key arrive in order.
    pub key: Option<String>,
    /// The bytes of its payload and headers.
    pub size: u64,
    /// Whether a pattern matches its topic.
    pub is_routed: bool,
    /// If this is a retry, the failures that have spent one.
    pub failures: Option<u32>,
    /// An earlier event of its key that is failing or held. It must not go before that one.
    pub behind: Option<i64>,
    /// Whether events of its key may be held, so that its end must release them.
    pub is_followed: bool,
}

impl Tx {
    /// When an event of these topics is next due, if ever. One that was never tried is due since 1970.
    pub async fn next_event_due(&mut self, queue: Queue, topics: &Topics) -> Result<Option<Timestamp>> {
        let (table, mut filter) = (queue.table(), Filter::default());
        let (ours, _) = self.topic_tests(topics, &mut filter);
        let (with, ready) = ready(table, topics, &ours);
        let sql = format!(
            "{with} select coalesce((select 0 * id from {table}_open where {ready} order by id limit 1),
                (select due_at from {table}_open where {RETRYING} and {ours} order by due_at limit 1))"
        );
        self.query_one(&sql, &filter.args).await?.maybe_time(0)
    }

    /// Up to `limit` retries that are due, then up to `limit` new events, oldest first. None if `destination` is paused.
    pub async fn due_events(
        &mut self,
        queue: Queue,
        topics: &Topics,
        destination: &str,
        limit: usize,
        now: Timestamp,
    ) -> Result<Vec<DueEvent>> {
        let (table, mut filter) = (queue.table(), Filter::default());
        let (ours, routed) = self.topic_tests(topics, &mut filter);
        let (with, ready) = ready(table, topics, &ours);
        let (now, destination, limit) = (filter.bind(now), filter.bind(destination), filter.bind(limit));
        let limit =
            format!("coalesce((select 0 from recoup_destination where name = {destination} and paused = 1), {limit})");
        let columns = format!("id, partition_key, size, cast(case when {routed} then 1 else 0 end as bigint)");
        // Ordering by both columns leaves the planner no index but the right one.
        let first_waiting = format!(
            "select w.id from {table}_open w where {WAITING}
                and w.partition_key between e.partition_key and e.partition_key order by w.partition_key, w.id limit 1"
        );
        // Usually few keys wait, or none, and the least and the greatest of them spare most events the lookup.
        let [least, greatest] = ["asc", "desc"].map(|way| {
            format!(
                "select partition_key from {table}_open where {WAITING} and partition_key is not null
                order by partition_key {way}, id {way} limit 1"
            )
        });
        let sql = format!(
            "{with} select * from (select {columns}, failures, cast(null as bigint) from {table}_open
                where {RETRYING} and due_at <= {now} and {ours} order by due_at, id limit {limit}) retries
            union all
            select * from (select {columns}, cast(null as bigint) as failures,
                    case when partition_key between ({least}) and ({greatest}) then ({first_waiting}) end
                from {table}_open e where {ready} order by id limit {limit}) new"
        );
        self.query(&sql, &filter.args).await?.iter().map(read_due).collect()
    }

    /// These events, oldest first, each with whether its topic, key and headers were UTF-8.
    pub async fn load_events(&mut self, queue: Queue, rows: &[i64]) -> Result<Vec<(Event, bool)>> {
        let events = (self.dialect().lookup)(&format!("{}_event", queue.table()), "e", "e.id between low and high");
        let sql = format!("select {EVENT_COLUMNS} from v {events}");
        let loaded = self.with_rows(&stretches(rows), &sql).await?;
        let mut events = loaded.iter().map(read_event).collect::<Result<Vec<_>>>()?;
        events.sort_by_key(|(event, _)| event.row);
        Ok(events)
    }
}

const EVENT_COLUMNS: &str = "id, cast(event_id as text), topic, partition_key, headers, payload, payload_bytes";

/// A `with` clause and a condition for our ready events.
///
/// It hops from topic to topic to find our oldest and newest, so that another destination's backlog is not read.
fn ready(table: &str, topics: &Topics, ours: &str) -> (String, String) {
    if topics.are_all_ours() {
        return (String::new(), READY.to_owned());
    }
    let first = |column: &str, test: &str, way: &str| {
        format!("(select {column} from {table}_open o where {READY} {test} order by o.topic {way}, o.id {way} limit 1)")
    };
    let with = format!(
        "with recursive t(topic) as (select {} union all select {} from t where t.topic is not null),
        span as materialized (select min({}) as low, max({}) as high from t where t.topic is not null and {ours})",
        first("topic", "", "asc"),
        first("topic", "and o.topic > t.topic", "asc"),
        first("id", "and o.topic >= t.topic", "asc"),
        first("id", "and o.topic <= t.topic", "desc"),
    );
    (with, format!("{READY} and id between (select low from span) and (select high from span) and {ours}"))
}

fn read_due(record: &Record) -> Result<DueEvent> {
    let (row, ([key], _), waiting) = (record.int(0)?, record.foreign_texts([1])?, record.maybe_int(5)?);
    let failures = record.maybe_int(4)?.map(|_| record.int(4)).transpose()?;
    Ok(DueEvent {
        row,
        key,
        size: record.int(2)?,
        is_routed: record.flag(3)?,
        failures,
        behind: waiting.filter(|waiting| *waiting < row),
        is_followed: waiting.is_some() || failures.is_some(),
    })
}

fn read_event(row: &Record) -> Result<(Event, bool)> {
    let ([id, topic, key, headers], is_utf8) = row.foreign_texts([1, 2, 3, 4])?;
    let payload = row.maybe_bytes(5)?.or(row.maybe_bytes(6)?).unwrap_or_default();
    let (id, topic) = (id.unwrap_or_default(), topic.unwrap_or_default());
    Ok((Event { row: row.int(0)?, id, topic, key, payload, headers }, is_utf8))
}
