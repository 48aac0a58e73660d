//! Reading a user's query.

use recoup_core::{Result, Value};
use recoup_store::{Cursor, Statement};

use crate::{Store, day, decimal, drain, eventually, time};

testbed::on_both_stores!(crate::Store: values_are_the_same_on_both, a_read_resumes_after_a_composite_key, mistakes_are_named);
on_mariadb!(values_are_the_same_on_both, a_read_resumes_after_a_composite_key, mistakes_are_named);

async fn values_are_the_same_on_both(store: Store) -> Result<()> {
    let sql = "create table t (id int, amount numeric(9, 2), rate double precision, name text);
        insert into t values (1, 0.10, 41.88, '007'), (1, 0.20, null, null), (2, 5, 1e-7, '한')";
    store.execute(sql).await?;
    let query = "select id, sum(id) as ids, sum(amount) as total, max(rate) as rate, max(name) as name, null as gap
        from t group by id -- a last word";
    let mut rows = store.rows(query, "id").await?;
    assert_eq!(rows[1].remove(2).as_decimal(), Some(5.into()));
    assert_eq!(rows[0], [1.into(), 2.into(), decimal("0.3"), decimal("41.88"), "007".into(), Value::Null]);
    assert_eq!(rows[1], [2.into(), 2.into(), decimal("0.0000001"), "한".into(), Value::Null]);
    Ok(())
}

async fn a_read_resumes_after_a_composite_key(store: Store) -> Result<()> {
    let fill = "create table t (day date, \"No.\" int, fee numeric(9, 2));
        insert into t with recursive c(i) as (select 1 union all select i + 1 from c where i < 50)
        select case when n % 2 = 0 then date('2027-01-01') else date('2027-01-02') end, n, 0.5
        from (select 50 * (a.i - 1) + b.i as n from c a, c b) numbers";
    store.execute(fill).await?;
    let query =
        &Statement::parse_in(store.db.syntax(), "select fee, \"No.\", day from t where day >= :day and fee > :fee")?[0];
    let key = ["day".into(), "No.".into()];
    let open =
        async |after| Cursor::open(&store.db, query, vec![day("2027-01-01"), decimal("0.25")], &key, after).await;
    let mut cursor = open(None).await?;
    assert_eq!((&cursor.columns()[..], cursor.key()), (&["fee".into(), "No.".into(), "day".into()][..], &[2, 1][..]));
    let mut all = cursor.next_page().await?;
    store.execute("insert into t values ('2027-01-03', 0, 1)").await?;
    all.extend(drain(cursor).await?);
    let numbers = (2..=2500).step_by(2).chain((1..2500).step_by(2));
    assert!(all.iter().map(|row| row[1].clone()).eq(numbers.map(Value::from)), "in order, and from one snapshot");
    let rest = drain(open(Some(vec![all[999][2].clone(), all[999][1].clone()])).await?).await?;
    assert_eq!((&rest[..1500], rest.len()), (&all[1000..], 1501));
    Ok(())
}

async fn mistakes_are_named(store: Store) -> Result<()> {
    for (query, words) in [
        ("select 1 as idd", "idd"),
        ("select id from absent", "absent"),
        ("select 1 as id, 1e40 as huge", "column `huge`"),
    ] {
        let error = store.rows(query, "id").await.unwrap_err();
        assert!(error.message().contains(words), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn postgres_types_are_read_and_resumed_from() -> Result<()> {
    let store = Store::postgres().await;
    let id = "6ba7b810-9dad-11d1-80b4-00c04fd430c8";
    let create = format!(
        "create type mood as enum ('tense', 'calm'); create domain won as numeric;
        create table t as select '{id}'::uuid as id, mood, true as flag, date '2027-01-15' as day,
            to_timestamp(1800000000) as at, timestamp '2027-01-15 08:00' as plain, '{{\"a\":0.10}}'::jsonb as doc,
            1.5::won as won from unnest(enum_range(null::mood)) mood"
    );
    store.execute(&create).await?;
    let (query, key) = (&Statement::parse("select * from t")?[0], ["id".into(), "at".into(), "mood".into()]);
    let after = vec![id.into(), time(0).into(), "tense".into()];
    let rows = drain(Cursor::open(&store.db, query, Vec::new(), &key, Some(after)).await?).await?;
    let (at, doc) = (Value::from(time(0)), Value::map([("a", decimal("0.10"))]));
    assert_eq!(rows, [[id.into(), "calm".into(), true.into(), day("2027-01-15"), at.clone(), at, doc, decimal("1.5")]]);
    Ok(())
}

#[tokio::test]
async fn dropping_a_cursor_stops_its_postgres_query() -> Result<()> {
    let store = Store::postgres().await;
    let query = &Statement::parse("select 1 as id from pg_sleep(3600)")?[0];
    let cursor = Cursor::open(&store.db, query, Vec::new(), &["id".into()], None).await?;
    let sleeping = "select pid from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'";
    eventually(async || Ok(store.rows(sleeping, "pid").await?.pop())).await?;
    drop(cursor);
    eventually(async || Ok(store.rows(sleeping, "pid").await?.is_empty().then_some(()))).await
}
