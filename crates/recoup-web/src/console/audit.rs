//! Who did what, and why.

use askama::Template;
use axum::extract::{Query, State};
use recoup::AuditEntry;

use super::{
    Frame, Result,
    export::{PAGING, csv},
    look, page,
    params::{Params, path_of},
    parts::Pager,
};
use crate::App;

const MOST_ITEMS_LINKED: usize = 50;

#[derive(Template)]
#[template(path = "audit.html")]
struct Audit {
    frame: Frame,
    entries: Vec<AuditEntry>,
    pager: Pager,
}

pub(super) async fn list(State(app): State<App>, frame: Frame) -> Result {
    let query = &frame.query;
    let found = app.engine().audit_page(query.parse("from")?, query.text("search"), query.paging()).await?;
    page(&Audit { pager: Pager::new(&frame, found.next, found.entries.len()), entries: found.entries, frame })
}

pub(super) async fn export(State(app): State<App>, Query(query): Query<Params>) -> Result {
    let fetch = move |from| {
        let (engine, text) = (app.engine(), query.text("search").to_owned());
        async move { engine.audit_page(from, &text, PAGING).await }
    };
    csv("audit", fetch).await
}

/// The page of what a command was given on, if it has one.
fn page_of(target: &str) -> Option<String> {
    let words: Vec<&str> = target.split(' ').collect();
    match words[..] {
        ["run", run] => Some(path_of("/runs", run)),
        ["run", run, "task", task] => Some(path_of(&(path_of("/runs", run) + "/tasks"), task)),
        ["incident", id] => Some(path_of("/incidents", id)),
        ["items", id] => Some(path_of("/items", id)),
        ["items", ref ids @ ..] if ids.len() <= MOST_ITEMS_LINKED => {
            Some(Params(ids.iter().map(|id| ("id".to_owned(), (*id).to_owned())).collect()).on("/items"))
        }
        _ => None,
    }
}
