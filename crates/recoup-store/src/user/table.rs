//! A user's table as a batch writes to it: its columns and unique keys, and set-at-a-time writes.

use std::{collections::HashSet, io::Write};

use recoup_core::{Decimal, Error, Result, Text, Value, unknown_name};

use super::{quote, sqlite_arg, statement::FLOAT_DIGITS, text_arg};
use crate::{
    Tx,
    driver::{Arg, Connection, Planner, Record, Rows, args, sqlite, translate},
};

/// PostgreSQL's table with the very name `$1`, or else the one that `$1` means as SQL, as in `books.ledger`.
const NAMED: &str = r#"coalesce(to_regclass(quote_ident($1)),
    case when $1 ~ '^("[^"]+"|[^\s".]+)(\.("[^"]+"|[^\s".]+))?$' then to_regclass($1) end)"#;

/// A table, seen through the columns that a batch writes. Rows hold one value for each, in order.
#[derive(Debug, Clone)]
pub struct Table {
    quoted: String,
    columns: Vec<TableColumn>,
    unique_keys: Vec<Vec<usize>>,
    takes_copy: bool,
    has_deferred_checks: bool,
}

#[derive(Debug, Clone)]
struct TableColumn {
    name: String,
    /// The place of its value in a row.
    field: usize,
    /// PostgreSQL's name of its type, without a length that a cast would cut to.
    cast: Option<String>,
    /// The decimal places that it keeps. The database would round away more.
    scale: Option<u32>,
    /// Whether it turns decimals into floats.
    floats: bool,
    /// Whether it keeps a 64-bit integer exact all the same.
    integers: bool,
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
        for column in &self.columns {
            let Some(exact) = column.number(row) else { continue };
            let (number, name) = (&row[column.field], &column.name);
            if column.scale.is_some_and(|scale| exact.scale() > scale) {
                return Err(Error::invalid(format!("{number} has more decimal places than the column `{name}` keeps")));
            }
            let integer = column.integers && exact.scale() == 0 && i64::try_from(exact.mantissa()).is_ok();
            if column.floats && !integer && exact.mantissa().unsigned_abs() >= 10u128.pow(FLOAT_DIGITS) {
                return Err(Error::invalid(format!("{number} has more digits than the column `{name}` keeps")));
            }
        }
        Ok(())
    }

    fn names(&self) -> String {
        self.columns.iter().map(|column| quote(&column.name)).collect::<Vec<_>>().join(", ")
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
    fn rows<'a>(&self, rows: &[&'a [Value]], columns: &[usize]) -> Rows<'a> {
        let names: String = columns.iter().map(|column| format!(", c{column}")).collect();
        let mut values = Vec::with_capacity(rows.len() * (columns.len() + 1));
        for (n, row) in rows.iter().enumerate() {
            values.push(Arg::from(n));
            values.extend(columns.iter().map(|column| self.columns[*column].arg(row)));
        }
        Rows { names: format!("n{names}").into(), width: columns.len() + 1, values }
    }

    /// How many of `rows` come before the first that repeats a `key`.
    fn distinct(&self, rows: &[&[Value]], key: &[usize]) -> usize {
        let text = |value: &Value| value.as_decimal().map_or_else(|| value.to_string(), |n| n.normalize().to_string());
        let mut seen = HashSet::<Vec<_>>::new();
        rows.iter().take_while(|row| seen.insert(key.iter().map(|at| text(self.value(row, *at))).collect())).count()
    }

    /// Rows in the text format of PostgreSQL's COPY.
    fn copy_data(&self, rows: &[&[Value]]) -> Vec<u8> {
        let mut data = Vec::with_capacity(rows.len() * self.columns.len() * 16);
        for row in rows {
            for column in &self.columns {
                match &row[column.field] {
                    Value::Null => data.extend(br"\N"),
                    value @ (Value::Int(_) | Value::Date(_)) => drop(write!(data, "{value}")),
                    _ => {
                        let Arg::Text(Some(text)) = column.arg(row) else { continue };
                        for byte in text.bytes() {
                            if matches!(byte, b'\\' | b'\t' | b'\n' | b'\r') {
                                data.push(b'\\');
                            }
                            data.push(match byte {
                                b'\t' => b't',
                                b'\n' => b'n',
                                b'\r' => b'r',
                                other => other,
                            });
                        }
                    }
                }
                data.push(b'\t');
            }
            data.pop();
            data.push(b'\n');
        }
        data
    }
}

impl TableColumn {
    /// The number, without trailing zeros, that a column which can lose digits would read from `row`.
    fn number(&self, row: &[Value]) -> Option<Decimal> {
        let number = match &row[self.field] {
            _ if self.scale.is_none() && !self.floats => None,
            Value::Text(text) if !text.contains('_') => text.trim().parse().ok(),
            value => value.as_decimal(),
        };
        number.map(|number| number.normalize())
    }

    fn arg<'a>(&self, row: &'a [Value]) -> Arg<'a> {
        match &row[self.field] {
            // Written as 5.00, an integer would be refused by PostgreSQL and pass through a float in SQLite.
            Value::Decimal(_) | Value::Text(_)
                if (self.scale == Some(0) || self.integers)
                    && let Some(number) = self.number(row) =>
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
        let (mut table, keys) = match self.connection {
            Connection::Sqlite(_) => self.sqlite_table(name).await?,
            Connection::Postgres(_) => self.postgres_table(name).await?,
        };
        if table.columns.is_empty() {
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
        let parts = keys.iter().map(|row| Ok((row.text(0)?, row.maybe_text(1)?))).collect::<Result<Vec<_>>>()?;
        let place = |name: &Option<String>| table.columns.iter().position(|column| Some(&column.name) == name.as_ref());
        let keys = parts.chunk_by(|a, b| a.0 == b.0);
        table.unique_keys = keys.filter_map(|key| key.iter().map(|(_, name)| place(name)).collect()).collect();
        Ok(table)
    }

    /// Inserts all rows, or fails on one of them. With `upsert`, a row replaces the one that has its key.
    pub async fn write_rows(&mut self, table: &Table, rows: &[&[Value]], upsert: Option<&[usize]>) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let (name, names, all) = (&table.quoted, table.names(), (0..table.columns.len()).collect::<Vec<_>>());
        let on_conflict = upsert.map_or_else(String::new, |key| {
            let quoted = |column: &usize| quote(table.column_name(*column));
            let key: Vec<_> = key.iter().map(quoted).collect();
            let set: Vec<_> = all.iter().map(quoted).map(|column| format!("{column} = excluded.{column}")).collect();
            format!(" on conflict ({}) do update set {}", key.join(", "), set.join(", "))
        });
        // The table's triggers and foreign keys run statements of their own.
        self.use_planner(Planner::Users).await?;
        match &mut self.connection {
            Connection::Sqlite(connection) => {
                let values = rows.iter().flat_map(|row| table.columns.iter().map(|column| column.arg(row))).collect();
                let rows = Rows { names: "".into(), width: all.len(), values };
                // `or abort` overrides a table that would ignore or replace a row unseen.
                let head = format!("insert or abort into {name} ({names}) values ");
                connection.in_pieces(&head, &sqlite::tuple(all.len()), &on_conflict, &rows).await?;
            }
            Connection::Postgres(connection) if table.takes_copy && upsert.is_none() => {
                let start = format!("copy {name} ({names}) from stdin");
                let mut copy = connection.inner.copy_in_raw(&start).await.map_err(translate)?;
                copy.send(table.copy_data(rows)).await.map_err(translate)?;
                copy.finish().await.map_err(translate)?;
            }
            Connection::Postgres(connection) => {
                let given: Vec<_> = all.iter().map(|column| table.given(*column)).collect();
                let sql = format!("insert into {name} ({names}) select {} from v{on_conflict}", given.join(", "));
                let mut left = rows;
                while !left.is_empty() {
                    // One statement may not change a row twice.
                    let (piece, rest) = left.split_at(upsert.map_or(left.len(), |key| table.distinct(left, key)));
                    connection.with_arrays(&table.rows(piece, &all), &sql).await?;
                    left = rest;
                }
            }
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
        let stored = |column: usize| format!("t.{}", quote(table.column_name(column)));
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
        let sql = format!("select v.n, cast(case when false then 0{cases} end as bigint) from v {stored}");
        let needed: Vec<_> = (0..table.columns.len()).filter(|at| key.contains(at) || compare.contains(at)).collect();
        let found = self.with_rows(&table.rows(rows, &needed), &sql).await?;
        found.iter().map(|row| Ok((row.int(0)?, row.maybe_int(1)?.map(|column| column as usize)))).collect()
    }

    /// The table with all its columns, and a row of index and column name for each part of each unique key.
    async fn sqlite_table(&mut self, name: &str) -> Result<(Table, Vec<Record>)> {
        let read = |row: &Record| {
            // https://sqlite.org/datatype3.html#determination_of_column_affinity
            let declared = row.text(1)?;
            let scale = declared.contains("INT").then_some(0);
            let keeps_text = declared.is_empty()
                || ["CHAR", "CLOB", "TEXT", "BLOB", "ANY"].iter().any(|word| declared.contains(word));
            let integers = !keeps_text && !["REAL", "FLOA", "DOUB"].iter().any(|word| declared.contains(word));
            Ok(TableColumn { name: row.text(0)?, field: 0, cast: None, scale, floats: !keeps_text, integers })
        };
        let columns = self.query("select name, upper(type) from pragma_table_info($1)", &args![name]).await?;
        let columns = columns.iter().map(read).collect::<Result<_>>()?;
        let keys = "select '', name from pragma_table_info($1) where pk > 0 union all
            select list.name, part.name from pragma_index_list($1) list, pragma_index_info(list.name) part
            where list.\"unique\" and not list.partial and list.origin <> 'pk'";
        let table = Table {
            quoted: quote(name),
            columns,
            unique_keys: Vec::new(),
            takes_copy: false,
            has_deferred_checks: false,
        };
        Ok((table, self.query(keys, &args![name]).await?))
    }

    async fn postgres_table(&mut self, name: &str) -> Result<(Table, Vec<Record>)> {
        let sql = format!("select attname::text, format_type(atttypid, -1),
                case when atttypid in (20, 21, 23) then 0 when atttypid = 1700 and atttypmod >= 4 then (atttypmod - 4) & 65535 end::bigint,
                (atttypid in (700, 701))::int::bigint, c.oid::regclass::text,
                (relkind in ('r', 'p') and not relrowsecurity and not relhasrules)::int::bigint,
                (select count(*) from pg_constraint where conrelid = c.oid and condeferred)
            from pg_class c join pg_attribute on attrelid = c.oid
            where c.oid = {NAMED} and attnum > 0 and not attisdropped");
        let rows = self.query(&sql, &args![name]).await?;
        let mut table = Table {
            quoted: String::new(),
            columns: Vec::new(),
            unique_keys: Vec::new(),
            takes_copy: false,
            has_deferred_checks: false,
        };
        for row in &rows {
            let scale = row.maybe_int(2)?.map(|scale| scale as u32);
            table.columns.push(TableColumn {
                name: row.text(0)?,
                field: 0,
                cast: Some(row.text(1)?),
                scale,
                floats: row.flag(3)?,
                integers: false,
            });
            (table.quoted, table.takes_copy, table.has_deferred_checks) = (row.text(4)?, row.flag(5)?, row.flag(6)?);
        }
        let keys = format!(
            "select indexrelid::text, attname::text
            from pg_index cross join unnest(indkey::int2[]) with ordinality part(number, place)
                left join pg_attribute on attrelid = indrelid and attnum = number
            where indrelid = {NAMED}
                and indisunique and indpred is null and place <= indnkeyatts
            order by indisprimary desc, indexrelid, place"
        );
        Ok((table, self.query(&keys, &args![name]).await?))
    }
}
