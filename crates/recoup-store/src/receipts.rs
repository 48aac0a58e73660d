//! Receipts: the proof, kept in a database other than the store, of what a task has committed there.

use recoup_core::{Error, ErrorKind, Result};

use crate::{
    Checkpoint, Database, Syntax, TaskId, Tx,
    batches::{read_checkpoint, swapped},
    driver::{Connection, Pool, args},
    transact,
};

const OF_GENERATION: &str =
    "select generation, chunks, progress from recoup_receipt where run_id = $1 and task = $2 and generation = $3";

/// The last chunk that a task committed in another database.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Receipt {
    /// The task's checkpoint after that chunk.
    pub checkpoint: Checkpoint,
    /// Rises each time a process takes the task over.
    pub epoch: i64,
    /// What the store must still record of that chunk, in the engine's own form.
    ///
    /// `None` after a chunk means that it was torn: a statement committed a part of it, and the rest never followed.
    pub records: Option<String>,
}

impl Database {
    /// Reads a task's receipt, and from then on refuses the chunks of any earlier reader.
    ///
    /// A receipt of an older generation is reset. The table is created if it is missing.
    ///
    /// # Errors
    /// If the database fails.
    pub async fn take_over_receipt(&self, id: TaskId<'_>, generation: i64) -> Result<Receipt> {
        transact!(self.repeatable(), |tx| {
            tx.prepare_receipts().await?;
            let args = args![id.run, id.task, generation];
            if let Connection::Postgres(_) = tx.connection {
                // An earlier reader that froze within a `COPY` would keep the receipt locked past any timeout.
                let evict = "select pg_terminate_backend(pid) from pg_stat_activity where usename = current_user
                    and backend_xid = (select xmax from recoup_receipt where run_id = $1 and task = $2)";
                tx.execute(evict, &args[..2]).await?;
            }
            let reset = "update recoup_receipt set generation = $3, chunks = 0, progress = null, records = null
                where run_id = $1 and task = $2 and generation < $3";
            tx.execute(reset, &args).await?;
            let or_else = match tx.syntax() {
                Syntax::Standard => "on conflict (run_id, task) do update set",
                Syntax::Mysql => "on duplicate key update",
            };
            let take = format!(
                "insert into recoup_receipt values ($1, $2, $3, 1, 0, null, null)
                {or_else} epoch = recoup_receipt.epoch + 1"
            );
            tx.execute(&take, &args).await?;
            let read = "select generation, chunks, progress, epoch, records from recoup_receipt
                where run_id = $1 and task = $2";
            let row = tx.query_one(read, &args[..2]).await?;
            Ok(Receipt { checkpoint: read_checkpoint(&row)?, epoch: row.int(3)?, records: row.maybe_text(4)? })
        })
    }

    /// Whether it is an SQLite file.
    pub fn is_file(&self) -> bool {
        matches!(self.pool, Pool::Sqlite(_))
    }

    /// Whether it has this receipt, of this generation.
    ///
    /// # Errors
    /// If the database fails.
    pub async fn has_receipt(&self, id: TaskId<'_>, generation: i64) -> Result<bool> {
        let (mut tx, args) = (self.read().await?, args![id.run, id.task, generation]);
        Ok(tx.has_table("recoup_receipt").await? && tx.query_first(OF_GENERATION, &args).await?.is_some())
    }
}

impl Tx {
    /// Reads and locks a receipt that a batch's partitions share.
    pub async fn lock_receipt(&mut self, id: TaskId<'_>, generation: i64) -> Result<Checkpoint> {
        let sql = format!("{OF_GENERATION} {}", self.dialect().for_update);
        let row = self.query_first(&sql, &args![id.run, id.task, generation]).await?;
        read_checkpoint(&row.ok_or_else(|| Error::new(ErrorKind::Replaced, "the task has started again"))?)
    }

    /// Changes the receipt that [`Tx::lock_receipt`] gave.
    pub async fn amend_receipt(&mut self, id: TaskId<'_>, progress: &str) -> Result<()> {
        let sql = "update recoup_receipt set progress = $3 where run_id = $1 and task = $2";
        self.execute(sql, &args![id.run, id.task, progress]).await.map(drop)
    }

    /// Claims the chunk after the stored one. It comes first in its transaction, so a replay never writes twice.
    pub async fn claim_receipt(&mut self, id: TaskId<'_>, epoch: i64, chunk: i64) -> Result<()> {
        let sql = "update recoup_receipt set chunks = $4, records = null
            where run_id = $1 and task = $2 and epoch = $3 and chunks = $4 - 1";
        swapped(self.execute(sql, &args![id.run, id.task, epoch, chunk]).await?)
    }

    /// Completes the receipt that [`Tx::claim_receipt`] began.
    pub async fn fill_receipt(&mut self, id: TaskId<'_>, epoch: i64, progress: &str, records: &str) -> Result<()> {
        self.check_can_roll_back().await?;
        let sql = "update recoup_receipt set progress = $4, records = $5
            where run_id = $1 and task = $2 and epoch = $3 and chunks > 0 and records is null";
        let filled = self.execute(sql, &args![id.run, id.task, epoch, progress, records]).await;
        match filled.map_err(|error| error.context("the chunk's receipt"))? {
            1 => Ok(()),
            _ => Err(Error::failed("a statement ended Recoup's transaction, so its work is not recorded")),
        }
    }

    /// A trigger, view or join may have written a MyISAM table. The server tells only when asked to roll back.
    async fn check_can_roll_back(&mut self) -> Result<()> {
        let Connection::Mysql(connection) = &mut self.connection else { return Ok(()) };
        connection.script("savepoint probe; rollback to probe").await?;
        match connection.warning(&["1196"]).await? {
            None => Ok(()),
            Some(_) => Err(Error::permanent(
                "a trigger, view or statement wrote a table that cannot roll back, and those rows stay; remove them, \
                 and run `alter table … engine = InnoDB` on it",
            )),
        }
    }

    /// Creates the table if it is missing, and refuses a server that may forget a commit.
    async fn prepare_receipts(&mut self) -> Result<()> {
        let on_mysql = self.syntax() == Syntax::Mysql;
        let forgetful = "select 1 from dual where @@innodb_flush_log_at_trx_commit in (0, 2)";
        if on_mysql && !self.script(forgetful).await?.is_empty() {
            return Err(Error::failed(
                "this server may lose committed rows in a crash; run: set global innodb_flush_log_at_trx_commit = 1",
            ));
        }
        if self.has_table("recoup_receipt").await? {
            return Ok(());
        }
        // As text, the keys of the tasks `pay` and `Pay` would be one key to MySQL.
        let (key, text, options) = match on_mysql {
            true => ("varbinary(1024)", "longblob", " engine = InnoDB row_format = dynamic"),
            false => ("text", "text", ""),
        };
        let create = format!(
            "create table if not exists recoup_receipt (run_id {key} not null, task {key} not null, \
            generation bigint not null, epoch bigint not null, chunks bigint not null, progress {text}, \
            records {text}, primary key (run_id, task)){options}"
        );
        self.lock_schema().await?;
        self.script(&create).await.map(drop).map_err(|error| error.context(format!("`{create}`")))
    }
}
