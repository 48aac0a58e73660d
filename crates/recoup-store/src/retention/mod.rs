//! Pruning. Each operation looks at one page of rows in the order of an index, so its cost does not grow with history.

mod history;
mod items;
mod runs;

pub use history::History;
pub use items::OldItem;
use jiff::Timestamp;
use recoup_core::Result;
pub use runs::{Ended, Kept};

use crate::{Tx, driver::args};

/// How many rows one step looks at. The cost test's store is too small for the real bound.
const PAGE: usize = if cfg!(test) { 8 } else { 500 };

/// What one step has done.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Swept {
    /// How many rows it removed.
    pub count: u64,
    /// Where the next step goes on, unless there is nothing more to look at.
    pub next: Option<i64>,
}

/// How far pruning has come in one table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Horizon {
    /// No later row is pruned.
    pub last_id: i64,
    /// Nothing that ended at this time or later is pruned.
    pub before: Timestamp,
}

impl Tx {
    /// How far this history is pruned, if any of it is.
    pub async fn horizon(&mut self, history: History) -> Result<Option<Horizon>> {
        self.horizon_of(history.table()).await
    }

    async fn horizon_of(&mut self, table: &str) -> Result<Option<Horizon>> {
        let row =
            self.query_first("select last_id, ended_before from recoup_pruned where name = $1", &args![table]).await?;
        row.map(|row| Ok(Horizon { last_id: row.int(0)?, before: row.time(1)? })).transpose()
    }

    async fn move_horizon(&mut self, table: &str, last_id: i64, before: Timestamp) -> Result<()> {
        let sql = "insert into recoup_pruned as p values ($1, $2, $3) on conflict (name) do update set
            last_id = case when p.last_id > $2 then p.last_id else $2 end,
            ended_before = case when p.ended_before > $3 then p.ended_before else $3 end";
        self.execute(sql, &args![table, last_id, before]).await.map(drop)
    }
}
