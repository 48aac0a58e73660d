//! Counts for monitoring. They read what is open and one index of runs, never the history of items or events.

use std::collections::BTreeMap;

use recoup_core::{Result, delivery::State, graph::RunState};

use crate::{EventStatus, Queue, Tx, driver::Record};

impl Tx {
    /// For each destination: how many items are in each open state, and how many are critical for being unknown.
    pub async fn open_item_totals(&mut self) -> Result<Vec<(String, BTreeMap<State, u64>, u64)>> {
        // With a column for each state, the index gives the groups and nothing is sorted.
        let states = || State::ALL.iter().filter(|state| state.is_open());
        let counts: String = states().map(|state| format!(", count(*) filter (where state = '{state}')")).collect();
        let sql = format!(
            "select destination, count(*) filter (where cause = 'unknown'){counts}
            from recoup_open_item group by destination"
        );
        let read = |row: &Record| {
            let by_state = states().zip(2..).map(|(state, column)| Ok((*state, row.int(column)?)));
            Ok((row.text(0)?, by_state.collect::<Result<_>>()?, row.int(1)?))
        };
        self.query(&sql, &[]).await?.iter().map(read).collect()
    }

    /// How many events are open in each status.
    pub async fn open_event_totals(&mut self, queue: Queue) -> Result<Vec<(EventStatus, u64)>> {
        let sql = format!("select status, count(*) from {}_open group by status", queue.table());
        self.query(&sql, &[]).await?.iter().map(|row| Ok((row.parse(0)?, row.int(1)?))).collect()
    }

    /// How many runs each pipeline has in each state.
    pub async fn run_totals(&mut self) -> Result<Vec<(String, RunState, u64)>> {
        let sql = "select pipeline, state || '', count(*) from recoup_run group by pipeline, state || ''";
        self.query(sql, &[]).await?.iter().map(|row| Ok((row.text(0)?, row.parse(1)?, row.int(2)?))).collect()
    }

    /// How many incidents are open.
    pub async fn open_incident_total(&mut self) -> Result<u64> {
        self.query_one("select count(*) from recoup_incident where resolved_at is null", &[]).await?.int(0)
    }
}
