//! Looking at runs.

mod orders;

use axum::{
    Json,
    extract::{Path, State},
    response::Response,
};
use recoup::{LogEntry, RunFilter, RunReport, RunState, RunSummary, Skip, SkipFilter, batch::SkipClass};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::{
    Answer, Routes,
    input::names,
    paging::{List, Paging, bad_cursor},
};
use crate::{App, Problem};

/// A page of logs ends with the task that takes it past this.
const LOG_PAGE_BYTES: usize = 4 << 20;

pub(super) fn routes() -> Routes {
    let looks = Routes::new().routes(routes!(list_runs)).routes(routes!(show_run));
    looks.routes(routes!(list_logs)).routes(routes!(list_skips)).merge(orders::routes())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct RunName {
    /// A run's id, or a pipeline's name for its latest run.
    run: String,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Runs {
    /// Of this pipeline.
    pipeline: Option<String>,
    /// In any of these states.
    #[serde(default, deserialize_with = "names")]
    #[param(explode = false)]
    state: Vec<RunState>,
}

/// List runs, newest first
#[utoipa::path(get, path = "/runs", tag = "runs", params(Runs, Paging),
    responses((status = OK, description = "A page.", body = [RunSummary])))]
async fn list_runs(State(app): State<App>, List { filter, page }: List<Runs>) -> Result<Response, Problem> {
    let (engine, Runs { pipeline, state: states }) = (app.engine(), filter);
    engine.check_pipeline_filter(pipeline.as_deref()).await?;
    let filter = RunFilter { pipeline, states, before: page.after()?, limit: page.to_fetch(), ..RunFilter::default() };
    Ok(page.of(engine.runs(&filter).await?, |run| run.run.clone()))
}

/// Show a run, with its tasks, totals and items
#[utoipa::path(get, path = "/runs/{run}", tag = "runs", params(RunName),
    responses((status = OK, description = "Its report.", body = RunReport)))]
async fn show_run(State(app): State<App>, Path(RunName { run }): Path<RunName>) -> Answer<RunReport> {
    let engine = app.engine();
    Ok(Json(engine.report(&engine.run_named(&run).await?).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Logs {
    /// Of this task, with its undo and callbacks.
    task: Option<String>,
}

/// List what each attempt printed
///
/// `limit` counts tasks.
#[utoipa::path(get, path = "/runs/{run}/logs", tag = "runs", params(RunName, Logs, Paging),
    responses((status = OK, description = "A page, in the order of the tasks.", body = [LogEntry])))]
async fn list_logs(
    State(app): State<App>,
    Path(RunName { run }): Path<RunName>,
    List { filter, page }: List<Logs>,
) -> Result<Response, Problem> {
    let engine = app.engine();
    let mut tail = engine.tail(&engine.run_named(&run).await?, filter.task.as_deref());
    let mut tasks = tail.look().await?;
    if let Some(after) = page.after::<String>()? {
        tasks.drain(..=tasks.iter().position(|task| *task == after).ok_or_else(bad_cursor)?);
    }
    let (mut entries, mut bytes, mut taken) = (Vec::new(), 0, 0);
    while taken < tasks.len().min(page.limit) && bytes < LOG_PAGE_BYTES {
        let of_task = tail.entries_of(&tasks[taken]).await?;
        bytes += of_task.iter().map(|entry| entry.log.len()).sum::<usize>();
        entries.extend(of_task);
        taken += 1;
    }
    Ok(page.with_next(entries, tasks[..taken].last().filter(|_| taken < tasks.len())))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Skips {
    /// Of this task.
    task: Option<String>,
    /// Of any of these classes.
    #[serde(default, deserialize_with = "names")]
    #[param(explode = false)]
    class: Vec<SkipClass>,
}

/// List the rows that a run skipped
#[utoipa::path(get, path = "/runs/{run}/skips", tag = "runs", params(RunName, Skips, Paging),
    responses((status = OK, description = "A page, by task and row.", body = [Skip])))]
async fn list_skips(
    State(app): State<App>,
    Path(RunName { run }): Path<RunName>,
    List { filter: Skips { task, class: classes }, page }: List<Skips>,
) -> Result<Response, Problem> {
    let engine = app.engine();
    let run = engine.run_named(&run).await?;
    engine.check_task_filter(&run, task.as_deref()).await?;
    let place = |text: String| text.rsplit_once(':').and_then(|(task, row)| Some((task.to_owned(), row.parse().ok()?)));
    let after = page.after()?.map(|text| place(text).ok_or_else(bad_cursor)).transpose()?;
    let skips = engine.skips(&SkipFilter { run, task, classes, after, limit: page.to_fetch() }).await?;
    Ok(page.of(skips, |skip| format!("{}:{}", skip.task, skip.row)))
}
