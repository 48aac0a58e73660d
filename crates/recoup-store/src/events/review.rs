//! What an operator sees of events, and does with them.

use jiff::Timestamp;
use recoup_core::{Result, named_enum};
use serde::Serialize;

use super::Queue;
use crate::{
    Tx,
    driver::{Connection, Filter, Record, Rows, args},
};

named_enum! {
    /// Where an event stands.
    pub enum EventStatus as "state" {
        /// Not tried yet.
        Init = "init",
        /// Acknowledged.
        Sent = "send_success",
        /// Failed, and will be tried again.
        Failed = "send_fail",
        /// Needs a person.
        Critical = "critical",
        /// Given up by a person.
        Discarded = "discarded",
    }
}

/// Which events. All that is set must hold.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct EventFilter {
    /// Any of these rows.
    pub ids: Vec<i64>,
    /// With this id, as receivers see it.
    pub event_id: Option<String>,
    /// In any of these.
    pub statuses: Vec<EventStatus>,
    /// A pattern for the topic, in which `*` stands for any text.
    pub topic: Option<String>,
    /// With this key.
    pub key: Option<String>,
    /// Written at or after this time.
    pub since: Option<Timestamp>,
    /// Written before this time.
    pub until: Option<Timestamp>,
    /// After this row, for the next page of a list.
    pub after: Option<i64>,
    /// At most so many in a list.
    pub limit: Option<usize>,
}

/// An event and what became of it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct EventRecord {
    /// Its row.
    pub id: i64,
    /// Its id, as receivers see it.
    pub event_id: String,
    /// What routes it.
    pub topic: String,
    /// Events of one key arrive in order.
    pub key: Option<String>,
    /// Where it stands.
    pub status: EventStatus,
    /// Attempts that were recorded.
    pub attempts: u64,
    /// Why the last failed attempt failed.
    pub last_error: Option<String>,
    /// When it was written.
    pub created_at: Timestamp,
    /// When it was acknowledged.
    pub sent_at: Option<Timestamp>,
    /// When it is tried again.
    pub next_attempt: Option<Timestamp>,
    /// The run that caused it.
    pub run: Option<String>,
}

impl EventStatus {
    /// Those of events that are neither sent nor discarded.
    pub const OPEN: &[Self] = &[Self::Init, Self::Failed, Self::Critical];
}

impl Tx {
    /// The events that match, oldest first.
    pub async fn events(&mut self, queue: Queue, filter: &EventFilter) -> Result<Vec<EventRecord>> {
        let (table, (from, mut bound)) = (queue.table(), self.select_events(queue, filter));
        let [created, sent] = ["e.created_at", "e.sent_at"].map(|column| self.micros(column));
        let limit = bound.bind(filter.limit.unwrap_or(usize::MAX));
        let sql = format!(
            "select e.id, cast(e.event_id as text), e.topic, e.partition_key, e.status, e.attempts, e.last_error,
                {created}, {sent}, (select due_at from {table}_open d where d.id = e.id), e.run_id {from} limit {limit}"
        );
        self.query(&sql, &bound.args).await?.iter().map(read_record).collect()
    }

    /// How many events match.
    pub async fn count_events(&mut self, queue: Queue, filter: &EventFilter) -> Result<u64> {
        let (from, bound) = self.select_events(queue, filter);
        self.query_one(&format!("select count(*) from (select e.id {from}) chosen"), &bound.args).await?.int(0)
    }

    /// Makes the failing and critical events that match due now, with a fresh set of retries. Gives their number.
    pub async fn retry_events(&mut self, queue: Queue, filter: &EventFilter, now: Timestamp) -> Result<u64> {
        let (table, (from, mut bound)) = (queue.table(), self.select_events(queue, filter));
        let sql = format!(
            "update {table}_open set status = 'send_fail', failures = 0, due_at = {}
            where id in (select e.id {from}) and status <> 'init'",
            bound.bind(now)
        );
        self.execute(&sql, &bound.args).await
    }

    /// Gives up the first `filter.limit` open events that match, and lets their keys go on. Gives their rows.
    pub async fn discard_events(&mut self, queue: Queue, filter: &EventFilter) -> Result<Vec<i64>> {
        let (table, (from, mut bound)) = (queue.table(), self.select_events(queue, filter));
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
        let mark = format!("update {table}_event set discarded = 1 where id in (select event from v)");
        self.with_rows(&Rows::new("event", rows.iter().map(|row| args![*row])), &mark).await?;
        keys.sort_unstable();
        keys.dedup();
        self.release_events(queue, &keys.iter().map(String::as_str).collect::<Vec<_>>(), 1).await?;
        Ok(rows)
    }

    /// Appends a copy of each event that matches, in order. Gives their number.
    pub async fn replay_events(&mut self, queue: Queue, filter: &EventFilter, new_ids: bool) -> Result<u64> {
        let (table, (from, bound)) = (queue.table(), self.select_events(queue, filter));
        let id = if new_ids { self.fill_in("{new_uuid}") } else { "e.event_id".to_owned() };
        let sql = format!(
            "insert into {table}_event (event_id, topic, partition_key, payload, payload_bytes, headers)
            select {id}, e.topic, e.partition_key, e.payload, e.payload_bytes, e.headers {from}"
        );
        self.execute(&sql, &bound.args).await
    }

    /// `from … order by` for the matching events as `e`. Open ones are found without reading history.
    fn select_events<'a>(&self, queue: Queue, filter: &'a EventFilter) -> (String, Filter<'a>) {
        let (table, mut bound, (matches, translate)) = (queue.table(), Filter::default(), self.dialect().matches);
        let only_open = !filter.statuses.is_empty() && filter.statuses.iter().all(|it| EventStatus::OPEN.contains(it));
        let (from, first) = match only_open {
            true => (format!("{table}_open o {}", (self.dialect().lookup)(table, "e", "e.id = o.id")), "o"),
            false => (format!("{table} e"), "e"),
        };
        bound.and_any(&format!("{first}.id"), filter.ids.iter().copied());
        bound.and_some(&format!("{first}.id >"), filter.after);
        bound.and_any(&format!("{first}.status"), filter.statuses.iter().map(|status| status.as_str()));
        bound.and_some(&format!("{first}.topic {matches}"), filter.topic.as_deref().map(translate));
        bound.and_some(&format!("{first}.partition_key ="), filter.key.as_ref());
        bound.and_some("cast(e.event_id as text) =", filter.event_id.as_ref());
        bound.and_some(&format!("{} >=", self.micros("e.created_at")), filter.since);
        bound.and_some(&format!("{} <", self.micros("e.created_at")), filter.until);
        (format!("from {from} where {} order by {first}.id", bound.sql()), bound)
    }

    fn micros(&self, instant: &str) -> String {
        match self.connection {
            Connection::Sqlite(_) => format!("cast(round(unixepoch({instant}, 'subsec') * 1000) as integer) * 1000"),
            Connection::Postgres(_) => format!("(extract(epoch from {instant}) * 1000000)::bigint"),
        }
    }
}

fn read_record(row: &Record) -> Result<EventRecord> {
    let ([event_id, topic, key], _) = row.foreign_texts([1, 2, 3])?;
    Ok(EventRecord {
        id: row.int(0)?,
        event_id: event_id.unwrap_or_default(),
        topic: topic.unwrap_or_default(),
        key,
        status: row.parse(4)?,
        attempts: row.int(5)?,
        last_error: row.maybe_text(6)?,
        created_at: row.time(7)?,
        sent_at: row.maybe_time(8)?,
        next_attempt: row.maybe_time(9)?,
        run: row.maybe_text(10)?,
    })
}
