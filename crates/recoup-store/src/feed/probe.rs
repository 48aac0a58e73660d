//! Opens a polled table, and finds at once whatever would stop it later.

use std::collections::HashMap;

use recoup_core::{
    Error, ErrorKind, Result,
    feed::{Mapping, Role},
    unknown_name,
};

use super::{
    Mark, OutboxTable,
    catalog::{Column, Index, Vendor, quoted_text},
};
use crate::{Database, Tx, transact};

/// How many of the newest rows are looked at for statuses that the mapping lacks.
const SAMPLE: usize = 200;

impl OutboxTable {
    /// Holds the mapping of the feed `name` against its table. It changes nothing.
    ///
    /// # Errors
    /// Of kind `Usage`, with the statement or setting that fixes it, if the table cannot be polled.
    pub async fn open(database: &Database, name: &str, mapping: &Mapping, deletes: bool) -> Result<Self> {
        let mut tx = database.read().await?;
        let opened = async {
            let columns = mapped_columns(&mut tx, name, mapping).await?;
            let vendor = Vendor::of(&tx);
            let mut table = Self {
                database: database.clone(),
                feed: name.to_owned(),
                mapping: mapping.clone(),
                deletes,
                name: vendor.quote_table(&mapping.table),
                vendor,
                columns,
                id_index: String::new(),
                status_index: None,
            };
            table.check_columns()?;
            table.choose_indexes(&tx.outbox_indexes(&mapping.table).await?)?;
            table.check_storage(&mut tx).await.map(|()| table)
        };
        opened.await.map_err(needs_person)
    }

    /// Tries each statement on no rows. Gives warnings.
    ///
    /// # Errors
    /// As [`OutboxTable::open`].
    pub async fn probe(&self) -> Result<Vec<String>> {
        let probed = async {
            transact!(self.database.repeatable(), |tx| {
                self.try_reading(tx).await?;
                let statuses = self.mapping.statuses.all().into_iter().filter(|_| !self.deletes);
                let marks = statuses.map(|it| Mark::Status { value: it.to_owned(), attempts: 0, last_error: None });
                for mark in marks.chain(self.deletes.then_some(Mark::Delete)) {
                    self.write(tx, &mark, &[]).await?;
                }
                Ok(())
            })?;
            Ok(self.missing_index().into_iter().chain(self.unknown_statuses().await?).collect())
        };
        probed.await.map_err(needs_person)
    }

    fn check_columns(&self) -> Result<()> {
        let (table, id, order) = (&self.name, self.id(), self.order());
        let refuse = |message: String| Err(Error::usage(message));
        if id.declared.is_empty() || order.declared.is_empty() {
            return refuse(format!("`{}` and `{}` must be declared with a type", id.name, order.name));
        }
        if !self.has(Role::Order) && !id.is_integer() {
            let add = match self.vendor {
                Vendor::Postgres => {
                    format!(", such as the one from: alter table {table} add seq bigint generated always as identity")
                }
                Vendor::Mysql => {
                    format!(", such as the one from: alter table {table} add seq bigint not null auto_increment unique")
                }
                Vendor::Sqlite => String::new(),
            };
            return refuse(format!(
                "`{}` is of type {}, which does not say what came first; name a column that does as `columns.order`{add}",
                id.name, id.declared
            ));
        }
        if order.is_nullable && order.name != id.name {
            let alter = format!("; run: alter table {table} alter {} set not null", order.quoted());
            let alter = if self.vendor == Vendor::Postgres { &alter } else { "" };
            return refuse(format!("`{}` puts the rows in order, so it must be `not null`{alter}", order.name));
        }
        if let Some(payload) = self.column(Role::Payload).filter(|it| it.is(&["oid"])) {
            return refuse(format!(
                "`{}` holds the numbers of large objects, and not text, JSON or bytes",
                payload.name
            ));
        }
        if let Some(sent_at) = self.column(Role::SentAt).filter(|it| it.is_integer()) {
            return refuse(format!("`{}` is an integer, and `columns.sent_at` needs a time", sent_at.name));
        }
        let lone_time = self.state().filter(|_| !self.has(Role::Status));
        if let Some(sent_at) = lone_time.filter(|it| !it.is_nullable) {
            return refuse(format!("`{}` is `not null`, so it cannot say that a row is not sent", sent_at.name));
        }
        let content = self.mapping.content_columns().into_iter().map(|name| &self.columns[name]);
        let mut lasting = content.chain([order]).chain(lone_time);
        if let Some(column) = lasting.find(|it| it.extra.contains("on update")) {
            return refuse(format!(
                "`{}` changes with each update of its row; set it to null under `columns`",
                column.name
            ));
        }
        let Some(status) = self.column(Role::Status) else { return Ok(()) };
        // MySQL would compare such a value in silence, and find no row or the wrong ones.
        let fits = |value: &&str| match status.declared.to_lowercase() {
            _ if status.is_flag() => ["true", "false", "1", "0"].contains(value),
            _ if status.is_integer() => status.spell(value).parse::<i64>().is_ok(),
            values if status.is(&["enum"]) => {
                values.contains(&format!("'{}'", value.to_lowercase().replace('\'', "''")))
            }
            _ => !status.is(&["bit"]) && status.longest().is_none_or(|longest| value.chars().count() <= longest),
        };
        match self.mapping.statuses.all().into_iter().find(|value| !fits(value)) {
            Some(value) => refuse(format!(
                "`{}` is of type {}, which cannot hold '{value}'; give its values under `status`, such as \
                 `{{ new: false, sent: true }}`",
                status.name, status.declared
            )),
            None => Ok(()),
        }
    }

    fn choose_indexes(&mut self, indexes: &[Index]) -> Result<()> {
        let (id, order) = (self.id(), self.order());
        let Some(of_id) = indexes.iter().find(|index| index.columns[0] == id.name) else {
            return Err(Error::usage(format!(
                "`{}` has no index; run: {}",
                id.name,
                self.create_index("unique ", &[id])
            )));
        };
        // Outside PostgreSQL, every index ends with the primary key.
        let id_is_implied = order.name == id.name && self.vendor != Vendor::Postgres;
        let gives_order = |index: &&Index| {
            self.state().is_some_and(|status| index.columns[0] == status.name)
                && index.columns.get(1).map_or(id_is_implied, |second| *second == order.name)
        };
        (self.id_index, self.status_index) =
            (of_id.name.clone(), indexes.iter().find(gives_order).map(|it| it.name.clone()));
        Ok(())
    }

    /// Each query gives the trouble in words, or no row.
    async fn check_storage(&self, tx: &mut Tx) -> Result<()> {
        let (table, right) = (&self.name, if self.deletes { "select, delete" } else { "select, update" });
        let sql = match self.vendor {
            // Rows are told apart by id and content, and here the next row may have both of the last one's.
            Vendor::Sqlite if self.deletes && !self.has(Role::EventId) && self.id().is_integer() => {
                "select 'SQLite gives the id of a deleted row to the next one; create the table with `autoincrement`'
                from sqlite_schema where name = $1 collate nocase and sql not like '%autoincrement%'"
                    .to_owned()
            }
            Vendor::Sqlite => return Ok(()),
            Vendor::Postgres => format!(
                "select format('a right is missing; run: grant {right} on %s to %I', $1, current_user)
                where not ({})
                union all select format('row-level security may hide events; run: alter role %I bypassrls', current_user)
                where row_security_active($1)",
                self.postgres_rights().join(" and ")
            ),
            Vendor::Mysql => "select concat(engine, ' cannot roll an event back; run: alter table {table} engine = InnoDB')
                from information_schema.tables join information_schema.engines using (engine)
                where table_schema = coalesce($2, database()) and table_name = $1 and transactions = 'NO'"
                .to_owned(),
        };
        match tx.about_table(&sql, &self.mapping.table).await?.first() {
            Some(trouble) => Err(Error::usage(trouble.text(0)?.replace("{table}", table))),
            None => Ok(()),
        }
    }

    /// A test for each right that polling needs on the table `$1`.
    fn postgres_rights(&self) -> Vec<String> {
        let may = |right, it: &Column| format!("has_column_privilege($1, {}, '{right}')", quoted_text(&it.name));
        let written = [Role::Status, Role::SentAt, Role::Attempts, Role::LastError].map(|role| self.column(role));
        let writes = match self.deletes {
            true => vec!["has_table_privilege($1, 'delete')".to_owned()],
            false => written.into_iter().flatten().map(|column| may("update", column)).collect(),
        };
        self.columns.values().map(|column| may("select", column)).chain(writes).collect()
    }

    fn missing_index(&self) -> Option<String> {
        let status = self.state().filter(|_| self.status_index.is_none())?;
        let create = self.create_index("", &[status, self.order()]);
        Some(format!("no index finds the new rows in order, so a poll may read all of history; run: {create}"))
    }

    fn create_index(&self, kind: &str, columns: &[&Column]) -> String {
        let name =
            self.vendor.quote(&format!("{}_{}_recoup", self.vendor.split(&self.mapping.table).1, columns[0].name));
        let columns: Vec<_> = columns.iter().map(|column| column.quoted()).collect();
        let online = if self.vendor == Vendor::Postgres { "concurrently " } else { "" };
        format!("create {kind}index {online}{name} on {} ({})", self.name, columns.join(", "))
    }

    /// A misspelt `status.new` would otherwise look like a service that has nothing to say.
    async fn unknown_statuses(&self) -> Result<Option<String>> {
        let Some(status) = self.column(Role::Status) else { return Ok(None) };
        let (value, id) = (status.as_text(&status.sql()), self.id().sql());
        let sql = format!("select coalesce({value}, 'null') from {} t order by {id} desc limit {SAMPLE}", self.name);
        let found = self.database.read().await?.query(&sql, &[]).await?;
        let known: Vec<_> = self.mapping.statuses.all().into_iter().map(|it| status.spell(it)).collect();
        let ignores_case = self.vendor == Vendor::Mysql;
        let is_known =
            |value: &str| known.iter().any(|it| *it == value || (ignores_case && it.eq_ignore_ascii_case(value)));
        let unknown = found.iter().filter_map(|row| row.text(0).ok()).find(|value| !is_known(value));
        Ok(unknown
            .map(|value| format!("rows whose `{}` is {value:?} are never sent; `status` has {known:?}", status.name)))
    }
}

/// The table's columns, by the names that the mapping has for them.
async fn mapped_columns(tx: &mut Tx, feed: &str, mapping: &Mapping) -> Result<HashMap<String, Column>> {
    let (vendor, table) = (Vendor::of(tx), &mapping.table);
    tx.check_schema_usage(table).await?;
    let all = tx.outbox_columns(table).await?;
    if vendor == Vendor::Mysql && !(all.is_empty() && mapping.is_our_layout()) {
        // Its catalog leaves out what the account may not read, and this error says how to allow it.
        tx.script(&format!("select 1 from {} limit 0", vendor.quote_table(table))).await?;
    }
    if all.is_empty() {
        let remedy = match mapping.is_our_layout() {
            true => format!("run `recoup migrate`, or give a DBA the statements from `recoup migrate --print {feed}`"),
            false => "check `table`, which is taken in the case that it is written in".to_owned(),
        };
        return Err(Error::usage(format!("this account finds no table `{table}`; {remedy}")));
    }
    if mapping.is_our_layout() && tx.has_table("recoup_outbox_open").await? {
        return Err(Error::usage("this database is a Recoup store, whose own `outbox.routes` relay its events"));
    }
    let roles = mapping.columns.iter().map(|(role, name)| (format!("columns.{role}"), name));
    let wanted = roles.chain(mapping.headers.iter().map(|(header, name)| (format!("headers.{header}"), name)));
    let find = |(setting, name): (String, &String)| {
        let is_it =
            |it: &&Column| it.name == *name || (vendor != Vendor::Postgres && it.name.eq_ignore_ascii_case(name));
        let unknown = || unknown_name("column", name, all.iter().map(|column| &column.name));
        let found = all.iter().find(is_it).ok_or_else(|| {
            Error::usage(format!("`{setting}` must name a column of `{table}`, or be null: {}", unknown()))
        });
        Ok((name.clone(), found?.clone()))
    };
    wanted.map(find).collect()
}

/// What a database refuses at this point will not pass by itself.
fn needs_person(error: Error) -> Error {
    if error.kind() == ErrorKind::Transient { error } else { error.with_kind(ErrorKind::Usage) }
}
