//! Pipelines and their tasks.

use std::time::Duration;

use indexmap::IndexMap;
use jiff::tz::TimeZone;

use super::{Action, Alerts, FollowUp};
use crate::{Deadline, Map, Result, RetryPolicy, Role, Schedule, TaskContext, TriggerRule, Value, batch::Batch};

/// Tasks in a graph.
#[derive(Clone)]
pub struct Pipeline {
    /// Each param with its default, which also gives its type. Null makes it required text.
    pub params: Map,
    /// The zone in which a run's date and the schedule are told.
    pub timezone: TimeZone,
    /// When [`Engine::serve`](crate::Engine::serve) starts its runs.
    pub schedule: Option<Schedule>,
    /// The longest that a run's work takes. Cleanup and released items go on.
    pub timeout: Option<Duration>,
    /// By when a run should have succeeded. A person is paged if it has not.
    pub deadline: Option<Deadline>,
    /// How many task retries a run may spend in all. Cleanup is exempt.
    pub retry_budget: Option<u32>,
    /// How many runs may be `running` at once.
    pub max_active_runs: Option<u32>,
    /// Who hears of its runs and critical items, in place of the project's receivers.
    pub alerts: Option<Alerts>,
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
    /// Whether it waits until it has succeeded, or been skipped, in the run before.
    pub depends_on_past: bool,
    /// What takes its work back if the run fails for good.
    pub undo: Option<FollowUp>,
    /// What runs before each retry.
    pub on_retry: Vec<FollowUp>,
    /// What runs once it has failed for good.
    pub on_failure: Vec<FollowUp>,
    /// What runs once it has succeeded.
    pub on_success: Vec<FollowUp>,
}

impl Pipeline {
    /// A pipeline with no tasks, in UTC.
    pub fn new() -> Self {
        Self {
            params: Map::new(),
            timezone: TimeZone::UTC,
            schedule: None,
            timeout: None,
            deadline: None,
            retry_budget: None,
            max_active_runs: None,
            alerts: None,
            defaults: Defaults::default(),
            tasks: IndexMap::new(),
        }
    }

    /// The destination of each task that sends items.
    pub fn sends_to(&self) -> impl Iterator<Item = &str> {
        self.tasks.values().filter_map(|task| Some(&*task.batch()?.send.as_ref()?.to))
    }

    /// Adds a param with its default.
    #[must_use]
    pub fn param(mut self, name: &str, default: impl Into<Value>) -> Self {
        self.params.insert(name.into(), default.into());
        self
    }

    /// Sets when its runs start.
    #[must_use]
    pub fn schedule(mut self, schedule: Schedule) -> Self {
        self.schedule = Some(schedule);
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
    /// The built-in presets by name: `critical`, `api_call` and `best_effort`.
    pub fn presets() -> IndexMap<String, Self> {
        let (second, minute) = (Duration::from_secs(1), Duration::from_secs(60));
        let doubling = |delay, max| RetryPolicy::every(delay, max).factor(2.0);
        let presets = [
            ("critical", doubling(minute, 5), 120 * minute),
            ("api_call", doubling(2 * second, 6).and_then(|policy| policy.jitter(0.25)), minute),
            ("best_effort", Ok(RetryPolicy::every(30 * second, 1)), 10 * minute),
        ];
        presets.map(|(name, retry, limit)| (name.to_owned(), Self { retry: retry.ok(), timeout: Some(limit) })).into()
    }

    /// These settings, and where they give none, those of `outer`.
    #[must_use]
    pub fn or(&self, outer: &Self) -> Self {
        Self { retry: self.retry.as_ref().or(outer.retry.as_ref()).cloned(), timeout: self.timeout.or(outer.timeout) }
    }
}

impl Task {
    /// A task that depends on no other.
    pub fn new(action: impl Into<Action>) -> Self {
        Self {
            action: action.into(),
            after: Vec::new(),
            trigger_rule: None,
            role: Role::Normal,
            allow_failure: false,
            settings: Defaults::default(),
            depends_on_past: false,
            undo: None,
            on_retry: Vec::new(),
            on_failure: Vec::new(),
            on_success: Vec::new(),
        }
    }

    /// A task that calls Rust code, which gives its outputs.
    pub fn function<F>(function: impl Fn(TaskContext) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Map>> + Send + 'static,
    {
        Self::new(Action::function(function))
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

    /// Sets what takes its work back if the run fails for good.
    #[must_use]
    pub fn undo(mut self, undo: impl Into<FollowUp>) -> Self {
        self.undo = Some(undo.into());
        self
    }

    /// Adds what runs once it has failed for good.
    #[must_use]
    pub fn on_failure(mut self, callback: impl Into<FollowUp>) -> Self {
        self.on_failure.push(callback.into());
        self
    }

    /// Its batch, if it is one.
    pub fn batch(&self) -> Option<&Batch> {
        if let Action::Batch(batch) = &self.action { Some(batch) } else { None }
    }
}
