//! Runs: the list, and one run as a graph and a timeline.

mod graph;
mod orders;
mod shape;
mod task;
mod totals;

use std::collections::BTreeMap;

use askama::Template;
use axum::extract::{Path, State};
use graph::Graph;
use jiff::{SignedDuration, Timestamp};
pub(super) use orders::{ask, ask_about_task, order, order_task};
use recoup::{
    Engine, ItemFilter, ItemState, RunFilter, RunState, RunSummary, Sum, TaskReport, TaskState,
    browse::{Census, RunGlance},
};
use shape::Shape;
pub(super) use task::{download_log, show_task};
use totals::Totals;

use super::{
    Frame, Result, look, page,
    params::{address, path_of},
    parts::{self, Pager, Select, Tab, Tabs, labelled},
};
use crate::App;

#[derive(Template)]
#[template(path = "runs.html")]
struct Runs {
    frame: Frame,
    pipelines: Select,
    states: Select,
    runs: Vec<RunSummary>,
    pager: Pager,
}

#[derive(Template)]
#[template(path = "run.html")]
struct One<'a> {
    frame: Frame,
    run: &'a RunSummary,
    can_cancel: bool,
    can_resume: bool,
    is_cancelling: bool,
    graph: Graph,
    timeline: Timeline<'a>,
    totals: Totals<'a>,
    items: RunItems,
}

/// A page of a run's tasks, each with its place in time.
struct Timeline<'a> {
    states: Tabs,
    is_long: bool,
    /// The time that its width stands for, in words.
    length: String,
    lanes: Vec<Lane<'a>>,
    pager: Pager,
}

struct Lane<'a> {
    name: &'a str,
    address: String,
    task: &'a TaskReport,
    took: String,
    /// Where the last attempt begins and how long it is, in percent.
    bar: Option<(f64, f64)>,
}

struct RunItems {
    by_state: Vec<(ItemState, Sum, String)>,
    critical: Option<(Sum, String)>,
    /// There were too many to count, so these are the open ones alone.
    are_only_open: bool,
    is_partial: bool,
    address: String,
}

pub(super) async fn list(State(app): State<App>, frame: Frame) -> Result {
    let (engine, query, size) = (app.engine(), &frame.query, frame.query.paging().size);
    let (pipeline, states, before) = (query.parse("pipeline")?, query.parse_all("state")?, query.parse("from")?);
    let mut runs =
        engine.runs(&RunFilter { pipeline, states, before, limit: Some(size + 1), ..RunFilter::default() }).await?;
    let pager = Pager::new(&frame, runs.get(size).map(|_| &runs[size - 1].run), size);
    runs.truncate(size);
    let pipelines =
        Select::new(&frame, "pipeline", "Any pipeline", engine.project().pipelines.keys().map(|name| (name, name)));
    let states = Select::new(&frame, "state", "Any state", labelled(RunState::ALL));
    page(&Runs { frame: frame.live_list(), pipelines, states, runs, pager })
}

pub(super) async fn show(State(app): State<App>, frame: Frame, Path(id): Path<String>) -> Result {
    let engine = app.engine();
    let glance = glance(&engine, &id).await?;
    let (run, items) = (&glance.run, RunItems::of(&engine, &id).await?);
    let shape = Shape::of(&glance, engine.project().pipelines.get(&run.pipeline));
    let (may, is_cancelling) =
        (frame.operator.may_operate, glance.cancel_requested && run.state != RunState::Cancelled);
    let has_failure = glance.tasks.values().any(|task| task.state == TaskState::Failed && !task.allow_failure);
    page(&One {
        can_cancel: may && !glance.cancel_requested && run.state != RunState::Success,
        can_resume: may
            && (matches!(run.state, RunState::Failed | RunState::Cancelled)
                || (run.state == RunState::Settling && has_failure)),
        graph: Graph::of(&glance, &shape, &frame),
        timeline: Timeline::of(&glance, &shape, &frame)?,
        totals: Totals::of(&id, &glance.tasks),
        frame: frame.live(if run.state.is_final() { 15 } else { 2 }),
        is_cancelling,
        run,
        items,
    })
}

/// Without the undos and callbacks that were never due.
async fn glance(engine: &Engine, id: &str) -> Result<RunGlance> {
    let mut glance = engine.glance(id).await?;
    glance
        .tasks
        .retain(|name, task| !(name.contains(':') && matches!(task.state, TaskState::Skipped | TaskState::Pending)));
    Ok(glance)
}

fn task_address(run: &str, task: &str) -> String {
    path_of(&(path_of("/runs", run) + "/tasks"), task)
}

/// When a task's last attempt began, and when it ended or else the present.
fn stretch(task: &TaskReport, now: Timestamp) -> Option<(Timestamp, Timestamp)> {
    let (start, is_at_work) = (task.started_at?, matches!(task.state, TaskState::Running | TaskState::Settling));
    Some((start, if is_at_work { now } else { task.ended_at.unwrap_or(start) }))
}

impl<'a> Timeline<'a> {
    fn of(glance: &'a RunGlance, shape: &Shape, frame: &Frame) -> Result<Self> {
        let (query, size) = (&frame.query, frame.query.paging().size);
        let (state, search) = (query.parse::<TaskState>("state")?, query.text("search").to_lowercase());
        let (stage, from) = (query.parse::<usize>("stage")?, query.parse("from")?.unwrap_or(0_usize));
        let stretches = glance.tasks.values().filter_map(|task| {
            let (from, to) = stretch(task, frame.now)?;
            Some((from, if task.state == TaskState::Settling { from } else { to }))
        });
        let whole = stretches.reduce(|(start, end), (from, to)| (start.min(from), end.max(to)));
        let (start, end) = whole.unwrap_or((frame.now, frame.now));
        // A task may settle for days. Its bar runs off the end, and leaves the others their room.
        let is_settling = glance.tasks.values().any(|task| task.state == TaskState::Settling);
        let room = (end.duration_since(start) / 3).max(SignedDuration::from_secs(1));
        let end = if is_settling { end.checked_add(room).unwrap_or(end).min(frame.now) } else { end };
        let percent = |time: Timestamp| {
            100.0 * time.duration_since(start).as_secs_f64() / end.duration_since(start).as_secs_f64().max(1e-6)
        };
        let mut matching = glance.tasks.iter().enumerate().filter(|(at, (name, task))| {
            state.is_none_or(|state| state == task.state)
                && stage.is_none_or(|stage| shape.stage_of(*at) == Some(stage))
                && (search.is_empty() || name.to_lowercase().contains(&search))
        });
        let lane = |(_, (name, task)): (usize, (&'a String, &'a TaskReport))| {
            let stretch = stretch(task, frame.now);
            Lane {
                name,
                address: task_address(&glance.run.run, name),
                task,
                took: stretch.map(|(from, to)| look::span(from, to)).unwrap_or_default(),
                bar: stretch
                    .map(|(from, to)| (percent(from).min(99.0), (percent(to.min(end)) - percent(from)).max(1.0))),
            }
        };
        let lanes = matching.by_ref().skip(from).take(size).map(lane).collect();
        let mut counts = BTreeMap::<TaskState, usize>::new();
        glance.tasks.values().for_each(|task| *counts.entry(task.state).or_default() += 1);
        let tab = |value, label, count| Tab { count: Some(count), ..frame.tab("state", value, label) };
        let tabs = counts.into_iter().map(|(state, count)| tab(state.as_str(), look::badge(state).label, count));
        Ok(Self {
            states: Tabs {
                label: "state",
                tabs: [tab("", "All", glance.tasks.len())].into_iter().chain(tabs).collect(),
            },
            is_long: glance.tasks.len() > graph::MOST_TASKS,
            length: look::span(start, end) + if is_settling && end < frame.now { ", and on" } else { "" },
            pager: Pager::new(frame, matching.next().map(|_| from + size), size),
            lanes,
        })
    }
}

impl RunItems {
    async fn of(engine: &Engine, run: &str) -> Result<Self> {
        let all = ItemFilter { run: Some(run.to_owned()), ..ItemFilter::default() };
        let mut census: Census = engine.census(&all).await?;
        let are_only_open = census.is_partial;
        if are_only_open {
            census = engine.census(&ItemFilter { open: true, ..all }).await?;
        }
        let of_state = |state: &ItemState| {
            (*state, census.sum(|it| it == *state), address("/items", &[("run", run), ("state", state.as_str())]))
        };
        let by_state: Vec<_> = ItemState::ALL.iter().map(of_state).filter(|(_, sum, _)| sum.count > 0).collect();
        let critical = by_state.iter().find(|(state, ..)| *state == ItemState::Critical);
        Ok(Self {
            critical: critical.map(|(_, sum, address)| (*sum, address.clone())),
            by_state,
            are_only_open,
            is_partial: census.is_partial,
            address: address("/items", &[("run", run)]),
        })
    }
}
