//! `recoup events`.

use serde_json::{Value, json};

use crate::support::{World, on_both};

on_both!(events_are_listed_discarded_and_replayed);

fn column(events: &Value, name: &str) -> Vec<Value> {
    events.as_array().unwrap().iter().map(|event| event[name].clone()).collect()
}

fn events_are_listed_discarded_and_replayed(world: World) {
    assert_eq!(world.json(0, "events"), json!([]));
    world.exits(0, "migrate");
    world.execute(
        "insert into recoup_outbox (topic, partition_key, payload)
        values ('payout.a', 'k', '1'), ('lost', 'k', '2'), ('payout.b', 'k', '3'), ('payout.b', 'k', '4'), ('lost', 'j', '5')",
    );
    world.exits(3, "relay --drain");
    let statuses = || column(&world.json(0, "events"), "status");
    assert_eq!(statuses(), ["send_success", "critical", "init", "init", "critical"]);
    for (filter, ids) in [
        ("--state critical --key j", json!([5])),
        ("--topic 'payout.*' --limit 2", json!([1, 3])),
        ("--since 2000-01-01T00:00Z --state send_success", json!([1])),
        ("--until 2000-01-01T00:00Z", json!([])),
    ] {
        assert_eq!(Value::from(column(&world.json(0, &format!("events {filter}")), "id")), ids, "{filter}");
    }
    world.exits(2, "events discard --why all").says("say which events");
    world.exits(2, "events replay --state init --why early").says("cannot replay");
    world.exits(2, "events --since yesterday").says("an offset");
    world.exits(2, "events show 9").says("no event 9");
    world.exits(1, "events discard 1 --why late").prints("takes failing and critical");
    assert_eq!(world.json(0, "events discard --topic lost --dry-run"), json!({ "dry_run": true, "changed": 2 }));

    assert_eq!(world.exits(0, "events show 4").prints("waits behind").suggestions(), ["events show 2"]);
    let shown = world.exits(0, "events show 2");
    world.exits(0, shown.prints("no pattern under").prints("payload 2").suggestions()[1]);
    assert_eq!(world.json(0, "incidents")[0]["cause"], "events");
    world.exits(0, "events discard --key j --why 'a test'");
    assert_eq!(world.json(0, "incidents"), json!([]));
    assert_eq!(world.json(0, "audit")[0]["target"], r#"1 event: partition_key="j", send_fail, critical"#);
    world.exits(0, "relay --drain");
    assert_eq!(statuses(), ["send_success", "discarded", "send_success", "send_success", "discarded"]);

    world.exits(0, "events replay --topic payout.b --why 'lost there'");
    world.exits(0, "events replay 1 --new-ids --why 'apply it again'");
    world.exits(0, "relay --drain");
    let lines = Value::from(world.json_lines("ledger.jsonl"));
    let ids = column(&lines, "id");
    assert_eq!(column(&lines, "payload"), [1, 3, 4, 3, 4, 1]);
    assert!(ids[1..3] == ids[3..5] && ids[0] != ids[5], "{ids:?}");
}
