//! The outbox and the queue of alerts, which have one shape.
//!
//! Events are claimed by state, never by a cursor. One that waits behind a failing event of its key is marked `held`
//! once, which takes it out of the index that claims read.

use jiff::Timestamp;
use recoup_core::{Result, delivery::State};
use serde::{Deserialize, Serialize};

use crate::{
    Tx,
    driver::{Arg, Filter, Record, Rows, args},
};

const BLOCKING: &str = "status in ('send_fail', 'critical')";
const READY: &str = "status = 'init' and held = 0";

/// Which of the two queues.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Queue {
    /// Events for other systems.
    Outbox,
    /// Alerts for people. The topic is the destination's name.
    Alerts,
}

/// An event to publish.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewEvent {
    /// What routes it.
    pub topic: String,
    /// Events of one key arrive in order.
    pub key: Option<String>,
    /// What the receiver gets.
    pub payload: String,
    /// The run that caused it.
    pub run: Option<String>,
}

/// An event that is ready to go.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    /// Its row.
    pub row: i64,
    /// Its id, the same on every delivery.
    pub id: String,
    /// What routed it.
    pub topic: String,
    /// Events of one key arrive in order.
    pub key: Option<String>,
    /// What the receiver gets.
    pub payload: String,
    /// A JSON object of further headers.
    pub headers: Option<String>,
    /// Failures that have spent a retry.
    pub failures: u32,
    /// Whether it has failed before, and so holds back its key.
    pub blocking: bool,
    /// False if some bytes were no text, and have been replaced. No handler is given such an event.
    pub is_utf8: bool,
}

/// What became of an attempt to publish.
#[derive(Debug, Clone)]
pub struct EventChange<'a> {
    /// The event.
    pub event: &'a Event,
    /// Delivered, critical, or waiting for a retry.
    pub state: State,
    /// Failures that have spent a retry.
    pub failures: u32,
    /// When to try again.
    pub due: Option<Timestamp>,
    /// What went wrong.
    pub error: Option<&'a str>,
}

/// The topics that one destination takes.
#[derive(Debug, Clone)]
pub struct Topics {
    /// Patterns in order, each with whether its events are ours. The first match decides.
    pub routes: Vec<(String, bool)>,
    /// Whether events that match none are ours.
    pub rest: bool,
}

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

impl Queue {
    fn table(self) -> &'static str {
        match self {
            Self::Outbox => "recoup_outbox",
            Self::Alerts => "recoup_alert",
        }
    }
}

impl Tx {
    /// Appends events, in order.
    pub async fn add_events(&mut self, queue: Queue, events: &[NewEvent]) -> Result<()> {
        let (rows, sql) = insert_events(queue, events);
        self.with_rows(&rows, &sql).await.map(drop)
    }

    /// When an event of these topics is next due, if ever. One that was never tried is due since 1970.
    pub async fn next_event_due(&mut self, queue: Queue, topics: &Topics) -> Result<Option<Timestamp>> {
        let (table, filter) = (queue.table(), self.topic_filter(topics));
        let ours = filter.sql();
        let sql = format!(
            "select coalesce((select 0 * id from {table} where {READY} and {ours} order by id limit 1),
                (select min(due_at) from {table} where {BLOCKING} and {ours}))"
        );
        self.query_one(&sql, &filter.args).await?.maybe_time(0)
    }

    /// Up to `limit` retries that are due, then up to `limit` new events, oldest first.
    ///
    /// New events behind a failing one are held, not returned.
    pub async fn due_events(
        &mut self,
        queue: Queue,
        topics: &Topics,
        limit: usize,
        now: Timestamp,
    ) -> Result<Vec<Event>> {
        let (table, mut filter) = (queue.table(), self.topic_filter(topics));
        let (ours, limit, now) = (filter.sql(), filter.bind(limit), filter.bind(now));
        let columns = "id, cast(event_id as text), topic, partition_key, payload, headers, failures, status";
        let blocker =
            format!("select b.id from {table} b where b.partition_key = e.partition_key and b.{BLOCKING} limit 1");
        let sql = format!(
            "select * from (select {columns}, cast(null as bigint) from {table}
                where {BLOCKING} and due_at <= {now} and {ours} order by due_at, id limit {limit}) retries
            union all
            select * from (select {columns}, ({blocker}) as blocker from {table} e
                where {READY} and {ours} order by id limit {limit}) new"
        );
        let (mut events, mut held) = (Vec::new(), Vec::new());
        for row in self.query(&sql, &filter.args).await? {
            match row.maybe_int(8)? {
                Some(blocker) => held.push(args![row.int::<i64>(0)?, blocker]),
                None => events.push(read_event(&row)?),
            }
        }
        // The lock makes whoever clears the blocker wait, and then see these rows as held.
        let lock = self.dialect().for_share;
        let hold = format!(
            "update {table} set held = 1 from v where {table}.id = v.event
                and exists (select 1 from {table} b where b.id = v.blocker and b.{BLOCKING} {lock})"
        );
        self.with_rows(&Rows::new("event, blocker", held), &hold).await?;
        Ok(events)
    }

    /// Records attempts, and frees the keys of failing events that have now gone out.
    pub async fn save_events(&mut self, queue: Queue, changes: &[EventChange<'_>]) -> Result<()> {
        let table = queue.table();
        let (sent, failed): (Vec<_>, Vec<_>) = changes.iter().partition(|change| change.state == State::Delivered);
        let mark = self.fill_in(&format!(
            "update {table} set status = 'send_success', attempts = attempts + 1, sent_at = {{current_instant}},
                due_at = null where id in (select event from v)"
        ));
        self.with_rows(&Rows::new("event", sent.iter().map(|change| args![change.event.row])), &mark).await?;
        let freed = sent.iter().filter(|change| change.event.blocking).map(|change| args![change.event.key.as_ref()]);
        let free = format!("update {table} set held = 0 where held = 1 and partition_key in (select freed from v)");
        self.with_rows(&Rows::new("freed", freed), &free).await?;
        let rows = failed.iter().map(|change| {
            let status = if change.state == State::Critical { "critical" } else { "send_fail" };
            args![change.event.row, status, change.failures, change.due, Arg::note(change.error)]
        });
        let fail = format!(
            "update {table} set status = v.status, attempts = attempts + 1, failures = v.failures, due_at = v.due_at,
                last_error = v.error from v where id = v.event"
        );
        self.with_rows(&Rows::new("event, status, failures, due_at, error", rows), &fail).await.map(drop)
    }

    /// Gives every critical event a fresh set of retries, and says how many there were.
    pub async fn retry_critical_events(&mut self, queue: Queue, now: Timestamp) -> Result<u64> {
        let table = queue.table();
        let sql = format!(
            "update {table} set status = 'send_fail', failures = 0, due_at = $1 where {BLOCKING} and status = 'critical'"
        );
        self.execute(&sql, &args![now]).await
    }

    /// The undelivered events of these topics, and of one run if given.
    pub async fn backlog(&mut self, queue: Queue, topics: &Topics, run: Option<&str>) -> Result<Backlog> {
        let (table, mut filter) = (queue.table(), self.topic_filter(topics));
        filter.and_some("run_id =", run);
        let ours = filter.sql();
        let open = [READY, "held = 1", BLOCKING]
            .map(|state| format!("select status, partition_key, last_error from {table} where {state} and {ours}"))
            .join(" union all ");
        let sql = format!(
            "select count(*), max(last_error), count(case when status = 'critical' or exists (select 1 from {table} b
                where b.partition_key = e.partition_key and b.{BLOCKING} and b.status = 'critical') then 1 end)
            from ({open}) e"
        );
        let row = self.query_one(&sql, &filter.args).await?;
        let critical = row.int(2)?;
        Ok(Backlog { waiting: row.int::<u64>(0)? - critical, critical, last_error: row.maybe_text(1)? })
    }

    fn topic_filter(&self, topics: &Topics) -> Filter<'static> {
        let mut filter = Filter::default();
        let (matches, translate) = self.dialect().matches;
        let cases: String = (topics.routes.iter())
            .map(|(pattern, ours)| format!(" when topic {matches} {} then {ours}", filter.bind(translate(pattern))))
            .collect();
        filter.and(if cases.is_empty() {
            topics.rest.to_string()
        } else {
            format!("case{cases} else {} end", topics.rest)
        });
        filter
    }
}

pub(crate) fn insert_events(queue: Queue, events: &[NewEvent]) -> (Rows<'_>, String) {
    let columns = "topic, partition_key, payload, run_id";
    let rows = events.iter().map(|event| args![&event.topic, event.key.as_ref(), &event.payload, event.run.as_ref()]);
    (Rows::new(columns, rows), format!("insert into {} ({columns}) select * from v", queue.table()))
}

fn read_event(row: &Record) -> Result<Event> {
    let ([topic, key, payload, headers], is_utf8) = row.foreign_texts([2, 3, 4, 5])?;
    Ok(Event {
        row: row.int(0)?,
        id: row.text(1)?,
        topic: topic.unwrap_or_default(),
        key,
        payload: payload.unwrap_or_default(),
        headers,
        is_utf8,
        failures: row.int(6)?,
        blocking: row.text(7)? != "init",
    })
}
