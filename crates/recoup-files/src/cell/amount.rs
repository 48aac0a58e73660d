//! Numbers as finance writes them. Nothing here rounds, or uses a float.

use std::{borrow::Cow, ops::Range};

use recoup_core::{Decimal, Text, Value};

use super::{Fault, currency::Currency, text};
use crate::{ColumnType, DecimalMark};

pub(super) const NOT_A_NUMBER: &str = "is not a number";
const TOO_LARGE: &str = "has too many digits";

/// An amount without its sign and unit. What its digits mean may still depend on the decimal mark.
pub(super) struct Amount<'a> {
    text: Cow<'a, str>,
    digits: Range<usize>,
    exponent: i32,
    negative: bool,
    has_point: bool,
    has_comma: bool,
    pub currency: Option<Currency>,
}

/// `digits` × 10^-`places`.
#[derive(Clone, Copy)]
pub(super) struct Number {
    digits: i128,
    places: i32,
}

impl<'a> Amount<'a> {
    /// `unit` is a word that may stand beside the number though it is no currency.
    pub(super) fn parse(written: &'a str, unit: Option<&str>) -> Result<Self, Fault> {
        let text = text::plain(written);
        let bytes = text.as_bytes();
        let mut start = bytes.iter().position(u8::is_ascii_digit).ok_or(NOT_A_NUMBER)?;
        let end = bytes.iter().rposition(u8::is_ascii_digit).map_or(start, |last| last + 1);
        // The point belongs to the number in `.50`, and to the unit in `Rs.50`.
        if text[..start].strip_suffix(['.', ',']).is_some_and(|before| !before.ends_with(char::is_alphabetic)) {
            start -= 1;
        }
        let (mut digits, mut exponent, mut has_point, mut has_comma) = (start..end, 0, false, false);
        for index in start..end {
            match bytes[index] {
                b'.' => has_point = true,
                b',' => has_comma = true,
                b'e' | b'E' => {
                    exponent = text[index + 1..end].parse::<i8>().map_err(|_| NOT_A_NUMBER)?.into();
                    digits.end = index;
                    break;
                }
                _ => {}
            }
        }
        let (negative, currency) = match (&text[..start], &text[end..]) {
            ("", "") => (false, None),
            (before, after) => (sign(before, after).ok_or(NOT_A_NUMBER)?, currency(before, after, unit)?),
        };
        Ok(Self { text, digits, exponent, negative, has_point, has_comma, currency })
    }

    pub(super) fn has_mark(&self) -> bool {
        self.has_point || self.has_comma
    }

    pub(super) fn has(&self, mark: DecimalMark) -> bool {
        if mark == DecimalMark::Point { self.has_point } else { self.has_comma }
    }

    /// The number under `mark`, if its separators are then where they belong.
    pub(super) fn number(&self, mark: DecimalMark) -> Option<Number> {
        let mark = if mark == DecimalMark::Point { b'.' } else { b',' };
        let written = &self.text.as_bytes()[self.digits.clone()];
        let (whole, fraction) = match written.iter().position(|byte| *byte == mark) {
            Some(at) => (&written[..at], &written[at + 1..]),
            None => (written, &[][..]),
        };
        let grouped = whole.iter().find(|byte| !byte.is_ascii_digit());
        if !fraction.iter().all(u8::is_ascii_digit)
            || grouped.is_some_and(|by| self.exponent != 0 || !is_grouped(whole, *by))
        {
            return None;
        }
        // Too many digits saturate, and `Number::value` refuses them.
        let digits = written
            .iter()
            .filter(|byte| byte.is_ascii_digit())
            .fold(0_u128, |sum, byte| sum.saturating_mul(10).saturating_add((byte - b'0').into()));
        let digits = i128::try_from(digits).unwrap_or(i128::MAX);
        let places = i32::try_from(fraction.len()).ok()? - self.exponent;
        Some(Number { digits: if self.negative { -digits } else { digits }, places })
    }
}

impl Number {
    /// The commonest form, as programs write it: up to 18 digits, with at most a minus and a point.
    #[inline]
    pub(super) fn bare(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix('-').unwrap_or(text).as_bytes();
        let (mut digits, mut places) = (0_i64, 0);
        for (index, byte) in unsigned.iter().enumerate() {
            match byte {
                b'0'..=b'9' if index < 18 => digits = digits * 10 + i64::from(byte - b'0'),
                b'.' if places == 0 && index + 1 < unsigned.len() => places = (unsigned.len() - index - 1) as i32,
                _ => return None,
            }
        }
        let digits = if unsigned.len() < text.len() { -digits } else { digits };
        (!unsigned.is_empty()).then_some(Self { digits: digits.into(), places })
    }

    pub(super) fn has_fraction(self) -> bool {
        self.places > 0
    }

    pub(super) fn shifted(self, places: u32) -> Self {
        Self { places: self.places + places as i32, ..self }
    }

    /// The number as a value of `kind`, if it fits exactly.
    #[inline]
    pub(super) fn value(self, kind: ColumnType) -> Result<Value, Fault> {
        if self.digits.unsigned_abs() == i128::MAX as u128 {
            return Err(TOO_LARGE.into());
        }
        let Some(scale) = kind.places() else {
            let places = self.places.max(0);
            let decimal =
                self.at_places(places).and_then(|digits| Decimal::try_from_i128_with_scale(digits, places as u32).ok());
            return Ok(Value::Decimal(decimal.ok_or(TOO_LARGE)?));
        };
        match self.at_places(scale as i32) {
            Some(units) => Ok(Value::Int(units.try_into().map_err(|_| TOO_LARGE)?)),
            None if self.places < scale as i32 => Err(TOO_LARGE.into()),
            None if kind == ColumnType::Integer => Err("is not a whole number".into()),
            None => Err(Fault::Invalid(format!("is finer than `scale: {scale}`, and is never rounded"))),
        }
    }

    fn at_places(self, places: i32) -> Option<i128> {
        if places == self.places {
            return Some(self.digits);
        }
        let factor = 10_i128.checked_pow(places.abs_diff(self.places))?;
        if places > self.places {
            self.digits.checked_mul(factor)
        } else {
            (self.digits % factor == 0).then(|| self.digits / factor)
        }
    }
}

/// Whether `whole` is in groups of three, or in India's twos before the last three.
fn is_grouped(whole: &[u8], separator: u8) -> bool {
    let in_groups = |middle: usize| {
        let mut groups = whole.split(|byte| *byte == separator);
        groups.next().is_some_and(|first| (1..=middle).contains(&first.len()) && first[0] != b'0')
            && groups.next_back().is_some_and(|last| last.len() == 3)
            && groups.all(|group| group.len() == middle)
    };
    b",. '".contains(&separator)
        && whole.iter().all(|byte| byte.is_ascii_digit() || *byte == separator)
        && (in_groups(3) || separator == b',' && in_groups(2))
}

/// Whether the text around a number makes it negative. `None` if it has two signs, or half a bracket.
fn sign(before: &str, after: &str) -> Option<bool> {
    let signs = |text: &str| text.chars().filter(|c| "()+-".contains(*c)).collect::<Text>();
    match (signs(before).as_str(), signs(after).as_str()) {
        ("" | "+", "") | ("", "+") => Some(false),
        ("-", "") | ("", "-") | ("(", ")") => Some(true),
        _ => None,
    }
}

fn currency(before: &str, after: &str, unit: Option<&str>) -> Result<Option<Currency>, Fault> {
    let mut found: Option<Currency> = None;
    for word in [before, after].map(|text| text.trim_matches([' ', '(', ')', '+', '-'])) {
        if word.is_empty() || unit.is_some_and(|unit| unit.eq_ignore_ascii_case(word)) {
            continue;
        }
        let unknown =
            || format!("{NOT_A_NUMBER}: `{}` is neither a currency nor the column's `unit`", text::excerpt(word));
        let currency = Currency::find(word).ok_or_else(|| Fault::Invalid(unknown()))?;
        found = Some(found.map_or(Some(currency), |first| first.agree(currency)).ok_or("names two currencies")?);
    }
    Ok(found)
}
