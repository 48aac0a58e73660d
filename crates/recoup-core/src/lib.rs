//! Recoup's rules as pure functions.
//!
//! Nothing here does I/O, reads a clock or knows SQL: `now` is an argument, and effects are return values.

#![deny(missing_docs)]

pub mod breaker;
mod chunk;
pub mod course;
pub mod deadline;
pub mod delivery;
pub mod duration;
mod error;
pub mod feed;
pub mod gate;
pub mod graph;
pub mod incident;
mod json;
mod named;
mod number;
pub mod pace;
pub mod retry;
pub mod schedule;
pub mod skip;
mod suggest;
pub mod tally;
pub mod trend;
mod value;
pub mod window;

pub use chunk::{Chunk, Columns, Record, Row};
pub use compact_str::CompactString as Text;
pub use error::{Error, ErrorKind, Result};
pub use number::{as_money, counted, grouped, in_minor_units};
pub use rust_decimal::Decimal;
pub use suggest::unknown_name;
pub use value::{MASKED, Map, Value};
