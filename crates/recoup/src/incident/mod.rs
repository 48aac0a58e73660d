//! Opens and closes incidents, and queues their alerts, in the transaction that causes them.

mod alert;
mod detail;
mod digest;
mod orders;
mod watch;

use std::collections::BTreeSet;

pub use alert::Alert;
pub use detail::IncidentDetail;
pub use orders::{TestAnswer, Undelivered};
use recoup_core::incident::Notice;
use recoup_store::{NewEvent, Queue, Tx, to_json};
pub(crate) use watch::watch;

use crate::{Alerts, Incident, Result, engine::Shared};

pub(crate) type About<'a> = recoup_core::incident::About<&'a str>;

/// What stands before the error in the summary of an outage.
pub(crate) const LAST_ERROR: &str = "Last error: ";

impl Shared {
    /// Records `count` occurrences, and pages unless a person has been told already.
    pub(crate) async fn raise(&self, tx: &mut Tx, about: About<'_>, summary: &str, count: usize) -> Result<()> {
        self.raise_for(tx, about, summary, count, &self.page_route(&about)).await
    }

    /// As [`Shared::raise`], for occurrences that have a route of their own.
    pub(crate) async fn raise_for(
        &self,
        tx: &mut Tx,
        about: About<'_>,
        summary: &str,
        count: usize,
        route: &BTreeSet<String>,
    ) -> Result<()> {
        let now = self.clock.now();
        let stored = tx.record_occurrence(&about.to_string(), summary, count, now).await?;
        let mut incident = stored.clone();
        let receivers = incident.occur(route, now);
        if incident != stored {
            tx.save_incident(&incident).await?;
        }
        self.page(tx, Notice::Open, incident, &receivers).await
    }

    /// Closes an incident that [`Tx::lock_incident`] gave, once its cause is gone.
    pub(crate) async fn resolve(&self, tx: &mut Tx, mut incident: Incident, summary: &str) -> Result<()> {
        incident.close(summary, self.clock.now());
        tx.save_incident(&incident).await?;
        let log = &self.receivers(incident.about.pipeline()).log;
        let alert = self.alert_about(Notice::Resolve, &incident, summary);
        self.queue_alert(tx, &alert, incident.paged.iter().chain(log)).await
    }

    /// Closes the incident about this, if one is open.
    pub(crate) async fn resolve_if_open(&self, tx: &mut Tx, about: About<'_>, summary: &str) -> Result<()> {
        match tx.lock_incident(&about.to_string()).await? {
            Some(incident) => self.resolve(tx, incident, summary).await,
            None => Ok(()),
        }
    }

    /// Tells a pipeline's `alerts.log` of something that needs nobody.
    pub(crate) async fn log_about(&self, tx: &mut Tx, pipeline: &str, summary: &str) -> Result<()> {
        let alert = Alert::new(Notice::Log, summary, self.clock.now());
        self.queue_alert(tx, &alert, &self.receivers(Some(pipeline)).log).await
    }

    /// Tells one destination what a pipeline's author wants it to hear.
    pub(crate) async fn notify(&self, tx: &mut Tx, destination: &str, summary: &str) -> Result<()> {
        self.queue_alert(tx, &Alert::new(Notice::Log, summary, self.clock.now()), [&destination.to_owned()]).await
    }

    /// Who hears of a pipeline, or of what belongs to none.
    pub(crate) fn receivers(&self, pipeline: Option<&str>) -> &Alerts {
        let own = pipeline.and_then(|name| self.project.pipelines.get(name)?.alerts.as_ref());
        own.unwrap_or(&self.project.alerts)
    }

    fn page_route(&self, about: &recoup_core::incident::About<impl AsRef<str>>) -> BTreeSet<String> {
        let mut route: BTreeSet<_> = self.receivers(about.pipeline()).page.iter().cloned().collect();
        match (about.kind(), about.queue(), about.destination()) {
            // One that takes no alerts is not paged about that.
            (_, Some("alerts"), Some(name)) => drop(route.remove(name)),
            ("outage", Some("items"), Some(name)) => {
                let senders = self.project.pipelines.values().filter(|it| it.sends_to().any(|to| to == name));
                route.extend(senders.filter_map(|it| it.alerts.as_ref()).flat_map(|own| own.page.iter().cloned()));
            }
            _ => {}
        }
        route
    }

    async fn page(&self, tx: &mut Tx, notice: Notice, incident: Incident, receivers: &BTreeSet<String>) -> Result<()> {
        if receivers.is_empty() {
            return Ok(());
        }
        let mut detail = self.describe(tx, incident).await?;
        self.add_what_may_follow(tx, &mut detail).await?;
        let alert = self.alert_about(notice, &detail.incident, &detail.incident.summary).with(&detail);
        self.queue_alert(tx, &alert, receivers).await
    }

    /// One that was paged and has since left the configuration is passed over, as nothing would send to it.
    async fn queue_alert(&self, tx: &mut Tx, alert: &Alert, to: impl IntoIterator<Item = &String>) -> Result<()> {
        let event = |receiver: &String| NewEvent {
            topic: receiver.clone(),
            key: alert.incident.map(|id| order_key(receiver, id)),
            payload: to_json(alert),
            run: None,
        };
        let receivers: BTreeSet<_> = to.into_iter().filter(|name| self.checked.alerted.contains(*name)).collect();
        tx.add_events(Queue::Alerts, &receivers.into_iter().map(event).collect::<Vec<_>>()).await
    }
}

/// The key that keeps a resolve from overtaking its own page.
fn order_key(receiver: &str, incident: i64) -> String {
    format!("{receiver}/{incident}")
}
