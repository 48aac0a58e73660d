//! From an [`ItemFilter`] to SQL that reads items in the order of an index, so that a page costs no more than its rows.

use recoup_core::{
    Result,
    delivery::{Cause, State},
};

use super::{ItemFilter, STATE};
use crate::{
    Tx,
    driver::{Dialect, Filter},
};

/// Items that one statement can read in order. No item is in two parts of a filter.
pub(super) enum Part {
    All,
    /// The open items of one destination that are not due, as critical ones never are.
    NotDue(String),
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
    /// The column of the item's id that the index has.
    pub id: &'static str,
    pub order: String,
}

impl Tx {
    pub(super) async fn parts(&mut self, wanted: &ItemFilter) -> Result<Vec<Part>> {
        if wanted.run.is_none() {
            if wanted.states != [State::Critical] || wanted.key.is_some() || !wanted.ids.is_empty() {
                return Ok(vec![Part::All]);
            }
            let mut names = self.busy_destinations().await?;
            names.retain(|name| wanted.destination.as_ref().is_none_or(|wanted| wanted == name));
            return Ok(names.into_iter().map(Part::NotDue).collect());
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
    /// The items that match, as `i` and `o`.
    pub(super) fn new(dialect: &Dialect, wanted: &'a ItemFilter, part: &Part) -> Self {
        let Self { mut from, mut filter, id, order } = Self::candidates(wanted, part);
        match part {
            Part::Linked { own } => {
                from += &format!(" {}", joins(dialect, wanted, "r.first_id"));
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
                filter.and_some("i.item_key =", wanted.key.as_ref());
            }
            _ if only_open(wanted) => {
                from += &format!(" {}", (dialect.lookup)("recoup_item", "i", "i.id = o.id"));
                filter.and_some("i.item_key =", wanted.key.as_ref());
            }
            _ => from += " left join recoup_open_item o on o.id = i.id",
        }
        // No index may serve this: it would not give the items in order.
        filter.and_some("i.destination || '' =", wanted.destination.as_ref());
        filter.and_any(STATE, wanted.states.iter().map(|state| state.as_str()));
        filter.and_some("o.cause =", wanted.cause.map(Cause::as_str));
        if let Some(text) = &wanted.search {
            let (matches, translate) = dialect.matches;
            let pattern = filter.bind(translate(&format!("*{}*", text.replace('\0', "␀"))));
            let has = |column| format!("lower({column}) {matches} lower({pattern})");
            filter.and(format!("({} or {})", has("i.item_key"), has("i.idempotency_key")));
        }
        Self { from, filter, id, order }
    }

    /// The rows that an index leads to. Each must be looked at to tell whether it matches.
    pub(super) fn candidates(wanted: &'a ItemFilter, part: &Part) -> Self {
        let mut filter = Filter::default();
        let (from, id) = match part {
            Part::Linked { .. } => ("recoup_item_range r", "r.first_id"),
            // Open items are found without reading closed ones.
            _ if only_open(wanted) => ("recoup_open_item o", "o.id"),
            _ => ("recoup_item i", "i.id"),
        };
        let direction = if wanted.newest_first { "desc" } else { "asc" };
        let (mut order, mut after, mut before) = (format!("{id} {direction}"), wanted.after, wanted.before);
        match part {
            Part::All => {}
            Part::NotDue(destination) => {
                filter.and_some("o.due_at is null and o.destination =", Some(destination.clone()));
                order = format!("o.due_at {direction}, {order}");
            }
            Part::Own(first, last) => {
                // Given two bounds on one side, SQLite may start from the wider.
                after = after.max(Some(first - 1));
                before = Some(before.unwrap_or(i64::MAX).min(last + 1));
            }
            Part::Linked { .. } => {
                filter.and("r.linked = 1");
                ranges_of(wanted, &mut filter);
            }
        }
        if id == "i.id" {
            filter.and_some("i.item_key =", wanted.key.as_ref());
            if let ([state], None) = (&wanted.states[..], &wanted.key) {
                filter.and_some("i.closed_as =", (*state != State::Delivered).then_some(state.as_str()));
            }
        }
        filter.and_any(id, wanted.ids.iter().copied());
        filter.and_some(&format!("{id} >"), after);
        filter.and_some(&format!("{id} <"), before);
        Self { from: from.to_owned(), filter, id, order }
    }
}

fn only_open(wanted: &ItemFilter) -> bool {
    wanted.open
        || wanted.cause.is_some()
        || (!wanted.states.is_empty() && wanted.states.iter().all(|state| state.is_open()))
}

/// Joins `i` and `o` for the item with this id.
fn joins(dialect: &Dialect, wanted: &ItemFilter, id: &str) -> String {
    let item = (dialect.lookup)("recoup_item", "i", &format!("i.id = {id}"));
    match only_open(wanted) {
        true => format!("{} {item}", (dialect.lookup)("recoup_open_item", "o", &format!("o.id = {id}"))),
        false => format!("{item} left join recoup_open_item o on o.id = i.id"),
    }
}

fn ranges_of<'a>(wanted: &'a ItemFilter, filter: &mut Filter<'a>) {
    filter.and_some("r.run_id =", wanted.run.as_ref());
    filter.and_some("r.task =", wanted.task.as_ref());
}
