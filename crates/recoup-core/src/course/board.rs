//! A run's stored tasks laid over its program, and which of them go again after `resume`, `clear` and `mark`.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use jiff::Timestamp;

use super::{Halt, Occasion, Program, Run, Task, next_callback};
use crate::{
    Error, Result,
    graph::{RunState, TaskState},
};

/// A run and its jobs, in the program's order, with the changes that are not stored yet.
#[derive(Debug, Clone)]
pub struct Board {
    /// The pipeline.
    pub program: Arc<Program>,
    /// The run.
    pub run: Run,
    pub(super) jobs: Vec<Task>,
    /// Stored jobs that the program does not have, and whose work is not done.
    lacking: Vec<Task>,
    changed: BTreeSet<usize>,
    restarted: BTreeSet<usize>,
    pub(super) stored: Run,
}

impl Board {
    /// Matches stored tasks to the program's by name.
    pub fn new(program: Arc<Program>, run: Run, stored: Vec<Task>) -> Self {
        let mut stored: HashMap<String, Task> = stored.into_iter().map(|task| (task.name.clone(), task)).collect();
        let (mut jobs, mut changed) = (Vec::with_capacity(program.jobs.len()), BTreeSet::new());
        for (position, job) in program.jobs.iter().enumerate() {
            jobs.push(match stored.remove(&job.name) {
                Some(task) => Task { position, ..task },
                None if job.follows.is_some() => Task { state: TaskState::Skipped, ..Task::new(&job.name, position) },
                None => {
                    changed.insert(position);
                    Task::new(&job.name, position)
                }
            });
        }
        let is_done = |task: &Task| matches!(task.state, TaskState::Success | TaskState::Skipped | TaskState::Undone);
        let mut lacking: Vec<_> = stored.into_values().filter(|task| !is_done(task)).collect();
        lacking.sort_by_key(|task| task.position);
        Self { program, stored: run.clone(), run, jobs, lacking, changed, restarted: BTreeSet::new() }
    }

    /// Every task and follow-up.
    pub fn jobs(&self) -> &[Task] {
        &self.jobs
    }

    /// The stored jobs that the program does not have, and whose work is not done. Another version of it may have them.
    pub fn lacking(&self) -> &[Task] {
        &self.lacking
    }

    /// A job that was under way, and that the program no longer has.
    pub fn abandoned(&self) -> Option<&Task> {
        self.lacking.iter().find(|task| matches!(task.state, TaskState::Running | TaskState::Settling))
    }

    /// The jobs that are not stored as they stand.
    pub fn changed(&self) -> impl Iterator<Item = &Task> {
        self.changed.iter().map(|&job| &self.jobs[job])
    }

    /// The jobs whose checkpoint must go back to the start.
    pub fn restarted(&self) -> impl Iterator<Item = &Task> {
        self.restarted.iter().map(|&job| &self.jobs[job])
    }

    /// The run as it is stored.
    pub fn stored(&self) -> &Run {
        &self.stored
    }

    /// Whether anything is not stored as it stands.
    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty() || self.stored != self.run
    }

    /// Notes that the changes are committed.
    pub fn saved(&mut self) {
        self.changed.clear();
        self.restarted.clear();
        self.stored.clone_from(&self.run);
    }

    /// Whether a teardown or an undo has failed, so that something may be left behind.
    pub fn has_failed_cleanup(&self) -> bool {
        let is_failed_teardown = |task| self.program.is_cleanup(task) && self.has_failed(task);
        self.program.tasks().any(is_failed_teardown) || self.failed_undos().next().is_some()
    }

    /// Takes up what failed, what its failure decided, and what was undone.
    ///
    /// After a failed undo it takes up the rollback alone, since work cannot go on from a half-undone task.
    pub fn resume(&mut self) {
        let undos: Vec<_> = self.failed_undos().collect();
        if undos.is_empty() {
            let goes_again = |&task: &usize| self.has_failed(task) || self.was_decided(task);
            return self.reset(self.program.tasks().filter(goes_again).collect());
        }
        for (task, undo) in undos {
            self.renew(undo, TaskState::Skipped);
            self.set_up_again(&[task]);
        }
        (self.run.state, self.run.ended_at, self.run.timeout_at) = (RunState::Queued, None, None);
    }

    /// Makes `first`, and all after it, go again from the start. Gives those tasks.
    ///
    /// # Errors
    /// If one has open items or an unfinished callback, or an undo is unfinished.
    pub fn clear(&mut self, first: usize) -> Result<Vec<usize>> {
        if let Some((task, _)) = self.program.jobs[first].follows {
            return Err(Error::usage(format!("only a task can be cleared, such as `{}`", self.jobs[task].name)));
        }
        let cleared: Vec<usize> = [first].into_iter().chain(self.program.graph.downstream_of(first)).collect();
        self.ensure_editable(&cleared)?;
        self.amend(first, |board| {
            cleared.iter().for_each(|&task| board.restart(task));
            board.reset(cleared.clone());
        })?;
        Ok(cleared)
    }

    /// Gives a job the state that a person says, and has what follows from it judged afresh. No callback fires.
    ///
    /// # Errors
    /// If `state` is not `success`, `skipped` or `failed`, the run has succeeded, the task has open items or an
    /// unfinished callback, or another job's undo is unfinished.
    pub fn mark(&mut self, job: usize, state: TaskState, now: Timestamp) -> Result<()> {
        if !matches!(state, TaskState::Success | TaskState::Skipped | TaskState::Failed) {
            return Err(Error::usage("a task can be marked `success`, `skipped` or `failed`"));
        }
        if self.run.state == RunState::Success {
            return Err(Error::conflict(format!("run {} has succeeded; `clear` makes a task go again", self.run.id)));
        }
        let follows = self.program.jobs[job].follows;
        match follows {
            None => self.ensure_editable(&[job])?,
            Some(_) if state != TaskState::Success || self.jobs[job].state != TaskState::Failed => {
                return Err(Error::usage("an undo or a callback can only be marked `success`, once it has failed"));
            }
            Some(_) => {}
        }
        self.amend(job, |board| board.set_by_hand(job, state, now))
    }

    fn set_by_hand(&mut self, job: usize, state: TaskState, now: Timestamp) {
        let program = Arc::clone(&self.program);
        let task = self.edit(job);
        task.error = (state == TaskState::Failed).then(|| "marked as failed".to_owned());
        (task.state, task.due, task.started_at, task.ended_at) =
            (state, None, task.started_at.or(Some(now)), Some(now));
        match program.jobs[job].follows {
            Some((task, Occasion::Undo)) => {
                self.edit(task).state = TaskState::Undone;
                let before = program.graph.before([task]);
                let is_to_undo = |&task: &usize| {
                    before[task] && self.jobs[task].state == TaskState::Success && program.undo_of(task).is_some()
                };
                self.set_up_again(&program.tasks().filter(is_to_undo).collect::<Vec<_>>());
                (self.run.state, self.run.waiting_for) = (RunState::Queued, None);
            }
            Some(_) => {}
            None => {
                let later = self.program.graph.downstream_of(job);
                self.reset(later.into_iter().filter(|&task| self.was_decided(task)).collect());
            }
        }
    }

    /// Makes a person's change to `job`, unless it touches a task whose callbacks have not ended.
    fn amend(&mut self, job: usize, change: impl FnOnce(&mut Self)) -> Result<()> {
        let mut next = self.clone();
        change(&mut next);
        let touched = self.program.tasks().filter(|&task| next.jobs[task] != self.jobs[task]);
        self.ensure_done(touched.filter_map(|task| next_callback(self, task)).next())?;
        // Work that is under way elsewhere in the run must still come to its timeout.
        let Run { state, began_at, timeout_at, .. } = self.run;
        if !state.is_final() && (timeout_at.is_some() || self.program.timeout.is_none()) {
            (next.run.began_at, next.run.timeout_at) = (began_at, timeout_at);
        }
        // A cancelled run cleans up too, without being taken up again.
        if self.program.tasks().contains(&job) && self.program.is_cleanup(job) {
            (next.run.state, next.run.ended_at, next.run.waiting_for) = (RunState::Queued, None, None);
        }
        *self = next;
        Ok(())
    }

    /// A job, to be changed and then stored.
    pub(super) fn edit(&mut self, job: usize) -> &mut Task {
        self.changed.insert(job);
        &mut self.jobs[job]
    }

    /// Has a job's work done anew, where it would otherwise go on from its checkpoint.
    pub(super) fn restart(&mut self, job: usize) {
        let task = self.edit(job);
        task.generation = task.generation.saturating_add(1);
        if self.program.jobs[job].kind.has_checkpoint() {
            self.restarted.insert(job);
        }
    }

    /// Forgets all of a job but its counts.
    pub(super) fn renew(&mut self, job: usize, state: TaskState) {
        let task = self.edit(job);
        *task = Task { state, attempts: task.attempts, generation: task.generation, ..Task::new(&task.name, job) };
    }

    /// Whether a task has failed, and was not allowed to.
    pub(super) fn has_failed(&self, task: usize) -> bool {
        self.jobs[task].state == TaskState::Failed && !self.program.graph.allows_failure(task)
    }

    /// Each task whose undo has failed, with that undo.
    pub(super) fn failed_undos(&self) -> impl Iterator<Item = (usize, usize)> {
        let undos = self.program.tasks().filter_map(|task| Some((task, self.program.undo_of(task)?)));
        undos.filter(|&(_, undo)| self.jobs[undo].state == TaskState::Failed)
    }

    /// Makes the teardowns of `tasks` that have run go again, with their setups. Gives all that it made pending.
    ///
    /// A teardown that failed goes again alone: what its setups made is still there, and only their outputs name it.
    pub(super) fn set_up_again(&mut self, tasks: &[usize]) -> Vec<usize> {
        let program = Arc::clone(&self.program);
        let has_run = |job: &Task| job.state.is_final() && job.started_at.is_some();
        let mut again = Vec::new();
        for teardown in tasks.iter().flat_map(|&task| program.graph.teardowns_of(task)) {
            if !has_run(&self.jobs[teardown]) {
                continue;
            }
            let is_torn_down = self.jobs[teardown].state != TaskState::Failed;
            for task in program.graph.setups_of(teardown).filter(|_| is_torn_down).chain([teardown]) {
                if self.jobs[task].state.is_final() {
                    self.restart(task);
                    self.renew(task, TaskState::Pending);
                    again.push(task);
                }
            }
        }
        again
    }

    /// `allow_failure` must not excuse a task that the run's timeout stopped, or that a cancel may have failed.
    fn was_excused_by_halt(&self, task: usize) -> bool {
        let allowed = self.jobs[task].state == TaskState::Failed && self.program.graph.allows_failure(task);
        let names_timeout = |error: &String| error.starts_with(&Halt::Timeout.to_string());
        allowed && (self.run.state == RunState::Cancelled || self.jobs[task].error.as_ref().is_some_and(names_timeout))
    }

    /// Whether a task ended without a turn of its own.
    fn was_decided(&self, task: usize) -> bool {
        let Task { state, started_at, .. } = self.jobs[task];
        state == TaskState::UpstreamFailed || state == TaskState::Skipped && started_at.is_none()
    }

    /// Makes `tasks` pending and queues the run. What was undone or cut off goes too, or the run could succeed without.
    fn reset(&mut self, mut tasks: Vec<usize>) {
        let undone = self.program.tasks().filter(|&task| self.jobs[task].state == TaskState::Undone);
        let behind_undone = self.program.graph.behind(undone);
        for task in self.program.tasks() {
            let was_held_back = behind_undone[task] && self.was_decided(task);
            if self.jobs[task].state == TaskState::Undone {
                self.restart(task);
                tasks.push(task);
            } else if was_held_back || self.jobs[task].was_cut_off() || self.was_excused_by_halt(task) {
                tasks.push(task);
            }
        }
        // A skipped task may be skipped again, so the course sets up for it if it starts. But it can tell the need only
        // from a teardown that stands as run.
        let again: BTreeSet<usize> = tasks.iter().copied().collect();
        let needs_setup = |&task: &usize| {
            let (state, goes_again) = (self.jobs[task].state, again.contains(&task));
            let forgets_teardown = self.program.graph.teardowns_of(task).any(|teardown| again.contains(&teardown));
            !self.program.is_cleanup(task)
                && (goes_again && state != TaskState::Skipped
                    || forgets_teardown && (goes_again || state == TaskState::Pending))
        };
        self.set_up_again(&self.program.tasks().filter(needs_setup).collect::<Vec<_>>());
        tasks.into_iter().for_each(|task| self.renew(task, TaskState::Pending));
        let run = &mut self.run;
        (run.began_at, run.timeout_at, run.timed_out, run.retries, run.error) = (None, None, false, 0, None);
        // Only `resume` lifts a cancel. One that came as the run succeeded is carried out now.
        if !run.cancel_requested || run.state == RunState::Success {
            (run.state, run.ended_at, run.waiting_for) = (RunState::Queued, None, None);
        }
    }

    fn ensure_editable(&self, tasks: &[usize]) -> Result<()> {
        if let Some(task) = tasks.iter().map(|&task| &self.jobs[task]).find(|task| task.state == TaskState::Settling) {
            return Err(Error::conflict(format!(
                "`{}` has open items; settle them or cancel the run first",
                task.name
            )));
        }
        let mut undos = self.program.tasks().filter_map(|task| self.program.undo_of(task));
        self.ensure_done(undos.find(|&undo| !matches!(self.jobs[undo].state, TaskState::Success | TaskState::Skipped)))
    }

    fn ensure_done(&self, unfinished: Option<usize>) -> Result<()> {
        let Some(job) = unfinished else { return Ok(()) };
        let (name, run) = (&self.jobs[job].name, &self.run.id);
        Err(Error::conflict(format!("`{name}` is not done; `recoup resume {run}` finishes it, or waits for it")))
    }
}
