//! How many requests a destination may be sent now: its concurrency, rate, closed windows and breaker.

use std::{fmt, str::FromStr, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Error, Result,
    breaker::{Breaker, BreakerRules, Call, Open},
    duration::{self, after, between},
    window::{Window, closed_until},
};

/// Timers tick in milliseconds, so a fast rate may catch up by this much at once.
const CATCH_UP: Duration = Duration::from_millis(10);
/// A gate that one node has to itself is stored this far ahead of its rate, so that it is stored seldom.
const STORED_AHEAD: Duration = Duration::from_millis(250);

/// At most so many requests in so long, evenly spaced: `100/s`, `600/m`, `5/10s`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rate {
    count: u32,
    per: Duration,
}

/// What a destination can take.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Limits {
    /// Requests at once, from all nodes together.
    pub concurrency: usize,
    /// Requests at once from one node. Without it, one node at a time sends.
    pub concurrency_per_node: Option<usize>,
    /// Requests over time.
    pub rate: Option<Rate>,
    /// When it takes none.
    pub closed: Vec<Window>,
    /// When it counts as down.
    pub breaker: BreakerRules,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            concurrency: 8,
            concurrency_per_node: None,
            rate: None,
            closed: Vec::new(),
            breaker: BreakerRules::default(),
        }
    }
}

impl Limits {
    /// How many requests one node may have out.
    pub fn at_once(&self) -> usize {
        self.concurrency_per_node.unwrap_or(self.concurrency)
    }

    /// How many nodes may send at the same time.
    pub fn seats(&self) -> u32 {
        self.concurrency.checked_div(self.at_once()).and_then(|seats| seats.try_into().ok()).unwrap_or(1)
    }
}

/// What a [`Gate`] lets through at one moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Allowance {
    /// Requests that may start now.
    pub slots: usize,
    /// When there may be more, if time alone is what holds them back.
    pub reopens: Option<Timestamp>,
}

/// Applies one destination's [`Limits`].
#[derive(Debug, Clone)]
pub struct Gate {
    limits: Limits,
    timeout: Duration,
    /// Whether other nodes send through it at the same time.
    is_shared: bool,
    next_turn: Option<Timestamp>,
    probing_until: Option<Timestamp>,
    /// The destination's breaker.
    pub breaker: Breaker,
}

/// What a [`Gate`] has to tell other nodes, and whoever takes it over.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GateState {
    next_turn: Option<Timestamp>,
    probing_until: Option<Timestamp>,
    streak: Vec<(i64, Call)>,
    open: Option<Open>,
}

/// Turns that are taken before it is known whether there is anything to send in them.
#[derive(Debug, Clone, Copy)]
pub struct Reservation {
    /// Requests that may start.
    pub slots: usize,
    at: Timestamp,
    turn_before: Option<Timestamp>,
    turn_after: Option<Timestamp>,
    probing_until: Option<Timestamp>,
}

impl Gate {
    /// A gate for requests that take up to `timeout`.
    pub fn new(limits: Limits, timeout: Duration, is_shared: bool) -> Self {
        Self { breaker: Breaker::new(limits.breaker), limits, timeout, is_shared, next_turn: None, probing_until: None }
    }

    /// Whether other nodes send through it at the same time.
    pub fn is_shared(&self) -> bool {
        self.is_shared
    }

    /// What may start now, beside this node's `running` requests.
    pub fn allowance(&self, running: usize, now: Timestamp) -> Allowance {
        let closed = closed_until(&self.limits.closed, now, after(now, self.timeout));
        let probe_at = self.breaker.probe_at().map(|at| self.probing_until.map_or(at, |until| at.max(until)));
        let reopens = closed.max(probe_at).max(self.next_turn);
        if reopens > Some(now) {
            return Allowance { slots: 0, reopens };
        }
        let at_once = if probe_at.is_some() { 1 } else { self.limits.at_once() };
        let turns = self.limits.rate.map_or(usize::MAX, |rate| {
            let saved_up = self.next_turn.map_or(Duration::MAX, |turn| between(turn, now)).min(rate.catch_up());
            1 + (saved_up.as_nanos() / rate.spacing().as_nanos()) as usize
        });
        Allowance { slots: at_once.saturating_sub(running).min(turns), reopens: None }
    }

    /// Takes all that [`Gate::allowance`] gives. [`Gate::settle`] gives back what is not used.
    pub fn reserve(&mut self, running: usize, now: Timestamp) -> Reservation {
        let (slots, turn_before) = (self.allowance(running, now).slots, self.next_turn);
        self.spend(slots, now);
        let is_probe = slots > 0 && self.is_shared && self.breaker.open_since().is_some();
        let probing_until = is_probe.then(|| after(now, self.timeout));
        self.probing_until = probing_until.or(self.probing_until);
        Reservation { slots, at: now, turn_before, turn_after: self.next_turn, probing_until }
    }

    /// Records that only `used` requests started. Turns stay spent if another node has taken later ones.
    pub fn settle(&mut self, reservation: Reservation, used: usize) {
        if self.next_turn == reservation.turn_after {
            self.next_turn = reservation.turn_before;
            self.spend(used, reservation.at);
        }
        if used == 0 && self.probing_until == reservation.probing_until {
            self.probing_until = None;
        }
    }

    /// Records that a request has ended, so that any node may send the next probe.
    pub fn ended(&mut self) {
        self.probing_until = None;
    }

    /// What to store, unless `stored` will do.
    pub fn to_store(&self, stored: &GateState, now: Timestamp) -> Option<GateState> {
        let Self { next_turn, probing_until, breaker: Breaker { streak, open, .. }, .. } = self;
        let mut state =
            GateState { next_turn: *next_turn, probing_until: *probing_until, streak: Vec::new(), open: *open };
        if self.is_shared {
            state.streak.clone_from(streak);
        } else {
            // An open breaker needs to know which kind of call opened it.
            state.streak.extend(streak.iter().filter(|_| open.is_some()));
            let latest = after(next_turn.map_or(now, |turn| turn.max(now)), STORED_AHEAD);
            let will_do = (*next_turn..=Some(latest)).contains(&stored.next_turn);
            state.next_turn = if will_do { stored.next_turn } else { next_turn.map(|turn| after(turn, STORED_AHEAD)) };
        }
        (state != *stored).then_some(state)
    }

    /// Goes on from what was stored.
    pub fn restore(&mut self, stored: &GateState, now: Timestamp) {
        // The rate may have been raised since.
        let within = |rate: Rate| Some(stored.next_turn?.min(after(now, rate.spacing() + CATCH_UP + STORED_AHEAD)));
        self.next_turn = self.limits.rate.and_then(within);
        self.probing_until = stored.probing_until.filter(|_| self.is_shared);
        (self.breaker.streak, self.breaker.open) = (stored.streak.clone(), stored.open);
        self.breaker.forget_if_stale(now);
    }

    fn spend(&mut self, count: usize, now: Timestamp) {
        if let (Some(rate), Ok(count @ 1..)) = (self.limits.rate, u32::try_from(count)) {
            let earliest = now.checked_sub(rate.catch_up()).unwrap_or(now);
            let from = self.next_turn.map_or(earliest, |turn| turn.max(earliest));
            self.next_turn = Some(after(from, rate.spacing() * count));
        }
    }
}

impl Reservation {
    /// Whether [`Gate::settle`] would have anything to give back.
    pub fn exceeds(&self, used: usize) -> bool {
        used < self.slots && (self.turn_before != self.turn_after || self.probing_until.is_some())
    }
}

impl Rate {
    fn catch_up(self) -> Duration {
        CATCH_UP.min(self.per / 100)
    }

    /// Wide enough that no period holds more than `count`, even with catching up.
    pub fn spacing(self) -> Duration {
        (self.per + self.catch_up()) / self.count + Duration::from_nanos(1)
    }
}

impl FromStr for Rate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let read = || {
            let (count, per) = text.split_once('/')?;
            let per = duration::parse(per).or_else(|_| duration::parse(&format!("1{}", per.trim()))).ok()?;
            let is_whole = !per.is_zero() && per.subsec_nanos() % 1_000_000 == 0;
            Some(Self { count: count.trim().parse().ok()?, per }).filter(|rate| rate.count > 0 && is_whole)
        };
        read().ok_or_else(|| Error::usage(format!("`{text}` is not a rate; write it like 100/s, 600/m or 5/10s")))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.count, duration::format(self.per))
    }
}

#[cfg(test)]
mod tests;
