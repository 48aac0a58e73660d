//! Reaching into values: names, attributes, indexes and slices.

use std::{borrow::Cow, ops::Range};

use recoup_core::{Error, Result, Text, Value, unknown_name};

use crate::{
    Scope, dates,
    node::Node,
    scope::ROW,
    syntax::Reference,
    text::{described, expected},
};

/// `root.key[key]…`
#[derive(Debug)]
pub(crate) struct Path {
    pub(crate) root: Root,
    pub(crate) keys: Vec<Node>,
}

#[derive(Debug)]
pub(crate) enum Root {
    Name(Text),
    Computed(Box<Node>),
}

/// Whether it is an error to find nothing.
#[derive(Clone, Copy)]
pub(crate) enum Need {
    Required,
    Optional,
}

impl Need {
    /// The message is lazy because looking for a suggestion is slow, and `default` may miss on every row.
    fn missing<T>(self, message: impl FnOnce() -> String) -> Result<Option<T>> {
        match self {
            Self::Required => Err(Error::invalid(message())),
            Self::Optional => Ok(None),
        }
    }
}

impl Path {
    pub(crate) fn reference(&self) -> Option<Reference> {
        let Root::Name(name) = &self.root else { return None };
        let attributes = self.keys.iter().map_while(|key| key.constant()?.as_str());
        Some([name.as_str()].into_iter().chain(attributes).map(str::to_owned).collect())
    }

    pub(crate) fn find<'a>(&'a self, scope: &Scope<'a>, need: Need) -> Result<Option<Cow<'a, Value>>> {
        let mut keys = self.keys.iter();
        let mut value = match (&self.root, scope.row) {
            (Root::Name(name), Some(row)) if name == ROW => {
                let Some(key) = keys.next() else { return Ok(Some(Cow::Owned(row.to_map().into()))) };
                let key = key.eval(scope)?;
                let column = key.as_str().ok_or_else(|| expected("a column's name", &key))?;
                match row.get(column) {
                    Some(value) => Cow::Borrowed(value),
                    None => {
                        let computed = row.columns.iter().take(row.values.len());
                        return need.missing(|| unknown_name("column", column, computed));
                    }
                }
            }
            (Root::Name(name), _) => match scope.get(name) {
                Some(value) => Cow::Borrowed(value),
                None => return need.missing(|| unknown_name("name", name, scope.names())),
            },
            (Root::Computed(node), _) => node.eval(scope)?,
        };
        for key in keys {
            let key = key.eval(scope)?;
            let found = match &value {
                Cow::Borrowed(parent) => child(parent, &key)?,
                Cow::Owned(parent) => child(parent, &key)?.map(|found| Cow::Owned(found.into_owned())),
            };
            match found {
                Some(found) => value = found,
                None => return need.missing(|| why_no_child(&value, &key)),
            }
        }
        Ok(Some(value))
    }
}

/// The attribute or item of `parent` under `key`. A negative index counts from the end.
pub(crate) fn child<'a>(parent: &'a Value, key: &Value) -> Result<Option<Cow<'a, Value>>> {
    Ok(match (parent, key) {
        (Value::Map(map), Value::Text(name)) => map.get(name).map(Cow::Borrowed),
        (Value::Date(date), Value::Text(name)) => dates::attribute(*date, name).map(Cow::Owned),
        (Value::List(items), Value::Int(index)) => {
            position(*index, items.len()).and_then(|at| items.get(at)).map(Cow::Borrowed)
        }
        (Value::Text(text), Value::Int(index)) => position(*index, text.chars().count())
            .and_then(|at| text.chars().nth(at))
            .map(|character| Cow::Owned(Text::from_iter([character]).into())),
        // A key of the wrong type would never match, and `default` would hide that.
        (Value::Map(_), _) => return Err(expected("text as a map's key", key)),
        (_, Value::Text(_) | Value::Int(_)) => None,
        _ => return Err(expected("a name or an index", key)),
    })
}

fn why_no_child(parent: &Value, key: &Value) -> String {
    match (parent, key) {
        (Value::Map(map), Value::Text(name)) => unknown_name("attribute", name, map.keys()),
        (Value::Date(_), Value::Text(name)) => unknown_name("attribute", name, dates::ATTRIBUTES.map(|(name, _)| name)),
        (Value::Timestamp(_), _) => format!("a timestamp has no `{key}`; take its date in a zone with `date_in(zone)`"),
        (Value::List(items), Value::Int(_)) => format!("there is no index {key} in a list of {}", items.len()),
        (_, Value::Int(_)) => format!("there is no index {key} in {}", described(parent)),
        _ => format!("{} has no attribute `{key}`", described(parent)),
    }
}

/// `value[start:stop]`, by character or by item.
pub(crate) fn slice(value: &Value, start: Option<i64>, stop: Option<i64>) -> Result<Value> {
    let range = |len: usize| -> Range<usize> {
        let clamp = |index| position(index, len).unwrap_or(0).min(len);
        let start = start.map_or(0, clamp);
        start..stop.map_or(len, clamp).max(start)
    };
    match value {
        Value::List(items) => Ok(items[range(items.len())].to_vec().into()),
        Value::Text(text) => {
            let range = range(text.chars().count());
            Ok(Value::Text(text.chars().take(range.end).skip(range.start).collect()))
        }
        _ => Err(expected("text or a list to slice", value)),
    }
}

fn position(index: i64, len: usize) -> Option<usize> {
    let distance = usize::try_from(index.unsigned_abs()).unwrap_or(usize::MAX);
    if index < 0 { len.checked_sub(distance) } else { Some(distance) }
}
