//! Users' transactions: their listeners, the outbox and the inbox.

use std::sync::{Arc, Mutex};

use recoup::{
    Destination, Engine, Result, RetryPolicy,
    outbox::{self, Backend, BoxError, CommitError, Listeners, Message, Received, Transactions},
    sqlx::{self, PgPool, Pool, SqlitePool},
};

use crate::{outbox::*, world::*};

macro_rules! with_each_pool {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use super::*;

            #[tokio::test]
            async fn sqlite() {
                let world = World::sqlite().await;
                let engine = Engine::connect(migrated(&world).await.unwrap()).await.unwrap();
                super::$test(&world, &engine, SqlitePool::connect(&world.url).await.unwrap()).await.unwrap();
            }

            #[tokio::test]
            async fn postgres() {
                let world = World::postgres().await;
                let engine = Engine::connect(migrated(&world).await.unwrap()).await.unwrap();
                super::$test(&world, &engine, PgPool::connect(&world.url).await.unwrap()).await.unwrap();
            }
        }
    )*};
}

with_each_pool!(each_ending_has_its_listeners, the_inbox_and_the_outbox_commit_with_their_transaction);

struct Step(&'static str);

#[derive(Clone, Default)]
struct Heard(Arc<Mutex<Vec<String>>>);

impl Heard {
    fn note(&self, what: String) -> impl Future<Output = Result<(), BoxError>> + use<> {
        self.0.lock().unwrap().push(what);
        async { Ok(()) }
    }

    fn take(&self) -> String {
        std::mem::take(&mut *self.0.lock().unwrap()).join(", ")
    }

    fn listeners<DB: Backend>(&self) -> Listeners<DB> {
        let [commit, rollback, end] = [(); 3].map(|()| self.clone());
        Listeners::<DB>::new()
            .outbox(|step: &Step| Ok(Message::new("t", step.0)))
            .before_commit(|step: &Step, tx| {
                match step.0 {
                    "first" => tx.publish(Step("second")),
                    "loop" => tx.publish(()),
                    _ => {}
                }
                Box::pin(async { if step.0 == "veto" { Err("no stock".into()) } else { Ok(()) } })
            })
            .before_commit(|(): &(), tx| {
                tx.publish(());
                Box::pin(async { Ok(()) })
            })
            .after_completion(move |step: Arc<Step>, how| end.note(format!("{} {how:?}", step.0)))
            .after_commit(|step: Arc<Step>| async move {
                if step.0 == "first" { panic!("a bug") } else { Err("down".into()) }
            })
            .after_commit(move |step: Arc<Step>| commit.note(format!("commit {}", step.0)))
            .after_rollback(move |step: Arc<Step>| rollback.note(format!("rollback {}", step.0)))
    }
}

async fn each_ending_has_its_listeners<DB: Backend>(
    world: &World,
    engine: &Engine,
    pool: Pool<DB>,
) -> Result<(), BoxError> {
    let (heard, (go, gate)) = (Heard::default(), tokio::sync::watch::channel(false));
    let late = heard.clone();
    let background = Listeners::new().after_commit(move |step: Arc<Step>| {
        let (mut gate, late) = (gate.clone(), late.clone());
        async move {
            gate.wait_for(|go| *go).await?;
            late.note(format!("late {}", step.0)).await
        }
    });
    let transactions = Transactions::new(engine, pool, heard.listeners().in_background(background));
    let begin = async |step| transactions.begin().await.map(|mut tx| (tx.publish(Step(step)), tx).1);

    begin("first").await?.commit().await?;
    assert_eq!(heard.take(), "commit first, commit second, first Committed, second Committed");
    go.send_replace(true);
    transactions.settle().await;
    assert_eq!(heard.take(), "late first, late second");

    assert!(
        matches!(begin("veto").await?.commit().await, Err(CommitError::Vetoed(error)) if error.to_string() == "no stock")
    );
    assert!(matches!(begin("loop").await?.commit().await, Err(CommitError::RolledBack(_))));
    begin("undone").await?.rollback().await;
    drop(begin("dropped").await?);
    transactions.settle().await;
    let expected = ["veto", "loop", "undone", "dropped"].map(|step| format!("rollback {step}, {step} RolledBack"));
    assert_eq!(heard.take(), expected.join(", "));
    assert_eq!(world.sql("select payload from recoup_outbox order by id").await, ["first", "second"]);
    Ok(())
}

async fn the_inbox_and_the_outbox_commit_with_their_transaction<DB: Backend>(
    world: &World,
    engine: &Engine,
    pool: Pool<DB>,
) -> Result<(), BoxError> {
    let mut ids = Vec::new();
    for (consumer, commit, expected) in [("a", false, true), ("a", true, true), ("a", true, false), ("b", true, true)] {
        let (mut tx, message) = (pool.begin().await?, Message::new("t", [0, 255]).key(consumer).header("trace", "x"));
        assert_eq!(outbox::first_time(&mut tx, consumer, "event 1").await?, expected);
        outbox::append(&mut tx, &message).await?;
        if commit {
            tx.commit().await?
        } else {
            tx.rollback().await?
        }
        ids.extend(commit.then(|| message.id()));
    }
    engine.drain(std::future::pending()).await?;
    assert_eq!(
        (world.field("events.jsonl", "id"), world.field("events.jsonl", "payload_base64")),
        (ids, vec!["AP8=".into(); 3])
    );
    Ok(())
}

#[tokio::test]
async fn a_commit_that_fails_or_gets_no_answer_is_reported_as_that() -> Result<(), BoxError> {
    let (world, heard) = (World::postgres().await, Heard::default());
    let (engine, proxy) = (Engine::connect(migrated(&world).await?).await?, testbed::Proxy::start(&world.url));
    world.sql("create table once (n int unique deferrable initially deferred)").await;
    let listeners = Listeners::new().after_completion({
        let heard = heard.clone();
        move |_: Arc<u8>, how| heard.note(format!("{how:?}"))
    });
    let transactions = Transactions::new(&engine, PgPool::connect(&proxy.url()).await?, listeners);
    for spoiler in ["select 1 / 0", "insert into once values (1), (1)"] {
        let mut tx = transactions.begin().await?;
        tx.publish(1_u8);
        let _ignored = sqlx::query(spoiler).execute(&mut *tx).await;
        assert!(matches!(tx.commit().await, Err(CommitError::RolledBack(_))), "{spoiler}");
        assert_eq!(heard.take(), "RolledBack");
    }

    let transactions = Transactions::new(&engine, PgPool::connect(&proxy.url()).await?, heard.listeners());
    let mut tx = transactions.begin().await?;
    tx.publish(Step("lost"));
    proxy.cut_after(b"COMMIT", 1);
    assert!(matches!(tx.commit().await, Err(CommitError::Unknown(_))));
    assert_eq!(heard.take(), "lost Unknown");
    eventually(async || world.sql("select payload from recoup_outbox").await == ["lost"]).await;
    Ok(())
}

#[tokio::test]
async fn nothing_is_written_after_sqlite_has_rolled_back_by_itself() -> Result<(), BoxError> {
    let (world, heard) = (World::sqlite().await, Heard::default());
    let engine = Engine::connect(migrated(&world).await?).await?;
    let pool = sqlx::sqlite::SqlitePoolOptions::new().max_connections(1).connect(&world.url).await?;
    world.sql("create table once (n int unique on conflict rollback)").await;
    let spoiler = "insert into once values (1), (1)";

    let mut tx = Transactions::new(&engine, pool.clone(), heard.listeners()).begin().await?;
    tx.publish(Step("spoilt"));
    sqlx::query(spoiler).execute(&mut *tx).await.unwrap_err();
    assert!(matches!(tx.commit().await, Err(CommitError::RolledBack(_))));
    assert_eq!(heard.take(), "rollback spoilt, spoilt RolledBack");

    let mut tx = pool.begin().await?;
    sqlx::query(spoiler).execute(&mut *tx).await.unwrap_err();
    outbox::append(&mut tx, &Message::new("t", "1")).await.unwrap_err();
    sqlx::query(spoiler).execute(&mut *tx).await.unwrap_err();
    outbox::first_time(&mut tx, "consumer", "event").await.unwrap_err();
    tx.rollback().await?;
    assert_eq!(
        world.sql("select count(*) from recoup_outbox union all select count(*) from recoup_inbox").await,
        ["0", "0"]
    );
    Ok(())
}

#[tokio::test]
async fn a_durable_listener_hears_after_a_restart_and_again_after_an_error() -> Result<()> {
    let (world, heard) = (World::sqlite().await, Heard::default());
    let notes = heard.clone();
    let listener = Destination::listener(move |Received { event, .. }: Received<u8>| {
        let is_first = notes.0.lock().unwrap().is_empty();
        let noted = notes.note(event.to_string());
        async move { if is_first { Err("down".into()) } else { noted.await } }
    });
    let project =
        migrated(&world).await?.destination("events", listener.retry(RetryPolicy::every(Default::default(), 1)));
    world.sql("insert into recoup_outbox (topic, payload) values ('t', '7'), ('t', 'seven')").await;
    assert_eq!((drain(&project).await?.events.critical, heard.take()), (1, "7, 7".into()));
    Ok(())
}

#[tokio::test]
async fn a_writer_needs_rights_on_the_view_alone() -> Result<()> {
    let world = World::postgres().await;
    let project = migrated(&world).await?;
    let write = "create role shop; grant insert on recoup_outbox to shop; set role shop;
        insert into recoup_outbox (topic, payload) values ('t', '1')";
    world.sql(write).await;
    drain(&project).await?;
    assert_eq!(world.field("events.jsonl", "payload"), ["1"]);
    Ok(())
}
