//! A destination's line of open items, in the order in which they fall due. A claimed item keeps its place.

use jiff::Timestamp;
use recoup_core::Result;

use super::{ITEM_COLUMN_COUNT, Item, item_columns, read_item};
use crate::{Tx, driver::args};

/// A place in the line. Reads start from one, since PostgreSQL keeps the entries of closed items at the front for as
/// long as any older transaction is open.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// When the item is due.
    pub due: Timestamp,
    /// Its id.
    pub id: i64,
}

impl Place {
    /// Before every item.
    pub const FRONT: Self = Self { due: Timestamp::MIN, id: 0 };
}

/// Which of the due items to read.
#[derive(Debug, Clone, Copy)]
pub struct Wanted {
    /// None before this place.
    pub from: Place,
    /// At most so many.
    pub limit: usize,
    /// Only those that were never sent.
    pub untried: bool,
    /// Lock them, and pass over those that another node is claiming.
    pub locked: bool,
}

impl Tx {
    /// The first item from a place on, claimed or not, and whether there are submissions.
    ///
    /// It passes over what the seat `own` has claimed.
    pub async fn first_in_line(
        &mut self,
        destination: &str,
        from: Place,
        own: Option<u32>,
    ) -> Result<(Option<Place>, bool)> {
        let sql =
            "select head.due_at, head.id, (select id from recoup_submit where destination = $1 order by id limit 1)
            from (select 1) one left join (select due_at, id from recoup_open_item
                where destination = $1 and (due_at, id) >= ($2, $3) and coalesce(seat <> $4, true)
                order by due_at, id limit 1) head on true";
        let row = self.query_one(sql, &args![destination, from.due, from.id, own]).await?;
        let first = row.maybe_time(0)?.zip(row.maybe_int(1)?).map(|(due, id)| Place { due, id });
        Ok((first, row.maybe_int(2)?.is_some()))
    }

    /// Whether a destination has a submission, or an item that needs no person.
    pub async fn has_moving_items(&mut self, destination: &str) -> Result<bool> {
        Ok(self.first_in_line(destination, Place::FRONT, None).await? != (None, false))
    }

    /// Unclaimed items that are due, longest overdue first, and the time of a restore if one is on record.
    ///
    /// A paused destination has none.
    pub async fn due_items(
        &mut self,
        destination: &str,
        Wanted { from, limit, untried, locked }: Wanted,
        now: Timestamp,
    ) -> Result<(Vec<Item>, Option<Timestamp>)> {
        let sql = format!(
            "select {}, (select restored_at from recoup_destination where name = $1)
            from (select * from recoup_open_item
                where destination = $1 and (due_at, id) >= ($4, $5) and due_at <= $2 and seat is null {}
                and not exists (select 1 from recoup_destination where name = $1 and paused = 1)
                order by due_at, id limit $3 {}) o
            cross join recoup_item i where i.id = o.id",
            item_columns(),
            if untried { "and state = 'pending'" } else { "" },
            if locked { self.dialect().skip_locked } else { "" }
        );
        let rows = self.query(&sql, &args![destination, now, limit, from.due, from.id]).await?;
        let restored_at = rows.first().map(|row| row.maybe_time(ITEM_COLUMN_COUNT)).transpose()?.flatten();
        Ok((rows.iter().map(read_item).collect::<Result<_>>()?, restored_at))
    }

    /// The seats that have claimed any of the first `among` items from a place on.
    pub async fn busy_seats(&mut self, destination: &str, from: Place, among: usize) -> Result<Vec<u32>> {
        let sql = "select distinct seat from (select seat from recoup_open_item
            where destination = $1 and (due_at, id) >= ($3, $4) order by due_at, id limit $2) front
            where seat is not null";
        self.query(sql, &args![destination, among, from.due, from.id]).await?.iter().map(|row| row.int(0)).collect()
    }

    /// The items that a seat has claimed, and recorded no outcome for. It reads the whole line.
    pub async fn begun_items(&mut self, destination: &str, seat: u32) -> Result<Vec<Item>> {
        let sql = format!(
            "select {} from recoup_open_item o cross join recoup_item i
            where o.destination = $1 and o.due_at is not null and o.seat = $2 and i.id = o.id",
            item_columns()
        );
        self.query(&sql, &args![destination, seat]).await?.iter().map(read_item).collect()
    }
}
