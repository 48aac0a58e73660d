//! Fixed-width records, with positions in bytes of the file's own encoding.

use std::{ops::Range, path::Path};

use recoup_core::{Error, Result};

use super::{Form, RawRow, Role, Rows, Span, at_line, lines::Lines};
use crate::{Column, ColumnType, FileSpec, cell::trim, fingerprint::Tap};

pub(super) struct FixedRows {
    lines: Lines,
    data: Shape,
    header: Option<Shape>,
    trailer: Option<Shape>,
    record_length: Option<usize>,
    /// Whether records follow each other with no line ends.
    unbroken: bool,
    started: bool,
}

/// One kind of record.
struct Shape {
    marker: String,
    /// Each field's bytes, and whether it is text.
    fields: Vec<(Range<usize>, bool)>,
}

/// The bytes of each column, from 0.
pub(crate) fn byte_ranges(columns: &[Column]) -> impl Iterator<Item = Range<usize>> {
    columns.iter().scan(0, |next: &mut usize, column| {
        let start = column.position.map_or(*next, |position| position.saturating_sub(1));
        *next = start.saturating_add(column.width.unwrap_or(0));
        Some(start..*next)
    })
}

impl Shape {
    fn new(marker: &str, columns: &[Column]) -> Self {
        let is_text = columns.iter().map(|column| column.kind == ColumnType::Text);
        Self { marker: marker.to_owned(), fields: byte_ranges(columns).zip(is_text).collect() }
    }

    fn length(&self) -> usize {
        self.fields.iter().map(|(bytes, _)| bytes.end).max().unwrap_or(0)
    }
}

impl FixedRows {
    pub(super) fn open(spec: &FileSpec, path: &Path) -> Result<Self> {
        let mut lines = Lines::of_bytes(spec, path)?;
        if !lines.encoding.is_ascii_compatible() {
            let name = lines.encoding.name();
            return Err(Error::failed(format!(
                "the file is in {name}, which moves every byte position; save it again"
            )));
        }
        let data = Shape::new(spec.marker.as_deref().unwrap_or_default(), &spec.columns);
        let [header, trailer] = [&spec.header, &spec.trailer]
            .map(|record| record.as_ref().map(|record| Shape::new(&record.marker, &record.columns)));

        let start = lines.ahead()?;
        let (first, rest) = start.split_at(memchr::memchr2(b'\n', b'\r', start).unwrap_or(start.len()));
        let one_line = rest.iter().all(|byte| *byte <= b' ');
        let unbroken = one_line && first.len() >= 2 * spec.record_length.unwrap_or(data.length());
        if unbroken && spec.record_length.is_none() {
            return Err(at_line(1, "the file is one line that may hold several records; set `record_length`"));
        }
        Ok(Self { lines, data, header, trailer, record_length: spec.record_length, unbroken, started: false })
    }

    fn cut(&self, role: Role, shape: &Shape, row: &mut RawRow) -> Result<()> {
        let bytes = &self.lines.bytes;
        // Where the record cannot be trusted to line up, none of its values can.
        row.fault = match self.record_length {
            Some(length) if bytes.len() != length => {
                Some(format!("the record has {} bytes, but `record_length` is {length}", bytes.len()))
            }
            _ if !row.raw().starts_with(&shape.marker) => {
                Some(format!("the record does not start with the marker `{}`", shape.marker))
            }
            None if role == Role::Data && bytes.iter().skip(shape.length()).any(|byte| *byte > b' ') => Some(format!(
                "the record goes on after its last column, which ends at byte {}; widths count bytes of the file's \
                 `encoding`; if the rest is not needed, set `record_length`",
                shape.length()
            )),
            _ => None,
        };
        if row.fault.is_some() {
            row.values.resize(shape.fields.len(), Span::default());
            return Ok(());
        }
        let is_ascii = bytes.is_ascii();
        for (range, is_text) in &shape.fields {
            let held = range.start.min(bytes.len())..range.end.min(bytes.len());
            // Editors drop the spaces at the end of a line, which loses nothing of text but may cut a number short.
            let span = if held.end < range.end && !is_text {
                Span::broken("is cut short: the record ends before its last byte")
            } else if is_ascii {
                row.span(held, Form::Written)?
            } else {
                match self.lines.encoding.decode_without_bom_handling_and_without_replacement(&bytes[held]) {
                    Some(text) => row.store(&text, Form::Written)?,
                    None => Span::broken("starts or ends inside a character; positions and widths count bytes"),
                }
            };
            row.values.push(span);
        }
        Ok(())
    }
}

impl Rows for FixedRows {
    fn read(&mut self, row: &mut RawRow) -> Result<Option<Role>> {
        let most = self.record_length.filter(|_| self.unbroken).unwrap_or(usize::MAX);
        while self.lines.advance_at_most(most)? {
            let text = self.lines.encoding.decode_without_bom_handling_and_without_replacement(&self.lines.bytes);
            let text = text.ok_or_else(|| self.lines.undecodable())?;
            if trim(&text).is_empty() {
                continue;
            }
            row.start(self.lines.number, &text);
            let first = !std::mem::replace(&mut self.started, true);
            let (role, shape) = match (&self.header, &self.trailer) {
                (Some(header), _) if first => (Role::Header, header),
                (Some(header), _) if text.starts_with(&header.marker) && self.data.marker.is_empty() => {
                    let cause = "a second record starts like the header; if it is data, set the data records' `marker`";
                    return Err(at_line(row.line, cause));
                }
                (_, Some(trailer)) if text.starts_with(&trailer.marker) => (Role::Trailer, trailer),
                _ => (Role::Data, &self.data),
            };
            self.cut(role, shape, row)?;
            return Ok(Some(role));
        }
        if self.header.is_some() && !self.started {
            return Err(Error::failed("there is no header record: the file is empty"));
        }
        Ok(None)
    }

    fn tap(&self) -> &Tap {
        &self.lines.tap
    }
}
