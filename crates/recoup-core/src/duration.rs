//! Durations as the configuration writes them: `250ms`, `10s`, `5m`, `1h30m`, `2d`.

use std::{fmt::Write, time::Duration};

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};

use crate::{Error, Result};

const LONGEST: Duration = Duration::from_secs(3660 * 86_400);

/// Reads a duration of at most ten years. A day is 24 hours.
///
/// # Errors
/// If `text` is not such a duration.
pub fn parse(text: &str) -> Result<Duration> {
    let read = || {
        let span: Span = text.trim().parse().ok()?;
        Duration::try_from(span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?).ok()
    };
    match read() {
        Some(duration) if duration <= LONGEST => Ok(duration),
        Some(_) => Err(Error::usage(format!("`{text}` is longer than the limit of ten years"))),
        None => Err(Error::usage(format!("`{text}` is not a duration; write it like 250ms, 10s, 5m, 1h30m or 2d"))),
    }
}

/// Writes a duration, to the millisecond, so that [`parse`] reads it back.
pub fn format(duration: Duration) -> String {
    let mut left = duration.as_millis();
    let mut text = String::new();
    for (unit, millis) in [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)] {
        if left >= millis {
            let _ = write!(text, "{}{unit}", left / millis);
            left %= millis;
        }
    }
    if text.is_empty() { "0s".to_owned() } else { text }
}

/// `time` plus `wait`, or the end of time.
pub fn after(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// The time from `start` to `end`, or zero if `end` comes first.
pub fn between(start: Timestamp, end: Timestamp) -> Duration {
    end.duration_since(start).max(SignedDuration::ZERO).unsigned_abs()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_it_writes() {
        for (text, millis) in [("250ms", 250), ("10s", 10_000), ("1h30m", 5_400_000), ("2d", 172_800_000), ("0s", 0)] {
            assert_eq!(parse(text).unwrap(), Duration::from_millis(millis));
            assert_eq!(format(Duration::from_millis(millis)), text);
        }
    }

    #[test]
    fn refuses_what_has_no_fixed_length() {
        for text in ["", "10", "-5s", "1mo", "soon", "99999d"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
