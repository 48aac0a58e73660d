//! The time that due dates are compared with: the store's, or a virtual one for tests.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use recoup_core::duration::{after, between};
use tokio::sync::watch;

/// What tells an engine the time.
#[derive(Clone)]
pub struct Clock(Arc<Source>);

enum Source {
    /// The store's time at a moment of this process, so that every node agrees.
    Store(Mutex<(Timestamp, Instant)>),
    Virtual(watch::Sender<Timestamp>),
}

impl Clock {
    /// A clock that moves only when [`Clock::advance`] says so. Timeouts and leases still run in real time.
    pub fn starting_at(now: Timestamp) -> Self {
        Self(Arc::new(Source::Virtual(watch::Sender::new(now))))
    }

    /// Moves a virtual clock on.
    pub fn advance(&self, by: Duration) {
        if let Source::Virtual(time) = &*self.0 {
            time.send_modify(|time| *time = after(*time, by));
        }
    }

    /// The time, to the microsecond, which is what the store keeps.
    pub fn now(&self) -> Timestamp {
        let now = match &*self.0 {
            Source::Store(reading) => {
                let (then, at) = *reading.lock().unwrap_or_else(PoisonError::into_inner);
                after(then, at.elapsed())
            }
            Source::Virtual(time) => *time.borrow(),
        };
        Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now)
    }

    pub(crate) fn following(store_time: Timestamp) -> Self {
        Self(Arc::new(Source::Store(Mutex::new((store_time, Instant::now())))))
    }

    /// Catches up with the store, as after the machine slept. It never goes back.
    pub(crate) fn correct(&self, store_time: Timestamp) {
        if let (Source::Store(reading), true) = (&*self.0, store_time > self.now()) {
            *reading.lock().unwrap_or_else(PoisonError::into_inner) = (store_time, Instant::now());
        }
    }

    /// Waits until `due`, if there is one, but for no more than `poll` of real time.
    pub(crate) async fn sleep(&self, due: Option<Timestamp>, poll: Duration) {
        match (&*self.0, due) {
            (_, None) => tokio::time::sleep(poll).await,
            (Source::Store(_), Some(due)) => match between(self.now(), due).min(poll) {
                Duration::ZERO => {}
                wait => tokio::time::sleep(wait).await,
            },
            (Source::Virtual(time), Some(due)) => {
                let mut time = time.subscribe();
                let _ = tokio::time::timeout(poll, async { time.wait_for(|now| *now >= due).await.is_ok() }).await;
            }
        }
    }
}
