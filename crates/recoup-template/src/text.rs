//! Values as text: in results, and in messages.

use std::{borrow::Cow, fmt::Write};

use recoup_core::{Error, Result, Text, Value};

use crate::number;

const MAX_BYTES: usize = 1 << 20;
const MAX_QUOTED_CHARACTERS: usize = 200;

/// The text of a single value.
pub(crate) fn of(value: &Value) -> Result<Cow<'_, str>> {
    match value {
        Value::Text(text) => Ok(Cow::Borrowed(text)),
        Value::Null => Err(Error::invalid("null cannot be used as text; give it a value with `| default(…)`")),
        Value::List(_) | Value::Map(_) => {
            Err(Error::invalid(format!("{} cannot be used as text; use `| tojson` or pick a part", described(value))))
        }
        _ => Ok(Cow::Owned(value.to_string())),
    }
}

pub(crate) fn append(out: &mut Text, value: &Value) -> Result<()> {
    match value {
        Value::Int(_) | Value::Decimal(_) | Value::Date(_) => {
            write!(out, "{value}").map_err(Error::invalid)?;
            check_size(out.len())
        }
        _ => push(out, &of(value)?),
    }
}

pub(crate) fn push(out: &mut Text, text: &str) -> Result<()> {
    check_size(out.len() + text.len())?;
    out.push_str(text);
    Ok(())
}

pub(crate) fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_BYTES { Err(Error::invalid("the text is longer than the limit of 1 MiB")) } else { Ok(()) }
}

pub(crate) fn join<'a>(pieces: impl Iterator<Item = Result<Cow<'a, str>>>, separator: &str) -> Result<Value> {
    let mut out = Text::default();
    for (at, piece) in pieces.enumerate() {
        push(&mut out, if at == 0 { "" } else { separator })?;
        push(&mut out, &piece?)?;
    }
    Ok(out.into())
}

pub(crate) fn replace(value: &Value, [old, new]: [&Value; 2]) -> Result<Value> {
    join(of(value)?.split(&*of(old)?).map(|piece| Ok(piece.into())), &of(new)?)
}

pub(crate) fn split(value: &Value, [separator, _]: [&Value; 2]) -> Result<Value> {
    let text = of(value)?;
    check_size(text.len())?;
    Ok(Value::List(match optional(separator)?.as_deref() {
        None => text.split_whitespace().map(Value::from).collect(),
        Some("") => return Err(Error::invalid("the separator is empty")),
        Some(separator) => text.split(separator).map(Value::from).collect(),
    }))
}

pub(crate) fn trim(value: &Value, [characters, _]: [&Value; 2]) -> Result<Value> {
    let characters = optional(characters)?;
    let unwanted = |found: char| characters.as_ref().map_or(found.is_whitespace(), |listed| listed.contains(found));
    Ok(of(value)?.trim_matches(unwanted).into())
}

pub(crate) fn zfill(value: &Value, [width, _]: [&Value; 2]) -> Result<Value> {
    let text = of(value)?;
    let (sign, digits) = text.split_at(usize::from(text.starts_with(['-', '+'])));
    Ok([sign, &padding(&text, width, &"0".into())?, digits].concat().into())
}

pub(crate) fn pad_left(value: &Value, [width, fill]: [&Value; 2]) -> Result<Value> {
    let text = of(value)?;
    Ok((padding(&text, width, fill)? + &text).into())
}

pub(crate) fn pad_right(value: &Value, [width, fill]: [&Value; 2]) -> Result<Value> {
    let text = of(value)?;
    Ok([&*text, &padding(&text, width, fill)?].concat().into())
}

/// Text that is too long is an error: it would shift every later field of a fixed-width record.
fn padding(text: &str, width: &Value, fill: &Value) -> Result<String> {
    let filler = optional(fill)?.unwrap_or(" ".into());
    if filler.chars().count() != 1 {
        return Err(expected("one character to fill with", fill));
    }
    let lacking = usize::try_from(number::whole(width)?).ok().and_then(|width| width.checked_sub(text.chars().count()));
    let lacking =
        lacking.ok_or_else(|| Error::invalid(format!("{} is longer than {width} characters", quoted(text))))?;
    check_size(lacking)?;
    Ok(filler.repeat(lacking))
}

/// The text of an argument that may be left out.
pub(crate) fn optional(value: &Value) -> Result<Option<Cow<'_, str>>> {
    (!value.is_null()).then(|| of(value)).transpose()
}

/// `text` in backticks, cut short if it is long.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARACTERS) {
        Some((end, _)) => format!("`{}…`", &text[..end]),
        None => format!("`{text}`"),
    }
}

/// A value with its type, for a message.
pub(crate) fn described(value: &Value) -> String {
    match value {
        Value::Null => "null".to_owned(),
        Value::List(_) | Value::Map(_) => format!("a {}", value.type_name()),
        _ => format!("the {} {}", value.type_name(), quoted(&value.to_string())),
    }
}

pub(crate) fn expected(what: &str, found: &Value) -> Error {
    Error::invalid(format!("expected {what}, found {}", described(found)))
}
