//! The commands that drive a run or the dispatcher, and `show`.

use std::time::Duration;

use recoup::{Engine, RunReport, RunRequest, RunState, Started, counted};

use crate::{
    args,
    exit::{Exit, Failure, Result},
    output::{progress, say, summary, words},
    session::{Session, order, quoted},
    stop,
};

pub(super) async fn run(session: &mut Session, args: args::Run) -> Result {
    let params = args.params.into_map()?;
    let request = RunRequest { pipeline: args.pipeline, date: args.date, params };
    let (engine, report) = start_and_finish(session, &request, args.patience.wait).await?;
    summary::print(session, engine.project(), &report);
    Ok(report.ending().into())
}

pub(super) async fn resume(session: &mut Session, run: &str, why: Option<&str>, wait: Option<Duration>) -> Result {
    let (order, project) = (order(why.unwrap_or("no reason given"))?, session.project()?);
    if project.pipelines.contains_key(run) {
        return Err(Failure::usage(format!("`{run}` is a pipeline: add --why to end its pause, or give a run's id")));
    }
    let engine = session.open(project).await?;
    let report = finish(&engine, &engine.resume(run, &order).await?, wait).await?;
    summary::print(session, engine.project(), &report);
    Ok(report.ending().into())
}

/// Whether a name ends as the ids of runs do, and so is hardly a pipeline's.
pub(super) fn is_run_id(name: &str) -> bool {
    name.rsplit_once('-')
        .is_some_and(|(_, digest)| digest.len() == 10 && digest.bytes().all(|it| it.is_ascii_hexdigit()))
}

pub(super) async fn cancel(
    session: &mut Session,
    run: &str,
    version: Option<i64>,
    why: &str,
    wait: Option<Duration>,
) -> Result {
    let order = order(why)?;
    let engine = session.open(session.project()?).await?;
    let report = finish(&engine, &engine.cancel(run, version, &order).await?, wait).await?;
    summary::print(session, engine.project(), &report);
    Ok(if report.state == RunState::Cancelled { Exit::Success } else { Exit::NotFinished })
}

pub(super) async fn show(session: &mut Session, run: &str) -> Result {
    let engine = session.read().await?;
    let mut report = engine.report(&engine.run_named(run).await?).await?;
    if let Some(cause) = &session.store_only {
        // Without the destinations, the library's notes would call each of them missing.
        report.notes = vec![format!("Undelivered events, pauses and notes are left out, because {cause}.")];
        report.notes.extend(report.summary.pruned.map(|pruned| pruned.in_words().to_owned()));
    }
    summary::print(session, engine.project(), &report);
    Ok(Exit::Success)
}

pub(super) async fn relay(session: &mut Session, drain: bool, wait: Option<Duration>) -> Result {
    let engine = session.connect(session.project()?).await?;
    let stop = stop::signal_or(wait)?;
    let left = if drain {
        engine.drain(stop).await?
    } else {
        say(&format!("Relaying from {}. Ctrl-C stops.", engine.store_name()));
        engine.start_pruning();
        tokio::select! {
            () = stop => {}
            error = engine.until_outdated() => return Err(error.into()),
        }
        engine.stop_dispatcher().await;
        engine.drain(async {}).await?
    };
    let open = (left.items > 0).then(|| format!("{} open", counted(left.items, "item")));
    let lines = [open, words::backlog(&left.events, "event"), words::backlog(&left.alerts, "alert")];
    let unread =
        left.unread_outboxes.iter().map(|(name, error)| format!("The outbox `{name}` cannot be read: {error}"));
    let unknown = |name| format!("Items or submissions wait for the destination `{name}`, which is not configured.");
    let lines: Vec<_> =
        lines.into_iter().flatten().chain(left.unknown_destinations.iter().map(unknown)).chain(unread).collect();
    session.out.either(&left, &if lines.is_empty() { "Nothing is left to send.".to_owned() } else { lines.join("\n") });
    if left.items > 0 {
        session.suggest("To see the items:", "items --open");
    }
    if left.events.critical + left.alerts.critical > 0 {
        session.suggest("Once the cause is mended:", "events retry --why REASON");
    }
    Ok(if drain && !lines.is_empty() { Exit::NotFinished } else { Exit::Success })
}

/// All of `run` but its summary.
pub(super) async fn start_and_finish(
    session: &mut Session,
    request: &RunRequest,
    wait: Option<Duration>,
) -> Result<(Engine, RunReport)> {
    let project = session.project()?;
    request.check(&project)?;
    let engine = session.connect(project).await?;
    let report = finish(&engine, &engine.start(request).await?, wait).await?;
    Ok((engine, report))
}

async fn finish(engine: &Engine, started: &Started, wait: Option<Duration>) -> Result<RunReport> {
    let (run, stop, mut stopped) = (&started.run, stop::signal_or(wait)?, false);
    if !started.already_complete {
        say(&format!("Working on run {run}."));
    }
    let stop = async {
        stop.await;
        stopped = true;
    };
    let finished = tokio::select! {
        finished = engine.finish(started, stop) => finished,
        never = progress::watch(engine, run) => match never {},
    };
    let cut_off =
        |error| Failure::failed(format!("{error}\nMend that, then go on with `recoup resume {}`.", quoted(run)));
    let mut report = finished.map_err(cut_off)?;
    if stopped {
        engine.stop_dispatcher().await;
        report = engine.report(run).await.map_err(cut_off)?;
        report.already_complete = started.already_complete;
    }
    Ok(report)
}
