//! Reads one cell as its column's type, under the column's convention.

mod amount;
mod currency;
mod date;
mod text;

use jiff::tz::TimeZone;
use recoup_core::{Result, Value};

use self::{
    amount::{Amount, Number},
    date::Written,
};
pub(crate) use self::{
    currency::Currency,
    text::{excerpt, excerpt_if, heading_key, trim},
};
use crate::{
    Column, ColumnType, DateOrder, DecimalMark,
    format::{Cell, Form},
};

/// A value under each convention, in the order of [`DecimalMark::ALL`] or [`DateOrder::ALL`].
pub(crate) type Readings = [Option<Value>; 3];

// Only which readings exist, and whether they differ, is looked at.
const EITHER_MARK: Readings = [Some(Value::Int(0)), Some(Value::Int(1)), None];
const POINT_ONLY: Readings = [Some(Value::Int(0)), None, None];

/// Why a cell has no value.
#[derive(Debug)]
pub(crate) enum Fault {
    /// The cell is bad. The words follow its text.
    Invalid(String),
    /// The file cannot be read on.
    Fatal(String),
    /// The value depends on a convention that is still open.
    Unsettled,
}

impl From<&str> for Fault {
    fn from(cause: &str) -> Self {
        Self::Invalid(cause.to_owned())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Convention {
    Open,
    Declared(usize),
    /// Shown by the value on `line`, or 0 if no value needed one.
    Inferred {
        choice: usize,
        line: u64,
    },
}

/// A column, with what its values have shown.
pub(crate) struct Field {
    column: Column,
    zone: Option<TimeZone>,
    convention: Convention,
    /// It lasts from file to file, since their amounts are added together.
    currency: Option<Currency>,
}

impl Field {
    pub(crate) fn new(column: &Column) -> Result<Self> {
        let currency = column.unit.as_deref().and_then(Currency::find);
        let mut field = Self { column: column.clone(), zone: column.zone()?, convention: Convention::Open, currency };
        field.start_file();
        Ok(field)
    }

    pub(crate) fn name(&self) -> &str {
        &self.column.name
    }

    pub(crate) fn may_quote(&self) -> bool {
        !self.column.sensitive
    }

    pub(crate) fn kind(&self) -> ColumnType {
        self.column.kind
    }

    /// The sign or code that its amounts have had.
    pub(crate) fn currency(&self) -> Option<&'static str> {
        self.currency.map(|currency| currency.name)
    }

    /// Forgets the convention that the last file showed.
    pub(crate) fn start_file(&mut self) {
        let column = &self.column;
        let declared = column.decimal_mark.map(|mark| mark as usize).or(column.date_order.map(|order| order as usize));
        let needs_none = !(column.kind.is_number() || column.kind.is_time()) || column.format.is_some();
        self.convention = declared.or(needs_none.then_some(0)).map_or(Convention::Open, Convention::Declared);
    }

    pub(crate) fn is_open(&self) -> bool {
        self.convention == Convention::Open
    }

    pub(crate) fn infer(&mut self, choice: usize, line: u64) {
        self.convention = Convention::Inferred { choice, line };
    }

    /// Lets a field of the trailer take the convention of the column that it stands under.
    pub(crate) fn follow(&mut self, above: &Self) {
        let same =
            self.kind() == above.kind() && heading_key(self.column.heading()) == heading_key(above.column.heading());
        if same && self.is_open() && !matches!(above.convention, Convention::Inferred { line: 0, .. }) {
            self.convention = above.convention;
        }
    }

    #[inline]
    pub(crate) fn read(&mut self, cell: Cell<'_>) -> Result<Value, Fault> {
        match (cell.form, self.column.kind) {
            (Form::Broken(cause), _) => Err(cause.into()),
            _ if cell.text.is_empty() => Ok(Value::Null),
            (Form::Written, _) if text::is_shortened(cell.text) => Err(text::SHORTENED.into()),
            (_, ColumnType::Text) => text::read(cell.text),
            (_, ColumnType::Bool) => text::read_bool(cell.text),
            (_, ColumnType::Date | ColumnType::Timestamp) => self.read_time(cell),
            (_, kind) => match Number::bare(cell.text).filter(|number| self.takes_bare(*number)) {
                Some(number) => number.value(kind),
                None => self.read_number(cell),
            },
        }
    }

    /// What `cell` says about the column's convention. `None` if it says nothing.
    pub(crate) fn readings(&self, cell: Cell<'_>) -> Option<Readings> {
        if cell.form != Form::Written && !(cell.form == Form::Typed && self.kind().is_time()) {
            return None;
        }
        if self.kind().is_time() {
            let written = Written::parse(cell.text).filter(Written::needs_order)?;
            return Some([0, 1, 2].map(|choice| written.date(DateOrder::ALL[choice]).map(Value::Date)));
        }
        let amount = Amount::parse(cell.text, self.column.unit.as_deref()).ok()?;
        if !amount.has_mark() {
            // As written, or with implied decimals? Any value with a mark settles that.
            return self.may_imply_decimals().then_some(EITHER_MARK);
        }
        let [point, comma] = [DecimalMark::Point, DecimalMark::Comma].map(|mark| amount.number(mark));
        Some(match (point, comma) {
            // Nobody writes a whole number with three decimals after a comma.
            (Some(_), Some(_)) if self.kind().places() == Some(0) && amount.has(DecimalMark::Comma) => POINT_ONLY,
            // That 1.234 is too fine for its column does not make it 1234.
            (Some(_), Some(_)) => EITHER_MARK,
            _ => [point, comma, None].map(|number| number?.value(self.kind()).ok()),
        })
    }

    /// The setting that would settle `value`.
    pub(crate) fn remedy(&self, value: &str, possible: [bool; 3]) -> String {
        let choices: Vec<_> = if self.kind().is_time() {
            let orders = DateOrder::ALL.iter().zip(possible).filter(|(_, possible)| *possible);
            orders.map(|(order, _)| format!("`date_order: {order}`")).collect()
        } else if value.contains(['.', ',']) || !self.may_imply_decimals() {
            DecimalMark::ALL.iter().map(|mark| format!("`decimal_mark: {mark}`")).collect()
        } else {
            let places = self.kind().places().unwrap_or(2);
            vec![format!("`implied_decimals: {places}`"), "`implied_decimals: 0`".to_owned()]
        };
        format!("set {} on the column", choices.join(" or "))
    }

    /// Names the column, the value and the cause.
    pub(crate) fn describe(&self, cell: Cell<'_>, fault: &Fault) -> String {
        let cause = match fault {
            Fault::Invalid(cause) | Fault::Fatal(cause) => cause,
            Fault::Unsettled => "can be read in more than one way",
        };
        match cell.text {
            "" => format!("column `{}` {cause}", self.name()),
            // What follows a colon may quote a part of the value.
            _ if self.column.sensitive => {
                format!("column `{}` {}", self.name(), cause.split(": `").next().unwrap_or_default())
            }
            text => format!("column `{}`: `{}` {cause}", self.name(), excerpt(text)),
        }
    }

    /// Banks write 123.45 as `0012345`, so bare digits in a fixed-width amount do not speak for themselves.
    fn may_imply_decimals(&self) -> bool {
        self.column.width.is_some() && self.column.implied_decimals.is_none() && self.kind().places() != Some(0)
    }

    fn choice(&self) -> Result<usize, Fault> {
        match self.convention {
            Convention::Open => Err(Fault::Unsettled),
            Convention::Declared(choice) | Convention::Inferred { choice, .. } => Ok(choice),
        }
    }

    fn contradiction(&self, setting: &str, choice: impl std::fmt::Display) -> Fault {
        Fault::Invalid(match self.convention {
            Convention::Inferred { line: line @ 1.., .. } => {
                format!("does not fit `{setting}: {choice}`, which the value on line {line} shows")
            }
            _ => format!("does not fit `{setting}: {choice}`"),
        })
    }

    /// Whether [`Field::read_number`] would find nothing to add to or doubt in a bare number.
    fn takes_bare(&self, number: Number) -> bool {
        let under_point = matches!(self.convention, Convention::Declared(0) | Convention::Inferred { choice: 0, .. });
        self.column.width.is_none()
            && self.column.implied_decimals.is_none()
            && (!number.has_fraction() || under_point && self.kind().places() != Some(0))
    }

    fn read_number(&mut self, cell: Cell<'_>) -> Result<Value, Fault> {
        let amount = Amount::parse(cell.text, self.column.unit.as_deref())?;
        let number = if !amount.has_mark() {
            if self.may_imply_decimals() {
                self.choice()?;
            }
            amount.number(DecimalMark::Point).map(|number| number.shifted(self.column.implied_decimals.unwrap_or(0)))
        } else if self.column.implied_decimals > Some(0) {
            return Err("has a point or comma, though `implied_decimals` is set".into());
        } else if cell.form == Form::Typed {
            amount.number(DecimalMark::Point)
        } else {
            self.marked_number(&amount)?
        };
        let number = number.ok_or(amount::NOT_A_NUMBER)?;
        if let Some(currency) = amount.currency {
            self.check_currency(currency)?;
        }
        number.value(self.kind())
    }

    fn marked_number(&self, amount: &Amount<'_>) -> Result<Option<Number>, Fault> {
        let choice = self.choice()?;
        let (mark, other) = (DecimalMark::ALL[choice], DecimalMark::ALL[1 - choice]);
        let Some(number) = amount.number(mark) else {
            if matches!(self.convention, Convention::Inferred { line: 0, .. }) {
                return Ok(amount.number(other));
            }
            return amount.number(other).map_or(Ok(None), |_| Err(self.contradiction("decimal_mark", mark)));
        };
        // One mistyped `12,50` or `12.000` must not turn thousands into units.
        let unlikely =
            self.kind().places().is_some_and(|places| places == 0 || places < 3 && mark == DecimalMark::Comma);
        let inferred = matches!(self.convention, Convention::Inferred { .. });
        if inferred && unlikely && amount.has(mark) && amount.number(other).is_some() {
            let cause =
                format!("has three decimals, or else thousands; if they are decimals, set `decimal_mark: {mark}`");
            return Err(Fault::Invalid(cause));
        }
        Ok(Some(number))
    }

    fn check_currency(&mut self, found: Currency) -> Result<(), Fault> {
        let declared = self.column.unit.as_deref();
        self.currency = match self.currency {
            None if declared.is_none() => Some(found),
            known => Some(known.and_then(|known| known.agree(found)).ok_or_else(|| {
                let column = known.map_or(declared.unwrap_or_default(), |known| known.name);
                Fault::Fatal(format!("is in {}, but the column is in {column}: currencies cannot be mixed", found.name))
            })?),
        };
        Ok(())
    }

    fn read_time(&self, cell: Cell<'_>) -> Result<Value, Fault> {
        let by_format = self.column.format.as_deref().map(|format| date::by_format(cell.text, format));
        let moment = match by_format {
            Some(Ok(moment)) => moment,
            // A sheet's own dates are in ISO form, whatever the text around them is in.
            Some(Err(fault)) if cell.form == Form::Written || !cell.text.contains('-') => return Err(fault),
            _ => {
                let written = Written::parse(cell.text).ok_or(date::NOT_A_DATE)?;
                let order = DateOrder::ALL[if written.needs_order() { self.choice()? } else { 0 }];
                let Some(date) = written.date(order) else {
                    let fits_another = DateOrder::ALL.iter().any(|order| written.date(*order).is_some());
                    return Err(if fits_another {
                        self.contradiction("date_order", order)
                    } else {
                        date::NOT_A_DATE.into()
                    });
                };
                written.on(date)
            }
        };
        match self.kind() {
            ColumnType::Date => Ok(Value::Date(moment.civil.date())),
            _ => moment.instant(self.zone.as_ref()).map(Value::Timestamp),
        }
    }
}
