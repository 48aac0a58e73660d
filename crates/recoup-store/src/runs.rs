//! Runs and their tasks.

use jiff::{Timestamp, civil::Date};
use recoup_core::{
    Map, Result,
    graph::{RunState, TaskState},
};

use crate::{
    Tx,
    driver::{Arg, Filter, Record, Rows, args},
    to_json,
};

const RUN: &str = "id, pipeline, state, logical_time, date, interval_start, interval_end, params, cancel_requested,
    error, started_at, ended_at";
const TASK: &str =
    "run_id, name, position, state, attempts, failures, crashes, due_at, started_at, ended_at, error, outputs";

/// One run of a pipeline.
#[derive(Debug, Clone, PartialEq)]
pub struct Run {
    /// Derived from the pipeline, logical time and params.
    pub id: String,
    /// The pipeline's name.
    pub pipeline: String,
    /// Where it stands.
    pub state: RunState,
    /// The time that it stands for.
    pub logical_time: Timestamp,
    /// The logical time's day in the pipeline's zone.
    pub date: Date,
    /// The stretch of time that it covers, without its end.
    pub interval: (Timestamp, Timestamp),
    /// Every param, defaults included.
    pub params: Map,
    /// Whether a person has asked to cancel it.
    pub cancel_requested: bool,
    /// Why it failed.
    pub error: Option<String>,
    /// When it first started.
    pub started_at: Timestamp,
    /// When it last ended.
    pub ended_at: Option<Timestamp>,
}

/// Which runs to list, newest first.
#[derive(Debug, Clone, Default)]
pub struct RunFilter {
    /// Of this pipeline.
    pub pipeline: Option<String>,
    /// In any of these states.
    pub states: Vec<RunState>,
    /// Neither successful nor cancelled.
    pub unfinished: bool,
    /// At most so many.
    pub limit: Option<usize>,
}

/// One task of one run.
#[derive(Debug, Clone, Copy)]
pub struct TaskId<'a> {
    /// The run's id.
    pub run: &'a str,
    /// The task's name.
    pub task: &'a str,
}

/// The stored state of a task.
#[derive(Debug, Clone, PartialEq)]
pub struct Task {
    /// Its name in the pipeline.
    pub name: String,
    /// Its place in listings.
    pub position: usize,
    /// Where it stands.
    pub state: TaskState,
    /// Attempts begun, over all resumes.
    pub attempts: u32,
    /// Failures since the run was last resumed.
    pub failures: u32,
    /// Crashes since it last made progress.
    pub crashes: u32,
    /// When its next attempt is due.
    pub due: Option<Timestamp>,
    /// When its last attempt began.
    pub started_at: Option<Timestamp>,
    /// When its last attempt ended.
    pub ended_at: Option<Timestamp>,
    /// Its last error.
    pub error: Option<String>,
    /// What it gave later tasks.
    pub outputs: Map,
}

impl Task {
    /// A task that has not started.
    pub fn new(name: &str, position: usize) -> Self {
        Self {
            name: name.to_owned(),
            position,
            state: TaskState::Pending,
            attempts: 0,
            failures: 0,
            crashes: 0,
            due: None,
            started_at: None,
            ended_at: None,
            error: None,
            outputs: Map::new(),
        }
    }
}

impl Tx {
    /// Stores a new run. One that exists stays as it is.
    pub async fn create_run(&mut self, run: &Run) -> Result<()> {
        let row = args![
            &run.id,
            &run.pipeline,
            run.state.as_str(),
            run.logical_time,
            run.date.to_string(),
            run.interval.0,
            run.interval.1,
            to_json(&run.params),
            run.cancel_requested,
            Arg::note(run.error.as_deref()),
            run.started_at,
            run.ended_at
        ];
        let sql = format!("insert into recoup_run ({RUN}) select * from v where true on conflict do nothing");
        self.with_rows(&Rows::new(RUN, [row]), &sql).await.map(drop)
    }

    /// Stores a run's state, error and end.
    pub async fn save_run(&mut self, run: &Run) -> Result<()> {
        let sql = "update recoup_run set state = $2, error = $3, ended_at = $4 where id = $1";
        self.execute(sql, &args![&run.id, run.state.as_str(), Arg::note(run.error.as_deref()), run.ended_at])
            .await
            .map(drop)
    }

    /// Asks whoever drives a run to cancel it, or takes that back. False if it has succeeded or is unknown.
    pub async fn set_cancel_requested(&mut self, run: &str, requested: bool) -> Result<bool> {
        let sql = "update recoup_run set cancel_requested = $2 where id = $1 and state <> 'success'";
        Ok(self.execute(sql, &args![run, requested]).await? == 1)
    }

    /// The run with this id.
    pub async fn run(&mut self, id: &str) -> Result<Option<Run>> {
        let sql = format!("select {RUN} from recoup_run where id = $1");
        self.query_first(&sql, &args![id]).await?.as_ref().map(read_run).transpose()
    }

    /// The runs that match, newest first.
    pub async fn runs(&mut self, wanted: &RunFilter) -> Result<Vec<Run>> {
        let mut filter = Filter::default();
        filter.and_some("pipeline =", wanted.pipeline.as_ref());
        filter.and_any("state", wanted.states.iter().map(|state| state.as_str()));
        if wanted.unfinished {
            filter.and("state <> 'success' and state <> 'cancelled'");
        }
        let limit = filter.bind(wanted.limit.unwrap_or(usize::MAX));
        let sql = format!("select {RUN} from recoup_run where {} order by started_at desc limit {limit}", filter.sql());
        self.query(&sql, &filter.args).await?.iter().map(read_run).collect()
    }

    /// A run's tasks, in their order.
    pub async fn tasks(&mut self, run: &str) -> Result<Vec<Task>> {
        let sql = format!("select {TASK} from recoup_task where run_id = $1 order by position, name");
        self.query(&sql, &args![run]).await?.iter().map(read_task).collect()
    }

    /// Stores these tasks of a run, new or not.
    pub async fn save_tasks(&mut self, run: &str, tasks: &[&Task]) -> Result<()> {
        let rows = tasks.iter().map(|task| {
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
                (!task.outputs.is_empty()).then(|| to_json(&task.outputs))
            ]
        });
        let sql = format!(
            "insert into recoup_task ({TASK}) select * from v where true on conflict (run_id, name) do update set
                position = excluded.position, state = excluded.state, attempts = excluded.attempts,
                failures = excluded.failures, crashes = excluded.crashes, due_at = excluded.due_at,
                started_at = excluded.started_at, ended_at = excluded.ended_at, error = excluded.error,
                outputs = excluded.outputs"
        );
        self.with_rows(&Rows::new(TASK, rows), &sql).await.map(drop)
    }

    /// Records that a task has made progress, so that its earlier crashes were no loop.
    pub async fn forget_crashes(&mut self, id: TaskId<'_>) -> Result<()> {
        let sql = "update recoup_task set crashes = 0 where run_id = $1 and name = $2";
        self.execute(sql, &args![id.run, id.task]).await.map(drop)
    }

    /// Keeps the output of one attempt.
    pub async fn save_log(&mut self, id: TaskId<'_>, attempt: u32, log: &str) -> Result<()> {
        let sql = "insert into recoup_task_log values ($1, $2, $3, $4)
            on conflict (run_id, task, attempt) do update set log = excluded.log";
        self.execute(sql, &args![id.run, id.task, attempt, Arg::note(log)]).await.map(drop)
    }

    /// The output of each attempt that had any, by attempt number.
    pub async fn logs(&mut self, id: TaskId<'_>) -> Result<Vec<(u32, String)>> {
        let sql = "select attempt, log from recoup_task_log where run_id = $1 and task = $2 order by attempt";
        self.query(sql, &args![id.run, id.task]).await?.iter().map(|row| Ok((row.int(0)?, row.text(1)?))).collect()
    }
}

fn read_run(row: &Record) -> Result<Run> {
    Ok(Run {
        id: row.text(0)?,
        pipeline: row.text(1)?,
        state: row.parse(2)?,
        logical_time: row.time(3)?,
        date: row.parse(4)?,
        interval: (row.time(5)?, row.time(6)?),
        params: row.json(7)?,
        cancel_requested: row.flag(8)?,
        error: row.maybe_text(9)?,
        started_at: row.time(10)?,
        ended_at: row.maybe_time(11)?,
    })
}

fn read_task(row: &Record) -> Result<Task> {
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
    })
}
