//! Recording claims, and what becomes of open items. Each change compares and swaps on the item's version.

use std::collections::HashSet;

use jiff::Timestamp;
use recoup_core::{Result, delivery::State};
use serde::Serialize;

use super::Item;
use crate::{
    NewEvent, Queue, TaskId, Tx,
    driver::{Arg, Record, Rows, args},
    events::insert_events,
    to_json,
};

/// One line of an item's history.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Attempt {
    /// The item's id.
    #[serde(skip)]
    pub item: i64,
    /// When it began.
    pub at: Timestamp,
    /// `send`, `lookup`, `hook`, or an operator's command.
    pub action: String,
    /// What it came to.
    pub outcome: String,
    /// The reply, the error, or the operator's reason.
    pub reply: String,
}

impl Tx {
    /// Stores the items that nobody has changed since they were read, and gives their ids.
    pub async fn save_items(&mut self, items: &[&Item]) -> Result<HashSet<i64>> {
        self.save_items_with(items, (&[], 0), &[], &[]).await
    }

    /// As [`Tx::save_items`]. In the same round trip it claims the `begun` items for a seat, on the same condition, and
    /// adds history and events, whichever items are stored.
    pub async fn save_items_with(
        &mut self,
        items: &[&Item],
        (begun, seat): (&[&Item], u32),
        attempts: &[&Attempt],
        events: &[NewEvent],
    ) -> Result<HashSet<i64>> {
        let (open, closed): (Vec<&Item>, Vec<_>) = items.iter().partition(|item| item.delivery.state.is_open());
        let rows = open.iter().map(|item| {
            let delivery = &item.delivery;
            args![
                item.id,
                item.version,
                delivery.state.as_str(),
                delivery.due,
                delivery.cause.map(|cause| cause.as_str()),
                to_json(delivery),
                Arg::note(item.last_error.as_deref()),
                item.response.as_ref()
            ]
        });
        let update =
            "update recoup_open_item set version = version + 1, state = v.state, due_at = v.due_at, seat = null,
                cause = v.cause, progress = v.progress, last_error = v.last_error, response = v.response
            from v where id = v.item and version = v.seen returning id";
        let names = "item, seen, state, due_at, cause, progress, last_error, response";
        let update = (Rows::new(names, rows), update);
        let delete = "delete from recoup_open_item where (id, version) in (select item, seen from v) returning id";
        let rows = Rows::new("item, seen", closed.iter().map(|item| args![item.id, item.version]));
        let claims = begun.iter().map(|it| args![it.id, it.version, it.delivery.state.as_str(), to_json(&it.delivery)]);
        let claim = format!(
            "update recoup_open_item set version = version + 1, state = v.state, progress = v.progress, seat = {seat}
            from v where id = v.item and version = v.seen returning id"
        );
        let claim = (Rows::new("item, seen, state, progress", claims), &*claim);
        let (events, emit) = insert_events(Queue::Outbox, events);
        let saved =
            self.with_each(&[update, (rows, delete), claim, insert_attempts(attempts), (events, &emit)]).await?;
        let saved: HashSet<i64> = saved.iter().map(|row| row.int(0)).collect::<Result<_>>()?;

        let critical = open.iter().filter(|item| item.delivery.state == State::Critical && saved.contains(&item.id));
        let rows = critical.map(|item| args![item.id, item.amount.map(|amount| amount.to_string()), item.release]);
        let copy = "update recoup_open_item set amount = v.amount, release_id = v.release_id from v where id = v.item";
        self.with_rows(&Rows::new("item, amount, release_id", rows), copy).await?;

        let undelivered =
            closed.iter().filter(|item| item.delivery.state != State::Delivered && saved.contains(&item.id));
        let rows = Rows::new("item, state", undelivered.map(|item| args![item.id, item.delivery.state.as_str()]));
        self.with_rows(&rows, "update recoup_item set closed_as = v.state from v where id = v.item").await?;
        Ok(saved)
    }

    /// Stores what these items send, and on which terms. [`Tx::save_items`] must have saved them in this transaction.
    pub async fn amend_items(&mut self, items: &[&Item]) -> Result<()> {
        let rows = items.iter().map(|item| {
            args![
                item.id,
                &item.idempotency_key,
                &item.body,
                &item.row,
                item.amount.map(|a| a.to_string()),
                item.release
            ]
        });
        let sql =
            "update recoup_item set idempotency_key = v.idempotency_key, body = v.body, row_values = v.row_values,
            amount = v.amount, release_id = v.release_id from v where id = v.item";
        self.with_rows(&Rows::new("item, idempotency_key, body, row_values, amount, release_id", rows), sql)
            .await
            .map(drop)
    }

    /// Adds to items' histories.
    pub async fn add_attempts(&mut self, attempts: &[&Attempt]) -> Result<()> {
        let (rows, sql) = insert_attempts(attempts);
        self.with_rows(&rows, sql).await.map(drop)
    }

    /// An item's history, oldest first.
    pub async fn attempts(&mut self, item: i64) -> Result<Vec<Attempt>> {
        let sql = "select at, action, outcome, reply from recoup_item_attempt where item_id = $1 order by at";
        let read = |row: &Record| {
            Ok(Attempt { item, at: row.time(0)?, action: row.text(1)?, outcome: row.text(2)?, reply: row.text(3)? })
        };
        self.query(sql, &args![item]).await?.iter().map(read).collect()
    }

    /// Orders that no open item of a run be sent again. Items that it only links to are another run's, and go on.
    pub async fn order_withdrawal(&mut self, run: &str) -> Result<()> {
        let open = (self.dialect().lookup)("recoup_open_item", "o", "o.id between r.first_id and r.last_id");
        let sql = format!(
            "update recoup_open_item set withdraw = 1 where id in (select o.id from recoup_item_range r {open}
                where r.run_id = $1 and $1 = (select own.run_id from recoup_item i cross join recoup_release own
                    where i.id = o.id and own.id = i.release_id))"
        );
        self.execute(&sql, &args![run]).await.map(drop)
    }

    /// Makes the withdrawn items that a task waits for pending again, and says how many there were.
    pub async fn revive_items(&mut self, id: TaskId<'_>, now: Timestamp) -> Result<u64> {
        let args = args![id.run, id.task, now];
        let ordered = format!("select t.id {}", self.of_task("recoup_open_item", "t.withdraw = 1"));
        self.execute(&format!("update recoup_open_item set withdraw = 0 where id in ({ordered})"), &args[..2]).await?;
        let withdrawn = format!("select t.id {}", self.of_task("recoup_item", "t.closed_as = 'withdrawn'"));
        if self.query_first(&format!("{withdrawn} limit 1"), &args[..2]).await?.is_none() {
            return Ok(0);
        }
        // Under this lock two runs cannot both revive an item.
        self.reserve_item_ids(0).await?;
        // The version must not repeat one that a slow sender or operator still holds.
        let reopen = format!(
            "insert into recoup_open_item (id, destination, state, due_at, version)
            select id, destination, 'pending', $3, $3 from recoup_item where id in ({withdrawn})"
        );
        let revived = self.execute(&reopen, &args).await?;
        let mark = format!(
            "update recoup_item set closed_as = null
            where id in ({withdrawn} and exists (select 1 from recoup_open_item o where o.id = t.id))"
        );
        self.execute(&mark, &args[..2]).await?;
        Ok(revived)
    }
}

fn insert_attempts<'a>(attempts: &[&'a Attempt]) -> (Rows<'a>, &'static str) {
    let rows = attempts.iter().map(|a| args![a.item, a.at, &a.action, &a.outcome, Arg::note(&*a.reply)]);
    (Rows::new("item_id, at, action, outcome, reply", rows), "insert into recoup_item_attempt select * from v")
}
