//! The one retry policy, for tasks, items, events and alerts.

use std::{fmt, str::FromStr, time::Duration};

use crate::{Error, Result, duration, unknown_name};

/// No wait is longer than this unless `max_retry_delay` says otherwise.
pub const DEFAULT_MAX_DELAY: Duration = Duration::from_secs(86_400);

/// How often to try again, and after how long.
///
/// ```
/// # use std::time::Duration;
/// # use recoup_core::retry::RetryPolicy;
/// let policy = RetryPolicy::every(Duration::from_secs(300), 3).factor(2.0)?;
/// assert_eq!(policy.delay(3), Some(Duration::from_secs(1200)));
/// assert_eq!(policy.delay(4), None);
/// # Ok::<(), recoup_core::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct RetryPolicy {
    steps: Vec<Step>,
    factor: f64,
    max_delay: Duration,
    jitter: f64,
    only: Vec<Failure>,
    except: Vec<Failure>,
}

/// So many retries, each after the same wait: `6x10s`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Step {
    /// The number of retries.
    pub times: u32,
    /// The wait before each.
    pub delay: Duration,
}

/// How a task's attempt failed, as `only` and `except` name it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    /// A command ended with this exit code, or a request with this status.
    Exit(i32),
    /// The attempt ran out of time.
    Timeout,
    /// The engine stopped during the attempt.
    Lost,
    /// Any other error.
    Error,
}

impl RetryPolicy {
    /// No retry: the default for tasks.
    pub fn none() -> Self {
        Self::stepped([])
    }

    /// `max` retries, each after `delay`.
    pub fn every(delay: Duration, max: u32) -> Self {
        Self::stepped([Step { times: max, delay }])
    }

    /// A table of waits.
    pub fn stepped(steps: impl IntoIterator<Item = Step>) -> Self {
        let steps = steps.into_iter().collect();
        Self { steps, factor: 1.0, max_delay: Duration::MAX, jitter: 0.0, only: Vec::new(), except: Vec::new() }
    }

    /// 21 retries over 5h19m: the default for destinations.
    pub fn for_destinations() -> Self {
        let table = [(6, 10), (3, 60), (3, 300), (3, 600), (3, 1800), (3, 3600)];
        Self::stepped(table.map(|(times, seconds)| Step { times, delay: Duration::from_secs(seconds) }))
    }

    /// Multiplies each wait by `factor` once for every retry before it.
    ///
    /// # Errors
    /// If `factor` is below 1.
    pub fn factor(mut self, factor: f64) -> Result<Self> {
        if !(factor >= 1.0 && factor.is_finite()) {
            return Err(Error::usage(format!("must be 1 or more, not {factor}")).under("factor"));
        }
        self.factor = factor;
        Ok(self)
    }

    /// Caps every wait. Of several caps the lowest holds.
    #[must_use]
    pub fn max_delay(mut self, cap: Duration) -> Self {
        self.max_delay = self.max_delay.min(cap);
        self
    }

    /// Shortens each wait by a random part, of at most this share of it.
    ///
    /// # Errors
    /// If `share` is not between 0 and 1.
    pub fn jitter(mut self, share: f64) -> Result<Self> {
        if !(0.0..=1.0).contains(&share) {
            return Err(Error::usage(format!("must be between 0 and 1, not {share}")).under("jitter"));
        }
        self.jitter = share;
        Ok(self)
    }

    /// Retries a task after these failures alone.
    #[must_use]
    pub fn only(mut self, failures: impl IntoIterator<Item = Failure>) -> Self {
        self.only = failures.into_iter().collect();
        self
    }

    /// Never retries a task after these failures.
    #[must_use]
    pub fn except(mut self, failures: impl IntoIterator<Item = Failure>) -> Self {
        self.except = failures.into_iter().collect();
        self
    }

    /// Whether `failure` is of a kind that this policy retries.
    pub fn covers(&self, failure: Failure) -> bool {
        (self.only.is_empty() || self.only.contains(&failure)) && !self.except.contains(&failure)
    }

    /// Whether `only` or `except` is set.
    pub fn is_selective(&self) -> bool {
        !self.only.is_empty() || !self.except.is_empty()
    }

    /// The number of retries.
    pub fn max(&self) -> u32 {
        self.steps.iter().fold(0, |sum, step| sum.saturating_add(step.times))
    }

    /// The wait after failure number `failure`, from 1, without jitter. `None` once the retries are used up.
    pub fn delay(&self, failure: u32) -> Option<Duration> {
        let earlier = failure.checked_sub(1)?;
        let mut covered = 0u64;
        let step = self.steps.iter().find(|step| {
            covered += u64::from(step.times);
            u64::from(earlier) < covered
        })?;
        let grown = match step.delay {
            delay if delay.is_zero() || self.factor == 1.0 => delay,
            delay => Duration::try_from_secs_f64(delay.as_secs_f64() * self.factor.powf(earlier.into()))
                .unwrap_or(Duration::MAX),
        };
        Some(grown.min(self.max_delay))
    }

    /// As [`delay`](Self::delay), with jitter. `random` lies in `0..1`.
    pub fn jittered_delay(&self, failure: u32, random: f64) -> Option<Duration> {
        let delay = self.delay(failure)?;
        let cut = Duration::try_from_secs_f64(delay.as_secs_f64() * self.jitter * random).unwrap_or_default();
        Some(delay.saturating_sub(cut))
    }

    /// Each retry's wait, and its time since the first failure.
    pub fn timetable(&self) -> impl Iterator<Item = (Duration, Duration)> + '_ {
        (1..=self.max()).filter_map(|failure| self.delay(failure)).scan(Duration::ZERO, |total, wait| {
            *total = total.saturating_add(wait);
            Some((wait, *total))
        })
    }
}

impl FromStr for Step {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (times, delay) = text.split_once(['x', 'X', '×']).unwrap_or(("1", text));
        let malformed = |_| Error::usage(format!("`{text}` is not a step; write it like 6x10s"));
        Ok(Self { times: times.trim().parse().map_err(malformed)?, delay: duration::parse(delay)? })
    }
}

impl FromStr for Failure {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "timeout" => Ok(Self::Timeout),
            "lost" => Ok(Self::Lost),
            "error" => Ok(Self::Error),
            _ => text.parse().map(Self::Exit).map_err(|_| {
                Error::usage(unknown_name("failure", text, ["timeout", "lost", "error"]) + " (or an exit code)")
            }),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exit(code) => code.fmt(f),
            Self::Timeout => f.write_str("timeout"),
            Self::Lost => f.write_str("lost"),
            Self::Error => f.write_str("error"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn the_reference_table_ends_after_21_retries() {
        let steps = ["6x10s", "3x1m", "3x5m", "3x10m", "3x30m", "3x1h"].map(|step| step.parse().unwrap());
        let policy = RetryPolicy::stepped(steps);
        assert_eq!(policy, RetryPolicy::for_destinations());
        let totals: Vec<_> = policy.timetable().map(|(_, total)| duration::format(total)).collect();
        assert_eq!([5, 8, 11, 14, 17, 20].map(|retry| &totals[retry]), ["1m", "4m", "19m", "49m", "2h19m", "5h19m"]);
        assert_eq!((totals.len(), policy.delay(22)), (21, None));
    }

    #[test]
    fn growth_stops_at_the_cap_and_never_overflows() {
        let policy = RetryPolicy::every(5 * MINUTE, u32::MAX).factor(2.0).unwrap().max_delay(60 * MINUTE);
        let waits = [1, 2, 3, 5, u32::MAX].map(|failure| policy.delay(failure).unwrap());
        assert_eq!(waits, [5, 10, 20, 60, 60].map(|minutes| minutes * MINUTE));
    }

    #[test]
    fn jitter_only_shortens() {
        let policy = RetryPolicy::every(MINUTE, 1).jitter(0.5).unwrap();
        assert_eq!(policy.jittered_delay(1, 0.0), Some(MINUTE));
        assert_eq!(policy.jittered_delay(1, 1.0), Some(MINUTE / 2));
    }

    #[test]
    fn only_and_except_select_failures() {
        let policy = RetryPolicy::every(MINUTE, 1);
        assert!(!policy.clone().only([Failure::Exit(75)]).covers(Failure::Timeout));
        assert!(!policy.clone().except([Failure::Exit(2)]).covers(Failure::Exit(2)));
        assert!(policy.except([Failure::Exit(2)]).covers(Failure::Exit(1)));
    }
}
