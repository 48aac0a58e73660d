//! What keeps change data capture from working is said with its cure, and a gap is never passed in silence.

use std::sync::Arc;

use testbed::Postgres;

use super::{DEBEZIUM, Shop, logical};
use crate::support::until;

const RESUME: &str = "cdc resume shop --why 'seen to' --existing-rows";

/// Runs `migrate`, and then the statement that it asks for.
#[track_caller]
fn mend(shop: &Shop, fault: &str) {
    let ended = shop.world.exits(1, "migrate");
    let said = format!("{}{}", ended.stdout, ended.stderr);
    let line = said.lines().find(|line| line.contains(fault)).unwrap_or_else(|| panic!("no {fault:?} in:\n{said}"));
    shop.sql(line.rsplit_once(": ").unwrap().1);
}

/// Waits for the incident. Until it is dealt with nothing arrives, and a drain does not call that success.
#[track_caller]
fn pages_of_gap(shop: &Shop, words: &str) {
    let (before, relay) = (shop.payloads(), shop.world.spawn("relay"));
    until(words, || shop.world.json(0, "incidents").to_string().contains(words));
    until("it has paged", || shop.world.pages().last().is_some_and(|page| page == "open feed:shop"));
    drop(relay);
    assert_ne!(shop.world.spawn("relay --drain").wait().code, Some(0));
    assert_eq!(shop.payloads(), before);
}

#[test]
fn each_fault_at_the_start_comes_with_the_statement_that_mends_it() {
    let shop = Shop::on(Arc::new(Postgres::start()));
    shop.sql(&format!("{DEBEZIUM}; create role reader login"));
    shop.insert("waiting");
    shop.define("preset: debezium", "");
    shop.world.configure("postgres@", "reader@");
    for command in ["relay", "serve --listen 127.0.0.1:0"] {
        shop.world.spawn(command).until_it_says("error: outbox `shop` cannot be read: `wal_level` is replica. Run");
    }
    mend(&shop, "`wal_level` is replica");
    shop.server.restart();
    mend(&shop, "reader may not read public.outbox");
    shop.world.exits(0, "migrate --print shop").prints("create publication \"recoup_shop\" for table");
    mend(&shop, "Have the table's owner run");
    mend(&shop, "alter role \"reader\" replication");
    shop.sql("alter publication recoup_shop set (publish = 'truncate')");
    mend(&shop, "are not published");
    shop.sql("alter publication recoup_shop drop table outbox");
    mend(&shop, "are not published");
    shop.sql("alter table outbox enable row level security");
    mend(&shop, "policies hide rows");
    shop.sql("select pg_create_physical_replication_slot('other' || n) from generate_series(1, current_setting('max_replication_slots')::int) n");
    mend(&shop, "no replication slot is free");
    shop.server.restart();
    shop.world.exits(0, "migrate");
    assert_eq!(shop.drain(), ["waiting"]);
    shop.world.exits(2, &format!("{RESUME} send")).says("no gap");
}

#[test]
fn a_slot_that_is_lost_made_anew_invalidated_or_elsewhere_is_an_incident() {
    let shop = Shop::on(logical()).start(DEBEZIUM, "preset: debezium", "");
    shop.lose_slot_with("dropped");
    pages_of_gap(&shop, "is gone");
    shop.world.exits(0, &format!("{RESUME} send"));
    assert_eq!(shop.drain(), ["dropped"]);

    shop.lose_slot_with("made anew");
    shop.sql(&format!("select pg_create_logical_replication_slot('{}', 'pgoutput')", shop.slot));
    shop.insert("after");
    pages_of_gap(&shop, "is ahead of what Recoup has read");
    shop.world.exits(0, &format!("{RESUME} skip"));
    assert_eq!(shop.drain(), ["dropped", "after"]);

    shop.sql("delete from outbox");
    shop.insert("invalidated");
    shop.until(&shop.of_slot("not active"));
    shop.sql("alter system set max_slot_wal_keep_size = 0");
    shop.sql("select pg_reload_conf()");
    until("the log is gone", || {
        shop.sql("select pg_current_xact_id(), pg_switch_wal(); checkpoint");
        shop.sql(&format!("select {}", shop.of_slot("wal_status"))) == "lost"
    });
    pages_of_gap(&shop, "is invalidated");
    shop.world.exits(0, &format!("{RESUME} send"));
    assert_eq!(shop.drain(), ["dropped", "after", "invalidated"]);

    // A kill may repeat a page.
    let mut pages = shop.world.pages();
    pages.dedup();
    assert_eq!(pages, ["open feed:shop", "resolve feed:shop"].repeat(3));
    let audit = shop.world.json(0, "audit");
    assert_eq!([&audit[1]["command"], &audit[1]["why"]], ["cdc resume --existing-rows skip", "seen to"]);

    // This server's log has not come as far as the stored position.
    let restored = Shop::on(logical());
    restored.sql(&format!("{DEBEZIUM}; create publication recoup_shop for table outbox"));
    restored.sql(&format!("select pg_create_logical_replication_slot('{}', 'pgoutput')", shop.slot));
    restored.insert("elsewhere");
    shop.world.configure(&shop.url, &restored.url);
    pages_of_gap(&shop, "after a restore or a failover");
    shop.world.exits(0, &format!("{RESUME} skip"));
    assert_eq!(shop.drain()[3..], ["elsewhere"]);
}

#[test]
fn a_kill_before_or_after_a_resume_is_recorded_loses_nothing() {
    let shop = Shop::new().with_store().start(DEBEZIUM, "preset: debezium", "");
    shop.lose_slot_with("in the gap");
    pages_of_gap(&shop, "is gone");

    // It has made the new slot by now, which must not pass for the old one.
    let (locked, resume) = (shop.lock("recoup_audit"), shop.world.spawn(&format!("{RESUME} skip")));
    shop.until_one_waits_for("recoup_audit");
    drop(resume);
    drop(locked);
    shop.sql("insert into outbox (payload) values ('deleted'); delete from outbox where payload = 'deleted'");
    pages_of_gap(&shop, "is ahead of what Recoup has read");
    assert_eq!(shop.world.json(0, "audit"), serde_json::json!([]));

    shop.world.exits(0, &format!("{RESUME} send"));
    let (locked, relay) = (shop.lock("recoup_feed"), shop.world.spawn("relay"));
    shop.until_one_waits_for("recoup_feed");
    drop(relay);
    drop(locked);
    let mut payloads = shop.drain();
    payloads.dedup();
    assert_eq!(payloads, ["in the gap", "deleted"]);
    assert_eq!(shop.world.json(0, "audit").as_array().unwrap().len(), 1);
}

#[test]
fn a_publication_that_has_left_the_table_out_is_an_incident() {
    let shop = Shop::new().start(DEBEZIUM, "preset: debezium", "");
    shop.sql("create table other (); alter publication recoup_shop add table other");
    shop.insert("before");
    let relay = shop.world.spawn("relay");
    until("it has arrived", || shop.payloads() == ["before"]);
    shop.sql("delete from outbox; alter publication recoup_shop drop table outbox");
    shop.insert("unpublished");
    until("it has paged", || shop.world.pages() == ["open feed:shop"]);
    drop(relay);
    shop.world.exits(2, &format!("{RESUME} send")).says("alter publication \"recoup_shop\" add table public.outbox;");
    shop.sql("alter publication recoup_shop add table outbox");
    shop.sql("insert into outbox (payload) values ('in the slot'); delete from outbox where payload = 'in the slot'");
    pages_of_gap(&shop, "has been changed");
    shop.world.exits(0, &format!("{RESUME} send"));
    assert_eq!(shop.drain(), ["before", "unpublished", "in the slot"]);

    shop.sql("delete from outbox; drop publication recoup_shop");
    shop.insert("with no publication");
    shop.sql("create publication recoup_shop for table outbox");
    pages_of_gap(&shop, "has been changed");
    shop.world.exits(0, &format!("{RESUME} send"));
    assert_eq!(shop.drain()[3..], ["with no publication"]);
}

#[test]
fn lag_past_the_limit_is_an_incident_until_the_slot_has_caught_up() {
    let shop = Shop::new().start(DEBEZIUM, "preset: debezium", "max_lag: 1MB");
    shop.make_noise();
    let _relay = shop.world.spawn("relay");
    until("it has paged and caught up", || shop.world.pages().len() >= 2);
    assert_eq!(shop.world.pages()[..2], ["open lag:shop", "resolve lag:shop"]);
}

#[test]
fn tls_and_passwords_are_as_the_url_says() {
    let shop = Shop::on(logical());
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    shop.give_server("server.crt", &own.cert.pem());
    shop.give_server("server.key", &own.signing_key.serialize_pem());
    shop.world.write("root.pem", own.cert.pem());
    let methods = ["scram-sha-256", "md5", "password"];
    let rules = methods.map(|method| format!("hostssl all {} 127.0.0.1/32 {method}\n", method.replace('-', "")));
    shop.give_server("pg_hba.conf", &format!("host all postgres 127.0.0.1/32 trust\n{}", rules.concat()));
    shop.sql("alter system set ssl = on");
    shop.sql(
        "create role scramsha256 login superuser password 'p@ss/한'; set password_encryption = md5;
        create role md5 login superuser password 'p@ss/한'; create role password login superuser password 'p@ss/한'",
    );
    shop.server.restart();
    let shop = shop.start(DEBEZIUM, "preset: debezium", "");
    for (method, mode) in methods.into_iter().zip(["verify-full&sslrootcert=root.pem", "require", "prefer"]) {
        shop.define("preset: debezium", "");
        shop.world.configure("postgres@", &format!("{}:p%40ss%2F%ED%95%9C@", method.replace('-', "")));
        shop.world.configure(&format!("/{}'", shop.slot), &format!("/{}?sslmode={mode}'", shop.slot));
        shop.insert(method);
        assert_eq!(shop.drain().last().unwrap(), method);
    }
}
