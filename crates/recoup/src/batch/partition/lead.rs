//! The attempt's side: plans the partitions, opens a round, works beside other nodes, and shuts the gate.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use recoup_store::{Checkpoint, TaskId, Tx, to_json, transact};
use tokio::{sync::Semaphore, task::JoinSet};

use super::{Head, POLL, Part, Partition, Split, View, books_name, digest, divisible, work::Taken};
use crate::{
    Error, ErrorKind, Result, TaskContext,
    batch::{
        Batch, Finished,
        journal::{Journal, Progress, Records, Work},
    },
    context::Held,
    engine::read,
};

/// How long the other database has to say what the partitions last committed. If it does not, a retry finds out.
const TO_ASK_DATABASE: Duration = Duration::from_secs(10);

/// Divides the source, and freezes the result. A source that gives one slice is read as a whole.
pub(crate) async fn plan(batch: &Batch, task: &TaskContext, journal: &mut Journal<'_>) -> Result<()> {
    let slices = divisible(batch)?.divide(task, batch.partitions, batch.chunk).await?;
    if slices.len() > 1 { journal.commit_in_store(&mut Planning { task, slices }).await } else { Ok(()) }
}

/// Returns once every partition is read to its end.
pub(crate) async fn lead(batch: &Batch, held: &Held) -> Result<Finished> {
    let task = &held.context;
    let _turn = task.shared.turn(&turn_name(task.id())).lock_owned().await;
    let opened = open_round(batch, held).await?;
    let head = see_through(&opened, held).await?;
    let finished = Finished::join(head.split.parts.into_iter().filter_map(|part| part.finished))?;
    if digest(&finished.fingerprint) != opened.split.view.input {
        return Err(Error::failed("the input changed while its partitions were being read"));
    }
    Ok(finished)
}

/// After this no partition commits anything, in any database, and the store knows all that they did.
pub(crate) async fn halt(batch: &Batch, held: &Held) -> Result<()> {
    let head = shut(held).await?;
    let collected = tokio::time::timeout(TO_ASK_DATABASE, collect_receipts(batch, held, &head)).await;
    collected.map_err(|_| Error::new(ErrorKind::Transient, "the partitions' receipts cannot be read"))?
}

/// The same as an attempt ends, which it does whatever the other database says. It leaves other batches as they are.
pub(crate) async fn stop(batch: &Batch, held: &Held) {
    if let Err(error) = Box::pin(halt(batch, held)).await {
        tracing::debug!("stopping the partitions of `{}`: {error}", held.context.task());
    }
}

/// The attempt holds this turn, and its node's own server then leaves the partitions to it.
pub(super) fn turn_name(id: TaskId<'_>) -> String {
    format!("part:{}/{}", id.run, id.task)
}

async fn shut(held: &Held) -> Result<Head> {
    let id = held.context.id();
    transact!(held.lease.step(), |tx| {
        let mut head = Head::lock(tx, id).await?;
        if std::mem::take(&mut head.split.is_open) {
            head.save(tx, id).await?;
        }
        Ok(head)
    })
}

/// Opening a journal fences the partition in the other database, and copies its last receipt.
async fn collect_receipts(batch: &Batch, held: &Held, head: &Head) -> Result<()> {
    for partition in head.partitions().filter(|_| batch.database().is_some()) {
        Journal::open_part(held, batch.database(), Some(Partition { round: None, ..partition })).await?;
    }
    Ok(())
}

async fn open_round(batch: &Batch, held: &Held) -> Result<Head> {
    let (task, id) = (&held.context, held.context.id());
    let was_open = read!(task.shared, |tx| Head::read(tx, id).await)?.split.is_open;
    let (head, view) = (shut(held).await?, View::of(batch, task).await?);
    if head.split.round > 0 {
        collect_receipts(batch, held, &head).await?;
    }
    let has_changed = view != head.split.view;
    // A row that is added or removed moves later ones to other partitions, so all are checked before any goes on.
    for partition in head.partitions().filter(|_| has_changed && head.split.round > 0) {
        let journal = Journal::open_part(held, None, Some(Partition { round: None, ..partition })).await?;
        if journal.progress.position.is_some() {
            partition.reader(batch, task, &journal).await?;
        }
    }
    if batch.database().is_some() {
        let other = task.shared.database(batch.database()).await?;
        other.take_over_receipt(TaskId { task: &books_name(task), ..id }, head.checkpoint.generation).await?;
    }
    transact!(held.lease.step(), |tx| {
        tx.drop_leases(&head.split.lease_names(id)).await?;
        let mut head = Head::lock(tx, id).await?;
        let split = &mut head.split;
        (split.round, split.is_open, split.failure, split.view) = (split.round + 1, true, None, view.clone());
        // A repair may have added rows at the end of any partition.
        split.parts.iter_mut().filter(|_| has_changed || !was_open).for_each(|part| part.finished = None);
        head.save(tx, id).await.map(|()| head)
    })
}

/// Works on free partitions, with the attempt's own worker and any that are idle, until none is left.
async fn see_through(opened: &Head, held: &Held) -> Result<Head> {
    let (task, shared) = (&held.context, &held.context.shared);
    let (node, own_worker, mut here) = (shared.node().await?, Arc::new(Semaphore::new(1)), JoinSet::new());
    loop {
        let (head, has_peers) = read!(shared, |tx| Ok((Head::read(tx, task.id()).await?, tx.has_peers(node).await?)))?;
        let round = |head: &Head| (head.checkpoint.generation, head.split.round);
        if let Some((cause, is_permanent)) = head.split.failure.as_ref().filter(|_| round(&head) == round(opened)) {
            return Err(if *is_permanent { Error::permanent(cause) } else { Error::failed(cause) });
        } else if !head.is_open() || round(&head) != round(opened) {
            return Err(Error::new(ErrorKind::Replaced, "another process has taken over this work"));
        }
        let mut unfinished = head.unfinished();
        if unfinished.is_empty() {
            return Ok(head);
        }
        let free_worker =
            || [&own_worker, &shared.workers].into_iter().find_map(|it| Arc::clone(it).try_acquire_owned().ok());
        while let Some(worker) = free_worker()
            && let Some(taken) = Taken::first_free(&unfinished, task, held.crashes).await?
        {
            // It may end before the list is read again, and must not be taken over and over.
            unfinished.retain(|partition| partition.number != taken.partition.number);
            here.spawn(async move {
                let worked = taken.work(std::future::pending()).await;
                drop(worker);
                worked
            });
            // Other servers take one at each look too, which spreads them evenly.
            if has_peers {
                break;
            }
        }
        tokio::select! {
            Some(ended) = here.join_next() => ended.map_err(Error::failed)??,
            () = tokio::time::sleep(POLL) => {}
        }
    }
}

struct Planning<'a> {
    task: &'a TaskContext,
    slices: Vec<String>,
}

#[async_trait]
impl Work for Planning<'_> {
    async fn apply(&mut self, tx: &mut Tx, progress: &mut Progress) -> Result<Records> {
        let id = self.task.id();
        let mut head = Head::lock(tx, id).await?;
        head.split = Split { parts: vec![Part::default(); self.slices.len()], ..Split::default() };
        for (partition, slice) in head.partitions().zip(&self.slices) {
            let progress = Some(to_json(&Progress { slice: slice.clone(), ..Progress::default() }));
            let first = Checkpoint { generation: partition.generation, chunks: 0, progress };
            tx.put_checkpoint(TaskId { task: &partition.name(id.task), ..id }, &first).await?;
        }
        progress.split = Some(head.split);
        Ok(Records::default())
    }
}
