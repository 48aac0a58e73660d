//! `handler` and `process`: Rust code by name.

use std::sync::Arc;

use indexmap::IndexMap;
use recoup::{Action, Error, Handlers, Target, batch::Processor, handler::Handler, unknown_name};

use crate::{Result, error::NO_HANDLERS, yaml::Node};

/// What the names stand for.
pub(crate) enum Registry {
    Of(Box<Handlers>),
    /// Any name will do, since none of the code is going to run.
    Absent,
}

/// It refuses all that it is sent.
struct Nobody;

impl Handler for Nobody {}

impl Registry {
    pub(crate) fn task(&self, node: &Node) -> Result<Action> {
        let absent = || Action::function(async |_| Err(Error::permanent("its handler is not registered")));
        Ok(self.find(node, "handler", |all| &all.tasks)?.unwrap_or_else(absent))
    }

    pub(crate) fn processors(&self, list: &Node) -> Result<Vec<Arc<dyn Processor>>> {
        Ok(list.list(|node| self.find(node, "processor", |all| &all.processors))?.into_iter().flatten().collect())
    }

    pub(crate) fn destination(&self, node: &Node) -> Result<Target> {
        Ok(Target::Handler(self.find(node, "handler", |all| &all.destinations)?.unwrap_or_else(|| Arc::new(Nobody))))
    }

    fn find<T: Clone>(
        &self,
        node: &Node,
        what: &str,
        kind: fn(&Handlers) -> &IndexMap<String, T>,
    ) -> Result<Option<T>> {
        let name = node.text()?;
        let Self::Of(all) = self else { return Ok(None) };
        if all.tasks.is_empty() && all.processors.is_empty() && all.destinations.is_empty() {
            return Err(node.error(format!("`{name}` is Rust code that this program does not have{NO_HANDLERS}")));
        }
        let found = kind(all).get(&name).cloned();
        found.map(Some).ok_or_else(|| node.error(unknown_name(what, &name, kind(all).keys())))
    }
}
