//! Incidents, and the alerts that tell of them.

use axum::{
    Json,
    extract::{Path, State},
    response::Response,
};
use recoup::{Incident, IncidentDetail, IncidentFilter, IncidentState, TestAnswer, Undelivered};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{
    Answer, Routes,
    input::{Reason, VersionedOrder, names},
    paging::{List, Paging},
};
use crate::{App, Operator, Problem};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_incidents))
        .routes(routes!(show_incident))
        .routes(routes!(acknowledge_incident))
        .routes(routes!(close_incident))
        .routes(routes!(list_alerts))
        .routes(routes!(retry_alerts))
        .routes(routes!(send_test_page))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Incidents {
    /// In any of these states; by default those that are not closed.
    #[serde(default, deserialize_with = "names")]
    #[param(explode = false)]
    state: Vec<IncidentState>,
}

/// List incidents, newest first
#[utoipa::path(get, path = "/incidents", tag = "incidents", params(Incidents, Paging),
    responses((status = OK, description = "A page.", body = [Incident])))]
async fn list_incidents(State(app): State<App>, List { filter, page }: List<Incidents>) -> Result<Response, Problem> {
    let states = if filter.state.is_empty() { IncidentFilter::unresolved().states } else { filter.state };
    let filter = IncidentFilter { states, before: page.after()?, limit: page.to_fetch(), ..IncidentFilter::default() };
    Ok(page.of(app.engine().incidents(&filter).await?, |incident| incident.id))
}

/// Show an incident, with how much it concerns and what fixes it
#[utoipa::path(get, path = "/incidents/{id}", tag = "incidents", params(("id" = i64, Path)),
    responses((status = OK, description = "The incident.", body = IncidentDetail)))]
async fn show_incident(State(app): State<App>, Path(id): Path<i64>) -> Answer<IncidentDetail> {
    Ok(Json(app.engine().incident(id).await?))
}

/// End an incident's reminders
#[utoipa::path(post, path = "/incidents/{id}/ack", tag = "incidents", params(("id" = i64, Path)),
    request_body = VersionedOrder, responses((status = OK, description = "The incident as it is now.", body = Incident)))]
async fn acknowledge_incident(
    State(app): State<App>,
    operator: Operator,
    Path(id): Path<i64>,
    Json(VersionedOrder { why, version }): Json<VersionedOrder>,
) -> Answer<Incident> {
    Ok(Json(app.engine().acknowledge(id, version, &operator.order(&why)?).await?))
}

#[derive(Serialize, ToSchema)]
struct Closed {
    /// The incident's number.
    closed: i64,
}

/// Close an incident, so that its next occurrence pages again
#[utoipa::path(post, path = "/incidents/{id}/close", tag = "incidents", params(("id" = i64, Path)),
    request_body = VersionedOrder, responses((status = OK, description = "It is closed.", body = Closed)))]
async fn close_incident(
    State(app): State<App>,
    operator: Operator,
    Path(id): Path<i64>,
    Json(VersionedOrder { why, version }): Json<VersionedOrder>,
) -> Answer<Closed> {
    app.engine().close_incident(id, version, &operator.order(&why)?).await?;
    Ok(Json(Closed { closed: id }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoFilter {}

/// List the alerts that are not delivered, oldest first
#[utoipa::path(get, path = "/alerts", tag = "incidents", params(Paging),
    responses((status = OK, description = "A page.", body = [Undelivered])))]
async fn list_alerts(State(app): State<App>, List { page, .. }: List<NoFilter>) -> Result<Response, Problem> {
    let alerts = app.engine().undelivered_alerts(page.after()?, page.limit + 1).await?;
    Ok(page.of(alerts, |alert| alert.id))
}

#[derive(Serialize, ToSchema)]
struct Retried {
    /// How many alerts are due now.
    retried: u64,
}

/// Try the alerts that have failed again
#[utoipa::path(post, path = "/alerts/retry", tag = "incidents", request_body = Reason,
    responses((status = OK, description = "They have a fresh set of retries.", body = Retried)))]
async fn retry_alerts(
    State(app): State<App>,
    operator: Operator,
    Json(Reason { why }): Json<Reason>,
) -> Answer<Retried> {
    Ok(Json(Retried { retried: app.engine().retry_alerts(&operator.order(&why)?).await? }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct TestOrder {
    /// By default, all that are paged.
    destination: Option<String>,
    /// For the audit trail.
    why: Option<String>,
}

/// Send a test page
#[utoipa::path(post, path = "/alerts/test", tag = "incidents", request_body = TestOrder,
    responses((status = OK, description = "What each destination answered.", body = [TestAnswer])))]
async fn send_test_page(
    State(app): State<App>,
    operator: Operator,
    Json(TestOrder { destination, why }): Json<TestOrder>,
) -> Answer<Vec<TestAnswer>> {
    Ok(Json(app.engine().send_test_page(destination.as_deref(), &operator.order_or_usual(why.as_deref())?).await?))
}
