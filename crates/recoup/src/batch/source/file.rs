//! Rows from one file, or from all that match a pattern.

use std::path::Path;

use async_trait::async_trait;
use recoup_files::Share;

use super::{Divisible, Finished, Reader, Source, blocking};
use crate::{
    Error, Result, TaskContext, Template,
    batch::{Chunk, Column, ColumnType, Columns, FileSpec, Names},
    define::Under,
};

/// CSV, fixed-width records, JSON Lines or a workbook, plain or gzipped.
#[derive(Debug, Clone)]
pub struct FileSource {
    /// A path or a pattern.
    pub file: Template,
    /// What the file holds.
    pub spec: FileSpec,
}

struct FileReader {
    columns: Columns,
    /// It moves to a blocking thread for each chunk.
    reader: Option<recoup_files::Reader>,
}

impl FileSource {
    /// Reads these columns.
    ///
    /// # Errors
    /// If `file` is not a valid template.
    pub fn new(file: &str, columns: Vec<Column>) -> Result<Self> {
        Ok(Self { file: Template::parse(file)?, spec: FileSpec::new(columns) })
    }

    async fn open_share(&self, task: &TaskContext, share: Share, position: Option<&str>) -> Result<Box<dyn Reader>> {
        let (mut spec, position) = (self.spec.clone(), position.map(str::to_owned));
        spec.columns.iter_mut().for_each(|column| column.sensitive = task.shared.checked.sensitive.has(&column.name));
        let reader = self.with_files(task, move |base, pattern| {
            recoup_files::Reader::open_share(&spec, base, pattern, share, position.as_deref())
        });
        Ok(Box::new(FileReader { columns: self.spec.names(), reader: Some(reader.await?) }))
    }

    /// Gives `work`, which blocks, the folder and the pattern.
    async fn with_files<T: Send + 'static>(
        &self,
        task: &TaskContext,
        work: impl FnOnce(&Path, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (base, pattern) = (task.base().to_owned(), self.file.render_text(task.scope())?);
        blocking(move || work(&base, &pattern)).await
    }
}

#[async_trait]
impl Source for FileSource {
    fn check(&self, names: &Names<'_>) -> Result<()> {
        names.template(&self.file).under("file")?;
        self.spec.validate()
    }

    /// Settings such as `encoding` are left out. An error may ask for one midway, and the reader then checks that the
    /// rows before it still read the same.
    fn meaning(&self) -> String {
        let columns = self.spec.columns.iter().map(|column| {
            let Column { name, from, kind, implied_decimals, position, width, .. } = column;
            (name, from, kind.as_str(), self.scale_of(name), implied_decimals, position, width)
        });
        recoup_store::to_json(&columns.collect::<Vec<_>>())
    }

    fn columns(&self) -> Option<Columns> {
        Some(self.spec.names())
    }

    fn sensitive_columns(&self) -> Vec<String> {
        self.spec.columns.iter().filter(|column| column.sensitive).map(|column| column.name.clone()).collect()
    }

    fn trailer_fields(&self) -> Columns {
        self.spec.trailer_names()
    }

    fn scale_of(&self, column: &str) -> Option<u32> {
        match self.spec.columns.iter().find(|known| known.name == column)?.kind {
            ColumnType::MinorUnits { scale } => Some(scale),
            _ => None,
        }
    }

    async fn open(&self, task: &TaskContext, position: Option<&str>) -> Result<Box<dyn Reader>> {
        self.open_share(task, Share::All, position).await
    }

    async fn changed_since(&self, task: &TaskContext, fingerprint: &str) -> Result<Option<String>> {
        let fingerprint = fingerprint.to_owned();
        self.with_files(task, move |base, pattern| recoup_files::changed_since(base, pattern, &fingerprint)).await
    }

    fn divisible(&self) -> Option<&dyn Divisible> {
        Some(self)
    }
}

#[async_trait]
impl Divisible for FileSource {
    async fn divide(&self, task: &TaskContext, parts: usize, chunk: usize) -> Result<Vec<String>> {
        let spec = self.spec.clone();
        let shares = self.with_files(task, move |base, pattern| Share::divide(&spec, base, pattern, parts, chunk));
        Ok(shares.await?.iter().map(recoup_store::to_json).collect())
    }

    async fn open_slice(&self, task: &TaskContext, slice: &str, position: Option<&str>) -> Result<Box<dyn Reader>> {
        self.open_share(task, serde_json::from_str(slice).map_err(Error::failed)?, position).await
    }

    async fn settings(&self, _: &TaskContext) -> Result<String> {
        Ok(format!("{:?}", self.spec))
    }

    async fn fingerprint(&self, task: &TaskContext) -> Result<String> {
        self.with_files(task, recoup_files::fingerprint).await
    }
}

impl FileReader {
    fn take(&mut self) -> Result<recoup_files::Reader> {
        self.reader.take().ok_or_else(|| Error::failed("the file's reader has failed"))
    }
}

#[async_trait]
impl Reader for FileReader {
    fn columns(&self) -> Columns {
        self.columns.clone()
    }

    async fn next_chunk(&mut self, rows: usize) -> Result<Option<Chunk>> {
        let mut reader = self.take()?;
        let (chunk, reader) = blocking(move || Ok((reader.next_chunk(rows)?, reader))).await?;
        self.reader = Some(reader);
        Ok(chunk)
    }

    async fn finish(mut self: Box<Self>) -> Result<Finished> {
        let reader = self.take()?;
        blocking(move || reader.finish()).await
    }
}
