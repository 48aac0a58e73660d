//! Fire times. Each line of `schedules.jsonl` has the first six that Apache Airflow 3.3.2 gives, or none if it refuses.

use jiff::{SignedDuration, Timestamp, ToSpan, civil::date, tz::TimeZone};
use recoup_core::{
    schedule::{Cron, Due, Schedule},
    window::time_zone,
};
use serde::Deserialize;

/// Extensions that Airflow reads, and that are refused here.
const REFUSED: [&str; 4] = ["0 0 * * * 30", "0 18 * * L5", "0 0 * * FRI-MON", "0 20-4/3 * * *"];

#[derive(Deserialize)]
struct Case {
    id: String,
    cron: String,
    timezone: String,
    start: Timestamp,
    fires: Option<Vec<Timestamp>>,
}

fn at(text: &str) -> Timestamp {
    text.parse().unwrap()
}

#[test]
fn fires_are_airflows_except_where_clocks_change() {
    let (mut same, mut moved, mut wrong) = (0, 0, Vec::new());
    for line in include_str!("schedules.jsonl").lines() {
        let case: Case = serde_json::from_str(line).unwrap();
        let (zone, cron) = (time_zone(&case.timezone).unwrap(), case.cron.parse::<Cron>());
        let (cron, theirs) = match (cron, case.fires) {
            (Ok(cron), Some(fires)) if !REFUSED.contains(&&*case.cron) => (cron, fires),
            (Err(_), None) => continue,
            (Err(_), Some(_)) if REFUSED.contains(&&*case.cron) => continue,
            (Ok(_), None) if case.cron == "0 0 * * 5L" => continue,
            (cron, _) => {
                wrong.push(format!("{} {}: {:?}", case.id, case.cron, cron.map(drop)));
                continue;
            }
        };
        let ours: Vec<_> = cron.from(&zone, case.start).take(6).collect();
        for pair in ours.windows(2) {
            assert_eq!(cron.before(&zone, pair[1]), Some(pair[0]), "{}", case.id);
        }
        let is_near_change = |fire: &Timestamp| {
            let change = zone.following(fire.checked_sub(2.hours()).unwrap()).next();
            change.is_some_and(|change| change.timestamp().duration_since(*fire) <= SignedDuration::from_hours(2))
        };
        let end = ours[5].min(theirs[5]);
        let ordinary =
            |fires: &[Timestamp]| Vec::from_iter(fires.iter().copied().filter(|it| *it <= end && !is_near_change(it)));
        if ordinary(&ours) != ordinary(&theirs) {
            wrong.push(format!("{} {}: {ours:?}, not {theirs:?}", case.id, case.cron));
        }
        *(if ours == theirs { &mut same } else { &mut moved }) += 1;
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert_eq!((same, moved), (149, 39));
}

#[test]
fn a_daily_schedule_fires_once_on_every_day_of_a_year() {
    for name in ["Europe/Berlin", "America/New_York", "America/Sao_Paulo", "Australia/Lord_Howe"] {
        let zone = time_zone(name).unwrap();
        let start = zone.to_timestamp(date(2018, 1, 1).into()).unwrap();
        for (hour, minute) in [0, 1, 2, 3, 23].into_iter().flat_map(|hour| [0, 15, 30, 45].map(|minute| (hour, minute)))
        {
            let cron: Cron = format!("{minute} {hour} * * *").parse().unwrap();
            let days = cron.from(&zone, start).map(|fire| zone.to_datetime(fire).date());
            assert!(days.take(365).eq(date(2018, 1, 1).series(1.day()).take(365)), "{cron} in {name}");
        }
    }
}

#[test]
fn at_a_change_of_the_clocks() {
    let berlin = time_zone("Europe/Berlin").unwrap();
    for (cron, from, fires) in [
        ("30 2 * * *", "03-29T00:00+01", ["03-29T03:00+02", "03-30T02:30+02", "03-31T02:30+02"]),
        ("0,30 2,3 * * *", "03-29T00:00+01", ["03-29T03:00+02", "03-29T03:30+02", "03-30T02:00+02"]),
        ("30 2 * * *", "10-25T00:00+02", ["10-25T02:30+02", "10-26T02:30+01", "10-27T02:30+01"]),
        ("30 2 * * *", "10-25T02:10+01", ["10-26T02:30+01", "10-27T02:30+01", "10-28T02:30+01"]),
        ("30 * * * *", "10-25T02:00+02", ["10-25T02:30+02", "10-25T02:30+01", "10-25T03:30+01"]),
        ("30 * * * *", "03-29T01:00+01", ["03-29T01:30+01", "03-29T03:30+02", "03-29T04:30+02"]),
    ] {
        let (cron, time) = (cron.parse::<Cron>().unwrap(), |text| at(&format!("2026-{text}")));
        assert_eq!(Vec::from_iter(cron.from(&berlin, time(from)).take(3)), fires.map(time), "{cron} from {from}");
    }
}

#[test]
fn an_outage_runs_the_latest_fire_or_with_catchup_all() {
    let day = |day: u8| at(&format!("2026-03-0{day}T00:00Z"));
    let (mut daily, now, utc) = (Schedule::new("@daily").unwrap(), at("2026-03-04T09:00Z"), TimeZone::UTC);
    assert_eq!(daily.due(&utc, day(4), None, now), Due::default());
    assert_eq!(daily.due(&utc, day(1), None, now), Due { fires: vec![day(4)], missed: vec![day(2), day(3)] });
    assert_eq!(daily.due(&utc, day(2), Some(now), now), Due { fires: vec![], missed: vec![day(3), day(4)] });
    (daily.catchup, daily.start) = (true, Some(day(3)));
    assert_eq!(daily.due(&utc, daily.first_seen(now), Some(now), now).fires, [day(3), day(4)]);

    let Due { fires, missed } = Schedule::new("* * * * * *").unwrap().due(&utc, Timestamp::UNIX_EPOCH, None, now);
    assert_eq!((fires, missed.len(), missed[999]), (vec![now], 1000, at("2026-03-04T08:59:59Z")));
}

#[test]
fn a_changed_schedule_repeats_no_day_and_drops_none_unseen() {
    let march = |day, hour| TimeZone::UTC.to_timestamp(date(2026, 3, day).at(hour, 0, 0, 0)).unwrap();
    // The old schedule last ran on the 10th at 09:00.
    let change = |cron, owed, now| {
        let schedule = Schedule::new(cron).unwrap();
        let (seen, missed) = schedule.take_over(&TimeZone::UTC, Some(owed), Some(march(10, 9)), now);
        (schedule.next(&TimeZone::UTC, seen).unwrap(), missed)
    };
    let daily = march(11, 9);
    assert_eq!(change("0 17 * * *", daily, march(10, 12)), (march(11, 17), vec![]));
    assert_eq!(change("0 17,18 * * *", daily, march(10, 12)), (march(10, 17), vec![]));
    assert_eq!(change("0 7 * * *", daily, march(11, 8)), (march(12, 7), vec![march(11, 7)]));
    assert_eq!(change("0 17 * * *", daily, march(13, 8)), (march(13, 17), vec![march(11, 17), march(12, 17)]));
    assert_eq!(change("0 * * * *", daily, march(11, 10)), (march(11, 11), vec![march(11, 9), march(11, 10)]));
    assert_eq!(change("0 7 * * *", march(17, 9), march(13, 8)), (march(14, 7), vec![]), "a weekly one owed nothing");
}
