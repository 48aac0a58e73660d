//! Only what is not acknowledged is stored, and the order is kept all the same.

use std::fs::File;

use rustix::process::Signal;

use super::{DEBEZIUM, Shop};
use crate::support::until;

/// Inserts until an event has arrived without being stored. A busy machine may make a few miss their turn.
fn until_one_goes_directly(shop: &Shop) {
    let direct = || shop.payloads().len() - shop.stored().len();
    let before = direct();
    until("one goes directly", || {
        let count = shop.payloads().len();
        shop.insert("trial");
        until("it has arrived", || shop.payloads().len() > count);
        direct() > before
    });
}

#[test]
fn the_slot_waits_for_an_acknowledgement() {
    let shop = Shop::new().start(DEBEZIUM, "preset: debezium", "");
    let relay = shop.world.spawn("relay");
    until_one_goes_directly(&shop);
    let (before, out) = (shop.payloads(), File::open(shop.world.path("out.jsonl")).unwrap());
    out.lock().unwrap();
    let written =
        shop.sql("insert into outbox (payload) values ('unacknowledged') returning pg_current_wal_insert_lsn()");
    let reader =
        |test: &str| format!("(select {test} from pg_stat_replication where pid = {})", shop.of_slot("active_pid"));
    shop.until(&reader(&format!("sent_lsn > '{written}'")));
    // The reader goes on reporting while it waits, or the server would hang up.
    shop.until(&reader(&format!("reply_time > '{}'::timestamptz + '2s'", shop.sql("select now()"))));
    let has_passed = shop.sql(&format!("select {}", shop.of_slot(&format!("confirmed_flush_lsn > '{written}'"))));
    assert!(has_passed == "f" || shop.stored().contains(&"unacknowledged".to_owned()));
    drop(relay);
    drop(out);
    assert_eq!(shop.drain(), [before, vec!["unacknowledged".into()]].concat());
}

#[test]
fn a_stop_waits_until_the_position_of_what_has_gone_is_stored() {
    let shop = Shop::new().with_store().start(DEBEZIUM, "preset: debezium", "");
    let mut relay = shop.world.spawn("relay");
    until_one_goes_directly(&shop);
    let (before, locked) = (shop.payloads(), shop.lock("recoup_feed"));
    shop.insert("once");
    shop.until_one_waits_for("recoup_feed");
    relay.signal(Signal::TERM);
    relay.until_it_says("Stopping");
    drop(locked);
    relay.exits(0);
    assert_eq!(shop.drain(), [before, vec!["once".into()]].concat());
}

#[test]
fn events_go_directly_again_once_the_stored_ones_have_gone_first() {
    let shop = Shop::new().start(DEBEZIUM, "preset: debezium", "history: true");
    shop.world.exits(0, "pause --destination to --why 'a test'");
    shop.sql("insert into outbox (payload) select generate_series(1, 9000)");
    shop.world.exits(3, "relay --drain");
    shop.world.exits(0, "resume --destination to --why 'a test'");
    shop.define("preset: debezium", "");
    // The stored ones take two batches, and the second must wait until the next event has been read.
    shop.world.configure("{ file: out.jsonl }", "{ file: out.jsonl, rate: 2/s }");
    shop.insert("9001");
    let _relay = shop.world.spawn("relay");
    until("all have arrived", || shop.world.read("out.jsonl").matches('\n').count() > 9000);
    assert!(shop.payloads() == Vec::from_iter((1..=9001).map(|n| n.to_string())));
    until_one_goes_directly(&shop);
}

#[test]
fn a_destination_that_takes_nothing_holds_up_no_other() {
    let shop = Shop::new().start(DEBEZIUM, "preset: debezium", "");
    shop.world.configure("destinations: {", "destinations: { slow: { file: slow.jsonl, rate: 1/1h },");
    shop.world.configure("routes: {", "routes: { outbox.event.slow: slow,");
    let _relay = shop.world.spawn("relay");
    for payload in ["first", "waits", "waits too"] {
        shop.sql(&format!(
            "insert into outbox (aggregatetype, aggregateid, payload) values ('slow', 's', '{payload}')"
        ));
        let count = shop.payloads().len();
        until("an event for the other goes directly", || {
            let sent = shop.payloads().len();
            shop.insert(&sent.to_string());
            until("it has arrived", || shop.payloads().len() > sent);
            sent > count && !shop.stored().contains(&sent.to_string())
        });
    }
    assert_eq!(shop.world.json_lines("slow.jsonl").len(), 1);
    assert_eq!(shop.world.json(0, "events --state init --key s").as_array().unwrap().len(), 2);
}

#[test]
fn nothing_overtakes_what_had_to_be_stored() {
    for shop in [Shop::new(), Shop::new().with_store()] {
        let shop = shop.start(DEBEZIUM, "preset: debezium", "");
        shop.world.exits(0, "pause --destination to --why 'a test'");
        shop.insert("paused");
        shop.world.spawn("relay --drain").wait();
        assert_eq!((shop.stored(), shop.payloads().len()), (vec!["paused".to_owned()], 0));
        shop.world.exits(0, "resume --destination to --why 'a test'");
        shop.insert("after the pause");
        assert_eq!(shop.drain(), ["paused", "after the pause"]);

        shop.sql("insert into outbox (payload) values ('before'), (null), ('behind')");
        shop.world.spawn("relay --drain").wait();
        shop.insert("later");
        shop.world.spawn("relay --drain").wait();
        assert_eq!(shop.payloads()[2..], ["before"]);
        shop.world.exits(0, "events discard --state critical --why 'it has no payload'");
        assert_eq!(shop.drain()[2..], ["before", "behind", "later"]);
    }
}

#[test]
fn what_the_receiver_does_not_take_is_stored_and_sent_again() {
    let shop = Shop::new().start(DEBEZIUM, "preset: debezium", "");
    shop.world.configure("{ file: out.jsonl }", "{ file: out.jsonl, retry: { max: 10000, delay: 50ms } }");
    let _ = std::fs::remove_file(shop.world.path("out.jsonl"));
    std::fs::create_dir(shop.world.path("out.jsonl")).unwrap();
    shop.sql("insert into outbox (payload) values ('one'), ('two')");
    let relay = shop.world.spawn("relay");
    until("both are stored", || shop.stored() == ["one", "two"]);
    drop(relay);
    std::fs::remove_dir(shop.world.path("out.jsonl")).unwrap();
    shop.insert("three");
    assert_eq!(shop.drain(), ["one", "two", "three"]);
}
