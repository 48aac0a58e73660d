//! The stand-in for a destination: it fails as scripted, and keeps what it has applied.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use async_trait::async_trait;

use super::{Received, Stage, What, take_next};
use crate::{
    Alert, AlertAction, Destination, LookupRules, Target,
    handler::{Event, Finding, Handler, Outcome, Outgoing, Queue, Reply},
};

pub(super) const DOWN: &str = "cannot connect (scripted)";

struct Receiver {
    name: String,
    stage: Arc<Stage>,
    lookup: Option<LookupRules>,
    idempotent: Option<Duration>,
    /// When each item's key was first applied.
    applied: Mutex<HashMap<String, Duration>>,
}

/// `real` with all of its rules, and no way to reach anything.
pub(super) fn stand_in(name: &str, real: &Destination, stage: &Arc<Stage>) -> Destination {
    let lookup = match &real.target {
        Target::Http(http) => http.lookup.as_ref().map(|lookup| lookup.rules),
        Target::Handler(handler) => handler.lookup_rules(),
        _ => None,
    };
    let (name, stage, idempotent) = (name.to_owned(), Arc::clone(stage), real.idempotent);
    let target = Target::Handler(Arc::new(Receiver { name, stage, lookup, idempotent, applied: Mutex::default() }));
    Destination { target, limits: real.limits(), ..real.clone() }
}

impl Receiver {
    /// What becomes of the next request.
    fn fate(&self) -> What {
        if self.stage.is_down(&self.name) {
            return What::Down;
        }
        let mut record = self.stage.record();
        record.has_news = true;
        let script = record.destinations.get_mut(&self.name);
        script.and_then(|script| take_next(&mut script.faults)).unwrap_or(What::Delivered)
    }

    fn reply<T>(&self, verdict: T, note: &str) -> Reply<T> {
        let response = self.stage.record().destinations.get(&self.name).map(|script| script.response.clone());
        Reply { response: response.unwrap_or_default(), ..Reply::new(verdict, note) }
    }

    fn outcome(&self, fate: What) -> Reply<Outcome> {
        match fate {
            What::Down => self.reply(Outcome::NotApplied { retry_after: None }, DOWN),
            What::Refused => self.reply(Outcome::Refused, "refused (scripted)"),
            What::ReplyLost | What::RequestLost => self.reply(Outcome::Unknown, "no reply (scripted)"),
            _ => self.reply(Outcome::Delivered, "applied"),
        }
    }

    fn keep(&self, topic: Option<&str>, key: Option<&str>, body: &[u8]) {
        self.stage.record().received.push(Received {
            after: self.stage.elapsed(),
            destination: self.name.clone(),
            topic: topic.map(str::to_owned),
            key: key.map(str::to_owned),
            body: String::from_utf8_lossy(body).into_owned(),
        });
    }
}

fn is_applied(fate: What) -> bool {
    matches!(fate, What::Delivered | What::ReplyLost)
}

#[async_trait]
impl Handler for Receiver {
    async fn send(&self, item: Outgoing<'_>) -> Reply<Outcome> {
        let (fate, now) = (self.fate(), self.stage.elapsed());
        let mut applied = self.applied.lock().unwrap_or_else(PoisonError::into_inner);
        let is_repeat =
            applied.get(item.key).zip(self.idempotent).is_some_and(|(first, window)| now - *first <= window);
        if is_applied(fate) && !is_repeat {
            applied.entry(item.key.to_owned()).or_insert(now);
            self.keep(None, Some(item.key), item.body.as_bytes());
        }
        self.stage.note(&self.name, fate, if is_repeat { "repeat of an applied item" } else { "item" });
        self.outcome(fate)
    }

    fn lookup_rules(&self) -> Option<LookupRules> {
        self.lookup
    }

    async fn lookup(&self, item: Outgoing<'_>) -> Reply<Finding> {
        let is_applied = self.applied.lock().unwrap_or_else(PoisonError::into_inner).contains_key(item.key);
        let (what, finding, note) = match (self.stage.is_down(&self.name), is_applied) {
            (true, _) => (What::Down, Finding::Unknown, DOWN),
            (false, true) => (What::Found, Finding::Delivered, "applied"),
            (false, false) => (What::Absent, Finding::Absent, "absent"),
        };
        self.stage.note(&self.name, what, "lookup");
        self.stage.record().has_news |= what == What::Found;
        self.reply(finding, note)
    }

    async fn publish(&self, queue: Queue, events: &[Event]) -> Reply<Outcome> {
        let fate = self.fate();
        for event in events {
            match Alert::of(event).ok().filter(|_| queue == Queue::Alerts) {
                Some(alert) if is_applied(fate) => self.stage.note(&self.name, kind_of(&alert), &alert.summary),
                Some(_) => self.stage.note(&self.name, fate, "alert"),
                None => self.stage.note(&self.name, fate, &format!("event {}", event.topic)),
            }
            if queue == Queue::Outbox && is_applied(fate) {
                self.keep(Some(&event.topic), event.key.as_deref(), &event.payload);
            }
        }
        match fate {
            What::Down | What::ReplyLost | What::RequestLost => self.stage.record().failing.insert(self.name.clone()),
            _ => self.stage.record().failing.remove(&self.name),
        };
        self.stage.record().has_news |= queue == Queue::Alerts;
        self.outcome(fate)
    }
}

fn kind_of(alert: &Alert) -> What {
    match alert.action {
        AlertAction::Open => What::Page,
        AlertAction::Remind => What::Reminder,
        AlertAction::Resolve => What::Resolved,
        AlertAction::Acknowledge | AlertAction::Log | AlertAction::Test => What::Notice,
    }
}
