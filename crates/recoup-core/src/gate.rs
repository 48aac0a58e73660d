//! How many requests a destination may be sent now: its concurrency, rate, closed windows and breaker.

use std::{fmt, str::FromStr, time::Duration};

use jiff::Timestamp;

use crate::{
    Error, Result,
    breaker::{Breaker, BreakerRules},
    duration::{self, after, between},
    window::{Window, closed_until},
};

/// Timers tick in milliseconds, so a fast rate may catch up by this much at once.
const CATCH_UP: Duration = Duration::from_millis(10);

/// At most so many requests in so long, evenly spaced: `100/s`, `600/m`, `5/10s`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rate {
    count: u32,
    per: Duration,
}

/// What a destination can take.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Limits {
    /// Requests at once.
    pub concurrency: usize,
    /// Requests over time.
    pub rate: Option<Rate>,
    /// When it takes none.
    pub closed: Vec<Window>,
    /// When it counts as down.
    pub breaker: BreakerRules,
}

impl Default for Limits {
    fn default() -> Self {
        Self { concurrency: 8, rate: None, closed: Vec::new(), breaker: BreakerRules::default() }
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
    next_turn: Timestamp,
    /// The destination's breaker.
    pub breaker: Breaker,
}

impl Gate {
    /// A gate for requests that take up to `timeout`.
    pub fn new(limits: Limits, timeout: Duration) -> Self {
        Self { breaker: Breaker::new(limits.breaker), limits, timeout, next_turn: Timestamp::MIN }
    }

    /// What may start now, beside `running` requests.
    pub fn allowance(&self, running: usize, now: Timestamp) -> Allowance {
        let closed = closed_until(&self.limits.closed, now, after(now, self.timeout));
        let reopens = [closed, self.breaker.probe_at(), Some(self.next_turn)].into_iter().flatten().max();
        if reopens > Some(now) {
            return Allowance { slots: 0, reopens };
        }
        let at_once = if self.breaker.open_since().is_some() { 1 } else { self.limits.concurrency };
        let turns = self.limits.rate.map_or(usize::MAX, |rate| {
            let saved_up = between(self.next_turn, now).min(rate.catch_up());
            1 + (saved_up.as_nanos() / rate.spacing().as_nanos()) as usize
        });
        Allowance { slots: at_once.saturating_sub(running).min(turns), reopens: None }
    }

    /// Records that `count` requests started.
    pub fn started(&mut self, count: usize, now: Timestamp) {
        if let (Some(rate), Ok(count @ 1..)) = (self.limits.rate, u32::try_from(count)) {
            let earliest = now.checked_sub(rate.catch_up()).unwrap_or(now);
            self.next_turn = after(self.next_turn.max(earliest), rate.spacing() * count);
        }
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
            Some(Self { count: count.trim().parse().ok()?, per }).filter(|rate| rate.count > 0 && !per.is_zero())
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
mod tests {
    use super::*;

    #[test]
    fn no_period_holds_more_than_the_rate() {
        for (rate, per_second) in [("7/s", 7), ("100/s", 100), ("5000/s", 5000)] {
            let limits = Limits { concurrency: 10_000, rate: Some(rate.parse().unwrap()), ..Limits::default() };
            let mut gate = Gate::new(limits, Duration::ZERO);
            let started: Vec<usize> = (0..5000)
                .map(|millis| {
                    let now = Timestamp::from_millisecond(millis).unwrap();
                    let slots = gate.allowance(0, now).slots;
                    gate.started(slots, now);
                    slots
                })
                .collect();
            assert!(started.windows(1000).all(|second| second.iter().sum::<usize>() <= per_second), "{rate}");
            assert!(started.iter().sum::<usize>() * 100 >= per_second * 5 * 98, "{rate}");
        }
    }

    #[test]
    fn running_requests_use_up_slots() {
        let gate = Gate::new(Limits::default(), Duration::ZERO);
        assert_eq!(gate.allowance(5, Timestamp::UNIX_EPOCH), Allowance { slots: 3, reopens: None });
    }
}
