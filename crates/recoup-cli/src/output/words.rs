//! States, times and sums in words.

use std::{sync::LazyLock, time::Duration};

use jiff::{Timestamp, tz::TimeZone};
use recoup::{Backlog, ItemState, Map, RunState, Sum, TaskState, counted, duration, grouped};

use super::{Cell, Tone};

/// To the second, in this machine's zone.
pub(crate) fn time(time: Timestamp) -> String {
    static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);
    ZONE.to_datetime(time).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// The time from `start` to `end`, to the second once it is over one.
pub(crate) fn span(start: Timestamp, end: Timestamp) -> String {
    let span = duration::between(start, end);
    duration::format(if span.as_secs() == 0 { span } else { Duration::from_secs(span.as_secs()) })
}

pub(crate) fn params(params: &Map) -> String {
    params.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
}

/// `3 items (amount 1,200)`.
pub(crate) fn items(sum: Sum) -> String {
    let amount = if sum.amount.is_zero() { String::new() } else { format!(" (amount {})", grouped(sum.amount)) };
    counted(sum.count, "item") + &amount
}

/// What is not delivered of events or alerts, if anything.
pub(crate) fn backlog(backlog: &Backlog, noun: &str) -> Option<String> {
    let Backlog { waiting, critical, last_error, is_partial } = backlog;
    let least = if *is_partial { "at least " } else { "" };
    let stuck = if *critical > 0 { format!(", {} waiting for a person", grouped(*critical)) } else { String::new() };
    let error = last_error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
    (waiting + critical > 0)
        .then(|| format!("{least}{} not delivered{stuck}{error}", counted(waiting + critical, noun)))
}

pub(crate) fn run_state(state: RunState) -> Cell {
    Cell::from(state.as_str()).toned(match state {
        RunState::Success => Tone::Good,
        RunState::Failed => Tone::Bad,
        _ => Tone::Notable,
    })
}

pub(crate) fn task_state(state: TaskState) -> Cell {
    Cell::from(state.as_str()).toned(match state {
        TaskState::Success => Tone::Good,
        TaskState::Failed => Tone::Bad,
        TaskState::Pending | TaskState::Skipped => Tone::Plain,
        _ => Tone::Notable,
    })
}

pub(crate) fn item_tone(state: ItemState) -> Tone {
    match state {
        ItemState::Critical => Tone::Bad,
        state if state.is_paid() => Tone::Good,
        _ => Tone::Notable,
    }
}
