//! An operator's commands on destinations, runs, events and incidents, and the relay.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{RUN, Running, World, on_both, owed, until};

on_both!(
    a_paused_destination_gets_nothing_until_it_is_resumed,
    cancel_withdraws_and_resume_sends_after_all,
    clear_runs_tasks_again_and_pays_nothing_twice,
    critical_events_page_and_are_retried,
);

fn a_paused_destination_gets_nothing_until_it_is_resumed(world: World) {
    let paused = world.exits(0, "pause --destination bank --why 'topping up'");
    world.exits(3, RUN).prints("`bank` is paused").prints("open 3 133,725");
    assert_eq!(world.json(3, "relay --drain")["items"], 3);
    assert_eq!(world.bank.requests(), []);

    world.exits(0, paused.suggestions()[0]);
    world.exits(0, "relay --drain").prints("Nothing is left");
    assert_eq!((world.paid(), world.json_lines("ledger.jsonl").len()), (owed(), 3));
    world.exits(0, RUN);
}

fn cancel_withdraws_and_resume_sends_after_all(world: World) {
    world.exits(0, "pause --destination bank --why checking");
    world.exits(3, RUN);
    let cancel = format!("cancel {} --why 'wrong file'", world.run_id());
    let cancelled = world.exits(0, &cancel);
    cancelled.prints("is cancelled").prints("withdrawn 3 133,725");
    world.exits(0, "resume --destination bank --why checked");
    world.exits(0, "relay --drain");
    assert_eq!(world.bank.requests(), []);

    world.exits(0, cancelled.suggestions()[0]);
    assert_eq!(world.paid(), owed());
    world.exits(2, &cancel).says("nothing to cancel");
}

fn clear_runs_tasks_again_and_pays_nothing_twice(world: World) {
    world.exits(0, RUN);
    let cleared = world.exits(0, &format!("clear {} import --why again", world.run_id()));
    let report = world.json(0, cleared.prints("Cleared import, pay").suggestions()[0]);
    assert_eq!(report["tasks"]["import"]["skipped"]["duplicate"], 4);
    assert_eq!((world.paid(), world.payouts()), (owed(), owed()));
}

fn critical_events_page_and_are_retried(world: World) {
    world.exits(0, "migrate");
    world.execute("insert into recoup_outbox (topic, payload) values ('order.created', '{}')");
    world.exits(3, "relay --drain").prints("1 event not delivered");
    let backlog = world.exits(0, "events");
    assert_eq!(world.json(0, "incidents")[0]["cause"], "events");

    world.configure("payout.*: ledger", "payout.*: ledger\n    order.*: ledger");
    let retried = world.exits(0, backlog.suggestions()[0]);
    world.exits(0, retried.prints("1 event will be tried again").suggestions()[0]);
    assert_eq!(world.json_lines("ledger.jsonl")[0]["topic"], "order.created");
    assert_eq!(world.json(0, "incidents"), json!([]));
}

#[test]
fn the_relay_sends_until_it_is_stopped() {
    let world = World::sqlite();
    let mut relay = world.spawn("relay");
    relay.until_it_says("Relaying");
    world.execute("insert into recoup_outbox (topic, payload) values ('payout.sent', '{}')");
    until("the event has arrived", || world.path("ledger.jsonl").exists());
    relay.signal(Signal::TERM);
    relay.exits(0).prints("Nothing is left");
    assert_eq!(world.json_lines("ledger.jsonl").len(), 1);
}

#[test]
fn cancel_stops_a_run_that_another_process_drives() {
    let world = World::sqlite();
    world.configure("      tables:\n", "      slow: { run: sleep 600 }\n      tables:\n        after: [slow]\n");
    let mut running = world.spawn(RUN);
    running.until_it_says("slow: running");
    assert_eq!(world.json(0, &format!("cancel {} --why enough", world.run_id()))["state"], "cancelled");
    running.exits(1).prints("is cancelled");
    assert_eq!(world.paid(), []);
}

#[test]
fn an_incident_is_closed_under_the_login_name() {
    let world = World::sqlite();
    world.exits(1, &format!("{RUN} --param file=absent.csv"));
    world.exits(0, "incidents").prints("1 open pipeline:settlement");
    Running::start(world.command("incidents close 1 --why 'a typo'").env_remove("RECOUP_OPERATOR")).exits(0);
    world.exits(2, "incidents close 1 --why again").says("no open incident 1");
    world.exits(0, "incidents --all").prints("1 closed");
    assert_eq!(world.json(0, "audit")[0]["operator"], whoami::username().unwrap());
}
