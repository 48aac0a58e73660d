//! Looking through a large store. Each answer takes a bounded time, and says so if it is not the whole.

mod census;
mod pages;

pub use census::{Census, MOST_COUNTED, PipelineGlance, RunGlance, SkippedRows};
pub use pages::{Page, Paging};
pub use recoup_core::trend::Flow;
pub use recoup_store::OpenEvents;

pub use crate::trend::Trend;
