//! `direct: true` stores only what is not acknowledged, and keeps the order all the same.

use rustix::process::Signal;

use super::{DEBEZIUM, Shop};
use crate::{
    outbox::{Service, first_arrivals, ten_stops},
    support::until,
};

fn stored(shop: &Shop) -> Vec<String> {
    shop.world.rows("select id, payload from recoup_outbox", "id").into_iter().map(|row| row[1].clone()).collect()
}

#[test]
fn ten_kills_lose_and_reorder_nothing() {
    let shop = Shop::new().start(DEBEZIUM, "preset: debezium", "direct: true");
    let insert = "insert into outbox (aggregateid, payload) values (:key, :payload)";
    let service = Service { insert, ..Service::ours(&shop.url, None) };
    let committed = ten_stops(&shop.world, &service, Signal::KILL, || shop.world.read("out.jsonl").lines().count());
    let keys = shop.world.json_lines("out.jsonl").into_iter().map(|it| it["key"].as_str().unwrap().to_owned());
    assert_eq!(first_arrivals(&keys.zip(shop.payloads()).collect()), committed);
    assert!(stored(&shop).len() < committed.values().flatten().count(), "some went directly");
}

#[test]
fn nothing_overtakes_what_had_to_be_stored() {
    for shop in [Shop::new(), Shop::new().with_store()] {
        let shop = shop.start(DEBEZIUM, "preset: debezium", "direct: true");
        shop.world.exits(0, "pause --destination to --why 'a test'");
        shop.insert("paused");
        shop.world.spawn("relay --drain").wait();
        assert_eq!((stored(&shop), shop.payloads().len()), (vec!["paused".to_owned()], 0));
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
    let shop = Shop::new().start(DEBEZIUM, "preset: debezium", "direct: true");
    shop.world.configure("{ file: out.jsonl }", "{ file: out.jsonl, retry: { max: 10000, delay: 50ms } }");
    let _ = std::fs::remove_file(shop.world.path("out.jsonl"));
    std::fs::create_dir(shop.world.path("out.jsonl")).unwrap();
    shop.sql("insert into outbox (payload) values ('one'), ('two')");
    let relay = shop.world.spawn("relay");
    until("both are stored", || stored(&shop) == ["one", "two"]);
    drop(relay);
    std::fs::remove_dir(shop.world.path("out.jsonl")).unwrap();
    shop.insert("three");
    assert_eq!(shop.drain(), ["one", "two", "three"]);
}
