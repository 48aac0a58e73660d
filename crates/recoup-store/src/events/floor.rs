//! A row below which no new event is left, or can still appear.
//!
//! While any old snapshot lives, PostgreSQL keeps the index entries of sent events, and a claim would step over all of
//! them. It starts at the floor instead. That is no cursor: it rises only past ids whose writers have all ended, and
//! never past an event that is still untried. It is stored, so a crash or restore takes it back with the events.

use recoup_core::Result;

use super::{Queue, READY};
use crate::{
    Tx,
    driver::{Connection, args},
};

/// The newest event at some moment, and the transactions that were then writing events.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Writers {
    /// The floor at that moment.
    pub floor: i64,
    /// That event's row.
    pub newest: i64,
    transactions: Vec<String>,
}

/// A prepared transaction has lost the name under which it wrote.
const PREPARED: &str = "prepared";

impl Writers {
    /// Whether all of them had ended by the time of `later`, so that no row up to [`Writers::newest`] can still appear.
    pub fn have_ended_by(&self, later: &Self) -> bool {
        !later.transactions.iter().any(|name| name == PREPARED || self.transactions.contains(name))
    }
}

impl Tx {
    /// Who is writing events now. `None` on SQLite, which keeps no dead entries.
    pub async fn event_writers(&mut self, queue: Queue) -> Result<Option<Writers>> {
        let (Some(floor), table) = (self.floor(queue), queue.table()) else { return Ok(None) };
        // A writer has this lock before it draws an id, and until its commit shows.
        let sql = format!(
            "select {floor}, coalesce((select id from {table}_event order by id desc limit 1), 0),
                (select string_agg(case when pid is null then '{PREPARED}' else virtualtransaction end, ' ') from pg_locks
                where relation = '{table}_event'::regclass and mode = 'RowExclusiveLock'
                    and database = (select oid from pg_database where datname = current_database()))"
        );
        let row = self.query_one(&sql, &[]).await?;
        let transactions = row.maybe_text(2)?.unwrap_or_default().split_whitespace().map(str::to_owned).collect();
        Ok(Some(Writers { floor: row.int(0)?, newest: row.int(1)?, transactions }))
    }

    /// How far `floor` can rise, once `ended` have all ended.
    pub async fn highest_floor(&mut self, queue: Queue, floor: i64, ended: &Writers) -> Result<i64> {
        // An event that has failed never becomes new again, but a held one does.
        let sql = format!(
            "select coalesce((select id from {}_open where id between $1 and $2 and status || '' = 'init'
                order by id limit 1), $2 + 1)",
            queue.table()
        );
        self.query_one(&sql, &args![floor, ended.newest]).await?.int(0)
    }

    /// Raises the floor to what [`Tx::highest_floor`] gave, unless it has moved, or a crash has lost the newest event of `ended`.
    pub async fn raise_floor(&mut self, queue: Queue, from: i64, to: i64, ended: &Writers) -> Result<()> {
        let table = queue.table();
        // Rows are added rather than changed, so that a reader meets the live one first.
        let sql = format!(
            "with old as (delete from {table}_floor where id = $1 and exists (select 1 from {table}_event where id = $3) returning id)
            insert into {table}_floor select $2 where exists (select 1 from old) on conflict do nothing"
        );
        self.execute(&sql, &args![from, to, ended.newest]).await.map(drop)
    }

    /// Whether a new event lies below the floor, as one can once a person has reset the ids. It reads every dead entry.
    pub async fn has_event_below_floor(&mut self, queue: Queue) -> Result<bool> {
        let Some(floor) = self.floor(queue) else { return Ok(false) };
        let sql = format!("select id from {}_open where {READY} and id < {floor} order by id limit 1", queue.table());
        Ok(self.query_first(&sql, &[]).await?.is_some())
    }

    /// Takes the floor back to the first row.
    pub async fn drop_floor(&mut self, queue: Queue) -> Result<()> {
        let table = queue.table();
        self.script(&format!("delete from {table}_floor; insert into {table}_floor values (0)")).await.map(drop)
    }

    /// The floor as an expression, where there is one.
    pub(super) fn floor(&self, queue: Queue) -> Option<String> {
        matches!(self.connection, Connection::Postgres(_))
            .then(|| format!("coalesce((select id from {}_floor order by id desc limit 1), 0)", queue.table()))
    }
}
