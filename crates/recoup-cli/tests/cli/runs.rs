//! `run`, `resume`, `show` and `migrate`: their reports, and how a run is stopped.

use std::time::Duration;

use recoup_bank::{Behaviour, Fault};
use rustix::process::Signal;
use serde_json::json;

use crate::support::{INVOICES, RUN, World, on_both, owed, until};

on_both!(a_run_pays_each_supplier_once, a_signal_stops_once_requests_are_recorded, migrate_can_be_repeated);

fn a_run_pays_each_supplier_once(world: World) {
    let faults = Behaviour::default().script("Acme", [Fault::ErrorAfterPaying]).script("Birch", [Fault::Throttle]);
    world.bank.set_behaviour(faults);
    let report = world.json(0, RUN);
    for (pointer, expected) in [
        ("/run", json!(world.run_id())),
        ("/pipeline", json!("settlement")),
        ("/state", json!("success")),
        ("/already_complete", json!(false)),
        ("/tasks/import/state", json!("success")),
        ("/tasks/import/attempts", json!(1)),
        ("/tasks/import/read", json!(4)),
        ("/tasks/import/written", json!(4)),
        ("/tasks/import/filtered", json!(0)),
        ("/tasks/import/skipped/duplicate", json!(0)),
        ("/tasks/import/totals/amount/read", json!("133725")),
        ("/tasks/import/totals/amount/written", json!("133725")),
        ("/items/delivered", json!(3)),
        ("/items/pending", json!(0)),
        ("/items/retry_waiting", json!(0)),
        ("/items/in_doubt", json!(0)),
        ("/items/critical", json!(0)),
    ] {
        assert_eq!(report.pointer(pointer), Some(&expected), "{pointer}");
    }
    assert_eq!(world.json(0, "show settlement"), report);
    assert_eq!((world.json_lines("ledger.jsonl").len(), world.json_lines("pages.jsonl").len()), (3, 0));

    assert_eq!(world.json(0, RUN)["already_complete"], true);
    world.exits(0, RUN).prints("was already complete");
    world.write("copy.csv", INVOICES);
    assert_eq!(world.json(0, &format!("{RUN} --param file=copy.csv"))["tasks"]["import"]["skipped"]["duplicate"], 4);
    assert_eq!((world.paid(), world.payouts()), (owed(), owed()));
}

fn a_signal_stops_once_requests_are_recorded(world: World) {
    world.configure("concurrency: 8", "concurrency: 1");
    world.configure("timeout: 2s", "timeout: 1m");
    world.bank.set_behaviour(Behaviour { latency: Duration::from_secs(2), ..Behaviour::default() });
    let mut running = world.spawn(&format!("{RUN} --json"));
    until("the bank has a request", || world.transfer_requests() > 0);
    running.signal(Signal::TERM);
    let items = running.exits(3).json()["items"].clone();
    assert_eq!((&items["delivered"], &items["in_flight"]), (&json!(world.paid().len()), &json!(0)));

    world.bank.set_behaviour(Behaviour::default());
    world.exits(0, &format!("resume {}", world.run_id()));
    assert_eq!((world.paid(), world.bank.requests().len()), (owed(), 3), "nothing had to be looked up");
}

fn migrate_can_be_repeated(world: World) {
    world.exits(0, "migrate").prints("Created Recoup's tables");
    let again = world.json(0, "migrate");
    assert_eq!([&again["from"], &again["to"]], [recoup::FORMAT_VERSION; 2]);
}

#[test]
fn a_second_signal_stops_at_once() {
    let world = World::sqlite();
    world.configure("timeout: 2s", "timeout: 1h");
    world.bank.set_behaviour(Behaviour { latency: Duration::from_secs(3600), ..Behaviour::default() });
    let mut running = world.spawn(RUN);
    until("the bank has every request", || world.transfer_requests() == 3);
    running.signal(Signal::INT);
    running.until_it_says("A second signal");
    running.signal(Signal::INT);
    assert_eq!(running.exits(3).stdout, "");
    assert_eq!(world.json(0, "show settlement")["items"]["in_flight"], 3);
}

#[test]
fn a_waiting_run_says_for_what_and_wait_ends_it() {
    let world = World::sqlite();
    world.configure("[3x20ms]", "[1x1h]");
    world.bank.set_behaviour(Behaviour::default().script("Birch", [Fault::Throttle]));
    std::fs::rename(world.path("recoup.yaml"), world.path("my bank.yaml")).unwrap();
    let mut running = world.spawn(&format!("{RUN} -c 'my bank.yaml'"));
    running.until_it_says("1 retry_waiting");
    running.signal(Signal::INT);
    running.exits(3).says("pay: ");

    let stopped = world.exits(3, &format!("{RUN} -c 'my bank.yaml' --wait 200ms"));
    stopped.prints("is not finished").prints("paid 2 130,725 1,307.25 open 1 3,000 30.00 retry_waiting 1 3,000");
    let [open, resume] = stopped.suggestions()[..] else { panic!("{}", stopped.stdout) };
    world.exits(0, open).prints("/Birch next at");
    let retried = world.exits(0, "-c 'my bank.yaml' items retry --open --why now");
    assert_eq!(retried.suggestions(), [resume]);
    world.exits(0, resume);
    assert_eq!(world.paid(), owed());
}

#[test]
fn the_summary_accounts_for_every_row_and_amount() {
    let world = World::sqlite();
    world.configure("skip: { duplicate: unlimited }", "skip: { duplicate: unlimited, invalid: 1 }");
    world.configure("          set:", "          where: row.supplier != 'Ourselves'\n          set:");
    world.write("invoices.csv", format!("{INVOICES}B-1,Birch,30.00\nC-1,Cedar,soon\nO-1,Ourselves,\"2,000,000.00\"\n"));
    let ended = world.exits(0, RUN);
    ended
        .prints("import rows amount as money read 7 200,136,725 2,001,367.25 written 4 133,725 1,337.25")
        .prints("skipped 2 3,000 30.00 duplicate 1 ! invalid 1 filtered 1 200,000,000 2,000,000.00")
        .prints(&format!("left out 1 bad row. See `recoup skips {} --class invalid`", world.run_id()))
        .prints("paid 3 133,725 1,337.25 open 0 0");
}

#[test]
fn a_second_process_says_that_it_waits() {
    let world = World::sqlite();
    world.configure("    tasks:\n", "    tasks:\n      gate: { run: 'until test -e open; do sleep 0.02; done' }\n");
    let mut first = world.spawn(RUN);
    first.until_it_says("gate: running");
    let mut second = world.spawn(RUN);
    second.until_it_says("another process holds run");
    world.write("open", "");
    first.exits(0);
    second.exits(0);
    assert_eq!(world.paid(), owed());
}
