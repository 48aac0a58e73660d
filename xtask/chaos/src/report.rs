//! What a run did, and the verdicts.

use std::{fmt, path::PathBuf, time::Duration};

use serde::Serialize;

use crate::{
    Options,
    check::{self, Verdict},
    faults::Landed,
    history::{Asked, History},
    options::Feature,
};

/// What a run did, and what the checkers make of it.
#[derive(Debug, Serialize)]
pub struct Report {
    /// Whether every kind of fault landed and every checker is content, or the one that was meant to fail did.
    pub passed: bool,
    seed: u64,
    features: Vec<Feature>,
    seconds: u64,
    faults: usize,
    faults_by_kind: Landed,
    jobs: usize,
    rows: usize,
    payments: usize,
    lookups: usize,
    /// Repeats by a frozen sender, which only the bank's deduplication stopped.
    stopped_by_deduplication: usize,
    /// Payments that a frozen sender made after a cancel had withdrawn them.
    paid_after_cancel: usize,
    /// Those that were committed.
    events: usize,
    repeated_events: usize,
    fires: usize,
    pages: usize,
    verdicts: Vec<Verdict>,
    expected_failure: Option<String>,
    pub(crate) folder: Option<PathBuf>,
}

impl Report {
    pub(crate) fn new(options: &Options, history: &History, landed: Landed, took: Duration) -> Self {
        let (verdicts, jobs) = (check::judge(history), history.jobs.values());
        let (faults, payments) = (landed.values().sum(), jobs.clone().map(|job| job.ledger.len()).sum());
        let is_enough =
            landed.values().all(|count| *count > 0) && faults >= options.faults && payments >= options.payments;
        let passed = match &options.expect_failure {
            Some(name) => verdicts.iter().any(|verdict| verdict.checker == name && verdict.problems > 0),
            None => is_enough && verdicts.iter().all(|verdict| verdict.problems == 0),
        };
        let events = history.orders.len() + jobs.clone().map(|job| job.payouts.len()).sum::<usize>();
        let arrivals = history.order_arrivals.len() + jobs.clone().map(|job| job.announcements.len()).sum::<usize>();
        let (stopped_by_deduplication, paid_after_cancel) = check::by_frozen_senders(history);
        Self {
            passed,
            seed: options.seed,
            features: options.features(),
            seconds: took.as_secs(),
            faults,
            faults_by_kind: landed,
            jobs: jobs.len(),
            rows: jobs.clone().map(|job| job.invoices.len() + job.postings.len()).sum(),
            payments,
            lookups: jobs.flat_map(|job| &job.requests).filter(|request| request.kind == Asked::Lookup).count(),
            stopped_by_deduplication,
            paid_after_cancel,
            events,
            repeated_events: arrivals.saturating_sub(events),
            fires: history.fires.len(),
            pages: history.pages.iter().filter(|page| page.action == "open").count(),
            verdicts,
            expected_failure: options.expect_failure.clone(),
            folder: None,
        }
    }

    /// As one line of JSON.
    pub fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { seed, features, seconds, faults, jobs, rows, payments, lookups, events, fires, pages, .. } = self;
        writeln!(out, "seed {seed}, with {features:?}, {seconds} s\n{faults} faults landed")?;
        for (kind, count) in &self.faults_by_kind {
            writeln!(out, "{count:>8}  {}", serde_json::json!(kind).as_str().unwrap_or_default())?;
        }
        writeln!(out, "{jobs} jobs, {rows} rows, {fires} fires, {pages} pages")?;
        writeln!(out, "{payments} payments, {lookups} lookups")?;
        writeln!(out, "{:>8}  repeats by a frozen sender, stopped by the bank", self.stopped_by_deduplication)?;
        writeln!(out, "{:>8}  paid by a frozen sender after a cancel", self.paid_after_cancel)?;
        writeln!(out, "{events} events, and {} repeats", self.repeated_events)?;
        for Verdict { checker, problems, examples } in &self.verdicts {
            match problems {
                0 => writeln!(out, "      ok  {checker}")?,
                _ => writeln!(out, "  FAILED  {checker}: {problems} problems")?,
            }
            examples.iter().try_for_each(|example| writeln!(out, "            {example}"))?;
        }
        if let Some(folder) = &self.folder {
            writeln!(out, "The logs, the history and a dump are in {}", folder.display())?;
        }
        let is_sound = self.verdicts.iter().all(|verdict| verdict.problems == 0);
        match (&self.expected_failure, self.passed) {
            (Some(name), true) => write!(out, "PASSED: `{name}` failed, as it should"),
            (Some(name), false) => write!(out, "FAILED: `{name}` should have failed"),
            (None, true) => write!(out, "PASSED"),
            (None, false) if is_sound => write!(out, "FAILED: too few faults or payments"),
            (None, false) => write!(out, "FAILED"),
        }
    }
}
