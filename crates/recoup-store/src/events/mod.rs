//! The outbox and the queue of alerts, which have one shape: `migrations/0001/queue.sql`.

mod append;
mod backlog;
mod claim;
mod floor;
mod list;
mod ours;
mod record;
mod review;

pub use append::{Backend, CommitFailure, Message};
pub use backlog::Backlog;
pub use claim::{Ahead, DueEvent, Window};
pub use floor::Writers;
pub use list::{EventFilter, EventPage, EventRecord, EventStatus};
pub use ours::Topics;
pub use record::{EventFailure, Hold};
use recoup_core::{Error, Result, Value};
use serde::{Deserialize, Serialize};

use crate::{
    Tx,
    driver::{Rows, args},
};

// Each is the condition of a partial index, word for word.
const READY: &str = "status = 'init' and held = 0";
const WAITING: &str = "(status <> 'init' or held = 1)";
const FAILING: &str = "status <> 'init'";
const RETRYING: &str = "status = 'send_fail'";
const CRITICAL: &str = "status = 'critical'";

const LONGEST_HEADERS: usize = 16 * 1024;

/// Which of the two queues.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Queue {
    /// Events for other systems.
    Outbox,
    /// Alerts for people. The topic is the destination's name.
    Alerts,
}

/// An event that the engine publishes.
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

/// An event on its way out.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Event {
    /// Its row, or 0 if it has come straight from a feed.
    pub row: i64,
    /// Its id, the same on every delivery.
    pub id: String,
    /// What routed it.
    pub topic: String,
    /// Events of one key arrive in order.
    pub key: Option<String>,
    /// The bytes that were written.
    pub payload: Vec<u8>,
    /// A JSON object of further headers, which [`Event::own_headers`] reads.
    pub headers: Option<String>,
}

impl Queue {
    pub(crate) fn table(self) -> &'static str {
        match self {
            Self::Outbox => "recoup_outbox",
            Self::Alerts => "recoup_alert",
        }
    }
}

impl Event {
    /// The payload, if it is UTF-8.
    pub fn text(&self) -> Option<&str> {
        str::from_utf8(&self.payload).ok()
    }

    /// The names and values in `headers`, without those that are null.
    ///
    /// # Errors
    /// If they are not a flat JSON object of up to 16 KiB. The relay gives no such event to a handler.
    pub fn own_headers(&self) -> Result<Vec<(String, String)>> {
        let read = |json: &str| {
            if json.len() > LONGEST_HEADERS {
                return Err(Error::invalid(format!("longer than the limit of {LONGEST_HEADERS} bytes")));
            }
            let Value::Map(own) = Value::from_json(json)? else { return Err(Error::invalid("must be a JSON object")) };
            let given = own.iter().filter(|(_, value)| !value.is_null());
            let pairs = given.map(|(name, value)| match value {
                Value::List(_) | Value::Map(_) => {
                    Err(Error::invalid(format!("{name:?}: must be text, a number or a bool")))
                }
                _ => Ok((name.to_string(), value.to_string())),
            });
            pairs.collect()
        };
        self.headers.as_deref().map_or(Ok(Vec::new()), read).map_err(|error| error.context("the event's `headers`"))
    }
}

impl Tx {
    /// Appends events, in order.
    pub async fn add_events(&mut self, queue: Queue, events: &[NewEvent]) -> Result<()> {
        let (rows, sql) = insert_events(queue, events);
        self.with_rows(&rows, &sql).await.map(drop)
    }
}

pub(crate) fn insert_events(queue: Queue, events: &[NewEvent]) -> (Rows<'_>, String) {
    let columns = "topic, partition_key, payload, run_id";
    let rows = events.iter().map(|event| args![&event.topic, event.key.as_ref(), &event.payload, event.run.as_ref()]);
    (Rows::new(columns, rows), format!("insert into {}_event ({columns}) select * from v", queue.table()))
}

/// The stretches of consecutive ids, in order. A backlog is then read and deleted with one index descent.
fn stretches(rows: &[i64]) -> Rows<'static> {
    let mut rows = rows.to_vec();
    rows.sort_unstable();
    let stretches = rows.chunk_by(|row, next| row + 1 == *next);
    Rows::new("low, high", stretches.map(|stretch| args![stretch[0], stretch[stretch.len() - 1]]))
}
