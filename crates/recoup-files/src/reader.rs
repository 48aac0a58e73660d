//! Hands out the rows of the files that a pattern names, a chunk at a time.

use std::{fmt, path::Path, sync::Arc};

use recoup_core::{Chunk, Columns, Error, Map, Record, Result};

use crate::{
    FileSpec, Finished, Share,
    cell::Field,
    file::OpenFile,
    fingerprint::Digests,
    finished::add_controls,
    limits,
    paths::{self, Input},
    position::{Position, Trail},
};

/// Reads the files that a pattern names, in name order.
pub struct Reader {
    spec: Arc<FileSpec>,
    columns: Columns,
    fields: Vec<Field>,
    waiting: std::vec::IntoIter<Input>,
    current: Option<OpenFile>,
    share: Share,
    /// The rows so far, with those of other shares.
    seen: u64,
    /// Whether the trail lacks the current file's header.
    is_new_file: bool,
    trail: Trail,
    trailer: Map,
    digests: Digests,
    bytes: u64,
    bytes_done: u64,
    /// Room to reserve for a chunk's records and raw text: what the last one took.
    room: (usize, usize),
    failure: Option<Error>,
}

impl Reader {
    /// Opens the file `pattern`, relative to `base`, or else the files that it matches as a glob.
    ///
    /// With a [`Chunk::position`], reading goes on after that chunk. The rows before are read again to check them.
    ///
    /// # Errors
    /// If `spec` is not valid, no file matches, the first file has no header or leaves a convention open, or the rows
    /// before `position` are not what they were.
    pub fn open(spec: &FileSpec, base: &Path, pattern: &str, position: Option<&str>) -> Result<Self> {
        Self::open_share(spec, base, pattern, Share::All, position)
    }

    /// The same for a share of the rows. Only its own rows before `position` must be what they were.
    ///
    /// # Errors
    /// As [`Reader::open`].
    pub fn open_share(
        spec: &FileSpec,
        base: &Path,
        pattern: &str,
        share: Share,
        position: Option<&str>,
    ) -> Result<Self> {
        spec.validate()?;
        let mut inputs = paths::at_least_one(base, pattern)?;
        inputs.retain(|input| share.has_file(&input.name));
        let mut reader = Self {
            spec: Arc::new(spec.clone()),
            columns: spec.names(),
            fields: spec.columns.iter().map(Field::new).collect::<Result<_>>()?,
            bytes: inputs.iter().filter_map(|input| input.path.metadata().ok()).map(|found| found.len()).sum(),
            waiting: inputs.into_iter(),
            current: None,
            share,
            seen: 0,
            is_new_file: true,
            trail: Trail::default(),
            trailer: Map::new(),
            digests: Digests::new(),
            bytes_done: 0,
            room: (0, 0),
            failure: None,
        };
        reader.open_next()?;
        if let Some(position) = position {
            reader.pass_over(position.parse()?, pattern)?;
        }
        Ok(reader)
    }

    /// The next rows: at least one, at most `max_rows`, and all from one file. `None` after the last.
    ///
    /// A cell that cannot be read makes its record `invalid`, and is no error.
    ///
    /// # Errors
    /// If the file's structure, encoding or currencies are at fault. Every later call gives the same error.
    pub fn next_chunk(&mut self, max_rows: usize) -> Result<Option<Chunk>> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        self.fill(max_rows.max(1)).inspect_err(|error| self.failure = Some(error.clone()))
    }

    /// Ends the reading, after the last chunk.
    ///
    /// # Errors
    /// If rows are left, or reading has failed.
    pub fn finish(mut self) -> Result<Finished> {
        if let Some(chunk) = self.next_chunk(1)? {
            return Err(Error::failed(format!("{}: the file has not been read to its end", chunk.origin)));
        }
        let fingerprint = serde_json::to_string(&self.digests).map_err(Error::failed)?;
        let currencies = self
            .fields
            .iter()
            .filter_map(|field| Some((field.name().to_owned(), field.currency()?.to_owned())))
            .collect();
        let trailer = if self.share.has_trailers() { self.trailer } else { Map::new() };
        Ok(Finished { trailer, fingerprint, currencies })
    }

    fn fill(&mut self, max_rows: usize) -> Result<Option<Chunk>> {
        let mut records: Vec<Record> = Vec::with_capacity(self.room.0.min(max_rows));
        let mut raw = String::with_capacity(self.room.1);
        while let Some(file) = &mut self.current {
            while records.len() < max_rows && raw.len() < limits::CHUNK_BYTES {
                let is_ours = self.share.has_row(self.seen);
                let Some(mut record) = file.next_record(&mut self.fields, is_ours)? else { break };
                self.seen += 1;
                if !is_ours {
                    continue;
                }
                if std::mem::take(&mut self.is_new_file) {
                    self.trail.add_text(file.heading());
                }
                self.trail.add_row(file.raw(), &record);
                record.raw = raw.len()..raw.len() + file.raw().len();
                raw.push_str(file.raw());
                records.push(record);
            }
            if !records.is_empty() {
                self.room = (records.len(), raw.len() + raw.len() / 8);
                let permille = ((self.bytes_done + file.bytes_read()) * 1000).checked_div(self.bytes);
                return Ok(Some(Chunk {
                    origin: file.name().to_owned(),
                    columns: self.columns.clone(),
                    records,
                    raw,
                    position: self.trail.position().to_string(),
                    permille: permille.map(|permille| permille.min(1000) as u16),
                }));
            }
            self.close_current()?;
            self.open_next()?;
        }
        Ok(None)
    }

    fn open_next(&mut self) -> Result<()> {
        let open = |input| OpenFile::open(self.spec.clone(), input, &mut self.fields);
        (self.current, self.is_new_file) = (self.waiting.next().map(open).transpose()?, true);
        Ok(())
    }

    fn close_current(&mut self) -> Result<()> {
        let Some(file) = self.current.take() else { return Ok(()) };
        self.bytes_done += file.bytes_read();
        self.digests.insert(file.name().to_owned(), file.digest());
        add_controls(&mut self.trailer, file.controls()).map_err(|error| error.context(file.name()))
    }

    /// Reads the rows before `stored` again. That checks them, and restores the currencies, sums and digests.
    fn pass_over(&mut self, stored: Position, pattern: &str) -> Result<()> {
        let rows = stored.rows;
        let mut last = String::new();
        while self.trail.rows() < rows {
            let Some(chunk) = self.fill((rows - self.trail.rows()).min(1000) as usize)? else {
                return Err(Error::failed(format!(
                    "{pattern}: the input has changed: {rows} rows are already committed, and it now has only {}; \
                     restore them to resume",
                    self.trail.rows()
                )));
            };
            last = format!("line {} of {}", chunk.records.last().map_or(0, |record| record.line), chunk.origin);
        }
        let now = self.trail.position();
        let cause = if now.text != stored.text {
            "have changed; restore them and the header to resume, and repair only later rows"
        } else if now.meaning != stored.meaning {
            "would now be read under another convention; to resume, put the columns' settings back, or set \
             `decimal_mark` or `date_order` to what those rows were read with"
        } else {
            return Ok(());
        };
        Err(Error::failed(format!("{pattern}: the {rows} rows already committed (up to {last}) {cause}")))
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = self.current.as_ref().map(OpenFile::name);
        f.debug_struct("Reader").field("file", &file).field("rows", &self.trail.rows()).finish_non_exhaustive()
    }
}
