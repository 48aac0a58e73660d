//! Imports sales with a skip policy of its own, and then announces the day in a transaction of its own.
//!
//!     cargo run --example import

use recoup::{
    Destination, Engine, Error, Pipeline, Project, RunRequest, RunState, Task,
    batch::{Batch, Column, ColumnType, FileSource, SkipClass, TableSink},
    outbox::{self, BoxError, Message},
    sqlx::{self, SqlitePool},
};

const SALES: &str = "id,amount\nA-1,1200\nA-2,n/a\nA-1,1200\nA-3,-5\nA-4,300\n";

fn pipeline() -> recoup::Result<Pipeline> {
    let columns = vec![Column::new("id", ColumnType::Text), Column::new("amount", ColumnType::Integer)];
    let import = Batch::new(FileSource::new("sales.csv", columns)?)
        .compute("fee", |row| match row.field::<i64>("amount")? {
            ..0 => Err(Error::invalid("a sale cannot be negative")),
            amount => Ok(amount / 100),
        })
        .write(TableSink::new("sales"))
        .total("amount")
        // Any repeated line may go, and two bad ones. A sale that differs from the stored one stops the import.
        .skip_if(|rejection, skipped| match rejection.class {
            SkipClass::Duplicate => true,
            SkipClass::Invalid => skipped.get(&SkipClass::Invalid) < Some(&2),
            SkipClass::Conflict | SkipClass::Constraint => false,
        });
    let tables = "create table sales (id text primary key, amount bigint, fee bigint); create table days (fees bigint)";
    Ok(Pipeline::new().task("tables", Task::sql(tables)?).task("import", Task::new(import).after(["tables"])))
}

/// Gives the events that were published.
async fn close_day() -> Result<String, BoxError> {
    let folder = std::env::temp_dir().join(format!("recoup-import-{}", std::process::id()));
    std::fs::create_dir(&folder)?;
    std::fs::write(folder.join("sales.csv"), SALES)?;
    let pool = SqlitePool::connect(&format!("sqlite:{}/shop.db?mode=rwc", folder.display())).await?;

    let project = Project::default().base(&folder).pipeline("sales", pipeline()?);
    let project = project.destination("ledger", Destination::file("events.jsonl")).route("day.*", "ledger");
    let engine = Engine::connect_on(project, &pool).await?;
    let report = engine.run(&RunRequest::new("sales")).await?;
    if report.state != RunState::Success {
        return Err(format!("the import failed: {:?}", report.error).into());
    }

    // The row and the event commit together, or neither does.
    let mut tx = pool.begin().await?;
    let close = sqlx::query_scalar("insert into days select sum(fee) from sales returning fees");
    let fees: i64 = close.fetch_one(&mut *tx).await?;
    outbox::append(&mut tx, &Message::new("day.closed", format!(r#"{{"fees":{fees}}}"#))).await?;
    tx.commit().await?;

    engine.drain(std::future::pending()).await?;
    engine.close().await;
    let events = std::fs::read_to_string(folder.join("events.jsonl"))?;
    std::fs::remove_dir_all(folder)?;
    Ok(events)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    print!("{}", close_day().await?);
    Ok(())
}

#[tokio::test]
async fn the_fees_of_the_good_rows_are_announced() {
    let events = close_day().await.unwrap();
    assert!(events.lines().count() == 1 && events.contains(r#""payload":{"fees":15}"#), "{events}");
}
