//! A user's table as a batch writes to it: its columns and unique keys, and set-at-a-time writes.

mod catalog;
mod copy;
mod mysql;

use std::collections::HashSet;

use recoup_core::{Decimal, Error, Result, Text, Value, unknown_name};

use super::{Syntax, sqlite_arg, target::Cell, text_arg};
use crate::{
    Tx,
    driver::{Arg, Connection, Planner, Rows},
};

/// A table, seen through the columns that a batch writes. Rows hold one value for each, in order.
#[derive(Debug, Clone, Default)]
pub struct Table {
    quoted: String,
    columns: Vec<TableColumn>,
    unique_keys: Vec<Vec<usize>>,
    /// On MySQL, where they are looked up with the table.
    key_parts: catalog::KeyParts,
    takes_copy: bool,
    /// SQLite's conflict clause.
    on_failure: &'static str,
    has_deferred_checks: bool,
    /// Whether a trigger could leave a row out without an error.
    may_drop_rows: bool,
}

#[derive(Debug, Clone, Default)]
struct TableColumn {
    name: String,
    /// The place of its value in a row.
    field: usize,
    /// PostgreSQL's name of its type, without a length that a cast would cut to.
    cast: Option<String>,
    /// The decimal places that it keeps. The database would round away more.
    scale: Option<u32>,
    /// The digits that it keeps, if it turns decimals into floats.
    digits: Option<u32>,
    /// Whether it keeps a 64-bit integer exact all the same.
    integers: bool,
    /// Whether text that is no number belongs in it, or is the database's to refuse.
    takes_any_text: bool,
    mysql: Option<mysql::Type>,
}

impl Table {
    /// The unique keys whose columns are all written, as places among the written columns.
    pub fn unique_keys(&self) -> &[Vec<usize>] {
        &self.unique_keys
    }

    /// The name of a written column.
    pub fn column_name(&self, column: usize) -> &str {
        &self.columns[column].name
    }

    /// A row's value for a written column.
    pub fn value<'a>(&self, row: &'a [Value], column: usize) -> &'a Value {
        &row[self.columns[column].field]
    }

    /// Checks that the table would keep every digit of a row.
    ///
    /// # Errors
    /// Of kind `Invalid`, naming the column.
    pub fn check(&self, row: &[Value]) -> Result<()> {
        self.columns.iter().try_for_each(|column| column.check(&row[column.field]))
    }

    /// The same for one value, if the table has that column.
    pub(super) fn check_cell(&self, cell: &Cell, value: &Value) -> Result<()> {
        let column = match cell {
            Cell::Nth(at) => self.columns.get(*at),
            Cell::Named(name) => self.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name)),
        };
        column
            .map_or(Ok(()), |column| column.refuse(value, column.mysql_parameter_fault(value)).and(column.check(value)))
    }

    fn names(&self, syntax: Syntax) -> String {
        self.columns.iter().map(|column| syntax.quote(&column.name)).collect::<Vec<_>>().join(", ")
    }

    /// The value of a written column in the table `v` that [`Table::rows`] gives.
    fn given(&self, column: usize) -> String {
        match &self.columns[column].cast {
            Some(cast) => format!("v.c{column}::{cast}"),
            // The plus sign lets SQLite convert the value as the table's column would.
            None => format!("+v.c{column}"),
        }
    }

    /// `rows` as `n`, the place in `rows`, and `c0`, `c1`, … for the given columns.
    fn rows<'a>(
        &self,
        rows: &[&'a [Value]],
        columns: &[usize],
        arg: impl Fn(&TableColumn, &'a [Value]) -> Result<Arg<'a>>,
    ) -> Result<Rows<'a>> {
        let names: String = columns.iter().map(|column| format!(", c{column}")).collect();
        let mut values = Vec::with_capacity(rows.len() * (columns.len() + 1));
        for (n, row) in rows.iter().enumerate() {
            values.push(Arg::from(n));
            for column in columns {
                values.push(arg(&self.columns[*column], row)?);
            }
        }
        Ok(Rows { names: format!("n{names}").into(), width: columns.len() + 1, values })
    }

    /// The columns that are in either list.
    fn needed(&self, key: &[usize], compare: &[usize]) -> Vec<usize> {
        (0..self.columns.len()).filter(|at| key.contains(at) || compare.contains(at)).collect()
    }

    /// How many of `rows` come before the first that repeats a `key`.
    fn distinct(&self, rows: &[&[Value]], key: &[usize]) -> usize {
        let text = |value: &Value| value.as_decimal().map_or_else(|| value.to_string(), |n| n.normalize().to_string());
        let mut seen = HashSet::<Vec<_>>::new();
        rows.iter().take_while(|row| seen.insert(key.iter().map(|at| text(self.value(row, *at))).collect())).count()
    }
}

impl TableColumn {
    /// The number, without trailing zeros, that a column which can lose digits would read from `value`.
    fn number(&self, value: &Value) -> Option<Decimal> {
        let number = match value {
            _ if self.scale.is_none() && self.digits.is_none() => None,
            Value::Text(text) if !text.contains('_') => Value::from_number(text.trim())?.as_decimal(),
            value => value.as_decimal(),
        };
        number.map(|number| number.normalize())
    }

    fn refuse(&self, value: &Value, fault: Option<&str>) -> Result<()> {
        fault.map_or(Ok(()), |fault| Err(Error::invalid(format!("`{value}` {fault} for the column `{}`", self.name))))
    }

    fn check(&self, value: &Value) -> Result<()> {
        self.refuse(value, self.mysql_fault(value))?;
        let name = &self.name;
        let fault = match (self.number(value), value) {
            _ if matches!(value, Value::Int(_)) && (self.integers || self.digits.is_none()) => return Ok(()),
            // SQLite would store it as it is, and later sum it as whatever number it starts with.
            (None, Value::Text(_)) if !self.takes_any_text && self.digits.is_some() => {
                format!("is no number, and the column `{name}` takes numbers; give the field a `type`")
            }
            (None, _) => return Ok(()),
            (Some(exact), Value::Text(text))
                if self.takes_any_text && self.cast.is_none() && exact.to_string() != *text =>
            {
                format!("would be stored as the number {exact}; declare the column `{name}` as text")
            }
            (Some(exact), _) if self.scale.is_some_and(|scale| exact.scale() > scale) => {
                format!("has more decimal places than the column `{name}` keeps")
            }
            (Some(exact), _) if self.integers && exact.scale() == 0 && i64::try_from(exact.mantissa()).is_ok() => {
                return Ok(());
            }
            (Some(exact), _)
                if self.digits.is_some_and(|digits| exact.mantissa().unsigned_abs() >= 10u128.pow(digits)) =>
            {
                format!("has more digits than the column `{name}` keeps")
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(format!("`{value}` {fault}")))
    }

    fn arg<'a>(&self, row: &'a [Value]) -> Arg<'a> {
        match &row[self.field] {
            // Written as 5.00, an integer would be refused by PostgreSQL and pass through a float in SQLite.
            Value::Decimal(_) | Value::Text(_)
                if (self.scale == Some(0) || self.integers)
                    && let Some(number) = self.number(&row[self.field]) =>
            {
                number.to_string().into()
            }
            value if self.cast.is_some() => text_arg(value),
            value => sqlite_arg(value),
        }
    }
}

impl Tx {
    /// Looks a table up. `written` names each column to write, with the place of its value in a row.
    ///
    /// # Errors
    /// If there is no such table or column.
    pub async fn table(&mut self, name: &str, written: &[(Text, usize)]) -> Result<Table> {
        let mut table = self.whole_table(name).await?;
        if table.columns.is_empty() {
            if let Connection::Mysql(connection) = &mut self.connection {
                table.check_hidden(connection).await?;
            }
            return Err(Error::failed(format!(
                "there is no table `{name}`; create it first, in an `sql` task for instance"
            )));
        }
        let all = std::mem::take(&mut table.columns);
        for (wanted, field) in written {
            let exact = all.iter().find(|column| column.name == *wanted);
            let Some(column) = exact.or_else(|| all.iter().find(|column| column.name.eq_ignore_ascii_case(wanted)))
            else {
                let unknown = unknown_name("column", wanted, all.iter().map(|column| &column.name));
                return Err(Error::failed(format!(
                    "table `{name}`: {unknown} (`write.columns` lists the ones to write)"
                )));
            };
            table.columns.push(TableColumn { field: *field, ..column.clone() });
        }
        let parts = self.key_parts(&table, name).await?;
        let place = |name: &Option<String>| table.columns.iter().position(|column| Some(&column.name) == name.as_ref());
        let keys = parts.chunk_by(|a, b| a.0 == b.0);
        table.unique_keys = keys.filter_map(|key| key.iter().map(|(_, name)| place(name)).collect()).collect();
        Ok(table)
    }

    /// Inserts all rows, or fails on one of them and must be rolled back. With `upsert`, a row replaces the one that has its key.
    pub async fn write_rows(&mut self, table: &Table, rows: &[&[Value]], upsert: Option<&[usize]>) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let (name, names, all) =
            (&table.quoted, table.names(Syntax::Standard), (0..table.columns.len()).collect::<Vec<_>>());
        let on_conflict = upsert.map_or_else(String::new, |key| {
            let quoted = |column: &usize| Syntax::Standard.quote(table.column_name(*column));
            let key: Vec<_> = key.iter().map(quoted).collect();
            let set: Vec<_> = all.iter().map(quoted).map(|column| format!("{column} = excluded.{column}")).collect();
            format!(" on conflict ({}) do update set {}", key.join(", "), set.join(", "))
        });
        let (tail, mut stored) = (on_conflict + if table.may_drop_rows { " returning 1" } else { "" }, 0);
        // The table's triggers and foreign keys run statements of their own.
        self.use_planner(Planner::Users).await?;
        match &mut self.connection {
            Connection::Mysql(connection) => return table.write_to_mysql(connection, rows, upsert).await,
            Connection::Sqlite(connection) => {
                let head = format!("insert {} into {name} ({names}) values ", table.on_failure);
                let width = all.len();
                let values = (0..rows.len() * width).map(|at| table.columns[at % width].arg(rows[at / width]));
                stored = connection.in_pieces((&head, &tail), (rows.len(), width), values).await?.len();
            }
            Connection::Postgres(connection) if table.takes_copy && upsert.is_none() => {
                stored = table.copy(connection, rows).await? as usize;
            }
            Connection::Postgres(connection) => {
                let given: Vec<_> = all.iter().map(|column| table.given(*column)).collect();
                let sql = format!("insert into {name} ({names}) select {} from v{tail}", given.join(", "));
                let mut left = rows;
                while !left.is_empty() {
                    // One statement may not change a row twice.
                    let (piece, rest) = left.split_at(upsert.map_or(left.len(), |key| table.distinct(left, key)));
                    stored += connection
                        .with_arrays(&table.rows(piece, &all, |column, row| Ok(column.arg(row)))?, &sql)
                        .await?
                        .len();
                    left = rest;
                }
            }
        }
        if table.may_drop_rows && stored < rows.len() {
            return Err(Error::failed(format!(
                "a trigger on {name} dropped {} of {} rows, so the books would not balance; leave those rows out with \
                 `where`, or write with `sql`",
                rows.len() - stored,
                rows.len()
            )));
        }
        if table.has_deferred_checks { self.check_deferred().await } else { Ok(()) }
    }

    /// Finds the rows whose `key` the table has. Gives each one's place in `rows`, and the first column of `compare`
    /// in which the stored row differs.
    pub async fn existing_rows(
        &mut self,
        table: &Table,
        rows: &[&[Value]],
        key: &[usize],
        compare: &[usize],
    ) -> Result<Vec<(usize, Option<usize>)>> {
        let (rows, sql) = match &self.connection {
            Connection::Mysql(connection) => table.mysql_lookup(&connection.server.zone, rows, (key, compare))?,
            _ => (
                table.rows(rows, &table.needed(key, compare), |column, row| Ok(column.arg(row)))?,
                self.lookup(table, key, compare),
            ),
        };
        let found = self.with_rows(&rows, &sql).await?;
        found.iter().map(|row| Ok((row.int(0)?, row.maybe_int(1)?.map(|column| column as usize)))).collect()
    }

    fn lookup(&self, table: &Table, key: &[usize], compare: &[usize]) -> String {
        let stored = |column: usize| format!("t.{}", Syntax::Standard.quote(table.column_name(column)));
        let same_as = self.dialect().same_as;
        let differs = |column: &usize| match table.columns[*column].cast.as_deref() {
            // `json` has no equality.
            Some("json") => format!(
                " when not ({}::jsonb {same_as} {}::jsonb) then {column}",
                stored(*column),
                table.given(*column)
            ),
            _ => format!(" when not ({} {same_as} {}) then {column}", stored(*column), table.given(*column)),
        };
        let cases: String = compare.iter().map(differs).collect();
        let equal: Vec<_> =
            key.iter().map(|column| format!("{} = {}", stored(*column), table.given(*column))).collect();
        let stored = (self.dialect().lookup)(&table.quoted, "t", &equal.join(" and "));
        format!("select v.n, cast(case when false then 0{cases} end as bigint) from v {stored}")
    }
}
