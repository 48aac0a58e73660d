//! How much of what a slow bank allows is used.

use std::time::Duration;

use recoup_bank::{Bank, Behaviour};

use crate::{Result, ensure_equal, report::Figures, site::Site};

const LATENCY: Duration = Duration::from_millis(20);
const CONCURRENCY: usize = 64;
const PIPELINE: &str = r#"
store: ${DATABASE_URL}
destinations:
  bank:
    http: { url: "${BANK_URL}/transfers", outcomes: { delivered: response.status == 201 } }
    concurrency: 64
  ledger: { file: ledger.jsonl }
outbox: { routes: { paid: ledger } }
pipelines:
  pay:
    tasks:
      pay:
        batch:
          read: { file: in.csv, columns: { payee: text, amount: integer } }
          totals: [amount]
          send:
            to: bank
            key: "{{ row.payee }}"
"#;
const HOOK: &str = r#"
            on_delivered:
              sql: insert into payouts values (:payee, :amount)
              emit: { topic: paid, key: "{{ row.payee }}" }
"#;

pub(crate) fn measure(site: &Site, rows: u64, booked: bool) -> Result<Figures> {
    site.write("in.csv", ["payee,amount".to_owned()].into_iter().chain((1..=rows).map(|n| format!("payee {n},{n}"))))?;
    site.write("recoup.yaml", [PIPELINE, if booked { HOOK } else { "" }])?;
    site.sql("create table payouts (payee text primary key, amount bigint not null)")?;
    let bank = Bank::start(Behaviour { latency: LATENCY, ..Behaviour::default() })?;
    let cost = site.recoup(&["run", "pay"], &bank.url())?;

    let requests = bank.requests();
    ensure_equal("requests and payments", (requests.len(), bank.ledger().len()), (rows as usize, rows as usize))?;
    ensure_equal("requests at once", bank.peak_concurrency().max(CONCURRENCY), CONCURRENCY)?;
    ensure_equal("payouts", site.sql("select count(*) from payouts")?, Some(rows as i64 * i64::from(booked)))?;
    let paying =
        requests.last().zip(requests.first()).map(|(last, first)| last.at - first.at).unwrap_or_default() + LATENCY;
    let rate = rows as f64 / paying.as_secs_f64();
    let allowed = CONCURRENCY as f64 / LATENCY.as_secs_f64();
    Ok(vec![("payments/s", rate), ("% of 3,200/s", 100.0 * rate / allowed), ("seconds, start to exit", cost.seconds)])
}
