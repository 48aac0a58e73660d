//! Other services' outboxes: what their rows mean, and how a poll sees past those that wait.

mod event;
mod mapping;
mod window;

pub use event::{FeedEvent, LARGEST_EVENT};
pub use mapping::{Mapping, OUR_TABLE, Preset, Role, Statuses};
pub use window::{WAITING_AFTER, WIDEST_WINDOW, WINDOW, is_jammed, next_width};
