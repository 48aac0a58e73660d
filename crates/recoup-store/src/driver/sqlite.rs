//! SQLite: one writer that others queue for, and readers that never wait.

use std::{
    borrow::Borrow,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::{TryStreamExt, future::join};
use recoup_core::{Error, ErrorKind, Result};
use sqlx::{
    Arguments, AssertSqlSafe, ConnectOptions, Executor, Sqlite, SqliteConnection, SqlitePool,
    error::DatabaseError,
    pool::PoolConnection,
    query::Query,
    sqlite::{SqliteArguments, SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};

use super::{Arg, Dialect, Record, Rows, Tables};

/// The start of the message for a write lock that another process holds.
pub(crate) const BUSY: &str = "database is locked";
const MOST_PARAMETERS: usize = 32_766;
const LARGEST_PIECE: usize = 256;
/// Up to this many rows, a statement is prepared for each exact number.
pub(super) const FEW_ROWS: usize = 16;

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
        ("{bytes}", "blob"),
        ("{compact}", " without rowid"),
        ("{roomy}", ""),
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
    /// Stops the writer's statement. The connection that replaces it clears it.
    writer_aborted: Arc<AtomicBool>,
}

pub(crate) struct Connection {
    pub inner: PoolConnection<Sqlite>,
    aborted: Option<Arc<AtomicBool>>,
    /// They last for one transaction, in which no other connection can change them.
    pub tables: Tables,
}

pub(crate) fn path(url: &str) -> Option<&str> {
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
        Self::open_with(path, readers, SqliteSynchronous::Full).await
    }

    pub(super) async fn open_with(path: &Path, readers: u32, synchronous: SqliteSynchronous) -> Result<Self> {
        let options = SqliteConnectOptions::new()
            .filename(path)
            .synchronous(synchronous)
            .pragma("fullfsync", "on")
            .statement_cache_capacity(128)
            .row_buffer_size(1024)
            .disable_statement_logging();
        let writing = (options.clone().create_if_missing(true).journal_mode(SqliteJournalMode::Wal))
            .pragma("cache_size", "-22000")
            .pragma("journal_size_limit", "67108864");
        // Every commit empties a reader's cache, so a large one would only take memory.
        let reading = options.pragma("query_only", "on").pragma("cache_size", "-256");
        let pool = |connections| {
            // A long `sql` task may hold the writer for as long as it likes.
            let patience = Duration::from_secs(365 * 86_400);
            SqlitePoolOptions::new().max_connections(connections).test_before_acquire(false).acquire_timeout(patience)
        };
        let writer_aborted = Arc::<AtomicBool>::default();
        let aborted = Arc::clone(&writer_aborted);
        let abortable = pool(1).after_connect(move |connection, _| {
            aborted.store(false, Ordering::Relaxed);
            Box::pin(stop_when(connection, Arc::clone(&aborted)))
        });
        let mut tries = 0;
        let writer = loop {
            // Two processes that create the file at once collide on the switch to WAL, which does not wait.
            match abortable.clone().connect_with(writing.clone()).await.map_err(super::translate) {
                Err(error) if error.kind() == ErrorKind::Transient && tries < 50 => tries += 1,
                opened => break opened?,
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        };
        Ok(Self { writer, writer_aborted, readers: pool(readers).connect_lazy_with(reading) })
    }

    pub(super) async fn reader(&self) -> Result<Connection> {
        Ok(Connection {
            inner: self.readers.acquire().await.map_err(super::translate)?,
            aborted: None,
            tables: Tables::default(),
        })
    }

    pub(super) async fn writer(&self) -> Result<Connection> {
        let inner = self.writer.acquire().await.map_err(super::translate)?;
        Ok(Connection { inner, aborted: Some(Arc::clone(&self.writer_aborted)), tables: Tables::default() })
    }

    pub(super) fn is_idle(&self) -> bool {
        [&self.writer, &self.readers].iter().all(|pool| pool.size() as usize == pool.num_idle())
    }

    pub(super) async fn close(&self) {
        self.readers.close().await;
        self.writer.close().await;
    }
}

impl Connection {
    pub(super) fn abort(&mut self) {
        if let Some(aborted) = &self.aborted {
            aborted.store(true, Ordering::Relaxed);
        }
        self.inner.close_on_drop();
    }

    /// Lets [`Connection::abort`] stop a user's query, which may run for long. The writer always can.
    pub(crate) async fn allow_abort(&mut self) -> Result<()> {
        if self.aborted.is_none() {
            let aborted = Arc::clone(self.aborted.insert(Arc::default()));
            stop_when(&mut self.inner, aborted).await.map_err(super::translate)?;
        }
        Ok(())
    }

    pub(super) async fn with_each(&mut self, statements: &[&(Rows<'_>, &str)]) -> Result<Vec<Record>> {
        let (mut script, mut args) = (String::new(), Vec::new());
        for (rows, sql) in statements {
            let tuples = vec![tuple(rows.width); rows.values.len() / rows.width].join(",");
            script += &format!("with v({}) as (values {tuples}) {sql};", rows.names);
            args.extend(&rows.values);
        }
        self.inner.fetch(query(&script, args)).map_ok(Record::Sqlite).try_collect().await.map_err(super::translate)
    }

    /// Runs `head`, a tuple for each of `rows` rows, and `tail`, in pieces of a few sizes so that they stay prepared.
    pub(crate) async fn in_pieces<'a>(
        &mut self,
        (head, tail): (&str, &str),
        (mut rows, width): (usize, usize),
        mut values: impl Iterator<Item = impl Borrow<Arg<'a>>>,
    ) -> Result<Vec<Record>> {
        let tuple = tuple(width);
        let mut next_piece = || {
            let count = piece_size(rows, width).min(rows);
            rows -= count;
            let sql = || format!("{head}{}{tail}", vec![&*tuple; count].join(","));
            (count > 0).then(|| query(&sql(), values.by_ref().take(count * width)))
        };
        let (mut records, mut next) = (Vec::new(), next_piece());
        while let Some(piece) = next {
            // SQLite runs on a thread of its own, so the next piece is made meanwhile.
            let (returned, made) = join(self.inner.fetch_all(piece), async { next_piece() }).await;
            records.extend(returned.map_err(super::translate)?.into_iter().map(Record::Sqlite));
            next = made;
        }
        Ok(records)
    }
}

async fn stop_when(connection: &mut SqliteConnection, aborted: Arc<AtomicBool>) -> sqlx::Result<()> {
    connection.lock_handle().await?.set_progress_handler(100_000, move || !aborted.load(Ordering::Relaxed));
    Ok(())
}

/// How many of `rows` rows go into the next statement with a tuple for each.
pub(crate) fn piece_size(rows: usize, width: usize) -> usize {
    match rows.min(LARGEST_PIECE).min(MOST_PARAMETERS / width.max(1)) {
        few @ ..=FEW_ROWS => few.max(1),
        many => 1 << many.ilog2(),
    }
}

fn tuple(width: usize) -> String {
    format!("({})", vec!["?"; width].join(","))
}

pub(crate) fn query<'a>(
    sql: &str,
    args: impl IntoIterator<Item = impl Borrow<Arg<'a>>>,
) -> Query<'static, Sqlite, SqliteArguments> {
    let mut bound = SqliteArguments::default();
    let args = args.into_iter();
    bound.reserve(args.size_hint().0, 0);
    for arg in args {
        match arg.borrow() {
            Arg::Int(value) => bound.add(*value),
            Arg::Text(value) => bound.add(value.as_deref().map(Arc::<str>::from)),
        }
        .expect("SQLite encodes any integer and any text");
    }
    sqlx::query_with(AssertSqlSafe(sql), bound)
}

pub(crate) fn translate(error: &dyn DatabaseError) -> Error {
    let code: i32 = error.code().and_then(|code| code.parse().ok()).unwrap_or(0);
    // https://sqlite.org/rescode.html
    let kind = match (code & 0xff, code) {
        (5, _) => return Error::new(ErrorKind::Transient, format!("{BUSY} by another process")),
        (13, _) => return Error::new(ErrorKind::Full, "the disk is full"),
        // A quota or a limit on the size of files shows as a write that fails.
        (_, 778 | 4874) => return Error::new(ErrorKind::Full, "the disk is full, or takes no more writes"),
        (_, 1555 | 2067 | 2579) => ErrorKind::Unique,
        (18 | 20, _) | (_, 3091) => ErrorKind::Invalid,
        (19, _) => ErrorKind::Constraint,
        _ => ErrorKind::Failed,
    };
    Error::new(kind, error.message())
}
