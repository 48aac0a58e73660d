//! Where a batch's rows come from.

mod file;
mod rows;
mod sql;

use async_trait::async_trait;
pub use file::FileSource;
pub use recoup_files::Finished;
pub use rows::Rows;
pub use sql::SqlSource;

use super::{Chunk, Columns, Names};
use crate::{Result, TaskContext, Text};

/// Rows in a fixed order, which can be read again from any committed position.
#[async_trait]
pub trait Source: Send + Sync + 'static {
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

    /// Its columns, if they are known before it is opened.
    fn columns(&self) -> Option<Columns> {
        None
    }

    /// Its columns that are masked, as if [`Project::sensitive`](crate::Project::sensitive) named them.
    fn sensitive_columns(&self) -> Vec<String> {
        Vec::new()
    }

    /// The names in [`Finished::trailer`].
    fn trailer_fields(&self) -> Columns {
        Columns::default()
    }

    /// The decimal places of a column that holds minor units, so that a summary can show it as money.
    fn scale_of(&self, _column: &str) -> Option<u32> {
        None
    }

    /// Starts reading after the chunk that had this [`Chunk::position`], or else at the first row.
    async fn open(&self, task: &TaskContext, position: Option<&str>) -> Result<Box<dyn Reader>>;

    /// Names what has changed since a reading gave this [`Finished::fingerprint`], if anything has.
    async fn changed_since(&self, _task: &TaskContext, _fingerprint: &str) -> Result<Option<String>> {
        Ok(None)
    }

    /// Itself, if it can be read in partitions.
    fn divisible(&self) -> Option<&dyn Divisible> {
        None
    }
}

/// A [`Source`] whose rows can be divided among partitions.
#[async_trait]
pub trait Divisible: Send + Sync {
    /// At most `parts` slices that between them have every row once, each as any text. They are stored for good.
    async fn divide(&self, task: &TaskContext, parts: usize, chunk: usize) -> Result<Vec<String>>;

    /// As [`Source::open`], for the rows of one slice.
    async fn open_slice(&self, task: &TaskContext, slice: &str, position: Option<&str>) -> Result<Box<dyn Reader>>;

    /// What, beyond [`Source::meaning`], must be the same on each node that reads a slice, as any text.
    async fn settings(&self, _task: &TaskContext) -> Result<String> {
        Ok(String::new())
    }

    /// The [`Finished::fingerprint`] that reading all of it would give now.
    async fn fingerprint(&self, _task: &TaskContext) -> Result<String> {
        Ok(String::new())
    }

    /// Columns that together differ on every row, if it knows any.
    fn unique_key(&self) -> &[Text] {
        &[]
    }
}

/// One reading of a [`Source`].
#[async_trait]
pub trait Reader: Send {
    /// The names of each record's values.
    fn columns(&self) -> Columns;

    /// Up to `rows` more rows, or `None` at the end. An error of kind `Transient` makes the batch open it again.
    async fn next_chunk(&mut self, rows: usize) -> Result<Option<Chunk>>;

    /// What is known once every row is read.
    async fn finish(self: Box<Self>) -> Result<Finished> {
        Ok(Finished::default())
    }
}

/// Runs work that blocks or computes for long, without holding up the runtime.
pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(crate::Error::failed)?
}
