//! Opens and closes incidents, and queues their alerts, in the transaction that causes them.

use std::fmt;

use recoup_core::incident::{Notice, notice_of_occurrence};
use recoup_store::{Incident, NewEvent, Queue, Tx};

use crate::{Alerts, Result, Value, engine::Shared};

/// What an incident is about. Each has at most one open.
#[derive(Clone, Copy)]
pub(crate) enum About<'a> {
    /// Failed runs of a pipeline.
    Pipeline(&'a str),
    /// Failed teardowns and undos of a pipeline.
    Cleanup(&'a str),
    /// Runs of a pipeline that wait for a run that has failed.
    Blocked(&'a str),
    /// Late runs of a pipeline.
    Deadline(&'a str),
    /// Critical items of a destination.
    Items(&'a str),
    /// Submissions for a destination that could not become items.
    Submissions(&'a str),
    /// Critical events.
    Events,
    /// A breaker that stays open.
    Outage(&'a str),
}

impl fmt::Display for About<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pipeline(name) => write!(f, "pipeline:{name}"),
            Self::Cleanup(name) => write!(f, "cleanup:{name}"),
            Self::Blocked(name) => write!(f, "blocked:{name}"),
            Self::Deadline(name) => write!(f, "deadline:{name}"),
            Self::Items(destination) => write!(f, "items:{destination}"),
            Self::Submissions(destination) => write!(f, "submissions:{destination}"),
            Self::Events => f.write_str("events"),
            Self::Outage(lane) => write!(f, "outage:{lane}"),
        }
    }
}

impl Shared {
    /// Records `count` occurrences, and pages unless a person has been told already.
    pub(crate) async fn raise(&self, tx: &mut Tx, about: About<'_>, summary: &str, count: usize) -> Result<()> {
        let now = self.clock.now();
        let mut incident = tx.record_occurrence(&about.to_string(), summary, count, now).await?;
        let Some(notice) = notice_of_occurrence(incident.notified_at, now) else { return Ok(()) };
        incident.notified_at = Some(now);
        tx.save_incident(&incident).await?;
        self.alert(tx, notice, Some(&incident), summary).await
    }

    /// Closes an incident that [`Tx::lock_incident`] gave, once its cause is gone.
    pub(crate) async fn resolve(&self, tx: &mut Tx, mut incident: Incident, summary: &str) -> Result<()> {
        incident.resolved_at = Some(self.clock.now());
        tx.save_incident(&incident).await?;
        self.alert(tx, Notice::Resolve, Some(&incident), summary).await
    }

    /// Tells `alerts.log` of something that needs nobody.
    pub(crate) async fn log(&self, tx: &mut Tx, summary: &str) -> Result<()> {
        self.alert(tx, Notice::Log, None, summary).await
    }

    /// As [`Shared::log`], for a pipeline that may have receivers of its own.
    pub(crate) async fn log_about(&self, tx: &mut Tx, pipeline: &str, summary: &str) -> Result<()> {
        self.alert_to(tx, self.receivers(Some(pipeline)), Notice::Log, None, summary).await
    }

    /// Tells one destination what a pipeline's author wants it to hear.
    pub(crate) async fn notify(&self, tx: &mut Tx, destination: &str, summary: &str) -> Result<()> {
        let alerts = Alerts { page: Vec::new(), log: vec![destination.to_owned()] };
        self.alert_to(tx, &alerts, Notice::Log, None, summary).await
    }

    fn receivers(&self, pipeline: Option<&str>) -> &Alerts {
        let own = pipeline.and_then(|name| self.project.pipelines.get(name)?.alerts.as_ref());
        own.unwrap_or(&self.project.alerts)
    }

    async fn alert(&self, tx: &mut Tx, notice: Notice, incident: Option<&Incident>, summary: &str) -> Result<()> {
        let cause = incident.and_then(|incident| incident.cause.split_once(':'));
        let of_runs = cause.filter(|(kind, _)| matches!(*kind, "pipeline" | "cleanup" | "blocked" | "deadline"));
        self.alert_to(tx, self.receivers(of_runs.map(|(_, pipeline)| pipeline)), notice, incident, summary).await
    }

    async fn alert_to(
        &self,
        tx: &mut Tx,
        alerts: &Alerts,
        notice: Notice,
        incident: Option<&Incident>,
        summary: &str,
    ) -> Result<()> {
        let mut receivers: Vec<_> = match notice {
            Notice::Open | Notice::Remind => alerts.page.iter().collect(),
            Notice::Resolve => alerts.page.iter().chain(&alerts.log).collect(),
            Notice::Log => alerts.log.iter().collect(),
        };
        receivers.sort();
        receivers.dedup();
        let payload = Value::map([
            ("incident", incident.map(|incident| incident.id).into()),
            ("action", notice.as_str().into()),
            ("summary", summary.into()),
            ("cause", incident.map(|incident| incident.cause.as_str()).into()),
            ("at", self.clock.now().into()),
        ]);
        let alert = |receiver: &String| NewEvent {
            topic: receiver.clone(),
            // A resolve must not overtake its own page.
            key: incident.map(|incident| format!("{receiver}/{}", incident.id)),
            payload: payload.to_json(),
            run: None,
        };
        tx.add_events(Queue::Alerts, &receivers.into_iter().map(alert).collect::<Vec<_>>()).await
    }
}
