//! The outbox's loss and order tests under change data capture: through the store, and directly to a file.

use rustix::process::Signal;

use super::{DEBEZIUM, Shop, logical};
use crate::outbox::{Arrivals, ByKey, Service, first_arrivals, receive, ten_deploys, ten_stops_and};

fn service(shop: &Shop, feed: Option<&str>) -> Service {
    let insert = "insert into outbox (aggregateid, payload) values (:key, :payload)";
    Service { insert, ..Service::ours(&shop.url, feed) }
}

fn count(committed: &ByKey) -> usize {
    committed.values().flatten().count()
}

/// Each on a server that it may restart, with the store on SQLite and on that server.
fn both_stores() -> [Shop; 2] {
    let server = logical();
    [Shop::on(server.clone()), Shop::on(server).with_store()]
}

/// Ten stops of a relay that writes to a file. Gives what was committed, and what arrived.
fn to_a_file(shop: &Shop, signal: Signal, mishap: impl Fn()) -> (ByKey, Arrivals) {
    let arrived = || shop.world.read("out.jsonl").lines().count();
    let committed = ten_stops_and(&shop.world, &service(shop, None), signal, arrived, mishap);
    let keys = shop.world.json_lines("out.jsonl").into_iter().map(|it| it["key"].as_str().unwrap().to_owned());
    (committed, keys.zip(shop.payloads()).collect())
}

#[test]
fn ten_kills_and_restarts_lose_and_reorder_nothing_sent_directly() {
    for shop in both_stores() {
        let shop = shop.start(DEBEZIUM, "preset: debezium", "");
        let (committed, arrivals) = to_a_file(&shop, Signal::KILL, || shop.server.restart());
        assert_eq!(first_arrivals(&arrivals), committed);
        assert!(shop.stored().len() < count(&committed), "some went directly");
    }
}

#[test]
fn ten_kills_and_restarts_lose_and_reorder_nothing_with_history() {
    for shop in both_stores() {
        let shop = shop.start(DEBEZIUM, "preset: debezium", "history: true");
        let (committed, arrivals) = to_a_file(&shop, Signal::KILL, || shop.server.restart());
        assert_eq!(first_arrivals(&arrivals), committed);
        assert_eq!(shop.stored().len(), count(&committed), "each is stored once");
    }
}

#[test]
fn ten_kills_and_restarts_lose_and_reorder_nothing_over_http() {
    for shop in both_stores() {
        shop.sql(DEBEZIUM);
        let service = service(&shop, Some(&format!("{{ preset: debezium, cdc: {{ slot: {} }} }}", shop.slot)));
        let (_receiver, arrivals) = receive(&shop.world, 13);
        service.attach(&shop.world);
        let arrived = || arrivals.lock().unwrap().len();
        let committed = ten_stops_and(&shop.world, &service, Signal::KILL, arrived, || shop.server.restart());
        assert_eq!(first_arrivals(&arrivals.lock().unwrap()), committed);
        assert_eq!(shop.stored().len(), count(&committed), "each is stored once");
    }
}

#[test]
fn a_deploy_repeats_nothing_sent_directly() {
    let shop = Shop::new().start(DEBEZIUM, "preset: debezium", "");
    let (committed, arrivals) = to_a_file(&shop, Signal::TERM, || ());
    assert!(shop.stored().len() < count(&committed), "some went directly");
    assert_eq!((arrivals.len(), first_arrivals(&arrivals)), (count(&committed), committed));
}

#[test]
fn a_deploy_repeats_nothing_over_http() {
    let shop = Shop::new();
    ten_deploys(&shop.world, &Service::ours(&shop.url, Some("{ cdc: true }")));
}
