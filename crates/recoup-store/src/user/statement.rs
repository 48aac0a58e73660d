//! A user's statement with `:name` parameters, and running it for many rows.

use std::sync::{Arc, PoisonError};

use recoup_core::{Error, Result, Value};

use super::{
    lexer::{self, Kind, Token},
    sqlite_arg,
    target::{Cell, target},
    text_arg,
};
use crate::{
    Tx,
    driver::{Arg, Connection, Planner, sqlite},
};

const TRANSACTION_CONTROL: [&str; 8] = ["begin", "start", "commit", "end", "rollback", "abort", "savepoint", "release"];
/// A float holds this many digits exactly.
pub(super) const FLOAT_DIGITS: u32 = 15;

/// One SQL statement with `:name` parameters.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Statement {
    source: String,
    /// The text before each parameter, and after the last.
    between: Vec<String>,
    parameters: Vec<String>,
    /// The table that it writes, and for each parameter the column that takes it as it is.
    table: Option<String>,
    stored: Vec<Option<Cell>>,
    /// In a plain `insert … values (…)`, where the tuple starts. Many rows then go into one statement.
    tuple_at: Option<usize>,
}

impl Statement {
    /// Reads one or more statements.
    ///
    /// # Errors
    /// If a quote is not closed, there is no statement, or one would end Recoup's transaction.
    pub fn parse(sql: &str) -> Result<Vec<Self>> {
        let statements = lexer::statements(sql)?;
        if statements.is_empty() {
            return Err(Error::usage("there is no SQL statement here"));
        }
        statements.iter().map(|tokens| Self::from_tokens(tokens)).collect()
    }

    /// The statement as written.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The name of each parameter, in order, repeats included.
    pub fn parameters(&self) -> &[String] {
        &self.parameters
    }

    fn from_tokens(tokens: &[Token<'_>]) -> Result<Self> {
        if let Some(word) = TRANSACTION_CONTROL.iter().find(|word| tokens[0].is(word)) {
            return Err(Error::usage(format!(
                "leave out `{word}`: Recoup runs these statements in one transaction of its own"
            )));
        }
        let (mut between, mut parameters) = (vec![String::new()], Vec::new());
        for token in tokens {
            if token.kind == Kind::Parameter {
                parameters.push(token.text[1..].to_owned());
                between.push(String::new());
            } else if let Some(text) = between.last_mut() {
                text.push_str(token.text);
            }
        }
        let source = tokens.iter().map(|token| token.text).collect();
        let (table, stored) = target(tokens);
        Ok(Self { source, between, parameters, table, stored, tuple_at: tuple_start(tokens) })
    }

    /// The SQL for `rows` rows, with `placeholder(parameter, its number among all)` for each parameter.
    pub(super) fn sql(&self, rows: usize, placeholder: impl Fn(usize, usize) -> String) -> String {
        let (head, opening) = self.between[0].split_at(self.tuple_at.unwrap_or(0));
        let mut sql = head.to_owned();
        for row in 0..rows {
            sql += if row == 0 { "" } else { "," };
            sql += opening;
            for (parameter, text) in self.between[1..].iter().enumerate() {
                sql += &placeholder(parameter, row * self.parameters.len() + parameter + 1);
                sql += text;
            }
        }
        sql
    }
}

/// Where the tuple of `insert … values (…)` starts, if it ends the statement and reads no table.
fn tuple_start(tokens: &[Token<'_>]) -> Option<usize> {
    let values = tokens.iter().position(|token| token.is("values"))?;
    let (head, tuple) = tokens.split_at(values + 1);
    let mut depth = 0;
    let closed_at = tuple.iter().position(|token| {
        depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        token.is(")") && depth == 0
    })?;
    let plain = tokens[0].is("insert")
        && closed_at == tuple.len() - 1
        && !head.iter().any(|token| token.kind == Kind::Parameter)
        && tuple.iter().any(|token| token.kind == Kind::Parameter)
        && !tokens.iter().any(|token| token.is("select") || token.is("last_insert_rowid"));
    plain.then(|| head.iter().map(|token| token.text.len()).sum())
}

impl Tx {
    /// Runs `statement` once for each row. A row holds a value for each of [`Statement::parameters`].
    pub async fn run_statement(&mut self, statement: &Statement, rows: &[Vec<Value>]) -> Result<()> {
        self.check_stored(statement, rows).await?;
        let mut left = rows;
        while !left.is_empty() {
            let count = statement.tuple_at.map_or(1, |_| sqlite::piece_size(left.len(), statement.parameters.len()));
            let (piece, rest) = left.split_at(count);
            let (sql, args) = self.bind(statement, piece).await?;
            self.execute_as_set(&sql, &args).await?;
            left = rest;
        }
        Ok(())
    }

    /// Refuses a decimal that its column would round.
    async fn check_stored(&mut self, statement: &Statement, rows: &[Vec<Value>]) -> Result<()> {
        let mut decimals = Vec::new();
        for (cell, value) in rows.iter().flat_map(|row| statement.stored.iter().zip(row)) {
            decimals.extend(cell.as_ref().filter(|_| matches!(value, Value::Decimal(_))).map(|cell| (cell, value)));
        }
        let Some(name) = statement.table.as_ref().filter(|_| !decimals.is_empty()) else { return Ok(()) };
        let (known, name) = match &self.connection {
            Connection::Sqlite(_) => (Arc::default(), name.trim_matches(['"', '`'])),
            Connection::Postgres(connection) => (Arc::clone(&connection.tables), name.as_str()),
        };
        let cached = known.lock().unwrap_or_else(PoisonError::into_inner).remove(name);
        let table = match cached {
            Some(table) => table,
            None => self.whole_table(name).await?,
        };
        decimals.into_iter().try_for_each(|(cell, value)| table.check_cell(cell, value))?;
        // It is kept only while it refuses nothing, so that a widened column is noticed.
        known.lock().unwrap_or_else(PoisonError::into_inner).insert(name.to_owned(), table);
        Ok(())
    }

    /// Checks the constraints that would otherwise wait for the commit, while their rows can still be found.
    pub async fn check_deferred(&mut self) -> Result<()> {
        if let Connection::Postgres(_) = self.connection {
            self.use_planner(Planner::Users).await?;
            self.script("savepoint checked; set constraints all immediate; rollback to checked; release checked")
                .await?;
        }
        Ok(())
    }

    /// The SQL and parameters that run `statement` for `rows`. More than one row needs a plain insert.
    pub(super) async fn bind<'a>(
        &mut self,
        statement: &Statement,
        rows: &'a [Vec<Value>],
    ) -> Result<(String, Vec<Arg<'a>>)> {
        let values = rows.iter().flatten();
        match &mut self.connection {
            Connection::Sqlite(connection) => {
                connection.allow_abort().await?;
                // Bound as text, a decimal would compare as greater than every number.
                let as_number = |value: &Value| match value {
                    Value::Decimal(number) => number.normalize().mantissa().unsigned_abs() < 10u128.pow(FLOAT_DIGITS),
                    _ => false,
                };
                let sql = statement.sql(rows.len(), |parameter, number| {
                    let row = &rows[(number - 1) / statement.parameters.len()];
                    let cast = statement.stored[parameter].is_none() && as_number(&row[parameter]);
                    (if cast { "cast(? as numeric)" } else { "?" }).to_owned()
                });
                Ok((sql, values.map(sqlite_arg).collect()))
            }
            Connection::Postgres(_) => {
                let casts = self.casts(statement, rows).await?;
                // A few rows of a plain insert gain less from the user's planner than the two switches cost.
                if statement.tuple_at.is_none() || rows.len() > 64 {
                    self.use_planner(Planner::Users).await?;
                }
                let sql = statement.sql(rows.len(), |parameter, number| format!("(${number}::{})", casts[parameter]));
                Ok((sql, values.map(text_arg).collect()))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shapes(sql: &str) -> Vec<String> {
        let statements = Statement::parse(sql).unwrap();
        let rows = |statement: &Statement| if statement.tuple_at.is_some() { 2 } else { 1 };
        statements.iter().map(|s| s.sql(rows(s), |at, number| format!("<{}{number}>", s.parameters[at]))).collect()
    }

    #[test]
    fn parameters_are_found_only_in_code() {
        for (sql, expected) in [
            ("select :a::text, ':b', \":c\" -- :d", &["select <a1>::text, ':b', \":c\""][..]),
            ("select /* :a */ $$ :b; $$, E'\\' :c', :금액", &["select /* :a */ $$ :b; $$, E'\\' :c', <금액1>"]),
            ("select 1; select ';' ;\n", &["select 1", "select ';'"]),
            ("insert into t values (:a, f(:b));", &["insert into t values (<a1>, f(<b2>)), (<a3>, f(<b4>))"]),
            (
                "insert into t values (:a) on conflict (a) do nothing",
                &["insert into t values (<a1>) on conflict (a) do nothing"],
            ),
            (
                "insert into t values ((select max(a) from t) + :a)",
                &["insert into t values ((select max(a) from t) + <a1>)"],
            ),
            (
                "create trigger x after insert on t begin select case 1 when 1 then 2 end; select 3; end; select 4",
                &[
                    "create trigger x after insert on t begin select case 1 when 1 then 2 end; select 3; end",
                    "select 4",
                ],
            ),
        ] {
            assert_eq!(shapes(sql), expected);
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (sql, expected) in [
            ("update t set a = 1; COMMIT", "leave out `commit`"),
            ("select 'open", "is never closed"),
            ("select {{ date }}", "never templated"),
            ("select $1", "by name"),
            (" -- nothing", "no SQL statement"),
        ] {
            assert!(Statement::parse(sql).unwrap_err().message().contains(expected), "{sql}");
        }
    }
}
