//! Batches: rows from a [`Source`], through [`Processor`]s, into a [`Sink`], items and events, a chunk at a time.
//!
//! read → `where` → `set` → `require` → write, send, emit. Every row ends up written, skipped or filtered.

mod ahead;
mod books;
mod builders;
mod check;
mod execute;
pub(crate) mod journal;
mod keys;
pub(crate) mod partition;
mod prepare;
mod processor;
mod pump;
mod scale;
pub(crate) mod script;
mod send;
mod sink;
mod source;
mod typed;
mod write;

use std::sync::Arc;

pub(crate) use execute::execute;
use indexmap::IndexMap;
pub(crate) use processor::require;
pub use processor::{Draft, Processor};
pub use recoup_core::{
    Chunk, Columns, Record,
    skip::{Rejection, SkipClass, SkipCounts, SkipLimits, SkipPolicy},
    tally::{Tally, Total},
};
pub use recoup_files::{Column, ColumnType, ControlRecord, DateOrder, DecimalMark, FileSpec, Format, TotalRows};
pub use recoup_store::Tx;
use recoup_store::to_json;
pub use send::SendItems;
pub use sink::{FileFormat, FileSink, Sink, TableSink, Writer, spreadsheet_safe};
pub use source::{Divisible, FileSource, Finished, Reader, Rows, Source, SqlSource};

pub use crate::define::Names;
use crate::{Emit, Expression, Template, Text};

/// What a batch task reads, computes and writes.
#[derive(Clone)]
pub struct Batch {
    /// Where the rows come from.
    pub read: Arc<dyn Source>,
    /// `where`: rows for which it is false are filtered.
    pub filter: Option<Expression>,
    /// Columns to add or replace, in order.
    pub set: IndexMap<Text, Template>,
    /// Rust code that sees each row after `set`.
    pub processors: Vec<Arc<dyn Processor>>,
    /// Rows for which one is false are invalid.
    pub require: Vec<Expression>,
    /// Where the rows go.
    pub write: Option<Arc<dyn Sink>>,
    /// An item for each written row.
    pub send: Option<SendItems>,
    /// Events for each written row.
    pub emit: Vec<Emit>,
    /// The rows that commit or fail together. Chunks that are ready at once may share a commit.
    pub chunk: usize,
    /// How many parts of the source are worked on at once, on one node or many. The first start fixes them.
    pub partitions: usize,
    /// Which rows it may leave out.
    pub skip: Arc<dyn SkipPolicy>,
    /// The columns whose sums it accounts for.
    pub totals: Vec<Text>,
    /// What the rows read must add up to.
    pub expect: Expect,
}

/// Control figures. They also see the file's `trailer`.
#[derive(Debug, Clone, Default)]
pub struct Expect {
    /// The number of rows read.
    pub count: Option<Template>,
    /// The sum read, for columns of [`Batch::totals`].
    pub totals: IndexMap<Text, Template>,
}

impl Batch {
    /// A batch that reads `source` in chunks of 1000 and may skip nothing.
    pub fn new(source: impl Source) -> Self {
        Self {
            read: Arc::new(source),
            filter: None,
            set: IndexMap::new(),
            processors: Vec::new(),
            require: Vec::new(),
            write: None,
            send: None,
            emit: Vec::new(),
            chunk: 1000,
            partitions: 1,
            skip: Arc::new(SkipLimits::default()),
            totals: Vec::new(),
            expect: Expect::default(),
        }
    }

    /// Passes each row through Rust code.
    #[must_use]
    pub fn process(mut self, processor: impl Processor) -> Self {
        self.processors.push(Arc::new(processor));
        self
    }

    /// Sets where the rows go.
    #[must_use]
    pub fn write(mut self, sink: impl Sink) -> Self {
        self.write = Some(Arc::new(sink));
        self
    }

    /// Records an item for each row.
    #[must_use]
    pub fn send(mut self, items: SendItems) -> Self {
        self.send = Some(items);
        self
    }

    /// Sets which rows it may leave out.
    #[must_use]
    pub fn skip(mut self, policy: impl SkipPolicy) -> Self {
        self.skip = Arc::new(policy);
        self
    }

    /// Accounts for the sum of this column.
    #[must_use]
    pub fn total(mut self, column: &str) -> Self {
        self.totals.push(column.into());
        self
    }

    /// Sets how many rows commit or fail together.
    #[must_use]
    pub fn chunk(mut self, rows: usize) -> Self {
        self.chunk = rows;
        self
    }

    /// Sets how many parts of the source are worked on at once.
    #[must_use]
    pub fn partitions(mut self, count: usize) -> Self {
        self.partitions = count;
        self
    }

    /// The database that its chunks commit on, unless that is the store.
    pub(crate) fn database(&self) -> Option<&str> {
        self.write.as_ref()?.database()
    }

    /// A digest of each setting that decides what rows become. Limits and checks are not among them, so a failure can
    /// be repaired by changing those.
    pub(crate) fn meaning(&self) -> IndexMap<String, String> {
        let parts = [
            ("read", self.read.meaning()),
            ("where", to_json(&self.filter.as_ref().map(Expression::source))),
            ("set", to_json(&self.set)),
            ("write", to_json(&self.write.as_ref().map(|sink| sink.meaning()))),
            ("send", to_json(&self.send.as_ref().map(|send| (&send.to, &send.key, &send.body, &send.amount)))),
            ("emit", to_json(&self.emit)),
            ("totals", to_json(&self.totals)),
        ];
        parts.map(|(name, part)| (name.to_owned(), blake3::hash(part.as_bytes()).to_hex()[..8].to_owned())).into()
    }

    /// Whether nothing of it shows before its end. After a failure it then starts again from its first row, so that
    /// repaired input is read afresh.
    pub(crate) fn is_all_or_nothing(&self) -> bool {
        self.emit.is_empty() && self.write.as_ref().is_none_or(|sink| sink.is_all_or_nothing())
    }
}
