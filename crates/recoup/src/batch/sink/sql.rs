//! Runs a user's statements for each row.

use std::sync::Arc;

use async_trait::async_trait;

use super::{
    Sink, Writer,
    isolate::{Isolator, SetWrite},
};
use crate::{
    Map, Result, Row, Sql, TaskContext, Text, Value,
    batch::{Columns, Names, Rejection, Tx},
    define::Values,
};

struct Statements {
    sql: Sql,
    vars: Arc<Map>,
    columns: Columns,
}

/// A repeated unique key is always a `conflict` here, since nothing says which values to compare.
#[async_trait]
impl Sink for Sql {
    fn check(&self, names: &Names<'_>) -> Result<()> {
        Sql::check(self, names)?;
        self.check_transactional(names)
    }

    fn meaning(&self) -> String {
        recoup_store::to_json(self)
    }

    fn check_partitions(&self, _: &[Text]) -> Result<()> {
        Ok(())
    }

    fn database(&self) -> Option<&str> {
        self.database.as_deref()
    }

    async fn open(&self, task: &TaskContext, columns: &Columns) -> Result<Box<dyn Writer>> {
        let statements = Statements { sql: self.clone(), vars: Arc::clone(&task.vars), columns: columns.clone() };
        Ok(Box::new((statements, Isolator::default())))
    }
}

#[async_trait]
impl Writer for (Statements, Isolator) {
    async fn write(&mut self, tx: &mut Tx, rows: &[&[Value]], _: &mut String) -> Result<Vec<(usize, Rejection)>> {
        self.1.write(&mut self.0, tx, rows).await
    }
}

#[async_trait]
impl SetWrite for Statements {
    async fn write_all(&mut self, tx: &mut Tx, rows: &[&[Value]], _careful: bool) -> Result<Vec<(usize, Rejection)>> {
        let rows: Vec<_> =
            rows.iter().map(|values| Values::of_row(&self.vars, Row { columns: &self.columns, values })).collect();
        self.sql.run(tx, &rows).await?;
        tx.check_deferred().await.map(|()| Vec::new())
    }
}
