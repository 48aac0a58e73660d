//! What carries items, events and alerts to a destination. The built-in ones are [`Handler`]s too.

mod file;
mod http;
mod kafka;
mod pem;
mod people;

use async_trait::async_trait;
pub(crate) use file::JsonLinesFile;
pub use http::*;
pub use kafka::{Compression, Kafka, Sasl, SaslMechanism};
pub use people::{Email, MailSecurity, PagerDuty, Severity, Slack};
pub use recoup_core::delivery::{Finding, Outcome};
pub use recoup_store::{Event, Queue};

use crate::{LookupRules, Value};

/// An item on its way out.
#[derive(Debug, Clone, Copy)]
pub struct Outgoing<'a> {
    /// Unique for the destination, across all runs.
    pub key: &'a str,
    /// A UUID, the same on every attempt.
    pub idempotency_key: &'a str,
    /// JSON, the same on every attempt.
    pub body: &'a str,
}

/// What a request came to.
#[derive(Debug, Clone)]
pub struct Reply<T> {
    /// What it means.
    pub verdict: T,
    /// The reply or the error, for a person to read. It is stored, so it must hold no secret.
    pub note: String,
    /// What hooks see as `response`.
    pub response: Value,
}

impl<T> Reply<T> {
    /// A reply with nothing for hooks.
    pub fn new(verdict: T, note: impl Into<String>) -> Self {
        Self { verdict, note: note.into(), response: Value::Null }
    }
}

/// Sends to one destination.
///
/// Each call is made once, after its intent is recorded, and is dropped at the destination's timeout. A timeout or a
/// panic is an unknown outcome. Answer [`Outcome::NotApplied`] or [`Outcome::Refused`] only when certain.
///
/// ```
/// use recoup::handler::{Handler, Outcome, Outgoing, Reply};
///
/// struct Ledger;
///
/// #[recoup::async_trait]
/// impl Handler for Ledger {
///     async fn send(&self, item: Outgoing<'_>) -> Reply<Outcome> {
///         println!("paying {}", item.body);
///         Reply::new(Outcome::Delivered, "booked")
///     }
/// }
///
/// let destination = recoup::Destination::handler(Ledger).concurrency(4);
/// ```
#[async_trait]
pub trait Handler: Send + Sync + 'static {
    /// Sends an item.
    async fn send(&self, _item: Outgoing<'_>) -> Reply<Outcome> {
        Reply::new(Outcome::Refused, "this destination takes no items")
    }

    /// How far [`Handler::lookup`] is trusted. `None` means that there is no lookup.
    fn lookup_rules(&self) -> Option<LookupRules> {
        None
    }

    /// Asks whether an item was applied. It must change nothing.
    async fn lookup(&self, _item: Outgoing<'_>) -> Reply<Finding> {
        Reply::new(Finding::Unknown, "this destination has no lookup")
    }

    /// How many events [`Handler::publish`] takes at once. With more than one, calls do not overlap.
    fn batch_size(&self) -> usize {
        1
    }

    /// How many events of one key a batch may hold. A handler that takes a key's events slowly lowers it, so that
    /// one busy key does not keep the others waiting.
    fn batch_size_per_key(&self) -> usize {
        usize::MAX
    }

    /// Publishes events or alerts, in order. The verdict holds for all of them, and a repeat must do no harm.
    async fn publish(&self, _queue: Queue, _events: &[Event]) -> Reply<Outcome> {
        Reply::new(Outcome::Refused, "this destination takes no events")
    }

    /// As [`Handler::publish`], with a reply for each event, or `None` for one that was not tried.
    ///
    /// It must try at least one, and none before the earlier ones of its key are acknowledged.
    async fn publish_each(&self, queue: Queue, events: &[Event]) -> Vec<Option<Reply<Outcome>>> {
        vec![Some(self.publish(queue, events).await); events.len()]
    }

    /// Called when the dispatcher has stopped, and has recorded every reply.
    async fn close(&self) {}
}
