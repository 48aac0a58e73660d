//! Every workload: its name, its size, what it is, and how to measure it once.

use crate::{
    Result,
    outbox::{LARGE, ONE_KEY, ORDINARY},
    report::Figures,
    site::{Servers, Site, Store},
    *,
};

#[rustfmt::skip]
pub(crate) const ALL: &[Workload] = &[
    workload("settlement", 1_000_000, "invoices through the example settlement, 50 for each supplier", |on| settlement::measure(&on.site()?, on.rows)),
    workload("payments", 30_000, "payments to a bank with 20 ms of latency, 64 at once", |on| payments::measure(&on.site()?, on.rows, false)),
    workload("booked-payments", 30_000, "such payments, each booked by a hook and announced by an event", |on| payments::measure(&on.site()?, on.rows, true)),
    workload("items", 200_000, "items to a Rust handler that only counts", |on| items::drain(&on.site()?, &on.site()?, on.rows)),
    workload("nodes", 4800, "payments from three nodes, and a third as many from one, to a slow bank", |on| items::nodes(&on.site()?, &on.site()?, on.rows)),

    workload("load", 1_000_000, "rows into a table, beside the database's own bulk load", |on| load::beside_bare(&on.site()?, &on.site()?, on.rows, 1)),
    workload("load-partitioned", 1_000_000, "such rows in a partition for each core", |on| load::beside_bare(&on.site()?, &on.site()?, on.rows, load::partitions())),
    workload("load-duplicates", 1_000_000, "such rows, every 100th a duplicate", |on| load::with_duplicates(&on.site()?, on.rows)),
    workload("load-mariadb", 1_000_000, "such rows into MariaDB, beside bare inserts of 1,000 rows each", |on| mariadb::beside_bare(&on.site()?, on.rows)),
    workload("shapes", 200_000, "rows, and a tenth as many, in batches of many formats, sources and sinks", |on| shapes::measure(|| on.site(), on.rows)),

    workload("chain", 10_000, "durable tasks that do nothing in a line, and a line of 100", |on| tasks::chain(&on.site()?, on.rows)),
    workload("runs", 10_000, "runs of three such tasks, 100 at once", |on| tasks::runs(&on.site()?, on.rows)),
    workload("commands", 20, "commands in a line, and 2.5 times as many side by side", |on| tasks::commands(&on.site()?, on.rows)),
    workload("graphs", 10_000, "tasks in one graph, wide and in layers", |on| tasks::graphs(&on.site()?, on.rows)),
    workload("start", 21, "runs of one command, each from the binary's start to its exit", |on| serve::start(&on.site()?, on.rows)),

    workload("relay", 1_000_000, "events of 200 bytes over 1,000 keys, to a Rust handler that checks their order", |on| outbox::to_handler(&on.site()?, on.rows, ORDINARY)),
    workload("relay-file", 1_000_000, "such events through the binary, to a file", |on| outbox::to_file(&on.site()?, on.rows, ORDINARY)),
    workload("hot-key", 1_000_000, "events of one key, to the Rust handler", |on| outbox::to_handler(&on.site()?, on.rows, ONE_KEY)),
    workload("large-payloads", 5000, "events of 100 kB through the binary, to a file", |on| outbox::to_file(&on.site()?, on.rows, LARGE)),
    workload("kafka", 500_000, "events of `relay` through the binary, to a mock of three Kafka brokers", |on| kafka::relay(&on.site()?, on.rows, ORDINARY)),
    workload("kafka-hot-key", 5000, "events of one key, to the same", |on| kafka::relay(&on.site()?, on.rows, ONE_KEY)),
    workload("blocked-key", 1_000_000, "events behind a critical one, and what they cost other keys", |on| outbox::blocked_key(&on.site()?, &on.site()?, on.rows)),
    workload("event-lists", 1_000_000, "sent events and as many stuck ones, counted and searched", |on| outbox::lists(&on.site()?, on.rows)),
    workload("event-latency", 1000, "events, each from its commit to a Rust handler", |on| outbox::latency(&on.site()?, on.rows)),

    workload("cdc", 1_000_000, "events of `relay` by change data capture", |on| cdc::rate(&on.site()?, on.servers.logical_site()?, on.rows, false)),
    workload("cdc-history", 1_000_000, "such events with `history: true`", |on| cdc::rate(&on.site()?, on.servers.logical_site()?, on.rows, true)),
    workload("cdc-latency", 1000, "captured events, each from another program's commit to a Rust handler", |on| cdc::latency(&on.site()?, on.servers.logical_site()?, on.rows)),

    workload("aged", 10_000_000, "finished rows, and what they cost items, events and tasks", |on| history::aged(&on.site()?, &on.site()?, on.rows)),
    workload("held", 1, "transaction that stays open for --minutes, and what it costs the same", |on| history::held(&on.site()?, &on.site()?, on.minutes)),

    workload("idle", 1, "idle `serve`, and its memory", |on| serve::idle(&on.site()?)),
    workload("schedules", 1000, "schedules that are due at once, and then idle", |on| serve::schedules(&on.site()?, on.rows)),
    workload("bulk", 100_000, "items or events in each of several operators' commands", |on| bulk::measure(&on.site()?, on.rows)),
    workload("console", 1_000_000, "items and events, and the milliseconds for each page and list", |on| console::measure(&on.site()?, on.rows)),
];

pub(crate) struct Workload {
    pub name: &'static str,
    pub rows: u64,
    /// Goes on from the number of rows.
    pub about: &'static str,
    pub measure: Measure,
}

type Measure = fn(&Trial) -> Result<Figures>;

/// What one measurement is made on.
pub(crate) struct Trial<'a> {
    pub servers: &'a Servers,
    pub store: Store,
    pub rows: u64,
    pub minutes: f64,
}

const fn workload(name: &'static str, rows: u64, about: &'static str, measure: Measure) -> Workload {
    Workload { name, rows, about, measure }
}

pub(crate) fn named(name: &str) -> Result<&'static Workload> {
    let unknown = || recoup::unknown_name("workload", name, ALL.iter().map(|workload| workload.name)).into();
    ALL.iter().find(|workload| workload.name == name).ok_or_else(unknown)
}

impl Trial<'_> {
    pub(crate) fn site(&self) -> Result<Site> {
        self.servers.site(self.store)
    }
}
