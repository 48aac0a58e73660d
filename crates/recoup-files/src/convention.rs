//! Decides a column's decimal mark or date order from its values, by reading ahead.

use recoup_core::Result;

use crate::{
    cell::{Field, Readings, excerpt, excerpt_if},
    format::{Cell, RawRow, Role, Source, at_line},
};

/// Columns such as plain integers never show a convention and need none. Reading a large file twice to prove that
/// would double its cost, so after this many rows they are left open until a value depends on one.
const OPENING_ROWS: u64 = 10_000;

/// Which columns to settle.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    /// Those whose first rows depend on a convention.
    Opening,
    /// This one, however far that takes.
    Column(usize),
}

/// Reads `source` from its start until the columns are settled.
pub(crate) fn settle(source: &Source, fields: &mut [Field], reach: Reach) -> Result<()> {
    let wanted = |index| reach == Reach::Opening || reach == Reach::Column(index);
    let open = fields.iter().enumerate().filter(|(index, field)| field.is_open() && wanted(*index));
    let mut tallies: Vec<_> = open.map(|(index, field)| (index, Tally::new(field))).collect();
    if tallies.is_empty() {
        return Ok(());
    }
    let (mut rows, mut row) = (source.rows()?, RawRow::default());
    let mut count = 0;
    while tallies.iter().any(|(_, tally)| !tally.is_settled()) {
        match rows.read(&mut row) {
            Ok(Some(Role::Data)) => {}
            Ok(Some(_)) => continue,
            Err(error) if tallies.iter().any(|(_, tally)| tally.doubt().is_some()) => return Err(error),
            // The reader meets the same fault in its turn, after the good rows before it.
            Ok(None) | Err(_) => break,
        }
        for (index, tally) in tallies.iter_mut().filter(|(_, tally)| !tally.is_settled()) {
            tally.add(&fields[*index], row.value(*index), row.line);
        }
        count += 1;
        if reach == Reach::Opening && count == OPENING_ROWS {
            tallies.retain(|(_, tally)| tally.is_settled() || tally.doubt().is_some());
        }
    }
    tallies.into_iter().try_for_each(|(index, tally)| tally.conclude(&mut fields[index]))
}

/// What a column's values have shown so far. Conventions are numbered as in [`Readings`].
pub(crate) struct Tally {
    possible: [bool; 3],
    /// For each pair of conventions, the first value that they read differently, with its line.
    doubts: [Option<(u64, String)>; 3],
    last_narrowed: u64,
}

const PAIRS: [(usize, usize); 3] = [(0, 1), (0, 2), (1, 2)];

impl Tally {
    pub(crate) fn new(field: &Field) -> Self {
        Self { possible: [true, true, field.kind().is_time()], doubts: Default::default(), last_narrowed: 0 }
    }

    pub(crate) fn add(&mut self, field: &Field, cell: Cell<'_>, line: u64) {
        let Some(readings): Option<Readings> = field.readings(cell) else { return };
        let left = [0, 1, 2].map(|convention| self.possible[convention] && readings[convention].is_some());
        // A value that fits none of the conventions left is a bad value, and no evidence.
        if !left.contains(&true) {
            return;
        }
        if left != self.possible {
            (self.possible, self.last_narrowed) = (left, line);
        }
        for (doubt, (a, b)) in self.doubts.iter_mut().zip(PAIRS) {
            if doubt.is_none() && left[a] && left[b] && readings[a] != readings[b] {
                *doubt = Some((line, excerpt(cell.text)));
            }
        }
    }

    /// Gives `field` its convention.
    pub(crate) fn conclude(self, field: &mut Field) -> Result<()> {
        if let Some((line, value)) = self.doubt() {
            let (name, remedy) = (field.name(), field.remedy(value, self.possible));
            let value = excerpt_if(field.may_quote(), value);
            let cause = format!("`{value}` can be read in more than one way, and no other value settles it");
            return Err(at_line(*line, format!("column `{name}`: {cause}; {remedy}")));
        }
        field.infer(self.possible.iter().position(|possible| *possible).unwrap_or(0), self.last_narrowed);
        Ok(())
    }

    fn is_settled(&self) -> bool {
        self.possible.iter().filter(|possible| **possible).count() == 1
    }

    fn doubt(&self) -> Option<&(u64, String)> {
        let live = self.doubts.iter().zip(PAIRS).filter(|(_, (a, b))| self.possible[*a] && self.possible[*b]);
        live.filter_map(|(doubt, _)| doubt.as_ref()).min()
    }
}
