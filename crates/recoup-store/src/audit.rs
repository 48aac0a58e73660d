//! Who did what, and why.

use jiff::Timestamp;
use recoup_core::Result;
use serde::{Deserialize, Serialize};

use crate::{
    Tx,
    driver::{Arg, Record, args},
};

/// One operator command.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct AuditEntry {
    /// When.
    pub at: Timestamp,
    /// Who.
    pub operator: String,
    /// What, such as `items retry`.
    pub command: String,
    /// On what.
    pub target: String,
    /// The reason given.
    pub why: String,
}

impl Tx {
    /// The number of the newest entry, or 0.
    pub async fn last_order(&mut self) -> Result<i64> {
        self.query_one("select coalesce((select id from recoup_audit order by id desc limit 1), 0)", &[]).await?.int(0)
    }

    /// Adds to the audit trail.
    pub async fn audit(&mut self, entry: &AuditEntry) -> Result<()> {
        let sql = "insert into recoup_audit (at, operator, command, target, why) values ($1, $2, $3, $4, $5)";
        let [operator, target, why] = [&entry.operator, &entry.target, &entry.why].map(|text| Arg::note(&**text));
        self.execute(sql, &args![entry.at, operator, &entry.command, target, why]).await.map(drop)
    }

    /// The last `limit` entries, newest first.
    pub async fn audit_trail(&mut self, limit: usize) -> Result<Vec<AuditEntry>> {
        Ok(self.audit_before(None, limit).await?.into_iter().map(|(_, entry)| entry).collect())
    }

    /// The last `limit` entries before the one with this number, newest first, each with its number.
    pub async fn audit_before(&mut self, before: Option<i64>, limit: usize) -> Result<Vec<(i64, AuditEntry)>> {
        let sql =
            "select at, operator, command, target, why, id from recoup_audit where id < $1 order by id desc limit $2";
        let read = |row: &Record| {
            let entry = AuditEntry {
                at: row.time(0)?,
                operator: row.text(1)?,
                command: row.text(2)?,
                target: row.text(3)?,
                why: row.text(4)?,
            };
            Ok((row.int(5)?, entry))
        };
        self.query(sql, &args![before.unwrap_or(i64::MAX), limit]).await?.iter().map(read).collect()
    }
}
