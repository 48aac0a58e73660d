//! Transactions: exactly once, whatever happens to the connection.

use std::time::Duration;

use recoup_core::{Error, ErrorKind, Result};
use recoup_store::{Node, Task, transact};
use testbed::Proxy;
use tokio::sync::Barrier;

use crate::{MINUTE, Store, connect, eventually, run};

testbed::on_both_stores!(crate::Store:
    an_error_rolls_everything_back,
    a_savepoint_keeps_or_undoes,
    a_step_never_reports_a_commit_that_did_not_happen,
    a_snapshot_does_not_move,
    dropping_a_transaction_stops_its_statement,
);

const COUNTERS: &str = "create table t (id int primary key, n int); insert into t values (1, 0), (2, 0)";
const COUNT: &str = "update t set n = n + 1 where id = :id";

async fn counts(store: &Store) -> Result<Vec<String>> {
    store.lines("select * from t", "id").await
}

async fn an_error_rolls_everything_back(store: Store) -> Result<()> {
    store.execute(COUNTERS).await?;
    let failed = transact!(store.db.repeatable(), |tx| {
        run(tx, COUNT, &[("id", 1.into())]).await?;
        Err::<(), _>(Error::invalid("no"))
    });
    assert_eq!(failed, Err(Error::invalid("no")));
    assert_eq!(counts(&store).await?, ["1|0", "2|0"]);
    Ok(())
}

async fn a_savepoint_keeps_or_undoes(store: Store) -> Result<()> {
    store.execute(COUNTERS).await?;
    transact!(store.db.repeatable(), |tx| {
        for (id, keep) in [(1, false), (2, true)] {
            tx.savepoint().await?;
            run(tx, COUNT, &[("id", id.into())]).await?;
            if !keep {
                assert_eq!(run(tx, "insert into t values (1, 1)", &[]).await.unwrap_err().kind(), ErrorKind::Unique);
            }
            tx.end_savepoint(keep).await?;
        }
        Ok(())
    })?;
    assert_eq!(counts(&store).await?, ["1|0", "2|1"]);
    Ok(())
}

async fn a_step_never_reports_a_commit_that_did_not_happen(store: Store) -> Result<()> {
    store.execute(COUNTERS).await?;
    let step = transact!(store.db.repeatable(), |tx| {
        run(tx, COUNT, &[("id", 1.into())]).await?;
        Ok(run(tx, "insert into t values (1, 1)", &[]).await.is_err())
    });
    assert_eq!(step.is_ok(), counts(&store).await?[0] == "1|1");
    Ok(())
}

async fn a_snapshot_does_not_move(store: Store) -> Result<()> {
    let mut snapshot = store.db.snapshot().await?;
    assert!(!snapshot.destination_orders("bank").await?.paused);
    transact!(store.db.repeatable(), |tx| tx.set_paused("bank", true).await)?;
    assert!(!snapshot.destination_orders("bank").await?.paused);
    assert!(store.db.read().await?.destination_orders("bank").await?.paused);
    Ok(())
}

async fn dropping_a_transaction_stops_its_statement(store: Store) -> Result<()> {
    store.execute(COUNTERS).await?;
    let endless = "with recursive c(n) as (select 1 union all select n from c) select count(*) from c";
    let mut tx = store.begin().await?;
    run(&mut tx, COUNT, &[("id", 1.into())]).await?;
    let endless = if store.on_postgres() { "select pg_sleep(3600)" } else { endless };
    assert!(tokio::time::timeout(Duration::from_millis(300), run(&mut tx, endless, &[])).await.is_err());
    drop(tx);
    tokio::time::timeout(MINUTE, store.execute("update t set n = n + 10")).await.expect("the lock is freed")?;
    assert_eq!(counts(&store).await?, ["1|10", "2|10"]);
    Ok(())
}

#[tokio::test]
async fn a_postgres_deadlock_is_replayed() -> Result<()> {
    let store = Store::postgres().await;
    store.execute(COUNTERS).await?;
    let (node, both_hold_one) = (store.node("a", 1, MINUTE).await?, Barrier::new(2));
    let cross = async |first: i64, second: i64| {
        let mut tries = 0;
        transact!(node.step(), |tx| {
            tries += 1;
            run(tx, COUNT, &[("id", first.into())]).await?;
            if tries == 1 {
                both_hold_one.wait().await;
            }
            run(tx, COUNT, &[("id", second.into())]).await
        })
        .map(|()| tries)
    };
    let (one, two) = tokio::try_join!(cross(1, 2), cross(2, 1))?;
    assert!(one + two >= 3);
    assert_eq!(counts(&store).await?, ["1|2", "2|2"]);
    Ok(())
}

#[tokio::test]
async fn a_postgres_step_applies_once_wherever_its_connection_is_cut() -> Result<()> {
    let store = Store::postgres().await;
    store.execute(COUNTERS).await?;
    let proxy = Proxy::start(&store.url);
    let node = Node::join(&connect(&proxy.url()).await?, "a", 1, MINUTE).await?;
    let lease = node.acquire("run", |_| false).await?.unwrap();
    let cuts = [
        ("begin isolation", false, 1),
        ("begin isolation", true, 1),
        ("marker", false, 2),
        ("marker", true, 2),
        ("commit\0", false, 2),
        ("commit\0", true, 1),
    ];
    for (done, (needle, heard, expected_tries)) in (1..).zip(cuts) {
        (if heard { Proxy::cut_after } else { Proxy::cut_before })(&proxy, needle.as_bytes(), 1);
        let mut tries = 0;
        transact!(lease.step(), |tx| {
            tries += 1;
            run(tx, "update t set n = n + 1 where :tag <> ''", &[("tag", "marker".into())]).await
        })?;
        assert_eq!((proxy.cuts(), tries), (done, expected_tries), "{needle} {heard}");
        assert_eq!(counts(&store).await?[0], format!("1|{done}"));
    }
    node.heartbeat().await?;
    assert!(store.rows("select * from recoup_commit", "step").await?.is_empty(), "finished steps are forgotten");
    Ok(())
}

#[tokio::test]
async fn a_postgres_step_of_one_statement_applies_once_and_is_fenced() -> Result<()> {
    let store = Store::postgres().await;
    let count = "insert into t values (1, case current_setting('synchronous_commit') when 'on' then 1 else 0 end)";
    let admin = sqlx::PgPool::connect(&store.url).await.unwrap();
    let spy = format!(
        "create table t (id bigint, n bigint);
        create function spy() returns trigger language plpgsql as $$ begin {count}; return null; end $$;
        create constraint trigger spy after insert or update on recoup_task initially deferred
            for each row execute function spy();
        do $$ begin execute format('alter database %I set synchronous_commit = off', current_database()); end $$"
    );
    sqlx::raw_sql(sqlx::AssertSqlSafe(spy)).execute(&admin).await.unwrap();
    let durable_writes = async || store.lines("select 1 as id, sum(n) from t", "id").await;
    let proxy = Proxy::start(&store.url);
    let node = Node::join(&connect(&proxy.url()).await?, "a", 1, MINUTE).await?;
    let lease = node.acquire("run", |_| false).await?.unwrap();
    for (done, cut) in (1..).zip([Proxy::cut_before, Proxy::cut_after]) {
        cut(&proxy, b"marker", 1);
        lease.save_turn("run", None, vec![Task::new("marker", done)]).await?;
        assert_eq!((proxy.cuts(), durable_writes().await?), (done, vec![format!("1|{done}")]));
    }
    let successor = store.node("a", 2, MINUTE).await?.acquire("run", |_| true).await?.unwrap();
    assert_eq!(
        lease.save_turn("run", None, vec![Task::new("marker", 3)]).await.unwrap_err().kind(),
        ErrorKind::Replaced
    );
    assert_eq!(store.db.read().await?.tasks("run").await?, [Task::new("marker", 2)]);
    successor.save_turn("run", None, vec![Task::new("marker", 4)]).await?;
    assert_eq!(store.db.read().await?.tasks("run").await?, [Task::new("marker", 4)]);
    Ok(())
}

#[tokio::test]
async fn a_frozen_postgres_client_loses_its_locks() -> Result<()> {
    let store = Store::postgres().await;
    let impatient = recoup_store::Database::connect(&store.url, "".as_ref(), 2, Duration::from_millis(500)).await?;
    let lease = Node::join(&impatient, "a", 1, MINUTE).await?.acquire("run", |_| false).await?.unwrap();
    let rival = store.node("a", 2, MINUTE).await?;
    let frozen = transact!(lease.step(), |tx| {
        tx.set_paused("bank", true).await?;
        eventually(async || rival.acquire("run", |_| true).await).await.map(drop)
    });
    assert_eq!(frozen.unwrap_err().kind(), ErrorKind::Replaced);
    assert!(!store.db.read().await?.destination_orders("bank").await?.paused);
    Ok(())
}

#[tokio::test]
async fn a_postgres_reader_leaves_no_transaction_and_users_keep_their_planner() -> Result<()> {
    let store = Store::postgres().await;
    let one_connection = recoup_store::Database::connect(&store.url, "".as_ref(), 1, MINUTE).await?;
    one_connection.read().await?.now().await?;
    transact!(one_connection.repeatable(), |tx| {
        run(tx, "create table t as select current_setting('enable_seqscan') as seen", &[]).await?;
        tx.now().await?;
        run(tx, "insert into t values (current_setting('enable_seqscan'))", &[]).await
    })?;
    assert_eq!(store.lines("select * from t", "seen").await?, ["on", "on"]);
    Ok(())
}
