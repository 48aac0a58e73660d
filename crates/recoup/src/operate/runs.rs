//! Cancelling a run, making tasks go again, marking them, and pausing a pipeline.

use recoup_core::course::Board;
use recoup_store::{OpenItems, TaskId, transact};

use super::Order;
use crate::{
    Engine, Error, ItemFilter, Result, Started, TaskState,
    dispatch::Also,
    engine::{Shared, read},
    run::{Resume, save_board},
};

const AT_ONCE: usize = 1000;
const TO_GET_TURN: std::time::Duration = std::time::Duration::from_secs(1);

impl Engine {
    /// Cancels a run. Items that are certainly not applied are withdrawn; the rest are looked up and never resent.
    ///
    /// Pass the answer to [`Engine::finish`], which stops the tasks and runs the teardowns, or waits for the process
    /// that does. With `version`, it acts only if the run is still as the operator saw it.
    ///
    /// # Errors
    /// If there is no such run, it has succeeded, or the store fails.
    pub async fn cancel(&self, run: &str, version: Option<i64>, order: &Order) -> Result<Started> {
        let shared = &self.0;
        shared.find_run(run).await?;
        transact!(shared.node().await?.step(), |tx| {
            ensure_unchanged(&format!("run {run}"), version, tx.lock_run(run).await?.map(|run| run.version()))?;
            if !tx.set_cancel_requested(run, true).await? {
                return Err(Error::usage(format!("run {run} has succeeded, so there is nothing to cancel")));
            }
            tx.order_withdrawal(run).await?;
            tx.audit(&order.entry(shared, "cancel", format!("run {run}"))).await
        })?;
        shared.new_orders.send_replace(());
        shared.withdraw_items(run).await?;
        Ok(Started { run: run.to_owned(), already_complete: false, resume: Resume::Nothing })
    }

    /// Makes a task, and all after it, go again from the start when the run is next driven. Gives their names.
    ///
    /// Rows that they wrote and items that they released stay: a row meets its own item again, and is not sent twice.
    /// With `version`, it acts only if the task is still as the operator saw it.
    ///
    /// # Errors
    /// If there is no such run or task, a process is driving the run, or the store fails.
    pub async fn clear(&self, run: &str, task: &str, version: Option<i64>, order: &Order) -> Result<Vec<String>> {
        let clear = async |board: &mut Board, first| {
            Ok(board.clear(first)?.into_iter().map(|task| board.jobs()[task].name.clone()).collect())
        };
        self.0.edit_run(run, task, version, "clear", order, clear).await
    }

    /// Marks a task `success`, `skipped` or `failed`. What its old state had decided is judged afresh when the run is
    /// next driven. A failed undo, named like `reserve:undo`, can be marked `success` once it is done by hand.
    ///
    /// # Errors
    /// As [`Engine::clear`], and if the run has succeeded or the task has open items.
    pub async fn mark(
        &self,
        run: &str,
        task: &str,
        state: TaskState,
        version: Option<i64>,
        order: &Order,
    ) -> Result<()> {
        let shared = &self.0;
        let mark = async |board: &mut Board, job| {
            // A crash or a `clear` can leave open items under any state.
            if read!(shared, |tx| tx.open_items(TaskId { run, task }).await)? != OpenItems::None {
                return Err(Error::usage(format!("`{task}` has open items; settle them or cancel the run first")));
            }
            board.mark(job, state, shared.clock.now())
        };
        shared.edit_run(run, task, version, &format!("mark {state}"), order, mark).await
    }

    /// Makes servers start no run of a pipeline, or lets them go on. Runs that have begun go on either way.
    ///
    /// # Errors
    /// If there is no such pipeline, or the store fails.
    pub async fn set_pipeline_paused(&self, pipeline: &str, paused: bool, order: &Order) -> Result<()> {
        let shared = &self.0;
        shared.checked.plan(pipeline)?;
        transact!(shared.node().await?.step(), |tx| {
            let mut state = tx.lock_pipeline(pipeline).await?;
            if std::mem::replace(&mut state.paused, paused) && !paused {
                state.unpaused_at = Some(shared.clock.now());
            }
            tx.save_pipeline(&state).await?;
            tx.audit(&order.entry(shared, if paused { "pause" } else { "resume" }, format!("pipeline {pipeline}")))
                .await
        })?;
        shared.new_orders.send_replace(());
        Ok(())
    }
}

fn ensure_unchanged(what: &str, seen: Option<i64>, version: Option<i64>) -> Result<()> {
    if seen.is_some() && seen != version {
        return Err(Error::usage(format!("{what} has changed meanwhile; look at it again")));
    }
    Ok(())
}

impl Shared {
    /// Changes a run that nobody drives, and audits it in the same transaction.
    async fn edit_run<T>(
        &self,
        run: &str,
        task: &str,
        version: Option<i64>,
        command: &str,
        order: &Order,
        edit: impl AsyncFnOnce(&mut Board, usize) -> Result<T>,
    ) -> Result<T> {
        self.find_run(run).await?;
        let busy = || Error::failed(format!("a process is driving run {run}; wait for it, or cancel the run"));
        let _turn = tokio::time::timeout(TO_GET_TURN, self.turns(run)).await.map_err(|_| busy())?;
        let lease = self.acquire_run(run).await?.ok_or_else(busy)?;
        let edited = async {
            let (plan, mut board) = self.load_board(run).await?;
            let job = plan.index_of(task)?;
            ensure_unchanged(&format!("`{task}`"), version, Some(board.jobs()[job].version()))?;
            let value = edit(&mut board, job).await?;
            transact!(lease.step(), |tx| {
                save_board(tx, &board).await?;
                self.review_blocked(tx, &board.run.pipeline).await?;
                tx.audit(&order.entry(self, command, format!("run {run} task {task}"))).await
            })?;
            Ok(value)
        };
        let edited = edited.await;
        lease.release().await?;
        self.new_events.send_replace(());
        self.new_orders.send_replace(());
        edited
    }

    /// Withdraws what can be withdrawn of a cancelled run's items, and bars the rest from being sent again.
    pub(crate) async fn withdraw_items(&self, run: &str) -> Result<()> {
        let node = self.node().await?;
        transact!(node.step(), |tx| tx.order_withdrawal(run).await)?;
        let mut filter =
            ItemFilter { run: Some(run.to_owned()), open: true, limit: Some(AT_ONCE), ..ItemFilter::default() };
        loop {
            let items = read!(self, |tx| tx.items(&filter).await)?;
            let Some(last) = items.last() else { return Ok(()) };
            filter.after = Some(last.id);
            let mut changes = Vec::new();
            for mut change in self.open_for_change(items).await? {
                if change.item.withdraw && change.item.delivery.withdraw() {
                    change.note(self.clock.now(), "cancel", "withdrawn", "its run was cancelled");
                    changes.push(change);
                }
            }
            self.commit_items(|| node.step(), changes, Also::Nothing).await?;
        }
    }
}
