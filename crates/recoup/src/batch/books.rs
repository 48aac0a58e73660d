//! Enters a chunk's rows in the batch's books, holds skips to their limits, and checks the control totals.

use recoup_store::{NewItem, Skip};

use super::{
    Batch, Record, Rejection, SkipClass, Tally,
    journal::Records,
    prepare::{Prepared, RowPlan, amount},
};
use crate::{Decimal, Error, Map, Result, Row, TaskContext, Template, Value, counted, grouped};

/// The rows of one transaction, before they are posted to the batch's books. They are numbered from 1.
pub(super) struct Entries {
    tally: Tally,
    pub records: Records,
    /// For each skip, what the policy must allow, if anything.
    limited: Vec<Option<Rejection>>,
}

impl Entries {
    pub(super) fn new(batch: &Batch) -> Self {
        Self { tally: Tally::new(&batch.totals), records: Records::default(), limited: Vec::new() }
    }

    /// Adds the rows to `books`, and gives what the store must keep. The first skip past a limit is an error.
    pub(super) fn post(self, batch: &Batch, books: &mut Tally) -> Result<Records> {
        let (Self { tally, mut records, limited }, mut skipped) = (self, books.skipped.clone());
        for (skip, rejection) in records.skips.iter_mut().zip(limited) {
            if let Some(Err(limit)) = rejection.map(|rejection| batch.skip.allow(&rejection, &skipped)) {
                let Skip { file, line, class, cause, .. } = skip;
                return Err(Error::failed(format!("{}: {class}: {cause} ({limit})", place(file, *line))));
            }
            *skipped.entry(skip.class).or_default() += 1;
            skip.row += books.read;
        }
        records.items.iter_mut().for_each(|item| item.number += books.read);
        books.add(&tally)?;
        Ok(Records { tally: Some(tally), ..records })
    }
}

impl Prepared {
    /// The rows that the sink is to write, and their places in the chunk.
    pub(super) fn writable(&self) -> impl Iterator<Item = (usize, &[Value])> {
        let rows = self.chunk.records.iter().map(|record| &record.values[..]).enumerate();
        rows.filter(|(at, _)| matches!(self.plan(*at), RowPlan::Write(_)))
    }

    /// Enters every row, given those that the sink `rejected`.
    pub(super) fn enter(
        &self,
        task: &TaskContext,
        mut rejected: Vec<(usize, Rejection)>,
        Entries { tally, records, limited }: &mut Entries,
    ) -> Result<()> {
        rejected.sort_by_key(|(at, _)| *at);
        let mut rejected = rejected.into_iter().peekable();
        let width = tally.totals.len();
        for (at, record) in self.chunk.records.iter().enumerate() {
            let refused = rejected.next_if(|(place, _)| *place == at).map(|(_, rejection)| RowPlan::Reject(rejection));
            let number = tally.read + 1;
            if let Some(RowPlan::Reject(Rejection { class: SkipClass::Duplicate, .. })) = refused
                && self.owed.contains(&at)
            {
                records.items.extend(self.plan(at).item().map(|item| NewItem { number, ..item.clone() }));
            }
            let plan = refused.as_ref().unwrap_or_else(|| self.plan(at));
            match plan {
                RowPlan::Write(Some(effects)) => {
                    records.items.extend(effects.item.iter().map(|item| NewItem { number, ..item.clone() }));
                    records.events.extend_from_slice(&effects.events);
                }
                RowPlan::Reject(rejection) | RowPlan::Repeat(rejection) => {
                    limited.push(matches!(plan, RowPlan::Reject(_)).then(|| rejection.clone()));
                    records.skips.push(self.skip(task, number, record, rejection));
                }
                RowPlan::Write(None) | RowPlan::Filter => {}
            }
            tally.enter(plan.fate(), self.amounts[at * width..][..width].iter().copied())?;
        }
        Ok(())
    }

    /// Where its first row is.
    pub(super) fn place(&self) -> String {
        place(&self.chunk.origin, self.chunk.records.first().map_or(1, |record| record.line))
    }

    fn skip(&self, task: &TaskContext, row: u64, record: &Record, rejection: &Rejection) -> Skip {
        let fields = || Row { columns: &self.chunk.columns, values: &record.values }.to_map();
        let mask = task.mask(self.chunk.columns.iter().zip(&record.values));
        // The text of a line cannot be masked: it may hold a value in any spelling, or in a column that is not read.
        let masked = (!task.shared.checked.sensitive.is_empty()).then(|| Value::from(mask.map(&fields())).to_json());
        let as_json = || Value::from(fields()).to_json();
        let raw =
            self.chunk.raw.get(record.raw.clone()).filter(|raw| !raw.is_empty()).map_or_else(as_json, str::to_owned);
        let (run, task, file) = (task.run_id().to_owned(), task.task().to_owned(), self.chunk.origin.clone());
        Skip {
            run,
            task,
            row,
            file,
            line: record.line,
            class: rejection.class,
            cause: mask.text(&rejection.cause),
            raw,
            masked,
        }
    }
}

pub(super) fn place(origin: &str, line: u64) -> String {
    if origin == "query" { format!("row {line} of the query") } else { format!("{origin}, line {line}") }
}

/// Checks what was read against `expect`.
pub(super) fn check_expected(batch: &Batch, task: &TaskContext, tally: &Tally, trailer: Map) -> Result<()> {
    let trailer = Map::from([("trailer".into(), trailer.into())]);
    let check = |what: &str, template: &Template, read: Decimal| {
        let expected = template.render(task.scope().with(&trailer)).and_then(|value| amount(what, &value));
        match expected.map_err(|error| error.context("`expect`"))? {
            Some(expected) if expected == read => Ok(()),
            Some(expected) => Err(Error::failed(format!(
                "the control totals disagree: {what} is {}, but `expect` gives {} (a difference of {})",
                grouped(read),
                grouped(expected),
                grouped(read.saturating_sub(expected))
            ))),
            None => Err(Error::failed(format!("`expect` gives nothing to compare {what} with"))),
        }
    };
    batch.expect.count.iter().try_for_each(|count| check("the count of rows", count, tally.read.into()))?;
    let totals =
        tally.totals.iter().filter_map(|(name, total)| Some((name, batch.expect.totals.get(name)?, total.read)));
    totals.into_iter().try_for_each(|(name, template, read)| check(&format!("the total of `{name}`"), template, read))
}

/// Words for `alerts.log`, if rows other than duplicates were skipped.
pub(super) fn skip_notice(task: &TaskContext, tally: &Tally) -> Option<String> {
    let notable = tally.skipped.iter().filter(|(class, count)| **class != SkipClass::Duplicate && **count > 0);
    let classes: Vec<_> = notable.map(|(class, count)| counted(*count, &format!("{class} row"))).collect();
    let (run, name) = (task.run_id(), task.task());
    (!classes.is_empty())
        .then(|| format!("`{name}` of run {run} skipped {}. See `recoup skips {run}`.", classes.join(", ")))
}
