//! Dates and times as people write them.

use std::ops::RangeInclusive;

use jiff::{
    SignedDuration, Timestamp,
    civil::{Date, DateTime, Time},
    fmt::strtime,
    tz::{Offset, TimeZone},
};

use super::{Fault, text};
use crate::DateOrder;

pub(super) const NOT_A_DATE: &str = "is not a date";
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
/// An earlier year is a slip, or digits in another order.
const FIRST_YEAR: u64 = 1900;
/// 1954 to 2119. A number outside is more likely an amount in the wrong column.
const SERIALS: RangeInclusive<u64> = 20_000..=80_000;

/// A date and time on the wall, with its offset if that was written.
pub(super) struct Moment {
    pub civil: DateTime,
    offset: Option<Offset>,
}

/// A date whose meaning may still depend on the order of its parts.
pub(super) struct Written {
    day: Day,
    time: Time,
    offset: Option<Offset>,
}

enum Day {
    Known(Date),
    Parts([Digits; 3]),
}

#[derive(Clone, Copy, Default)]
struct Digits {
    value: u64,
    count: usize,
}

impl Moment {
    pub(super) fn instant(&self, zone: Option<&TimeZone>) -> Result<Timestamp, Fault> {
        match (self.offset, zone) {
            (Some(offset), _) => Ok(offset.to_timestamp(self.civil).map_err(|_| "is out of range")?),
            (None, Some(zone)) => Ok(zone
                .to_ambiguous_timestamp(self.civil)
                .unambiguous()
                .map_err(|_| "is skipped or repeated when the clocks change; write its offset")?),
            (None, None) => Err(Fault::Fatal("has no offset; set the column's `timezone`, such as `UTC`".to_owned())),
        }
    }
}

pub(super) fn by_format(text: &str, format: &str) -> Result<Moment, Fault> {
    let misfit = || Fault::Invalid(format!("does not fit `format: {format}`"));
    let parsed = strtime::parse(format, text).map_err(|_| misfit())?;
    if let Some(instant) = parsed.timestamp() {
        return Ok(Moment { civil: Offset::UTC.to_datetime(instant), offset: Some(Offset::UTC) });
    }
    if parsed.iana_time_zone().is_some() {
        let zoned = parsed.to_zoned_datetime().map_err(|_| misfit())?;
        return Ok(Moment { civil: zoned.datetime(), offset: Some(zoned.offset()) });
    }
    // `%Y` takes `26` for the year 26.
    let civil = parsed.to_datetime().ok().filter(|civil| civil.year() >= FIRST_YEAR as i16).ok_or_else(misfit)?;
    Ok(Moment { civil, offset: parsed.offset() })
}

impl Written {
    pub(super) fn parse(written: &str) -> Option<Self> {
        // The commonest form needs no scanning.
        if let [_, _, _, _, b'-', _, _, b'-', _, _] = written.as_bytes()
            && let Ok(date) = written.parse::<Date>()
            && date.year() >= FIRST_YEAR as i16
        {
            return Some(Self { day: Day::Known(date), time: Time::midnight(), offset: None });
        }
        let text = text::plain(written);
        if let Some(serial) = Self::serial(&text) {
            return Some(serial);
        }
        let mut scan = Scan(&text);
        let (day, compact) = scan.day()?;
        let (time, offset) = match compact {
            Some(time) => (time, scan.offset()?),
            None if scan.0.is_empty() => (Time::midnight(), None),
            None => (scan.time()?, scan.offset()?),
        };
        scan.0.is_empty().then_some(Self { day, time, offset })
    }

    pub(super) fn needs_order(&self) -> bool {
        matches!(self.day, Day::Parts(_))
    }

    pub(super) fn date(&self, order: DateOrder) -> Option<Date> {
        match (&self.day, order) {
            (Day::Known(date), _) => Some(*date),
            (&Day::Parts([day, month, year]), DateOrder::DayFirst)
            | (&Day::Parts([month, day, year]), DateOrder::MonthFirst)
            | (&Day::Parts([year, month, day]), DateOrder::YearFirst) => date(year, month, day),
        }
    }

    pub(super) fn on(&self, date: Date) -> Moment {
        Moment { civil: date.to_datetime(self.time), offset: self.offset }
    }

    /// A spreadsheet's count of days, whose fraction is the time to the nearest second.
    fn serial(text: &str) -> Option<Self> {
        let mut scan = Scan(text);
        let days = scan.digits().filter(|days| days.count == 5 && SERIALS.contains(&days.value))?;
        let billionths = if scan.eat(".") || scan.eat(",") { scan.billionths()? } else { 0 };
        let seconds = days.value * 86_400 + (billionths * 86_400 + 500_000_000) / 1_000_000_000;
        let civil =
            DateTime::constant(1899, 12, 30, 0, 0, 0, 0).checked_add(SignedDuration::from_secs(seconds as i64)).ok()?;
        scan.0.is_empty().then_some(Self { day: Day::Known(civil.date()), time: civil.time(), offset: None })
    }
}

fn date(year: Digits, month: Digits, day: Digits) -> Option<Date> {
    let year = match (year.count, year.value) {
        (2, year @ ..69) => 2000 + year,
        (2, year) => 1900 + year,
        (4, year @ FIRST_YEAR..) => year,
        _ => return None,
    };
    if month.count > 2 || day.count > 2 {
        return None;
    }
    Date::new(year as i16, month.value as i8, day.value as i8).ok()
}

fn clock([hour, minute, second]: [u64; 3], billionths: u64) -> Option<Time> {
    Time::new(hour.try_into().ok()?, minute.try_into().ok()?, second.try_into().ok()?, billionths as i32).ok()
}

/// The place in `names` of the one that `word` spells or shortens.
fn named(word: &str, names: &[&str]) -> Option<usize> {
    names.iter().position(|name| {
        word.len() >= 3 && name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
    })
}

impl Digits {
    /// Cuts the digits into three numbers of these lengths.
    fn cut(self, counts: [usize; 3]) -> [Self; 3] {
        let mut left = self.count;
        counts.map(|count| {
            left -= count;
            Self { value: self.value / 10_u64.pow(left as u32) % 10_u64.pow(count as u32), count }
        })
    }
}

/// The text that is left to read.
struct Scan<'a>(&'a str);

impl<'a> Scan<'a> {
    /// Reads the date, and the time too if it is in the same run of digits.
    fn day(&mut self) -> Option<(Day, Option<Time>)> {
        let (mut parts, mut count) = ([Digits::default(); 3], 0);
        let (mut month_at, mut year_marked) = (None, false);
        while count < 3 {
            self.skip_weekday();
            if let Some(digits) = self.digits() {
                if count == 0 && digits.count > 4 {
                    return self.compact(digits);
                }
                parts[count] = digits;
                if self.0.starts_with(|c: char| c.is_alphabetic()) {
                    year_marked |= count == 0 && self.eat_any(&["년", "年"]);
                    self.eat_any(&["월", "月", "일", "日", "st", "nd", "rd", "th"]);
                }
            } else if month_at.replace(count).is_none() {
                parts[count] = Digits { value: named(self.word(), &MONTHS)? as u64 + 1, count: 2 };
            } else {
                return None;
            }
            count += 1;
            self.0 =
                self.0.trim_start_matches(if count < 3 { &[' ', ',', '.', '/', '-'][..] } else { &[' ', ',', '.'] });
        }
        self.skip_weekday();
        let [first, second, third] = parts;
        let known = match month_at {
            None | Some(1) if year_marked || first.count == 4 => date(first, second, third),
            None => return Some((Day::Parts(parts), None)),
            Some(0) => date(third, first, second),
            Some(1) => date(third, second, first),
            Some(_) => None,
        };
        Some((Day::Known(known?), None))
    }

    /// `260403`, `20260403`, `03042026` or `20260403153000`.
    fn compact(&mut self, digits: Digits) -> Option<(Day, Option<Time>)> {
        let year_first = |[year, month, day]: [Digits; 3]| date(year, month, day);
        self.0 = self.0.trim_start();
        match digits.count {
            6 => Some((Day::Parts(digits.cut([2, 2, 2])), None)),
            8 => Some((year_first(digits.cut([4, 2, 2])).map_or(Day::Parts(digits.cut([2, 2, 4])), Day::Known), None)),
            14 => {
                let [day, time, _] = digits.cut([8, 6, 0]);
                let time = clock(time.cut([2, 2, 2]).map(|part| part.value), 0)?;
                Some((Day::Known(year_first(day.cut([4, 2, 2]))?), Some(time)))
            }
            _ => None,
        }
    }

    fn skip_weekday(&mut self) {
        if self.0.is_empty() || self.0.starts_with(|c: char| c.is_ascii_digit()) {
            return;
        }
        let mut ahead = Scan(self.0);
        let bracketed = ahead.eat("(");
        let word = ahead.word();
        let one_letter = word.trim_end_matches("요일").trim_end_matches("曜日");
        let is_weekday = named(word, &WEEKDAYS).is_some()
            || one_letter.len() == 3 && "월화수목금토일月火水木金土日".contains(one_letter);
        if is_weekday && (!bracketed || ahead.eat(")")) {
            self.0 = ahead.0.trim_start_matches([' ', ',', '.']);
        }
    }

    fn time(&mut self) -> Option<Time> {
        self.eat("T");
        let mut afternoon = self.half_of_day();
        let hour = self.digits()?;
        let [mut hour, minute, second] = if hour.count == 6 {
            hour.cut([2, 2, 2]).map(|part| part.value)
        } else if self.eat("시") {
            let mut part = |unit| {
                self.0 = self.0.trim_start();
                self.digits().map_or(Some(0), |digits| self.eat(unit).then_some(digits.value))
            };
            [hour.value, part("분")?, part("초")?]
        } else {
            let minute = self.eat(":").then(|| self.digits())??;
            [hour.value, minute.value, if self.eat(":") { self.digits()?.value } else { 0 }]
        };
        let billionths = if self.eat_any(&[".", ","]) { self.billionths()? } else { 0 };
        afternoon = afternoon.or_else(|| self.half_of_day());
        if let Some(afternoon) = afternoon {
            hour = (1..=12).contains(&hour).then_some(hour % 12 + if afternoon { 12 } else { 0 })?;
        }
        clock([hour, minute, second], billionths)
    }

    fn half_of_day(&mut self) -> Option<bool> {
        self.0 = self.0.trim_start();
        let afternoon =
            if self.eat_any(&["pm", "오후"]) { Some(true) } else { self.eat_any(&["am", "오전"]).then_some(false) };
        self.0 = self.0.trim_start();
        afternoon
    }

    /// `Some(None)` if there is no offset, and `None` if there is a bad one.
    fn offset(&mut self) -> Option<Option<Offset>> {
        self.0 = self.0.trim_start();
        if self.eat("KST") {
            return Some(Some(Offset::constant(9)));
        }
        let utc = self.eat_any(&["Z", "UTC", "GMT"]);
        let sign = if self.eat("-") { -1 } else { i32::from(self.eat("+")) };
        if sign == 0 {
            return Some(utc.then_some(Offset::UTC));
        }
        let (hours, minutes) = match self.digits()? {
            Digits { value, count: 4 } => (value / 100, value % 100),
            Digits { value, count: ..=2 } => (value, if self.eat(":") { self.digits()?.value } else { 0 }),
            _ => return None,
        };
        let seconds = (hours <= 18 && minutes < 60).then(|| (hours * 60 + minutes) as i32 * 60)?;
        Offset::from_seconds(sign * seconds).ok().map(Some)
    }

    fn digits(&mut self) -> Option<Digits> {
        let run = self.run_of_digits().filter(|run| run.len() <= 14)?;
        Some(Digits { value: run.parse().ok()?, count: run.len() })
    }

    /// The digits of a fraction.
    fn billionths(&mut self) -> Option<u64> {
        let run = self.run_of_digits()?;
        Some(run.bytes().chain([b'0'; 9]).take(9).fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0')))
    }

    fn run_of_digits(&mut self) -> Option<&'a str> {
        let (run, rest) = self.0.split_at(self.0.bytes().take_while(u8::is_ascii_digit).count());
        self.0 = rest;
        (!run.is_empty()).then_some(run)
    }

    fn word(&mut self) -> &'a str {
        let (word, rest) = self.0.split_at(self.0.find(|c: char| !c.is_alphabetic()).unwrap_or(self.0.len()));
        self.0 = rest;
        word
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.0.split_at_checked(text.len()).filter(|(start, _)| start.eq_ignore_ascii_case(text));
        found.inspect(|(_, rest)| self.0 = rest).is_some()
    }

    fn eat_any(&mut self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.eat(text))
    }
}
