//! A folder and a store for one test, seen from outside the engine.

use std::time::{Duration, Instant};

use recoup::{
    Destination, Engine, Pipeline, Project, Result, RunReport, RunRequest, Task, Value,
    batch::{Batch, Column, ColumnType, FileSource},
};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row, SqliteConnection};
use tempfile::TempDir;

pub(crate) struct World {
    pub folder: TempDir,
    pub url: String,
}

impl World {
    pub(crate) async fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { url: format!("sqlite:{}/store.db", folder.path().display()), folder }
    }

    pub(crate) async fn postgres() -> Self {
        Self { url: testbed::postgres_url(), folder: tempfile::tempdir().unwrap() }
    }

    /// Another one, on the same kind of database.
    pub(crate) async fn another(&self) -> Self {
        if self.url.starts_with("sqlite:") { Self::sqlite().await } else { Self::postgres().await }
    }

    /// A project whose events go to `events.jsonl`, pages to `pages.jsonl`, and other alerts to `log.jsonl`.
    pub(crate) fn project(&self, pipeline: Pipeline) -> Project {
        let mut project = Project::new(&*self.url).base(self.folder.path()).pipeline("job", pipeline);
        for name in ["events", "pages", "log"] {
            project = project.destination(name, Destination::file(format!("{name}.jsonl")));
        }
        project.alerts.log.push("log".into());
        project.route("*", "events").page("pages")
    }

    /// A project with one task, `load`.
    pub(crate) fn loading(&self, batch: Batch) -> Project {
        self.project(Pipeline::new().task("load", Task::new(batch)))
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        std::fs::write(self.folder.path().join(name), text).unwrap();
    }

    /// A file's text, which is empty if there is no such file.
    pub(crate) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(name)).unwrap_or_default()
    }

    /// One field of each line of a JSON Lines file.
    pub(crate) fn field(&self, name: &str, field: &str) -> Vec<String> {
        self.read(name).lines().map(|line| Value::from_json(line).unwrap().get(field).unwrap().to_string()).collect()
    }

    /// The action of each page.
    pub(crate) fn pages(&self) -> Vec<String> {
        self.field("pages.jsonl", "action")
    }

    /// PostgreSQL looks for a deadlock only after a second.
    pub(crate) async fn hasten_deadlocks(&self) {
        if !self.url.starts_with("sqlite:") {
            let name = &self.sql("select current_database()::text").await[0];
            self.sql(&format!("alter database {name} set deadlock_timeout = '20ms'")).await;
        }
    }

    /// Runs SQL as another program would. Each row is its values with `|` between them.
    pub(crate) async fn sql(&self, sql: &str) -> Vec<String> {
        macro_rules! lines {
            ($connection:expr) => {{
                let mut connection = $connection.await.unwrap();
                let rows = connection.fetch_all(sqlx::raw_sql(AssertSqlSafe(sql))).await.unwrap();
                connection.close().await.unwrap();
                let mut lines = Vec::new();
                for row in rows {
                    let cell = |at| row.try_get_unchecked::<Option<String>, usize>(at).unwrap().unwrap_or_default();
                    lines.push((0..row.len()).map(cell).collect::<Vec<_>>().join("|"));
                }
                lines
            }};
        }
        if self.url.starts_with("sqlite:") {
            lines!(SqliteConnection::connect(&format!("{}?mode=rwc", self.url)))
        } else {
            lines!(PgConnection::connect(&self.url))
        }
    }
}

/// Reads `name` and `amount` from `in.csv`, and accounts for the amount.
pub(crate) fn from_csv() -> Batch {
    let columns = vec![Column::new("name", ColumnType::Text), Column::new("amount", ColumnType::Integer)];
    Batch::new(FileSource::new("in.csv", columns).unwrap()).total("amount")
}

pub(crate) fn day(day: u32) -> RunRequest {
    RunRequest::new("job").date(&format!("2026-03-{day:02}"))
}

/// Connects, runs the first of March, and closes, as one process would.
pub(crate) async fn run(project: &Project) -> Result<RunReport> {
    run_on(project, 1).await
}

pub(crate) async fn run_on(project: &Project, date: u32) -> Result<RunReport> {
    with_engine(project, async |engine| engine.run(&day(date)).await).await
}

/// Runs the first of March until `stop` ends, wherever the run then is.
pub(crate) async fn run_until(project: &Project, stop: impl Future<Output = ()>) -> Result<RunReport> {
    with_engine(project, async |engine| engine.finish(&engine.start(&day(1)).await?, stop).await).await
}

pub(crate) async fn with_engine<T>(project: &Project, work: impl AsyncFnOnce(&Engine) -> Result<T>) -> Result<T> {
    let engine = Engine::connect(project.clone()).await?;
    let result = tokio::time::timeout(Duration::from_secs(240), work(&engine)).await.expect("it never ended");
    engine.close().await;
    result
}

pub(crate) async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < Duration::from_secs(120), "it never happened");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

#[track_caller]
pub(crate) fn assert_failed(report: &RunReport, cause: &str) {
    let error = report.error.as_deref().unwrap_or("no error");
    assert!(report.state == recoup::RunState::Failed && error.contains(cause), "{}: {error}", report.state);
}

#[track_caller]
pub(crate) fn assert_succeeded(report: &RunReport) {
    assert_eq!(report.ending(), recoup::Ending::Success, "{report:#?}");
}
