//! Rows that the program has in memory.

use std::sync::Arc;

use async_trait::async_trait;
use recoup_store::to_json;

use super::{Reader, Source};
use crate::{
    Error, Result, TaskContext, Value,
    batch::{Chunk, Columns, Record},
};

/// Rows in memory. A batch that has begun does not go on with other rows.
///
/// ```
/// use recoup::batch::Rows;
///
/// let rows = Rows::new(["payee", "amount"], [["Acme".into(), 1200.into()], ["Birch".into(), 30.into()]]);
/// ```
#[derive(Debug, Clone)]
pub struct Rows {
    columns: Columns,
    rows: Arc<[Vec<Value>]>,
}

struct RowsReader {
    source: Rows,
    read: usize,
}

impl Rows {
    /// These rows, each with a value for each column.
    pub fn new<const N: usize>(columns: [&str; N], rows: impl IntoIterator<Item = [Value; N]>) -> Self {
        Self { columns: columns.map(Into::into).into(), rows: rows.into_iter().map(Vec::from).collect() }
    }
}

#[async_trait]
impl Source for Rows {
    fn meaning(&self) -> String {
        to_json(&(&self.columns, &self.rows))
    }

    fn columns(&self) -> Option<Columns> {
        Some(self.columns.clone())
    }

    async fn open(&self, _task: &TaskContext, position: Option<&str>) -> Result<Box<dyn Reader>> {
        let read = position.map_or(Ok(0), str::parse).map_err(|_| Error::failed("the stored position is not a row"))?;
        Ok(Box::new(RowsReader { source: self.clone(), read }))
    }
}

#[async_trait]
impl Reader for RowsReader {
    fn columns(&self) -> Columns {
        self.source.columns.clone()
    }

    async fn next_chunk(&mut self, rows: usize) -> Result<Option<Chunk>> {
        let next = self.source.rows.iter().skip(self.read).take(rows).zip(self.read as u64 + 1..);
        let records: Vec<_> =
            next.map(|(values, line)| Record { line, values: values.clone(), ..Record::default() }).collect();
        self.read += records.len();
        let (origin, columns, position) = ("rows".to_owned(), self.columns(), self.read.to_string());
        Ok((!records.is_empty()).then(|| Chunk { origin, columns, records, position, ..Chunk::default() }))
    }
}
