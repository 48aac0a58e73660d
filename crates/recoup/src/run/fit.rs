//! Whether this node's version of a pipeline can go on with a run that another version began.
//!
//! A server never passes over a task that it lacks, or the run could succeed without its payments. A person may, once
//! no server has that task.

use std::sync::Arc;

use recoup_core::course::Board;
use recoup_store::{Lease, Run, Sight, Task, Tx, transact};

use super::Driven;
use crate::{
    Error, Result, RunState, TaskState,
    define::Plan,
    engine::{Shared, read},
    node::Peer,
};

/// A run that this node can drive.
pub(super) struct Loaded {
    pub plan: Arc<Plan>,
    pub board: Board,
    pub has_checkpoints: bool,
    pub has_alarms: bool,
}

impl Shared {
    /// What a driver starts from, or else what came of the run without one.
    pub(super) async fn load_if_fit(
        &self,
        lease: &Lease,
        sight: Sight,
        for_caller: bool,
    ) -> Result<Result<Loaded, Driven>> {
        let Sight { run, tasks, has_checkpoints, has_alarms, .. } = sight;
        let plan = match self.checked.plan(&run.pipeline) {
            Err(_) if self.cancel_untouched(lease, &run.id).await? => return Ok(Err(Driven::Ended)),
            plan => Arc::clone(plan?),
        };
        let board = Board::new(Arc::clone(&plan.program), run, tasks);
        let (id, loaded) = (&board.run.id, |board| Ok(Ok(Loaded { plan, board, has_checkpoints, has_alarms })));
        let Some(first) = board.lacking().first().filter(|_| !is_over(&board.run)) else {
            return loaded(board);
        };
        if for_caller {
            self.ensure_nobody_has_more(&board).await?;
        } else if !self.servers_with_lacking(&board).await?.is_empty() {
            tracing::info!("run {id} is left to a server that has its task `{}`", first.name);
            return Ok(Err(Driven::Unfit));
        }
        if let Some(task) = board.abandoned() {
            return Err(Error::failed(format!(
                "run {id} is in the middle of the task `{}`, which the pipeline no longer has; put it back to finish the run",
                task.name
            )));
        }
        if !for_caller && !board.run.cancel_requested {
            return Err(Error::failed(format!(
                "it has not done the task `{}`, which no live server has. Start one that has it, or go on without it: \
                 `recoup resume {id}`",
                first.name
            )));
        }
        transact!(lease.step(), |tx| leave_out_lacking(tx, &board).await)?;
        loaded(board)
    }

    /// Refuses a person's command while a live server has tasks of the run that this configuration lacks.
    pub(super) async fn ensure_nobody_has_more(&self, board: &Board) -> Result<()> {
        let Some(first) = board.lacking().first() else { return Ok(()) };
        let Some(peer) = self.servers_with_lacking(board).await?.into_iter().find(|peer| peer.is_live) else {
            return Ok(());
        };
        Err(Error::conflict(format!(
            "run {} has the task `{}`, which this configuration lacks and the server on {} (pid {}) has. Give the \
             command with that configuration",
            board.run.id, first.name, peer.profile.host_name, peer.pid
        )))
    }

    async fn servers_with_lacking(&self, board: &Board) -> Result<Vec<Peer>> {
        let mut peers = read!(self, |tx| self.peers(tx).await)?;
        peers.retain(|peer| peer.is_server() && peer.has_tasks(&board.run.pipeline, board.lacking()));
        Ok(peers)
    }

    /// Carries out the cancel of a run that has never started a task, which takes no definition. False for any other.
    async fn cancel_untouched(&self, lease: &Lease, id: &str) -> Result<bool> {
        transact!(lease.step(), |tx| {
            let Some(run) = tx.lock_run(id).await?.filter(|run| run.cancel_requested) else { return Ok(false) };
            if tx.tasks(id).await?.iter().any(|task| task.attempts > 0) {
                return Ok(false);
            }
            let ended_at = run.ended_at.or(Some(self.clock.now()));
            tx.save_run(&Run { state: RunState::Cancelled, ended_at, waiting_for: None, ..run }).await?;
            tx.take_deadline(id).await.map(|_| true)
        })
    }
}

/// Whether a driver has nothing to do for it.
pub(super) fn is_over(run: &Run) -> bool {
    run.state.is_final() && !(run.state == RunState::Failed && run.cancel_requested)
}

/// Records that the run goes on without the tasks that the pipeline no longer has, apart from those under way.
pub(super) async fn leave_out_lacking(tx: &mut Tx, board: &Board) -> Result<()> {
    let left_out = |task: &Task| Task {
        state: TaskState::Skipped,
        due: None,
        error: Some("the pipeline no longer has it".to_owned()),
        ..task.clone()
    };
    let is_idle = |task: &&Task| !matches!(task.state, TaskState::Running | TaskState::Settling);
    let tasks: Vec<_> = board.lacking().iter().filter(is_idle).map(left_out).collect();
    tx.save_tasks(&board.run.id, &tasks.iter().collect::<Vec<_>>()).await
}
