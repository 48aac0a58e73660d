//! One cause, one page: who hears of an occurrence, and when they hear again.

mod about;

use std::{collections::BTreeSet, time::Duration};

pub use about::About;
use jiff::Timestamp;
use serde::Serialize;

use crate::{Error, Result, duration::after, named_enum};

named_enum! {
    /// What an alert says of its incident.
    pub enum Notice as "action" {
        /// It is new, or has occurred again since it was acknowledged.
        Open = "open",
        /// Nobody has acknowledged it yet.
        Remind = "remind",
        /// Somebody has. Only a receiver that would otherwise escalate is told.
        Acknowledge = "acknowledge",
        /// Its cause is gone.
        Resolve = "resolve",
        /// There is none: this is for the log.
        Log = "log",
        /// There is none: a person is trying the route.
        Test = "test",
    }
}

named_enum! {
    /// Where an incident stands.
    pub enum IncidentState as "state" {
        /// It reminds, since nobody has acknowledged its latest occurrence.
        Open = "open",
        /// Its cause is still there, and somebody is dealing with it.
        Acknowledged = "acknowledged",
        /// Its cause is gone, or a person has closed it.
        Closed = "closed",
    }
}

#[cfg(feature = "openapi")]
crate::enum_schema!(IncidentState as "IncidentState");
#[cfg(feature = "openapi")]
crate::enum_schema!(Notice as "Notice");

/// Something that needs, or needed, a person.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Incident {
    /// Its number.
    pub id: i64,
    /// Where it stands.
    pub state: IncidentState,
    /// `about` as one word, such as `items:bank`.
    pub cause: String,
    /// Which pipeline, destination or queue it concerns.
    #[cfg_attr(feature = "openapi", schema(value_type = about::Fields))]
    pub about: About,
    /// A few words that fit a subject line.
    pub title: String,
    /// The latest occurrence, in words.
    pub summary: String,
    /// How often it has occurred.
    pub occurrences: u64,
    /// When it first did.
    pub opened_at: Timestamp,
    /// When it last did.
    pub last_at: Timestamp,
    /// When a page or reminder was last due.
    pub notified_at: Option<Timestamp>,
    /// The destinations that were paged. They hear of all that follows.
    pub paged: BTreeSet<String>,
    /// When it was acknowledged, unless it has occurred again since.
    pub acknowledged_at: Option<Timestamp>,
    /// By whom.
    pub acknowledged_by: Option<String>,
    /// When it was closed.
    pub resolved_at: Option<Timestamp>,
    /// Why.
    pub resolution: Option<String>,
    /// Rises with each occurrence, acknowledgement and closing.
    pub version: i64,
    /// Random, so that it differs between stores too.
    #[serde(skip)]
    pub uid: String,
    /// How often it has occurred again after an acknowledgement.
    #[serde(skip)]
    pub round: u32,
}

impl Incident {
    /// Takes in an occurrence whose pages go to `route`. Gives those who are paged now.
    pub fn occur(&mut self, route: &BTreeSet<String>, now: Timestamp) -> BTreeSet<String> {
        let newcomers = route - &self.paged;
        self.paged.extend(newcomers.iter().cloned());
        if self.notified_at.is_some() && self.state == IncidentState::Open {
            return newcomers;
        }
        self.round += u32::from(self.state == IncidentState::Acknowledged);
        (self.state, self.notified_at) = (IncidentState::Open, Some(now));
        (self.acknowledged_at, self.acknowledged_by) = (None, None);
        self.paged.clone()
    }

    /// When the next reminder is due, if it reminds `every` so long.
    pub fn reminder_due(&self, every: Option<Duration>) -> Option<Timestamp> {
        let every = every.filter(|_| self.state == IncidentState::Open)?;
        Some(after(self.notified_at.unwrap_or(self.opened_at), every))
    }

    /// Checks that an operator's command meets the incident that the operator saw.
    ///
    /// # Errors
    /// If it is closed, or no longer at `version`.
    pub fn ensure_as_seen(&self, version: Option<i64>) -> Result<()> {
        let Self { id, version: stored, .. } = self;
        match version {
            _ if self.state == IncidentState::Closed => {
                Err(Error::conflict(format!("there is no open incident {id}; it is closed already")))
            }
            Some(seen) if seen != *stored => Err(Error::conflict(format!(
                "incident {id} has changed meanwhile (version {stored}, not {seen}); look at it again"
            ))),
            _ => Ok(()),
        }
    }

    /// Ends the reminders, until the next occurrence.
    pub fn acknowledge(&mut self, operator: &str, now: Timestamp) {
        (self.state, self.version) = (IncidentState::Acknowledged, self.version + 1);
        (self.acknowledged_at, self.acknowledged_by) = (Some(now), Some(operator.to_owned()));
    }

    /// Closes it for good. The next occurrence of its cause opens another.
    pub fn close(&mut self, resolution: &str, now: Timestamp) {
        (self.state, self.version) = (IncidentState::Closed, self.version + 1);
        (self.resolved_at, self.resolution) = (Some(now), Some(resolution.to_owned()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_reads_back_and_names_what_it_concerns() {
        for (cause, named) in [
            ("blocked:close", [Some("close"), None, None]),
            ("items:bank", [None, Some("bank"), Some("items")]),
            ("outage:events:kafka", [None, Some("kafka"), Some("events")]),
            ("events", [None, None, Some("events")]),
        ] {
            let about: About = cause.parse().unwrap();
            assert_eq!((&*about.to_string(), [about.pipeline(), about.destination(), about.queue()]), (cause, named));
        }
        assert!("weather:bad".parse::<About>().is_err());
    }
}
