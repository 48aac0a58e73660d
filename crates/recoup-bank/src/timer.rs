//! Waits that are exact to a fraction of a millisecond.
//!
//! Tokio's timers fire about a millisecond late, which is 5% of a benchmark's 20 ms latency. A sleeping thread does not.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{io, thread};

use tokio::sync::oneshot;

type Alarm = (Instant, oneshot::Sender<()>);

/// Its thread ends when the last clone is dropped.
#[derive(Debug, Clone)]
pub(crate) struct Timer(mpsc::Sender<Alarm>);

impl Timer {
    pub(crate) fn start() -> io::Result<Self> {
        let (alarms, incoming) = mpsc::channel();
        thread::Builder::new().name("bank-timer".to_owned()).spawn(move || ring(&incoming))?;
        Ok(Self(alarms))
    }

    /// Returns once `wait` has passed since `start`.
    pub(crate) async fn wait(&self, start: Instant, wait: Duration) {
        let Some(due) = start.checked_add(wait) else { return std::future::pending().await };
        let (bell, rung) = oneshot::channel();
        if due > Instant::now() && self.0.send((due, bell)).is_ok() {
            let _ = rung.await;
        }
    }
}

fn ring(incoming: &mpsc::Receiver<Alarm>) {
    let mut alarms = BTreeMap::<Instant, Vec<oneshot::Sender<()>>>::new();
    loop {
        let now = Instant::now();
        while let Some(alarm) = alarms.first_entry().filter(|alarm| *alarm.key() <= now) {
            for bell in alarm.remove() {
                // The client may have gone.
                let _ = bell.send(());
            }
        }
        let quiet = alarms.keys().next().map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
        match incoming.recv_timeout(quiet) {
            Ok((due, bell)) => alarms.entry(due).or_default().push(bell),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
