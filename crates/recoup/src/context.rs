//! What a task knows of its run.

use std::{
    path::Path,
    sync::{Arc, Mutex, PoisonError},
};

use recoup_core::course::{Board, Occasion};
use recoup_store::{Checkpoint, Lease, Task, TaskId};

use crate::{
    Map, Result, Scope, Text, Value,
    define::{Names, Plan, PlannedTask},
    engine::Shared,
    sensitive::Mask,
};

/// The run and task that a function, source or sink works for.
#[derive(Clone)]
pub struct TaskContext {
    pub(crate) shared: Arc<Shared>,
    pub(crate) plan: Arc<Plan>,
    pub(crate) index: usize,
    pub(crate) vars: Arc<Map>,
    /// What the attempt has given so far.
    given: Arc<Mutex<Map>>,
    run_id: Arc<str>,
}

/// A task's context while this process holds its run.
pub(crate) struct Held {
    pub context: TaskContext,
    pub lease: Lease,
    pub attempt: u32,
    pub crashes: u32,
    pub generation: u32,
    /// Its checkpoint as the commit that started it read it, until that is used.
    pub opened: Mutex<Option<Checkpoint>>,
}

impl Held {
    pub(crate) fn take_opened(&self) -> Option<Checkpoint> {
        self.opened.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl TaskContext {
    pub(crate) fn new(shared: &Arc<Shared>, plan: &Arc<Plan>, board: &Board, index: usize) -> Self {
        let (run, tasks, follows) = (&board.run, board.jobs(), plan.program.jobs[index].follows);
        let owner = &tasks[follows.map_or(index, |(task, _)| task)];
        let attempt = if matches!(follows, Some((_, Occasion::Undo))) { tasks[index].attempts } else { owner.attempts };
        let own_outputs = follows.map(|_| ("outputs", owner.outputs.clone().into()));
        let error = follows.map(|_| ("error", owner.error.as_deref().unwrap_or_default().into()));
        let earlier = plan.tasks[index].sees.iter().map(|earlier| {
            let Task { name, outputs, state, .. } = &tasks[*earlier];
            (name, Value::map([("outputs", outputs.clone().into()), ("state", state.as_str().into())]))
        });
        let vars = [
            ("date", run.date.into()),
            ("logical_time", run.logical_time.into()),
            ("interval", Value::map([("start", run.interval.0.into()), ("end", run.interval.1.into())])),
            ("params", run.params.clone().into()),
            ("run", Value::map([("id", run.id.as_str().into()), ("pipeline", run.pipeline.as_str().into())])),
            ("task", Value::map([("name", owner.name.as_str().into())].into_iter().chain(own_outputs))),
            ("tasks", Value::map(earlier)),
            ("attempt", attempt.into()),
        ];
        let vars = Arc::new(vars.into_iter().chain(error).map(|(name, value)| (name.into(), value)).collect());
        Self {
            shared: Arc::clone(shared),
            plan: Arc::clone(plan),
            index,
            vars,
            given: Arc::default(),
            run_id: run.id.as_str().into(),
        }
    }

    /// The run's id.
    pub fn run_id(&self) -> &str {
        &self.run_id
    }

    /// The task's name, or for an undo or a callback one such as `reserve:undo`.
    pub fn task(&self) -> &str {
        &self.planned().name
    }

    /// The folder that paths are relative to.
    pub fn base(&self) -> &Path {
        &self.shared.project.base
    }

    /// The value of a param.
    pub fn param(&self, name: &str) -> Option<&Value> {
        self.vars.get("params")?.get(name)
    }

    /// An output of a task directly before this one.
    pub fn output(&self, task: &str, name: &str) -> Option<&Value> {
        self.vars.get("tasks")?.get(task)?.get("outputs")?.get(name)
    }

    /// In an undo or a callback, an output of its own task.
    pub fn own_output(&self, name: &str) -> Option<&Value> {
        self.vars.get("task")?.get("outputs")?.get(name)
    }

    /// In a callback, the error of the attempt that failed.
    pub fn error(&self) -> Option<&str> {
        self.vars.get("error")?.as_str().filter(|error| !error.is_empty())
    }

    /// Gives an output now, so that it is kept even if the function then fails or times out.
    pub fn set_output(&self, name: &str, value: impl Into<Value>) {
        self.given.lock().unwrap_or_else(PoisonError::into_inner).insert(name.into(), value.into());
    }

    pub(crate) fn take_outputs(&self) -> Map {
        std::mem::take(&mut self.given.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// All that templates see: `date`, `params`, `run` and the rest.
    pub fn scope(&self) -> Scope<'_> {
        Scope::new(&self.vars)
    }

    /// Runs a check of names that had to wait until the task ran.
    pub(crate) fn check_names(&self, check: impl FnOnce(&Names<'_>) -> Result<()>) -> Result<()> {
        let project = &self.shared.project;
        check(&Names::new(
            project,
            &project.pipelines[&self.plan.name],
            &self.plan.program.graph,
            self.index,
            &Default::default(),
        ))
    }

    /// Masks the sensitive ones among `fields`, the params and the outputs of earlier tasks.
    pub(crate) fn mask<'a>(&'a self, fields: impl IntoIterator<Item = (&'a Text, &'a Value)>) -> Mask<'a> {
        let given = self.vars.iter().filter(|(name, _)| matches!(name.as_str(), "params" | "tasks"));
        self.shared.checked.sensitive.mask(given.chain(fields))
    }

    pub(crate) fn id(&self) -> TaskId<'_> {
        TaskId { run: &self.run_id, task: self.task() }
    }

    pub(crate) fn planned(&self) -> &PlannedTask {
        &self.plan.tasks[self.index]
    }
}
