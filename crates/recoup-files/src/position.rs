//! How far a reader has come, in a form that shows whether the rows behind it are still the same.

use std::{fmt, str::FromStr};

use recoup_core::{Error, Record, Result, Value};
use xxhash_rust::xxh3::Xxh3Default;

/// A count of rows, with digests of their text and of what it was taken to mean.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Position {
    pub rows: u64,
    pub text: u128,
    pub meaning: u64,
}

/// The running digests. They leave out line ends and encoding, which an editor may change when it repairs a later row.
#[derive(Default)]
pub(crate) struct Trail {
    rows: u64,
    text: Xxh3Default,
    meaning: Xxh3Default,
}

impl Trail {
    pub(crate) fn rows(&self) -> u64 {
        self.rows
    }

    pub(crate) fn add_text(&mut self, text: &str) {
        self.text.update(text.as_bytes());
        self.text.update(&[0xFF]);
    }

    pub(crate) fn add_row(&mut self, text: &str, record: &Record) {
        self.rows += 1;
        self.add_text(text);
        self.meaning.update(&[record.invalid.is_some().into()]);
        for value in &record.values {
            match value {
                Value::Int(number) => self.meaning.update(&number.to_le_bytes()),
                Value::Decimal(number) => self.meaning.update(&number.serialize()),
                Value::Date(date) => {
                    let [high, low] = date.year().to_be_bytes();
                    self.meaning.update(&[high, low, date.month() as u8, date.day() as u8]);
                }
                Value::Timestamp(instant) => self.meaning.update(&instant.as_nanosecond().to_le_bytes()),
                _ => {}
            }
        }
    }

    pub(crate) fn position(&self) -> Position {
        Position { rows: self.rows, text: self.text.digest128(), meaning: self.meaning.digest() }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "file1:{}:{:x}:{:x}", self.rows, self.text, self.meaning)
    }
}

impl FromStr for Position {
    type Err = Error;

    fn from_str(stored: &str) -> Result<Self> {
        let parse = || {
            let ["file1", rows, text, meaning] = stored.split(':').collect::<Vec<_>>()[..] else { return None };
            Some(Self {
                rows: rows.parse().ok()?,
                text: u128::from_str_radix(text, 16).ok()?,
                meaning: u64::from_str_radix(meaning, 16).ok()?,
            })
        };
        parse().ok_or_else(|| Error::failed("the stored position is not one in a file: was the source changed?"))
    }
}
