//! Each key reaches the setting that it names.

use std::{fs, time::Duration};

use recoup::{
    Action, BreakerRules, Defaults, Engine, Failure, Limits, RetryPolicy, Role, RunRequest, RunState, Target,
    TriggerRule, Window,
    batch::{Rejection, SkipClass, SkipCounts},
};

use crate::{batch_of, folder, load, load_in, task};

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[test]
fn the_top_level() {
    assert_eq!(load("pipelines:", &[]).unwrap().store.expose(), "sqlite:recoup.db");
    let yaml = "
lease: 1m
workers: 2
max_retry_delay: 1h30m
defaults:
  timeout: 2d
  retry: { max: 3, delay: 5m, factor: 1.5, max_delay: 1h, jitter: 0.25, only: [75, timeout], except: lost }
destinations: { a: { file: a }, b: { file: b } }
outbox: { routes: { z.*: b, '*': a } }
alerts: { page: a, log: [b, a] }";
    let project = load(yaml, &[]).unwrap();
    assert_eq!((project.lease, project.workers, project.max_retry_delay), (seconds(60), 2, seconds(5400)));
    let retry = RetryPolicy::every(seconds(300), 3).factor(1.5).unwrap().jitter(0.25).unwrap().max_delay(seconds(3600));
    let retry = retry.only([Failure::Exit(75), Failure::Timeout]).except([Failure::Lost]);
    assert_eq!(project.defaults, Defaults { retry: Some(retry), timeout: Some(seconds(172_800)) });
    assert_eq!(format!("{:?}", project.routes), r#"{"z.*": "b", "*": "a"}"#);
    assert_eq!([project.alerts.page.concat(), project.alerts.log.concat()], ["a", "ba"]);
}

#[test]
fn a_destination() {
    let yaml = "
policies: { bank: { steps: [6x10s, 3x1m, 3x5m, 3x10m, 3x30m, 3x1h] } }
destinations:
  a: { file: a, breaker: false, retry: { max: 0 } }
  b:
    http:
      url: http://127.0.0.1
      outcomes: { delivered: response.status == 201 }
      lookup:
        url: http://127.0.0.1/{{ idempotency_key }}
        delivered: response.status == 200
        absent: response.status == 404 and response.json.code == 'NONE'
        after: 5s
    timeout: 2s
    retry: bank
    concurrency: 64
    rate: 100/s
    idempotent: 1m
    closed: { from: 23:30, to: 00:30, timezone: Asia/Seoul, days: sat }
    breaker: { failures: 3, page_after: 1s }";
    let project = load(yaml, &[]).unwrap();
    let (a, b) = (&project.destinations["a"], &project.destinations["b"]);
    assert_eq!((a.limits.breaker.failures, a.retry.max(), a.timeout), (0, 0, seconds(30)));
    assert_eq!((b.timeout, b.idempotent, &b.retry), (seconds(2), Some(seconds(60)), &RetryPolicy::for_destinations()));
    let closed = vec![Window::new("23:30", "00:30", "Asia/Seoul").unwrap().on(&["sat"]).unwrap()];
    let breaker = BreakerRules { failures: 3, page_after: seconds(1) };
    assert_eq!(
        b.limits,
        Limits { concurrency: 64, concurrency_per_node: None, rate: "100/s".parse().ok(), closed, breaker }
    );
    assert!(matches!(&b.target, Target::Http(http) if http.lookup.as_ref().unwrap().rules.after == seconds(5)));
}

#[test]
fn a_pipeline() {
    let yaml = "
databases: { other: 'sqlite:other.db' }
pipelines:
  p:
    timezone: Asia/Seoul
    defaults: { timeout: 1s }
    tasks:
      a: { run: 'true', env: { CODE: 007, RATE: 1.50 }, role: setup, allow_failure: true, timeout: 2s }
      b: { sql: 'select :n', bind: { n: 5 }, database: other, after: a, trigger_rule: all_success }";
    let pipeline = &load(yaml, &[]).unwrap().pipelines["p"];
    assert_eq!((pipeline.timezone.iana_name(), pipeline.defaults.timeout), (Some("Asia/Seoul"), Some(seconds(1))));
    let (a, b) = (&pipeline.tasks["a"], &pipeline.tasks["b"]);
    assert_eq!((a.role, a.allow_failure, a.settings.timeout), (Role::Setup, true, Some(seconds(2))));
    assert_eq!((&*b.after.concat(), b.trigger_rule), ("a", Some(TriggerRule::AllSuccess)));
    let (Action::Run(command), Action::Sql(sql)) = (&a.action, &b.action) else { panic!("wrong kinds") };
    assert_eq!(command.env.values().map(|it| it.source().as_str().unwrap()).collect::<Vec<_>>(), ["007", "1.50"]);
    assert_eq!((sql.database.as_deref(), sql.bind["n"].source().to_json().as_str()), (Some("other"), "5"));
}

#[test]
fn items_and_skip_limits() {
    let lines = "
batch:
  read: { sql: select * from due, key: id }
  chunk: 50
  skip: { duplicate: unlimited, invalid: 2, total: 100 }
  send:
    to: d
    key: '{{ row.id }}'
    body: { fee: 0.10, due: 2026-03-31 }
    amount: net
    wait: false
    on_refused: { emit: [{ topic: a }, { topic: b, key: k, payload: [1] }] }";
    let project = load(&(task(lines) + "destinations: { d: { file: d } }"), &[]).unwrap();
    let (batch, send) = (batch_of(&project), batch_of(&project).send.as_ref().unwrap());
    assert_eq!((batch.chunk, send.amount.as_deref(), send.wait), (50, Some("net"), false));
    let body = send.body.as_ref().unwrap().source();
    assert_eq!(body.to_json(), r#"{"fee":0.10,"due":"2026-03-31"}"#);
    assert_eq!(body.get("due").unwrap().type_name(), "date");
    assert!(send.on_delivered.is_none() && send.on_refused.as_ref().unwrap().emit[1].payload.is_some());
    for (class, limit) in [(SkipClass::Duplicate, 100), (SkipClass::Invalid, 2), (SkipClass::Conflict, 0)] {
        let allows =
            |before| batch.skip.allow(&Rejection::new(class, ""), &SkipCounts::from([(class, before)])).is_ok();
        assert_eq!((0..200).position(|before| !allows(before)), Some(limit));
    }
}

/// Sources and sinks show their settings only by what they do.
#[tokio::test]
async fn files_and_tables() {
    let yaml = r#"
pipelines:
  p:
    tasks:
      table:
        sql:
          - create table t (id text primary key, due date, cents bigint)
          - insert into t values ('=1', null, 0)
      import:
        after: table
        batch:
          read:
            file: in.txt
            delimiter: "\t"
            columns:
              id:
              kind: text
              due: { from: Due Date, type: date, date_order: day_first }
              amount: { type: minor_units, scale: 2, decimal_mark: comma, unit: EUR }
              note: { optional: true }
            trailer: { marker: End, columns: { count: { position: 2, type: integer } } }
          where: row.kind == "pay"
          set: { cents: "{{ row.amount + 1 }}" }
          write: { table: t, columns: [id, due, cents], upsert: id }
          totals: amount
          expect: { count: "{{ trailer.count }}", totals: { amount: 123550 } }
      export:
        after: import
        batch:
          read: { sql: select * from t, key: id }
          write: { file: out.jsonl, format: csv, columns: [cents, id, due], escape_formulas: false }"#;
    let input = "id\tkind\tDue Date\tamount\n=1\tpay\t01/02/2026\t1.234,50 EUR\n2\thold\t01/02/2026\t1\nEnd\t2\t\t\n";
    let folder = folder(&[("recoup.yaml", yaml), ("in.txt", input)]);
    let engine = Engine::connect(load_in(&folder, &[]).unwrap()).await.unwrap();
    let report = engine.run(&RunRequest::new("p")).await.unwrap();
    engine.close().await;
    assert_eq!(report.state, RunState::Success, "{report:?}");
    let written = fs::read_to_string(folder.path().join("out.jsonl")).unwrap();
    assert_eq!(written.lines().collect::<Vec<_>>(), ["cents,id,due", "123451,=1,2026-02-01"]);
}
