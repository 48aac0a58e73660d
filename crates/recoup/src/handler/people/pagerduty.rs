//! PagerDuty, through the Events API v2.

use std::time::Duration;

use async_trait::async_trait;
use recoup_core::named_enum;
use serde_json::{Value as Json, json};

use super::{ForAlerts, Poster, Teller, facts, fitted, headline};
use crate::{
    Alert, AlertAction, Error, Result, Secret,
    handler::{Handler, Outcome, Reply},
};

const LONGEST_SUMMARY: usize = 1024;
/// It keeps an event far below the limit of 512 KB.
const LONGEST_DETAIL: usize = 16 * 1024;

/// A PagerDuty service, for pages.
#[derive(Debug, Clone)]
pub struct PagerDuty {
    /// The integration key.
    pub routing_key: Secret,
    /// How urgent its pages are.
    pub severity: Severity,
    /// Where events go. By default `https://events.pagerduty.com/v2/enqueue`.
    pub url: Secret,
}

named_enum! {
    /// What PagerDuty may base its urgency on.
    #[derive(Default)]
    pub enum Severity as "severity" {
        /// The highest.
        #[default]
        Critical = "critical",
        /// The second.
        Error = "error",
        /// The third.
        Warning = "warning",
        /// The lowest.
        Info = "info",
    }
}

struct Service {
    poster: Poster,
    settings: PagerDuty,
}

impl PagerDuty {
    /// A service in the US region, whose pages are `critical`.
    pub fn new(routing_key: impl Into<Secret>) -> Self {
        let url = "https://events.pagerduty.com/v2/enqueue".into();
        Self { routing_key: routing_key.into(), severity: Severity::default(), url }
    }

    pub(crate) fn open(&self, timeout: Duration) -> Result<impl Handler + use<>> {
        let key = self.routing_key.expose();
        if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_')) {
            let error = Error::usage("expected the key of an Events API v2 integration, which is letters and digits");
            return Err(error.under("routing_key"));
        }
        let poster = Poster::open(&self.url, self.routing_key.clone(), timeout)?;
        Ok(ForAlerts(Service { poster, settings: self.clone() }))
    }
}

#[async_trait]
impl Teller for Service {
    async fn tell(&self, id: &str, alert: &Alert) -> Reply<Outcome> {
        let key = alert.dedup_key.as_deref().unwrap_or(id);
        let event = match alert.action {
            AlertAction::Open | AlertAction::Remind | AlertAction::Test => self.trigger(key, alert),
            AlertAction::Acknowledge => self.event("acknowledge", key),
            AlertAction::Resolve => self.event("resolve", key),
            AlertAction::Log => return Reply::new(Outcome::Refused, "PagerDuty takes pages alone"),
        };
        let reply = self.poster.post(id, &event).await;
        // A trigger under an acknowledged key wakes nobody, so a new failure has a new key and the old one ends.
        match &alert.replaces {
            Some(old) if reply.verdict == Outcome::Delivered => self.poster.post(id, &self.event("resolve", old)).await,
            _ => reply,
        }
    }
}

impl Service {
    fn event(&self, action: &str, key: &str) -> Json {
        json!({ "routing_key": self.settings.routing_key.expose(), "event_action": action, "dedup_key": key })
    }

    fn trigger(&self, key: &str, alert: &Alert) -> Json {
        let summary = format!("{}: {}", headline(alert), alert.extent.as_ref().unwrap_or(&alert.summary));
        let details = [("What happened", alert.summary.clone())].into_iter().chain(facts(alert));
        let details = details.map(|(label, fact)| (label, fitted(&fact, LONGEST_DETAIL, |_| None)));
        let mut event = self.event("trigger", key);
        event["payload"] = json!({
            "summary": fitted(&summary, LONGEST_SUMMARY, |c| c.is_whitespace().then_some(" ")),
            "source": alert.cause.as_deref().unwrap_or("recoup"),
            "severity": self.settings.severity,
            "timestamp": format!("{:.3}", alert.at),
            "custom_details": details.collect::<Json>(),
        });
        event["client"] = "Recoup".into();
        event["links"] = alert.link.iter().map(|link| json!({ "href": link, "text": "Open in Recoup" })).collect();
        event
    }
}
