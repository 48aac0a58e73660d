//! Columns that line up, whatever the script.

use console::{Alignment, measure_text_width, pad_str, truncate_str};
use recoup::{Decimal, grouped};

use super::{Out, Tone, one_line};

/// One long value must not push every other row's cells off the screen.
const WIDEST_COLUMN: usize = 72;

#[derive(Debug, Clone, Default)]
pub(crate) struct Cell {
    text: String,
    tone: Tone,
    is_number: bool,
}

/// Rows under a heading. It may be printed in parts, and its columns then only ever widen.
#[derive(Default)]
pub(crate) struct Table {
    rows: Vec<Vec<Cell>>,
    /// For each column, its width and whether it holds numbers.
    columns: Vec<(usize, bool)>,
}

impl Cell {
    /// A number with thousands separators, or none, aligned to the right.
    pub(crate) fn number(number: Option<impl Into<Decimal>>) -> Self {
        Self::from(number.map(grouped).unwrap_or_default()).right()
    }

    pub(crate) fn right(self) -> Self {
        Self { is_number: true, ..self }
    }

    pub(crate) fn toned(self, tone: Tone) -> Self {
        Self { tone, ..self }
    }

    /// Cuts a text that may be of any length, such as a reply.
    pub(crate) fn shortened(self) -> Self {
        Self { text: truncate_str(&self.text, WIDEST_COLUMN, "…").into(), ..self }
    }
}

impl<T: AsRef<str>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self { text: one_line(text.as_ref()), ..Self::default() }
    }
}

impl Table {
    pub(crate) fn new(heading: impl IntoIterator<Item = impl Into<Cell>>) -> Self {
        let mut table = Self::default();
        table.row(heading.into_iter().map(|name| name.into().toned(Tone::Heading)));
        table
    }

    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item = impl Into<Cell>>) {
        let cells: Vec<Cell> = cells.into_iter().map(Into::into).collect();
        self.columns.resize(self.columns.len().max(cells.len()), (0, false));
        for (cell, (width, is_number)) in cells.iter().zip(&mut self.columns) {
            *width = measure_text_width(&cell.text).min(WIDEST_COLUMN).max(*width);
            *is_number |= cell.is_number;
        }
        self.rows.push(cells);
    }

    /// Prints the rows that were added since the last time.
    pub(crate) fn print(&mut self, out: &mut Out) {
        for mut cells in self.rows.drain(..) {
            while cells.pop_if(|cell| cell.text.is_empty()).is_some() {}
            let pad = |(at, (cell, (width, is_number))): (usize, (&Cell, &(usize, bool)))| {
                let text = match is_number {
                    true => pad_str(&cell.text, *width, Alignment::Right, None),
                    false if at + 1 == cells.len() => cell.text.as_str().into(),
                    false => pad_str(&cell.text, *width, Alignment::Left, None),
                };
                cell.tone.style().apply_to(text).to_string()
            };
            out.styled_line(&cells.iter().zip(&self.columns).enumerate().map(pad).collect::<Vec<_>>().join("  "));
        }
    }
}
