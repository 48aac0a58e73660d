//! What is kept of a destination: operators' standing orders, its gates, and the unit of its amounts.

use std::collections::HashMap;

use jiff::Timestamp;
use recoup_core::{Result, gate::GateState};

use crate::{Tx, driver::args, to_json};

/// What operators have set for one destination.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DestinationOrders {
    /// Nothing is sent or looked up.
    pub paused: bool,
    /// The store may have forgotten sends up to this time.
    pub restored_at: Option<Timestamp>,
}

/// The decimal places of the destinations whose amounts are in minor units.
#[derive(Debug, Clone, Default)]
pub struct Scales(HashMap<String, u32>);

impl Scales {
    /// An item's amount as people write it, or zero.
    pub fn money_of(&self, item: &crate::Item) -> recoup_core::Decimal {
        recoup_core::as_money(item.amount.unwrap_or_default(), self.of([&item.destination]))
    }

    /// The decimal places of a sum over these destinations, if all have the same.
    pub fn of(&self, destinations: impl IntoIterator<Item = impl AsRef<str>>) -> Option<u32> {
        let scales = destinations.into_iter().map(|name| self.0.get(name.as_ref()).copied());
        scales.reduce(|one, other| one.filter(|_| one == other))?
    }
}

impl Tx {
    /// The unit of each destination's amounts.
    pub async fn scales(&mut self) -> Result<Scales> {
        let rows = self.query("select name, scale from recoup_destination where scale >= 0 order by name", &[]).await?;
        rows.iter().map(|row| Ok((row.text(0)?, row.int(1)?))).collect::<Result<_>>().map(Scales)
    }

    /// Notes the unit of amounts that were released. Once two disagree, the destination has none.
    pub async fn note_scale(&mut self, name: &str, scale: u32) -> Result<()> {
        let sql = "insert into recoup_destination as d (name, scale) values ($1, $2) on conflict (name) do update
            set scale = case when coalesce(d.scale, excluded.scale) = excluded.scale then excluded.scale else -1 end";
        self.execute(sql, &args![name, scale]).await.map(drop)
    }

    /// The orders in force for a destination.
    pub async fn destination_orders(&mut self, name: &str) -> Result<DestinationOrders> {
        let sql = "select paused, restored_at from recoup_destination where name = $1";
        let Some(row) = self.query_first(sql, &args![name]).await? else { return Ok(DestinationOrders::default()) };
        Ok(DestinationOrders { paused: row.flag(0)?, restored_at: row.maybe_time(1)? })
    }

    /// The rate and the breaker of a lane, as last stored.
    pub async fn gate(&mut self, lane: &str) -> Result<GateState> {
        let found = self.query_first("select state from recoup_gate where name = $1", &args![lane]).await?;
        found.map_or_else(|| Ok(GateState::default()), |row| row.json(0))
    }

    /// The same, and nobody else changes it until the transaction ends.
    pub async fn lock_gate(&mut self, lane: &str) -> Result<GateState> {
        let lock = format!("select state from recoup_gate where name = $1 {}", self.dialect().for_update);
        if let Some(row) = self.query_first(&lock, &args![lane]).await? {
            return row.json(0);
        }
        self.execute("insert into recoup_gate (name) values ($1) on conflict do nothing", &args![lane]).await?;
        self.query_one(&lock, &args![lane]).await?.json(0)
    }

    /// Stores the rate and the breaker of a lane.
    pub async fn save_gate(&mut self, lane: &str, state: &GateState) -> Result<()> {
        let sql = "insert into recoup_gate values ($1, $2) on conflict (name) do update set state = excluded.state";
        self.execute(sql, &args![lane, to_json(state)]).await.map(drop)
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
