//! Exact arithmetic. Work is done in fractions, so `100 / 3 * 3` is 100 and an amount is rounded once.

use num_traits::{CheckedAdd, CheckedDiv, CheckedMul, CheckedSub, Zero, checked_pow};
use recoup_core::{Decimal, Error, Result, Value, unknown_name};

use crate::text::{self, expected};

type Fraction = num_rational::Ratio<i128>;

const MAX_PLACES: u32 = Decimal::MAX_SCALE;

/// An operand, or a result on its way to being one.
#[derive(Clone, Copy)]
pub(crate) enum Number {
    Int(i64),
    /// `places` is how many to show at least, so that `1.50 * 2` is `3.00`.
    Decimal {
        exact: Fraction,
        places: u32,
    },
}

impl Number {
    pub(crate) fn of(value: &Value) -> Result<Self> {
        match value {
            Value::Int(number) => Ok(Self::Int(*number)),
            Value::Decimal(number) => {
                let places = number.scale();
                Ok(Self::Decimal { exact: Fraction::new_raw(number.mantissa(), 10_i128.pow(places)), places })
            }
            Value::Text(_) => Err(Error::invalid(format!(
                "{} is not a number; convert it with `| decimal`, or join text with `~`",
                text::described(value)
            ))),
            _ => Err(expected("a number", value)),
        }
    }

    /// Only a quotient that never ends is cut to 28 digits. Any other loss of digits is an error.
    pub(crate) fn into_value(self) -> Result<Value> {
        let (exact, places) = match self {
            Self::Int(number) => return Ok(number.into()),
            Self::Decimal { exact, places } => (exact, places.min(MAX_PLACES)),
        };
        let (numerator, denominator) = exact.into_raw();
        let decimal = match places_needed(denominator) {
            Some(needed) => (needed..=needed.max(places)).rev().find_map(|places| {
                decimal(i128::checked_mul(numerator, 10_i128.checked_pow(places)? / denominator)?, places)
            }),
            None => decimal(numerator, 0).zip(decimal(denominator, 0)).and_then(|(a, b)| Decimal::checked_div(a, b)),
        };
        decimal.map(Value::Decimal).ok_or_else(too_many_digits)
    }

    /// An integer if `places` is 0 or negative, and otherwise a decimal with just that many places.
    pub(crate) fn round(self, places: &Value, mode: &Value) -> Result<Value> {
        let (places, mode) = (self::places(places)?, self::mode(mode)?);
        let unit = 10_i128.pow(places.unsigned_abs());
        let shift = if places < 0 { Fraction::new_raw(1, unit) } else { unit.into() };
        let units = mode.round(self.exact().checked_mul(&shift).ok_or_else(too_many_digits)?);
        if places > 0 {
            return decimal(units, places.unsigned_abs()).map(Value::Decimal).ok_or_else(too_many_digits);
        }
        int(i128::checked_mul(units, unit))?.into_value()
    }

    fn exact(self) -> Fraction {
        match self {
            Self::Int(number) => i128::from(number).into(),
            Self::Decimal { exact, .. } => exact,
        }
    }

    fn places(self) -> u32 {
        if let Self::Decimal { places, .. } = self { places } else { 0 }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Remainder,
    Power,
}

impl Operator {
    pub(crate) fn apply(self, left: Number, right: Number) -> Result<Number> {
        let (a, b) = (left.exact(), right.exact());
        let (a_places, b_places) = (left.places(), right.places());
        let whole = matches!((left, right), (Number::Int(_), Number::Int(_)));
        let (exact, places) = match self {
            Self::Add if whole => return int(Some(a.numer() + b.numer())),
            Self::Subtract if whole => return int(Some(a.numer() - b.numer())),
            Self::Multiply if whole => return int(Some(a.numer() * b.numer())),
            Self::Add => (a.checked_add(&b), a_places.max(b_places)),
            Self::Subtract => (a.checked_sub(&b), a_places.max(b_places)),
            Self::Multiply => (a.checked_mul(&b), a_places.saturating_add(b_places)),
            Self::Divide => {
                return Ok(Number::Decimal { exact: divide(a, b)?, places: a_places.saturating_sub(b_places) });
            }
            Self::FloorDivide => return int(Some(Mode::Floor.round(divide(a, b)?))),
            Self::Remainder => {
                let taken = b.checked_mul(&Mode::Floor.round(divide(a, b)?).into());
                (taken.and_then(|taken| a.checked_sub(&taken)), a_places.max(b_places))
            }
            Self::Power => {
                let exponent = if let Number::Int(exponent) = right { usize::try_from(exponent).ok() } else { None };
                let exponent = exponent.ok_or_else(|| Error::invalid("an exponent must be an integer, 0 or more"))?;
                (checked_pow(a.reduced(), exponent), a_places)
            }
        };
        if whole {
            return int(exact.map(|exact| exact.to_integer()));
        }
        Ok(Number::Decimal { exact: exact.ok_or_else(too_many_digits)?, places })
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Mode {
    HalfUp,
    HalfEven,
    HalfDown,
    Up,
    Down,
    Floor,
    Ceiling,
}

const MODES: [(&str, Mode); 7] = [
    ("half_up", Mode::HalfUp),
    ("half_even", Mode::HalfEven),
    ("half_down", Mode::HalfDown),
    ("up", Mode::Up),
    ("down", Mode::Down),
    ("floor", Mode::Floor),
    ("ceiling", Mode::Ceiling),
];

impl Mode {
    fn round(self, number: Fraction) -> i128 {
        let (numerator, denominator) = number.into_raw();
        let (truncated, rest) = (numerator / denominator, numerator % denominator);
        let against_half = rest.abs().cmp(&(denominator - rest.abs()));
        let away_from_zero = match self {
            Self::HalfUp => against_half.is_ge(),
            Self::HalfEven => against_half.is_gt() || against_half.is_eq() && truncated % 2 != 0,
            Self::HalfDown => against_half.is_gt(),
            Self::Up => true,
            Self::Down => false,
            Self::Floor => rest < 0,
            Self::Ceiling => rest > 0,
        };
        if away_from_zero { truncated + rest.signum() } else { truncated }
    }
}

pub(crate) fn mode(name: &Value) -> Result<Mode> {
    let name = text::of(name)?;
    let mode = MODES.iter().find(|(known, _)| *known == name).map(|(_, mode)| *mode);
    mode.ok_or_else(|| Error::invalid(unknown_name("rounding mode", &name, MODES.map(|(name, _)| name))))
}

pub(crate) fn mode_names() -> String {
    MODES.map(|(name, _)| format!("'{name}'")).join(", ")
}

pub(crate) fn places(value: &Value) -> Result<i32> {
    let places = i32::try_from(whole(value)?).ok().filter(|places| places.unsigned_abs() <= MAX_PLACES);
    places.ok_or_else(|| expected("from -28 to 28 places", value))
}

/// The integer that `value` is, such as 12 for `12.00`. It never truncates.
pub(crate) fn whole(value: &Value) -> Result<i64> {
    match value {
        Value::Int(number) => Ok(*number),
        Value::Decimal(number) if number.is_integer() => i64::try_from(*number).map_err(|_| overflow()),
        Value::Decimal(_) => Err(Error::invalid(format!("{value} is not a whole number; use `round(0, mode)`"))),
        _ => Err(expected("a whole number", value)),
    }
}

/// The number that `value` is, or spells.
pub(crate) fn read(value: &Value) -> Result<Decimal> {
    let number = match value {
        Value::Text(text) => Value::from_number(text.trim()).and_then(|number| number.as_decimal()),
        _ => value.as_decimal(),
    };
    number.ok_or_else(|| expected("a number of at most 28 digits, like -1234.50", value))
}

pub(crate) fn negate(value: &Value) -> Result<Value> {
    Operator::Subtract.apply(Number::Int(0), Number::of(value)?)?.into_value()
}

pub(crate) fn abs(value: &Value) -> Result<Value> {
    if *Number::of(value)?.exact().numer() < 0 { negate(value) } else { Ok(value.clone()) }
}

pub(crate) fn sum(items: &[Value]) -> Result<Value> {
    items.iter().try_fold(Number::Int(0), |sum, item| Operator::Add.apply(sum, Number::of(item)?))?.into_value()
}

fn divide(dividend: Fraction, divisor: Fraction) -> Result<Fraction> {
    if divisor.is_zero() {
        return Err(Error::invalid("division by zero"));
    }
    dividend.checked_div(&divisor).ok_or_else(too_many_digits)
}

/// The decimal places of a fraction in lowest terms, or `None` if they never end.
fn places_needed(denominator: i128) -> Option<u32> {
    let twos = denominator.trailing_zeros();
    let odd = denominator >> twos;
    let fives = odd.checked_ilog(5)?;
    (5_i128.pow(fives) == odd).then_some(twos.max(fives))
}

fn decimal(digits: i128, places: u32) -> Option<Decimal> {
    Decimal::try_from_i128_with_scale(digits, places).ok()
}

fn int(wide: Option<i128>) -> Result<Number> {
    wide.and_then(|wide| i64::try_from(wide).ok()).map(Number::Int).ok_or_else(overflow)
}

fn overflow() -> Error {
    Error::invalid("overflow: the result does not fit in a 64-bit integer")
}

fn too_many_digits() -> Error {
    Error::invalid("overflow: the result has more than 28 digits; round a part of it first")
}
