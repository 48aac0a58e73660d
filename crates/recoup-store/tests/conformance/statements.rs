//! Users' statements, and how their parameters are typed.

use recoup_core::{ErrorKind, Result, Value};
use recoup_store::Statement;

use crate::{Store, day, decimal, run, time};

testbed::on_both_stores!(crate::Store: many_rows_are_inserted_in_order, decimals_compare_as_numbers_and_keep_their_digits, text_stays_text);
on_mariadb!(text_stays_text);

async fn many_rows_are_inserted_in_order(store: Store) -> Result<()> {
    store.execute("create table t (id bigint primary key, note text, amount numeric)").await?;
    let note = |n: i64| Value::from((n % 3 > 0).then(|| format!("n{n}")));
    let amount = |n: i64| if n % 2 == 0 { n.into() } else { decimal(&format!("{n}.25")) };
    let rows: Vec<_> = (0..777).map(|n| vec![n.into(), note(n), amount(n)]).collect();
    let mut tx = store.begin().await?;
    tx.run_statement(&Statement::parse("insert into t values (:id, :note, :amount)")?[0], &rows).await?;
    let change = Statement::parse("update t set note = note || :more where id = :id")?;
    tx.run_statement(&change[0], &[vec!["a".into(), 776.into()], vec!["b".into(), 776.into()]]).await?;
    tx.commit().await?;
    let stored = store.rows("select * from t", "id").await?;
    assert_eq!((&stored[..776], &stored[776][1]), (&rows[..776], &"n776ab".into()));
    Ok(())
}

async fn decimals_compare_as_numbers_and_keep_their_digits(store: Store) -> Result<()> {
    store.execute("create table t (id int primary key, exact text, size text)").await?;
    let named = [("small", decimal("2.50")), ("long", decimal("12345678901234567890.12"))];
    let sql = "insert into t values (1, :small, case when :small > 10 then 'large' else 'small' end);
        insert into t values (2, :small, null) on conflict do nothing;
        insert into t values (3, :long, null);
        update t set size = 'small' where id = 2 and :small < 10";
    let mut tx = store.begin().await?;
    run(&mut tx, sql, &named).await?;
    tx.commit().await?;
    assert_eq!(
        store.lines("select * from t", "id").await?,
        ["1|2.50|small", "2|2.50|small", "3|12345678901234567890.12|"]
    );
    Ok(())
}

async fn text_stays_text(store: Store) -> Result<()> {
    let text = Value::from("007'); drop table t; -- :x $1 ? \\ 한글");
    let mut tx = store.begin().await?;
    run(&mut tx, "create table t (note text); insert into t values (:x)", &[("x", text.clone())]).await?;
    tx.commit().await?;
    assert_eq!(store.rows("select * from t", "note").await?, [[text]]);
    Ok(())
}

#[tokio::test]
async fn postgres_parameters_take_the_type_of_their_place() -> Result<()> {
    let store = Store::postgres().await;
    let create = "create type mood as enum ('calm', 'tense'); create table hits (n int);
        create table t (day date, id uuid, mood mood, doc jsonb, at timestamptz, label text, code char(3), n int,
            amount numeric, flag bool, nothing date)";
    store.execute(create).await?;
    let named = [
        ("day", day("2027-01-15")),
        ("day_text", "2027-01-15".into()),
        ("id", "6ba7b810-9dad-11d1-80b4-00c04fd430c8".into()),
        ("mood", "calm".into()),
        ("doc", Value::map([("fee", decimal("0.10"))])),
        ("at", time(0).into()),
        ("code", "KRW".into()),
        ("n", 7.into()),
        ("n_text", "7".into()),
        ("amount", decimal("7.50")),
        ("flag", true.into()),
        ("null", Value::Null),
    ];
    let mut tx = store.begin().await?;
    let insert = "insert into t values (:day_text, :id, :mood, :doc, :at, :day, :code, :n_text, :amount, :flag, :null)";
    run(&mut tx, insert, &named).await?;
    let conditions = [
        "day = :day and day = :day_text and label = :day_text",
        "label = :day",
        "label = :day and day > :day - 1",
        "id = :id and mood = :mood and doc = :doc and doc ->> 'fee' = '0.10'",
        "at = :at and at >= :day and at < :at + interval '1 day'",
        "code = :code and n = :n and n = :n_text and n < :amount and flag = :flag",
        "round(amount, :n) = :amount",
        "nothing is not distinct from :null",
        ":null is null and :code is not null",
        "(:null is null or day = :null) and (:id is null or id = :id)",
        "concat(:code, :n) = 'KRW7' and mood = :mood",
        "to_char(:day, 'YYYY') = '2027' and mood = :mood",
        ":day_text::date = day and cast(:n_text as int) = n",
    ];
    for (n, condition) in conditions.iter().enumerate() {
        let hit = run(&mut tx, &format!("insert into hits select {n} from t where {condition}"), &named).await;
        assert_eq!(hit, Ok(()), "{condition}");
    }
    tx.commit().await?;
    assert_eq!(store.rows("select * from hits", "n").await?.len(), conditions.len());

    for (sql, kind, words) in [
        ("insert into t (day) values (:mood)", ErrorKind::Invalid, "calm"),
        ("update t set mood = :mood where absent = :id", ErrorKind::Failed, "absent"),
        ("update t set mood = :mood where id = :id and absent", ErrorKind::Failed, "absent"),
    ] {
        let error = run(&mut store.begin().await?, sql, &named).await.unwrap_err();
        assert!(error.kind() == kind && error.message().contains(words), "{error:?}");
    }
    Ok(())
}
