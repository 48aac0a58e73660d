//! The time that due dates are compared with: the store's, or a virtual one for tests.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use recoup_core::duration::{after, between};
use tokio::sync::{Notify, watch};

/// What tells an engine the time.
#[derive(Clone)]
pub struct Clock(Arc<Source>);

enum Source {
    /// The store's time at a moment of this process, so that every node agrees.
    Store(Mutex<(Timestamp, Instant)>),
    Virtual(Virtual),
}

struct Virtual {
    time: watch::Sender<Timestamp>,
    /// The times that somebody sleeps until.
    alarms: Mutex<Vec<Timestamp>>,
    polls: Notify,
}

/// Keeps a time among the alarms.
struct Alarm<'a>(&'a Virtual, Timestamp);

impl Clock {
    /// A clock that moves only when [`Clock::advance`] says so. Timeouts and leases still run in real time.
    pub fn starting_at(now: Timestamp) -> Self {
        let time = watch::Sender::new(now);
        Self(Arc::new(Source::Virtual(Virtual { time, alarms: Mutex::default(), polls: Notify::new() })))
    }

    /// Moves a virtual clock on.
    pub fn advance(&self, by: Duration) {
        if let Source::Virtual(Virtual { time, .. }) = &*self.0 {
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
            Source::Virtual(it) => *it.time.borrow(),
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
            (Source::Store(_), None) => tokio::time::sleep(poll).await,
            (Source::Store(_), Some(due)) => match between(self.now(), due).min(poll) {
                Duration::ZERO => {}
                wait => tokio::time::sleep(wait).await,
            },
            (Source::Virtual(it), due) => {
                let (alarm, mut time) = (Alarm::set(it, due.unwrap_or(Timestamp::MAX)), it.time.subscribe());
                tokio::select! {
                    _ = time.wait_for(|now| *now >= alarm.1) => {}
                    () = it.polls.notified() => {}
                    () = tokio::time::sleep(poll) => {}
                }
            }
        }
    }

    /// The earliest time that anybody waits for on a virtual clock.
    pub(crate) fn next_alarm(&self) -> Option<Timestamp> {
        let Source::Virtual(it) = &*self.0 else { return None };
        it.alarms().iter().copied().min().filter(|due| *due < Timestamp::MAX)
    }

    /// Ends every sleep on a virtual clock, as if its poll had come.
    pub(crate) fn poll_now(&self) {
        if let Source::Virtual(it) = &*self.0 {
            it.polls.notify_waiters();
        }
    }
}

impl Virtual {
    fn alarms(&self) -> MutexGuard<'_, Vec<Timestamp>> {
        self.alarms.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<'a> Alarm<'a> {
    fn set(clock: &'a Virtual, due: Timestamp) -> Self {
        clock.alarms().push(due);
        Self(clock, due)
    }
}

impl Drop for Alarm<'_> {
    fn drop(&mut self) {
        let mut alarms = self.0.alarms();
        if let Some(at) = alarms.iter().position(|due| *due == self.1) {
            alarms.swap_remove(at);
        }
    }
}
