//! Users' SQL, and the values of its `:name` parameters.

use std::ops::Range;

use indexmap::IndexMap;
use recoup_store::{Effect, Statement, Syntax, Tx};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Names, Under};
use crate::{Error, Map, Result, Row, Scope, Template, Text, Value, unknown_name};

/// Parameters that every statement has, and where in the run's variables each is.
const BUILT_IN: [(&str, &[&str]); 5] = [
    ("date", &["date"]),
    ("logical_time", &["logical_time"]),
    ("run_id", &["run", "id"]),
    ("interval_start", &["interval", "start"]),
    ("interval_end", &["interval", "end"]),
];

/// Statements that run in order. They are never templated: values are bound to `:name` parameters.
///
/// A name is looked for in `bind`, then in the row, then among the built-in names, then among the params.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sql {
    statements: Readings,
    /// Further parameters.
    pub bind: IndexMap<Text, Template>,
    /// The database to run on. By default the store.
    pub database: Option<String>,
}

/// What one run of a statement sees.
#[derive(Clone, Copy)]
pub(crate) struct Values<'a> {
    pub vars: &'a Map,
    pub more: Option<&'a Map>,
    pub row: Option<Row<'a>>,
}

impl Sql {
    /// Reads one or more statements.
    ///
    /// # Errors
    /// If a quote is not closed, there is no statement, or one would end Recoup's transaction.
    pub fn parse(sql: &str) -> Result<Self> {
        Self::default().then(sql)
    }

    /// Adds statements.
    ///
    /// # Errors
    /// As [`Sql::parse`].
    pub fn then(mut self, sql: &str) -> Result<Self> {
        self.statements = self.statements.then(sql)?;
        Ok(self)
    }

    /// Runs on another database than the store.
    #[must_use]
    pub fn on(mut self, database: &str) -> Self {
        self.database = Some(database.to_owned());
        self
    }

    pub(crate) fn statements(&self, syntax: Syntax) -> Result<&[Statement]> {
        let Readings { standard, mysql } = &self.statements;
        if syntax == Syntax::Mysql { mysql } else { standard }.as_deref().map_err(Error::clone)
    }

    /// Refuses a statement that could not be part of a batch's chunk.
    pub(crate) fn check_transactional(&self, names: &Names<'_>) -> Result<()> {
        if self.statements(names.syntax(self.database.as_deref()))?.iter().any(commits) {
            return Err(Error::usage("on MySQL, DDL commits by itself; move it to an `sql` task").under("sql"));
        }
        Ok(())
    }

    /// Checks each name. Errors are under `sql`, `bind` or `database`.
    pub(crate) fn check(&self, names: &Names<'_>) -> Result<()> {
        let statements = self.statements(names.syntax(self.database.as_deref())).under("sql")?;
        if statements.is_empty() {
            return Err(Error::usage("there is no SQL statement here").under("sql"));
        }
        names.database(self.database.as_deref())?;
        if statements.iter().any(commits) && statements.iter().any(|statement| statement.effect() == Effect::Session) {
            return Err(Error::usage(
                "on MySQL, DDL commits by itself, and variables and temporary tables do not outlast a commit; \
                 move the DDL to a task of its own",
            )
            .under("sql"));
        }
        for (name, template) in &self.bind {
            names.template(template).under(name).under("bind")?;
        }
        let Some(columns) = names.known_columns() else { return Ok(()) };
        let own = self.bind.keys().chain(columns).chain(names.params()).map(Text::as_str);
        let known: Vec<&str> = own.chain(BUILT_IN.map(|(name, _)| name)).collect();
        match statements.iter().flat_map(Statement::parameters).find(|name| !known.contains(&name.as_str())) {
            Some(name) => Err(Error::usage(unknown_name("parameter", name, known)).under("sql")),
            None => Ok(()),
        }
    }

    /// The value of each of a statement's parameters.
    pub(crate) fn arguments(&self, statement: &Statement, values: Values<'_>) -> Result<Vec<Value>> {
        let find = |name: &String| {
            if let Some(template) = self.bind.get(name.as_str()) {
                return template.render(values.scope());
            }
            let at = |path: &[&str]| path[1..].iter().try_fold(values.vars.get(path[0])?, |value, key| value.get(key));
            let built_in = || at(BUILT_IN.iter().find(|(known, _)| known == name)?.1);
            let found = values.row.and_then(|row| row.get(name)).or_else(built_in).or_else(|| at(&["params", name]));
            found.cloned().ok_or_else(|| {
                let columns = values.row.map_or(&[][..], |row| row.columns).iter().map(Text::as_str);
                Error::failed(unknown_name("SQL parameter", name, columns.chain(BUILT_IN.map(|(name, _)| name))))
            })
        };
        statement.parameters().iter().map(find).collect()
    }

    /// Runs all statements for each of `rows` in turn.
    pub(crate) async fn run(&self, tx: &mut Tx, rows: &[Values<'_>]) -> Result<()> {
        self.run_part(tx, rows, 0..usize::MAX).await
    }

    /// The same for the statements at these places.
    pub(crate) async fn run_part(&self, tx: &mut Tx, rows: &[Values<'_>], part: Range<usize>) -> Result<()> {
        let statements = self.statements(tx.syntax())?;
        // One statement can take all rows at once. Several may depend on each other's effects.
        let together = if statements.len() == 1 { rows.len().max(1) } else { 1 };
        for rows in rows.chunks(together) {
            for (at, statement) in statements.iter().enumerate().take(part.end).skip(part.start) {
                let arguments = rows.iter().map(|row| self.arguments(statement, *row)).collect::<Result<Vec<_>>>()?;
                tx.run_statement(statement, &arguments).await.map_err(|error| match statements.len() {
                    1 => error,
                    _ => error.context(format!("statement {}", at + 1)),
                })?;
            }
        }
        Ok(())
    }
}

/// Whether a statement commits by itself.
pub(crate) fn commits(statement: &Statement) -> bool {
    matches!(statement.effect(), Effect::Commits { .. })
}

impl<'a> Values<'a> {
    pub(crate) fn new(vars: &'a Map) -> Self {
        Self { vars, more: None, row: None }
    }

    pub(crate) fn of_row(vars: &'a Map, row: Row<'a>) -> Self {
        Self { vars, more: None, row: Some(row) }
    }

    pub(crate) fn scope(self) -> Scope<'a> {
        let scope = Scope::new(self.vars);
        let scope = self.more.map_or(scope, |more| scope.with(more));
        self.row.map_or(scope, |row| scope.with_row(row))
    }
}

/// The statements as each [`Syntax`] reads them, since their database is not known yet when they are parsed.
#[derive(Debug, Clone)]
struct Readings {
    standard: Result<Vec<Statement>>,
    mysql: Result<Vec<Statement>>,
}

impl Default for Readings {
    fn default() -> Self {
        Self { standard: Ok(Vec::new()), mysql: Ok(Vec::new()) }
    }
}

impl Readings {
    fn then(self, sql: &str) -> Result<Self> {
        let add = |so_far: Result<_>, syntax| Ok([so_far?, Statement::parse_in(syntax, sql)?].concat());
        match (add(self.standard, Syntax::Standard), add(self.mysql, Syntax::Mysql)) {
            (Err(error), Err(_)) => Err(error),
            (standard, mysql) => Ok(Self { standard, mysql }),
        }
    }
}

impl Serialize for Readings {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(self.standard.as_ref().or(self.mysql.as_ref()).into_iter().flatten().map(Statement::source))
    }
}

impl<'de> Deserialize<'de> for Readings {
    fn deserialize<D: Deserializer<'de>>(stored: D) -> Result<Self, D::Error> {
        let sources = Vec::<String>::deserialize(stored)?;
        sources.iter().try_fold(Self::default(), |readings, sql| readings.then(sql)).map_err(de::Error::custom)
    }
}
