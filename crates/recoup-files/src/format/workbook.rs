//! xlsx and xls. One sheet is held in memory, as text.

use std::{
    io::{self, Cursor, Read},
    path::Path,
    sync::Arc,
};

use calamine::{Data, DataRef, Reader as _, SheetType, SheetVisible, Sheets, Xls, Xlsx};
use jiff::civil::{DateTime, Time};
use recoup_core::{Decimal, Error, Result, unknown_name};

use super::{
    Form, RawRow, Role, Rows, Span, at_line, mib, over_limit,
    table::{HeaderSearch, Layout},
    too_many_cells, unreadable,
};
use crate::{FileSpec, fingerprint::Tap, limits};

type Workbook<'a> = Sheets<Cursor<&'a [u8]>>;

/// Spreadsheets keep 15 digits of a number, and write zeros for the rest.
const EXACT_BELOW: f64 = 1e15;

#[derive(Clone)]
pub(crate) struct SheetRows {
    sheet: Arc<Sheet>,
    layout: Layout,
    /// The first cell that has not been read.
    next: usize,
    tap: Tap,
}

/// The filled cells, row by row.
#[derive(Default)]
struct Sheet {
    text: String,
    cells: Vec<Stored>,
}

struct Stored {
    row: u32,
    column: u16,
    content: Content,
    /// Where its text ends in [`Sheet::text`], and the next cell's starts.
    end: u32,
}

#[derive(Clone, Copy)]
enum Content {
    Text,
    Typed,
    Error,
    Inexact,
    Uncalculated,
}

impl SheetRows {
    pub(super) fn open(spec: &FileSpec, path: &Path) -> Result<Self> {
        let mut tap = Tap::open(path).map_err(unreadable)?;
        if tap.size > limits::WORKBOOK_BYTES as u64 {
            return Err(too_large("is", limits::WORKBOOK_BYTES));
        }
        let mut bytes = Vec::with_capacity(tap.size as usize);
        tap.read_to_end(&mut bytes).map_err(unreadable)?;
        let mut workbook = open_workbook(&bytes)?;

        let mut found: Option<(String, Self)> = None;
        let mut search = HeaderSearch::new(spec);
        for name in candidates(&workbook, spec)? {
            let sheet = Sheet::load(&mut workbook, &name).map_err(|error| error.context(format!("sheet `{name}`")))?;
            let Some((layout, next)) = sheet.find_header(&mut search)? else { continue };
            if let Some((first, _)) = found {
                return Err(Error::failed(format!("sheets `{first}` and `{name}` both have the columns; set `sheet`")));
            }
            found = Some((name, Self { sheet: Arc::new(sheet), layout, next, tap: tap.clone() }));
        }
        found.map(|(_, rows)| rows).ok_or_else(|| search.failure())
    }
}

impl Rows for SheetRows {
    fn read(&mut self, row: &mut RawRow) -> Result<Option<Role>> {
        while self.sheet.read(&mut self.next, row)? {
            // A sheet does not store empty cells, so its rows are never short.
            row.cells.resize(row.cells.len().max(self.layout.width), Span::default());
            if let Some(role) = self.layout.pick(row, false)? {
                return Ok(Some(role));
            }
        }
        Ok(None)
    }

    fn heading(&self) -> &str {
        &self.layout.heading
    }

    fn bytes_read(&self) -> u64 {
        self.tap.size * self.next as u64 / self.sheet.cells.len() as u64
    }

    fn tap(&self) -> &Tap {
        &self.tap
    }
}

fn open_workbook(bytes: &[u8]) -> Result<Workbook<'_>> {
    if bytes.is_empty() {
        return Err(Error::failed("the file is empty"));
    }
    let refuse = |cause: &dyn std::fmt::Display| {
        Error::failed(format!("cannot be read as a workbook ({cause}); if it is text, set `format: csv`"))
    };
    if !bytes.starts_with(b"PK") {
        return Xls::new(Cursor::new(bytes)).map(Sheets::Xls).map_err(|error| refuse(&error));
    }
    // The sizes that an archive declares may be false, so its parts are measured.
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(|error| refuse(&error))?;
    let mut left = limits::WORKBOOK_UNPACKED_BYTES as u64;
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(|error| refuse(&error))?;
        let size = match part.size() {
            size if size > left => size,
            _ => io::copy(&mut part.take(left + 1), &mut io::sink()).map_err(|error| refuse(&error))?,
        };
        left = left.checked_sub(size).ok_or_else(|| too_large("unpacks to", limits::WORKBOOK_UNPACKED_BYTES))?;
    }
    Xlsx::new(Cursor::new(bytes)).map(Sheets::Xlsx).map_err(|error| refuse(&error))
}

/// The names of the sheets that may be meant.
fn candidates(workbook: &Workbook<'_>, spec: &FileSpec) -> Result<Vec<String>> {
    let sheets = workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    let Some(wanted) = &spec.sheet else {
        return Ok(sheets
            .filter(|sheet| sheet.visible == SheetVisible::Visible)
            .map(|sheet| sheet.name.clone())
            .collect());
    };
    let found = sheets.clone().find(|sheet| sheet.name.trim().to_lowercase() == wanted.trim().to_lowercase());
    let unknown = || Error::failed(unknown_name("sheet", wanted, sheets.map(|sheet| &sheet.name)));
    Ok(vec![found.ok_or_else(unknown)?.name.clone()])
}

fn too_large(verb: &str, limit: usize) -> Error {
    Error::failed(format!("the workbook {verb} more than the limit of {}; save it as CSV", mib(limit)))
}

impl Sheet {
    fn load(workbook: &mut Workbook<'_>, name: &str) -> Result<Self> {
        let mut sheet = Self::default();
        if let Sheets::Xlsx(xlsx) = workbook {
            // Cell by cell, since a whole range is as large as the rectangle around its farthest cell.
            let mut cells = xlsx.worksheet_cells_reader(name).map_err(unreadable)?;
            while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(unreadable)? {
                match cell.value {
                    DataRef::Empty if cell.formula.is_some() => sheet.push(cell.pos, "", Content::Uncalculated)?,
                    DataRef::SharedString(text) => sheet.push(cell.pos, text, Content::Text)?,
                    value => sheet.add(cell.pos, &value.into())?,
                }
            }
        } else {
            let range = workbook.worksheet_range(name).map_err(unreadable)?;
            let (top, left) = range.start().unwrap_or_default();
            for (row, column, value) in range.used_cells() {
                sheet.add((top + row as u32, left + column as u32), value)?;
            }
        }
        Ok(sheet)
    }

    fn add(&mut self, at: (u32, u32), value: &Data) -> Result<()> {
        let (text, content) = match value {
            Data::Empty => return Ok(()),
            Data::String(text) => return self.push(at, text, Content::Text),
            Data::Float(number) => number_text(*number),
            Data::DateTime(time) if time.is_datetime() && time.as_f64() >= 1.0 => {
                let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
                let [month, day, hour, minute, second] = [month, day, hour, minute, second].map(|part| part as i8);
                match DateTime::new(year as i16, month, day, hour, minute, second, i32::from(milli) * 1_000_000) {
                    Ok(civil) if civil.time() == Time::midnight() => (civil.date().to_string(), Content::Typed),
                    Ok(civil) => (civil.to_string(), Content::Typed),
                    Err(_) => number_text(time.as_f64()),
                }
            }
            Data::DateTime(time) => {
                let seconds = (time.as_f64() * 86_400.0).round() as i64;
                (format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60), Content::Text)
            }
            Data::Error(error) => (error.to_string(), Content::Error),
            other => (other.to_string(), Content::Typed),
        };
        self.push(at, &text, content)
    }

    fn push(&mut self, (row, column): (u32, u32), text: &str, content: Content) -> Result<()> {
        let line = u64::from(row) + 1;
        if column as usize >= limits::ROW_CELLS {
            return Err(too_many_cells(line));
        }
        let column = column as u16;
        if self.cells.last().is_some_and(|last| (last.row, last.column) >= (row, column)) {
            return Err(at_line(line, "the cells are out of order; open the workbook and save it again"));
        }
        if self.text.len() + text.len() > limits::WORKBOOK_UNPACKED_BYTES {
            return Err(too_large("has text of", limits::WORKBOOK_UNPACKED_BYTES));
        }
        self.text.push_str(text);
        self.cells.push(Stored { row, column, content, end: self.text.len() as u32 });
        Ok(())
    }

    fn find_header(&self, search: &mut HeaderSearch<'_>) -> Result<Option<(Layout, usize)>> {
        let (mut next, mut row) = (0, RawRow::default());
        while self.read(&mut next, &mut row)? && row.line <= limits::HEADER_ROWS as u64 {
            if let Some(layout) = search.consider(&row)? {
                return Ok(Some((layout, next)));
            }
        }
        Ok(None)
    }

    /// Reads the row that starts with cell `next`. Its raw text is a line of CSV.
    fn read(&self, next: &mut usize, row: &mut RawRow) -> Result<bool> {
        let Some(first) = self.cells.get(*next) else { return Ok(false) };
        row.start(u64::from(first.row) + 1, "");
        let count = self.cells[*next..].iter().take_while(|cell| cell.row == first.row).count();
        let cells = (*next..*next + count).map(|index| {
            let start = index.checked_sub(1).map_or(0, |before| self.cells[before].end);
            (&self.cells[index], &self.text[start as usize..self.cells[index].end as usize])
        });
        let mut commas = 0;
        for (cell, text) in cells.clone() {
            row.text.extend((commas..cell.column).map(|_| ','));
            commas = cell.column;
            if text.contains([',', '"', '\n', '\r']) {
                row.text.extend(["\"", &text.replace('"', "\"\""), "\""]);
            } else {
                row.text.push_str(text);
            }
            if row.text.len() > limits::ROW_BYTES {
                return Err(over_limit(row.line, "the row", limits::ROW_BYTES));
            }
        }
        row.raw_len = row.text.len();
        for (cell, text) in cells {
            let span = row.store(text, cell.content.form())?;
            row.cells.resize(cell.column.into(), Span::default());
            row.cells.push(span);
        }
        *next += count;
        Ok(true)
    }
}

impl Content {
    fn form(self) -> Form {
        match self {
            Self::Text => Form::Written,
            Self::Typed => Form::Typed,
            Self::Error => Form::Broken("is a spreadsheet error"),
            Self::Inexact => Form::Broken("has more digits than a spreadsheet keeps; store it as text"),
            Self::Uncalculated => Form::Broken("is a formula with no result; open the workbook and save it again"),
        }
    }
}

/// The file holds a float. Its first 15 digits are what the person typed and saw: 41.88, not 41.879999999999995.
fn number_text(number: f64) -> (String, Content) {
    match Decimal::from_scientific(&format!("{number:.14e}")) {
        Ok(decimal) if number.abs() < EXACT_BELOW => (decimal.normalize().to_string(), Content::Typed),
        _ => (format!("{number:e}"), Content::Inexact),
    }
}
