//! Destinations, and the standing orders for them.

use axum::{
    Json,
    extract::{Path, State},
};
use recoup::{DestinationPolicy, operate::Imported};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Answer, Routes, input::Reason};
use crate::{App, Operator, Problem};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_destinations))
        .routes(routes!(pause_destination))
        .routes(routes!(resume_destination))
        .routes(routes!(verify_destination))
        .routes(routes!(import_keys))
}

#[derive(Serialize, ToSchema)]
struct DestinationSummary {
    destination: String,
    /// Whether all requests to it are stopped.
    paused: bool,
    /// Whether each item is looked up before it is sent.
    verify: bool,
    #[serde(flatten)]
    policy: DestinationPolicy,
}

/// List the destinations, with their policies
#[utoipa::path(get, path = "/destinations", tag = "destinations",
    responses((status = OK, description = "All of them, in the configuration's order.", body = [DestinationSummary])))]
async fn list_destinations(State(app): State<App>) -> Answer<Vec<DestinationSummary>> {
    let (engine, mut all) = (app.engine(), Vec::new());
    for (destination, policy) in engine.project().explain_destinations()? {
        let orders = engine.destination_orders(&destination).await?;
        all.push(DestinationSummary {
            destination,
            paused: orders.paused,
            verify: orders.restored_at.is_some(),
            policy,
        });
    }
    Ok(Json(all))
}

#[derive(Serialize, ToSchema)]
struct DestinationState {
    destination: String,
    paused: bool,
}

/// Stop all requests to a destination
#[utoipa::path(post, path = "/destinations/{destination}/pause", tag = "destinations",
    params(("destination" = String, Path)), request_body = Reason,
    responses((status = OK, description = "It is paused. Waiting spends no retries.", body = DestinationState)))]
async fn pause_destination(
    State(app): State<App>,
    operator: Operator,
    Path(destination): Path<String>,
    Json(Reason { why }): Json<Reason>,
) -> Answer<DestinationState> {
    app.engine().set_paused(&destination, true, &operator.order(&why)?).await?;
    Ok(Json(DestinationState { destination, paused: true }))
}

/// End a destination's pause
#[utoipa::path(post, path = "/destinations/{destination}/resume", tag = "destinations",
    params(("destination" = String, Path)), request_body = Reason,
    responses((status = OK, description = "It may go on.", body = DestinationState)))]
async fn resume_destination(
    State(app): State<App>,
    operator: Operator,
    Path(destination): Path<String>,
    Json(Reason { why }): Json<Reason>,
) -> Answer<DestinationState> {
    app.engine().set_paused(&destination, false, &operator.order(&why)?).await?;
    Ok(Json(DestinationState { destination, paused: false }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct VerifyOrder {
    /// End this mode.
    #[serde(default)]
    off: bool,
    /// For the audit trail.
    why: String,
}

#[derive(Serialize, ToSchema)]
struct Verifying {
    destination: String,
    verify: bool,
}

/// After a restore from backup: look each item up before sending it
#[utoipa::path(post, path = "/destinations/{destination}/verify", tag = "destinations",
    params(("destination" = String, Path)), request_body = VerifyOrder,
    responses((status = OK, description = "The mode now.", body = Verifying)))]
async fn verify_destination(
    State(app): State<App>,
    operator: Operator,
    Path(destination): Path<String>,
    Json(VerifyOrder { off, why }): Json<VerifyOrder>,
) -> Answer<Verifying> {
    app.engine().set_restored(&destination, !off, &operator.order(&why)?).await?;
    Ok(Json(Verifying { destination, verify: !off }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ImportOrder {
    /// Each exactly as `send.key` renders it.
    #[schema(min_items = 1)]
    keys: Vec<String>,
    /// Count, and change nothing.
    #[serde(default)]
    dry_run: bool,
    /// For the audit trail. Only a dry run needs none.
    why: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct KeysImported {
    dry_run: bool,
    #[serde(flatten)]
    imported: Imported,
}

/// Record keys that another system has paid, so that they are never sent
#[utoipa::path(post, path = "/destinations/{destination}/import", tag = "destinations",
    params(("destination" = String, Path)), request_body = ImportOrder,
    responses((status = OK, description = "An open item in `unpaid_here` will still be sent.", body = KeysImported)))]
async fn import_keys(
    State(app): State<App>,
    operator: Operator,
    Path(destination): Path<String>,
    Json(ImportOrder { keys, dry_run, why }): Json<ImportOrder>,
) -> Answer<KeysImported> {
    if keys.is_empty() {
        return Err(Problem::bad_request("`keys` is empty"));
    }
    let order = operator.order_unless(dry_run, why.as_deref())?;
    Ok(Json(KeysImported { dry_run, imported: app.engine().import_keys(&destination, &keys, order.as_ref()).await? }))
}
