//! Mistakes are found at the start, with what fixes them, and stop no other outbox.

use recoup::sqlx::{self, AssertSqlSafe, Connection, Executor};
use tokio::runtime::Runtime;

use super::{MAPPED, Shop, on_each_database};
use crate::support::{World, on_both, until};

on_each_database!(a_wrong_mapping_is_named, the_printed_statements_make_our_layout);
on_both!(the_printed_statements_make_a_store);

/// The statement that the last message ends with.
fn remedy(stderr: &str) -> &str {
    stderr.rsplit_once("run: ").unwrap_or_else(|| panic!("no statement in: {stderr}")).1.trim()
}

/// Runs a script as a DBA would, outside any transaction.
fn as_dba(url: &str, script: &str) {
    let script = sqlx::raw_sql(AssertSqlSafe(script));
    let done = Runtime::new().unwrap().block_on(async {
        match url.split(':').next().unwrap() {
            "sqlite" => {
                sqlx::SqliteConnection::connect(&format!("{url}?mode=rwc")).await?.execute(script).await.map(drop)
            }
            "mysql" => sqlx::MySqlConnection::connect(url).await?.execute(script).await.map(drop),
            _ => sqlx::PgConnection::connect(url).await?.execute(script).await.map(drop),
        }
    });
    done.unwrap();
}

fn a_wrong_mapping_is_named(shop: Shop) {
    shop.configure(MAPPED);
    shop.world.exits(1, "migrate").says("event_outbox");
    shop.create_mapped();
    shop.configure(&MAPPED.replace("entity", "entiti"));
    shop.world.exits(1, "migrate").says("`columns.key` must name a column of `event_outbox`").says("`entity`?");
    shop.world.exits(3, "relay --drain").prints("The outbox `shop` cannot be read: `columns.key`");
    shop.world.exits(0, "check").prints("No database was asked").prints("recoup migrate");
    let said = "error: outbox `shop` cannot be read: `columns.key` must name a column";
    let mut first = shop.world.spawn("serve --listen 127.0.0.1:0");
    first.until_it_says(said);
    // The first has the lease, so this one only stands by.
    shop.world.spawn("relay").until_it_says(said);
    drop(first);

    shop.configure(MAPPED);
    shop.run(shop.pick("drop index pending", "drop index pending", "drop index pending on event_outbox"));
    let unindexed = shop.world.exits(0, "migrate");
    as_dba(&shop.database.store, remedy(&unindexed.says("a poll may read all of history").stderr));
    assert_eq!(shop.world.exits(0, "migrate").stderr, "");

    shop.run("insert into event_outbox (status) values ('READY')");
    shop.world.exits(0, "migrate").says("rows whose `status` is \"READY\" are never sent");
}

#[test]
fn mistakes_that_need_no_database_have_their_place() {
    let shop = Shop::sqlite();
    for (feed, message) in [
        ("{ table: t }", "give either `topic`, for all events, or `columns.topic`"),
        (&format!("{{ topic: {} }}", "t".repeat(501)), "a topic is up to 500 characters"),
        ("{ preset: debezum }", "`debezium`?"),
        ("{ database: shops }", "`shop`?"),
        ("{ columns: { paylod: body } }", "`payload`?"),
        ("{ columns: { id: null } }", "must name a column"),
        ("{ columns: { sent_at: created_at } }", "that column can have no other use"),
        ("{ status: { failed: init } }", "`new`, `sent` and `failed` must differ"),
        ("{ delete: true }", "is for a table with no status column"),
        ("{}\n    twin: { database: shop }", "`twin` reads the same table"),
    ] {
        shop.configure(feed);
        shop.world.exits(2, "check").says(message).says("recoup.yaml:12");
    }
}

#[test]
fn tables_that_would_lose_or_invent_events_are_refused() {
    let refused = |shop: Shop, table: &str, settings: &str, message: &str| {
        shop.run(&format!("create table t {table}"));
        shop.configure(&format!("{{ table: t, topic: a, {settings} }}"));
        shop.world.exits(1, "migrate").says(message);
    };
    let (plain, deleted) = (
        "(id int primary key, status text, payload text, created_at timestamp",
        "delete: true, columns: { status: null }",
    );
    refused(Shop::sqlite(), &format!("{plain})"), deleted, "create the table with `autoincrement`");
    refused(Shop::mariadb(), &format!("{plain}) engine = MyISAM"), "", "run: alter table `t` engine = InnoDB");
    refused(Shop::mariadb(), &format!("{plain} on update now())"), "", "`created_at` changes with each update");
    refused(
        Shop::postgres(),
        &format!("{plain})"),
        "columns: { order: created_at }",
        "alter \"created_at\" set not null",
    );
    refused(Shop::postgres(), &format!("{})", plain.replace("primary key", "")), "", "run: create unique index");

    let shop = Shop::sqlite();
    shop.configure("{}");
    shop.world.configure("${STORE}", &shop.database.store);
    shop.world.exits(1, "migrate").says("this database is a Recoup store");
}

fn the_printed_statements_make_our_layout(shop: Shop) {
    shop.configure("{}");
    shop.world.exits(3, "relay --drain").prints("recoup migrate --print shop");
    as_dba(&shop.database.store, &shop.world.exits(0, "migrate --print shop").stdout);
    shop.world.exits(0, "migrate").prints("can be read");
    shop.run("insert into recoup_outbox (topic, payload) values ('a', 'b')");
    shop.world.exits(0, "relay --drain");
    assert_eq!(shop.arrived("payload"), ["b"]);
}

fn the_printed_statements_make_a_store(world: World) {
    let (script, url) = (
        world.exits(0, "migrate --print").stdout,
        world.store.replace("store.db", &world.path("store.db").to_string_lossy()),
    );
    assert!(!world.path("store.db").exists());
    as_dba(&url, &script);
    world.exits(0, "migrate").prints("is up to date");
    world.exits(0, crate::support::RUN);
}

#[test]
fn a_missing_right_pages_with_its_grant_and_the_page_is_resolved() {
    for shop in [Shop::postgres().mapped(), Shop::mariadb().mapped()] {
        let (url, user) = (&shop.database.store, format!("reader{}", fastrand::u32(..)));
        let login = shop.pick("", "login", "");
        as_dba(url, &format!("create user {user} {login}; grant select on event_outbox to {user}"));
        let (scheme, place) = (url.split_once("://").unwrap().0, url.split_once('@').unwrap().1);
        shop.world.configure(url, &format!("{scheme}://{user}@{place}"));
        shop.add("('up', 'k', 'waits')");
        let refused = shop.world.exits(1, "migrate");

        let mut relay = shop.relay();
        relay.until_it_says("run: grant");
        until("it has paged", || shop.world.pages() == ["open feed:shop"]);
        assert_eq!(shop.arrived("payload"), [""; 0]);
        as_dba(url, remedy(&refused.stderr));
        until("the page is resolved", || shop.world.pages() == ["open feed:shop", "resolve feed:shop"]);
        until("the row is marked", || shop.statuses("event_outbox") == "SEND_SUCCESS");
    }
}

#[test]
fn missing_rights_on_a_schema_or_a_column_come_with_their_grants() {
    let (shop, user) = (Shop::postgres().mapped(), format!("reader{}", fastrand::u32(..)));
    let url = &shop.database.store;
    as_dba(
        url,
        &format!(
            "create schema app; alter table event_outbox set schema app; create user {user};
        grant select, update (payload) on app.event_outbox to {user}"
        ),
    );
    shop.world.configure("postgres@", &format!("{user}@"));
    shop.world.configure("event_outbox", "app.event_outbox");
    for grant in ["grant usage on schema app", "grant select, update on"] {
        as_dba(url, remedy(&shop.world.exits(1, "migrate").says(grant).stderr));
    }
    shop.world.exits(0, "migrate");
}

#[test]
fn a_database_that_is_down_pages_and_holds_up_no_other() {
    let shop = Shop::sqlite().mapped();
    // It accepts no connection, and closes none.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    shop.world.configure(
        "databases:\n",
        &format!("databases:\n  away: mysql://u:secret@{}/d\n", silent.local_addr().unwrap()),
    );
    shop.world.configure("  databases:\n", "  databases:\n    away: { page_after: 100ms }\n");
    let relay = shop.relay();
    shop.add("('up', 'k', 'goes')");
    shop.until_arrived(1);
    drop(silent);
    until("it has paged", || shop.world.pages() == ["open feed:away"]);
    let drained = shop.world.exits(3, "relay --drain");
    drained.prints("The outbox `away` cannot be read");
    assert!(![relay.text(1), drained.stdout, shop.world.read("pages.jsonl")].concat().contains("secret"));
}

#[test]
fn a_restart_of_the_database_loses_nothing() {
    let server = testbed::Mariadb::start_with(&[]);
    let shop = Shop { world: World::sqlite(), database: World::on(&server.new_database()) }.mapped();
    let _relays = [shop.relay(), shop.relay()];
    shop.add("('up', 'k', 'before')");
    shop.until_arrived(1);
    server.restart();
    shop.add("('up', 'k', 'after')");
    until("both are marked", || shop.statuses("event_outbox") == "SEND_SUCCESS SEND_SUCCESS");
    assert_eq!(shop.arrived("payload"), ["before", "after"]);
}
