//! One cause, one page: how incidents open, remind and close.

use jiff::Timestamp;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    receivers::Hook,
    support::{RUN, World, on_both, until},
};

on_both!(
    a_hundred_failing_tasks_spend_the_budget_and_page_once,
    fifty_thousand_critical_items_page_once,
    a_kill_loses_neither_page_nor_digest,
    two_servers_remind_once_until_acknowledged,
    a_mark_closes_the_blocked_incident_with_no_server,
    a_stalled_outbox_pages_until_it_moves,
    undeliverable_alerts_are_kept_and_told_of_without_a_loop,
    critical_items_page_their_own_pipelines_route,
    an_outage_pages_the_pipelines_that_it_holds_up,
);

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

/// Runs the command that an incident or a page gives.
fn fix(world: &World, code: i32, told: &Value) {
    world.exits(code, text(&told["fix"]).strip_prefix("recoup ").unwrap());
}

fn a_hundred_failing_tasks_spend_the_budget_and_page_once(world: World) {
    let tasks: String = (0..100).map(|n| format!("\n    t{n}: {{ run: test -e up }}")).collect();
    world.define(&format!(
        "job:\n  retry_budget: 10\n  defaults: {{ retry: {{ max: 5, delay: 1ms }} }}\n  tasks:{tasks}"
    ));
    let report = world.json(1, "run job");
    let attempts = report["tasks"].as_object().unwrap().values().map(|task| task["attempts"].as_u64().unwrap());
    assert_eq!((attempts.sum::<u64>(), world.pages()), (110, vec!["open pipeline:job".into()]));
    let (page, log) = (world.json_lines("pages.jsonl").remove(0), world.json_lines("log.jsonl"));
    assert!(text(&page["summary"]).contains("spent its `retry_budget` of 10"), "{page}");
    assert_eq!((&page["runs"], text(&page["link"])), (&json!([report["run"]]), "http://127.0.0.1:7311/incidents/1"));
    assert!(log.len() == 1 && text(&log[0]["summary"]).contains("retried 10 failed attempts"), "{log:?}");
    assert_eq!(world.json(0, "incidents show 1")["occurrences"], 100);
    world.write("up", "");
    fix(&world, 0, &page);
    assert_eq!(world.pages(), ["open pipeline:job", "resolve pipeline:job"]);
}

fn fifty_thousand_critical_items_page_once(world: World) {
    world.define(
        "job:
  tasks:
    pay:
      batch:
        read: { file: in.csv, columns: { n: { type: integer }, amount: { type: decimal } } }
        chunk: 10000
        totals: [amount]
        send: { to: bank, key: '{{ row.n }}', body: 1 }",
    );
    // A folder cannot be appended to.
    let bank = "bank: { file: ., retry: { max: 0 }, breaker: false, concurrency: 500 }";
    world.configure("destinations:", &format!("destinations:\n  {bank}"));
    world.write("in.csv", (1..=50_000).fold("n,amount\n".to_owned(), |rows, n| rows + &format!("{n},{n}.01\n")));
    let mut run = world.spawn("run job");
    for tenth in 1..=10 {
        let sql = "select 1 as one, coalesce(max(occurrences), 0) as so_far from recoup_incident";
        let so_far = || world.rows(sql, "one")[0][1].parse::<u32>().unwrap();
        until("more items are critical", || {
            std::thread::sleep(std::time::Duration::from_millis(200));
            run.has_ended() || !world.pages().is_empty() && so_far() >= tenth * 5000
        });
    }
    run.exits(3);
    assert_eq!(world.pages(), ["open items:bank"]);
    let page = world.json_lines("pages.jsonl").remove(0);
    let rest = recoup::counted(50_000 - page["count"].as_u64().unwrap(), "item");
    let owed =
        "1250025500.00".parse::<recoup::Decimal>().unwrap() - text(&page["amount"]).parse::<recoup::Decimal>().unwrap();
    let words = format!("so far. Still under way, and may follow: {rest} (amount {})", recoup::grouped(owed));
    assert!(text(&page["extent"]).ends_with(&words), "{page}");
    let now = world.json(0, "incidents show 1");
    assert_eq!(text(&now["extent"]), "50,000 items (amount 1,250,025,500.00)");
    assert_eq!((&now["about"]["destination"], &now["runs"]), (&json!("bank"), &json!([world.run_id()])));
    assert!(text(&now["last_error"]).contains("cannot write"), "{now}");
    assert_eq!(text(&now["fix"]), "recoup items retry --destination bank --cause exhausted --why REASON");
}

fn a_kill_loses_neither_page_nor_digest(world: World) {
    let hook = Hook::start();
    hook.fail(10_000, 503, "down");
    world.define("job:\n  tasks:\n    a: { run: exit 1, retry: { max: 1, delay: 1ms } }");
    let oncall = format!("http: {{ url: '{}' }}, retry: {{ max: 9999, delay: 200ms }}", hook.url);
    world.configure("file: pages.jsonl", &oncall);
    let mut run = world.spawn("run job");
    until("the page has failed, and that is recorded", || hook.times().len() > 1);
    run.signal(Signal::KILL);
    assert_eq!((run.wait().code, hook.taken(), world.read("log.jsonl")), (None, Vec::new(), String::new()));
    world.exits(0, "incidents").says("an alert has not reached `oncall`: 503 down");
    hook.fail(0, 200, "");
    world.exits(0, "relay --drain");
    let pages = hook.taken();
    assert!(!pages.is_empty() && pages.iter().all(|page| *page == pages[0]), "{pages:?}");
    assert_eq!([text(&pages[0]["action"]), text(&pages[0]["last_error"])], ["open", "`a`: exit code 1"]);
    let log = world.json_lines("log.jsonl");
    assert!(log.len() == 1 && text(&log[0]["summary"]).contains("retried 1 failed attempt"), "{log:?}");
}

fn two_servers_remind_once_until_acknowledged(world: World) {
    world.define("job: { tasks: { a: { run: exit 1 } } }\nclock: { tasks: { a: { run: exit 1 } } }");
    world.configure("log: [log]", "remind_every: 1s");
    world.exits(1, "run job --date 2026-03-01");
    world.exits(1, "run clock");
    let _servers = [world.serve(), world.serve()];
    let count = |page: &str| world.pages().iter().filter(|it| *it == page).count();
    until("it has reminded", || count("remind pipeline:job") >= 3);

    world.exits(2, "incidents ack 1 --version 7 --why early").says("has changed meanwhile");
    let acknowledged = world.json(0, "incidents ack 1 --version 1 --why 'on it'");
    assert_eq!([text(&acknowledged["state"]), text(&acknowledged["acknowledged_by"])], ["acknowledged", "tester"]);
    assert_eq!(world.json(0, "audit")[0]["command"], "incidents ack");
    let ticks = count("remind pipeline:clock");
    until("time has passed", || count("remind pipeline:clock") >= ticks + 3);
    let pages = world.json_lines("pages.jsonl").into_iter().filter(|page| page["incident"] == 1);
    let times: Vec<Timestamp> = pages.map(|page| text(&page["at"]).parse().unwrap()).collect();
    assert!(times.iter().all(|at| *at <= text(&acknowledged["acknowledged_at"]).parse().unwrap()), "{times:?}");
    let rounds = times.last().unwrap().duration_since(times[0]).as_secs_f64().ceil() as usize;
    assert!(times.len() <= rounds + 2, "some reminder went twice: {times:?}");

    world.exits(1, "run job --date 2026-03-02");
    until("the new failure pages", || count("open pipeline:job") == 2);
    let again = world.json(0, "incidents show 1");
    assert_eq!((text(&again["state"]), text(&again["extent"])), ("open", "2 runs"));
}

fn a_mark_closes_the_blocked_incident_with_no_server(world: World) {
    world.define("job: { tasks: { a: { run: exit 1, depends_on_past: true } } }");
    let first = world.json(1, "run job --date 2026-03-01")["run"].clone();
    world.exits(3, "run job --date 2026-03-02");
    let blocked = world.json(0, "incidents show 2");
    assert_eq!(text(&blocked["fix"]), format!("recoup resume {}", text(&first)));
    world.exits(0, "relay --drain");
    assert_eq!(world.json(0, "incidents")[0]["cause"], "blocked:job");
    world.exits(0, &format!("mark {} a skipped --why 'done by hand'", text(&first)));
    assert_eq!(world.json(0, "incidents --state closed")[0]["cause"], "blocked:job");
}

fn a_stalled_outbox_pages_until_it_moves(world: World) {
    world.configure("page: [oncall]", "page: [oncall]\n  stalled_after: 1s");
    world.configure("file: ledger.jsonl", &format!("http: {{ url: '{}' }}\n    rate: 1/h", Hook::start().url));
    world.exits(0, "migrate");
    world.execute("insert into recoup_outbox (topic, payload) values ('payout.a', '1'), ('payout.b', '2')");
    let _server = world.serve();
    until("it pages", || world.pages() == ["open stalled:ledger"]);
    assert_eq!(text(&world.json(0, "incidents show 1")["extent"]), "1 event");
    world.exits(0, "events discard --state init --why stale");
    until("it closes", || world.pages() == ["open stalled:ledger", "resolve stalled:ledger"]);
}

fn undeliverable_alerts_are_kept_and_told_of_without_a_loop(world: World) {
    let hooks = [Hook::start(), Hook::start()];
    world.define("job: { tasks: { a: { run: exit 1 } } }");
    world.configure("page: [oncall]", "page: [oncall, a, b]");
    for (name, hook) in ["a", "b"].into_iter().zip(&hooks) {
        hook.fail(1000, 404, "no_service");
        world.configure("destinations:", &format!("destinations:\n  {name}: {{ http: {{ url: '{}' }} }}", hook.url));
    }
    world.exits(1, "run job");
    for _ in 0..3 {
        world.exits(3, "relay --drain").prints("4 alerts not delivered");
    }
    let mut pages = world.pages();
    pages.sort();
    assert_eq!(pages, ["open alerts:a", "open alerts:b", "open pipeline:job"]);
    assert_eq!(hooks.each_ref().map(|hook| hook.times().len()), [2, 2]);
    world.exits(0, "alerts").prints("critical").prints("Pipeline job has failed 404 no_service");

    let id_of = |cause: &str| {
        let incidents = world.json(0, "incidents");
        incidents.as_array().unwrap().iter().find(|it| it["cause"] == cause).unwrap()["id"].clone()
    };
    hooks[0].fail(0, 200, "");
    fix(&world, 0, &world.json(0, &format!("incidents show {}", id_of("alerts:a"))));
    world.exits(3, "relay --drain");
    assert!(hooks[0].taken().iter().any(|page| page["cause"] == "pipeline:job"));
    assert_eq!(world.pages().last().unwrap(), "resolve alerts:a");
    world.exits(0, &format!("incidents close {} --why 'the channel is gone'", id_of("alerts:b")));
    assert!(text(&world.json(0, "audit")[0]["target"]).ends_with("giving up 3 alerts"));
    world.exits(0, "relay --drain");
    assert_eq!(world.json(0, "alerts"), json!([]));
}

fn critical_items_page_their_own_pipelines_route(world: World) {
    world.bank.set_behaviour(recoup_bank::Behaviour::default().always("Birch", recoup_bank::Fault::Refuse));
    world.configure("  oncall:", "  finance: { file: finance.jsonl }\n  oncall:");
    world.configure("  settlement:", "  settlement:\n    alerts: { page: [finance] }");
    world.exits(3, RUN);
    assert_eq!(text(&world.json(0, "incidents show 1")["extent"]), "1 item (amount 30.00)");
    world.exits(0, "items discard --state critical --why 'the supplier has left'");
    world.exits(0, "relay --drain");
    let heard: Vec<_> = world.json_lines("finance.jsonl").iter().map(|page| page["action"].clone()).collect();
    assert_eq!((heard, world.pages().len()), (vec![json!("open"), json!("resolve")], 0));
}

fn an_outage_pages_the_pipelines_that_it_holds_up(world: World) {
    world.bank.set_down(true);
    world.configure(
        "retry: { steps: [3x20ms] }",
        "retry: { steps: [9x20ms] }\n    breaker: { failures: 2, page_after: 1s }",
    );
    world.configure("alerts:\n  page: [oncall]", "");
    world.configure("  settlement:", "  settlement:\n    alerts: { page: [oncall] }");
    let mut run = world.spawn(RUN);
    until("it pages", || world.pages() == ["open outage:items:bank"]);
    let page = world.json_lines("pages.jsonl").remove(0);
    assert!(text(&page["extent"]) == "3 items (amount 1,337.25)" && page["last_error"].is_string(), "{page}");
    until("the page is marked as sent", || world.json(0, "alerts") == json!([]));
    // The process that saw the outage is gone, and then so is all that waited.
    run.signal(Signal::KILL);
    run.wait();
    world.bank.set_down(false);
    world.exits(0, &format!("cancel {} --why 'not today'", world.run_id()));
    world.exits(0, "relay --drain");
    assert_eq!(world.pages(), ["open outage:items:bank", "resolve outage:items:bank"]);
}
