//! Hands claimed events to a handler, apart from those that no receiver should get.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

pub(super) use recoup_core::feed::LARGEST_EVENT;
use recoup_store::{DueEvent, Event, Queue};
use tokio::sync::oneshot;

use super::direct::{Offer, acknowledged};
use crate::{
    define::Outlet,
    dispatch::work::{Job, guarded, shorten},
    engine::Shared,
    grouped,
    handler::{Outcome, Reply},
    sensitive::Sensitive,
};

pub(super) struct Claimed {
    pub due: DueEvent,
    pub topic: String,
}

/// One call of the handler.
#[derive(Default)]
pub(super) struct Request {
    /// The claimed events in order, each with its part in the call.
    parts: Vec<(Claimed, Part)>,
    events: Vec<Event>,
    /// The keys of faulty events.
    stopped: HashSet<String>,
    /// The feed that waits, if the events are not in the store.
    answer: Option<oneshot::Sender<Vec<bool>>>,
}

enum Part {
    Goes,
    Faulty(String),
    BehindFaulty,
}

pub(crate) struct Done {
    /// Each event, with its reply if it was tried.
    pub(super) events: Vec<(Claimed, Option<Reply<Outcome>>)>,
    /// For the breaker: the rows that the destination was asked to take, one of each key if it took none.
    pub(super) tried: Vec<i64>,
    /// The error, if the destination neither took nor refused any.
    pub(super) outage: Option<String>,
    /// How many of a feed's own batch were acknowledged.
    pub(super) sent_directly: usize,
}

pub(super) fn requests(chosen: Vec<DueEvent>, loaded: Vec<(Event, Option<String>)>, batch_size: usize) -> Vec<Request> {
    let mut loaded: HashMap<_, _> = loaded.into_iter().map(|loaded| (loaded.0.row, loaded)).collect();
    let mut requests: Vec<Request> = Vec::new();
    for (at, due) in chosen.into_iter().enumerate() {
        if at % batch_size.max(1) == 0 {
            requests.push(Request::default());
        }
        if let Some(request) = requests.last_mut() {
            request.add(loaded.remove(&due.row), due);
        }
    }
    requests
}

/// The event, or why it cannot be sent.
fn check(loaded: Option<(Event, Option<String>)>, due: &DueEvent) -> Result<Event, String> {
    match loaded {
        _ if due.size > LARGEST_EVENT => {
            Err(format!("it has {} bytes, and the limit is {}", grouped(due.size), grouped(LARGEST_EVENT)))
        }
        None => Err("its row has been removed".to_owned()),
        Some((_, Some(fault))) => Err(fault),
        Some(_) if !due.is_routed => Err("no pattern under `outbox.routes` matches its topic".to_owned()),
        Some((event, None)) => event.own_headers().map(|_| event).map_err(|error| error.to_string()),
    }
}

impl Request {
    pub(super) fn offered(Offer { events, answer, .. }: Offer) -> Self {
        Self { events, answer: Some(answer), ..Self::default() }
    }

    fn add(&mut self, loaded: Option<(Event, Option<String>)>, due: DueEvent) {
        let topic = loaded.as_ref().map_or_else(|| "(not read)".to_owned(), |(event, _)| event.topic.clone());
        let part = match check(loaded, &due) {
            _ if due.key.as_ref().is_some_and(|key| self.stopped.contains(key)) => Part::BehindFaulty,
            Ok(event) => {
                self.events.push(event);
                Part::Goes
            }
            Err(fault) => {
                self.stopped.extend(due.key.clone());
                Part::Faulty(fault)
            }
        };
        self.parts.push((Claimed { due, topic }, part));
    }

    pub(super) fn start(self, shared: &Shared, outlet: &Arc<Outlet>, queue: Queue) -> Job<Done> {
        let (outlet, is_request) = (Arc::clone(outlet), !self.events.is_empty());
        let (mut stopping, grace) = (shared.stopping.subscribe(), shared.project.shutdown_grace);
        let sensitive = Arc::clone(&shared.checked.sensitive);
        let out_of_grace = async move {
            let _ = stopping.wait_for(|stop| *stop).await;
            tokio::time::sleep(grace).await;
        };
        let work = async move {
            let replies = tokio::select! {
                biased;
                replies = self.publish(&outlet, queue) => replies,
                // Unmarked, they go again after the restart.
                () = out_of_grace => Vec::new(),
            };
            self.finish(replies, &sensitive)
        };
        Job { work: Box::pin(work), is_request }
    }

    async fn publish(&self, outlet: &Outlet, queue: Queue) -> Vec<Option<Reply<Outcome>>> {
        if self.events.is_empty() {
            return Vec::new();
        }
        let error = match guarded(outlet.timeout, outlet.handler.publish_each(queue, &self.events)).await {
            Ok(replies) if replies.len() == self.events.len() && replies.iter().any(Option::is_some) => return replies,
            Ok(_) => "the handler must give one entry for each event, and try at least one".to_owned(),
            Err(error) => error,
        };
        vec![Some(Reply::new(Outcome::Unknown, error)); self.events.len()]
    }

    fn finish(self, mut replies: Vec<Option<Reply<Outcome>>>, sensitive: &Sensitive) -> Done {
        for (event, reply) in self.events.iter().zip(&mut replies).filter(|_| !sensitive.is_empty()) {
            if let Some(reply) = reply.as_mut().filter(|reply| reply.verdict != Outcome::Delivered) {
                reply.note = sensitive.mask_of_event(event).text(&reply.note);
            }
        }
        replies.iter_mut().flatten().for_each(|reply| shorten(&mut reply.note));
        let mut tried = self.events.iter().zip(&replies).filter_map(|(event, reply)| Some((event, reply.as_ref()?)));
        let answered = tried.clone().find(|(_, reply)| matches!(reply.verdict, Outcome::Delivered | Outcome::Refused));
        let (tried, outage) = match answered {
            Some((event, _)) => (vec![event.row], None),
            None => {
                let mut keys = HashSet::new();
                let firsts = tried.clone().filter(|(event, _)| event.key.as_ref().is_none_or(|key| keys.insert(key)));
                (firsts.map(|(event, _)| event.row).collect(), tried.next().map(|(_, reply)| reply.note.clone()))
            }
        };
        let mut sent_directly = 0;
        if let Some(answer) = self.answer {
            let sent = acknowledged(&self.events, &replies);
            sent_directly = sent.iter().filter(|is_sent| **is_sent).count();
            let _ = answer.send(sent);
        }
        let mut replies = replies.into_iter();
        let with_reply = |(claimed, part)| match part {
            Part::Goes => (claimed, replies.next().flatten()),
            Part::Faulty(fault) => (claimed, Some(Reply::new(Outcome::Refused, fault))),
            Part::BehindFaulty => (claimed, None),
        };
        Done { events: self.parts.into_iter().map(with_reply).collect(), tried, outage, sent_directly }
    }
}
