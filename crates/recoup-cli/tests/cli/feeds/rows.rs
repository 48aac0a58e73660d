//! What becomes of rows, and what their table says of it.

use std::time::Duration;

use recoup_store::{Database, Statement};
use rustix::process::Signal;
use tokio::runtime::Runtime;

use super::{Shop, on_each_database};
use crate::support::until;

on_each_database!(
    our_layout_carries_all_and_hears_all,
    debeziums_layout_keeps_its_topic_key_and_id,
    nothing_is_marked_sent_before_it_is_acknowledged,
    a_bad_row_blocks_only_its_own_key,
    a_backlog_behind_a_blocked_key_hides_no_other,
    failed_rows_from_before_are_taken_in_their_turn,
    ids_that_come_again_are_new_events,
);

/// A query for the numbers from 1 to `count`, as `n`.
pub(super) fn numbers(count: usize) -> String {
    let hundred = "with recursive c(i) as (select 0 union all select i + 1 from c where i < 99)";
    format!("(select n from ({hundred} select 100 * a.i + b.i + 1 as n from c a, c b) m where n <= {count}) numbers")
}

fn our_layout_carries_all_and_hears_all(shop: Shop) {
    shop.configure("");
    shop.world.exits(0, "migrate").prints("The outbox `shop` is created.");
    shop.world.exits(0, "migrate").prints("The outbox `shop` can be read.");
    let (id, large) = ("0f8fad5b-d9cb-469f-a165-70867728950e", "é".repeat(40_000));
    shop.run(&format!(
        "insert into recoup_outbox (event_id, topic, partition_key, payload, headers) values ('{id}', 'a', 'k', ' 한빛 😀 ', '{{\"n\":1}}');
        insert into recoup_outbox (topic, payload_bytes) values ('b', {});
        insert into recoup_outbox (topic, partition_key, payload, headers) values ('c', 'k', '{large}', null), ('d', 'j', '', '[]')",
        shop.pick("x'00ff'", "decode('00ff', 'hex')", "x'00ff'")
    ));
    shop.world.exits(3, "relay --drain");
    assert_eq!(shop.arrived("payload"), [" 한빛 😀 ", "null", &large]);
    assert_eq!((&*shop.arrived("payload_base64")[1], &*shop.arrived("id")[0]), ("AP8=", id));
    let first = shop.world.json(0, "events show 1");
    assert_eq!([&first["event_id"], &first["feed"], &first["headers"]], [id, "shop", r#"{"n":1}"#]);
    assert_eq!(shop.statuses("recoup_outbox"), "send_success send_success send_success critical");
    assert_eq!(shop.count("recoup_outbox where attempts = 1 and sent_at is not null and last_error is null"), 3);
    assert_eq!(shop.count("recoup_outbox where sent_at is null and last_error like '%must be a JSON object'"), 1);

    shop.world.exits(0, "events discard 4 --why unsendable");
    shop.world.exits(0, &format!("events replay --event-id {id} --why lost"));
    shop.world.exits(0, "relay --drain");
    assert_eq!(shop.statuses("recoup_outbox"), "send_success send_success send_success discarded");
    assert_eq!(shop.arrived("id")[3..], [id]);
}

fn debeziums_layout_keeps_its_topic_key_and_id(shop: Shop) {
    let (late, early) = ("0f8fad5b-d9cb-469f-a165-70867728950e", "7c9e6679-7425-40de-944b-e07fc1f90ae7");
    let table = shop.pick("\"Out box\"", "\"Out box\"", "`Out box`");
    shop.run(&format!(
        "create table {table} (id {} primary key, aggregatetype varchar(255), aggregateid varchar(255), type varchar(255),
            payload json, {} bigint not null);
        insert into {table} values ('{late}', 'Order', '42', 'Paid', '{{\"n\": 250}}', 10), ('{early}', 'Order', '42', 'Made', '{{ }}', 9)",
        shop.pick("text", "uuid", "char(36)"),
        shop.pick("\"order\"", "\"order\"", "`order`"),
    ));
    shop.configure("{ preset: debezium, table: Out box }");
    shop.world.exits(2, "check").says("allow that with `delete: true`");
    shop.world.configure("box }", "box, delete: true }");
    shop.world.exits(1, "migrate").says("name a column that does as `columns.order`");
    shop.world.configure("true }", "true, columns: { order: order }, headers: { eventType: type } }");
    shop.world.exits(0, "relay --drain");
    assert_eq!(shop.arrived("id"), [early, late]);
    assert_eq!([shop.arrived("topic"), shop.arrived("key")], [["outbox.event.Order"; 2], ["42"; 2]]);
    assert_eq!(shop.world.json(0, "events show 2")["payload"], r#"{"n": 250}"#);
    assert_eq!(shop.world.json(0, "events show 2")["headers"], r#"{"eventType":"Paid"}"#);
    assert_eq!(shop.count(table), 0);
}

#[test]
fn binary_ids_and_numbers_for_statuses() {
    let shop = Shop::mariadb();
    shop.run(
        "create table t (id binary(16) primary key, state tinyint, body text character set latin1, at datetime(6) not null);
        insert into t values (x'00ff', 0, 'später', '2026-01-02'), (x'ff00', 2, 'früher', '2026-01-01'), (x'01', 1, '', '2026-01-01')",
    );
    let columns = "{ status: state, payload: body, order: at, created_at: at }";
    shop.configure(&format!("{{ table: t, topic: notes, columns: {columns} }}"));
    shop.world.exits(1, "migrate").says("which cannot hold 'INIT'; give its values under `status`");
    shop.world.configure("notes,", "notes, status: { new: 0, sent: 1, failed: 2 },");
    shop.world.exits(0, "relay --drain");
    assert_eq!(shop.arrived("payload"), ["früher", "später"]);
    assert_eq!(shop.count("t where state = 1"), 3);
}

fn nothing_is_marked_sent_before_it_is_acknowledged(shop: Shop) {
    let shop = shop.mapped();
    shop.world.exits(0, "pause --destination up --why closed");
    shop.add("('down', 'a', 'refused'), ('up', 'b', 'waits')");
    let mut relay = shop.relay();
    until("the failure is marked", || shop.statuses("event_outbox") == "SEND_FAIL INIT");
    relay.signal(Signal::KILL);
    relay.wait();

    // A process that knows nothing of the table sends the event, so the table must hear of it later.
    let config = shop.world.read("recoup.yaml");
    shop.world.write("recoup.yaml", &config[..config.find("  databases:").unwrap()]);
    shop.world.exits(0, "resume --destination up --why open");
    shop.world.exits(3, "relay --drain");
    assert_eq!(shop.statuses("event_outbox"), "SEND_FAIL INIT");
    shop.world.write("recoup.yaml", config);
    shop.world.exits(3, "relay --drain");
    assert_eq!(shop.statuses("event_outbox"), "SEND_FAIL SEND_SUCCESS");
    assert_eq!(shop.arrived("payload"), ["waits"]);
}

#[test]
fn a_row_that_only_waits_stays_new_unless_it_hides_others() {
    let shop = Shop::sqlite().mapped();
    shop.world.exits(0, "pause --destination down --why closed");
    shop.add("('down', 'a', 'waits')");
    shop.world.exits(3, "relay --drain");
    shop.world.execute("update recoup_feed_link set taken_at = taken_at - 3600000000");
    shop.add("('up', 'b', 'goes')");
    shop.world.exits(3, "relay --drain");
    assert_eq!(shop.statuses("event_outbox"), "INIT SEND_SUCCESS");

    shop.run(&format!("insert into event_outbox (kind, payload) select 'down', n from {}", numbers(2100)));
    shop.add("('up', 'b', 'behind a full window')");
    shop.world.exits(3, "relay --drain");
    assert_eq!(shop.arrived("payload"), ["goes", "behind a full window"]);
}

fn a_bad_row_blocks_only_its_own_key(shop: Shop) {
    let shop = shop.mapped();
    let huge = shop.pick("hex(zeroblob(8400000))", "repeat('x', 16800000)", "null");
    shop.add(&format!("(null, 'a', 'x'), ('up', 'a', 'behind'), ('up', 'b', {huge}), ('up', 'c', 'free')"));
    shop.world.exits(3, "relay --drain");
    shop.world.execute("insert into recoup_outbox (topic, partition_key, payload) values ('up', 'a', 'another key')");
    shop.world.exits(3, "relay --drain");
    assert_eq!(shop.arrived("payload"), ["free", "another key"]);
    assert_eq!(shop.statuses("event_outbox"), "SEND_FAIL INIT SEND_FAIL SEND_SUCCESS");
    shop.world.exits(0, "events show 1").prints("row 1 of `event_outbox`: its `kind` is null");
    shop.world.exits(0, "events show 3").prints(shop.pick("16,800,000 bytes", "16,800,000 bytes", "`payload` is null"));
    assert_eq!(shop.world.json(0, "events --state init,critical --key a").as_array().unwrap().len(), 2);
    assert_eq!(shop.world.pages(), ["open events"]);

    // One is given up, and stays so. The other is mended, and goes as a new event.
    shop.run("update event_outbox set payload = 'mended', status = 'INIT' where id = 3");
    shop.world.exits(0, "events discard --state critical --why bad");
    shop.world.exits(0, "relay --drain");
    shop.world.exits(0, "relay --drain");
    let mut rest = shop.arrived("payload").split_off(2);
    rest.sort();
    assert_eq!(rest, ["behind", "mended"]);
    assert_eq!(shop.statuses("event_outbox"), "SEND_FAIL SEND_SUCCESS SEND_SUCCESS SEND_SUCCESS");

    // Its link keeps it from being taken again, and is needed only for as long as the row is there.
    assert_eq!(shop.links(), ["1"]);
    let _relay = shop.relay();
    shop.run("delete from event_outbox");
    until("the link is gone", || shop.links().is_empty());
}

fn a_backlog_behind_a_blocked_key_hides_no_other(shop: Shop) {
    let shop = shop.mapped();
    shop.add("(null, 'hot', 'no topic')");
    shop.run(&format!(
        "insert into event_outbox (kind, entity, payload) select 'up', 'hot', n from {} order by n",
        numbers(4500)
    ));
    shop.add("('up', 'cold', 'free')");
    let relay = shop.relay();
    shop.until_arrived(1);
    assert_eq!(shop.arrived("payload"), ["free"]);
    until("it is marked", || shop.count("event_outbox where status = 'SEND_SUCCESS'") == 1);
    assert!(shop.count("event_outbox where status = 'INIT'") < 2000, "a poll reads no more than that");
    drop(relay);

    shop.world.exits(0, "events discard 1 --why unsendable");
    shop.world.exits(0, "relay --drain");
    assert_eq!(shop.arrived("payload")[1..], Vec::from_iter((1..=4500).map(|n| n.to_string())));
    assert_eq!(shop.count("event_outbox where status <> 'SEND_SUCCESS'"), 1);
}

fn failed_rows_from_before_are_taken_in_their_turn(shop: Shop) {
    let shop = shop.mapped();
    shop.run(&format!(
        "insert into event_outbox (kind, entity, payload, status) select 'up', 'k', n,
            case n % 10 when 0 then 'SEND_SUCCESS' when 1 then 'INIT' else 'SEND_FAIL' end from {} order by n",
        numbers(5000)
    ));
    shop.world.exits(0, "relay --drain");
    assert_eq!(shop.arrived("payload"), Vec::from_iter((1..=5000).filter(|n| n % 10 != 0).map(|n| n.to_string())));
    assert_eq!(shop.count("event_outbox where status <> 'SEND_SUCCESS'"), 0);

    let _relay = shop.relay();
    shop.run("insert into event_outbox (kind, payload, status) values ('up', 'by the old publisher', 'SEND_FAIL')");
    shop.until_arrived(4501);
}

fn ids_that_come_again_are_new_events(shop: Shop) {
    let shop = shop.mapped();
    shop.world.exits(0, "pause --destination up --why closed");
    shop.add("('up', 'k', 'a'), ('up', 'k', 'b')");
    let relay = shop.relay();
    until("both are taken", || shop.world.json(0, "events").as_array().unwrap().len() == 2);
    drop(relay);
    shop.run("drop table event_outbox");
    shop.create_mapped();
    shop.add("('up', 'k', 'c'), ('up', 'k', 'd'), ('up', 'k', 'e')");
    let relay = shop.relay();
    until("all are taken", || shop.world.json(0, "events").as_array().unwrap().len() == 5);
    drop(relay);

    // This time no row is new by its id.
    shop.run("drop table event_outbox");
    shop.create_mapped();
    shop.add("('up', 'k', 'f')");
    shop.world.exits(0, "resume --destination up --why open");
    shop.world.exits(0, "relay --drain");
    assert_eq!(shop.arrived("payload"), ["a", "b", "c", "d", "e", "f"]);
    assert_eq!(std::collections::HashSet::<String>::from_iter(shop.arrived("id")).len(), 6);
}

#[test]
fn an_open_transaction_holds_up_nothing_and_is_found_once_it_commits() {
    for shop in [Shop::postgres().mapped(), Shop::mariadb().mapped()] {
        let (runtime, _relay) = (Runtime::new().unwrap(), shop.relay());
        let _entered = runtime.enter();
        let late = runtime.block_on(async {
            let database = Database::connect(&shop.database.store, "".as_ref(), 1, Duration::from_secs(600)).await?;
            let insert =
                Statement::parse("insert into event_outbox (kind, entity, payload) values ('up', 'a', 'late')")?;
            let mut tx = database.repeatable().begin().await?;
            tx.run_statement(&insert[0], &[Vec::new()]).await.map(|()| tx)
        });
        shop.add("('up', 'b', 'early')");
        until("the later row is marked", || shop.statuses("event_outbox") == "SEND_SUCCESS");
        runtime.block_on(late.unwrap().commit()).unwrap();
        shop.add("('up', 'a', 'next')");
        shop.until_arrived(3);
        assert_eq!(shop.arrived("payload"), ["early", "late", "next"]);
    }
}
