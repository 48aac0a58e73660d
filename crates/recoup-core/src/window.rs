//! Times at which a destination takes nothing, such as a bank's nightly maintenance.

use jiff::{
    Timestamp, ToSpan,
    civil::{Date, Time, Weekday},
    tz::TimeZone,
};

use crate::{Error, Result, unknown_name};

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// A daily stretch of local time. It may pass midnight, and lasts a whole day if it ends when it starts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Window {
    from: Time,
    to: Time,
    zone: TimeZone,
    days: Vec<Weekday>,
}

impl Window {
    /// Every day from `from` to `to`, such as `23:30` and `00:30`, in the IANA time zone `zone`.
    ///
    /// # Errors
    /// If a time or the zone is unknown.
    pub fn new(from: &str, to: &str, zone: &str) -> Result<Self> {
        let time = |text: &str, key| {
            Time::strptime("%H:%M", if text == "24:00" { "00:00" } else { text })
                .or_else(|_| text.parse())
                .map_err(|_| Error::usage(format!("`{text}` is not a time of day; write it like 23:30")).under(key))
        };
        Ok(Self { from: time(from, "from")?, to: time(to, "to")?, zone: time_zone(zone)?, days: Vec::new() })
    }

    /// Only when it starts on one of these days, such as `sat` or `Sunday`.
    ///
    /// # Errors
    /// If a day is unknown.
    pub fn on(mut self, days: &[impl AsRef<str>]) -> Result<Self> {
        for day in days {
            let name = day.as_ref().to_lowercase();
            let mut week = DAYS.iter().zip(Weekday::Monday.cycle_forward());
            let found = week.find(|(known, _)| name.len() >= 3 && known.starts_with(&name));
            self.days.push(found.ok_or_else(|| Error::usage(unknown_name("day", &name, DAYS)).under("days"))?.1);
        }
        Ok(self)
    }

    fn starting_on(&self, day: Date) -> Option<(Timestamp, Timestamp)> {
        if !self.days.is_empty() && !self.days.contains(&day.weekday()) {
            return None;
        }
        let last_day = if self.to <= self.from { day.tomorrow().ok()? } else { day };
        // Where clocks change, the longer reading is the safe one.
        let start = self.zone.to_ambiguous_timestamp(day.to_datetime(self.from)).earlier().ok()?;
        let end = self.zone.to_ambiguous_timestamp(last_day.to_datetime(self.to)).later().ok()?;
        Some((start, end))
    }
}

/// The IANA time zone called `name`.
///
/// # Errors
/// If there is none.
pub fn time_zone(name: &str) -> Result<TimeZone> {
    TimeZone::get(name).map_err(|_| {
        let known = jiff::tz::db().available().map(|zone| zone.as_str().to_owned());
        Error::usage(unknown_name("time zone", name, known)).under("timezone")
    })
}

/// When to look again, if a request that runs from `now` to `end` would touch one of `windows`.
pub fn closed_until(windows: &[Window], now: Timestamp, end: Timestamp) -> Option<Timestamp> {
    let stretches = windows.iter().flat_map(|window| {
        let today = window.zone.to_datetime(now).date();
        (-1..=1).filter_map(move |offset| window.starting_on(today.checked_add(offset.days()).ok()?))
    });
    stretches.filter(|(from, to)| *from <= end && now < *to).map(|(_, to)| to).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(window: &Window, now: &str, expected: Option<&str>) {
        let now: Timestamp = now.parse().unwrap();
        let until = closed_until(std::slice::from_ref(window), now, now + 10.seconds());
        assert_eq!(until, expected.map(|time| time.parse().unwrap()), "{now}");
    }

    #[test]
    fn a_window_passes_midnight_in_its_own_zone() {
        let nightly = Window::new("23:30", "00:30", "Asia/Seoul").unwrap();
        check(&nightly, "2026-03-02T23:29:00+09:00", None);
        check(&nightly, "2026-03-02T23:29:55+09:00", Some("2026-03-03T00:30:00+09:00"));
        check(&nightly, "2026-03-03T00:10:00+09:00", Some("2026-03-03T00:30:00+09:00"));
        check(&nightly, "2026-03-03T00:30:00+09:00", None);
    }

    #[test]
    fn days_select_the_start() {
        let sunday = Window::new("00:00", "24:00", "Europe/London").unwrap().on(&["Sun"]).unwrap();
        check(&sunday, "2026-03-28T12:00:00Z", None);
        check(&sunday, "2026-03-29T12:00:00Z", Some("2026-03-30T00:00:00+01:00"));
    }
}
