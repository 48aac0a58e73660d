//! Outbox events, and decisions on them.

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
    response::Response,
};
use jiff::Timestamp;
use recoup::{EventDetail, EventFilter, EventRecord, EventStatus, counted, operate::EventCommand};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{
    Answer, Routes,
    input::{chosen_ids, ensure_suited, names},
    paging::{List, Paging},
};
use crate::{App, Operator, Problem};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_events)).routes(routes!(show_event)).routes(routes!(decide_on_events))
}

/// All that are given must hold.
#[derive(Default, Deserialize, IntoParams, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
#[schema(as = EventFilter)]
struct Filter {
    /// In any of these states.
    #[serde(deserialize_with = "names")]
    #[param(explode = false)]
    state: Vec<EventStatus>,
    /// Of this topic, in which `*` stands for any text.
    topic: Option<String>,
    /// With this key.
    key: Option<String>,
    /// With this id, as receivers see it.
    event_id: Option<String>,
    /// Written at or after this instant.
    since: Option<Timestamp>,
    /// Written before this instant.
    until: Option<Timestamp>,
}

impl From<Filter> for EventFilter {
    fn from(Filter { state: statuses, topic, key, event_id, since, until }: Filter) -> Self {
        Self { statuses, topic, key, event_id, since, until, ..Self::default() }
    }
}

/// List events, oldest first
#[utoipa::path(get, path = "/events", tag = "events", params(Filter, Paging),
    responses((status = OK, description = "A page.", body = [EventRecord])))]
async fn list_events(State(app): State<App>, List { filter, page }: List<Filter>) -> Result<Response, Problem> {
    let filter = EventFilter { after: page.after()?, limit: page.to_fetch(), ..filter.into() };
    Ok(page.of(app.engine().events(&filter).await?, |event| event.id))
}

/// Show an event, with its headers and payload
#[utoipa::path(get, path = "/events/{id}", tag = "events", params(("id" = i64, Path)),
    responses((status = OK, description = "The event.", body = EventDetail)))]
async fn show_event(State(app): State<App>, Path(id): Path<i64>) -> Answer<EventDetail> {
    Ok(Json(app.engine().event_detail(id).await?))
}

/// What to do with each event.
#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = EventCommand)]
enum Verb {
    Retry,
    Discard,
    Replay,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct EventOrder {
    command: Verb,
    /// The events' numbers. With neither these nor a filter, `retry` takes all failing events and alerts.
    #[schema(min_items = 1, max_items = 1000)]
    ids: Option<Vec<i64>>,
    #[serde(default)]
    filter: Filter,
    /// Count, and change nothing.
    #[serde(default)]
    dry_run: bool,
    /// For the audit trail. Only a dry run needs none.
    why: Option<String>,
    /// From a dry run. Act only if the command would still take this many events.
    expect: Option<u64>,
    /// For `replay`: give the copies ids of their own, so that a receiver which drops repeats applies them.
    #[serde(default)]
    new_ids: bool,
}

#[derive(Serialize, ToSchema)]
struct EventsDecided {
    dry_run: bool,
    /// How many events it took, or would take.
    changed: u64,
}

/// Retry, discard or replay events
///
/// Unless the filter names states, `retry` and `discard` take failing and critical events, and `replay` sent ones.
#[utoipa::path(post, path = "/events/commands", tag = "events", request_body = EventOrder,
    responses((status = OK, description = "What was done, or would be.", body = EventsDecided)))]
async fn decide_on_events(
    State(app): State<App>,
    operator: Operator,
    Json(EventOrder { command, ids, filter, dry_run, why, expect, new_ids }): Json<EventOrder>,
) -> Answer<EventsDecided> {
    ensure_suited(&[("new_ids", new_ids, command == Verb::Replay)])?;
    let filter = EventFilter { ids: chosen_ids(ids.as_deref())?, ..filter.into() };
    if filter == EventFilter::default() && command != Verb::Retry {
        return Err(Problem::bad_request("say which events: give `ids`, or a `filter`"));
    }
    let command = match command {
        Verb::Retry => EventCommand::Retry,
        Verb::Discard => EventCommand::Discard,
        Verb::Replay => EventCommand::Replay { new_ids },
    };
    let (engine, order) = (app.engine(), operator.order_unless(dry_run, why.as_deref())?);
    if let Some(expected) = expect {
        let count = engine.operate_events(&filter, command, None).await?;
        if count != expected {
            let message = format!("the command would now take {}, not {expected}", counted(count, "event"));
            return Err(Problem::new(StatusCode::CONFLICT, message));
        }
    }
    Ok(Json(EventsDecided { dry_run, changed: engine.operate_events(&filter, command, order.as_ref()).await? }))
}
