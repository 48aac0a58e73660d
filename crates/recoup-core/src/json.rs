//! Plain JSON in and out, with every digit of a number kept.

use indexmap::IndexMap;
use serde::ser::{Error as _, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::{Decimal, Error, Result, Text, Value};

const MAX_DEPTH: usize = 64;

impl Value {
    /// Plain JSON: a decimal is a number with all its digits, and a date or an instant is a string.
    pub fn to_json(&self) -> String {
        serde_json::to_string(&self.as_json()).expect("every value has a JSON form")
    }

    /// Serializes with `serde_json` as [`Value::to_json`] does.
    pub fn as_json(&self) -> impl Serialize + '_ {
        Plain(self)
    }

    /// Reads plain JSON. No number passes through a float; one of more than 28 digits is kept as text.
    ///
    /// # Errors
    /// If `json` is malformed or nested more than 64 deep.
    pub fn from_json(json: &str) -> Result<Self> {
        read(parse(json)?, 0)
    }

    /// Reads a number as JSON and SQL write it: `12`, `-0.50` or `1.5e3`. `None` if it is none, or would lose digits.
    pub fn from_number(text: &str) -> Option<Self> {
        if let Ok(whole) = text.parse() {
            return Some(Self::Int(whole));
        }
        let Some((digits, _)) = text.split_once(['e', 'E']) else {
            return Decimal::from_str_exact(text).ok().map(Self::Decimal);
        };
        Decimal::from_str_exact(digits).and_then(|_| Decimal::from_scientific(text)).ok().map(Self::Decimal)
    }
}

struct Plain<'a>(&'a Value);

impl Serialize for Plain<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Null => out.serialize_none(),
            Value::Bool(value) => out.serialize_bool(*value),
            Value::Int(value) => out.serialize_i64(*value),
            Value::Decimal(value) => RawValue::from_string(value.to_string()).map_err(S::Error::custom)?.serialize(out),
            Value::Text(value) => out.serialize_str(value),
            Value::Date(_) | Value::Timestamp(_) => out.collect_str(self.0),
            Value::List(values) => out.collect_seq(values.iter().map(Plain)),
            Value::Map(map) => out.collect_map(map.iter().map(|(name, value)| (name, Plain(value)))),
        }
    }
}

fn parse<'a, T: serde::Deserialize<'a>>(json: &'a str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| Error::invalid(format!("not valid JSON: {error}")))
}

// serde_json hands over a number's own digits only as a raw value, so each level is read from its text.
fn read(raw: &RawValue, depth: usize) -> Result<Value> {
    if depth > MAX_DEPTH {
        return Err(Error::invalid(format!("JSON is nested more than {MAX_DEPTH} deep")));
    }
    let json = raw.get();
    Ok(match json.as_bytes().first() {
        Some(b'{') => {
            let entries = parse::<IndexMap<Text, &RawValue>>(json)?.into_iter();
            Value::Map(Box::new(entries.map(|(name, raw)| Ok((name, read(raw, depth + 1)?))).collect::<Result<_>>()?))
        }
        Some(b'[') => Value::List(
            parse::<Vec<&RawValue>>(json)?.into_iter().map(|raw| read(raw, depth + 1)).collect::<Result<_>>()?,
        ),
        Some(b'"') => Value::Text(parse(json)?),
        Some(b't' | b'f') => Value::Bool(parse(json)?),
        Some(b'n') => Value::Null,
        _ => Value::from_number(json).unwrap_or_else(|| json.into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_every_digit() {
        let json = r#"{"a":12345678901234567.891,"b":[1,-0.50,null,true],"이름":"x\"y"}"#;
        assert_eq!(Value::from_json(json).unwrap().to_json(), json);
        assert_eq!(Value::from_json("1.5e3").unwrap().as_decimal(), Some(1500.into()));
    }

    #[test]
    fn deep_nesting_is_refused() {
        let deep = "[".repeat(100_000) + &"]".repeat(100_000);
        assert!(Value::from_json(&deep).unwrap_err().message().contains("nested"));
    }

    #[test]
    fn the_stored_form_keeps_types() {
        let value = Value::map([
            ("day", Value::Date(jiff::civil::date(2026, 1, 2))),
            ("fee", Value::from_number("0.10").unwrap()),
            ("none", Value::Null),
        ]);
        let stored = serde_json::to_string(&value).unwrap();
        assert_eq!(stored, r#"{"map":{"day":{"date":"2026-01-02"},"fee":{"decimal":"0.10"},"none":"null"}}"#);
        assert_eq!(serde_json::from_str::<Value>(&stored).unwrap(), value);
    }
}
