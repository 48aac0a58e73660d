//! Reads and prepares chunks while earlier ones are written, and hands over all that are ready at once.
//!
//! Chunks that are ready together share statements and a commit, so small chunks load as fast as large ones.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    task::JoinSet,
};

use super::{
    Finished, Reader,
    prepare::{Prepared, Preparer},
    source::blocking,
};
use crate::{Error, Result};

/// Roughly the most memory, in KiB, that the chunks written at once take. As much again may wait.
const GROUP_KIB: u32 = 3 * 1024;
/// How long writing them may take.
const GROUP_TIME: Duration = Duration::from_millis(250);

pub(super) struct ReadAhead {
    ready: mpsc::UnboundedReceiver<(Prepared, OwnedSemaphorePermit)>,
    reading: JoinSet<Result<Finished>>,
    /// The memory of the group that is being written.
    held: Vec<OwnedSemaphorePermit>,
    most_chunks: usize,
}

impl ReadAhead {
    pub(super) fn start(mut reader: Box<dyn Reader>, preparer: Arc<Preparer>, rows: usize) -> Self {
        let ((prepared_in, ready), mut reading) = (mpsc::unbounded_channel(), JoinSet::new());
        reading.spawn(async move {
            let memory = Arc::new(Semaphore::new(2 * GROUP_KIB as usize));
            while let Some(chunk) = reader.next_chunk(rows).await? {
                let preparer = Arc::clone(&preparer);
                let prepared = blocking(move || preparer.prepare(chunk)).await?;
                let kib = u32::try_from(prepared.size() / 1024).unwrap_or(u32::MAX).clamp(1, GROUP_KIB);
                let permit = Arc::clone(&memory).acquire_many_owned(kib).await.map_err(Error::failed)?;
                prepared_in.send((prepared, permit)).map_err(|_| Error::failed("the batch has stopped"))?;
            }
            reader.finish().await
        });
        Self { ready, reading, held: Vec::new(), most_chunks: 1 }
    }

    /// The next chunks, or none once the reading has ended. It never waits for more than the first.
    pub(super) async fn next_group(&mut self) -> Vec<Prepared> {
        self.held.clear();
        let (mut group, mut next, mut kib) = (Vec::new(), self.ready.recv().await, 0);
        while let Some((prepared, permit)) = next {
            kib += permit.num_permits();
            group.push(prepared);
            self.held.push(permit);
            let has_room = group.len() < self.most_chunks && kib < GROUP_KIB as usize;
            next = if has_room { self.ready.try_recv().ok() } else { None };
        }
        group
    }

    /// Sizes the next group by how long this many chunks took to write.
    pub(super) fn written(&mut self, chunks: usize, took: Duration) {
        let fitting = GROUP_TIME.div_duration_f64(took) * chunks as f64;
        self.most_chunks = (fitting as usize).clamp(1, self.most_chunks.saturating_mul(2));
    }

    /// Why the reading ended.
    pub(super) async fn finish(mut self) -> Result<Finished> {
        let ended = self.reading.join_next().await.ok_or_else(|| Error::failed("the reading never began"))?;
        ended.map_err(Error::failed)?
    }
}
