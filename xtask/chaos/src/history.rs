//! All that the checkers are told of a run. Times are microseconds since 1970.

use std::{collections::BTreeMap, ops::Range};

/// One start of a node, counted from 1.
pub(crate) type Process = i32;

/// The bank's `timeout`, in the nodes' configuration.
pub(crate) const BANK_TIMEOUT: i64 = 2_000_000;
/// The period of the schedule there.
pub(crate) const FIRE_EVERY: i64 = 2_000_000;

#[derive(Debug, Clone, Default)]
pub(crate) struct History {
    pub jobs: BTreeMap<usize, Job>,
    /// The key of each event that the outside writer committed, by its number.
    pub orders: BTreeMap<i64, String>,
    /// The writer's events as they were received.
    pub order_arrivals: Vec<Arrival>,
    /// Each with its logical time, and when it was written.
    pub fires: Vec<(i64, i64)>,
    pub pages: Vec<Page>,
    /// Each taking of a lease, oldest first. A release is a taking by process 0.
    pub takings: Vec<Taking>,
    pub freezes: Vec<(Process, Range<i64>)>,
    /// Payments that belong to no job.
    pub stray_payments: Vec<String>,
    /// Events that belong to no job or writer.
    pub stray_events: Vec<String>,
    pub ending: Ending,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Ending {
    /// When the faults stopped.
    pub calm_at: i64,
    /// What was unfinished when nothing moved any more.
    pub stuck: Option<String>,
    /// The processes that exited unasked.
    pub deaths: Vec<Process>,
}

/// One run of the settlement pipeline. Its payees and invoices are numbered from 0.
#[derive(Debug, Clone, Default)]
pub(crate) struct Job {
    pub number: usize,
    pub fate: Fate,
    /// By payee.
    pub owed: Vec<i64>,
    /// By invoice.
    pub invoiced: Vec<i64>,
    pub true_books: Books,

    pub run: String,
    /// Each state that the run has had.
    pub claims: Vec<Claim>,
    /// The import's, unless the run was pruned before they could be asked for.
    pub claimed_books: Option<Books>,
    pub intents: Vec<Intent>,

    pub invoices: Vec<Row>,
    pub postings: Vec<Row>,
    pub payouts: Vec<Row>,
    pub journal: Vec<(String, Row)>,
    /// Whether the teardown that is a command has left its file.
    pub is_swept: bool,

    /// Payees and amounts.
    pub ledger: Vec<(usize, i64)>,
    /// The payee of each payment that only the bank's deduplication stopped.
    pub deduplicated: Vec<usize>,
    /// Oldest first.
    pub requests: Vec<Request>,
    /// The events of `on_delivered`, each with its payee and id.
    pub announcements: Vec<(usize, u128)>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Fate {
    #[default]
    Succeeds,
    /// Its control total is wrong.
    Fails,
    /// At a random moment, which may be too late.
    IsCancelled,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Books {
    pub read: i64,
    pub written: i64,
    pub duplicates: i64,
    pub invalid: i64,
    pub amount_read: i64,
    pub amount_written: i64,
    pub amount_skipped: i64,
}

#[derive(Debug, Clone)]
pub(crate) struct Claim {
    pub state: String,
    pub tick: i64,
}

/// A row of a business table.
#[derive(Debug, Clone, Default)]
pub(crate) struct Row {
    /// Its invoice or payee.
    pub id: usize,
    pub amount: i64,
    pub writer: Process,
    /// Its place in one sequence with all other rows, claims and takings.
    pub tick: i64,
    pub transaction: i64,
}

/// A committed record that a payment is about to be sent.
#[derive(Debug, Clone)]
pub(crate) struct Intent {
    pub payee: usize,
    pub sender: Process,
    pub at: i64,
}

#[derive(Debug, Clone)]
pub(crate) struct Request {
    pub payee: usize,
    pub at: i64,
    pub kind: Asked,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Asked {
    Transfer {
        sender: Process,
        /// Whether the reply left it open if the money had gone.
        is_doubtful: bool,
    },
    /// One that was answered.
    Lookup,
}

#[derive(Debug, Clone)]
pub(crate) struct Arrival {
    pub topic: String,
    pub key: String,
    pub payload: String,
    pub id: u128,
}

#[derive(Debug, Clone)]
pub(crate) struct Page {
    /// The same in each repeat of one alert.
    pub id: u128,
    pub incident: i64,
    pub cause: String,
    pub action: String,
}

#[derive(Debug, Clone)]
pub(crate) struct Taking {
    pub lease: String,
    pub process: Process,
    pub tick: i64,
}

impl Job {
    /// The last state that its run claimed.
    pub(crate) fn state(&self) -> &str {
        self.claims.last().map_or("unknown", |claim| &claim.state)
    }

    pub(crate) fn must_pay(&self) -> bool {
        self.fate == Fate::Succeeds
    }

    pub(crate) fn has_succeeded(&self) -> bool {
        self.state() == "success"
    }

    pub(crate) fn entries<'a>(&'a self, step: &'a str) -> impl Iterator<Item = &'a Row> {
        self.journal.iter().filter(move |(name, _)| name == step).map(|(_, row)| row)
    }

    /// The rows that its tasks wrote. The payouts are written by whoever sends to the bank.
    pub(crate) fn task_rows(&self) -> impl Iterator<Item = &Row> {
        self.invoices.iter().chain(&self.postings).chain(self.journal.iter().map(|(_, row)| row))
    }
}

pub(crate) fn is_final(state: &str) -> bool {
    matches!(state, "success" | "failed" | "cancelled")
}
