//! Commands on runs. Each answers once it is recorded, and a server does the work.

use axum::{
    Json,
    extract::{Path, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use recoup::{RunReport, RunRequest, RunState, TaskState};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::{
    App, Operator, Problem,
    api::{
        Answer, ROOT, Routes,
        input::{Assignments, VersionedOrder},
    },
};

pub(super) fn routes() -> Routes {
    let on_runs = Routes::new().routes(routes!(start_run)).routes(routes!(resume_run)).routes(routes!(cancel_run));
    on_runs.routes(routes!(clear_task)).routes(routes!(mark_task))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct StartOrder {
    /// The pipeline's name.
    pipeline: String,
    /// A day or an instant; today by default.
    date: Option<String>,
    /// Params that differ from their defaults.
    #[serde(default)]
    #[schema(value_type = Object)]
    params: Assignments,
    /// For the audit trail.
    why: Option<String>,
}

/// Start a run
///
/// The same pipeline, date and params are the same run, so a repeat starts nothing, even if the run has failed.
#[utoipa::path(post, path = "/runs", tag = "runs", request_body = StartOrder, responses(
    (status = CREATED, description = "The run is queued.", body = RunReport),
    (status = OK, description = "The run was there already, and is as it was.", body = RunReport)))]
async fn start_run(
    State(app): State<App>,
    operator: Operator,
    Json(StartOrder { pipeline, date, params, why }): Json<StartOrder>,
) -> Result<Response, Problem> {
    let (engine, request) = (app.engine(), RunRequest { pipeline, date, params: params.into_params() });
    let (run, is_new) = engine.order_run(&request, &operator.order_or_usual(why.as_deref())?).await?;
    let mut report = engine.report(&run).await?;
    report.already_complete = !is_new && report.state == RunState::Success;
    let location = [(header::LOCATION, format!("{ROOT}/runs/{run}"))];
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, location, Json(report)).into_response())
}

/// Take up a failed or cancelled run
#[utoipa::path(post, path = "/runs/{run}/resume", tag = "runs", params(("run" = String, Path)),
    request_body = VersionedOrder, responses((status = OK, description = "The run as it is now.", body = RunReport)))]
async fn resume_run(
    State(app): State<App>,
    operator: Operator,
    Path(run): Path<String>,
    Json(VersionedOrder { why, version }): Json<VersionedOrder>,
) -> Answer<RunReport> {
    let engine = app.engine();
    engine.order_resume(&run, version, &operator.order(&why)?).await?;
    Ok(Json(engine.report(&run).await?))
}

/// Cancel a run
///
/// Its tasks stop, its teardowns run, and the items that are certainly not applied are withdrawn.
#[utoipa::path(post, path = "/runs/{run}/cancel", tag = "runs", params(("run" = String, Path)),
    request_body = VersionedOrder, responses((status = OK, description = "The run as it is now.", body = RunReport)))]
async fn cancel_run(
    State(app): State<App>,
    operator: Operator,
    Path(run): Path<String>,
    Json(VersionedOrder { why, version }): Json<VersionedOrder>,
) -> Answer<RunReport> {
    let engine = app.engine();
    engine.cancel(&run, version, &operator.order(&why)?).await?;
    Ok(Json(engine.report(&run).await?))
}

#[derive(Serialize, ToSchema)]
struct Cleared {
    run: String,
    /// The tasks that go again.
    cleared: Vec<String>,
}

/// Make a task, and all after it, go again
#[utoipa::path(post, path = "/runs/{run}/tasks/{task}/clear", tag = "runs",
    params(("run" = String, Path), ("task" = String, Path)),
    request_body = VersionedOrder, responses((status = OK, description = "They are cleared.", body = Cleared)))]
async fn clear_task(
    State(app): State<App>,
    operator: Operator,
    Path((run, task)): Path<(String, String)>,
    Json(VersionedOrder { why, version }): Json<VersionedOrder>,
) -> Answer<Cleared> {
    let engine = app.engine();
    engine.check_task_filter(&run, Some(&task)).await?;
    let cleared = engine.clear(&run, &task, version, &operator.order(&why)?).await?;
    Ok(Json(Cleared { run, cleared }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct MarkOrder {
    /// `success`, `skipped` or `failed`.
    state: TaskState,
    /// For the audit trail.
    why: String,
    /// Act only if the task is still at this version.
    version: Option<i64>,
}

#[derive(Serialize, ToSchema)]
struct Marked {
    run: String,
    task: String,
    state: TaskState,
}

/// Mark a task, and have what follows it judged afresh
#[utoipa::path(post, path = "/runs/{run}/tasks/{task}/mark", tag = "runs",
    params(("run" = String, Path), ("task" = String, Path)),
    request_body = MarkOrder, responses((status = OK, description = "It is marked.", body = Marked)))]
async fn mark_task(
    State(app): State<App>,
    operator: Operator,
    Path((run, task)): Path<(String, String)>,
    Json(MarkOrder { state, why, version }): Json<MarkOrder>,
) -> Answer<Marked> {
    let engine = app.engine();
    engine.check_task_filter(&run, Some(&task)).await?;
    engine.mark(&run, &task, state, version, &operator.order(&why)?).await?;
    Ok(Json(Marked { run, task, state }))
}
