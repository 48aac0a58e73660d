//! Operators' changes to runs, on their way to the processes that drive those runs.

use jiff::Timestamp;
use recoup_core::Result;

use crate::{Tx, driver::args};

/// The row of a caller that has died stays this long, so that one which was only frozen still finds its answer.
const KEEP_EXPIRED_MICROS: i64 = 86_400 * 1_000_000;

impl Tx {
    /// Asks a run's driver for a change, under an id that the caller chooses.
    pub async fn request_edit(&mut self, id: i64, run: &str, request: &str, expires_at: Timestamp) -> Result<()> {
        let sql = format!("delete from recoup_run_edit where expires_at + {KEEP_EXPIRED_MICROS} < $1");
        self.execute(&sql, &args![expires_at]).await?;
        let sql = "insert into recoup_run_edit (id, run_id, request, expires_at) values ($1, $2, $3, $4)
            on conflict do nothing";
        self.execute(sql, &args![id, run, request, expires_at]).await.map(drop)
    }

    /// The id and text of each request that waits for this run's driver, oldest first.
    pub async fn open_edits(&mut self, run: &str, now: Timestamp) -> Result<Vec<(i64, String)>> {
        let sql = "select id, request from recoup_run_edit where run_id = $1 and answer is null and expires_at > $2
            order by expires_at";
        self.query(sql, &args![run, now]).await?.iter().map(|row| Ok((row.int(0)?, row.text(1)?))).collect()
    }

    /// The runs for whose driver a request waits.
    pub async fn runs_with_open_edits(&mut self, now: Timestamp) -> Result<Vec<String>> {
        let sql = "select run_id from recoup_run_edit where answer is null and expires_at > $1";
        self.query(sql, &args![now]).await?.iter().map(|row| row.text(0)).collect()
    }

    /// Answers a request. False if it has an answer or was withdrawn, and so must not be carried out.
    pub async fn answer_edit(&mut self, id: i64, answer: &str) -> Result<bool> {
        let sql = "update recoup_run_edit set answer = $2 where id = $1 and answer is null";
        Ok(self.execute(sql, &args![id, answer]).await? == 1)
    }

    /// Removes a request and gives its answer. If it has none, it was not carried out and never will be.
    pub async fn withdraw_edit(&mut self, id: i64) -> Result<Option<String>> {
        let sql = "delete from recoup_run_edit where id = $1 returning answer";
        self.query_first(sql, &args![id]).await?.map_or(Ok(None), |row| row.maybe_text(0))
    }
}
