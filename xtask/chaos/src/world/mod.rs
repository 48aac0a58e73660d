//! The servers that a run starts, all on 127.0.0.1. They stop when this is dropped.

mod broker;
mod config;
mod consumer;
mod nodes;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::{Mutex, atomic::AtomicBool},
    time::{Duration, Instant},
};

pub(crate) use broker::Broker;
pub(crate) use consumer::{Consumer, Trouble};
pub(crate) use nodes::{Node, Nodes, TOKEN};
use recoup_bank::{Bank, Behaviour};
use sqlx::{
    FromRow, PgPool,
    postgres::{PgPoolOptions, PgRow},
};
use testbed::{Postgres, Proxy};

use crate::{Options, PATIENCE, POLL, Result, history::Job, options::Feature};

const SETTINGS: [(&str, &str); 7] = [
    // A crash then loses any commit that the engine has not made durable itself.
    ("synchronous_commit", "off"),
    ("wal_writer_delay", "10s"),
    // A crash resets the counters that wake autovacuum.
    ("autovacuum_naptime", "2s"),
    ("checkpoint_timeout", "30s"),
    ("shared_buffers", "256MB"),
    ("max_connections", "300"),
    ("log_checkpoints", "off"),
];

pub(crate) struct World {
    pub options: Options,
    pub folder: PathBuf,
    pub nodes: Nodes,
    pub bank: Bank,
    pub consumer: Consumer,
    pub broker: Option<Broker>,
    /// Between the nodes and PostgreSQL.
    pub proxy: Proxy,
    /// Our own connections, which go straight there.
    pub database: PgPool,
    pub database_url: String,
    pub postgres: Postgres,
    pub jobs: Mutex<BTreeMap<usize, Job>>,
    /// Set once no more work is to be added.
    pub is_calm: AtomicBool,
}

impl World {
    pub(crate) async fn start(options: &Options, folder: &Path) -> Result<Self> {
        let postgres = Postgres::start_with(&SETTINGS);
        let database_url = postgres.new_database();
        let proxy = Proxy::start(&database_url);
        let (bank, consumer) = (Bank::start(healthy_bank(options))?, Consumer::start().await?);
        let broker = if options.uses(Feature::Kafka) { Some(Broker::start()?) } else { None };
        fs::create_dir(folder.join("jobs"))?;
        config::write(options, folder, broker.as_ref())?;
        let addresses = [("STORE", proxy.url()), ("BANK", bank.url()), ("CONSUMER", consumer.url.clone())];
        let nodes = Nodes::new(options, folder, addresses.into())?;
        nodes.migrate()?;
        let durable = format!("{database_url}?options[synchronous_commit]=on&sslmode=disable");
        let database = PgPoolOptions::new().acquire_timeout(Duration::from_secs(2)).connect_lazy(&durable)?;
        let (options, folder, jobs, is_calm) = (options.clone(), folder.to_owned(), Mutex::default(), false.into());
        let world = Self {
            options,
            folder,
            nodes,
            bank,
            consumer,
            broker,
            proxy,
            database,
            database_url,
            postgres,
            jobs,
            is_calm,
        };
        // No fault comes yet, but a slow machine may miss the pool's short timeout.
        world.query::<(i32,)>("select 1").await?;
        sqlx::raw_sql(include_str!("schema.sql")).execute(&world.database).await?;
        world.nodes.start_all().await?;
        Ok(world)
    }

    /// Rides out a crash of the database.
    pub(crate) async fn query<T>(&self, sql: &str) -> Result<Vec<T>>
    where
        T: for<'r> FromRow<'r, PgRow> + Send + Unpin,
    {
        let began = Instant::now();
        loop {
            match sqlx::query_as(sqlx::AssertSqlSafe(sql)).persistent(false).fetch_all(&self.database).await {
                Ok(rows) => return Ok(rows),
                Err(error) if is_outage(&error) && began.elapsed() < PATIENCE => tokio::time::sleep(4 * POLL).await,
                Err(error) => return Err(format!("{sql}: {error}").into()),
            }
        }
    }
}

/// It deduplicates, and keeps a list of each time that it had to.
pub(crate) fn healthy_bank(options: &Options) -> Behaviour {
    Behaviour {
        seed: options.seed,
        deduplicate: true,
        latency: Duration::from_millis(20),
        hang: Duration::from_secs(3),
        late: Duration::from_millis(2200),
        ..Behaviour::default()
    }
}

/// Whether the database was out of reach, as opposed to refusing a statement.
pub(crate) fn is_outage(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Database(error) => error.code().is_some_and(|code| code.starts_with("57")),
        other => matches!(other, sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut | sqlx::Error::Protocol(_)),
    }
}

/// An event's UUID as a number.
fn event_id(text: &str) -> u128 {
    u128::from_str_radix(&text.replace('-', ""), 16).unwrap_or_default()
}
