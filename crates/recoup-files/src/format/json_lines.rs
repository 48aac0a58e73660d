//! JSON Lines: one object on each line.

use std::{fmt, path::Path};

use recoup_core::{Error, Result, Text, unknown_name};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Form, RawRow, Role, Rows, Span, lines::Lines};
use crate::{
    FileSpec,
    cell::{heading_key, trim},
    fingerprint::Tap,
};

pub(super) struct JsonRows {
    lines: Lines,
    /// Each column's key, as declared and as [`heading_key`] gives it.
    keys: Vec<(String, String)>,
    /// Which columns any line has had.
    seen: Vec<bool>,
}

/// Refuses a file in which a column never appears, since a misspelt key would make all its values null.
pub(super) fn check_keys(spec: &FileSpec, path: &Path) -> Result<()> {
    let (mut rows, mut row) = (JsonRows::open(spec, path)?, RawRow::default());
    let mut any_line = false;
    let mut first_keys: Option<Vec<Text>> = None;
    while let Some((column, _)) = spec.columns.iter().zip(&rows.seen).find(|(column, seen)| !column.optional && !**seen)
    {
        if rows.read(&mut row)?.is_some() {
            any_line = true;
            first_keys =
                first_keys.or_else(|| Some(entries(row.raw()).ok()?.into_iter().map(|(key, _)| key).collect()));
            continue;
        }
        return match first_keys {
            Some(keys) => Err(Error::failed(format!(
                "no line has the column `{}`: {}; set its `from`, or `optional: true`",
                column.name,
                unknown_name("key", column.heading(), keys)
            ))),
            None if any_line => Err(Error::failed("no line is a JSON object; JSON Lines has one whole object on each")),
            None => Ok(()),
        };
    }
    Ok(())
}

impl JsonRows {
    pub(super) fn open(spec: &FileSpec, path: &Path) -> Result<Self> {
        let keys = spec.columns.iter().map(|column| (column.heading().to_owned(), heading_key(column.heading())));
        Ok(Self { lines: Lines::of_text(spec, path)?, keys: keys.collect(), seen: vec![false; spec.columns.len()] })
    }
}

impl Rows for JsonRows {
    fn read(&mut self, row: &mut RawRow) -> Result<Option<Role>> {
        while self.lines.advance()? {
            let text = trim(self.lines.text()?);
            if text.is_empty() {
                continue;
            }
            row.start(self.lines.number, text);
            let entries = entries(text).unwrap_or_else(|error| {
                let cause = error.to_string().replace("at line 1 column", "at character");
                row.fault = Some(format!("the line is not a JSON object: {cause}"));
                Vec::new()
            });
            for ((exact, loose), seen) in self.keys.iter().zip(&mut self.seen) {
                let has_exact = entries.iter().any(|(key, _)| key == exact);
                let mut found =
                    entries.iter().filter(|(key, _)| if has_exact { key == exact } else { heading_key(key) == *loose });
                let (first, second) = (found.next(), found.next());
                *seen |= first.is_some();
                let span = match (first, second) {
                    (None, _) => Span::default(),
                    (Some((_, value)), None) => store(row, value.get())?,
                    _ => Span::broken("is in the object twice"),
                };
                row.values.push(span);
            }
            return Ok(Some(Role::Data));
        }
        Ok(None)
    }

    fn tap(&self) -> &Tap {
        &self.lines.tap
    }
}

/// A number keeps its own digits, and a list or object its JSON.
fn store(row: &mut RawRow, json: &str) -> Result<Span> {
    match json.as_bytes().first() {
        Some(b'n') => Ok(Span::default()),
        Some(b'"') => match serde_json::from_str::<Text>(json) {
            Ok(text) => row.store(&text, Form::Written),
            Err(_) => Ok(Span::broken("holds half of a surrogate pair")),
        },
        _ => row.store(json, Form::Typed),
    }
}

/// An object's entries, with any repeated key kept.
fn entries(json: &str) -> serde_json::Result<Vec<(Text, &RawValue)>> {
    struct Entries<'a>(Vec<(Text, &'a RawValue)>);

    impl<'a> Visitor<'a> for Entries<'a> {
        type Value = Self;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
            while let Some(entry) = map.next_entry()? {
                self.0.push(entry);
            }
            Ok(self)
        }
    }

    impl<'a> Deserialize<'a> for Entries<'a> {
        fn deserialize<D: Deserializer<'a>>(json: D) -> Result<Self, D::Error> {
            json.deserialize_map(Entries(Vec::with_capacity(16)))
        }
    }

    serde_json::from_str::<Entries<'_>>(json).map(|entries| entries.0)
}
