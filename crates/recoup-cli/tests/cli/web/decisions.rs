//! Commands on items, events, destinations and incidents over the API.

use recoup_bank::{Behaviour, Fault};
use serde_json::json;

use crate::support::{World, on_both, owed};

on_both!(
    a_bulk_command_takes_only_what_its_preview_showed,
    a_doubtful_payment_is_resolved_and_never_retried_on_a_guess,
    an_incident_is_acknowledged_and_closed_as_it_was_seen,
    events_are_counted_before_they_are_discarded,
    a_destination_is_paused_and_told_what_was_paid,
);

const ITEMS: &str = "/items/commands";

fn a_bulk_command_takes_only_what_its_preview_showed(world: World) {
    world.bank.set_behaviour(Behaviour::default().always("Acme", Fault::Refuse).always("Birch", Fault::Refuse));
    let web = world.web();
    let run = web.start("settlement");
    web.until(&run, "/items/critical", 2);
    let preview =
        || web.post(ITEMS, json!({ "command": "discard", "filter": { "cause": "refused" }, "dry_run": true }));
    let discard = |seen: &serde_json::Value| {
        let (filter, fingerprint) = (json!({ "state": ["critical"] }), &seen["fingerprint"]);
        web.post(ITEMS, json!({ "command": "discard", "filter": filter, "why": "gone", "fingerprint": fingerprint }))
    };
    let (stale, mut printed) = (preview().json(200), world.json(0, "items discard --cause refused --dry-run"));
    printed["fingerprint"] = stale["fingerprint"].clone();
    assert_eq!((&stale, &stale["changed"]), (&printed, &json!({ "count": 2, "amount": "133000" })));

    let acme = world.item("Acme");
    let set = json!({ "supplier": "Acme Ltd" });
    let amend =
        json!({ "command": "amend", "ids": [acme["id"]], "version": acme["version"], "set": set, "why": "renamed" });
    assert_eq!(web.post(ITEMS, &amend).json(200)["changed"]["count"], 1);
    web.post(ITEMS, &amend).refuses(409, "nothing was changed");
    web.until(&run, "/items/delivered", 2);
    discard(&stale).refuses(409, "changed since the dry run");
    assert_eq!(world.item("Birch")["state"], "critical");
    assert_eq!(
        discard(&preview().json(200)).json(200)["states"],
        json!({ "discarded": { "count": 1, "amount": "3000" } })
    );
    web.until(&run, "/state", "success");
    assert_eq!(world.paid(), [("Acme Ltd".to_owned(), 130_000), ("한빛상사".to_owned(), 725)]);
}

fn a_doubtful_payment_is_resolved_and_never_retried_on_a_guess(world: World) {
    world.remove_lookup();
    world.bank.set_behaviour(Behaviour::default().script("Acme", [Fault::ErrorAfterPaying]));
    let web = world.web();
    let run = web.start("settlement");
    web.until(&run, "/items/critical", 1);
    let ids = json!([world.item("Acme")["id"]]);
    web.post(ITEMS, json!({ "command": "retry", "ids": ids, "why": "hurry" })).refuses(409, "may have been applied");
    let response = json!({ "json": { "id": "T81" } });
    web.post(ITEMS, json!({ "command": "resolve", "ids": ids, "response": response, "why": "on the statement" }))
        .has(200);
    web.until(&run, "/state", "success");
    assert_eq!((world.paid(), world.payouts(), world.transfer_requests()), (owed(), owed(), 3));
    let last = &web.get("/audit?search=statement").json(200)[0];
    assert_eq!([&last["operator"], &last["command"]], ["alice", "items resolve"]);
}

fn an_incident_is_acknowledged_and_closed_as_it_was_seen(world: World) {
    world.define("job: { tasks: { a: { run: exit 1 } } }");
    let web = world.web();
    web.order("/destinations/oncall/pause").has(200);
    web.order("/destinations/log/pause").has(200);
    web.start("job");
    web.until("/incidents", "/0/state", "open");
    let seen = web.get("/incidents/1").json(200);
    assert_eq!(seen["link"], format!("http://{}/incidents/1", web.address));
    let order = json!({ "why": "on it", "version": seen["version"] });
    assert_eq!(web.post("/incidents/1/ack", &order).json(200)["acknowledged_by"], "alice");
    assert_eq!(web.one_by_one("/incidents"), world.json(0, "incidents"));
    web.post("/incidents/1/close", &order).refuses(409, "changed meanwhile");
    web.order("/incidents/2/close").refuses(404, "no incident 2");
    assert_eq!(web.order("/incidents/1/close").json(200), json!({ "closed": 1 }));
    assert_eq!(web.get("/incidents").json(200), json!([]));
    assert_eq!(web.get("/incidents?state=closed").json(200)[0]["id"], 1);
    let waiting = web.one_by_one("/alerts");
    assert!(waiting[1].is_object() && waiting == world.json(0, "alerts"), "{waiting}");
    web.order("/destinations/oncall/resume").has(200);
    assert_eq!(web.order("/alerts/test").json(200)[0]["delivered"], true);
    assert_eq!(web.order("/alerts/retry").json(200), json!({ "retried": 0 }));
}

fn events_are_counted_before_they_are_discarded(world: World) {
    let web = world.web();
    world.execute(
        "insert into recoup_outbox (topic, partition_key, payload) values ('lost', 'a', '1'), ('lost', 'b', '2')",
    );
    web.until("/events?state=critical", "/1/id", 2);
    let discard = |dry_run: bool, expect: u64| {
        let filter = json!({ "topic": "lost" });
        let body =
            json!({ "command": "discard", "filter": filter, "why": "tests", "dry_run": dry_run, "expect": expect });
        web.post("/events/commands", body)
    };
    assert_eq!(discard(true, 2).json(200), world.json(0, "events discard --topic lost --dry-run"));
    discard(false, 1).refuses(409, "would now take 2 events");
    assert_eq!(discard(false, 2).json(200), json!({ "dry_run": false, "changed": 2 }));
    let replay = json!({ "command": "replay", "ids": [1], "filter": { "state": ["discarded"] }, "why": "after all" });
    assert_eq!(web.post("/events/commands", replay).json(200)["changed"], 1);
    web.until("/events?state=critical", "/0/key", "a");
}

fn a_destination_is_paused_and_told_what_was_paid(world: World) {
    world.configure("{{ run.id }}/{{ row.supplier }}", "{{ row.supplier }}");
    let web = world.web();
    web.order("/destinations/bank/pause").has(200);
    web.order("/destinations/bank/verify").has(200);
    let bank = &web.get("/destinations").json(200)[0];
    assert_eq!([&bank["paused"], &bank["verify"]], [true, true]);
    web.post("/destinations/bank/verify", json!({ "off": true, "why": "a mistake" })).has(200);
    let imported = web.post("/destinations/bank/import", json!({ "keys": ["Acme"], "why": "moving in" }));
    assert_eq!(imported.json(200), json!({ "dry_run": false, "added": 1, "known": 0, "unpaid_here": [] }));
    web.order("/pipelines/settlement/tasks/pay/rekey").has(200);
    let run = web.start("settlement");
    web.until(&run, "/items/pending", 2);
    assert_eq!(world.transfer_requests(), 0);
    web.order("/destinations/bank/resume").has(200);
    web.until(&run, "/state", "success");
    assert_eq!(world.paid(), owed()[1..]);
}
