//! Sends captured events before storing them, so that only those which are not acknowledged need the store.
//!
//! The feed alone adds its events to the store. Once it has seen that none of them is open there, none can be overtaken.

use std::time::Duration;

use futures_util::future::join_all;
use recoup_core::feed::FeedEvent;
use recoup_store::{Event, Queue, Topics};
use tokio::time::{Instant, sleep};

use super::Source;
use crate::{
    Result,
    define::{Outlet, matches},
    engine::{Shared, read},
};

/// How long events are simply stored after a try has left some.
const REST: Duration = Duration::from_secs(1);
/// How long a try waits for stored events to go first: while they move, and while they do not.
const WAIT_FOR_STORED: (Duration, Duration) = (Duration::from_secs(2), Duration::from_millis(500));
const LOOK_AGAIN: Duration = Duration::from_millis(5);
/// A longer try has held up the slot and the other destinations, so it is followed by a rest of four times its length.
const SLOW: Duration = Duration::from_secs(5);

pub(super) struct Direct<'a> {
    source: Source<'a>,
    /// No open event of this feed has a later row.
    last_stored: i64,
    ways: Vec<Way<'a>>,
}

/// The way to one destination that takes batches. Single events go side by side, which takes the store's choice of keys.
struct Way<'a> {
    outlet: &'a Outlet,
    topics: Topics,
    rests_until: Instant,
    /// The stored event that was last seen to be next, and since when.
    waits_for: Option<(i64, Instant)>,
}

impl<'a> Direct<'a> {
    /// Call it with the feed's lease held.
    pub(super) async fn new(source: Source<'a>) -> Result<Self> {
        let shared = source.shared;
        let batching = shared.checked.outlets.values().filter(|outlet| outlet.handler.batch_size() > 1);
        let ways = batching.map(|outlet| Way {
            outlet,
            topics: shared.topics(Queue::Outbox, |name| name == outlet.name),
            rests_until: Instant::now(),
            waits_for: None,
        });
        let ways = ways.collect();
        Ok(Self { source, last_stored: read!(shared, |tx| tx.newest_open_event().await)?, ways })
    }

    /// Notes the rows of the events that were left, and are stored now.
    pub(super) fn stored(&mut self, rows: &[i64]) {
        self.last_stored = rows.last().copied().unwrap_or(self.last_stored);
    }

    /// Sends what can go at once, and leaves the rest in `events`.
    pub(super) async fn send(&mut self, events: &mut Vec<FeedEvent>) {
        let (source, last_stored, batches) = (self.source, self.last_stored, self.batches(events));
        let mut tries = Vec::new();
        for (way, (places, batch)) in self.ways.iter_mut().zip(batches).filter(|(_, it)| !it.0.is_empty()) {
            tries.push(async move { (places, way.try_sending(source, last_stored, batch).await) });
        }
        let mut is_sent = vec![false; events.len()];
        for (places, sent) in join_all(tries).await {
            places.into_iter().zip(sent).for_each(|(at, sent)| is_sent[at] = sent);
        }
        let mut is_sent = is_sent.into_iter();
        events.retain(|_| is_sent.next() != Some(true));
    }

    /// For each way, the events that may take it, and their places.
    fn batches(&self, events: &[FeedEvent]) -> Vec<(Vec<usize>, Vec<Event>)> {
        let (mut batches, now) = (vec![(Vec::new(), Vec::new()); self.ways.len()], Instant::now());
        for (at, FeedEvent { id, topic, key, payload, headers, fault, .. }) in events.iter().enumerate() {
            let route = self.source.shared.project.routes.iter().find(|(pattern, _)| matches(pattern, topic));
            // One that cannot be sent must hold back those after it, which only the store can do.
            let Some((_, to)) = route.filter(|_| fault.is_none()) else { break };
            let Some(way) = self.ways.iter().position(|way| way.outlet.name == *to && way.rests_until <= now) else {
                continue;
            };
            let (id, topic, key, payload) = (id.clone(), topic.clone(), key.clone(), payload.clone());
            let event = Event { row: 0, id, topic, key, payload, headers: headers.clone() };
            if event.own_headers().is_err() {
                break;
            }
            batches[way].0.push(at);
            batches[way].1.push(event);
        }
        batches
    }
}

impl Way<'_> {
    /// Gives whether each was acknowledged, as far as they were tried.
    async fn try_sending(
        &mut self,
        Source { shared, name, .. }: Source<'_>,
        last: i64,
        events: Vec<Event>,
    ) -> Vec<bool> {
        let (count, began) = (events.len(), Instant::now());
        let sent = match self.is_clear(shared, name, last).await {
            Ok(true) => shared.send_directly(name, self.outlet, events).await,
            // If the store has failed, storing them will say so.
            Ok(false) | Err(_) => Vec::new(),
        };
        if began.elapsed() > SLOW {
            self.rests_until = Instant::now() + 4 * began.elapsed();
        } else if sent.len() < count || sent.contains(&false) {
            self.rests_until = Instant::now() + REST;
        }
        sent
    }

    /// Whether nothing would be overtaken. It waits for stored events that are on their way out, or else a feed that
    /// stores faster than they go would never come back to this way.
    async fn is_clear(&mut self, shared: &Shared, feed: &str, last_stored: i64) -> Result<bool> {
        let (began, (in_all, for_one)) = (Instant::now(), WAIT_FOR_STORED);
        loop {
            let ahead = read!(shared, |tx| tx.ahead_of_feed(feed, last_stored, &self.outlet.name, &self.topics).await)?;
            let Some(next) = ahead.next.filter(|_| !ahead.is_blocked) else { return Ok(!ahead.is_blocked) };
            self.waits_for.take_if(|(row, _)| *row != next);
            let (_, since) = self.waits_for.get_or_insert((next, Instant::now()));
            if since.elapsed() > for_one || began.elapsed() > in_all || *shared.stopping.borrow() {
                return Ok(false);
            }
            sleep(LOOK_AGAIN).await;
        }
    }
}
