//! What every kind of feed does with the store: takes events in under its lease, and reports its health.

use std::time::Duration;

use jiff::Timestamp;
use recoup_core::{duration::after, feed::FeedEvent};
use recoup_store::{Lease, transact};
use tokio::{sync::Mutex, time::Instant};

use super::Source;
use crate::{
    Error, ErrorKind, IncidentFilter, Result,
    engine::read,
    incident::{About, LAST_ERROR},
};

/// A feed whose lease this process holds.
pub(super) struct Intake<'a> {
    pub source: Source<'a>,
    pub lease: Lease,
    /// A graceful stop waits while this is locked.
    pub unrecorded: &'a Mutex<()>,
    health: &'a mut Health,
    is_known_well: bool,
}

/// What has been said of a feed, so that nothing is said at every retry.
#[derive(Default)]
pub(super) struct Health {
    failing_since: Option<(Timestamp, Instant)>,
    last_error: String,
    warnings: Vec<String>,
}

impl<'a> Intake<'a> {
    pub(super) fn new(source: Source<'a>, lease: Lease, unrecorded: &'a Mutex<()>, health: &'a mut Health) -> Self {
        Self { source, lease, unrecorded, health, is_known_well: false }
    }

    /// Stores `events` in order together with `position`, and gives their rows. A replaced process stores neither.
    pub(super) async fn take(&self, events: &[FeedEvent], position: &str, sent_directly: usize) -> Result<Vec<i64>> {
        let Source { shared, name, .. } = self.source;
        let rows = transact!(self.lease.step(), |tx| {
            let rows = tx.take_events(name, events).await?;
            tx.set_feed_position(name, position, sent_directly).await.map(|()| rows)
        })?;
        if !rows.is_empty() {
            shared.new_events.send_replace(());
        }
        Ok(rows)
    }

    /// Says that the feed works, which closes its incident. Only the first call costs anything.
    pub(super) async fn is_well(&mut self) -> Result<()> {
        if self.is_known_well {
            return Ok(());
        }
        let Source { shared, name, .. } = self.source;
        let again = format!("The outbox `{name}` is read again.");
        let open = IncidentFilter { cause: Some(About::Feed(name).to_string()), ..IncidentFilter::unresolved() };
        if !read!(shared, |tx| tx.incidents(&open).await)?.is_empty() {
            transact!(self.lease.step(), |tx| shared.resolve_if_open(tx, About::Feed(name), &again).await)?;
            shared.new_events.send_replace(());
        }
        if self.health.failing_since.take().is_some() {
            tracing::info!("{again}");
        }
        self.health.last_error.clear();
        self.source.failing().remove(name);
        self.is_known_well = true;
        Ok(())
    }
}

impl Health {
    pub(super) fn failing_for(&self) -> Option<Duration> {
        self.failing_since.map(|(_, since)| since.elapsed())
    }

    pub(super) fn warn(&mut self, source: Source<'_>, warnings: Vec<String>) {
        for warning in warnings.iter().filter(|warning| !self.warnings.contains(warning)) {
            tracing::warn!("outbox `{}`: {warning}", source.name);
        }
        self.warnings = warnings;
    }

    /// Logs the error, unless it is the last one again.
    pub(super) fn log(&mut self, Source { name, .. }: Source<'_>, error: &Error) {
        let before = std::mem::replace(&mut self.last_error, error.to_string());
        match error.kind() {
            _ if before == self.last_error => {}
            ErrorKind::Transient => tracing::warn!("outbox `{name}`: {error}"),
            _ => tracing::error!("outbox `{name}` cannot be read: {error}"),
        }
    }

    /// Logs the error, and pages once it is clear that it will not pass by itself.
    pub(super) async fn failed(&mut self, source: Source<'_>, error: &Error) {
        let Source { shared, name, feed } = source;
        let (now, text) = (shared.clock.now(), error.to_string());
        let (since, _) = *self.failing_since.get_or_insert((now, Instant::now()));
        self.log(source, error);
        if error.kind() == ErrorKind::Usage || after(since, feed.page_after) <= now {
            let summary = format!(
                "The outbox `{name}` cannot be read since {since:.0}. Its events wait, and other outboxes go on. \
                 {LAST_ERROR}{text}"
            );
            if let Err(error) = page(source, &summary, (error.kind() == ErrorKind::Usage).then_some(&text)).await {
                tracing::debug!("outbox `{name}`: {error}");
            }
            source.failing().insert(name.to_owned(), error.clone());
        }
    }
}

/// Opens the incident. One that is open is left as it is, unless it does not tell of `needs_person` yet.
async fn page(Source { shared, name, .. }: Source<'_>, summary: &str, needs_person: Option<&String>) -> Result<()> {
    transact!(shared.store.repeatable(), |tx| match tx.lock_incident(&About::Feed(name).to_string()).await? {
        Some(open) if needs_person.is_none_or(|error| open.summary.ends_with(error)) => Ok(()),
        _ => shared.raise(tx, About::Feed(name), summary, 1).await,
    })?;
    shared.new_events.send_replace(());
    Ok(())
}
