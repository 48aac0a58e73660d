//! Change data capture: a feed that reads inserts from PostgreSQL's log, and never writes to the table.

use std::{collections::BTreeMap, convert::Infallible, pin::pin, time::Duration};

use async_trait::async_trait;
use futures_util::future::join_all;
use recoup_store::{
    replication::{self, Bookmark, Reader, Row},
    to_json, transact,
};
use tokio::time::{Instant, sleep, timeout};

use super::{Intake, Kind, Source, direct::Direct, in_time};
use crate::{
    Engine, Error, ErrorKind, Result,
    engine::Shared,
    grouped,
    incident::About,
    operate::Order,
    outbox::{Cdc, ExistingRows},
    unknown_name,
};

/// How long one read waits for rows. It ends as soon as there are some.
const WAIT: Duration = Duration::from_secs(1);
const LOOK_AT_LAG: Duration = Duration::from_secs(2);
/// How long a drain waits for the reader before it asks anew, and a scrape for a database.
const BRIEFLY: Duration = Duration::from_secs(3);

/// How the error about a gap begins.
pub(crate) const GAP: &str = "there is a gap, in which events may be missing";

pub(super) struct Captured<'a>(pub &'a Cdc);

#[async_trait]
impl Kind for Captured<'_> {
    async fn prepare(&self, source: Source<'_>) -> Result<bool> {
        self.table(source).await?.publish().await
    }

    async fn check(&self, source: Source<'_>) -> Result<Vec<String>> {
        let (table, before) = (self.table(source).await?, bookmark(source).await?);
        match table.check(before.as_ref()).await {
            // A reader in another process has moved the slot meanwhile, and looks for gaps itself.
            Err(error) if error.kind() == ErrorKind::Permanent && bookmark(source).await? != before => Ok(Vec::new()),
            checked => checked.map(|()| Vec::new()).map_err(|error| explain(source, error)),
        }
    }

    async fn follow(&self, intake: &mut Intake<'_>) -> Result<Infallible> {
        let (source, table) = (intake.source, self.table(intake.source).await?);
        let mut is_behind = self.judge_lag(source, &table, None).await?;
        let watch = async {
            loop {
                sleep(LOOK_AT_LAG).await;
                // The reader finds a failure too, and not in the middle of a page.
                is_behind = self.judge_lag(source, &table, is_behind).await.unwrap_or(is_behind);
            }
        };
        tokio::select! {
            // A gap is left for the next check to page about, as this process may have been replaced.
            failed = self.read(intake, &table) => failed,
            failed = watch => failed,
        }
    }

    async fn is_drained(&self, source: Source<'_>) -> Result<bool> {
        let (present, began) = (self.table(source).await?.ask_for_bookmark().await?, Instant::now());
        while began.elapsed() < BRIEFLY {
            if bookmark(source).await?.is_some_and(|bookmark| bookmark.has_reached(present)) {
                // A bookmark may be further on because it is of another log, or has passed over a gap.
                return self.check(source).await.map(|_| true);
            }
            sleep(Duration::from_millis(20)).await;
        }
        Ok(false)
    }
}

impl Captured<'_> {
    async fn table(&self, source: Source<'_>) -> Result<replication::Source> {
        replication::Source::new(source.database().await?, self.0.capture(source.name, &source.feed.mapping))
    }

    async fn read(&self, intake: &mut Intake<'_>, table: &replication::Source) -> Result<Infallible> {
        let Source { name, feed, .. } = intake.source;
        let columns = feed.mapping.content_columns();
        let event = |row: &Row| {
            feed.mapping.event(name, |wanted| row[columns.iter().position(|column| *column == wanted)?].as_deref())
        };
        let (mut reader, began) = (table.open(bookmark(intake.source).await?).await?, Instant::now());
        let mut direct = if self.0.history { None } else { Some(Direct::new(intake.source).await?) };
        loop {
            match reader.next(WAIT).await? {
                Some((rows, bookmark)) => {
                    let (position, count, _unrecorded) =
                        (to_json(bookmark), rows.len(), intake.unrecorded.lock().await);
                    let mut events: Vec<_> = rows.into_iter().map(|row| event(&row)).collect();
                    if let Some(direct) = &mut direct {
                        keeping_alive(&mut reader, direct.send(&mut events)).await;
                    }
                    let stored =
                        keeping_alive(&mut reader, intake.take(&events, &position, count - events.len())).await?;
                    direct.iter_mut().for_each(|direct| direct.stored(&stored));
                    reader.confirm().await?;
                }
                // What ended the last attempt may be just ahead.
                None if began.elapsed() < 3 * WAIT => continue,
                None => {}
            }
            intake.is_well().await?;
        }
    }

    /// Opens or closes the incident, unless it is known to be so already. Gives whether it is open.
    async fn judge_lag(
        &self,
        source: Source<'_>,
        table: &replication::Source,
        was: Option<bool>,
    ) -> Result<Option<bool>> {
        let (Source { shared, name, .. }, limit) = (source, self.0.max_lag);
        match in_time(table.lag()).await? {
            Some(lag) if lag > limit && was != Some(true) => {
                let summary = format!(
                    "The slot `{}` of the outbox `{name}` is {} bytes behind, and `max_lag` is {}. PostgreSQL keeps \
                     that much log until Recoup has read it, so watch its disk.",
                    self.0.slot(name),
                    grouped(lag),
                    grouped(limit)
                );
                shared.raise_unless_open(About::Lag(name), &summary).await.map(|()| Some(true))
            }
            // At half the limit, so that a slot which hovers around it does not page again and again.
            Some(lag) if lag <= limit / 2 && was != Some(false) => {
                let notice = format!("The outbox `{name}` has caught up.");
                transact!(shared.store.repeatable(), |tx| shared.resolve_if_open(tx, About::Lag(name), &notice).await)?;
                shared.new_events.send_replace(());
                Ok(Some(false))
            }
            _ => Ok(was),
        }
    }
}

impl Engine {
    /// Accepts a gap in change data capture, such as a lost slot, so that the feed is read again. Says what it was.
    ///
    /// # Errors
    /// If there is no such feed or no gap, or something must be mended first.
    pub async fn resume_capture(&self, feed: &str, existing_rows: ExistingRows, order: &Order) -> Result<String> {
        let shared = &*self.0;
        let found = shared.captures().find(|(source, _)| source.name == feed);
        let names = shared.captures().map(|(source, _)| source.name);
        let (source, cdc) = found.ok_or_else(|| Error::not_found(unknown_name("outbox with `cdc`", feed, names)))?;
        let seen = bookmark(source).await?;
        let seen = seen.ok_or_else(|| Error::conflict(format!("`{feed}` has not been read yet, so it has no gap")))?;
        let table = Captured(&Cdc { existing_rows, ..cdc.clone() }).table(source).await?;
        let (gap, next) = table.pass_gap(&seen).await?;
        transact!(shared.node().await?.step(), |tx| {
            if !tx.swap_feed_position(feed, &to_json(&seen), &to_json(&next)).await? {
                return Err(Error::conflict(format!(
                    "`{feed}` has moved on meanwhile; look at `recoup incidents` again"
                )));
            }
            let command = format!("cdc resume --existing-rows {existing_rows}");
            tx.audit(&order.entry(shared, &command, format!("outbox {feed}"))).await?;
            shared.resolve_if_open(tx, About::Feed(feed), &format!("The gap in `{feed}` is accepted. {order}")).await
        })?;
        shared.new_events.send_replace(());
        Ok(gap)
    }
}

impl Shared {
    /// A slot that is missing or out of reach is left out.
    pub(crate) async fn slot_lags(&self) -> BTreeMap<String, u64> {
        let mut asked = Vec::new();
        for (source, cdc) in self.captures() {
            let lag = async move { Captured(cdc).table(source).await?.lag().await };
            asked.push(async move { Some((source.name.to_owned(), timeout(BRIEFLY, lag).await.ok()?.ok()??)) });
        }
        join_all(asked).await.into_iter().flatten().collect()
    }

    fn captures(&self) -> impl Iterator<Item = (Source<'_>, &Cdc)> {
        self.sources().filter_map(|source| Some((source, source.feed.cdc.as_ref()?)))
    }
}

/// Waits for `work`, which may take longer than the server waits for a word from its reader.
async fn keeping_alive<T>(reader: &mut Reader, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    loop {
        match timeout(WAIT, &mut work).await {
            Ok(value) => return value,
            Err(_) => reader.keep_alive().await,
        }
    }
}

/// A position that polling left is none.
async fn bookmark(source: Source<'_>) -> Result<Option<Bookmark>> {
    Ok(source.position().await?.and_then(|position| serde_json::from_str(&position).ok()))
}

/// Makes a gap page at once, with the way past it.
fn explain(source: Source<'_>, error: Error) -> Error {
    if error.kind() != ErrorKind::Permanent {
        return error;
    }
    Error::usage(format!("{GAP}: {error}. To go on, see `recoup cdc resume {} --help`", source.name))
}
