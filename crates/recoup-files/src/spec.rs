//! What a file holds: the settings under `read`.

use std::{fmt, path::Path, str::FromStr};

use recoup_core::{Columns, Error, Result, Text, named_enum};

/// How to read a file. Each field has the name of its setting.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct FileSpec {
    /// The columns to read, in the order of each record's values.
    pub columns: Vec<Column>,
    /// By default fixed-width if a column has a `width`, or else as the extension says, or else CSV.
    pub format: Option<Format>,
    /// The encoding of a file that has no BOM, such as `cp949`. By default UTF-8.
    pub encoding: Option<String>,
    /// What separates cells. By default whichever of comma, semicolon, tab and bar the header uses.
    pub delimiter: Option<char>,
    /// The sheet of a workbook. By default the one visible sheet that has the columns.
    pub sheet: Option<String>,
    /// The bytes in each fixed-width record. With it, a file needs no line ends.
    pub record_length: Option<usize>,
    /// What each fixed-width data record starts with.
    pub marker: Option<String>,
    /// The record that opens a fixed-width file.
    pub header: Option<ControlRecord>,
    /// The record that closes the file.
    pub trailer: Option<ControlRecord>,
    /// What becomes of a row that looks like a total.
    pub total_rows: TotalRows,
}

/// A header or trailer record. It must be there, and is not a row.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ControlRecord {
    /// What a fixed-width record starts with, or the text of a row's first filled cell.
    pub marker: String,
    /// The fields that go into [`Finished::trailer`](crate::Finished::trailer).
    pub columns: Vec<Column>,
}

/// One column of a file. Each field has the name of its setting, but `kind` is `type`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Column {
    /// The name that the row gives it.
    pub name: String,
    /// Its text in the header, or its key in JSON. By default `name`.
    pub from: Option<String>,
    /// The type of its values.
    pub kind: ColumnType,
    /// Whether a file may lack it. Its values are then null.
    pub optional: bool,
    /// Whether its values are masked, and kept out of messages.
    pub sensitive: bool,
    /// What comes before a number's fraction. By default the column's values decide.
    pub decimal_mark: Option<DecimalMark>,
    /// How many of the last digits are the fraction, in numbers that are written without a mark.
    pub implied_decimals: Option<u32>,
    /// The one currency or other unit that may stand beside a number, such as `KRW` or `kg`.
    pub unit: Option<String>,
    /// The order of a date that is all digits. By default the column's values decide.
    pub date_order: Option<DateOrder>,
    /// The one form of a date or timestamp, as for `strptime`.
    pub format: Option<String>,
    /// The zone of timestamps that have no offset, such as `Asia/Seoul`.
    pub timezone: Option<String>,
    /// From 1: its first byte in a fixed-width record (by default after the column before), or its cell in a trailer.
    pub position: Option<usize>,
    /// Its bytes in a fixed-width record.
    pub width: Option<usize>,
}

/// The type of a column's values. An empty cell is null in every type.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ColumnType {
    /// Text, without its padding.
    #[default]
    Text,
    /// A whole number.
    Integer,
    /// An exact decimal number.
    Decimal,
    /// An amount, as a whole number of its smallest unit: 12.34 is 1234 at scale 2.
    MinorUnits {
        /// The currency's decimal places.
        scale: u32,
    },
    /// A day.
    Date,
    /// An instant.
    Timestamp,
    /// True or false.
    Bool,
}

named_enum! {
    /// How a file is laid out.
    pub enum Format as "format" {
        /// Cells between delimiters, under a header row.
        Csv = "csv",
        /// As CSV, with tabs.
        Tsv = "tsv",
        /// Fields at fixed byte positions.
        FixedWidth = "fixed_width",
        /// One JSON object on each line.
        JsonLines = "jsonl",
        /// An Excel workbook.
        Xlsx = "xlsx",
        /// An Excel 97 to 2003 workbook.
        Xls = "xls",
    }
}

named_enum! {
    /// What comes before a number's fraction.
    pub enum DecimalMark as "decimal mark" {
        /// 1,234.50
        Point = "point",
        /// 1.234,50
        Comma = "comma",
    }
}

named_enum! {
    /// The order of the parts of a date.
    pub enum DateOrder as "date order" {
        /// 25/04/2026
        DayFirst = "day_first",
        /// 04/25/2026
        MonthFirst = "month_first",
        /// 26/04/25
        YearFirst = "year_first",
    }
}

named_enum! {
    /// What becomes of a row that looks like a total.
    #[derive(Default)]
    pub enum TotalRows as "rule for total rows" {
        /// It is an invalid record, with no values.
        #[default]
        Invalid = "invalid",
        /// It is a row like any other.
        Data = "data",
    }
}

impl FileSpec {
    /// These columns, with every other setting at its default.
    pub fn new(columns: Vec<Column>) -> Self {
        Self { columns, ..Self::default() }
    }

    /// The names of each record's values.
    pub fn names(&self) -> Columns {
        self.columns.iter().map(|column| Text::from(&column.name)).collect()
    }

    /// The names in [`Finished::trailer`](crate::Finished::trailer).
    pub fn trailer_names(&self) -> Columns {
        let records = self.header.iter().chain(&self.trailer);
        records.flat_map(|record| &record.columns).map(|column| Text::from(&column.name)).collect()
    }

    /// The format, if the settings alone decide it.
    /// Whether a message may quote a row, or cells that it cannot tell the column of.
    pub(crate) fn may_quote_rows(&self) -> bool {
        !self.columns.iter().any(|column| column.sensitive)
    }

    pub(crate) fn declared_format(&self) -> Option<Format> {
        self.format.or_else(|| self.columns.iter().any(|column| column.width.is_some()).then_some(Format::FixedWidth))
    }

    pub(crate) fn format_of(&self, path: &Path) -> Format {
        self.declared_format().unwrap_or_else(|| {
            let name = path.to_string_lossy().to_lowercase();
            match name.trim_end_matches(".gz").rsplit('.').next() {
                Some("jsonl" | "ndjson") => Format::JsonLines,
                Some("xlsx" | "xlsm") => Format::Xlsx,
                Some("xls") => Format::Xls,
                _ => Format::Csv,
            }
        })
    }
}

impl Column {
    /// A column with every other setting at its default.
    pub fn new(name: impl Into<String>, kind: ColumnType) -> Self {
        Self { name: name.into(), kind, ..Self::default() }
    }

    /// Reads the column under this text in the header.
    #[must_use]
    pub fn from(mut self, header: impl Into<String>) -> Self {
        self.from = Some(header.into());
        self
    }

    /// Reads `width` bytes of a fixed-width record, starting with byte `position` (from 1).
    #[must_use]
    pub fn at(mut self, position: usize, width: usize) -> Self {
        (self.position, self.width) = (Some(position), Some(width));
        self
    }

    pub(crate) fn heading(&self) -> &str {
        self.from.as_deref().unwrap_or(&self.name)
    }
}

impl ColumnType {
    /// Every type, with `minor_units` at scale 2.
    pub const ALL: &[Self] = &[
        Self::Text,
        Self::Integer,
        Self::Decimal,
        Self::MinorUnits { scale: 2 },
        Self::Date,
        Self::Timestamp,
        Self::Bool,
    ];

    /// The name in the configuration.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Integer => "integer",
            Self::Decimal => "decimal",
            Self::MinorUnits { .. } => "minor_units",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::Bool => "bool",
        }
    }

    /// Applies a column's `scale` setting to the type that was parsed from its name.
    ///
    /// # Errors
    /// If `minor_units` has no scale, or another type has one.
    pub fn with_scale(self, scale: Option<u32>) -> Result<Self> {
        match (self, scale) {
            (Self::MinorUnits { .. }, Some(scale)) => Ok(Self::MinorUnits { scale }),
            (Self::MinorUnits { .. }, None) => {
                Err(Error::usage("`minor_units` needs a `scale`: 2 for pence or cents, 0 for won or yen"))
            }
            (_, Some(_)) => Err(Error::usage(format!("only `minor_units` has a scale, not `{self}`")).under("scale")),
            (_, None) => Ok(self),
        }
    }

    pub(crate) fn is_number(self) -> bool {
        matches!(self, Self::Integer | Self::Decimal | Self::MinorUnits { .. })
    }

    pub(crate) fn is_time(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp)
    }

    /// The decimal places that a number may have, if they are limited.
    pub(crate) fn places(self) -> Option<u32> {
        match self {
            Self::Integer => Some(0),
            Self::MinorUnits { scale } => Some(scale),
            _ => None,
        }
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// `minor_units` has scale 2 until [`ColumnType::with_scale`] sets it.
impl FromStr for ColumnType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let names = Self::ALL.iter().map(|kind| kind.as_str());
        let found = Self::ALL.iter().copied().find(|kind| kind.as_str() == name);
        found.ok_or_else(|| Error::unknown_choice("column type", name, names))
    }
}
