//! The dispatcher: a loop for each destination and kind of delivery, so that an outage cannot starve its own page.

mod claim;
mod events;
mod floor;
mod gate;
mod hooks;
mod items;
mod lane;
mod outcomes;
mod seldom;
mod submissions;
mod terms;
mod work;

use std::{
    sync::{Arc, PoisonError},
    time::Duration,
};

use events::Events;
pub(crate) use events::Offers;
use indexmap::IndexMap;
use items::Items;
pub(crate) use items::look_up;
pub(crate) use outcomes::{Also, Change};
use recoup_store::{Backlog, Queue, Topics};
use serde::Serialize;
pub(crate) use terms::{
    PAST, Terms, TermsCache, digest_of, idempotency_key, new_item, past_with_present, read_row, read_row_and_past,
};
use tokio::task::JoinSet;
pub(crate) use work::request;

use crate::{
    Engine, ItemFilter, ItemState, Result,
    engine::{Shared, read},
};

const DRAIN_POLL: Duration = Duration::from_millis(200);

/// What is left once nothing more can go out by itself.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Leftovers {
    /// Open items.
    pub items: u64,
    /// Destinations that items or submissions wait for, and that the project does not have.
    pub unknown_destinations: Vec<String>,
    /// The entries of `outbox.databases` that a drain could not read, each with its error.
    pub unread_outboxes: IndexMap<String, String>,
    /// Undelivered events.
    pub events: Backlog,
    /// Undelivered alerts.
    pub alerts: Backlog,
}

impl Engine {
    /// Sends items, events and alerts in the background until [`Engine::close`]. Running a pipeline starts it too.
    pub fn start_dispatcher(&self) {
        let shared = &self.0;
        let mut started = shared.lanes.lock().unwrap_or_else(PoisonError::into_inner);
        if started.is_some() || *shared.stopping.borrow() {
            return;
        }
        let lanes = started.insert(JoinSet::new());
        lanes.spawn(crate::incident::watch(Arc::clone(shared)));
        lanes.spawn(Arc::clone(shared).sample_until_stopped());
        if !shared.project.routes.is_empty() {
            lanes.spawn(floor::keep_up(Arc::clone(shared)));
        }
        for name in shared.project.feeds.keys() {
            lanes.spawn(crate::feed::run(Arc::clone(shared), name.clone()));
        }
        for outlet in shared.checked.outlets.values() {
            lanes.spawn(lane::run(Arc::clone(shared), Arc::clone(outlet), Items::new(shared, outlet)));
            for queue in [Queue::Outbox, Queue::Alerts] {
                // Every lane refuses unrouted events itself, so that none is overtaken by a later one of its key.
                let topics = shared.topics(queue, |name| name == outlet.name);
                if topics.routes.iter().any(|(_, ours)| *ours) {
                    lanes.spawn(lane::run(
                        Arc::clone(shared),
                        Arc::clone(outlet),
                        Events::new(shared, outlet, queue, topics),
                    ));
                }
            }
        }
    }

    /// Waits for the requests that are out, and records them. Nothing is sent afterwards, but the store stays open.
    pub async fn stop_dispatcher(&self) {
        self.0.stop_dispatcher().await;
    }

    /// Whether an event or alert will still go out by itself. It reads no backlog.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn has_moving_events(&self) -> Result<bool> {
        self.0.has_moving_events(None).await
    }

    /// Sends until only a person could do more, or `stop` ends. Gives what is left.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn drain(&self, stop: impl Future<Output = ()>) -> Result<Leftovers> {
        self.start_dispatcher();
        let shared = &self.0;
        let is_still = async || Ok(!shared.has_moving_items().await? && !shared.has_moving_events(None).await?);
        let mut unread_outboxes = IndexMap::new();
        let drained = async {
            // Feeds may add events after the first look, and their rows hear of those only once they have gone out.
            let mut calm_looks = 0;
            while calm_looks < 2 {
                if is_still().await? && shared.are_feeds_drained(&mut unread_outboxes).await {
                    calm_looks += 1;
                } else {
                    calm_looks = 0;
                    tokio::time::sleep(DRAIN_POLL).await;
                }
            }
            shared.last_look(None).await?;
            shared.wait_until(is_still).await
        };
        tokio::select! {
            drained = drained => drained?,
            error = self.until_outdated() => return Err(error),
            () = stop => shared.stop_dispatcher().await,
        }
        let open = ItemFilter { open: true, ..ItemFilter::default() };
        let sums = read!(shared, |tx| tx.item_sums(&open).await)?;
        let (events, alerts) = shared.backlogs(None).await?;
        let items = ItemState::ALL.iter().filter_map(|state| sums.by_state.get(state)).map(|sum| sum.count).sum();
        let mut unknown_destinations = read!(shared, |tx| tx.busy_destinations().await)?;
        unknown_destinations.retain(|name| !shared.checked.outlets.contains_key(name));
        Ok(Leftovers { items, unknown_destinations, unread_outboxes, events, alerts })
    }
}

impl Shared {
    /// Waits for the requests that are out, and records them. Nothing is sent afterwards.
    pub(crate) async fn stop_dispatcher(&self) {
        self.stopping.send_replace(true);
        let lanes = self.lanes.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(mut lanes) = lanes {
            while lanes.join_next().await.is_some() {}
            for outlet in self.checked.outlets.values() {
                let _ = work::guarded(outlet.timeout, outlet.handler.close()).await;
            }
            self.sample().await;
        }
    }

    /// Waits until no alert, and no event of `run`, will go out by itself.
    pub(crate) async fn deliver_events(&self, run: &str) -> Result<()> {
        self.wait_for_events(run).await?;
        self.last_look(Some(run)).await?;
        self.wait_for_events(run).await
    }

    async fn wait_for_events(&self, run: &str) -> Result<()> {
        let mut idle = self.went_idle.subscribe();
        while self.has_moving_events(Some(run)).await? {
            let _ = tokio::time::timeout(DRAIN_POLL, idle.changed()).await;
        }
        Ok(())
    }

    async fn wait_until(&self, done: impl AsyncFn() -> Result<bool>) -> Result<()> {
        while !done().await? {
            tokio::time::sleep(DRAIN_POLL).await;
        }
        Ok(())
    }

    /// The undelivered events, of one run if given, and alerts that this project has destinations for.
    pub(crate) async fn backlogs(&self, run: Option<&str>) -> Result<(Backlog, Backlog)> {
        let [events, alerts] = [Queue::Outbox, Queue::Alerts].map(|queue| self.topics(queue, |_| true));
        read!(self, |tx| Ok((
            tx.backlog(Queue::Outbox, &events, run).await?,
            tx.backlog(Queue::Alerts, &alerts, None).await?
        )))
    }

    async fn has_moving_events(&self, run: Option<&str>) -> Result<bool> {
        let paused = self.paused().await?;
        let goes_on = |name: &str| !paused.iter().any(|paused| paused == name);
        let [events, alerts] = [Queue::Outbox, Queue::Alerts].map(|queue| self.topics(queue, goes_on));
        // Events come first, since the last of them to fail may queue an alert.
        read!(self, |tx| Ok(tx.has_moving_events(Queue::Outbox, &events, run).await?
            || tx.has_moving_events(Queue::Alerts, &alerts, None).await?))
    }

    async fn has_moving_items(&self) -> Result<bool> {
        let paused = self.paused().await?;
        for name in self.checked.outlets.keys().filter(|name| !paused.contains(name)) {
            if read!(self, |tx| tx.has_moving_items(name).await)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(crate) async fn paused(&self) -> Result<Vec<String>> {
        let mut paused = Vec::new();
        for name in self.checked.outlets.keys() {
            if read!(self, |tx| tx.destination_orders(name).await)?.paused {
                paused.push(name.clone());
            }
        }
        Ok(paused)
    }

    /// The topics whose destination is `ours`, and, if there are any, the outbox's topics that have none.
    pub(crate) fn topics(&self, queue: Queue, ours: impl Fn(&str) -> bool) -> Topics {
        let (project, route) = (&self.project, |(pattern, name): (&String, &String)| (pattern.clone(), ours(name)));
        let routes: Vec<_> = match queue {
            Queue::Outbox => project.routes.iter().map(route).collect(),
            Queue::Alerts => self.checked.alerted.iter().map(|name| route((name, name))).collect(),
        };
        Topics { rest: queue == Queue::Outbox && routes.iter().any(|(_, ours)| *ours), routes }
    }
}
