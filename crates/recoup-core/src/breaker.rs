//! Tells an outage from single failures, and holds deliveries back while it lasts.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::duration::after;

const FIRST_PROBE: Duration = Duration::from_secs(1);
const LONGEST_PROBE: Duration = Duration::from_secs(30);

/// When a breaker opens and pages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BreakerRules {
    /// It opens after this many failures in a row on different keys. Zero switches it off.
    pub failures: u32,
    /// It pages once it has been open this long.
    pub page_after: Duration,
}

impl Default for BreakerRules {
    fn default() -> Self {
        Self { failures: 10, page_after: Duration::from_secs(600) }
    }
}

/// The kind of a request. A provider can answer lookups while every send fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    /// A delivery.
    Send,
    /// A lookup.
    Lookup,
}

/// One destination's breaker.
#[derive(Debug, Clone)]
pub struct Breaker {
    rules: BreakerRules,
    pub(crate) streak: Vec<(i64, Call)>,
    pub(crate) open: Option<Open>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Open {
    since: Timestamp,
    probe_at: Timestamp,
    wait: Duration,
    last_failure: Timestamp,
    untried_next: bool,
}

impl Breaker {
    /// A closed breaker.
    pub fn new(rules: BreakerRules) -> Self {
        Self { rules, streak: Vec::new(), open: None }
    }

    /// When it opened, if it is open.
    pub fn open_since(&self) -> Option<Timestamp> {
        self.open.map(|open| open.since)
    }

    /// When the next single request may go, if it is open.
    pub fn probe_at(&self) -> Option<Timestamp> {
        self.open.map(|open| open.probe_at)
    }

    /// Whether requests have failed for long enough to page.
    pub fn needs_person(&self) -> bool {
        self.open.is_some_and(|open| open.last_failure >= after(open.since, self.rules.page_after))
    }

    /// Whether the next probe should be a delivery that has never failed.
    ///
    /// Every other one is, so that a few which always fail cannot pass for an outage and hold up the rest.
    pub fn wants_untried(&self) -> bool {
        self.open.is_some_and(|open| open.untried_next)
    }

    /// Whether it is open, or on the way there.
    pub fn has_failures(&self) -> bool {
        !self.streak.is_empty()
    }

    /// Forgets all failures, once nothing is left that they were about.
    pub fn reset(&mut self) {
        *self = Self::new(self.rules);
    }

    /// Forgets an outage that nobody has probed for so long that one more failure would page at once.
    pub(crate) fn forget_if_stale(&mut self, now: Timestamp) {
        let is_stale = |open: Open| after(open.last_failure, self.rules.page_after.max(LONGEST_PROBE * 2)) < now;
        if self.rules.failures == 0 || self.open.is_some_and(is_stale) {
            self.reset();
        }
    }

    /// Records that the destination answered properly, if only to refuse.
    pub fn answered(&mut self, call: Call) {
        self.streak.retain(|(_, failed)| call == Call::Lookup && *failed == Call::Send);
        if self.streak.is_empty() {
            self.open = None;
        }
    }

    /// Records a failed request for the delivery `key`.
    pub fn failed(&mut self, call: Call, key: i64, now: Timestamp) {
        if let Some(open) = &mut self.open {
            open.last_failure = now;
            // Requests that were already out when it opened do not lengthen the wait.
            if now >= open.probe_at {
                open.wait = (open.wait * 2).min(LONGEST_PROBE);
                open.probe_at = after(now, open.wait);
                open.untried_next = !open.untried_next;
            }
            if call == Call::Send && self.streak.iter().all(|(_, failed)| *failed == Call::Lookup) {
                self.streak.push((key, call));
            }
            return;
        }
        if self.rules.failures == 0 || self.streak.iter().any(|(failed, _)| *failed == key) {
            return;
        }
        self.streak.push((key, call));
        if self.streak.len() >= self.rules.failures as usize {
            let probe_at = after(now, FIRST_PROBE);
            self.open = Some(Open { since: now, probe_at, wait: FIRST_PROBE, last_failure: now, untried_next: true });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time(seconds: i64) -> Timestamp {
        Timestamp::from_second(seconds).unwrap()
    }

    fn after_failures(call: Call, keys: impl IntoIterator<Item = i64>) -> Breaker {
        let mut breaker = Breaker::new(BreakerRules::default());
        keys.into_iter().for_each(|key| breaker.failed(call, key, time(0)));
        breaker
    }

    #[test]
    fn opens_only_on_different_keys() {
        assert_eq!(after_failures(Call::Send, [7; 50]).open_since(), None);
        assert_eq!(after_failures(Call::Send, 0..9).open_since(), None);
        assert_eq!(after_failures(Call::Send, 0..10).open_since(), Some(time(0)));
    }

    #[test]
    fn probes_double_up_to_30_seconds_and_page_after_10_minutes() {
        let mut breaker = after_failures(Call::Send, 0..64);
        let mut probes = Vec::new();
        while !breaker.needs_person() {
            let at = breaker.probe_at().unwrap();
            probes.push(at.as_second());
            breaker.failed(Call::Send, 1, at);
        }
        assert_eq!((&probes[..7], probes.last()), (&[1, 3, 7, 15, 31, 61, 91][..], Some(&601)));
    }

    #[test]
    fn a_lookup_cannot_vouch_for_sends() {
        let mut breaker = after_failures(Call::Send, 0..10);
        breaker.answered(Call::Lookup);
        assert!(breaker.open_since().is_some());
        breaker.answered(Call::Send);
        assert!(breaker.open_since().is_none());

        let mut breaker = after_failures(Call::Lookup, 0..10);
        breaker.answered(Call::Lookup);
        assert!(breaker.open_since().is_none());
    }
}
