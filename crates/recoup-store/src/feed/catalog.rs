//! What a database says of an outbox table: its columns and indexes.

use recoup_core::{Error, Result};

use crate::{
    Syntax, Tx,
    driver::{Connection, Record, args},
};

/// Which database, where their SQL differs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Vendor {
    Sqlite,
    Postgres,
    Mysql,
}

#[derive(Debug, Clone)]
pub(super) struct Column {
    pub name: String,
    /// Its type as declared, such as `varchar(20)`.
    pub declared: String,
    pub is_nullable: bool,
    /// On PostgreSQL its type with no length, and on MySQL what it does by itself.
    pub extra: String,
    vendor: Vendor,
}

/// An index over all rows.
pub(super) struct Index {
    /// Empty for SQLite's primary key.
    pub name: String,
    pub columns: Vec<String>,
}

impl Vendor {
    pub(super) fn of(tx: &Tx) -> Self {
        match tx.connection {
            Connection::Sqlite(_) => Self::Sqlite,
            Connection::Postgres(_) => Self::Postgres,
            Connection::Mysql(_) => Self::Mysql,
        }
    }

    pub(super) fn quote(self, name: &str) -> String {
        if self == Self::Mysql { Syntax::Mysql } else { Syntax::Standard }.quote(name)
    }

    /// A table's schema, if it names one, and its own name.
    pub(super) fn split(self, table: &str) -> (Option<&str>, &str) {
        table
            .split_once('.')
            .filter(|_| self != Self::Sqlite)
            .map_or((None, table), |(schema, name)| (Some(schema), name))
    }

    pub(super) fn quote_table(self, table: &str) -> String {
        let (schema, name) = self.split(table);
        schema.into_iter().chain([name]).map(|part| self.quote(part)).collect::<Vec<_>>().join(".")
    }
}

impl Column {
    /// Its name in a statement whose table is `t`.
    pub(super) fn sql(&self) -> String {
        format!("t.{}", self.quoted())
    }

    pub(super) fn quoted(&self) -> String {
        self.vendor.quote(&self.name)
    }

    /// Whether the first word of its type is one of these.
    pub(super) fn is(&self, types: &[&str]) -> bool {
        let word = self.declared.split(['(', ' ']).next().unwrap_or_default();
        types.iter().any(|name| name.eq_ignore_ascii_case(word))
    }

    pub(super) fn is_integer(&self) -> bool {
        self.is(&["int", "integer", "bigint", "smallint", "mediumint", "tinyint", "int8"])
    }

    /// Whether it holds no more than yes and no.
    pub(super) fn is_flag(&self) -> bool {
        self.is(&["boolean", "bool"]) || (self.vendor == Vendor::Mysql && self.declared == "bit(1)")
    }

    /// A status as [`Column::as_text`] gives it. Only PostgreSQL has booleans, and the others use 1 and 0.
    pub(super) fn spell<'a>(&self, status: &'a str) -> &'a str {
        match (status, self.vendor == Vendor::Postgres && self.is_flag()) {
            _ if !self.is_flag() && !self.is_integer() => status,
            ("true" | "1", true) => "true",
            ("false" | "0", true) => "false",
            ("true", false) => "1",
            ("false", false) => "0",
            _ => status,
        }
    }

    /// A status from the mapping, which has no backslash. Unlike a parameter, it takes this column's type by itself.
    pub(super) fn literal(&self, status: &str) -> String {
        match self.spell(status) {
            // To a `bit`, text would be its bytes.
            digit @ ("0" | "1") if self.is_flag() => digit.to_owned(),
            status => quoted_text(status),
        }
    }

    fn is_binary(&self) -> bool {
        self.is(&["bytea", "binary", "varbinary", "blob", "tinyblob", "mediumblob", "longblob"])
    }

    /// The most characters that it holds, if its type says.
    pub(super) fn longest(&self) -> Option<usize> {
        let is_limited = self.vendor != Vendor::Sqlite && self.is(&["char", "varchar", "character"]);
        self.declared.split(['(', ')']).nth(1).filter(|_| is_limited)?.parse().ok()
    }

    /// `value`, which has this column's type, as text that [`Column::parameter`] turns back. Bytes become hex.
    pub(super) fn as_text(&self, value: &str) -> String {
        match self.vendor {
            Vendor::Postgres if self.is_binary() => format!("encode({value}, 'hex')"),
            _ if self.is_binary() => format!("case when {value} is not null then lower(hex({value})) end"),
            Vendor::Mysql if self.is_flag() => format!("cast({value} + 0 as char)"),
            Vendor::Mysql => format!("cast({value} as char)"),
            Vendor::Postgres | Vendor::Sqlite => format!("cast({value} as text)"),
        }
    }

    /// Its bytes as they were written, or else its text in UTF-8.
    pub(super) fn as_bytes(&self) -> String {
        match self.vendor {
            Vendor::Sqlite => format!("cast({} as blob)", self.sql()),
            _ if self.is_binary() => self.sql(),
            _ => self.as_text(&self.sql()),
        }
    }

    /// The text in parameter `number` as a value of this column's type, so that its index can be used.
    pub(super) fn parameter(&self, number: usize) -> String {
        match self.vendor {
            Vendor::Postgres if self.is_binary() => format!("decode(${number}, 'hex')"),
            Vendor::Postgres => format!("cast(${number} as {})", self.extra),
            _ if self.is_binary() => format!("unhex(${number})"),
            Vendor::Mysql if self.declared.contains(" unsigned") => format!("cast(${number} as unsigned)"),
            Vendor::Mysql if self.is_integer() => format!("cast(${number} as signed)"),
            Vendor::Mysql if self.is(&["decimal"]) => format!("cast(${number} as {})", self.declared),
            Vendor::Mysql | Vendor::Sqlite => format!("${number}"),
        }
    }
}

impl Tx {
    /// On PostgreSQL, a table in a schema that the role may not use cannot even be looked up.
    pub(crate) async fn check_schema_usage(&mut self, table: &str) -> Result<()> {
        let Some(schema) = Vendor::Postgres.split(table).0.filter(|_| Vendor::of(self) == Vendor::Postgres) else {
            return Ok(());
        };
        let sql = "select format('a right is missing; run: grant usage on schema %I to %I', nspname, current_user)
            from pg_namespace where nspname = $1 and not has_schema_privilege(oid, 'usage')";
        self.query_first(sql, &args![schema]).await?.map_or(Ok(()), |trouble| Err(Error::usage(trouble.text(0)?)))
    }

    /// None if there is no such table.
    pub(super) async fn outbox_columns(&mut self, table: &str) -> Result<Vec<Column>> {
        let vendor = Vendor::of(self);
        let sql = match vendor {
            Vendor::Sqlite => r#"select name, type, not ("notnull" or pk), '' from pragma_table_xinfo($1)"#,
            Vendor::Postgres => {
                "select attname::text, format_type(atttypid, atttypmod), (not attnotnull)::int::bigint, format_type(atttypid, -1)
                from pg_attribute where attrelid = to_regclass($1) and attnum > 0 and not attisdropped order by attnum"
            }
            Vendor::Mysql => {
                "select column_name, column_type, cast(is_nullable = 'YES' as signed), coalesce(extra, '') from information_schema.columns
                where table_schema = coalesce($2, database()) and table_name = $1 order by ordinal_position"
            }
        };
        let read = |it: &Record| {
            Ok(Column {
                name: it.text(0)?,
                declared: it.text(1)?,
                is_nullable: it.flag(2)?,
                extra: it.text(3)?,
                vendor,
            })
        };
        self.about_table(sql, table).await?.iter().map(read).collect()
    }

    pub(super) async fn outbox_indexes(&mut self, table: &str) -> Result<Vec<Index>> {
        let sql = match Vendor::of(self) {
            Vendor::Sqlite => {
                "select '', name, pk from pragma_table_info($1) where pk > 0 union all
                select l.name, c.name, c.seqno from pragma_index_list($1) l, pragma_index_info(l.name) c
                where not l.partial order by 1, 3"
            }
            Vendor::Postgres => {
                "select indexrelid::text, (select attname::text from pg_attribute where attrelid = indrelid and attnum = k.n)
                from pg_index, unnest(indkey::int2[]) with ordinality k(n, place)
                where indrelid = to_regclass($1) and indisvalid and indpred is null order by 1, place"
            }
            Vendor::Mysql => {
                "select index_name, column_name from information_schema.statistics
                where table_schema = coalesce($2, database()) and table_name = $1 order by index_name, seq_in_index"
            }
        };
        let mut indexes: Vec<Index> = Vec::new();
        for record in self.about_table(sql, table).await? {
            let (name, column) = (record.text(0)?, record.maybe_text(1)?.unwrap_or_default());
            match indexes.last_mut().filter(|index| index.name == name) {
                Some(index) => index.columns.push(column),
                None => indexes.push(Index { name, columns: vec![column] }),
            }
        }
        Ok(indexes)
    }

    /// Runs a query on the catalog. `$1` is the table as that catalog names it, and on MySQL `$2` is its schema.
    pub(super) async fn about_table(&mut self, sql: &str, table: &str) -> Result<Vec<Record>> {
        let vendor = Vendor::of(self);
        let (schema, name) = vendor.split(table);
        match vendor {
            Vendor::Sqlite => self.query(sql, &args![name]).await,
            Vendor::Postgres => self.query(sql, &args![vendor.quote_table(table)]).await,
            Vendor::Mysql => self.query(sql, &args![name, schema]).await,
        }
    }
}

pub(super) fn quoted_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
