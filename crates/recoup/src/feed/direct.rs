//! `cdc.direct`: tries to send events before storing them.

use std::time::Duration;

use indexmap::IndexMap;
use recoup_core::feed::FeedEvent;
use recoup_store::Event;
use tokio::time::Instant;

use super::Source;
use crate::define::matches;

/// How long events are simply stored after a try has failed.
const REST: Duration = Duration::from_secs(2);

pub(super) struct Direct {
    rests_until: Instant,
}

impl Direct {
    pub(super) fn new() -> Self {
        Self { rests_until: Instant::now() }
    }

    /// Sends what can go at once, and leaves the rest in `events`.
    pub(super) async fn send(&mut self, Source { shared, name, .. }: Source<'_>, events: &mut Vec<FeedEvent>) {
        if Instant::now() < self.rests_until {
            return;
        }
        let mut batches: IndexMap<&String, (Vec<usize>, Vec<Event>)> = IndexMap::new();
        for (at, FeedEvent { id, topic, key, payload, headers, fault, .. }) in events.iter().enumerate() {
            let (id, topic, key, payload) = (id.clone(), topic.clone(), key.clone(), payload.clone());
            let event = Event { row: 0, id, topic, key, payload, headers: headers.clone() };
            let route = shared.project.routes.iter().find(|(pattern, _)| matches(pattern, &event.topic));
            // One that cannot be sent must hold back those after it, which only the store can do.
            let Some((_, to)) = route.filter(|_| fault.is_none() && event.own_headers().is_ok()) else { break };
            let (places, batch) = batches.entry(to).or_default();
            places.push(at);
            batch.push(event);
        }
        let mut is_sent = vec![false; events.len()];
        for (to, (places, batch)) in batches {
            // Single events go out side by side, which takes the store's choice of keys.
            let Some(outlet) = shared.checked.outlets.get(to).filter(|it| it.handler.batch_size() > 1) else {
                continue;
            };
            let sent = shared.send_directly(name, outlet, batch).await;
            places.iter().zip(sent).for_each(|(at, sent)| is_sent[*at] = sent);
            if places.iter().any(|at| !is_sent[*at]) {
                self.rests_until = Instant::now() + REST;
                break;
            }
        }
        let mut is_sent = is_sent.into_iter();
        events.retain(|_| is_sent.next() != Some(true));
    }
}
