//! Comparison, which refuses to guess between types.

use std::cmp::Ordering;

use recoup_core::{Error, Result, Value};

use crate::{
    dates,
    text::{described, expected},
};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
    In,
    NotIn,
}

impl Comparison {
    pub(crate) fn holds(self, left: &Value, right: &Value) -> Result<bool> {
        Ok(match self {
            Self::Equal => equal(left, right)?,
            Self::NotEqual => !equal(left, right)?,
            Self::Less => order(left, right)?.is_lt(),
            Self::AtMost => order(left, right)?.is_le(),
            Self::Greater => order(left, right)?.is_gt(),
            Self::AtLeast => order(left, right)?.is_ge(),
            Self::In => contains(right, left)?,
            Self::NotIn => !contains(right, left)?,
        })
    }
}

pub(crate) fn order(left: &Value, right: &Value) -> Result<Ordering> {
    Ok(match (left, right) {
        (Value::Int(left), Value::Int(right)) => left.cmp(right),
        (Value::Text(left), Value::Text(right)) => left.cmp(right),
        (Value::Date(date), Value::Date(_) | Value::Text(_)) => date.cmp(&dates::date_of(right)?),
        (Value::Timestamp(time), Value::Timestamp(_) | Value::Text(_)) => time.cmp(&dates::timestamp_of(right)?),
        (Value::Text(_), Value::Date(_) | Value::Timestamp(_)) => order(right, left)?.reverse(),
        _ => match (left.as_decimal(), right.as_decimal()) {
            (Some(left), Some(right)) => left.cmp(&right),
            _ => return Err(Error::invalid(format!("cannot compare {} with {}", described(left), described(right)))),
        },
    })
}

fn equal(left: &Value, right: &Value) -> Result<bool> {
    Ok(match (left, right) {
        (Value::Null, other) | (other, Value::Null) => other.is_null(),
        (Value::Bool(left), Value::Bool(right)) => left == right,
        (Value::List(left), Value::List(right)) => {
            left.len() == right.len() && !any(left.iter().zip(right), |(left, right)| Ok(!equal(left, right)?))?
        }
        (Value::Map(left), Value::Map(right)) => {
            let differs = |(key, left)| right.get(key).map_or(Ok(true), |right| Ok(!equal(left, right)?));
            left.len() == right.len() && !any(left.iter(), differs)?
        }
        _ => order(left, right)?.is_eq(),
    })
}

fn contains(whole: &Value, part: &Value) -> Result<bool> {
    match (whole, part) {
        (Value::List(items), _) => any(items, |item| equal(part, item)),
        (Value::Text(text), Value::Text(part)) => Ok(text.contains(part.as_str())),
        (Value::Map(map), Value::Text(key)) => Ok(map.contains_key(key)),
        (Value::Map(_), Value::Null) => Ok(false),
        (Value::Text(_) | Value::Map(_), _) => Err(expected("text before `in`", part)),
        _ => Err(expected("a list, a map or text after `in`", whole)),
    }
}

fn any<T>(items: impl IntoIterator<Item = T>, test: impl FnMut(T) -> Result<bool>) -> Result<bool> {
    items.into_iter().map(test).find(|outcome| !matches!(outcome, Ok(false))).unwrap_or(Ok(false))
}
