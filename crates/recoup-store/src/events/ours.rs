//! One destination's share of a queue, in SQL that does not read the other destinations' backlogs.

use super::{Queue, READY, RETRYING};
use crate::{Tx, driver::Connection};

/// So many events above the floor are simply read, since a hop from topic to topic steps over each one's dead entries.
const SHORT_QUEUE: i64 = if cfg!(test) { 1000 } else { 5000 };

/// The topics that one destination takes.
#[derive(Debug, Clone)]
pub struct Topics {
    /// Patterns in order, each with whether its events are ours. The first match decides.
    pub routes: Vec<(String, bool)>,
    /// Whether events that match none are ours.
    pub rest: bool,
}

/// Parts of a statement about the events of some [`Topics`].
pub(super) struct Ours {
    pub table: &'static str,
    /// The condition that `topic` is ours.
    pub test: String,
    /// The condition that some pattern matches `topic`.
    pub is_routed: String,
    is_everything: bool,
    /// Where ready events begin, if the database keeps dead entries below that.
    floor: Option<String>,
    lookup: fn(&str, &str, &str) -> String,
}

impl Tx {
    /// The patterns are written into the statement, in hex so that any text stays text. PostgreSQL plans a statement
    /// that has no parameters once, and not at every use.
    pub(super) fn ours(&self, queue: Queue, topics: &Topics) -> Ours {
        let (matches, translate) = self.dialect().matches;
        let test = |(pattern, _): &(String, bool)| {
            let hex: String = translate(pattern).bytes().map(|byte| format!("{byte:02x}")).collect();
            match self.connection {
                Connection::Postgres(_) => {
                    format!("topic {matches} (select convert_from(decode('{hex}', 'hex'), 'UTF8'))")
                }
                _ => format!("topic {matches} cast(x'{hex}' as text)"),
            }
        };
        let tests: Vec<_> = topics.routes.iter().map(test).collect();
        let cases = tests.iter().zip(&topics.routes).map(|(test, (_, ours))| format!(" when {test} then {ours}"));
        Ours {
            table: queue.table(),
            test: format!("case when false then false{} else {} end", cases.collect::<String>(), topics.rest),
            is_routed: tests.iter().fold("false".to_owned(), |any, test| format!("{any} or {test}")),
            is_everything: topics.rest && topics.routes.iter().all(|(_, ours)| *ours),
            floor: self.floor(queue),
            lookup: self.dialect().lookup,
        }
    }
}

impl Ours {
    /// The `with` clause that [`Ours::ready`] needs: the rows of our oldest and newest ready events.
    pub(super) fn with_ready(&self) -> String {
        if self.is_everything {
            return String::new();
        }
        let span = match &self.floor {
            None => "select * from hopped".to_owned(),
            Some(floor) => format!(
                "select case when is_short then low else (select low from hopped) end as low,
                    case when is_short then high else (select high from hopped) end as high
                from (select *, high - low < {SHORT_QUEUE} as is_short from
                    (select {floor} as low, coalesce((select id from {}_event order by id desc limit 1), 0) as high
                    offset 0) ends) queue",
                self.table
            ),
        };
        format!(
            "with recursive {},
            hopped as materialized (select min({}) as low, max({}) as high from fresh t where t.topic is not null and {}),
            span as materialized ({span})",
            self.each_topic("fresh", READY, "o.topic, o.id"),
            self.first("id", &format!("{READY} and o.topic >= t.topic"), "o.topic, o.id"),
            self.first("id", &format!("{READY} and o.topic <= t.topic"), "o.topic desc, o.id desc"),
            self.test,
        )
    }

    /// The same, with what retries need: when each of our topics has its next.
    pub(super) fn with_retries(&self) -> String {
        if self.is_everything {
            return String::new();
        }
        format!(
            "{}, {},
            soonest as materialized (select topic as its, {} as next from failed t where t.topic is not null and {})",
            self.with_ready(),
            self.each_topic("failed", RETRYING, "o.topic, o.due_at"),
            self.first("due_at", &format!("{RETRYING} and o.topic >= t.topic"), "o.topic, o.due_at"),
            self.test,
        )
    }

    /// The condition for our ready events, from the row `from` on if that is given.
    pub(super) fn ready(&self, from: Option<&str>) -> String {
        match (self.is_everything, from.or(self.floor.as_deref())) {
            (true, None) => READY.to_owned(),
            (true, Some(from)) => format!("{READY} and id >= {from}"),
            (false, _) => {
                let low = from.unwrap_or("(select low from span)");
                format!("{READY} and id between {low} and (select high from span) and {}", self.test)
            }
        }
    }

    /// When our next retry is due.
    pub(super) fn next_retry(&self) -> String {
        match self.is_everything {
            true => format!("(select due_at from {}_open where {RETRYING} order by due_at + 0 limit 1)", self.table),
            false => "(select min(next) from soonest)".to_owned(),
        }
    }

    /// `from … limit` for our retries that are due, beginning with the most overdue.
    pub(super) fn due_retries(&self, now: &str, limit: &str) -> String {
        let open = format!("{}_open", self.table);
        if self.is_everything {
            return format!(
                "from {open} where {RETRYING} and due_at + 0 <= {now} order by due_at + 0, id limit {limit}"
            );
        }
        let retries = (self.lookup)(&open, "o", &format!("{RETRYING} and o.topic = s.its and o.due_at <= {now}"));
        format!(
            "from (select its from soonest where next <= {now} order by next limit {limit}) s {retries} limit {limit}"
        )
    }

    /// A table of the topics that have events in `state`. It hops from one to the next through the index `order`.
    fn each_topic(&self, name: &str, state: &str, order: &str) -> String {
        let [start, next] = [state, &format!("{state} and o.topic > t.topic")].map(|it| self.first("topic", it, order));
        format!("{name}(topic) as (select {start} union all select {next} from {name} t where t.topic is not null)")
    }

    fn first(&self, column: &str, test: &str, order: &str) -> String {
        format!("(select {column} from {}_open o where {test} order by {order} limit 1)", self.table)
    }
}
