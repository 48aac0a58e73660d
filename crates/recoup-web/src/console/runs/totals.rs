//! Control totals: read = written + skipped + filtered, in rows and in each amount.

use askama::{Template, filters::HtmlSafe};
use recoup::{Decimal, TaskReport};

use crate::console::{look, skips};

const MOST_BATCHES: usize = 50;

#[derive(Template)]
#[template(path = "parts/totals.html")]
pub(super) struct Totals<'a> {
    lines: Vec<Line<'a>>,
    /// Batches that only their own pages show.
    left_out: usize,
}

struct Line<'a> {
    task: &'a str,
    /// An amount's name. None for the rows.
    amount: Option<&'a str>,
    scale: Option<u32>,
    read: Decimal,
    written: Decimal,
    skipped: Decimal,
    filtered: Decimal,
    skips_address: String,
}

impl HtmlSafe for Totals<'_> {}

impl<'a> Totals<'a> {
    pub(super) fn of(run: &str, tasks: impl IntoIterator<Item = (&'a String, &'a TaskReport)>) -> Self {
        let mut batches = tasks.into_iter().filter_map(|(name, task)| Some((name, task, task.tally.as_ref()?)));
        let mut lines = Vec::new();
        for (name, task, tally) in batches.by_ref().take(MOST_BATCHES) {
            let line = |amount, [read, written, skipped, filtered]: [Decimal; 4]| Line {
                task: name,
                scale: None,
                amount,
                read,
                written,
                skipped,
                filtered,
                skips_address: skips::of_batch(run, name),
            };
            lines.push(line(
                None,
                [tally.read, tally.written, tally.skipped.values().sum(), tally.filtered].map(Decimal::from),
            ));
            for (amount, total) in &tally.totals {
                let sums = [total.read, total.written, total.skipped, total.filtered];
                lines.push(Line { scale: task.scales.get(amount).copied(), ..line(Some(amount), sums) });
            }
        }
        Self { lines, left_out: batches.count() }
    }
}
