//! The engine through its public API, on SQLite and PostgreSQL.

mod batch_model;
mod batches;
mod browsing;
mod drills;
mod embedding;
mod floor;
mod formats;
mod items;
mod limits;
mod operators;
mod outbox;
mod partitions;
mod provider;
mod retention;
mod runs;
mod seats;
mod sensitive;
mod sinks;
mod transactions;
mod world;
