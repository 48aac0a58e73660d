//! Pipelines and their schedules.

use axum::{
    Json,
    extract::{Path, Query, State},
};
use recoup::{Backfill, Explanation, RunSummary, ScheduleSummary};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{
    Answer, Routes,
    input::{Assignments, Reason},
};
use crate::{App, Operator};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_pipelines))
        .routes(routes!(list_schedules))
        .routes(routes!(explain_pipeline))
        .routes(routes!(pause_pipeline))
        .routes(routes!(resume_pipeline))
        .routes(routes!(backfill))
        .routes(routes!(rekey))
}

/// A pipeline, and whether servers start its runs.
#[derive(Serialize, ToSchema)]
struct PipelineState {
    pipeline: String,
    paused: bool,
}

/// List the pipelines
#[utoipa::path(get, path = "/pipelines", tag = "pipelines",
    responses((status = OK, description = "All of them, in the configuration's order.", body = [PipelineState])))]
async fn list_pipelines(State(app): State<App>) -> Answer<Vec<PipelineState>> {
    let engine = app.engine();
    let paused = engine.paused_pipelines().await?;
    let state = |name: &String| PipelineState { pipeline: name.clone(), paused: paused.contains(name) };
    Ok(Json(engine.project().pipelines.keys().map(state).collect()))
}

/// List the schedules, with their next runs and missed fires
#[utoipa::path(get, path = "/schedules", tag = "pipelines",
    responses((status = OK, description = "All of them.", body = [ScheduleSummary])))]
async fn list_schedules(State(app): State<App>) -> Answer<Vec<ScheduleSummary>> {
    Ok(Json(app.engine().schedules().await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Outlook {
    /// The day or instant from which to list the next runs; now by default.
    from: Option<String>,
}

/// Explain a pipeline: its next runs, timeouts and retry timetables
#[utoipa::path(get, path = "/pipelines/{pipeline}", tag = "pipelines", params(("pipeline" = String, Path), Outlook),
    responses((status = OK, description = "The policies in force.", body = Explanation)))]
async fn explain_pipeline(
    State(app): State<App>,
    Path(pipeline): Path<String>,
    Query(Outlook { from }): Query<Outlook>,
) -> Answer<Explanation> {
    let engine = app.engine();
    let (project, definition) = (engine.project(), engine.project().pipeline_named(&pipeline)?);
    let from = from.map(|from| definition.time(&from)).transpose()?;
    Ok(Json(project.explain(&pipeline, from.unwrap_or_else(jiff::Timestamp::now))?))
}

/// Make servers start no run of a pipeline
#[utoipa::path(post, path = "/pipelines/{pipeline}/pause", tag = "pipelines", params(("pipeline" = String, Path)),
    request_body = Reason, responses((status = OK, description = "It is paused.", body = PipelineState)))]
async fn pause_pipeline(
    State(app): State<App>,
    operator: Operator,
    Path(pipeline): Path<String>,
    Json(Reason { why }): Json<Reason>,
) -> Answer<PipelineState> {
    app.engine().set_pipeline_paused(&pipeline, true, &operator.order(&why)?).await?;
    Ok(Json(PipelineState { pipeline, paused: true }))
}

/// End a pipeline's pause
#[utoipa::path(post, path = "/pipelines/{pipeline}/resume", tag = "pipelines", params(("pipeline" = String, Path)),
    request_body = Reason, responses((status = OK, description = "It may go on.", body = PipelineState)))]
async fn resume_pipeline(
    State(app): State<App>,
    operator: Operator,
    Path(pipeline): Path<String>,
    Json(Reason { why }): Json<Reason>,
) -> Answer<PipelineState> {
    app.engine().set_pipeline_paused(&pipeline, false, &operator.order(&why)?).await?;
    Ok(Json(PipelineState { pipeline, paused: false }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct BackfillOrder {
    /// The first day or instant.
    from: String,
    /// The last day or instant.
    to: String,
    /// Params that differ from their defaults.
    #[serde(default)]
    #[schema(value_type = Object)]
    params: Assignments,
    /// Only list the runs.
    #[serde(default)]
    dry_run: bool,
    /// For the audit trail.
    why: Option<String>,
}

/// Queue a run for each fire between two times
///
/// A run that exists stays as it is.
#[utoipa::path(post, path = "/pipelines/{pipeline}/backfill", tag = "pipelines", params(("pipeline" = String, Path)),
    request_body = BackfillOrder, responses((status = OK, description = "The runs, oldest first.", body = [RunSummary])))]
async fn backfill(
    State(app): State<App>,
    operator: Operator,
    Path(pipeline): Path<String>,
    Json(BackfillOrder { from, to, params, dry_run, why }): Json<BackfillOrder>,
) -> Answer<Vec<RunSummary>> {
    let (engine, backfill) = (app.engine(), Backfill { pipeline, from, to, params: params.into_params() });
    Ok(Json(match dry_run {
        true => engine.backfill_runs(&backfill).await?,
        false => engine.order_backfill(&backfill, &operator.order_or_usual(why.as_deref())?).await?,
    }))
}

/// The task that now sends under its present destination and key.
#[derive(Serialize, ToSchema)]
struct Rekeyed {
    pipeline: String,
    task: String,
}

/// Accept a task's changed destination or key template
///
/// A row that was paid under the old key would be paid again.
#[utoipa::path(post, path = "/pipelines/{pipeline}/tasks/{task}/rekey", tag = "pipelines",
    params(("pipeline" = String, Path), ("task" = String, Path)),
    request_body = Reason, responses((status = OK, description = "It is accepted.", body = Rekeyed)))]
async fn rekey(
    State(app): State<App>,
    operator: Operator,
    Path((pipeline, task)): Path<(String, String)>,
    Json(Reason { why }): Json<Reason>,
) -> Answer<Rekeyed> {
    app.engine().rekey(&pipeline, &task, &operator.order(&why)?).await?;
    Ok(Json(Rekeyed { pipeline, task }))
}
