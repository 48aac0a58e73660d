//! Types, collations and keys.

use recoup_core::{ErrorKind, Result, Value};
use recoup_store::{Cursor, Statement, Syntax, transact};

use super::refused;
use crate::{
    Store, connect, day, decimal, drain, run,
    tables::{slices, table, write},
    time,
};

on_mariadb!(
    every_type_is_written_found_and_read,
    no_value_is_changed_unseen,
    statements_change_no_value_unseen,
    a_key_in_another_case_is_found_and_differs,
    an_upsert_replaces_on_its_own_key_alone,
    a_read_resumes_between_keys_that_the_collation_holds_equal,
    a_zero_date_is_not_read_as_null,
    times_are_in_the_zone_of_the_url,
    large_chunks_go_in_pieces,
    a_table_is_found_by_its_exact_name_in_any_database,
);

async fn every_type_is_written_found_and_read(store: Store) -> Result<()> {
    let micros = Value::Timestamp("2027-01-15T08:00:00.000250Z".parse().unwrap());
    let cases = [
        ("tinyint(1)", true.into(), 1.into()),
        ("tinyint(1)", (-7).into(), (-7).into()),
        ("mediumint", (-5).into(), (-5).into()),
        ("bigint", i64::MIN.into(), i64::MIN.into()),
        ("bigint unsigned", decimal("18446744073709551615"), decimal("18446744073709551615")),
        ("int unsigned", "4000000000.0".into(), 4_000_000_000_i64.into()),
        ("decimal(65, 30)", decimal("1234567890123456789.01"), decimal("1234567890123456789.01")),
        ("float", decimal("0.1"), decimal("0.1")),
        ("bit(1)", true.into(), 1.into()),
        ("bit(16)", "258".into(), 258.into()),
        ("year", 2027.into(), 2027.into()),
        ("enum('2', '1')", 1.into(), "1".into()),
        ("set('a', 'b')", "a,b".into(), "a,b".into()),
        ("date", day("2027-01-15"), day("2027-01-15")),
        ("datetime(6)", micros.clone(), micros),
        ("timestamp", time(0).into(), time(0).into()),
        ("time(1)", "-100:02:03.5".into(), "-100:02:03.500000".into()),
        ("char(9)", "한빛 ".into(), "한빛".into()),
        ("varchar(9) collate utf8mb4_bin", "똠😀".into(), "똠😀".into()),
        ("varchar(9) character set euckr", "정산".into(), "정산".into()),
        ("varbinary(9)", "007".into(), "007".into()),
    ];
    for (kind, given, read) in cases {
        store.execute(&format!("drop table if exists t; create table t (`a``?` {kind} not null unique)")).await?;
        let (table, rows) = (table(&store, "t", &["a`?"]).await?, [[given]]);
        table.check(&rows[0])?;
        write(&store, &table, &rows, None).await?;
        let found = store.begin().await?.existing_rows(&table, &slices(&rows), &[0], &[0]).await?;
        assert_eq!(found, [(0, None)], "{kind}");
        assert_eq!(store.rows("select t.*, 1 as one from t", "one").await?, [[read, 1.into()]], "{kind}");
    }
    Ok(())
}

/// A type, and a value that a lax server would store as another.
fn changed() -> Vec<(&'static str, Value)> {
    vec![
        ("decimal(9, 2)", decimal("1.005")),
        ("decimal(9, 2)", "1.0000000000000000000000000000001".into()),
        ("decimal(4, 2)", 100.into()),
        ("int", decimal("1.5")),
        ("int", "1.5".into()),
        ("int", "12abc".into()),
        ("int", day("2027-01-15")),
        ("int unsigned", (-1).into()),
        ("float", 16_777_217.into()),
        ("bit(8)", 256.into()),
        ("varchar(3)", "long".into()),
        ("varchar(3)", "abc  ".into()),
        ("varchar(3) character set latin1", "한".into()),
        ("varchar(3) character set utf8mb3", "😀".into()),
        ("enum('calm')", "tense".into()),
        ("enum('calm')", "1".into()),
        ("enum('calm')", 1.into()),
        ("date", "0000-00-00".into()),
        ("date", "2027-02-30".into()),
        ("date", "01/02/03".into()),
        ("date", time(0).into()),
        ("datetime", Value::Timestamp("2027-01-15T23:59:59.6Z".parse().unwrap())),
        ("datetime", "2027-01-15 23:59:59.6".into()),
        ("timestamp null", Value::Timestamp("1960-01-01T00:00:00Z".parse().unwrap())),
    ]
}

async fn no_value_is_changed_unseen(store: Store) -> Result<()> {
    for (kind, value) in changed() {
        store.execute(&format!("drop table if exists t; create table t (c {kind})")).await?;
        let (table, rows) = (table(&store, "t", &["c"]).await?, [[Value::Null], [value]]);
        let written = table.check(&rows[1]).and(write(&store, &table, &rows, None).await);
        assert_eq!(written.map_err(|error| error.kind()), Err(ErrorKind::Invalid), "{kind} {:?}", rows[1]);
    }
    store.execute("create table ids (id int auto_increment primary key, doc json)").await?;
    let (table, fee) = (table(&store, "ids", &["id", "doc"]).await?, "12345678901234567.89");
    let rows = [[0.into(), Value::map([("fee", decimal(fee))])]];
    write(&store, &table, &rows, None).await?;
    let stored = store.lines("select * from ids", "id").await?.remove(0);
    assert!(stored.starts_with("0|"), "{stored}");
    assert_eq!(table.check(&rows[0]).is_ok(), stored.contains(fee), "MariaDB keeps JSON as text, and MySQL does not");
    Ok(())
}

async fn statements_change_no_value_unseen(store: Store) -> Result<()> {
    for (kind, value) in changed() {
        store
            .execute(&format!("drop table if exists t; create table t (c {kind}); insert into t values (null)"))
            .await?;
        for sql in ["insert into t values (:c)", "update t set c = :c"] {
            let ran = run(&mut store.begin().await?, sql, &[("c", value.clone())]).await;
            assert_eq!(ran.map_err(|error| error.kind()), Err(ErrorKind::Invalid), "{sql}: {kind} {value:?}");
        }
    }
    store.execute("create table books (id int, amount decimal(30, 2)); insert into books values (1, 0.01)").await?;
    let named = [("long", decimal("12345678901234567890.12"))];
    transact!(store.db.repeatable(), |tx| run(tx, "update books set amount = amount + :long", &named).await)?;
    refused(store.execute("update books set amount = amount * 0.033").await, "round");
    assert_eq!(store.lines("select * from books", "id").await?, ["1|12345678901234567890.13"]);
    Ok(())
}

async fn a_key_in_another_case_is_found_and_differs(store: Store) -> Result<()> {
    let create = "create table t (code varchar(9) collate utf8mb4_general_ci primary key, name text,
        long_name varchar(99), unique (long_name(3))); insert into t values ('abc', 'Kim', null)";
    store.execute(create).await?;
    let table = table(&store, "t", &["code", "name", "long_name"]).await?;
    assert_eq!(table.unique_keys(), [[0]]);
    let rows = [("abc", "Kim"), ("ABC", "Kim"), ("abc ", "Kim"), ("abc", "KIM"), ("abd", "Kim")];
    let rows = rows.map(|(code, name)| [code.into(), name.into(), Value::Null]);
    let mut found = store.begin().await?.existing_rows(&table, &slices(&rows), &[0], &[0, 1, 2]).await?;
    found.sort_unstable();
    assert_eq!(found, [(0, None), (1, Some(0)), (2, Some(0)), (3, Some(1))]);
    Ok(())
}

async fn an_upsert_replaces_on_its_own_key_alone(store: Store) -> Result<()> {
    let create = "create table t (id int primary key, mail varchar(9) unique, n int); insert into t values (1, 'a', 0)";
    store.execute(create).await?;
    let table = table(&store, "t", &["id", "mail", "n"]).await?;
    let row = |id: i64, mail: &str| [[id.into(), mail.into(), 5.into()]];
    assert_eq!(write(&store, &table, &row(2, "a"), Some(&[0])).await.unwrap_err().kind(), ErrorKind::Unique);
    refused(write(&store, &table, &row(2, "b"), Some(&[2])).await, "alter table `t` add unique (`n`)");
    assert_eq!(store.lines("select * from t", "id").await?, ["1|a|0"]);
    write(&store, &table, &row(1, "b"), Some(&[0])).await?;
    assert_eq!(store.lines("select * from t", "id").await?, ["1|b|5"]);
    Ok(())
}

async fn a_read_resumes_between_keys_that_the_collation_holds_equal(store: Store) -> Result<()> {
    let create = "create table t (code text collate utf8mb4_general_ci, mood enum('z', 'm', 'a', 'b', 'y'),
            big bigint unsigned, at datetime(6));
        insert into t values ('a', 'z', 18446744073709551615, '2027-01-01'), ('A', 'a', 1, '2027-01-01 00:00:00.1'),
            ('a ', 'm', 18446744073709551614, '2026-01-01'), ('á', 'y', 9223372036854775807, '2028-01-01'),
            ('가', 'b', 9223372036854775806, '2027-01-01 00:00:00.2')";
    store.execute(create).await?;
    let query = &Statement::parse("select * from t")?[0];
    for (at, key) in ["code", "mood", "big", "at"].into_iter().enumerate() {
        let all = store.rows(query.source(), key).await?;
        for (done, row) in all.iter().enumerate() {
            let rest = Cursor::open(&store.db, query, Vec::new(), &[key.into()], Some(vec![row[at].clone()])).await?;
            assert_eq!(drain(rest).await?, all[done + 1..], "{key}");
        }
    }
    let long = |length| format!("select concat(repeat('x', {length}), hex(code)) as code from t");
    assert!(store.lines(&long(4000), "code").await?.is_sorted());
    refused(store.rows(&long(5000), "code").await, "too long");
    Ok(())
}

async fn a_zero_date_is_not_read_as_null(store: Store) -> Result<()> {
    let lax = sqlx::MySqlPool::connect(&store.url).await.unwrap();
    let create = "create table t (id int, paid date); insert into t values (1, '0000-00-00')";
    sqlx::raw_sql(create).execute(&lax).await.unwrap();
    refused(store.rows("select * from t", "id").await, "column `paid`: `0000-00-00` is no day");
    assert_eq!(store.lines("select id, if(day(paid) = 0, null, paid) as paid from t", "id").await?, ["1|"]);
    Ok(())
}

async fn times_are_in_the_zone_of_the_url(store: Store) -> Result<()> {
    store.execute("create table t (plain datetime, instant timestamp null)").await?;
    let url = format!("{}?timezone=+09:00", store.url);
    let seoul = Store { db: connect(&url).await?, url, _folder: None };
    let row = [time(0).into(), time(0).into()];
    write(&seoul, &table(&seoul, "t", &["plain", "instant"]).await?, std::slice::from_ref(&row), None).await?;
    assert_eq!(seoul.rows("select * from t", "plain").await?, [row]);
    assert_eq!(store.rows("select * from t", "plain").await?, [[time(9 * 3600).into(), time(0).into()]]);
    Ok(())
}

async fn a_table_is_found_by_its_exact_name_in_any_database(store: Store) -> Result<()> {
    store.execute("create table t (a int); create table T (b int) engine = MyISAM").await?;
    let (_, database) = store.url.rsplit_once('/').unwrap();
    let elsewhere = Store::mariadb().await;
    write(&elsewhere, &table(&elsewhere, &format!("{database}.t"), &["a"]).await?, &[[1.into()]], None).await?;
    refused(table(&store, "t", &["b"]).await, "`b`");
    assert_eq!(store.lines("select * from t", "a").await?, ["1"]);
    Ok(())
}

async fn large_chunks_go_in_pieces(store: Store) -> Result<()> {
    store.execute("create table t (id int primary key, note longtext)").await?;
    let notes = table(&store, "t", &["id", "note"]).await?;
    let row = |id: i64, length| [id.into(), "x".repeat(length).into()];
    let rows: Vec<_> = (0..300).map(|id| row(id, 10_000)).collect();
    write(&store, &notes, &rows, None).await?;
    let mut tx = store.begin().await?;
    assert_eq!(tx.existing_rows(&notes, &slices(&rows), &[0], &[1]).await?.len(), 300);
    let more: Vec<_> = (300..600).map(|id| row(id, 10_000).to_vec()).collect();
    tx.run_statement(&Statement::parse_in(Syntax::Mysql, "insert into t values (:id, :note)")?[0], &more).await?;
    let error = refused(tx.write_rows(&notes, &[&row(600, 2_000_000)], None).await, "set global max_allowed_packet");
    assert_eq!(error.kind(), ErrorKind::Invalid);
    tx.commit().await?;
    assert_eq!(store.lines("select count(*) as n, sum(length(note)) from t", "n").await?, ["600|6000000"]);

    let names: Vec<_> = (0..400).map(|n| format!("c{n}")).collect();
    store.execute(&format!("create table wide ({} int)", names.join(" int, "))).await?;
    let wide = table(&store, "wide", &names.iter().map(String::as_str).collect::<Vec<_>>()).await?;
    write(&store, &wide, &vec![[const { Value::Int(1) }; 400]; 256], None).await?;
    assert_eq!(store.lines("select sum(c399) as n from wide", "n").await?, ["256"]);
    Ok(())
}
