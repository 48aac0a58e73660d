//! What `serve` costs while idle, and how fast its pages and lists answer over a large store.

use std::time::{Duration, Instant};

use recoup::{
    Destination, Engine, Pipeline, RunRequest, Task,
    batch::{Batch, Column, ColumnType, FileSource, SendItems},
    handler::{Handler, Outcome, Outgoing, Reply},
};

use crate::{Result, ensure_equal, report::Figures, serve::Serving, site::Site};

/// Each settlement has a twentieth of the items. Two really run, and the rest are copies.
const SETTLEMENTS: u64 = 20;
const IDLE: Duration = Duration::from_secs(15);
const PAYING_DAY: &str = "2026-03-01";
const TOKEN: &str = "a-token-for-the-benchmark-and-nothing-else";
const CONSOLE: &str =
    "console: { listen: '127.0.0.1:0', operators: { bench: { rights: operate, token: '${TOKEN}' } } }";
pub(crate) const PROJECT: &str = r#"
store: ${DATABASE_URL}
destinations:
  bank: { file: bank.jsonl }
  ledger: { file: ledger.jsonl }
  oncall: { file: pages.jsonl }
outbox: { routes: { paid: ledger } }
alerts: { page: [oncall] }
pipelines:
  pay:
    tasks:
      pay:
        batch:
          read: { file: in.csv, columns: { payee: text, amount: integer } }
          totals: [amount]
          send: { to: bank, key: "{{ date }}/{{ row.payee }}" }
"#;

/// `PAID` and `STUCK` stand for the two real runs.
const PAGES: &[&str] = &[
    "/",
    "/incidents",
    "/incidents/1",
    "/pipelines",
    "/runs",
    "/runs?state=failed",
    "/runs?pipeline=p7",
    "/runs?search=r4711",
    "/runs/PAID",
    "/runs/STUCK",
    "/runs/STUCK/tasks/pay",
    "/items",
    "/items?state=critical",
    "/items?state=delivered",
    "/items?state=discarded",
    "/items?run=PAID",
    "/items?search=nobody",
    "/items/4711",
    "/items/review?command=retry&state=critical",
    "/events",
    "/events?state=critical",
    "/events?key=nobody",
    "/skips",
    "/charts",
    "/audit",
    "/metrics",
    "/api/v1/runs",
    "/api/v1/runs?state=failed",
    "/api/v1/runs/PAID",
    "/api/v1/runs/STUCK",
    "/api/v1/items",
    "/api/v1/items?state=critical",
    "/api/v1/items?run=STUCK",
    "/api/v1/events",
    "/api/v1/events?key=nobody",
    "/api/v1/incidents/1",
    "/api/v1/schedules",
];

/// Pays on one day, and refuses everything on the others.
struct Bank;

#[recoup::async_trait]
impl Handler for Bank {
    async fn send(&self, item: Outgoing<'_>) -> Reply<Outcome> {
        Reply::new(if item.key.starts_with(PAYING_DAY) { Outcome::Delivered } else { Outcome::Refused }, "HTTP 422")
    }
}

pub(crate) fn measure(site: &Site, items: u64) -> Result<Figures> {
    let runtime = tokio::runtime::Runtime::new()?;
    let [paid, stuck] = runtime.block_on(settle(site, items / SETTLEMENTS, [PAYING_DAY, "2026-03-02"]))?;
    grow(site, &paid, items / SETTLEMENTS, items / 10)?;
    let scheduled = |n| format!("  p{n}: {{ schedule: {{ cron: '@yearly' }}, tasks: {{ pay: {{ noop: true }} }} }}");
    site.write("recoup.yaml", [CONSOLE, PROJECT].map(String::from).into_iter().chain((0..20).map(scheduled)))?;
    site.settle()?;

    let server = Serving(site.command(&["serve"])?.env("TOKEN", TOKEN).spawn()?);
    let url = listening_at(site)?;
    std::thread::sleep(Duration::from_secs(2));
    let mut figures =
        vec![("idle, % of a core", server.percent_of_a_core(IDLE)?), ("idle, MB", server.megabytes("Rss:")?)];
    let client = reqwest::Client::builder().no_proxy().build()?;
    for page in PAGES {
        let (address, mut times) = (url.clone() + &page.replace("PAID", &paid).replace("STUCK", &stuck), Vec::new());
        for _ in 0..5 {
            let began = Instant::now();
            runtime.block_on(async {
                client.get(&address).bearer_auth(TOKEN).send().await?.error_for_status()?.text().await
            })?;
            times.push(began.elapsed());
        }
        times.sort();
        figures.push((page, times[2].as_secs_f64() * 1000.0));
    }
    Ok(figures)
}

/// Gives the id of a run for each day. Its items are all paid, or all critical.
pub(crate) async fn settle<const N: usize>(site: &Site, rows: u64, days: [&str; N]) -> Result<[String; N]> {
    site.write("in.csv", ["payee,amount".to_owned()].into_iter().chain((1..=rows).map(|n| format!("payee {n},{n}"))))?;
    let columns = vec![Column::new("payee", ColumnType::Text), Column::new("amount", ColumnType::Integer)];
    let send = SendItems::new("bank", "{{ date }}/{{ row.payee }}")?;
    let batch = Batch::new(FileSource::new("in.csv", columns)?).total("amount").send(send);
    let project = site.project().destination("bank", Destination::handler(Bank).concurrency(1000));
    let engine = Engine::connect(project.pipeline("pay", Pipeline::new().task("pay", Task::new(batch)))).await?;
    let mut runs = days.map(|_| String::new());
    for (run, day) in runs.iter_mut().zip(days) {
        let report = engine.run(&RunRequest::new("pay").date(day)).await?;
        let critical = report.items[&recoup::ItemState::Critical];
        ensure_equal("critical items", critical, if day == PAYING_DAY { 0 } else { rows })?;
        run.clone_from(&report.run);
    }
    engine.close().await;
    Ok(runs)
}

/// Copies the paid run and its items, and adds a sent event for each item.
fn grow(site: &Site, paid: &str, each: u64, runs: u64) -> Result {
    let (items, copies) = (each * SETTLEMENTS, SETTLEMENTS - 2);
    for sql in [
        format!("create table n as with recursive c(n) as (select 1 union all select n + 1 from c where n < {runs}) select n from c"),
        format!(
            "insert into recoup_run (id, pipeline, state, logical_time, date, interval_start, interval_end, params, started_at,
                began_at, ended_at)
            select 'r' || n, 'p' || (n % 20), case when n % 1000 = 0 then 'failed' else 'success' end, logical_time - n, date,
                interval_start, interval_end, params, started_at - n * 60 * cast(1000000 as bigint), began_at, ended_at
            from n, recoup_run where id = '{paid}'"
        ),
        format!(
            "insert into recoup_task (run_id, name, position, state, attempts, failures, crashes, started_at, ended_at, generation)
            select 'r' || n, name, 0, state, 1, 0, 0, started_at, ended_at, 0 from n, recoup_task where run_id = '{paid}'"
        ),
        format!(
            "insert into recoup_item (id, destination, item_key, digest, idempotency_key, body, row_values, amount, release_id, created_at)
            select id + (n + 1) * {each}, destination, n || item_key, digest, idempotency_key, body, row_values, amount, release_id,
                created_at
            from n cross join recoup_item where n <= {copies} and id <= {each}"
        ),
        format!(
            "insert into recoup_item_range (run_id, task, first_id, last_id, linked)
            select 'r' || n, 'pay', (n + 1) * {each} + 1, (n + 2) * {each}, 0 from n where n <= {copies}"
        ),
        format!("update recoup_item_counter set last_id = {items}"),
        "insert into recoup_outbox_event (topic, partition_key, payload) select 'paid', 'k' || (id % 1000), body from recoup_item".to_owned(),
        "insert into recoup_outbox_sent select id, id - 99, created_at from recoup_outbox_event where id % 100 = 0".to_owned(),
        "delete from recoup_outbox_open".to_owned(),
    ] {
        site.sql(&sql)?;
    }
    if site.is_postgres() {
        site.sql("vacuum analyze")?;
    }
    ensure_equal("items", site.sql("select count(*) from recoup_item")?, Some(items as i64))
}

fn listening_at(site: &Site) -> Result<String> {
    for _ in 0..600 {
        if let Some((url, _)) = site.errors()?.split_once("Listening on ").and_then(|(_, rest)| rest.split_once('\n')) {
            return Ok(url.to_owned());
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Err(format!("recoup serve: {}", site.errors()?).into())
}
