//! Rows as a source hands them to a batch.

use std::{ops::Range, sync::Arc};

use crate::{Map, Text, Value};

/// The names of a row's values, in order.
pub type Columns = Arc<[Text]>;

/// The rows of one transaction.
#[derive(Debug, Clone, Default)]
pub struct Chunk {
    /// Where the rows came from, such as a file's name.
    pub origin: String,
    /// The names of each record's values.
    pub columns: Columns,
    /// The rows, in the source's order.
    pub records: Vec<Record>,
    /// The rows as the source had them. Each record points into it.
    pub raw: String,
    /// What the source needs to go on after the last record. Only the source reads it.
    pub position: String,
    /// How much of the source has been read, in thousandths, if it can tell.
    pub permille: Option<u16>,
}

/// One row of a [`Chunk`].
#[derive(Debug, Clone, Default)]
pub struct Record {
    /// The line on which the row starts, or its number where there are no lines. From 1.
    pub line: u64,
    /// One value for each column. One that could not be read is null.
    pub values: Vec<Value>,
    /// Why the row cannot be used, if it cannot.
    pub invalid: Option<String>,
    /// The row's place in [`Chunk::raw`]. Empty if the source has no text for it.
    pub raw: Range<usize>,
}

/// A row's values with their names.
#[derive(Debug, Clone, Copy)]
pub struct Row<'a> {
    /// The names.
    pub columns: &'a [Text],
    /// The values, in the same order. Columns that are not computed yet have none.
    pub values: &'a [Value],
}

impl<'a> Row<'a> {
    /// The value of the column `name`.
    pub fn get(&self, name: &str) -> Option<&'a Value> {
        self.values.get(self.columns.iter().position(|column| column == name)?)
    }

    /// An owned copy.
    pub fn to_map(&self) -> Map {
        self.columns.iter().cloned().zip(self.values.iter().cloned()).collect()
    }
}
