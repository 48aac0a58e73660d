//! Recoup's rules as pure functions.
//!
//! Nothing here does I/O, reads a clock or knows SQL: `now` is an argument, and effects are return values.

mod chunk;
pub mod duration;
mod error;
pub mod graph;
mod json;
mod named;
mod suggest;
mod value;

pub use chunk::{Chunk, Columns, Record, Row};
pub use compact_str::CompactString as Text;
pub use error::{Error, ErrorKind, Result};
pub use rust_decimal::Decimal;
pub use suggest::unknown_name;
pub use value::{Map, Value};
