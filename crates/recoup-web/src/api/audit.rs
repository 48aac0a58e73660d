//! The audit trail.

use axum::{extract::State, response::Response};
use recoup::{AuditEntry, browse};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::{
    Routes,
    paging::{List, Paging},
};
use crate::{App, Problem};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_audit))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Audit {
    /// With this text in any field.
    search: Option<String>,
}

/// List operators' commands and reasons, newest first
#[utoipa::path(get, path = "/audit", tag = "audit", params(Audit, Paging),
    responses((status = OK, description = "A page. That of a search may be short though there is a next.", body = [AuditEntry])))]
async fn list_audit(State(app): State<App>, List { filter, page }: List<Audit>) -> Result<Response, Problem> {
    let paging = browse::Paging { size: page.limit, patience: std::time::Duration::from_millis(50) };
    let found = app.engine().audit_page(page.after()?, &filter.search.unwrap_or_default(), paging).await?;
    Ok(page.with_next(found.entries, found.next))
}
