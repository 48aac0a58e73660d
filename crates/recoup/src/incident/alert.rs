//! What a receiver is told.

use jiff::Timestamp;
use recoup_core::incident::Notice;
use serde::{Deserialize, Serialize};

use super::IncidentDetail;
use crate::{Decimal, Error, Incident, Result, engine::Shared, handler::Event};

/// A page, a notice or a line for the log. A file, a webhook and Kafka get it as JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Alert {
    /// The incident's number, if there is one.
    pub incident: Option<i64>,
    /// What kind of news it is.
    pub action: Notice,
    /// What has happened.
    pub summary: String,
    /// The incident's cause, such as `items:bank`.
    pub cause: Option<String>,
    /// When it was written, and its figures were true.
    pub at: Timestamp,
    /// A few words that fit a subject line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// When the incident opened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// How many runs, items or events it concerns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// The money in the open items that it concerns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount: Option<Decimal>,
    /// The decimal places of `amount`, if that is in minor units.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale: Option<u32>,
    /// Both in words, and how many more may follow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extent: Option<String>,
    /// What last went wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    /// Some of the runs concerned.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<String>,
    /// The command that fixes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    /// The incident's page in the console.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
    /// The same in all alerts from a page to its resolve, and in no others of any store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dedup_key: Option<String>,
    /// The key of the acknowledged page that this one takes the place of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<String>,
}

impl Alert {
    /// Reads an event that a handler gets from [`Queue::Alerts`](crate::handler::Queue::Alerts).
    ///
    /// # Errors
    /// If it is no alert.
    pub fn of(event: &Event) -> Result<Self> {
        serde_json::from_slice(&event.payload).map_err(|error| Error::invalid(format!("this is no alert: {error}")))
    }

    pub(crate) fn new(action: Notice, summary: &str, at: Timestamp) -> Self {
        Self {
            incident: None,
            action,
            summary: summary.to_owned(),
            cause: None,
            at,
            title: None,
            since: None,
            count: None,
            amount: None,
            scale: None,
            extent: None,
            last_error: None,
            runs: Vec::new(),
            fix: None,
            link: None,
            dedup_key: None,
            replaces: None,
        }
    }

    pub(super) fn with(self, detail: &IncidentDetail) -> Self {
        let IncidentDetail { count, amount, scale, extent, last_error, runs, fix, .. } = detail.clone();
        Self {
            count: Some(count),
            amount,
            scale: amount.and(scale),
            extent: Some(extent),
            last_error,
            runs,
            fix,
            ..self
        }
    }
}

impl Shared {
    pub(super) fn alert_about(&self, notice: Notice, incident: &Incident, summary: &str) -> Alert {
        let key = |round| format!("recoup-{}-{round}", incident.uid);
        Alert {
            incident: Some(incident.id),
            cause: Some(incident.cause.clone()),
            title: Some(incident.title.clone()),
            since: Some(incident.opened_at),
            link: Some(self.link_to(incident)),
            dedup_key: Some(key(incident.round)),
            replaces: incident.round.checked_sub(1).filter(|_| notice == Notice::Open).map(key),
            ..Alert::new(notice, summary, self.clock.now())
        }
    }

    pub(super) fn link_to(&self, incident: &Incident) -> String {
        format!("{}/incidents/{}", self.project.console_link(), incident.id)
    }
}
