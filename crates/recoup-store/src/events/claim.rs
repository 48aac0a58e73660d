//! Finds what is due. Events are claimed by state, never by a cursor, and a claim writes nothing.

use std::collections::{BTreeSet, HashMap};

use futures_util::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use recoup_core::Result;

use super::{Event, Queue, Topics, WAITING, ours::Ours, stretches};
use crate::{
    Tx,
    driver::{Connection, Filter, Planner, Record, args},
};

const EVENT_COLUMNS: &str =
    "c.id, coalesce(c.feed_event_id, cast(c.event_id as text)), c.topic, c.partition_key, c.headers,
    c.payload, c.payload_bytes, c.fault";
const CROWD: usize = 100;
const NONE: &str = "cast(null as bigint)";
/// What [`Tx::few_new_events`] counts as few, and as small.
const FEW: usize = 8;
const SMALL: u64 = 64 << 10;

/// Which new events a claim looks at.
#[derive(Debug, Clone, Copy, Default)]
pub struct Window<'a> {
    /// The oldest so many.
    pub size: usize,
    /// None before this row.
    pub from: Option<i64>,
    /// None of these keys.
    pub without: &'a [String],
}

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

/// What stands between a feed and a destination.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ahead {
    /// Whether the destination is paused, or a key of the feed may have a failing or held event.
    pub is_blocked: bool,
    /// The oldest ready event for the destination, if it may be the feed's.
    pub next: Option<i64>,
}

impl Tx {
    /// When an event of these topics is next due, if ever. One that was never tried is due since 1970.
    pub async fn next_event_due(&mut self, queue: Queue, topics: &Topics) -> Result<Option<Timestamp>> {
        let ours = self.ours(queue, topics);
        let (with, table, ready, retry) = (ours.with_retries(), ours.table, ours.ready(None), ours.next_retry());
        let sql = format!(
            "{with} select coalesce((select 0 * id from {table}_open where {ready} order by id limit 1), {retry})"
        );
        self.query_one(&sql, &[]).await?.maybe_time(0)
    }

    /// The row of the outbox's newest open event, or 0.
    pub async fn newest_open_event(&mut self) -> Result<i64> {
        self.query_one("select coalesce((select id from recoup_outbox_open order by id desc limit 1), 0)", &[])
            .await?
            .int(0)
    }

    /// What a feed's events for `destination` must not overtake. None of its own is stored after the row `last`.
    ///
    /// It is one statement, so an event that is held or released meanwhile is seen in one state or the other.
    pub async fn ahead_of_feed(&mut self, feed: &str, last: i64, destination: &str, topics: &Topics) -> Result<Ahead> {
        let ours = self.ours(Queue::Outbox, topics);
        let sql = format!(
            "{} select count(*), count(case when substr(partition_key, 1, length($1)) = $1 then 1 end),
                (select count(*) from recoup_destination where name = $2 and paused = 1),
                (select id from recoup_outbox_open order by id limit 1),
                (select id from recoup_outbox_open where {} order by id limit 1)
            from (select partition_key from recoup_outbox_open where {WAITING} order by partition_key, id limit {CROWD}) w",
            ours.with_ready(),
            ours.ready(None),
        );
        let found = self.query_one(&sql, &args![format!("\u{1f}{feed}\u{1f}"), destination]).await?;
        let [oldest, next] = [found.maybe_int(3)?, found.maybe_int(4)?].map(|row| row.filter(|row| *row <= last));
        // In a crowd of failing and held events it does not look for the feed's.
        let may_wait = oldest.is_some() && (found.int::<usize>(0)? == CROWD || found.flag(1)?);
        Ok(Ahead { is_blocked: may_wait || found.flag(2)?, next })
    }

    /// Up to `window.size` retries that are due, then the new events in the window. None if `destination` is paused.
    pub async fn due_events(
        &mut self,
        queue: Queue,
        topics: &Topics,
        destination: &str,
        window: Window<'_>,
        now: Timestamp,
    ) -> Result<Vec<DueEvent>> {
        let mut filter = Filter::default();
        let ours = self.ours(queue, topics);
        let (table, columns, new) = (ours.table, due_columns(&ours), in_window(&ours, window, &mut filter));
        let (destination, size) = (filter.bind(destination), filter.bind(window.size));
        let limit =
            format!("coalesce((select 0 from recoup_destination where name = {destination} and paused = 1), {size})");
        let with = ours.with_retries();
        // Rows with no id give each key's first waiting event. In a crowd, a lookup for each event would cost most.
        let sql = format!(
            "{with}{} fetched as materialized (select {columns} from {table}_open where {new} order by id limit {limit})
            select * from (select {columns}, failures, {NONE} {}) retries
            union all select *, {NONE}, {NONE} from fetched
            union all select {NONE}, partition_key, {NONE}, {NONE}, {NONE}, ({})
                from (select distinct partition_key from fetched where {}) e",
            if with.is_empty() { "with" } else { "," },
            ours.due_retries(&filter.bind(now), &limit),
            first_waiting(table),
            may_wait(table),
        );
        let (rows, mut waiting) = (self.query(&sql, &filter.args).await?, HashMap::new());
        let (keys, events): (Vec<_>, Vec<_>) = rows.iter().partition(|row| matches!(row.maybe_int(0), Ok(None)));
        for row in keys {
            let ([key], _) = row.foreign_texts([1])?;
            waiting.extend(key.zip(row.maybe_int(5)?));
        }
        events.into_iter().map(|row| read_due(row, |key| waiting.get(key).copied())).collect()
    }

    /// [`Tx::due_events`] without the retries, and [`Tx::load_events`], in one statement that is planned once.
    /// Gives `None` unless the new events are few and small, and no destination is paused.
    pub async fn few_new_events(
        &mut self,
        queue: Queue,
        topics: &Topics,
    ) -> Result<Option<Vec<(DueEvent, (Event, Option<String>))>>> {
        let ours = self.ours(queue, topics);
        let table = ours.table;
        let on = format!(
            "c.id = (select e.id where e.size <= {SMALL} and not exists (select 1 from recoup_destination where paused = 1))"
        );
        // The plan may date from when the table was empty, so it must have no choice but a lookup.
        let content = match self.connection {
            Connection::Postgres(_) => format!("lateral (select * from {table}_event c where {on} offset 0) c on true"),
            _ => format!("{table}_event c on {on}"),
        };
        let sql = format!(
            "{} select e.*, {NONE}, ({}), {EVENT_COLUMNS}
            from (select {} from {table}_open where {} order by id limit {FEW}) e
            left join {content} order by e.id",
            ours.with_ready(),
            first_waiting(table),
            due_columns(&ours),
            ours.ready(None),
        );
        let rows = self.query(&sql, &[]).await?;
        if rows.len() == FEW || rows.iter().any(|row| !matches!(row.maybe_int(6), Ok(Some(_)))) {
            return Ok(None);
        }
        let read = |row: &Record| {
            let waiting = row.maybe_int(5)?;
            Ok((read_due(row, |_| waiting)?, read_event(row, 6)?))
        };
        rows.iter().map(read).collect::<Result<_>>().map(Some)
    }

    /// The rows of the new events in the window, apart from those behind a failing or held one of their key.
    ///
    /// It steps over every event that the window leaves out.
    pub async fn free_events(&mut self, queue: Queue, topics: &Topics, window: Window<'_>) -> Result<BTreeSet<i64>> {
        let mut filter = Filter::default();
        let ours = self.ours(queue, topics);
        let sql = format!(
            "{} select id from {}_open e where {} and coalesce(case when {} then ({}) end, id) >= id order by id limit {}",
            ours.with_ready(),
            ours.table,
            in_window(&ours, window, &mut filter),
            may_wait(ours.table),
            first_waiting(ours.table),
            window.size,
        );
        self.use_planner(Planner::Ours).await?;
        self.stream(&sql, &filter.args).map(|row| row?.int::<i64>(0)).try_collect().await
    }

    /// These events, oldest first, each with the fault that keeps it from being sent, if it has one.
    pub async fn load_events(&mut self, queue: Queue, rows: &[i64]) -> Result<Vec<(Event, Option<String>)>> {
        let events = (self.dialect().lookup)(&format!("{}_event", queue.table()), "c", "c.id between low and high");
        let sql = format!("select {EVENT_COLUMNS} from v {events}");
        let loaded = self.with_rows(&stretches(rows), &sql).await?;
        let mut events = loaded.iter().map(|row| read_event(row, 0)).collect::<Result<Vec<_>>>()?;
        events.sort_by_key(|(event, _)| event.row);
        Ok(events)
    }
}

fn due_columns(ours: &Ours) -> String {
    format!("id, partition_key, size, cast(case when {} then 1 else 0 end as bigint) as routed", ours.is_routed)
}

fn in_window<'a>(ours: &Ours, window: Window<'a>, filter: &mut Filter<'a>) -> String {
    let ready = ours.ready(window.from.map(|from| filter.bind(from)).as_deref());
    match &window.without.iter().map(|key| filter.bind(key)).collect::<Vec<_>>()[..] {
        [] => ready,
        keys => format!("{ready} and (partition_key is null or partition_key not in ({}))", keys.join(", ")),
    }
}

/// The oldest failing or held event with the key of `e`. Ordering by both columns leaves no index but the right one.
fn first_waiting(table: &str) -> String {
    format!(
        "select w.id from {table}_open w where {WAITING}
            and w.partition_key between e.partition_key and e.partition_key order by w.partition_key, w.id limit 1"
    )
}

/// Usually few keys wait, or none, and the least and the greatest of them spare most keys the lookup.
fn may_wait(table: &str) -> String {
    let [least, greatest] = ["asc", "desc"].map(|way| {
        format!(
            "select partition_key from {table}_open where {WAITING} and partition_key is not null
            order by partition_key {way}, id {way} limit 1"
        )
    });
    format!("partition_key between ({least}) and ({greatest})")
}

fn read_due(record: &Record, first_waiting: impl Fn(&str) -> Option<i64>) -> Result<DueEvent> {
    let (row, ([key], _)) = (record.int(0)?, record.foreign_texts([1])?);
    let failures = record.maybe_int(4)?.map(|_| record.int(4)).transpose()?;
    let waiting = key.as_deref().filter(|_| failures.is_none()).and_then(first_waiting);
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

fn read_event(row: &Record, first: usize) -> Result<(Event, Option<String>)> {
    let ([id, topic, key, headers], is_utf8) = row.foreign_texts([1, 2, 3, 4].map(|column| first + column))?;
    let payload = row.maybe_bytes(first + 5)?.or(row.maybe_bytes(first + 6)?).unwrap_or_default();
    let (id, topic) = (id.unwrap_or_default(), topic.unwrap_or_default());
    let fault = row.maybe_text(first + 7)?.or((!is_utf8).then(|| "its topic, key or headers are not UTF-8".to_owned()));
    Ok((Event { row: row.int(first)?, id, topic, key, payload, headers }, fault))
}
