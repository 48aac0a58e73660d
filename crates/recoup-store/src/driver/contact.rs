//! Whether this process is in touch with its store, and so how long to wait for it.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use recoup_core::{Error, ErrorKind};

use super::{Database, sqlite::BUSY};

/// How long an error that may pass is waited out.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Contact(Mutex<State>);

#[derive(Default)]
struct State {
    /// The store is out of touch from then on, unless another heartbeat gets through.
    good_until: Option<Instant>,
    regained_at: Option<Instant>,
    waits_out_outages: bool,
    told_full_at: Option<Instant>,
}

impl Contact {
    /// Notes a heartbeat that got through. The next must follow within `longest_gap`.
    pub(crate) fn heard(&self, longest_gap: Duration) {
        let (mut state, now) = (self.state(), Instant::now());
        if state.good_until.is_some_and(|until| until < now) {
            state.regained_at = Some(now);
        }
        state.good_until = now.checked_add(longest_gap);
    }

    /// For how long the heartbeats have come without a gap.
    pub(crate) fn steady_for(&self) -> Duration {
        let state = self.state();
        match state.good_until {
            Some(until) if until < Instant::now() => Duration::ZERO,
            _ => state.regained_at.map_or(Duration::MAX, |since| since.elapsed()),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Database {
    /// Has work wait for as long as the database is down or its disk is full, as a server's must.
    pub fn wait_out_outages(&self, waits: bool) {
        self.contact.state().waits_out_outages = waits;
    }

    /// Whether work that has been failing `since` then should be tried again.
    pub fn is_worth_waiting_for(&self, error: &Error, since: Instant) -> bool {
        let waits = self.contact.state().waits_out_outages;
        match error.kind() {
            ErrorKind::Full if waits => {
                let mut state = self.contact.state();
                if state.told_full_at.is_none_or(|told| told.elapsed() > PATIENCE) {
                    state.told_full_at = Some(Instant::now());
                    tracing::warn!("{}: {}. Work goes on once there is room", self.name(), error.message());
                }
                true
            }
            // A statement that fails again and again beside a healthy heartbeat is no outage.
            ErrorKind::Transient => {
                since.elapsed() < PATIENCE
                    || error.message().starts_with(BUSY)
                    || waits && self.contact.steady_for() < PATIENCE
            }
            _ => false,
        }
    }
}
