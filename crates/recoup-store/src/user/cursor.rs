//! One ordered, streaming read of a user's query.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt};
use jiff::{
    Timestamp,
    civil::DateTime,
    tz::{Offset, TimeZone},
};
use recoup_core::{Columns, Error, Result, Text, Value, unknown_name};
use sqlx::{
    AssertSqlSafe, Column, Executor, Row, SqlSafeStr, Statement as _, TypeInfo, ValueRef, postgres::PgRow,
    sqlite::SqliteRow,
};
use tokio::{sync::mpsc, task::JoinSet};

use super::{Statement, mysql};
use crate::{
    Database, Tx,
    driver::{Connection, Record, mysql::SORTED_BYTES, translate},
};

const FETCH: usize = 1000;

/// The rows of a query in the order of its key, all from one snapshot.
pub struct Cursor {
    columns: Columns,
    key: Vec<usize>,
    pages: mpsc::Receiver<Result<Vec<Vec<Value>>>>,
    /// Dropping it stops the read.
    _reading: JoinSet<()>,
}

impl Cursor {
    /// Starts reading `query`, with `values` for its parameters, after the row whose key is `after`.
    ///
    /// # Errors
    /// If the database refuses the query, or it has no column for a part of `key`.
    pub async fn open(
        database: &Database,
        query: &Statement,
        values: Vec<Value>,
        key: &[Text],
        after: Option<Vec<Value>>,
    ) -> Result<Self> {
        Self::open_range(database, query, values, key, (after, None)).await
    }

    /// The same, up to and with the row whose key is `through`.
    ///
    /// # Errors
    /// As [`Cursor::open`].
    pub async fn open_range(
        database: &Database,
        query: &Statement,
        values: Vec<Value>,
        key: &[Text],
        (after, through): (Option<Vec<Value>>, Option<Vec<Value>>),
    ) -> Result<Self> {
        let mut tx = database.snapshot().await?;
        let (syntax, mut values) = (database.syntax(), [values]);
        let Ordered { columns, key_at, order } = tx.order_of(query, &values, key).await?;
        let compare = |sign| format!("({order}) {sign} ({})", vec![":bound"; key.len()].join(", "));
        // Null keys sort last on PostgreSQL. They must still be read, to be refused.
        let nulls: String = key.iter().map(|name| format!(" or {} is null", syntax.quote(name))).collect();
        let range = match (&after, &through) {
            (None, None) => String::new(),
            (Some(_), None) => format!("where {}{nulls}", compare(">")),
            (None, Some(_)) => format!("where {}", compare("<=")),
            (Some(_), Some(_)) => format!("where {} and {}", compare(">"), compare("<=")),
        };
        values[0].extend(after.into_iter().chain(through).flatten());
        let ordered = Statement::parse_in(
            syntax,
            &format!("select * from ({}) as source {range} order by {order}", query.source()),
        )?;
        let exact = key_at.clone();
        let (pages_in, pages) = mpsc::channel(1);
        let mut reading = JoinSet::new();
        reading.spawn(async move {
            match tx.read_pages(&ordered[0], &values, &exact, &pages_in).await {
                Ok(()) => tx.rollback().await,
                Err(error) => drop(pages_in.send(Err(error)).await),
            }
        });
        Ok(Self { columns, key: key_at, pages, _reading: reading })
    }

    /// The keys that divide the rows of `query` into at most `parts` even ranges, each with its row's number from 1.
    ///
    /// # Errors
    /// As [`Cursor::open`] and [`Cursor::next_page`].
    pub async fn bounds(
        database: &Database,
        query: &Statement,
        values: Vec<Value>,
        key: &[Text],
        parts: usize,
    ) -> Result<Vec<(u64, Vec<Value>)>> {
        let (mut tx, syntax) = (database.snapshot().await?, database.syntax());
        let Ordered { order, .. } = tx.order_of(query, std::slice::from_ref(&values), key).await?;
        tx.rollback().await;
        let names = key.iter().map(|name| syntax.quote(name)).collect::<Vec<_>>().join(", ");
        let sql = format!(
            "select {names}, recoup_row from (
                select {names}, row_number() over (order by {order}) as recoup_row, count(*) over () as recoup_rows
                from ({}) as source
            ) as numbered where recoup_row * {parts} % recoup_rows < {parts} and recoup_row < recoup_rows",
            query.source()
        );
        let mut cursor = Self::open(database, &Statement::parse_in(syntax, &sql)?[0], values, key, None).await?;
        let mut bounds = Vec::new();
        while let page @ [_, ..] = &mut cursor.next_page().await?[..] {
            for row in page {
                let Some(Value::Int(number)) = row.pop() else { return Err(Error::failed("a row has no number")) };
                // A null divides nothing. The range that has its row refuses it.
                bounds.extend((!row.iter().any(Value::is_null)).then(|| (number.unsigned_abs(), row.clone())));
            }
        }
        Ok(bounds)
    }

    /// The names of the query's columns.
    pub fn columns(&self) -> &Columns {
        &self.columns
    }

    /// The places of the key's columns.
    pub fn key(&self) -> &[usize] {
        &self.key
    }

    /// The next rows. Empty at the end.
    ///
    /// # Errors
    /// If the database fails, or a value has no exact form.
    pub async fn next_page(&mut self) -> Result<Vec<Vec<Value>>> {
        self.pages.recv().await.unwrap_or_else(|| Err(Error::failed("the query's reader has stopped")))
    }
}

/// A query's columns, the places of its key among them, and the terms that sort by that.
struct Ordered {
    columns: Columns,
    key_at: Vec<usize>,
    order: String,
}

impl Tx {
    async fn order_of(&mut self, query: &Statement, values: &[Vec<Value>], key: &[Text]) -> Result<Ordered> {
        let (syntax, (columns, collated)) = (self.syntax(), self.columns_of(query, values).await?);
        let find = |name: &Text| {
            let found = columns.iter().position(|column| column == name);
            found.ok_or_else(|| Error::failed(unknown_name("key column", name, &*columns)))
        };
        let key_at: Vec<usize> = key.iter().map(find).collect::<Result<_>>()?;
        // A collation may hold `a` and `A ` to be equal, and a resume after one would pass over the other.
        let ordered_by = |at: &usize| match (syntax.quote(&columns[*at]), collated.contains(at)) {
            (name, true) => format!("cast(convert({name} using utf8mb4) as binary)"),
            (name, false) => name,
        };
        let order = key_at.iter().map(ordered_by).collect::<Vec<_>>().join(", ");
        Ok(Ordered { columns, key_at, order })
    }

    /// Their names, and the places of those whose order on MySQL is a collation's.
    async fn columns_of(&mut self, query: &Statement, values: &[Vec<Value>]) -> Result<(Columns, Vec<usize>)> {
        let (sql, _) = self.bind(query, values).await?;
        let sql = AssertSqlSafe(format!("select * from ({sql}) as source limit 0")).into_sql_str();
        fn names(columns: &[impl Column]) -> Columns {
            columns.iter().map(|column| column.name().into()).collect::<Arc<[Text]>>()
        }
        match &mut self.connection {
            Connection::Mysql(c) => {
                let prepared = c.inner.prepare(sql).await.map_err(|error| c.server.explain(error))?;
                let texts = prepared.columns().iter().filter(|column| mysql::is_text(*column));
                return Ok((names(prepared.columns()), texts.map(Column::ordinal).collect()));
            }
            Connection::Sqlite(c) => c.inner.prepare(sql).await.map(|prepared| names(prepared.columns())),
            Connection::Postgres(c) => c.inner.prepare(sql).await.map(|prepared| names(prepared.columns())),
        }
        .map(|names| (names, Vec::new()))
        .map_err(translate)
    }

    /// Sends every row, then an empty page.
    async fn read_pages(
        &mut self,
        query: &Statement,
        values: &[Vec<Value>],
        key: &[usize],
        pages: &mpsc::Sender<Result<Vec<Vec<Value>>>>,
    ) -> Result<()> {
        let (sql, args) = self.bind(query, values).await?;
        let zone = if let Connection::Mysql(c) = &self.connection { c.server.zone.clone() } else { TimeZone::UTC };
        let send = async |rows: Vec<Record>| {
            if rows.iter().any(|row| key.iter().any(|at| is_float(row, *at))) {
                return Err(Error::failed(
                    "a float cannot be part of `key`, since a read could not resume exactly after it",
                ));
            }
            if rows.iter().any(|row| key.iter().any(|at| is_too_long(row, *at))) {
                return Err(Error::failed("a text in `key` is too long for the server to sort by"));
            }
            let page = rows.iter().map(|row| read_values(row, &zone)).collect::<Result<_>>()?;
            pages.send(Ok(page)).await.map_err(Error::failed)
        };
        if !matches!(self.connection, Connection::Postgres(_)) {
            let rows = match &mut self.connection {
                Connection::Mysql(c) => c.stream(&sql, &args).map_ok(Record::Mysql).boxed(),
                _ => self.stream(&sql, &args),
            };
            let mut chunks = rows.try_chunks(FETCH);
            while let Some(rows) = chunks.try_next().await.map_err(|error| error.1)? {
                send(rows).await?;
            }
            return send(Vec::new()).await;
        }
        // A fetch without parameters answers in text, which every type has.
        self.script("set local cursor_tuple_fraction = 1; set local idle_in_transaction_session_timeout = 0").await?;
        self.execute_as_set(&format!("declare recoup_source no scroll cursor for {sql}"), &args).await?;
        loop {
            let rows = self.script(&format!("fetch {FETCH} from recoup_source")).await?;
            let last = rows.is_empty();
            send(rows).await?;
            if last {
                return Ok(());
            }
        }
    }
}

fn is_float(record: &Record, at: usize) -> bool {
    match record {
        Record::Sqlite(row) => {
            row.try_get_raw(at).is_ok_and(|value| !value.is_null() && value.type_info().name() == "REAL")
        }
        Record::Postgres(row) => row.column(at).type_info().name().starts_with("FLOAT"),
        Record::Mysql(row) => matches!(row.column(at).type_info().name(), "FLOAT" | "DOUBLE"),
    }
}

/// The server needs a few of the bytes that it sorts by for their length.
fn is_too_long(record: &Record, at: usize) -> bool {
    let Record::Mysql(row) = record else { return false };
    row.try_get_unchecked::<&[u8], _>(at).is_ok_and(|bytes| bytes.len() > SORTED_BYTES - 8)
}

fn read_values(record: &Record, zone: &TimeZone) -> Result<Vec<Value>> {
    let named = |name: &str, value: Result<Value>| value.map_err(|error| error.context(format!("column `{name}`")));
    match record {
        Record::Sqlite(row) => row.columns().iter().map(|c| named(c.name(), sqlite_value(row, c.ordinal()))).collect(),
        Record::Mysql(row) => {
            row.columns().iter().map(|c| named(c.name(), mysql::value(row, c.ordinal(), zone))).collect()
        }
        Record::Postgres(row) => {
            row.columns().iter().map(|c| named(c.name(), postgres_value(row, c.ordinal()))).collect()
        }
    }
}

fn sqlite_value(row: &SqliteRow, at: usize) -> Result<Value> {
    let raw = row.try_get_raw(at).map_err(translate)?;
    if raw.is_null() {
        return Ok(Value::Null);
    }
    match raw.type_info().name() {
        "INTEGER" => row.try_get_unchecked::<i64, _>(at).map(Value::Int).map_err(translate),
        "REAL" => float(row.try_get_unchecked(at).map_err(translate)?),
        "BLOB" => Err(Error::failed("a blob cannot be read; select hex(…) instead")),
        _ => row.try_get_unchecked::<&str, _>(at).map(Value::from).map_err(translate),
    }
}

fn postgres_value(row: &PgRow, at: usize) -> Result<Value> {
    let Some(text) = row.try_get_unchecked::<Option<&str>, _>(at).map_err(translate)? else { return Ok(Value::Null) };
    let value = match row.column(at).type_info().name() {
        "BOOL" => Some(Value::Bool(text == "t")),
        // PostgreSQL's sum of integers is numeric. Reading it as an integer gives the same row as SQLite.
        "INT2" | "INT4" | "INT8" | "NUMERIC" => Value::from_number(text),
        "FLOAT4" | "FLOAT8" => return float(text.parse().map_err(Error::failed)?),
        "DATE" => text.parse().ok().map(Value::Date),
        "TIMESTAMPTZ" => text.parse::<Timestamp>().ok().map(Value::Timestamp),
        "TIMESTAMP" => {
            text.parse::<DateTime>().and_then(|time| Offset::UTC.to_timestamp(time)).ok().map(Value::Timestamp)
        }
        "JSON" | "JSONB" => return Value::from_json(text),
        _ => Some(text.into()),
    };
    value.ok_or_else(|| Error::failed(format!("`{text}` is out of range; round it or cast it to text in the query")))
}

/// A float as the decimal that it was written from: 0.1 + 0.2 is 0.3.
pub(super) fn float(number: f64) -> Result<Value> {
    let rounded = format!("{number:.*e}", super::statement::FLOAT_DIGITS as usize - 1).parse::<f64>().unwrap_or(number);
    Value::from_number(&rounded.to_string())
        .ok_or_else(|| Error::failed(format!("{number} is out of range; round it or cast it to text in the query")))
}
