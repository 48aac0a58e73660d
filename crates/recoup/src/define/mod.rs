//! What a user describes: the project, its destinations, pipelines and tasks.

mod action;
mod builders;
mod cdc;
mod check;
mod console;
mod destination;
mod feed;
mod handlers;
mod hook;
mod names;
mod pipeline;
mod plan;
mod project;
mod retention;
mod secret;
mod sql;

pub use action::{Action, Command, FollowUp, Notice};
pub use cdc::{Cdc, ExistingRows};
pub(crate) use check::{Checked, Outlet, Under};
pub use console::{Account, Console, Credential, Rights};
pub use destination::{Destination, Target};
pub use feed::Feed;
pub use handlers::Handlers;
pub use hook::{Emit, Hook};
pub(crate) use hook::{is_key, render_key};
pub use names::Names;
pub(crate) use names::matches;
pub use pipeline::{Defaults, Pipeline, Task};
pub(crate) use plan::{Plan, PlannedTask};
pub use project::{Alerts, Paging, Project};
pub use retention::Retention;
pub use secret::Secret;
pub use sql::Sql;
pub(crate) use sql::{Values, commits};
