//! The filters and the tests.

use std::{borrow::Cow, cmp::Ordering};

use recoup_core::{Error, Result, Value};

use crate::{
    compare, dates, number, path,
    text::{self, expected},
};

/// A filter or a test.
#[derive(Debug)]
pub(crate) struct Function {
    pub(crate) name: &'static str,
    /// At most two. A literal given for `places`, `mode`, `zone` or `format` is checked when it is parsed.
    pub(crate) parameters: &'static [&'static str],
    /// How many of the first parameters must be given.
    pub(crate) required: usize,
    pub(crate) action: Action,
}

#[derive(Debug)]
pub(crate) enum Action {
    Apply(Apply),
    // These need more of their input than its value: whether it exists, or its exact fraction.
    Default,
    Defined(bool),
    Round,
}

/// Takes the input and the arguments, which are null where left out.
type Apply = fn(&Value, [&Value; 2]) -> Result<Value>;

impl Function {
    pub(crate) fn signature(&self) -> String {
        match self.parameters {
            [] => self.name.to_owned(),
            parameters => format!("{}({})", self.name, parameters.join(", ")),
        }
    }
}

pub(crate) const FILTERS: &[Function] = &[
    Function { name: "default", parameters: &["value", "boolean"], required: 1, action: Action::Default },
    Function { name: "round", parameters: &["places", "mode"], required: 2, action: Action::Round },
    plain("int", |value, _| number::whole(&number::read(value)?.into()).map(Value::Int)),
    plain("decimal", |value, _| number::read(value).map(Value::Decimal)),
    plain("string", |value, _| Ok(text::of(value)?.as_ref().into())),
    plain("bool", |value, _| to_bool(value)),
    plain("tojson", |value, _| Ok(value.to_json().into())),
    plain("abs", |value, _| number::abs(value)),
    plain("min", |value, _| extreme(value, Ordering::Less)),
    plain("max", |value, _| extreme(value, Ordering::Greater)),
    plain("sum", |value, _| number::sum(list(value)?)),
    plain("length", |value, _| length(value)),
    plain("first", |value, _| end(value, 0)),
    plain("last", |value, _| end(value, -1)),
    plain("lower", |value, _| Ok(text::of(value)?.to_lowercase().into())),
    plain("upper", |value, _| Ok(text::of(value)?.to_uppercase().into())),
    taking("trim", &["characters"], 0, text::trim),
    taking("replace", &["old", "new"], 2, text::replace),
    taking("split", &["separator"], 0, text::split),
    taking("join", &["separator"], 0, join),
    taking("zfill", &["width"], 1, text::zfill),
    taking("pad_left", &["width", "fill"], 1, text::pad_left),
    taking("pad_right", &["width", "fill"], 1, text::pad_right),
    taking("date", &["format"], 0, dates::date),
    taking("timestamp", &["format", "zone"], 0, dates::timestamp),
    taking("date_in", &["zone"], 1, dates::date_in),
    taking("strftime", &["format", "zone"], 1, dates::strftime),
    taking("add_days", &["days"], 1, dates::add_days),
    taking("add_months", &["months"], 1, dates::add_months),
    taking("days_since", &["start"], 1, dates::days_since),
    plain("start_of_month", |value, _| Ok(dates::date_of(value)?.first_of_month().into())),
    plain("end_of_month", |value, _| Ok(dates::date_of(value)?.last_of_month().into())),
    plain("unix_seconds", |value, _| Ok(dates::timestamp_of(value)?.as_second().into())),
];

pub(crate) const TESTS: &[Function] = &[
    Function { name: "defined", parameters: &[], required: 0, action: Action::Defined(true) },
    Function { name: "undefined", parameters: &[], required: 0, action: Action::Defined(false) },
    plain("none", |value, _| Ok(value.is_null().into())),
    plain("null", |value, _| Ok(value.is_null().into())),
    taking("startingwith", &["prefix"], 1, |value, [prefix, _]| {
        Ok(text::of(value)?.starts_with(&*text::of(prefix)?).into())
    }),
    taking("endingwith", &["suffix"], 1, |value, [suffix, _]| {
        Ok(text::of(value)?.ends_with(&*text::of(suffix)?).into())
    }),
    plain("digits", |value, _| Ok(is_digits(&text::of(value)?).into())),
    plain("odd", |value, _| Ok((number::whole(value)? % 2 != 0).into())),
    plain("even", |value, _| Ok((number::whole(value)? % 2 == 0).into())),
    plain("number", |value, _| Ok(value.as_decimal().is_some().into())),
    plain("integer", |value, _| Ok(matches!(value, Value::Int(_)).into())),
    plain("string", |value, _| Ok(matches!(value, Value::Text(_)).into())),
    plain("boolean", |value, _| Ok(matches!(value, Value::Bool(_)).into())),
    plain("list", |value, _| Ok(matches!(value, Value::List(_)).into())),
    plain("mapping", |value, _| Ok(matches!(value, Value::Map(_)).into())),
];

const fn plain(name: &'static str, apply: Apply) -> Function {
    taking(name, &[], 0, apply)
}

const fn taking(name: &'static str, parameters: &'static [&'static str], required: usize, apply: Apply) -> Function {
    Function { name, parameters, required, action: Action::Apply(apply) }
}

fn to_bool(value: &Value) -> Result<Value> {
    text::of(value)?.trim().to_ascii_lowercase().parse().map(Value::Bool).map_err(|_| expected("true or false", value))
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn list(value: &Value) -> Result<&[Value]> {
    if let Value::List(items) = value { Ok(items) } else { Err(expected("a list", value)) }
}

fn extreme(value: &Value, wanted: Ordering) -> Result<Value> {
    let (first, rest) = list(value)?.split_first().ok_or_else(|| Error::invalid("the list is empty"))?;
    let better = |best, item| Ok(if compare::order(item, best)? == wanted { item } else { best });
    rest.iter().try_fold(first, better).cloned()
}

fn length(value: &Value) -> Result<Value> {
    let length = match value {
        Value::Text(text) => text.chars().count(),
        Value::List(items) => items.len(),
        Value::Map(map) => map.len(),
        _ => return Err(expected("text, a list or a map", value)),
    };
    i64::try_from(length).map(Value::Int).map_err(Error::invalid)
}

fn end(value: &Value, index: i64) -> Result<Value> {
    if !matches!(value, Value::Text(_) | Value::List(_)) {
        return Err(expected("text or a list", value));
    }
    let empty = || Error::invalid(format!("the {} is empty", value.type_name()));
    path::child(value, &index.into())?.map(Cow::into_owned).ok_or_else(empty)
}

fn join(value: &Value, [separator, _]: [&Value; 2]) -> Result<Value> {
    text::join(list(value)?.iter().map(text::of), &text::optional(separator)?.unwrap_or_default())
}
