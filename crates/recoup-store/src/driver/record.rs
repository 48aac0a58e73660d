//! Rows that the store's own statements return.

use std::str::FromStr;

use jiff::Timestamp;
use recoup_core::{Error, Result};
use serde::de::DeserializeOwned;
use sqlx::{Decode, MySql, Postgres, Row, Sqlite, mysql::MySqlRow, postgres::PgRow, sqlite::SqliteRow};

/// One returned row. Its numbers must be `bigint` on PostgreSQL, and no `decimal` on MySQL.
pub(crate) enum Record {
    Sqlite(SqliteRow),
    Postgres(PgRow),
    Mysql(MySqlRow),
}

impl Record {
    fn get<T: for<'r> Decode<'r, Sqlite> + for<'r> Decode<'r, Postgres> + for<'r> Decode<'r, MySql>>(
        &self,
        column: usize,
    ) -> Result<T> {
        match self {
            Self::Sqlite(row) => row.try_get_unchecked(column),
            Self::Postgres(row) => row.try_get_unchecked(column),
            Self::Mysql(row) => row.try_get_unchecked(column),
        }
        .map_err(unreadable)
    }

    pub(crate) fn int<T: TryFrom<i64, Error: std::fmt::Display>>(&self, column: usize) -> Result<T> {
        self.get::<i64>(column)?.try_into().map_err(unreadable)
    }

    pub(crate) fn maybe_int(&self, column: usize) -> Result<Option<i64>> {
        self.get(column)
    }

    pub(crate) fn flag(&self, column: usize) -> Result<bool> {
        Ok(self.maybe_int(column)?.is_some_and(|flag| flag != 0))
    }

    pub(crate) fn text(&self, column: usize) -> Result<String> {
        self.get(column)
    }

    pub(crate) fn maybe_text(&self, column: usize) -> Result<Option<String>> {
        self.get(column)
    }

    pub(crate) fn maybe_bytes(&self, column: usize) -> Result<Option<Vec<u8>>> {
        self.get(column)
    }

    /// Columns that another program wrote, and whether all were UTF-8. SQLite stores any bytes as text.
    pub(crate) fn foreign_texts<const N: usize>(&self, columns: [usize; N]) -> Result<([Option<String>; N], bool)> {
        let (mut texts, mut is_utf8) = ([const { None }; N], true);
        for (text, column) in texts.iter_mut().zip(columns) {
            *text = self.get::<Option<Vec<u8>>>(column)?.map(|bytes| {
                String::from_utf8(bytes).unwrap_or_else(|error| {
                    is_utf8 = false;
                    String::from_utf8_lossy(error.as_bytes()).into_owned()
                })
            });
        }
        Ok((texts, is_utf8))
    }

    pub(crate) fn time(&self, column: usize) -> Result<Timestamp> {
        Timestamp::from_microsecond(self.int(column)?).map_err(unreadable)
    }

    pub(crate) fn maybe_time(&self, column: usize) -> Result<Option<Timestamp>> {
        self.maybe_int(column)?.map(|_| self.time(column)).transpose()
    }

    pub(crate) fn parse<T: FromStr<Err: std::fmt::Display>>(&self, column: usize) -> Result<T> {
        self.text(column)?.parse().map_err(unreadable)
    }

    pub(crate) fn maybe_parse<T: FromStr<Err: std::fmt::Display>>(&self, column: usize) -> Result<Option<T>> {
        self.maybe_text(column)?.map(|text| text.parse().map_err(unreadable)).transpose()
    }

    /// A column of JSON. Null gives the default.
    pub(crate) fn json<T: DeserializeOwned + Default>(&self, column: usize) -> Result<T> {
        self.maybe_text(column)?
            .map_or_else(|| Ok(T::default()), |json| serde_json::from_str(&json).map_err(unreadable))
    }
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("the store holds a value that Recoup cannot read: {cause}"))
}
