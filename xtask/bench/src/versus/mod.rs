//! `versus`: Recoup and its peers in turn on one PostgreSQL, as the rows of a Markdown table.

mod rows;

use std::{
    collections::{HashMap, hash_map::Entry},
    time::Instant,
};

use clap::{Args, builder::PossibleValuesParser};
use rows::{ROWS, Row, Side, Source, Target};

use crate::{
    Result, Setup,
    report::{median, spread},
    site::{Servers, Store},
    workloads::{self, Trial},
};

const RUN_PEER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../bench/peers/run.py");

#[derive(Args)]
pub(crate) struct Versus {
    /// Which rows to measure. By default all.
    #[arg(value_name = "ROW", value_parser = row_names())]
    names: Vec<String>,
    #[command(flatten)]
    setup: Setup,
}

/// One turn for each side. Rows that need the same work at the same size share it.
struct Round<'a> {
    servers: &'a Servers,
    /// What failed is not tried again in this round.
    measured: HashMap<(Source, u64), std::result::Result<HashMap<String, f64>, String>>,
}

/// Recoup's figure and the peer's, from one round.
type Pair = (f64, Option<f64>);

pub(crate) fn run(Versus { names, setup }: &Versus) -> Result {
    let servers = Servers::new(setup.postgres.clone(), setup.delay).all_logical();
    let chosen = ROWS.iter().filter(|row| names.is_empty() || names.iter().any(|name| name == row.name));
    let (mut table, mut failures): (Vec<(&Row, Vec<Pair>)>, _) = (chosen.map(|row| (row, Vec::new())).collect(), 0);
    for number in 1..=setup.runs {
        eprintln!("Round {number} of {}", setup.runs);
        let mut round = Round { servers: &servers, measured: HashMap::new() };
        for (row, pairs) in &mut table {
            match round.pair(row, setup.rows.unwrap_or(row.size)) {
                Ok(pair) => {
                    eprintln!("{}", line(row, &[pair]));
                    pairs.push(pair);
                }
                // The other rows are still worth their minutes.
                Err(error) => {
                    eprintln!("error: {}: {error}", row.work);
                    failures += 1;
                }
            }
        }
    }
    println!("| work | Recoup | peer | times as good | target | met |\n|---|---|---|---|---|---|");
    table.iter().filter(|(_, pairs)| !pairs.is_empty()).for_each(|(row, pairs)| println!("{}", line(row, pairs)));
    if failures == 0 { Ok(()) } else { Err(format!("{} failed", recoup::counted(failures, "measurement")).into()) }
}

fn row_names() -> PossibleValuesParser {
    let mut names: Vec<_> = ROWS.iter().map(|row| row.name).collect();
    names.dedup();
    PossibleValuesParser::new(names)
}

impl Round<'_> {
    fn pair(&mut self, row: &Row, size: u64) -> Result<Pair> {
        Ok((self.figure(row.ours, size)?, row.theirs.map(|(_, side)| self.figure(side, size)).transpose()?))
    }

    fn figure(&mut self, (source, name): Side, size: u64) -> Result<f64> {
        let figures = match self.measured.entry((source, size)) {
            Entry::Occupied(earlier) => earlier.into_mut(),
            Entry::Vacant(place) => {
                let began = Instant::now();
                let figures = measure(self.servers, source, size).map_err(|error| format!("{source:?}: {error}"));
                eprintln!("  {source:?} with {size} took {:.0} s", began.elapsed().as_secs_f64());
                place.insert(figures)
            }
        };
        let figure = figures.as_ref().map_err(String::clone)?.get(name);
        Ok(*figure.ok_or_else(|| format!("{source:?} gives no figure `{name}`"))?)
    }
}

/// Each workload, ours or a peer's, fails unless its work was done.
fn measure(servers: &Servers, source: Source, rows: u64) -> Result<HashMap<String, f64>> {
    let ours = |workload, store| {
        let figures = (workloads::named(workload)?.measure)(&Trial { servers, store, rows, minutes: 0.0 })?;
        Ok(figures.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
    };
    match source {
        Source::Postgres(workload) => ours(workload, Store::Postgres),
        Source::Sqlite(workload) => ours(workload, Store::Sqlite),
        Source::Peer(peer, workload) => {
            let site = servers.site(Store::Postgres)?;
            site.settle()?;
            let mut python = std::process::Command::new("python3");
            python.args([RUN_PEER, peer, workload, &rows.to_string()]).env("DATABASE_URL", site.url());
            let output = python.output().map_err(|error| format!("cannot run python3: {error}"))?;
            if !output.status.success() {
                return Err(String::from_utf8_lossy(&output.stderr).into());
            }
            Ok(serde_json::from_slice(&output.stdout)?)
        }
    }
}

/// The machine drifts, so a ratio is taken within each round, and never of the two medians.
fn line(row: &Row, pairs: &[Pair]) -> String {
    let Row { work, unit, target, .. } = row;
    let ours = median(&pairs.iter().map(|pair| pair.0).collect::<Vec<_>>());
    let ratio =
        |ours: f64, theirs: f64| if matches!(target, Target::Faster(_)) { ours / theirs } else { theirs / ours };
    let (theirs, ratios): (Vec<_>, Vec<_>) =
        pairs.iter().filter_map(|&(ours, theirs)| Some((theirs?, ratio(ours, theirs?)))).unzip();
    let (mut peer, mut times) = (String::new(), String::new());
    if let Some((name, _)) = row.theirs {
        let [least, middle, most] = spread(&ratios).map(rounded);
        peer = format!("{name}: {}", rounded(median(&theirs)));
        times = if pairs.len() > 1 { format!("{middle} ({least} to {most})") } else { format!("{middle} (one run)") };
    }
    let (goal, met) = match *target {
        Target::Faster(times) | Target::Shorter(times) => (times.to_string(), median(&ratios) >= times),
        Target::Under(limit) => (format!("under {limit} {unit}"), ours < limit),
    };
    format!("| {work} | {} {unit} | {peer} | {times} | {goal} | {} |", rounded(ours), if met { "yes" } else { "no" })
}

/// Three significant digits.
fn rounded(value: f64) -> String {
    let places = 2 - value.max(0.001).log10().floor() as i32;
    match usize::try_from(places) {
        Ok(places) => format!("{value:.places$}"),
        Err(_) => recoup::grouped(((value * 10_f64.powi(places)).round() * 10_f64.powi(-places)) as u64),
    }
}
