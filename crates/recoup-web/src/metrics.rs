//! Prometheus metrics, read afresh for each scrape.

use std::sync::atomic::AtomicU64;

use axum::{Router, extract::State, http::header, response::IntoResponse, routing::get};
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use recoup::{QueueVitals, Vitals};

use crate::{App, Problem};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

pub(crate) fn routes() -> Router<App> {
    Router::new().route("/metrics", get(scrape))
}

async fn scrape(State(app): State<App>) -> Result<impl IntoResponse, Problem> {
    let (vitals, mut registry, mut text) =
        (app.engine().vitals().await?, Registry::with_prefix("recoup"), String::new());
    of_store(&mut registry, &vitals);
    of_process(&mut registry, &vitals);
    encode(&mut text, &registry).map_err(Problem::internal)?;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], text))
}

fn of_store(registry: &mut Registry, vitals: &Vitals) {
    let [open, in_doubt, paused, runs, retries] = [
        ("open_items", "Items that are not closed"),
        ("items_in_doubt", "Items whose outcome is unknown, in the state in_doubt or critical"),
        ("destination_paused", "1 while an operator has paused it"),
        ("runs", "Runs in the store"),
        ("task_retries", "Task retries spent by the runs that are running or settling"),
    ]
    .map(|(name, help)| gauges(registry, name, help));
    for (name, destination) in &vitals.destinations {
        for (state, count) in &destination.open {
            open(&[("destination", name), ("state", state.as_str())], *count);
        }
        in_doubt(&[("destination", name)], destination.in_doubt);
        paused(&[("destination", name)], destination.paused.into());
    }
    for (name, pipeline) in &vitals.pipelines {
        for (state, count) in &pipeline.runs {
            runs(&[("pipeline", name), ("state", state.as_str())], *count);
        }
        retries(&[("pipeline", name)], pipeline.retries);
    }
    let backlog = gauges(registry, "open_events", "Events and alerts that are not delivered");
    let age = gauges(registry, "oldest_event_age_seconds", "How long the oldest of them has waited, or 0");
    for (queue, QueueVitals { open, oldest_age, .. }) in [("outbox", &vitals.events), ("alerts", &vitals.alerts)] {
        open.iter().for_each(|(status, count)| backlog(&[("queue", queue), ("state", status.as_str())], *count));
        age(&[("queue", queue)], oldest_age.as_secs());
    }
    let lag = gauges(registry, "slot_lag_bytes", "How much log an outbox's replication slot is behind");
    vitals.slot_lags.iter().for_each(|(name, bytes)| lag(&[("outbox", name)], *bytes));
    let incidents = Gauge::<u64, AtomicU64>::default();
    incidents.set(vitals.open_incidents);
    registry.register("open_incidents", "Incidents that are not closed", incidents);
}

fn of_process(registry: &mut Registry, vitals: &Vitals) {
    let breakers =
        gauges(registry, "breaker_open", "1 while this process holds requests back from a failing destination");
    let requests = Family::<Labels, Counter>::default();
    registry.register("requests", "Sends and lookups that this process has made", requests.clone());
    let delivered = Family::<Labels, Counter>::default();
    registry.register(
        "delivered_events",
        "Events and alerts that this process has had acknowledged",
        delivered.clone(),
    );
    for (name, lane) in &vitals.lanes {
        let (kind, destination) = name.split_once(':').unwrap_or_default();
        breakers(&[("destination", destination), ("kind", kind)], lane.breaker_open.into());
        if kind != "items" {
            let labels = owned(&[("destination", destination), ("kind", kind)]);
            delivered.get_or_create(&labels).inc_by(lane.delivered_events);
        }
        for (outcome, count) in [("answered", lane.answered), ("failed", lane.failed)] {
            let labels = owned(&[("destination", destination), ("kind", kind), ("outcome", outcome)]);
            requests.get_or_create(&labels).inc_by(count);
        }
    }
}

/// Registers a family of gauges, and gives the function that sets one.
fn gauges(registry: &mut Registry, name: &str, help: &str) -> impl Fn(&[(&'static str, &str)], u64) + use<> {
    let family = Family::<Labels, Gauge<u64, AtomicU64>>::default();
    registry.register(name, help, family.clone());
    move |labels, value| {
        family.get_or_create(&owned(labels)).set(value);
    }
}

fn owned(labels: &[(&'static str, &str)]) -> Labels {
    labels.iter().map(|(name, value)| (*name, (*value).to_owned())).collect()
}
