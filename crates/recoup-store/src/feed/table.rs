//! The statements on a polled table. Rows are found by state, and touched by id only if they still hold the same event.

use std::collections::{HashMap, HashSet};

use recoup_core::{
    Error, Result,
    feed::{FeedEvent, LARGEST_EVENT, Mapping, Role},
};

use super::{
    Link,
    catalog::{Column, Vendor, quoted_text},
};
use crate::{
    Database, Tx,
    driver::{Arg, Record, args, sqlite},
    transact,
};

/// The most ids in one statement. Fewer are padded to a power of eight, so that statements stay prepared.
const PIECE: usize = 512;
/// A larger row is read by a statement of its own.
const SMALL: u64 = 32 << 10;

/// Another service's outbox table, with a mapping that fits it.
pub struct OutboxTable {
    pub(super) database: Database,
    pub(super) feed: String,
    pub(super) mapping: Mapping,
    /// Whether rows are deleted, and not marked.
    pub(super) deletes: bool,
    /// Quoted.
    pub(super) name: String,
    pub(super) vendor: Vendor,
    pub(super) columns: HashMap<String, Column>,
    pub(super) id_index: String,
    /// The index that gives the rows of one status in order.
    pub(super) status_index: Option<String>,
}

/// A row that a scan has found.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Seen {
    /// Its id, as text.
    pub row: String,
    /// False if it has a failed status.
    pub is_new: bool,
    pub(super) order: String,
}

/// What to do to a row.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Mark {
    /// Delete it.
    Delete,
    /// Write these, where the mapping has columns for them. A row that is marked as sent stays so.
    Status {
        /// One of the mapping's statuses.
        value: String,
        /// Attempts so far.
        attempts: u64,
        /// Why the last one failed.
        last_error: Option<String>,
    },
}

impl OutboxTable {
    /// The first `limit` rows, in order, of those that are new.
    ///
    /// With `failed_after` those that have a failed status count too: all of them, or those after the given one.
    ///
    /// # Errors
    /// If the database fails.
    pub async fn scan(&self, failed_after: Option<Option<&Seen>>, limit: usize) -> Result<Vec<Seen>> {
        self.scan_on(&mut self.database.read().await?, failed_after, limit).await
    }

    pub(super) async fn scan_on(
        &self,
        tx: &mut Tx,
        failed_after: Option<Option<&Seen>>,
        limit: usize,
    ) -> Result<Vec<Seen>> {
        let (statuses, after) = (&self.mapping.statuses, failed_after.flatten());
        let aside = statuses.aside().into_iter().filter(|_| failed_after.is_some() && self.has(Role::Status));
        let aside = aside.map(|status| self.in_status(status, after.is_some(), limit));
        let parts: Vec<_> = [self.in_status(&statuses.new, false, limit)].into_iter().chain(aside).collect();
        let sql = format!(
            "select {}, {}, u.state from ({}) u order by u.place, u.id limit {limit}",
            self.id().as_text("u.id"),
            self.order().as_text("u.place"),
            parts.join(" union all "),
        );
        let bound = after.map(|after| args![&after.order, &after.row]);
        let found = tx.query(&sql, bound.as_ref().map_or(&[], |it| it)).await?;
        let read = |record: &Record| {
            let ([row, order, state], _) = record.foreign_texts([0, 1, 2])?;
            Ok(Seen {
                row: row.unwrap_or_default(),
                order: order.unwrap_or_default(),
                is_new: state.as_deref() == Some("new"),
            })
        };
        found.iter().map(read).collect()
    }

    /// The events of the first few of `rows`, as many as fit in memory and at least one. `None` for one that is gone.
    ///
    /// # Errors
    /// If the database fails, or two rows have the same id.
    pub async fn events(&self, rows: &[&str]) -> Result<Vec<Option<FeedEvent>>> {
        self.read_events(&mut self.database.read().await?, rows).await
    }

    /// Marks rows in one transaction. Says of each whether it was still the row that its link was made for.
    ///
    /// # Errors
    /// If the database fails.
    pub async fn mark(&self, marks: &[(&Link, Mark)]) -> Result<Vec<bool>> {
        let rows: Vec<_> = marks.iter().map(|(link, _)| &*link.row).collect();
        transact!(self.database.repeatable(), |tx| {
            let mut same = Vec::with_capacity(rows.len());
            while same.len() < rows.len() {
                for event in self.read_events(tx, &rows[same.len()..]).await? {
                    same.push(event.is_some_and(|event| event.digest == marks[same.len()].0.digest));
                }
            }
            let mut groups: HashMap<Mark, Vec<&str>> = HashMap::new();
            for ((link, mark), _) in marks.iter().zip(&same).filter(|(_, same)| **same) {
                groups.entry(self.as_far_as_kept(mark)).or_default().push(&link.row);
            }
            for (mark, rows) in &groups {
                for piece in rows.chunks(PIECE) {
                    self.write(tx, mark, piece).await?;
                }
            }
            Ok(same)
        })
    }

    /// Those of `rows` that a scan could still find.
    ///
    /// # Errors
    /// If the database fails.
    pub async fn unsent_among(&self, rows: &[&str]) -> Result<HashSet<String>> {
        let (statuses, id) = (&self.mapping.statuses, self.id());
        let values = statuses.aside().into_iter().chain([&*statuses.new]);
        let is_unsent = values.map(|value| self.is_in(value)).collect::<Vec<_>>().join(" or ");
        let (mut tx, mut unsent) = (self.database.read().await?, HashSet::new());
        for piece in rows.chunks(PIECE) {
            let ((test, bound), id) = (self.among(piece), id.as_text(&id.sql()));
            let sql = format!("select case when {is_unsent} then {id} end from {} where {test}", self.by_id());
            for record in tx.query(&sql, &bound).await? {
                unsent.extend(record.foreign_texts([0])?.0.into_iter().flatten());
            }
        }
        Ok(unsent)
    }

    /// The column that says whether a row is sent.
    pub(super) fn state(&self) -> Option<&Column> {
        self.column(Role::Status).or(self.column(Role::SentAt)).filter(|_| !self.deletes)
    }

    /// The test for a status. With no such column, only `new` is asked for.
    fn is_in(&self, value: &str) -> String {
        match self.state() {
            Some(status) if self.has(Role::Status) => format!("{} = {}", status.sql(), status.literal(value)),
            Some(sent_at) => format!("{} is null", sent_at.sql()),
            None => "true".to_owned(),
        }
    }

    pub(super) fn has(&self, role: Role) -> bool {
        self.column(role).is_some()
    }

    pub(super) fn column(&self, role: Role) -> Option<&Column> {
        self.columns.get(self.mapping.column(role)?)
    }

    pub(super) fn id(&self) -> &Column {
        self.column(Role::Id).expect("a checked mapping has an id")
    }

    pub(super) fn order(&self) -> &Column {
        self.column(Role::Order).unwrap_or(self.id())
    }

    /// The first rows of one status. With `is_after`, those after the order `$1` and the id `$2`.
    fn in_status(&self, value: &str, is_after: bool, limit: usize) -> String {
        let (id, order) = (self.id().sql(), self.order().sql());
        let (from_order, from_id) = (self.order().parameter(1), self.id().parameter(2));
        let mut sort = if id == order { id.clone() } else { format!("{order}, {id}") };
        let mut test = match self.state().map(|state| (state.sql(), state.literal(value))) {
            // With `=`, stale statistics can make PostgreSQL walk the primary key through all of history.
            Some((status, literal)) if self.vendor == Vendor::Postgres && self.status_index.is_some() => {
                sort = format!("{status}, {sort}");
                match is_after {
                    _ if !self.has(Role::Status) => self.is_in(value),
                    true => format!("({status}, {order}) >= ({literal}, {from_order}) and {status} <= {literal}"),
                    false => format!("{status} between {literal} and {literal}"),
                }
            }
            _ if is_after => format!("{} and {order} >= {from_order}", self.is_in(value)),
            _ => self.is_in(value),
        };
        if is_after {
            test += &format!(" and ({order} > {from_order} or {id} > {from_id})");
        }
        let state = if value == self.mapping.statuses.new { "new" } else { "failed" };
        let table = self.through(self.status_index.as_deref().unwrap_or_default());
        format!(
            "select * from (select {id} as id, {order} as place, '{state}' as state from {table}
            where {test} order by {sort} limit {limit}) part"
        )
    }

    /// The table as `t`, read through an index. MySQL would otherwise also wait for rows that are being inserted.
    fn through(&self, index: &str) -> String {
        match self.vendor {
            Vendor::Mysql if !index.is_empty() => format!("{} t force index ({})", self.name, self.vendor.quote(index)),
            Vendor::Sqlite if !index.is_empty() => {
                format!("{} as t indexed by {}", self.name, self.vendor.quote(index))
            }
            _ => format!("{} as t", self.name),
        }
    }

    /// The test for these rows, and its parameters.
    fn among<'a>(&self, rows: &[&'a str]) -> (String, Vec<Arg<'a>>) {
        let Some(last) = rows.last() else { return ("false".to_owned(), Vec::new()) };
        let size = [1, 8, 64].into_iter().find(|size| *size >= rows.len()).unwrap_or(PIECE);
        let list: Vec<_> = (1..=size).map(|number| self.id().parameter(number)).collect();
        let bound = rows.iter().chain(std::iter::repeat(last)).take(size).map(|row| Arg::from(*row));
        (format!("{} in ({})", self.id().sql(), list.join(", ")), bound.collect())
    }

    pub(super) async fn try_reading(&self, tx: &mut Tx) -> Result<()> {
        self.select(tx, &[], SMALL).await.map(drop)
    }

    async fn read_events(&self, tx: &mut Tx, rows: &[&str]) -> Result<Vec<Option<FeedEvent>>> {
        let rows = &rows[..rows.len().min(PIECE)];
        let (mut found, mut events, mut bytes) = (self.select(tx, rows, SMALL).await?, Vec::new(), 0);
        for row in rows {
            let mut it = found.remove(*row);
            if it.as_ref().is_some_and(|(size, _)| (SMALL + 1..=LARGEST_EVENT).contains(size)) {
                it = self.select(tx, &[row], LARGEST_EVENT).await?.remove(*row);
            }
            events.push(it.map(|(_, event)| event));
            bytes += events.last().into_iter().flatten().map(|event| event.payload.len() as u64).sum::<u64>();
            if bytes > LARGEST_EVENT {
                break;
            }
        }
        Ok(events)
    }

    /// The size and event of each row, by id. What is over `largest` is not read.
    async fn select(&self, tx: &mut Tx, rows: &[&str], largest: u64) -> Result<HashMap<String, (u64, FeedEvent)>> {
        let bulky = [Role::Payload, Role::PayloadBytes, Role::Headers].map(|role| self.mapping.column(role));
        let names = self.mapping.content_columns();
        let length = |name: &&str| format!("coalesce(octet_length({}), 0)", self.columns[*name].as_bytes());
        let size = bulky.iter().flatten().map(length).collect::<Vec<_>>().join(" + ");
        let value = |name: &&str| match &self.columns[*name] {
            column if bulky.contains(&Some(*name)) => {
                format!("case when {size} <= {largest} then {} end", column.as_bytes())
            }
            column => column.as_text(&column.sql()),
        };
        let (values, (test, bound)) = (names.iter().map(value).collect::<Vec<_>>().join(", "), self.among(rows));
        let integer = if self.vendor == Vendor::Mysql { "signed" } else { "bigint" };
        let sql = format!("select {values}, cast({size} as {integer}) from {} where {test}", self.by_id());
        let mut found = HashMap::new();
        for record in tx.query(&sql, &bound).await? {
            let values = (0..names.len()).map(|at| record.maybe_bytes(at)).collect::<Result<Vec<_>>>()?;
            let value = |name: &str| values[names.iter().position(|it| *it == name)?].as_deref();
            let (mut event, size) = (self.mapping.event(&self.feed, value), record.int(names.len())?);
            let row = String::from_utf8_lossy(values[0].as_deref().unwrap_or_default());
            if size > largest {
                self.mapping.refuse_for_size(&mut event, &row, size);
            }
            if found.insert(row.to_string(), (size, event)).is_some() {
                return Err(Error::usage(format!(
                    "two rows have the id {row}; `columns.id` must name a unique column"
                )));
            }
        }
        Ok(found)
    }

    fn by_id(&self) -> String {
        self.through(if self.vendor == Vendor::Mysql { &self.id_index } else { "" })
    }

    /// Without what the table has no room for, so that more rows share a statement and none is refused.
    fn as_far_as_kept(&self, mark: &Mark) -> Mark {
        let Mark::Status { value, attempts, last_error } = mark else { return Mark::Delete };
        let any_character = self.vendor != Vendor::Mysql || self.mapping.is_our_layout();
        let fit = |(column, error): (&Column, &String)| {
            let characters = error.chars().map(|it| if any_character || it.is_ascii() { it } else { '?' });
            characters.take(column.longest().unwrap_or(usize::MAX)).collect()
        };
        let last_error = self.column(Role::LastError).zip(last_error.as_ref()).map(fit);
        Mark::Status {
            value: value.clone(),
            attempts: if self.has(Role::Attempts) { *attempts } else { 0 },
            last_error,
        }
    }

    pub(super) async fn write(&self, tx: &mut Tx, mark: &Mark, rows: &[&str]) -> Result<()> {
        let ((test, mut bound), table, statuses) = (self.among(rows), self.by_id(), &self.mapping.statuses);
        let (Mark::Status { value, attempts, last_error }, Some(state)) = (mark, self.state()) else {
            let alias = if self.vendor == Vendor::Mysql { "t" } else { "" };
            return tx.execute(&format!("delete {alias} from {table} where {test}"), &bound).await.map(drop);
        };
        let mut set = Vec::new();
        let mut add = |column: &Column, value: String| set.push(format!("{} = {value}", column.quoted()));
        if let Some(column) = self.column(Role::Status).filter(|_| *value != statuses.new) {
            add(column, column.literal(value));
        }
        if let Some(column) = self.column(Role::SentAt).filter(|_| *value == statuses.sent) {
            add(
                column,
                match self.vendor {
                    Vendor::Sqlite => sqlite::DIALECT.fill_in("{current_instant}"),
                    Vendor::Postgres | Vendor::Mysql => "current_timestamp(6)".to_owned(),
                },
            );
        }
        if let Some(column) = self.column(Role::Attempts) {
            bound.push(Arg::from(*attempts));
            add(column, format!("${}", bound.len()));
        }
        if let Some(column) = self.column(Role::LastError) {
            bound.push(Arg::from(last_error.as_ref()));
            add(column, format!("coalesce(${}, {})", bound.len(), column.sql()));
        }
        if set.is_empty() {
            return Ok(());
        }
        // A process that was replaced may write late. As text, the state cannot lure the planner from the id.
        let is_unsent = match self.has(Role::Status) {
            true => format!("{} <> {}", state.as_text(&state.sql()), quoted_text(state.spell(&statuses.sent))),
            false => format!("{} is null", state.as_text(&state.sql())),
        };
        let sql = format!("update {table} set {} where {test} and {is_unsent}", set.join(", "));
        tx.execute(&sql, &bound).await.map(drop)
    }
}
