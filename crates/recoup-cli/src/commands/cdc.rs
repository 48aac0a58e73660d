//! `recoup cdc`.

use recoup::outbox::ExistingRows;
use serde_json::json;

use super::orders::suggest_relay;
use crate::{
    args::cdc::Command,
    exit::{Exit, Result},
    session::{Session, order},
};

pub(super) async fn dispatch(session: &mut Session, command: Command) -> Result {
    let Command::Resume { outbox, existing_rows, reason } = command;
    let order = order(&reason.why)?;
    let gap = session.open(session.project()?).await?.resume_capture(&outbox, existing_rows, &order).await?;
    let rows = match existing_rows {
        ExistingRows::Send => "The rows in its table go first. Those that were deleted during the gap are not sent.",
        ExistingRows::Skip => "What was inserted during the gap is not sent.",
    };
    let text = format!("The outbox `{outbox}` goes on. {rows}");
    session.out.either(&json!({ "outbox": outbox, "gap": gap, "existing_rows": existing_rows }), &text);
    suggest_relay(session);
    Ok(Exit::Success)
}
