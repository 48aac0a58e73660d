//! A server's loop that takes free partitions of the batches which other nodes lead.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use recoup_store::TaskId;
use tokio::{sync::watch, task::JoinSet};

use super::{Head, POLL, View, books_name, lead::turn_name, work::Taken};
use crate::{
    Error, ErrorKind, Result, RunState, TaskContext,
    batch::Batch,
    define::Plan,
    engine::{Shared, read},
    run::Shift,
};

/// How long a server remembers whether it can help with a round. Finding out reads all of the input.
const MEMORY: Duration = Duration::from_secs(60);

/// A run, a task, its generation and its round.
type Round = (String, String, i64, u64);

struct Helper {
    shared: Arc<Shared>,
    shift: watch::Receiver<Shift>,
    rounds: HashMap<Round, (Instant, Option<TaskContext>)>,
    working: JoinSet<()>,
}

/// Returns once the server stops serving, and has given up each partition.
pub(crate) async fn help(shared: Arc<Shared>, shift: watch::Receiver<Shift>) {
    if !shared.checked.plans.values().any(|plan| has_partitions(plan)) {
        return;
    }
    let mut helper = Helper { shared, shift, rounds: HashMap::new(), working: JoinSet::new() };
    while *helper.shift.borrow_and_update() == Shift::Serving {
        if let Err(error) = helper.look().await {
            tracing::warn!("looking for partitions: {error}");
        }
        tokio::select! {
            Some(_) = helper.working.join_next() => {}
            () = tokio::time::sleep(POLL) => {}
            _ = helper.shift.changed() => {}
        }
    }
    while helper.working.join_next().await.is_some() {}
}

impl Helper {
    /// Takes at most one partition of each batch.
    async fn look(&mut self) -> Result<()> {
        let shared = Arc::clone(&self.shared);
        self.rounds.retain(|_, (since, _)| since.elapsed() < MEMORY);
        let checkpoints = read!(shared, |tx| {
            let mut runs = tx.active_runs().await?;
            runs.retain(|run| run.state == RunState::Running);
            runs.retain(|run| shared.checked.plans.get(&run.pipeline).is_some_and(|plan| has_partitions(plan)));
            tx.checkpoints_of(&runs.iter().map(|run| &*run.id).collect::<Vec<_>>()).await
        })?;
        for (run, task, checkpoint) in checkpoints {
            let id = TaskId { run: &run, task: &task };
            if !Head::new(true, checkpoint)?.split.is_open || shared.turn(&turn_name(id)).try_lock().is_err() {
                continue;
            }
            let head = read!(shared, |tx| Head::read(tx, id).await)?;
            if head.is_open()
                && shared.workers.available_permits() > 0
                && let Some(context) = self.context(id, &head).await
                && let Ok(worker) = Arc::clone(&shared.workers).try_acquire_owned()
                && let Some(taken) = Taken::first_free(&head.unfinished(), &context, 0).await?
            {
                let shift = self.shift.clone();
                self.working.spawn(async move {
                    work(taken, shift).await;
                    drop(worker);
                });
            }
        }
        Ok(())
    }

    /// The task's context, if this server can help with the round.
    async fn context(&mut self, id: TaskId<'_>, head: &Head) -> Option<TaskContext> {
        let round = (id.run.to_owned(), id.task.to_owned(), head.checkpoint.generation, head.split.round);
        if !self.rounds.contains_key(&round) {
            let context = agreeing_context(&self.shared, id, head).await.inspect_err(|error| {
                tracing::info!("run {}: leaves the partitions of `{}` to other nodes: {error}", id.run, id.task);
            });
            self.rounds.insert(round.clone(), (Instant::now(), context.ok()));
        }
        self.rounds[&round].1.clone()
    }
}

async fn agreeing_context(shared: &Arc<Shared>, id: TaskId<'_>, head: &Head) -> Result<TaskContext> {
    let (plan, board) = shared.load_board(id.run).await?;
    let index = plan.index_of(id.task)?;
    let (task, other_settings) = (TaskContext::new(shared, &plan, &board, index), "its settings here are others");
    let batch: &Batch = plan.tasks[index].definition.batch().ok_or_else(|| Error::failed(other_settings))?;
    let view = View::of(batch, &task).await?;
    if view != head.split.view {
        let is_input = view.settings == head.split.view.settings;
        return Err(Error::failed(if is_input { "its input here is another" } else { other_settings }));
    }
    if batch.database().is_some() {
        let books = TaskId { task: &books_name(&task), ..id };
        if !shared.database(batch.database()).await?.has_receipt(books, head.checkpoint.generation).await? {
            return Err(Error::failed("the database that it writes to here is another"));
        }
    }
    Ok(task)
}

async fn work(taken: Taken, mut shift: watch::Receiver<Shift>) {
    let (partition, task) = (taken.partition, taken.held.context.clone());
    let what = format!("run {}: {partition} of `{}`", task.run_id(), task.task());
    tracing::info!("{what} starts here");
    // The gate would refuse its next commit, but a statement may be holding locks until then.
    let is_shut = async || {
        let checked = read!(task.shared, |tx| partition.check(tx, &task).await);
        checked.is_err_and(|error| error.kind() == ErrorKind::Replaced)
    };
    let stop = async {
        while tokio::time::timeout(POLL, shift.wait_for(|shift| *shift != Shift::Serving)).await.is_err() {
            if is_shut().await {
                return;
            }
        }
    };
    if let Err(error) = taken.work(stop).await {
        tracing::warn!("{what} is left to other nodes: {error}");
    }
}

fn has_partitions(plan: &Plan) -> bool {
    plan.tasks.iter().filter_map(|planned| planned.definition.batch()).any(|batch| batch.partitions > 1)
}
