//! Change data capture: its rate, and the time from another program's commit to the handler.

use std::time::{Duration, Instant};

use recoup::{
    Destination, Engine, Feed, Project,
    outbox::{Cdc, Preset, Received},
    sqlx::{self, PgPool},
};
use tokio::{runtime::Runtime, sync::mpsc};

use crate::{
    Result, ensure_equal,
    outbox::{InOrder, PATIENCE, WARM_UP},
    report::Figures,
    site::Site,
};

const TABLE: &str = "create table outbox (id uuid primary key default gen_random_uuid(), aggregatetype text not null,
    aggregateid text not null, type text not null, payload text)";
const EACH_TRANSACTION: u64 = 100;

/// A service's database with Debezium's table, and a slot that has been read to its end.
struct Service {
    database: Site,
    history: bool,
}

impl Service {
    fn new(store: &Site, database: Site, history: bool) -> Result<Self> {
        database.sql(TABLE)?;
        let service = Self { database, history };
        Runtime::new()?.block_on(async {
            let engine = Engine::connect(service.project(store, Destination::handler(InOrder::default()))).await?;
            ensure_equal("faults", engine.migrate_feeds().await.into_values().find_map(|it| it.error), None)?;
            engine.drain(std::future::pending()).await?;
            engine.close().await;
            Ok(service)
        })
    }

    fn project(&self, store: &Site, destination: Destination) -> Project {
        let cdc = Cdc { slot: Some(Self::slot()), max_lag: u64::MAX, history: self.history, ..Cdc::default() };
        let mut project = Project::new(store.url()).destination("ledger", destination).route("*", "ledger");
        project.databases.insert("shop".into(), self.database.url().into());
        project.feeds.insert("shop".into(), Feed { cdc: Some(cdc), ..Feed::new("shop", Preset::Debezium) });
        project
    }

    fn slot() -> String {
        format!("recoup_bench_{}", std::process::id())
    }
}

/// A slot that was left would keep the log of every later workload.
impl Drop for Service {
    fn drop(&mut self) {
        let (drop_slot, began) = (format!("select pg_drop_replication_slot('{}')", Self::slot()), Instant::now());
        while self.database.sql(&drop_slot).is_err() && began.elapsed() < Duration::from_secs(10) {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

/// Events of 200 bytes over 1,000 keys wait in the slot. They are timed from Recoup's start until all are recorded.
pub(crate) fn rate(store: &Site, database: Site, rows: u64, history: bool) -> Result<Figures> {
    let service = Service::new(store, database, history)?;
    service.database.sql(&format!(
        r#"do $$ begin for low in 1..{rows} by {EACH_TRANSACTION} loop
            insert into outbox (aggregatetype, aggregateid, type, payload)
            select 'order', n % 1000, 'created', '{{"n":' || (1000000000 + n) || ',"pad":"{}"}}'
            from generate_series(low, least(low + {EACH_TRANSACTION} - 1, {rows})) n;
            commit;
        end loop; end $$"#,
        "x".repeat(175)
    ))?;
    service.database.settle()?;
    let (handler, began) = (InOrder::default(), Instant::now());
    Runtime::new()?.block_on(async {
        let engine = Engine::connect(service.project(store, Destination::handler(handler.clone()))).await?;
        engine.start_dispatcher();
        while handler.count() < rows && began.elapsed() < PATIENCE {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        engine.close().await;
        let took = began.elapsed();
        ensure_equal("events in order", handler.count(), rows)?;
        Ok(vec![("events/s", rows as f64 / took.as_secs_f64())])
    })
}

/// One event at a time, some milliseconds apart, timed from the end of its commit.
pub(crate) fn latency(store: &Site, database: Site, rows: u64) -> Result<Figures> {
    let service = Service::new(store, database, false)?;
    let (heard, mut hearing) = mpsc::unbounded_channel();
    let listener = Destination::listener(move |_: Received<u8>| {
        std::future::ready(heard.send(Instant::now()).map_err(Into::into))
    });
    Runtime::new()?.block_on(async {
        let (engine, pool) =
            (Engine::connect(service.project(store, listener)).await?, PgPool::connect(&service.database.url()).await?);
        engine.start_dispatcher();
        let mut times = Vec::new();
        for _ in 0..WARM_UP as u64 + rows {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(5..15))).await;
            sqlx::query("insert into outbox values (default, 'order', '1', 'created', '1')").execute(&pool).await?;
            let (after, at) = (Instant::now(), hearing.recv().await.ok_or("the listener is gone")?);
            times.push(at - after);
        }
        engine.close().await;
        let times = &mut times[WARM_UP..];
        times.sort();
        let at = |percent: usize| times[(times.len() - 1) * percent / 100].as_secs_f64() * 1e3;
        Ok(vec![("ms from the commit, p50", at(50)), ("ms from the commit, p99", at(99))])
    })
}
