//! Setting runs going from afar. The order is only recorded, and whichever server sees it does the work.

use recoup_store::transact;

use super::Order;
use crate::{
    Backfill, Engine, Error, Result, RunRequest, RunSummary, counted,
    run::{Edit, Resume, ensure_unchanged},
};

impl Engine {
    /// Queues the run that `request` stands for. Gives its id, and whether it is new.
    ///
    /// A run that exists stays as it is, even if it has failed, so a caller may repeat a request whose reply it lost.
    ///
    /// # Errors
    /// As [`Engine::start`].
    pub async fn order_run(&self, request: &RunRequest, order: &Order) -> Result<(String, bool)> {
        let shared = &self.0;
        let new = request.resolve(&shared.project, shared.clock.now())?;
        let found = transact!(shared.node().await?.step(), |tx| {
            // Of those who ask at once, only one is told that the run is new.
            tx.lock_pipeline(&new.pipeline).await?;
            let found = shared.stored_for(tx, request, &new).await?;
            if found.is_none() {
                shared.queue_runs(tx, vec![new.clone()]).await?;
                tx.audit(&order.entry(shared, "run", format!("run {}", new.id))).await?;
            }
            Ok(found)
        })?;
        shared.new_runs.send_replace(());
        match found {
            Some(run) => shared.check_inputs(&run, Resume::Failures).await.map(|()| (run.id, false)),
            None => Ok((new.id, true)),
        }
    }

    /// Queues a failed or cancelled run again. A run with nothing to take up stays as it is.
    ///
    /// With `version`, it acts only if the run is still as the operator saw it.
    ///
    /// # Errors
    /// As [`Engine::restart`], and if the run is still being cancelled.
    pub async fn order_resume(&self, run: &str, version: Option<i64>, order: &Order) -> Result<()> {
        let (shared, what) = (&self.0, format!("run {run}"));
        let found = shared.find_run(run).await?;
        ensure_unchanged(&what, version, Some(found.version()))?;
        if found.cancel_requested && !found.state.is_final() {
            return Err(Error::conflict(format!("{what} is being cancelled; resume it once it has ended")));
        }
        shared.check_inputs(&found, Resume::FailuresAndCancel).await?;
        if Resume::FailuresAndCancel.takes_up(&found) {
            shared.edit_run(run, &Edit::ResumeAsSeen(version, order.entry(shared, "resume", what))).await?;
        }
        Ok(())
    }

    /// As [`Engine::queue_backfill`], with an entry in the audit trail.
    ///
    /// # Errors
    /// As [`Engine::backfill_runs`].
    pub async fn order_backfill(&self, backfill: &Backfill, order: &Order) -> Result<Vec<RunSummary>> {
        let (shared, runs) = (&self.0, self.stored_or_new(backfill).await?);
        let Backfill { pipeline, from, to, .. } = backfill;
        let target = format!("pipeline {pipeline}: {} from {from} to {to}", counted(runs.len() as u64, "run"));
        transact!(shared.node().await?.step(), |tx| {
            tx.create_runs(&runs).await?;
            tx.audit(&order.entry(shared, "backfill", &*target)).await
        })?;
        shared.new_runs.send_replace(());
        Ok(runs.into_iter().map(RunSummary::from).collect())
    }
}
