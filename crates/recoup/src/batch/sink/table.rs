//! Inserts or upserts rows into a table, and tells duplicates from conflicts a set at a time.

use std::collections::HashSet;

use async_trait::async_trait;
use recoup_store::{Table, to_json};

use super::{
    Sink, Writer,
    isolate::{Isolator, SetWrite},
    select_columns,
};
use crate::{
    Error, Result, TaskContext, Text, Value,
    batch::{Columns, Names, Rejection, SkipClass, Tx},
    define::Under,
};

/// A table whose columns have the names of the row's.
#[derive(Debug, Clone, Default)]
pub struct TableSink {
    /// The table's name.
    pub table: String,
    /// The database that has it. By default the store.
    pub database: Option<String>,
    /// The columns to write. By default all of the row's.
    pub columns: Option<Vec<Text>>,
    /// The columns that must be equal for a repeated key to be a `duplicate`. By default all written ones.
    pub compare: Option<Vec<Text>>,
    /// A unique key on which a row replaces the stored one.
    pub upsert: Option<Vec<Text>>,
}

struct Target {
    table: Table,
    width: usize,
    compare: Vec<usize>,
    upsert: Option<Vec<usize>>,
}

/// Rows with their places in the chunk.
type Placed<'a> = Vec<(usize, &'a [Value])>;

impl TableSink {
    /// Inserts all of the row's columns into `table`.
    pub fn new(table: &str) -> Self {
        Self { table: table.to_owned(), ..Self::default() }
    }
}

#[async_trait]
impl Sink for TableSink {
    fn check(&self, names: &Names<'_>) -> Result<()> {
        names.database(self.database.as_deref())?;
        for (setting, list) in [("columns", &self.columns), ("upsert", &self.upsert)] {
            if list.as_ref().is_some_and(Vec::is_empty) {
                return Err(Error::usage("name at least one column").under(setting));
            }
        }
        self.columns.iter().flatten().try_for_each(|column| names.column(column)).under("columns")?;
        let written = self.columns.clone().map_or_else(|| names.clone(), |columns| names.with_row(Some(columns)));
        self.compare.iter().flatten().try_for_each(|column| written.column(column)).under("compare")?;
        self.upsert.iter().flatten().try_for_each(|column| written.column(column)).under("upsert")
    }

    fn meaning(&self) -> String {
        to_json(&(&self.table, &self.database, &self.columns, &self.upsert))
    }

    fn database(&self) -> Option<&str> {
        self.database.as_deref()
    }

    async fn open(&self, task: &TaskContext, columns: &Columns) -> Result<Box<dyn Writer>> {
        let written = select_columns(self.columns.as_deref(), columns)?;
        let names: Vec<Text> = written.iter().map(|(name, _)| name.clone()).collect();
        let places = |wanted| Ok::<_, Error>(select_columns(wanted, &names)?.into_iter().map(|(_, at)| at).collect());
        let mut tx = task.shared.database(self.database()).await?.read().await?;
        let target = Target {
            table: tx.table(&self.table, &written).await?,
            width: written.len(),
            compare: places(self.compare.as_deref())?,
            upsert: self.upsert.as_deref().map(|key| places(Some(key))).transpose()?,
        };
        Ok(Box::new((target, Isolator::default())))
    }
}

#[async_trait]
impl Writer for (Target, Isolator) {
    async fn write(&mut self, tx: &mut Tx, rows: &[&[Value]], _: &mut String) -> Result<Vec<(usize, Rejection)>> {
        self.1.write(&self.0, tx, rows).await
    }
}

#[async_trait]
impl SetWrite for Target {
    async fn write_all(&self, tx: &mut Tx, rows: &[&[Value]], careful: bool) -> Result<Vec<(usize, Rejection)>> {
        let (mut left, mut rejected) = (Placed::with_capacity(rows.len()), Vec::new());
        for (at, row) in rows.iter().enumerate() {
            match self.table.check(row) {
                Ok(()) => left.push((at, row)),
                Err(error) => rejected.push((at, Rejection::new(SkipClass::Invalid, error.message()))),
            }
        }
        let keys = if careful && self.upsert.is_none() { self.table.unique_keys() } else { &[] };
        // A row that shares a key with an earlier one waits a round, and then meets it in the table.
        while !left.is_empty() {
            for key in keys {
                self.reject_existing(tx, &mut left, key, &mut rejected).await?;
            }
            let now = self.take_distinct(&mut left, keys);
            tx.write_rows(&self.table, &now, self.upsert.as_deref()).await?;
        }
        Ok(rejected)
    }

    /// A key may have appeared meanwhile, or lie in a partial or expression index. The same row anywhere is a duplicate.
    async fn explain(&self, tx: &mut Tx, row: &[Value], rejection: Rejection) -> Result<Rejection> {
        if rejection.class != SkipClass::Conflict || self.upsert.is_some() {
            return Ok(rejection);
        }
        let all: Vec<usize> = (0..self.width).collect();
        let filled = all.iter().copied().filter(|column| !self.table.value(row, *column).is_null()).collect::<Vec<_>>();
        let (mut left, mut rejected) = (vec![(0, row)], Vec::new());
        for key in self.table.unique_keys().iter().chain([&filled]).filter(|key| !key.is_empty()) {
            self.reject_existing(tx, &mut left, key, &mut rejected).await?;
        }
        Ok(rejected.pop().map_or(rejection, |(_, rejection)| rejection))
    }
}

impl Target {
    /// Moves the rows whose `key` the table has from `left` to `rejected`.
    async fn reject_existing(
        &self,
        tx: &mut Tx,
        left: &mut Placed<'_>,
        key: &[usize],
        rejected: &mut Vec<(usize, Rejection)>,
    ) -> Result<()> {
        // Keys alone first: in most chunks few rows exist, and only those need their other values sent.
        let rows: Vec<_> = left.iter().map(|(_, row)| *row).collect();
        let found: HashSet<_> =
            tx.existing_rows(&self.table, &rows, key, &[]).await?.into_iter().map(|(at, _)| left[at].0).collect();
        let existing: Placed<'_> = left.extract_if(.., |(at, _)| found.contains(at)).collect();
        let rows: Vec<_> = existing.iter().map(|(_, row)| *row).collect();
        let mut verdicts = vec![None; rows.len()];
        for (at, differs) in tx.existing_rows(&self.table, &rows, key, &self.compare).await? {
            verdicts[at] = Some(differs);
        }
        for ((at, row), verdict) in existing.into_iter().zip(verdicts) {
            let Some(differs) = verdict else {
                // It was deleted between the two looks.
                left.insert(left.partition_point(|(other, _)| *other < at), (at, row));
                continue;
            };
            let describe =
                |column: &usize| format!("{} = {}", self.table.column_name(*column), self.table.value(row, *column));
            let key = key.iter().map(describe).collect::<Vec<_>>().join(", ");
            rejected.push((
                at,
                match differs.map(|column| self.table.column_name(column)) {
                    None => Rejection::new(SkipClass::Duplicate, format!("{key} exists already")),
                    Some(column) => {
                        Rejection::new(SkipClass::Conflict, format!("{key} exists already, with another `{column}`"))
                    }
                },
            ));
        }
        Ok(())
    }

    /// Takes the rows that share none of `keys` with an earlier row of `left`.
    fn take_distinct<'a>(&self, left: &mut Placed<'a>, keys: &[Vec<usize>]) -> Vec<&'a [Value]> {
        let mut seen = HashSet::with_capacity(left.len() * keys.len());
        let mut is_first = |row: &'a [Value]| {
            let values = |key: &Vec<usize>| key.iter().map(|column| self.table.value(row, *column)).collect::<Vec<_>>();
            let filled =
                keys.iter().map(values).enumerate().filter(|(_, values)| !values.iter().any(|value| value.is_null()));
            filled.filter(|key| !seen.insert(key.clone())).count() == 0
        };
        left.extract_if(.., |(_, row)| is_first(row)).map(|(_, row)| row).collect()
    }
}
