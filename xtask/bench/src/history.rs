//! What history costs: a store with millions of finished rows, and one beside a transaction that stays open.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use recoup::{
    Action, Destination, Engine, ItemState, Pipeline, RunRequest, RunState, Task,
    batch::{Batch, Column, ColumnType, FileSource, SendItems},
    handler::{Event, Handler, Outcome, Outgoing, Queue, Reply},
    sqlx::{Connection, Executor, PgConnection, SqliteConnection},
};
use tokio::runtime::Runtime;

use crate::{
    Result, ensure_equal,
    outbox::PATIENCE,
    report::{Figures, median},
    site::Site,
};

/// The work of one round.
const ITEMS: u64 = 5000;
const EVENTS: u64 = 50_000;
const TASKS: u64 = 500;
/// How many rounds a figure is the median of.
const ROUNDS: usize = 7;

/// Items, events and tasks a second.
type Rates = [f64; 3];

/// Takes everything at once, and counts it.
#[derive(Clone, Default)]
struct Counter(Arc<AtomicU64>);

#[recoup::async_trait]
impl Handler for Counter {
    fn batch_size(&self) -> usize {
        8192
    }

    async fn send(&self, _: Outgoing<'_>) -> Reply<Outcome> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Reply::new(Outcome::Delivered, "")
    }

    async fn publish(&self, _: Queue, events: &[Event]) -> Reply<Outcome> {
        self.0.fetch_add(events.len() as u64, Ordering::Relaxed);
        Reply::new(Outcome::Delivered, "")
    }
}

/// One engine that lives through all rounds, as a server would.
struct Worker<'a> {
    site: &'a Site,
    engine: Engine,
    paid: Counter,
    relayed: Counter,
    rounds: u64,
}

/// Rounds in turn on an empty store and on one with `rows` finished rows: 45% items, 45% events, and 10% runs and tasks.
pub(crate) fn aged(empty: &Site, aged: &Site, rows: u64) -> Result<Figures> {
    Runtime::new()?.block_on(async {
        Engine::connect(aged.project()).await?.close().await;
        fill(aged, rows)?;
        let mut workers = [Worker::start(empty).await?, Worker::start(aged).await?];
        let mut rates = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for (worker, rates) in workers.iter_mut().zip(&mut rates) {
                rates.push(worker.round().await?);
            }
        }
        for worker in workers {
            worker.engine.close().await;
        }
        Ok(compare(&rates[0], &rates[1]))
    })
}

/// The last rounds of `minutes` of steady work beside an open transaction, against rounds before and after it.
///
/// Those cannot be made in turn, since on PostgreSQL the transaction holds back every database of its server.
pub(crate) fn held(free: &Site, held: &Site, minutes: f64) -> Result<Figures> {
    Runtime::new()?.block_on(async {
        let (mut free, mut worker) = (Worker::start(free).await?, Worker::start(held).await?);
        let (mut without, mut beside) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS.div_ceil(2) {
            without.push(free.round().await?);
        }
        let open = hold_transaction(held).await?;
        let until = Instant::now() + Duration::try_from_secs_f64(minutes * 60.0)?;
        while beside.is_empty() || Instant::now() < until {
            beside.push(worker.round().await?);
        }
        drop(open);
        worker.engine.close().await;
        for _ in 0..ROUNDS / 2 {
            without.push(free.round().await?);
        }
        free.engine.close().await;
        let mut figures = compare(&without, &beside[beside.len().saturating_sub(ROUNDS)..]);
        figures.push(("rounds beside the transaction", beside.len() as f64));
        Ok(figures)
    })
}

/// It has a snapshot, and on PostgreSQL an id too. On SQLite a writer would stop all others.
async fn hold_transaction(site: &Site) -> Result<Box<dyn Send>> {
    if site.is_postgres() {
        let mut connection = PgConnection::connect(&site.url()).await?;
        connection.execute("begin isolation level repeatable read; select pg_current_xact_id()").await?;
        return Ok(Box::new(connection));
    }
    let mut connection = SqliteConnection::connect(&site.url()).await?;
    connection.execute("begin; select count(*) from recoup_run").await?;
    Ok(Box::new(connection))
}

fn compare(without: &[Rates], with: &[Rates]) -> Figures {
    let names = [
        ["items/s, without", "items/s, with", "items, % of without"],
        ["events/s, without", "events/s, with", "events, % of without"],
        ["tasks/s, without", "tasks/s, with", "tasks, % of without"],
    ];
    let figures = names.into_iter().enumerate().flat_map(|(at, names)| {
        let [without, with] =
            [without, with].map(|rounds| median(&Vec::from_iter(rounds.iter().map(|rates| rates[at]))));
        names.into_iter().zip([without, with, 100.0 * with / without])
    });
    figures.collect()
}

fn numbers(last: u64) -> String {
    format!("with recursive c(n) as (select 1 union all select n + 1 from c where n < {last})")
}

/// In one transaction, so that none is relayed before the clock starts.
fn write_events(site: &Site, count: u64) -> Result {
    let rows = format!("select 'order.created', cast(n % 1000 as text), '{}' from c", "x".repeat(200));
    site.sql(&format!("{} insert into recoup_outbox (topic, partition_key, payload) {rows}", numbers(count))).map(drop)
}

fn fill(site: &Site, rows: u64) -> Result {
    let (items, runs) = ((rows * 45 / 100).max(1), (rows / 200).max(1));
    write_events(site, items)?;
    let statements = [
        "delete from recoup_outbox_open".to_owned(),
        "insert into recoup_outbox_sent select id, id - 9, created_at from recoup_outbox_event where id % 10 = 0".to_owned(),
        // New keys fall between the old ones, all over the index.
        format!(
            r#"{} insert into recoup_item (id, destination, item_key, digest, idempotency_key, body, row_values, amount, created_at)
            select n, 'bank', (n % {ITEMS}) || '/old-' || n, '{digest}', '{digest}', '{{"payee":' || n || '}}', '{{}}', '1', 0 from c"#,
            numbers(items),
            digest = "0".repeat(32)
        ),
        format!("update recoup_item_counter set last_id = {items}"),
        format!(
            "{} insert into recoup_run (id, pipeline, state, logical_time, date, interval_start, interval_end, params, started_at,
                began_at, ended_at) select 'chain-' || n, 'chain', 'success', n, '2020-01-01', 0, n, '{{}}', n, n, n from c",
            numbers(runs)
        ),
        format!(
            "{} insert into recoup_task (run_id, name, position, state, attempts, failures, crashes, generation)
            select id, 't' || n, n, 'success', 1, 0, 0, 0 from recoup_run cross join c",
            numbers(19)
        ),
        if site.is_postgres() { "vacuum analyze" } else { "pragma wal_checkpoint(truncate)" }.to_owned(),
    ];
    statements.iter().try_for_each(|statement| site.sql(statement).map(drop))?;
    site.settle()
}

impl<'a> Worker<'a> {
    async fn start(site: &'a Site) -> Result<Self> {
        site.write("in.csv", ["payee".to_owned()].into_iter().chain((1..=ITEMS).map(|n| n.to_string())))?;
        let pay = Batch::new(FileSource::new("in.csv", vec![Column::new("payee", ColumnType::Text)])?)
            .send(SendItems::new("bank", "{{ row.payee }}/{{ params.round }}")?);
        let each_round = || Pipeline::new().param("round", 0_i64);
        let chain = (0..TASKS).fold(each_round(), |pipeline, at| {
            let before = at.checked_sub(1).map(|before| format!("t{before}"));
            let nothing = Action::function(|_| async { Ok(recoup::Map::new()) });
            pipeline.task(&format!("t{at}"), Task::new(nothing).after(before.as_deref()))
        });
        let (paid, relayed) = (Counter::default(), Counter::default());
        let project = site
            .project()
            .destination("bank", Destination::handler(paid.clone()).concurrency(64))
            .destination("ledger", Destination::handler(relayed.clone()))
            .route("order.*", "ledger")
            .pipeline("pay", each_round().task("pay", Task::new(pay)))
            .pipeline("chain", chain);
        let mut worker = Self { site, engine: Engine::connect(project).await?, paid, relayed, rounds: 0 };
        worker.round().await.map(|_| worker)
    }

    async fn round(&mut self) -> Result<Rates> {
        self.rounds += 1;
        let (items, tasks) = (self.run("pay", ITEMS).await?, self.run("chain", 0).await?);
        write_events(self.site, EVENTS)?;
        let began = Instant::now();
        while self.relayed.0.load(Ordering::Relaxed) < self.rounds * EVENTS {
            if began.elapsed() > PATIENCE {
                return Err("the events never came".into());
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        let events = began.elapsed().as_secs_f64();
        while self.engine.has_moving_events().await? {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        let counts = [&self.paid, &self.relayed].map(|counter| counter.0.load(Ordering::Relaxed));
        ensure_equal("items and events", counts, [ITEMS, EVENTS].map(|each| each * self.rounds))?;
        Ok([ITEMS as f64 / items, EVENTS as f64 / events, TASKS as f64 / tasks])
    }

    /// Gives the seconds that it took.
    async fn run(&self, pipeline: &str, items: u64) -> Result<f64> {
        let began = Instant::now();
        let report = self.engine.run(&RunRequest::new(pipeline).param("round", self.rounds as i64)).await?;
        ensure_equal(
            "the run and its items",
            (report.state, report.items[&ItemState::Delivered]),
            (RunState::Success, items),
        )?;
        Ok(began.elapsed().as_secs_f64())
    }
}
