//! Inserts or upserts rows into a table, and tells duplicates from conflicts a set at a time.

use std::{
    collections::HashSet,
    hash::{BuildHasher, Hash, Hasher, RandomState},
};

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

/// For how many writes a key is searched after it last found a row.
const SEARCHES: u32 = 8;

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
    /// For each unique key, how many more writes search it first.
    searches: Vec<u32>,
    /// Whether a try at the current rows has failed.
    has_failed: bool,
    /// As when a file is loaded again. Every row is then compared at once, with no search by key before.
    mostly_rejects: bool,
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

    fn check_partitions(&self, unique: &[Text]) -> Result<()> {
        match &self.upsert {
            Some(key) if unique.is_empty() || !unique.iter().all(|column| key.contains(column)) => Err(Error::usage(
                "with `upsert` the last row of a key wins, and partitions commit in any order; it must have all columns \
                 of a query's `key`, unchanged",
            )),
            _ => Ok(()),
        }
    }

    fn database(&self) -> Option<&str> {
        self.database.as_deref()
    }

    async fn open(&self, task: &TaskContext, columns: &Columns) -> Result<Box<dyn Writer>> {
        let written = select_columns(self.columns.as_deref(), columns)?;
        let names: Vec<Text> = written.iter().map(|(name, _)| name.clone()).collect();
        let places = |wanted| Ok::<_, Error>(select_columns(wanted, &names)?.into_iter().map(|(_, at)| at).collect());
        let mut tx = task.shared.database(self.database()).await?.read().await?;
        let table = tx.table(&self.table, &written).await?;
        let target = Target {
            searches: vec![0; table.unique_keys().len()],
            has_failed: false,
            mostly_rejects: false,
            table,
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
        let rejected = self.1.write(&mut self.0, tx, rows).await?;
        self.0.has_failed = false;
        Ok(rejected)
    }
}

#[async_trait]
impl SetWrite for Target {
    async fn write_all(&mut self, tx: &mut Tx, rows: &[&[Value]], careful: bool) -> Result<Vec<(usize, Rejection)>> {
        let (mut left, mut rejected) = (Placed::with_capacity(rows.len()), Vec::new());
        for (at, row) in rows.iter().enumerate() {
            match self.table.check(row) {
                Ok(()) => left.push((at, row)),
                Err(error) => rejected.push((at, Rejection::new(SkipClass::Invalid, error.message()))),
            }
        }
        let keys = if careful && self.upsert.is_none() { self.table.unique_keys().to_vec() } else { Vec::new() };
        let mut suspects = self.take_suspects(tx, &mut left, &keys).await?;
        while !(left.is_empty() && suspects.is_empty()) {
            for key in &keys {
                self.reject_existing(tx, &mut suspects, key, &mut rejected).await?;
            }
            if !suspects.is_empty() {
                left.append(&mut suspects);
                left.sort_by_key(|(at, _)| *at);
            }
            let now = self.take_distinct(&mut left, &keys);
            tx.write_rows(&self.table, &now, self.upsert.as_deref()).await.inspect_err(|_| self.has_failed = true)?;
            // A row that shares a key with an earlier one waits a round, and then meets it in the table.
            suspects = std::mem::take(&mut left);
        }
        self.mostly_rejects = 2 * rejected.len() > rows.len();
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
    /// Takes the rows that the table may have. A search costs as much as the insert, so it leaves out the keys that
    /// have found nothing of late. If that was wrong, the insert fails, and the next try searches all.
    async fn take_suspects<'a>(
        &mut self,
        tx: &mut Tx,
        left: &mut Placed<'a>,
        keys: &[Vec<usize>],
    ) -> Result<Placed<'a>> {
        // One row alone has no next try.
        if self.mostly_rejects || left.len() == 1 {
            return Ok(std::mem::take(left));
        }
        let (rows, mut found): (Vec<_>, _) = (left.iter().map(|(_, row)| *row).collect(), vec![false; left.len()]);
        for (key, searches) in keys.iter().zip(&mut self.searches) {
            if self.has_failed || *searches > 0 {
                let existing = tx.existing_rows(&self.table, &rows, key, &[]).await?;
                *searches = if existing.is_empty() { searches.saturating_sub(1) } else { SEARCHES };
                existing.into_iter().for_each(|(at, _)| found[at] = true);
            }
        }
        let mut found = found.into_iter();
        Ok(left.extract_if(.., |_| found.next() == Some(true)).collect())
    }

    /// Moves the rows whose `key` the table has from `left` to `rejected`.
    async fn reject_existing(
        &self,
        tx: &mut Tx,
        left: &mut Placed<'_>,
        key: &[usize],
        rejected: &mut Vec<(usize, Rejection)>,
    ) -> Result<()> {
        let rows: Vec<_> = left.iter().map(|(_, row)| *row).collect();
        let mut verdicts = vec![None; rows.len()];
        for (at, differs) in tx.existing_rows(&self.table, &rows, key, &self.compare).await? {
            verdicts[at] = Some(differs);
        }
        for ((at, row), verdict) in std::mem::take(left).into_iter().zip(verdicts) {
            let Some(differs) = verdict else {
                left.push((at, row));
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
        // Equal hashes of unequal keys only make a row wait.
        let hashing = RandomState::new();
        let mut seen: Vec<_> = keys.iter().map(|_| HashSet::with_capacity(left.len())).collect();
        let mut is_first = |row: &'a [Value]| {
            let mut is_first = true;
            for (key, seen) in keys.iter().zip(&mut seen) {
                let values = || key.iter().map(|column| self.table.value(row, *column));
                let mut hasher = hashing.build_hasher();
                values().for_each(|value| value.hash(&mut hasher));
                is_first &= values().any(Value::is_null) || seen.insert(hasher.finish());
            }
            is_first
        };
        left.extract_if(.., |(_, row)| is_first(row)).map(|(_, row)| row).collect()
    }
}
