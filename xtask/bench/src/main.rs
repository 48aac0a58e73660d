//! `cargo xtask bench`: times the built binary with full durability, and checks that the work was done.

mod cdc;
mod console;
mod items;
mod load;
mod mariadb;
mod outbox;
mod payments;
mod report;
mod settlement;
mod site;
mod tasks;

use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use site::{Servers, Store};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// What to time. By default everything.
    workloads: Vec<Workload>,
    /// One store alone.
    #[arg(long)]
    store: Option<Store>,
    /// A PostgreSQL server to create databases on, in place of a throwaway one. They are left there.
    #[arg(long, value_name = "URL")]
    postgres: Option<String>,
    /// Rows of input, in place of each workload's own number.
    #[arg(long)]
    rows: Option<u64>,
    /// How often to repeat each measurement.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
}

#[derive(Clone, Copy, ValueEnum)]
enum Workload {
    /// The example settlement: 1,000,000 invoices, 20,000 suppliers.
    Settlement,
    /// 30,000 payments to a bank with 20 ms of latency, 64 at once.
    Payments,
    /// The same, each booked by a hook and announced by an event.
    BookedPayments,
    /// 1,000,000 rows into a table, beside the database's own bulk load.
    Load,
    /// The same with every 100th row a duplicate.
    LoadDuplicates,
    /// The rows of `load` into MariaDB, beside bare inserts of 1,000 rows each.
    LoadMariadb,
    /// 200,000 items to a Rust handler that only counts.
    Items,
    /// One node and then three, to a slow bank with a limit for each node.
    Nodes,
    /// Durable tasks that do nothing, in a line of 100 and of 10,000.
    Chain,
    /// 100 commands, in a line and side by side.
    Commands,
    /// 1,000,000 events of 200 bytes over 1,000 keys, to a Rust handler that checks their order.
    Relay,
    /// The same through the binary, to a file.
    RelayFile,
    /// 200,000 events of other keys, with and without 1,000,000 behind a critical one.
    BlockedKey,
    /// Counting and searching among 1,000,000 sent events and 1,000,000 stuck ones.
    EventLists,
    /// From a commit to a Rust handler, for 1,000 events.
    EventLatency,
    /// Idle `serve`, and then milliseconds for each page and list, over 1,000,000 items and events and 100,000 runs.
    Console,
    /// 1,000,000 events of 200 bytes over 1,000 keys, 100 a transaction, by change data capture to a Rust handler.
    Cdc,
    /// The same with `direct: true`.
    CdcDirect,
    /// From another program's commit to a Rust handler by change data capture, for 1,000 events.
    CdcLatency,
}

fn main() -> ExitCode {
    if let Err(error) = run(&Options::parse()) {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(options: &Options) -> Result {
    let servers = Servers::new(options.postgres.clone());
    let workloads = if options.workloads.is_empty() { Workload::value_variants() } else { &options.workloads };
    let rows = |default| options.rows.unwrap_or(default);
    for workload in workloads {
        for store in Store::value_variants().iter().filter(|store| options.store.is_none_or(|only| only == **store)) {
            let measure = |_| {
                let site = || servers.site(*store);
                match workload {
                    Workload::Settlement => settlement::measure(&site()?, rows(1_000_000)),
                    Workload::Payments => payments::measure(&site()?, rows(30_000), false),
                    Workload::BookedPayments => payments::measure(&site()?, rows(30_000), true),
                    Workload::Items => items::drain(&site()?, &site()?, rows(200_000)),
                    Workload::Nodes => items::nodes(&site()?, &site()?, rows(4800)),
                    Workload::Chain => tasks::chain(&site()?, rows(10_000)),
                    Workload::Commands => tasks::commands(&site()?, rows(100)),
                    Workload::Relay => outbox::to_handler(&site()?, rows(1_000_000)),
                    Workload::RelayFile => outbox::to_file(&site()?, rows(1_000_000)),
                    Workload::BlockedKey => outbox::blocked_key(&site()?, &site()?, rows(1_000_000)),
                    Workload::EventLists => outbox::lists(&site()?, rows(1_000_000)),
                    Workload::EventLatency => outbox::latency(&site()?, rows(1000)),
                    Workload::Console => console::measure(&site()?, rows(1_000_000)),
                    Workload::Cdc => cdc::rate(&site()?, servers.logical_site()?, rows(1_000_000), false),
                    Workload::CdcDirect => cdc::rate(&site()?, servers.logical_site()?, rows(1_000_000), true),
                    Workload::CdcLatency => cdc::latency(&site()?, servers.logical_site()?, rows(1000)),
                    Workload::Load => load::beside_bare(&site()?, &site()?, rows(1_000_000)),
                    Workload::LoadMariadb => mariadb::beside_bare(&site()?, rows(1_000_000)),
                    Workload::LoadDuplicates => load::with_duplicates(&site()?, rows(1_000_000)),
                }
            };
            let runs = (0..options.runs).map(measure).collect::<Result<Vec<_>>>()?;
            report::print(&format!("{} on {}", name(workload), name(store)), &runs);
        }
    }
    Ok(())
}

fn name(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

fn ensure_equal<T: PartialEq + std::fmt::Debug>(what: &str, found: T, expected: T) -> Result {
    if found == expected { Ok(()) } else { Err(format!("{what}: found {found:?}, expected {expected:?}").into()) }
}
