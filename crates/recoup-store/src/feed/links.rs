//! Which polled row each event came from, for as long as that row must still hear what became of it.

use std::collections::HashMap;

use jiff::Timestamp;
use recoup_core::Result;

use crate::{
    EventStatus, Tx,
    driver::{Record, Rows, args},
};

/// Where a linked row stands in its table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Every poll sees it.
    InWindow = 0,
    /// It has the failed status, so polls do not.
    Aside = 1,
    /// Its event was discarded, and its status cannot say so. It is not to be taken again.
    GivenUp = 2,
}

/// A row of a polled table, and its event in the store.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Link {
    /// The row's id, as text.
    pub row: String,
    /// What the row held. Another row may have its id by now.
    pub digest: String,
    /// The event's row in the store.
    pub event: i64,
    /// When it was taken.
    pub taken_at: Timestamp,
    /// Where the row stands.
    pub stage: Stage,
    /// The [`Fate::in_short`] that the row was last told.
    pub shown: Option<String>,
}

/// What has become of a link's event.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fate {
    /// Where it stands.
    pub status: EventStatus,
    /// Whether it waits behind another of its key.
    pub is_held: bool,
    /// Attempts that have failed.
    pub failures: u64,
    /// Why the last failed attempt failed.
    pub last_error: Option<String>,
}

/// What a page of links has to tell.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LinkNews {
    /// Those whose rows do not know what has become of their events.
    pub news: Vec<(Link, Fate)>,
    /// The event of the page's last link, unless the page is empty.
    pub last: Option<i64>,
}

impl Fate {
    /// That of an event which was never tried.
    pub const UNTRIED: Self = Self { status: EventStatus::Init, is_held: false, failures: 0, last_error: None };

    /// What changes whenever there is something to tell.
    pub fn in_short(&self) -> String {
        format!("{} {}", self.status, self.failures)
    }
}

const COLUMNS: &str = "l.row_id, l.digest, l.event, l.taken_at, l.stage, l.shown";

impl Tx {
    /// The links of these rows, by row.
    pub async fn links_of(&mut self, feed: &str, rows: &[&str]) -> Result<HashMap<String, Link>> {
        let links = (self.dialect().lookup)("recoup_feed_link", "l", "l.feed = v.name and l.row_id = v.wanted");
        let rows = Rows::new("name, wanted", rows.iter().map(|row| args![feed, *row]));
        let found = self.with_rows(&rows, &format!("select {COLUMNS} from v {links}")).await?;
        found.iter().map(|record| read_link(record).map(|link| (link.row.clone(), link))).collect()
    }

    /// Looks at the oldest `limit` links in a stage whose events come after the row `after`.
    pub async fn link_news(&mut self, feed: &str, stage: Stage, after: i64, limit: usize) -> Result<LinkNews> {
        // An event that has been deleted was sent only if a receipt says so.
        let sql = format!(
            "with page as materialized (
                select l.*, o.held, coalesce(e.failed_attempts, 0) as failures, e.last_error,
                    coalesce(o.status, case when e.discarded = 0 then 'send_success'
                        when e.id is null and l.event >= (select first_id from recoup_outbox_sent
                            where last_id >= l.event order by last_id limit 1) then 'send_success'
                        else 'discarded' end) as status
                from (select * from recoup_feed_link where feed = $1 and stage = $2 and event > $3 order by event limit $4) l
                left join recoup_outbox_open o on o.id = l.event
                left join recoup_outbox_event e on e.id = case when coalesce(o.status, '') <> 'init' then l.event end)
            select {COLUMNS}, status, held, failures, last_error from page l
            where coalesce(shown, '') <> status || ' ' || failures or event = (select max(event) from page) order by event"
        );
        let read = |it: &Record| {
            let fate = Fate {
                status: it.parse(6)?,
                is_held: it.flag(7)?,
                failures: it.int(8)?,
                last_error: it.maybe_text(9)?,
            };
            Ok((read_link(it)?, fate))
        };
        let records = self.query(&sql, &args![feed, stage as i64, after, limit]).await?;
        let mut news = records.iter().map(read).collect::<Result<Vec<_>>>()?;
        let last = news.last().map(|(link, _)| link.event);
        news.retain(|(link, fate)| link.shown != Some(fate.in_short()));
        Ok(LinkNews { news, last })
    }

    /// The oldest `limit` links that are given up, and whose events come after the row `after`.
    pub async fn given_up_links(&mut self, feed: &str, after: i64, limit: usize) -> Result<Vec<Link>> {
        let sql = format!(
            "select {COLUMNS} from recoup_feed_link l where feed = $1 and stage = $2 and event > $3 order by event limit $4"
        );
        self.query(&sql, &args![feed, Stage::GivenUp as i64, after, limit]).await?.iter().map(read_link).collect()
    }

    /// Adds links, each in place of any that its row had.
    pub async fn save_links(&mut self, feed: &str, links: &[Link]) -> Result<()> {
        let rows = links
            .iter()
            .map(|it| args![feed, &it.row, &it.digest, it.event, it.taken_at, it.stage as i64, it.shown.as_ref()]);
        let sql = "insert into recoup_feed_link select * from v where true on conflict (feed, row_id) do update
            set digest = excluded.digest, event = excluded.event, taken_at = excluded.taken_at, stage = excluded.stage,
                shown = excluded.shown";
        self.with_rows(&Rows::new("feed, row_id, digest, event, taken_at, stage, shown", rows), sql).await.map(drop)
    }

    /// Forgets the links of these rows.
    pub async fn remove_links(&mut self, feed: &str, rows: &[&str]) -> Result<()> {
        let sql = "delete from recoup_feed_link where (feed, row_id) in (select name, gone from v)";
        self.with_rows(&Rows::new("name, gone", rows.iter().map(|row| args![feed, *row])), sql).await.map(drop)
    }
}

fn read_link(record: &Record) -> Result<Link> {
    let stage = match record.int::<i64>(4)? {
        0 => Stage::InWindow,
        1 => Stage::Aside,
        _ => Stage::GivenUp,
    };
    let (row, digest, shown) = (record.text(0)?, record.text(1)?, record.maybe_text(5)?);
    Ok(Link { row, digest, event: record.int(2)?, taken_at: record.time(3)?, stage, shown })
}
