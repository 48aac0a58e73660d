//! Change data capture: one table's inserts, from PostgreSQL's logical replication.
//!
//! The slot is told only of positions that are stored. So a slot that is ahead of the [`Bookmark`] was moved or made
//! anew by somebody else, and one that a crash has set back does no harm.

mod catalog;
mod existing;
mod pgoutput;
mod reader;
mod session;
mod socket;
mod source;
mod stream;

pub use reader::Reader;
use recoup_core::{Error, Result};
use serde::{Deserialize, Serialize};
pub use source::Source;
pub use sqlx_core::bytes::Bytes;

use crate::Syntax;

/// The prefix of the message by which a process asks the reader to store its position.
const ASKING: &str = "recoup";
const PAGE_ROWS: usize = 8192;
const PAGE_BYTES: usize = 8 << 20;

/// What to read.
#[derive(Debug, Clone)]
pub struct Capture {
    /// The table, with its schema if that is needed.
    pub table: String,
    /// The columns to give of each row. The first is unique.
    pub columns: Vec<String>,
    /// Which of them sorts the rows from before the slot. By default the first, if it is an integer.
    pub order: Option<usize>,
    /// Which of them holds the time of the insert, to sort by if there is nothing better.
    pub created_at: Option<usize>,
    /// Which of them is the status, and the values that say that a row from before the slot is sent. With no
    /// values, any but null says so.
    pub sent: Option<(usize, Vec<String>)>,
    /// Whether the rows from before the slot are read.
    pub copies: bool,
    /// The slot, which is created if it is missing at the first start. Only `a-z`, `0-9` and `_`.
    pub slot: String,
    /// The publication, of the same characters.
    pub publication: String,
}

/// A value for each of [`Capture::columns`]: the bytes of a `bytea`, and of any other type its text.
pub type Row = Vec<Option<Bytes>>;

/// How far a table is read, and what must be unchanged for reading to go on from there.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    mark: stream::Mark,
    /// The cluster and its timeline. A position means nothing in another.
    history: String,
    cover: catalog::Cover,
    /// Set until the rows from before the slot are read.
    copied_to: Option<existing::SortKey>,
}

#[derive(Default)]
struct Page {
    rows: Vec<Row>,
    bytes: usize,
}

impl Capture {
    /// The statement that publishes the table's inserts.
    pub fn create_publication(&self) -> String {
        format!(
            "create publication {} for table {} with (publish = 'insert', publish_via_partition_root = true);",
            quote(&self.publication),
            self.quoted_table()
        )
    }

    fn quoted_table(&self) -> String {
        self.table.splitn(2, '.').map(quote).collect::<Vec<_>>().join(".")
    }
}

impl Bookmark {
    /// Whether every row that was committed before this position is read.
    pub fn has_reached(&self, lsn: u64) -> bool {
        self.copied_to.is_none() && self.mark.lsn >= lsn
    }
}

impl Page {
    fn is_full(&self) -> bool {
        self.rows.len() >= PAGE_ROWS || self.bytes >= PAGE_BYTES
    }

    /// Adds a row from the text of each cell, and whether that stands for bytes.
    fn add(&mut self, cells: impl Iterator<Item = (Option<Bytes>, bool)>) -> Result<()> {
        let decode = |(text, is_binary): (Option<Bytes>, bool)| match text {
            Some(text) if is_binary => match text.strip_prefix(br"\x").map(hex::decode) {
                Some(Ok(bytes)) => Ok(Some(bytes.into())),
                _ => Err(Error::failed("the server sent a `bytea` that is not in hex")),
            },
            text => Ok(text),
        };
        let row: Row = cells.map(decode).collect::<Result<_>>()?;
        self.bytes += row.iter().flatten().map(Bytes::len).sum::<usize>();
        self.rows.push(row);
        Ok(())
    }
}

fn quote(name: &str) -> String {
    Syntax::Standard.quote(name)
}
