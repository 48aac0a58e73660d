//! Other services' outboxes: taking their events into the store, and polling their tables.

mod catalog;
#[cfg(test)]
mod cost;
mod layout;
mod links;
mod probe;
mod table;

use std::fmt::Write;

pub use links::{Fate, Link, LinkNews, Stage};
use recoup_core::{Result, feed::FeedEvent};
pub use table::{Mark, OutboxTable, Seen};

use crate::{
    Tx,
    driver::{Connection, Rows, args},
};

impl Tx {
    /// Appends a feed's events to the outbox, in order, and gives their rows.
    pub async fn take_events(&mut self, feed: &str, events: &[FeedEvent]) -> Result<Vec<i64>> {
        let rows = events.iter().map(|it| {
            // PostgreSQL's text cannot hold NUL.
            let text = str::from_utf8(&it.payload).ok().filter(|text| !text.contains('\0'));
            let bytes = text.is_none().then(|| hex(&it.payload));
            args![feed, &it.id, &it.topic, it.key.as_ref(), text, bytes, it.headers.as_ref(), it.fault.as_ref()]
        });
        let bytes = if let Connection::Postgres(_) = self.connection { "decode(hex, 'hex')" } else { "unhex(hex)" };
        let sql = format!(
            "insert into recoup_outbox_event (feed, feed_event_id, topic, partition_key, payload, payload_bytes, headers, fault)
            select feed, id, topic, partition_key, payload, {bytes}, headers, fault from v returning id"
        );
        let rows = Rows::new("feed, id, topic, partition_key, payload, hex, headers, fault", rows);
        let mut rows = self.with_rows(&rows, &sql).await?.iter().map(|row| row.int(0)).collect::<Result<Vec<_>>>()?;
        rows.sort_unstable();
        Ok(rows)
    }

    /// How far a feed has got, in the words of the kind of feed that last read it.
    pub async fn feed_position(&mut self, feed: &str) -> Result<Option<String>> {
        let found = self.query_first("select position from recoup_feed where name = $1", &args![feed]).await?;
        found.map(|row| row.text(0)).transpose()
    }

    /// Replaces a feed's position if it is still `seen`, and says whether it was.
    pub async fn swap_feed_position(&mut self, feed: &str, seen: &str, position: &str) -> Result<bool> {
        let sql = "update recoup_feed set position = $3 where name = $1 and position = $2";
        Ok(self.execute(sql, &args![feed, seen, position]).await? == 1)
    }

    /// Records how far a feed has got, and how many more of its events have gone without being stored.
    pub async fn set_feed_position(&mut self, feed: &str, position: &str, sent_directly: usize) -> Result<()> {
        let sql = "insert into recoup_feed values ($1, $2, $3) on conflict (name) do update
            set position = excluded.position, sent_directly = recoup_feed.sent_directly + excluded.sent_directly";
        self.execute(sql, &args![feed, position, sent_directly]).await.map(drop)
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::with_capacity(2 * bytes.len()), |mut hex, byte| {
        let _ = write!(hex, "{byte:02x}");
        hex
    })
}
