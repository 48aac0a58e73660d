//! When a pipeline's runs are due.

use std::{fmt, iter, str::FromStr};

use croner::parser::{CronParser, Year};
use jiff::{
    SignedDuration, Timestamp, ToSpan,
    civil::{Date, DateTime},
    tz::TimeZone,
};

use crate::{Error, Result, course::Run};

const LONGEST_CRON: usize = 1000;
/// Runs that one call catches up on. The next call goes on from there.
const MOST_CAUGHT_UP: usize = 100;
/// Of a longer outage, only the latest fires are recorded as missed.
const MOST_MISSED: usize = 1000;
const INSTANT: SignedDuration = SignedDuration::from_micros(1);

/// A cron expression: five fields, six with seconds first, or a preset such as `@daily`.
///
/// If it names its hours, each local time fires once, whatever the clocks do: a repeated time at its first occurrence,
/// and a missing time when the gap ends. If it fires in every hour, it goes by elapsed time.
///
/// ```
/// use recoup_core::schedule::Cron;
///
/// let (cron, berlin) = ("30 2 * * *".parse::<Cron>()?, recoup_core::window::time_zone("Europe/Berlin")?);
/// let fire = cron.after(&berlin, "2026-03-29T00:00:00+01:00".parse().unwrap());
/// assert_eq!(fire, "2026-03-29T03:00:00+02:00".parse().ok());
/// # Ok::<(), recoup_core::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Cron {
    source: String,
    pattern: Box<croner::Cron>,
    is_hourly: bool,
}

/// A cron expression, and what becomes of the fires that nobody was there for.
#[derive(Debug, Clone)]
pub struct Schedule {
    /// When it fires, in the pipeline's zone.
    pub cron: Cron,
    /// Whether every fire gets its run, however late. Otherwise only the latest does.
    pub catchup: bool,
    /// No fire comes before this. With `catchup`, a new schedule goes back to it.
    pub start: Option<Timestamp>,
}

/// What [`Schedule::due`] found, oldest first.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Due {
    /// Fires that get a run.
    pub fires: Vec<Timestamp>,
    /// Fires that get none.
    pub missed: Vec<Timestamp>,
}

impl FromStr for Cron {
    type Err = Error;

    fn from_str(source: &str) -> Result<Self> {
        if source.len() > LONGEST_CRON {
            return Err(Error::usage(format!("a cron expression has at most {LONGEST_CRON} characters")));
        }
        let fields = match &*source.trim().to_lowercase() {
            "@quarterly" => "0 0 1 */3 *",
            "@midnight" => "@daily",
            _ => source,
        };
        let pattern = CronParser::builder().year(Year::Disallowed).sloppy_ranges(true).build().parse(fields);
        let pattern = pattern.map_err(|error| {
            Error::usage(format!(
                "`{source}` is not a cron expression, such as `30 2 * * MON-FRI` or `@daily`: {error}"
            ))
        })?;
        let is_hourly = (0..24).all(|hour| pattern.pattern.hour_match(hour).unwrap_or(false));
        let cron = Self { source: source.trim().to_owned(), pattern: Box::new(pattern), is_hourly };
        match cron.after(&TimeZone::UTC, Timestamp::UNIX_EPOCH) {
            Some(_) => Ok(cron),
            None => Err(Error::usage(format!("`{source}` never fires: there is no such date"))),
        }
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)
    }
}

impl Cron {
    /// The first fire later than `time`.
    pub fn after(&self, zone: &TimeZone, time: Timestamp) -> Option<Timestamp> {
        // Between two changes of the clocks, local time and elapsed time agree. So each such stretch is searched alone.
        let mut from = Timestamp::from_second(time.as_second().checked_add(1)?).ok()?;
        loop {
            let offset = zone.to_offset(from);
            let earliest = if self.is_hourly { offset.to_datetime(from) } else { first_unseen(zone, from)? };
            let fire = offset.to_timestamp(self.pattern.find_next_occurrence(&earliest, true).ok()?).ok()?.max(from);
            match zone.following(from).next().map(|change| change.timestamp()) {
                Some(change) if change <= fire => from = change,
                _ => return Some(fire),
            }
        }
    }

    /// The last fire earlier than `time`.
    pub fn before(&self, zone: &TimeZone, time: Timestamp) -> Option<Timestamp> {
        // It is found by `after` alone, so the two cannot disagree at a change of the clocks.
        let is_early_enough = |second| {
            let fire = Timestamp::from_second(second).ok().map(|from| self.after(zone, from));
            fire.map(|fire| fire.is_some_and(|fire| fire < time))
        };
        let (mut late, mut span) = (time.as_second(), 1);
        while !is_early_enough(late - span)? {
            (late, span) = (late - span, span * 2);
        }
        let mut early = late - span;
        while late - early > 1 {
            let middle = early.midpoint(late);
            *(if is_early_enough(middle)? { &mut early } else { &mut late }) = middle;
        }
        self.after(zone, Timestamp::from_second(early).ok()?)
    }

    /// Whether it names one time of day, and so fires at most once a day.
    pub fn is_at_most_daily(&self) -> bool {
        let pattern = &self.pattern.pattern;
        let is_one = |matches: &dyn Fn(u32) -> bool| (0..60).filter(|value| matches(*value)).count() == 1;
        is_one(&|hour| pattern.hour_match(hour).unwrap_or(false))
            && is_one(&|minute| pattern.minute_match(minute).unwrap_or(false))
            && is_one(&|second| pattern.second_match(second).unwrap_or(false))
    }

    /// The fires from `start` on, itself included.
    pub fn from(&self, zone: &TimeZone, start: Timestamp) -> impl Iterator<Item = Timestamp> {
        let first = start.checked_sub(INSTANT).ok().and_then(|time| self.after(zone, time));
        iter::successors(first, move |fire| self.after(zone, *fire))
    }
}

/// The earliest local time that the clocks had not shown or passed before `time`.
fn first_unseen(zone: &TimeZone, time: Timestamp) -> Option<DateTime> {
    let local = zone.to_datetime(time);
    let Some(change) = zone.preceding(time.checked_add(1.second()).ok()?).next() else { return Some(local) };
    let change = change.timestamp();
    let reached = zone.to_offset(change.checked_sub(1.second()).ok()?).to_datetime(change);
    Some(if change == time { reached } else { reached.max(local) })
}

impl Schedule {
    /// A schedule with no catch-up.
    ///
    /// # Errors
    /// If `cron` is malformed or never fires.
    pub fn new(cron: &str) -> Result<Self> {
        Ok(Self { cron: cron.parse()?, catchup: false, start: None })
    }

    /// The time up to which a schedule that is first seen at `now` counts as dealt with.
    pub fn first_seen(&self, now: Timestamp) -> Timestamp {
        self.just_before_start().filter(|_| self.catchup).unwrap_or(now)
    }

    /// The first fire later than `time`.
    pub fn next(&self, zone: &TimeZone, time: Timestamp) -> Option<Timestamp> {
        self.cron.after(zone, self.just_before_start().map_or(time, |start| start.max(time)))
    }

    /// The fires later than `seen`, up to `now`. Without catch-up, none from before `unpaused` gets a run.
    pub fn due(&self, zone: &TimeZone, seen: Timestamp, unpaused: Option<Timestamp>, now: Timestamp) -> Due {
        let Some(first) = self.next(zone, seen).filter(|first| *first <= now) else { return Due::default() };
        let passed = self.cron.from(zone, first).take_while(|fire| *fire <= now);
        if self.catchup {
            return Due { fires: passed.take(MOST_CAUGHT_UP).collect(), missed: Vec::new() };
        }
        let mut missed: Vec<_> = passed.take(MOST_MISSED + 2).collect();
        if missed.len() > MOST_MISSED + 1 {
            let back = iter::successors(now.checked_add(INSTANT).ok(), |fire| self.cron.before(zone, *fire));
            missed = back.skip(1).take(MOST_MISSED + 1).collect();
            missed.reverse();
        }
        let latest = missed.pop_if(|fire| unpaused.is_none_or(|unpaused| *fire >= unpaused));
        Due { fires: Vec::from_iter(latest), missed }
    }

    /// Takes the place of another schedule at `now`. Gives the time up to which it counts as dealt with, and its fires
    /// that are missed.
    ///
    /// `owed` is the other's first fire that nobody dealt with, and `last_run` the latest logical time up to today's end.
    pub fn take_over(
        &self,
        zone: &TimeZone,
        owed: Option<Timestamp>,
        last_run: Option<Timestamp>,
        now: Timestamp,
    ) -> (Timestamp, Vec<Timestamp>) {
        // A daily schedule goes by whole days, so that moving its hour neither repeats a day nor drops one unseen.
        let day = |time| self.cron.is_at_most_daily().then(|| zone.to_datetime(time).date());
        let midnight = |day: Date| zone.to_timestamp(day.into()).ok();
        let done = last_run.and_then(|time| midnight(day(time)?.tomorrow().ok()?)?.checked_sub(INSTANT).ok());
        let done = done.unwrap_or(Timestamp::MIN);
        let owed = owed.map(|fire| day(fire).and_then(midnight).unwrap_or(fire));
        let seen = owed.and_then(|owed| owed.checked_sub(INSTANT).ok()).unwrap_or(now).max(done);
        let missed = Self { catchup: false, ..self.clone() }.due(zone, seen, Some(Timestamp::MAX), now).missed;
        (now.max(done), missed)
    }

    /// Whether `run` was made under another schedule, and so stands for its whole day under this one.
    pub fn inherits(&self, zone: &TimeZone, run: &Run) -> bool {
        self.cron.is_at_most_daily() && self.cron.before(zone, run.logical_time) != Some(run.interval.0)
    }

    fn just_before_start(&self) -> Option<Timestamp> {
        self.start?.checked_sub(INSTANT).ok()
    }
}
