//! What each database says of a table.

use recoup_core::Result;

use super::{Table, TableColumn};
use crate::{
    Syntax, Tx,
    driver::{Connection, Record, args},
    user::statement::FLOAT_DIGITS,
};

/// PostgreSQL's table with the very name `$1`, or else the one that `$1` means as SQL, as in `books.ledger`.
const NAMED: &str = r#"coalesce(to_regclass(quote_ident($1)),
    case when $1 ~ '^("[^"]+"|[^\s".]+)(\.("[^"]+"|[^\s".]+))?$' then to_regclass($1) end)"#;

/// The index and column name of each part of each unique key. An expression has no name.
pub(super) type KeyParts = Vec<(String, Option<String>)>;

pub(super) fn key_parts(rows: &[Record]) -> Result<KeyParts> {
    rows.iter().map(|row| Ok((row.text(0)?, row.maybe_text(1)?))).collect()
}

impl Tx {
    /// The table with all its columns, of which there are none if there is no such table.
    pub(in crate::user) async fn whole_table(&mut self, name: &str) -> Result<Table> {
        match self.connection {
            Connection::Sqlite(_) => self.sqlite_table(name).await,
            Connection::Postgres(_) => self.postgres_table(name).await,
            Connection::Mysql(_) => self.mysql_table(name).await,
        }
    }

    /// The parts of the table's unique keys.
    pub(super) async fn key_parts(&mut self, table: &Table, name: &str) -> Result<KeyParts> {
        let sql = match self.connection {
            Connection::Sqlite(_) => "select '', name from pragma_table_info($1) where pk > 0 union all
                select list.name, part.name from pragma_index_list($1) list, pragma_index_info(list.name) part
                where list.\"unique\" and not list.partial and list.origin <> 'pk'"
                .to_owned(),
            Connection::Postgres(_) => format!(
                "select indexrelid::text, attname::text
                from pg_index cross join unnest(indkey::int2[]) with ordinality part(number, place)
                    left join pg_attribute on attrelid = indrelid and attnum = number
                where indrelid = {NAMED} and indisunique and indpred is null and place <= indnkeyatts
                order by indisprimary desc, indexrelid, place"
            ),
            Connection::Mysql(_) => return Ok(table.key_parts.clone()),
        };
        key_parts(&self.query(&sql, &args![name]).await?)
    }

    async fn sqlite_table(&mut self, name: &str) -> Result<Table> {
        let read = |row: &Record| {
            // https://sqlite.org/datatype3.html#determination_of_column_affinity
            let declared = row.text(1)?;
            let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
            let keeps_text = declared.is_empty() || has(&["CHAR", "CLOB", "TEXT", "BLOB", "ANY"]);
            let real = has(&["REAL", "FLOA", "DOUB"]);
            Ok(TableColumn {
                name: row.text(0)?,
                scale: has(&["INT"]).then_some(0),
                digits: (!keeps_text).then_some(FLOAT_DIGITS),
                integers: !keeps_text && !real,
                takes_any_text: !keeps_text && !real && !has(&["INT", "NUM", "DEC", "MONEY"]),
                ..TableColumn::default()
            })
        };
        let columns = self.query("select name, upper(type) from pragma_table_info($1)", &args![name]).await?;
        let traits =
            "select max(type = 'trigger'), max(type = 'table' and sql like '%on%conflict%'), max(type = 'table')
            from sqlite_schema where tbl_name = $1 collate nocase";
        let traits = self.query_one(traits, &args![name]).await?;
        let (has_triggers, has_clauses) = (traits.flag(0)?, traits.flag(1)?);
        Ok(Table {
            quoted: Syntax::Standard.quote(name),
            columns: columns.iter().map(read).collect::<Result<_>>()?,
            // `or fail` spares SQLite a journal for each statement, and overrides a table that would ignore or replace
            // a row unseen. It overrides the clauses in a trigger too, so there it is used only if it must be.
            on_failure: if has_triggers && !has_clauses { "" } else { "or fail" },
            may_drop_rows: has_triggers && traits.flag(2)?,
            ..Table::default()
        })
    }

    async fn postgres_table(&mut self, name: &str) -> Result<Table> {
        let sql = format!(
            "select attname::text, format_type(atttypid, -1),
                case when base.type in (20, 21, 23) then 0 when base.type = 790 then scale(0::money::numeric)
                    when base.type = 1700 and base.modifier >= 4 then (base.modifier - 4) & 65535 end::bigint,
                case base.type when 700 then 6 when 701 then {FLOAT_DIGITS} end::bigint, c.oid::regclass::text,
                (relkind in ('r', 'p') and not relrowsecurity and not relhasrules)::int::bigint,
                (select count(*) from pg_constraint where conrelid = c.oid and condeferred),
                (relkind in ('r', 'p') and relhastriggers and not relhasrules)::int::bigint
            from pg_class c join pg_attribute on attrelid = c.oid cross join lateral (
                with recursive under(type, modifier) as (select atttypid, atttypmod union all
                    select typbasetype, typtypmod from under join pg_type on oid = type where typtype = 'd')
                select type, modifier from under join pg_type on oid = type where typtype <> 'd') base
            where c.oid = {NAMED} and attnum > 0 and not attisdropped order by attnum"
        );
        let mut table = Table::default();
        for row in self.query(&sql, &args![name]).await? {
            let [scale, digits] =
                [row.maybe_int(2)?, row.maybe_int(3)?].map(|number| number.map(|number| number as u32));
            let (name, cast) = (row.text(0)?, Some(row.text(1)?));
            table.columns.push(TableColumn {
                name,
                cast,
                scale,
                digits,
                takes_any_text: true,
                ..TableColumn::default()
            });
            (table.quoted, table.takes_copy) = (row.text(4)?, row.flag(5)?);
            (table.has_deferred_checks, table.may_drop_rows) = (row.flag(6)?, row.flag(7)?);
        }
        Ok(table)
    }
}
