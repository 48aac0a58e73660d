//! From a batch's rows to items: staged chunk by chunk, then released all at once.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use recoup_core::{Error, Result};

use super::NewItem;
use crate::{
    TaskId, Tx,
    driver::{Record, Rows, args},
};

/// Whether the item `i` stands for another body than `s`: the opposite of [`NewItem::repeats`], unless it is withdrawn.
const DIFFERS: &str =
    "i.digest <> s.digest and i.body not in (s.body, '#' || s.digest) and coalesce(i.closed_as, '') <> 'withdrawn'";

/// What is known of a key already.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KnownKey {
    /// The same task has staged it with the same body.
    Repeated,
    /// It is staged or released with another body.
    Conflicting,
    /// The task staged it, with the same body, before it started again. It is released only if it is staged again.
    Carried,
}

/// What the items released together have in common.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Release {
    /// The run that released them.
    pub run: String,
    /// The task that released them.
    pub task: String,
    /// The engine's own record of their templates and hooks.
    pub terms: String,
}

/// How a task made the keys of the items that it last released.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyRule {
    /// The task's name.
    pub task: String,
    /// The destination's name.
    pub destination: String,
    /// The key's template.
    pub template: String,
}

impl Tx {
    /// Looks these items' keys up. Gives the places in `items` of those that repeat or conflict.
    pub async fn known_keys(
        &mut self,
        id: TaskId<'_>,
        destination: &str,
        items: &[&NewItem],
    ) -> Result<HashMap<usize, KnownKey>> {
        let rows = items.iter().enumerate();
        let rows = rows.map(|(at, item)| args![at, id.run, id.task, destination, &item.key, &item.digest, &item.body]);
        let sql = format!(
            "select * from (select s.at,
                (select t.digest from recoup_staged_item t
                    where t.run_id = s.run_id and t.task = s.task and t.item_key = s.item_key) as staged,
                (select t.row_number from recoup_staged_item t
                    where t.run_id = s.run_id and t.task = s.task and t.item_key = s.item_key) as number,
                (select i.id from recoup_item i
                    where i.destination = s.destination and i.item_key = s.item_key and {DIFFERS}) as other
                from v s) found where staged is not null or other is not null"
        );
        let found =
            self.with_rows(&Rows::new("at, run_id, task, destination, item_key, digest, body", rows), &sql).await?;
        let judge = |row: &Record| {
            let at: usize = row.int(0)?;
            let same = row.maybe_text(1)?.as_ref() == items.get(at).map(|item| &item.digest);
            Ok(match (row.maybe_int(3)?, row.maybe_int(2)?) {
                (None, Some(0)) => same.then_some((at, KnownKey::Carried)),
                (None, _) if same => Some((at, KnownKey::Repeated)),
                _ => Some((at, KnownKey::Conflicting)),
            })
        };
        found.iter().map(judge).filter_map(Result::transpose).collect()
    }

    /// Stages items. A key that the task has staged before stays as it was.
    pub async fn stage_items(&mut self, id: TaskId<'_>, items: &[NewItem]) -> Result<()> {
        let mut keys = HashSet::new();
        let rows = items.iter().filter(|item| keys.insert(&item.key)).map(|item| {
            let amount = item.amount.map(|amount| amount.to_string());
            args![
                id.run,
                id.task,
                &item.key,
                item.number,
                &item.digest,
                &item.idempotency_key,
                &item.body,
                &item.row,
                amount
            ]
        });
        let rows =
            Rows::new("run_id, task, item_key, row_number, digest, idempotency_key, body, row_values, amount", rows);
        let sql = "insert into recoup_staged_item select * from v where true
            on conflict (run_id, task, item_key) do update set row_number = excluded.row_number, digest = excluded.digest,
                idempotency_key = excluded.idempotency_key, body = excluded.body, row_values = excluded.row_values,
                amount = excluded.amount
            where recoup_staged_item.row_number = 0";
        self.with_rows(&rows, sql).await.map(drop)
    }

    /// Turns a task's staged items into pending ones, and links those whose key and body exist. False if it had none.
    ///
    /// # Errors
    /// If another run has meanwhile released one of the keys with another body.
    pub async fn release_items(
        &mut self,
        id: TaskId<'_>,
        destination: &str,
        terms: &str,
        now: Timestamp,
    ) -> Result<bool> {
        let task = args![id.run, id.task];
        self.execute("delete from recoup_staged_item where run_id = $1 and task = $2 and row_number = 0", &task)
            .await?;
        let last = "select max(row_number) from recoup_staged_item where run_id = $1 and task = $2";
        let Some(count) = self.query_one(last, &task).await?.maybe_int(0)? else { return Ok(false) };
        let base = self.reserve_item_ids(count).await?;
        let matched = args![id.run, id.task, destination];
        let known = (self.dialect().lookup)("recoup_item", "i", "i.destination = $3 and i.item_key = s.item_key");
        let both = format!("from recoup_staged_item s {known} where s.run_id = $1 and s.task = $2");
        if let Some(row) =
            self.query_first(&format!("select s.item_key {both} and {DIFFERS} limit 1"), &matched).await?
        {
            let key = row.text(0)?;
            return Err(Error::failed(format!(
                "conflict: another run has just sent the key `{key}` with another body"
            )));
        }
        // After a restart the task meets its own earlier items, which it waits for already.
        let link = format!(
            "insert into recoup_item_range select s.run_id, s.task, i.id, i.id, 1 {both}
                and not exists (select 1 from recoup_item_range own where own.run_id = $1 and own.task = $2
                    and own.linked = 0 and i.id between own.first_id and own.last_id)
            on conflict do nothing"
        );
        self.execute(&link, &matched).await?;

        let release = self.add_release(id, terms).await?;
        let all = args![id.run, id.task, destination, release, base, now];
        let reuse = format!(
            "update recoup_item set release_id = $4, (digest, body, row_values, amount) = (
                select digest, body, row_values, amount from recoup_staged_item
                where run_id = $1 and task = $2 and item_key = recoup_item.item_key)
            where id in (select i.id {both} and i.closed_as = 'withdrawn')"
        );
        self.execute(&reuse, &all[..4]).await?;
        let add = "insert into recoup_item
                (id, destination, item_key, digest, idempotency_key, body, row_values, amount, release_id, created_at)
            select $5 + row_number, $3, item_key, digest, idempotency_key, body, row_values, amount, $4, $6
            from recoup_staged_item where run_id = $1 and task = $2 order by row_number on conflict do nothing";
        if self.execute(add, &all).await? > 0 {
            self.open_items_between(base + 1, base + count, now).await?;
            let range = "insert into recoup_item_range values ($1, $2, $3, $4, 0)";
            self.execute(range, &args![id.run, id.task, base + 1, base + count]).await?;
        }
        self.execute("delete from recoup_staged_item where run_id = $1 and task = $2", &task).await?;
        self.revive_items(id, now).await?;
        Ok(true)
    }

    /// Stores the terms for items of this task, and gives their id.
    pub async fn add_release(&mut self, id: TaskId<'_>, terms: &str) -> Result<i64> {
        let sql = "insert into recoup_release (run_id, task, terms) values ($1, $2, $3) returning id";
        self.query_one(sql, &args![id.run, id.task, terms]).await?.int(0)
    }

    /// The release with this id.
    pub async fn release(&mut self, id: i64) -> Result<Release> {
        let row = self.query_one("select run_id, task, terms from recoup_release where id = $1", &args![id]).await?;
        Ok(Release { run: row.text(0)?, task: row.text(1)?, terms: row.text(2)? })
    }

    /// How the tasks of a pipeline last made their keys.
    pub async fn key_rules(&mut self, pipeline: &str) -> Result<Vec<KeyRule>> {
        let sql = "select task, destination, template from recoup_key_rule where pipeline = $1 order by task";
        let read = |row: &Record| Ok(KeyRule { task: row.text(0)?, destination: row.text(1)?, template: row.text(2)? });
        self.query(sql, &args![pipeline]).await?.iter().map(read).collect()
    }

    /// Stores how a task makes its keys.
    pub async fn save_key_rule(&mut self, pipeline: &str, rule: &KeyRule) -> Result<()> {
        let sql = "insert into recoup_key_rule values ($1, $2, $3, $4)
            on conflict (pipeline, task) do update set destination = excluded.destination, template = excluded.template";
        self.execute(sql, &args![pipeline, &rule.task, &rule.destination, &rule.template]).await.map(drop)
    }

    /// Gives the id before a fresh block of `count`. No one else can add items until the transaction ends.
    pub(super) async fn reserve_item_ids(&mut self, count: i64) -> Result<i64> {
        let sql = "update recoup_item_counter set last_id = last_id + $1 returning last_id - $1";
        self.query_one(sql, &args![count]).await?.int(0)
    }

    pub(super) async fn open_items_between(&mut self, first: i64, last: i64, now: Timestamp) -> Result<()> {
        let sql = "insert into recoup_open_item (id, destination, state, due_at)
            select id, destination, 'pending', $3 from recoup_item where id between $1 and $2";
        self.execute(sql, &args![first, last, now]).await.map(drop)
    }
}
