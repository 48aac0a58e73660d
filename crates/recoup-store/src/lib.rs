//! All of Recoup's SQL and migrations, as set-at-a-time operations on a transaction. No policy.
//!
//! [`Database`] opens a [`Tx`], and each other module adds the operations on its own tables to `Tx`. SQL is written
//! once; what differs between SQLite, PostgreSQL and MySQL is in `driver` and `user`.

#![deny(missing_docs)]

mod audit;
mod batches;
#[cfg(test)]
mod cost;
mod destinations;
mod driver;
mod edits;
mod events;
mod feed;
mod incidents;
mod items;
mod leases;
mod migrate;
mod nodes;
mod pipelines;
mod receipts;
pub mod replication;
mod retention;
mod runs;
mod samples;
mod sights;
mod step;
mod tasks;
mod together;
mod turns;
mod user;
mod vitals;

pub use audit::AuditEntry;
pub use batches::{Checkpoint, Skip, SkipFilter};
pub use destinations::{DestinationOrders, Scales};
pub use driver::{Database, StorePool, Tx};
pub use events::{
    Ahead, Backend, Backlog, CommitFailure, DueEvent, Event, EventFailure, EventFilter, EventPage, EventRecord,
    EventStatus, Hold, Message, NewEvent, Queue, Topics, Window, Writers,
};
pub use feed::{Fate, Link, LinkNews, Mark, OutboxTable, Seen, Stage};
pub use incidents::{Concerned, IncidentFilter, ItemGroup, Retries};
pub use items::{
    Attempt, Item, ItemFilter, ItemSums, KeyRule, KnownKey, NewItem, OpenItems, Place, Release, Submission, Sum, Wanted,
};
pub use leases::{Holding, Lease};
pub use migrate::{FORMAT_VERSION, OUTDATED};
pub use nodes::{Member, Node};
pub use pipelines::PipelineState;
pub use receipts::Receipt;
pub use recoup_core::course::{Run, Task};
pub use retention::{Ended, History, Horizon, Kept, OldItem, Swept};
pub use runs::{Queued, RunFilter};
pub use samples::OpenEvents;
pub use sights::Sight;
pub use step::Step;
pub use tasks::{LogPiece, TaskId};
pub use together::{GroupWork, Together};
pub use user::{Cursor, Effect, Statement, Syntax, Table};

/// The stored form of one of Recoup's own types.
pub fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("stored types have only text as map keys")
}
