//! Values on their way into and out of MySQL.

use jiff::{
    Timestamp,
    civil::{Date, DateTime},
    tz::TimeZone,
};
use recoup_core::{Error, Result, Value};
use sqlx::{Column, Row, TypeInfo, mysql::MySqlRow};

use super::{cursor::float, sqlite_arg};
use crate::driver::{Arg, translate};

/// A value as MySQL takes it. An instant becomes the time in `zone`.
pub(super) fn arg<'a>(value: &'a Value, zone: &TimeZone) -> Result<Arg<'a>> {
    let Value::Timestamp(instant) = value else { return Ok(sqlite_arg(value)) };
    let time = zone.to_datetime(*instant);
    instant_of(time, zone)?;
    Ok(time.strftime("%F %T%.6f").to_string().into())
}

fn instant_of(time: DateTime, zone: &TimeZone) -> Result<Timestamp> {
    let instant = zone.to_ambiguous_timestamp(time).unambiguous();
    instant.map_err(|_| Error::invalid(format!("{time} is no single instant in the URL's `timezone`")))
}

/// Whether a column of a query is read as text, and so may have a collation.
pub(super) fn is_text(column: &impl Column) -> bool {
    let name = column.type_info().name();
    ["CHAR", "TEXT", "BINARY", "BLOB", "ENUM", "SET"].iter().any(|word| name.contains(word)) || name == "TIME"
}

/// A value of a row in the binary protocol.
pub(super) fn value(row: &MySqlRow, at: usize, zone: &TimeZone) -> Result<Value> {
    // Asked for an option, the driver would give a zero date as null.
    let Ok(bytes) = row.try_get_unchecked::<&[u8], _>(at) else { return Ok(Value::Null) };
    let text = || str::from_utf8(bytes).map_err(|_| Error::failed("bytes cannot be read; select hex(…) instead"));
    let number = |text: &str| {
        let out_of_range = || format!("`{text}` is out of range; round it or cast it to char in the query");
        Value::from_number(text).ok_or_else(|| Error::failed(out_of_range()))
    };
    match row.column(at).type_info().name() {
        // A `tinyint(1)` may hold any small number.
        "BOOLEAN" | "TINYINT" | "SMALLINT" | "MEDIUMINT" | "INT" | "BIGINT" => {
            row.try_get_unchecked::<i64, _>(at).map(Value::Int).map_err(translate)
        }
        name if name.ends_with("UNSIGNED") || name == "BIT" || name == "YEAR" => {
            let whole: u64 = row.try_get_unchecked(at).map_err(translate)?;
            Ok(whole.try_into().map_or_else(|_| Value::Decimal(whole.into()), Value::Int))
        }
        // A sum or quotient has many places, and most are zero.
        "DECIMAL" => {
            let text = text()?;
            let short = || number(text.trim_end_matches('0').trim_end_matches('.'));
            number(text).or_else(|error| if text.contains('.') { short() } else { Err(error) })
        }
        "FLOAT" => number(&row.try_get_unchecked::<f32, _>(at).map_err(translate)?.to_string()),
        "DOUBLE" => float(row.try_get_unchecked(at).map_err(translate)?),
        "DATE" => Ok(Value::Date(civil(bytes)?.date())),
        "DATETIME" | "TIMESTAMP" => instant_of(civil(bytes)?, zone).map(Value::Timestamp),
        "TIME" => Ok(duration(bytes).into()),
        "JSON" => Value::from_json(text()?),
        _ => text().map(Value::from),
    }
}

/// The fields after the byte that gives their length. Those left out are zero.
fn fields<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|at| bytes.get(at + 1).copied().unwrap_or(0))
}

fn civil(bytes: &[u8]) -> Result<DateTime> {
    let [low, high, month, day, hour, minute, second, micros @ ..] = fields::<11>(bytes);
    let year = i16::from_le_bytes([low, high]);
    let date = Date::new(year, month as i8, day as i8).map_err(|_| {
        Error::failed(format!(
            "`{year:04}-{month:02}-{day:02}` is no day; select if(day(…) = 0, null, …) to read it as empty"
        ))
    })?;
    let nanos = i32::from_le_bytes(micros).saturating_mul(1000);
    let time = jiff::civil::Time::new(hour as i8, minute as i8, second as i8, nanos).map_err(Error::failed)?;
    Ok(date.to_datetime(time))
}

/// A `time` as the server prints it, but for a fraction of zero.
fn duration(bytes: &[u8]) -> String {
    let [negative, days, _, _, _, hour, minute, second, micros @ ..] = fields::<12>(bytes);
    let (sign, hours) = (if negative == 0 { "" } else { "-" }, u32::from(days) * 24 + u32::from(hour));
    let fraction = format!(".{:06}", u32::from_le_bytes(micros));
    format!("{sign}{hours:02}:{minute:02}:{second:02}{}", if micros == [0; 4] { "" } else { &fraction })
}
