//! What the server says of the table, the publication and the slot, and the statements that mend them.

use recoup_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{Capture, quote};
use crate::{Tx, driver::args};

const INTEGERS: [u32; 3] = [20, 21, 23];
/// The type `oid`, which is what Hibernate makes of `@Lob`.
const LARGE_OBJECT: u32 = 26;

#[derive(Debug, Clone)]
pub(super) struct Table {
    pub oid: u32,
    /// As SQL, with its schema.
    pub name: String,
    /// Those of [`Capture::columns`].
    pub columns: Vec<Column>,
    /// `bytea` and the domains over it.
    pub binary_types: Vec<u32>,
}

#[derive(Debug, Clone)]
pub(super) struct Column {
    pub name: String,
    pub is_binary: bool,
    pub is_integer: bool,
}

/// Why the table's inserts are published. Any change to that, even one that is undone, gives another value.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Cover {
    pub publication: i64,
    pub version: String,
}

pub(super) struct Slot {
    /// `None` while it is being created.
    pub confirmed: Option<u64>,
    pub is_lost: bool,
    pub lag: u64,
}

impl Tx {
    pub(super) async fn check_wal_level(&mut self) -> Result<()> {
        let sql = "select current_setting('wal_level'), pg_is_in_recovery()::int::bigint";
        let server = self.query_one(sql, &[]).await?;
        match server.text(0)? {
            _ if server.flag(1)? => Err(Error::usage("this server is a standby; give the URL of the primary")),
            level if level == "logical" => Ok(()),
            level => Err(Error::usage(format!(
                "`wal_level` is {level}. Run this, and restart the server: alter system set wal_level = logical;"
            ))),
        }
    }

    pub(super) async fn check_room_for_slot(&mut self) -> Result<()> {
        let sql = "select count(*), current_setting('max_replication_slots')::bigint from pg_replication_slots";
        let slots = self.query_one(sql, &[]).await?;
        match (slots.int::<u64>(0)?, slots.int::<u64>(1)?) {
            (used, most) if used < most => Ok(()),
            (_, most) => Err(Error::usage(format!(
                "no replication slot is free. Run this, and restart the server: alter system set \
                 max_replication_slots = {};",
                most + 1
            ))),
        }
    }

    pub(super) async fn captured_table(&mut self, capture: &Capture) -> Result<Table> {
        let sql = "select c.oid::bigint, format('%s.%I', relnamespace::regnamespace, relname), relkind::text,
                (select min(oid::regclass::text) from pg_class where relpersistence <> 'p'
                    and oid in (select c.oid union select relid from pg_partition_tree(c.oid))),
                (select count(*) from pg_inherits where inhparent = c.oid and relkind = 'r'),
                quote_ident(current_user), row_security_active(c.oid)::int::bigint
            from pg_class c where oid = to_regclass($1)";
        self.check_schema_usage(&capture.table).await?;
        let found = self.query_first(sql, &args![capture.quoted_table()]).await?;
        let found = found.ok_or_else(|| Error::usage(format!("there is no table `{}`", capture.table)))?;
        let (oid, name, user) = (found.int::<u32>(0)?, found.text(1)?, found.text(5)?);
        if !["r", "p"].contains(&&*found.text(2)?) || found.flag(4)? {
            return Err(Error::usage(format!("{name} is neither a plain nor a partitioned table")));
        }
        if let Some(part) = found.maybe_text(3)? {
            return Err(Error::usage(format!("{part} writes no log. Run: alter table {part} set logged;")));
        }
        if found.flag(6)? && capture.copies {
            return Err(Error::usage(format!("policies hide rows of {name}. Run: alter role {user} bypassrls;")));
        }
        let sql = "select oid::bigint from pg_type where typoutput = 'byteaout'::regproc";
        let binary_types = self.query(sql, &[]).await?.iter().map(|row| row.int(0)).collect::<Result<Vec<u32>>>()?;
        let sql = "select attname::text, atttypid::bigint, (attgenerated <> '')::int::bigint,
                has_column_privilege(attrelid, attnum, 'select')::int::bigint
            from pg_attribute where attrelid = $1::oid and attnum > 0 and not attisdropped
                and attname in ($2, lower($2)) order by attname = $2 desc";
        let mut columns = Vec::new();
        for wanted in &capture.columns {
            let column = self.query_first(sql, &args![oid, wanted]).await?;
            let column = column.ok_or_else(|| Error::usage(format!("{name} has no column `{wanted}`")))?;
            let data_type = column.int(1)?;
            if column.flag(2)? || data_type == LARGE_OBJECT {
                return Err(Error::usage(format!(
                    "`{wanted}` of {name} is generated or a large object, so its value is not in the log"
                )));
            }
            if capture.copies && !column.flag(3)? {
                return Err(Error::usage(format!(
                    "{user} may not read {name}. Run: grant select on {name} to {user};"
                )));
            }
            columns.push(Column {
                name: column.text(0)?,
                is_binary: binary_types.contains(&data_type),
                is_integer: INTEGERS.contains(&data_type),
            });
        }
        Ok(Table { oid, name, columns, binary_types })
    }

    /// The table's cover, or else the statement that would give it one.
    pub(super) async fn cover(&mut self, capture: &Capture, table: &Table) -> Result<Result<Cover, String>> {
        // Filters and lists of columns came with version 15, hence the JSON.
        let sql = "select p.oid::bigint, pubinsert::int::bigint, (relkind = 'p' and not pubviaroot)::int::bigint,
                (select to_jsonb(t)::text from pg_publication_tables t
                    where t.pubname = p.pubname and format('%I.%I', schemaname, tablename) = $3),
                concat_ws('/', c.oid, p.xmin, (
                    select string_agg(entry.objid::text, ',' order by entry.objid)
                    from pg_depend entry join pg_depend member using (classid, objid)
                    where entry.refclassid = p.tableoid and entry.refobjid = p.oid
                        and (member.refclassid, member.refobjid) in (
                            (c.tableoid, c.oid), ('pg_namespace'::regclass::oid, c.relnamespace))))
            from pg_publication p, pg_class c where pubname = $1 and c.oid = $2::oid";
        let (publication, name) = (quote(&capture.publication), &table.name);
        let Some(found) = self.query_first(sql, &args![&capture.publication, table.oid, name]).await? else {
            return Ok(Err(capture.create_publication()));
        };
        let alter = |change: String| Ok(Err(format!("alter publication {publication} {change};")));
        if !found.flag(1)? {
            return alter("set (publish = 'insert')".to_owned());
        }
        if found.flag(2)? {
            return alter("set (publish_via_partition_root = true)".to_owned());
        }
        let Some(Entry { rowfilter, attnames }) = found.json(3)? else { return alter(format!("add table {name}")) };
        let lacks_column = attnames.is_some_and(|names| table.columns.iter().any(|it| !names.contains(&it.name)));
        if rowfilter.is_some() || lacks_column {
            return alter(format!("drop table {name}; alter publication {publication} add table {name}"));
        }
        Ok(Ok(Cover { publication: found.int(0)?, version: found.text(4)? }))
    }

    pub(super) async fn slot(&mut self, name: &str) -> Result<Option<Slot>> {
        let sql = "select (confirmed_flush_lsn - '0/0')::bigint, (wal_status = 'lost')::int::bigint,
                greatest(pg_current_wal_lsn() - confirmed_flush_lsn, 0)::bigint,
                (plugin = 'pgoutput' and database = current_database() and not temporary)::int::bigint
            from pg_replication_slots where slot_name = $1";
        let Some(slot) = self.query_first(sql, &args![name]).await? else { return Ok(None) };
        if !slot.flag(3)? {
            return Err(Error::usage(format!(
                "the slot `{name}` is of another database or plugin; choose another name with `cdc.slot`"
            )));
        }
        let confirmed = slot.maybe_int(0)?.map(i64::cast_unsigned);
        Ok(Some(Slot { confirmed, is_lost: slot.flag(1)?, lag: slot.int(2)? }))
    }
}

#[derive(Deserialize)]
struct Entry {
    rowfilter: Option<String>,
    attnames: Option<Vec<String>>,
}
