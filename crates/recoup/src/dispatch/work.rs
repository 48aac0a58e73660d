//! What a lane needs from the kind of delivery that it carries, and the guard around each request.

use std::{panic::AssertUnwindSafe, time::Duration};

use async_trait::async_trait;
use futures_util::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use recoup_core::{breaker::Call, delivery::Moment, duration};
use recoup_store::Lease;

use crate::{
    Result,
    engine::{Shared, Signal},
    handler::Reply,
};

const LONGEST_NOTE: usize = 2000;

/// One kind of delivery: items, events or alerts.
#[async_trait]
pub(super) trait Work: Send + Sync + 'static {
    /// A finished request, with what it was for.
    type Done: Send + 'static;

    /// Whether a claim is a mere read. A wake then claims without asking what is due, and a turn that finds nothing
    /// is followed by a rest.
    const CLAIMS_BY_READING: bool;

    /// What tells of work that this process adds.
    fn signal(shared: &Shared) -> &Signal;

    /// How often to look for work that other programs add.
    fn poll(&self) -> Duration;

    /// The lane's name, which is also that of its first seat's lease.
    fn name(&self) -> String;

    /// How many nodes may send at the same time. Each holds the lease of one seat.
    fn seats(&self) -> u32 {
        1
    }

    /// Takes a seat, and forgets all from before.
    fn sit(&mut self, seat: u32);

    /// Now and then, the other seats that have requests out. Their nodes may be gone.
    async fn busy_seats(&mut self) -> Result<Vec<u32>> {
        Ok(Vec::new())
    }

    /// When there is next something to claim. Unless this process is the `owner`, a predecessor's leavings count.
    async fn next_due(&mut self, owner: bool) -> Result<Option<Timestamp>>;

    /// Deals with what the last holder of a seat began and did not record.
    async fn recover(&mut self, _lease: &Lease, _seat: u32) -> Result<()> {
        Ok(())
    }

    /// Records `done`, and claims as many more as there is room for.
    async fn exchange(
        &mut self,
        lease: &Lease,
        done: Vec<(Self::Done, Moment)>,
        room: Room,
    ) -> Result<Vec<Job<Self::Done>>>;

    /// What a finished request says of the destination, if one was made.
    fn health(done: &Self::Done) -> Option<Health<'_>>;

    /// The error of [`Work::health`] without sensitive values, unless it is so already.
    fn masked(&self, _done: &Self::Done, error: &str) -> String {
        error.to_owned()
    }
}

/// How much may be claimed.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub slots: usize,
    /// Whether what has never failed goes first.
    pub untried_first: bool,
}

pub(super) struct Job<D> {
    pub work: BoxFuture<'static, D>,
    /// Whether it counts against the destination's rate.
    pub is_request: bool,
}

pub(super) struct Health<'a> {
    pub call: Call,
    pub key: i64,
    /// The further keys of a batch that failed.
    pub others: &'a [i64],
    pub error: Option<&'a str>,
}

/// Makes one request. Whatever goes wrong with it, the verdict is `unknown`.
pub(crate) async fn request<T>(timeout: Duration, unknown: T, call: impl Future<Output = Reply<T>>) -> Reply<T> {
    let mut reply = guarded(timeout, call).await.unwrap_or_else(|error| Reply::new(unknown, error));
    shorten(&mut reply.note);
    reply
}

/// Calls a handler, and says what went wrong if it panics or runs out of time.
pub(super) async fn guarded<T>(timeout: Duration, call: impl Future<Output = T>) -> Result<T, String> {
    match tokio::time::timeout(timeout, AssertUnwindSafe(call).catch_unwind()).await {
        Ok(answer) => answer.map_err(|_| "the handler panicked".to_owned()),
        Err(_) => Err(format!("no complete reply within {}", duration::format(timeout))),
    }
}

pub(super) fn shorten(note: &mut String) {
    note.truncate(note.floor_char_boundary(LONGEST_NOTE));
}
