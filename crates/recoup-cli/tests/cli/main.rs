//! The `recoup` binary, used as people and scripts use it.

mod crashes;
mod failures;
mod items;
mod listings;
mod orders;
mod runs;
mod starters;
mod support;
