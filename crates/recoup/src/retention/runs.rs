//! Pruning runs: the logs of all that have ended, and the details of successful ones.

use std::{
    collections::{BTreeSet, HashSet},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use recoup_store::{Ended, Kept, Task, Tx, transact};

use super::{Pass, step};
use crate::{Action, Result, TaskState, batch::journal::Progress, define::Plan, engine::read, run::lease_name};

/// What a step has made of one run.
#[derive(PartialEq, Eq)]
enum Outcome {
    Spared,
    /// It needs another step.
    Begun,
    Done,
}

impl Pass<'_> {
    pub(super) async fn logs(&mut self, before: Timestamp) -> Result<()> {
        let mut after = None;
        loop {
            let page = read!(self.shared, |tx| tx.runs_keeping(Kept::Logs, after.as_ref(), before).await)?;
            let Some(last) = page.last() else { return Ok(()) };
            self.report.logs += self.sweep(Kept::Logs, &page).await?.len() as u64;
            after = Some(last.clone());
        }
    }

    pub(super) async fn runs(&mut self, before: Timestamp) -> Result<()> {
        let mut after = None;
        loop {
            let page = read!(self.shared, |tx| tx.runs_keeping(Kept::Details, after.as_ref(), before).await)?;
            let Some(last) = page.last() else { return Ok(()) };
            for Ended { run, .. } in self.sweep(Kept::Details, &page).await? {
                if self.forget_receipts(run).await? {
                    step!(self, |tx| {
                        let needless = needless_tasks(tx, run).await?;
                        tx.sweep_tasks(run, &needless).await
                    });
                    self.report.runs += 1;
                }
            }
            after = Some(last.clone());
        }
    }

    /// Deletes the rows that a run may have any number of, and gives the runs that were not spared.
    async fn sweep<'a>(&self, kept: Kept, runs: &'a [Ended]) -> Result<Vec<&'a Ended>> {
        let (mut left, mut done) = (runs, Vec::new());
        while !left.is_empty() {
            // Small runs share a step, and a large one ends it.
            let outcomes = step!(self, |tx| {
                let mut outcomes = Vec::new();
                for ended in left {
                    match self.sweep_one(tx, kept, ended).await? {
                        Outcome::Begun => break,
                        outcome => outcomes.push(outcome),
                    }
                }
                Ok(outcomes)
            });
            done.extend(left.iter().zip(&outcomes).filter(|(_, it)| **it == Outcome::Done).map(|(ended, _)| ended));
            left = &left[outcomes.len()..];
        }
        Ok(done)
    }

    async fn sweep_one(&self, tx: &mut Tx, kept: Kept, ended: &Ended) -> Result<Outcome> {
        let is_given_up = match kept {
            Kept::Logs => tx.give_up_logs(ended).await?,
            Kept::Details => {
                !self.holds_up_next(tx, &ended.run).await? && tx.give_up_details(ended, &lease_name(&ended.run)).await?
            }
        };
        if !is_given_up {
            return Ok(Outcome::Spared);
        }
        let is_done = tx.sweep_logs(ended).await? && (kept == Kept::Logs || tx.sweep_skips(&ended.run).await?);
        Ok(if is_done { Outcome::Done } else { Outcome::Begun })
    }

    /// Whether `depends_on_past` makes the next run wait until a person clears a task of this one.
    async fn holds_up_next(&self, tx: &mut Tx, run: &str) -> Result<bool> {
        let Some(plan) = self.plan_of(tx, run).await? else { return Ok(false) };
        let is_awaited = |task: &Task| plan.find(&task.name).is_some_and(|job| plan.program.jobs[job].depends_on_past);
        Ok(plan.program.jobs.iter().any(|job| job.depends_on_past)
            && tx.tasks(run).await?.iter().any(|task| !went_well(task) && is_awaited(task)))
    }

    /// False if a database could not be reached, so that a later pass must come back.
    async fn forget_receipts(&mut self, run: &str) -> Result<bool> {
        let shared = self.shared;
        if shared.project.databases.is_empty() {
            return Ok(true);
        }
        let plan = read!(shared, |tx| self.plan_of(tx, run).await)?;
        let written = plan.iter().flat_map(|plan| &plan.tasks).filter_map(|task| match &task.definition.action {
            Action::Sql(sql) => sql.database.clone(),
            _ => task.definition.batch()?.write.as_ref()?.database().map(str::to_owned),
        });
        let written: BTreeSet<_> = written.collect();
        for name in &written {
            if !self.failed.contains(name)
                && let Err(error) = async { shared.database(Some(name)).await?.forget_receipts(run).await }.await
            {
                self.report.warnings.push(format!("the receipts in `{name}` stay for now: {error}"));
                self.failed.insert(name.clone());
            }
        }
        Ok(!written.iter().any(|name| self.failed.contains(name)))
    }

    async fn plan_of(&self, tx: &mut Tx, run: &str) -> Result<Option<&Plan>> {
        Ok(tx.run(run).await?.and_then(|run| self.shared.checked.plans.get(&run.pipeline)).map(|plan| &**plan))
    }
}

/// The tasks that tell nothing but that they went well. Batches stay with their books and their files' fingerprints, and
/// so do the outputs that may name those files.
async fn needless_tasks(tx: &mut Tx, run: &str) -> Result<Vec<String>> {
    let (mut batches, mut has_read_files) = (HashSet::new(), false);
    for (task, checkpoint) in tx.checkpoints(run).await? {
        let Progress { tally, fingerprint, .. } = Progress::of(&checkpoint)?;
        has_read_files |= !fingerprint.is_empty();
        batches.extend((tally.is_some() || !fingerprint.is_empty()).then_some(task));
    }
    let is_needless =
        |task: &Task| went_well(task) && !batches.contains(&task.name) && (task.outputs.is_empty() || !has_read_files);
    Ok(tx.tasks(run).await?.into_iter().filter(is_needless).map(|task| task.name).collect())
}

fn went_well(task: &Task) -> bool {
    matches!(task.state, TaskState::Success | TaskState::Skipped) && !task.was_cut_off()
}
