//! Users' SQL, and the values of its `:name` parameters.

use indexmap::IndexMap;
use recoup_store::{Statement, Tx};
use serde::{Deserialize, Serialize};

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
    #[serde(with = "sources")]
    statements: Vec<Statement>,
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
        self.statements.extend(Statement::parse(sql)?);
        Ok(self)
    }

    /// Runs on another database than the store.
    #[must_use]
    pub fn on(mut self, database: &str) -> Self {
        self.database = Some(database.to_owned());
        self
    }

    pub(crate) fn statements(&self) -> &[Statement] {
        &self.statements
    }

    /// Checks each name. Errors are under `sql`, `bind` or `database`.
    pub(crate) fn check(&self, names: &Names<'_>) -> Result<()> {
        if self.statements.is_empty() {
            return Err(Error::usage("there is no SQL statement here").under("sql"));
        }
        names.database(self.database.as_deref())?;
        for (name, template) in &self.bind {
            names.template(template).under(name).under("bind")?;
        }
        let Some(columns) = names.known_columns() else { return Ok(()) };
        let own = self.bind.keys().chain(columns).chain(names.params()).map(Text::as_str);
        let known: Vec<&str> = own.chain(BUILT_IN.map(|(name, _)| name)).collect();
        match self.statements.iter().flat_map(Statement::parameters).find(|name| !known.contains(&name.as_str())) {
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
        // One statement can take all rows at once. Several may depend on each other's effects.
        let together = if self.statements.len() == 1 { rows.len().max(1) } else { 1 };
        for rows in rows.chunks(together) {
            for (at, statement) in self.statements.iter().enumerate() {
                let arguments = rows.iter().map(|row| self.arguments(statement, *row)).collect::<Result<Vec<_>>>()?;
                tx.run_statement(statement, &arguments).await.map_err(|error| match self.statements.len() {
                    1 => error,
                    _ => error.context(format!("statement {}", at + 1)),
                })?;
            }
        }
        Ok(())
    }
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

mod sources {
    use recoup_store::Statement;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub(super) fn serialize<S: Serializer>(statements: &[Statement], out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(statements.iter().map(Statement::source))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(stored: D) -> Result<Vec<Statement>, D::Error> {
        let parsed: Result<Vec<_>, _> =
            Vec::<String>::deserialize(stored)?.iter().map(|sql| Statement::parse(sql)).collect();
        Ok(parsed.map_err(D::Error::custom)?.concat())
    }
}
