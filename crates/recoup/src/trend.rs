//! Backlog and throughput over time. The dispatcher takes the samples.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use recoup_core::trend::{Flow, Sample, flows};
use recoup_store::transact;

use crate::{
    Engine, Error, Result,
    engine::{Shared, read},
};

const BETWEEN_SAMPLES: Duration = Duration::from_secs(15);
/// A sample is not worth holding up a stop for longer.
const PATIENCE: Duration = Duration::from_secs(2);
const MINUTES_KEPT: i64 = 8 * 24 * 60;

/// Backlog and throughput in equal stretches of time, the last of which holds the present.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trend {
    /// When each stretch begins.
    pub starts: Vec<Timestamp>,
    /// Items, for each stretch.
    pub items: Vec<Flow>,
    /// The outbox's events, for each stretch.
    pub events: Vec<Flow>,
}

impl Engine {
    /// The last `count` stretches of `minutes` each. Samples are kept for eight days.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn trend(&self, minutes: u16, count: u16) -> Result<Trend> {
        let (step, now) = (i64::from(minutes.max(1)), self.0.minute());
        let first = (now / step + 1 - i64::from(count)) * step;
        let samples = read!(self.0, |tx| tx.samples(first..now + 1).await)?;
        let start = |at: u16| Timestamp::from_second((first + i64::from(at) * step) * 60).map_err(Error::usage);
        Ok(Trend {
            starts: (0..count).map(start).collect::<Result<_>>()?,
            items: flows(samples.iter().map(|sample| (sample.minute, sample.items)), first, step, count.into()),
            events: flows(samples.iter().map(|sample| (sample.minute, sample.events)), first, step, count.into()),
        })
    }

    /// The present, by the store's clock.
    pub fn now(&self) -> Timestamp {
        self.0.clock.now()
    }
}

impl Shared {
    pub(crate) async fn sample_until_stopped(self: Arc<Self>) {
        let mut stopping = self.stopping.subscribe();
        while tokio::time::timeout(BETWEEN_SAMPLES, stopping.wait_for(|stopping| *stopping)).await.is_err() {
            self.sample().await;
        }
    }

    /// Records how things stand, if that has changed. What a failed sample misses, the next one counts.
    pub(crate) async fn sample(&self) {
        let record = async {
            let minute = self.minute();
            let (last, sample) = read!(self, |tx| {
                let last = tx.samples(minute + 1..minute + 1).await?.pop().unwrap_or_default();
                Ok((last, tx.take_sample(minute, &last).await?))
            })?;
            if sample == (Sample { minute, ..last }) {
                return Ok(());
            }
            transact!(self.store.repeatable(), |tx| tx.save_sample(&sample, minute - MINUTES_KEPT).await)
        };
        if let Ok(Err(error)) = tokio::time::timeout(PATIENCE, record).await {
            tracing::debug!("sample: {error}");
        }
    }

    fn minute(&self) -> i64 {
        self.clock.now().as_second() / 60
    }
}
