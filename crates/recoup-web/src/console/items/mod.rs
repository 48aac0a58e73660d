//! Items: finding them, and one with its history.

mod review;

use askama::Template;
use axum::extract::{Path, Query, State};
use recoup::{Cause, Engine, ItemDetail, ItemFilter, ItemState, ItemSummary, Target, Value};
pub(super) use review::{decide, review};

use super::{
    Frame, Result,
    export::{PAGING, csv},
    look, page,
    params::{Params, path_of},
    parts::{self, Pager, Select, Tabs, labelled},
};
use crate::{App, Problem};

const MOST_IDS: usize = 1000;

#[derive(Template)]
#[template(path = "items.html")]
struct Items {
    frame: Frame,
    views: Tabs,
    states: Select,
    destinations: Select,
    items: Vec<ItemSummary>,
    /// Whether the list gets boxes to tick and commands.
    offers_commands: bool,
    pager: Pager,
}

#[derive(Template)]
#[template(path = "item.html")]
struct One {
    frame: Frame,
    detail: ItemDetail,
    row: Vec<(String, String)>,
    choices: Vec<Choice>,
}

/// When to give a command, its label, and its query.
type Choice = (&'static str, &'static str, &'static str);

pub(super) async fn list(State(app): State<App>, frame: Frame) -> Result {
    let (engine, query) = (app.engine(), &frame.query);
    let filter = ItemFilter { before: query.parse("from")?, ..filter(query)? };
    let found = engine.item_page(&filter, query.paging()).await?;
    let (pager, mut items) = (Pager::new(&frame, found.next, found.entries.len()), found.entries);
    // A whole key is found by its index, however old the item is.
    if let (Some(key), Some(next), None) = (filter.search.clone(), found.next, filter.before) {
        items.extend(engine.items(&ItemFilter { key: Some(key), before: Some(next), ..filter }).await?);
    }
    let states = [("open".to_owned(), "Open")].into_iter().chain(labelled(ItemState::ALL));
    let destinations = engine.project().destinations.keys().map(|name| (name, name));
    page(&Items {
        views: frame
            .tabs("state", &[("", "All"), ("open", "Open"), ("critical", "Critical"), ("in_doubt", "Being looked up")]),
        states: Select::new(&frame, "state", "Any state", states),
        destinations: Select::new(&frame, "destination", "Any destination", destinations),
        offers_commands: frame.operator.may_operate && items.iter().any(|item| item.state.is_open()),
        items,
        pager,
        frame: frame.live_list(),
    })
}

pub(super) async fn export(State(app): State<App>, Query(query): Query<Params>) -> Result {
    let filter = filter(&query)?;
    let fetch = move |before| {
        let (engine, filter) = (app.engine(), ItemFilter { before, ..filter.clone() });
        async move { engine.item_page(&filter, PAGING).await }
    };
    csv("items", fetch).await
}

pub(super) async fn show(State(app): State<App>, frame: Frame, Path(id): Path<i64>) -> Result {
    let engine = app.engine();
    let detail = engine.item(id).await?;
    let choices = if frame.operator.may_operate { choices(&engine, &detail.item) } else { Vec::new() };
    let frame = if detail.item.state.is_open() { frame.live(3) } else { frame };
    page(&One { frame, row: look::fields(&Value::from(detail.row.clone())), choices, detail })
}

fn filter(query: &Params) -> Result<ItemFilter> {
    let (open, ids) = (query.text("state") == "open", query.parse_all("id")?);
    if ids.len() > MOST_IDS {
        return Err(Problem::bad_request(format!("name at most {MOST_IDS} items, or use a filter")));
    }
    Ok(ItemFilter {
        ids,
        open,
        states: if open { Vec::new() } else { query.parse_all("state")? },
        cause: query.parse("cause")?,
        destination: query.parse("destination")?,
        run: query.parse("run")?,
        task: query.parse("task")?,
        search: query.parse("search")?,
        ..ItemFilter::default()
    })
}

fn choices(engine: &Engine, item: &ItemSummary) -> Vec<Choice> {
    let target = engine.project().destinations.get(&item.destination).map(|destination| &destination.target);
    let can_ask = matches!(target, Some(Target::Http(http)) if http.lookup.is_some());
    match item.state {
        state if !state.is_open() || state == ItemState::InFlight => Vec::new(),
        state if state == ItemState::HookFailed || item.cause == Some(Cause::Hook) => vec![
            ("If the hook can succeed now", "Retry", "command=retry"),
            ("If you have mended the hook in the configuration", "Amend", "command=amend&from_config=1"),
            ("If you have put the books right by hand", "Resolve", "command=resolve&skip_hook=1"),
        ],
        _ if item.in_doubt => {
            let by_hand = [
                ("If the provider confirms that it was applied", "Resolve", "command=resolve"),
                ("If the provider confirms that it was not, to send it again", "Retry", "command=retry&not_applied=1"),
                ("If the provider confirms that it was not, to give it up", "Discard", "command=discard&not_applied=1"),
            ];
            can_ask
                .then_some(("To ask the provider now", "Look up", "command=lookup"))
                .into_iter()
                .chain(by_hand)
                .collect()
        }
        _ => vec![
            ("To send it as it is, now", "Retry", "command=retry"),
            ("To change a field of its row, and then send it", "Amend", "command=amend"),
            ("If it has been paid another way", "Resolve", "command=resolve"),
            ("To give it up", "Discard", "command=discard"),
        ],
    }
}
