//! Reading, computing, skipping and balancing.

use recoup::{
    Error, Expression, Result, SkipFilter, Sql, Template, Text,
    batch::{
        Batch, Column, ColumnType, ControlRecord, Draft, FileSource, Processor, Rejection, SkipClass, SkipCounts,
        SkipLimits, SkipPolicy, SqlSource, TableSink,
    },
};

use crate::{operators::order, world::*};

testbed::on_both_stores!(crate::world::World:
    a_limit_of_three_allows_three,
    a_long_transaction_still_fails_at_its_own_chunk,
    only_the_same_values_are_a_duplicate,
    fees_are_exact_and_every_row_is_accounted_for,
    the_trailer_is_checked,
    a_query_needs_a_unique_key_and_known_names,
    a_query_misses_no_row_that_the_batch_updates,
    rust_code_can_process_and_judge_rows,
);

const TABLE: &str = "create table t (name text primary key, amount bigint not null)";

async fn a_limit_of_three_allows_three(world: World) -> Result<()> {
    world.sql(TABLE).await;
    let write = |first: &str, bad: &[u32]| {
        let row = |n: u32| format!("r{n},{}\n", if bad.contains(&n) { "oops" } else { "1" });
        world.write("in.csv", &format!("name,amount\n{first},1\n{}", (2..=100).map(row).collect::<String>()));
    };
    let project = world.loading(
        from_csv().chunk(10).write(TableSink::new("t")).skip(SkipLimits::default().allow(SkipClass::Invalid, 3)),
    );
    write("r1", &[92, 94, 96, 98]);
    assert_failed(&run(&project).await?, "in.csv, line 99: invalid");
    assert_eq!(world.sql("select count(*) from t union all select count(*) from recoup_skip").await, ["90", "0"]);

    write("changed", &[92, 94, 96]);
    assert_failed(&run(&project).await?, "changed");
    write("r1", &[92, 94, 96]);
    let report = run(&project).await?;
    assert_succeeded(&report);
    assert_eq!(world.sql("select count(*) from t").await, ["97"]);
    assert_eq!(world.pages(), ["open", "resolve"]);
    assert!(world.read("log.jsonl").contains("skipped 3 invalid rows"));

    let filter = SkipFilter { run: report.run.clone(), ..SkipFilter::default() };
    let skips = with_engine(&project, async |engine| engine.skips(&filter).await).await?;
    assert_eq!((skips.len(), &*skips[0].file, skips[0].line, &*skips[0].raw), (3, "in.csv", 93, "r92,oops"));

    write("r1", &[]);
    assert!(run(&project).await.unwrap_err().message().contains("in.csv has changed"));
    let lenient = world.loading(from_csv().write(TableSink::new("t")).skip(duplicates()));
    with_engine(&lenient, async |engine| engine.clear(&report.run, "load", None, &order()).await).await?;
    assert_succeeded(&run(&lenient).await?);
    assert_eq!(world.sql("select count(*) from t").await, ["100"]);
    Ok(())
}

async fn a_long_transaction_still_fails_at_its_own_chunk(world: World) -> Result<()> {
    world.sql(TABLE).await;
    let write = |bad| {
        let row =
            |n: u32| if n == bad { "r0,2\n".to_owned() } else { format!("r{},1\n", if n == 20_500 { 0 } else { n }) };
        world.write("in.csv", &format!("name,amount\n{}", (0..40_000).map(row).collect::<String>()));
    };
    let project = world.loading(from_csv().write(TableSink::new("t")).skip(duplicates()));
    write(30_500);
    assert_failed(&run(&project).await?, "line 30502: conflict");
    assert_eq!(world.sql("select count(*) from t").await, ["29999"]);
    write(40_000);
    let tally = run(&project).await?.tasks["load"].tally.clone().unwrap();
    assert_eq!(
        (tally.read, tally.written, world.sql("select count(*) from t").await),
        (40_000, 39_999, vec!["39999".into()])
    );
    Ok(())
}

fn duplicates() -> SkipLimits {
    SkipLimits::default().allow(SkipClass::Duplicate, SkipLimits::UNLIMITED)
}

async fn only_the_same_values_are_a_duplicate(world: World) -> Result<()> {
    world.sql(TABLE).await;
    world.sql("create table p (name text, amount bigint); create unique index p_name on p (lower(name))").await;
    for (date, table, rows, cause) in [
        (1, "t", "a,1\na,1\na,2", "line 4: conflict: name = a exists already, with another `amount`"),
        (2, "t", "a,1\nb,", "line 3: constraint"),
        (3, "p", "a,1\na,1\nA,1", "line 4: conflict"),
    ] {
        world.write("in.csv", &format!("name,amount\n{rows}"));
        let project = world.loading(from_csv().write(TableSink::new(table)).skip(duplicates()));
        assert_failed(&run_on(&project, date).await?, cause);
        assert_eq!(world.sql(&format!("select count(*) from {table}")).await, ["0"]);
    }
    Ok(())
}

async fn fees_are_exact_and_every_row_is_accounted_for(world: World) -> Result<()> {
    world.sql("create table t (name text, amount bigint, fee bigint)").await;
    world.write("in.csv", "name,amount\na,1500\ntest,7\nb,-4\nc,10015");
    let mut batch =
        from_csv().total("fee").write(TableSink::new("t")).skip(SkipLimits::default().allow(SkipClass::Invalid, 1));
    batch.filter = Some(Expression::parse("row.name != 'test'")?);
    batch.set.insert("fee".into(), Template::parse("{{ (row.amount * 0.033) | round(0, 'half_up') }}")?);
    batch.require.push(Expression::parse("row.amount > 0")?);
    let report = run(&world.loading(batch)).await?;
    assert_eq!(world.sql("select * from t order by 1").await, ["a|1500|50", "c|10015|330"]);
    let tally = report.tasks["load"].tally.as_ref().unwrap();
    assert_eq!((tally.read, tally.written, tally.filtered, tally.skipped[&SkipClass::Invalid]), (4, 2, 1, 1));
    let amount = &tally.totals["amount"];
    assert_eq!([amount.read, amount.written, amount.filtered, amount.skipped], [11518, 11515, 7, -4].map(Into::into));
    assert_eq!(tally.totals["fee"].written, 380.into());
    Ok(())
}

async fn the_trailer_is_checked(world: World) -> Result<()> {
    world.sql(TABLE).await;
    let number = |name, at, width| Column::new(name, ColumnType::Integer).at(at, width);
    let mut source =
        FileSource::new("in.txt", vec![Column::new("name", ColumnType::Text).at(2, 3), number("amount", 5, 4)])?;
    source.spec.trailer =
        Some(ControlRecord { marker: "T".into(), columns: vec![number("count", 2, 3), number("sum", 5, 4)] });
    let mut batch = Batch::new(source).total("amount").write(TableSink::new("t"));
    batch.expect.count = Some(Template::parse("{{ trailer.count }}")?);
    batch.expect.totals.insert("amount".into(), Template::parse("{{ trailer.sum }}")?);
    let project = world.loading(batch);
    world.write("in.txt", "Daaa0010\nDbbb0020\nT0030035\n");
    assert_failed(&run(&project).await?, "the count of rows is 2, but `expect` gives 3");
    world.write("in.txt", "Daaa0010\nDbbb0020\nDccc0005\nT0030035\n");
    assert_succeeded(&run(&project).await?);
    assert_eq!(world.sql("select count(*), sum(amount) from t").await, ["3|35"]);
    Ok(())
}

async fn a_query_needs_a_unique_key_and_known_names(world: World) -> Result<()> {
    world.sql("create table s (name text, amount bigint); insert into s values ('a', 1), ('b', 2), ('b', 3)").await;
    world.sql("create table t (name text, amount bigint)").await;
    let copy = |key| Batch::new(SqlSource::new("select * from s", &[key]).unwrap()).chunk(1).write(TableSink::new("t"));
    assert_failed(&run(&world.loading(copy("name"))).await?, r#"key {"name":"b"} is on more than one row"#);
    assert_eq!(world.sql("select * from t").await, ["a|1"]);

    let floats = Batch::new(SqlSource::new("select name, cast(amount as real) / 3 as amount from s", &["amount"])?);
    assert_failed(
        &run_on(&world.loading(floats.write(TableSink::new("t"))), 3).await?,
        "a float cannot be part of `key`",
    );

    let mut misspelt = copy("amount").skip(SkipLimits::default().allow(SkipClass::Invalid, SkipLimits::UNLIMITED));
    misspelt.require.push(Expression::parse("row.amuont > 0")?);
    assert_failed(&run_on(&world.loading(misspelt), 2).await?, "did you mean `amount`?");
    Ok(())
}

async fn a_query_misses_no_row_that_the_batch_updates(world: World) -> Result<()> {
    let rows: Vec<_> = (1..=2500).map(|id| format!("({id}, 0)")).collect();
    let table = "create table s (id bigint primary key, done bigint)";
    world
        .sql(&format!("{table}; insert into s values {}; create table stop (id bigint primary key)", rows.join(",")))
        .await;
    world.sql("insert into stop values (1234)").await;
    let mark = Sql::parse("update s set done = done + 1 where id = :id; insert into stop values (:id)")?;
    let project =
        world.loading(Batch::new(SqlSource::new("select id from s where done = 0", &["id"])?).chunk(100).write(mark));
    assert_failed(&run(&project).await?, "row 1234 of the query: conflict");
    world.sql("delete from stop where id = 1234").await;
    assert_eq!(run(&project).await?.tasks["load"].tally.as_ref().unwrap().read, 2500);
    assert_eq!(world.sql("select done, count(*) from s group by done").await, ["1|2500"]);
    Ok(())
}

async fn rust_code_can_process_and_judge_rows(world: World) -> Result<()> {
    struct Shout;

    impl Processor for Shout {
        fn adds(&self) -> Vec<Text> {
            vec!["loud".into()]
        }

        fn process(&self, row: &mut Draft<'_>) -> Result<bool> {
            let name = row.get("name").and_then(|name| name.as_str()).ok_or_else(|| Error::invalid("nameless"))?;
            row.set("loud", name.to_uppercase()).map(|()| true)
        }
    }

    struct OnlyNameless;

    impl SkipPolicy for OnlyNameless {
        fn allow(&self, rejection: &Rejection, _: &SkipCounts) -> Result<(), String> {
            if rejection.cause == "nameless" { Ok(()) } else { Err("only nameless rows may go".into()) }
        }
    }

    world.sql("create table t (name text, amount bigint, loud text)").await;
    world.write("in.csv", "name,amount\na,1\n,2\nb,x");
    let project = world.loading(from_csv().chunk(2).process(Shout).skip(OnlyNameless).write(TableSink::new("t")));
    assert_failed(&run(&project).await?, "only nameless rows may go");
    assert_eq!(world.sql("select * from t").await, ["a|1|A"]);
    Ok(())
}
