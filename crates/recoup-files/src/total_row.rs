//! Notices the totals that people add below their rows, which would pay everything a second time.

use recoup_core::{Decimal, Value};

use crate::{Column, ColumnType, format::RawRow};

const LABELS: &str = "total|totals|grand total|subtotal|sub-total|sub total|total amount|sum|summe|gesamt|gesamtsumme|\
    totaal|totale|totalt|total général|suma|합계|합 계|총계|총 계|소계|소 계|총합|총합계|총 합계|총액|계|合計|合计|総計|总计|小計|小计";
const LONGEST_LABEL: usize = 16;

pub(crate) struct TotalWatch {
    labels: Vec<&'static str>,
    kinds: Vec<ColumnType>,
    /// For each column of numbers, the sum of the rows so far.
    sums: Vec<Decimal>,
    rows: u64,
}

impl TotalWatch {
    pub(crate) fn new(columns: &[Column]) -> Self {
        let kinds = columns.iter().map(|column| column.kind).collect();
        Self { labels: LABELS.split('|').collect(), kinds, sums: vec![Decimal::ZERO; columns.len()], rows: 0 }
    }

    /// Judges each row in turn.
    pub(crate) fn is_total(&mut self, row: &RawRow, values: &[Value]) -> bool {
        let total = self.is_labelled(row, values) || self.repeats_sum(values) && self.is_nobodys(row, values);
        if !total {
            self.rows += 1;
            for (sum, value) in self.sums.iter_mut().zip(values) {
                if let Some(number) = value.as_decimal() {
                    *sum = sum.saturating_add(number);
                }
            }
        }
        total
    }

    fn is_label(&self, text: &str) -> bool {
        let text = text.trim_end_matches([':', ' ']);
        text.len() <= LONGEST_LABEL && self.labels.iter().any(|label| label.eq_ignore_ascii_case(text))
    }

    fn repeats_sum(&self, values: &[Value]) -> bool {
        self.rows >= 2
            && self.sums.iter().zip(values).any(|(sum, value)| !sum.is_zero() && value.as_decimal() == Some(*sum))
    }

    /// A whole row with its own date is a payment to somebody called Total.
    fn is_labelled(&self, row: &RawRow, values: &[Value]) -> bool {
        self.is_label(row.first_filled())
            && (values.iter().any(Value::is_null) || !self.kinds.iter().any(|kind| kind.is_time()))
    }

    /// Whether the row speaks of a total, or has nothing but sums and gaps.
    fn is_nobodys(&self, row: &RawRow, values: &[Value]) -> bool {
        let is_gap = |index| row.value(index).text.is_empty();
        let only_sums =
            (0..values.len()).all(|index| is_gap(index) || values[index].as_decimal() == Some(self.sums[index]));
        // Integers are often numbered rows, and row 3 comes after 1 and 2.
        let has_amount = (0..values.len()).any(|index| !is_gap(index) && self.kinds[index] != ColumnType::Integer);
        let unnamed = row.texts().next() == Some("") || has_amount && (0..values.len()).any(is_gap);
        only_sums && unnamed || row.texts().flat_map(str::split_whitespace).any(|word| self.is_label(word))
    }
}
