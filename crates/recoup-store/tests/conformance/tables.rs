//! Writing to a user's table.

use recoup_core::{ErrorKind, Result, Value};
use recoup_store::{Syntax, Table, transact};

use crate::{Store, day, decimal, time};

testbed::on_both_stores!(crate::Store:
    unique_keys_are_found,
    odd_names_and_odd_text_survive,
    an_upsert_keeps_the_last_row_of_a_key,
    existing_rows_name_the_first_difference,
    no_digit_is_lost_unseen,
    errors_have_their_kind,
);
on_mariadb!(
    odd_names_and_odd_text_survive,
    an_upsert_keeps_the_last_row_of_a_key,
    existing_rows_name_the_first_difference,
    no_digit_is_lost_unseen,
    errors_have_their_kind,
);

pub(crate) async fn table(store: &Store, name: &str, columns: &[&str]) -> Result<Table> {
    let written: Vec<_> = columns.iter().map(|column| (*column).into()).zip(0..).collect();
    store.db.read().await?.table(name, &written).await
}

pub(crate) fn slices<const N: usize>(rows: &[[Value; N]]) -> Vec<&[Value]> {
    rows.iter().map(|row| &row[..]).collect()
}

pub(crate) async fn write<const N: usize>(
    store: &Store,
    table: &Table,
    rows: &[[Value; N]],
    key: Option<&[usize]>,
) -> Result<()> {
    transact!(store.db.repeatable(), |tx| tx.write_rows(table, &slices(rows), key).await)
}

async fn unique_keys_are_found(store: Store) -> Result<()> {
    let create = "create table t (a int, b int, c text, d int unique, e int unique, primary key (a, b));
        create unique index partial on t (c) where a > 0; create unique index computed on t (a, lower(c))";
    store.execute(create).await?;
    let found = table(&store, "t", &["a", "B", "c", "d"]).await?;
    assert_eq!((found.unique_keys(), found.column_name(1)), (&[vec![0, 1], vec![3]][..], "b"));
    assert_eq!(found.value(&[1.into(), 2.into()], 1), &2.into());
    for (name, column, words) in [("absent", "a", "no table `absent`"), ("no such", "a", "no table"), ("t", "z", "`z`")]
    {
        let error = table(&store, name, &[column]).await.unwrap_err();
        assert!(error.message().contains(words), "{error}");
    }
    Ok(())
}

async fn odd_names_and_odd_text_survive(store: Store) -> Result<()> {
    store.execute(r#"create table "정산 ""Q1"".x" ("order" int primary key, "메모 $1?" text)"#).await?;
    let table = table(&store, r#"정산 "Q1".x"#, &["order", "메모 $1?"]).await?;
    let odd = ["", r"\N", r"\.", "a\tb\nc\r\\", "\"{,}'", "NULL", "한글"].map(Value::from);
    let rows: Vec<_> =
        (0..600).zip(odd.iter().chain([&Value::Null]).cycle()).map(|(n, text)| [n.into(), text.clone()]).collect();
    for upsert in [None, Some(&[0][..])] {
        write(&store, &table, &rows, upsert).await?;
        assert_eq!(store.rows(r#"select * from "정산 ""Q1"".x""#, "order").await?, rows);
    }
    Ok(())
}

async fn an_upsert_keeps_the_last_row_of_a_key(store: Store) -> Result<()> {
    store.execute("create table t (id int primary key, n int, kept text); insert into t values (1, 0, 'x')").await?;
    let rows = [(1, 1), (2, 2), (1, 3), (3, 4), (2, 5)].map(|(id, n)| [id.into(), n.into()]);
    write(&store, &table(&store, "t", &["id", "n"]).await?, &rows, Some(&[0])).await?;
    assert_eq!(store.lines("select * from t", "id").await?, ["1|3|x", "2|5|", "3|4|"]);
    Ok(())
}

async fn existing_rows_name_the_first_difference(store: Store) -> Result<()> {
    let create =
        "create table t (code varchar(9), day date, amount numeric(9, 2), at timestamptz, flag boolean, doc json,
        note text, primary key (code, day))";
    let instant = if store.db.syntax() == Syntax::Mysql { "datetime" } else { "timestamptz" };
    store.execute(&create.replace("timestamptz", instant)).await?;
    let table = table(&store, "t", &["code", "day", "amount", "at", "flag", "doc", "note"]).await?;
    let doc = Value::map([("a", 1.into())]);
    let stored = [7.into(), day("2027-01-15"), decimal("1.50"), time(0).into(), true.into(), doc, Value::Null];
    write(&store, &table, std::slice::from_ref(&stored), None).await?;
    let changes = [
        (0, "7".into()),
        (0, "007".into()),
        (2, decimal("1.5")),
        (2, decimal("1.51")),
        (5, Value::Null),
        (6, "".into()),
    ];
    let rows = changes.map(|(column, value)| {
        let mut row = stored.clone();
        row[column] = value;
        row
    });
    let mut found = store.begin().await?.existing_rows(&table, &slices(&rows), &[0, 1], &[2, 3, 4, 5, 6]).await?;
    found.sort_unstable();
    assert_eq!(found, [(0, None), (2, None), (3, Some(2)), (4, Some(5)), (5, Some(6))]);
    Ok(())
}

async fn no_digit_is_lost_unseen(store: Store) -> Result<()> {
    store.execute("create table t (whole bigint, cents numeric(30, 2), rate double precision, exact text)").await?;
    let numbers = ["5.00", "1.5", "1.005", "12345678901234567.00", "1234567890123456.78", "123456789012345678901"];
    for column in ["whole", "cents", "rate", "exact"] {
        let table = table(&store, "t", &[column]).await?;
        let mut kept = 0;
        for (number, value) in numbers.iter().flat_map(|number| [(number, decimal(number)), (number, (*number).into())])
        {
            store.execute("delete from t").await?;
            let rows = [[value]];
            if let Err(error) = table.check(&rows[0]).and(write(&store, &table, &rows, None).await) {
                assert_eq!(error.kind(), ErrorKind::Invalid);
                continue;
            }
            let stored = store.lines(&format!("select {column}, 1 as one from t"), "one").await?;
            assert_eq!(decimal(stored[0].trim_end_matches("|1")), decimal(number), "{column}");
            kept += 1;
        }
        assert!(kept >= if column == "exact" { 12 } else { 4 }, "{column}");
    }
    Ok(())
}

async fn errors_have_their_kind(store: Store) -> Result<()> {
    let create = "create table parent (id int primary key); insert into parent values (1);
        create table t (id integer primary key, n int not null check (n > 0), parent int,
            foreign key (parent) references parent (id));
        insert into t values (1, 1, 1)";
    store.execute(create).await?;
    let table = table(&store, "t", &["id", "n", "parent"]).await?;
    let mut tx = store.begin().await?;
    for (bad, kind) in [
        ([1.into(), 1.into(), 1.into()], ErrorKind::Unique),
        ([3.into(), Value::Null, 1.into()], ErrorKind::Constraint),
        ([3.into(), 0.into(), 1.into()], ErrorKind::Constraint),
        ([3.into(), 1.into(), 9.into()], ErrorKind::Constraint),
        (["x".into(), 1.into(), 1.into()], ErrorKind::Invalid),
    ] {
        tx.savepoint().await?;
        let rows = [[2.into(), 1.into(), 1.into()], bad];
        assert_eq!(tx.write_rows(&table, &slices(&rows), None).await.unwrap_err().kind(), kind);
        tx.end_savepoint(false).await?;
    }
    tx.commit().await?;
    assert_eq!(store.lines("select * from t", "id").await?, ["1|1|1"]);
    Ok(())
}

#[tokio::test]
async fn postgres_schemas_views_and_deferred_keys() -> Result<()> {
    let store = Store::postgres().await;
    let create =
        "create schema books; create table books.t (id int unique deferrable initially deferred, code varchar(3));
        create view entries as select * from books.t";
    store.execute(create).await?;
    write(&store, &table(&store, "entries", &["id"]).await?, &[[1.into()]], None).await?;
    let table = table(&store, "books.t", &["id", "code"]).await?;
    for (row, kind) in [([1.into(), "a".into()], ErrorKind::Unique), ([2.into(), "long".into()], ErrorKind::Invalid)] {
        assert_eq!(store.begin().await?.write_rows(&table, &[&row], None).await.unwrap_err().kind(), kind);
    }
    Ok(())
}
