//! The library inside a service: on its pool, with typed Rust in its batches.

use recoup::{
    Decimal, Engine, Result, Value,
    batch::{Batch, Rows, SkipClass, TableSink},
    outbox::{self, BoxError, Message},
};
use serde::Deserialize;
use sqlx::{SqlitePool, postgres::PgPoolOptions};

use crate::world::*;

testbed::on_both_stores!(crate::world::World: rows_are_read_as_rust_types);

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Card {
    Debit,
    Credit,
}

#[derive(Deserialize)]
struct Sale {
    amount: Decimal,
    card: Card,
    discount: Option<i64>,
}

fn sales() -> Batch {
    let sale = |id: i64, amount, card: &str| [id.into(), Value::from_number(amount).unwrap(), card.into(), Value::Null];
    let rows =
        [sale(1, "12345678901234567.89", "credit"), sale(2, "1", "cash"), sale(3, "5", "debit"), sale(4, "1", "")];
    Batch::new(Rows::new(["id", "amount", "card", "discount"], rows))
        .write(TableSink::new("fees").columns(["id", "fee"]))
}

async fn rows_are_read_as_rust_types(world: World) -> Result<()> {
    world.sql("create table fees (id bigint primary key, fee text)").await;
    let batch = sales().chunk(1).keep(|row| Ok(row.field::<u8>("id")? < 4)).compute("fee", |row| {
        let Sale { amount, card, discount } = row.read()?;
        let share = Decimal::new(if let Card::Debit = card { 0 } else { 1 }, 2);
        Ok((amount * share - Decimal::from(discount.unwrap_or(0))).to_string())
    });
    assert_failed(&run(&world.loading(batch.clone())).await?, "`card`: unknown variant `cash`");
    let report = run(&world.loading(batch.skip_if(|rejection, _| rejection.class == SkipClass::Invalid))).await?;
    let tally = report.tasks["load"].tally.clone().unwrap();
    assert_eq!((tally.read, tally.written, tally.filtered), (4, 2, 1));
    assert_eq!(world.sql("select fee from fees order by id").await[0], "123456789012345.6789");

    let float = sales().compute("fee", |row| Ok(row.field::<f64>("amount")?.to_string()));
    assert_failed(&run_on(&world.loading(float), 2).await?, "expected f64");
    let misspelt = sales().compute("fee", |row| row.field::<i64>("amuont")).skip_if(|_, _| true);
    assert_failed(&run_on(&world.loading(misspelt), 3).await?, "did you mean `amount`?");
    Ok(())
}

#[tokio::test]
async fn it_borrows_a_postgres_pool_and_leaves_it_as_it_was() -> Result<(), BoxError> {
    let world = World::postgres().await;
    world.sql("create schema shop; create table shop.fees (id bigint, fee bigint)").await;
    let pool = PgPoolOptions::new().max_connections(3).after_connect(|connection, _| {
        Box::pin(async { sqlx::raw_sql("set search_path = shop").execute(connection).await.map(drop) })
    });
    let pool = pool.connect(&world.url).await?;
    let mut project = world.loading(sales().compute("fee", |_| Ok(1)));
    project.store = "sqlite:unused.db".into();
    let refusal = Engine::connect_on(project.clone(), &pool).await.err().unwrap();
    assert!(refusal.message().contains("fewer than 10"), "{refusal}");

    let engine = Engine::connect_on(project.workers(1), &pool).await?;
    assert_succeeded(&engine.run(&day(1)).await?);
    let mut tx = pool.begin().await?;
    outbox::append(&mut tx, &Message::new("closed", "1")).await?;
    tx.commit().await?;
    engine.drain(std::future::pending()).await?;
    engine.close().await;

    assert_eq!(world.field("events.jsonl", "topic"), ["closed"]);
    assert_eq!(world.sql("select count(*) from shop.fees, shop.recoup_run").await, ["4"]);
    for mut connection in [pool.acquire().await?, pool.acquire().await?, pool.acquire().await?] {
        let settings = "select current_setting('enable_seqscan') || current_setting('transaction_read_only')";
        assert_eq!(sqlx::query_scalar::<_, String>(settings).fetch_one(&mut *connection).await?, "onoff");
    }
    assert!(!world.folder.path().join("unused.db").exists());
    Ok(())
}

#[tokio::test]
async fn sqlite_in_memory_is_no_store() -> Result<(), BoxError> {
    let pool = SqlitePool::connect("sqlite::memory:").await?;
    let refusal = Engine::connect_on(recoup::Project::default(), &pool).await.err().unwrap();
    assert!(refusal.message().contains("in memory"), "{refusal}");
    Ok(())
}

#[test]
fn heavy_parts_are_compiled_only_on_request() {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.args("tree --offline --package recoup --package recoup-config --edges normal --prefix none".split(' '));
    let tree = String::from_utf8(cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap().stdout).unwrap();
    let has = |name: &&str| tree.lines().any(|line| line.split(' ').next() == Some(*name));
    let found: Vec<_> =
        ["sqlx", "rdkafka", "calamine", "lettre", "axum", "askama", "utoipa"].into_iter().filter(has).collect();
    assert_eq!(found, ["sqlx"]);
}
