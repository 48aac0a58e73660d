//! JSON Lines: one object on each line.

use std::{collections::HashMap, fmt, path::Path};

use recoup_core::{Error, Result, Text, unknown_name};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Form, RawRow, Role, Rows, Span, lines::Lines};
use crate::{
    FileSpec,
    cell::{heading_key, trim},
    fingerprint::Tap,
};

/// The bytes of keys whose columns are remembered. A file may have new keys on every line.
const REMEMBERED_BYTES: usize = 1 << 20;

pub(super) struct JsonRows {
    lines: Lines,
    keys: Keys,
    /// Which columns any line has had.
    seen: Vec<bool>,
}

/// Finds the columns that a key stands for, at a cost that does not grow with their number.
#[derive(Default)]
struct Keys {
    /// The columns and their declared keys, by [`heading_key`].
    declared: HashMap<String, Vec<(usize, String)>>,
    /// For the keys met so far, their columns, and whether each has that very spelling.
    met: HashMap<Text, Vec<(usize, bool)>>,
    met_bytes: usize,
}

/// What a line has for one column. A key of the declared spelling wins over any other.
#[derive(Clone, Copy, Default)]
struct Found<'a> {
    value: Option<&'a RawValue>,
    is_exact: bool,
    is_repeated: bool,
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
        let mut keys = Keys::default();
        for (at, heading) in spec.columns.iter().map(|column| column.heading()).enumerate() {
            keys.declared.entry(heading_key(heading)).or_default().push((at, heading.to_owned()));
        }
        Ok(Self { lines: Lines::of_text(spec, path)?, keys, seen: vec![false; spec.columns.len()] })
    }
}

impl Keys {
    fn each_column(&mut self, key: &Text, mut visit: impl FnMut(usize, bool)) {
        if let Some(columns) = self.met.get(key) {
            return columns.iter().for_each(|(column, is_exact)| visit(*column, *is_exact));
        }
        let declared = self.declared.get(&heading_key(key)).into_iter().flatten();
        let columns: Vec<_> = declared.map(|(column, exact)| (*column, exact == key)).collect();
        columns.iter().for_each(|(column, is_exact)| visit(*column, *is_exact));
        if self.met_bytes < REMEMBERED_BYTES {
            self.met_bytes += key.len() + size_of::<(Text, Vec<()>)>();
            self.met.insert(key.clone(), columns);
        }
    }
}

impl<'a> Found<'a> {
    fn add(&mut self, value: &'a RawValue, is_exact: bool) {
        if self.value.is_none() || is_exact && !self.is_exact {
            *self = Self { value: Some(value), is_exact, is_repeated: false };
        } else if is_exact == self.is_exact {
            self.is_repeated = true;
        }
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
            let mut found = vec![Found::default(); self.seen.len()];
            for (key, value) in &entries {
                self.keys.each_column(key, |column, is_exact| found[column].add(value, is_exact));
            }
            for (found, seen) in found.into_iter().zip(&mut self.seen) {
                *seen |= found.value.is_some();
                let span = match found.value {
                    None => Span::default(),
                    Some(_) if found.is_repeated => Span::broken("is in the object twice"),
                    Some(value) => store(row, value.get())?,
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
