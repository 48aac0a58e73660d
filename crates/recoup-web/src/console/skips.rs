//! Rows that batches left out: which runs have any, and those of one run.

use askama::Template;
use axum::extract::{Query, State};
use recoup::{
    Pruned, RunFilter, Skip, SkipFilter,
    batch::SkipClass,
    browse::{Page, SkippedRows},
};

use super::{
    Frame, Result,
    export::{PAGING, csv},
    look, page,
    params::{Params, address, path_of},
    parts::{self, Pager, Select, labelled},
};
use crate::App;

const RUNS_AT_ONCE: usize = 200;

#[derive(Template)]
#[template(path = "skipped_batches.html")]
struct Batches {
    frame: Frame,
    batches: Vec<SkippedRows>,
    pager: Pager,
}

#[derive(Template)]
#[template(path = "skips.html")]
struct Skips {
    frame: Frame,
    classes: Select,
    skips: Vec<Skip>,
    is_pruned: bool,
    pager: Pager,
}

pub(super) async fn list(State(app): State<App>, frame: Frame) -> Result {
    let (engine, query) = (app.engine(), &frame.query);
    if !query.has("run") {
        let runs = RunFilter { before: query.parse("from")?, limit: Some(RUNS_AT_ONCE), ..RunFilter::default() };
        let found = engine.skipped_rows(&runs).await?;
        return page(&Batches {
            pager: Pager::new(&frame, found.next, found.entries.len()),
            batches: found.entries,
            frame,
        });
    }
    let filter = SkipFilter { after: query.parse("from")?.zip(query.parse("row")?), ..filter(query)? };
    let is_pruned = engine.pruned_of(&filter.run).await? == Some(Pruned::Details);
    let found = match is_pruned {
        true => Page { entries: Vec::new(), next: None },
        false => engine.skip_page(&filter, query.text("search"), query.paging()).await?,
    };
    let next = found.next.map(|(task, row)| query.filter().with("from", task).with("row", row));
    let classes = Select::new(&frame, "class", "Any class", labelled(SkipClass::ALL));
    page(&Skips {
        pager: Pager::with(&frame, next, found.entries.len()),
        classes,
        skips: found.entries,
        is_pruned,
        frame,
    })
}

pub(super) async fn export(State(app): State<App>, Query(query): Query<Params>) -> Result {
    let filter = filter(&query)?;
    let fetch = move |after| {
        let (engine, text) = (app.engine(), query.text("search").to_owned());
        let filter = SkipFilter { after, ..filter.clone() };
        async move { engine.skip_page(&filter, &text, PAGING).await }
    };
    csv("skips", fetch).await
}

fn filter(query: &Params) -> Result<SkipFilter> {
    let (run, task, classes) =
        (query.parse("run")?.unwrap_or_default(), query.parse("task")?, query.parse_all("class")?);
    Ok(SkipFilter { run, task, classes, ..SkipFilter::default() })
}

pub(super) fn of_batch(run: &str, task: &str) -> String {
    address("/skips", &[("run", run), ("task", task)])
}
