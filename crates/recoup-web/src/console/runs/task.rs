//! One task of a run, with its attempts and what they printed.

use askama::Template;
use axum::{
    extract::{Path, State},
    http::header,
    response::IntoResponse,
};
use recoup::{Engine, RunState, RunSummary, TaskReport, browse::RunGlance, unknown_name};

use super::{Shape, Totals, glance, stretch, task_address};
use crate::{
    App, Problem,
    console::{
        Frame, Result, look, page,
        params::{address, path_of},
        parts::{self, Tab, Tabs},
    },
};

const LONGEST_LOG: usize = 64 << 10;
const MOST_NEIGHBOURS: usize = 12;
/// On each side of the one that is shown.
const NEARBY_ATTEMPTS: u32 = 5;

#[derive(Template)]
#[template(path = "task.html")]
struct One<'a> {
    frame: Frame,
    run: &'a RunSummary,
    name: &'a str,
    task: &'a TaskReport,
    took: Option<String>,
    offers_commands: bool,
    neighbours: [Neighbours<'a>; 2],
    totals: Totals<'a>,
    attempts: Tabs,
    log: &'a str,
    is_log_cut: bool,
    log_address: String,
}

/// The tasks directly before or after one.
struct Neighbours<'a> {
    heading: &'static str,
    /// The names and addresses of the first few.
    links: Vec<(&'a str, String)>,
    more: usize,
}

pub(in crate::console) async fn show_task(
    State(app): State<App>,
    frame: Frame,
    Path((run, name)): Path<(String, String)>,
) -> Result {
    let engine = app.engine();
    let glance = glance(&engine, &run).await?;
    let (at, name, task) = find(&glance, &name)?;
    let attempt = frame.query.parse("attempt")?.unwrap_or(task.attempts).min(task.attempts);
    let log = log_of(&engine, &run, name, attempt).await?;
    let shape = Shape::of(&glance, engine.project().pipelines.get(&glance.run.pipeline));
    let neighbours = |heading, tasks: Vec<usize>| {
        let named = tasks.iter().take(MOST_NEIGHBOURS).filter_map(|at| glance.tasks.get_index(*at));
        let links = named.map(|(name, _)| (&**name, task_address(&run, name))).collect();
        Neighbours { heading, links, more: tasks.len().saturating_sub(MOST_NEIGHBOURS) }
    };
    let after = (0..shape.before.len()).filter(|other| shape.before[*other].contains(&at)).collect();
    let nearby = attempt.saturating_sub(NEARBY_ATTEMPTS).max(1)..=task.attempts.min(attempt + NEARBY_ATTEMPTS);
    let tab = |number: u32| Tab {
        is_current: number == attempt,
        ..frame.tab("attempt", &number.to_string(), &format!("Attempt {number}"))
    };
    page(&One {
        run: &glance.run,
        name,
        task,
        took: stretch(task, frame.now).map(|(from, to)| look::span(from, to)),
        offers_commands: frame.operator.may_operate
            && glance.run.state != RunState::Cancelled
            && glance.run.pruned != Some(recoup::Pruned::Details),
        neighbours: [neighbours("Comes after", shape.before[at].clone()), neighbours("Comes before", after)],
        totals: Totals::of(&run, [(name, task)]),
        attempts: Tabs { label: "attempt", tabs: nearby.map(tab).collect() },
        log: &log[log.ceil_char_boundary(log.len().saturating_sub(LONGEST_LOG))..],
        is_log_cut: log.len() > LONGEST_LOG,
        log_address: address(&format!("{}/log", frame.path), &[("attempt", &attempt.to_string())]),
        frame: frame.live(if task.state.is_final() { 15 } else { 2 }),
    })
}

pub(in crate::console) async fn download_log(
    State(app): State<App>,
    frame: Frame,
    Path((run, name)): Path<(String, String)>,
) -> Result {
    let engine = app.engine();
    let last = find(&glance(&engine, &run).await?, &name)?.2.attempts;
    let log = log_of(&engine, &run, &name, frame.query.parse("attempt")?.unwrap_or(last)).await?;
    Ok(([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], log).into_response())
}

pub(super) fn find<'a>(glance: &'a RunGlance, name: &str) -> Result<(usize, &'a String, &'a TaskReport)> {
    glance.tasks.get_full(name).ok_or_else(|| Problem::not_found(unknown_name("task", name, glance.tasks.keys())))
}

async fn log_of(engine: &Engine, run: &str, task: &str, attempt: u32) -> Result<String> {
    let entries = engine.tail(run, None).starting_at(task, attempt).entries_of(task).await?;
    Ok(entries.into_iter().find(|entry| entry.attempt == attempt).map(|entry| entry.log).unwrap_or_default())
}
