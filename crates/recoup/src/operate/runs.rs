//! Cancelling a run, and making tasks go again.

use recoup_store::transact;

use super::Order;
use crate::{
    Engine, Error, ItemFilter, Result, Started, TaskState,
    dispatch::Also,
    engine::{Shared, read},
    run::Board,
};

const AT_ONCE: usize = 1000;

impl Engine {
    /// Cancels a run. Items that are certainly not applied are withdrawn; the rest are looked up and never resent.
    ///
    /// Pass the answer to [`Engine::finish`], which stops the tasks and runs the teardowns, or waits for the process
    /// that does.
    ///
    /// # Errors
    /// If there is no such run, it has succeeded, or the store fails.
    pub async fn cancel(&self, run: &str, order: &Order) -> Result<Started> {
        let shared = &self.0;
        shared.find_run(run).await?;
        transact!(shared.node().await?.step(), |tx| {
            if !tx.set_cancel_requested(run, true).await? {
                return Err(Error::usage(format!("run {run} has succeeded, so there is nothing to cancel")));
            }
            tx.order_withdrawal(run).await?;
            tx.audit(&order.entry(shared, "cancel", format!("run {run}"))).await
        })?;
        shared.withdraw_items(run).await?;
        Ok(Started { run: run.to_owned(), already_complete: false, resume: false })
    }

    /// Makes a task, and all after it, go again from the start when the run is next resumed. Gives their names.
    ///
    /// Rows that they wrote and items that they released stay: a row meets its own item again, and is not sent twice.
    ///
    /// # Errors
    /// If there is no such run or task, a process is driving the run, or the store fails.
    pub async fn clear(&self, run: &str, task: &str, order: &Order) -> Result<Vec<String>> {
        let shared = &self.0;
        shared.find_run(run).await?;
        let _turn = shared.turns(run).await;
        let busy = || Error::failed(format!("a process is driving run {run}; wait for it, or cancel the run"));
        let lease = shared.acquire_run(run).await?.ok_or_else(busy)?;
        let mut board = Board::load(shared, run).await?;
        let first = board.plan.index_of(task)?;
        let cleared: Vec<usize> = [first].into_iter().chain(board.plan.graph.downstream_of(first)).collect();
        if let Some(task) =
            cleared.iter().map(|task| &board.tasks[*task]).find(|task| task.state == TaskState::Settling)
        {
            return Err(Error::usage(format!("`{}` has open items; settle them or cancel the run first", task.name)));
        }
        let mut chosen = vec![false; board.tasks.len()];
        for task in &cleared {
            chosen[*task] = true;
            board.restart(*task);
        }
        board.reset(chosen, |_| true);
        transact!(lease.step(), |tx| {
            board.save(tx).await?;
            tx.set_cancel_requested(run, false).await?;
            tx.audit(&order.entry(shared, "clear", format!("run {run} task {task}"))).await
        })?;
        lease.release().await?;
        Ok(cleared.into_iter().map(|task| board.tasks[task].name.clone()).collect())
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
