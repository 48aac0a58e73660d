//! The type that PostgreSQL should read each parameter of a user's statement as.
//!
//! Text takes the type that its place in the statement calls for, as a quoted literal would. Numbers and dates keep
//! their own, unless only the other way works.

use std::sync::{Arc, PoisonError};

use recoup_core::{Error, ErrorKind, Result, Value};
use sqlx::{
    AssertSqlSafe, Either, Executor, SqlSafeStr, Statement as _,
    postgres::{PgTypeInfo, types::Oid},
};

use super::Statement;
use crate::{
    Tx,
    driver::{Connection, args, translate},
};

const TEXT_OID: u32 = 25;

impl Tx {
    pub(super) async fn casts(&mut self, statement: &Statement, rows: &[Vec<Value>]) -> Result<Arc<[String]>> {
        let own: Vec<_> =
            (0..statement.parameters().len()).map(|at| own_type(rows.iter().map(|row| &row[at]))).collect();
        let (Connection::Postgres(connection), false) = (&self.connection, own.is_empty()) else {
            return Ok(Arc::default());
        };
        let (known, key) = (Arc::clone(&connection.casts), format!("{own:?}{}", statement.source()));
        if let Some(casts) = known.lock().unwrap_or_else(PoisonError::into_inner).get(&key) {
            return Ok(Arc::clone(casts));
        }
        let mut first_error = None;
        for open in choices(&own) {
            match self.infer(statement, &own, open).await {
                Ok(casts) => {
                    known.lock().unwrap_or_else(PoisonError::into_inner).insert(key, Arc::clone(&casts));
                    return Ok(casts);
                }
                Err(error) if error.kind() == ErrorKind::Transient => return Err(error),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or_else(|| Error::failed("the statement's parameters have no type")))
    }

    /// The types that the server gives the `open` parameters, among the others' `own`.
    async fn infer(&mut self, statement: &Statement, own: &[&str], mut open: Vec<bool>) -> Result<Arc<[String]>> {
        let oids = loop {
            let sql = statement.sql(1, |at, number| match open[at] {
                true => format!("${number}"),
                false => format!("(${number}::text::{})", own[at]),
            });
            match self.parameter_types(&sql).await {
                Ok(oids) => break oids,
                // Some places call for no type, as in `:x is null`. The server then names the parameter.
                Err(error) => match named_parameter(&error).and_then(|at| open.get_mut(at)) {
                    Some(open) if *open => *open = false,
                    _ => return Err(error),
                },
            }
        };
        let mut casts = Vec::new();
        for ((oid, own), open) in oids.into_iter().zip(own).zip(open) {
            casts.push(match open {
                true => self.query_one("select format_type($1::oid, -1)", &args![oid]).await?.text(0)?,
                false => (*own).to_owned(),
            });
        }
        Ok(casts.into())
    }

    async fn parameter_types(&mut self, sql: &str) -> Result<Vec<u32>> {
        self.script("savepoint infer").await?;
        let Connection::Postgres(connection) = &mut self.connection else { return Ok(Vec::new()) };
        // The comment keeps this apart from the statement that is really run, in the driver's cache.
        let prepared = connection.inner.prepare(AssertSqlSafe(format!("/* types */ {sql}")).into_sql_str()).await;
        let oid = |info: &PgTypeInfo| info.oid().map_or(TEXT_OID, |Oid(oid)| oid);
        let oids = prepared.map_err(translate).map(|prepared| match prepared.parameters() {
            Some(Either::Left(types)) => types.iter().map(oid).collect(),
            _ => Vec::new(),
        });
        self.script("rollback to infer; release infer").await?;
        oids
    }
}

/// Which parameters to leave to the server, best first: text, then one more, then all dates, then all integers too.
fn choices(own: &[&str]) -> Vec<Vec<bool>> {
    let of_types = |types: &[&str]| own.iter().map(|name| types.contains(name)).collect::<Vec<_>>();
    let (text, widest) = (of_types(&["text"]), of_types(&["text", "date", "timestamptz", "bigint"]));
    let mut choices = vec![text.clone()];
    for extra in (0..own.len()).filter(|at| widest[*at] && !text[*at]) {
        choices.push((0..own.len()).map(|at| text[at] || at == extra).collect());
    }
    choices.extend([of_types(&["text", "date", "timestamptz"]), widest, of_types(&[])]);
    choices.dedup();
    choices
}

/// The place of the `$n` in a server's message, in whatever language it is.
fn named_parameter(error: &Error) -> Option<usize> {
    let (_, rest) = error.message().rsplit_once('$')?;
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<usize>().ok()?.checked_sub(1)
}

/// The PostgreSQL type that holds all of `values`.
fn own_type<'a>(values: impl Iterator<Item = &'a Value>) -> &'static str {
    let types = values.filter(|value| !value.is_null()).map(|value| match value {
        Value::Bool(_) => "boolean",
        Value::Int(_) => "bigint",
        Value::Decimal(_) => "numeric",
        Value::Date(_) => "date",
        Value::Timestamp(_) => "timestamptz",
        _ => "text",
    });
    let widen = |a, b| match (a, b) {
        _ if a == b => a,
        ("bigint", "numeric") | ("numeric", "bigint") => "numeric",
        _ => "text",
    };
    types.reduce(widen).unwrap_or("text")
}
