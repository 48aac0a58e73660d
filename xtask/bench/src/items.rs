//! What an item costs the engine, and what further nodes add. Each has its intent and its outcome committed, with history.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicU8, AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use recoup::{
    Destination, Engine, Project,
    handler::{Handler, Outcome, Outgoing, Reply},
    operate::Order,
};
use recoup_bank::{Bank, Behaviour};
use tokio::runtime::Runtime;

use crate::{Result, ensure_equal, report::Figures, site::Site};

/// What the manual recommends for a handler that answers at once.
const BULK_CONCURRENCY: usize = 4000;
const SLOW: Duration = Duration::from_millis(100);
const SHARED_BANK: &str = r#"
store: ${DATABASE_URL}
destinations:
  bank:
    http: { url: "${BANK_URL}/transfers", outcomes: { delivered: response.status == 201 } }
    concurrency: 48
    concurrency_per_node: 16
"#;

/// Counts the calls for each key, which is a number.
#[derive(Clone)]
struct Count(Arc<(Vec<AtomicU8>, AtomicU64)>);

#[recoup::async_trait]
impl Handler for Count {
    async fn send(&self, item: Outgoing<'_>) -> Reply<Outcome> {
        let (each, all) = &*self.0;
        let Some(calls) = item.key.parse().ok().and_then(|key: usize| each.get(key)) else {
            return Reply::new(Outcome::Refused, "no such key");
        };
        calls.fetch_add(1, Ordering::Relaxed);
        all.fetch_add(1, Ordering::Relaxed);
        Reply::new(Outcome::Delivered, "")
    }
}

/// Leaves so many pending items for `bank`, with nobody sending.
fn queue(site: &Site, rows: u64) -> Result {
    Runtime::new()?.block_on(async {
        let engine = Engine::connect(site.project().destination("bank", Destination::file("unused"))).await?;
        let order = Order::new("bench", "to fill the queue")?;
        engine.set_paused("bank", true, &order).await?;
        site.sql(&format!(
            r#"with recursive c(n) as (select 0 union all select n + 1 from c where n + 1 < {rows})
            insert into recoup_submit (destination, item_key, body)
            select 'bank', cast(n as text), '{{"payee":"p' || n || '","amount":1}}' from c"#
        ))?;
        engine.start_dispatcher();
        while site.sql("select min(id) from recoup_submit")?.is_some() {
            tokio::time::sleep(SLOW).await;
        }
        engine.stop_dispatcher().await;
        engine.set_paused("bank", false, &order).await?;
        engine.close().await;
        Result::Ok(())
    })?;
    site.sql(if site.is_postgres() { "vacuum analyze" } else { "analyze" })?;
    site.settle()
}

/// Items to a Rust handler that only counts: with the recommended concurrency, and a tenth as many with the default.
pub(crate) fn drain(site: &Site, other: &Site, rows: u64) -> Result<Figures> {
    let bulk = rate(site, rows, |it| it.concurrency(BULK_CONCURRENCY))?;
    Ok(vec![("items/s", bulk), ("items/s with defaults", rate(other, rows.div_ceil(10), |it| it)?)])
}

fn rate(site: &Site, rows: u64, tune: impl FnOnce(Destination) -> Destination) -> Result<f64> {
    queue(site, rows)?;
    let count = Count(Arc::new(((0..rows).map(|_| AtomicU8::new(0)).collect(), AtomicU64::new(0))));
    let project: Project = site.project().destination("bank", tune(Destination::handler(count.clone())));
    let began = Instant::now();
    let took = Runtime::new()?.block_on(async {
        let engine = Engine::connect(project).await?;
        engine.start_dispatcher();
        while count.0.1.load(Ordering::Relaxed) < rows && began.elapsed() < crate::outbox::PATIENCE {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        // This waits for the last outcomes to be committed.
        engine.stop_dispatcher().await;
        let took = began.elapsed();
        ensure_equal("open items", engine.drain(pending()).await?.items, 0)?;
        ensure_equal("lines in the last item's history", engine.item(rows as i64).await?.attempts.len(), 1)?;
        engine.close().await;
        Result::Ok(took)
    })?;
    let once = count.0.0.iter().filter(|calls| calls.load(Ordering::Relaxed) == 1);
    ensure_equal("items sent once", once.count() as u64, rows)?;
    Ok(rows as f64 / took.as_secs_f64())
}

/// One node and then three, to a bank that takes 100 ms and 16 requests at once from each.
pub(crate) fn nodes(one: &Site, three: &Site, rows: u64) -> Result<Figures> {
    let (one, three) = (rate_of_nodes(one, 1, rows / 3)?, rate_of_nodes(three, 3, rows)?);
    Ok(vec![("payments/s, one node", one), ("payments/s, three nodes", three), ("three / one", three / one)])
}

fn rate_of_nodes(site: &Site, nodes: usize, rows: u64) -> Result<f64> {
    queue(site, rows)?;
    site.write("recoup.yaml", [SHARED_BANK])?;
    let bank = Bank::start(Behaviour { latency: SLOW, ..Behaviour::default() })?;
    let start = |_| Ok(site.command(&["relay", "--drain"])?.env("BANK_URL", bank.url()).spawn()?);
    let children = (0..nodes).map(start).collect::<Result<Vec<_>>>()?;
    for mut child in children {
        ensure_equal(&site.errors()?, child.wait()?.code(), Some(0))?;
    }
    let requests = bank.requests();
    ensure_equal("requests and payments", (requests.len(), bank.ledger().len()), (rows as usize, rows as usize))?;
    ensure_equal("requests at once", bank.peak_concurrency(), 16 * nodes)?;
    let paying = requests.last().zip(requests.first()).map(|(last, first)| last.at - first.at).unwrap_or_default();
    Ok(rows as f64 / (paying + SLOW).as_secs_f64())
}
