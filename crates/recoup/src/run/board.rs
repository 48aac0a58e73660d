//! A run's stored tasks laid over its pipeline, and which of them go again.

use std::{collections::BTreeSet, sync::Arc};

use recoup_store::{Run, Task, TaskId, Tx};

use crate::{
    Result, Role, RunState, TaskContext, TaskState,
    batch::journal::Progress,
    define::Plan,
    engine::{Shared, read},
};

/// A run and its tasks, in the plan's order, with the changes that are not stored yet.
pub(crate) struct Board {
    pub plan: Arc<Plan>,
    pub run: Run,
    pub tasks: Vec<Task>,
    /// Stored tasks that the pipeline no longer has.
    pub removed: Vec<Task>,
    changed: BTreeSet<usize>,
    /// Tasks whose checkpoint goes back to the start.
    restarted: BTreeSet<usize>,
    stored_state: RunState,
}

impl Board {
    pub(crate) async fn load(shared: &Shared, id: &str) -> Result<Self> {
        let run = shared.find_run(id).await?;
        let plan = Arc::clone(shared.checked.plan(&run.pipeline)?);
        let mut tasks: Vec<Task> =
            plan.tasks.iter().enumerate().map(|(at, planned)| Task::new(&planned.name, at)).collect();
        let (mut changed, mut removed): (BTreeSet<_>, _) = ((0..tasks.len()).collect(), Vec::new());
        for stored in read!(shared, |tx| tx.tasks(id).await)? {
            match shared.project.pipelines[&run.pipeline].tasks.get_index_of(&stored.name) {
                Some(position) => {
                    changed.remove(&position);
                    tasks[position] = Task { position, ..stored };
                }
                None => removed.push(stored),
            }
        }
        Ok(Self { plan, stored_state: run.state, run, tasks, removed, changed, restarted: BTreeSet::new() })
    }

    /// A task, to be changed and then stored.
    pub(crate) fn edit(&mut self, task: usize) -> &mut Task {
        self.changed.insert(task);
        &mut self.tasks[task]
    }

    pub(crate) fn restart(&mut self, task: usize) {
        self.restarted.insert(task);
    }

    /// Takes up what failed, what was decided by its failure, and the cleanup that has run since.
    pub(crate) fn resume(&mut self) {
        let goes_again = |(task, planned): (&Task, &crate::define::PlannedTask)| match task.state {
            TaskState::Failed => !planned.definition.allow_failure,
            TaskState::UpstreamFailed | TaskState::Undone => true,
            // One that skipped itself has had its turn.
            TaskState::Skipped => task.started_at.is_none(),
            _ => false,
        };
        let again: Vec<bool> = self.tasks.iter().zip(&self.plan.tasks).map(goes_again).collect();
        self.reset(again, |task| task.state != TaskState::Skipped);
    }

    /// Makes the `chosen` tasks pending. Where one `needs_setup`, so become the teardowns after it and their setups.
    pub(crate) fn reset(&mut self, mut chosen: Vec<bool>, needs_setup: impl Fn(&Task) -> bool) {
        let plan = Arc::clone(&self.plan);
        let role = |task: usize| plan.tasks[task].definition.role;
        for teardown in (0..chosen.len()).filter(|task| role(*task) == Role::Teardown) {
            let is_work =
                |task: &usize| chosen[*task] && role(*task) != Role::Teardown && needs_setup(&self.tasks[*task]);
            if self.tasks[teardown].started_at.is_some() && plan.graph.upstream_of(teardown).iter().any(is_work) {
                let after = &plan.tasks[teardown].definition.after;
                let is_setup = |task: &usize| role(*task) == Role::Setup && after.contains(&plan.tasks[*task].name);
                for task in (0..chosen.len()).filter(is_setup).chain([teardown]) {
                    chosen[task] = true;
                    self.restart(task);
                }
            }
        }
        for at in (0..chosen.len()).filter(|at| chosen[*at]) {
            let task = self.edit(at);
            *task = Task { attempts: task.attempts, ..Task::new(&task.name, at) };
        }
        (self.run.state, self.run.error, self.run.ended_at) = (RunState::Queued, None, None);
    }

    pub(crate) fn has_changes(&self) -> bool {
        !self.changed.is_empty() || !self.restarted.is_empty() || self.stored_state != self.run.state
    }

    /// Writes the changes. Call [`Board::saved`] once they are committed.
    pub(crate) async fn save(&self, tx: &mut Tx) -> Result<()> {
        if self.stored_state != self.run.state {
            tx.save_run(&self.run).await?;
        }
        for task in &self.restarted {
            tx.restart_batch(self.id(*task)).await?;
        }
        tx.save_tasks(&self.run.id, &self.changed.iter().map(|task| &self.tasks[*task]).collect::<Vec<_>>()).await
    }

    pub(crate) fn saved(&mut self) {
        self.changed.clear();
        self.restarted.clear();
        self.stored_state = self.run.state;
    }

    pub(crate) fn id(&self, task: usize) -> TaskId<'_> {
        TaskId { run: &self.run.id, task: &self.tasks[task].name }
    }

    pub(crate) fn context(&self, shared: &Arc<Shared>, task: usize) -> TaskContext {
        TaskContext::new(shared, &self.plan, &self.run, &self.tasks, task)
    }
}

impl Shared {
    /// A task of the run, and a file that has changed since it read it to the end.
    pub(super) async fn changed_input(self: &Arc<Self>, run: &Run) -> Result<Option<(String, String)>> {
        let Ok(plan) = self.checked.plan(&run.pipeline) else { return Ok(None) };
        let board = Board::load(self, &run.id).await?;
        for (name, checkpoint) in read!(self, |tx| tx.checkpoints(&run.id).await)? {
            let progress = Progress::of(&checkpoint)?;
            if !progress.fingerprint.is_empty()
                && let Ok(task) = plan.index_of(&name)
                && let Some(batch) = plan.tasks[task].definition.batch()
                && let Some(file) = batch.read.changed_since(&board.context(self, task), &progress.fingerprint).await?
            {
                return Ok(Some((name, file)));
            }
        }
        Ok(None)
    }
}
