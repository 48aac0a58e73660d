//! Committed events arrive, in order within a key.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use recoup::{
    Action, Destination, EventFilter, Pipeline, Project, Result, RetryPolicy, Task,
    handler::{Event, Handler, Outcome, Queue, Reply},
    operate::{EventCommand, Leftovers},
};
use tokio::sync::watch;

use crate::{operators::order, provider::BUSY, world::*};

testbed::on_both_stores!(crate::world::World:
    a_failing_event_holds_back_its_own_key_alone,
    a_file_gets_committed_events_and_an_unrouted_one_pages,
    events_that_always_fail_do_not_pass_for_an_outage,
    a_faulty_event_is_critical_and_nothing_of_its_key_overtakes_it,
    a_busy_key_leaves_room_for_others,
    other_keys_pass_a_crowd_before_it_is_set_aside,
    a_busy_key_gets_its_share_of_each_batch,
    a_batch_that_fails_opens_the_breaker,
    a_stop_waits_for_acknowledgements_until_its_grace_ends,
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
        if let Some(at) = script.iter().position(|(payload, _)| Some(*payload) == events[0].text()) {
            return Reply::new(script.remove(at).1, "scripted");
        }
        self.received.lock().unwrap().push(events[0].text().unwrap().to_owned());
        Reply::new(Outcome::Delivered, "")
    }
}

impl Consumer {
    fn of_key(&self, key: char) -> Vec<String> {
        self.received.lock().unwrap().iter().filter(|payload| payload.starts_with(key)).cloned().collect()
    }
}

pub(crate) async fn drain(project: &Project) -> Result<Leftovers> {
    with_engine(project, async |engine| engine.drain(std::future::pending()).await).await
}

pub(crate) async fn migrated(world: &World) -> Result<Project> {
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

    with_engine(&project, async |engine| {
        engine.operate_events(&EventFilter::default(), EventCommand::Retry, Some(&order())).await
    })
    .await?;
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
async fn a_topic_that_is_no_text_stops_its_own_event_alone() -> Result<()> {
    let world = World::sqlite().await;
    let project = migrated(&world).await?;
    world
        .sql(
            &[
                insert("t", 'a', "1"),
                insert("?", 'b', "0").replace("'?'", "cast(x'e9' as text)"),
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

async fn a_faulty_event_is_critical_and_nothing_of_its_key_overtakes_it(world: World) -> Result<()> {
    let mut project = migrated(&world).await?;
    project.routes = [("t".to_owned(), "events".to_owned()), ("u".to_owned(), "log".to_owned())].into();
    let postgres = world.url.starts_with("postgres");
    let (huge, bytes) =
        if postgres { ("repeat('x', 17000000)", r"'\x00ff'") } else { ("hex(zeroblob(8500000))", "x'00ff'") };
    let faulty = format!(
        "insert into recoup_outbox (topic, partition_key, payload, headers)
            values ('lost', 'a', '0', null), ('t', 'b', '0', '[]'), ('t', 'a', '1', null), ('t', 'b', '1', null),
                ('t', 'c', {huge}, null), ('t', 'c', '1', null);
        insert into recoup_outbox (topic, payload_bytes) values ('t', {bytes});"
    );
    world.sql(&faulty).await;
    assert_eq!(drain(&project).await?.events.critical, 6);
    assert_eq!(world.field("events.jsonl", "payload_base64"), ["AP8="]);
    let causes =
        world.sql("select attempts, last_error from recoup_outbox where status = 'critical' order by id").await;
    let expected = [
        "1|no pattern under `outbox.routes` matches its topic",
        "1|the event's `headers`: must be a JSON object",
        "1|it has 17,000,000 bytes, and the limit is 16,777,216",
    ];
    assert_eq!((causes, world.pages()), (expected.map(String::from).to_vec(), vec!["open".into()]));
    Ok(())
}

/// Keeps the payload `a0` until it is opened, and a little longer.
#[derive(Clone)]
struct Slow {
    open: watch::Sender<bool>,
    began: Arc<AtomicUsize>,
    then: Consumer,
}

#[recoup::async_trait]
impl Handler for Slow {
    async fn publish(&self, queue: Queue, events: &[Event]) -> Reply<Outcome> {
        self.began.fetch_add(1, Ordering::Relaxed);
        if events[0].payload == b"a0" {
            self.open.subscribe().wait_for(|open| *open).await.unwrap();
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        self.then.publish(queue, events).await
    }
}

async fn slow(world: &World) -> Result<(Slow, Project)> {
    let slow = Slow { open: watch::Sender::new(false), began: Arc::default(), then: Consumer::default() };
    let destination = Destination::handler(slow.clone()).timeout(Duration::from_secs(600));
    Ok((slow, migrated(world).await?.destination("events", destination)))
}

async fn a_busy_key_leaves_room_for_others(world: World) -> Result<()> {
    let (slow, project) = slow(&world).await?;
    let busy: Vec<_> = (0..100).map(|n| format!("a{n}")).collect();
    let inserts: String = busy.iter().map(|payload| insert("t", 'a', payload)).collect();
    world.sql(&format!("begin; {inserts} {} commit", insert("t", 'z', "z"))).await;
    with_engine(&project, async |engine| {
        engine.start_dispatcher();
        eventually(async || slow.then.of_key('z') == ["z"]).await;
        slow.open.send_replace(true);
        engine.drain(std::future::pending()).await
    })
    .await?;
    assert_eq!(slow.then.of_key('a'), busy);
    Ok(())
}

/// Notes the payloads of each batch, and waits to be let go on.
#[derive(Clone)]
struct Batches {
    per_key: usize,
    open: watch::Sender<bool>,
    seen: Arc<Mutex<Vec<Vec<String>>>>,
}

#[recoup::async_trait]
impl Handler for Batches {
    fn batch_size(&self) -> usize {
        200
    }

    fn batch_size_per_key(&self) -> usize {
        self.per_key
    }

    async fn publish(&self, _: Queue, events: &[Event]) -> Reply<Outcome> {
        self.seen.lock().unwrap().push(events.iter().map(|event| event.text().unwrap().to_owned()).collect());
        self.open.subscribe().wait_for(|open| *open).await.unwrap();
        Reply::new(Outcome::Delivered, "")
    }
}

/// Writes the payloads `{key}1` to `{key}{count}`.
fn insert_many(key: char, count: usize) -> String {
    format!(
        "with recursive c(n) as (select 1 union all select n + 1 from c where n < {count})
        insert into recoup_outbox (topic, partition_key, payload) select 't', '{key}', '{key}' || n from c;"
    )
}

fn assert_in_order(payloads: &[String], key: char, count: usize) {
    let of_key = payloads.iter().filter(|payload| payload.starts_with(key)).cloned();
    assert!(of_key.eq((1..=count).map(|n| format!("{key}{n}"))), "key {key}");
}

async fn other_keys_pass_a_crowd_before_it_is_set_aside(world: World) -> Result<()> {
    let batches = Batches { per_key: usize::MAX, open: watch::Sender::new(false), seen: Arc::default() };
    let destination = Destination::handler(batches.clone()).timeout(Duration::from_secs(600));
    let project = migrated(&world).await?.destination("events", destination);
    let faulty = |key| {
        format!("insert into recoup_outbox (topic, partition_key, payload, headers) values ('t', '{key}', '', '[]');")
    };
    world.sql(&[faulty('a'), faulty('b'), insert("t", 'b', "b1")].concat()).await;
    drain(&project).await?;
    world.sql(&[insert_many('a', 12_000), insert_many('z', 300)].concat()).await;
    with_engine(&project, async |engine| {
        engine.start_dispatcher();
        eventually(async || !batches.seen.lock().unwrap().is_empty()).await;
        let ahead = "select count(*) > 2000 from recoup_outbox_open where partition_key = 'a' and held = 0";
        assert!(["1", "t"].contains(&&*world.sql(ahead).await[0]), "the crowd was set aside first");

        // Both keys go on in the middle of the detour, and their new events lie beyond it.
        engine.operate_events(&EventFilter::default(), EventCommand::Discard, Some(&order())).await?;
        world.sql(&[insert("t", 'b', "b2"), insert("t", 'a', "a12001")].concat()).await;
        batches.open.send_replace(true);
        engine.drain(std::future::pending()).await
    })
    .await?;
    let payloads = batches.seen.lock().unwrap().concat();
    [('a', 12_001), ('b', 2), ('z', 300)].into_iter().for_each(|(key, count)| assert_in_order(&payloads, key, count));
    Ok(())
}

async fn a_busy_key_gets_its_share_of_each_batch(world: World) -> Result<()> {
    let batches = Batches { per_key: 10, open: watch::Sender::new(true), seen: Arc::default() };
    let project = migrated(&world).await?.destination("events", Destination::handler(batches.clone()));
    world.sql(&[insert_many('a', 500), insert_many('z', 1)].concat()).await;
    assert_eq!(drain(&project).await?, Leftovers::default());
    let seen = batches.seen.lock().unwrap();
    assert_in_order(&seen.concat(), 'a', 500);
    assert!(seen.iter().all(|batch| batch.iter().filter(|payload| payload.starts_with('a')).count() <= 10));
    assert!(seen[..5].concat().contains(&"z1".to_owned()));
    Ok(())
}

#[tokio::test]
async fn a_key_that_was_bound_as_bytes_goes_on_like_any_other() -> Result<()> {
    let world = World::sqlite().await;
    let project = migrated(&world).await?;
    let write = "insert into recoup_outbox (topic, partition_key, payload, headers)
        values (x'74', x'6b', '1', '[]'), (x'74', x'6b', '2', null), ('t', 'k', '3', null)";
    world.sql(write).await;
    assert_eq!(drain(&project).await?.events.critical, 3);
    with_engine(&project, async |engine| {
        engine.operate_events(&EventFilter::default(), EventCommand::Discard, Some(&order())).await
    })
    .await?;
    assert_eq!(
        (drain(&project).await?, world.field("events.jsonl", "payload").concat()),
        (Leftovers::default(), "23".into())
    );
    Ok(())
}

async fn a_batch_that_fails_opens_the_breaker(world: World) -> Result<()> {
    let mut destination = Destination::file("blocked/events.jsonl").retry(RetryPolicy::every(Duration::ZERO, 1));
    destination.limits.breaker.page_after = Duration::ZERO;
    world.write("blocked", "");
    let project = migrated(&world).await?.destination("events", destination);
    world.sql(&('a'..='j').map(|key| insert("t", key, "1")).collect::<String>()).await;
    with_engine(&project, async |engine| {
        engine.start_dispatcher();
        eventually(async || !world.pages().is_empty()).await;
        Ok(())
    })
    .await?;
    assert_eq!(world.field("pages.jsonl", "cause"), ["outage:events:events"]);
    Ok(())
}

async fn a_stop_waits_for_acknowledgements_until_its_grace_ends(world: World) -> Result<()> {
    let (slow, mut project) = slow(&world).await?;
    world.sql(&[insert("t", 'a', "a0"), insert("t", 'a', "a1")].concat()).await;
    for (began, grace, statuses) in [(1, 0, ["init", "init"]), (2, 600, ["send_success", "init"])] {
        project.shutdown_grace = Duration::from_secs(grace);
        with_engine(&project, async |engine| {
            engine.start_dispatcher();
            eventually(async || slow.began.load(Ordering::Relaxed) == began).await;
            tokio::join!(biased; engine.stop_dispatcher(), async { slow.open.send_replace(grace > 0) });
            Ok(())
        })
        .await?;
        assert_eq!(world.sql("select status from recoup_outbox order by id").await, statuses);
    }
    assert_eq!(slow.then.of_key('a'), ["a0"]);
    Ok(())
}
