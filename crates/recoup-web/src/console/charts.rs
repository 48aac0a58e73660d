//! Backlog and throughput, as columns over time.

use askama::{Template, filters::HtmlSafe};
use axum::extract::State;
use jiff::Timestamp;
use recoup::{Engine, browse::Flow, grouped};

use super::{Frame, Result, frame::ZONE, look, page, parts::Tabs};
use crate::{App, Problem};

/// A time to look back over.
pub(super) struct Range {
    name: &'static str,
    label: &'static str,
    /// Of one column.
    minutes: u16,
    columns: u16,
}

pub(super) const DAY: Range = Range { name: "", label: "24 hours", minutes: 30, columns: 48 };
const RANGES: [Range; 3] = [
    Range { name: "hour", label: "60 minutes", minutes: 1, columns: 60 },
    DAY,
    Range { name: "week", label: "7 days", minutes: 180, columns: 56 },
];

#[derive(Template)]
#[template(path = "charts.html")]
struct Charts {
    frame: Frame,
    ranges: Tabs,
    charts: [Chart; 4],
}

#[derive(Template)]
#[template(path = "parts/chart.html")]
pub(super) struct Chart {
    title: String,
    /// What a glance should take from it.
    summary: String,
    is_backlog: bool,
    /// The value at the top. It is even, so that the middle is whole too.
    top: u64,
    columns: Vec<Column>,
    /// At the left, middle and right.
    times: Vec<String>,
}

/// In percent of the chart.
struct Column {
    left: f32,
    width: f32,
    height: f32,
    hint: String,
}

impl HtmlSafe for Chart {}

pub(super) async fn show(State(app): State<App>, frame: Frame) -> Result {
    let range = RANGES.iter().find(|range| range.name == frame.query.text("range"));
    let range = range.ok_or_else(|| Problem::bad_request("`range` is `hour`, `week`, or left out for a day"))?;
    let ranges = frame.tabs("range", &RANGES.map(|range| (range.name, range.label)));
    page(&Charts { charts: Chart::all(&app.engine(), range).await?, ranges, frame: frame.live(15) })
}

impl Chart {
    /// Backlog and throughput of items, and then of events.
    pub(super) async fn all(engine: &Engine, range: &Range) -> Result<[Self; 4]> {
        let trend = engine.trend(range.minutes, range.columns).await?;
        let chart = |noun, flows: &[Flow], is_backlog| Self::new(noun, flows, is_backlog, &trend.starts, range);
        let (items, events) = (&trend.items, &trend.events);
        Ok([
            chart("Item", items, true),
            chart("Item", items, false),
            chart("Event", events, true),
            chart("Event", events, false),
        ])
    }

    fn new(noun: &str, flows: &[Flow], is_backlog: bool, starts: &[Timestamp], range: &Range) -> Self {
        let values: Vec<u64> = flows.iter().map(|flow| if is_backlog { flow.open } else { flow.closed }).collect();
        let most = values.iter().copied().max().unwrap_or_default();
        let (kind, state, summary) = match is_backlog {
            true if most == 0 => ("backlog", "open", "none open".to_owned()),
            true => ("backlog", "open", format!("at most {} open", grouped(most))),
            false => ("throughput", "closed", format!("{} closed", grouped(values.iter().sum::<u64>()))),
        };
        let when = |time: &Timestamp| time.to_zoned_datetime(ZONE.clone()).strftime("%a %H:%M %Z").to_string();
        let (top, width) = (round_up(most), 100.0 / values.len() as f32);
        let column = |(at, (value, start)): (usize, (&u64, &Timestamp))| Column {
            left: at as f32 * width,
            width,
            // One among a million must still show.
            height: if *value == 0 { 0.0 } else { (*value as f32 * 100.0 / top as f32).max(1.5) },
            hint: format!("{} {state}, from {}", grouped(*value), when(start)),
        };
        Self {
            title: format!("{noun} {kind}"),
            summary: format!("{summary} in {}", range.label),
            is_backlog,
            top,
            columns: values.iter().zip(starts).enumerate().map(column).collect(),
            times: starts.iter().step_by(starts.len() / 2).map(when).chain(["now".to_owned()]).collect(),
        }
    }
}

/// The least round, even number that is no smaller.
fn round_up(value: u64) -> u64 {
    let unit = 10_u64.pow(value.max(1).ilog10());
    let mut round = [1, 2, 4, 6, 8, 10].into_iter().map(|digit| unit.saturating_mul(digit));
    round.find(|top| *top >= value.max(2)).unwrap_or(value)
}
