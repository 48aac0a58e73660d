//! Operators' commands on destinations and tasks.

use recoup::{Engine, RunState, TaskState};
use serde_json::json;

use crate::{
    exit::{Exit, Result},
    session::{Session, ensure_known, order, quoted},
};

pub(super) async fn set_paused(session: &mut Session, destination: &str, paused: bool, why: &str) -> Result {
    let order = order(why)?;
    connect_for(session, destination).await?.set_paused(destination, paused, &order).await?;
    let text = match paused {
        true => format!("`{destination}` is paused. Requests in flight are still recorded."),
        false => format!("`{destination}` may go on."),
    };
    session.out.either(&json!({ "destination": destination, "paused": paused }), &text);
    match paused {
        true => {
            session.suggest("To let it go on:", &format!("resume --destination {} --why REASON", quoted(destination)))
        }
        false => session.suggest(
            "Nothing is sent unless a run or relay is going. To find runs to resume:",
            "runs --state running,settling",
        ),
    }
    Ok(Exit::Success)
}

pub(super) async fn clear(session: &mut Session, run: &str, task: &str, version: Option<i64>, why: &str) -> Result {
    let order = order(why)?;
    let engine = session.open(session.project()?).await?;
    let before = engine.report(run).await?.state;
    let cleared = engine.clear(run, task, version, &order).await?;
    let text = format!("Cleared {}. Rows that were written stay, and no item is sent twice.", cleared.join(", "));
    session.out.either(&json!({ "run": run, "cleared": cleared }), &text);
    suggest_going_on(session, run, before)
}

pub(super) async fn mark(
    session: &mut Session,
    run: &str,
    task: &str,
    state: TaskState,
    version: Option<i64>,
    why: &str,
) -> Result {
    let order = order(why)?;
    let engine = session.open(session.project()?).await?;
    let before = engine.report(run).await?.state;
    engine.mark(run, task, state, version, &order).await?;
    session.out.either(&json!({ "run": run, "task": task, "state": state }), &format!("`{task}` is marked {state}."));
    suggest_going_on(session, run, before)
}

fn suggest_going_on(session: &mut Session, run: &str, before: RunState) -> Result {
    let run = quoted(run);
    if before == RunState::Cancelled {
        session
            .suggest("The run stays cancelled. To run a teardown that is due:", &format!("cancel {run} --why REASON"));
        session.suggest("To take up its work again:", &format!("resume {run}"));
    } else {
        session.suggest("Unless a process is at work on the run, to go on with it:", &format!("resume {run}"));
    }
    Ok(Exit::Success)
}

/// Connects for an order about a destination, which may come before the first run.
pub(super) async fn connect_for(session: &mut Session, destination: &str) -> Result<Engine> {
    let project = session.project()?;
    ensure_known("destination", destination, project.destinations.keys())?;
    session.connect(project).await
}

pub(super) fn suggest_relay(session: &mut Session) {
    session.suggest("Nothing is sent unless a run or relay is going. To send what waits:", "relay --drain");
}
