//! Divides the rows of the files that a pattern names among several readers.

use std::{collections::BTreeSet, path::Path};

use recoup_core::Result;
use serde::{Deserialize, Serialize};

use crate::{FileSpec, Format, paths};

/// The rows that one [`Reader`](crate::Reader) hands out.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Share {
    /// Every row.
    #[default]
    All,
    /// Those of these files.
    Files(BTreeSet<String>),
    /// Those of all other files, so that one which appears later is read too.
    FilesBut(BTreeSet<String>),
    /// Stretches of rows that are dealt out in turn. Each reader goes through every row, since only the rows before
    /// one tell where it starts, on which line, in which currency, and whether it is their total.
    Turn {
        /// Which reader this is, from 0.
        turn: u64,
        /// How many readers there are.
        of: u64,
        /// The rows in a stretch.
        rows: u64,
    },
}

impl Share {
    /// At most `readers` shares that have each row once: whole files if there are enough, or else stretches of `rows`.
    ///
    /// # Errors
    /// If no file matches.
    pub fn divide(spec: &FileSpec, base: &Path, pattern: &str, readers: usize, rows: usize) -> Result<Vec<Self>> {
        let inputs = paths::at_least_one(base, pattern)?;
        // Each reader of a workbook would hold all of it in memory.
        let has_workbook = inputs.iter().any(|input| matches!(spec.format_of(&input.path), Format::Xlsx | Format::Xls));
        if inputs.len() < readers && !has_workbook {
            let (of, rows) = (readers as u64, rows.max(1) as u64);
            return Ok((0..of).map(|turn| Self::Turn { turn, of, rows }).collect());
        }
        let mut piles = vec![(0, BTreeSet::new()); readers.clamp(1, inputs.len())];
        for input in inputs {
            if let Some((bytes, names)) = piles.iter_mut().min_by_key(|(bytes, _)| *bytes) {
                *bytes += 1 + input.path.metadata().map_or(0, |found| found.len());
                names.insert(input.name);
            }
        }
        piles.pop();
        let rest = Self::FilesBut(piles.iter().flat_map(|(_, names)| names.clone()).collect());
        Ok(piles.into_iter().map(|(_, names)| Self::Files(names)).chain([rest]).collect())
    }

    pub(crate) fn has_file(&self, name: &str) -> bool {
        match self {
            Self::Files(names) => names.contains(name),
            Self::FilesBut(names) => !names.contains(name),
            Self::All | Self::Turn { .. } => true,
        }
    }

    /// `row` counts from 0, over all of its files.
    pub(crate) fn has_row(&self, row: u64) -> bool {
        match self {
            Self::Turn { turn, of, rows } => row.checked_div(*rows).and_then(|at| at.checked_rem(*of)) == Some(*turn),
            _ => true,
        }
    }

    /// Readers that take turns all see the same trailers, which must count once.
    pub(crate) fn has_trailers(&self) -> bool {
        !matches!(self, Self::Turn { turn: 1.., .. })
    }
}
