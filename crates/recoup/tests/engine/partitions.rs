//! Batches in partitions: how each source is divided, and what stays as it is without them.

use recoup::{
    Destination, Emit, Engine, Result, SkipFilter, Sql, Template,
    batch::{
        Batch, Column, ColumnType, ControlRecord, FileSink, FileSource, SendItems, SkipClass, SkipLimits, SqlSource,
        TableSink,
    },
};

use crate::world::*;

testbed::on_both_stores!(crate::world::World:
    one_file_is_dealt_out_with_its_true_lines,
    several_files_are_read_whole_under_one_trailer_sum,
    currencies_cannot_differ_between_partitions,
    a_repair_may_move_no_committed_row,
    a_query_is_cut_by_its_key_while_the_batch_changes_it,
    a_key_that_repeats_or_is_null_is_refused_in_any_range,
    items_wait_for_every_partition_and_share_their_keys,
    partitions_that_deadlock_skip_each_repeat_once,
);

const TABLE: &str = "create table t (name text primary key, amount bigint not null)";

fn lines(rows: std::ops::Range<u32>) -> String {
    rows.map(|n| format!("r{n},{}\n", 1000 + n)).collect()
}

fn into_table(partitions: usize) -> Batch {
    from_csv().write(TableSink::new("t")).chunk(3).partitions(partitions)
}

/// How many partitions have committed rows.
async fn partitions_used(world: &World) -> String {
    world.sql("select count(*) from recoup_checkpoint where task like 'load#%' and chunks > 0").await.remove(0)
}

async fn one_file_is_dealt_out_with_its_true_lines(world: World) -> Result<()> {
    world.sql(TABLE).await;
    let rows = format!("\"two\r\nlines\",1\n{}\n\"a\nb\nc\",oops\n{}", lines(0..10), lines(10..20));
    // Only the sum of all rows before it shows that the last one is a total.
    world.write("in.csv", &format!("name,amount\n{rows}All in total,20191\n"));
    let project = world.loading(into_table(4).skip(SkipLimits::default().allow(SkipClass::Invalid, 2)));
    let report = run(&project).await?;
    assert_succeeded(&report);
    let tally = report.tasks["load"].tally.clone().unwrap();
    assert_eq!((tally.read, tally.written, tally.totals["amount"].read), (23, 21, 20191.into()));
    let filter = SkipFilter { run: report.run.clone(), ..SkipFilter::default() };
    let mut skips = with_engine(&project, async |engine| engine.skips(&filter).await).await?;
    skips.sort_by_key(|skip| skip.line);
    assert_eq!(skips.iter().map(|skip| skip.line).collect::<Vec<_>>(), [15, 28]);
    assert_eq!(partitions_used(&world).await, "4");
    assert_eq!(world.sql("select count(*) from recoup_lease where name like 'part:%'").await, ["0"]);

    assert!(run(&project).await?.already_complete);
    world.write("in.csv", "name,amount\n");
    assert!(run(&project).await.unwrap_err().to_string().contains("in.csv has changed"));
    Ok(())
}

async fn several_files_are_read_whole_under_one_trailer_sum(world: World) -> Result<()> {
    let columns = vec![Column::new("name", ColumnType::Text), Column::new("amount", ColumnType::Integer)];
    let mut source = FileSource::new("in-*.csv", columns)?;
    let count = Column::new("count", ColumnType::Integer).from("amount");
    source.spec.trailer = Some(ControlRecord { marker: "END".into(), columns: vec![count] });
    let file = |n: u32, count: u32| {
        world.write(&format!("in-{n}.csv"), &format!("name,amount\n{}END,{count}\n", lines(n * 10..n * 10 + 10)));
    };
    // With 8 there are too few files, and their rows are dealt out.
    for (date, partitions) in [(1, 3), (2, 8)] {
        world.sql(&format!("drop table if exists t; {TABLE}")).await;
        std::fs::remove_file(world.folder.path().join("in-4.csv")).ok();
        (0..4).for_each(|n| file(n, if n == 2 { 11 } else { 10 }));
        let mut batch = Batch::new(source.clone()).write(TableSink::new("t")).chunk(3).partitions(partitions);
        batch.expect.count = Some(Template::parse("{{ trailer.count }}")?);
        let project = world.loading(batch);
        assert_failed(&run_on(&project, date).await?, "the count of rows is 40, but `expect` gives 41");

        file(2, 10);
        file(4, 10);
        assert_succeeded(&run_on(&project, date).await?);
        assert_eq!(world.sql("select count(*) from t").await, ["50"]);
    }
    assert_eq!(partitions_used(&world).await, "11");
    Ok(())
}

async fn currencies_cannot_differ_between_partitions(world: World) -> Result<()> {
    world.write("a.csv", "name,amount\na,€1\n");
    world.write("b.csv", "name,amount\nb,£2\n");
    let columns = vec![Column::new("name", ColumnType::Text), Column::new("amount", ColumnType::Integer)];
    for (date, partitions) in [(1, 2), (2, 3)] {
        let batch = Batch::new(FileSource::new("*.csv", columns.clone())?).chunk(1).partitions(partitions);
        let batch = batch.send(SendItems::new("bank", "{{ row.name }}")?);
        let project = world.loading(batch).destination("bank", Destination::file("paid.jsonl"));
        assert_failed(&run_on(&project, date).await?, "currencies cannot be mixed");
    }
    assert_eq!(world.read("paid.jsonl"), "");
    Ok(())
}

async fn a_repair_may_move_no_committed_row(world: World) -> Result<()> {
    world.sql(TABLE).await;
    let input = |bad: &str| world.write("in.csv", &format!("name,amount\n{}{bad}{}", lines(0..4), lines(5..30)));
    input("r4,oops\n");
    // One worker takes the partitions in turn, so the first has all of its rows in when the second fails.
    let mut project = world.loading(into_table(2));
    project.workers = 1;
    assert_failed(&run(&project).await?, "in.csv, line 6: invalid");
    assert_eq!(world.sql("select count(*) from t").await, ["15"]);

    input("");
    assert_failed(&run(&project).await?, "partition 1 of 2: in.csv: ");
    assert_eq!(world.sql("select count(*) from t").await, ["15"]);

    input("r4,1004\n");
    let report = run(&world.loading(into_table(1).chunk(7))).await?;
    assert_succeeded(&report);
    assert_eq!(report.tasks["load"].tally.as_ref().unwrap().written, 30);
    assert_eq!(world.sql("select count(*), cast(sum(amount) as bigint) from t").await, ["30|30435"]);
    Ok(())
}

async fn a_query_is_cut_by_its_key_while_the_batch_changes_it(world: World) -> Result<()> {
    let rows: Vec<_> = (0..50).map(|n| format!("('g{}', {n}, 0)", n % 3)).collect();
    world.sql("create table due (region text, id bigint, visits bigint, check (id <> 31 or visits = 0))").await;
    world.sql(&format!("insert into due values {}", rows.join(", "))).await;
    let source = SqlSource::new("select region, id from due where visits = 0", &["region", "id"])?;
    let batch = Batch::new(source).write(Sql::parse("update due set visits = visits + 1 where id = :id")?).chunk(4);
    assert_failed(&run(&world.loading(batch.clone().partitions(4))).await?, "row 28 of the query: constraint");

    let lenient = batch.partitions(9).skip(SkipLimits::default().allow(SkipClass::Constraint, 1));
    let report = run(&world.loading(lenient)).await?;
    assert_succeeded(&report);
    assert_eq!(report.tasks["load"].tally.as_ref().map(|tally| (tally.read, tally.written)), Some((50, 49)));
    assert_eq!(world.sql("select id from due where visits <> 1").await, ["31"]);
    assert_eq!(partitions_used(&world).await, "4");
    Ok(())
}

async fn a_key_that_repeats_or_is_null_is_refused_in_any_range(world: World) -> Result<()> {
    let cases = [
        ("(1), (2), (2), (3)", Some("is on more than one row")),
        ("(1), (null), (2), (3)", Some("has an empty part")),
        ("(null), (null), (null), (3)", Some("has an empty part")),
        ("(1)", None),
    ];
    for ((rows, fault), date) in cases.into_iter().zip(1..) {
        world.sql(&format!("create table s{date} (id bigint); insert into s{date} values {rows}")).await;
        let mut batch = Batch::new(SqlSource::new(&format!("select id from s{date}"), &["id"])?).partitions(2);
        batch.emit.push(Emit::new("seen")?);
        let report = run_on(&world.loading(batch), date).await?;
        fault.map_or_else(|| assert_succeeded(&report), |fault| assert_failed(&report, fault));
    }
    Ok(())
}

async fn items_wait_for_every_partition_and_share_their_keys(world: World) -> Result<()> {
    // Each stretch of 20 rows goes to another partition, and all have the same keys.
    let other_amounts: String = (0..20).map(|n| format!("r{n},7\n")).collect();
    let project = |conflicts, count: &str| -> Result<_> {
        let mut batch = from_csv().send(SendItems::new("bank", "{{ date }} {{ row.name }}")?).chunk(20).partitions(4);
        batch.expect.count = Some(Template::parse(count)?);
        let batch = batch.skip(SkipLimits::default().allow(SkipClass::Conflict, conflicts));
        Ok(world.loading(batch).destination("bank", Destination::file("paid.jsonl")))
    };
    world.write("in.csv", &format!("name,amount\n{}", lines(0..20).repeat(4)));
    assert_failed(&run(&project(0, "81")?).await?, "the count of rows is 80");
    assert_eq!(world.sql("select count(*) from recoup_item").await, ["0"]);
    let report = run(&project(0, "80")?).await?;
    assert_succeeded(&report);
    let tally = report.tasks["load"].tally.clone().unwrap();
    assert_eq!((tally.written, tally.skipped[&SkipClass::Duplicate]), (20, 60));

    world.write("in.csv", &format!("name,amount\n{}{other_amounts}", lines(0..20)));
    assert_failed(&run_on(&project(19, "40")?, 2).await?, "exists already, with another body");
    assert_eq!(world.read("paid.jsonl").lines().count(), 20);
    assert_succeeded(&run_on(&project(20, "40")?, 2).await?);
    assert_eq!(world.read("paid.jsonl").lines().count(), 40);
    Ok(())
}

async fn partitions_that_deadlock_skip_each_repeat_once(world: World) -> Result<()> {
    world.hasten_deadlocks().await;
    world.sql(TABLE).await;
    if !world.url.starts_with("sqlite:") {
        // Each partition's first key is the other's second, and neither goes on until both have their first.
        let meet = "begin if nextval('arrivals') <= 2 then
            while (select last_value from arrivals) < 2 loop perform pg_sleep(0.01); end loop;
            end if; return null; end";
        world
            .sql(&format!(
                "create sequence arrivals; create function meet() returns trigger language plpgsql as $${meet}$$;
            create trigger meet after insert on t for each row execute function meet()"
            ))
            .await;
    }
    world.write("in.csv", "name,amount\na,1\nb,2\nb,2\na,1\n");
    let insert = Sql::parse("insert into t values (:name, :amount); select 1")?;
    let batch = from_csv().write(insert).chunk(2).partitions(2);
    let report = run(&world.loading(batch.skip(SkipLimits::default().allow(SkipClass::Conflict, 2)))).await?;
    assert_succeeded(&report);
    assert_eq!((report.tasks["load"].attempts, report.tasks["load"].tally.as_ref().unwrap().written), (1, 2));
    assert_eq!(world.sql("select * from t order by 1").await, ["a|1", "b|2"]);
    Ok(())
}

#[tokio::test]
async fn what_depends_on_the_order_of_rows_is_refused() -> Result<()> {
    let world = World::sqlite().await;
    let upsert = |key: &str| TableSink { upsert: Some(vec![key.into()]), ..TableSink::new("t") };
    let query = || SqlSource::new("select 1 as id, 2 as name", &["id"]).map(Batch::new);
    let elsewhere = TableSink { database: Some("other".into()), ..TableSink::new("t") };
    let (mut keyed, mut changed) = (from_csv(), query()?.write(upsert("id")));
    keyed.emit.push(Emit { key: Some(Template::parse("{{ row.name }}")?), ..Emit::new("seen")? });
    changed.set.insert("id".into(), Template::parse("{{ row.id // 2 }}")?);
    for (batch, partitions, fault) in [
        (into_table(1), 0, Some("must be between 1 and 256")),
        (into_table(1), 257, Some("must be between 1 and 256")),
        (from_csv().write(FileSink::new("out.csv")?), 2, Some("`write.file` has its rows in the order of the input")),
        (from_csv().write(upsert("name")), 2, Some("the last row of a key wins")),
        (query()?.write(upsert("name")), 2, Some("the last row of a key wins")),
        (changed, 2, Some("the last row of a key wins")),
        (query()?.write(upsert("id")), 2, None),
        (keyed, 2, Some("events with a `key`")),
        (from_csv().write(elsewhere).send(SendItems::new("log", "{{ row.name }}")?), 2, Some("a task of its own")),
    ] {
        let project = world.loading(batch.partitions(partitions)).database("other", "sqlite:other.db");
        let error = Engine::connect(project).await.err().map(|error| error.to_string());
        match (error, fault) {
            (Some(error), Some(fault)) => assert!(error.contains("partitions: ") && error.contains(fault), "{error}"),
            (error, fault) => assert_eq!(error.as_deref(), fault),
        }
    }
    Ok(())
}
