//! Judges the receivers' logs against what was committed.

use std::collections::{HashMap, HashSet};

use super::{Verdict, per_payee};
use crate::history::{Arrival, History};

/// Each committed event arrives, always under the same id, and no other does.
pub(super) fn arrive(history: &History, verdict: &mut Verdict) {
    let mut ids = HashMap::new();
    for Arrival { key, payload, id, .. } in &history.order_arrivals {
        let number = payload.parse().unwrap_or(-1);
        let is_committed = history.orders.get(&number) == Some(key);
        verdict.require(is_committed, format_args!("event {payload} of {key} arrived, and was never committed"));
        verdict.require(*ids.entry(number).or_insert(id) == id, format_args!("event {payload} has two ids"));
    }
    for (number, key) in &history.orders {
        verdict.require(ids.contains_key(number), format_args!("event {number} of {key} never arrived"));
    }
    for key in &history.stray_events {
        verdict.require(false, format_args!("a payout of `{key}` was announced, and is in no job"));
    }
    for job in history.jobs.values() {
        let arrived = per_payee(job, job.announcements.iter().map(|(payee, _)| *payee));
        for row in &job.payouts {
            verdict.require_of(job, arrived.get(row.id) != Some(&0), format_args!("{}'s event never arrived", row.id));
        }
    }
}

/// The events of a key first arrive in the order in which they were written. A repeat may come at any time.
pub(super) fn order(history: &History, verdict: &mut Verdict) {
    let (mut seen, mut latest) = (HashSet::new(), HashMap::new());
    for Arrival { key, payload, .. } in history.order_arrivals.iter().filter(|arrival| seen.insert(&arrival.payload)) {
        let number: i64 = payload.parse().unwrap_or(-1);
        let latest = latest.entry(key).or_insert(number);
        verdict.require(*latest <= number, format_args!("event {number} of {key} first arrived after {latest}"));
        *latest = number.max(*latest);
    }
}
