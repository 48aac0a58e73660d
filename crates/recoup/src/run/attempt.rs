//! One attempt at one task, undo or callback.

use std::{panic::AssertUnwindSafe, time::Duration};

use async_trait::async_trait;
use futures_util::FutureExt;
use recoup_core::course::{Halt, Occasion, Verdict};
use recoup_store::{LogPiece, Tx};
use tokio::sync::watch;

use super::command;
use crate::{
    Action, Error, Failure, Map, Notice, Result, TaskContext, Template,
    batch::{
        self,
        journal::{Journal, Progress, Records, Reopening, Work},
    },
    context::Held,
    duration,
};

/// How long an interrupted task's database has to say whether it committed. If it does not, a retry finds out.
const TO_ASK_DATABASE: Duration = Duration::from_secs(10);

/// How an attempt ended.
pub(super) struct Ended {
    pub verdict: Verdict,
    pub outputs: Map,
    /// What is not stored yet of its log.
    pub log: Option<LogPiece>,
}

/// Why an attempt is stopped from outside.
#[derive(Clone, Copy)]
pub(super) enum Interruption {
    Timeout(Duration),
    Halted(Halt),
    /// The process is about to exit.
    Leaving,
}

impl From<Interruption> for Verdict {
    fn from(interruption: Interruption) -> Self {
        match interruption {
            Interruption::Timeout(limit) => {
                Self::Failed(Failure::Timeout, Error::failed(format!("timed out after {}", duration::format(limit))))
            }
            Interruption::Halted(halt) => Error::failed(halt).into(),
            Interruption::Leaving => Self::Lost,
        }
    }
}

/// Makes the attempt, unless its timeout or an interruption comes first.
pub(super) async fn attempt(held: Held, interruptions: watch::Receiver<Option<Interruption>>) -> Ended {
    let mut ended = match held.context.shared.stage.get() {
        Some(stage) => Box::pin(super::rehearsal::attempt(stage, &held, interruptions)).await,
        None => interruptible(&held, interruptions).await,
    };
    if let Verdict::Failed(_, error) = &mut ended.verdict {
        *error = held.context.mask(&ended.outputs).error(error.clone());
    }
    ended
}

pub(super) async fn interruptible(held: &Held, mut interruptions: watch::Receiver<Option<Interruption>>) -> Ended {
    let planned = held.context.planned();
    let interrupted = async {
        let timeout = async {
            tokio::time::sleep(planned.timeout?).await;
            planned.timeout
        };
        tokio::select! {
            Some(limit) = timeout => Interruption::Timeout(limit),
            Some(interruption) = interruptions.wait_for(Option::is_some).map(|seen| *seen.ok()?) => interruption,
            else => std::future::pending().await,
        }
    };
    let action = &planned.definition.action;
    if let Action::Run(command) = action {
        return command::run(command, held, interrupted).await;
    }
    let ended = tokio::select! {
        biased;
        interruption = interrupted => Err(interruption),
        ended = AssertUnwindSafe(work(action, held)).catch_unwind() => Ok(ended),
    };
    let (verdict, text) = match ended {
        Ok(ended) => ended.unwrap_or_else(|_| (Error::failed("the task panicked").into(), String::new())),
        // Its last commit may have been on its way.
        Err(_) if has_committed(action, held).await => (success(action), String::new()),
        Err(interruption) => (interruption.into(), String::new()),
    };
    let log = (!text.is_empty()).then_some(LogPiece { attempt: held.attempt, bytes: 0..text.len() as u64, text });
    Ended { verdict, outputs: held.context.take_outputs(), log }
}

/// Gives the verdict, and a line for the log.
async fn work(action: &Action, held: &Held) -> (Verdict, String) {
    let task = &held.context;
    if let Some(caller) = &task.planned().caller {
        return caller.call(held).await;
    }
    let done = match action {
        Action::Sql(sql) => batch::script::execute(sql, held).await,
        Action::Notify(notice) => notify_once(notice, held).await,
        Action::Batch(batch) => batch::execute(batch, held).await,
        Action::Function(function) => {
            let outputs = function(task.clone()).await;
            outputs.map(|outputs| outputs.into_iter().for_each(|(name, value)| task.set_output(&name, value)))
        }
        Action::Noop | Action::Run(_) | Action::Http(_) => Ok(()),
    };
    (done.map_or_else(Verdict::from, |()| success(action)), String::new())
}

fn success(action: &Action) -> Verdict {
    if matches!(action, Action::Batch(batch) if batch.send.is_some()) { Verdict::Released } else { Verdict::Success }
}

/// The database that an action commits on, unless that is the store.
fn database(action: &Action) -> Option<&str> {
    match action {
        Action::Sql(sql) => sql.database.as_deref(),
        Action::Batch(batch) => batch.database(),
        _ => None,
    }
}

/// Opening the journal waits for a commit that is under way, and fences any later one.
async fn has_committed(action: &Action, held: &Held) -> bool {
    if !action.kind().has_checkpoint() {
        return false;
    }
    held.take_opened();
    if let Action::Batch(batch) = action {
        batch::partition::stop(batch, held).await;
    }
    let patience = if database(action).is_some() { TO_ASK_DATABASE } else { Duration::MAX };
    let opened = tokio::time::timeout(patience, Journal::open(held, database(action))).await;
    matches!(opened, Ok(Ok(journal)) if journal.progress.done)
}

async fn notify_once(notice: &Notice, held: &Held) -> Result<()> {
    let mut reopening = Reopening::default();
    loop {
        let mut journal = Journal::open(held, None).await?;
        if journal.progress.done {
            return Ok(());
        }
        let result = journal.commit(&mut Notifying(notice, &held.context)).await;
        if !reopening.is_worthwhile(&result, 0).await {
            held.context.shared.new_events.send_replace(());
            return result;
        }
    }
}

struct Notifying<'a>(&'a Notice, &'a TaskContext);

#[async_trait]
impl Work for Notifying<'_> {
    async fn apply(&mut self, tx: &mut Tx, progress: &mut Progress) -> Result<Records> {
        let Self(notice, task) = *self;
        task.shared.notify(tx, &notice.to, &message(notice, task)?).await?;
        progress.done = true;
        Ok(Records::default())
    }
}

fn message(notice: &Notice, task: &TaskContext) -> Result<String> {
    let what = match task.plan.program.jobs[task.index].follows {
        None => "is reached.",
        Some((_, Occasion::Retry)) => "failed on attempt {{ attempt }}, and is tried again: {{ error }}",
        Some((_, Occasion::Failure)) => "failed on attempt {{ attempt }}: {{ error }}",
        Some((_, Occasion::Success)) => "succeeded.",
        Some((_, Occasion::Undo)) => "is to be undone.",
    };
    let default = Template::parse(&["`{{ task.name }}` of run {{ run.id }} ", what].concat())?;
    Ok(notice.message.as_ref().unwrap_or(&default).render_text(task.scope())?.into())
}
