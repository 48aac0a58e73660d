//! What is compared with what. `bench/peers/README.md` defines the workloads.

use Source::{Peer, Postgres, Sqlite};
use Target::{Faster, Shorter, Under};

pub(super) struct Row {
    /// Chooses it on the command line, with its neighbours of the same name.
    pub name: &'static str,
    pub work: &'static str,
    /// The same for both sides.
    pub size: u64,
    pub unit: &'static str,
    pub ours: Side,
    pub theirs: Option<(&'static str, Side)>,
    pub target: Target,
}

/// A measurement, and the name of one of its figures.
pub(super) type Side = (Source, &'static str);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Source {
    /// One of our workloads, on this store.
    Postgres(&'static str),
    Sqlite(&'static str),
    /// A peer and a workload of `bench/peers/run.py`.
    Peer(&'static str, &'static str),
}

pub(super) enum Target {
    /// At least so many times the peer's rate.
    Faster(f64),
    /// The peer takes at least so many times as long.
    Shorter(f64),
    Under(f64),
}

const DEBEZIUM: Option<(&str, Side)> = Some(("Debezium", (Peer("debezium", "outbox"), "events/s")));
const AIRFLOW: Source = Peer("airflow", "commands");
const AIRFLOW_CHAIN: u64 = 20;

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    Row {
        name: "items", work: "durable items to a handler that does nothing", size: 200_000, unit: "a second",
        ours: (Postgres("items"), "items/s"), target: Faster(2.0),
        theirs: Some(("graphile-worker", (Peer("graphile-worker", "drain"), "jobs/s"))),
    },
    Row {
        name: "relay", work: "outbox relay, in order", size: 1_000_000, unit: "events a second",
        ours: (Postgres("relay"), "events/s"), target: Faster(2.0), theirs: DEBEZIUM,
    },
    Row {
        name: "cdc", work: "change data capture, in order", size: 1_000_000, unit: "events a second",
        ours: (Postgres("cdc"), "events/s"), target: Faster(2.0), theirs: DEBEZIUM,
    },
    Row {
        name: "cdc", work: "another program's commit to the handler, captured, p99", size: 1000, unit: "ms",
        ours: (Postgres("cdc-latency"), "ms from the commit, p99"), target: Under(10.0), theirs: None,
    },
    Row {
        name: "latency", work: "insert to handler, p50", size: 1000, unit: "ms",
        ours: (Postgres("event-latency"), "ms from the insert, p50"), target: Shorter(2.0),
        theirs: Some(("graphile-worker", (Peer("graphile-worker", "latency"), "ms, p50"))),
    },
    Row {
        name: "chain", work: "a chain of durable steps", size: 100, unit: "ms a step",
        ours: (Postgres("chain"), "ms a task, 100 tasks"), target: Shorter(2.0),
        theirs: Some(("Restate", (Peer("restate", "chain"), "ms a step"))),
    },
    Row {
        name: "chain", work: "a chain of durable steps", size: 100, unit: "ms a step",
        ours: (Postgres("chain"), "ms a task, 100 tasks"), target: Shorter(2.0),
        theirs: Some(("DBOS", (Peer("dbos-py", "chain"), "ms a step"))),
    },
    Row {
        name: "runs", work: "many runs of three steps", size: 10_000, unit: "steps a second",
        ours: (Postgres("runs"), "steps/s"), target: Faster(5.0),
        theirs: Some(("Restate", (Peer("restate", "runs"), "steps/s"))),
    },
    Row {
        name: "load", work: "CSV into PostgreSQL", size: 1_000_000, unit: "rows a second",
        ours: (Postgres("load"), "rows/s"), target: Faster(0.9),
        theirs: Some(("one bare COPY", (Postgres("load"), "rows/s of one COPY"))),
    },
    Row {
        name: "partitioned", work: "CSV into PostgreSQL, in partitions", size: 1_000_000, unit: "rows a second",
        ours: (Postgres("load-partitioned"), "rows/s"), target: Faster(2.0),
        theirs: Some(("JDBC stand-in", (Peer("jdbc-standin", "chunks"), "rows/s"))),
    },
    Row {
        name: "duplicates", work: "CSV with 1% duplicates", size: 50_000, unit: "rows a second",
        ours: (Postgres("load-duplicates"), "rows/s"), target: Faster(50.0),
        theirs: Some(("JDBC stand-in", (Peer("jdbc-standin", "chunks-dup"), "rows/s"))),
    },
    Row {
        name: "commands", work: "commands in a line", size: AIRFLOW_CHAIN, unit: "ms a task",
        ours: (Postgres("commands"), "ms a task, chain"), target: Shorter(50.0),
        theirs: Some(("Airflow", (AIRFLOW, "ms a task, chain"))),
    },
    Row {
        name: "commands", work: "commands side by side", size: AIRFLOW_CHAIN, unit: "tasks a second",
        ours: (Postgres("commands"), "tasks/s, fan-out"), target: Faster(50.0),
        theirs: Some(("Airflow", (AIRFLOW, "tasks/s, fan-out"))),
    },
    Row {
        name: "idle", work: "idle memory, PSS", size: AIRFLOW_CHAIN, unit: "MB",
        ours: (Postgres("idle"), "MB, PSS"), target: Under(30.0), theirs: Some(("Airflow", (AIRFLOW, "MB, PSS"))),
    },
    Row {
        name: "idle", work: "idle memory, RSS", size: AIRFLOW_CHAIN, unit: "MB",
        ours: (Postgres("idle"), "MB, RSS"), target: Under(30.0), theirs: Some(("Airflow", (AIRFLOW, "MB, RSS"))),
    },
    Row {
        name: "start", work: "a one-task run on SQLite, start to exit", size: 21, unit: "ms",
        ours: (Sqlite("start"), "ms"), target: Under(30.0), theirs: None,
    },
    Row {
        name: "start", work: "the same, creating its store", size: 21, unit: "ms",
        ours: (Sqlite("start"), "ms, with a new store"), target: Under(30.0), theirs: None,
    },
];
