//! From a task's being ready to its attempt.

use jiff::Timestamp;

use super::{Course, Kind};
use crate::{duration, graph::TaskState};

impl Course {
    /// Takes one step through the graph. False if there was none to take.
    pub(super) fn follow_graph(&mut self) -> bool {
        let step = self.walk.advance(&self.program.graph);
        for &(task, state) in &step.decided {
            if self.board.jobs[task].state == TaskState::Pending {
                self.board.edit(task).state = state;
            }
        }
        if self.sets_up_again(&step.ready) {
            return true;
        }
        for &task in &step.ready {
            if self.board.jobs[task].state == TaskState::Success {
                self.show(task, TaskState::Success);
            } else if (self.has_undo || !self.halted.is_empty()) && self.program.is_cleanup(task) {
                self.held.push(task);
            } else if self.program.jobs[task].depends_on_past && !self.freed.contains(&task) {
                self.blocked.insert(task, None);
                self.show(task, TaskState::Settling);
            } else {
                self.enqueue(task);
            }
        }
        !step.ready.is_empty()
    }

    pub(super) fn enqueue(&mut self, job: usize) {
        if self.program.is_cleanup(job) || self.halted.contains_key(&job) {
            self.cleanup.push_back(job);
        } else {
            self.ready.push_back(job);
        }
    }

    /// Sets the state that a task's dependents go by. One that waits for something outside the run shows as settling.
    pub(super) fn show(&mut self, task: usize, state: TaskState) {
        self.walk.set(&self.program.graph, task, state);
    }

    pub(super) fn next_job(&mut self, take_worker: &mut impl FnMut() -> bool) -> Option<usize> {
        let queue = if self.cleanup.is_empty() && self.has_turn { &mut self.ready } else { &mut self.cleanup };
        queue.pop_front_if(|job| self.program.jobs[*job].kind == Kind::Noop || take_worker())
    }

    /// Gives the job back if it needs an attempt.
    pub(super) fn start(&mut self, job: usize, now: Timestamp) -> Option<usize> {
        if self.board.run.began_at.is_none() && !self.program.is_cleanup(job) {
            self.board.run.began_at = Some(now);
            self.board.run.timeout_at = self.program.timeout.map(|limit| duration::after(now, limit));
        }
        let (kind, task) = (self.program.jobs[job].kind, self.board.edit(job));
        // One that is still running was cut off by a crash, and goes on.
        if task.state != TaskState::Running {
            task.attempts = task.attempts.saturating_add(1);
            (task.started_at, task.ended_at, task.due, task.crashes) = (Some(now), None, None, 0);
            if task.attempts > 1 && kind == Kind::AllOrNothing && !self.released.contains(&job) {
                self.board.restart(job);
            }
        }
        if kind == Kind::Noop {
            self.succeed(job, now);
            return None;
        }
        self.board.edit(job).state = TaskState::Running;
        if self.program.jobs[job].follows.is_none() {
            self.show(job, TaskState::Running);
        }
        self.running.insert(job);
        Some(job)
    }
}
