//! Items that come from no batch: submitted by another program, or paid before Recoup.

use jiff::Timestamp;
use recoup_core::Result;

use super::NewItem;
use crate::{
    Tx,
    driver::{Record, Rows, args},
};

/// A row that another program inserted into `recoup_submit`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Submission {
    /// The item's key.
    pub key: String,
    /// What should be JSON.
    pub body: String,
    /// What should be a number.
    pub amount: Option<String>,
    /// The topic on which the submitter hears the outcome.
    pub outcome_topic: Option<String>,
    /// False if some bytes were no text, and have been replaced.
    pub is_utf8: bool,
}

impl Tx {
    /// Removes and gives the oldest submissions for a destination. No one else can add items until the transaction ends.
    pub async fn take_submissions(&mut self, destination: &str, limit: usize) -> Result<Vec<Submission>> {
        self.reserve_item_ids(0).await?;
        let sql = "delete from recoup_submit
            where id in (select id from recoup_submit where destination = $1 order by id limit $2)
            returning id, item_key, body, amount, outcome_topic";
        let read = |row: &Record| {
            let ([key, body, amount, outcome_topic], is_utf8) = row.foreign_texts([1, 2, 3, 4])?;
            let (key, body) = (key.unwrap_or_default(), body.unwrap_or_default());
            Ok((row.int(0)?, Submission { key, body, amount, outcome_topic, is_utf8 }))
        };
        let mut taken: Vec<(i64, _)> =
            self.query(sql, &args![destination, limit]).await?.iter().map(read).collect::<Result<_>>()?;
        taken.sort_by_key(|(id, _)| *id);
        Ok(taken.into_iter().map(|(_, submission)| submission).collect())
    }

    /// Adds pending items, each with the topic for its outcome. Their keys must be new.
    pub async fn add_items(
        &mut self,
        destination: &str,
        items: &[(NewItem, Option<String>)],
        now: Timestamp,
    ) -> Result<()> {
        let count = items.len() as i64;
        let base = self.reserve_item_ids(count).await?;
        let columns =
            "id, destination, item_key, digest, idempotency_key, body, row_values, amount, outcome_topic, created_at";
        let rows = items.iter().zip(base + 1..).map(|((item, topic), id)| {
            let amount = item.amount.map(|amount| amount.to_string());
            args![
                id,
                destination,
                &item.key,
                &item.digest,
                &item.idempotency_key,
                &item.body,
                &item.row,
                amount,
                topic.as_ref(),
                now
            ]
        });
        self.with_rows(&Rows::new(columns, rows), &format!("insert into recoup_item ({columns}) select * from v"))
            .await?;
        self.open_items_between(base + 1, base + count, now).await
    }

    /// Records keys as paid elsewhere, and gives the ids of those that were new or withdrawn.
    pub async fn import_keys(&mut self, destination: &str, keys: &[String], now: Timestamp) -> Result<Vec<i64>> {
        let base = self.reserve_item_ids(keys.len() as i64).await?;
        let mut seen = std::collections::HashSet::new();
        let rows = keys
            .iter()
            .filter(|key| seen.insert(*key))
            .zip(base + 1..)
            .map(|(key, id)| args![id, destination, key, now]);
        let sql = "insert into recoup_item (id, destination, item_key, created_at, idempotency_key, body, row_values, closed_as)
            select *, '', 'null', '{}', 'resolved' from v where true
            on conflict (item_key, destination) do update set closed_as = 'resolved' where recoup_item.closed_as = 'withdrawn'
            returning id";
        let added = self.with_rows(&Rows::new("id, destination, item_key, created_at", rows), sql).await?;
        added.iter().map(|row| row.int(0)).collect()
    }
}
