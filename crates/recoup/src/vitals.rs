//! The figures that a monitor asks for.

use std::{
    collections::BTreeMap,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use jiff::Timestamp;
use recoup_store::{DestinationOrders, Queue, Tx};

use crate::{Engine, EventFilter, EventStatus, ItemState, Result, RunState, engine::read};

/// How things stand. What the project names is there even when its counts are 0.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Vitals {
    /// By destination.
    pub destinations: BTreeMap<String, DestinationVitals>,
    /// By pipeline.
    pub pipelines: BTreeMap<String, PipelineVitals>,
    /// The outbox.
    pub events: QueueVitals,
    /// Pages and notices.
    pub alerts: QueueVitals,
    /// Incidents that are not closed.
    pub open_incidents: u64,
    /// How many bytes of log the replication slot of each feed is behind, where that could be learnt.
    pub slot_lags: BTreeMap<String, u64>,
    /// This engine's own requests, under names such as `items:bank`, `events:kafka` and `alerts:slack`.
    pub lanes: BTreeMap<String, LaneVitals>,
}

/// A destination's items.
#[derive(Debug, Clone)]
pub struct DestinationVitals {
    /// How many are in each open state.
    pub open: BTreeMap<ItemState, u64>,
    /// Those that are `in_doubt`, or critical because their outcome is unknown.
    pub in_doubt: u64,
    /// Whether an operator has paused it.
    pub paused: bool,
}

/// A pipeline's runs.
#[derive(Debug, Clone)]
pub struct PipelineVitals {
    /// How many are in each state.
    pub runs: BTreeMap<RunState, u64>,
    /// The task retries that its running and settling runs have spent.
    pub retries: u64,
}

/// Events that are not delivered.
#[derive(Debug, Clone, Default)]
pub struct QueueVitals {
    /// How many have each open status.
    pub open: BTreeMap<EventStatus, u64>,
    /// How long the oldest has waited.
    pub oldest_age: Duration,
}

/// The sends and lookups of one kind of delivery to one destination.
#[derive(Debug, Clone, Copy, Default)]
pub struct LaneVitals {
    /// Those that the destination answered, even with a refusal.
    pub answered: u64,
    /// Those that count against its breaker.
    pub failed: u64,
    /// The events or alerts that it has acknowledged, whether they were stored or not.
    pub delivered_events: u64,
    /// Whether requests are held back.
    pub breaker_open: bool,
}

#[derive(Default)]
pub(crate) struct Meters {
    lanes: Mutex<BTreeMap<String, LaneVitals>>,
    /// Monitors take turns, so that slow counts cannot take up the store's connections.
    turn: tokio::sync::Mutex<()>,
}

impl Meters {
    pub(crate) fn update(&self, lane: &str, update: impl FnOnce(&mut LaneVitals)) {
        update(self.lanes.lock().unwrap_or_else(PoisonError::into_inner).entry(lane.to_owned()).or_default());
    }
}

impl Default for DestinationVitals {
    fn default() -> Self {
        let open = ItemState::ALL.iter().filter(|state| state.is_open()).map(|state| (*state, 0)).collect();
        Self { open, in_doubt: 0, paused: false }
    }
}

impl Default for PipelineVitals {
    fn default() -> Self {
        Self { runs: RunState::ALL.iter().map(|state| (*state, 0)).collect(), retries: 0 }
    }
}

impl Engine {
    /// Counts what is open, and the runs. Items and events that are closed cost it nothing.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn vitals(&self) -> Result<Vitals> {
        let (shared, _turn) = (&self.0, self.0.meters.turn.lock().await);
        let mut vitals = read!(shared, snapshot, |tx| stored_vitals(tx, shared.clock.now()).await)?;
        for name in shared.project.destinations.keys() {
            vitals.destinations.entry(name.clone()).or_default().paused = self.destination_orders(name).await?.paused;
        }
        for name in shared.project.pipelines.keys() {
            vitals.pipelines.entry(name.clone()).or_default();
        }
        vitals.slot_lags = shared.slot_lags().await;
        vitals.lanes = shared.meters.lanes.lock().unwrap_or_else(PoisonError::into_inner).clone();
        Ok(vitals)
    }

    /// What operators have set for a destination.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn destination_orders(&self, destination: &str) -> Result<DestinationOrders> {
        read!(self.0, |tx| tx.destination_orders(destination).await)
    }

    /// The pipelines whose runs no server starts.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn paused_pipelines(&self) -> Result<Vec<String>> {
        self.0.paused_pipelines().await
    }
}

async fn stored_vitals(tx: &mut Tx, now: Timestamp) -> Result<Vitals> {
    let mut vitals = Vitals {
        events: queue_vitals(tx, Queue::Outbox, now).await?,
        alerts: queue_vitals(tx, Queue::Alerts, now).await?,
        open_incidents: tx.open_incident_total().await?,
        ..Vitals::default()
    };
    for (name, open, unknown) in tx.open_item_totals().await? {
        let in_doubt = unknown + open.get(&ItemState::InDoubt).unwrap_or(&0);
        vitals.destinations.insert(name, DestinationVitals { open, in_doubt, paused: false });
    }
    for (name, state, count) in tx.run_totals().await? {
        vitals.pipelines.entry(name).or_default().runs.insert(state, count);
    }
    for run in tx.active_runs().await?.into_iter().filter(|run| !run.state.is_final()) {
        vitals.pipelines.entry(run.pipeline).or_default().retries += u64::from(run.retries);
    }
    Ok(vitals)
}

async fn queue_vitals(tx: &mut Tx, queue: Queue, now: Timestamp) -> Result<QueueVitals> {
    let none = EventStatus::OPEN.iter().map(|status| (*status, 0));
    let first = EventFilter { statuses: EventStatus::OPEN.to_vec(), limit: Some(1), ..EventFilter::default() };
    let age = tx.events(queue, &first).await?.pop().map(|event| now.duration_since(event.created_at));
    Ok(QueueVitals {
        open: none.chain(tx.open_event_totals(queue).await?).collect(),
        oldest_age: age.and_then(|age| age.try_into().ok()).unwrap_or_default(),
    })
}
