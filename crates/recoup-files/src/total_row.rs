//! Notices the totals that people add below their rows, which would pay everything a second time.

use recoup_core::Value;

use crate::{Column, ColumnType, format::RawRow};

const LABELS: &str = "total|totals|grand total|subtotal|sub-total|sub total|total amount|sum|summe|gesamt|gesamtsumme|\
    totaal|totale|totalt|total général|suma|\
    합계|합 계|총계|총 계|소계|소 계|총합|총합계|총 합계|총액|계|合計|合计|総計|总计|小計|小计";
const LONGEST_LABEL: usize = 16;

pub(crate) struct TotalWatch {
    labels: Vec<&'static str>,
    kinds: Vec<ColumnType>,
    /// For each column of numbers, the sum of the rows so far.
    sums: Vec<Value>,
    rows: u64,
}

impl TotalWatch {
    pub(crate) fn new(columns: &[Column]) -> Self {
        let kinds = columns.iter().map(|column| column.kind).collect();
        Self { labels: LABELS.split('|').collect(), kinds, sums: vec![Value::Null; columns.len()], rows: 0 }
    }

    /// Judges each row in turn.
    pub(crate) fn is_total(&mut self, row: &RawRow, values: &[Value]) -> bool {
        let total = self.is_labelled(row, values) || self.repeats_sum(values) && self.is_nobodys(row, values);
        if !total {
            self.rows += 1;
            for (sum, value) in self.sums.iter_mut().zip(values) {
                match (sum, value) {
                    (Value::Int(sum), Value::Int(number)) => *sum = sum.saturating_add(*number),
                    (Value::Decimal(sum), Value::Decimal(number)) => *sum = sum.saturating_add(*number),
                    (sum, Value::Int(_) | Value::Decimal(_)) => *sum = value.clone(),
                    _ => {}
                }
            }
        }
        total
    }

    /// Whether a row's numbers alone leave it open that it is a total.
    pub(crate) fn suspects(&self, row: &RawRow, numbers: &[Value]) -> bool {
        self.is_label(row.first_filled()) || self.repeats_sum(numbers)
    }

    fn is_label(&self, text: &str) -> bool {
        let text = text.trim_end_matches([':', ' ']);
        text.len() <= LONGEST_LABEL
            && !text.ends_with(|c: char| c.is_ascii_digit())
            && self.labels.iter().any(|label| label.eq_ignore_ascii_case(text))
    }

    fn repeats_sum(&self, values: &[Value]) -> bool {
        let repeats = |pair| match pair {
            (&Value::Int(sum), &Value::Int(number)) => sum == number && sum != 0,
            (Value::Decimal(sum), Value::Decimal(number)) => sum == number && !sum.is_zero(),
            _ => false,
        };
        self.rows >= 2 && self.sums.iter().zip(values).any(repeats)
    }

    /// A whole row with its own date is a payment to somebody called Total.
    fn is_labelled(&self, row: &RawRow, values: &[Value]) -> bool {
        self.is_label(row.first_filled())
            && (values.iter().any(Value::is_null) || !self.kinds.iter().any(|kind| kind.is_time()))
    }

    /// Whether the row speaks of a total, or has nothing but sums and gaps.
    fn is_nobodys(&self, row: &RawRow, values: &[Value]) -> bool {
        let is_gap = |index| row.value(index).text.is_empty();
        let only_sums = (0..values.len())
            .all(|index| is_gap(index) || !values[index].is_null() && values[index] == self.sums[index]);
        // Integers are often numbered rows, and row 3 comes after 1 and 2.
        let has_amount = (0..values.len()).any(|index| !is_gap(index) && self.kinds[index] != ColumnType::Integer);
        let unnamed = row.texts().next() == Some("") || has_amount && (0..values.len()).any(is_gap);
        only_sums && unnamed || row.texts().flat_map(str::split_whitespace).any(|word| self.is_label(word))
    }
}
