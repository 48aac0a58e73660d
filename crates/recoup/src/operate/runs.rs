//! Cancelling a run, making tasks go again, marking them, and pausing a pipeline.

use recoup_store::transact;

use super::Order;
use crate::{
    Engine, Error, ItemFilter, Result, Started, TaskState,
    dispatch::Also,
    engine::{Shared, read},
    run::{Edit, Target, ensure_unchanged},
};

const AT_ONCE: usize = 1000;

impl Engine {
    /// Cancels a run. Items that are certainly not applied are withdrawn; the rest are looked up and never resent.
    ///
    /// A server or [`Engine::finish`] stops the tasks and runs the teardowns.
    /// With `version`, it acts only if the run is still as the operator saw it.
    ///
    /// # Errors
    /// If there is no such run, it has succeeded, or the store fails.
    pub async fn cancel(&self, run: &str, version: Option<i64>, order: &Order) -> Result<Started> {
        let shared = &self.0;
        shared.find_run(run).await?;
        transact!(shared.node().await?.step(), |tx| {
            ensure_unchanged(&format!("run {run}"), version, tx.lock_run(run).await?.map(|run| run.version()))?;
            if !tx.set_cancel_requested(run, true).await? {
                return Err(Error::conflict(format!("run {run} has succeeded, so there is nothing to cancel")));
            }
            tx.order_withdrawal(run).await?;
            tx.audit(&order.entry(shared, "cancel", format!("run {run}"))).await
        })?;
        shared.new_orders.send_replace(());
        shared.withdraw_items(run).await?;
        Ok(Started { run: run.to_owned(), already_complete: false })
    }

    /// Makes a task, and all after it, go again from the start, while the rest of the run goes on. Gives their names.
    ///
    /// Rows that they wrote and items that they released stay: a row meets its own item again, and is not sent twice.
    /// With `version`, it acts only if the task is still as the operator saw it.
    ///
    /// # Errors
    /// If there is no such run or task, one of those tasks is running or settling or has an unfinished callback, an undo
    /// is unfinished, or the store fails.
    pub async fn clear(&self, run: &str, task: &str, version: Option<i64>, order: &Order) -> Result<Vec<String>> {
        self.0.edit_run(run, &Edit::Clear(self.target("clear", run, task, version, order))).await
    }

    /// Marks a task `success`, `skipped` or `failed`. What its old state had decided is judged afresh.
    /// A failed undo, named like `reserve:undo`, can be marked `success` once it is done by hand.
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
        let target = self.target(&format!("mark {state}"), run, task, version, order);
        self.0.edit_run(run, &Edit::Mark(target, state)).await.map(drop)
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

    fn target(&self, command: &str, run: &str, task: &str, version: Option<i64>, order: &Order) -> Target {
        let audit = order.entry(&self.0, command, format!("run {run} task {task}"));
        Target { task: task.to_owned(), version, audit }
    }
}

impl Shared {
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
