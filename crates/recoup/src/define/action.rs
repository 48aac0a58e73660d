//! What a task, an undo or a callback does.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use indexmap::IndexMap;
use recoup_core::course::Kind;

use super::{Defaults, Sql};
use crate::{Map, Result, TaskContext, Template, batch::Batch, handler::Request};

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
    /// Makes a request, at least once.
    Http(Box<Request>),
    /// Queues a notice for a destination, exactly once.
    Notify(Notice),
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

/// A message that goes out as alerts do.
#[derive(Debug, Clone)]
pub struct Notice {
    /// The destination's name.
    pub to: String,
    /// What it says. By default what has become of the task.
    pub message: Option<Template>,
}

/// An undo or a callback: an action that follows a task.
#[derive(Clone)]
pub struct FollowUp {
    /// What it does. It cannot be a batch.
    pub action: Action,
    /// Its own retry policy and timeout.
    pub settings: Defaults,
}

impl Action {
    /// Calls Rust code, which gives the task's outputs.
    pub fn function<F>(function: impl Fn(TaskContext) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Map>> + Send + 'static,
    {
        Self::Function(Arc::new(move |context| Box::pin(function(context))))
    }

    pub(crate) fn kind(&self) -> Kind {
        match self {
            Self::Noop => Kind::Noop,
            Self::Batch(batch) if batch.is_all_or_nothing() => Kind::AllOrNothing,
            Self::Sql(_) | Self::Batch(_) | Self::Notify(_) => Kind::ExactlyOnce,
            Self::Run(_) | Self::Http(_) | Self::Function(_) => Kind::Outside,
        }
    }
}

impl<A: Into<Action>> From<A> for FollowUp {
    fn from(action: A) -> Self {
        Self { action: action.into(), settings: Defaults::default() }
    }
}

impl From<Request> for Action {
    fn from(request: Request) -> Self {
        Self::Http(Box::new(request))
    }
}

impl From<Notice> for Action {
    fn from(notice: Notice) -> Self {
        Self::Notify(notice)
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
