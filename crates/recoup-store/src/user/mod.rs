//! Users' own SQL and tables. Their values are always bound, never spliced in.

mod casts;
mod cursor;
mod lexer;
mod mysql;
mod statement;
mod syntax;
mod table;
mod target;

use std::borrow::Cow;

pub use cursor::Cursor;
use recoup_core::Value;
pub use statement::Statement;
pub use syntax::{Effect, Syntax};
pub use table::Table;

use crate::driver::Arg;

/// A value as text that PostgreSQL casts to any fitting type.
fn text_arg(value: &Value) -> Arg<'_> {
    Arg::Text(match value {
        Value::Null => None,
        Value::Text(text) => Some(Cow::Borrowed(text)),
        other => Some(other.to_string().into()),
    })
}

/// A value as SQLite stores it.
fn sqlite_arg(value: &Value) -> Arg<'_> {
    match value {
        Value::Int(number) => Arg::from(*number),
        Value::Bool(flag) => Arg::from(*flag),
        other => text_arg(other),
    }
}
