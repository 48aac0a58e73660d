//! On PostgreSQL claims start at a floor, which must never hide an event.

use recoup::{Action, EventFilter, Pipeline, Result, Task, operate::EventCommand};
use sqlx::{Connection, Executor, PgConnection};

use crate::{operators::order, world::*};

const CROWD: &str = "insert into recoup_outbox (topic, payload) select 'a', '0' from generate_series(1, 1000)";

async fn floor(world: &World) -> i64 {
    world.sql("select max(id) from recoup_outbox_floor").await[0].parse().unwrap()
}

async fn until_open(world: &World, count: usize) {
    eventually(async || world.sql("select id from recoup_outbox_open").await.len() == count).await;
}

/// Gives the floor time to rise, for a check that it does not. It is looked at every two seconds at least.
async fn several_looks() {
    tokio::time::sleep(std::time::Duration::from_secs(5)).await;
}

#[tokio::test]
async fn it_passes_no_writer_and_no_held_event_and_falls_when_ids_are_reset() -> Result<()> {
    let world = World::postgres().await;
    let mut project = world.project(Pipeline::new().task("none", Task::new(Action::Noop)));
    project.routes = [("a".to_owned(), "events".to_owned()), ("b".to_owned(), "log".to_owned())].into();
    with_engine(&project, async |engine| {
        let (mut idle, mut slow) =
            (PgConnection::connect(&world.url).await.unwrap(), PgConnection::connect(&world.url).await.unwrap());
        idle.execute("begin isolation level repeatable read; select pg_current_xact_id()").await.unwrap();
        slow.execute("begin; insert into recoup_outbox (topic, payload) values ('a', '1')").await.unwrap();
        world.sql(CROWD).await;
        engine.start_dispatcher();
        until_open(&world, 0).await;
        several_looks().await;
        assert_eq!(floor(&world).await, 0);
        slow.execute("commit").await.unwrap();
        eventually(async || floor(&world).await == 1002).await;
        assert_eq!(world.field("events.jsonl", "payload").last().unwrap(), "1");

        world.sql(CROWD).await;
        world
            .sql("insert into recoup_outbox (topic, partition_key, payload) values ('lost', 'k', '2'), ('a', 'k', '3')")
            .await;
        world.sql(CROWD).await;
        until_open(&world, 2).await;
        eventually(async || floor(&world).await > 1002).await;
        several_looks().await;
        assert!(floor(&world).await <= 2003);
        engine.operate_events(&EventFilter::default(), EventCommand::Discard, Some(&order())).await?;
        until_open(&world, 0).await;
        assert_eq!(world.field("events.jsonl", "payload").last().unwrap(), "3");

        idle.close().await.unwrap();
        eventually(async || floor(&world).await == 3004).await;
        world.sql("delete from recoup_outbox; alter table recoup_outbox_event alter id restart").await;
        world.sql("insert into recoup_outbox (topic, payload) values ('a', '4')").await;
        until_open(&world, 0).await;
        Ok(())
    })
    .await
}
