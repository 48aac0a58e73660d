//! One table's inserts from a slot, in the order of their commits.

use std::time::Duration;

use futures_util::FutureExt;
use jiff::Timestamp;
use pgwire_replication::{
    Lsn,
    protocol::{ReplicationCopyData, encode_standby_status_update, parse_copy_data, unix_to_pg_timestamp},
};
use recoup_core::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use sqlx_core::bytes::Bytes;
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    ASKING, Page, Source,
    catalog::Table,
    pgoutput::{self, Message},
    session::{Purpose, Session, broken},
};

const REPORT_EVERY: Duration = Duration::from_secs(1);
pub(super) const LONGEST_SILENCE: Duration = Duration::from_secs(60);
/// Longer than `wal_sender_timeout`, after which the server takes the slot from a frozen reader.
const WAIT_FOR_SLOT: Duration = Duration::from_secs(20);

/// How far the log is read: each transaction whose commit record lies before `lsn`, and the first `rows` of the one at it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Mark {
    pub lsn: u64,
    pub rows: u64,
}

pub(super) struct Stream {
    session: Session,
    table: Table,
    /// For each wanted column, its place in an insert and whether it is binary.
    layout: Vec<(usize, bool)>,
    /// How far the server has got in the transaction that it is sending.
    within: Option<Mark>,
    pub read: Mark,
    /// Somebody waits for our position: a process that drains, or the server, as before it shuts down.
    pub is_asked: bool,
    is_asked_at_commit: bool,
    confirmed: u64,
    reported_at: Instant,
    heard_at: Instant,
}

impl Stream {
    pub(super) async fn start(source: &Source, table: &Table, from: Mark) -> Result<Self> {
        let (slot, publication) = (&source.capture.slot, &source.capture.publication);
        let command = format!(
            r#"START_REPLICATION SLOT "{slot}" LOGICAL {} (proto_version '1', publication_names '"{publication}"', messages 'true')"#,
            Lsn(from.lsn)
        );
        let (mut session, began) = (source.session(Purpose::Replication).await?, Instant::now());
        session.send(&command).await?;
        while let Err(error) = session.receive(b"W").await {
            if error.kind() != ErrorKind::Transient || began.elapsed() > WAIT_FOR_SLOT {
                return Err(error);
            }
            sleep((began.elapsed() / 2).min(REPORT_EVERY)).await;
            session.next_row().await?;
            session.send(&command).await?;
        }
        let (table, now) = (table.clone(), Instant::now());
        let (layout, confirmed) = (Vec::new(), from.lsn);
        Ok(Self {
            session,
            table,
            layout,
            within: None,
            read: from,
            is_asked: false,
            is_asked_at_commit: false,
            confirmed,
            reported_at: now,
            heard_at: now,
        })
    }

    /// Waits for rows until `deadline`, and adds all that are at hand. A large transaction fills several pages.
    pub(super) async fn fill(&mut self, page: &mut Page, deadline: Instant) -> Result<()> {
        if self.reported_at.elapsed() >= REPORT_EVERY {
            self.report().await?;
        }
        while !page.is_full() {
            let message = match self.session.receive(b"dC").now_or_never() {
                Some(message) => message?,
                None if self.is_asked || (!page.rows.is_empty() && self.within.is_none()) => break,
                None => match timeout_at(deadline, self.session.receive(b"dC")).await {
                    Ok(message) => message?,
                    Err(_) if self.heard_at.elapsed() < LONGEST_SILENCE => break,
                    Err(_) => return Err(silence()),
                },
            };
            if message.tag == b'C' {
                return Err(Error::new(ErrorKind::Transient, "the server is shutting down"));
            }
            match parse_copy_data(message.payload).map_err(broken)? {
                ReplicationCopyData::XLogData { data, .. } => self.apply(pgoutput::decode(data)?, page)?,
                ReplicationCopyData::KeepAlive { wal_end, reply_requested, .. } => {
                    self.is_asked |= reply_requested;
                    if self.within.is_none() {
                        self.read = self.read.max(Mark { lsn: wal_end.0, rows: 0 });
                    }
                }
            }
            self.heard_at = Instant::now();
            // What is passed over fills no page.
            if self.heard_at >= deadline {
                break;
            }
        }
        Ok(())
    }

    /// Lets the server drop its log before `lsn`.
    pub(super) async fn confirm(&mut self, lsn: u64) -> Result<()> {
        (self.confirmed, self.is_asked) = (lsn, false);
        self.report().await
    }

    pub(super) async fn report(&mut self) -> Result<()> {
        let now = unix_to_pg_timestamp(Timestamp::now().as_microsecond());
        let wants_answer = self.heard_at.elapsed() > LONGEST_SILENCE / 6;
        self.reported_at = Instant::now();
        self.session.send_copy_data(&encode_standby_status_update(Lsn(self.confirmed), now, wants_answer)).await
    }

    fn apply(&mut self, message: Message, page: &mut Page) -> Result<()> {
        match message {
            Message::Begin { commit } => self.within = Some(Mark { lsn: commit, rows: 0 }),
            Message::Commit { end } => {
                (self.within, self.read) = (None, self.read.max(Mark { lsn: end, rows: 0 }));
                self.is_asked |= std::mem::take(&mut self.is_asked_at_commit);
            }
            Message::Note { prefix } => self.is_asked_at_commit |= prefix == ASKING,
            Message::Relation { table, columns } if table == self.table.oid => self.layout = self.lay_out(&columns)?,
            Message::Insert { table, cells } if table == self.table.oid => {
                let within = self.within.as_mut().filter(|_| !self.layout.is_empty());
                let within = within.ok_or_else(|| Error::failed("the server sent a row out of turn"))?;
                within.rows += 1;
                // A transaction comes again from its start, even if a part of it is stored.
                if *within > self.read {
                    page.add(self.layout.iter().map(|(at, binary)| (cells.get(*at).cloned().flatten(), *binary)))?;
                    self.read = *within;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn lay_out(&self, columns: &[(Bytes, u32)]) -> Result<Vec<(usize, bool)>> {
        let find = |name: &String| {
            let found = columns.iter().enumerate().find(|(_, column)| column.0 == name.as_bytes());
            let (at, (_, data_type)) = found.ok_or_else(|| {
                Error::usage(format!("the slot holds rows of {} that have no column `{name}`", self.table.name))
            })?;
            Ok((at, self.table.binary_types.contains(data_type)))
        };
        self.table.columns.iter().map(|column| find(&column.name)).collect()
    }
}

pub(super) fn silence() -> Error {
    Error::new(ErrorKind::Transient, "the server has been silent for a minute")
}
