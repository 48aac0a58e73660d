//! Transactions, locks, rights and the server's settings.

use std::{
    path::Path,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use recoup_core::{ErrorKind, Result};
use recoup_store::{Cursor, Database, Statement, TaskId, transact};
use tokio::sync::Barrier;

use super::refused;
use crate::{Store, TASK, connect, eventually, run, tables::table};

on_mariadb!(
    a_deadlock_is_replayed,
    a_transaction_locks_no_gap,
    a_frozen_client_loses_its_locks_and_commits_nothing,
    an_abandoned_statement_is_stopped,
    a_table_that_cannot_roll_back_is_refused,
    receipts_tell_names_apart_and_show_a_torn_chunk,
    a_session_setting_reaches_no_later_transaction,
    an_altered_column_takes_values_in_its_new_type,
    what_is_missing_comes_with_its_statement,
);

const COUNTERS: &str = "create table t (id int primary key, n int); insert into t values (1, 0), (9, 0)";

async fn a_deadlock_is_replayed(store: Store) -> Result<()> {
    store.execute(COUNTERS).await?;
    let (both_hold_one, tries) = (Barrier::new(2), AtomicUsize::new(0));
    let add = async |first: i64, second: i64| {
        transact!(store.db.repeatable(), |tx| {
            run(tx, "update t set n = n + 1 where id = :id", &[("id", first.into())]).await?;
            if tries.fetch_add(1, Ordering::Relaxed) < 2 {
                both_hold_one.wait().await;
            }
            // Even a caller that swallows the error must not commit what follows it.
            let _ = run(tx, "update t set n = n + 1 where id = :id", &[("id", second.into())]).await;
            run(tx, "update t set n = n + 10 where id = 1", &[]).await
        })
    };
    tokio::try_join!(add(1, 9), add(9, 1))?;
    assert_eq!(store.lines("select * from t", "id").await?, ["1|22", "9|2"]);
    assert!(tries.into_inner() > 2);
    Ok(())
}

async fn a_transaction_locks_no_gap(store: Store) -> Result<()> {
    store.execute(COUNTERS).await?;
    let mut open = store.begin().await?;
    run(&mut open, "update t set n = 1 where id between 2 and 8", &[]).await?;
    run(&mut store.begin().await?, "set innodb_lock_wait_timeout = 1; insert into t values (5, 0)", &[]).await?;
    open.commit().await
}

async fn a_frozen_client_loses_its_locks_and_commits_nothing(store: Store) -> Result<()> {
    store.execute(COUNTERS).await?;
    let impatient = Database::connect(&store.url, Path::new(""), 1, Duration::from_secs(2)).await?;
    let mut frozen = impatient.repeatable().begin().await?;
    run(&mut frozen, "update t set n = 100 where id = 1", &[]).await?;
    store.execute("update t set n = n + 1").await?;
    assert_eq!(frozen.commit().await.unwrap_err().kind(), ErrorKind::Transient);
    assert_eq!(store.lines("select * from t", "id").await?, ["1|1", "9|1"]);
    Ok(())
}

async fn an_abandoned_statement_is_stopped(store: Store) -> Result<()> {
    // Unlike `sleep`, it never looks whether its client is still there.
    let endless = "select benchmark(1000000000000, md5(rand())) as id";
    let running = "select id from information_schema.processlist where db = database() and info like '%bench_ark(%'
        and id <> connection_id()";
    let until = async |is_running: bool| {
        eventually(async || Ok((store.rows(running, "id").await?.is_empty() != is_running).then_some(()))).await
    };
    let mut tx = store.begin().await?;
    tokio::select! {
        ended = run(&mut tx, endless, &[]) => panic!("{ended:?}"),
        seen = until(true) => seen?,
    }
    drop(tx);
    until(false).await?;

    let cursor = Cursor::open(&store.db, &Statement::parse(endless)?[0], Vec::new(), &["id".into()], None).await?;
    until(true).await?;
    drop(cursor);
    until(false).await
}

async fn a_table_that_cannot_roll_back_is_refused(store: Store) -> Result<()> {
    let create = "create table old (id int) engine = MyISAM; create table t (id int);
        create trigger copy after insert on t for each row begin if new.id > 1 then insert into old values (1); end if; end";
    store.execute(create).await?;
    let remedy = "alter table `old` engine = InnoDB";
    refused(table(&store, "old", &["id"]).await, remedy);
    for sql in ["insert into `old` values (1)", "update old set id = 2", "delete from old"] {
        refused(store.execute(sql).await, remedy);
    }
    let epoch = store.db.take_over_receipt(TASK, 0).await?.epoch;
    let chunk = async |n: i64| {
        transact!(store.db.repeatable(), |tx| {
            tx.claim_receipt(TASK, epoch, n).await?;
            run(tx, "insert into t values (:n)", &[("n", n.into())]).await?;
            tx.fill_receipt(TASK, epoch, "", "").await
        })
    };
    chunk(1).await?;
    assert_eq!(refused(chunk(2).await, "cannot roll back").kind(), ErrorKind::Permanent);
    Ok(())
}

async fn receipts_tell_names_apart_and_show_a_torn_chunk(store: Store) -> Result<()> {
    store.execute(COUNTERS).await?;
    for task in ["pay", "Pay", "pay ", "정산"] {
        assert_eq!(store.db.take_over_receipt(TaskId { task, ..TASK }, 0).await?.epoch, 1, "{task}");
    }
    let mut tx = store.begin().await?;
    tx.claim_receipt(TASK, 1, 1).await?;
    run(&mut tx, "create table other (id int); update t set n = 1", &[]).await?;
    tx.rollback().await;
    let torn = store.db.take_over_receipt(TASK, 0).await?;
    assert_eq!((torn.checkpoint.chunks, torn.records), (1, None));
    assert_eq!(store.lines("select * from t", "id").await?, ["1|0", "9|0"]);
    refused(store.begin().await?.fill_receipt(TASK, 1, "late", "late").await, "not recorded");
    Ok(())
}

async fn a_session_setting_reaches_no_later_transaction(store: Store) -> Result<()> {
    let db = Database::connect(&store.url, Path::new(""), 1, crate::MINUTE).await?;
    let store = Store { db, ..store };
    store.execute("set foreign_key_checks = 0").await?;
    assert_eq!(store.lines("select @@foreign_key_checks + 0 as checks", "checks").await?, ["1"]);
    Ok(())
}

async fn an_altered_column_takes_values_in_its_new_type(store: Store) -> Result<()> {
    let db = Database::connect(&store.url, Path::new(""), 1, crate::MINUTE).await?;
    let store = Store { db, ..store };
    for (change, code) in [("create table t (code int)", 1.into()), ("alter table t modify code text", "007".into())] {
        store.execute(change).await?;
        let named = [("code", code)];
        transact!(store.db.repeatable(), |tx| run(tx, "insert into t values (:code)", &named).await)?;
    }
    assert_eq!(store.lines("select * from t", "code").await?, ["007", "1"]);
    Ok(())
}

async fn what_is_missing_comes_with_its_statement(store: Store) -> Result<()> {
    let (server, name) = store.url.rsplit_once('/').unwrap();
    refused(connect(&format!("{server}/absent")).await, "run: create database `absent`");
    refused(table(&store, "absent", &["id"]).await, "there is no table `absent`");
    store.execute(COUNTERS).await?;
    store.execute("create table other (id int)").await?;
    // On MySQL, the first login without TLS exchanges an RSA key for caching_sha2_password.
    for (user, options) in [("plain", "ssl-mode=disabled"), ("secure", "ssl-mode=preferred")] {
        let url = format!("{}?{options}", store.url.replace("root", &format!("{user}:p%40ss")));
        store.execute(&format!("create user {user}@'%' identified by 'p@ss'")).await?;
        refused(connect(&url).await, &format!("on `{name}`.* to `{user}`@`%`"));
        store.execute(&format!("grant select on other to {user}@'%'")).await?;
        let mut remedies = Vec::new();
        let work = async || {
            let limited = Store { db: connect(&url).await?, url: url.clone(), _folder: None };
            table(&limited, "t", &["id"]).await?;
            limited.execute("delete from t").await
        };
        while let Err(error) = work().await {
            let (_, remedy) = error.message().split_once("; run: ").unwrap_or_else(|| panic!("{error}"));
            assert!(!remedies.contains(&remedy.to_owned()), "{error}");
            store.execute(remedy).await?;
            remedies.push(remedy.to_owned());
        }
        assert_eq!(
            remedies,
            ["select", "delete"].map(|right| format!("grant {right} on `{name}`.`t` to `{user}`@`%`"))
        );
        refused(connect(&url).await?.take_over_receipt(TASK, 0).await, "create table if not exists recoup_receipt (");
        let wrong = refused(connect(&url.replace("p%40ss", "hunter2")).await, "Access denied");
        assert!(!wrong.message().contains("hunter2"));
    }
    Ok(())
}

#[tokio::test]
async fn a_server_in_local_time_or_without_durability_is_refused() -> Result<()> {
    let settings = [("default_time_zone", "+09:00"), ("innodb_flush_log_at_trx_commit", "2")];
    let server = testbed::Mariadb::start_with(&settings);
    let url = server.new_database();
    refused(connect(&url).await, "?timezone=+09:00");
    let store = Store { db: connect(&format!("{url}?timezone=UTC")).await?, url, _folder: None };
    let remedy = "set global innodb_flush_log_at_trx_commit = 1";
    refused(store.db.take_over_receipt(TASK, 0).await, remedy);
    store.execute(remedy).await?;
    assert_eq!(store.db.take_over_receipt(TASK, 0).await?.epoch, 1);
    Ok(())
}

#[test]
fn mistakes_in_a_url_are_named() {
    refused(Database::check_store_url("mysql://host/books"), "SQLite or PostgreSQL");
    refused(Database::check_url("mysql://host"), "name the database");
    refused(Database::check_url("mysql://host/books?useSSL=true"), "`useSSL`");
    refused(Database::check_url("mariadb://host/books?timezone=Seoul"), "`timezone` takes");
    Database::check_url("mariadb://host/books?timezone=%2B09:00&ssl-mode=verify_identity").unwrap();
}
