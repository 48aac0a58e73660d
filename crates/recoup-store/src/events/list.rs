//! What an operator sees of events.

use jiff::Timestamp;
use recoup_core::{Result, named_enum};
use serde::Serialize;

use super::{FAILING, Queue};
use crate::{
    Tx,
    driver::{Connection, Filter, Record, args},
};

/// How many events a page searches, without and with a filter on their state. An index on the sent ones would slow
/// every writer down. The cost test's store is too small for the real bounds.
const REACH: [i64; 2] = if cfg!(test) { [100, 50] } else { [100_000, 10_000] };
const PAGE: usize = 100;
const EVENT_ID: &str = "coalesce(e.feed_event_id, cast(e.event_id as text))";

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

#[cfg(feature = "openapi")]
recoup_core::enum_schema!(EventStatus as "EventStatus");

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
    /// Before this row, for the next page of a list that has the newest first.
    pub before: Option<i64>,
    /// At most so many in a list.
    pub limit: Option<usize>,
}

/// An event and what became of it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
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
    /// The entry of `outbox.databases` that it came from.
    pub feed: Option<String>,
}

/// A part of a search from the newest event back.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct EventPage {
    /// Those that match, newest first. There may be few or none, and yet more on the next page.
    pub events: Vec<EventRecord>,
    /// The next page's [`EventFilter::before`], unless the search has reached the oldest event.
    pub next: Option<i64>,
}

impl EventFilter {
    /// The condition for the index of open events that holds all that match, if there is one.
    fn among_open(&self) -> Option<&'static str> {
        let only_open = !self.statuses.is_empty() && self.statuses.iter().all(|it| EventStatus::OPEN.contains(it));
        only_open.then(|| if self.statuses.contains(&EventStatus::Init) { "true" } else { FAILING })
    }
}

impl EventStatus {
    /// Those of events that are neither sent nor discarded.
    pub const OPEN: &[Self] = &[Self::Init, Self::Failed, Self::Critical];
}

impl Tx {
    /// The events that match, oldest first.
    pub async fn events(&mut self, queue: Queue, filter: &EventFilter) -> Result<Vec<EventRecord>> {
        self.list_events(queue, filter, "asc").await
    }

    /// The newest `filter.limit` (100) events that match, among a bounded number. Its cost does not grow with history.
    pub async fn event_page(&mut self, queue: Queue, filter: &EventFilter) -> Result<EventPage> {
        let (table, reach) = (queue.table(), REACH[usize::from(!filter.statuses.is_empty())]);
        // The newest row that is out of reach.
        let sql = match filter.among_open() {
            Some(index) => {
                format!("select id from {table}_open where {index} and id < $1 order by id desc limit 1 offset {reach}")
            }
            None => format!(
                "select id from {table}_event where id <= (select max(id) from {table}_event where id < $1) - {reach}
                order by id desc limit 1"
            ),
        };
        let beyond = self.query_first(&sql, &args![filter.before.unwrap_or(i64::MAX)]).await?;
        let beyond = beyond.map(|row| row.int::<i64>(0)).transpose()?;
        let beyond = beyond.filter(|row| filter.ids.is_empty() && Some(*row) > filter.after);
        let limit = filter.limit.unwrap_or(PAGE).max(1);
        let within =
            EventFilter { after: beyond.or(filter.after), limit: Some(limit.saturating_add(1)), ..filter.clone() };
        let mut events = self.list_events(queue, &within, "desc").await?;
        let next = if events.len() > limit { events.pop().map(|event| event.id) } else { beyond };
        Ok(EventPage { events, next: next.map(|row| row + 1) })
    }

    async fn list_events(&mut self, queue: Queue, filter: &EventFilter, way: &str) -> Result<Vec<EventRecord>> {
        let (table, (from, mut bound)) = (queue.table(), self.select_events(queue, filter, way));
        let [created, sent] = ["e.created_at", "e.sent_at"].map(|column| self.micros(column));
        let limit = bound.bind(filter.limit.unwrap_or(usize::MAX));
        let sql = format!(
            "select e.id, {EVENT_ID}, e.topic, e.partition_key, e.status, e.attempts, e.last_error,
                {created}, {sent}, (select due_at from {table}_open d where d.id = e.id), e.run_id, e.feed {from} limit {limit}"
        );
        self.query(&sql, &bound.args).await?.iter().map(read_record).collect()
    }

    /// How many events match.
    pub async fn count_events(&mut self, queue: Queue, filter: &EventFilter) -> Result<u64> {
        let (from, bound) = self.select_events(queue, filter, "asc");
        self.query_one(&format!("select count(*) from (select e.id {from}) chosen"), &bound.args).await?.int(0)
    }

    /// `from … order by` for the matching events as `e`. Open ones are found without reading history.
    pub(super) fn select_events<'a>(&self, queue: Queue, filter: &'a EventFilter, way: &str) -> (String, Filter<'a>) {
        let (table, mut bound, (matches, translate)) = (queue.table(), Filter::default(), self.dialect().matches);
        let (from, first) = match filter.among_open() {
            Some(_) => (format!("{table}_open o {}", (self.dialect().lookup)(table, "e", "e.id = o.id")), "o"),
            None => (format!("{table} e"), "e"),
        };
        if filter.among_open() == Some(FAILING) {
            bound.and(format!("o.{FAILING}"));
        }
        bound.and_any(&format!("{first}.id"), filter.ids.iter().copied());
        bound.and_some(&format!("{first}.id >"), filter.after);
        bound.and_some(&format!("{first}.id <"), filter.before);
        bound.and_any(&format!("{first}.status"), filter.statuses.iter().map(|status| status.as_str()));
        bound.and_some(&format!("{first}.topic {matches}"), filter.topic.as_deref().map(translate));
        if let Some(key) = &filter.key {
            let key = bound.bind(key);
            // Among the open events, a feed's name stands in front of its keys.
            bound.and(match (first, queue) {
                ("o", Queue::Outbox) => format!(
                    "(o.partition_key = {key} or substr(o.partition_key, 1, 1) = '\u{1f}') and e.partition_key = {key}"
                ),
                _ => format!("{first}.partition_key = {key}"),
            });
        }
        bound.and_some(&format!("{EVENT_ID} ="), filter.event_id.as_ref());
        for (test, time) in [(">=", filter.since), ("<", filter.until)] {
            if let Some(time) = time {
                let time = self.instant(&bound.bind(time));
                bound.and(format!("e.created_at {test} (select {time})"));
            }
        }
        (format!("from {from} where {} order by {first}.id {way}", bound.sql()), bound)
    }

    pub(crate) fn instant(&self, micros: &str) -> String {
        match self.connection {
            Connection::Postgres(_) => format!("timestamptz 'epoch' + {micros} * interval '1 microsecond'"),
            _ => format!("strftime('%Y-%m-%dT%H:%M:%fZ', {micros} / 1e6, 'unixepoch')"),
        }
    }

    fn micros(&self, instant: &str) -> String {
        match self.connection {
            Connection::Postgres(_) => format!("(extract(epoch from {instant}) * 1000000)::bigint"),
            _ => format!("cast(round(unixepoch({instant}, 'subsec') * 1000) as integer) * 1000"),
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
        feed: row.maybe_text(11)?,
    })
}
