//! The books of a batch: read = written + skipped + filtered, in rows and in each declared amount.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::{
    Decimal, Error, Result, Text,
    skip::{SkipClass, SkipCounts},
};

/// Where a row ended up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// Written, sent or emitted.
    Written,
    /// Left out by `where`.
    Filtered,
    /// Left out under a skip limit.
    Skipped(SkipClass),
}

/// Counts and sums of the rows committed so far.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Tally {
    /// Rows read.
    pub read: u64,
    /// Rows written, sent or emitted.
    pub written: u64,
    /// Rows left out by `where`.
    pub filtered: u64,
    /// Rows skipped, by class.
    #[cfg_attr(feature = "openapi", schema(value_type = std::collections::BTreeMap<SkipClass, u64>))]
    pub skipped: SkipCounts,
    /// The same for each declared amount.
    #[cfg_attr(feature = "openapi", schema(value_type = IndexMap<String, Total>))]
    pub totals: IndexMap<Text, Total>,
}

/// One amount, summed by where its rows ended up. An amount that could not be read counts as zero.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Total {
    /// Over all rows.
    pub read: Decimal,
    /// Over the written rows.
    pub written: Decimal,
    /// Over the skipped rows.
    pub skipped: Decimal,
    /// Over the filtered rows.
    pub filtered: Decimal,
}

impl Tally {
    /// Empty books with these amounts.
    pub fn new(amounts: &[Text]) -> Self {
        Self {
            read: 0,
            written: 0,
            filtered: 0,
            skipped: SkipClass::ALL.iter().map(|class| (*class, 0)).collect(),
            totals: amounts.iter().map(|name| (name.clone(), Total::default())).collect(),
        }
    }

    /// Enters one row, with its amounts in the order of [`Tally::totals`].
    ///
    /// # Errors
    /// If a sum would lose digits.
    pub fn enter(&mut self, fate: Fate, amounts: impl IntoIterator<Item = Decimal>) -> Result<()> {
        self.read += 1;
        match fate {
            Fate::Written => self.written += 1,
            Fate::Filtered => self.filtered += 1,
            Fate::Skipped(class) => *self.skipped.entry(class).or_default() += 1,
        }
        for ((name, total), amount) in self.totals.iter_mut().zip(amounts) {
            let column = match fate {
                Fate::Written => &mut total.written,
                Fate::Filtered => &mut total.filtered,
                Fate::Skipped(_) => &mut total.skipped,
            };
            add_to(column, amount, name)?;
            add_to(&mut total.read, amount, name)?;
        }
        Ok(())
    }

    /// Enters all rows of other books with the same amounts.
    ///
    /// # Errors
    /// If a sum would lose digits.
    pub fn add(&mut self, other: &Self) -> Result<()> {
        self.read += other.read;
        self.written += other.written;
        self.filtered += other.filtered;
        other.skipped.iter().for_each(|(class, count)| *self.skipped.entry(*class).or_default() += count);
        for ((name, total), more) in self.totals.iter_mut().zip(other.totals.values()) {
            add_to(&mut total.read, more.read, name)?;
            add_to(&mut total.written, more.written, name)?;
            add_to(&mut total.skipped, more.skipped, name)?;
            add_to(&mut total.filtered, more.filtered, name)?;
        }
        Ok(())
    }
}

fn add_to(sum: &mut Decimal, amount: Decimal, name: &str) -> Result<()> {
    let too_long = || Error::failed(format!("the total of `{name}` needs more than 28 digits; round it in `set`"));
    *sum = exact_sum(*sum, amount).ok_or_else(too_long)?;
    Ok(())
}

/// `a + b`, unless that would be rounded.
pub fn exact_sum(a: Decimal, b: Decimal) -> Option<Decimal> {
    a.checked_add(b)
        .filter(|sum| a.is_zero() || b.is_zero() || sum.is_zero() || sum.scale() >= a.scale().max(b.scale()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_lands_in_one_column() {
        let mut tally = Tally::new(&["amount".into()]);
        for (fate, amount) in [(Fate::Written, 5), (Fate::Filtered, 7), (Fate::Skipped(SkipClass::Invalid), -1)] {
            tally.enter(fate, [amount.into()]).unwrap();
        }
        assert_eq!((tally.read, tally.written, tally.filtered, tally.skipped[&SkipClass::Invalid]), (3, 1, 1, 1));
        let expected = Total { read: 11.into(), written: 5.into(), skipped: (-1).into(), filtered: 7.into() };
        assert_eq!(tally.totals["amount"], expected);
    }

    #[test]
    fn a_sum_is_never_rounded() {
        let third = Decimal::ONE / Decimal::from(3);
        assert_eq!(exact_sum(1000.into(), third), None);
    }
}
