//! Runs lose their logs, and successful ones their details. The run's own row stays, so that it is never made again.

use jiff::Timestamp;
use recoup_core::Result;

use super::PAGE;
use crate::{
    Database, Tx,
    driver::{Record, Rows, args},
    transact,
};

/// Whether the run `r` has ended, keeps no incident open, and has no event under way.
pub(super) const IS_AT_REST: &str = "(r.state in ('success', 'failed', 'cancelled')
    and (select 1 from recoup_run_alarm a where a.run_id = r.id limit 1) is null
    and (select 1 from recoup_outbox_open e where e.run_id = r.id limit 1) is null)";

const RUNS_AT_ONCE: usize = 20;
/// A piece of a log may be a megabyte.
const LOG_PIECES: usize = 50;

/// What a run still has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kept {
    /// Logs from before its last end.
    Logs,
    /// It has succeeded, and has tasks or skipped rows that can go.
    Details,
}

/// A run, and when it ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ended {
    /// Its id.
    pub run: String,
    /// When it last ended.
    pub at: Timestamp,
}

impl Tx {
    /// The next few runs behind `after` that ended before `before` and still have this.
    pub async fn runs_keeping(&mut self, kept: Kept, after: Option<&Ended>, before: Timestamp) -> Result<Vec<Ended>> {
        // Each is the condition of a partial index, word for word.
        let index = match kept {
            Kept::Logs => "ended_at > logs_pruned_until",
            Kept::Details => "state = 'success' and is_swept = 0",
        };
        let sql = format!(
            "select id, ended_at from recoup_run where {index} and (ended_at, id) > ($1, $2) and ended_at < $3
            order by ended_at, id limit {RUNS_AT_ONCE}"
        );
        let (at, run) = after.map_or((Timestamp::MIN, ""), |after| (after.at, &after.run));
        let read = |row: &Record| Ok(Ended { run: row.text(0)?, at: row.time(1)? });
        self.query(&sql, &args![at, run, before]).await?.iter().map(read).collect()
    }

    /// Marks a run's logs as pruned, and keeps it from being resumed until the transaction ends. False if it is not at rest.
    pub async fn give_up_logs(&mut self, ended: &Ended) -> Result<bool> {
        let sql = format!(
            "update recoup_run as r set pruned = coalesce(pruned, 'logs') where id = $1 and ended_at + 0 = $2 and {IS_AT_REST}"
        );
        Ok(self.execute(&sql, &args![&ended.run, ended.at]).await? == 1)
    }

    /// Deletes some of a run's logs, and says whether that was all.
    pub async fn sweep_logs(&mut self, ended: &Ended) -> Result<bool> {
        let is_done = self.sweep("recoup_task_log", "task, attempt, first_byte", &ended.run, LOG_PIECES).await?;
        if is_done {
            let sql = "update recoup_run set logs_pruned_until = $2 where id = $1";
            self.execute(sql, &args![&ended.run, ended.at]).await?;
        }
        Ok(is_done)
    }

    /// Marks a successful run as pruned, and deletes its lease. False if it is not at rest, or a live node holds that.
    ///
    /// Lease ids are never used again, so whoever held it can commit nothing, and whoever takes it next sees the mark.
    pub async fn give_up_details(&mut self, ended: &Ended, lease: &str) -> Result<bool> {
        // With no row to lock, a process could take the lease and read the run before the mark is committed.
        let lock = "insert into recoup_lease as l (name, epoch) values ($1, 0) on conflict (name) do update set epoch = l.epoch";
        self.execute(lock, &args![lease]).await?;
        if self.holder(lease).await?.is_some() {
            return Ok(false);
        }
        self.execute("delete from recoup_lease where name = $1", &args![lease]).await?;
        let sql = format!(
            "update recoup_run as r set pruned = 'details'
            where id = $1 and ended_at + 0 = $2 and state || '' = 'success' and (pruned = 'details' or {IS_AT_REST})"
        );
        Ok(self.execute(&sql, &args![&ended.run, ended.at]).await? == 1)
    }

    /// Deletes some of a pruned run's skipped rows, and says whether that was all.
    pub async fn sweep_skips(&mut self, run: &str) -> Result<bool> {
        Ok(self.sweep("recoup_skip", "task, row_number", run, PAGE).await?
            && self.sweep("recoup_staged_item", "task, item_key", run, PAGE).await?)
    }

    /// Deletes these tasks of a pruned run, with their checkpoints, and records that nothing more of it will go.
    pub async fn sweep_tasks(&mut self, run: &str, tasks: &[String]) -> Result<()> {
        for rows in ["recoup_task where (run_id, name)", "recoup_checkpoint where (run_id, task)"] {
            let gone = Rows::new("run, gone", tasks.iter().map(|task| args![run, task]));
            self.with_rows(&gone, &format!("delete from {rows} in (select run, gone from v)")).await?;
        }
        // The partitions of batches have names such as `load#2`. One that never finished has left its lease.
        let partitions = "from recoup_checkpoint where run_id = $1 and task like '%#%'";
        let leases = format!("recoup_lease where name in (select 'part:' || run_id || '/' || task {partitions})");
        for sql in [format!("delete from {leases}"), format!("delete {partitions}")] {
            self.execute(&sql, &args![run]).await?;
        }
        self.execute("update recoup_run set is_swept = 1 where id = $1", &args![run]).await.map(drop)
    }

    async fn sweep(&mut self, table: &str, key: &str, run: &str, most: usize) -> Result<bool> {
        let sql = format!(
            "delete from {table} where (run_id, {key}) in
                (select run_id, {key} from {table} where run_id = $1 order by {key} limit {most})"
        );
        Ok(self.execute(&sql, &args![run]).await? < most as u64)
    }
}

impl Database {
    /// Deletes the receipts that a pruned run has left here. They hold the rows of each task's last chunk.
    ///
    /// # Errors
    /// If the database fails.
    pub async fn forget_receipts(&self, run: &str) -> Result<()> {
        transact!(self.repeatable(), |tx| {
            if tx.has_table("recoup_receipt").await? {
                tx.execute("delete from recoup_receipt where run_id = $1", &args![run]).await?;
            }
            Ok(())
        })
    }
}
