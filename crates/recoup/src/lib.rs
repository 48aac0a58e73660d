//! An engine for batch pipelines that move money.
//!
//! Describe a [`Project`], connect an [`Engine`] to it, and run its pipelines. The `recoup` command does the same
//! from YAML.
//!
//! ```
//! use recoup::{Engine, Pipeline, Project, RunRequest, RunState, Sql, Task};
//!
//! # #[tokio::main] async fn main() -> recoup::Result<()> {
//! # let folder = tempfile::tempdir().unwrap();
//! let pipeline = Pipeline::new()
//!     .task("table", Task::new(Sql::parse("create table closed (day text)")?))
//!     .task("close", Task::new(Sql::parse("insert into closed values (:date)")?).after(["table"]));
//! let project = Project::new("sqlite:books.db").base(folder.path()).pipeline("close", pipeline);
//!
//! let engine = Engine::connect(project).await?;
//! let report = engine.run(&RunRequest::new("close")).await?;
//! engine.close().await;
//! assert_eq!(report.state, RunState::Success);
//! # Ok(()) }
//! ```
//!
//! | for | see |
//! |---|---|
//! | pipelines and tasks | [`Pipeline`], [`Task`] |
//! | rows from files and queries | [`batch::Batch`] |
//! | payments and other outside effects | [`batch::SendItems`], [`Destination`], [`handler::Handler`] |
//! | events in your own transactions | [`outbox`] |
//! | a service that has a pool already | [`Engine::connect_on`], [`Engine::serve`] |
//! | Rust code that YAML names | [`Handlers`] |
//! | tests in virtual time | [`testing::Drill`] |
//!
//! The cargo features `kafka`, `workbooks` and `email` are off by default.

#![deny(missing_docs)]

pub mod batch;
pub mod browse;
mod clock;
mod context;
mod define;
mod dispatch;
mod embed;
mod engine;
mod explain;
mod feed;
pub mod handler;
mod host;
mod incident;
mod naming;
mod node;
pub mod operate;
pub mod outbox;
mod query;
mod retention;
mod run;
mod scheduler;
mod sensitive;
pub mod sheet;
pub mod testing;
mod trend;
mod vitals;

pub use async_trait::async_trait;
pub use clock::Clock;
pub use context::TaskContext;
pub use define::{Account, Console, Credential, Rights};
pub use define::{
    Action, Alerts, Command, Defaults, Destination, Emit, FollowUp, Hook, Notice, Paging, Pipeline, Project, Retention,
    Secret, Sql, Target, Task,
};
pub use define::{Feed, Handlers};
pub use engine::Engine;
pub use explain::{DestinationPolicy, Explanation, Retry, TaskPolicy};
pub use feed::FeedReport;
pub use incident::{Alert, IncidentDetail, TestAnswer, Undelivered};
pub use jiff;
pub use node::{NodeRole, NodeState, NodeSummary};
pub use query::{EventDetail, ItemDetail, ItemSummary, RunSummary};
pub use recoup_core::{
    Decimal, Error, ErrorKind, MASKED, Map, Result, Row, Text, Value, as_money,
    breaker::BreakerRules,
    counted,
    course::Pruned,
    deadline::Deadline,
    delivery::{Cause, LookupRules, State as ItemState},
    duration,
    gate::{Limits, Rate},
    graph::{Role, RunState, TaskState, TriggerRule},
    grouped,
    incident::{About, Incident, IncidentState, Notice as AlertAction},
    retry::{Failure, RetryPolicy, Step},
    schedule::{Cron, Schedule},
    unknown_name,
    window::{Window, time_zone},
};
pub use recoup_store::{
    Attempt, AuditEntry, Backlog, FORMAT_VERSION, IncidentFilter, ItemFilter, RunFilter, Scales, Skip, SkipFilter, Sum,
};
pub use recoup_store::{DestinationOrders, EventFilter, EventPage, EventRecord, EventStatus, StorePool};
pub use recoup_template::{Expression, Scope, Template};
pub use retention::PruneReport;
pub use run::{Ending, LogEntry, LogTail, RunReport, RunRequest, Started, TaskProgress, TaskReport};
pub use scheduler::{Backfill, ScheduleSummary, Server};
pub use sqlx;
pub use vitals::{DestinationVitals, LaneVitals, PipelineVitals, QueueVitals, Vitals};
