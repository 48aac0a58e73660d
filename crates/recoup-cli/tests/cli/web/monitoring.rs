//! Metrics, readiness and JSON logs.

use recoup_bank::{Behaviour, Fault};
use rustix::process::Signal;
use serde_json::Value;

use super::client::{BOB, Web, bearer};
use crate::{
    cdc::{DEBEZIUM, Shop},
    support::{World, on_both, until},
};

on_both!(metrics_tell_what_waits_and_what_needs_a_person);

/// The value of a series, or `None` if there is none.
fn metric(web: &Web, series: &str) -> Option<u64> {
    let reply = web.send("GET /metrics", &[&bearer(BOB)], "");
    reply.has(200).body.lines().find_map(|line| line.strip_prefix(&format!("recoup_{series} "))?.parse().ok())
}

#[track_caller]
fn until_metric(web: &Web, series: &str, value: u64) {
    until(&format!("{series} is {value}"), || metric(web, series) == Some(value));
}

#[test]
fn a_slots_lag_is_a_metric() {
    let shop = Shop::new().start(DEBEZIUM, "preset: debezium", "");
    let (web, series) = (shop.world.web(), r#"slot_lag_bytes{outbox="shop"}"#);
    shop.sql("alter table outbox rename to away");
    shop.until(&shop.of_slot("not active"));
    shop.make_noise();
    assert!(metric(&web, series) > Some(3_000_000));
    shop.sql("alter table away rename to outbox");
    until("it has caught up", || metric(&web, series).unwrap() < 1_000_000);
}

#[test]
fn events_that_skip_the_store_count_in_metrics_and_charts() {
    for shop in [Shop::new(), Shop::new().with_store()] {
        let shop = shop.start(DEBEZIUM, "preset: debezium", "");
        let (mut web, mut count) = (shop.world.web(), 0);
        until("some have gone directly", || {
            shop.sql("insert into outbox (payload) select generate_series(1, 7)");
            count += 7;
            until_metric(&web, r#"delivered_events_total{destination="to",kind="events"}"#, count);
            (shop.stored().len() as u64) < count
        });
        web.process.signal(Signal::TERM);
        web.process.exits(0);
        // Each stop takes a sample, and the second must not count them again.
        shop.define("preset: debezium", "");
        shop.drain();
        let samples = shop.world.rows("select minute, events - open_events as closed from recoup_sample", "minute");
        assert_eq!(samples.last().unwrap()[1], count.to_string());
    }
}

fn metrics_tell_what_waits_and_what_needs_a_person(world: World) {
    world.remove_lookup();
    let faults = Behaviour::default().script("Acme", [Fault::ErrorAfterPaying]).always("Birch", Fault::Refuse);
    world.bank.set_behaviour(faults);
    let web = world.web();
    web.order("/destinations/ledger/pause").has(200);
    let expected = [
        (r#"open_items{destination="bank",state="critical"}"#, 2),
        (r#"items_in_doubt{destination="bank"}"#, 1),
        (r#"runs{pipeline="settlement",state="settling"}"#, 1),
        (r#"open_events{queue="outbox",state="init"}"#, 1),
        (r#"requests_total{destination="bank",kind="items",outcome="answered"}"#, 2),
        (r#"requests_total{destination="bank",kind="items",outcome="failed"}"#, 1),
        ("open_incidents", 1),
    ];
    expected.iter().for_each(|(series, _)| until_metric(&web, series, 0));
    web.start("settlement");
    expected.iter().for_each(|(series, value)| until_metric(&web, series, *value));
    assert_eq!(metric(&web, r#"destination_paused{destination="ledger"}"#), Some(1));
    let age = r#"oldest_event_age_seconds{queue="outbox"}"#;
    until("the event has waited", || metric(&web, age) > Some(0));
    web.order("/destinations/ledger/resume").has(200);
    until_metric(&web, age, 0);
}

#[test]
fn metrics_tell_of_a_breaker_and_of_task_retries() {
    let world = World::sqlite();
    world.configure("retry: { steps: [3x20ms] }", "retry: { steps: [99x20ms] }\n    breaker: { failures: 2 }");
    world.configure("      import:", "      flaky: { run: exit 1, retry: { steps: [1x10ms, 1x1h] } }\n      import:");
    world.bank.set_down(true);
    let (web, breaker) = (world.web(), r#"breaker_open{destination="bank",kind="items"}"#);
    web.start("settlement");
    until_metric(&web, breaker, 1);
    until_metric(&web, r#"task_retries{pipeline="settlement"}"#, 2);
    world.bank.set_down(false);
    until_metric(&web, breaker, 0);
}

#[test]
fn a_server_whose_store_is_gone_is_healthy_but_not_ready() {
    let postgres = testbed::Postgres::start_with(&[]);
    let world = World::on(&postgres.new_database());
    let web = world.web();
    web.send("GET /readyz", &[], "").has(200);
    drop(postgres);
    until("it is not ready", || web.send("GET /readyz", &[], "").status == 503);
    web.send("GET /healthz", &[], "").has(200);
}

#[test]
fn json_logs_have_one_object_on_each_line() {
    let world = World::sqlite();
    world.add_operators();
    let mut web = world.web_with("serve --log-format json");
    world.configure("lease:", "leese:");
    web.process.signal(Signal::HUP);
    web.process.until_it_says("was not reloaded");
    web.until(&web.start("settlement"), "/state", "success");
    web.process.signal(Signal::TERM);
    let log = web.process.exits(0).stderr;
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| line["time"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok()));
    for (level, words) in [("error", "unknown key `leese`"), ("info", "starts")] {
        let is_it = |line: &Value| line["level"] == level && line["message"].as_str().unwrap().contains(words);
        assert!(lines.iter().any(is_it), "{log}");
    }
}
