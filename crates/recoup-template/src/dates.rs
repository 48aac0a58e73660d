//! Dates and instants. Going from one to the other always names a time zone.

use jiff::{
    Span, Timestamp,
    civil::Date,
    fmt::strtime::{self, BrokenDownTime},
    tz::TimeZone,
};
use recoup_core::{Error, Result, Value};

use crate::{
    number,
    text::{self, expected},
};

type Attribute = fn(Date) -> i64;

pub(crate) const ATTRIBUTES: [(&str, Attribute); 4] = [
    ("year", |date| date.year().into()),
    ("month", |date| date.month().into()),
    ("day", |date| date.day().into()),
    ("weekday", |date| date.weekday().to_monday_one_offset().into()),
];

pub(crate) fn attribute(date: Date, name: &str) -> Option<Value> {
    ATTRIBUTES.iter().find(|(known, _)| *known == name).map(|(_, read)| read(date).into())
}

/// The date that `value` is, or spells in ISO form.
pub(crate) fn date_of(value: &Value) -> Result<Date> {
    let date = match value {
        Value::Date(date) => Some(*date),
        // jiff would also take text with a time, and drop the time.
        Value::Text(text) if text.len() <= "2026-01-31".len() => text.parse().ok(),
        Value::Timestamp(_) => return Err(Error::invalid("a timestamp's date depends on a zone; use `date_in(zone)`")),
        _ => None,
    };
    date.ok_or_else(|| expected("a date like 2026-01-31", value))
}

/// The instant that `value` is, or spells in ISO form.
pub(crate) fn timestamp_of(value: &Value) -> Result<Timestamp> {
    let time = match value {
        Value::Timestamp(time) => Some(*time),
        _ => value.as_str().and_then(|text| text.parse().ok()),
    };
    time.ok_or_else(|| expected("a timestamp with an offset, like 2026-01-31T09:00:00Z", value))
}

pub(crate) fn zone(name: &Value) -> Result<TimeZone> {
    TimeZone::get(&text::of(name)?).map_err(|_| expected("a time zone like Asia/Seoul or UTC", name))
}

pub(crate) fn check_format(format: &Value) -> Result<()> {
    strftime(&Timestamp::UNIX_EPOCH.into(), [format, &"UTC".into()]).map(drop)
}

pub(crate) fn date(value: &Value, [format, _]: [&Value; 2]) -> Result<Value> {
    if format.is_null() || matches!(value, Value::Date(_) | Value::Timestamp(_)) {
        return date_of(value).map(Value::Date);
    }
    read(value, format)?.to_date().map(Value::Date).map_err(Error::invalid)
}

pub(crate) fn timestamp(value: &Value, [format, zone_name]: [&Value; 2]) -> Result<Value> {
    let local = match value {
        Value::Timestamp(_) => return Ok(value.clone()),
        _ if format.is_null() && zone_name.is_null() => return timestamp_of(value).map(Value::Timestamp),
        Value::Date(date) => Ok((*date).into()),
        _ if format.is_null() => {
            let spelled = text::of(value)?;
            if let Ok(time) = spelled.parse() {
                return Ok(Value::Timestamp(time));
            }
            spelled.parse()
        }
        _ => match read(value, format)? {
            time if time.offset().is_some() || zone_name.is_null() => {
                return time.to_timestamp().map(Value::Timestamp).map_err(Error::invalid);
            }
            time => time.to_datetime(),
        },
    };
    // A time that a clock change skips or repeats is refused, not guessed.
    let time = zone(zone_name)?.to_ambiguous_timestamp(local.map_err(Error::invalid)?).unambiguous();
    time.map(Value::Timestamp).map_err(Error::invalid)
}

pub(crate) fn date_in(value: &Value, [zone_name, _]: [&Value; 2]) -> Result<Value> {
    Ok(timestamp_of(value)?.to_zoned_datetime(zone(zone_name)?).date().into())
}

pub(crate) fn strftime(value: &Value, [format, zone_name]: [&Value; 2]) -> Result<Value> {
    let format = text::of(format)?;
    let written = match value {
        Value::Timestamp(_) if zone_name.is_null() => {
            return Err(Error::invalid("a timestamp needs a zone, as in `strftime('%H:%M', 'UTC')`"));
        }
        Value::Timestamp(_) | Value::Text(_) if !zone_name.is_null() => {
            strtime::format(&*format, &timestamp_of(value)?.to_zoned_datetime(zone(zone_name)?))
        }
        _ => strtime::format(&*format, date_of(value)?),
    };
    written.map(Value::from).map_err(Error::invalid)
}

pub(crate) fn add_days(value: &Value, [days, _]: [&Value; 2]) -> Result<Value> {
    add(value, Span::new().try_days(number::whole(days)?))
}

pub(crate) fn add_months(value: &Value, [months, _]: [&Value; 2]) -> Result<Value> {
    add(value, Span::new().try_months(number::whole(months)?))
}

pub(crate) fn days_since(value: &Value, [start, _]: [&Value; 2]) -> Result<Value> {
    Ok((date_of(value)?.duration_since(date_of(start)?).as_hours() / 24).into())
}

fn add(value: &Value, span: Result<Span, jiff::Error>) -> Result<Value> {
    let date = date_of(value)?;
    span.and_then(|span| date.checked_add(span)).map(Value::Date).map_err(Error::invalid)
}

fn read(value: &Value, format: &Value) -> Result<BrokenDownTime> {
    let mismatch = |cause: &dyn std::fmt::Display| {
        Error::invalid(format!("{} does not match `{format}`: {cause}", text::described(value)))
    };
    let time = strtime::parse(&*text::of(format)?, &*text::of(value)?).map_err(|error| mismatch(&error))?;
    // `%Y` would read `26` as the year 26.
    if time.year().is_some_and(|year| year < 1000) {
        return Err(mismatch(&"the year needs four digits, or `%y` for two"));
    }
    Ok(time)
}
