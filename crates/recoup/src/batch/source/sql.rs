//! Rows from a query, in the order of a unique key.

use std::collections::VecDeque;

use async_trait::async_trait;
use recoup_store::{Cursor, Database, Statement, to_json};
use serde::{Deserialize, Serialize};

use super::{Divisible, Reader, Source};
use crate::{
    Error, Result, Sql, TaskContext, Text, Value,
    batch::{Chunk, Columns, Names, Record},
    define::Values,
};

/// One streaming read of a query. It resumes after its last committed key, so the batch may change what it selects.
#[derive(Debug, Clone)]
pub struct SqlSource {
    /// One query.
    pub sql: Sql,
    /// Columns of the query that are never null, and together differ on every row.
    pub key: Vec<Text>,
}

#[derive(Default, Serialize, Deserialize)]
struct Position {
    rows: u64,
    key: Option<Vec<Value>>,
}

/// A range of keys. The first and the last are open, so that no key lies outside all.
#[derive(Default, Serialize, Deserialize)]
struct Slice {
    after: Position,
    through: Option<Vec<Value>>,
}

struct SqlReader {
    cursor: Cursor,
    ahead: VecDeque<Vec<Value>>,
    ended: bool,
    rows: u64,
}

impl SqlSource {
    /// Reads `query` in the order of `key`.
    ///
    /// # Errors
    /// As [`Sql::parse`].
    pub fn new(query: &str, key: &[&str]) -> Result<Self> {
        Ok(Self { sql: Sql::parse(query)?, key: key.iter().map(|column| (*column).into()).collect() })
    }

    async fn query<'a>(&'a self, task: &'a TaskContext) -> Result<(&'a Database, &'a Statement, Vec<Value>)> {
        let database = task.shared.database(self.sql.database.as_deref()).await?;
        let query = self.sql.statements(database.syntax())?.first().ok_or_else(|| Error::usage("there is no query"))?;
        Ok((database, query, self.sql.arguments(query, Values::new(&task.vars))?))
    }
}

#[async_trait]
impl Source for SqlSource {
    fn check(&self, names: &Names<'_>) -> Result<()> {
        self.sql.check(names)?;
        if self.sql.statements(names.syntax(self.sql.database.as_deref()))?.len() > 1 {
            return Err(Error::usage("a batch reads one query").under("sql"));
        }
        if self.key.is_empty() {
            return Err(
                Error::usage("name the columns that make each row unique, so that the read can resume").under("key")
            );
        }
        Ok(())
    }

    fn meaning(&self) -> String {
        to_json(&(&self.sql, &self.key))
    }

    async fn open(&self, task: &TaskContext, position: Option<&str>) -> Result<Box<dyn Reader>> {
        self.open_slice(task, &to_json(&Slice::default()), position).await
    }

    fn divisible(&self) -> Option<&dyn Divisible> {
        Some(self)
    }
}

#[async_trait]
impl Divisible for SqlSource {
    async fn divide(&self, task: &TaskContext, parts: usize, _chunk: usize) -> Result<Vec<String>> {
        let (database, query, arguments) = self.query(task).await?;
        let (mut slices, mut after) = (Vec::new(), Position::default());
        for (rows, key) in Cursor::bounds(database, query, arguments, &self.key, parts).await? {
            slices.push(to_json(&Slice { after, through: Some(key.clone()) }));
            after = Position { rows, key: Some(key) };
        }
        slices.push(to_json(&Slice { after, through: None }));
        Ok(slices)
    }

    async fn open_slice(&self, task: &TaskContext, slice: &str, position: Option<&str>) -> Result<Box<dyn Reader>> {
        let Slice { after, through } = serde_json::from_str(slice).map_err(Error::failed)?;
        let Position { rows, key } = position.map_or(Ok(after), serde_json::from_str).map_err(Error::failed)?;
        let (database, query, arguments) = self.query(task).await?;
        let cursor = Cursor::open_range(database, query, arguments, &self.key, (key, through)).await?;
        Ok(Box::new(SqlReader { cursor, ahead: VecDeque::new(), ended: false, rows }))
    }

    async fn settings(&self, task: &TaskContext) -> Result<String> {
        task.shared.whereabouts(self.sql.database.as_deref()).await
    }

    fn unique_key(&self) -> &[Text] {
        &self.key
    }
}

impl SqlReader {
    fn key<'a>(&'a self, row: &'a [Value]) -> impl Iterator<Item = &'a Value> {
        self.cursor.key().iter().map(|at| &row[*at])
    }

    /// Checks a row against the next one, before either is committed: a resume would pass over the second.
    fn check_key(&self, row: &[Value]) -> Result<()> {
        let fault = if self.key(row).any(Value::is_null) {
            "has an empty part"
        } else if self.ahead.front().is_some_and(|next| self.key(row).eq(self.key(next))) {
            "is on more than one row"
        } else {
            return Ok(());
        };
        let parts = self.cursor.key().iter().map(|at| (self.cursor.columns()[*at].clone(), row[*at].clone()));
        Err(Error::failed(format!("the query's key {} {fault}; `key` must tell every row apart", Value::map(parts))))
    }
}

#[async_trait]
impl Reader for SqlReader {
    fn columns(&self) -> Columns {
        self.cursor.columns().clone()
    }

    async fn next_chunk(&mut self, rows: usize) -> Result<Option<Chunk>> {
        while self.ahead.len() <= rows && !self.ended {
            let page = self.cursor.next_page().await?;
            self.ended = page.is_empty();
            self.ahead.extend(page);
        }
        let mut records = Vec::with_capacity(rows.min(self.ahead.len()));
        while let Some(values) = self.ahead.pop_front_if(|_| records.len() < rows) {
            self.check_key(&values)?;
            self.rows += 1;
            records.push(Record { line: self.rows, values, ..Record::default() });
        }
        let Some(last) = records.last() else { return Ok(None) };
        let position = to_json(&Position { rows: self.rows, key: Some(self.key(&last.values).cloned().collect()) });
        Ok(Some(Chunk { origin: "query".to_owned(), columns: self.columns(), records, position, ..Chunk::default() }))
    }
}
