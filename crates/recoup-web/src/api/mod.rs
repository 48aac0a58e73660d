//! The HTTP API. Each route reads a request, makes the call that the command line makes, and gives what `--json` prints.

mod audit;
mod destinations;
mod document;
mod events;
mod incidents;
mod input;
mod items;
mod nodes;
mod outboxes;
mod paging;
mod pipelines;
mod runs;

use axum::{Json, Router, http::header, routing::get};
pub use document::openapi;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{App, Operator, Problem};

const ROOT: &str = "/api/v1";

type Answer<T> = Result<Json<T>, Problem>;
type Routes = OpenApiRouter<App>;

pub(crate) fn routes() -> Router<App> {
    let json = [(header::CONTENT_TYPE, "application/json")];
    // The document is made on request, so that a server which nobody asks does not hold it.
    let document = get(async move || (json, document::openapi()));
    Router::from(described()).route(&format!("{ROOT}/openapi.json"), document)
}

fn described() -> Routes {
    let parts = [
        pipelines::routes,
        runs::routes,
        items::routes,
        events::routes,
        outboxes::routes,
        destinations::routes,
        incidents::routes,
        nodes::routes,
        audit::routes,
    ];
    let all = parts.into_iter().fold(Routes::new().routes(routes!(whoami)), |all, part| all.merge(part()));
    Routes::new().nest(ROOT, all)
}

/// Whose token this is
#[utoipa::path(get, path = "/me", tag = "access", responses((status = OK, description = "The operator.", body = Operator)))]
async fn whoami(operator: Operator) -> Json<Operator> {
    Json(operator)
}
