//! The checkers. Each is a pure function of the history, and takes time in proportion to it.

mod events;
mod nodes;
mod pages;
mod payments;
mod runs;
#[cfg(test)]
mod tests;

use std::fmt::Arguments;

pub(crate) use payments::by_frozen_senders;
use serde::Serialize;

use crate::history::{History, Job};

const EXAMPLES: usize = 5;

type Checker = fn(&History, &mut Verdict);

pub(crate) const CHECKERS: [(&str, Checker); 12] = [
    ("one-transaction", runs::one_transaction),
    ("intent-first", payments::intent_first),
    ("paid-once", payments::paid_once),
    ("rows", runs::rows),
    ("true-success", runs::true_success),
    ("cleanup", runs::cleanup),
    ("events-arrive", events::arrive),
    ("event-order", events::order),
    ("one-page", pages::one_page),
    ("fence", nodes::fence),
    ("recovery", nodes::recovery),
    ("fires", nodes::fires),
];

#[derive(Debug, Serialize)]
pub(crate) struct Verdict {
    pub checker: &'static str,
    pub problems: usize,
    /// The first few.
    pub examples: Vec<String>,
}

pub(crate) fn judge(history: &History) -> Vec<Verdict> {
    let judge = |(checker, check): (&'static str, Checker)| {
        let mut verdict = Verdict { checker, problems: 0, examples: Vec::new() };
        check(history, &mut verdict);
        verdict
    };
    CHECKERS.map(judge).into()
}

impl Verdict {
    fn require(&mut self, holds: bool, problem: Arguments) {
        if !holds {
            self.problems += 1;
            self.examples.extend((self.examples.len() < EXAMPLES).then(|| problem.to_string()));
        }
    }

    fn require_of(&mut self, job: &Job, holds: bool, problem: Arguments) {
        self.require(holds, format_args!("job {}: {problem}", job.number));
    }
}

/// How often each of a job's payees is named. Other numbers are left to the checker of rows.
fn per_payee(job: &Job, payees: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let mut counts = vec![0; job.owed.len()];
    payees.into_iter().filter(|payee| *payee < job.owed.len()).for_each(|payee| counts[payee] += 1);
    counts
}
