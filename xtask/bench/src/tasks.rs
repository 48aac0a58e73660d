//! What a task costs the engine. Each task's start is committed before it runs, and its end before the next one does.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Instant,
};

use recoup::{Action, Command, Engine, Map, Pipeline, RunRequest, RunState, Sql, Task, TaskState};
use tokio::{runtime::Runtime, task::JoinSet};

use crate::{
    Result, ensure_equal,
    report::{Figures, median},
    site::Site,
};

const SHORT: u64 = 100;
pub(crate) const WARM_UP_COMMANDS: u64 = 8;
const IN_FLIGHT: usize = 100;
const STEPS: u64 = 3;

/// Rust functions that only count, in a line of 100 and in one of `long`. Then SQL tasks.
pub(crate) fn chain(site: &Site, long: u64) -> Result<Figures> {
    let (count, calls) = counter();
    let short = milliseconds_each(site, "short", [SHORT; 2].map(|tasks| line(&count, tasks)), 5)?;
    let long_each = milliseconds_each(site, "long", [SHORT, long].map(|tasks| line(&count, tasks)), 1)?;
    ensure_equal("calls", calls.load(Ordering::Relaxed), 7 * SHORT + long)?;
    site.sql("create table steps (n bigint)")?;
    let insert = Sql::parse("insert into steps values (1)")?.into();
    let sql = milliseconds_each(site, "sql", [SHORT; 2].map(|tasks| line(&insert, tasks)), 5)?;
    ensure_equal("rows", site.sql("select count(*) from steps")?, Some(6 * SHORT as i64))?;
    Ok(vec![
        ("ms a task, 100 tasks", short),
        ("ms a task, long chain", long_each),
        ("long / short", long_each / short),
        ("ms an sql task, 100 tasks", sql),
    ])
}

/// Runs of three functions in a line, after one untimed run of 100. Another is asked for as soon as one has its report.
pub(crate) fn runs(site: &Site, runs: u64) -> Result<Figures> {
    let (count, calls) = counter();
    let mut project = site.project().pipeline("warm-up", line(&count, SHORT)).pipeline("flow", line(&count, STEPS));
    // A task has its worker from the commit of its start, so fewer workers would mean fewer runs in flight.
    project.workers = IN_FLIGHT;
    site.settle()?;
    let seconds = Runtime::new()?.block_on(async {
        let engine = Engine::connect(project).await?;
        engine.run(&RunRequest::new("warm-up")).await?;
        let (began, next, mut callers) = (Instant::now(), Arc::new(AtomicU64::new(0)), JoinSet::new());
        for _ in 0..IN_FLIGHT {
            let (engine, next) = (engine.clone(), Arc::clone(&next));
            callers.spawn(async move {
                while let Some(n) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|n| *n < runs) {
                    engine.run(&RunRequest::new("flow").param("n", n as i64)).await?;
                }
                Ok(())
            });
        }
        let (ended, seconds) = (callers.join_all().await, began.elapsed().as_secs_f64());
        engine.close().await;
        ended.into_iter().collect::<recoup::Result<()>>().map(|()| seconds)
    })?;
    let steps = SHORT + STEPS * runs;
    let succeeded = |table| site.sql(&format!("select count(*) from {table} where state = 'success'"));
    ensure_equal("calls", calls.load(Ordering::Relaxed), steps)?;
    ensure_equal("tasks", succeeded("recoup_task")?, Some(steps as i64))?;
    ensure_equal("runs", succeeded("recoup_run")?, Some(1 + runs as i64))?;
    Ok(vec![("steps/s", (STEPS * runs) as f64 / seconds)])
}

/// The command `true`: one run of them in a line, and one side by side.
pub(crate) fn commands(site: &Site, tasks: u64) -> Result<Figures> {
    let command = Command::new("true").into();
    let side_by_side = |tasks| pipeline(&command, tasks, |_| Vec::new());
    let chain = milliseconds_each(site, "line", [side_by_side(WARM_UP_COMMANDS), line(&command, tasks)], 1)?;
    let fan_out = milliseconds_each(site, "fan", [WARM_UP_COMMANDS, tasks * 5 / 2].map(side_by_side), 1)?;
    Ok(vec![("ms a task, chain", chain), ("tasks/s, fan-out", 1000.0 / fan_out)])
}

/// Two large graphs of functions: all between one first task and one last, and in layers. Then the layers as YAML.
pub(crate) fn graphs(site: &Site, tasks: u64) -> Result<Figures> {
    let (count, calls) = counter();
    let wide = |at| (0..if at + 1 == tasks { at } else { at.min(1) }).collect();
    let width = tasks.isqrt().max(3);
    // Each task waits for three of the layer before.
    let layered = |at: u64| -> Vec<u64> {
        (0..3).filter_map(|n| (at / width * width + (at + n) % width).checked_sub(width)).collect()
    };
    let wide = milliseconds_each(site, "wide", [line(&count, SHORT), pipeline(&count, tasks, wide)], 1)?;
    let layers = milliseconds_each(site, "layers", [line(&count, SHORT), pipeline(&count, tasks, layered)], 1)?;
    ensure_equal("calls", calls.load(Ordering::Relaxed), 2 * (SHORT + tasks))?;

    let task = |at| format!("      t{at}: {{ noop: true, after: {:?} }}", names(&layered(at)));
    let head = "store: ${DATABASE_URL}\npipelines:\n  yaml:\n    tasks:".to_owned();
    site.write("recoup.yaml", [head].into_iter().chain((0..tasks).map(task)))?;
    let (check, run) = (site.recoup(&["check"], "")?, site.recoup(&["run", "yaml"], "")?);
    let done = site.sql("select count(*) from recoup_task where run_id like 'yaml-%' and state = 'success'")?;
    ensure_equal("tasks", done, Some(tasks as i64))?;
    Ok(vec![
        ("tasks/s, wide", 1000.0 / wide),
        ("tasks/s, layers", 1000.0 / layers),
        ("seconds, recoup check", check.seconds),
        ("seconds, recoup run", run.seconds),
        ("peak MB, recoup run", run.peak_megabytes),
        ("seconds, recoup show", site.recoup(&["show", "yaml"], "")?.seconds),
    ])
}

/// A function that counts its calls.
fn counter() -> (Action, Arc<AtomicU64>) {
    let calls = Arc::new(AtomicU64::new(0));
    let counter = Arc::clone(&calls);
    let count = Action::function(move |_| {
        counter.fetch_add(1, Ordering::Relaxed);
        async { Ok(Map::new()) }
    });
    (count, calls)
}

fn line(action: &Action, tasks: u64) -> Pipeline {
    pipeline(action, tasks, |at| at.checked_sub(1).into_iter().collect())
}

/// `after` gives the numbers of the tasks that one waits for.
fn pipeline(action: &Action, tasks: u64, after: impl Fn(u64) -> Vec<u64>) -> Pipeline {
    (0..tasks).fold(Pipeline::new().param("n", 0_i64), |pipeline, at| {
        let before = names(&after(at));
        pipeline.task(&format!("t{at}"), Task::new(action.clone()).after(before.iter().map(String::as_str)))
    })
}

fn names(tasks: &[u64]) -> Vec<String> {
    tasks.iter().map(|at| format!("t{at}")).collect()
}

/// The median of `runs` runs of the second pipeline, from asking for one to having its report, after one of the first.
fn milliseconds_each(site: &Site, name: &str, [first, second]: [Pipeline; 2], runs: i64) -> Result<f64> {
    let (warm_up, tasks) = (format!("{name}-warm-up"), second.tasks.len());
    let project = site.project().pipeline(&warm_up, first).pipeline(name, second);
    site.settle()?;
    Runtime::new()?.block_on(async {
        let engine = Engine::connect(project).await?;
        engine.run(&RunRequest::new(&warm_up)).await?;
        let mut times = Vec::new();
        for n in 0..runs {
            let began = Instant::now();
            let report = engine.run(&RunRequest::new(name).param("n", n)).await?;
            times.push(began.elapsed().as_secs_f64());
            let done = report.tasks.values().filter(|task| (task.state, task.attempts) == (TaskState::Success, 1));
            ensure_equal("the run and its tasks", (report.state, done.count()), (RunState::Success, tasks))?;
        }
        engine.close().await;
        Ok(median(&times) * 1000.0 / tasks as f64)
    })
}
