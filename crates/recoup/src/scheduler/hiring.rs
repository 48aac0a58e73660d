//! Workers for the runs that a server takes on. It stands in line for them, so that one wide run cannot shut others out.

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

pub(super) struct Hiring {
    workers: Arc<Semaphore>,
    /// Its place in the line, kept from pass to pass. The lock only makes it `Sync`.
    in_line: Mutex<Option<BoxFuture<'static, Option<OwnedSemaphorePermit>>>>,
    hired: Option<OwnedSemaphorePermit>,
    is_short: bool,
}

impl Hiring {
    pub(super) fn new(workers: &Arc<Semaphore>) -> Self {
        Self { workers: Arc::clone(workers), in_line: Mutex::default(), hired: None, is_short: false }
    }

    pub(super) fn take_worker(&mut self) -> Option<OwnedSemaphorePermit> {
        let worker = self.hired.take().or_else(|| Arc::clone(&self.workers).try_acquire_owned().ok());
        self.is_short |= worker.is_none();
        worker
    }

    /// Whether a run of this pass has gone without a worker.
    pub(super) fn is_short(&self) -> bool {
        self.is_short
    }

    /// Lets go of a worker that no run took, and stays in line only if a run went without.
    pub(super) fn end_pass(&mut self) {
        let (in_line, workers) = (self.in_line.get_mut(), Arc::clone(&self.workers));
        let line_up = || workers.acquire_owned().map(Result::ok).boxed();
        *in_line = std::mem::take(&mut self.is_short).then(|| in_line.take().unwrap_or_else(line_up));
        self.hired = None;
    }

    /// Waits until it has a worker for the next pass. If it needs none, that is for ever.
    pub(super) async fn worker_is_free(&mut self) {
        let in_line = self.in_line.get_mut();
        let Some(turn) = in_line else { return std::future::pending().await };
        self.hired = turn.await;
        *in_line = None;
    }
}
