//! Undo and teardown: in which order, and what happens when work goes on after them.

use std::sync::Arc;

use super::{Course, Occasion};
use crate::graph::{TaskState, TriggerRule};

impl Course {
    /// Whether the run is quiet, or its teardowns waited only for work that has now stopped.
    pub(super) fn may_clean_up(&self) -> bool {
        let has_stopped = self.halted.is_empty() && self.calling.is_empty();
        self.is_quiet() || has_stopped && !self.has_undo && !self.held.is_empty()
    }

    /// Queues the next undo, or else the teardowns that are due. False if there is none.
    pub(super) fn begin_cleanup(&mut self) -> bool {
        if self.has_undo && self.undoing.is_empty() && self.must_roll_back() {
            self.plan_rollback();
        }
        if let Some(task) = self.undoing.pop() {
            self.arm(task, Occasion::Undo);
            self.cleanup.extend(self.program.undo_of(task));
            return true;
        }
        let mut teardowns = std::mem::take(&mut self.held);
        if teardowns.is_empty() && !(self.settling.is_empty() && self.blocked.is_empty()) {
            teardowns = self.walk.stalled_teardowns(&self.program.graph);
        }
        for &teardown in &teardowns {
            self.show(teardown, TaskState::Running);
            self.enqueue(teardown);
        }
        !teardowns.is_empty()
    }

    /// If a teardown of any of the `ready` tasks went ahead of it, has the setups go again, and the tasks wait for them.
    pub(super) fn sets_up_again(&mut self, ready: &[usize]) -> bool {
        let program = Arc::clone(&self.program);
        let is_work = |&task: &usize| !program.is_cleanup(task) && self.board.jobs[task].state == TaskState::Pending;
        let is_tearing_down =
            |teardown| matches!(self.walk.state(teardown), TaskState::Running | TaskState::RetryWaiting);
        let (parked, others): (Vec<_>, Vec<_>) = (ready.iter().copied().filter(is_work))
            .partition(|&task| program.graph.teardowns_of(task).any(is_tearing_down));
        let again = self.board.set_up_again(&others);
        if again.is_empty() && parked.is_empty() {
            return false;
        }
        for &task in ready.iter().chain(&again) {
            self.show(task, TaskState::Settling);
            self.show(task, TaskState::Pending);
        }
        parked.iter().for_each(|&task| self.show(task, TaskState::Settling));
        self.parked.extend(parked);
        true
    }

    /// A cancel undoes nothing, and nor does a teardown's failure. A rollback that has begun is finished.
    fn must_roll_back(&self) -> bool {
        let (run, mut tasks) = (&self.board.run, self.program.tasks());
        if run.cancel_requested {
            return tasks.any(|task| self.board.jobs[task].state == TaskState::Undone);
        }
        run.timed_out || tasks.any(|task| !self.program.is_cleanup(task) && self.board.has_failed(task))
    }

    fn plan_rollback(&mut self) {
        let program = Arc::clone(&self.program);
        let graph = &program.graph;
        let failed_undos = self.board.failed_undos().map(|(task, _)| task);
        let standing: Vec<usize> = self.applied.iter().chain(&self.settling).copied().chain(failed_undos).collect();
        let mut kept = graph.before(standing.iter().copied());
        standing.into_iter().for_each(|task| kept[task] = true);
        let is_undone = |&task: &usize| {
            !kept[task] && self.board.jobs[task].state == TaskState::Success && program.undo_of(task).is_some()
        };
        self.undoing = graph.order().iter().copied().filter(is_undone).collect();

        // Work that has not started would build on what is about to go.
        let behind = graph.behind(self.undoing.iter().copied());
        for task in program.tasks().filter(|&task| behind[task] && !program.is_cleanup(task)) {
            if self.board.jobs[task].state == TaskState::Pending && graph.rule(task) != TriggerRule::AllDone {
                self.blocked.remove(&task);
                self.board.edit(task).state = TaskState::UpstreamFailed;
                self.show(task, TaskState::UpstreamFailed);
            }
        }
    }
}
