//! Other services' outboxes. Each has a loop and a lease of its own, and hands its events to the dispatcher.

mod captured;
mod direct;
mod intake;
mod polled;

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, MutexGuard, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
pub(crate) use captured::GAP;
use futures_util::future::join_all;
use indexmap::IndexMap;
use intake::Intake;
use recoup_store::Database;
use serde::Serialize;
use tokio::sync::Mutex;

use crate::{
    Engine, Error, ErrorKind, Feed, Result,
    engine::{Shared, read},
    unknown_name,
};

/// The first and the longest wait after an error, and for a lease that another process holds.
const PAUSE: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(2));
/// How long a database may take over one step of work before it counts as down.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long a stop waits for the store, once the last request has had its grace.
const LAST_STEP: Duration = Duration::from_secs(10);

/// One way of reading a table. An error of kind `Usage` needs a person, and pages at once.
#[async_trait]
trait Kind: Send + Sync {
    /// Creates what it needs beside the table, and says whether anything was missing.
    async fn prepare(&self, _source: Source<'_>) -> Result<bool> {
        Ok(false)
    }

    /// Finds what would keep it from working, with the statement that fixes it. Gives warnings.
    async fn check(&self, source: Source<'_>) -> Result<Vec<String>>;

    /// Takes events in until an error. It may be dropped at any point, and is then started again as after a crash.
    async fn follow(&self, intake: &mut Intake<'_>) -> Result<Infallible>;

    /// Whether the store has all that was committed, and the table knows of all that was sent. Any process may ask.
    async fn is_drained(&self, source: Source<'_>) -> Result<bool>;
}

/// One feed of a project.
#[derive(Clone, Copy)]
struct Source<'a> {
    shared: &'a Shared,
    name: &'a str,
    feed: &'a Feed,
}

/// What [`Engine::migrate_feeds`] found of one feed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct FeedReport {
    /// Whether its table or publication was created.
    pub created: bool,
    /// What works, but badly, with the statement that fixes it.
    pub warnings: Vec<String>,
    /// Why it cannot be read.
    pub error: Option<String>,
}

impl Engine {
    /// Creates Recoup's outbox table for each feed that has that layout and lacks it, and checks every feed.
    pub async fn migrate_feeds(&self) -> IndexMap<String, FeedReport> {
        let migrate = async |source: Source<'_>| {
            let mut report = FeedReport::default();
            let checked = async {
                if source.feed.mapping.is_our_layout() {
                    report.created = source.database().await?.create_outbox().await?;
                }
                report.created |= source.kind().prepare(source).await?;
                source.kind().check(source).await
            };
            match in_time(checked).await {
                Ok(warnings) => report.warnings = warnings,
                Err(error) => report.error = Some(error.to_string()),
            }
            (source.name.to_owned(), report)
        };
        join_all(self.0.sources().map(&migrate)).await.into_iter().collect()
    }
}

impl crate::Project {
    /// The statements with which `migrate` would set up an empty store, or else the table of this feed.
    ///
    /// # Errors
    /// If there is no such feed, or its table is not Recoup's.
    pub fn schema(&self, feed: Option<&str>) -> Result<String> {
        let Some(name) = feed else { return Ok(Database::store_schema(self.store.expose())) };
        let found = self.feeds.get(name).and_then(|feed| Some((feed, self.databases.get(&feed.database)?)));
        match found.ok_or_else(|| Error::usage(unknown_name("outbox", name, self.feeds.keys())))? {
            (Feed { cdc: Some(cdc), mapping, .. }, url) => {
                let table = mapping.is_our_layout().then(|| Database::outbox_schema(url.expose()));
                Ok(table.unwrap_or_default() + &cdc.capture(name, mapping).create_publication())
            }
            (feed, url) if feed.mapping.is_our_layout() => Ok(Database::outbox_schema(url.expose())),
            (feed, _) => {
                Err(Error::usage(format!("`{}` is the service's own table, so nothing is created", feed.mapping.table)))
            }
        }
    }
}

impl Shared {
    fn sources(&self) -> impl Iterator<Item = Source<'_>> {
        self.project.feeds.iter().map(|(name, feed)| Source { shared: self, name, feed })
    }

    /// Whether every feed is drained, apart from those in `unread`. One that fails joins them, with its error.
    pub(crate) async fn are_feeds_drained(&self, unread: &mut IndexMap<String, String>) -> bool {
        let mut asked = Vec::new();
        for source in self.sources().filter(|source| !unread.contains_key(source.name)) {
            asked.push(async move { (source.name, in_time(source.is_drained()).await) });
        }
        let answers = join_all(asked).await;
        unread.extend(answers.iter().filter_map(|(name, it)| Some((name.to_string(), it.as_ref().err()?.to_string()))));
        answers.iter().all(|(_, answer)| *answer != Ok(false))
    }
}

impl<'a> Source<'a> {
    fn kind(self) -> Box<dyn Kind + 'a> {
        match &self.feed.cdc {
            Some(cdc) => Box::new(captured::Captured(cdc)),
            None => Box::new(polled::Polled),
        }
    }

    async fn database(self) -> Result<&'a Database> {
        self.shared.database(Some(&self.feed.database)).await
    }

    /// What was last stored with [`Intake::take`].
    async fn position(self) -> Result<Option<String>> {
        read!(self.shared, |tx| tx.feed_position(self.name).await)
    }

    async fn is_drained(self) -> Result<bool> {
        if self.kind().is_drained(self).await? {
            return Ok(true);
        }
        // A feed whose loop keeps failing would be waited for in vain.
        self.failing().get(self.name).cloned().map_or(Ok(false), Err)
    }

    fn failing(self) -> MutexGuard<'a, HashMap<String, Error>> {
        self.shared.failing_feeds.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs until the engine stops. After an error it starts again from the store, as after a crash.
pub(crate) async fn run(shared: Arc<Shared>, name: String) {
    let source = Source { shared: &shared, name: &name, feed: &shared.project.feeds[&name] };
    let (mut stopping, mut health) = (shared.stopping.subscribe(), intake::Health::default());
    let unrecorded = Mutex::new(());
    let work = async {
        let mut is_first = true;
        loop {
            match lead(source, &unrecorded, &mut health).await {
                Err(error) if error.kind() != ErrorKind::Replaced => health.failed(source, &error).await,
                // One that only stands by must not keep a mistake to itself until it is needed.
                Ok(()) if is_first => match in_time(source.kind().check(source)).await {
                    Ok(warnings) => health.warn(source, warnings),
                    Err(error) => health.log(source, &error),
                },
                _ => health = intake::Health::default(),
            }
            is_first = false;
            tokio::time::sleep(health.failing_for().unwrap_or(PAUSE.1 / 4).clamp(PAUSE.0, PAUSE.1)).await;
        }
    };
    let stopped = async {
        let _ = stopping.wait_for(|stop| *stop).await;
        // Events that have gone out directly would go again unless their position is stored.
        let _ = tokio::time::timeout(shared.project.shutdown_grace.saturating_add(LAST_STEP), unrecorded.lock()).await;
    };
    tokio::select! {
        _ = work => {}
        () = stopped => {}
    }
}

/// Returns without an error only if another process has the feed.
async fn lead(source: Source<'_>, unrecorded: &Mutex<()>, health: &mut intake::Health) -> Result<()> {
    let Some(lease) = source.shared.acquire(&format!("feed:{}", source.name)).await? else { return Ok(()) };
    let kind = source.kind();
    health.warn(source, in_time(kind.check(source)).await?);
    match kind.follow(&mut Intake::new(source, lease, unrecorded, health)).await? {}
}

/// A connection that has gone silent gives no error by itself.
async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let silent = |_| Error::failed(format!("no answer in {} s; a lock may be in the way", PATIENCE.as_secs()));
    tokio::time::timeout(PATIENCE, work).await.map_err(silent)?
}
