//! An operator's change to a run whose attempts go on meanwhile.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Board, Course};
use crate::{Error, Result, graph::RunState};

impl Course {
    /// False while a cancel or timeout is stopping attempts, since their end belongs to the run as it was.
    pub fn takes_edits(&self) -> bool {
        self.halted.is_empty()
    }

    /// Fits a changed copy of the board to the attempts under way. Store it, and then call [`Course::go_on_from`].
    ///
    /// # Errors
    /// If the change concerns a job that is running.
    pub fn admit(&self, edited: &mut Board) -> Result<()> {
        let differs = |job: usize| edited.jobs[job] != self.board.jobs[job];
        // The undos that this frees must not find their setup torn down.
        let frees_undos = self.board.failed_undos().any(|(_, undo)| differs(undo));
        if let Some(&job) = self.running.iter().find(|&&job| differs(job) || frees_undos) {
            let name = &self.board.jobs[job].name;
            return Err(Error::conflict(format!(
                "`{name}` is running; wait until its attempt ends, or cancel the run"
            )));
        }
        // It keeps its place among `max_active_runs`.
        if self.board.run.state == RunState::Running {
            edited.run.state = RunState::Running;
        }
        Ok(())
    }

    /// Decides afresh from `board`, as [`Course::new`] does, but knows that the attempts under way are not lost.
    pub fn go_on_from(&mut self, board: Board, released: BTreeSet<usize>, now: Timestamp) {
        let seed = self.random.u64(..);
        let Self { running, news, stuck, applied, .. } = std::mem::replace(self, Self::idle(board, released, seed));
        (self.running, self.news, self.stuck, self.applied) = (running, news, stuck, applied);
        self.take_over(now);
    }
}
