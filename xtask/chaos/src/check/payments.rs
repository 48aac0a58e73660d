//! Judges the bank's ledger and its log of requests.

use std::collections::HashMap;

use super::{Verdict, per_payee};
use crate::history::{Asked, BANK_TIMEOUT, Fate, History, Job, Process, Request};

/// The bank's times come from another clock of the same machine.
const CLOCK_SLACK: i64 = 20_000;

/// Each transfer request has a committed intent of its own, by the same process, from before it.
pub(super) fn intent_first(history: &History, verdict: &mut Verdict) {
    for job in history.jobs.values() {
        let mut unused = intents(job);
        for &Request { payee, at, kind } in &job.requests {
            let Asked::Transfer { sender, .. } = kind else { continue };
            let earliest = unused.get_mut(&(payee, sender)).and_then(Vec::pop);
            let holds = earliest.is_some_and(|intent| intent <= at + CLOCK_SLACK);
            verdict.require_of(job, holds, format_args!("process {sender} sent to {payee} with no intent on record"));
        }
    }
}

/// Nothing is paid twice or wrongly, or sent again on a guess, and what is paid is booked once.
pub(super) fn paid_once(history: &History, verdict: &mut Verdict) {
    for name in &history.stray_payments {
        verdict.require(false, format_args!("`{name}` was paid, and is in no job"));
    }
    for job in history.jobs.values() {
        for &(payee, amount) in &job.ledger {
            let holds = amount == job.owed[payee] && job.fate != Fate::Fails;
            verdict.require_of(job, holds, format_args!("{payee} got {amount}, which is not due"));
        }
        let overslept = overslept(history, job);
        for (payee, account) in accounts(job, &overslept).enumerate() {
            let Account { paid, booked, deduplicated, overslept } = account;
            verdict.require_of(job, paid <= 1, format_args!("{payee} was paid {paid} times"));
            let problem = format_args!("only the bank kept {payee} from being paid twice, and no sender was frozen");
            verdict.require_of(job, deduplicated <= overslept, problem);
            let holds = booked == paid.min(1) || account.is_paid_after_cancel(job);
            verdict.require_of(job, holds, format_args!("{payee} was paid {paid} times and booked {booked} times"));
        }
        let mut is_in_doubt = vec![false; job.owed.len()];
        for (&Request { payee, kind, .. }, _) in job.requests.iter().zip(&overslept).filter(|(_, late)| !**late) {
            let holds = kind == Asked::Lookup || !is_in_doubt[payee];
            verdict.require_of(job, holds, format_args!("{payee} was in doubt, and was sent again with no lookup"));
            is_in_doubt[payee] = matches!(kind, Asked::Transfer { is_doubtful: true, .. });
        }
    }
}

/// What frozen senders did that no engine can stop: repeats that the bank caught, and payments after a cancel.
pub(crate) fn by_frozen_senders(history: &History) -> (usize, usize) {
    let (mut repeats, mut after_cancel) = (0, 0);
    for job in history.jobs.values() {
        for account in accounts(job, &overslept(history, job)) {
            repeats += account.deduplicated.min(account.overslept);
            after_cancel += usize::from(account.is_paid_after_cancel(job));
        }
    }
    (repeats, after_cancel)
}

/// How often each thing happened to one payee.
#[derive(Clone, Copy)]
struct Account {
    paid: usize,
    booked: usize,
    deduplicated: usize,
    overslept: usize,
}

impl Account {
    fn is_paid_after_cancel(self, job: &Job) -> bool {
        job.state() == "cancelled" && (self.paid, self.booked) == (1, 0) && self.overslept > self.deduplicated
    }
}

fn accounts(job: &Job, overslept: &[bool]) -> impl Iterator<Item = Account> + use<> {
    let paid = per_payee(job, job.ledger.iter().map(|(payee, _)| *payee));
    let booked = per_payee(job, job.payouts.iter().map(|row| row.id));
    let deduplicated = per_payee(job, job.deduplicated.iter().copied());
    let late = job.requests.iter().zip(overslept).filter(|(_, late)| **late);
    let overslept = per_payee(job, late.map(|(request, _)| request.payee));
    (0..paid.len()).map(move |at| Account {
        paid: paid[at],
        booked: booked[at],
        deduplicated: deduplicated[at],
        overslept: overslept[at],
    })
}

/// For each request: whether it came past its timeout, from a sender that was frozen since it recorded its intent.
fn overslept(history: &History, job: &Job) -> Vec<bool> {
    let intents = intents(job);
    let is_overslept = |&Request { payee, at, kind }: &Request| {
        let Asked::Transfer { sender, .. } = kind else { return false };
        let latest =
            intents.get(&(payee, sender)).and_then(|times| times.iter().find(|time| **time <= at + CLOCK_SLACK));
        latest.filter(|intent| at - **intent > BANK_TIMEOUT).is_some_and(|intent| {
            history.freezes.iter().any(|(frozen, spell)| *frozen == sender && spell.start < at && spell.end > *intent)
        })
    };
    job.requests.iter().map(is_overslept).collect()
}

/// The times of each payee's intents by each sender, latest first.
fn intents(job: &Job) -> HashMap<(usize, Process), Vec<i64>> {
    let mut times: HashMap<_, Vec<_>> = HashMap::new();
    for intent in &job.intents {
        times.entry((intent.payee, intent.sender)).or_default().push(intent.at);
    }
    times.values_mut().for_each(|times| times.sort_by(|a, b| b.cmp(a)));
    times
}
