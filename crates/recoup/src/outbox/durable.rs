//! Listeners that survive a crash, because they are destinations of the outbox.

use std::marker::PhantomData;

use async_trait::async_trait;
use serde::de::DeserializeOwned;

use super::BoxError;
use crate::{
    Destination,
    handler::{Event, Handler, Outcome, Queue, Reply},
};

/// An event as a durable listener gets it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Received<E> {
    /// The same on every delivery, for [`first_time`](super::first_time).
    pub id: String,
    /// The payload.
    pub event: E,
}

struct Durable<E, F>(F, PhantomData<fn(E)>);

impl Destination {
    /// A durable listener: it gets the JSON payload of each event that is routed to it, at least once.
    ///
    /// An error or a panic is retried by the destination's policy. A payload that is no `E` is critical.
    pub fn listener<E, F, Fut>(listener: F) -> Self
    where
        E: DeserializeOwned + Send + 'static,
        F: Fn(Received<E>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), BoxError>> + Send,
    {
        Self::handler(Durable(listener, PhantomData))
    }
}

#[async_trait]
impl<E, F, Fut> Handler for Durable<E, F>
where
    E: DeserializeOwned + Send + 'static,
    F: Fn(Received<E>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), BoxError>> + Send,
{
    async fn publish(&self, _queue: Queue, events: &[Event]) -> Reply<Outcome> {
        for Event { id, payload, .. } in events {
            let event = match serde_json::from_slice(payload) {
                Ok(event) => event,
                Err(error) => {
                    return Reply::new(Outcome::Refused, format!("the listener cannot read the payload: {error}"));
                }
            };
            if let Err(error) = (self.0)(Received { id: id.clone(), event }).await {
                return Reply::new(Outcome::Unknown, error.to_string());
            }
        }
        Reply::new(Outcome::Delivered, "")
    }
}
