//! Receipts: the proof, kept in a database other than the store, of what a task has committed there.

use recoup_core::Result;

use crate::{
    Checkpoint, Database, TaskId, Tx,
    batches::{read_checkpoint, swapped},
    driver::args,
    transact,
};

/// The last chunk that a task committed in another database.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Receipt {
    /// The task's checkpoint after that chunk.
    pub checkpoint: Checkpoint,
    /// Rises each time a process takes the task over.
    pub epoch: i64,
    /// What the store must still record of that chunk, in the engine's own form.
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
            if !tx.has_table("recoup_receipt").await? {
                tx.lock_schema().await?;
                tx.script(
                    "create table if not exists recoup_receipt (run_id text not null, task text not null,
                        generation bigint not null, epoch bigint not null, chunks bigint not null, progress text,
                        records text, primary key (run_id, task))",
                )
                .await?;
            }
            let args = args![id.run, id.task, generation];
            let reset = "update recoup_receipt set generation = $3, chunks = 0, progress = null, records = null
                where run_id = $1 and task = $2 and generation < $3";
            tx.execute(reset, &args).await?;
            let take = "insert into recoup_receipt values ($1, $2, $3, 1, 0, null, null)
                on conflict (run_id, task) do update set epoch = recoup_receipt.epoch + 1
                returning generation, chunks, progress, epoch, records";
            let row = tx.query_one(take, &args).await?;
            Ok(Receipt { checkpoint: read_checkpoint(&row)?, epoch: row.int(3)?, records: row.maybe_text(4)? })
        })
    }
}

impl Tx {
    /// Claims the chunk after the stored one. It comes first in its transaction, so a replay never writes twice.
    pub async fn claim_receipt(&mut self, id: TaskId<'_>, epoch: i64, chunk: i64) -> Result<()> {
        let sql =
            "update recoup_receipt set chunks = $4 where run_id = $1 and task = $2 and epoch = $3 and chunks = $4 - 1";
        swapped(self.execute(sql, &args![id.run, id.task, epoch, chunk]).await?)
    }

    /// Completes the receipt that [`Tx::claim_receipt`] began.
    pub async fn fill_receipt(&mut self, id: TaskId<'_>, progress: &str, records: &str) -> Result<()> {
        let sql = "update recoup_receipt set progress = $3, records = $4 where run_id = $1 and task = $2";
        swapped(self.execute(sql, &args![id.run, id.task, progress, records]).await?)
    }
}
