//! Cancelling and resuming a run, and clearing and marking a task.

use axum::{
    Form,
    extract::{Path, State},
    response::{IntoResponse, Redirect},
};
use recoup::TaskState;

use super::{glance, task::find, task_address};
use crate::{
    App, Operator,
    console::{
        Frame, Result,
        confirm::Confirm,
        no_such_command,
        params::{Params, path_of},
    },
};

const CANCEL: &str = "Its tasks are stopped, and its teardowns run. Items that were certainly not applied are withdrawn. \
                      The rest are looked up, and never sent again.";
const RESUME: &str =
    "What has failed is tried again, and what has succeeded stays. Items that a cancel withdrew are sent.";
const CLEAR: &str = "It and every task after it run again from the start. Rows that they wrote and items that they \
                     released stay, and no item is sent twice.";
const MARK: &str = "It does not run. The tasks after it are judged afresh by its new state.";

pub(in crate::console) async fn ask(
    State(app): State<App>,
    frame: Frame,
    Path((id, command)): Path<(String, String)>,
) -> Result {
    let run = glance(&app.engine(), &id).await?.run;
    let (verb, consequence) = match &*command {
        "cancel" => ("Cancel", CANCEL),
        "resume" => ("Resume", RESUME),
        other => return Err(no_such_command(other)),
    };
    let mut confirm = Confirm::new(frame, (verb, &format!("the run {id}")), consequence, path_of("/runs", &id));
    confirm.is_dangerous = command == "cancel";
    confirm.at_version(run.version).show()
}

pub(in crate::console) async fn order(
    State(app): State<App>,
    operator: Operator,
    Path((id, command)): Path<(String, String)>,
    Form(form): Form<Params>,
) -> Result {
    let (engine, version, order) = (app.engine(), form.parse("version")?, operator.order(form.text("why"))?);
    match &*command {
        "cancel" => drop(engine.cancel(&id, version, &order).await?),
        "resume" => engine.order_resume(&id, version, &order).await?,
        other => return Err(no_such_command(other)),
    }
    Ok(Redirect::to(&path_of("/runs", &id)).into_response())
}

pub(in crate::console) async fn ask_about_task(
    State(app): State<App>,
    frame: Frame,
    Path((id, name, command)): Path<(String, String, String)>,
) -> Result {
    let version = find(&glance(&app.engine(), &id).await?, &name)?.2.version;
    let (verb, subject, consequence) = match mark(&command)? {
        None => ("Clear", format!("the task {name}"), CLEAR),
        Some(state) => ("Mark", format!("the task {name} as {state}"), MARK),
    };
    Confirm::new(frame, (verb, &subject), consequence, task_address(&id, &name)).at_version(version).show()
}

pub(in crate::console) async fn order_task(
    State(app): State<App>,
    operator: Operator,
    Path((id, name, command)): Path<(String, String, String)>,
    Form(form): Form<Params>,
) -> Result {
    let (engine, version, order) = (app.engine(), form.parse("version")?, operator.order(form.text("why"))?);
    match mark(&command)? {
        None => drop(engine.clear(&id, &name, version, &order).await?),
        Some(state) => engine.mark(&id, &name, state, version, &order).await?,
    }
    Ok(Redirect::to(&path_of("/runs", &id)).into_response())
}

/// The state of a command such as `mark-success`. None for `clear`.
fn mark(command: &str) -> Result<Option<TaskState>> {
    let state = command.strip_prefix("mark-").and_then(|state| state.parse().ok());
    if state.is_none() && command != "clear" { Err(no_such_command(command)) } else { Ok(state) }
}
