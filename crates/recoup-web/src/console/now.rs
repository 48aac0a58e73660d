//! The first page: what needs a person now.

use askama::Template;
use axum::{
    Form,
    extract::{Path, State},
    response::{IntoResponse, Redirect},
};
use recoup::{
    Incident, IncidentDetail, IncidentFilter, IncidentState, ItemFilter, ItemState, RunFilter, RunSummary,
    browse::{Census, MOST_COUNTED},
    counted,
};

use super::{
    Frame, Result,
    charts::{Chart, DAY},
    confirm::Confirm,
    incidents::lead,
    look, page,
    params::{Params, address, path_of},
    parts,
};
use crate::{App, Operator};

const MOST_INCIDENTS: usize = 8;
const RECENT_RUNS: usize = 6;

#[derive(Template)]
#[template(path = "now.html")]
struct Now {
    frame: Frame,
    headline: String,
    needs: Vec<Need>,
    paused: Vec<String>,
    tiles: [Tile; 4],
    runs: Vec<RunSummary>,
    charts: [Chart; 2],
}

/// One thing for a person to deal with.
struct Need {
    tone: &'static str,
    title: String,
    address: String,
    text: String,
    incident: Option<Incident>,
    last_error: Option<String>,
    /// The label and address of its button.
    next_step: (&'static str, String),
}

struct Tile {
    label: &'static str,
    figure: String,
    note: String,
    address: &'static str,
}

pub(super) async fn show(State(app): State<App>, frame: Frame) -> Result {
    let engine = app.engine();
    let mut incidents = engine.incidents(&IncidentFilter::unresolved()).await?;
    incidents.sort_by_key(|incident| incident.state);
    let open = engine.census(&ItemFilter { open: true, ..ItemFilter::default() }).await?;
    let mut critical = match open.is_partial {
        true => engine.census(&ItemFilter { states: vec![ItemState::Critical], ..ItemFilter::default() }).await?,
        false => open.clone(),
    };
    critical.sums.retain(|(_, state), _| *state == ItemState::Critical);
    let events = engine.open_events().await?;

    let mut needs = Vec::new();
    // An incident's details sum all that it concerns, which takes too long in a large backlog.
    let is_crowded = open.is_partial || events.all >= MOST_COUNTED as u64;
    for incident in incidents.iter().take(MOST_INCIDENTS) {
        let detail = if is_crowded { None } else { Some(engine.incident(incident.id).await?) };
        needs.push(Need::of(incident, detail));
    }
    // An incident that was closed by hand may have left its cause behind.
    let is_unreported = |cause: &str| incidents.iter().all(|incident| incident.cause != cause);
    for ((to, _), sum) in critical.sums.iter().filter(|((to, _), _)| is_unreported(&format!("items:{to}"))) {
        let items = address("/items", &[("state", "critical"), ("destination", to)]);
        needs.push(Need::plain(
            format!("Items for {to} need a person"),
            look::items(sum, &None),
            "Review items",
            items,
        ));
    }
    if events.critical > 0 && is_unreported("events") {
        let (text, address) = (counted(events.critical, "event"), "/events?state=critical".to_owned());
        needs.push(Need::plain("Events need a person".to_owned(), text, "Review events", address));
    }
    let unlisted = incidents.len().saturating_sub(MOST_INCIDENTS);
    let headline = match needs.len() + unlisted {
        0 => "Nothing needs you".to_owned(),
        1 => "1 thing needs a person".to_owned(),
        count => format!("{count} things need a person"),
    };
    if unlisted > 0 {
        let title = format!("And {}", counted(unlisted as u64, "more incident"));
        needs.push(Need::plain(title, String::new(), "See all", "/incidents?state=open".to_owned()));
    }
    let up_to = |count: u64| look::at_least(count, count >= MOST_COUNTED as u64);
    let tiles = [
        Tile::of("Waiting for a decision", &critical, |_| true, "/items?state=critical"),
        Tile::of("Being looked up", &open, |state| state == ItemState::InDoubt, "/items?state=in_doubt"),
        Tile::of("Open items", &open, |_| true, "/items?state=open"),
        Tile {
            label: "Events not delivered",
            figure: up_to(events.all),
            note: format!("{} failing, {} critical", up_to(events.failing), up_to(events.critical)),
            address: "/events?state=open",
        },
    ];
    let [backlog, throughput, ..] = Chart::all(&engine, &DAY).await?;
    let runs = engine.runs(&RunFilter { limit: Some(RECENT_RUNS), ..RunFilter::default() }).await?;
    let paused = engine.paused_destinations().await?;
    page(&Now { frame: frame.live(5), headline, needs, paused, tiles, runs, charts: [backlog, throughput] })
}

pub(super) async fn ask_to_resume(frame: Frame, Path(name): Path<String>) -> Result {
    let consequence = "Its items and events are sent again from now on.";
    Confirm::new(frame, ("Resume", &format!("the destination {name}")), consequence, "/".to_owned()).show()
}

pub(super) async fn resume(
    State(app): State<App>,
    operator: Operator,
    Path(name): Path<String>,
    Form(form): Form<Params>,
) -> Result {
    app.engine().set_paused(&name, false, &operator.order(form.text("why"))?).await?;
    Ok(Redirect::to("/").into_response())
}

impl Need {
    fn of(incident: &Incident, detail: Option<IncidentDetail>) -> Self {
        let (text, last_error, runs) = match detail {
            Some(detail) => (detail.extent, detail.last_error, detail.runs),
            None => (counted(incident.occurrences, "occurrence"), Some(incident.summary.clone()), Vec::new()),
        };
        Self {
            tone: if incident.state == IncidentState::Open { "bad" } else { "wait" },
            title: incident.title.clone(),
            address: format!("/incidents/{}", incident.id),
            next_step: lead(incident, &runs),
            incident: Some(incident.clone()),
            text,
            last_error,
        }
    }

    fn plain(title: String, text: String, label: &'static str, address: String) -> Self {
        Self {
            tone: "bad",
            title,
            text,
            incident: None,
            last_error: None,
            next_step: (label, address.clone()),
            address,
        }
    }
}

impl Tile {
    fn of(label: &'static str, census: &Census, is_wanted: fn(ItemState) -> bool, address: &'static str) -> Self {
        let sum = census.sum(is_wanted);
        let note = format!("amount {}", look::at_least(sum.amount, census.is_partial));
        Self { label, figure: look::at_least(sum.count, census.is_partial), note, address }
    }
}
