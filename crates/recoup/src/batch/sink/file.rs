//! Writes rows to a CSV or JSON Lines file that appears whole or not at all.

use std::{
    fs::{self, File, OpenOptions},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use recoup_core::named_enum;

use super::{Sink, Writer, select_columns};
use crate::{
    Error, Result, TaskContext, Template, Text, Value,
    batch::{Columns, Names, Rejection, Tx, source::blocking},
    define::Under,
};

named_enum! {
    /// The format of a file that a batch writes.
    pub enum FileFormat as "format" {
        /// UTF-8, with commas and a header row.
        Csv = "csv",
        /// One JSON object on each line.
        JsonLines = "jsonl",
    }
}

/// A file that replaces any other at its path once the whole input is written and the totals agree.
#[derive(Debug, Clone)]
pub struct FileSink {
    /// Its path.
    pub file: Template,
    /// By default JSON Lines for `.jsonl` and `.ndjson`, and otherwise CSV.
    pub format: Option<FileFormat>,
    /// The columns to write. By default all of the row's.
    pub columns: Option<Vec<Text>>,
    /// Whether CSV text that a spreadsheet would run as a formula gets a `'` in front. On by default.
    pub escape_formulas: bool,
}

struct FileWriter {
    path: PathBuf,
    /// Where the rows gather. Only its committed length counts.
    part: PathBuf,
    format: FileFormat,
    columns: Vec<(Text, usize)>,
    escape_formulas: bool,
}

impl FileSink {
    /// Writes all of the row's columns to `file`.
    ///
    /// # Errors
    /// If `file` is not a valid template.
    pub fn new(file: &str) -> Result<Self> {
        Ok(Self { file: Template::parse(file)?, format: None, columns: None, escape_formulas: true })
    }
}

/// `text` as a CSV cell that no spreadsheet runs as a formula.
pub fn spreadsheet_safe(text: &str) -> String {
    let risky = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{text}", if risky { "'" } else { "" })
}

#[async_trait]
impl Sink for FileSink {
    fn check(&self, names: &Names<'_>) -> Result<()> {
        if self.file.references().iter().any(|path| path[0] == "row") {
            return Err(Error::usage("one file takes all rows, so its name cannot use `row`").under("file"));
        }
        names.template(&self.file).under("file")?;
        self.columns.iter().flatten().try_for_each(|column| names.column(column)).under("columns")
    }

    fn meaning(&self) -> String {
        recoup_store::to_json(&(&self.file, self.format, &self.columns, self.escape_formulas))
    }

    fn check_partitions(&self, _: &[Text]) -> Result<()> {
        Err(Error::usage("`write.file` has its rows in the order of the input, and partitions commit in any order"))
    }

    fn is_all_or_nothing(&self) -> bool {
        true
    }

    async fn open(&self, task: &TaskContext, columns: &Columns) -> Result<Box<dyn Writer>> {
        let path = task.base().join(&*self.file.render_text(task.scope())?);
        let json =
            path.extension().is_some_and(|end| end.eq_ignore_ascii_case("jsonl") || end.eq_ignore_ascii_case("ndjson"));
        let owner = blake3::hash(format!("{}/{}", task.run_id(), task.task()).as_bytes()).to_hex();
        Ok(Box::new(FileWriter {
            part: path.with_file_name(format!(".recoup-{}.part", &owner[..16])),
            path,
            format: self.format.unwrap_or(if json { FileFormat::JsonLines } else { FileFormat::Csv }),
            columns: select_columns(self.columns.as_deref(), columns)?,
            escape_formulas: self.escape_formulas,
        }))
    }
}

#[async_trait]
impl Writer for FileWriter {
    async fn write(&mut self, _: &mut Tx, rows: &[&[Value]], position: &mut String) -> Result<Vec<(usize, Rejection)>> {
        let committed = position.parse().unwrap_or(0);
        let (part, bytes) = (self.part.clone(), self.encode(rows, committed == 0)?);
        *position = (committed + bytes.len() as u64).to_string();
        blocking(move || append_at(&part, committed, &bytes).map_err(|error| cannot_write(&part, &error))).await?;
        Ok(Vec::new())
    }

    async fn finish(&mut self, position: &str) -> Result<()> {
        let committed = position.parse().unwrap_or(0);
        let header = if committed == 0 { self.encode(&[], true)? } else { Vec::new() };
        let (part, path) = (self.part.clone(), self.path.clone());
        blocking(move || {
            // A crash just after the rename leaves no part.
            if committed > 0 && !part.exists() && fs::metadata(&path).is_ok_and(|file| file.len() == committed) {
                return Ok(());
            }
            let published = append_at(&part, committed, &header).and_then(|()| fs::rename(&part, &path));
            published.and_then(|()| sync_folder(&path)).map_err(|error| cannot_write(&path, &error))
        })
        .await
    }
}

impl FileWriter {
    fn encode(&self, rows: &[&[Value]], with_header: bool) -> Result<Vec<u8>> {
        if self.format == FileFormat::JsonLines {
            let object =
                |row: &&[Value]| Value::map(self.columns.iter().map(|(name, at)| (name.clone(), row[*at].clone())));
            return Ok(rows.iter().map(|row| object(row).to_json() + "\n").collect::<String>().into_bytes());
        }
        let cell = |value: &Value| match value {
            Value::Text(text) if self.escape_formulas => spreadsheet_safe(text),
            other => other.to_string(),
        };
        let mut csv = csv::Writer::from_writer(Vec::new());
        if with_header {
            csv.write_record(self.columns.iter().map(|(name, _)| name)).map_err(Error::failed)?;
        }
        for row in rows {
            csv.write_record(self.columns.iter().map(|(_, at)| cell(&row[*at]))).map_err(Error::failed)?;
        }
        csv.into_inner().map_err(Error::failed)
    }
}

/// Cuts off what a rolled-back chunk left, appends, and syncs.
fn append_at(path: &Path, committed: u64, bytes: &[u8]) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let file = OpenOptions::new().write(true).create(true).truncate(false).open(path)?;
    if file.metadata()?.len() < committed {
        return Err(io::Error::other(
            "the rows written so far are gone; `recoup clear` makes the task write them anew",
        ));
    }
    file.set_len(committed)?;
    file.write_all_at(bytes, committed)?;
    file.sync_data()?;
    if committed == 0 { sync_folder(path) } else { Ok(()) }
}

fn sync_folder(file: &Path) -> io::Result<()> {
    File::open(file.parent().unwrap_or(Path::new(".")))?.sync_all()
}

fn cannot_write(path: &Path, error: &io::Error) -> Error {
    Error::failed(format!("cannot write {}: {error}", path.display()))
}
