//! The outbox's events: finding them, one with its payload, and retrying or discarding them.

use std::hash::{DefaultHasher, Hash, Hasher};

use askama::Template;
use axum::{
    Form,
    extract::{Path, Query, State},
    http::StatusCode,
    response::{IntoResponse, Redirect},
};
use recoup::{Engine, EventFilter, EventRecord, EventStatus, counted, handler::Event, operate::EventCommand};

use super::{
    Frame, Result,
    confirm::Confirm,
    export::{PAGING, csv},
    look, no_such_command, page,
    params::{Params, path_of},
    parts::{Pager, Select, Tabs, labelled},
};
use crate::{App, Operator, Problem};

const MOST_IDS: usize = 1000;
const LONGEST_PAYLOAD: usize = 64 << 10;
const STUCK: [EventStatus; 2] = [EventStatus::Failed, EventStatus::Critical];

#[derive(Template)]
#[template(path = "events.html")]
struct Events {
    frame: Frame,
    views: Tabs,
    states: Select,
    events: Vec<EventRecord>,
    offers_commands: bool,
    pruned_before: Option<jiff::Timestamp>,
    pager: Pager,
}

#[derive(Template)]
#[template(path = "event.html")]
struct One {
    frame: Frame,
    event: EventRecord,
    payload: String,
    headers: Option<String>,
}

/// A command, and the events that it would take now.
struct Request {
    command: EventCommand,
    filter: EventFilter,
    count: u64,
    fingerprint: String,
}

pub(super) async fn list(State(app): State<App>, frame: Frame) -> Result {
    let filter = EventFilter { before: frame.query.parse("from")?, ..filter(&frame.query)? };
    let found = app.engine().find_events(&filter, frame.query.paging()).await?;
    let states = [("open".to_owned(), "Not delivered")].into_iter().chain(labelled(EventStatus::ALL));
    page(&Events {
        pruned_before: app.engine().events_pruned_before().await?,
        views: frame.tabs("state", &[("", "All"), ("open", "Not delivered"), ("critical", "Critical")]),
        states: Select::new(&frame, "state", "Any state", states),
        offers_commands: frame.operator.may_operate && found.entries.iter().any(is_stuck),
        pager: Pager::new(&frame, found.next, found.entries.len()),
        events: found.entries,
        frame: frame.live_list(),
    })
}

pub(super) async fn export(State(app): State<App>, Query(query): Query<Params>) -> Result {
    let filter = filter(&query)?;
    let fetch = move |before| {
        let (engine, filter) = (app.engine(), EventFilter { before, ..filter.clone() });
        async move { engine.find_events(&filter, PAGING).await }
    };
    csv("events", fetch).await
}

pub(super) async fn show(State(app): State<App>, frame: Frame, Path(id): Path<i64>) -> Result {
    let (event, content) = app.engine().event(id).await?;
    let frame = if EventStatus::OPEN.contains(&event.status) { frame.live(3) } else { frame };
    page(&One { frame, event, payload: payload(&content), headers: content.headers })
}

pub(super) async fn review(State(app): State<App>, frame: Frame) -> Result {
    frame.for_operators()?;
    let (request, back) = (Request::read(&app.engine(), &frame.query).await?, back(&frame.query));
    if request.count == 0 {
        return Err(Problem::bad_request("no failing or critical event matches"));
    }
    let (verb, consequence) = match request.command {
        EventCommand::Retry => ("Retry", "Each is tried now, with a fresh set of retries."),
        _ => ("Discard", "Each is given up and never delivered, and later events of its key go on."),
    };
    let seen = frame.query.with("seen", request.fingerprint);
    let mut confirm = Confirm::new(frame, (verb, &counted(request.count, "event")), consequence, back);
    (confirm.seen, confirm.is_dangerous) = (seen, request.command == EventCommand::Discard);
    confirm.show()
}

pub(super) async fn decide(State(app): State<App>, operator: Operator, Form(form): Form<Params>) -> Result {
    let (engine, order) = (app.engine(), operator.order(form.text("why"))?);
    let request = Request::read(&engine, &form).await?;
    if request.fingerprint != form.text("seen") {
        let message = "these events changed after you looked, so nothing was done; look at them again";
        return Err(Problem::new(StatusCode::CONFLICT, message));
    }
    engine.operate_events(&request.filter, request.command, Some(&order)).await?;
    Ok(Redirect::to(&back(&form)).into_response())
}

impl Request {
    async fn read(engine: &Engine, form: &Params) -> Result<Self> {
        let command = match form.text("command") {
            "retry" => EventCommand::Retry,
            "discard" => EventCommand::Discard,
            other => return Err(no_such_command(other)),
        };
        let mut filter = filter(form)?;
        let asked = std::mem::replace(&mut filter.statuses, STUCK.into());
        filter.statuses.retain(|status| asked.is_empty() || asked.contains(status));
        if filter.statuses.is_empty() {
            return Err(Problem::bad_request("only failing and critical events can be retried or discarded"));
        }
        let (mut rest, mut count, mut seen) =
            (EventFilter { limit: Some(PAGING.size), ..filter.clone() }, 0, DefaultHasher::new());
        while let events @ [.., last] = &engine.events(&rest).await?[..] {
            events.iter().for_each(|event| event.id.hash(&mut seen));
            (count, rest.after) = (count + events.len() as u64, Some(last.id));
        }
        // A newer event that fails in the meantime was not seen.
        filter.before = Some(rest.after.unwrap_or_default() + 1);
        Ok(Self { command, filter, count, fingerprint: format!("{:x}", seen.finish()) })
    }
}

fn filter(query: &Params) -> Result<EventFilter> {
    let ids = query.parse_all("id")?;
    if ids.len() > MOST_IDS {
        return Err(Problem::bad_request(format!("name at most {MOST_IDS} events, or use a filter")));
    }
    let statuses = if query.text("state") == "open" { EventStatus::OPEN.into() } else { query.parse_all("state")? };
    let (topic, key, event_id) = (query.parse("topic")?, query.parse("key")?, query.parse("event_id")?);
    Ok(EventFilter { ids, statuses, topic, key, event_id, ..EventFilter::default() })
}

fn back(form: &Params) -> String {
    form.without(&["command", "id", "seen", "why"]).on("/events")
}

fn is_stuck(event: &EventRecord) -> bool {
    STUCK.contains(&event.status)
}

fn payload(event: &Event) -> String {
    let size = counted(event.payload.len() as u64, "byte");
    match event.text() {
        None => format!("[{size} that are not text]"),
        Some(text) if text.len() > LONGEST_PAYLOAD => {
            format!("{}\n[the start of {size}]", &text[..text.floor_char_boundary(LONGEST_PAYLOAD)])
        }
        Some(text) => text.to_owned(),
    }
}
