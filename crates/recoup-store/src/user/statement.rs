//! A user's statement with `:name` parameters, and running it for many rows.

use std::sync::{Arc, PoisonError};

use recoup_core::{Error, Result, Value};

use super::{
    Effect, Syntax,
    lexer::{self, Kind, Token},
    mysql, sqlite_arg,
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
    effect: Effect,
    /// Whether it is an `insert`, `update` or `replace`.
    stores: bool,
    /// Whether it may change what a table is.
    is_ddl: bool,
}

impl Statement {
    /// Reads one or more statements for SQLite or PostgreSQL.
    ///
    /// # Errors
    /// If a quote is not closed, there is no statement, or one would end Recoup's transaction.
    pub fn parse(sql: &str) -> Result<Vec<Self>> {
        Self::parse_in(Syntax::Standard, sql)
    }

    /// The same for any database.
    ///
    /// # Errors
    /// As [`Statement::parse`], and if one would hide errors.
    pub fn parse_in(syntax: Syntax, sql: &str) -> Result<Vec<Self>> {
        let statements = lexer::statements(syntax, sql)?;
        if statements.is_empty() {
            return Err(Error::usage("there is no SQL statement here"));
        }
        statements.iter().map(|tokens| Self::from_tokens(syntax, tokens)).collect()
    }

    /// The statement as written.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The name of each parameter, in order, repeats included.
    pub fn parameters(&self) -> &[String] {
        &self.parameters
    }

    /// How it stands to the transaction around it.
    pub fn effect(&self) -> Effect {
        self.effect
    }

    fn from_tokens(syntax: Syntax, tokens: &[Token<'_>]) -> Result<Self> {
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
        let (effect, stores) =
            (syntax.effect(tokens)?, ["insert", "update", "replace", "with"].iter().any(|word| tokens[0].is(word)));
        // The body of a trigger names tables that creating it does not write.
        let table = table.filter(|_| !matches!(effect, Effect::Commits { .. }));
        let tuple_at = tuple_start(tokens).filter(|_| effect == Effect::Transactional);
        let is_ddl = ["create", "alter", "drop"].iter().any(|word| tokens[0].is(word));
        Ok(Self { source, between, parameters, table, stored, tuple_at, effect, stores, is_ddl })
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
            let (sql, args) = self.bind(statement, &left[..count]).await?;
            let done = match self.connection {
                Connection::Mysql(_) => self.run_on_mysql(statement, &left[..count], (sql, args)).await?,
                _ => self.execute_as_set(&sql, &args).await.map(|_| count)?,
            };
            left = &left[done..];
        }
        if let (Connection::Sqlite(connection), true) = (&mut self.connection, statement.is_ddl) {
            connection.tables = Arc::default();
        }
        Ok(())
    }

    /// Runs `statement` for as many of `rows` as one packet takes, and gives their number.
    async fn run_on_mysql<'a>(
        &mut self,
        statement: &Statement,
        rows: &'a [Vec<Value>],
        mut bound: (String, Vec<Arg<'a>>),
    ) -> Result<usize> {
        let mut count = rows.len();
        if let (Connection::Mysql(connection), 2..) = (&self.connection, count) {
            count = connection.piece_size(&bound.1, statement.parameters.len());
        }
        if count < rows.len() {
            bound = self.bind(statement, &rows[..count]).await?;
        }
        let Connection::Mysql(connection) = &mut self.connection else { return Ok(count) };
        match statement.effect {
            Effect::Transactional => {}
            // No other task may inherit what it leaves in the session.
            Effect::Session => connection.inner.close_on_drop(),
            Effect::Commits { .. } => connection.server.tables.lock().unwrap_or_else(PoisonError::into_inner).clear(),
        }
        // Not every statement can be prepared.
        match &bound {
            (sql, args) if args.is_empty() => drop(connection.script(sql).await?),
            (sql, args) => drop(connection.run(sql, args).await?),
        }
        if statement.stores {
            connection.check_nothing_cut().await?;
        }
        Ok(count)
    }

    /// Refuses a decimal that its column would round. On MySQL, so too any value that would change, and a table that
    /// cannot roll back.
    async fn check_stored(&mut self, statement: &Statement, rows: &[Vec<Value>]) -> Result<()> {
        let (mut checked, on_mysql) = (Vec::new(), self.syntax() == Syntax::Mysql);
        for (cell, value) in rows.iter().flat_map(|row| statement.stored.iter().zip(row)) {
            checked.extend(
                cell.as_ref().filter(|_| on_mysql || matches!(value, Value::Decimal(_))).map(|cell| (cell, value)),
            );
        }
        let Some(name) = statement.table.as_ref().filter(|_| on_mysql || !checked.is_empty()) else { return Ok(()) };
        let (known, name) = match &self.connection {
            Connection::Sqlite(connection) => (Arc::clone(&connection.tables), name.trim_matches(['"', '`'])),
            Connection::Postgres(connection) => (Arc::clone(&connection.tables), name.as_str()),
            Connection::Mysql(connection) => (Arc::clone(&connection.server.tables), name.trim_matches('`')),
        };
        let cached = known.lock().unwrap_or_else(PoisonError::into_inner).remove(name);
        let table = match cached {
            Some(table) => table,
            None => self.whole_table(name).await?,
        };
        checked.into_iter().try_for_each(|(cell, value)| table.check_cell(cell, value))?;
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
            Connection::Mysql(connection) => {
                // Bound as text, a decimal would pass through a float.
                let sql = statement.sql(rows.len(), |parameter, number| {
                    match &rows[(number - 1) / statement.parameters.len()][parameter] {
                        Value::Decimal(number) => format!("cast(? as decimal(65, {}))", number.scale()),
                        _ => "?".to_owned(),
                    }
                });
                Ok((sql, values.map(|value| mysql::arg(value, &connection.server.zone)).collect::<Result<_>>()?))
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

    fn shapes(syntax: Syntax, sql: &str) -> Vec<String> {
        let statements = Statement::parse_in(syntax, sql).unwrap();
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
            assert_eq!(shapes(Syntax::Standard, sql), expected);
        }
    }

    #[test]
    fn mysql_has_other_quotes_comments_and_blocks() {
        let routine = "create definer = `a`@`%` procedure p() begin if 1 then select 1; end if; \
            case 1 when 1 then select 2; end case; while 0 do select 3; end while; end";
        for (sql, expected) in [
            (
                r#"select 'it\'s :a;', "\":b", `:c\`, '\\', :d"#,
                &[r#"select 'it\'s :a;', "\":b", `:c\`, '\\', <d1>"#][..],
            ),
            ("select 1 # it's :a;\n, 1--:b -- :c", &["select 1 # it's :a;\n, 1--<b1>"]),
            ("select a$b$c, @n := :a", &["select a$b$c, @n := <a1>"]),
            (&format!("{routine}; select 4"), &[routine, "select 4"]),
        ] {
            assert_eq!(shapes(Syntax::Mysql, sql), expected);
        }
    }

    #[test]
    fn each_mysql_statement_has_its_effect_or_is_refused() {
        let commits = |is_repeatable| Ok(Effect::Commits { is_repeatable });
        for (sql, expected) in [
            ("update t ignore index (i) set a = 1", Ok(Effect::Transactional)),
            ("create temporary table t (a int)", Ok(Effect::Session)),
            ("select 1 into @a", Ok(Effect::Session)),
            ("create table if not exists t (a int)", commits(true)),
            ("TRUNCATE t", commits(true)),
            ("create table t (a int)", commits(false)),
            ("rename table a to c, b to a, c to b", commits(false)),
            ("insert low_priority ignore into t values (1)", Err("leave out `ignore`")),
            ("set session sql_mode = ''", Err("leave out `set session sql_mode")),
            ("lock tables t write", Err("leave out `lock")),
            ("/*!50000 commit */", Err("/*! comment")),
            ("select ?", Err("by name")),
        ] {
            match (Statement::parse_in(Syntax::Mysql, sql), expected) {
                (Err(error), Err(words)) => assert!(error.message().contains(words), "{error}"),
                (parsed, expected) => assert_eq!(Ok(parsed.unwrap()[0].effect()), expected, "{sql}"),
            }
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
