//! How far each batch has come, and the rows that it skipped.

use recoup_core::{Error, ErrorKind, Result, graph::TaskState, skip::SkipClass};
use serde::{Deserialize, Serialize};

use crate::{
    Node, TaskId, Tx,
    driver::{Arg, Filter, Record, Rows, args},
};

/// What a batch has committed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Checkpoint {
    /// Rises each time the batch starts again from its first row.
    pub generation: i64,
    /// Chunks committed in this generation.
    pub chunks: i64,
    /// The engine's own record of position and counts.
    pub progress: Option<String>,
}

/// A row that a batch left out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Skip {
    /// The run's id.
    pub run: String,
    /// The task's name.
    pub task: String,
    /// The row's number among all that the batch read, from 1.
    pub row: u64,
    /// The file or other source.
    pub file: String,
    /// The line in that file.
    pub line: u64,
    /// The kind of reason.
    pub class: SkipClass,
    /// The reason.
    pub cause: String,
    /// The row as the source had it.
    pub raw: String,
    /// Its columns as JSON with the sensitive ones masked, if any field was sensitive when it was skipped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub masked: Option<String>,
}

/// Which skips of a run to list.
#[derive(Debug, Clone, Default)]
pub struct SkipFilter {
    /// The run's id.
    pub run: String,
    /// Of this task.
    pub task: Option<String>,
    /// Of any of these classes.
    pub classes: Vec<SkipClass>,
    /// After this task and row, to fetch the next page.
    pub after: Option<(String, u64)>,
    /// At most so many.
    pub limit: Option<usize>,
}

impl Tx {
    /// The checkpoints of a run, by task.
    pub async fn checkpoints(&mut self, run: &str) -> Result<Vec<(String, Checkpoint)>> {
        let sql = "select generation, chunks, progress, task from recoup_checkpoint where run_id = $1";
        self.query(sql, &args![run]).await?.iter().map(|row| Ok((row.text(3)?, read_checkpoint(row)?))).collect()
    }

    /// The checkpoints of these runs, each with its run and task.
    pub async fn checkpoints_of(&mut self, runs: &[&str]) -> Result<Vec<(String, String, Checkpoint)>> {
        let found = (self.dialect().lookup)("recoup_checkpoint", "c", "c.run_id = v.run");
        let sql = format!("select generation, chunks, progress, run_id, task from v {found}");
        let read = |row: &Record| Ok((row.text(3)?, row.text(4)?, read_checkpoint(row)?));
        self.with_rows(&Rows::new("run", runs.iter().map(|run| args![*run])), &sql).await?.iter().map(read).collect()
    }

    /// A task's checkpoint, or an empty one.
    pub async fn checkpoint(&mut self, id: TaskId<'_>) -> Result<Checkpoint> {
        let sql = "select generation, chunks, progress from recoup_checkpoint where run_id = $1 and task = $2";
        self.query_first(sql, &args![id.run, id.task])
            .await?
            .as_ref()
            .map_or(Ok(Checkpoint::default()), read_checkpoint)
    }

    /// Stores a checkpoint, whatever was there.
    pub async fn put_checkpoint(&mut self, id: TaskId<'_>, new: &Checkpoint) -> Result<()> {
        let sql = "insert into recoup_checkpoint values ($1, $2, $3, $4, $5) on conflict (run_id, task)
            do update set generation = excluded.generation, chunks = excluded.chunks, progress = excluded.progress";
        self.execute(sql, &args![id.run, id.task, new.generation, new.chunks, new.progress.as_ref()]).await.map(drop)
    }

    /// Whether a task is running.
    pub async fn is_running(&mut self, id: TaskId<'_>) -> Result<bool> {
        self.find_running(id, "").await
    }

    /// The same, and the task's row is locked until the transaction ends.
    pub async fn lock_running(&mut self, id: TaskId<'_>) -> Result<bool> {
        self.find_running(id, self.dialect().for_update).await
    }

    async fn find_running(&mut self, id: TaskId<'_>, lock: &str) -> Result<bool> {
        let sql = format!("select state from recoup_task where run_id = $1 and name = $2 {lock}");
        let state = self.query_first(&sql, &args![id.run, id.task]).await?.map(|row| row.parse(0)).transpose()?;
        Ok(state == Some(TaskState::Running))
    }

    /// Whether another node is alive, which might take partitions.
    pub async fn has_peers(&mut self, node: &Node) -> Result<bool> {
        let now = self.dialect().now;
        let sql = format!("select 1 from recoup_node where id <> $1 and has_left = 0 and alive_until > {now} limit 1");
        Ok(self.query_first(&sql, &args![node.id()]).await?.is_some())
    }

    /// Removes the leases of a batch's partitions, which fences their holders.
    pub async fn drop_leases(&mut self, names: &[String]) -> Result<()> {
        let mut filter = Filter::default();
        filter.and_any("name", names);
        if !names.is_empty() {
            self.execute(&format!("delete from recoup_lease where {}", filter.sql()), &filter.args).await?;
        }
        Ok(())
    }

    /// A task's checkpoint, which is created if it has none.
    pub async fn open_checkpoint(&mut self, id: TaskId<'_>) -> Result<Checkpoint> {
        let sql = "insert into recoup_checkpoint values ($1, $2, 0, 0, null)
            on conflict (run_id, task) do update set chunks = recoup_checkpoint.chunks
            returning generation, chunks, progress";
        read_checkpoint(&self.query_one(sql, &args![id.run, id.task]).await?)
    }

    /// Stores `next`, if the stored checkpoint is the one just before it.
    pub async fn advance_checkpoint(&mut self, id: TaskId<'_>, next: &Checkpoint) -> Result<()> {
        let sql = "update recoup_checkpoint set chunks = $4, progress = $5
            where run_id = $1 and task = $2 and generation = $3 and chunks = $4 - 1";
        swapped(self.execute(sql, &args![id.run, id.task, next.generation, next.chunks, next.progress.as_ref()]).await?)
    }

    /// Makes a batch start again from its first row. Rows that it wrote and items that it released stay.
    pub async fn restart_batch(&mut self, id: TaskId<'_>) -> Result<()> {
        for sql in [
            "update recoup_checkpoint set generation = generation + 1, chunks = 0, progress = null",
            "delete from recoup_skip",
            // Their rows may be in a table by now, and come back as duplicates that are still unpaid.
            "update recoup_staged_item set row_number = 0",
        ] {
            self.execute(&format!("{sql} where run_id = $1 and task = $2"), &args![id.run, id.task]).await?;
        }
        Ok(())
    }

    /// Stores skipped rows.
    pub async fn add_skips(&mut self, skips: &[Skip]) -> Result<()> {
        let rows = skips.iter().map(|skip| {
            let (cause, raw) = (Arg::note(&*skip.cause), Arg::note(&*skip.raw));
            args![
                &skip.run,
                &skip.task,
                skip.row,
                &skip.file,
                skip.line,
                skip.class.as_str(),
                cause,
                raw,
                skip.masked.as_ref()
            ]
        });
        let rows = Rows::new("run_id, task, row_number, origin, line, class, cause, raw, masked", rows);
        self.with_rows(&rows, "insert into recoup_skip select * from v").await.map(drop)
    }

    /// The skips that match, by task and row.
    pub async fn skips(&mut self, wanted: &SkipFilter) -> Result<Vec<Skip>> {
        let mut filter = Filter::default();
        filter.and_some("run_id =", Some(&wanted.run));
        filter.and_some("task =", wanted.task.as_ref());
        filter.and_any("class", wanted.classes.iter().map(|class| class.as_str()));
        if let Some((task, row)) = &wanted.after {
            let after = format!("(task, row_number) > ({}, {})", filter.bind(task), filter.bind(*row));
            filter.and(after);
        }
        let limit = filter.bind(wanted.limit.unwrap_or(usize::MAX));
        let sql = format!("select * from recoup_skip where {} order by task, row_number limit {limit}", filter.sql());
        let read = |row: &Record| {
            Ok(Skip {
                run: row.text(0)?,
                task: row.text(1)?,
                row: row.int(2)?,
                file: row.text(3)?,
                line: row.int(4)?,
                class: row.parse(5)?,
                cause: row.text(6)?,
                raw: row.text(7)?,
                masked: row.maybe_text(8)?,
            })
        };
        self.query(&sql, &filter.args).await?.iter().map(read).collect()
    }
}

pub(crate) fn read_checkpoint(row: &Record) -> Result<Checkpoint> {
    Ok(Checkpoint { generation: row.int(0)?, chunks: row.int(1)?, progress: row.maybe_text(2)? })
}

pub(crate) fn swapped(rows_changed: u64) -> Result<()> {
    match rows_changed {
        1 => Ok(()),
        _ => Err(Error::new(ErrorKind::Replaced, "the task's checkpoint has moved on")),
    }
}
