//! Pages of rows, each with the bookmark after it: first those from before the slot, then the slot's.

use std::{mem, time::Duration};

use recoup_core::{Error, Result};
use tokio::time::Instant;

use super::{Bookmark, Page, Row, Source, catalog::Table, existing::Existing, stream::Stream};

/// The log that must go by before a position with no rows is worth storing. Storing one writes far less, so a store on
/// the same server does not keep itself busy.
const IDLE_BYTES: u64 = 256 * 1024;
const IDLE_EVERY: Duration = Duration::from_secs(1);
const VERIFY_EVERY: Duration = Duration::from_secs(5);

/// Reads a [`Source`]. Drop it after an error or a cancelled call, and open another from the stored bookmark.
pub struct Reader {
    source: Source,
    table: Table,
    /// After the last page that was given.
    bookmark: Bookmark,
    is_given: bool,
    existing: Option<Existing>,
    stream: Option<Stream>,
    /// What ended the last page, whose rows were good.
    failure: Option<Error>,
    given_at: Instant,
    verified_at: Instant,
}

impl Reader {
    pub(super) fn new(source: Source, table: Table, bookmark: Bookmark, is_given: bool) -> Self {
        let now = Instant::now();
        Self {
            source,
            table,
            bookmark,
            is_given,
            existing: None,
            stream: None,
            failure: None,
            given_at: now,
            verified_at: now,
        }
    }

    /// The next rows and the bookmark to store with them, or nothing after about `wait`. There may be no rows.
    ///
    /// Have each row acknowledged or stored, store the bookmark, and call [`Reader::confirm`]
    /// before calling this again.
    ///
    /// # Errors
    /// If the connection fails, or a gap has opened.
    pub async fn next(&mut self, wait: Duration) -> Result<Option<(Vec<Row>, &Bookmark)>> {
        self.failure.take().map_or(Ok(()), Err)?;
        if self.verified_at.elapsed() >= VERIFY_EVERY {
            self.source.verify(&self.bookmark).await?;
            self.verified_at = Instant::now();
        }
        let mut page = Page::default();
        let has_moved = match self.bookmark.copied_to {
            _ if !mem::replace(&mut self.is_given, true) => true,
            Some(_) => self.copy(&mut page, wait).await?,
            None => self.follow(&mut page, wait).await?,
        };
        if has_moved {
            self.given_at = Instant::now();
        }
        Ok(has_moved.then_some((page.rows, &self.bookmark)))
    }

    /// Tells the slot that the last page is stored.
    ///
    /// # Errors
    /// If the connection fails.
    pub async fn confirm(&mut self) -> Result<()> {
        match &mut self.stream {
            Some(stream) => stream.confirm(self.bookmark.mark.lsn).await,
            None => Ok(()),
        }
    }

    /// Call it every second or so while a page is being dealt with, or the server takes the reader for frozen.
    ///
    /// It confirms nothing new. If the connection has failed, the next call of [`Reader::confirm`] says so.
    pub async fn keep_alive(&mut self) {
        if let Some(stream) = &mut self.stream {
            let _ = stream.report().await;
        }
    }

    async fn copy(&mut self, page: &mut Page, wait: Duration) -> Result<bool> {
        let existing = match &mut self.existing {
            Some(existing) => existing,
            none => {
                let after = self.bookmark.copied_to.clone().unwrap_or_default();
                let existing = Existing::start(&self.source, &self.table, self.bookmark.mark, after).await?;
                self.source.verify(&self.bookmark).await?;
                none.insert(existing)
            }
        };
        let has_more = existing.fill(page, Instant::now() + wait).await?;
        self.bookmark.copied_to = has_more.then(|| existing.after.clone());
        self.existing.take_if(|_| !has_more);
        Ok(!has_more || !page.rows.is_empty())
    }

    async fn follow(&mut self, page: &mut Page, wait: Duration) -> Result<bool> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            none => {
                let stream = Stream::start(&self.source, &self.table, self.bookmark.mark).await?;
                // The server moves a start that is too early up to the slot's position, without a word.
                self.source.verify(&self.bookmark).await?;
                none.insert(stream)
            }
        };
        match stream.fill(page, Instant::now() + wait).await {
            Err(error) if page.rows.is_empty() => return Err(error),
            filled => self.failure = filled.err(),
        }
        let passed = stream.read.lsn - self.bookmark.mark.lsn;
        let is_due = passed >= IDLE_BYTES && self.given_at.elapsed() >= IDLE_EVERY;
        // A server that is shutting down waits until all that it has sent is confirmed.
        let has_moved = !page.rows.is_empty() || is_due || (stream.is_asked && passed > 0);
        if has_moved {
            self.bookmark.mark = stream.read;
        } else if stream.is_asked {
            stream.confirm(self.bookmark.mark.lsn).await?;
        }
        Ok(has_moved)
    }
}
