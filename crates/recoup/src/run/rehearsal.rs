//! An attempt in a drill: it takes its scripted time, and then ends as scripted or does its work.

use recoup_core::course::Verdict;
use tokio::sync::watch;

use super::attempt::{Ended, Interruption, interruptible};
use crate::{context::Held, testing::Stage};

pub(super) async fn attempt(
    stage: &Stage,
    held: &Held,
    mut interruptions: watch::Receiver<Option<Interruption>>,
) -> Ended {
    let (takes, scripted) = stage.cue(&held.context);
    let timeout = held.context.planned().timeout.filter(|limit| *limit <= takes);
    let interrupted = async { *interruptions.wait_for(Option::is_some).await.ok()? };
    let verdict: Option<Verdict> = tokio::select! {
        biased;
        Some(interruption) = interrupted => Some(interruption.into()),
        () = stage.pass(timeout.unwrap_or(takes)) => timeout.map(|limit| Interruption::Timeout(limit).into()).or(scripted),
    };
    match verdict {
        Some(verdict) => Ended { verdict, outputs: held.context.take_outputs(), log: None },
        None => stage.holding_time(interruptible(held, interruptions)).await,
    }
}
