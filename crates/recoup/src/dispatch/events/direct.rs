//! Events that a feed hands straight to a lane, and stores only if they are not acknowledged.

use std::{
    collections::{HashMap, HashSet},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use recoup_store::Event;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};

use crate::{
    define::Outlet,
    engine::Shared,
    handler::{Outcome, Reply},
};

/// The lane may be busy, or held back by its breaker, rate or closed hours.
const WAIT_FOR_LANE: Duration = Duration::from_secs(1);
/// No further batch begins after this. What is left goes through the store, where a busy key holds up no other.
const LONGEST_TURN: Duration = Duration::from_secs(2);

/// The batches that wait for a lane, at most one of each feed for each destination.
#[derive(Default)]
pub(crate) struct Offers(Mutex<Vec<Offer>>);

pub(super) struct Offer {
    feed: String,
    destination: String,
    pub events: Vec<Event>,
    /// Gets whether each was acknowledged.
    pub answer: oneshot::Sender<Vec<bool>>,
}

impl Offers {
    pub(super) fn has_any(&self, destination: &str) -> bool {
        self.all().iter().any(|offer| offer.destination == destination)
    }

    /// The oldest. Dropping it refuses it.
    pub(super) fn take(&self, destination: &str) -> Option<Offer> {
        self.all().extract_if(.., |offer| offer.destination == destination).next()
    }

    fn withdraw(&self, feed: &str, destination: &str) {
        self.all().retain(|offer| offer.feed != feed || offer.destination != destination);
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
        let (mut sent, began) = (Vec::with_capacity(events.len()), Instant::now());
        while !events.is_empty() && began.elapsed() < LONGEST_TURN {
            let batch: Vec<_> = events.drain(..first_batch(outlet, &events)).collect();
            let (count, answer) = (batch.len(), self.offer(feed, &outlet.name, batch).await);
            sent.extend(&answer);
            if answer.len() < count || answer.contains(&false) {
                break;
            }
        }
        sent
    }

    /// A batch that the lane has taken is waited for, however long that takes, so that it is not stored as well.
    async fn offer(&self, feed: &str, destination: &str, events: Vec<Event>) -> Vec<bool> {
        let ((answer, mut answered), mut stopping) = (oneshot::channel(), self.stopping.subscribe());
        self.offers.all().push(Offer { feed: feed.into(), destination: destination.into(), events, answer });
        self.new_events.send_replace(());
        tokio::select! {
            answer = &mut answered => return answer.unwrap_or_default(),
            () = sleep(WAIT_FOR_LANE) => {}
            _ = stopping.wait_for(|stop| *stop) => {}
        }
        self.offers.withdraw(feed, destination);
        answered.await.unwrap_or_default()
    }
}

/// Whether each event counts as sent. As in the store, none does after one of its key that was not acknowledged.
pub(super) fn acknowledged(events: &[Event], replies: &[Option<Reply<Outcome>>]) -> Vec<bool> {
    let mut stopped = HashSet::new();
    let is_sent = |(at, reply): (usize, &Option<Reply<Outcome>>)| {
        let key = events[at].key.as_deref();
        let is_delivered = reply.as_ref().is_some_and(|reply| reply.verdict == Outcome::Delivered);
        stopped.extend(key.filter(|_| !is_delivered));
        is_delivered && key.is_none_or(|key| !stopped.contains(key))
    };
    replies.iter().enumerate().map(is_sent).collect()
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
