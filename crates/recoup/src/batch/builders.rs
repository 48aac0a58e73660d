//! Short ways to describe a batch in Rust.

use super::{Batch, Draft, Processor, Rejection, SendItems, SkipCounts, SkipPolicy, TableSink};
use crate::{Emit, Expression, Hook, Result, Sql, Template, Text, Value};

struct Step<F>(Option<Text>, F);

struct SkipIf<F>(F);

impl Batch {
    /// Adds or replaces a column. `compute` may see a row again after a crash, so it must have no outside effect.
    ///
    /// An error of kind `Invalid` makes the row invalid, and any other fails the task.
    ///
    /// ```
    /// use recoup::{Decimal, batch::{Batch, Rows, TableSink}};
    ///
    /// #[derive(serde::Deserialize)]
    /// struct Sale {
    ///     amount: Decimal,
    ///     abroad: bool,
    /// }
    ///
    /// let batch = Batch::new(Rows::new(["amount", "abroad"], [[1200.into(), true.into()]]))
    ///     .keep(|row| Ok(row.field::<i64>("amount")? != 0))
    ///     .compute("fee", |row| {
    ///         let sale: Sale = row.read()?;
    ///         Ok(sale.amount * Decimal::new(if sale.abroad { 3 } else { 1 }, 2))
    ///     })
    ///     .write(TableSink::new("sales"));
    /// ```
    #[must_use]
    pub fn compute<T: Into<Value>>(
        self,
        column: &str,
        compute: impl Fn(&Draft<'_>) -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        let column = Text::from(column);
        self.process(Step(Some(column.clone()), move |row: &mut Draft<'_>| {
            let value = compute(row)?;
            row.set(&column, value).map(|()| true)
        }))
    }

    /// Filters the rows for which `keep` is false. Its errors count as those of [`Batch::compute`] do.
    #[must_use]
    pub fn keep(self, keep: impl Fn(&Draft<'_>) -> Result<bool> + Send + Sync + 'static) -> Self {
        self.process(Step(None, move |row: &mut Draft<'_>| keep(row)))
    }

    /// Makes a row invalid unless it meets a condition, such as `row.amount > 0`. An amended item must meet it too.
    ///
    /// # Errors
    /// If `condition` is not a valid expression.
    pub fn require(mut self, condition: &str) -> Result<Self> {
        self.require.push(Expression::parse(condition)?);
        Ok(self)
    }

    /// Adds an event for each written row.
    #[must_use]
    pub fn emit(mut self, event: Emit) -> Self {
        self.emit.push(event);
        self
    }

    /// Leaves a rejected row out if `allow` says so, and otherwise fails. It also sees the skips so far, across restarts.
    #[must_use]
    pub fn skip_if(self, allow: impl Fn(&Rejection, &SkipCounts) -> bool + Send + Sync + 'static) -> Self {
        self.skip(SkipIf(allow))
    }
}

impl<F: Fn(&mut Draft<'_>) -> Result<bool> + Send + Sync + 'static> Processor for Step<F> {
    fn adds(&self) -> Vec<Text> {
        Vec::from_iter(self.0.clone())
    }

    fn process(&self, row: &mut Draft<'_>) -> Result<bool> {
        (self.1)(row)
    }
}

impl<F: Fn(&Rejection, &SkipCounts) -> bool + Send + Sync + 'static> SkipPolicy for SkipIf<F> {
    fn allow(&self, rejection: &Rejection, skipped: &SkipCounts) -> Result<(), String> {
        if (self.0)(rejection, skipped) { Ok(()) } else { Err("the skip policy does not allow it".to_owned()) }
    }
}

impl TableSink {
    /// Writes these columns alone.
    #[must_use]
    pub fn columns<'a>(mut self, columns: impl IntoIterator<Item = &'a str>) -> Self {
        self.columns = Some(columns.into_iter().map(Text::from).collect());
        self
    }

    /// Lets a row replace the stored one that has the same unique key.
    #[must_use]
    pub fn upsert<'a>(mut self, key: impl IntoIterator<Item = &'a str>) -> Self {
        self.upsert = Some(key.into_iter().map(Text::from).collect());
        self
    }
}

impl SendItems {
    /// Sends an object with these fields, each a template, in place of the row.
    ///
    /// # Errors
    /// If a template is not valid.
    pub fn body<'a>(mut self, fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self> {
        let fields = fields.into_iter().map(|(name, template)| (name, template.into()));
        self.body = Some(Template::from_value(&Value::map(fields))?);
        Ok(self)
    }

    /// Sets what commits with the outcome when an item is delivered or resolved.
    #[must_use]
    pub fn on_delivered(mut self, hook: impl Into<Hook>) -> Self {
        self.on_delivered = Some(hook.into());
        self
    }

    /// Sets what commits with the outcome when an item is refused for good, which then pages nobody.
    #[must_use]
    pub fn on_refused(mut self, hook: impl Into<Hook>) -> Self {
        self.on_refused = Some(hook.into());
        self
    }
}

impl Emit {
    /// Makes the events that have the same value of this template arrive in order.
    ///
    /// # Errors
    /// If `key` is not a valid template.
    pub fn key(mut self, key: &str) -> Result<Self> {
        self.key = Some(Template::parse(key)?);
        Ok(self)
    }
}

impl Hook {
    /// Adds an event.
    #[must_use]
    pub fn emit(mut self, event: Emit) -> Self {
        self.emit.push(event);
        self
    }
}

impl From<Sql> for Hook {
    fn from(sql: Sql) -> Self {
        Self { sql: Some(sql), emit: Vec::new() }
    }
}

impl From<Emit> for Hook {
    fn from(event: Emit) -> Self {
        Self::default().emit(event)
    }
}
