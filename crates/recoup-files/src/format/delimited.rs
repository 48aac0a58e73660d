//! CSV and TSV.
//!
//! Cells are cut here because CSV libraries read past an unclosed quote without a word, and take a quote after a space
//! as text. Either would move an amount into another column or row.

use std::path::Path;

use memchr::memchr;
use recoup_core::Result;

use super::{
    Form, RawRow, Role, Rows, at_line,
    lines::Lines,
    mib,
    table::{HeaderSearch, Layout},
    too_many_cells,
};
use crate::{FileSpec, Format, fingerprint::Tap, limits};

const DELIMITERS: &[u8] = b",;\t|";
/// The most text that a header with line ends inside its headings may have.
const WRAPPED_HEADER_BYTES: usize = 16 * 1024;

pub(super) struct DelimitedRows {
    lines: Lines,
    layout: Layout,
    splitter: Splitter,
}

impl DelimitedRows {
    pub(super) fn open(spec: &FileSpec, format: Format, path: &Path) -> Result<Self> {
        let declared = spec.delimiter.or((format == Format::Tsv).then_some('\t')).map(|delimiter| [delimiter as u8]);
        let delimiters = declared.as_ref().map_or(DELIMITERS, |declared| declared);
        let mut lines = Lines::of_text(spec, path)?;
        let mut search = HeaderSearch::new(spec);
        let mut row = RawRow::default();
        // Lines since one that left a quote open: a wrapped heading, or else a title with a stray quote.
        let mut wrapped = String::new();
        while lines.number < limits::HEADER_ROWS as u64 && lines.advance()? {
            let line = lines.text()?;
            wrapped.push_str(line);
            for text in [wrapped.as_str(), line].iter().take(if wrapped == line { 1 } else { 2 }) {
                for &delimiter in delimiters {
                    let mut splitter = Splitter::new(delimiter);
                    row.start(lines.number, text);
                    if splitter.split(&mut row, || Ok(None)).is_ok()
                        && let Some(layout) = search.consider(&row)?
                    {
                        return Ok(Self { lines, layout, splitter });
                    }
                }
            }
            if wrapped.matches('"').count().is_multiple_of(2) || wrapped.len() > WRAPPED_HEADER_BYTES {
                wrapped.clear();
            } else {
                wrapped.push_str(lines.end);
            }
        }
        Err(search.failure())
    }
}

impl Rows for DelimitedRows {
    fn read(&mut self, row: &mut RawRow) -> Result<Option<Role>> {
        while self.lines.advance()? {
            row.start(self.lines.number, self.lines.text()?);
            self.splitter.split(row, || {
                let end = self.lines.end;
                self.lines.advance()?.then(|| Ok([end, self.lines.text()?].concat())).transpose()
            })?;
            if let Some(role) = self.layout.pick(row, self.lines.end.is_empty())? {
                return Ok(Some(role));
            }
        }
        Ok(None)
    }

    fn heading(&self) -> &str {
        &self.layout.heading
    }

    fn tap(&self) -> &Tap {
        &self.lines.tap
    }
}

struct Splitter {
    delimiter: u8,
    /// The cells of the current row that have doubled quotes.
    escaped: Vec<usize>,
}

impl Splitter {
    fn new(delimiter: u8) -> Self {
        Self { delimiter, escaped: Vec::new() }
    }

    /// Cuts the row's raw text into cells. While a quote is open, `more` gives the next line.
    fn split(&mut self, row: &mut RawRow, mut more: impl FnMut() -> Result<Option<String>>) -> Result<()> {
        self.escaped.clear();
        let (mut start, mut line) = (0, row.line);
        while start <= row.text.len() {
            let opening = self.after_padding(&row.text, start);
            let mut cell = None;
            if row.text.as_bytes().get(opening) == Some(&b'"') {
                let opened_on = line;
                let (closing, doubled) = closing_quote(row, opening + 1, &mut line, &mut more)?;
                let (inside, end) = (opening + 1..closing, self.after_padding(&row.text, closing + 1));
                if row.text.as_bytes().get(end).is_none_or(|byte| *byte == self.delimiter) {
                    self.escaped.extend(doubled.then_some(row.cells.len()));
                    cell = Some((inside, end));
                } else if line > opened_on || row.text.as_bytes()[inside].contains(&self.delimiter) {
                    let cause = format!("a quote is not closed: text follows the next one, on line {line}");
                    return Err(at_line(opened_on, cause + "; close it, and double any quote inside a cell"));
                }
                // Otherwise the quotes are part of the text, as in `"Big" Joe`.
            }
            let (range, end) = cell.unwrap_or_else(|| {
                let rest = &row.text.as_bytes()[start..];
                let end = start + rest.iter().position(|byte| *byte == self.delimiter).unwrap_or(rest.len());
                (start..end, end)
            });
            if row.cells.len() == limits::ROW_CELLS {
                return Err(too_many_cells(row.line));
            }
            row.cells.push(row.span(range, Form::Written)?);
            start = end + 1;
        }
        row.raw_len = row.text.len();
        for &index in &self.escaped {
            let text = row.text[row.cells[index].range.clone()].replace("\"\"", "\"");
            row.cells[index] = row.store(&text, Form::Written)?;
        }
        Ok(())
    }

    fn after_padding(&self, text: &str, start: usize) -> usize {
        let is_padding = |byte: &&u8| matches!(**byte, b' ' | b'\t' | 0x1A) && **byte != self.delimiter;
        start + text.as_bytes()[start..].iter().take_while(is_padding).count()
    }
}

/// Finds the quote that closes the cell starting at `start`, and says whether doubled quotes came before it.
fn closing_quote(
    row: &mut RawRow,
    start: usize,
    line: &mut u64,
    more: &mut impl FnMut() -> Result<Option<String>>,
) -> Result<(usize, bool)> {
    let (mut from, mut doubled, opened_on) = (start, false, *line);
    loop {
        if let Some(offset) = memchr(b'"', &row.text.as_bytes()[from..]) {
            if row.text.as_bytes().get(from + offset + 1) != Some(&b'"') {
                return Ok((from + offset, doubled));
            }
            (from, doubled) = (from + offset + 2, true);
            continue;
        }
        from = row.text.len();
        for (what, bytes, limit) in [("cell", from - start, limits::CELL_BYTES), ("row", from, limits::ROW_BYTES)] {
            if bytes > limit {
                return Err(at_line(
                    opened_on,
                    format!("a quote is not closed within the {what} limit of {}", mib(limit)),
                ));
            }
        }
        row.text += &more()?.ok_or_else(|| at_line(opened_on, "a quote is not closed before the end of the file"))?;
        *line += 1;
    }
}
