//! Routes that only other nodes have, as in a rolling deploy.
//!
//! One node at a time relays to a destination, and it may be an old one. It follows the newer nodes' routes for topics
//! that it has none for, so those events are neither refused nor overtaken.

use std::time::{Duration, Instant};

use recoup_store::{Queue, Topics};

use crate::{
    Result,
    engine::{Shared, read},
};

/// How soon it is seen that the node which had a route is gone.
const FRESH_FOR: Duration = Duration::from_secs(2);

/// When the routes were borrowed, if a lane has any.
#[derive(Default)]
pub(super) struct Borrowed(Option<Instant>);

impl Borrowed {
    pub(super) fn is_stale(&self) -> bool {
        self.0.is_some_and(|at| at.elapsed() > FRESH_FOR)
    }

    /// Makes `topics` those of the outbox for `destination`, by this node's routes and then the others'.
    /// True if that has changed them.
    pub(super) async fn refresh(&mut self, shared: &Shared, destination: &str, topics: &mut Topics) -> Result<bool> {
        let borrowed = read!(shared, |tx| shared.routes_of_peers(tx).await)?;
        self.0 = (!borrowed.is_empty()).then(Instant::now);
        let mut routes = shared.topics(Queue::Outbox, |to| to == destination).routes;
        routes.extend(borrowed.into_iter().map(|(pattern, to)| (pattern, to == destination)));
        Ok(std::mem::replace(&mut topics.routes, routes) != topics.routes)
    }
}
