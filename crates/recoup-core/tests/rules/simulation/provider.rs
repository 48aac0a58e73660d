//! A provider that does all that the settings allow it to, and keeps an honest ledger.

use std::time::Duration;

use fastrand::Rng;
use recoup_core::delivery::{Finding, Outcome};

use super::{SECOND, Time};

pub(super) struct Provider {
    /// The share of requests that go wrong.
    pub faults: f64,
    pub outage: std::ops::Range<Time>,
    pub lookup_outage: std::ops::Range<Time>,
    /// How long after a request's deadline it may still apply it.
    pub lateness: Time,
    /// For how long it recognises a key.
    pub window: Time,
    pub ledger: Vec<Transfer>,
}

pub(super) struct Transfer {
    key: usize,
    /// Its window counts from here, the earliest that any provider could.
    requested: Time,
    settles: Time,
    succeeds: bool,
}

/// One request, with all that will happen to it decided as it leaves.
#[derive(Clone, Copy)]
pub(super) struct Request {
    key: usize,
    sent: Time,
    /// When the provider acts on it, if ever.
    pub arrives: Option<Time>,
    /// When the caller hears, or gives up.
    pub ends: Time,
    late: bool,
    settles_after: Time,
    succeeds: bool,
    /// What the caller hears in place of the truth.
    answer: Option<Outcome>,
}

impl Provider {
    pub(super) fn plan(&self, rng: &mut Rng, key: usize, sent: Time, deadline: Time) -> Request {
        let ends = rng.u64(sent + 1..=deadline);
        let arrives = Some(rng.u64(sent..ends));
        let good = Request { key, sent, arrives, ends, late: false, settles_after: 0, succeeds: true, answer: None };
        let unheard = |answer| Request { arrives: None, answer: Some(answer), ..good };
        let unknown = Some(Outcome::Unknown);
        let down = self.outage.contains(&sent);
        if !down && rng.f64() >= self.faults {
            return good;
        }
        match rng.u8(..if down { 3 } else { 11 }) {
            0 => unheard(Outcome::NotApplied { retry_after: None }),
            1 => unheard(Outcome::Unknown),
            2 => Request { ends: deadline, ..unheard(Outcome::Unknown) },
            3 => unheard(Outcome::NotApplied { retry_after: Some(Duration::from_secs(rng.u64(1..120))) }),
            4 => unheard(Outcome::Refused),
            5 => Request { answer: unknown, ..good },
            6 | 7 => {
                let last = deadline + self.lateness - 1;
                let arrives = if rng.bool() { last } else { rng.u64(sent..=last) };
                Request { arrives: Some(arrives), late: arrives > ends, answer: unknown, ..good }
            }
            slow => {
                let answer = unknown.filter(|_| slow == 8);
                Request { settles_after: rng.u64(1..300 * SECOND), succeeds: rng.bool(), answer, ..good }
            }
        }
    }

    /// Acts on a request. False if it knows it for a repeat.
    pub(super) fn receive(&mut self, request: &Request, now: Time) -> bool {
        let repeat = self.transfers(request.key).any(|known| known.stands(now) && now < known.requested + self.window);
        if !repeat {
            let Request { key, sent, settles_after, succeeds, .. } = *request;
            self.ledger.push(Transfer { key, requested: sent, settles: now + settles_after, succeeds });
        }
        !repeat
    }

    pub(super) fn answer(&self, request: &Request, now: Time) -> Outcome {
        request.answer.unwrap_or(match self.status(request.key, now) {
            Finding::Delivered => Outcome::Delivered,
            _ => Outcome::Accepted,
        })
    }

    pub(super) fn look_up(&self, rng: &mut Rng, key: usize, now: Time) -> Finding {
        let fails = self.lookup_outage.contains(&now) || rng.f64() < self.faults / 2.0;
        if fails { Finding::Unknown } else { self.status(key, now) }
    }

    /// What the ledger shows at this moment.
    pub(super) fn status(&self, key: usize, now: Time) -> Finding {
        if self.transfers(key).any(|transfer| transfer.succeeds && transfer.settles <= now) {
            Finding::Delivered
        } else if self.transfers(key).any(|transfer| transfer.stands(now)) {
            Finding::Accepted
        } else if self.transfers(key).next().is_some() {
            Finding::Refused
        } else {
            Finding::Absent
        }
    }

    /// How often it has paid a key, once everything has settled.
    pub(super) fn paid(&self, key: usize) -> usize {
        self.transfers(key).filter(|transfer| transfer.succeeds).count()
    }

    fn transfers(&self, key: usize) -> impl Iterator<Item = &Transfer> {
        self.ledger.iter().filter(move |transfer| transfer.key == key)
    }
}

impl Request {
    /// The name for what becomes of it, if that is anything special.
    pub(super) fn fate(&self) -> Option<&'static str> {
        let slow = (self.settles_after > 0).then_some(if self.succeeds { "settled later" } else { "failed later" });
        slow.or(self.late.then_some("applied late"))
    }
}

impl Transfer {
    /// Whether it is paid, or still may be.
    fn stands(&self, now: Time) -> bool {
        self.succeeds || now < self.settles
    }
}
