//! Reads files as people save them into typed rows, for Recoup.
//!
//! A [`FileSpec`] says what the files hold, and a [`Reader`] hands out their rows in chunks. All of it blocks.
//!
//! ```
//! use recoup_core::Value;
//! use recoup_files::{Column, ColumnType, FileSpec, Reader};
//!
//! let folder = tempfile::tempdir()?;
//! std::fs::write(folder.path().join("april.csv"), "Invoices\n\nRef;Grand Total\nA-1;1.234,50 €\n")?;
//!
//! let spec = FileSpec::new(vec![
//!     Column::new("ref", ColumnType::Text),
//!     Column::new("amount", ColumnType::MinorUnits { scale: 2 }).from("Grand Total"),
//! ]);
//! let mut reader = Reader::open(&spec, folder.path(), "*.csv", None)?;
//! let chunk = reader.next_chunk(1000)?.unwrap();
//! assert_eq!(chunk.records[0].values, [Value::from("A-1"), Value::Int(123_450)]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![deny(missing_docs)]

mod cell;
mod convention;
mod file;
mod fingerprint;
mod finished;
mod format;
pub mod limits;
mod paths;
mod position;
mod reader;
mod share;
mod spec;
mod total_row;
mod validate;

pub use fingerprint::{changed_since, fingerprint};
pub use finished::Finished;
pub use format::read_lines;
pub use reader::Reader;
pub use share::Share;
pub use spec::{Column, ColumnType, ControlRecord, DateOrder, DecimalMark, FileSpec, Format, TotalRows};
