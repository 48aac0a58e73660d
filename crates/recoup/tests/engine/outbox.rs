//! Committed events arrive, in order within a key.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use recoup::{
    Action, Destination, Pipeline, Project, Result, RetryPolicy, Task,
    handler::{Event, Handler, Outcome, Queue, Reply},
    operate::Leftovers,
};

use crate::{operators::order, provider::BUSY, world::*};

testbed::on_both_stores!(crate::world::World:
    a_failing_event_holds_back_its_own_key_alone,
    a_file_gets_committed_events_and_an_unrouted_one_pages,
    events_that_always_fail_do_not_pass_for_an_outage,
);

/// Answers the listed payloads with their outcomes, once each, and takes the rest.
#[derive(Clone, Default)]
struct Consumer {
    script: Arc<Mutex<Vec<(&'static str, Outcome)>>>,
    received: Arc<Mutex<Vec<String>>>,
}

#[recoup::async_trait]
impl Handler for Consumer {
    async fn publish(&self, _: Queue, events: &[Event]) -> Reply<Outcome> {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..3))).await;
        let mut script = self.script.lock().unwrap();
        if let Some(at) = script.iter().position(|(payload, _)| *payload == events[0].payload) {
            return Reply::new(script.remove(at).1, "scripted");
        }
        self.received.lock().unwrap().push(events[0].payload.clone());
        Reply::new(Outcome::Delivered, "")
    }
}

impl Consumer {
    fn of_key(&self, key: char) -> Vec<String> {
        self.received.lock().unwrap().iter().filter(|payload| payload.starts_with(key)).cloned().collect()
    }
}

async fn drain(project: &Project) -> Result<Leftovers> {
    with_engine(project, async |engine| engine.drain(std::future::pending()).await).await
}

async fn migrated(world: &World) -> Result<Project> {
    let project = world.project(Pipeline::new().task("nothing", Task::new(Action::Noop)));
    drain(&project).await.map(|_| project)
}

fn insert(topic: &str, key: char, payload: &str) -> String {
    format!("insert into recoup_outbox (topic, partition_key, payload) values ('{topic}', '{key}', '{payload}');")
}

async fn a_failing_event_holds_back_its_own_key_alone(world: World) -> Result<()> {
    let consumer = Consumer::default();
    *consumer.script.lock().unwrap() =
        vec![("a1", Outcome::Refused), ("b0", BUSY), ("b0", Outcome::Unknown), ("b7", BUSY)];
    let destination = Destination::handler(consumer.clone()).retry(RetryPolicy::every(Duration::from_millis(20), 5));
    let project = migrated(&world).await?.destination("events", destination);
    let all = |key: char| (0..30).map(|n| format!("{key}{n}")).collect::<Vec<_>>();
    world
        .sql(
            &(0..30)
                .flat_map(|n| ['a', 'b', 'c'].map(|key| insert("t", key, &format!("{key}{n}"))))
                .collect::<String>(),
        )
        .await;

    assert_eq!(drain(&project).await?.events.critical, 29);
    assert_eq!(['a', 'b', 'c'].map(|key| consumer.of_key(key)), [vec!["a0".into()], all('b'), all('c')]);
    assert_eq!(
        world.sql("select status, attempts from recoup_outbox where payload in ('a1', 'b0') order by payload").await,
        ["critical|1", "send_success|3"]
    );

    with_engine(&project, async |engine| engine.retry_events(&order()).await).await?;
    assert_eq!(drain(&project).await?, Leftovers::default());
    assert_eq!((consumer.of_key('a'), world.pages()), (all('a'), vec!["open".into(), "resolve".into()]));
    Ok(())
}

async fn a_file_gets_committed_events_and_an_unrouted_one_pages(world: World) -> Result<()> {
    let mut project = migrated(&world).await?;
    project.routes = [("order.*".to_owned(), "events".to_owned())].into();
    let rolled_back = format!("begin; {} rollback;", insert("order.lost", 'a', "0"));
    world
        .sql(
            &[
                rolled_back,
                insert("order.new", 'a', "{\"id\":\n1.10}"),
                insert("order.new", 'a', "plain"),
                insert("other", 'b', "3"),
            ]
            .concat(),
        )
        .await;
    assert_eq!(drain(&project).await?.events.critical, 1);
    assert_eq!(world.field("events.jsonl", "payload"), [r#"{"id":1.10}"#, "plain"]);
    assert_eq!(
        world.field("events.jsonl", "id"),
        world.sql("select event_id from recoup_outbox where status = 'send_success' order by id").await
    );
    assert!(world.field("pages.jsonl", "summary")[0].contains("no pattern under `outbox.routes`"));
    Ok(())
}

async fn events_that_always_fail_do_not_pass_for_an_outage(world: World) -> Result<()> {
    let consumer = Consumer::default();
    *consumer.script.lock().unwrap() = vec![("bad", BUSY); 1000];
    let destination = Destination::handler(consumer.clone()).concurrency(10);
    let project =
        migrated(&world).await?.destination("events", destination.retry(RetryPolicy::every(Duration::ZERO, 9)));
    world.sql(&('a'..='j').map(|key| insert("t", key, "bad")).collect::<String>()).await;
    with_engine(&project, async |engine| {
        engine.start_dispatcher();
        eventually(async || consumer.script.lock().unwrap().len() <= 990).await;
        world.sql(&insert("t", 'z', "z")).await;
        eventually(async || consumer.of_key('z') == ["z"]).await;
        Ok(())
    })
    .await
}

#[tokio::test]
async fn bytes_that_are_no_text_stop_their_own_event_alone() -> Result<()> {
    let world = World::sqlite().await;
    let project = migrated(&world).await?;
    world
        .sql(
            &[
                insert("t", 'a', "1"),
                insert("t", 'b', "?").replace("'?'", "cast(x'e9' as text)"),
                insert("t", 'b', "2"),
                insert("t", 'c', "3"),
            ]
            .concat(),
        )
        .await;
    assert_eq!(drain(&project).await?.events.critical, 2);
    assert_eq!(
        (world.field("events.jsonl", "payload"), world.pages()),
        (vec!["1".into(), "3".into()], vec!["open".into()])
    );
    Ok(())
}
