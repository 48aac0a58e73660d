//! Cuts a file of any format into rows of cells.

mod delimited;
mod fixed;
mod json_lines;
mod lines;
mod table;
#[cfg(feature = "workbooks")]
mod workbook;

use std::{
    fmt,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use recoup_core::{Error, Result};

pub(crate) use self::fixed::byte_ranges;
pub use self::lines::read_lines;
use crate::{FileSpec, Format, cell::trim, fingerprint::Tap, limits};

/// A file whose rows can be read from the start more than once.
pub(crate) enum Source {
    Text {
        spec: Arc<FileSpec>,
        format: Format,
        path: PathBuf,
    },
    #[cfg(feature = "workbooks")]
    Sheet(workbook::SheetRows),
}

/// One pass over a file.
pub(crate) trait Rows: Send {
    /// Fills `row` with the next row that is not empty. `None` at the end, however often it is called.
    fn read(&mut self, row: &mut RawRow) -> Result<Option<Role>>;

    /// The text of the header row, where the format has one.
    fn heading(&self) -> &str {
        ""
    }

    /// The file underneath.
    fn tap(&self) -> &Tap;

    /// How far into the file the rows have come.
    fn bytes_read(&self) -> u64 {
        self.tap().bytes_read()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Data,
    Header,
    Trailer,
}

/// A cell's text, without quotes or padding.
#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    pub text: &'a str,
    pub form: Form,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Form {
    /// As a person wrote it.
    #[default]
    Written,
    /// A number or date that the format itself types, so that no convention applies.
    Typed,
    /// Unusable, for this reason.
    Broken(&'static str),
}

#[derive(Clone, Default)]
struct Span {
    range: Range<usize>,
    form: Form,
}

/// A row as its file has it. One is used again for every row, so reading allocates nothing.
#[derive(Default)]
pub(crate) struct RawRow {
    pub line: u64,
    /// Why the row as a whole cannot be used.
    pub fault: Option<String>,
    /// The raw text, and after it any cells that differ from their raw text.
    text: String,
    raw_len: usize,
    /// Every cell, in the file's order.
    cells: Vec<Span>,
    /// The cells of the declared columns, in their order.
    values: Vec<Span>,
}

impl Source {
    pub(crate) fn open(spec: &Arc<FileSpec>, format: Format, path: &Path) -> Result<Self> {
        match format {
            #[cfg(feature = "workbooks")]
            Format::Xlsx | Format::Xls => return workbook::SheetRows::open(spec, path).map(Self::Sheet),
            Format::JsonLines => json_lines::check_keys(spec, path)?,
            _ => {}
        }
        Ok(Self::Text { spec: spec.clone(), format, path: path.to_owned() })
    }

    pub(crate) fn rows(&self) -> Result<Box<dyn Rows>> {
        Ok(match self {
            Self::Text { spec, format: Format::FixedWidth, path } => Box::new(fixed::FixedRows::open(spec, path)?),
            Self::Text { spec, format: Format::JsonLines, path } => Box::new(json_lines::JsonRows::open(spec, path)?),
            Self::Text { spec, format, path } => Box::new(delimited::DelimitedRows::open(spec, *format, path)?),
            #[cfg(feature = "workbooks")]
            Self::Sheet(rows) => Box::new(rows.clone()),
        })
    }
}

impl RawRow {
    pub(crate) fn raw(&self) -> &str {
        &self.text[..self.raw_len]
    }

    /// The cell of the declared column at `index`.
    #[inline]
    pub(crate) fn value(&self, index: usize) -> Cell<'_> {
        let span = &self.values[index];
        Cell { text: self.text_of(span), form: span.form }
    }

    /// The text of every cell, in the file's order.
    pub(crate) fn texts(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(|span| self.text_of(span))
    }

    /// Empty if the whole row is.
    pub(crate) fn first_filled(&self) -> &str {
        self.texts().find(|text| !text.is_empty()).unwrap_or_default()
    }

    fn start(&mut self, line: u64, raw: &str) {
        self.text.clear();
        self.text.push_str(raw);
        self.cells.clear();
        self.values.clear();
        (self.line, self.raw_len, self.fault) = (line, raw.len(), None);
    }

    /// Stores a cell's text after the raw text.
    fn store(&mut self, text: &str, form: Form) -> Result<Span> {
        let start = self.text.len();
        self.text.push_str(text);
        self.span(start..self.text.len(), form)
    }

    #[inline]
    fn span(&self, range: Range<usize>, form: Form) -> Result<Span> {
        if range.len() > limits::CELL_BYTES {
            return Err(over_limit(self.line, "a cell", limits::CELL_BYTES));
        }
        Ok(Span { range, form })
    }

    #[inline]
    fn text_of(&self, span: &Span) -> &str {
        trim(&self.text[span.range.clone()])
    }
}

impl Span {
    fn broken(cause: &'static str) -> Self {
        Self { range: 0..0, form: Form::Broken(cause) }
    }
}

pub(crate) fn at_line(line: u64, cause: impl fmt::Display) -> Error {
    Error::failed(format!("line {line}: {cause}"))
}

#[cold]
fn over_limit(line: u64, what: &str, bytes: usize) -> Error {
    at_line(line, format!("{what} is over the limit of {}", mib(bytes)))
}

#[cold]
fn too_many_cells(line: u64) -> Error {
    at_line(line, format!("the row is over the limit of {} cells", limits::ROW_CELLS))
}

fn unreadable(cause: impl fmt::Display) -> Error {
    Error::failed(format!("cannot be read: {cause}"))
}

fn mib(bytes: usize) -> String {
    format!("{} MiB", bytes / limits::MIB)
}
