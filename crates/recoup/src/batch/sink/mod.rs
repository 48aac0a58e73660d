//! Where a batch's rows go.

mod file;
mod isolate;
mod sql;
mod table;

use async_trait::async_trait;
pub use file::{FileFormat, FileSink, spreadsheet_safe};
pub use table::TableSink;

use super::{Columns, Names, Rejection, Tx};
use crate::{Error, Result, TaskContext, Text, Value, unknown_name};

/// Takes rows in the transaction that also commits the batch's checkpoint.
#[async_trait]
pub trait Sink: Send + Sync + 'static {
    /// Finds mistakes in its settings.
    ///
    /// # Errors
    /// The first one.
    fn check(&self, _names: &Names<'_>) -> Result<()> {
        Ok(())
    }

    /// Its settings that decide what rows become, as any text. A batch does not go on under another.
    fn meaning(&self) -> String {
        String::new()
    }

    /// The database that its transactions are on. By default the store.
    fn database(&self) -> Option<&str> {
        None
    }

    /// Whether nothing shows until [`Writer::finish`].
    fn is_all_or_nothing(&self) -> bool {
        false
    }

    /// Allows a batch in partitions. Each then has a writer of its own, rows come in no fixed order, and
    /// [`Writer::finish`] is not called. No two rows have the same values in `unique`, unless that is empty.
    ///
    /// # Errors
    /// Why that would give a wrong result. By default it is refused.
    fn check_partitions(&self, _unique: &[Text]) -> Result<()> {
        Err(Error::usage("this sink takes its rows in order, and partitions commit in any order"))
    }

    /// Prepares to take rows with these columns.
    async fn open(&self, task: &TaskContext, columns: &Columns) -> Result<Box<dyn Writer>>;
}

/// One use of a [`Sink`].
#[async_trait]
pub trait Writer: Send {
    /// Writes all rows but those that it rejects, which it gives by their place in `rows`.
    ///
    /// The transaction may roll back and the call be repeated. `position` is the writer's own note, which rolls
    /// back too; it starts empty. An error of kind `Transient` replays the chunk, and any other fails the task.
    async fn write(&mut self, tx: &mut Tx, rows: &[&[Value]], position: &mut String)
    -> Result<Vec<(usize, Rejection)>>;

    /// Called once every row is committed and the totals agree. A crash may make it be called again.
    async fn finish(&mut self, _position: &str) -> Result<()> {
        Ok(())
    }
}

/// The `wanted` columns, or else all, each with its place in a row.
fn select_columns(wanted: Option<&[Text]>, columns: &[Text]) -> Result<Vec<(Text, usize)>> {
    let place = |name: &Text| {
        let at = columns.iter().position(|column| column == name);
        Ok((name.clone(), at.ok_or_else(|| Error::failed(unknown_name("column", name, columns)))?))
    };
    wanted.unwrap_or(columns).iter().map(place).collect()
}
