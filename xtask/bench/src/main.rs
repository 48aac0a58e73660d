//! `cargo xtask bench`: times the built binary with full durability, and checks that the work was done.

mod bulk;
mod cdc;
mod console;
mod delay;
mod history;
mod items;
mod kafka;
mod load;
mod mariadb;
mod outbox;
mod payments;
mod report;
mod serve;
mod servers;
mod settlement;
mod shapes;
mod site;
mod tasks;
mod versus;
mod workloads;

use std::{process::ExitCode, time::Duration};

use clap::{
    Args, Parser, Subcommand, ValueEnum,
    builder::{PossibleValue, PossibleValuesParser},
};
use site::{Servers, Store};
use workloads::Trial;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench", args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
struct Options {
    #[command(subcommand)]
    mode: Option<Mode>,
    /// What to time. By default everything.
    #[arg(value_parser = workload_names())]
    workloads: Vec<String>,
    /// One store alone.
    #[arg(long)]
    store: Option<Store>,
    #[command(flatten)]
    setup: Setup,
}

#[derive(Subcommand)]
enum Mode {
    /// Runs Recoup and its peers in turn, and prints each ratio against its target.
    Versus(versus::Versus),
}

#[derive(Args)]
struct Setup {
    /// A PostgreSQL server to create and drop databases on, in place of a throwaway one.
    #[arg(long, value_name = "URL")]
    postgres: Option<String>,
    /// Adds so much to each round trip to PostgreSQL, such as 1ms.
    #[arg(long, value_name = "DURATION", value_parser = recoup::duration::parse)]
    delay: Option<Duration>,
    /// Rows of input, in place of each workload's own number.
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    rows: Option<u64>,
    /// For how long `held` keeps its transaction open.
    #[arg(long, default_value_t = 5.0)]
    minutes: f64,
    /// How often to repeat each measurement.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
}

fn main() -> ExitCode {
    if let Err(error) = run(&Options::parse()) {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(Options { mode, workloads: names, store: only, setup }: &Options) -> Result {
    if let Some(Mode::Versus(options)) = mode {
        return versus::run(options);
    }
    let servers = Servers::new(setup.postgres.clone(), setup.delay);
    let chosen = names.iter().map(|name| workloads::named(name)).collect::<Result<Vec<_>>>()?;
    for workload in if chosen.is_empty() { workloads::ALL.iter().collect() } else { chosen } {
        for &store in Store::value_variants().iter().filter(|store| only.is_none_or(|only| only == **store)) {
            let trial =
                Trial { servers: &servers, store, rows: setup.rows.unwrap_or(workload.rows), minutes: setup.minutes };
            let runs = (0..setup.runs).map(|_| (workload.measure)(&trial)).collect::<Result<Vec<_>>>()?;
            report::print(&format!("{} on {store:?}", workload.name), &runs);
        }
    }
    Ok(())
}

fn workload_names() -> PossibleValuesParser {
    let help = |it: &workloads::Workload| format!("{} {}", recoup::grouped(it.rows), it.about);
    PossibleValuesParser::new(workloads::ALL.iter().map(|it| PossibleValue::new(it.name).help(help(it))))
}

fn ensure_equal<T: PartialEq + std::fmt::Debug>(what: &str, found: T, expected: T) -> Result {
    if found == expected { Ok(()) } else { Err(format!("{what}: found {found:?}, expected {expected:?}").into()) }
}
