//! The relay: its rate, what a blocked key costs the others, and the time from a commit to the handler.

use std::{
    collections::HashMap,
    future::pending,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use recoup::{
    Destination, Engine, EventFilter, EventStatus, Project,
    handler::{Event, Handler, Outcome, Queue, Reply},
    outbox::{Backend, Listeners, Message, Received, Transactions},
    sqlx::{PgPool, Pool, SqlitePool},
};
use tokio::{runtime::Runtime, sync::mpsc};

use crate::{
    Result, ensure_equal,
    report::Figures,
    site::{Site, with_peak_memory},
};

const EACH_TRANSACTION: u64 = 100;
pub(crate) const WARM_UP: usize = 100;
pub(crate) const PATIENCE: Duration = Duration::from_secs(600);

/// What a workload's events look like.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    /// SQL, from the event's number `n`.
    key: &'static str,
    bytes: usize,
}

pub(crate) const ORDINARY: Shape = Shape { key: "cast(n % 1000 as text)", bytes: 200 };
pub(crate) const ONE_KEY: Shape = Shape { key: "'one'", ..ORDINARY };
pub(crate) const LARGE: Shape = Shape { bytes: 100_000, ..ORDINARY };

/// The padding is random, so that the database cannot compress it.
pub(crate) fn write(site: &Site, rows: u64, Shape { key, bytes }: Shape) -> Result {
    let pad: String = std::iter::repeat_with(fastrand::alphanumeric).take(bytes - 25).collect();
    site.script((1..=rows).step_by(EACH_TRANSACTION as usize).map(|first| {
        let last = rows.min(first + EACH_TRANSACTION - 1);
        format!(
            r#"with recursive c(n) as (select {first} union all select n + 1 from c where n < {last})
            insert into recoup_outbox (topic, partition_key, payload)
            select 'order.created', {key}, '{{"n":' || (1000000000 + n) || ',"pad":"{pad}"}}' from c"#
        )
    }))
}

fn migrate(site: &Site) -> Result {
    Runtime::new()?.block_on(async {
        Engine::connect(site.project()).await?.close().await;
        Ok(())
    })
}

fn ensure_sent(site: &Site, rows: u64) -> Result {
    let sent = site.sql("select count(*) from recoup_outbox where status = 'send_success'")?;
    ensure_equal("events marked as sent", sent, Some(rows as i64))
}

/// Counts the events that come in order within their key.
#[derive(Clone, Default)]
pub(crate) struct InOrder(Arc<Mutex<(u64, LastNumbers)>>);

/// The start of each key's last payload, which holds its number.
type LastNumbers = HashMap<Option<String>, Option<[u8; 16]>>;

impl InOrder {
    pub(crate) fn count(&self) -> u64 {
        self.0.lock().expect("nothing panics here").0
    }
}

#[recoup::async_trait]
impl Handler for InOrder {
    fn batch_size(&self) -> usize {
        8192
    }

    async fn publish(&self, _: Queue, events: &[Event]) -> Reply<Outcome> {
        let (count, last) = &mut *self.0.lock().expect("nothing panics here");
        for event in events {
            let number = event.payload.first_chunk().copied();
            *count += u64::from(last.insert(event.key.clone(), number) < Some(number));
        }
        Reply::new(Outcome::Delivered, "")
    }
}

fn project(site: &Site, destination: Destination) -> Project {
    Project::new(site.url()).destination("ledger", destination).route("order.*", "ledger")
}

pub(crate) fn to_handler(site: &Site, rows: u64, shape: Shape) -> Result<Figures> {
    migrate(site)?;
    let began = Instant::now();
    write(site, rows, shape)?;
    let written = began.elapsed();
    site.settle()?;
    let (handler, began) = (InOrder::default(), Instant::now());
    let took = Runtime::new()?.block_on(async {
        let engine = Engine::connect(project(site, Destination::handler(handler.clone()))).await?;
        let took = engine.drain(pending()).await.map(|_| began.elapsed());
        engine.close().await;
        took
    })?;
    ensure_equal("events in order", handler.count(), rows)?;
    ensure_sent(site, rows)?;
    Ok(vec![("events/s", rows as f64 / took.as_secs_f64()), ("written/s", rows as f64 / written.as_secs_f64())])
}

pub(crate) fn to_file(site: &Site, rows: u64, shape: Shape) -> Result<Figures> {
    let figures = through_binary(site, rows, shape, "file: ledger.jsonl")?;
    ensure_equal("lines", site.count_lines("ledger.jsonl")? as u64, rows).map(|()| figures)
}

/// `recoup relay --drain`, to the destination that this YAML describes.
pub(crate) fn through_binary(site: &Site, rows: u64, shape: Shape, destination: &str) -> Result<Figures> {
    migrate(site)?;
    write(site, rows, shape)?;
    let destinations = format!("destinations: {{ ledger: {{ {destination} }} }}");
    site.write("recoup.yaml", ["store: ${DATABASE_URL}", &destinations, "outbox: { routes: { order.*: ledger } }"])?;
    let cost = site.recoup(&["relay", "--drain"], "")?;
    ensure_sent(site, rows)?;
    Ok(vec![("events/s", rows as f64 / cost.seconds), ("peak MB", cost.peak_megabytes)])
}

/// Relays until nothing moves. Gives the seconds until the handler had one event and `count`, and until the end.
fn relay(site: &Site, count: u64) -> Result<[f64; 3]> {
    site.settle()?;
    Runtime::new()?.block_on(async {
        let handler = InOrder::default();
        let engine = Engine::connect(project(site, Destination::handler(handler.clone()))).await?;
        let (began, mut times) = (Instant::now(), [0.0; 3]);
        engine.start_dispatcher();
        for (time, goal) in times.iter_mut().zip([1, count]) {
            while handler.count() < goal {
                if began.elapsed() > PATIENCE {
                    return Err(format!("only {} of {count} events came in order", handler.count()).into());
                }
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            *time = began.elapsed().as_secs_f64();
        }
        engine.drain(pending()).await?;
        times[2] = began.elapsed().as_secs_f64();
        engine.close().await;
        Ok(times)
    })
}

/// Other keys' events, a fifth as many as `rows`, are timed in a store with the blocked key and in one without:
/// first while the relay has yet to set the blocked key's events aside, and again afterwards.
pub(crate) fn blocked_key(free: &Site, blocked: &Site, rows: u64) -> Result<Figures> {
    let others = rows / 5;
    migrate(free)?;
    migrate(blocked)?;
    blocked.sql("insert into recoup_outbox (topic, partition_key, payload) values ('unrouted', 'one', '1')")?;
    write(blocked, rows, ONE_KEY)?;
    let round = |site| write(site, others, ORDINARY).and_then(|()| relay(site, others));
    let usual = round(free)?;
    let (meanwhile, peak) = with_peak_memory(|| round(blocked))?;
    let (usual_again, afterwards) = (round(free)?, round(blocked)?);
    [free, blocked].into_iter().try_for_each(|site| ensure_sent(site, 2 * others))?;
    Ok(vec![
        ("% slower", 100.0 * (afterwards[1] / usual_again[1] - 1.0)),
        ("seconds to set aside, once", meanwhile[2]),
        ("seconds to the first other", meanwhile[0]),
        ("seconds for all others", meanwhile[1]),
        ("the same with none blocked", usual[1]),
        ("peak MB meanwhile", peak),
    ])
}

/// How long the console's questions take, with `rows` events sent and as many stuck behind a critical one.
pub(crate) fn lists(site: &Site, rows: u64) -> Result<Figures> {
    migrate(site)?;
    write(site, rows, ORDINARY)?;
    site.sql("insert into recoup_outbox (topic, partition_key, payload) values ('unrouted', 'one', '1')")?;
    write(site, rows, ONE_KEY)?;
    relay(site, rows)?;
    let any = EventFilter::default;
    let only = |status| EventFilter { statuses: vec![status], ..any() };
    let searches = [
        ("ms, newest", any()),
        ("ms, absent key", EventFilter { key: Some("absent".into()), ..any() }),
        ("ms, absent topic", EventFilter { topic: Some("*absent".into()), ..any() }),
        ("ms, absent event id", EventFilter { event_id: Some("absent".into()), ..any() }),
        ("ms, long ago", EventFilter { until: Some(Default::default()), ..any() }),
        ("ms, sent", only(EventStatus::Sent)),
        ("ms, critical", only(EventStatus::Critical)),
        ("ms, untried long ago", EventFilter { until: Some(Default::default()), ..only(EventStatus::Init) }),
    ];
    Runtime::new()?.block_on(async {
        let engine = Engine::connect(site.project()).await?;
        let began = Instant::now();
        ensure_equal("some event is stuck", engine.event_backlog().await?.critical > 0, true)?;
        let mut figures = vec![("ms, backlog", began.elapsed().as_secs_f64() * 1e3)];
        for (name, filter) in searches {
            let began = Instant::now();
            engine.event_page(&filter).await?;
            figures.push((name, began.elapsed().as_secs_f64() * 1e3));
        }
        engine.close().await;
        Ok(figures)
    })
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

/// One event at a time, 5 ms apart. Another program is a commit that wakes nothing, timed from its end.
async fn latency_on<DB: Backend>(site: &Site, pool: Pool<DB>, rows: usize) -> Result<Figures> {
    let (heard, mut hearing) = mpsc::unbounded_channel();
    let listener = Destination::listener(move |_: Received<u8>| {
        std::future::ready(heard.send(Instant::now()).map_err(Into::into))
    });
    let engine = Engine::connect(project(site, listener)).await?;
    engine.start_dispatcher();
    let transactions = Transactions::new(&engine, pool.clone(), Listeners::new());
    let (message, mut times) = (|| Message::new("order.created", "1").key(1), [(); 4].map(|()| Vec::new()));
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
        let (after, at) = (Instant::now(), hearing.recv().await.ok_or("the listener is gone")?);
        times[2].push(at - after);
        times[3].push(after - before);
    }
    engine.close().await;
    times.iter_mut().for_each(|times| times.sort());
    let at = |which: usize, percent: usize| times[which][(times[which].len() - 1) * percent / 100].as_secs_f64() * 1e3;
    Ok(vec![
        ("ms from the insert, p50", at(0, 50)),
        ("ms from the insert, p99", at(0, 99)),
        ("ms from the commit, p50", at(1, 50)),
        ("ms, other program, most", at(2, 100)),
        ("ms, its own commit, most", at(3, 100)),
    ])
}
