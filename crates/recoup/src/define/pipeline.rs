//! Pipelines and their tasks.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use indexmap::IndexMap;
use jiff::tz::TimeZone;

use super::Sql;
use crate::{Map, Result, RetryPolicy, Role, TaskContext, Template, TriggerRule, Value, batch::Batch};

/// Tasks in a graph.
#[derive(Clone)]
pub struct Pipeline {
    /// Each param with its default, which also gives its type. Null makes it required text.
    pub params: Map,
    /// The zone in which a run's date is told.
    pub timezone: TimeZone,
    /// Settings for tasks that have none.
    pub defaults: Defaults,
    /// The tasks, by name.
    pub tasks: IndexMap<String, Task>,
}

/// Settings that a task, its pipeline or the project may give. The nearest one holds.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Defaults {
    /// When to try again. By default never.
    pub retry: Option<RetryPolicy>,
    /// The longest that one attempt takes. By default there is no limit.
    pub timeout: Option<Duration>,
}

/// One step of a pipeline.
#[derive(Clone)]
pub struct Task {
    /// What it does.
    pub action: Action,
    /// The tasks directly before it.
    pub after: Vec<String>,
    /// When it starts. By default once all before it have succeeded.
    pub trigger_rule: Option<TriggerRule>,
    /// Whether it sets up or tears down.
    pub role: Role,
    /// Whether the run may succeed though it fails.
    pub allow_failure: bool,
    /// Its own retry policy and timeout.
    pub settings: Defaults,
}

/// What a task does.
#[derive(Clone)]
pub enum Action {
    /// Nothing.
    Noop,
    /// Runs a shell command, at least once.
    Run(Command),
    /// Runs statements in one transaction, exactly once.
    Sql(Sql),
    /// Moves rows in chunks, each exactly once.
    Batch(Box<Batch>),
    /// Calls Rust code, at least once. It gives the task's outputs.
    Function(Arc<dyn Fn(TaskContext) -> BoxFuture<'static, Result<Map>> + Send + Sync>),
}

/// A shell command. It is never templated: values reach it through `env`.
#[derive(Debug, Clone)]
pub struct Command {
    /// What `sh -c` runs.
    pub script: String,
    /// Environment variables to add.
    pub env: IndexMap<String, Template>,
}

impl Pipeline {
    /// A pipeline with no tasks, in UTC.
    pub fn new() -> Self {
        Self { params: Map::new(), timezone: TimeZone::UTC, defaults: Defaults::default(), tasks: IndexMap::new() }
    }

    /// Adds a param with its default.
    #[must_use]
    pub fn param(mut self, name: &str, default: impl Into<Value>) -> Self {
        self.params.insert(name.into(), default.into());
        self
    }

    /// Adds a task.
    #[must_use]
    pub fn task(mut self, name: &str, task: Task) -> Self {
        self.tasks.insert(name.to_owned(), task);
        self
    }
}

impl Default for Pipeline {
    fn default() -> Self {
        Self::new()
    }
}

impl Defaults {
    pub(crate) fn or(&self, outer: &Self) -> Self {
        Self { retry: self.retry.as_ref().or(outer.retry.as_ref()).cloned(), timeout: self.timeout.or(outer.timeout) }
    }
}

impl Task {
    /// A task that depends on no other.
    pub fn new(action: impl Into<Action>) -> Self {
        let (action, settings) = (action.into(), Defaults::default());
        Self { action, after: Vec::new(), trigger_rule: None, role: Role::Normal, allow_failure: false, settings }
    }

    /// A task that calls Rust code, which gives its outputs.
    pub fn function<F>(function: impl Fn(TaskContext) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Map>> + Send + 'static,
    {
        Self::new(Action::Function(Arc::new(move |context| Box::pin(function(context)))))
    }

    /// Makes it wait for these tasks.
    #[must_use]
    pub fn after<'a>(mut self, tasks: impl IntoIterator<Item = &'a str>) -> Self {
        self.after.extend(tasks.into_iter().map(str::to_owned));
        self
    }

    /// Sets when to try again.
    #[must_use]
    pub fn retry(mut self, retry: RetryPolicy) -> Self {
        self.settings.retry = Some(retry);
        self
    }

    /// Sets the longest that one attempt takes.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = Some(timeout);
        self
    }

    /// Its batch, if it is one.
    pub fn batch(&self) -> Option<&Batch> {
        if let Action::Batch(batch) = &self.action { Some(batch) } else { None }
    }
}

impl Action {
    /// Whether its work commits with its own checkpoint, so that a crash is no failure.
    pub(crate) fn is_exactly_once(&self) -> bool {
        matches!(self, Self::Sql(_) | Self::Batch(_))
    }
}

impl Command {
    /// A command with no added environment.
    pub fn new(script: impl Into<String>) -> Self {
        Self { script: script.into(), env: IndexMap::new() }
    }
}

impl From<Command> for Action {
    fn from(command: Command) -> Self {
        Self::Run(command)
    }
}

impl From<Sql> for Action {
    fn from(sql: Sql) -> Self {
        Self::Sql(sql)
    }
}

impl From<Batch> for Action {
    fn from(batch: Batch) -> Self {
        Self::Batch(Box::new(batch))
    }
}
