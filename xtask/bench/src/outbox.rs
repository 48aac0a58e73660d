//! The relay: its rate, what a blocked key costs the others, and the time from a commit to the handler.

use std::{
    collections::HashMap,
    future::pending,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use recoup::{
    Destination, Engine, Project,
    handler::{Event, Handler, Outcome, Queue, Reply},
    outbox::{Backend, Listeners, Message, Received, Transactions},
    sqlx::{PgPool, Pool, SqlitePool},
};
use tokio::{runtime::Runtime, sync::mpsc};

use crate::{Result, ensure_equal, report::Figures, site::Site};

const CONFIG: &str = "
store: ${DATABASE_URL}
destinations: { ledger: { file: ledger.jsonl } }
outbox: { routes: { order.*: ledger } }";
const MANY_KEYS: &str = "cast(n % 1000 as text)";
const WARM_UP: usize = 100;

/// Writes events of 200 bytes.
fn write(site: &Site, rows: u64, key: &str) -> Result {
    let payload = format!(r#"'{{"n":' || (1000000000 + n) || ',"pad":"{}"}}'"#, "x".repeat(175));
    site.sql(&format!(
        "with recursive c(n) as (select 1 union all select n + 1 from c where n < {rows})
        insert into recoup_outbox (topic, partition_key, payload) select 'order.created', {key}, {payload} from c"
    ))
    .map(drop)
}

fn migrate(site: &Site) -> Result {
    site.write("recoup.yaml", [CONFIG])?;
    site.recoup(&["migrate"], "").map(drop)
}

fn ensure_sent(site: &Site, rows: u64) -> Result {
    let sent = site.sql("select count(*) from recoup_outbox where status = 'send_success'")?;
    ensure_equal("events marked as sent", sent, Some(rows as i64))
}

/// Counts the events that come in order within their key.
#[derive(Clone, Default)]
struct InOrder(Arc<Mutex<(u64, LastRows)>>);

type LastRows = HashMap<Option<String>, i64>;

#[recoup::async_trait]
impl Handler for InOrder {
    fn batch_size(&self) -> usize {
        8192
    }

    async fn publish(&self, _: Queue, events: &[Event]) -> Reply<Outcome> {
        let (count, last) = &mut *self.0.lock().expect("nothing panics here");
        for event in events {
            *count += u64::from(last.insert(event.key.clone(), event.row) < Some(event.row));
        }
        Reply::new(Outcome::Delivered, "")
    }
}

fn project(site: &Site, destination: Destination) -> Project {
    Project::new(site.url()).destination("ledger", destination).route("order.*", "ledger")
}

pub(crate) fn to_handler(site: &Site, rows: u64) -> Result<Figures> {
    migrate(site)?;
    let began = Instant::now();
    write(site, rows, MANY_KEYS)?;
    let written = began.elapsed();
    site.settle()?;
    let (handler, began) = (InOrder::default(), Instant::now());
    let took = Runtime::new()?.block_on(async {
        let engine = Engine::connect(project(site, Destination::handler(handler.clone()))).await?;
        let took = engine.drain(pending()).await.map(|_| began.elapsed());
        engine.close().await;
        took
    })?;
    ensure_equal("events in order", handler.0.lock().expect("nothing panics here").0, rows)?;
    ensure_sent(site, rows)?;
    Ok(vec![("events/s", rows as f64 / took.as_secs_f64()), ("written/s", rows as f64 / written.as_secs_f64())])
}

pub(crate) fn to_file(site: &Site, rows: u64) -> Result<Figures> {
    migrate(site)?;
    write(site, rows, MANY_KEYS)?;
    let cost = site.recoup(&["relay", "--drain"], "")?;
    ensure_equal("lines", site.count_lines("ledger.jsonl")? as u64, rows)?;
    ensure_sent(site, rows)?;
    Ok(vec![("events/s", rows as f64 / cost.seconds), ("peak MB", cost.peak_megabytes)])
}

/// Other keys' events, a fifth as many as `rows`, are timed in a store with the blocked key and in one without.
pub(crate) fn blocked_key(free: &Site, blocked: &Site, rows: u64) -> Result<Figures> {
    let others = rows / 5;
    migrate(free)?;
    migrate(blocked)?;
    blocked.sql("insert into recoup_outbox (topic, partition_key, payload) values ('unrouted', 'stuck', '1')")?;
    write(blocked, rows, "'stuck'")?;
    let drain = |site: &Site| -> Result<f64> {
        site.settle()?;
        Runtime::new()?.block_on(async {
            let engine = Engine::connect(project(site, Destination::handler(InOrder::default()))).await?;
            let (began, mut took) = (Instant::now(), 0.0);
            engine.start_dispatcher();
            // `drain` would go on to count what is stuck.
            while engine.has_moving_events().await? {
                tokio::time::sleep(Duration::from_millis(20)).await;
                took = began.elapsed().as_secs_f64();
            }
            engine.close().await;
            Ok(took)
        })
    };
    let holding = blocked.recoup_exiting(&["relay", "--drain"], "", 3)?;
    let mut seconds = [0.0; 2];
    for (site, seconds) in [free, blocked].into_iter().zip(&mut seconds) {
        write(site, others, MANY_KEYS)?;
        *seconds = drain(site)?;
        ensure_sent(site, others)?;
    }
    Ok(vec![
        ("% slower", 100.0 * (seconds[1] / seconds[0] - 1.0)),
        ("seconds to set aside, once", holding.seconds),
        ("peak MB meanwhile", holding.peak_megabytes),
    ])
}

pub(crate) fn latency(site: &Site, rows: u64) -> Result<Figures> {
    migrate(site)?;
    Runtime::new()?.block_on(async {
        match site.is_postgres() {
            true => latency_on(site, PgPool::connect(&site.url()).await?, rows as usize).await,
            false => latency_on(site, SqlitePool::connect(&site.url()).await?, rows as usize).await,
        }
    })
}

/// One event at a time, 5 ms apart. Another program is a commit that wakes nothing.
async fn latency_on<DB: Backend>(site: &Site, pool: Pool<DB>, rows: usize) -> Result<Figures> {
    let (heard, mut hearing) = mpsc::unbounded_channel();
    let listener = Destination::listener(move |_: Received<u8>| {
        std::future::ready(heard.send(Instant::now()).map_err(Into::into))
    });
    let engine = Engine::connect(project(site, listener)).await?;
    engine.start_dispatcher();
    let transactions = Transactions::new(&engine, pool.clone(), Listeners::new());
    let (message, mut times) = (|| Message::new("order.created", "1").key(1), [(); 3].map(|()| Vec::new()));
    for round in 0..WARM_UP + rows {
        tokio::time::sleep(Duration::from_millis(5)).await;
        let mut tx = transactions.begin().await?;
        tx.append(message());
        let before = Instant::now();
        tx.commit().await?;
        let (after, at) = (Instant::now(), hearing.recv().await.ok_or("the listener is gone")?);
        if round >= WARM_UP {
            times[0].push(at - before);
            times[1].push(at - after);
        }
    }
    for _ in 0..rows.div_ceil(10) {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(5..50))).await;
        let (mut tx, before) = (pool.begin().await?, Instant::now());
        recoup::outbox::append(&mut tx, &message()).await?;
        tx.commit().await?;
        times[2].push(hearing.recv().await.ok_or("the listener is gone")? - before);
    }
    engine.close().await;
    times.iter_mut().for_each(|times| times.sort());
    let at = |which: usize, percent: usize| times[which][(times[which].len() - 1) * percent / 100].as_secs_f64() * 1e3;
    Ok(vec![
        ("ms from the insert, p50", at(0, 50)),
        ("ms from the insert, p99", at(0, 99)),
        ("ms from the commit, p50", at(1, 50)),
        ("ms, other program, most", at(2, 100)),
    ])
}
