//! The checks before and during reading, and the way past a gap.

use std::sync::Arc;

use pgwire_replication::Lsn;
use recoup_core::{Error, ErrorKind, Result};
use sqlx::postgres::PgConnectOptions;

use super::{
    ASKING, Bookmark, Capture, Reader,
    catalog::{Cover, Slot, Table},
    quote,
    session::{Purpose, Session},
    stream::{LONGEST_SILENCE, Mark, silence},
};
use crate::{Database, driver::Pool};

/// A table whose inserts are to be read.
///
/// An error of the kind [`ErrorKind::Permanent`] means a gap: inserts may be missing, and waiting does not help.
#[derive(Clone)]
pub struct Source {
    database: Database,
    options: Arc<PgConnectOptions>,
    pub(super) capture: Arc<Capture>,
}

/// What the server says now.
struct Survey {
    table: Table,
    cover: Result<Cover, String>,
    slot: Option<Slot>,
}

/// Which log the server writes, and where it has got to.
struct Log {
    history: String,
    end: u64,
}

impl Source {
    /// # Errors
    /// If the database is not PostgreSQL.
    pub fn new(database: &Database, capture: Capture) -> Result<Self> {
        let Pool::Postgres(pool) = &database.pool else {
            return Err(Error::usage("change data capture needs PostgreSQL"));
        };
        Ok(Self { database: database.clone(), options: pool.connections.options(), capture: Arc::new(capture) })
    }

    /// Checks the server, the table, the publication and our rights, and looks for a gap after `bookmark`.
    ///
    /// # Errors
    /// With the statement that mends the first fault.
    pub async fn check(&self, bookmark: Option<&Bookmark>) -> Result<()> {
        self.checked(bookmark).await.map(drop)
    }

    /// Creates the publication, and says whether it was missing. One that exists may have other readers, and is left.
    ///
    /// # Errors
    /// With that statement, if it is refused.
    pub async fn publish(&self) -> Result<bool> {
        let statement = self.survey().await?.cover.err().filter(|mend| mend.starts_with("create"));
        if let Some(statement) = &statement {
            let created = self.session(Purpose::Queries).await?.query(statement).await;
            created.map_err(|error| Error::usage(format!("{error}. Have the table's owner run: {statement}")))?;
        }
        Ok(statement.is_some())
    }

    /// Goes on from `bookmark`. With none it starts at the slot, which it creates if it is missing.
    ///
    /// # Errors
    /// As [`Source::check`], or if there is a gap.
    pub async fn open(&self, bookmark: Option<Bookmark>) -> Result<Reader> {
        let (survey, log) = self.checked(bookmark.as_ref()).await?;
        let (bookmark, is_stored) = match bookmark {
            Some(bookmark) => (bookmark, true),
            None => (self.begin(&survey, log).await?, false),
        };
        Ok(Reader::new(self.clone(), survey.table, bookmark, is_stored))
    }

    /// How many bytes of log the server has written past the slot's position.
    ///
    /// # Errors
    /// If the server cannot be asked.
    pub async fn lag(&self) -> Result<Option<u64>> {
        Ok(self.database.read().await?.slot(&self.capture.slot).await?.map(|slot| slot.lag))
    }

    /// Says what the gap after `bookmark` is, and gives a bookmark past it. The slot is kept if it can still be read.
    ///
    /// # Errors
    /// If there is no gap, or as [`Source::check`].
    pub async fn pass_gap(&self, bookmark: &Bookmark) -> Result<(String, Bookmark)> {
        let (mut survey, log) = (self.survey().await?, self.log().await?);
        let is_same_log = log.gap(bookmark).is_none();
        let gap = log.gap(bookmark).or_else(|| self.gap(&survey, bookmark));
        let gap = gap.ok_or_else(|| Error::conflict("there is no gap to get past"))?;
        // The server cannot decode what was written while a publication was missing.
        let is_new = survey.covered()?.publication != bookmark.cover.publication;
        if survey.slot.take_if(|slot| slot.is_lost || is_new).is_some() {
            let drop_slot = format!("DROP_REPLICATION_SLOT {}", quote(&self.capture.slot));
            self.session(Purpose::Replication).await?.query(&drop_slot).await?;
        }
        let mut next = self.begin(&survey, log).await?;
        if is_same_log {
            next.mark = next.mark.max(bookmark.mark);
        }
        Ok((gap, next))
    }

    /// Gives a position after every commit so far, and has the reader, in any process, store a bookmark there.
    ///
    /// # Errors
    /// If the server cannot be asked.
    pub async fn ask_for_bookmark(&self) -> Result<u64> {
        self.lsn(&format!("select pg_logical_emit_message(true, '{ASKING}', '')")).await
    }

    /// A position after every commit so far, which a reader will soon reach.
    pub(super) async fn present(&self) -> Result<u64> {
        // Taking a transaction id makes a commit record, so the log is soon flushed past this point.
        self.lsn("select pg_current_wal_insert_lsn(), pg_current_xact_id()").await
    }

    /// Fails if a gap has opened after `bookmark`.
    pub(super) async fn verify(&self, bookmark: &Bookmark) -> Result<()> {
        let survey = tokio::time::timeout(LONGEST_SILENCE, self.survey()).await.map_err(|_| silence())??;
        self.gap(&survey, bookmark).map_or(Ok(()), |gap| Err(Error::permanent(gap)))
    }

    pub(super) async fn session(&self, purpose: Purpose) -> Result<Session> {
        Session::open(&self.options, purpose).await.map_err(|error| match error.kind() {
            ErrorKind::Usage if purpose == Purpose::Replication => {
                Error::usage(format!("{error}. Run: alter role {} replication;", quote(self.options.get_username())))
            }
            _ => error,
        })
    }

    async fn checked(&self, bookmark: Option<&Bookmark>) -> Result<(Survey, Log)> {
        let (survey, log) = (self.survey().await?, self.log().await?);
        if let Some(gap) = bookmark.and_then(|it| log.gap(it).or_else(|| self.gap(&survey, it))) {
            return Err(Error::permanent(gap));
        }
        survey.covered()?;
        if survey.slot.is_none() {
            self.database.read().await?.check_room_for_slot().await?;
        }
        Ok((survey, log))
    }

    async fn lsn(&self, query: &str) -> Result<u64> {
        let row = self.session(Purpose::Queries).await?.query(query).await?;
        Ok(Lsn::parse(row.first().map_or("", String::as_str)).map_err(Error::failed)?.0)
    }

    async fn survey(&self) -> Result<Survey> {
        let mut tx = self.database.snapshot().await?;
        tx.check_wal_level().await?;
        let table = tx.captured_table(&self.capture).await?;
        let (cover, slot) = (tx.cover(&self.capture, &table).await?, tx.slot(&self.capture.slot).await?);
        tx.finish_reading().await;
        Ok(Survey { table, cover, slot })
    }

    async fn log(&self) -> Result<Log> {
        match &self.session(Purpose::Replication).await?.query("IDENTIFY_SYSTEM").await?[..] {
            [cluster, timeline, end, ..] => {
                Ok(Log { history: format!("{cluster}/{timeline}"), end: Lsn::parse(end).map_err(Error::failed)?.0 })
            }
            _ => Err(Error::failed("the server did not identify itself")),
        }
    }

    async fn begin(&self, survey: &Survey, log: Log) -> Result<Bookmark> {
        let (cover, name) = (survey.covered()?.clone(), &self.capture.slot);
        let lsn = match &survey.slot {
            Some(Slot { is_lost: true, .. }) => {
                return Err(Error::usage(format!(
                    "the slot `{name}` is invalidated. Run: select pg_drop_replication_slot('{name}');"
                )));
            }
            Some(Slot { confirmed: Some(lsn), .. }) => *lsn,
            Some(_) => return Err(Error::new(ErrorKind::Transient, format!("the slot `{name}` is being created"))),
            None => {
                tracing::info!("Creating the slot `{name}`, once the transactions that are writing have ended.");
                self.lsn(&format!("select lsn from pg_create_logical_replication_slot('{name}', 'pgoutput')")).await?
            }
        };
        Ok(Bookmark {
            mark: Mark { lsn, rows: 0 },
            history: log.history,
            cover,
            copied_to: self.capture.copies.then(Vec::new),
        })
    }

    fn gap(&self, survey: &Survey, bookmark: &Bookmark) -> Option<String> {
        let (Capture { slot: name, publication, .. }, table) = (&*self.capture, &survey.table.name);
        Some(match (&survey.slot, survey.covered()) {
            (None, _) => format!("the slot `{name}` is gone"),
            (Some(slot), _) if slot.is_lost => format!("the slot `{name}` is invalidated: its log has been removed"),
            (Some(slot), _) if slot.confirmed.is_none_or(|lsn| lsn > bookmark.mark.lsn) => {
                format!("the slot `{name}` is ahead of what Recoup has read: it was made anew, or has another reader")
            }
            (_, Err(uncovered)) => uncovered.message().trim_end_matches(';').to_owned(),
            (_, Ok(cover)) if *cover != bookmark.cover => {
                format!("the publication `{publication}` has been changed, and may have left out inserts into {table}")
            }
            _ => return None,
        })
    }
}

impl Survey {
    fn covered(&self) -> Result<&Cover> {
        let unpublished = |mend| format!("the inserts into {} are not published. Run: {mend}", self.table.name);
        self.cover.as_ref().map_err(|mend| Error::usage(unpublished(mend)))
    }
}

impl Log {
    fn gap(&self, bookmark: &Bookmark) -> Option<String> {
        (self.history != bookmark.history || self.end < bookmark.mark.lsn)
            .then(|| "the server's log is not the one that Recoup has read, as after a restore or a failover".into())
    }
}
