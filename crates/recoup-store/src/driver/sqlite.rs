//! SQLite: one writer that others queue for, and readers that never wait.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::TryStreamExt;
use recoup_core::{Error, ErrorKind, Result};
use sqlx::{
    Arguments, AssertSqlSafe, ConnectOptions, Executor, Sqlite, SqlitePool,
    error::DatabaseError,
    pool::PoolConnection,
    query::Query,
    sqlite::{SqliteArguments, SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};

use super::{Arg, Dialect, Record, Rows};

/// The start of the message for a write lock that another process holds.
pub(crate) const BUSY: &str = "database is locked";
const MOST_PARAMETERS: usize = 32_766;
const LARGEST_PIECE: usize = 256;

pub(crate) const DIALECT: Dialect = Dialect {
    now: "cast(unixepoch('subsec') * 1000000 as integer)",
    for_update: "",
    for_share: "",
    skip_locked: "",
    same_as: "is",
    matches: ("glob", |pattern| pattern.replace('[', "[[]").replace('?', "[?]")),
    lookup: |table, alias, on| format!("cross join {table} {alias} on {on}"),
    schema: &[
        ("{id}", "integer primary key autoincrement"),
        ("{bigint}", "integer"),
        ("{compact}", " without rowid"),
        ("{uuid}", "text"),
        (
            "{new_uuid}",
            "lower(printf('%s-%s-4%.3s-a%.3s-%s', hex(randomblob(4)), hex(randomblob(2)), hex(randomblob(2)), \
             hex(randomblob(2)), hex(randomblob(6))))",
        ),
        ("{instant}", "text"),
        ("{current_instant}", "strftime('%Y-%m-%dT%H:%M:%fZ')"),
    ],
};

#[derive(Clone)]
pub(crate) struct Pool {
    writer: SqlitePool,
    readers: SqlitePool,
}

pub(crate) struct Connection {
    pub inner: PoolConnection<Sqlite>,
    aborted: Option<Arc<AtomicBool>>,
}

pub(super) fn path(url: &str) -> Option<&str> {
    url.strip_prefix("sqlite://").or_else(|| url.strip_prefix("sqlite:"))
}

pub(super) fn check(path: &str) -> Result<()> {
    if path.is_empty() || path.contains(":memory:") || path.contains('?') {
        return Err(Error::usage("SQLite takes the path of a file and no options, as in sqlite:recoup.db"));
    }
    Ok(())
}

impl Pool {
    pub(super) async fn open(path: &Path, readers: u32) -> Result<Self> {
        let options = SqliteConnectOptions::new()
            .filename(path)
            .synchronous(SqliteSynchronous::Full)
            .pragma("fullfsync", "on")
            .statement_cache_capacity(256)
            .row_buffer_size(1024)
            .disable_statement_logging();
        // Checkpointing seldom writes a page that many chunks touch once, not once for each chunk.
        let writing = (options.clone().create_if_missing(true).journal_mode(SqliteJournalMode::Wal))
            .pragma("cache_size", "-24000")
            .pragma("wal_autocheckpoint", "16000")
            .pragma("journal_size_limit", "134217728");
        let pool = |connections| {
            // A long `sql` task may hold the writer for as long as it likes.
            let patience = Duration::from_secs(365 * 86_400);
            SqlitePoolOptions::new().max_connections(connections).test_before_acquire(false).acquire_timeout(patience)
        };
        let mut tries = 0;
        let writer = loop {
            // Two processes that create the file at once collide on the switch to WAL, which does not wait.
            match pool(1).connect_with(writing.clone()).await.map_err(super::translate) {
                Err(error) if error.kind() == ErrorKind::Transient && tries < 50 => tries += 1,
                opened => break opened?,
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        };
        Ok(Self { writer, readers: pool(readers).connect_lazy_with(options.pragma("query_only", "on")) })
    }

    pub(super) async fn reader(&self) -> Result<Connection> {
        Ok(Connection { inner: self.readers.acquire().await.map_err(super::translate)?, aborted: None })
    }

    pub(super) async fn writer(&self) -> Result<Connection> {
        Ok(Connection { inner: self.writer.acquire().await.map_err(super::translate)?, aborted: None })
    }

    pub(super) async fn close(&self) {
        self.readers.close().await;
        self.writer.close().await;
    }
}

impl Connection {
    /// Lets [`Connection::abort`] stop a user's statement, which may run for long.
    pub(crate) async fn allow_abort(&mut self) -> Result<()> {
        if self.aborted.is_none() {
            let aborted = Arc::clone(self.aborted.insert(Arc::default()));
            let mut handle = self.inner.lock_handle().await.map_err(super::translate)?;
            handle.set_progress_handler(100_000, move || !aborted.load(Ordering::Relaxed));
        }
        Ok(())
    }

    pub(super) fn abort(&mut self) {
        if let Some(aborted) = &self.aborted {
            aborted.store(true, Ordering::Relaxed);
        }
        self.inner.close_on_drop();
    }

    /// Runs `head`, a `tuple` for each row, and `tail`, in pieces of a few sizes so that they stay prepared.
    pub(crate) async fn in_pieces(
        &mut self,
        head: &str,
        tuple: &str,
        tail: &str,
        rows: &Rows<'_>,
    ) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        let mut left = &rows.values[..];
        while !left.is_empty() {
            let count = piece_size(left.len() / rows.width, rows.width);
            let (piece, rest) = left.split_at(count * rows.width);
            let sql = format!("{head}{}{tail}", vec![tuple; count].join(","));
            let mut returned = self.inner.fetch(query(&sql, piece));
            while let Some(row) = returned.try_next().await.map_err(super::translate)? {
                records.push(Record::Sqlite(row));
            }
            left = rest;
        }
        Ok(records)
    }
}

/// How many of `rows` rows go into the next statement with a tuple for each.
pub(crate) fn piece_size(rows: usize, width: usize) -> usize {
    match rows.min(LARGEST_PIECE).min(MOST_PARAMETERS / width.max(1)) {
        few @ ..=8 => few.max(1),
        many => 1 << many.ilog2(),
    }
}

pub(crate) fn tuple(width: usize) -> String {
    format!("({})", vec!["?"; width].join(","))
}

pub(crate) fn query(sql: &str, args: &[Arg<'_>]) -> Query<'static, Sqlite, SqliteArguments> {
    let mut bound = SqliteArguments::default();
    bound.reserve(args.len(), 0);
    for arg in args {
        match arg {
            Arg::Int(value) => bound.add(*value),
            Arg::Text(value) => bound.add(value.as_deref().map(Arc::<str>::from)),
        }
        .expect("SQLite encodes any integer and any text");
    }
    sqlx::query_with(AssertSqlSafe(sql), bound)
}

pub(super) fn translate(error: &dyn DatabaseError) -> Error {
    let code: i32 = error.code().and_then(|code| code.parse().ok()).unwrap_or(0);
    // https://sqlite.org/rescode.html
    let kind = match (code & 0xff, code) {
        (5, _) => return Error::new(ErrorKind::Transient, format!("{BUSY} by another process")),
        (_, 1555 | 2067 | 2579) => ErrorKind::Unique,
        (18 | 20, _) | (_, 3091) => ErrorKind::Invalid,
        (19, _) => ErrorKind::Constraint,
        _ => ErrorKind::Failed,
    };
    Error::new(kind, error.message())
}
