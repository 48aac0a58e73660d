//! Judges the business tables, and what each run claims.

use std::collections::{HashMap, HashSet};

use super::{Verdict, per_payee};
use crate::history::{Fate, History, Row, is_final};

/// A payout's row and its one event exist together, and so do the two rows of one `sql` task.
pub(super) fn one_transaction(history: &History, verdict: &mut Verdict) {
    for job in history.jobs.values() {
        let distinct: HashSet<_> = job.announcements.iter().collect();
        let events = per_payee(job, distinct.into_iter().map(|(payee, _)| *payee));
        let rows = per_payee(job, job.payouts.iter().map(|row| row.id));
        // An event that is missing is for the checker of arrivals.
        for (payee, (events, rows)) in events.into_iter().zip(rows).enumerate() {
            verdict.require_of(job, events <= rows, format_args!("{payee} has {rows} payouts and {events} events"));
        }
        let [debits, credits] =
            ["debit", "credit"].map(|step| job.entries(step).map(|row| row.transaction).collect::<Vec<_>>());
        let problem = format_args!("debits are of transactions {debits:?}, and credits of {credits:?}");
        verdict.require_of(job, debits == credits && debits.len() <= 1, problem);
    }
}

/// Each row is written once and rightly, and the books of a run that succeeded are those of its file.
pub(super) fn rows(history: &History, verdict: &mut Verdict) {
    for job in history.jobs.values() {
        let tables: [(_, &[Row], _); 3] = [
            ("invoice", &job.invoices, &job.invoiced),
            ("posting", &job.postings, &job.invoiced),
            ("payout", &job.payouts, &job.owed),
        ];
        for (table, rows, amounts) in tables {
            let mut counts: HashMap<usize, usize> = HashMap::new();
            for Row { id, amount, .. } in rows {
                verdict.require_of(job, amounts.get(*id) == Some(amount), format_args!("{table} {id} has {amount}"));
                *counts.entry(*id).or_default() += 1;
            }
            for id in 0..amounts.len() {
                let count = counts.get(&id).copied().unwrap_or_default();
                let holds = count == 1 || (count == 0 && !job.has_succeeded());
                verdict.require_of(job, holds, format_args!("{table} {id} is there {count} times"));
            }
        }
        if let Some(claimed) = job.claimed_books.as_ref().filter(|_| job.has_succeeded()) {
            let problem = format_args!("it claims {claimed:?}, and its file has {:?}", job.true_books);
            verdict.require_of(job, *claimed == job.true_books, problem);
        }
    }
}

/// A run ends as it must and stays so, and it claims success only once all is paid and written.
pub(super) fn true_success(history: &History, verdict: &mut Verdict) {
    for job in history.jobs.values() {
        // One that never ended is for the checker of recovery.
        let Some(end) = job.claims.iter().find(|claim| is_final(&claim.state)) else { continue };
        let is_right = match job.fate {
            Fate::Succeeds => end.state == "success",
            Fate::Fails => end.state == "failed",
            Fate::IsCancelled => end.state != "failed",
        };
        verdict.require_of(job, is_right, format_args!("it ended as {}, though it {:?}", end.state, job.fate));
        let is_last = job.claims.last().is_some_and(|last| last.tick == end.tick);
        verdict.require_of(job, is_last, format_args!("its state changed after its end: {:?}", job.claims));
        if end.state != "success" {
            continue;
        }
        let unpaid = per_payee(job, job.ledger.iter().map(|(payee, _)| *payee)).iter().filter(|n| **n == 0).count();
        verdict.require_of(job, unpaid == 0, format_args!("it claims success, and {unpaid} are not paid"));
        let late = job.task_rows().chain(&job.payouts).filter(|row| row.tick > end.tick).count();
        verdict.require_of(job, late == 0, format_args!("{late} rows were written after it claimed success"));
        let (owed, booked) = (job.owed.iter().sum::<i64>(), job.entries("debit").map(|row| row.amount).sum::<i64>());
        verdict.require_of(job, booked == owed, format_args!("the task after the payments saw {booked} of {owed}"));
    }
}

/// Once a run has ended, each teardown has followed its setup and all other tasks.
pub(super) fn cleanup(history: &History, verdict: &mut Verdict) {
    for job in history.jobs.values().filter(|job| is_final(job.state())) {
        let (opened, closed) = (job.entries("open").count(), job.entries("close").count());
        let holds = opened == closed && (opened == 1 || (opened == 0 && job.state() == "cancelled"));
        verdict.require_of(job, holds, format_args!("its setup ran {opened} times, and its teardown {closed} times"));
        verdict.require_of(job, job.is_swept || opened == 0, format_args!("its teardown command never ran"));
        if let Some(close) = job.entries("close").last() {
            let late = job.task_rows().filter(|row| row.tick > close.tick).count();
            verdict.require_of(job, late == 0, format_args!("{late} rows were written after its teardown"));
        }
    }
}
