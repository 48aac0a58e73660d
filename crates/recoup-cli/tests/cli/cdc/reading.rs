//! Change data capture reads every committed insert once, in the order of the commits.

use std::{io::Write, process::Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::{DEBEZIUM, Shop, logical};
use crate::support::until;

const PLAIN: &str = "create table outbox (id bigserial primary key, status text default 'INIT', payload text,
    created_at timestamptz default now())";

fn numbers(range: impl Iterator<Item = u32>) -> Vec<String> {
    range.map(|n| n.to_string()).collect()
}

#[test]
fn inserts_come_in_commit_order_though_deleted_and_never_if_rolled_back() {
    let table = "create table outbox (id uuid default gen_random_uuid(), aggregatetype text default 'order',
            aggregateid text default 'k', payload text) partition by hash (id);
        create table even partition of outbox for values with (modulus 2, remainder 0);
        create table odd (payload text, aggregateid text, aggregatetype text, id uuid);
        alter table outbox attach partition odd for values with (modulus 2, remainder 1);
        create table other (like outbox);
        alter table even replica identity full; alter table odd replica identity full;
        alter table outbox replica identity full;
        create publication everything for all tables with (publish_via_partition_root = true)";
    let shop = Shop::new().start(table, "preset: debezium", "publication: everything");
    let mut late = shop.psql().stdin(Stdio::piped()).spawn().unwrap();
    let mut says = late.stdin.take().unwrap();
    writeln!(says, "begin; insert into outbox (payload) values ('late');").unwrap();
    shop.until("exists (select from pg_stat_activity where backend_xid is not null and datname = current_database())");
    let id =
        shop.sql("insert into outbox (aggregateid, payload) values ('42', 'deleted') returning id; delete from outbox");
    shop.sql("begin; insert into outbox (payload) values ('rolled back'); rollback");
    shop.sql(
        "begin; savepoint s; insert into outbox (payload) values ('undone'); rollback to s;
        insert into other (payload) values ('other');
        insert into outbox (payload) select n from generate_series(1, 20) n;
        update outbox set payload = 'updated'; commit",
    );
    let early = [vec!["deleted".to_owned()], numbers(1..=20)].concat();
    assert_eq!(shop.drain(), early);
    writeln!(says, "commit; truncate outbox; alter table outbox add more text;").unwrap();
    drop(says);
    assert!(late.wait().unwrap().success());
    shop.insert("wider");
    assert_eq!(shop.drain(), [early, vec!["late".into(), "wider".into()]].concat());
    let first = &shop.world.json_lines("out.jsonl")[0];
    assert_eq!([&first["id"], &first["topic"], &first["key"]], [&*id, "outbox.event.order", "42"]);
}

#[test]
fn large_and_binary_payloads_are_unchanged() {
    let shop = Shop::new().with_store();
    shop.sql(&format!("alter database {} set bytea_output = escape; create domain blob as bytea", shop.slot));
    shop.sql(&PLAIN.replace("payload text", "payload blob"));
    let write = |shop: &Shop| {
        shop.sql(
            r"insert into outbox (payload) values ('\x00ff5c78'), (''), (convert_to('\x41 한빛', 'utf8')),
            ((select string_agg(sha512(int4send(n)), '') from generate_series(1, 10000) n)), (repeat('a', 500000)::bytea)",
        )
    };
    write(&shop);
    let shop = shop.start("select", "table: outbox, topic: t", "history: true");
    write(&shop);
    shop.drain();
    let digests = |bytes, table| shop.sql(&format!("select md5({bytes}) from {table} order by id"));
    let stored = digests("coalesce(payload_bytes, convert_to(payload, 'utf8'))", "recoup_outbox_event");
    assert_eq!((stored.lines().count(), stored), (10, digests("payload", "outbox")));
}

/// Kills a relay that has stored a part of what there is, since the store takes no more than 9,000 events.
fn kill_midway(shop: &Shop) {
    shop.sql("alter table recoup_outbox_event add constraint is_full check (id <= 9000)");
    let mut relay = shop.world.spawn("relay");
    relay.until_it_says("is_full");
    shop.until("(select count(*) > 0 from recoup_outbox_event) and not exists (select from recoup_outbox_open)");
    drop(relay);
    shop.sql("alter table recoup_outbox_event drop constraint is_full");
}

#[test]
fn a_large_transaction_is_stored_in_pieces_and_no_piece_twice() {
    let shop = Shop::new().with_store().start(PLAIN, "table: outbox, topic: t", "history: true");
    shop.sql("insert into outbox (payload) select generate_series(1, 10000)");
    kill_midway(&shop);
    assert!(shop.drain() == numbers(1..=10_000));
}

#[test]
fn rows_from_before_the_slot_come_first_and_once_despite_a_kill() {
    let shop = Shop::new().with_store();
    shop.sql(PLAIN);
    shop.sql(
        "insert into outbox (payload, status) select n, case n % 100 when 0 then 'SEND_SUCCESS' when 1 then 'SEND_FAIL'
        when 2 then null else 'INIT' end from generate_series(1, 10000) n",
    );
    shop.define("table: outbox, topic: t", "history: true");
    shop.world.exits(0, "migrate");
    kill_midway(&shop);
    shop.sql("insert into outbox (payload) values ('deleted'); delete from outbox where payload = 'deleted'");
    shop.insert("kept");
    shop.sql("update outbox set status = 'SEND_FAIL' where id in (5, 9995)");
    let old = numbers((1..=10_000).filter(|n| n % 100 != 0));
    assert!(shop.drain() == [old, vec!["deleted".into(), "kept".into()]].concat());
}

#[test]
fn old_rows_with_no_order_go_as_they_were_written_or_are_skipped() {
    for (choice, expected) in [("send", numbers(1..=9901)), ("skip", numbers(9901..=9901))] {
        let shop = Shop::new().with_store();
        shop.sql(&format!("{DEBEZIUM}; insert into outbox (payload) select generate_series(1, 5000)"));
        shop.sql("insert into outbox (payload) select generate_series(5001, 9900)");
        shop.define("preset: debezium", &format!("existing_rows: {choice}, history: true"));
        shop.world.exits(0, "migrate");
        if choice == "send" {
            kill_midway(&shop)
        } else {
            drop(shop.drain())
        }
        shop.insert("9901");
        assert!(shop.drain() == expected, "{choice}");
    }
}

#[test]
fn old_rows_that_a_flag_or_a_time_marks_as_sent_are_left_out() {
    for (column, value, mapping) in [
        ("status boolean default false", "true", "status: { new: false, sent: true }"),
        ("published_at timestamptz", "now()", "columns: { status: null, sent_at: published_at }"),
    ] {
        let table = PLAIN.replace("status text default 'INIT'", column);
        let rows = format!("{table}; insert into outbox values (1, {value}, 'sent'), (2, default, 'not sent')");
        let shop = Shop::new().start(&rows, &format!("table: outbox, topic: t, {mapping}"), "");
        assert_eq!(shop.payloads(), ["not sent"]);
    }
}

#[test]
fn another_readers_slot_is_taken_over_where_it_stands() {
    let shop = Shop::new();
    shop.sql(&format!("{DEBEZIUM}; create publication dbz_publication for all tables"));
    shop.insert("sent by the other");
    shop.sql(&format!("select pg_create_logical_replication_slot('{}', 'pgoutput')", shop.slot));
    shop.insert("left in the slot");
    shop.define("preset: debezium", "publication: dbz_publication, existing_rows: skip");
    assert_eq!(shop.drain(), ["left in the slot"]);
}

#[test]
fn the_slot_follows_an_idle_table_and_restarts_repeat_nothing() {
    let shop = Shop::on(logical()).with_store().start(DEBEZIUM, "preset: debezium", "");
    let (elsewhere, mut relay) = (Shop::on(shop.server.clone()), shop.world.spawn("relay"));
    shop.insert("first");
    for busy in [&shop, &elsewhere] {
        busy.make_noise();
        let end = shop.sql("select pg_current_wal_lsn()");
        shop.until(&shop.of_slot(&format!("confirmed_flush_lsn > '{end}'::pg_lsn - 300000")));
    }

    // Storing a position is itself written to the log. The reader reports to the server about once a second.
    let mut positions = Vec::new();
    for _ in 0..5 {
        let now = shop.sql("select now()");
        shop.until(&format!("(select reply_time > '{now}'::timestamptz + '1s' from pg_stat_replication)"));
        positions.push(shop.sql("select position from recoup_feed"));
    }
    positions.dedup();
    assert!(positions.len() <= 2, "{positions:?}");

    let confirmed = shop.sql(&format!("select {}", shop.of_slot("confirmed_flush_lsn")));
    shop.insert("second");
    shop.until(&shop.of_slot(&format!("confirmed_flush_lsn > '{confirmed}'")));
    until("it has arrived", || shop.payloads().len() >= 2);
    shop.until("not exists (select from recoup_outbox_open)");
    shop.server.restart();
    shop.insert("third");
    until("it has arrived", || shop.payloads().len() >= 3);
    relay.signal(Signal::TERM);
    relay.exits(0);
    assert_eq!(shop.drain(), ["first", "second", "third"]);
}

#[test]
fn the_server_can_shut_down_while_it_is_read() {
    let shop = Shop::on(logical()).start(DEBEZIUM, "preset: debezium", "");
    let (_relay, pid_file) = (shop.world.spawn("relay"), shop.data_file("postmaster.pid"));
    shop.insert("first");
    until("it has arrived", || shop.payloads() == ["first"]);
    shop.sql("create table unread ()");
    let pid = std::fs::read_to_string(&pid_file).unwrap().lines().next().unwrap().parse().unwrap();
    kill_process(Pid::from_raw(pid).unwrap(), Signal::INT).unwrap();
    until("the server has ended", || !pid_file.exists());
}
