//! Incidents, and the way from each to what it is about.

use askama::Template;
use axum::{
    Form,
    extract::{Path, State},
    response::{IntoResponse, Redirect},
};
use recoup::{About, Incident, IncidentDetail, IncidentFilter, IncidentState, outbox::ExistingRows};

use super::{
    Frame, Result,
    confirm::Confirm,
    look, no_such_command, page,
    params::{Params, address, path_of},
    parts::{Pager, Tabs},
};
use crate::{App, Operator, Problem};

#[derive(Template)]
#[template(path = "incidents.html")]
struct Incidents {
    frame: Frame,
    states: Tabs,
    incidents: Vec<Incident>,
    pager: Pager,
}

#[derive(Template)]
#[template(path = "incident.html")]
struct One {
    frame: Frame,
    detail: IncidentDetail,
    next_step: (&'static str, String),
}

pub(super) async fn list(State(app): State<App>, frame: Frame) -> Result {
    let (query, size) = (&frame.query, frame.query.paging().size);
    let states =
        if query.text("state") == "open" { IncidentFilter::unresolved().states } else { query.parse_all("state")? };
    let filter =
        IncidentFilter { states, before: query.parse("from")?, limit: Some(size + 1), ..IncidentFilter::default() };
    let mut incidents = app.engine().incidents(&filter).await?;
    let next = incidents.get(size).map(|_| incidents[size - 1].id);
    incidents.truncate(size);
    let states = frame.tabs("state", &[("", "All"), ("open", "Open"), ("closed", "Closed")]);
    page(&Incidents { pager: Pager::new(&frame, next, size), states, incidents, frame: frame.live_list() })
}

pub(super) async fn show(State(app): State<App>, frame: Frame, Path(id): Path<i64>) -> Result {
    let detail = app.engine().incident(id).await?;
    page(&One { frame: frame.live(5), next_step: lead(&detail.incident, &detail.runs), detail })
}

pub(super) async fn ask(State(app): State<App>, frame: Frame, Path((id, command)): Path<(i64, String)>) -> Result {
    let incident = app.engine().incident(id).await?.incident;
    let (verb, consequence) = match &*command {
        "acknowledge" => {
            ("Acknowledge", "Reminders stop. It stays open until its cause is gone, and a new failure pages again.")
        }
        "close" => ("Close", "An incident closes by itself once its cause is gone. Closing it by hand mends nothing."),
        other => return Err(no_such_command(other)),
    };
    let consequence = format!("{}. {consequence}", incident.title);
    let confirm = Confirm::new(frame, (verb, &format!("incident {id}")), &consequence, format!("/incidents/{id}"));
    confirm.at_version(incident.version).show()
}

pub(super) async fn order(
    State(app): State<App>,
    operator: Operator,
    Path((id, command)): Path<(i64, String)>,
    Form(form): Form<Params>,
) -> Result {
    let (engine, version, order) = (app.engine(), form.parse("version")?, operator.order(form.text("why"))?);
    match &*command {
        "acknowledge" => drop(engine.acknowledge(id, version, &order).await?),
        "close" => engine.close_incident(id, version, &order).await?,
        other => return Err(no_such_command(other)),
    }
    Ok(Redirect::to(&format!("/incidents/{id}")).into_response())
}

pub(super) async fn ask_to_resume(
    State(app): State<App>,
    frame: Frame,
    Path((id, existing_rows)): Path<(i64, ExistingRows)>,
) -> Result {
    let consequence = match existing_rows {
        ExistingRows::Send => {
            "The rows in its table are sent first, also those that went before, with the same ids. Rows that were \
             deleted during the gap are never sent."
        }
        ExistingRows::Skip => "What was inserted during the gap is never sent.",
    };
    let subject = format!("the outbox {}", outbox_with_gap(&app, id).await?);
    let mut confirm = Confirm::new(frame, ("Resume", &subject), consequence, format!("/incidents/{id}"));
    confirm.is_dangerous = existing_rows == ExistingRows::Skip;
    confirm.show()
}

pub(super) async fn resume(
    State(app): State<App>,
    operator: Operator,
    Path((id, existing_rows)): Path<(i64, ExistingRows)>,
    Form(form): Form<Params>,
) -> Result {
    let (order, outbox) = (operator.order(form.text("why"))?, outbox_with_gap(&app, id).await?);
    app.engine().resume_capture(&outbox, existing_rows, &order).await?;
    Ok(Redirect::to(&format!("/incidents/{id}")).into_response())
}

/// Accepting a gap closes its incident, so an old page cannot accept a later one.
async fn outbox_with_gap(app: &App, id: i64) -> Result<String> {
    let outbox = app.engine().incident(id).await?.gap_in;
    outbox.ok_or_else(|| Problem::from(recoup::Error::conflict(format!("incident {id} is not about an open gap"))))
}

/// The label and address of the page on which an incident can be dealt with.
pub(super) fn lead(incident: &Incident, runs: &[String]) -> (&'static str, String) {
    let about = &incident.about;
    let items =
        |state| address("/items", &[("state", state), ("destination", about.destination().unwrap_or_default())]);
    match (about, about.queue(), runs) {
        (About::Items(_), ..) => ("Review items", items("critical")),
        (About::Submissions(_), ..) => {
            ("See why", address("/audit", &[("search", about.destination().unwrap_or_default())]))
        }
        (About::Unserved(_), ..) => ("See nodes", "/nodes".to_owned()),
        (About::Events, ..) => ("Review events", "/events?state=critical".to_owned()),
        (_, Some("items"), _) => ("See items", items("open")),
        (About::Feed(_) | About::Lag(_), ..) => ("See details", format!("/incidents/{}", incident.id)),
        (_, Some("events"), _) => ("See events", "/events?state=open".to_owned()),
        (_, Some(_), _) => ("See details", format!("/incidents/{}", incident.id)),
        (_, None, [run]) => ("Open the run", path_of("/runs", run)),
        (_, None, _) => ("See runs", address("/runs", &[("pipeline", about.pipeline().unwrap_or_default())])),
    }
}
