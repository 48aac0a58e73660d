//! Who hears of which typed event, and in which phase of its transaction.

use std::{
    any::{Any, TypeId, type_name},
    collections::HashMap,
    panic::AssertUnwindSafe,
    sync::Arc,
};

use futures_util::FutureExt;

use super::{Backend, BoxError, BoxFuture, Message, Transaction};

pub(super) type AnyEvent = Arc<dyn Any + Send + Sync>;
type Heard<'a> = BoxFuture<'a, Result<(), BoxError>>;
type Before<DB> = Box<dyn for<'a> Fn(&'a AnyEvent, &'a mut Transaction<DB>) -> Heard<'a> + Send + Sync>;
type After = Box<dyn Fn(AnyEvent, Completion) -> Option<Heard<'static>> + Send + Sync>;

/// How a transaction ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Completion {
    /// It committed.
    Committed,
    /// It certainly did not.
    RolledBack,
    /// The commit got no answer. Neither `after_commit` nor `after_rollback` listeners run.
    Unknown,
}

/// Listeners by the type of their event. Within a phase, events are heard in the order in which they were published,
/// each by its listeners in the order in which they were added.
///
/// Only what is done before the commit survives a crash. For work after it that must not be lost, use
/// [`Listeners::outbox`] with [`Destination::listener`](crate::Destination::listener).
pub struct Listeners<DB: Backend> {
    before: HashMap<TypeId, Vec<Before<DB>>>,
    /// Those of the commit or the rollback, then those of completion.
    after: [HashMap<TypeId, Vec<(&'static str, After)>>; 2],
    background: Option<Box<Self>>,
}

impl<DB: Backend> Default for Listeners<DB> {
    fn default() -> Self {
        Self { before: HashMap::new(), after: Default::default(), background: None }
    }
}

impl<DB: Backend> Listeners<DB> {
    /// No listeners.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs inside the transaction, just before its commit. An error rolls it back.
    #[must_use]
    pub fn before_commit<E: Any + Send + Sync>(
        mut self,
        listener: impl for<'a> Fn(&'a E, &'a mut Transaction<DB>) -> Heard<'a> + Send + Sync + 'static,
    ) -> Self {
        let listener: Before<DB> = Box::new(move |event, tx| listener(event.downcast_ref().expect("kept by type"), tx));
        self.before.entry(TypeId::of::<E>()).or_default().push(listener);
        self
    }

    /// Writes each event to the outbox before the commit, as `message` makes it. An error rolls the transaction back.
    #[must_use]
    pub fn outbox<E: Any + Send + Sync>(
        self,
        message: impl Fn(&E) -> crate::Result<Message> + Send + Sync + 'static,
    ) -> Self {
        self.before_commit(move |event, tx| {
            let written = message(event).map(|message| tx.append(message));
            Box::pin(async { Ok(written?) })
        })
    }

    /// Runs once the transaction has committed. An error or a panic is logged, and changes nothing.
    #[must_use]
    pub fn after_commit<E: Any + Send + Sync, Fut: Future<Output = Result<(), BoxError>> + Send + 'static>(
        self,
        listener: impl Fn(Arc<E>) -> Fut + Send + Sync + 'static,
    ) -> Self {
        self.after(Some(Completion::Committed), move |event, _| listener(event))
    }

    /// Runs once the transaction has rolled back, by request, by a veto, or because it was dropped.
    #[must_use]
    pub fn after_rollback<E: Any + Send + Sync, Fut: Future<Output = Result<(), BoxError>> + Send + 'static>(
        self,
        listener: impl Fn(Arc<E>) -> Fut + Send + Sync + 'static,
    ) -> Self {
        self.after(Some(Completion::RolledBack), move |event, _| listener(event))
    }

    /// Runs last, however the transaction ended.
    #[must_use]
    pub fn after_completion<E: Any + Send + Sync, Fut: Future<Output = Result<(), BoxError>> + Send + 'static>(
        self,
        listener: impl Fn(Arc<E>, Completion) -> Fut + Send + Sync + 'static,
    ) -> Self {
        self.after(None, listener)
    }

    /// Adds listeners that the caller of `commit` or `rollback` does not wait for. They begin after the others.
    ///
    /// Any that run before the commit are still waited for.
    #[must_use]
    pub fn in_background(mut self, mut listeners: Self) -> Self {
        for (event, before) in listeners.before.drain() {
            self.before.entry(event).or_default().extend(before);
        }
        self.background = Some(Box::new(match self.background.take() {
            Some(earlier) => earlier.in_background(listeners),
            None => listeners,
        }));
        self
    }

    fn after<E: Any + Send + Sync, Fut: Future<Output = Result<(), BoxError>> + Send + 'static>(
        mut self,
        only: Option<Completion>,
        listener: impl Fn(Arc<E>, Completion) -> Fut + Send + Sync + 'static,
    ) -> Self {
        let listener: After = Box::new(move |event, end| {
            only.is_none_or(|only| only == end).then(|| listener(event.downcast().expect("kept by type"), end).boxed())
        });
        self.after[usize::from(only.is_none())]
            .entry(TypeId::of::<E>())
            .or_default()
            .push((type_name::<E>(), listener));
        self
    }

    pub(super) async fn before(&self, event: &AnyEvent, tx: &mut Transaction<DB>) -> Result<(), BoxError> {
        for listener in self.before.get(&(**event).type_id()).into_iter().flatten() {
            listener(event, tx).await?;
        }
        Ok(())
    }

    pub(super) async fn ended(&self, events: &[AnyEvent], end: Completion) {
        for phase in &self.after {
            for event in events {
                for (name, listener) in phase.get(&(**event).type_id()).into_iter().flatten() {
                    let heard = async {
                        match listener(Arc::clone(event), end) {
                            Some(hearing) => hearing.await,
                            None => Ok(()),
                        }
                    };
                    match AssertUnwindSafe(heard).catch_unwind().await {
                        Ok(Ok(())) => {}
                        Ok(Err(error)) => tracing::error!("a listener of {name} failed ({end:?}): {error}"),
                        Err(_) => tracing::error!("a listener of {name} panicked ({end:?})"),
                    }
                }
            }
        }
    }

    pub(super) async fn ended_in_background(&self, events: &[AnyEvent], end: Completion) {
        let mut next = &self.background;
        while let Some(listeners) = next {
            listeners.ended(events, end).await;
            next = &listeners.background;
        }
    }
}
