//! Rust code that a configuration refers to by name.

use std::sync::Arc;

use indexmap::IndexMap;

use super::Action;
use crate::{Map, Result, TaskContext, batch::Processor, handler::Handler};

/// Rust code by name, for `recoup_config::load_with_handlers`.
///
/// ```
/// use recoup::{Handlers, Map};
///
/// let handlers = Handlers::new().task("fetch_rates", async |task| {
///     task.set_output("usd", 1380);
///     Ok(Map::new())
/// });
/// ```
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Handlers {
    /// What `handler` names in a task, an undo or a callback.
    pub tasks: IndexMap<String, Action>,
    /// What `process` names in a batch.
    pub processors: IndexMap<String, Arc<dyn Processor>>,
    /// What `handler` names in a destination.
    pub destinations: IndexMap<String, Arc<dyn Handler>>,
}

impl Handlers {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a function for tasks, undos and callbacks. It runs at least once, and gives the task's outputs.
    #[must_use]
    pub fn task<F>(mut self, name: &str, function: impl Fn(TaskContext) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Map>> + Send + 'static,
    {
        self.tasks.insert(name.to_owned(), Action::function(function));
        self
    }

    /// Adds a processor for batches.
    #[must_use]
    pub fn processor(mut self, name: &str, processor: impl Processor) -> Self {
        self.processors.insert(name.to_owned(), Arc::new(processor));
        self
    }

    /// Adds what carries a destination's items, events and alerts.
    #[must_use]
    pub fn destination(mut self, name: &str, handler: impl Handler) -> Self {
        self.destinations.insert(name.to_owned(), Arc::new(handler));
        self
    }
}
