//! Batches and `sql` tasks on MariaDB, with the store on SQLite.

use std::time::Duration;

use fastrand::Rng;
use recoup_store::{Database, Statement, Tx};
use rustix::process::Signal;
use serde_json::json;
use testbed::Proxy;
use tokio::runtime::Runtime;

use crate::{
    crashes::{freeze, kill},
    support::{World, until},
};

const RUN: &str = "run load --date 2026-03-31";
const LOAD: &str = "
load:
  batch:
    read: { file: in.csv, columns: { id: integer, name: text, amount: decimal } }
    write: { table: ledger, database: books }
    totals: [amount]
    chunk: 50";
const LEDGER: &str = "create table ledger (id int, name varchar(20), amount decimal(12, 2))";

/// The project, whose pipeline `load` has these tasks, and a world whose queries go to its database `books`.
fn worlds(tasks: &str) -> (World, World) {
    let (world, books) = (World::sqlite(), World::on(&testbed::mariadb_url()));
    let tasks = tasks.replace('\n', "\n      ");
    let ours = format!("databases: {{ books: '{}' }}\npipelines:\n  load:\n    tasks:{tasks}\n", books.store);
    world.configure("pipelines:\n", &ours);
    (world, books)
}

fn write_input(world: &World, rows: u32) {
    let lines: String = (0..rows).map(|n| format!("{n},한빛 {n},{n}.25\n")).collect();
    world.write("in.csv", format!("id,name,amount\n{lines}"));
}

pub(crate) fn number(world: &World, query: &str) -> u32 {
    world.rows(&format!("select coalesce(({query}), 0) as n"), "n")[0][0].parse().unwrap()
}

fn lines(world: &World, table: &str, key: &str) -> Vec<String> {
    world.rows(&format!("select * from {table}"), key).iter().map(|row| row.join("|")).collect()
}

/// A transaction that holds the locks of `statement` until it is dropped.
pub(crate) struct Locks(Option<Tx>, Runtime);

impl Locks {
    pub(crate) fn take(world: &World, statement: &str) -> Self {
        let runtime = Runtime::new().unwrap();
        let tx = runtime.block_on(async {
            let database = Database::connect(&world.store, &world.path(""), 1, Duration::from_secs(600)).await?;
            let mut tx = database.repeatable().begin().await?;
            tx.run_statement(&Statement::parse(statement)?[0], &[Vec::new()]).await.map(|()| tx)
        });
        Self(Some(tx.unwrap()), runtime)
    }

    /// Runs one more statement, and commits.
    pub(crate) fn commit_with(mut self, statement: &str) {
        let (mut tx, statement) = (self.0.take().unwrap(), &Statement::parse(statement).unwrap()[0]);
        self.1.block_on(tx.run_statement(statement, &[Vec::new()])).unwrap();
        self.1.block_on(tx.commit()).unwrap();
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|tx| self.1.block_on(tx.rollback()));
    }
}

/// Whether a statement that starts with `words` is running.
fn is_running(books: &World, words: &str) -> bool {
    let sessions = "information_schema.processlist where db = database()";
    number(books, &format!("select count(*) from {sessions} and info like '{words}%'")) > 0
}

#[test]
fn a_table_with_no_key_holds_each_row_once_after_ten_kills() {
    let (world, books) = worlds(LOAD);
    write_input(&world, 50_000);
    books.execute(LEDGER);
    books.execute("create trigger slow before insert on ledger for each row do sleep(0.002)");
    let (mut rng, count) = (Rng::with_seed(8), || number(&books, "select count(*) from ledger"));
    for life in 0..10 {
        let (before, running) = (count(), world.spawn(RUN));
        until("more is written", || count() > before);
        if life % 2 == 0 {
            std::thread::sleep(Duration::from_millis(rng.u64(..300)));
            assert!(kill(running), "it ended before kill {life}");
            continue;
        }
        // This kill falls between the commit of a chunk and that of its checkpoint.
        let _store = Locks::take(&world, "select 1");
        let copied = number(&world, "select chunks from recoup_checkpoint");
        until("the receipt is ahead", || number(&books, "select chunks from recoup_receipt") > copied);
        assert!(kill(running), "it ended before kill {life}");
    }
    books.execute("drop trigger slow");
    let task = &world.json(0, RUN)["tasks"]["load"];
    assert_eq!((&task["read"], &task["written"]), (&json!(50_000), &json!(50_000)));
    assert_eq!(task["totals"]["amount"]["written"], "1249987500.00");
    let whole = "select count(distinct id) from ledger where name = concat('한빛 ', id) and amount = id + 0.25";
    assert_eq!((count(), number(&books, whole)), (50_000, 50_000));
}

#[test]
fn a_commit_that_is_lost_or_loses_its_reply_repeats_nothing() {
    for cut in [Proxy::cut_before, Proxy::cut_after] {
        let (world, books) = worlds(LOAD);
        write_input(&world, 200);
        books.execute(LEDGER);
        let proxy = Proxy::start(&books.store);
        world.configure(&books.store, &proxy.url());
        // The first commit takes the receipt over.
        cut(&proxy, b"commit;", 2);
        assert_eq!(world.json(0, RUN)["tasks"]["load"]["written"], 200);
        assert_eq!((proxy.cuts(), number(&books, "select count(*) from ledger")), (1, 200));
    }
}

#[test]
fn a_replaced_process_cannot_commit_a_chunk() {
    let (world, books) = worlds(LOAD);
    write_input(&world, 50);
    books.execute(&LEDGER.replace("id int", "id int unique"));
    let in_its_way = Locks::take(&books, "insert into ledger (id) values (25)");
    let mut frozen = world.spawn(RUN);
    until("it is writing", || is_running(&books, "insert into `ledger`"));
    freeze(&world, &mut frozen);
    drop(in_its_way);
    // Its successor commits no chunk, so that nothing but the epoch is against the first.
    world.configure("chunk: 50", "chunk: 50\n          require: [row.id > 0]");
    assert_eq!(world.json(1, RUN)["tasks"]["load"]["state"], "failed");

    frozen.signal(Signal::CONT);
    frozen.exits(1);
    assert_eq!(number(&books, "select count(*) from ledger"), 0);
    world.configure("require: [row.id > 0]", "");
    world.exits(0, RUN);
    assert_eq!(number(&books, "select count(*) from ledger"), 50);
}

#[test]
fn bad_rows_get_their_classes() {
    let (world, books) =
        worlds(&format!("{LOAD}\n    skip: {{ duplicate: 9, conflict: 9, constraint: 9, invalid: 9 }}"));
    books.execute(
        "create table ledger (id int, name varchar(3) unique, amount decimal(9, 2) not null check (amount > 0))",
    );
    let rows = [
        ("1,abc,1.50", ""),
        ("1,abc,1.5", "duplicate"),
        ("1,ABC,1.50", "conflict"),
        ("1,abc,1.51", "conflict"),
        ("2,b,", "constraint"),
        ("2,b,-1", "constraint"),
        ("2,long,1", "invalid"),
        ("2,b,1.005", "invalid"),
        ("2,한빛,7", ""),
    ];
    world.write("in.csv", format!("id,name,amount\n{}\n", rows.map(|(row, _)| row).join("\n")));
    world.exits(0, RUN);
    let skips = world.rows("select line, class from recoup_skip", "line");
    let classes = rows.map(|(_, class)| class).into_iter().filter(|class| !class.is_empty());
    assert_eq!(skips.iter().map(|skip| &*skip[1]).collect::<Vec<_>>(), classes.collect::<Vec<_>>());
    assert_eq!(lines(&books, "ledger", "id"), ["1|abc|1.50", "2|한빛|7.00"]);
}

#[test]
fn a_query_feeds_statements_and_an_upsert() {
    let (world, books) = worlds(
        r"
tables:
  database: books
  sql: |
    create table sales (`no.` varchar(9), shop varchar(9), amount decimal(9, 2), day date); # it's :not a name
    insert into sales values ('a', 'Kim\'s', 0.10, :date), ('A', 'Kim\'s', 0.20, :date), ('b', 'Lee', 5, :date);
    create table sums (shop varchar(9) primary key, total decimal(9, 2));
    create table latest (shop varchar(9) primary key, amount decimal(9, 2))
add:
  after: tables
  batch:
    read: { sql: 'select * from sales where day = :date', key: [no.], database: books }
    write:
      sql: insert into sums values (:shop, :amount) on duplicate key update total = total + :amount
      database: books
keep:
  after: tables
  batch:
    read: { sql: 'select * from sales', key: [no.], database: books }
    write: { table: latest, columns: [shop, amount], upsert: [shop], database: books }",
    );
    world.exits(0, RUN);
    assert_eq!(lines(&books, "sums", "shop"), ["Kim's|0.30", "Lee|5.00"]);
    assert_eq!(lines(&books, "latest", "shop"), ["Kim's|0.10", "Lee|5.00"]);
}

/// A task that adds 1 to a counter, runs `middle`, and adds 10.
fn around(middle: &str) -> (World, World) {
    let (world, books) = worlds(&format!(
        "\nwork:\n  database: books\n  sql:\n    - update counter set n = n + 1\n    - {middle}\n    - update counter set n = n + 10"
    ));
    books.execute("create table counter (n int) select 0 as n");
    books.execute("create table other (id int)");
    (world, books)
}

fn counter(books: &World) -> u32 {
    number(books, "select n from counter")
}

#[test]
fn a_task_goes_on_at_the_ddl_that_failed() {
    let (world, books) = around("create table other (id int)");
    for _ in 0..2 {
        world.exits(1, RUN).prints("statement 2: Table 'other' already exists");
        assert_eq!(counter(&books), 1);
    }
    world.configure("n + 1\n", "n + 2\n");
    world.exits(1, RUN).prints("`sql` has changed");
    world.configure("n + 2\n", "n + 1\n");
    world.configure("create table other", "create table if not exists other");
    world.exits(0, RUN);
    assert_eq!(counter(&books), 11);
}

#[test]
fn ddl_that_was_cut_off_is_repeated_only_if_that_is_harmless() {
    for (ddl, code, expected) in [("truncate other", 0, 11), ("alter table other add index (id)", 1, 1)] {
        let (world, books) = around(ddl);
        let in_its_way = Locks::take(&books, "select * from other");
        let running = world.spawn(RUN);
        until("the DDL waits", || is_running(&books, ddl));
        assert!(kill(running));
        drop(in_its_way);
        let ended = world.exits(code, RUN);
        if code == 1 {
            ended.prints("statement 2 commits by itself and was cut off");
        }
        assert_eq!(counter(&books), expected, "{ddl}");
    }
}

#[test]
fn a_procedure_that_commits_is_not_repeated_after_a_failure() {
    let (world, books) = around("call p()");
    books.execute("create procedure p() begin commit; signal sqlstate '45000' set message_text = 'closed'; end");
    world.exits(1, RUN).prints("closed");
    world.exits(1, RUN).prints("a procedure commits by itself and was cut off");
    assert_eq!(counter(&books), 1);

    let (world, books) = around("call p()");
    books.execute("create procedure p() rollback");
    world.exits(1, RUN).prints("ended Recoup's transaction");
    assert_eq!(counter(&books), 0);
}

#[test]
fn a_task_that_times_out_leaves_no_statement_and_no_work() {
    let endless = "do benchmark(1000000000000, md5(rand()))";
    let (world, books) = around(endless);
    world.configure("      work:\n", "      work:\n        timeout: 3s\n");
    world.exits(1, RUN).prints("timed out");
    until("the statement is gone", || !is_running(&books, "do benchmark"));
    assert_eq!(counter(&books), 0);
}

#[test]
fn check_finds_what_mysql_cannot_guarantee() {
    let write = |sql: &str| LOAD.replace("table: ledger", &format!("sql: '{sql}'"));
    for (tasks, words) in [
        (write("insert ignore into t values (:id)"), "leave out `ignore`"),
        (write("truncate t"), "move it to an `sql` task"),
        ("\nwork: { database: books, sql: 'set @a = 1; drop table t' }".to_owned(), "do not outlast a commit"),
        ("\nwork: { sql: \"select 'it\\\\'s'\" }".to_owned(), "never closed"),
    ] {
        worlds(&tasks).0.exits(2, "check").says(words);
    }
    World::on("mysql://root@127.0.0.1/books").exits(2, "check").says("the store must be SQLite or PostgreSQL");
}
