//! What the bank has paid and what it has been asked.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use serde::Serialize;

use crate::{Behaviour, Fault};

/// One line of the ledger: money that has left.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Transfer {
    /// The request's `Idempotency-Key`.
    pub key: String,
    /// Who was paid.
    pub payee: String,
    /// How much, in minor units.
    pub amount: i64,
}

/// A transfer request or lookup that reached the bank.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Request {
    /// What it asked for.
    pub kind: RequestKind,
    /// Its idempotency key, or empty if it had none.
    pub key: String,
    /// Its payee, or for a lookup that of the key's last transfer request. Empty if there is none.
    pub payee: String,
    /// The `Sender` header of a transfer request, by which a client may name itself. Empty if there is none.
    pub sender: String,
    /// The fault that it met.
    pub fault: Option<Fault>,
    /// When it arrived.
    pub at: Instant,
}

/// What a [`Request`] asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum RequestKind {
    /// `POST /transfers`.
    Transfer,
    /// `GET /transfers/KEY`.
    Lookup,
    /// A `POST /transfers` with no key or a bad body, which was answered with 400.
    Malformed,
}

#[derive(Debug, Default)]
pub(crate) struct Books {
    pub(crate) behaviour: Behaviour,
    pub(crate) down: bool,
    pub(crate) ledger: Vec<Transfer>,
    pub(crate) deduplicated: Vec<Transfer>,
    pub(crate) requests: Vec<Request>,
    pub(crate) faults_met: usize,
    pub(crate) in_progress: usize,
    pub(crate) peak_concurrency: usize,
    keys: HashMap<String, History>,
}

/// All that is known of one key.
#[derive(Debug, Default)]
pub(crate) struct History {
    payee: String,
    transfers: u64,
    lookups: u64,
    pub(crate) accepted: bool,
    /// Its first line in the ledger.
    pub(crate) line: Option<usize>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct SharedBooks(Arc<Mutex<Books>>);

impl SharedBooks {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Books> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Books {
    /// Records a transfer request and chooses its fault. An outage uses up no script and no request number.
    pub(crate) fn receive_transfer(&mut self, transfer: &Transfer, sender: &str) -> Option<Fault> {
        let history = self.keys.entry(transfer.key.clone()).or_default();
        history.payee.clone_from(&transfer.payee);
        let fault = if self.down {
            Some(Fault::Unavailable)
        } else {
            history.transfers += 1;
            self.behaviour.next_fault(&transfer.payee, history.transfers)
        };
        history.accepted |= fault == Some(Fault::Accept);
        self.record(RequestKind::Transfer, &transfer.key, sender, fault);
        fault
    }

    /// Records a lookup, and gives what it finds unless it fails.
    pub(crate) fn receive_lookup(&mut self, key: &str) -> Option<&History> {
        let history = self.keys.entry(key.to_owned()).or_default();
        history.lookups += u64::from(!self.down);
        let fails = self.down || self.behaviour.lookup_fails(&history.payee, history.lookups);
        self.record(RequestKind::Lookup, key, "", fails.then_some(Fault::Unavailable));
        self.keys.get(key).filter(|_| !fails)
    }

    pub(crate) fn record(&mut self, kind: RequestKind, key: &str, sender: &str, fault: Option<Fault>) {
        let payee = self.keys.get(key).map(|history| history.payee.clone()).unwrap_or_default();
        self.faults_met += usize::from(fault.is_some());
        let (key, sender) = (key.to_owned(), sender.to_owned());
        self.requests.push(Request { kind, key, payee, sender, fault, at: Instant::now() });
    }

    /// Pays, and gives the line of the ledger that says so.
    pub(crate) fn pay(&mut self, transfer: Transfer) -> usize {
        let next = self.ledger.len();
        let first = *self.keys.entry(transfer.key.clone()).or_default().line.get_or_insert(next);
        if self.behaviour.deduplicate && first != next {
            self.deduplicated.push(transfer);
            return first;
        }
        self.ledger.push(transfer);
        next
    }
}
