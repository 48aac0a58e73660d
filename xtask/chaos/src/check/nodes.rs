//! Judges the nodes as one system.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
};

use super::Verdict;
use crate::history::{FIRE_EVERY, History, Process, Row, is_final};

/// A process writes a run's rows, or the bank's payouts, only while it holds a lease on that work.
pub(super) fn fence(history: &History, verdict: &mut Verdict) {
    let tenures = tenures(history);
    let of = |work: &str| {
        let mut found: HashMap<Process, Vec<&Range<i64>>> = HashMap::new();
        for (_, tenures) in tenures.iter().filter(|(lease, _)| lease.contains(work)) {
            tenures.iter().for_each(|(process, ticks)| found.entry(*process).or_default().push(ticks));
        }
        found
    };
    let bank = of("items:bank");
    for job in history.jobs.values() {
        let run = of(&job.run);
        let rows = job.task_rows().map(|row| (row, &run)).chain(job.payouts.iter().map(|row| (row, &bank)));
        for (Row { writer, tick, .. }, tenures) in rows {
            let holds = tenures.get(writer).is_some_and(|tenures| tenures.iter().any(|ticks| ticks.contains(tick)));
            verdict.require_of(job, holds, format_args!("process {writer} wrote at tick {tick}, without the lease"));
        }
    }
}

/// Once the faults stop, all work ends with nobody's help. No node exits unasked.
pub(super) fn recovery(history: &History, verdict: &mut Verdict) {
    if let Some(left) = &history.ending.stuck {
        verdict.require(false, format_args!("stuck with {left}"));
    }
    for job in history.jobs.values() {
        verdict.require_of(job, is_final(job.state()), format_args!("it is still {}", job.state()));
    }
    for process in &history.ending.deaths {
        verdict.require(false, format_args!("process {process} exited by itself"));
    }
}

/// From its first fire until the faults stop, the schedule runs once for each, and never early.
pub(super) fn fires(history: &History, verdict: &mut Verdict) {
    let (mut counts, calm_at) = (BTreeMap::<i64, usize>::new(), history.ending.calm_at);
    for &(due, at) in &history.fires {
        verdict.require(at >= due && due % FIRE_EVERY == 0, format_args!("a fire for {due} ran at {at}"));
        *counts.entry(due).or_default() += 1;
    }
    let first = counts.keys().next().copied().unwrap_or(calm_at).min(calm_at);
    for due in (first..=calm_at).step_by(FIRE_EVERY as usize) {
        counts.entry(due).or_default();
    }
    for (due, count) in counts {
        verdict.require(count == 1, format_args!("the fire for {due} ran {count} times"));
    }
}

/// For each lease, who held it from which tick to which.
fn tenures(history: &History) -> HashMap<&str, Vec<(Process, Range<i64>)>> {
    let mut tenures: HashMap<_, Vec<(_, Range<_>)>> = HashMap::new();
    for taking in &history.takings {
        let earlier = tenures.entry(taking.lease.as_str()).or_default();
        if let Some((_, ticks)) = earlier.last_mut() {
            ticks.end = taking.tick;
        }
        earlier.push((taking.process, taking.tick..i64::MAX));
    }
    tenures
}
