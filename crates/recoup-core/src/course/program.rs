//! What the rules need to know of a pipeline.

use std::time::Duration;

use crate::{
    graph::{Graph, Role},
    named_enum,
    retry::RetryPolicy,
};

/// A pipeline without its actions.
#[derive(Debug, Clone)]
pub struct Program {
    /// The tasks' shape.
    pub graph: Graph,
    /// The graph's tasks in its numbering, and then their follow-ups.
    pub jobs: Vec<Job>,
    /// The longest that a run's work takes.
    pub timeout: Option<Duration>,
    /// How many retries a run's work may spend in all.
    pub retry_budget: Option<u32>,
    /// How many runs may be `running` at once.
    pub max_active_runs: Option<u32>,
}

/// A task, or a follow-up: an undo or a callback. Both are stored, attempted and retried alike.
#[derive(Debug, Clone)]
pub struct Job {
    /// A task's name, or for a follow-up one such as `reserve:undo`.
    pub name: String,
    /// What a crash means for it.
    pub kind: Kind,
    /// When it is tried again.
    pub retry: RetryPolicy,
    /// Whether it waits for its success in the run before.
    pub depends_on_past: bool,
    /// Whether its dependents start while its items are open.
    pub passes_while_settling: bool,
    /// For a follow-up: its task, and when it is due.
    pub follows: Option<(usize, Occasion)>,
    /// For a task: its follow-ups, in the order in which they run.
    pub follow_ups: Vec<usize>,
}

/// How a job's work relates to the store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// There is none.
    Noop,
    /// It commits with its own checkpoint, so a crash is no failure.
    ExactlyOnce,
    /// The same, but after a failure it begins again from its first row.
    AllOrNothing,
    /// It happens outside, so nobody knows how far it came before a crash.
    Outside,
}

named_enum! {
    /// When a follow-up is due.
    pub enum Occasion as "occasion" {
        /// An attempt failed, and another will follow.
        Retry = "on_retry",
        /// The task failed for good.
        Failure = "on_failure",
        /// The task succeeded.
        Success = "on_success",
        /// The task succeeded, and then the run failed for good.
        Undo = "undo",
    }
}

impl Job {
    /// A task with no retry and no follow-up.
    pub fn new(name: &str, kind: Kind) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            retry: RetryPolicy::none(),
            depends_on_past: false,
            passes_while_settling: false,
            follows: None,
            follow_ups: Vec::new(),
        }
    }
}

impl Kind {
    /// Whether the work commits with its own checkpoint.
    pub fn has_checkpoint(self) -> bool {
        matches!(self, Self::ExactlyOnce | Self::AllOrNothing)
    }
}

impl Program {
    /// A program with no limits. `tasks` has one job for each task of `graph`.
    pub fn new(graph: Graph, tasks: Vec<Job>) -> Self {
        Self { graph, jobs: tasks, timeout: None, retry_budget: None, max_active_runs: None }
    }

    /// Adds a follow-up to `task`, behind those that it has.
    pub fn follow(&mut self, task: usize, occasion: Occasion, job: Job) {
        let index = self.jobs.len();
        self.jobs.push(Job { follows: Some((task, occasion)), ..job });
        self.jobs[task].follow_ups.push(index);
    }

    /// The jobs that are tasks.
    pub fn tasks(&self) -> std::ops::Range<usize> {
        0..self.graph.order().len()
    }

    /// Whether a job is a teardown or a follow-up. No cancel, run timeout, budget or turn holds those back.
    pub fn is_cleanup(&self, job: usize) -> bool {
        self.jobs[job].follows.is_some() || self.graph.role(job) == Role::Teardown
    }

    pub(super) fn follow_ups(&self, task: usize, occasion: Occasion) -> impl Iterator<Item = usize> {
        self.jobs[task].follow_ups.iter().copied().filter(move |&job| self.jobs[job].follows == Some((task, occasion)))
    }

    pub(super) fn undo_of(&self, task: usize) -> Option<usize> {
        self.follow_ups(task, Occasion::Undo).next()
    }

    pub(super) fn is_undo(&self, job: usize) -> bool {
        matches!(self.jobs[job].follows, Some((_, Occasion::Undo)))
    }
}
