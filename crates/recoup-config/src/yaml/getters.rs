//! Reads a value as a type. No message here quotes the value, which may be a secret.

use std::{str::FromStr, time::Duration};

use indexmap::IndexMap;
use recoup::{Expression, Secret, Template, Value};

use super::{Entries, Kind, Node, Scalar, probe::Ask};
use crate::{ConfigError, Result};

impl Node {
    pub(crate) fn is_null(&self) -> bool {
        matches!(self.kind, Kind::Null)
    }

    pub(crate) fn is_scalar(&self) -> bool {
        matches!(self.kind, Kind::Scalar(_))
    }

    /// Any scalar, exactly as written.
    pub(crate) fn text(&self) -> Result<String> {
        Ok(self.scalar()?.text.clone())
    }

    pub(crate) fn secret(&self) -> Result<Secret> {
        self.text().map(Secret::from)
    }

    pub(crate) fn bool(&self) -> Result<bool> {
        self.narrowed(self.convert("`true` or `false`", as_bool), Ask::Bool)
    }

    /// A whole number that is not negative.
    pub(crate) fn count<T: TryFrom<u64>>(&self) -> Result<T> {
        let count = self.convert("a whole number, 0 or more", |text| text.parse().ok());
        let count: u64 = self.narrowed(count, Ask::Count)?;
        T::try_from(count).map_err(|_| self.error("the number is too large"))
    }

    pub(crate) fn duration(&self) -> Result<Duration> {
        self.parse_with(recoup::duration::parse)
    }

    /// One of the library's types that are read from text.
    pub(crate) fn parse<T: FromStr<Err = recoup::Error>>(&self) -> Result<T> {
        self.narrowed(self.parse_with(str::parse), Ask::Exactly)
    }

    pub(crate) fn parse_with<T>(&self, parse: impl FnOnce(&str) -> recoup::Result<T>) -> Result<T> {
        parse(&self.scalar()?.text).map_err(|error| {
            self.asked(|| Ask::Choices(error.choices().to_vec()));
            self.locate(&error)
        })
    }

    /// A scalar that `convert` accepts, or else an error that says what is `expected`.
    pub(crate) fn convert<T>(&self, expected: &str, convert: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        let Kind::Scalar(scalar) = &self.kind else { return Err(self.wrong_type(expected)) };
        self.asked(|| Ask::Text);
        convert(&scalar.text).ok_or_else(|| self.error(format!("expected {expected}")))
    }

    pub(crate) fn expression(&self) -> Result<Expression> {
        if let Some(variable) = self.scalar()?.variables.first() {
            return Err(self.error(format!("`${{{}}}` is text, so it cannot be part of an expression", variable.name)));
        }
        self.parse_with(Expression::parse)
    }

    /// A template that is written as one string.
    pub(crate) fn text_template(&self) -> Result<Template> {
        Template::parse(&self.template_source()?).map_err(|error| self.locate(&error))
    }

    /// A value of any shape and type, whose strings are templates.
    pub(crate) fn template(&self) -> Result<Template> {
        Template::from_value(&self.typed(&Self::template_source)?).map_err(|error| self.locate(&error))
    }

    /// A value of any shape and type.
    pub(crate) fn value(&self) -> Result<Value> {
        self.typed(&Self::text)
    }

    /// A list, for which one value may stand.
    pub(crate) fn list<T>(&self, mut read: impl FnMut(&Self) -> Result<T>) -> Result<Vec<T>> {
        match &self.kind {
            Kind::List(items) => match items.windows(2).find(|pair| pair[0].is_cut_off_before(&pair[1])) {
                Some(pair) => Err(pair[0].error("inside `[ ]`, text with a comma needs quotes")),
                None => {
                    self.asked(|| Ask::Items);
                    items.iter().map(|item| item.read_by(&mut read)).collect()
                }
            },
            _ => Ok(vec![read(self)?]),
        }
    }

    /// As [`Node::list`], where an empty one would be a mistake.
    pub(crate) fn some<T>(&self, read: impl FnMut(&Self) -> Result<T>) -> Result<Vec<T>> {
        Some(self.list(read)?).filter(|items| !items.is_empty()).ok_or_else(|| self.error("the list is empty"))
    }

    /// A list of names.
    pub(crate) fn names<T: From<String>>(&self) -> Result<Vec<T>> {
        self.list(|item| item.text().map(T::from))
    }

    /// A map whose keys the user chooses. It may be left empty.
    pub(crate) fn named<K, T>(&self, mut read: impl FnMut(&Self) -> Result<T>) -> Result<IndexMap<K, T>>
    where
        K: for<'a> From<&'a str> + std::hash::Hash + Eq,
    {
        let entries = if self.is_null() { Entries::new() } else { self.entries()? };
        entries.iter().map(|(name, value)| Ok((K::from(name), value.read_by(&mut read)?))).collect()
    }

    pub(crate) fn entries(&self) -> Result<Entries> {
        match &self.kind {
            Kind::Map(entries) => {
                self.asked(|| Ask::Entries);
                Ok(Entries::clone(entries))
            }
            _ => Err(self.wrong_type("a map of `key: value`")),
        }
    }

    pub(super) fn scalar(&self) -> Result<&Scalar> {
        match &self.kind {
            Kind::Scalar(scalar) => {
                self.asked(|| Ask::Text);
                Ok(scalar)
            }
            Kind::Map(_) => Err(self.error("expected text, found a map; text with `: ` or `{` in it needs quotes")),
            _ => Err(self.wrong_type("text")),
        }
    }

    fn typed(&self, text: &dyn Fn(&Self) -> Result<String>) -> Result<Value> {
        self.asked(|| Ask::Anything);
        Ok(match &self.kind {
            Kind::Null => Value::Null,
            Kind::Scalar(scalar) if scalar.bare => match self.bare_value(&scalar.text)? {
                Some(value) => value,
                None => text(self)?.into(),
            },
            Kind::Scalar(_) => text(self)?.into(),
            Kind::List(_) => Value::List(self.list(|item| item.typed(text))?),
            Kind::Map(_) => Value::Map(Box::new(self.named(|value| value.typed(text))?)),
        })
    }

    /// A bool, number or date, if it would be written back the same. `007`, `1e3` and `23:30` are text.
    fn bare_value(&self, text: &str) -> Result<Option<Value>> {
        let digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
        if digits(whole) && digits(fraction) && (whole == "0" || !whole.starts_with('0')) {
            let exact = Value::from_number(text).map(Some);
            return exact.ok_or_else(|| self.error("a number has at most 28 digits; put it in quotes if it is text"));
        }
        if text.split('-').map(|part| digits(part).then_some(part.len())).eq([4, 2, 2].map(Some)) {
            let date = text.parse().map(|date| Some(Value::Date(date)));
            return date.map_err(|_| self.error("there is no such date; put it in quotes if it is text"));
        }
        Ok(as_bool(text).map(Value::Bool))
    }

    /// Whether YAML has split one value at a comma, as it does in `[create table t (a, b)]`.
    fn is_cut_off_before(&self, next: &Self) -> bool {
        let is_open = |text: &str| text.matches('(').count() > text.matches(')').count();
        self.place.line == next.place.line && matches!(&self.kind, Kind::Scalar(it) if it.bare && is_open(&it.text))
    }

    fn wrong_type(&self, expected: &str) -> ConfigError {
        let found = match self.kind {
            Kind::Null => "nothing",
            Kind::Scalar(_) => "a single value",
            Kind::List(_) => "a list",
            Kind::Map(_) => "a map",
        };
        self.error(format!("expected {expected}, found {found}"))
    }
}

fn as_bool(text: &str) -> Option<bool> {
    match text {
        "true" | "True" | "TRUE" => Some(true),
        "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}
