//! Lets callers that want the same kind of thing at the same time share its round trips and its commit.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::future::BoxFuture;
use recoup_core::{Error, ErrorKind, Result};
use tokio::{runtime::Handle, sync::oneshot};

const LARGEST_GROUP: usize = 256;

/// Answers each of some requests, in order. If it fails for good it must have changed nothing.
pub type GroupWork<C, Q, A> = for<'a> fn(&'a C, &'a [Q]) -> BoxFuture<'a, Result<Vec<A>>>;

/// A line of requests. One that comes alone is served at once; those that come meanwhile are served next, as one.
///
/// The work for a request always begins after it was made, so a read never gives anything older than that.
pub struct Together<Q, A>(Arc<Mutex<Line<Q, A>>>);

struct Line<Q, A> {
    waiting: Vec<(Q, oneshot::Sender<Result<A>>)>,
    is_served: bool,
    /// Whether the last group had several, whose next requests are likely to come together too.
    was_crowded: bool,
}

/// The right to serve a line. Dropping it passes that on, also if the caller who had it was cancelled.
struct Serving<C: Clone + Send + Sync + 'static, Q: Send + Sync + 'static, A: Send + 'static> {
    line: Together<Q, A>,
    context: C,
    work: GroupWork<C, Q, A>,
}

impl<Q, A> Default for Together<Q, A> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Line { waiting: Vec::new(), is_served: false, was_crowded: false })))
    }
}

impl<Q: Send + Sync + 'static, A: Send + 'static> Together<Q, A> {
    /// Has `work` done for `request`. It may still be done after the caller has stopped waiting.
    ///
    /// # Errors
    /// Those of `work`.
    pub async fn ask<C: Clone + Send + Sync + 'static>(
        &self,
        context: &C,
        request: Q,
        work: GroupWork<C, Q, A>,
    ) -> Result<A> {
        let serving = || Serving { line: self.share(), context: context.clone(), work };
        let (was_served, alone_or_answer) = {
            let mut line = self.lock();
            let was_served = std::mem::replace(&mut line.is_served, true);
            if was_served || line.was_crowded {
                let (sender, answer) = oneshot::channel();
                line.waiting.push((request, sender));
                (was_served, Err(answer))
            } else {
                (was_served, Ok(request))
            }
        };
        let serving = (!was_served).then(serving);
        match alone_or_answer {
            Ok(request) => work(context, &[request]).await?.pop().ok_or_else(unanswered),
            Err(answer) => {
                drop(serving);
                answer.await.map_err(|_| unanswered())?
            }
        }
    }

    /// Lets those join who are about to, and takes them out of the line.
    async fn next_group(&self) -> (Vec<Q>, Vec<oneshot::Sender<Result<A>>>) {
        let mut seen = 0;
        while seen < LARGEST_GROUP && std::mem::replace(&mut seen, self.length()) < seen {
            tokio::task::yield_now().await;
        }
        let mut line = self.lock();
        line.was_crowded = seen > 1;
        line.waiting.drain(..seen.min(LARGEST_GROUP)).unzip()
    }

    fn length(&self) -> usize {
        self.lock().waiting.len()
    }

    fn share(&self) -> Self {
        Self(Arc::clone(&self.0))
    }

    fn lock(&self) -> MutexGuard<'_, Line<Q, A>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<C: Clone + Send + Sync + 'static, Q: Send + Sync + 'static, A: Send + 'static> Serving<C, Q, A> {
    async fn serve(self) {
        let (requests, senders) = self.line.next_group().await;
        match (self.work)(&self.context, &requests).await {
            Ok(answers) => senders.into_iter().zip(answers).for_each(|(to, answer)| drop(to.send(Ok(answer)))),
            Err(error) if requests.len() == 1 || matches!(error.kind(), ErrorKind::Transient | ErrorKind::Full) => {
                senders.into_iter().for_each(|to| drop(to.send(Err(error.clone()))));
            }
            // One bad request must not fail its neighbours.
            Err(_) => {
                for (request, to) in requests.into_iter().zip(senders) {
                    let answers = (self.work)(&self.context, &[request]).await;
                    drop(to.send(answers.and_then(|mut answers| answers.pop().ok_or_else(unanswered))));
                }
            }
        }
    }
}

impl<C: Clone + Send + Sync + 'static, Q: Send + Sync + 'static, A: Send + 'static> Drop for Serving<C, Q, A> {
    fn drop(&mut self) {
        let mut line = self.line.lock();
        let runtime = Handle::try_current().ok().filter(|_| !line.waiting.is_empty());
        line.is_served = runtime.is_some();
        drop(line);
        if let Some(runtime) = runtime {
            let (line, context, work) = (self.line.share(), self.context.clone(), self.work);
            // Made inside the task, since a runtime that is shutting down drops the task at once.
            runtime.spawn(async move { Self { line, context, work }.serve().await });
        }
    }
}

fn unanswered() -> Error {
    Error::new(ErrorKind::Transient, "the request to the store was cut off")
}
