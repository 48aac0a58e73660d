//! Failure handling through the binary, with real processes, signals and crashes.

use std::{
    fmt::Write as _,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::mpsc,
};

use recoup_bank::{Behaviour, Fault};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    examples::each,
    support::{RUN, World, on_both, owed, until, wait_for},
};

on_both!(
    all_415_graphs_end_as_in_airflow,
    a_hundred_failing_tasks_spend_one_budget_and_page_once,
    after_kill_9_callbacks_undo_and_teardown_still_run,
    a_failed_undo_pages_and_can_be_marked,
    resume_honours_a_mark,
    a_cancelled_run_is_cleaned_up_without_doing_its_work,
    an_order_acts_only_on_what_its_operator_saw,
    a_stopped_run_is_polite_to_its_commands,
    a_run_ahead_of_its_fire_says_so,
    nothing_before_a_payment_is_undone,
    a_teardown_does_not_wait_for_a_stuck_item,
    a_failure_is_resumed_while_a_server_waits_for_items,
    a_run_timeout_is_polite_first,
    a_blocked_run_pages_once_with_the_command_that_frees_it,
    a_run_waits_for_its_turn,
    logs_are_followed_and_capped,
    mark_cannot_pass_open_items_and_run_does_not_lift_a_cancel,
    a_file_that_changes_under_an_unfinished_run_is_named,
    an_http_task_borrows_a_destination,
    an_interrupted_task_asks_its_own_database_whether_it_committed,
);

const JOB: &str = "run job --date 2026-03-31";

fn all_415_graphs_end_as_in_airflow(world: World) {
    let lines = include_str!("../../../recoup-core/tests/rules/graph/dags.jsonl").lines();
    let cases: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    // Each schedule has one fire to catch up on, so that one process runs them all.
    let start = (jiff::Timestamp::now().checked_sub(jiff::SignedDuration::from_hours(100 * 24)).unwrap()).to_string();
    let (cron, start) = (format!("0 0 1 {} *", &start[5..7]), format!("{}-01", &start[..7]));
    let mut pipelines = String::new();
    for case in &cases {
        writeln!(pipelines, "{}:\n  schedule: {{ cron: {cron}, catchup: true, start: {start} }}\n  tasks:", case["id"])
            .unwrap();
        for task in case["tasks"].as_array().unwrap() {
            let code =
                [("failed", 1), ("skipped", 99)].iter().find(|(end, _)| task["ends"] == *end).map_or(0, |it| it.1);
            let [name, after, rule, role] = ["name", "after", "rule", "role"].map(|key| &task[key]);
            writeln!(
                pipelines,
                "    {name}: {{ after: {after}, trigger_rule: {rule}, role: {role}, run: exit {code} }}"
            )
            .unwrap();
        }
    }
    world.define(&pipelines);
    let server = world.serve();
    for count in 1..=415 {
        until("another run has ended", || server.text(1).matches(" ended: ").count() >= count);
    }
    let runs = world.rows("select id, pipeline, state from recoup_run", "id");
    let tasks = "select run_id || ' ' || (100 + position) as place, run_id, state, attempts from recoup_task";
    let tasks = world.rows(tasks, "place");
    for case in &cases {
        let run = runs.iter().find(|run| case["id"] == run[1]).unwrap();
        let tasks: Vec<_> = tasks.iter().filter(|task| task[1] == run[0]).collect();
        let states: Vec<_> = tasks.iter().map(|task| &*task[2]).collect();
        let ran: Vec<_> = (0..tasks.len()).flat_map(|at| vec![at; tasks[at][3].parse().unwrap()]).collect();
        let outcome = json!({ "states": states, "ran": ran });
        assert!(case["outcomes"].as_array().unwrap().contains(&outcome), "{}: {outcome}", case["id"]);
        assert_eq!(run[2], if states.contains(&"failed") { "failed" } else { "success" }, "{}", case["id"]);
    }
}

fn a_hundred_failing_tasks_spend_one_budget_and_page_once(world: World) {
    let tasks: String = (0..100).map(|n| format!("    t{n}: {{ run: exit 1 }}\n")).collect();
    world.define(&format!(
        "job:\n  retry_budget: 10\n  defaults: {{ retry: {{ max: 5, delay: 1ms }} }}\n  tasks:\n{tasks}"
    ));
    let attempts = each(&world.json(1, JOB), "attempts");
    assert_eq!(attempts.as_array().unwrap().iter().filter_map(Value::as_u64).sum::<u64>(), 110);
    assert_eq!(world.pages(), ["open pipeline:job"]);
}

fn after_kill_9_callbacks_undo_and_teardown_still_run(world: World) {
    world.define(
        r#"job:
  tasks:
    up: { role: setup, run: echo up >> trace }
    book:
      after: [up]
      run: echo book >> trace
      undo: { run: 'echo undo >> trace; test $RECOUP_ATTEMPT = 2 || sleep 600' }
    work:
      after: [book]
      run: echo made=half > $RECOUP_OUTPUT; echo working; sleep 600
      on_failure: { run: 'echo "$MADE: $RECOUP_ERROR" >> trace', env: { MADE: "{{ task.outputs.made }}" } }
    down: { role: teardown, after: [up, work], run: 'echo down >> trace; test $RECOUP_ATTEMPT = 2 || sleep 600' }"#,
    );
    let has_outputs = || {
        world.read("trace").contains("book") && world.json(0, "show job")["tasks"]["work"]["outputs"]["made"] == "half"
    };
    let has_begun = |what| world.read("trace").ends_with(what);
    for moment in [&has_outputs as &dyn Fn() -> bool, &|| has_begun("undo\n"), &|| has_begun("down\n")] {
        let mut running = world.spawn(JOB);
        until("the moment to kill it", moment);
        running.signal(Signal::KILL);
        running.wait();
    }
    assert_eq!(each(&world.json(1, JOB), "state"), json!(["success", "undone", "failed", "success"]));
    assert_eq!(world.read("trace"), "up\nbook\nhalf: Recoup stopped during this attempt\nundo\nundo\ndown\ndown\n");
    // A kill may make the same page go out again.
    let mut pages = world.json_lines("pages.jsonl");
    pages.dedup();
    assert_eq!((pages.len(), &pages[0]["cause"]), (1, &json!("pipeline:job")));
}

fn a_failed_undo_pages_and_can_be_marked(world: World) {
    world.define(
        "job:
  tasks:
    a: { noop: true, undo: { run: echo a >> trace } }
    b: { after: [a], noop: true, undo: { run: exit 1, retry: { max: 2, delay: 1ms } } }
    c: { after: [b], run: test -e mended }",
    );
    assert_eq!(world.json(1, JOB)["follow_ups"]["b:undo"]["attempts"], 3);
    assert_eq!(
        (world.pages(), world.read("trace")),
        (vec!["open pipeline:job".into(), "open cleanup:job".into()], String::new())
    );
    let run = world.run_id();
    world.exits(2, &format!("mark {run} c success --why hurry")).says("`b:undo` is not done");
    world.exits(0, &format!("mark {run} b:undo success --why 'by hand'"));
    let mut server = world.serve();
    until("the rollback is finished", || world.pages().contains(&"resolve cleanup:job".into()));
    server.signal(Signal::TERM);
    server.exits(0);
    assert_eq!((world.read("trace"), &world.json(0, "audit")[0]["command"]), ("a\n".into(), &json!("mark success")));
    world.write("mended", "");
    world.exits(0, JOB);
}

fn resume_honours_a_mark(world: World) {
    world.define(
        "job:
  tasks:
    a: { run: echo a >> trace, undo: { run: echo undo >> trace } }
    b: { after: [a], run: echo b >> trace, undo: { run: exit 1 } }
    c: { after: [b], run: exit 1 }",
    );
    world.exits(1, JOB);
    let run = world.run_id();
    for mark in ["b:undo success", "a failed"] {
        world.exits(0, &format!("mark {run} {mark} --why checked"));
        world.exits(1, &format!("resume {run}"));
        assert_eq!(world.read("trace"), "a\nb\nundo\n");
    }
}

fn an_order_acts_only_on_what_its_operator_saw(world: World) {
    world.define("job: { tasks: { a: { run: exit 1 } } }");
    let (stale, fresh, run) = (world.json(1, JOB), world.json(1, JOB), world.run_id());
    let orders = |seen: &Value| {
        let task = &seen["tasks"]["a"]["version"];
        [
            format!("cancel {run} --version {}", seen["version"]),
            format!("mark {run} a skipped --version {task}"),
            format!("clear {run} a --version {task}"),
        ]
        .map(|order| order + " --why seen")
    };
    for order in orders(&stale) {
        world.exits(2, &order).says("has changed meanwhile");
    }
    assert_eq!(world.json(0, "audit"), json!([]));
    for (order, code) in orders(&fresh).iter().zip([0, 0, 2]) {
        world.exits(code, order);
    }
}

fn a_cancelled_run_is_cleaned_up_without_doing_its_work(world: World) {
    world.define(
        "job:
  tasks:
    up: { role: setup, run: echo up >> trace }
    work: { after: [up], run: echo work >> trace; sleep 600 }
    down: { role: teardown, after: [up, work], run: test -e mended && echo down >> trace }",
    );
    let running = world.spawn(JOB);
    until("it works", || world.read("trace") == "up\nwork\n");
    world.exits(0, &format!("cancel {} --why enough", world.run_id()));
    running.exits(1);
    world.write("mended", "");
    let page = world.json_lines("pages.jsonl")[0]["summary"].as_str().unwrap().to_owned();
    let cleared = world.exits(0, page.rsplit("`recoup ").next().unwrap().trim_end_matches(['`', '.']));
    world.exits(0, cleared.suggestions()[0]).prints("is cancelled");
    assert_eq!(world.read("trace"), "up\nwork\ndown\n");
    assert_eq!(world.pages(), ["open cleanup:job", "resolve cleanup:job"]);
}

fn a_stopped_run_is_polite_to_its_commands(world: World) {
    world.define("job: { tasks: { a: { run: 'trap \"touch polite\" TERM; sleep 600 & touch begun; wait' } } }");
    let mut run = world.spawn(JOB);
    until("it is running", || world.path("begun").exists());
    run.signal(Signal::TERM);
    run.wait();
    assert!(world.path("polite").exists());
}

fn a_run_ahead_of_its_fire_says_so(world: World) {
    world.define("job: { schedule: '@daily', tasks: { a: { noop: true } } }");
    assert_eq!(world.json(0, JOB)["notes"], json!([]));
    world.exits(0, "run job --date 2999-01-01").prints("2999-01-01T00:00:00+00:00, which is still to come");
}

fn nothing_before_a_payment_is_undone(world: World) {
    world.configure("      tables:\n", "      tables:\n        undo: { run: touch undone }\n");
    let more = "      aside: { noop: true, undo: { run: touch aside } }\n      last: { after: [pay], run: exit 1 }\n";
    world.configure("      import:\n", &format!("{more}      import:\n"));
    world.exits(1, RUN);
    assert_eq!((world.paid(), world.path("undone").exists(), world.path("aside").exists()), (owed(), false, true));
}

fn a_teardown_does_not_wait_for_a_stuck_item(world: World) {
    let more = "      up: { role: setup, run: echo up >> trace }
      report: { after: [up, pay], run: echo report >> trace }
      down: { role: teardown, after: [up, report], run: echo down >> trace }
";
    world.configure("      import:\n", &format!("{more}      import:\n"));
    world.bank.set_behaviour(Behaviour { rates: vec![(Fault::Refuse, 1000)], ..Behaviour::default() });
    assert_eq!((&world.json(3, RUN)["items"]["critical"], world.read("trace")), (&json!(3), "up\ndown\n".into()));
    world.exits(0, "items discard --state critical --why closed");
    world.exits(0, RUN);
    assert_eq!(world.read("trace"), "up\ndown\nup\nreport\ndown\n");
}

fn a_failure_is_resumed_while_a_server_waits_for_items(world: World) {
    world.configure("      import:\n", "      aside: { run: test -e mended }\n      import:\n");
    let settle = std::time::Duration::from_secs(3600);
    world.bank.set_behaviour(Behaviour { rates: vec![(Fault::Accept, 1000)], settle, ..Behaviour::default() });
    let run = world.json(0, "backfill settlement --from 2026-03-31 --to 2026-03-31 --queue")[0]["run"].clone();
    let _server = world.serve();
    until("only items are open", || world.runs("settling") == 1);
    world.write("mended", "");
    let _resuming = world.spawn(&format!("resume {run}"));
    until("it has gone again", || world.json(0, "show settlement")["tasks"]["aside"]["state"] == "success");
    world.exits(2, &format!("clear {run} import --why again")).says("`pay` has open items");
}

// On SQLite, a frozen process may hold the only writer.
#[test]
fn a_request_to_a_driver_that_dies_is_carried_out_once() {
    let world = World::postgres();
    world.define("job: { tasks: { slow: { run: sleep 600 }, fetch: { run: exit 1 } } }");
    world.configure("pipelines:", "lease: 5m\npipelines:");
    let mut driver = world.spawn(JOB);
    until("it has paged", || world.pages().len() == 1);
    driver.signal(Signal::STOP);
    let marking = world.spawn(&format!("mark {} fetch success --why copied", world.run_id()));
    until("it has asked", || !world.rows("select id from recoup_run_edit", "id").is_empty());
    drop(driver);
    marking.exits(0);
    let marks = world.rows("select id from recoup_audit where command = 'mark success'", "id");
    assert_eq!((marks.len(), world.rows("select id from recoup_run_edit", "id").len()), (1, 0));
    assert_eq!(each(&world.json(1, JOB), "state"), json!(["failed", "success"]));
}

fn a_run_timeout_is_polite_first(world: World) {
    world.define(
        r#"job:
  timeout: 2s
  tasks:
    polite: { run: "trap 'echo TERM >> trace; exit 0' TERM; sleep 600 & wait", retry: { max: 9, delay: 1ms } }
    deaf: { run: "trap '' TERM; while :; do echo beat >> beats; sleep 0.05; done & wait" }
    next: { after: [polite], run: echo next >> trace }
    down: { role: teardown, after: [next, deaf], run: "echo down >> trace; rm beats; sleep 0.3" }"#,
    );
    let report = world.json(1, JOB);
    assert_eq!(each(&report, "state"), json!(["failed", "failed", "skipped", "success"]));
    assert_eq!((world.read("trace"), &report["error"]), ("TERM\ndown\n".into(), &json!("the run timed out")));
    assert_eq!((world.path("beats").exists(), world.pages().len()), (false, 1));
}

fn a_blocked_run_pages_once_with_the_command_that_frees_it(world: World) {
    world.define("job:\n  max_active_runs: 1\n  tasks:\n    roll: { depends_on_past: true, run: test $RECOUP_DATE != 2026-03-30 }");
    world.exits(1, "run job --date 2026-03-30");
    let failed = world.run_id();
    for _ in 0..2 {
        world.exits(3, JOB).prints(&format!("`roll` waits for its success in run {failed}, where it is failed"));
    }
    assert_eq!(world.pages(), ["open pipeline:job", "open blocked:job"]);
    let _server = world.serve();
    let page = world.json_lines("pages.jsonl")[1]["summary"].as_str().unwrap().to_owned();
    world.exits(0, page.rsplit("`recoup ").next().unwrap().trim_end_matches(['`', '.']));
    until("both incidents are closed", || world.pages().len() == 4);
    until("both runs have succeeded", || world.runs("success") == 2);
}

fn a_run_waits_for_its_turn(world: World) {
    let work = format!("echo in >> trace; {}; echo out >> trace", wait_for("go"));
    world.define(&format!("job:\n  max_active_runs: 1\n  tasks:\n    work: {{ run: '{work}' }}"));
    let first = world.spawn("run job --date 2026-03-30");
    until("the first run works", || world.path("trace").exists());
    let mut second = world.spawn(JOB);
    second.until_it_says("waits for its turn");
    world.write("go", "");
    first.exits(0);
    second.exits(0);
    assert_eq!(world.read("trace"), "in\nout\nin\nout\n");
}

fn logs_are_followed_and_capped(world: World) {
    let talk = format!("echo first $RECOUP_ATTEMPT; {}; echo last; test $RECOUP_ATTEMPT = 2", wait_for("go"));
    world.define(&format!(
        "job:\n  tasks:\n    talk: {{ run: '{talk}', retry: {{ max: 1, delay: 1ms }} }}\n    shout: {{ run: seq 1000000 }}"
    ));
    let mut running = world.spawn(JOB);
    running.until_it_says("talk: running");
    let following = world.spawn("logs job talk --follow");
    until("it shows the running attempt", || following.text(0).contains("first 1"));
    world.write("go", "");
    assert_eq!(following.exits(0).stdout, "== talk, attempt 1\nfirst 1\nlast\n== talk, attempt 2\nfirst 2\nlast\n");
    running.exits(0);
    let log = world.json(0, "logs job shout")[0]["log"].as_str().unwrap().to_owned();
    assert!(
        log.contains("bytes are left out]") && log.ends_with("\n1000000\n") && (1 << 20..3 << 20).contains(&log.len())
    );
}

fn mark_cannot_pass_open_items_and_run_does_not_lift_a_cancel(world: World) {
    world.exits(0, "pause --destination bank --why checking");
    world.exits(3, RUN);
    let run = world.run_id();
    world.exits(2, &format!("mark {run} pay success --why hurry")).says("`pay` has open items");
    world.exits(0, &format!("cancel {run} --why 'wrong file'"));
    world.exits(0, "resume --destination bank --why checked");
    world.exits(0, &format!("clear {run} pay --why again"));
    let refused = world.exits(1, RUN);
    assert_eq!(world.bank.requests(), []);
    world.exits(0, refused.prints("is cancelled").suggestions()[0]);
    assert_eq!(world.paid(), owed());
}

fn a_file_that_changes_under_an_unfinished_run_is_named(world: World) {
    world.configure("      import:\n", "      gate: { after: [import], run: test -e open }\n      import:\n");
    world.exits(1, RUN);
    world.write("invoices.csv", "Ref,Supplier,Total\n");
    world.write("open", "");
    world.exits(1, RUN).says("invoices.csv has changed since `import` read it");
    world.exits(0, &format!("resume {}", world.run_id())).says("goes on with what was read");
}

fn an_http_task_borrows_a_destination(world: World) {
    let (listener, (heard, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for (status, mut stream) in [503, 200, 200, 200].into_iter().zip(listener.incoming().flatten()) {
            let head = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            heard.send(head.collect::<Vec<_>>()).unwrap();
            let body = r#"{"id": "H 1/2", "token": "s3cret-token"}"#;
            write!(stream, "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())
                .unwrap();
        }
    });
    world.define(
        r#"job:
  tasks:
    hold:
      http: { to: api, method: put, url: "holds/{{ date }}", outputs: { id: "{{ response.json.id }}" } }
      retry: { max: 1, delay: 1ms, only: [503] }
      undo: { http: { to: api, method: delete, url: "/holds/{{ task.outputs.id }}" } }
    next: { after: [hold], run: test $RECOUP_ATTEMPT = 2 }"#,
    );
    let api = format!("  api: {{ http: {{ url: 'http://{address}/v1/pay', auth: {{ bearer: s3cret-token }} }} }}");
    world.configure("destinations:", &format!("destinations:\n{api}"));
    world.exits(1, JOB);
    world.exits(0, JOB);
    let requests: Vec<Vec<String>> = requests.try_iter().collect();
    let put = "PUT /v1/holds/2026-03-31 HTTP/1.1";
    assert_eq!(
        Vec::from_iter(requests.iter().map(|head| &head[0])),
        [put, put, "DELETE /holds/H%201%2F2 HTTP/1.1", put]
    );
    assert!(requests.iter().all(|head| head.contains(&"authorization: Bearer s3cret-token".into())));
    let key = |at: usize| requests[at].iter().find(|line| line.starts_with("idempotency-key")).unwrap();
    assert!(
        key(0) == key(1) && key(1) != key(2) && key(1) != key(3),
        "a retry keeps its key, and new work gets a new one"
    );
    assert!(!world.exits(0, "logs job").prints("status 503").stdout.contains("s3cret"));
}

fn an_interrupted_task_asks_its_own_database_whether_it_committed(world: World) {
    world.define("job: { tasks: { post: { sql: create table posted (n bigint), database: books } } }");
    world.configure("pipelines:", "databases: { books: 'sqlite:books.db' }\npipelines:");
    world.exits(0, JOB);
    // The store as a crash leaves it just after the other database's commit.
    world.execute("update recoup_checkpoint set chunks = 0, progress = null");
    world.execute("update recoup_task set state = 'running'");
    world.execute("update recoup_run set state = 'running'");
    let report = world.json(0, &format!("cancel {} --why enough", world.run_id()));
    assert_eq!(each(&report, "state"), json!(["success"]));
}
