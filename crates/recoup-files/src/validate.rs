//! Checks that the settings make sense together.

use std::collections::HashSet;

use encoding_rs::{Encoding, UTF_8};
use jiff::{Timestamp, fmt::strtime, tz::TimeZone};
use recoup_core::{Error, Result};

use crate::{Column, ColumnType, FileSpec, Format, limits};

impl FileSpec {
    /// Checks the settings, without looking at any file.
    ///
    /// # Errors
    /// Of kind `Usage`, with the path of the setting below `read`.
    pub fn validate(&self) -> Result<()> {
        self.validate_for(self.declared_format())
    }

    /// `format` is `None` while it depends on a file's extension, which never means fixed-width.
    pub(crate) fn validate_for(&self, format: Option<Format>) -> Result<()> {
        let (declared, fixed) = (self.declared_format(), format == Some(Format::FixedWidth));
        ensure(!self.columns.is_empty(), "columns", "name at least one column")?;
        ensure(self.columns.iter().any(|column| !column.optional), "columns", "not every column can be optional")?;
        self.validate_columns(&self.columns, fixed, &mut HashSet::new())?;
        if let Some(column) = self.columns.iter().find(|column| !fixed && column.position.is_some()) {
            let why = "only a fixed-width column or a field of the trailer has a position";
            return Err(Error::usage(why).under("position").under(&column.name).under("columns"));
        }

        let encoding = self.text_encoding()?;
        ensure(!fixed || encoding.is_ascii_compatible(), "encoding", "fixed-width records cannot be in this encoding")?;
        if let Some(delimiter) = self.delimiter {
            let usable = delimiter.is_ascii() && !delimiter.is_alphanumeric() && !"\"\r\n".contains(delimiter);
            ensure(usable, "delimiter", "use one ASCII character other than a letter, digit, quote or line end")?;
            let delimited = matches!(declared, None | Some(Format::Csv | Format::Tsv));
            ensure(delimited, "delimiter", "only CSV and TSV have a delimiter")?;
        }
        let workbook = matches!(format, Some(Format::Xlsx | Format::Xls));
        ensure(!workbook || cfg!(feature = "workbooks"), "format", "this build lacks the `workbooks` feature")?;
        ensure(self.sheet.is_none() || workbook || declared.is_none(), "sheet", "only a workbook has sheets")?;

        for (key, given) in [
            ("record_length", self.record_length.is_some()),
            ("marker", self.marker.is_some()),
            ("header", self.header.is_some()),
        ] {
            ensure(fixed || !given, key, "this is for fixed-width files: give each column a `width`")?;
        }
        let sized = self.record_length.is_none_or(|length| (1..=limits::ROW_BYTES).contains(&length));
        ensure(sized, "record_length", format!("must be from 1 to {}", limits::ROW_BYTES))?;
        ensure(self.trailer.is_none() || format != Some(Format::JsonLines), "trailer", "JSON Lines has no trailer")?;

        let mut names = HashSet::new();
        for (key, record) in [("header", &self.header), ("trailer", &self.trailer)] {
            let Some(record) = record else { continue };
            ensure(!record.marker.trim().is_empty(), "marker", "give the text that tells this record from a row")
                .and_then(|()| self.validate_columns(&record.columns, fixed, &mut names))
                .map_err(|error| error.under(key))?;
        }
        Ok(())
    }

    pub(crate) fn text_encoding(&self) -> Result<&'static Encoding> {
        let Some(name) = &self.encoding else { return Ok(UTF_8) };
        // Names in common use that the Encoding Standard lacks.
        let label = match name.to_lowercase().replace(['-', '_'], "").as_str() {
            "cp949" | "ms949" | "uhc" | "euckr" => "euc-kr",
            "cp932" => "shift_jis",
            "cp936" => "gbk",
            "cp950" => "big5",
            "latin1" => "latin1",
            _ => name,
        };
        Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
            let message = format!("unknown encoding `{name}`; use a name such as `utf-8`, `windows-1252` or `cp949`");
            Error::usage(message).under("encoding")
        })
    }

    fn validate_columns<'a>(&self, columns: &'a [Column], fixed: bool, names: &mut HashSet<&'a str>) -> Result<()> {
        let most = self.record_length.unwrap_or(limits::ROW_BYTES);
        for (column, bytes) in columns.iter().zip(crate::format::byte_ranges(columns)) {
            ensure(!column.name.is_empty(), "columns", "a column has no name")?;
            let check = || {
                ensure(column.width.is_some() || !fixed, "width", "a fixed-width column needs a width")?;
                ensure(column.width.is_none() || fixed, "width", "only a fixed-width column has a width")?;
                ensure(column.width != Some(0), "width", "must be at least 1")?;
                ensure(column.position != Some(0), "position", "positions start at 1")?;
                ensure(!fixed || bytes.end <= most, "width", format!("the column ends after byte {most}"))?;
                column.validate()
            };
            let unique = names.insert(&column.name);
            let checked = if unique { check() } else { Err(Error::usage("the name is used twice")) };
            checked.map_err(|error| error.under(&column.name).under("columns"))?;
        }
        Ok(())
    }
}

impl Column {
    fn validate(&self) -> Result<()> {
        let kind = self.kind;
        for (key, given, applies) in [
            ("decimal_mark", self.decimal_mark.is_some(), kind.is_number()),
            ("implied_decimals", self.implied_decimals.is_some(), kind.is_number()),
            ("unit", self.unit.is_some(), kind.is_number()),
            ("date_order", self.date_order.is_some(), kind.is_time()),
            ("format", self.format.is_some(), kind.is_time()),
            ("timezone", self.timezone.is_some(), kind == ColumnType::Timestamp),
        ] {
            ensure(applies || !given, key, format!("does not apply to a column of type `{kind}`"))?;
        }
        for (key, places) in [("scale", kind.places()), ("implied_decimals", self.implied_decimals)] {
            ensure(places <= Some(limits::SCALE), key, format!("must be from 0 to {}", limits::SCALE))?;
        }
        ensure(!self.heading().trim().is_empty(), "from", "must not be empty")?;
        ensure(self.unit.as_ref().is_none_or(|unit| !unit.is_empty()), "unit", "must not be empty")?;
        if let Some(format) = &self.format {
            ensure(self.date_order.is_none(), "date_order", "`format` gives the order already")?;
            let sample = Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC);
            let parsed = strtime::format(format, &sample).and_then(|text| strtime::parse(format, text));
            let whole = parsed.is_ok_and(|parsed| parsed.to_date().is_ok() || parsed.to_timestamp().is_ok());
            ensure(whole, "format", format!("`{format}` does not give a whole date; write it like `%d/%m/%Y`"))?;
        }
        self.zone().map(drop)
    }

    pub(crate) fn zone(&self) -> Result<Option<TimeZone>> {
        let find = |name: &String| {
            TimeZone::get(name).map_err(|_| {
                let message = format!("unknown time zone `{name}`; use a name such as `UTC` or `Asia/Seoul`");
                Error::usage(message).under("timezone")
            })
        };
        self.timezone.as_ref().map(find).transpose()
    }
}

fn ensure(holds: bool, key: &str, message: impl std::fmt::Display) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::usage(message).under(key)) }
}
