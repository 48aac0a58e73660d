//! Items: outside effects, such as payments, from staging to their last attempt.

mod admit;
mod line;
mod list;
mod open;
mod release;
mod selection;

pub use admit::Submission;
use jiff::Timestamp;
pub use line::{Place, Wanted};
pub use list::{ItemFilter, ItemSums, OpenItems, Sum};
pub use open::Attempt;
use recoup_core::{Decimal, Result, Value, delivery::Delivery};
pub use release::{KeyRule, KnownKey, Release};
use serde::{Deserialize, Serialize};

use crate::{Tx, driver::Record};

const STATE: &str = "coalesce(o.state, i.closed_as, 'delivered')";

/// No JSON starts with this. A pruned body does, and goes on with the digest of the amended body, if there was one.
pub(crate) const PRUNED: &str = "#";

/// An item that is not in the store yet.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewItem {
    /// Its place among the items that are added together, from 1. Numbers may be left out.
    pub number: u64,
    /// Unique for its destination, across all runs.
    pub key: String,
    /// Of the body. It outlives the body.
    pub digest: String,
    /// What the provider knows it by.
    pub idempotency_key: String,
    /// JSON.
    pub body: String,
    /// The row that it came from, in the stored form of values.
    pub row: String,
    /// The money that it moves.
    pub amount: Option<Decimal>,
}

/// A stored item.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Item {
    /// Its number.
    pub id: i64,
    /// Where it goes.
    pub destination: String,
    /// Unique for its destination, across all runs.
    pub key: String,
    /// What the provider knows it by.
    pub idempotency_key: String,
    /// JSON, unless it [is pruned](Item::is_pruned).
    pub body: String,
    /// The row that it came from, in the stored form of values.
    pub row: String,
    /// The money that it moves.
    pub amount: Option<Decimal>,
    /// The release that it belongs to, unless it was submitted or imported.
    pub release: Option<i64>,
    /// The topic on which its submitter hears the outcome.
    pub outcome_topic: Option<String>,
    /// When it was released.
    pub created_at: Timestamp,
    /// Its state under the delivery rules.
    pub delivery: Delivery,
    /// Rises with each change of an open item.
    pub version: i64,
    /// Whether its run was cancelled.
    pub withdraw: bool,
    /// What last went wrong.
    pub last_error: Option<String>,
    /// The reply that settled it, kept while its hook is outstanding.
    pub response: Option<String>,
}

impl Item {
    /// Whether its body, row and history are gone. Only a closed item's can be.
    pub fn is_pruned(&self) -> bool {
        self.body.starts_with(PRUNED)
    }

    /// Its body, or null if that is pruned.
    pub fn read_body(&self) -> Result<Value> {
        if self.is_pruned() { Ok(Value::Null) } else { Value::from_json(&self.body) }
    }
}

impl NewItem {
    /// Whether it has the body that a stored item was made with or amended to. An imported key stands for any.
    pub fn repeats(&self, digest: Option<&str>, body: &str) -> bool {
        digest.is_none_or(|digest| digest == self.digest)
            || body == self.body
            || body.strip_prefix(PRUNED) == Some(&self.digest)
    }
}

impl Tx {
    /// `from … where …` for the rows `t` of `table` that meet `condition` and that the task `$1`, `$2` waits for.
    fn of_task(&self, table: &str, condition: &str) -> String {
        let rows =
            (self.dialect().lookup)(table, "t", &format!("t.id between r.first_id and r.last_id and {condition}"));
        format!("from recoup_item_range r {rows} where r.run_id = $1 and r.task = $2")
    }
}

/// The columns that [`read_item`] takes, from `recoup_item i` and `recoup_open_item o`.
fn item_columns() -> String {
    format!(
        "i.id, i.destination, i.item_key, i.idempotency_key, i.body, i.row_values, i.amount, i.release_id,
        i.outcome_topic, i.created_at, {STATE}, case when o.seat is null then o.due_at end, o.progress, o.version,
        o.withdraw, o.last_error, o.response"
    )
}

const ITEM_COLUMN_COUNT: usize = 17;

fn read_item(row: &Record) -> Result<Item> {
    let mut delivery: Delivery = row.json(12)?;
    (delivery.state, delivery.due) = (row.parse(10)?, row.maybe_time(11)?);
    Ok(Item {
        id: row.int(0)?,
        destination: row.text(1)?,
        key: row.text(2)?,
        idempotency_key: row.text(3)?,
        body: row.text(4)?,
        row: row.text(5)?,
        amount: row.maybe_parse(6)?,
        release: row.maybe_int(7)?,
        outcome_topic: row.maybe_text(8)?,
        created_at: row.time(9)?,
        delivery,
        version: row.maybe_int(13)?.unwrap_or(0),
        withdraw: row.flag(14)?,
        last_error: row.maybe_text(15)?,
        response: row.maybe_text(16)?,
    })
}
