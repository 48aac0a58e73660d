//! Batches in partitions, through kills, freezes and several nodes.

use rustix::process::Signal;
use serde_json::json;

use crate::{
    crashes::kill,
    mysql::{Locks, number},
    support::{Running, World, on_both, until},
};

on_both!(kills_repeat_and_miss_no_row, kills_repeat_and_miss_no_row_in_another_database);

const RUN: &str = "run load --date 2026-03-31";
const ROWS: u32 = 6000;
/// It has no key, so a row that is written twice shows.
const LEDGER: &str = "create table ledger (id int, name varchar(20))";
const FILE: &str = "{ file: in.csv, columns: { id: integer, name: text } }";
const SKIPPED: u32 = ROWS / 100;

/// A pipeline `load` that writes all rows but every 100th to the `ledger` of `books`, or else of the store.
fn define(world: &World, books: Option<&World>, read: &str, top: &str) {
    let database = books.map_or("", |_| ", database: books");
    world.define(&format!(
        "load:
  tasks:
    load:
      batch:
        read: {read}
        require: [row.id % 100 != 7]
        write: {{ table: ledger{database} }}
        chunk: 20
        partitions: 3
        skip: {{ invalid: {SKIPPED} }}
        totals: [id]
        expect: {{ count: {ROWS} }}"
    ));
    let databases = books.map_or_else(String::new, |books| {
        let url = books.store.replace("sqlite:store.db", &format!("sqlite:{}", books.path("store.db").display()));
        format!("databases: {{ books: '{url}' }}\n")
    });
    world.configure("pipelines:", &format!("{databases}{top}\npipelines:"));
    world.write("in.csv", (0..ROWS).fold("id,name\n".to_owned(), |text, n| text + &format!("{n},\"한빛\n{n}\"\n")));
    books.unwrap_or(world).execute(LEDGER);
    world.exits(0, "migrate");
}

fn written(books: &World) -> u32 {
    number(books, "select count(*) from ledger")
}

#[track_caller]
fn assert_loaded(world: &World, books: &World) {
    let task = &world.json(0, "show load")["tasks"]["load"];
    assert_eq!(
        [&task["state"], &task["read"], &task["skipped"]["invalid"], &task["totals"]["id"]["read"]],
        [&json!("success"), &json!(ROWS), &json!(SKIPPED), &json!((ROWS * (ROWS - 1) / 2).to_string())]
    );
    let counts = [written(books), number(books, "select count(distinct id) from ledger")];
    assert_eq!((counts, number(world, "select count(*) from recoup_skip")), ([ROWS - SKIPPED; 2], SKIPPED));
}

/// Kills `run` each time that it has committed more.
fn load_through_kills(world: &World, books: &World) {
    let mut kills = 0;
    while written(books) < ROWS - SKIPPED {
        let (before, mut running) = (written(books), world.spawn(RUN));
        until("more is written", || written(books) > before + 150 || running.has_ended());
        assert!(!running.has_ended() || written(books) == ROWS - SKIPPED, "{}", running.text(0));
        kills += u32::from(kill(running));
    }
    assert!(kills >= 2, "only {kills} kills fell before the end");
    world.exits(0, RUN);
    assert_loaded(world, books);
}

fn kills_repeat_and_miss_no_row(world: World) {
    define(&world, None, FILE, "");
    load_through_kills(&world, &world);
}

fn kills_repeat_and_miss_no_row_in_another_database(books: World) {
    let world = if books.store.starts_with("sqlite:") { World::postgres() } else { World::sqlite() };
    define(&world, Some(&books), FILE, "");
    load_through_kills(&world, &books);
}

#[test]
fn kills_repeat_and_miss_no_row_of_a_query_on_mariadb() {
    let (world, books) = (World::sqlite(), World::on(&testbed::mariadb_url()));
    let query = format!("select cast(seq as signed) as id, concat('n', seq) as name from seq_0_to_{}", ROWS - 1);
    define(&world, Some(&books), &format!("{{ sql: \"{query}\", key: [name], database: books }}"), "");
    load_through_kills(&world, &books);
    assert_eq!(number(&books, "select count(*) from recoup_receipt where chunks > 0"), 3);
}

/// `run` and two servers with one worker each, each in the middle of writing to the locked ledger.
fn three_nodes(world: &World, books: Option<&World>, lease: &str) -> (Locks, Running, [Running; 2]) {
    define(world, books, FILE, &format!("workers: 1\nlease: {lease}"));
    let locks = Locks::take(books.unwrap_or(world), "lock table ledger in share mode");
    let waiting = |count| {
        let blocked = "select count(*) from pg_stat_activity
            where datname = current_database() and wait_event = 'relation'";
        until("they wait for the ledger", || number(books.unwrap_or(world), blocked) == count);
    };
    let leader = world.spawn(RUN);
    waiting(1);
    let mut servers = [world.serve(), world.serve()];
    servers.iter_mut().for_each(|server| server.until_it_says("of `load` starts here"));
    waiting(3);
    (locks, leader, servers)
}

#[test]
fn three_nodes_share_a_batch() {
    let world = World::postgres();
    let (locks, mut leader, _servers) = three_nodes(&world, None, "60s");
    // While the attempt's own node is stopped, whatever is written is the others' work.
    leader.signal(Signal::STOP);
    drop(locks);
    until("the servers have done theirs", || written(&world) >= 2 * ROWS / 3 - 2 * SKIPPED / 3);
    leader.signal(Signal::CONT);
    leader.exits(0);
    assert_loaded(&world, &world);
}

#[test]
fn the_partitions_of_killed_and_frozen_nodes_go_to_another() {
    for books in [None, Some(World::postgres())] {
        let (world, books) = (World::postgres(), books.as_ref());
        let (locks, leader, [mut frozen, survivor]) = three_nodes(&world, books, "5s");
        frozen.signal(Signal::STOP);
        assert!(kill(leader));
        drop(locks);
        until("the run is done", || world.runs("success") == 1);
        frozen.signal(Signal::CONT);
        frozen.signal(Signal::TERM);
        frozen.exits(0);
        drop(survivor);
        assert_loaded(&world, books.unwrap_or(&world));
    }
}

#[test]
fn no_partition_commits_after_a_cancel() {
    let world = World::postgres();
    let (locks, leader, mut servers) = three_nodes(&world, None, "60s");
    servers.iter_mut().for_each(|server| server.signal(Signal::STOP));
    world.exits(0, &format!("cancel {} --why test", world.run_id()));
    leader.exits(1);
    drop(locks);
    servers.iter_mut().for_each(|server| server.signal(Signal::CONT));
    let held = "select count(*) from recoup_lease l join recoup_node n on n.id = l.node
        where name like 'part:%' and has_left = 0";
    until("the servers have let go", || number(&world, held) == 0);
    assert_eq!((written(&world), number(&world, "select count(*) from recoup_skip")), (0, 0));

    world.exits(0, &format!("resume {}", world.run_id()));
    assert_loaded(&world, &world);
}

#[test]
fn a_failure_on_another_node_ends_the_task() {
    let world = World::postgres();
    world.execute("create function refuse() returns trigger language plpgsql as $$begin raise 'no_25'; end$$");
    let (locks, mut leader, _servers) = three_nodes(&world, None, "60s");
    leader.signal(Signal::STOP);
    locks.commit_with(
        "create trigger refuse before insert on ledger for each row when (new.id = 25) execute function refuse()",
    );
    until("it has failed", || {
        number(&world, "select count(*) from recoup_checkpoint where progress like '%no_25%'") > 0
    });
    let before = written(&world);
    leader.signal(Signal::CONT);
    leader.exits(1).prints("in.csv, line 52: constraint");
    assert_eq!(written(&world), before);
}

#[test]
fn a_node_with_other_settings_or_input_takes_nothing() {
    let world = World::postgres();
    define(&world, None, FILE, "workers: 1");
    let locks = Locks::take(&world, "lock table ledger in share mode");
    let leader = world.spawn(RUN);
    until("a partition is taken", || number(&world, "select count(*) from recoup_lease where name like 'part:%'") > 0);
    let (config, input) = (world.read("recoup.yaml"), world.read("in.csv"));
    for (config, input, words) in [
        (config.replace("!= 7", "!= 8"), input.clone(), "its settings here are others"),
        (config.clone(), input.replace("5999", "6000"), "its input here is another"),
    ] {
        let elsewhere = World::on(&world.store);
        elsewhere.write("recoup.yaml", config);
        elsewhere.write("in.csv", input);
        let mut server = elsewhere.serve();
        server.until_it_says(words);
        assert!(!server.text(1).contains("starts here"));
    }
    drop(locks);
    leader.exits(0);
    assert_loaded(&world, &world);
}
