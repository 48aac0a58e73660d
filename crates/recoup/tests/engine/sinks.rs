//! Upserts, files, and databases whose connection fails.

use std::sync::Arc;

use recoup::{
    Emit, Result, Sql, Task, Template,
    batch::{Batch, Column, ColumnType, FileSink, FileSource, Sink, SkipClass, SkipLimits, TableSink},
};
use testbed::Proxy;

use crate::world::*;

testbed::on_both_stores!(crate::world::World: the_last_upsert_wins, a_file_appears_whole_or_not_at_all,
    no_amount_is_rounded_or_dropped_unseen,
);

async fn the_last_upsert_wins(world: World) -> Result<()> {
    world.sql("create table t (name text primary key, amount bigint); insert into t values ('a', 0), ('z', 0)").await;
    world.write("in.csv", "name,amount\na,1\nb,2\na,3\nb,4\na,5");
    let upsert = TableSink { upsert: Some(vec!["name".into()]), ..TableSink::new("t") };
    assert_succeeded(&run(&world.loading(from_csv().write(upsert))).await?);
    assert_eq!(world.sql("select * from t order by 1").await, ["a|5", "b|4", "z|0"]);
    Ok(())
}

async fn a_file_appears_whole_or_not_at_all(world: World) -> Result<()> {
    let to = |file| world.loading(from_csv().chunk(1).write(FileSink::new(file).unwrap()));
    world.write("in.csv", "name,amount\nold,1\nb,x");
    assert_failed(&run(&to("out/{{ date }}.csv")).await?, "line 3");
    assert!(!world.folder.path().join("out/2026-03-01.csv").exists());

    world.write("in.csv", "name,amount\n=1+1,-1\n\"한,빛\",2");
    assert_succeeded(&run(&to("out/{{ date }}.csv")).await?);
    assert_eq!(world.read("out/2026-03-01.csv"), "name,amount\n'=1+1,-1\n\"한,빛\",2\n");
    assert_eq!(std::fs::read_dir(world.folder.path().join("out")).unwrap().count(), 1);
    assert_succeeded(&run_on(&to("out.jsonl"), 2).await?);
    assert_eq!(world.field("out.jsonl", "name"), ["=1+1", "한,빛"]);

    world.write("in.csv", "name,amount\n");
    assert_succeeded(&run_on(&to("empty.csv"), 3).await?);
    assert_eq!(world.read("empty.csv"), "name,amount\n");
    Ok(())
}

/// Cuts the connection at each commit in turn, before and after the server acts on it.
#[tokio::test]
async fn a_lost_connection_repeats_nothing_and_skips_nothing() -> Result<()> {
    for (elsewhere, commits) in [(false, 14), (true, 6)] {
        for (nth, after) in (1..=commits).flat_map(|nth| [(nth, true), (nth, false)]) {
            let target = World::postgres().await;
            target.sql("create table t (name text, amount bigint check (amount > 0))").await;
            let world = if elsewhere {
                World::sqlite().await
            } else {
                World { url: target.url.clone(), ..World::sqlite().await }
            };
            world.write("in.csv", "name,amount\na,1\nb,2\nc,0\nd,4\ne,5\nf,6\ng,7");
            let database = elsewhere.then(|| "other".to_owned());
            let mut batch = from_csv().chunk(2).skip(SkipLimits::default().allow(SkipClass::Constraint, 1));
            batch.emit.push(Emit { key: Some(Template::parse("all")?), ..Emit::new("loaded")? });
            let mut project =
                world.loading(batch.write(TableSink { database: database.clone(), ..TableSink::new("t") }));
            let mut double = Sql::parse("update t set amount = amount * 10")?;
            double.database = database;
            project.pipelines["job"].tasks.insert("double".into(), Task::new(double).after(["load"]));
            let proxy = Proxy::start(&target.url);
            if elsewhere {
                project = project.database("other", proxy.url());
            } else {
                project.store = proxy.url().into();
            }
            if after {
                proxy.cut_after(b"; commit\0", nth)
            } else {
                proxy.cut_before(b"; commit\0", nth)
            }

            let report = run(&project).await?;
            assert_succeeded(&report);
            let seen = (
                proxy.cuts(),
                target.sql("select count(*), sum(amount) from t").await,
                world.sql("select count(*) from recoup_outbox").await,
            );
            assert_eq!(seen, (1, vec!["6|250".into()], vec!["6".into()]), "commit {nth}, after: {after}");
            assert_eq!(report.tasks["load"].tally.as_ref().unwrap().read, 7);
        }
    }
    Ok(())
}

async fn no_amount_is_rounded_or_dropped_unseen(world: World) -> Result<()> {
    world.sql("create table t (name text, amount bigint); insert into t values ('a', 0)").await;
    let mut cases: Vec<(ColumnType, &str, Arc<dyn Sink>, &str)> = vec![
        (ColumnType::Text, "\"3,293\"", Arc::new(TableSink::new("t")), "line 2: invalid"),
        (ColumnType::Decimal, "0.5", Arc::new(Sql::parse("insert into t values (:name, :amount)")?), "decimal places"),
        (
            ColumnType::Decimal,
            "0.5",
            Arc::new(Sql::parse("insert into t (amount) values (:amount)")?),
            "decimal places",
        ),
        (
            ColumnType::Decimal,
            "0.5",
            Arc::new(Sql::parse("update t set amount = :amount where name = :name")?),
            "decimal places",
        ),
        (ColumnType::Integer, "1", Arc::new(TableSink::new("sieve")), "dropped 1 of 1 rows"),
    ];
    world.sql("create table sieve (name text, amount bigint)").await;
    if world.url.starts_with("sqlite:") {
        world.sql("create trigger drops before insert on sieve begin select raise(ignore); end").await;
    } else {
        world
            .sql(
                "create function drops() returns trigger language plpgsql as 'begin return null; end';
            create trigger drops before insert on sieve for each row execute function drops();
            create domain cash as numeric(10, 2); create table d (name text, amount cash);
            create table m (name text, amount money); create table r (name text, amount real)",
            )
            .await;
        for table in ["d", "m", "r"] {
            cases.push((
                ColumnType::Decimal,
                "1234567.891",
                Arc::new(TableSink::new(table)),
                "than the column `amount` keeps",
            ));
        }
    }
    for (date, (kind, amount, sink, cause)) in (1..).zip(cases) {
        world.write("in.csv", &format!("name,amount\na,{amount}"));
        let source =
            FileSource::new("in.csv", vec![Column::new("name", ColumnType::Text), Column::new("amount", kind)])?;
        assert_failed(&run_on(&world.loading(Batch { write: Some(sink), ..Batch::new(source) }), date).await?, cause);
    }
    assert_eq!(world.sql("select * from t").await, ["a|0"]);
    Ok(())
}
