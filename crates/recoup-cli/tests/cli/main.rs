//! The `recoup` binary, used as people and scripts use it.

mod cdc;
#[cfg(feature = "kafka")]
mod chaos;
mod cluster;
mod crashes;
mod drill;
mod events;
mod examples;
mod failures;
mod feeds;
mod incidents;
mod items;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "kafka")]
mod kafka_front;
mod listings;
mod mysql;
mod newer;
mod orders;
mod outbox;
mod paging;
mod partitions;
mod pipelines;
mod receivers;
mod retention;
mod runs;
mod serve;
mod starters;
mod support;
mod tutorial;
mod web;
