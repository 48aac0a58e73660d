//! What a task costs the engine. Each task's start is committed before it runs, and its end before the next one does.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Instant,
};

use recoup::{Action, Command, Engine, Map, Pipeline, RunRequest, RunState, Sql, Task, TaskState};

use crate::{Result, ensure_equal, report::Figures, site::Site};

const SHORT: u64 = 100;

/// Rust functions that only count, in a line of 100 and in one of `long`. Then SQL tasks.
pub(crate) fn chain(site: &Site, long: u64) -> Result<Figures> {
    let calls = Arc::new(AtomicU64::new(0));
    let counter = Arc::clone(&calls);
    let count = Action::function(move |_| {
        counter.fetch_add(1, Ordering::Relaxed);
        async { Ok(Map::new()) }
    });
    let short = milliseconds_each(site, "short", &count, SHORT, 5, true)?;
    let long_each = milliseconds_each(site, "long", &count, long, 1, true)?;
    ensure_equal("calls", calls.load(Ordering::Relaxed), 7 * SHORT + long)?;
    site.sql("create table steps (n bigint)")?;
    let sql = milliseconds_each(site, "sql", &Sql::parse("insert into steps values (1)")?.into(), SHORT, 5, true)?;
    ensure_equal("rows", site.sql("select count(*) from steps")?, Some(6 * SHORT as i64))?;
    Ok(vec![
        ("ms a task, 100 tasks", short),
        ("ms a task, long chain", long_each),
        ("long / short", long_each / short),
        ("ms an sql task, 100 tasks", sql),
    ])
}

/// The command `true`, in a line and side by side.
pub(crate) fn commands(site: &Site, tasks: u64) -> Result<Figures> {
    let command = Command::new("true").into();
    let in_line = milliseconds_each(site, "line", &command, tasks, 3, true)?;
    let side_by_side = milliseconds_each(site, "fan", &command, tasks, 3, false)?;
    Ok(vec![("ms a task, chain", in_line), ("tasks/s, fan-out", 1000.0 / side_by_side)])
}

/// The median of `runs` runs, from asking for one to having its report, after an untimed run of 100 tasks.
fn milliseconds_each(site: &Site, name: &str, action: &Action, tasks: u64, runs: usize, chained: bool) -> Result<f64> {
    let pipeline = |tasks: u64| {
        (0..tasks).fold(Pipeline::new().param("n", 0_i64), |pipeline, at| {
            let before = at.checked_sub(1).filter(|_| chained).map(|before| format!("t{before}"));
            pipeline.task(&format!("t{at}"), Task::new(action.clone()).after(before.as_deref()))
        })
    };
    let warm_up = format!("{name}-warm-up");
    let project = site.project().pipeline(&warm_up, pipeline(SHORT)).pipeline(name, pipeline(tasks));
    site.settle()?;
    tokio::runtime::Runtime::new()?.block_on(async {
        let engine = Engine::connect(project).await?;
        engine.run(&RunRequest::new(&warm_up)).await?;
        let mut times = Vec::new();
        for n in 0..runs {
            let began = Instant::now();
            let report = engine.run(&RunRequest::new(name).param("n", n as i64)).await?;
            times.push(began.elapsed());
            let done = report.tasks.values().filter(|task| (task.state, task.attempts) == (TaskState::Success, 1));
            ensure_equal("the run and its tasks", (report.state, done.count() as u64), (RunState::Success, tasks))?;
        }
        engine.close().await;
        times.sort();
        Ok(times[runs / 2].as_secs_f64() * 1000.0 / tasks as f64)
    })
}
