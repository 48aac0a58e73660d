//! Keeps a lane's rate and breaker in the store, so that they hold across nodes and takeovers.

use std::sync::Arc;

use recoup_core::gate::{Gate, GateState};
use recoup_store::{Lease, transact};

use crate::{
    Result,
    engine::{Shared, read},
};

pub(super) struct StoredGate {
    shared: Arc<Shared>,
    lane: String,
    gate: Gate,
    stored: GateState,
}

impl StoredGate {
    pub(super) fn new(shared: &Arc<Shared>, lane: String, gate: Gate) -> Self {
        Self { shared: Arc::clone(shared), lane, gate, stored: GateState::default() }
    }

    /// The gate as this node last saw it.
    pub(super) fn seen(&self) -> &Gate {
        &self.gate
    }

    pub(super) async fn load(&mut self) -> Result<()> {
        self.stored = read!(self.shared, |tx| tx.gate(&self.lane).await)?;
        self.gate.restore(&self.stored, self.shared.clock.now());
        Ok(())
    }

    /// Applies `change`, which may run several times. It writes only what another node would need to know.
    pub(super) async fn update<T: Send>(&mut self, lease: &Lease, change: impl Fn(&mut Gate) -> T + Sync) -> Result<T> {
        if self.gate.is_shared() {
            self.load().await?;
        }
        let (now, mut gate) = (self.shared.clock.now(), self.gate.clone());
        let result = change(&mut gate);
        let Some(state) = gate.to_store(&self.stored, now) else {
            self.gate = gate;
            return Ok(result);
        };
        if !gate.is_shared() {
            transact!(lease.step(), |tx| tx.save_gate(&self.lane, &state).await)?;
            (self.gate, self.stored) = (gate, state);
            return Ok(result);
        }
        let result;
        (self.gate, result) = transact!(lease.step(), |tx| {
            let (stored, mut gate) = (tx.lock_gate(&self.lane).await?, self.gate.clone());
            gate.restore(&stored, self.shared.clock.now());
            let result = change(&mut gate);
            if let Some(state) = gate.to_store(&stored, now) {
                tx.save_gate(&self.lane, &state).await?;
            }
            Ok((gate, result))
        })?;
        Ok(result)
    }
}
