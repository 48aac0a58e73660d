//! Finding and counting items.

use std::collections::BTreeMap;

use futures_util::TryStreamExt;
use jiff::Timestamp;
use recoup_core::{
    Decimal, Result,
    delivery::{Cause, State},
};
use serde::Serialize;

use super::{
    ITEM_COLUMN_COUNT, Item, STATE, item_columns, read_item,
    selection::{Part, Selection},
};
use crate::{
    TaskId, Tx,
    driver::{Planner, Record, Rows, args},
};

/// Which items. Every condition that is set must hold.
#[derive(Debug, Clone, Default)]
pub struct ItemFilter {
    /// With any of these ids.
    pub ids: Vec<i64>,
    /// With this key.
    pub key: Option<String>,
    /// For this destination.
    pub destination: Option<String>,
    /// That this run waits or waited for.
    pub run: Option<String>,
    /// That this task of `run` waits or waited for.
    pub task: Option<String>,
    /// In any of these states.
    pub states: Vec<State>,
    /// Critical for this cause.
    pub cause: Option<Cause>,
    /// In any open state.
    pub open: bool,
    /// With this text in its key or idempotency key, in either case. `*` stands for any text.
    pub search: Option<String>,
    /// After this id, to fetch the next page.
    pub after: Option<i64>,
    /// Before this id, to fetch the next page of `newest_first`.
    pub before: Option<i64>,
    /// By falling id.
    pub newest_first: bool,
    /// At most so many.
    pub limit: Option<usize>,
}

/// A number of items, and their money.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Sum {
    /// How many.
    pub count: u64,
    /// The sum of the amounts that they have.
    pub amount: Decimal,
}

/// Items by state.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ItemSums {
    /// All of them.
    pub by_state: BTreeMap<State, Sum>,
    /// Those among them that another run or system had made first.
    pub linked: Sum,
}

/// What keeps a task settling.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OpenItems {
    /// Nothing.
    None,
    /// Items that move on by themselves.
    Moving,
    /// Only items that are critical or whose destination is paused.
    Stuck,
}

impl Sum {
    /// The same, with its amount [`as_money`](recoup_core::as_money).
    #[must_use]
    pub fn as_money(self, scale: Option<u32>) -> Self {
        Self { amount: recoup_core::as_money(self.amount, scale), ..self }
    }

    /// Counts in `count` more items with this sum.
    pub fn add(&mut self, count: u64, amount: Decimal) {
        self.count += count;
        self.amount = self.amount.saturating_add(amount);
    }
}

impl Tx {
    /// The items that match, by id.
    pub async fn items(&mut self, wanted: &ItemFilter) -> Result<Vec<Item>> {
        let (mut items, limit) = (Vec::new(), wanted.limit.unwrap_or(usize::MAX));
        for part in self.parts(wanted).await? {
            let Selection { from, mut filter, order, .. } = Selection::new(self.dialect(), wanted, &part);
            let (columns, limit) = (item_columns(), filter.bind(limit));
            // A planner that sees the limit may expect too few matches to reach it, and then read and sort them all.
            // For items that are named, that is the right plan.
            let limit = if wanted.key.is_none() && wanted.ids.is_empty() { format!("(select {limit})") } else { limit };
            let sql = format!("select {columns} from {from} where {} order by {order} limit {limit}", filter.sql());
            for row in self.query(&sql, &filter.args).await? {
                items.push(read_item(&row)?);
            }
        }
        items.sort_by_key(|item| if wanted.newest_first { -item.id } else { item.id });
        items.truncate(limit);
        Ok(items)
    }

    /// The id that [`Tx::items`] reaches after looking at about `rows` items, matching or not. None if there are fewer.
    ///
    /// With it as a bound, a filter that few items meet costs no more than so many rows.
    pub async fn item_horizon(&mut self, wanted: &ItemFilter, rows: usize) -> Result<Option<i64>> {
        let mut ids = Vec::new();
        for part in self.parts(wanted).await? {
            let Selection { from, mut filter, id, order } = Selection::candidates(wanted, &part);
            let rows = filter.bind(rows);
            let sql = format!("select {id} from {from} where {} order by {order} limit 1 offset {rows}", filter.sql());
            ids.extend(self.query_first(&sql, &filter.args).await?.map(|row| row.int::<i64>(0)).transpose()?);
        }
        Ok(if wanted.newest_first { ids.into_iter().max() } else { ids.into_iter().min() })
    }

    /// The items of a destination that have these keys, each with its body's digest.
    pub async fn items_by_key(&mut self, destination: &str, keys: &[&str]) -> Result<Vec<(Item, Option<String>)>> {
        let item =
            (self.dialect().lookup)("recoup_item", "i", "i.destination = v.destination and i.item_key = v.item_key");
        let sql =
            format!("select {}, i.digest from v {item} left join recoup_open_item o on o.id = i.id", item_columns());
        let rows = Rows::new("destination, item_key", keys.iter().map(|key| args![destination, *key]));
        let read = |row: &Record| Ok((read_item(row)?, row.maybe_text(ITEM_COLUMN_COUNT)?));
        self.with_rows(&rows, &sql).await?.iter().map(read).collect()
    }

    /// The counts and amounts of the items that match.
    pub async fn item_sums(&mut self, wanted: &ItemFilter) -> Result<ItemSums> {
        let mut sums = ItemSums::default();
        let take = |part: &Part, (_, state), count, amount| {
            sums.by_state.entry(state).or_default().add(count, amount);
            if let Part::Linked { .. } = part {
                sums.linked.add(count, amount);
            }
        };
        self.each_item_group(wanted, take).await?;
        Ok(sums)
    }

    /// The counts and amounts, by destination and state, of the items that match. No limit applies, so bound the ids.
    pub async fn item_census(&mut self, wanted: &ItemFilter) -> Result<BTreeMap<(String, State), Sum>> {
        self.use_planner(Planner::Ours).await?;
        let mut sums = BTreeMap::<_, Sum>::new();
        self.each_item_group(wanted, |_, group, count, amount| sums.entry(group).or_default().add(count, amount))
            .await?;
        Ok(sums)
    }

    async fn each_item_group(
        &mut self,
        wanted: &ItemFilter,
        mut take: impl FnMut(&Part, (String, State), u64, Decimal),
    ) -> Result<()> {
        for part in self.parts(wanted).await? {
            let Selection { from, filter, .. } = Selection::new(self.dialect(), wanted, &part);
            // Amounts are summed here, because SQLite would sum them as floats.
            let sql = format!(
                "select {STATE}, i.amount, count(*), i.destination from {from} where {} group by 1, 2, 4",
                filter.sql()
            );
            let mut groups = self.stream(&sql, &filter.args);
            while let Some(row) = groups.try_next().await? {
                let count: u64 = row.int(2)?;
                let amount = row.maybe_parse::<Decimal>(1)?.unwrap_or_default().saturating_mul(count.into());
                take(&part, (row.text(3)?, row.parse(0)?), count, amount);
            }
        }
        Ok(())
    }

    /// A task's open items by state: how many, and when the first is due.
    pub async fn open_item_counts(&mut self, id: TaskId<'_>) -> Result<Vec<(State, u64, Option<Timestamp>)>> {
        let open = self.of_task("recoup_open_item", "true");
        let sql = format!(
            "select t.state, count(*), min(case when t.seat is null then t.due_at end) {open} group by t.state"
        );
        let rows = self.query(&sql, &args![id.run, id.task]).await?;
        rows.iter().map(|row| Ok((row.parse(0)?, row.int(1)?, row.maybe_time(2)?))).collect()
    }

    /// What keeps a task settling. It stops at the first item that tells.
    pub async fn open_items(&mut self, id: TaskId<'_>) -> Result<OpenItems> {
        let open = self.of_task("recoup_open_item", "true");
        let sql = format!(
            "select (select t.id {open} limit 1), (select t.id {open} and t.state <> 'critical'
                and (t.seat is not null or t.destination not in (select name from recoup_destination where paused = 1))
                limit 1)"
        );
        let row = self.query_one(&sql, &args![id.run, id.task]).await?;
        Ok(match (row.maybe_int(0)?, row.maybe_int(1)?) {
            (None, _) => OpenItems::None,
            (_, Some(_)) => OpenItems::Moving,
            (_, None) => OpenItems::Stuck,
        })
    }

    /// Whether a task has an item that is open or withdrawn. One statement asks, so a revival cannot fall in between.
    pub async fn owes_items(&mut self, id: TaskId<'_>) -> Result<bool> {
        let (open, withdrawn) =
            (self.of_task("recoup_open_item", "true"), self.of_task("recoup_item", "t.closed_as = 'withdrawn'"));
        let sql = format!("select coalesce((select t.id {open} limit 1), (select t.id {withdrawn} limit 1))");
        Ok(self.query_one(&sql, &args![id.run, id.task]).await?.maybe_int(0)?.is_some())
    }

    /// Whether a destination has a critical item.
    pub async fn has_critical_items(&mut self, destination: &str) -> Result<bool> {
        let sql =
            "select 1 from recoup_open_item where destination = $1 and due_at is null and state = 'critical' limit 1";
        Ok(self.query_first(sql, &args![destination]).await?.is_some())
    }

    /// The destinations that have open items or submissions.
    pub async fn busy_destinations(&mut self) -> Result<Vec<String>> {
        let names = |table: &str| {
            format!(
                "{table}_names(name) as (select (select destination from {table} order by 1 limit 1) union all
                select (select destination from {table} where destination > name order by 1 limit 1)
                from {table}_names where name is not null)"
            )
        };
        let sql = format!(
            "with recursive {}, {} select name from recoup_open_item_names where name is not null
            union select name from recoup_submit_names where name is not null",
            names("recoup_open_item"),
            names("recoup_submit")
        );
        self.query(&sql, &[]).await?.iter().map(|row| row.text(0)).collect()
    }
}
