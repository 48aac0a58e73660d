//! Operators' standing orders for a destination.

use jiff::Timestamp;
use recoup_core::Result;

use crate::{Tx, driver::args};

/// What operators have set for one destination.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DestinationOrders {
    /// Nothing is sent or looked up.
    pub paused: bool,
    /// The store may have forgotten sends up to this time.
    pub restored_at: Option<Timestamp>,
}

impl Tx {
    /// The orders in force for a destination.
    pub async fn destination_orders(&mut self, name: &str) -> Result<DestinationOrders> {
        let sql = "select paused, restored_at from recoup_destination where name = $1";
        let Some(row) = self.query_first(sql, &args![name]).await? else { return Ok(DestinationOrders::default()) };
        Ok(DestinationOrders { paused: row.flag(0)?, restored_at: row.maybe_time(1)? })
    }

    /// Pauses or resumes a destination.
    pub async fn set_paused(&mut self, name: &str, paused: bool) -> Result<()> {
        let sql = "insert into recoup_destination (name, paused) values ($1, $2)
            on conflict (name) do update set paused = excluded.paused";
        self.execute(sql, &args![name, paused]).await.map(drop)
    }

    /// Sets or lifts the order to look each item up before sending it.
    pub async fn set_restored_at(&mut self, name: &str, at: Option<Timestamp>) -> Result<()> {
        let sql = "insert into recoup_destination (name, restored_at) values ($1, $2)
            on conflict (name) do update set restored_at = excluded.restored_at";
        self.execute(sql, &args![name, at]).await.map(drop)
    }
}
