//! PostgreSQL's COPY: in its binary format where every value has one here, which spares the server the parsing.

use std::ops::Range;

use jiff::civil::{Date, date};
use recoup_core::{Result, Value};

use super::{Table, TableColumn};
use crate::driver::{Arg, postgres::Connection, translate};

/// The server works on one piece while the next is encoded.
const PIECE_BYTES: usize = 16 * 1024;
const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const EPOCH: Date = date(2000, 1, 1);
const SMALL: Range<i64> = i16::MIN as i64..i16::MAX as i64 + 1;
const MEDIUM: Range<i64> = i32::MIN as i64..i32::MAX as i64 + 1;

#[derive(Clone, Copy)]
enum Binary {
    /// Of so many bytes.
    Integer(usize),
    Text,
    Date,
    Bool,
}

impl Table {
    /// Gives the number of rows stored.
    pub(super) async fn copy(&self, connection: &mut Connection, rows: &[&[Value]]) -> Result<u64> {
        let binary: Option<Vec<_>> = self.columns.iter().map(|column| Some((column.field, column.binary()?))).collect();
        let binary = binary.filter(|kinds| rows.iter().all(|row| kinds.iter().all(|(at, kind)| kind.holds(&row[*at]))));
        let format = if binary.is_some() { "binary" } else { "text" };
        let start =
            format!("copy {} ({}) from stdin (format {format})", self.quoted, self.names(crate::Syntax::Standard));
        let mut copy = connection.inner.copy_in_raw(&start).await.map_err(translate)?;
        let mut data = if binary.is_some() { BINARY_HEADER.to_vec() } else { Vec::new() };
        for row in rows {
            match &binary {
                Some(kinds) => binary_row(kinds, row, &mut data),
                None => self.text_row(row, &mut data),
            }
            if data.len() >= PIECE_BYTES {
                copy.send(&data[..]).await.map_err(translate)?;
                data.clear();
            }
        }
        data.extend(binary.iter().flat_map(|_| (-1i16).to_be_bytes()));
        copy.send(data).await.map_err(translate)?;
        copy.finish().await.map_err(translate)
    }

    fn text_row(&self, row: &[Value], data: &mut Vec<u8>) {
        for column in &self.columns {
            match column.arg(row) {
                Arg::Text(Some(text)) => text.bytes().for_each(|byte| match byte {
                    b'\\' => data.extend(br"\\"),
                    b'\t' => data.extend(br"\t"),
                    b'\n' => data.extend(br"\n"),
                    b'\r' => data.extend(br"\r"),
                    other => data.push(other),
                }),
                _ => data.extend(br"\N"),
            }
            data.push(b'\t');
        }
        data.pop();
        data.push(b'\n');
    }
}

impl TableColumn {
    fn binary(&self) -> Option<Binary> {
        Some(match self.cast.as_deref()? {
            "bigint" => Binary::Integer(8),
            "integer" => Binary::Integer(4),
            "smallint" => Binary::Integer(2),
            "text" | "character varying" | "bpchar" => Binary::Text,
            "date" => Binary::Date,
            "boolean" => Binary::Bool,
            _ => return None,
        })
    }
}

impl Binary {
    fn holds(self, value: &Value) -> bool {
        match (self, value) {
            (Self::Integer(2), Value::Int(number)) => SMALL.contains(number),
            (Self::Integer(4), Value::Int(number)) => MEDIUM.contains(number),
            (Self::Integer(_), Value::Int(_)) | (Self::Text, Value::Text(_)) | (Self::Bool, Value::Bool(_)) => true,
            (Self::Date, Value::Date(day)) => day.year() > 0,
            (_, value) => value.is_null(),
        }
    }
}

fn binary_row(kinds: &[(usize, Binary)], row: &[Value], data: &mut Vec<u8>) {
    data.extend((kinds.len() as i16).to_be_bytes());
    for (at, kind) in kinds {
        let mut field = |bytes: &[u8]| {
            data.extend((bytes.len() as i32).to_be_bytes());
            data.extend_from_slice(bytes);
        };
        match (kind, &row[*at]) {
            (Binary::Integer(bytes), Value::Int(number)) => field(&number.to_be_bytes()[8 - bytes..]),
            (_, Value::Text(text)) => field(text.as_bytes()),
            (_, Value::Date(day)) => field(&((day.duration_since(EPOCH).as_hours() / 24) as i32).to_be_bytes()),
            (_, Value::Bool(flag)) => field(&[u8::from(*flag)]),
            _ => data.extend((-1i32).to_be_bytes()),
        }
    }
}
