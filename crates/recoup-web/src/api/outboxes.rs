//! Other services' outboxes.

use axum::{
    Json,
    extract::{Path, State},
};
use recoup::outbox::ExistingRows;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Answer, Routes};
use crate::{App, Operator};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(resume_capture))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ResumeOrder {
    /// Whether the rows now in the table are sent, which fills the gap and repeats those that were sent before.
    existing_rows: ExistingRows,
    /// For the audit trail.
    why: String,
}

#[derive(Serialize, ToSchema)]
struct Resumed {
    outbox: String,
    /// What the gap was.
    gap: String,
    existing_rows: ExistingRows,
}

/// Accept a gap in change data capture, such as a lost slot, and read on
#[utoipa::path(post, path = "/outboxes/{outbox}/resume", tag = "events",
    params(("outbox" = String, Path)), request_body = ResumeOrder,
    responses((status = OK, description = "It is read again.", body = Resumed)))]
async fn resume_capture(
    State(app): State<App>,
    operator: Operator,
    Path(outbox): Path<String>,
    Json(ResumeOrder { existing_rows, why }): Json<ResumeOrder>,
) -> Answer<Resumed> {
    let gap = app.engine().resume_capture(&outbox, existing_rows, &operator.order(&why)?).await?;
    Ok(Json(Resumed { outbox, gap, existing_rows }))
}
