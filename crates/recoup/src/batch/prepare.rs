//! Works out all that can be known of a chunk's rows without a database. It runs ahead of the writing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use recoup_core::tally::Fate;
use recoup_store::{NewEvent, NewItem};

use super::{Batch, Chunk, Columns, Draft, Processor, Record, Rejection, SkipClass};
use crate::{
    Decimal, Error, ErrorKind, Result, Row, TaskContext, Text, Value, define::Values, dispatch::Terms, unknown_name,
};

pub(super) struct Preparer {
    batch: Batch,
    task: TaskContext,
    processors: Vec<Arc<dyn Processor>>,
    /// The source's columns, then those that processors add.
    pub columns: Columns,
    totals: Vec<usize>,
    terms: Option<Terms>,
}

/// A chunk whose records have all their columns.
pub(super) struct Prepared {
    pub chunk: Chunk,
    pub plans: Vec<RowPlan>,
    /// The plans that the rows' item keys have changed, by place.
    pub overruled: BTreeMap<usize, RowPlan>,
    /// The rows that this task wrote before it was cleared, and whose items it never released.
    pub owed: BTreeSet<usize>,
    /// Each record's declared amounts, record after record.
    pub amounts: Vec<Decimal>,
}

/// What is to become of one row.
pub(super) enum RowPlan {
    Write(Option<Box<Effects>>),
    Filter,
    Reject(Rejection),
    /// An earlier row has the same item. It is paid once, and that is no skip to be allowed.
    Repeat(Rejection),
}

/// What a written row causes.
pub(super) struct Effects {
    pub item: Option<NewItem>,
    pub events: Vec<NewEvent>,
}

impl Prepared {
    pub(super) fn plan(&self, at: usize) -> &RowPlan {
        self.overruled.get(&at).unwrap_or(&self.plans[at])
    }

    /// Roughly its bytes in memory, and on their way to the database.
    pub(super) fn size(&self) -> usize {
        let size_of_row = |(record, plan): (&Record, &RowPlan)| {
            let text: usize = record.values.iter().map(size_of_value).sum();
            let effects = if let RowPlan::Write(Some(effects)) = plan { effects.size() } else { 0 };
            size_of::<Record>() + size_of::<RowPlan>() + text + effects
        };
        self.chunk.raw.len() + self.chunk.records.iter().zip(&self.plans).map(size_of_row).sum::<usize>()
    }
}

fn size_of_value(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::Text(text) if text.is_heap_allocated() => 2 * text.len(),
            Value::List(values) => values.iter().map(size_of_value).sum(),
            Value::Map(map) => map.values().map(|value| 2 * size_of_value(value)).sum(),
            _ => 0,
        }
}

impl Effects {
    /// Each is copied into the transaction's records, and into the parameters and buffers of two statements.
    fn size(&self) -> usize {
        let items =
            self.item.iter().map(|item| size_of::<NewItem>() + item.key.len() + item.body.len() + item.row.len());
        8 * items.chain(self.events.iter().map(|event| size_of::<NewEvent>() + event.payload.len())).sum::<usize>()
    }
}

impl RowPlan {
    pub(super) fn fate(&self) -> Fate {
        match self {
            Self::Write(_) => Fate::Written,
            Self::Filter => Fate::Filtered,
            Self::Reject(rejection) | Self::Repeat(rejection) => Fate::Skipped(rejection.class),
        }
    }

    pub(super) fn item(&self) -> Option<&NewItem> {
        if let Self::Write(Some(effects)) = self { effects.item.as_ref() } else { None }
    }
}

impl Preparer {
    pub(super) fn new(batch: &Batch, task: &TaskContext, read: &[Text]) -> Result<Self> {
        let (processors, mut columns) = (batch.all_processors(), read.to_vec());
        if let Some(twice) = read.iter().enumerate().find_map(|(at, name)| read[..at].contains(name).then_some(name)) {
            return Err(Error::failed(format!("the source has two columns called `{twice}`")));
        }
        for added in processors.iter().flat_map(|processor| processor.adds()) {
            if !columns.contains(&added) {
                columns.push(added);
            }
        }
        let place = |name: &Text| {
            columns
                .iter()
                .position(|column| column == name)
                .ok_or_else(|| Error::failed(unknown_name("column", name, &columns)))
        };
        let totals = batch.totals.iter().map(place).collect::<Result<_>>()?;
        // A query's columns are known only now. A misspelt one must fail the task, and not make every row invalid.
        if batch.read.columns().is_none() {
            task.check_names(|names| batch.check_rows(names, Some(read.to_vec())))
                .map_err(|error| error.with_kind(ErrorKind::Failed))?;
        }
        let terms = batch.send.as_ref().map(|send| send.terms(batch, task.run_id(), (*task.vars).clone()));
        Ok(Self { batch: batch.clone(), task: task.clone(), processors, columns: columns.into(), totals, terms })
    }

    pub(super) fn prepare(&self, mut chunk: Chunk) -> Result<Prepared> {
        let mut amounts = Vec::with_capacity(chunk.records.len() * self.totals.len());
        let mut plans = Vec::with_capacity(chunk.records.len());
        for record in &mut chunk.records {
            let mut keep = self.process(record);
            record.values.resize(self.columns.len(), Value::Null);
            for at in &self.totals {
                let number = amount(&self.columns[*at], &record.values[*at]);
                amounts.push(number.as_ref().ok().copied().flatten().unwrap_or_default());
                keep = keep.and_then(|keep| if keep { number.map(|_| true) } else { Ok(false) });
            }
            plans.push(match keep.and_then(|keep| keep.then(|| self.effects(&record.values)).transpose()) {
                Ok(Some(effects)) => RowPlan::Write(effects),
                Ok(None) => RowPlan::Filter,
                Err(error) if error.kind() == ErrorKind::Invalid => {
                    RowPlan::Reject(Rejection::new(SkipClass::Invalid, error.to_string()))
                }
                Err(error) => {
                    let error = self.task.mask(self.columns.iter().zip(&record.values)).error(error);
                    return Err(error.context(super::books::place(&chunk.origin, record.line)));
                }
            });
        }
        chunk.columns = self.columns.clone();
        Ok(Prepared { chunk, plans, amounts, overruled: BTreeMap::new(), owed: BTreeSet::new() })
    }

    fn process(&self, record: &mut Record) -> Result<bool> {
        if let Some(cause) = record.invalid.take() {
            return Err(Error::invalid(cause));
        }
        let mut draft = Draft { vars: &self.task.vars, columns: &self.columns, values: &mut record.values };
        for processor in &self.processors {
            if !processor.process(&mut draft)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn effects(&self, values: &[Value]) -> Result<Option<Box<Effects>>> {
        if self.terms.is_none() && self.batch.emit.is_empty() {
            return Ok(None);
        }
        let values = Values::of_row(&self.task.vars, Row { columns: &self.columns, values });
        let item = self
            .batch
            .send
            .as_ref()
            .zip(self.terms.as_ref())
            .map(|(send, terms)| send.item(terms, values))
            .transpose()?;
        let events =
            self.batch.emit.iter().map(|emit| emit.render(values, self.task.run_id())).collect::<Result<_>>()?;
        Ok(Some(Box::new(Effects { item, events })))
    }
}

/// The money in a column. SQLite keeps exact decimals as text.
pub(super) fn amount(column: &str, value: &Value) -> Result<Option<Decimal>> {
    let number = value.as_decimal().or_else(|| Value::from_number(value.as_str()?)?.as_decimal());
    match number {
        None if !value.is_null() => {
            Err(Error::invalid(format!("`{column}` is summed, but `{value}` is no number; give it a `type`")))
        }
        number => Ok(number),
    }
}
