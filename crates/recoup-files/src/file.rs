//! Turns the rows of one file into records.

use std::sync::Arc;

use recoup_core::{Error, Map, Record, Result, Value};

use crate::{
    FileSpec, Format, TotalRows,
    cell::{Fault, Field},
    convention::{self, Reach, Tally},
    format::{RawRow, Role, Rows, Source, at_line},
    paths::Input,
    total_row::TotalWatch,
};

pub(crate) struct OpenFile {
    spec: Arc<FileSpec>,
    name: String,
    source: Source,
    rows: Box<dyn Rows>,
    row: RawRow,
    totals: Option<TotalWatch>,
    controls: Map,
    trailer_line: Option<u64>,
}

impl OpenFile {
    /// Finds the header, and settles the conventions of `fields` for this file.
    pub(crate) fn open(spec: Arc<FileSpec>, input: Input, fields: &mut [Field]) -> Result<Self> {
        let format = spec.format_of(&input.path);
        spec.validate_for(Some(format)).map_err(|error| error.context(&input.name))?;
        let mut open = || {
            let source = Source::open(&spec, format, &input.path)?;
            let rows = source.rows()?;
            fields.iter_mut().for_each(Field::start_file);
            convention::settle(&source, fields, Reach::Opening)?;
            Ok((source, rows))
        };
        let (source, rows) = open().map_err(|error: Error| error.context(&input.name))?;
        let by_people = !matches!(format, Format::FixedWidth | Format::JsonLines);
        let totals = (by_people && spec.total_rows == TotalRows::Invalid).then(|| TotalWatch::new(&spec.columns));
        let (row, controls) = (RawRow::default(), Map::new());
        Ok(Self { spec, name: input.name, source, rows, row, totals, controls, trailer_line: None })
    }

    /// The next record. Its `raw` is left for the caller to place.
    ///
    /// Of one that is not `wanted`, it reads only what bears on later rows.
    pub(crate) fn next_record(&mut self, fields: &mut [Field], wanted: bool) -> Result<Option<Record>> {
        self.advance(fields, wanted).map_err(|error| error.context(&self.name))
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// The text of the last record.
    pub(crate) fn raw(&self) -> &str {
        self.row.raw()
    }

    /// The text of the header row.
    pub(crate) fn heading(&self) -> &str {
        self.rows.heading()
    }

    /// The fields of the header and trailer records.
    pub(crate) fn controls(&self) -> &Map {
        &self.controls
    }

    pub(crate) fn bytes_read(&self) -> u64 {
        self.rows.bytes_read()
    }

    pub(crate) fn digest(&self) -> String {
        self.rows.tap().digest()
    }

    fn advance(&mut self, fields: &mut [Field], wanted: bool) -> Result<Option<Record>> {
        while let Some(role) = self.rows.read(&mut self.row)? {
            if let Some(line) = self.trailer_line {
                return Err(at_line(self.row.line, format!("a row follows the trailer, which is on line {line}")));
            }
            if role == Role::Data {
                return self.record(fields, wanted).map(Some);
            }
            self.read_control(role, fields)?;
        }
        match &self.spec.trailer {
            Some(trailer) if self.trailer_line.is_none() => Err(Error::failed(format!(
                "the file ends without its trailer, marked `{}`; it may have been cut short",
                trailer.marker
            ))),
            _ => Ok(None),
        }
    }

    fn record(&mut self, fields: &mut [Field], in_full: bool) -> Result<Record> {
        let mut invalid = self.row.fault.take();
        let mut values = Vec::with_capacity(fields.len());
        for index in 0..fields.len() {
            if !in_full && !fields[index].kind().is_number() {
                values.push(Value::Null);
                continue;
            }
            let cell = self.row.value(index);
            let mut read = fields[index].read(cell);
            if matches!(read, Err(Fault::Unsettled)) {
                convention::settle(&self.source, fields, Reach::Column(index))?;
                read = fields[index].read(cell);
            }
            values.push(match read {
                Ok(value) => value,
                Err(fault @ Fault::Invalid(_)) => {
                    let cause = fields[index].describe(cell, &fault);
                    invalid = Some(invalid.map_or(cause.clone(), |earlier| format!("{earlier}; {cause}")));
                    Value::Null
                }
                Err(fault) => return Err(at_line(self.row.line, fields[index].describe(cell, &fault))),
            });
        }
        if !in_full && self.totals.as_ref().is_some_and(|totals| totals.suspects(&self.row, &values)) {
            return self.record(fields, true);
        }
        if self.totals.as_mut().is_some_and(|totals| totals.is_total(&self.row, &values)) {
            // Its amounts are already in the rows above, so the books must not count them again.
            values.fill(Value::Null);
            invalid = Some(format!(
                "the row looks like a total (`{}`); remove it or declare it as `trailer`, or set `total_rows: data` if \
                 it is none",
                crate::cell::excerpt_if(self.spec.may_quote_rows(), self.row.raw())
            ));
        }
        Ok(Record { line: self.row.line, values, invalid, raw: 0..0 })
    }

    fn read_control(&mut self, role: Role, data_fields: &[Field]) -> Result<()> {
        let line = self.row.line;
        let (what, declared) =
            if role == Role::Header { ("header", &self.spec.header) } else { ("trailer", &self.spec.trailer) };
        let refuse = |cause: String| at_line(line, format!("in the {what}, {cause}"));
        if let Some(fault) = self.row.fault.take() {
            return Err(refuse(fault));
        }
        for (index, column) in declared.iter().flat_map(|record| &record.columns).enumerate() {
            let cell = self.row.value(index);
            let mut field = Field::new(column)?;
            data_fields.iter().for_each(|data| field.follow(data));
            if field.is_open() {
                let mut tally = Tally::new(&field);
                tally.add(&field, cell, line);
                tally.conclude(&mut field)?;
            }
            let value = field.read(cell).map_err(|fault| refuse(field.describe(cell, &fault)))?;
            if value.is_null() && !column.optional {
                return Err(refuse(format!("`{}` is empty", column.name)));
            }
            self.controls.insert(column.name.as_str().into(), value);
        }
        self.trailer_line = (role == Role::Trailer).then_some(line);
        Ok(())
    }
}
