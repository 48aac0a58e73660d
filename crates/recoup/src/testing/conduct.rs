//! Runs a drill, and moves its clock.
//!
//! The engine has one thread to itself. When that thread is about to sleep, no connection to the store is in use and
//! no task is at work, nothing more can happen before a time that somebody waits for.

use std::{
    path::Path,
    sync::{Arc, OnceLock},
    time::Duration,
};

use jiff::Timestamp;
use recoup_core::duration::{after, between};
use recoup_store::Database;
use tokio::sync::Notify;

use super::{Drill, Stage, Timeline, stand_in};
use crate::{
    Engine, Error, Pipeline, Result, RunRequest,
    define::Checked,
    engine::{Shared, connections},
};

/// As much as a main thread has.
const STACK: usize = 8 << 20;
/// How often the engine looks at events and alerts that keep failing. Outside a drill that is a poll in real time.
const WATCH_EVERY: Duration = Duration::from_secs(60);

/// Tells when all is idle.
#[derive(Default)]
struct Lull {
    of: OnceLock<(Database, Arc<Stage>)>,
    came: Notify,
}

pub(super) fn on_own_thread(drill: Drill) -> Result<Timeline> {
    let log = tracing::dispatcher::get_default(Clone::clone);
    let work = move || {
        let _callers_log = tracing::dispatcher::set_default(&log);
        let folder = tempfile::tempdir().map_err(|error| Error::failed(error).context("the drill's folder"))?;
        let lull = Arc::new(Lull::default());
        let seen = Arc::clone(&lull);
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().on_thread_park(move || seen.look()).build();
        // Jitter is then the same each time.
        fastrand::seed(0);
        runtime.map_err(Error::failed)?.block_on(Box::pin(conduct(&drill, folder.path(), &lull)))
    };
    let thread = std::thread::Builder::new().name("drill".into()).stack_size(STACK).spawn(work);
    thread.map_err(Error::failed)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

async fn conduct(drill: &Drill, folder: &Path, lull: &Lull) -> Result<Timeline> {
    let pipeline = drill.project.pipeline_named(&drill.pipeline)?;
    let start = drill.start.unwrap_or_else(|| next_start(pipeline));
    let end = start
        .checked_add(drill.limit)
        .map_err(|_| Error::usage("the drill would pass the year 9999; lower its limit"))?;
    let stage = Stage::new(drill, start);
    let project = stand_in::project(drill, &stage, folder)?;
    let checked = Checked::new(&project)?;
    check_names(drill, &checked)?;
    let store = Database::throwaway(&folder.join("store.db"), connections(&project), start).await?;
    let engine = Engine::on(project, checked, store.clone()).await?;
    engine.0.stage.get_or_init(|| Arc::clone(&stage));
    lull.of.get_or_init(|| (store, Arc::clone(&stage)));

    let timeline = async {
        let started = engine.start(&request(drill, pipeline, start)).await?;
        let (runner, run) = (engine.clone(), started.run.clone());
        let mut running = tokio::spawn(async move { runner.finish(&started, std::future::pending()).await });
        let timeline = tokio::select! {
            biased;
            report = &mut running => stage.timeline(report.map_err(Error::failed)??, false),
            kept = lull.keep_time(&engine.0, &stage, end) => {
                kept?;
                stage.timeline(engine.report(&run).await?, true)
            }
        };
        running.abort();
        Ok(timeline)
    };
    let timeline = timeline.await;
    engine.close().await;
    timeline
}

fn next_start(pipeline: &Pipeline) -> Timestamp {
    let now = Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default();
    pipeline.schedule.as_ref().and_then(|schedule| schedule.next(&pipeline.timezone, now)).unwrap_or(now)
}

fn request(drill: &Drill, pipeline: &Pipeline, start: Timestamp) -> RunRequest {
    let mut request = RunRequest { params: drill.params.clone(), ..RunRequest::new(&drill.pipeline) };
    for (name, _) in pipeline.params.iter().filter(|(_, default)| default.is_null()) {
        request.params.entry(name.clone()).or_insert_with(|| "drill".into());
    }
    request.date(&start.to_string())
}

/// A misspelt name would otherwise make a drill in which nothing goes wrong.
fn check_names(drill: &Drill, checked: &Checked) -> Result<()> {
    let plan = checked.plan(&drill.pipeline)?;
    drill.tasks.keys().chain(&drill.real).try_for_each(|task| plan.index_of(task).map(drop))?;
    if let Some((task, _)) = drill.real.iter().find_map(|name| name.split_once(':')) {
        return Err(Error::usage(format!("an undo or a callback is real with its task; name `{task}`")));
    }
    drill.destinations.keys().try_for_each(|destination| checked.outlet(destination).map(drop))
}

impl Lull {
    /// Called when the thread has nothing to run.
    fn look(&self) {
        if self.of.get().is_some_and(|(store, stage)| store.is_idle() && stage.lets_time_pass()) {
            self.came.notify_waiters();
        }
    }

    /// Moves the clock from one alarm to the next, until `end`.
    async fn keep_time(&self, shared: &Shared, stage: &Stage, end: Timestamp) -> Result<()> {
        let clock = &shared.clock;
        loop {
            self.came.notified().await;
            if stage.take_news() {
                poll(shared);
                continue;
            }
            if clock.now() >= end {
                return Ok(());
            }
            let watch = stage.has_failing_receiver().then(|| after(clock.now(), WATCH_EVERY));
            let next = [clock.next_alarm(), watch].into_iter().flatten().fold(end, Timestamp::min);
            shared.store.set_time(next).await?;
            // The clock tells whole microseconds, and an alarm may lie between two.
            clock.advance(Duration::from_micros(between(clock.now(), next).as_nanos().div_ceil(1000) as u64));
            if watch == Some(next) {
                poll(shared);
            }
        }
    }
}

/// Makes every loop find now what its next poll would.
fn poll(shared: &Shared) {
    for signal in [&shared.new_items, &shared.new_events, &shared.went_idle] {
        signal.send_replace(());
    }
    shared.clock.poll_now();
}
