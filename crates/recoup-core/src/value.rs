//! The values that rows, templates and SQL parameters hold. None is a float.

use std::{
    fmt,
    hash::{Hash, Hasher},
};

use indexmap::IndexMap;
use jiff::{Timestamp, civil::Date};
use serde::{Deserialize, Serialize};

use crate::{Decimal, Error, Result, Text};

/// What stands in for the value of a sensitive field.
pub const MASKED: &str = "[masked]";

/// Named values, in the order written.
pub type Map = IndexMap<Text, Value>;

/// One typed value.
///
/// Its serde form keeps the type, and is what the store holds. [`Value::to_json`] gives plain JSON.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Value {
    /// No value: an empty cell, SQL's NULL or JSON's null.
    #[default]
    Null,
    /// True or false.
    Bool(bool),
    /// A whole number.
    Int(i64),
    /// An exact decimal number of up to 28 digits.
    Decimal(Decimal),
    /// Text.
    Text(Text),
    /// A day, in no time zone.
    Date(Date),
    /// An instant.
    Timestamp(Timestamp),
    /// Values in order.
    List(Vec<Value>),
    /// Named values.
    Map(Box<Map>),
}

impl Value {
    /// A map of these names and values.
    pub fn map<K: Into<Text>>(entries: impl IntoIterator<Item = (K, Value)>) -> Self {
        Self::Map(Box::new(entries.into_iter().map(|(name, value)| (name.into(), value)).collect()))
    }

    /// Whether this is [`Value::Null`].
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// The number, if this is one.
    pub fn as_decimal(&self) -> Option<Decimal> {
        match self {
            Self::Int(number) => Some(Decimal::from(*number)),
            Self::Decimal(number) => Some(*number),
            _ => None,
        }
    }

    /// The text, if this is text.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The value under `name`, if this is a map that has it.
    pub fn get(&self, name: &str) -> Option<&Value> {
        match self {
            Self::Map(map) => map.get(name),
            _ => None,
        }
    }

    /// Reads `text`, as typed on a command line, as a value of the same type as this one. Null stands for text.
    ///
    /// # Errors
    /// If `text` is not of that type.
    pub fn parse_like(&self, text: &str) -> Result<Self> {
        let parsed = match self {
            Self::Null | Self::Text(_) => Some(text.into()),
            Self::Bool(_) => text.to_lowercase().parse().ok().map(Self::Bool),
            Self::Int(_) => text.parse().ok().map(Self::Int),
            Self::Decimal(_) => Self::from_number(text),
            Self::Date(_) => text.parse().ok().map(Self::Date),
            Self::Timestamp(_) => text.parse().ok().map(Self::Timestamp),
            Self::List(_) | Self::Map(_) => Self::from_json(text).ok(),
        };
        parsed.ok_or_else(|| Error::usage(format!("`{text}` is not of type {}, as `{self}` is", self.type_name())))
    }

    /// The type as messages name it.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "bool",
            Self::Int(_) => "integer",
            Self::Decimal(_) => "decimal",
            Self::Text(_) => "text",
            Self::Date(_) => "date",
            Self::Timestamp(_) => "timestamp",
            Self::List(_) => "list",
            Self::Map(_) => "map",
        }
    }
}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Bool(value) => value.hash(state),
            Self::Int(value) => value.hash(state),
            Self::Decimal(value) => value.hash(state),
            Self::Text(value) => value.hash(state),
            Self::Date(value) => value.hash(state),
            Self::Timestamp(value) => value.hash(state),
            Self::List(values) => values.hash(state),
            // Maps are equal in any order.
            Self::Null | Self::Map(_) => {}
        }
    }
}

/// Null is empty, dates and instants are ISO 8601, and lists and maps are JSON.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => Ok(()),
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Decimal(value) => value.fmt(f),
            Self::Text(value) => f.write_str(value),
            Self::Date(value) => value.fmt(f),
            Self::Timestamp(value) => value.fmt(f),
            Self::List(_) | Self::Map(_) => f.write_str(&self.to_json()),
        }
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(bool => Bool, i64 => Int, i32 => Int, u32 => Int, Decimal => Decimal, &str => Text, String => Text,
    Text => Text, Date => Date, Timestamp => Timestamp, Vec<Value> => List, Map => Map);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
