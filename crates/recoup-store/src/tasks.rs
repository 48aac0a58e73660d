//! The tasks of runs, and what their commands print.

use recoup_core::{Map, Result, course::Task};

use crate::{
    Tx,
    driver::{Arg, Record, Rows, args},
    to_json,
};

pub(crate) const TASK: &str =
    "run_id, name, position, state, attempts, failures, crashes, due_at, started_at, ended_at, error,
    outputs, generation";

/// One task of one run.
#[derive(Debug, Clone, Copy)]
pub struct TaskId<'a> {
    /// The run's id.
    pub run: &'a str,
    /// The task's name.
    pub task: &'a str,
}

/// A stretch of what one attempt printed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogPiece {
    /// The attempt's number.
    pub attempt: u32,
    /// Where it lies among the bytes that the attempt printed.
    pub bytes: std::ops::Range<u64>,
    /// The text.
    pub text: String,
}

impl Tx {
    /// One task of a run.
    pub async fn task(&mut self, id: TaskId<'_>) -> Result<Option<Task>> {
        let sql = format!("select {TASK} from recoup_task where run_id = $1 and name = $2");
        self.query_first(&sql, &args![id.run, id.task]).await?.as_ref().map(read_task).transpose()
    }

    /// A run's tasks, in their order.
    pub async fn tasks(&mut self, run: &str) -> Result<Vec<Task>> {
        let sql = format!("select {TASK} from recoup_task where run_id = $1 order by position, name");
        self.query(&sql, &args![run]).await?.iter().map(read_task).collect()
    }

    /// Stores these tasks of a run, new or not.
    pub async fn save_tasks(&mut self, run: &str, tasks: &[&Task]) -> Result<()> {
        self.with_rows(&Rows::new(TASK, tasks.iter().map(|task| row(run, task))), &upsert("true")).await.map(drop)
    }

    /// Records that a task has made progress, so that its earlier crashes were no loop.
    pub async fn forget_crashes(&mut self, id: TaskId<'_>) -> Result<()> {
        let sql = "update recoup_task set crashes = 0 where run_id = $1 and name = $2";
        self.execute(sql, &args![id.run, id.task]).await.map(drop)
    }

    /// Stores what a running task has given so far.
    pub async fn save_outputs(&mut self, id: TaskId<'_>, outputs: &Map) -> Result<()> {
        let sql = "update recoup_task set outputs = $3 where run_id = $1 and name = $2";
        self.execute(sql, &args![id.run, id.task, to_json(outputs)]).await.map(drop)
    }

    /// Adds to an attempt's log, and drops the pieces that end more than `keep` bytes before this one does.
    pub async fn append_log(&mut self, id: TaskId<'_>, piece: &LogPiece, keep: u64) -> Result<()> {
        let LogPiece { attempt, bytes, text } = piece;
        let sql = "insert into recoup_task_log values ($1, $2, $3, $4, $5, $6) on conflict do nothing";
        self.execute(sql, &args![id.run, id.task, *attempt, bytes.start, bytes.end, Arg::note(&**text)]).await?;
        if bytes.end > keep {
            let sql = "delete from recoup_task_log where run_id = $1 and task = $2 and attempt = $3 and end_byte <= $4";
            self.execute(sql, &args![id.run, id.task, *attempt, bytes.end - keep]).await?;
        }
        Ok(())
    }

    /// A task's log from this attempt and byte on, in order.
    pub async fn log_pieces(&mut self, id: TaskId<'_>, (attempt, byte): (u32, u64)) -> Result<Vec<LogPiece>> {
        let sql = "select attempt, first_byte, end_byte, log from recoup_task_log
            where run_id = $1 and task = $2 and (attempt, first_byte) >= ($3, $4) order by attempt, first_byte";
        let read =
            |row: &Record| Ok(LogPiece { attempt: row.int(0)?, bytes: row.int(1)?..row.int(2)?, text: row.text(3)? });
        self.query(sql, &args![id.run, id.task, attempt, byte]).await?.iter().map(read).collect()
    }
}

pub(crate) fn row<'a>(run: &'a str, task: &'a Task) -> [Arg<'a>; 13] {
    args![
        run,
        &task.name,
        task.position,
        task.state.as_str(),
        task.attempts,
        task.failures,
        task.crashes,
        task.due,
        task.started_at,
        task.ended_at,
        Arg::note(task.error.as_deref()),
        (!task.outputs.is_empty()).then(|| to_json(&task.outputs)),
        task.generation
    ]
}

/// Stores the tasks in `v` that meet `condition`.
pub(crate) fn upsert(condition: &str) -> String {
    format!(
        "insert into recoup_task ({TASK}) select {TASK} from v where {condition}
        on conflict (run_id, name) do update set
            position = excluded.position, state = excluded.state, attempts = excluded.attempts,
            failures = excluded.failures, crashes = excluded.crashes, due_at = excluded.due_at,
            started_at = excluded.started_at, ended_at = excluded.ended_at, error = excluded.error,
            outputs = excluded.outputs, generation = excluded.generation"
    )
}

pub(crate) fn read_task(row: &Record) -> Result<Task> {
    Ok(Task {
        name: row.text(1)?,
        position: row.int(2)?,
        state: row.parse(3)?,
        attempts: row.int(4)?,
        failures: row.int(5)?,
        crashes: row.int(6)?,
        due: row.maybe_time(7)?,
        started_at: row.maybe_time(8)?,
        ended_at: row.maybe_time(9)?,
        error: row.maybe_text(10)?,
        outputs: row.json(11)?,
        generation: row.int(12)?,
    })
}
