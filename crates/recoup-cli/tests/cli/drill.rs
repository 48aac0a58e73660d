//! `recoup drill`.

use std::{fs, io::ErrorKind, net::TcpListener, path::Path};

use serde_json::{Value, json};

use crate::support::{Ended, Running, World, recoup_in};

/// Runs with no variable set.
#[track_caller]
fn exits(world: &World, code: i32, arguments: &str) -> Ended {
    Running::start(&mut recoup_in(&world.path(""), arguments)).exits(code)
}

fn lines(timeline: &Value) -> Vec<String> {
    let line = |entry: &Value| ["after", "subject", "what"].map(|key| entry[key].as_str().unwrap()).join(" ");
    timeline["entries"].as_array().unwrap().iter().map(line).collect()
}

/// Every kind of task, hook, destination and database. `PORT` is a listener's.
const EVERYTHING: &str = r#"
store: postgres://127.0.0.1:PORT/store
databases: { erp: "mysql://127.0.0.1:PORT/erp", local: "sqlite:local.db" }
console: { listen: "${LISTEN}" }
destinations:
  bank:
    http:
      url: http://127.0.0.1:PORT/pay
      auth: { oauth2: { token_url: "http://127.0.0.1:PORT/token", client_id: a, client_secret: "${SECRET}" } }
      signing: { secret: "${SIGNING_KEY}", secret_encoding: hex }
      tls: { ca: absent.pem }
      outcomes: { delivered: response.status == 201 }
      lookup: { url: "http://127.0.0.1:PORT/{{ key }}", delivered: true, absent: false }
  stream: { kafka: { brokers: "127.0.0.1:PORT" } }
  ledger: { file: ledger.jsonl }
  code: { handler: ours }
  chat: { slack: "http://127.0.0.1:PORT/hook" }
  pager: { pagerduty: { routing_key: "${PAGER_KEY}", url: "http://127.0.0.1:PORT/" } }
  mail: { email: { host: 127.0.0.1, port: PORT, from: a@example.com, to: b@example.com } }
outbox:
  routes: { "paid.*": stream, "*": ledger }
  databases: [erp]
alerts: { page: [chat, pager, mail], log: [code] }
pipelines:
  all:
    params: { file: }
    tasks:
      open:
        role: setup
        run: touch marker
        on_success: { notify: chat, message: "{{ task.outputs.id }}" }
      book: { after: [open], sql: create table t (a text), database: local }
      call: { after: [open], http: { url: "http://127.0.0.1:PORT/call" } }
      rust: { after: [open], handler: ours }
      pay:
        after: [open]
        batch:
          read: { file: "{{ params.file }}", columns: { kind: } }
          process: [ours]
          write: { file: out.csv }
          emit: { topic: seen }
          send:
            to: bank
            key: "{{ row.kind }}"
            on_delivered: { sql: insert into absent values (1), emit: { topic: "paid.{{ row.kind }}" } }
      hold: { after: [pay], run: touch marker, undo: { run: touch marker } }
      ship:
        after: [hold]
        http: { to: bank, url: /ship }
        retry: { max: 1, delay: 1h }
        on_retry: { run: touch marker }
        on_failure: { sql: delete from t, database: erp }
      close: { role: teardown, after: [open, ship], run: touch marker }
"#;

#[test]
fn a_drill_touches_nothing_and_needs_no_secret_or_input() {
    let (world, listener) = (World::sqlite(), TcpListener::bind("127.0.0.1:0").unwrap());
    world.write("recoup.yaml", EVERYTHING.replace("PORT", &listener.local_addr().unwrap().port().to_string()));
    fs::create_dir(world.path("tmp")).unwrap();
    let mut command = recoup_in(&world.path(""), "drill all --fail ship --lose-replies bank:1 --items 3 --json");
    let timeline = Running::start(command.env("TMPDIR", world.path("tmp"))).exits(0).json();

    let lines = lines(&timeline);
    let expected = "open:on_success success, book success, call success, rust success, chat notice, bank reply_lost, \
        bank found, ledger delivered, stream delivered, ship retry, ship:on_retry success, ship:on_failure success, \
        hold undone, close success, chat page, pager page, mail page, code notice";
    for line in expected.split(", ") {
        assert!(lines.iter().any(|it| it.ends_with(line)), "no {line:?} in {lines:#?}");
    }
    assert_eq!(timeline["report"]["items"]["delivered"], 3);
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(world.files(), ["invoices.csv", "recoup.yaml", "tmp"]);
    assert_eq!(fs::read_dir(world.path("tmp")).unwrap().count(), 0);
}

#[test]
fn it_tells_of_an_outage_in_a_few_lines() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples");
    let arguments = "drill settlement --down bank=3h --items 50 --at 2026-03-31";
    let drill = Running::start(&mut recoup_in(&examples.join("settlement"), arguments)).exits(0);
    drill.prints("oncall page `bank` has failed every request since 2026-03-31T00:00:00Z").prints("oncall resolved");
    drill.prints("the run has succeeded. Items: 50 delivered. 50 applied, 0 of them twice. 1 page in all.");
    assert!(drill.stdout.lines().count() < 30, "{}", drill.stdout);
}

#[test]
fn every_example_can_be_drilled() {
    for folder in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples")).unwrap() {
        let folder = folder.unwrap().path();
        for pipeline in recoup_config::load_for_drill(&folder.join("recoup.yaml")).unwrap().pipelines.keys() {
            let timeline = Running::start(&mut recoup_in(&folder, &format!("drill {pipeline} --json"))).exits(0).json();
            assert_eq!((&timeline["report"]["state"], &timeline["took"]), (&json!("success"), &json!("0s")));
        }
    }
}

#[test]
fn flags_script_tasks_and_their_undos() {
    let world = World::sqlite();
    world.define(
        "job: { defaults: { timeout: 1h, retry: { max: 2, delay: 5m, only: [75, timeout] } },
          tasks: { a: { run: a, undo: { run: b } }, b: { after: [a], run: c } } }",
    );
    let timeline = exits(&world, 0, "drill job --fail a:1=75 --slow b=2h --fail a:undo:1=timeout --json").json();
    let expected = "0s a retry, 5m a success, 5m b started, 1h5m b retry, 1h10m b started, 2h10m b retry, \
        2h15m b started, 3h15m b failed, 3h15m a:undo started, 4h15m a:undo retry, 4h20m a:undo success, 4h20m a undone";
    let of_tasks = lines(&timeline).into_iter().filter(|line| !line.contains(" log ") && !line.contains(" oncall "));
    assert_eq!(of_tasks.collect::<Vec<_>>().join(", "), expected);
    exits(&world, 0, "drill job --fail a").prints("a failed attempt 1").prints("b upstream_failed");
    let unheard = exits(&world, 0, "drill job --fail a --down oncall=1d");
    assert_eq!(unheard.prints("No page has reached anybody").stderr, "");
    exits(&world, 0, "drill job --skip a").prints("b skipped");
    exits(&world, 0, "drill job --slow a=2h --limit 30m").prints("After 30m the run is not over");
}

#[test]
fn a_mistake_says_what_to_do() {
    let world = World::sqlite();
    for (arguments, words) in [
        ("setlement", "did you mean `settlement`?"),
        ("settlement --fail imprt", "did you mean `import`?"),
        ("settlement --fail import:-1", "put a whole number after the colon"),
        ("settlement --fail import=timout", "did you mean `timeout`?"),
        ("settlement --down bnak=3h", "did you mean `bank`?"),
        ("settlement --down bank", "as in bank=3h"),
        ("settlement --down bank=3h..1h", "must end after it begins"),
        ("settlement --at 9999-12-01 --limit 100d", "lower its limit"),
        ("settlement -c absent.yaml", "Give -c the path of a configuration"),
        ("settlement --items 10001", "at most 10000 items"),
    ] {
        exits(&world, 2, &format!("drill {arguments}")).says(words);
    }
    world.configure("timeout: 2s", "timeout: ${PATIENCE}");
    exits(&world, 2, "drill settlement")
        .says("timeout: the environment variable `PATIENCE` is not set")
        .says("Export the variable");
}

#[test]
fn rust_code_is_needed_to_run_and_not_to_look() {
    let world = World::sqlite();
    world.define("job: { tasks: { a: { handler: fetch } } }");
    world.exits(2, "run job").says("`fetch` is Rust code that this program does not have; run this with the program");
    assert_eq!(world.json(0, "runs"), json!([]));
}
