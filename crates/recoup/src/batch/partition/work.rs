//! Takes one partition and works on it, on the attempt's own node or on any other.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Instant};

use futures_util::FutureExt;
use recoup_store::transact;
use tokio::sync::OwnedMutexGuard;

use super::{Part, Partition, divisible, lease_name};
use crate::{
    Error, ErrorKind, Result, TaskContext,
    batch::{
        Batch, Finished, Reader,
        journal::{Journal, Reopening},
        pump::Pump,
    },
    context::Held,
    engine::{read, worth_another_try},
    host,
};

/// A partition whose lease this node holds.
pub(super) struct Taken {
    pub partition: Partition,
    pub held: Held,
    _turn: OwnedMutexGuard<()>,
}

impl Taken {
    /// Takes the first of `partitions` that no live process has.
    pub(super) async fn first_free(partitions: &[Partition], task: &TaskContext, crashes: u32) -> Result<Option<Self>> {
        let (shared, node) = (&task.shared, task.shared.node().await?);
        for &partition in partitions {
            let name = lease_name(task.id(), partition.number);
            let Ok(_turn) = shared.turn(&name).try_lock_owned() else { continue };
            let is_elsewhere = read!(shared, |tx| {
                Ok(tx.holder(&name).await?.as_ref().is_some_and(host::is_alive) && !tx.holds(node, &name).await?)
            })?;
            if !is_elsewhere && let Some(lease) = shared.acquire(&name).await? {
                let (context, opened) = (task.clone(), Default::default());
                let held = Held { context, lease, attempt: 0, crashes, generation: 0, opened };
                return Ok(Some(Self { partition, held, _turn }));
            }
        }
        Ok(None)
    }

    /// Works until the partition is read to its end, fails, or `stop` ends, and then gives it up.
    ///
    /// A failure goes into the store, where it stops the other partitions and the attempt finds it. The error that
    /// this gives is one that could not be put there, or that another node may not have.
    pub(super) async fn work(self, stop: impl Future<Output = ()>) -> Result<()> {
        let (Self { partition, held, .. }, task) = (&self, &self.held.context);
        let plan = Arc::clone(&task.plan);
        let batch = plan.tasks[task.index].definition.batch().ok_or_else(|| Error::failed("the task is no batch"))?;
        let ended = tokio::select! {
            () = stop => Err(Error::new(ErrorKind::Replaced, "it was told to stop")),
            ended = AssertUnwindSafe(Box::pin(self.read_all(batch))).catch_unwind() => {
                ended.unwrap_or_else(|_| Err(Error::failed("the task panicked")))
            }
        };
        let recorded = match ended {
            Err(error) if matches!(error.kind(), ErrorKind::Replaced | ErrorKind::Transient) => Err(error),
            ended => transact!(held.lease.step(), |tx| {
                let mut head = partition.enter(tx, task).await?;
                match &ended {
                    Ok(finished) => {
                        let part = Part { permille: Some(1000), finished: Some(finished.clone()) };
                        head.split.parts[partition.number] = part;
                    }
                    Err(error) => {
                        let cause = task.mask([]).error(error.clone()).to_string();
                        head.split.failure = Some((cause, error.kind() == ErrorKind::Permanent));
                        head.split.is_open = false;
                    }
                }
                head.save(tx, task.id()).await
            }),
        };
        // No other node can take the lease while this one lives, however long the store is away.
        while worth_another_try(held.lease.release().await.err().as_ref(), Instant::now()).await {}
        recorded.or_else(|error| if error.kind() == ErrorKind::Replaced { Ok(()) } else { Err(error) })
    }

    async fn read_all(&self, batch: &Batch) -> Result<Finished> {
        let task = &self.held.context;
        let (mut reopening, mut pump) = (Reopening::default(), Pump::new(batch, task));
        loop {
            let mut journal = Journal::open_part(&self.held, batch.database(), Some(self.partition)).await?;
            let result = async {
                journal.check_whole("a procedure that `write` calls")?;
                let reader = self.partition.reader(batch, task, &journal).await?;
                pump.run(&mut journal, reader).await
            };
            let result = result.await;
            if !reopening.is_worthwhile(&result, journal.chunks()).await {
                return result;
            }
        }
    }
}

impl Partition {
    /// Its rows after those that are committed. The source checks that these are still what they were.
    pub(super) async fn reader(
        self,
        batch: &Batch,
        task: &TaskContext,
        journal: &Journal<'_>,
    ) -> Result<Box<dyn Reader>> {
        let (slice, position) = (&journal.progress.slice, journal.progress.position.as_deref());
        divisible(batch)?.open_slice(task, slice, position).await.map_err(|error| error.context(self))
    }
}
