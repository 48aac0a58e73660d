//! Where items, events and alerts go.

use std::{path::PathBuf, sync::Arc, time::Duration};

use recoup_core::{delivery::Rules, gate::Limits};

use super::{Project, Under};
use crate::{
    Error, Result, RetryPolicy,
    handler::{Email, Handler, Http, JsonLinesFile, Kafka, PagerDuty, Slack},
};

/// How long after its intent is recorded a request may still start.
const START_WITHIN: Duration = Duration::from_secs(1);
const MOST_CONCURRENT: usize = 10_000;

/// A receiver, and the rules for sending to it.
#[derive(Clone)]
pub struct Destination {
    /// What does the sending.
    pub target: Target,
    /// The longest that one request takes.
    pub timeout: Duration,
    /// When to try again.
    pub retry: RetryPolicy,
    /// For how long the receiver applies one idempotency key only once.
    pub idempotent: Option<Duration>,
    /// Concurrency, rate, closed windows and breaker.
    pub limits: Limits,
}

/// The kind of a [`Destination`].
#[derive(Clone)]
pub enum Target {
    /// An HTTP API.
    Http(Box<Http>),
    /// A Kafka cluster, for events and alerts.
    Kafka(Box<Kafka>),
    /// A Slack channel, for alerts.
    Slack(Slack),
    /// A PagerDuty service, for pages.
    PagerDuty(PagerDuty),
    /// Mail, for alerts.
    Email(Box<Email>),
    /// A JSON Lines file.
    File(PathBuf),
    /// Rust code.
    Handler(Arc<dyn Handler>),
}

impl Destination {
    /// A destination with a 30 s timeout, 21 retries and 8 requests at once.
    pub fn new(target: Target) -> Self {
        let (timeout, retry) = (Duration::from_secs(30), RetryPolicy::for_destinations());
        Self { target, timeout, retry, idempotent: None, limits: Limits::default() }
    }

    /// An HTTP API.
    pub fn http(http: Http) -> Self {
        Self::new(Target::Http(Box::new(http)))
    }

    /// A Kafka cluster.
    pub fn kafka(kafka: Kafka) -> Self {
        Self::new(Target::Kafka(Box::new(kafka)))
    }

    /// A Slack channel. Unless it is given a rate, it is sent one message a second.
    pub fn slack(slack: Slack) -> Self {
        Self::new(Target::Slack(slack))
    }

    /// A PagerDuty service. Unless it is given a rate, it is sent 120 events a minute.
    pub fn pagerduty(pagerduty: PagerDuty) -> Self {
        Self::new(Target::PagerDuty(pagerduty))
    }

    /// Mail.
    pub fn email(email: Email) -> Self {
        Self::new(Target::Email(Box::new(email)))
    }

    /// A JSON Lines file.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::new(Target::File(path.into()))
    }

    /// Rust code.
    pub fn handler(handler: impl Handler) -> Self {
        Self::new(Target::Handler(Arc::new(handler)))
    }

    /// Sets the longest that one request takes.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Sets when to try again.
    #[must_use]
    pub fn retry(mut self, retry: RetryPolicy) -> Self {
        self.retry = retry;
        self
    }

    /// Sets how many requests may be out at once.
    #[must_use]
    pub fn concurrency(mut self, requests: usize) -> Self {
        self.limits.concurrency = requests;
        self
    }

    /// Lets several nodes send items at the same time, each so many. [`Destination::concurrency`] must be a multiple.
    #[must_use]
    pub fn concurrency_per_node(mut self, requests: usize) -> Self {
        self.limits.concurrency_per_node = Some(requests);
        self
    }

    /// Whether it goes on paging by itself until it hears of an acknowledgement.
    pub(crate) fn escalates(&self) -> bool {
        matches!(self.target, Target::PagerDuty(_))
    }

    /// The service's name, if it is one that people read.
    pub(crate) fn for_people(&self) -> Option<&'static str> {
        match self.target {
            Target::Slack(_) => Some("Slack"),
            Target::PagerDuty(_) => Some("PagerDuty"),
            Target::Email(_) => Some("mail"),
            _ => None,
        }
    }

    /// Checks that it can be sent `what`: items or events.
    pub(crate) fn takes(&self, name: &str, what: &str) -> Result<()> {
        let refusal = |service| format!("`{name}` is {service}, which takes alerts alone and no {what}");
        self.for_people().map_or(Ok(()), |service| Err(Error::usage(refusal(service))))
    }

    /// Checks that it can be told what needs nobody.
    pub(crate) fn takes_notices(&self, name: &str) -> Result<()> {
        let refusal = "which would open an incident that nothing resolves; name it under `alerts.page` alone";
        if self.escalates() { Err(Error::usage(format!("`{name}` is PagerDuty, {refusal}"))) } else { Ok(()) }
    }

    /// Its limits, with the service's own rate if it is given none.
    pub(crate) fn limits(&self) -> Limits {
        let documented = match self.target {
            Target::Slack(_) => "1/s".parse().ok(),
            Target::PagerDuty(_) => "120/m".parse().ok(),
            _ => None,
        };
        Limits { rate: self.limits.rate.or(documented), ..self.limits.clone() }
    }

    /// Checks the settings, and gives the handler with the rules for items.
    pub(crate) fn open(&self, project: &Project) -> Result<(Arc<dyn Handler>, Rules)> {
        if self.timeout.is_zero() {
            return Err(Error::usage("must be longer than 0s").under("timeout"));
        }
        if !(1..=MOST_CONCURRENT).contains(&self.limits.concurrency) {
            return Err(Error::usage(format!("must be between 1 and {MOST_CONCURRENT}")).under("concurrency"));
        }
        let Limits { concurrency, concurrency_per_node, .. } = self.limits;
        if concurrency_per_node.is_some_and(|each| each >= concurrency || !concurrency.is_multiple_of(each)) {
            let rule = format!(
                "`concurrency` ({concurrency}) is the limit for all nodes together, and must be this times the number \
                 of nodes that may send: two or more"
            );
            return Err(Error::usage(rule).under("concurrency_per_node"));
        }
        if self.retry.is_selective() {
            return Err(Error::usage("`only` and `except` are for tasks; `outcomes` says what a destination retries")
                .under("retry"));
        }
        let handler: Arc<dyn Handler> = match &self.target {
            Target::Http(http) => Arc::new(http.open(&project.base, self.timeout).under("http")?),
            #[cfg(feature = "kafka")]
            Target::Kafka(kafka) => Arc::new(kafka.open(&project.base, self.timeout).under("kafka")?),
            #[cfg(not(feature = "kafka"))]
            Target::Kafka(_) => return Err(Error::usage("this build lacks the cargo feature `kafka`").under("kafka")),
            Target::Slack(slack) => Arc::new(slack.open(self.timeout).under("slack")?),
            Target::PagerDuty(pagerduty) => Arc::new(pagerduty.open(self.timeout).under("pagerduty")?),
            #[cfg(feature = "email")]
            Target::Email(email) => Arc::new(email.open(&project.base, self.timeout).under("email")?),
            #[cfg(not(feature = "email"))]
            Target::Email(_) => return Err(Error::usage("this build lacks the cargo feature `email`").under("email")),
            Target::File(path) => Arc::new(JsonLinesFile::new(project.base.join(path))),
            Target::Handler(handler) => Arc::clone(handler),
        };
        let rules = Rules {
            retry: self.retry.clone().max_delay(project.max_retry_delay),
            timeout: self.timeout + START_WITHIN,
            lookup: handler.lookup_rules(),
            idempotent: self.idempotent,
            repeatable: false,
        };
        Ok((handler, rules))
    }
}
