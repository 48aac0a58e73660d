//! What a task knows of its run.

use std::{path::Path, sync::Arc};

use recoup_store::{Lease, Run, Task, TaskId};

use crate::{
    Map, Result, Scope, Value,
    define::{Names, Plan, PlannedTask},
    engine::Shared,
};

/// The run and task that a function, source or sink works for.
#[derive(Clone)]
pub struct TaskContext {
    pub(crate) shared: Arc<Shared>,
    pub(crate) plan: Arc<Plan>,
    pub(crate) index: usize,
    pub(crate) vars: Arc<Map>,
    run_id: Arc<str>,
}

/// A task's context while this process holds its run.
#[derive(Clone)]
pub(crate) struct Held {
    pub context: TaskContext,
    pub lease: Lease,
    pub attempt: u32,
    pub crashes: u32,
}

impl TaskContext {
    /// `tasks` are in the plan's order.
    pub(crate) fn new(shared: &Arc<Shared>, plan: &Arc<Plan>, run: &Run, tasks: &[Task], index: usize) -> Self {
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
            ("task", Value::map([("name", tasks[index].name.as_str().into())])),
            ("tasks", Value::map(earlier)),
            ("attempt", tasks[index].attempts.into()),
        ];
        let vars = Arc::new(vars.into_iter().map(|(name, value)| (name.into(), value)).collect());
        Self { shared: Arc::clone(shared), plan: Arc::clone(plan), index, vars, run_id: run.id.as_str().into() }
    }

    /// The run's id.
    pub fn run_id(&self) -> &str {
        &self.run_id
    }

    /// The task's name.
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
            &self.plan.graph,
            self.index,
            &Default::default(),
        ))
    }

    pub(crate) fn id(&self) -> TaskId<'_> {
        TaskId { run: &self.run_id, task: self.task() }
    }

    pub(crate) fn planned(&self) -> &PlannedTask {
        &self.plan.tasks[self.index]
    }
}
