//! Changes to a run's board from outside: `clear`, `mark` and a resume.
//!
//! Only the holder of a run's lease writes its board. A caller that finds the lease free makes the change itself.
//! Otherwise it leaves a request in the store, which the driver carries out and answers in one transaction.

use std::{sync::Arc, time::Duration};

use recoup_core::{
    course::{Board, Course},
    duration::after,
};
use recoup_store::{Lease, OpenItems, Run, TaskId, Tx, to_json, transact};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{fit::leave_out_lacking, is_driven, save_board};
use crate::{
    AuditEntry, Error, ErrorKind, Pruned, Result, RunState, TaskState,
    define::Plan,
    engine::{Shared, read},
};

/// How long a driver has to answer, beyond the time in which a dead one loses its lease.
const TO_ANSWER: Duration = Duration::from_secs(30);
const ANSWER_POLL: Duration = Duration::from_millis(25);

/// A change to a run.
#[derive(Serialize, Deserialize)]
pub(crate) enum Edit {
    Clear(Target),
    Mark(Target, TaskState),
    Resume(Resume),
    /// An operator's resume, with the version of the run that they saw.
    ResumeAsSeen(Option<i64>, AuditEntry),
}

/// The task that an operator means.
#[derive(Serialize, Deserialize)]
pub(crate) struct Target {
    pub task: String,
    /// The version that the operator saw.
    pub version: Option<i64>,
    pub audit: AuditEntry,
}

/// What is taken up again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Resume {
    Failures,
    /// Only for a person who names the run: whatever repeats a command on a timer must not pay what was cancelled.
    FailuresAndCancel,
}

/// The tasks that were cleared, or why the change is refused.
type Answer = std::result::Result<Vec<String>, String>;

impl Resume {
    fn apply(self, board: &mut Board) {
        if self.takes_up(&board.run) {
            board.run.cancel_requested = false;
            board.resume();
        }
    }

    pub(crate) fn takes_up(self, run: &Run) -> bool {
        match (self, run.state) {
            (_, RunState::Success | RunState::Running) => false,
            (Self::FailuresAndCancel, RunState::Failed | RunState::Cancelled) => true,
            // Nobody has driven it since `mark` or `clear`, so its failures are what a person has just decided on.
            (_, RunState::Queued) if run.waiting_for.is_none() => false,
            _ => !run.cancel_requested,
        }
    }
}

impl Edit {
    async fn apply(&self, shared: &Shared, plan: &Plan, board: &mut Board) -> Result<Vec<String>> {
        // What its tasks have done is forgotten, so they would do it again.
        if board.run.pruned == Some(Pruned::Details) {
            let id = &board.run.id;
            return Err(Error::conflict(format!("run {id} has succeeded and been pruned, so it cannot be changed")));
        }
        match self {
            Self::Clear(target) => {
                let cleared = board.clear(target.find(plan, board)?)?;
                return Ok(cleared.into_iter().map(|task| board.jobs()[task].name.clone()).collect());
            }
            Self::Mark(target @ Target { task, .. }, state) => {
                let (job, run) = (target.find(plan, board)?, &board.run.id);
                // A crash or a `clear` can leave open items under any state.
                if read!(shared, |tx| tx.open_items(TaskId { run, task }).await)? != OpenItems::None {
                    return Err(Error::conflict(format!(
                        "`{task}` has open items; settle them or cancel the run first"
                    )));
                }
                board.mark(job, *state, shared.clock.now())?;
            }
            Self::Resume(resume) => resume.apply(board),
            Self::ResumeAsSeen(version, _) => {
                ensure_unchanged(&format!("run {}", board.run.id), *version, Some(board.run.version()))?;
                Resume::FailuresAndCancel.apply(board);
            }
        }
        Ok(Vec::new())
    }

    async fn save(&self, shared: &Shared, tx: &mut Tx, board: &Board) -> Result<()> {
        if board.stored().cancel_requested && !board.run.cancel_requested {
            tx.set_cancel_requested(&board.run.id, false).await?;
        }
        save_board(tx, board).await?;
        shared.review_blocked(tx, &board.run.pipeline).await?;
        match self {
            Self::Clear(target) | Self::Mark(target, _) => tx.audit(&target.audit).await,
            Self::ResumeAsSeen(_, audit) => tx.audit(audit).await,
            Self::Resume(_) => Ok(()),
        }
    }
}

impl Target {
    fn find(&self, plan: &Plan, board: &Board) -> Result<usize> {
        let job = plan.index_of(&self.task)?;
        ensure_unchanged(&format!("`{}`", self.task), self.version, Some(board.jobs()[job].version())).map(|()| job)
    }
}

/// Refuses a command that was given on the sight of another version.
pub(crate) fn ensure_unchanged(what: &str, seen: Option<i64>, version: Option<i64>) -> Result<()> {
    if seen.is_some() && seen != version {
        return Err(Error::conflict(format!("{what} has changed meanwhile; look at it again")));
    }
    Ok(())
}

impl Shared {
    /// Changes a run, whoever drives it. Gives the tasks that were cleared.
    pub(crate) async fn edit_run(&self, run: &str, edit: &Edit) -> Result<Vec<String>> {
        self.find_run(run).await?;
        let until = after(self.clock.now(), self.project.lease.saturating_add(TO_ANSWER));
        while self.clock.now() < until {
            if let Some(cleared) = self.edit_undriven(run, edit).await? {
                self.new_events.send_replace(());
                self.new_orders.send_replace(());
                return Ok(cleared);
            }
            let id = fastrand::i64(..);
            transact!(self.store.repeatable(), |tx| tx.request_edit(id, run, &to_json(edit), until).await)?;
            self.new_orders.send_replace(());
            loop {
                tokio::time::sleep(ANSWER_POLL).await;
                let open = read!(self, |tx| tx.open_edits(run, self.clock.now()).await)?;
                if open.iter().all(|(open, _)| *open != id) || !read!(self, |tx| is_driven(tx, run).await)? {
                    break;
                }
            }
            if let Some(answer) = transact!(self.node().await?.step(), |tx| tx.withdraw_edit(id).await)? {
                return parse::<Answer>(&answer)?.map_err(Error::conflict);
            }
        }
        Err(Error::failed(format!("the process that holds run {run} does not answer. Nothing was changed")))
    }

    /// `None` if somebody drives the run.
    async fn edit_undriven(&self, run: &str, edit: &Edit) -> Result<Option<Vec<String>>> {
        let Ok(_turn) = self.turn(run).try_lock_owned() else { return Ok(None) };
        let Some(lease) = self.acquire_run(run).await? else { return Ok(None) };
        let edited = async {
            let (plan, mut board) = self.load_board(run).await?;
            self.ensure_nobody_has_more(&board).await?;
            let cleared = edit.apply(self, &plan, &mut board).await?;
            transact!(lease.step(), |tx| {
                leave_out_lacking(tx, &board).await?;
                edit.save(self, tx, &board).await
            })
            .map(|()| Some(cleared))
        };
        let edited = edited.await;
        lease.release().await.and(edited)
    }

    /// Answers a request for a driver, all of whose course is stored. True if the course has changed.
    pub(super) async fn edit_driven(
        &self,
        lease: &Lease,
        plan: &Arc<Plan>,
        course: &mut Course,
        (id, request): (i64, String),
    ) -> Result<bool> {
        let mut board = course.board.clone();
        let edited = async {
            let edit: Edit = parse(&request)?;
            let cleared = edit.apply(self, plan, &mut board).await?;
            course.admit(&mut board).map(|()| (edit, cleared))
        };
        let (edit, answer): (_, Answer) = match edited.await {
            Ok((edit, cleared)) => (Some(edit), Ok(cleared)),
            Err(error) if error.kind() == ErrorKind::Usage => (None, Err(error.to_string())),
            Err(error) => return Err(error),
        };
        let is_made = transact!(lease.step(), |tx| match (tx.answer_edit(id, &to_json(&answer)).await?, &edit) {
            (true, Some(edit)) => edit.save(self, tx, &board).await.map(|()| true),
            _ => Ok(false),
        })?;
        if is_made {
            board.saved();
            self.new_events.send_replace(());
            let released = self.released_batches(plan, &board.run.id).await?;
            course.go_on_from(board, released, self.clock.now());
        }
        Ok(is_made)
    }
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text)
        .map_err(|error| Error::usage(format!("the run is driven by another version of Recoup: {error}")))
}
