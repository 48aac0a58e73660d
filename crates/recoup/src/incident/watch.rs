//! What no transaction causes: reminders, digests, a stalled outbox, alerts that fail, and causes that fade away.
//!
//! Every process with a dispatcher watches. Each looks again under the incident's lock, so only one of them acts.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use recoup_core::{duration::after, incident::Notice, window::closed_until};
use recoup_store::{Queue, Tx, Window, transact};

use super::order_key;
use crate::{
    About, EventFilter, EventStatus, Incident, IncidentFilter, Result,
    engine::{Shared, read},
};

const POLL: Duration = Duration::from_secs(5);
/// Events are old too just after a restart, a pause or a repair. They get this long to leave.
const TO_CATCH_UP: Duration = Duration::from_secs(60);

/// Runs until the engine stops.
pub(crate) async fn watch(shared: Arc<Shared>) {
    let (paging, mut stopping) = (&shared.project.paging, shared.stopping.subscribe());
    // Nothing that happens after a look can be due before the next one.
    let poll = [paging.remind_every, paging.stalled_after, Some(paging.digest_every)].into_iter().flatten();
    let (poll, mut due, mut behind_since) = (poll.fold(POLL, Duration::min), None, HashMap::new());
    loop {
        tokio::select! {
            biased;
            _ = stopping.wait_for(|stop| *stop) => return,
            () = shared.clock.sleep(due, poll) => {}
        }
        let looked = async {
            let digest = shared.send_digests(None, shared.clock.now()).await?;
            shared.watch_outbox(&mut behind_since).await?;
            Ok::<_, crate::Error>(shared.tend_incidents().await?.into_iter().chain(digest).min())
        };
        due = looked.await.inspect_err(|error| tracing::warn!("incidents: {error}")).ok().flatten();
    }
}

/// The alerts that have failed, and are neither delivered nor given up.
pub(super) fn undelivered(destination: Option<&str>) -> EventFilter {
    let statuses = vec![EventStatus::Failed, EventStatus::Critical];
    EventFilter { statuses, topic: destination.map(str::to_owned), ..EventFilter::default() }
}

impl Shared {
    /// Before a command ends: queues what would otherwise wait for a process that may never come.
    pub(crate) async fn last_look(&self, run: Option<&str>) -> Result<()> {
        self.send_digests(run, Timestamp::MAX).await?;
        self.tend_incidents().await.map(drop)
    }

    /// Closes what is over, and reminds of the rest. Gives when the next reminder is due.
    async fn tend_incidents(&self) -> Result<Option<Timestamp>> {
        let open = read!(self, |tx| tx.incidents(&IncidentFilter::unresolved()).await)?;
        self.watch_alerts(&open).await?;
        let (every, mut later) = (self.project.paging.remind_every, Vec::new());
        for seen in open {
            let is_due = |incident: &Incident| incident.reminder_due(every).is_some_and(|due| due <= self.clock.now());
            if !is_due(&seen) && read!(self, |tx| self.end_of(tx, &seen.about).await)?.is_none() {
                later.extend(seen.reminder_due(every));
                continue;
            }
            transact!(self.store.repeatable(), |tx| {
                let Some(incident) = tx.lock_incident(&seen.cause).await? else { return Ok(()) };
                match self.end_of(tx, &incident.about).await? {
                    Some(words) => self.close(tx, incident, &words).await,
                    None if is_due(&incident) => self.remind(tx, incident).await,
                    None => Ok(()),
                }
            })?;
            self.new_events.send_replace(());
        }
        Ok(later.into_iter().min())
    }

    /// Closes a pipeline's `blocked` incident if an operator's command has freed its runs, driven or not.
    pub(crate) async fn review_blocked(&self, tx: &mut Tx, pipeline: &str) -> Result<()> {
        let Some(incident) = tx.lock_incident(&About::Blocked(pipeline).to_string()).await? else { return Ok(()) };
        match self.end_of(tx, &incident.about).await? {
            Some(words) => self.close(tx, incident, &words).await,
            None => Ok(()),
        }
    }

    pub(super) async fn close(&self, tx: &mut Tx, incident: Incident, words: &str) -> Result<()> {
        tx.clear_alarm(None, &incident.cause).await?;
        self.resolve(tx, incident, words).await
    }

    /// The notice, if the cause has gone without a transaction that could have closed its incident.
    async fn end_of(&self, tx: &mut Tx, about: &About) -> Result<Option<String>> {
        let name = about.pipeline().or(about.destination()).unwrap_or_default();
        let (is_over, words) = match about {
            About::Blocked(_) => {
                (!self.has_blocked_run(tx, name).await?, format!("No run of `{name}` is blocked any more."))
            }
            About::Alerts(_) => {
                let first = EventFilter { limit: Some(1), ..undelivered(Some(name)) };
                (tx.events(Queue::Alerts, &first).await?.is_empty(), format!("Alerts reach `{name}` again."))
            }
            // Another process may have a configuration that this one lacks.
            _ if !self.checked.outlets.contains_key(name) => return Ok(None),
            About::Stalled(_) => {
                let limit = self.project.paging.stalled_after.unwrap_or(Duration::MAX);
                let oldest = self.oldest_sendable(tx, name).await?;
                // At half the limit, so that a relay which hovers around it does not page again and again.
                let is_over = oldest.is_none_or(|since| after(since, limit / 2) > self.clock.now());
                (is_over, format!("Events for `{name}` are no longer stalled."))
            }
            About::Outage(_) => {
                let is_over = match about.queue() {
                    Some("items") => !tx.has_moving_items(name).await?,
                    _ => {
                        !tx.has_moving_events(Queue::Outbox, &self.topics(Queue::Outbox, |to| to == name), None).await?
                    }
                };
                (is_over, format!("Nothing waits for `{name}` any more."))
            }
            _ => return Ok(None),
        };
        Ok(is_over.then_some(words))
    }

    /// A receiver that has not taken the page yet gets another try of that, so that reminders do not pile up.
    async fn remind(&self, tx: &mut Tx, mut incident: Incident) -> Result<()> {
        let now = self.clock.now();
        // The route may have changed since the page. Items are routed by their runs, unless nobody is left to hear.
        let is_heard = incident.paged.iter().any(|name| self.checked.alerted.contains(name));
        if !(is_heard && matches!(incident.about, About::Items(_))) {
            incident.paged.extend(self.page_route(&incident.about));
        }
        incident.notified_at = Some(now);
        tx.save_incident(&incident).await?;
        let mut receivers = BTreeSet::new();
        for name in &incident.paged {
            let (key, statuses) = (Some(order_key(name, incident.id)), EventStatus::OPEN.to_vec());
            let waiting = EventFilter { key, statuses, ..EventFilter::default() };
            if tx.count_events(Queue::Alerts, &waiting).await? == 0 {
                receivers.insert(name.clone());
            } else {
                let critical = EventFilter { statuses: vec![EventStatus::Critical], ..waiting };
                tx.retry_events(Queue::Alerts, &critical, now).await?;
            }
        }
        self.page(tx, Notice::Remind, incident, &receivers).await
    }

    /// Tells the other receivers of one that refuses alerts or keeps failing them.
    ///
    /// That page may fail too. It then opens at most one incident for each receiver, so there is no loop.
    async fn watch_alerts(&self, open: &[Incident]) -> Result<()> {
        let first = |name: Option<&str>| EventFilter { limit: Some(1), ..undelivered(name) };
        if self.checked.alerted.is_empty() || read!(self, |tx| tx.events(Queue::Alerts, &first(None)).await)?.is_empty()
        {
            return Ok(());
        }
        for outlet in self.checked.outlets.values().filter(|outlet| self.checked.alerted.contains(&outlet.name)) {
            let (name, about) = (&outlet.name, About::Alerts(&*outlet.name));
            if open.iter().any(|incident| incident.cause == about.to_string()) {
                continue;
            }
            let is_overdue = |since| after(since, outlet.limits.breaker.page_after) <= self.clock.now();
            let failing = read!(self, |tx| tx.events(Queue::Alerts, &undelivered(Some(name))).await)?;
            let mut failing = failing.into_iter();
            let Some(alert) = failing.find(|it| it.status == EventStatus::Critical || is_overdue(it.created_at)) else {
                continue;
            };
            let error = alert.last_error.unwrap_or_default();
            let summary = format!("An alert of {:.0} has not reached `{name}`, and is kept: {error}", alert.created_at);
            tracing::warn!("{summary}");
            self.raise_unless_open(about, &summary).await?;
        }
        Ok(())
    }

    /// `behind_since` holds when this process first saw each destination's events too old.
    async fn watch_outbox(&self, behind_since: &mut HashMap<String, Timestamp>) -> Result<()> {
        let Some(limit) = self.project.paging.stalled_after else { return Ok(()) };
        for name in self.project.routes.values().collect::<BTreeSet<_>>() {
            let (oldest, now) = (read!(self, |tx| self.oldest_sendable(tx, name).await)?, self.clock.now());
            let Some(oldest) = oldest.filter(|oldest| after(*oldest, limit) <= now) else {
                behind_since.remove(name);
                continue;
            };
            if after(*behind_since.entry(name.clone()).or_insert(now), limit.min(TO_CATCH_UP)) > now {
                continue;
            }
            // An outage has a page of its own.
            let open = read!(self, |tx| tx.incidents(&IncidentFilter::unresolved()).await)?;
            if !open.iter().any(|it| (it.about.queue(), it.about.destination()) == (Some("events"), Some(name))) {
                let summary = format!(
                    "An event for `{name}` could have been sent since {oldest:.0}, and still waits. The receiver, or its \
                     `rate` or `concurrency`, may be too slow."
                );
                self.raise_unless_open(About::Stalled(name), &summary).await?;
            }
        }
        Ok(())
    }

    /// Since when the oldest event has waited that nothing but the relay holds back.
    async fn oldest_sendable(&self, tx: &mut Tx, name: &str) -> Result<Option<Timestamp>> {
        let (now, topics) = (self.clock.now(), self.topics(Queue::Outbox, |to| to == name));
        if closed_until(&self.checked.outlet(name)?.limits.closed, now, now).is_some() {
            return Ok(None);
        }
        let due = tx.due_events(Queue::Outbox, &topics, name, Window { size: 1, ..Window::default() }, now).await?;
        let ids: Vec<_> = due.iter().map(|event| event.row).collect();
        if ids.is_empty() {
            return Ok(None);
        }
        let events = tx.events(Queue::Outbox, &EventFilter { ids, ..EventFilter::default() }).await?;
        Ok(events.iter().map(|event| event.next_attempt.unwrap_or(event.created_at)).min())
    }

    pub(crate) async fn raise_unless_open(&self, about: super::About<'_>, summary: &str) -> Result<()> {
        transact!(self.store.repeatable(), |tx| match tx.lock_incident(&about.to_string()).await? {
            Some(_) => Ok(()),
            None => self.raise(tx, about, summary, 1).await,
        })?;
        self.new_events.send_replace(());
        Ok(())
    }
}
