//! Reads a run's board from the store, and writes its changes.

use std::{collections::BTreeSet, sync::Arc};

use recoup_core::course::Board;
use recoup_store::{Run, TaskId, Tx};

use crate::{
    Result, TaskContext, TaskState,
    batch::journal::Progress,
    define::Plan,
    engine::{Shared, read},
};

const MOST_OF_A_DAY: usize = 10;

impl Shared {
    pub(crate) async fn load_board(&self, id: &str) -> Result<(Arc<Plan>, Board)> {
        let run = self.find_run(id).await?;
        let plan = Arc::clone(self.checked.plan(&run.pipeline)?);
        let board = Board::new(Arc::clone(&plan.program), run, read!(self, |tx| tx.tasks(id).await)?);
        Ok((plan, board))
    }

    /// The batches of a run that are read to their end.
    pub(super) async fn released_batches(&self, plan: &Plan, run: &str) -> Result<BTreeSet<usize>> {
        let mut released = BTreeSet::new();
        for (name, checkpoint) in read!(self, |tx| tx.checkpoints(run).await)? {
            let done = Progress::of(&checkpoint)?.done;
            released.extend(plan.find(&name).filter(|_| done));
        }
        Ok(released)
    }

    /// The stored run that a day's `new` one stands for. After a change of schedule, it may have another id.
    pub(crate) async fn run_of_day(&self, tx: &mut Tx, new: &Run) -> Result<Option<Run>> {
        let (pipeline, stored) = (self.project.pipeline_named(&new.pipeline)?, tx.run(&new.id).await?);
        let Some(schedule) = pipeline.schedule.as_ref().filter(|_| stored.is_none()) else { return Ok(stored) };
        let others = tx.runs_of_same_day(new, MOST_OF_A_DAY).await?;
        Ok(others.into_iter().find(|run| schedule.inherits(&pipeline.timezone, run)))
    }

    /// A task whose work stands, and a file that has changed since it read it to the end.
    pub(super) async fn changed_input(self: &Arc<Self>, run: &Run) -> Result<Option<(String, String)>> {
        let mut read_files = Vec::new();
        for (name, checkpoint) in read!(self, |tx| tx.checkpoints(&run.id).await)? {
            let fingerprint = Progress::of(&checkpoint)?.fingerprint;
            read_files.extend((!fingerprint.is_empty()).then_some((name, fingerprint)));
        }
        if read_files.is_empty() || !self.checked.plans.contains_key(&run.pipeline) {
            return Ok(None);
        }
        let (plan, board) = self.load_board(&run.id).await?;
        for (name, fingerprint) in read_files {
            if let Some(task) = plan.find(&name).filter(|task| board.jobs()[*task].state != TaskState::Undone)
                && let Some(batch) = plan.tasks[task].definition.batch()
                && let context = TaskContext::new(self, &plan, &board, task)
                && let Some(file) = batch.read.changed_since(&context, &fingerprint).await?
            {
                return Ok(Some((name, file)));
            }
        }
        Ok(None)
    }
}

/// Writes a board's changes. Call [`Board::saved`] once they are committed.
pub(crate) async fn save_board(tx: &mut Tx, board: &Board) -> Result<()> {
    let run = &board.run;
    if run != board.stored() {
        tx.save_run(run).await?;
    }
    for task in board.restarted() {
        tx.restart_batch(TaskId { run: &run.id, task: &task.name }).await?;
    }
    tx.save_tasks(&run.id, &board.changed().collect::<Vec<_>>()).await
}
