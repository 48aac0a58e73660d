//! The `recoup` binary, used as people and scripts use it.

mod crashes;
mod examples;
mod failures;
mod items;
mod listings;
mod orders;
mod pipelines;
mod runs;
mod serve;
mod starters;
mod support;
