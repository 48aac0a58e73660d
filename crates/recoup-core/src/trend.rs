//! Backlog and throughput over time, from samples that are taken only when something has changed.

/// How items, or events, stood at one time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Level {
    /// How many there had ever been.
    pub total: u64,
    /// How many were open.
    pub open: u64,
    /// The highest id that `total` counts.
    pub last_id: i64,
}

/// How things stood at the end of a minute.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Sample {
    /// Minutes since 1970.
    pub minute: i64,
    /// Items.
    pub items: Level,
    /// The outbox's events.
    pub events: Level,
    /// How many of their total went straight from a feed to a destination.
    pub direct_events: u64,
}

/// What happened in one stretch of time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Flow {
    /// The most that were open in any of its minutes.
    pub open: u64,
    /// How many were closed.
    pub closed: u64,
}

/// The flow in each of `count` stretches of `step` minutes from `first` on. `levels` come by minute, oldest first.
pub fn flows(levels: impl IntoIterator<Item = (i64, Level)>, first: i64, step: i64, count: usize) -> Vec<Flow> {
    let (mut levels, mut last) = (levels.into_iter().peekable(), Level::default());
    let closed = |level: Level| level.total.saturating_sub(level.open);
    while let Some((_, level)) = levels.next_if(|(minute, _)| *minute < first) {
        last = level;
    }
    let stretch = |start: i64| {
        let carries_over = levels.peek().is_none_or(|(minute, _)| *minute > start);
        let (before, mut open) = (last, if carries_over { last.open } else { 0 });
        while let Some((_, level)) = levels.next_if(|(minute, _)| *minute < start + step) {
            (last, open) = (level, open.max(level.open));
        }
        Flow { open, closed: closed(last).saturating_sub(closed(before)) }
    };
    (0..).map(|at| first + at * step).take(count).map(stretch).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_lasts_until_the_next_sample() {
        let levels = [(3, 50, 4), (10, 60, 9), (11, 60, 2), (16, 61, 0)];
        let levels = levels.map(|(minute, total, open)| (minute, Level { total, open, last_id: 0 }));
        let found: Vec<_> = flows(levels, 8, 2, 6).iter().map(|flow| (flow.open, flow.closed)).collect();
        assert_eq!(found, [(4, 0), (9, 12), (2, 0), (2, 0), (0, 3), (0, 0)]);
    }
}
