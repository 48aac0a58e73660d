//! Incidents: at most one open for each cause.

use jiff::Timestamp;
use recoup_core::Result;
use serde::Serialize;

use crate::{
    Tx,
    driver::{Arg, Record, args},
};

const INCIDENT: &str = "id, cause, summary, occurrences, opened_at, notified_at, resolved_at";

/// Something that needs, or needed, a person.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Incident {
    /// Its number.
    pub id: i64,
    /// What it is about, such as `items:bank`.
    pub cause: String,
    /// The latest occurrence, in words.
    pub summary: String,
    /// How often it has occurred.
    pub occurrences: u64,
    /// When it first did.
    pub opened_at: Timestamp,
    /// When a person was last told.
    pub notified_at: Option<Timestamp>,
    /// When the cause went away.
    pub resolved_at: Option<Timestamp>,
}

impl Tx {
    /// Opens an incident for `cause`, or adds to the open one. It stays locked until the transaction ends.
    pub async fn record_occurrence(
        &mut self,
        cause: &str,
        summary: &str,
        count: usize,
        now: Timestamp,
    ) -> Result<Incident> {
        let sql = format!(
            "insert into recoup_incident (cause, summary, occurrences, opened_at) values ($1, $2, $3, $4)
            on conflict (cause) where resolved_at is null
            do update set summary = excluded.summary, occurrences = recoup_incident.occurrences + excluded.occurrences
            returning {INCIDENT}"
        );
        read_incident(&self.query_one(&sql, &args![cause, Arg::note(summary), count, now]).await?)
    }

    /// The open incident for `cause`. It stays locked, so no occurrence can slip in before it is resolved.
    pub async fn lock_incident(&mut self, cause: &str) -> Result<Option<Incident>> {
        let lock = self.dialect().for_update;
        let sql = format!("select {INCIDENT} from recoup_incident where cause = $1 and resolved_at is null {lock}");
        self.query_first(&sql, &args![cause]).await?.as_ref().map(read_incident).transpose()
    }

    /// Stores when an incident was notified and resolved.
    pub async fn save_incident(&mut self, incident: &Incident) -> Result<()> {
        let sql = "update recoup_incident set notified_at = $2, resolved_at = $3 where id = $1";
        self.execute(sql, &args![incident.id, incident.notified_at, incident.resolved_at]).await.map(drop)
    }

    /// The open incidents, or all of them, newest first.
    pub async fn incidents(&mut self, resolved_too: bool, limit: usize) -> Result<Vec<Incident>> {
        let open = if resolved_too { "" } else { "where resolved_at is null" };
        let sql = format!("select {INCIDENT} from recoup_incident {open} order by id desc limit $1");
        self.query(&sql, &args![limit]).await?.iter().map(read_incident).collect()
    }
}

fn read_incident(row: &Record) -> Result<Incident> {
    Ok(Incident {
        id: row.int(0)?,
        cause: row.text(1)?,
        summary: row.text(2)?,
        occurrences: row.int(3)?,
        opened_at: row.time(4)?,
        notified_at: row.maybe_time(5)?,
        resolved_at: row.maybe_time(6)?,
    })
}
