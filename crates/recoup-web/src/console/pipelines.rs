//! Pipelines, with their latest runs and next fires.

use std::collections::HashMap;

use askama::Template;
use axum::{
    Form,
    extract::{Path, State},
    response::{IntoResponse, Redirect},
};
use jiff::Timestamp;
use recoup::{Engine, Pipeline, RunRequest, Value, browse::PipelineGlance, counted, unknown_name};

use super::{
    Frame, Result,
    confirm::{Confirm, Field},
    look::{self, Badge},
    no_such_command, page,
    params::{Params, address, path_of},
    parts::Pager,
};
use crate::{App, Operator, Problem};

const RECENT_RUNS: usize = 10;
const PAUSED: Badge = Badge { tone: "off", label: "Paused" };

#[derive(Template)]
#[template(path = "pipelines.html")]
struct Pipelines {
    frame: Frame,
    pipelines: Vec<Entry>,
    pager: Pager,
}

struct Entry {
    name: String,
    runs_address: String,
    /// Its size, schedule and missed fires.
    about: String,
    next_fire: Option<Timestamp>,
    glance: PipelineGlance,
}

pub(super) async fn list(State(app): State<App>, frame: Frame) -> Result {
    let (engine, size) = (app.engine(), frame.query.paging().size);
    let (defined, search) = (&engine.project().pipelines, frame.query.text("search").to_lowercase());
    let from = frame.query.parse("from")?.unwrap_or(0_usize);
    let matching = defined.keys().map(String::as_str).filter(|name| name.to_lowercase().contains(&search));
    let mut names: Vec<&str> = matching.skip(from).take(size + 1).collect();
    let next = (names.len() > size).then(|| from + size);
    names.truncate(size);
    let mut glances = engine.pipeline_glances(&names, RECENT_RUNS).await?;
    let schedules = engine.schedules().await?;
    let schedules: HashMap<_, _> = schedules.iter().map(|schedule| (&*schedule.pipeline, schedule)).collect();
    let entry = |name: &str| {
        let (pipeline, schedule) = (&defined[name], schedules.get(name));
        let mut about = vec![counted(pipeline.tasks.len() as u64, "task")];
        let zone = pipeline.timezone.iana_name().unwrap_or("UTC");
        about.push(schedule.map_or("no schedule".to_owned(), |it| format!("{} ({zone})", it.schedule)));
        about.extend(
            schedule.filter(|it| !it.missed.is_empty()).map(|it| counted(it.missed.len() as u64, "missed fire")),
        );
        Entry {
            name: name.to_owned(),
            runs_address: address("/runs", &[("pipeline", name)]),
            about: about.join(" · "),
            next_fire: schedule.and_then(|it| it.next_run.as_ref()?.parse().ok()),
            glance: glances.remove(name).unwrap_or_default(),
        }
    };
    let pipelines = names.into_iter().map(entry).collect();
    page(&Pipelines { pager: Pager::new(&frame, next, size), pipelines, frame: frame.live_list() })
}

pub(super) async fn ask(State(app): State<App>, frame: Frame, Path((name, command)): Path<(String, String)>) -> Result {
    named(&app.engine(), &name)?;
    let (verb, consequence) = match pauses(&command)? {
        true => ("Pause", "Servers start no run of it until it is resumed. Runs that have begun go on."),
        false => ("Resume", "Servers start its runs again."),
    };
    Confirm::new(frame, (verb, &name), consequence, "/pipelines".to_owned()).show()
}

pub(super) async fn order(
    State(app): State<App>,
    operator: Operator,
    Path((name, command)): Path<(String, String)>,
    Form(form): Form<Params>,
) -> Result {
    app.engine().set_pipeline_paused(&name, pauses(&command)?, &operator.order(form.text("why"))?).await?;
    Ok(Redirect::to("/pipelines").into_response())
}

pub(super) async fn ask_to_start(State(app): State<App>, frame: Frame, Path(name): Path<String>) -> Result {
    let engine = app.engine();
    let pipeline = named(&engine, &name)?;
    let consequence = "A date and params name one run. If that run exists, you are led to it and nothing is done.";
    let today = pipeline.timezone.to_datetime(frame.now).date();
    let mut confirm = Confirm::new(frame, ("Start", &name), consequence, "/pipelines".to_owned());
    let hint = format!("A day, or an instant with its offset. If left empty: {today}");
    confirm.fields.push(Field { name: "date".to_owned(), label: "Date".to_owned(), hint, is_required: false });
    confirm.fields.extend(engine.masked(&pipeline.params).iter().map(|(name, default)| Field {
        name: format!("param.{name}"),
        label: name.to_string(),
        hint: if default.is_null() { "Required".to_owned() } else { format!("If left empty: {default}") },
        is_required: default.is_null(),
    }));
    confirm.show()
}

pub(super) async fn start(
    State(app): State<App>,
    operator: Operator,
    Path(pipeline): Path<String>,
    Form(form): Form<Params>,
) -> Result {
    let given = form.without(&[]).0.into_iter();
    let params = given.filter_map(|(name, value)| Some((name.strip_prefix("param.")?.into(), Value::from(&*value))));
    let request = RunRequest { pipeline, date: form.parse("date")?, params: params.collect() };
    let (run, _) = app.engine().order_run(&request, &operator.order(form.text("why"))?).await?;
    Ok(Redirect::to(&path_of("/runs", &run)).into_response())
}

fn named<'a>(engine: &'a Engine, name: &str) -> Result<&'a Pipeline> {
    let defined = &engine.project().pipelines;
    defined.get(name).ok_or_else(|| Problem::not_found(unknown_name("pipeline", name, defined.keys())))
}

fn pauses(command: &str) -> Result<bool> {
    match command {
        "pause" => Ok(true),
        "resume" => Ok(false),
        other => Err(no_such_command(other)),
    }
}
