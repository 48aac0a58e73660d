//! A pipeline's tasks as a graph, and the rules that say which may start.
//!
//! A [`Graph`] is the checked shape of a pipeline, and a [`Walk`] is one run's progress through it.
//!
//! ```
//! use recoup_core::graph::{Graph, Node, RunState, TaskState, Walk};
//!
//! let graph = Graph::new(&[Node::new("import", &[]), Node::new("pay", &["import"])])?;
//! let mut walk = Walk::new(&graph, vec![TaskState::Pending; 2]);
//! assert_eq!(walk.advance(&graph).ready, [0]);
//! walk.set(&graph, 0, TaskState::Failed);
//! assert_eq!(walk.advance(&graph).decided, [(1, TaskState::UpstreamFailed)]);
//! assert_eq!(walk.outcome(&graph), Some(RunState::Failed));
//! # Ok::<(), recoup_core::Error>(())
//! ```

mod rule;
mod shape;
mod state;
mod walk;

pub use rule::TriggerRule;
pub use shape::{Graph, Node};
pub use state::{Role, RunState, TaskState};
pub use walk::{Step, Walk};
