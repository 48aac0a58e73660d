//! Items lose their body, row and history. Key, digest, amount and outcome stay for good.
//!
//! An index of those that still have a body would slow every release down. Pruning goes through the ids once instead,
//! which commit in order, and notes in `recoup_spared_item` those that it must come back to.

use jiff::Timestamp;
use recoup_core::Result;

use super::{PAGE, runs::IS_AT_REST};
use crate::{
    Tx,
    driver::{Record, Rows, args},
    items::PRUNED,
};

const ITEMS: &str = "recoup_item";

/// An item that was released long ago.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OldItem {
    /// Its number.
    pub id: i64,
    /// Whether it was closed for good long enough ago, and its run is at rest.
    pub is_over: bool,
    /// Its body, if it is over and a person has changed it since its digest was taken.
    pub amended: Option<String>,
}

impl Tx {
    /// The next items that were released before `before` and that pruning has not looked at. It will not give them again.
    pub async fn take_old_items(&mut self, before: Timestamp) -> Result<Vec<OldItem>> {
        let after = self.horizon_of(ITEMS).await?.map_or(0, |horizon| horizon.last_id);
        let ids = format!("select id from recoup_item where id > $2 order by id limit {PAGE}");
        let mut page = self.judge_items(&ids, before, after.into()).await?;
        page.truncate(page.iter().position(|(_, is_old)| !is_old).unwrap_or(PAGE));
        if let Some((last, _)) = page.last() {
            self.move_horizon(ITEMS, last.id, before).await?;
        }
        Ok(page.into_iter().map(|(item, _)| item).collect())
    }

    /// Some of the items that were last spared before `spared_before`.
    pub async fn spared_items(&mut self, before: Timestamp, spared_before: Timestamp) -> Result<Vec<OldItem>> {
        let ids = format!("select id from recoup_spared_item where spared_at < $2 order by spared_at limit {PAGE}");
        Ok(self.judge_items(&ids, before, spared_before.into()).await?.into_iter().map(|(item, _)| item).collect())
    }

    /// Notes items that must keep their bodies for now.
    pub async fn spare_items(&mut self, ids: &[i64], now: Timestamp) -> Result<()> {
        let sql = "insert into recoup_spared_item select * from v where true
            on conflict (id) do update set spared_at = excluded.spared_at";
        self.with_rows(&Rows::new("id, spared_at", ids.iter().map(|id| args![*id, now])), sql).await.map(drop)
    }

    /// Removes the bodies, rows and histories of items that are over. Each comes with the digest of its amended body.
    pub async fn prune_items(&mut self, items: &[(i64, Option<String>)]) -> Result<()> {
        let blank = format!(
            "update recoup_item set body = '{PRUNED}' || coalesce(v.amended, ''), row_values = '{{}}' from v where id = v.item"
        );
        let rows = items.iter().map(|(id, amended)| args![*id, amended.as_ref()]);
        self.with_rows(&Rows::new("item, amended", rows), &blank).await?;
        for rows in ["recoup_item_attempt where item_id", "recoup_spared_item where id"] {
            let ids = Rows::new("item", items.iter().map(|(id, _)| args![*id]));
            self.with_rows(&ids, &format!("delete from {rows} in (select item from v)")).await?;
        }
        Ok(())
    }

    /// The items that `ids` selects, in order, each with whether it was released before `before`.
    async fn judge_items(
        &mut self,
        ids: &str,
        before: Timestamp,
        bound: crate::driver::Arg<'_>,
    ) -> Result<Vec<(OldItem, bool)>> {
        // A withdrawn item is sent after all if its run is resumed.
        let sql = format!(
            "select id, is_old, is_over, case when is_over = 1 and (select 1 from recoup_item_attempt a
                where a.item_id = j.id and a.action = 'amend' limit 1) = 1 then (select body from recoup_item where id = j.id) end
            from (select i.id, cast(case when i.created_at < $1 then 1 else 0 end as bigint) as is_old,
                cast(case when i.created_at < $1 and coalesce(i.closed_as, '') <> 'withdrawn'
                    and (select 1 from recoup_open_item o where o.id = i.id) is null
                    and (select 1 from recoup_item_attempt a where a.item_id = i.id and a.at >= $1 limit 1) is null
                    and coalesce((select {IS_AT_REST} from recoup_run r
                        where r.id = (select run_id from recoup_release where id = i.release_id)), true)
                    then 1 else 0 end as bigint) as is_over
                from ({ids}) page {}) j order by id",
            (self.dialect().lookup)(ITEMS, "i", "i.id = page.id")
        );
        let read = |row: &Record| {
            Ok((OldItem { id: row.int(0)?, is_over: row.flag(2)?, amended: row.maybe_text(3)? }, row.flag(1)?))
        };
        self.query(&sql, &[before.into(), bound]).await?.iter().map(read).collect()
    }
}
