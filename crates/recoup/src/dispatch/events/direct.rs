//! Events that a feed hands straight to a lane, and stores only if they are not acknowledged.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use recoup_store::Event;
use tokio::sync::oneshot;

use crate::{define::Outlet, engine::Shared};

/// The lane may be in another process, paused, or held back by its breaker or rate.
const WAIT_FOR_LANE: Duration = Duration::from_millis(500);

/// The batches that wait for a lane, at most one of each feed.
#[derive(Default)]
pub(crate) struct Offers(Mutex<Vec<Offer>>);

pub(super) struct Offer {
    pub feed: String,
    destination: String,
    pub events: Vec<Event>,
    /// Gets whether each was acknowledged.
    pub answer: oneshot::Sender<Vec<bool>>,
}

impl Offers {
    /// The feed whose batch is next for this destination.
    pub(super) fn next(&self, destination: &str) -> Option<String> {
        self.all().iter().find(|offer| offer.destination == destination).map(|offer| offer.feed.clone())
    }

    pub(super) fn take(&self, feed: &str, destination: &str) -> Option<Offer> {
        self.all().extract_if(.., |offer| offer.feed == feed && offer.destination == destination).next()
    }

    fn all(&self) -> MutexGuard<'_, Vec<Offer>> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|offer| !offer.answer.is_closed());
        all
    }
}

impl Shared {
    /// Sends a feed's events in order, batch by batch, until one is not acknowledged. Gives whether each was, as far
    /// as they were tried.
    pub(crate) async fn send_directly(&self, feed: &str, outlet: &Outlet, mut events: Vec<Event>) -> Vec<bool> {
        let (mut sent, destination) = (Vec::with_capacity(events.len()), &outlet.name);
        while !events.is_empty() {
            let batch: Vec<_> = events.drain(..first_batch(outlet, &events)).collect();
            let (count, (answer, mut answered)) = (batch.len(), oneshot::channel());
            self.offers.all().push(Offer {
                feed: feed.into(),
                destination: destination.clone(),
                events: batch,
                answer,
            });
            self.new_events.send_replace(());
            let answer = match tokio::time::timeout(WAIT_FOR_LANE, &mut answered).await {
                Ok(answer) => answer,
                Err(_) => {
                    drop(self.offers.take(feed, destination));
                    answered.await
                }
            };
            let answer = answer.unwrap_or_default();
            sent.extend(&answer);
            if answer.iter().filter(|is_sent| **is_sent).count() < count {
                break;
            }
        }
        sent
    }
}

/// How many of the first events the handler takes in one call.
fn first_batch(outlet: &Outlet, events: &[Event]) -> usize {
    let (size, per_key) = (outlet.handler.batch_size().max(1), outlet.handler.batch_size_per_key().max(1));
    let mut counts = HashMap::new();
    let fits = |event: &&Event| {
        let Some(key) = event.key.as_ref().filter(|_| per_key < size) else { return true };
        *counts.entry(key.clone()).and_modify(|count| *count += 1).or_insert(1) <= per_key
    };
    events.iter().take(size).take_while(fits).count()
}
