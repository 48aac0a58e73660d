//! What an operator does with incidents and alerts.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use recoup_core::incident::Notice;
use recoup_store::{Queue, Tx, to_json, transact};
use serde::Serialize;
use uuid::Uuid;

use super::{Alert, detail::no_such_incident, watch::undelivered};
use crate::{
    About, Engine, Error, EventFilter, EventRecord, EventStatus, Incident, Result, counted,
    define::Outlet,
    dispatch::request,
    engine::read,
    handler::{Event, Outcome, Reply},
    operate::Order,
};

/// What a receiver made of a test page.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct TestAnswer {
    /// The destination's name.
    pub destination: String,
    /// Whether it took the page.
    pub delivered: bool,
    /// Its reply, or what went wrong.
    pub answer: String,
}

/// An alert that is not delivered.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Undelivered {
    /// Its number.
    pub id: i64,
    /// Where it goes.
    pub destination: String,
    /// Where it stands.
    pub status: EventStatus,
    /// Attempts that were recorded.
    pub attempts: u64,
    /// Why the last one failed.
    pub last_error: Option<String>,
    /// When it is tried again.
    pub next_attempt: Option<jiff::Timestamp>,
    /// What it says.
    pub alert: Alert,
}

impl Engine {
    /// Ends an incident's reminders. It stays open until its cause is gone, and a new occurrence pages again.
    ///
    /// # Errors
    /// Of kind `Usage` if there is no such open incident, or it is no longer at `version`. Otherwise if the store fails.
    pub async fn acknowledge(&self, id: i64, version: Option<i64>, order: &Order) -> Result<Incident> {
        let shared = &self.0;
        let incident = transact!(shared.node().await?.step(), |tx| {
            let mut incident = as_seen(tx, id, version).await?;
            incident.acknowledge(order.operator(), shared.clock.now());
            tx.save_incident(&incident).await?;
            tx.audit(&order.entry(shared, "incidents ack", format!("incident {id}"))).await?;
            let alert = shared.alert_about(Notice::Acknowledge, &incident, &format!("Acknowledged by {order}"));
            let escalates = |name: &&String| shared.project.destinations.get(*name).is_some_and(|to| to.escalates());
            let receivers: Vec<_> = incident.paged.iter().filter(escalates).collect();
            shared.queue_alert(tx, &alert, receivers).await?;
            Ok(incident)
        })?;
        shared.new_events.send_replace(());
        Ok(incident)
    }

    /// Closes an incident by hand, so that its next occurrence pages again.
    ///
    /// Closing one about undelivered alerts gives those alerts up.
    ///
    /// # Errors
    /// As [`Engine::acknowledge`].
    pub async fn close_incident(&self, id: i64, version: Option<i64>, order: &Order) -> Result<()> {
        let shared = &self.0;
        transact!(shared.node().await?.step(), |tx| {
            let (incident, mut target) = (as_seen(tx, id, version).await?, format!("incident {id}"));
            if let About::Alerts(name) = &incident.about {
                let all = EventFilter { statuses: EventStatus::OPEN.to_vec(), ..undelivered(Some(name)) };
                let given_up = tx.discard_events(Queue::Alerts, &all).await?.len();
                target += &format!(", giving up {}", counted(given_up as u64, "alert"));
            }
            tx.audit(&order.entry(shared, "incidents close", target)).await?;
            shared.close(tx, incident, &format!("Closed by {order}")).await
        })?;
        shared.new_events.send_replace(());
        Ok(())
    }

    /// Up to `limit` alerts that are not delivered, oldest first, from after the one with this number.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn undelivered_alerts(&self, after: Option<i64>, limit: usize) -> Result<Vec<Undelivered>> {
        let shown = |(record, (event, _)): (EventRecord, (Event, _))| {
            let EventRecord { id, topic: destination, status, attempts, last_error, next_attempt, .. } = record;
            Ok(Undelivered { id, destination, status, attempts, last_error, next_attempt, alert: Alert::of(&event)? })
        };
        let filter =
            EventFilter { statuses: EventStatus::OPEN.to_vec(), after, limit: Some(limit), ..EventFilter::default() };
        read!(self.0, |tx| {
            let records = tx.events(Queue::Alerts, &filter).await?;
            let loaded = tx.load_events(Queue::Alerts, &records.iter().map(|it| it.id).collect::<Vec<_>>()).await?;
            records.into_iter().zip(loaded).map(shown).collect()
        })
    }

    /// Makes the alerts that have failed due now, with a fresh set of retries. Gives their number.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn retry_alerts(&self, order: &Order) -> Result<u64> {
        let shared = &self.0;
        let count = transact!(shared.node().await?.step(), |tx| {
            let count = tx.retry_events(Queue::Alerts, &undelivered(None), shared.clock.now()).await?;
            tx.audit(&order.entry(shared, "alerts retry", counted(count, "alert"))).await.map(|()| count)
        })?;
        shared.new_events.send_replace(());
        Ok(count)
    }

    /// Sends a test page to one destination, or to all that are paged. It goes at once, and is not tried again.
    ///
    /// # Errors
    /// If there is nobody to page, the destination gets no alerts, or the store fails. A refusal is an answer.
    pub async fn send_test_page(&self, destination: Option<&str>, order: &Order) -> Result<Vec<TestAnswer>> {
        let (shared, project) = (&self.0, &self.0.project);
        let routes =
            project.pipelines.values().filter_map(|pipeline| pipeline.alerts.as_ref()).chain([&project.alerts]);
        let paged: BTreeSet<_> = routes.flat_map(|route| &route.page).map(String::as_str).collect();
        let names = destination.map_or_else(|| paged.into_iter().collect(), |name| vec![name]);
        let outlets = names.iter().map(|name| shared.checked.outlet(name)).collect::<Result<Vec<_>>>()?;
        if outlets.is_empty() {
            return Err(Error::usage("`alerts.page` is empty, so there is nobody to page; name a destination there"));
        }
        // A bank must never be sent one.
        if let Some(name) = names.iter().find(|name| !shared.checked.alerted.contains(**name)) {
            return Err(Error::usage(format!("`{name}` gets no alerts; name it under `alerts.page` or `alerts.log`")));
        }
        let entry = order.entry(shared, "alerts test", names.join(" "));
        transact!(shared.node().await?.step(), |tx| tx.audit(&entry).await)?;
        let summary = format!("Nothing is wrong, and nothing needs doing. Sent by {order}");
        let alert = Alert {
            title: Some("Test page from Recoup".to_owned()),
            link: Some(format!("{}/", shared.project.console_link())),
            dedup_key: Some(format!("recoup-test-{}", Uuid::new_v4())),
            ..Alert::new(Notice::Test, &summary, shared.clock.now())
        };
        Ok(join_all(outlets.into_iter().map(|outlet| try_route(outlet, &alert))).await)
    }
}

async fn as_seen(tx: &mut Tx, id: i64, version: Option<i64>) -> Result<Incident> {
    let Some(incident) = tx.incident(id, true).await? else { return Err(no_such_incident(tx, id).await) };
    incident.ensure_as_seen(version).map(|()| incident)
}

async fn try_route(outlet: &Outlet, alert: &Alert) -> TestAnswer {
    let (id, topic, payload) = (Uuid::new_v4().to_string(), outlet.name.clone(), to_json(alert).into_bytes());
    let events = [Event { id, topic, payload, ..Event::default() }];
    let published = async {
        let reply = outlet.handler.publish_each(Queue::Alerts, &events).await.pop().flatten();
        reply.unwrap_or_else(|| Reply::new(Outcome::Unknown, "the handler did not try it"))
    };
    let reply = request(outlet.timeout, Outcome::Unknown, published).await;
    TestAnswer { destination: outlet.name.clone(), delivered: reply.verdict == Outcome::Delivered, answer: reply.note }
}
