//! What a user describes: the project, its destinations, pipelines and tasks.

mod check;
mod destination;
mod hook;
mod names;
mod pipeline;
mod project;
mod secret;
mod sql;

pub(crate) use check::{Checked, Outlet, Plan, PlannedTask, Under};
pub use destination::{Destination, Target};
pub use hook::{Emit, Hook};
pub(crate) use hook::{is_key, render_key};
pub use names::Names;
pub use pipeline::{Action, Command, Defaults, Pipeline, Task};
pub use project::{Alerts, Project};
pub use secret::Secret;
pub use sql::Sql;
pub(crate) use sql::Values;
