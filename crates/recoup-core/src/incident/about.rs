//! The causes of incidents.

use std::{fmt, str::FromStr};

use serde::{Serialize, Serializer};

use crate::{Error, Result};

/// What an incident is about. Each has at most one open.
///
/// It is written like `items:bank`. In JSON it has `kind`, `pipeline`, `destination` and `queue`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum About<S = String> {
    /// Failed runs of a pipeline.
    Pipeline(S),
    /// Failed teardowns and undos of a pipeline.
    Cleanup(S),
    /// Runs of a pipeline that wait for a run that has failed.
    Blocked(S),
    /// Late runs of a pipeline.
    Deadline(S),
    /// Critical items of a destination.
    Items(S),
    /// Submissions for a destination that could not become items.
    Submissions(S),
    /// Critical events.
    Events,
    /// A breaker that stays open, named by its queue and destination, like `items:bank`.
    Outage(S),
    /// Events for a destination that could be sent, and have waited too long.
    Stalled(S),
    /// Alerts that a destination does not take.
    Alerts(S),
    /// Another service's outbox that cannot be read.
    Feed(S),
    /// Another service's outbox whose replication slot is too far behind.
    Lag(S),
    /// Work that no live node can take, named by what it needs, like `pipeline:payroll` or `destination:bank`.
    Unserved(S),
}

impl<S: AsRef<str>> About<S> {
    /// The variant's name, in lower case.
    pub fn kind(&self) -> &'static str {
        self.parts().0
    }

    /// The pipeline, if it is about runs.
    pub fn pipeline(&self) -> Option<&str> {
        let is_about_runs = matches!(self, Self::Pipeline(_) | Self::Cleanup(_) | Self::Blocked(_) | Self::Deadline(_));
        self.parts().1.filter(|_| is_about_runs)
    }

    /// The destination, if it is about one.
    pub fn destination(&self) -> Option<&str> {
        self.parts()
            .1
            .filter(|_| self.pipeline().is_none() && !matches!(self, Self::Feed(_) | Self::Lag(_) | Self::Unserved(_)))?
            .rsplit(':')
            .next()
    }

    /// What is held up, unless it is runs: `items`, `events` or `alerts`.
    pub fn queue(&self) -> Option<&str> {
        match self {
            Self::Items(_) | Self::Submissions(_) => Some("items"),
            Self::Events | Self::Stalled(_) | Self::Feed(_) | Self::Lag(_) => Some("events"),
            Self::Alerts(_) => Some("alerts"),
            Self::Outage(lane) => lane.as_ref().split(':').next(),
            Self::Pipeline(_) | Self::Cleanup(_) | Self::Blocked(_) | Self::Deadline(_) | Self::Unserved(_) => None,
        }
    }

    /// A few words that fit a subject line.
    pub fn title(&self) -> String {
        let name = self.pipeline().or(self.destination()).or(self.parts().1).unwrap_or_default();
        match self {
            Self::Pipeline(_) => format!("Pipeline {name} has failed"),
            Self::Cleanup(_) => format!("Pipeline {name} has failed to clean up"),
            Self::Blocked(_) => format!("Pipeline {name} is blocked"),
            Self::Deadline(_) => format!("Pipeline {name} has missed a deadline"),
            Self::Items(_) => format!("Items for {name} need a person"),
            Self::Submissions(_) => format!("Submissions for {name} were rejected"),
            Self::Events => "Events need a person".to_owned(),
            Self::Outage(_) => format!("Destination {name} is down"),
            Self::Stalled(_) => format!("Events for {name} are stalled"),
            Self::Alerts(_) => format!("Alerts do not reach {name}"),
            Self::Feed(_) => format!("Outbox {name} cannot be read"),
            Self::Lag(_) => format!("Outbox {name} has fallen behind"),
            Self::Unserved(_) => format!("No node has the {}", name.replacen(':', " ", 1)),
        }
    }

    fn parts(&self) -> (&'static str, Option<&str>) {
        let (kind, name) = match self {
            Self::Pipeline(name) => ("pipeline", name),
            Self::Cleanup(name) => ("cleanup", name),
            Self::Blocked(name) => ("blocked", name),
            Self::Deadline(name) => ("deadline", name),
            Self::Items(name) => ("items", name),
            Self::Submissions(name) => ("submissions", name),
            Self::Outage(name) => ("outage", name),
            Self::Stalled(name) => ("stalled", name),
            Self::Alerts(name) => ("alerts", name),
            Self::Feed(name) => ("feed", name),
            Self::Lag(name) => ("lag", name),
            Self::Unserved(name) => ("unserved", name),
            Self::Events => return ("events", None),
        };
        (kind, Some(name.as_ref()))
    }
}

impl<S: AsRef<str>> fmt::Display for About<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parts() {
            (kind, Some(name)) => write!(f, "{kind}:{name}"),
            (kind, None) => f.write_str(kind),
        }
    }
}

impl FromStr for About {
    type Err = Error;

    fn from_str(cause: &str) -> Result<Self> {
        let (kind, name) = cause.split_once(':').unwrap_or((cause, ""));
        let of_runs = [Self::Pipeline, Self::Cleanup, Self::Blocked, Self::Deadline];
        let others = [Self::Items, Self::Submissions, Self::Outage, Self::Stalled, Self::Alerts, Self::Feed, Self::Lag];
        let mut all = of_runs
            .into_iter()
            .chain(others)
            .chain([Self::Unserved as fn(_) -> _])
            .map(|about| about(name.to_owned()))
            .chain([Self::Events]);
        all.find(|about| about.kind() == kind).ok_or_else(|| Error::usage(format!("`{cause}` is no incident's cause")))
    }
}

/// What an incident is about.
#[derive(Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = About))]
pub(super) struct Fields<'a> {
    kind: &'a str,
    pipeline: Option<&'a str>,
    destination: Option<&'a str>,
    queue: Option<&'a str>,
}

impl<S: AsRef<str>> Serialize for About<S> {
    fn serialize<O: Serializer>(&self, out: O) -> Result<O::Ok, O::Error> {
        Fields { kind: self.kind(), pipeline: self.pipeline(), destination: self.destination(), queue: self.queue() }
            .serialize(out)
    }
}
