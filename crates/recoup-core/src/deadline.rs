//! By when a run should have succeeded. A deadline alerts, and stops nothing.

use std::time::Duration;

use jiff::{Timestamp, civil::Time, tz::TimeZone};

use crate::{course::Run, duration::after};

/// What a run's deadline counts from. It is fixed when the run is queued.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Deadline {
    /// So long after its logical time.
    AfterLogicalTime(Duration),
    /// So long after it was queued.
    AfterQueueing(Duration),
    /// The first time that the pipeline's clock shows this, from its logical time on.
    TimeOfDay(Time),
    /// This instant, for a run that is queued before it.
    At(Timestamp),
    /// The average runtime of the last `runs` successes, and `margin`, after it was queued.
    AfterAverage {
        /// How many successes count. Until there are so many, there is no deadline.
        runs: u32,
        /// What is added to their average.
        margin: Duration,
    },
}

impl Deadline {
    /// How many runtimes [`Deadline::of`] needs.
    pub fn history(self) -> u32 {
        if let Self::AfterAverage { runs, .. } = self { runs } else { 0 }
    }

    /// The deadline of a new run, given the runtimes of the latest successes.
    pub fn of(self, run: &Run, zone: &TimeZone, runtimes: &[Duration]) -> Option<Timestamp> {
        match self {
            Self::AfterLogicalTime(wait) => Some(after(run.logical_time, wait)),
            Self::AfterQueueing(wait) => Some(after(run.started_at, wait)),
            Self::TimeOfDay(time) => [Ok(run.date), run.date.tomorrow()]
                .into_iter()
                .filter_map(|day| zone.to_timestamp(day.ok()?.to_datetime(time)).ok())
                .find(|deadline| *deadline > run.logical_time),
            Self::At(instant) => Some(instant).filter(|instant| *instant > run.started_at),
            Self::AfterAverage { runs, margin } => {
                let total: Duration = runtimes.get(..runs as usize)?.iter().sum();
                Some(after(run.started_at, total.checked_div(runs)?.saturating_add(margin)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::{date, time};

    use super::*;

    #[test]
    fn each_kind_counts_from_its_own_start() {
        let at = |text: &str| format!("2026-03-{text}:00+09:00").parse::<Timestamp>().unwrap();
        let run = Run::new("r", "p", date(2026, 3, 1), (at("01T00:00"), at("01T22:00")), at("01T22:10"));
        let (seoul, hour) = (crate::window::time_zone("Asia/Seoul").unwrap(), Duration::from_secs(3600));
        for (deadline, expected) in [
            (Deadline::AfterLogicalTime(hour), Some("01T23:00")),
            (Deadline::AfterQueueing(hour), Some("01T23:10")),
            (Deadline::TimeOfDay(time(23, 30, 0, 0)), Some("01T23:30")),
            (Deadline::TimeOfDay(time(6, 0, 0, 0)), Some("02T06:00")),
            (Deadline::At(at("05T00:00")), Some("05T00:00")),
            (Deadline::At(at("01T00:00")), None),
            (Deadline::AfterAverage { runs: 2, margin: hour }, Some("02T01:10")),
            (Deadline::AfterAverage { runs: 3, margin: hour }, None),
        ] {
            assert_eq!(deadline.of(&run, &seoul, &[hour, 3 * hour]), expected.map(at), "{deadline:?}");
        }
    }
}
