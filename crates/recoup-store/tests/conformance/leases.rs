//! Opening a store, and who may commit to it.

use std::time::Duration;

use recoup_core::{ErrorKind, Result};
use recoup_store::{Database, FORMAT_VERSION, Lease, transact};

use crate::{MINUTE, Store, connect, eventually};

testbed::on_both_stores!(crate::Store:
    processes_that_start_at_once_migrate_once,
    a_current_store_is_only_read,
    a_newer_format_is_refused,
    a_live_holder_keeps_its_lease,
    a_dead_process_on_this_host_is_replaced_at_once,
    a_replaced_holder_commits_nothing,
    a_slow_holder_commits_unless_replaced,
    one_of_many_rivals_wins,
);

const BRIEF: Duration = Duration::from_millis(50);

async fn pause(lease: &Lease, name: &str) -> Result<()> {
    transact!(lease.step(), |tx| tx.set_paused(name, true).await)
}

async fn paused(store: &Store) -> Result<Vec<String>> {
    store.lines("select name from recoup_destination", "name").await
}

async fn outlast(store: &Store, span: Duration) -> Result<()> {
    let end = store.db.read().await?.now().await? + span;
    eventually(async || Ok((store.db.read().await?.now().await? > end).then_some(()))).await
}

async fn processes_that_start_at_once_migrate_once(store: Store) -> Result<()> {
    let url = store.empty_url();
    let starts = (0..6).map(|_| async { connect(&url).await?.migrate().await });
    let mut found = futures_util::future::try_join_all(starts).await?;
    found.sort_unstable();
    assert_eq!(found, [0, FORMAT_VERSION, FORMAT_VERSION, FORMAT_VERSION, FORMAT_VERSION, FORMAT_VERSION]);
    Ok(())
}

async fn a_current_store_is_only_read(store: Store) -> Result<()> {
    let read_only = "?options=-c%20default_transaction_read_only%3Don";
    let other = connect(&format!("{}{}", store.url, if store.on_postgres() { read_only } else { "" })).await?;
    // On SQLite, any write would wait for this.
    let _writer = store.begin().await?;
    assert_eq!(tokio::time::timeout(MINUTE, other.migrate()).await.unwrap()?, FORMAT_VERSION);
    other.close().await;
    assert!(other.read().await.is_err());
    Ok(())
}

async fn a_newer_format_is_refused(store: Store) -> Result<()> {
    store.execute("insert into recoup_schema values (99)").await?;
    let message = store.db.migrate().await.unwrap_err().to_string();
    assert!(message.starts_with(store.db.name()) && message.contains("format 99"), "{message}");
    Ok(())
}

#[test]
fn a_bad_url_is_refused_without_its_password() {
    for url in ["sqlite:", "sqlite::memory:", "mysql://me:hunter2@127.0.0.1/x", "postgres://me:hunter2@127.0.0.1:x/x"] {
        let error = Database::check_store_url(url).unwrap_err();
        assert!(error.kind() == ErrorKind::Usage && !error.message().contains("hunter2"), "{error}");
    }
}

async fn a_live_holder_keeps_its_lease(store: Store) -> Result<()> {
    let (one, two) = (store.node("a", 1, MINUTE).await?, store.node("b", 2, MINUTE).await?);
    let lease = one.acquire("run", |_| false).await?.unwrap();
    store.execute("update recoup_node set alive_until = 0").await?;
    one.heartbeat().await?;
    assert!(two.acquire("run", |_| true).await?.is_none(), "a process id on another host means nothing");
    assert!(two.acquire("other", |_| false).await?.is_some());
    lease.release().await?;
    assert!(two.acquire("run", |_| false).await?.is_some());
    two.heartbeat().await?;
    lease.release().await?;
    assert!(one.acquire("run", |_| false).await?.is_none(), "an old holder cannot release the new one's lease");
    two.leave().await?;
    assert!(one.acquire("run", |_| false).await?.is_some());
    Ok(())
}

async fn a_dead_process_on_this_host_is_replaced_at_once(store: Store) -> Result<()> {
    let (one, two) = (store.node("a", 1, MINUTE).await?, store.node("a", 2, MINUTE).await?);
    one.acquire("run", |_| false).await?.unwrap();
    assert!(two.acquire("run", |pid| pid != 1).await?.is_none());
    assert!(two.acquire("run", |pid| pid == 1).await?.is_some());
    Ok(())
}

async fn a_replaced_holder_commits_nothing(store: Store) -> Result<()> {
    let (one, two) = (store.node("a", 1, BRIEF).await?, store.node("b", 2, MINUTE).await?);
    let old = one.acquire("run", |_| false).await?.unwrap();
    let new = eventually(async || two.acquire("run", |_| false).await).await?;
    assert_eq!(pause(&old, "old").await.unwrap_err().kind(), ErrorKind::Replaced);
    pause(&new, "new").await?;
    two.acquire("run", |_| false).await?.unwrap();
    assert_eq!(pause(&new, "earlier").await.unwrap_err().kind(), ErrorKind::Replaced);
    assert_eq!(paused(&store).await?, ["new"]);
    Ok(())
}

async fn a_slow_holder_commits_unless_replaced(store: Store) -> Result<()> {
    let lease = store.node("a", 1, BRIEF).await?.acquire("run", |_| false).await?.unwrap();
    outlast(&store, BRIEF).await?;
    transact!(lease.step(), |tx| {
        outlast(&store, BRIEF).await?;
        tx.set_paused("slow", true).await
    })?;
    assert_eq!(paused(&store).await?, ["slow"]);
    Ok(())
}

async fn one_of_many_rivals_wins(store: Store) -> Result<()> {
    let rivals = (0..6).map(async |pid| store.node("a", pid, MINUTE).await?.acquire("run", |_| false).await);
    assert_eq!(futures_util::future::try_join_all(rivals).await?.iter().flatten().count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_long_sqlite_transaction_renews_its_own_node() -> Result<()> {
    let store = Store::sqlite().await;
    let lease = store.node("a", 1, BRIEF).await?.acquire("run", |_| false).await?.unwrap();
    let ended = transact!(lease.step(), |tx| {
        outlast(&store, BRIEF * 2).await?;
        tx.now().await
    })?;
    let alive_until = store.lines("select alive_until from recoup_node", "alive_until").await?;
    assert!(alive_until[0].parse::<i64>().unwrap() > ended.as_microsecond());
    Ok(())
}

#[tokio::test]
async fn a_postgres_lease_changes_hands_only_between_steps() -> Result<()> {
    let store = Store::postgres().await;
    let (one, two) = (store.node("a", 1, MINUTE).await?, store.node("a", 2, MINUTE).await?);
    let lease = one.acquire("run", |_| false).await?.unwrap();
    assert!(transact!(lease.step(), |_tx| two.acquire("run", |_| true).await)?.is_none());
    assert!(two.acquire("run", |_| true).await?.is_some());
    Ok(())
}
