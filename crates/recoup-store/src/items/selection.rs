//! From an [`ItemFilter`] to SQL that reads items in the order of an index, so that a page costs no more than its rows.

use recoup_core::{Result, delivery::Cause};

use super::{ItemFilter, STATE};
use crate::{
    Tx,
    driver::{Dialect, Filter},
};

/// Items that one statement can read in order. No item is in two parts of a filter.
pub(super) enum Part {
    All,
    /// The first and last id of one release.
    Own(i64, i64),
    /// Those that the run or task links to, outside its own releases.
    Linked {
        own: Vec<(i64, i64)>,
    },
}

/// The clauses that select one [`Part`].
pub(super) struct Selection<'a> {
    pub from: String,
    pub filter: Filter<'a>,
    pub order: &'static str,
}

impl Tx {
    pub(super) async fn parts(&mut self, wanted: &ItemFilter) -> Result<Vec<Part>> {
        if wanted.run.is_none() {
            return Ok(vec![Part::All]);
        }
        let mut filter = Filter::default();
        ranges_of(wanted, &mut filter);
        let sql = format!("select first_id, last_id from recoup_item_range r where {} and linked = 0", filter.sql());
        let rows = self.query(&sql, &filter.args).await?;
        let own: Vec<_> = rows.iter().map(|row| Ok((row.int(0)?, row.int(1)?))).collect::<Result<_>>()?;
        let mut parts: Vec<_> = own.iter().map(|(first, last)| Part::Own(*first, *last)).collect();
        parts.push(Part::Linked { own });
        Ok(parts)
    }
}

impl<'a> Selection<'a> {
    pub(super) fn new(dialect: &Dialect, wanted: &'a ItemFilter, part: &Part) -> Self {
        let mut filter = Filter::default();
        let only_open = wanted.open
            || wanted.cause.is_some()
            || (!wanted.states.is_empty() && wanted.states.iter().all(|state| state.is_open()));
        // Open items are found without reading closed ones.
        let (tables, id) = if only_open {
            (format!("recoup_open_item o {}", (dialect.lookup)("recoup_item", "i", "i.id = o.id")), "o.id")
        } else {
            ("recoup_item i left join recoup_open_item o on o.id = i.id".to_owned(), "i.id")
        };
        let (mut from, mut order, mut after) = (tables.clone(), id, wanted.after);
        match part {
            Part::All => {}
            Part::Own(first, last) => {
                // Given two lower bounds, SQLite may start from the lesser.
                after = after.max(Some(first - 1));
                filter.and_some(&format!("{id} <="), Some(*last));
            }
            Part::Linked { own } => {
                (from, order) = (format!("recoup_item_range r cross join {tables}"), "r.first_id");
                filter.and(format!("r.linked = 1 and {id} = r.first_id"));
                ranges_of(wanted, &mut filter);
                if wanted.task.is_none() {
                    filter.and(
                        "r.task = (select min(twin.task) from recoup_item_range twin
                        where twin.run_id = r.run_id and twin.linked = 1 and twin.first_id = r.first_id)",
                    );
                }
                for (first, last) in own {
                    let outside = format!("r.first_id not between {} and {}", filter.bind(*first), filter.bind(*last));
                    filter.and(outside);
                }
            }
        }
        filter.and_any(id, wanted.ids.iter().copied());
        filter.and_some(&format!("{order} >"), after);
        filter.and_some("i.item_key =", wanted.key.as_ref());
        // No index may serve this: it would not give the items in order.
        filter.and_some("i.destination || '' =", wanted.destination.as_ref());
        filter.and_any(STATE, wanted.states.iter().map(|state| state.as_str()));
        filter.and_some("o.cause =", wanted.cause.map(Cause::as_str));
        Self { from, filter, order }
    }
}

fn ranges_of<'a>(wanted: &'a ItemFilter, filter: &mut Filter<'a>) {
    filter.and_some("r.run_id =", wanted.run.as_ref());
    filter.and_some("r.task =", wanted.task.as_ref());
}
