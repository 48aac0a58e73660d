//! The processes that share the store.

use axum::{Json, extract::State};
use recoup::NodeSummary;
use utoipa_axum::routes;

use super::{Answer, Routes};
use crate::App;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_nodes))
}

/// List the live nodes, and those that fell silent in the last hour
#[utoipa::path(get, path = "/nodes", tag = "nodes",
    responses((status = OK, description = "All of them, in the order in which they joined.", body = [NodeSummary])))]
async fn list_nodes(State(app): State<App>) -> Answer<Vec<NodeSummary>> {
    Ok(Json(app.engine().nodes().await?))
}
