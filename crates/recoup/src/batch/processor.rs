//! What happens to each row between reading and writing.

use std::sync::Arc;

use super::Batch;
use crate::{Error, Expression, Map, Result, Row, Scope, Template, Text, Value, unknown_name};

/// Changes, drops or rejects rows. It may see a row again after a crash, so it must have no outside effect.
pub trait Processor: Send + Sync + 'static {
    /// The columns that it sets, beyond those that the row has.
    fn adds(&self) -> Vec<Text> {
        Vec::new()
    }

    /// Gives `false` to filter the row.
    ///
    /// # Errors
    /// One of kind `Invalid` makes the row invalid. Any other fails the task.
    fn process(&self, row: &mut Draft<'_>) -> Result<bool>;
}

/// A row on its way through the processors.
pub struct Draft<'a> {
    pub(super) vars: &'a Map,
    pub(super) columns: &'a [Text],
    pub(super) values: &'a mut Vec<Value>,
}

impl Draft<'_> {
    /// The value of a column, if it has been read or set.
    pub fn get(&self, column: &str) -> Option<&Value> {
        Row { columns: self.columns, values: self.values }.get(column)
    }

    /// Sets a column that the row has, or that [`Processor::adds`] names.
    ///
    /// # Errors
    /// If there is no such column.
    pub fn set(&mut self, column: &str, value: impl Into<Value>) -> Result<()> {
        let at = self.columns.iter().position(|known| known == column);
        let at = at.ok_or_else(|| Error::failed(unknown_name("column", column, self.columns)))?;
        if self.values.len() <= at {
            self.values.reserve_exact(self.columns.len() - self.values.len());
            self.values.resize(at + 1, Value::Null);
        }
        self.values[at] = value.into();
        Ok(())
    }

    /// All that a template sees for this row.
    pub fn scope(&self) -> Scope<'_> {
        Scope::new(self.vars).with_row(Row { columns: self.columns, values: self.values })
    }
}

impl Batch {
    /// `where`, `set`, the user's own and `require`, in that order.
    pub(super) fn all_processors(&self) -> Vec<Arc<dyn Processor>> {
        let mut all: Vec<Arc<dyn Processor>> = Vec::new();
        all.extend(self.filter.iter().map(|filter| Arc::new(Where(filter.clone())) as _));
        all.extend(self.set.iter().map(|(column, value)| Arc::new(Set(column.clone(), value.clone())) as _));
        all.extend(self.processors.iter().cloned());
        all.extend(self.require.iter().map(|condition| Arc::new(Require(condition.clone())) as _));
        all
    }
}

struct Where(Expression);

impl Processor for Where {
    fn process(&self, row: &mut Draft<'_>) -> Result<bool> {
        self.0.test(row.scope())
    }
}

struct Set(Text, Template);

impl Processor for Set {
    fn adds(&self) -> Vec<Text> {
        vec![self.0.clone()]
    }

    fn process(&self, row: &mut Draft<'_>) -> Result<bool> {
        let value = self.1.render(row.scope()).map_err(|error| error.context(format!("`{}`", self.0)))?;
        row.set(&self.0, value).map(|()| true)
    }
}

struct Require(Expression);

impl Processor for Require {
    fn process(&self, row: &mut Draft<'_>) -> Result<bool> {
        require(&self.0, row.scope()).map(|()| true)
    }
}

pub(crate) fn require(condition: &Expression, scope: Scope<'_>) -> Result<()> {
    if condition.test(scope)? {
        return Ok(());
    }
    Err(Error::invalid(format!("`{}` is required, and is false", condition.source())))
}
