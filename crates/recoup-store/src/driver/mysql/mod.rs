//! MySQL and MariaDB, for users' tables. Settings belong to the session here, so each connection gets them once.

mod errors;
mod options;

use std::{borrow::Borrow, sync::Arc, time::Duration};

pub(super) use errors::translate;
use futures_util::{Stream, TryStreamExt};
use jiff::tz::TimeZone;
pub(super) use options::{Options, is_url};
use recoup_core::{Error, ErrorKind, Result};
use sqlx::{
    Arguments, AssertSqlSafe, ConnectOptions, Connection as _, Either, Executor, MySql, MySqlPool, Row,
    mysql::{MySqlArguments, MySqlConnectOptions, MySqlPoolOptions, MySqlRow},
    pool::PoolConnection,
};

use super::{Arg, CONNECT_TIMEOUT, Dialect, NO_ANSWER, Record, Rows, Tables, like_pattern, sqlite};

/// Modes that make the server refuse a value, where it would store another.
const STRICT_MODES: [&str; 6] = [
    "STRICT_ALL_TABLES",
    "NO_ZERO_DATE",
    "NO_ZERO_IN_DATE",
    "ERROR_FOR_DIVISION_BY_ZERO",
    "NO_AUTO_VALUE_ON_ZERO",
    "NO_ENGINE_SUBSTITUTION",
];
/// The server's own modes that stay, since users' SQL is written for them.
const KEPT_MODES: [&str; 5] =
    ["ANSI_QUOTES", "PIPES_AS_CONCAT", "ONLY_FULL_GROUP_BY", "NO_UNSIGNED_SUBTRACTION", "SIMULTANEOUS_ASSIGNMENT"];
/// The bytes of a text that the server is told to sort by.
pub(crate) const SORTED_BYTES: usize = 4096;
/// Tells a session from any that has its number after a restart.
const SESSION: &str = "concat(id, ' ', host)";

pub(crate) const DIALECT: Dialect = Dialect {
    now: "timestampdiff(microsecond, '1970-01-01', utc_timestamp(6))",
    for_update: "for update",
    for_share: "lock in share mode",
    skip_locked: "for update skip locked",
    same_as: "<=>",
    matches: ("like binary", like_pattern),
    lookup: |table, alias, on| format!("straight_join {table} {alias} on {on}"),
    schema: &[],
};

#[derive(Clone)]
pub(crate) struct Pool {
    pub connections: MySqlPool,
    server: Arc<Server>,
}

/// What all connections to a server share.
pub(crate) struct Server {
    options: MySqlConnectOptions,
    /// The account, as `grant` takes it.
    account: String,
    largest_packet: usize,
    idle_limit: Duration,
    /// The zone that its times without one are in.
    pub zone: TimeZone,
    pub tables: Tables,
}

pub(crate) struct Connection {
    pub inner: PoolConnection<MySql>,
    pub server: Arc<Server>,
    /// The server's number for the last statement's error.
    pub error_number: Option<u16>,
    /// Its [`SESSION`], while it is in a transaction.
    session: Option<String>,
    is_running: bool,
    /// Whether a statement on a user's table is prepared.
    has_users_statement: bool,
    /// Whether the server may have rolled back. It would take further statements as a new transaction.
    is_rolled_back: bool,
}

/// What statements gave.
#[derive(Default)]
pub(crate) struct Reply {
    pub rows: Vec<Record>,
    /// The rows that they matched, changed or not.
    pub matched: u64,
}

impl Pool {
    pub(super) async fn open(options: Options, connections: u32, idle_limit: Duration) -> Result<Self> {
        // A pool hides why it cannot connect, so the first connection is made by hand.
        let first = tokio::time::timeout(CONNECT_TIMEOUT, options.connect.connect()).await;
        let mut first = (first.map_err(|_| Error::failed(NO_ANSWER))?)
            .map_err(|error| errors::with_remedy(error, &options.connect, options.connect.get_username()))?;
        let facts = "select version(), current_user(), @@sql_mode, concat(@@max_allowed_packet),
            if(@@global.time_zone = 'SYSTEM', @@system_time_zone, @@global.time_zone)";
        let facts = first.fetch_one(facts).await.map_err(super::translate)?;
        let fact = |at: usize| facts.try_get_unchecked::<&str, _>(at).map_err(super::translate);
        check_version(fact(0)?)?;
        let modes: Vec<_> = fact(2)?.split(',').filter(|mode| KEPT_MODES.contains(mode)).chain(STRICT_MODES).collect();
        // Read committed takes no gap locks, which would block the service's own inserts.
        let settings: Arc<str> = Arc::from(format!(
            "set session sql_mode = '{}', autocommit = 1, completion_type = 0, sql_notes = 1,
                sql_select_limit = 18446744073709551615, max_sort_length = {SORTED_BYTES};
            set session transaction isolation level read committed;
            set @recoup_session = (select {SESSION} from information_schema.processlist where id = connection_id())",
            modes.join(",")
        ));
        first.execute(AssertSqlSafe(Arc::clone(&settings))).await.map_err(super::translate)?;
        let _ = first.close().await;
        let pool = MySqlPoolOptions::new().max_connections(connections).acquire_timeout(CONNECT_TIMEOUT);
        let pool = pool.after_connect(move |connection, _| {
            let settings = AssertSqlSafe(Arc::clone(&settings));
            Box::pin(async move { connection.execute(settings).await.map(drop) })
        });
        let server = Server {
            zone: options.zone(fact(4)?)?,
            options: options.connect,
            account: fact(1)?.to_owned(),
            largest_packet: fact(3)?.parse().map_err(Error::failed)?,
            idle_limit,
            tables: Tables::default(),
        };
        Ok(Self { connections: pool.connect_lazy_with(server.options.clone()), server: Arc::new(server) })
    }

    /// A connection on which each statement is a transaction.
    pub(super) async fn reader(&self) -> Result<Connection> {
        Ok(Connection {
            inner: self.connections.acquire().await.map_err(super::translate)?,
            server: Arc::clone(&self.server),
            error_number: None,
            session: None,
            is_running: false,
            has_users_statement: false,
            is_rolled_back: false,
        })
    }

    /// Without autocommit, what follows a statement that committed by itself can still be rolled back.
    pub(super) async fn writer(&self) -> Result<Connection> {
        let seconds = self.server.idle_limit.as_millis().div_ceil(1000).max(1);
        self.begin(&format!("set session autocommit = 0, wait_timeout = {seconds}; start transaction")).await
    }

    /// The server waits for a reader that is busy with the rows so far.
    pub(super) async fn snapshot(&self) -> Result<Connection> {
        self.begin(
            "set session net_write_timeout = 86400; set transaction isolation level repeatable read;
            start transaction with consistent snapshot, read only",
        )
        .await
    }

    async fn begin(&self, begin: &str) -> Result<Connection> {
        let mut connection = self.reader().await?;
        connection.session = Some(String::new());
        let session = connection.script(&format!("{begin}; select coalesce(@recoup_session, '')")).await?;
        connection.session = session.first().map(|row| row.text(0)).transpose()?;
        Ok(connection)
    }
}

impl Server {
    /// Says which statement gives a missing right.
    pub(crate) fn explain(&self, error: sqlx::Error) -> Error {
        errors::with_remedy(error, &self.options, &self.account)
    }

    /// Ends a session of ours. Closing its connection would leave its statement running, with its locks.
    async fn kill(&self, session: &str) -> sqlx::Result<()> {
        let mut other = self.options.connect().await?;
        let find = format!("select concat(id) from information_schema.processlist where {SESSION} = binary ?");
        if let Some(row) = other.fetch_optional(sqlx::query(AssertSqlSafe(find)).bind(session)).await? {
            other.execute(AssertSqlSafe(format!("kill {}", row.try_get_unchecked::<&str, _>(0)?))).await?;
        }
        other.close().await
    }
}

impl Connection {
    pub(super) async fn commit(&mut self) -> Result<()> {
        self.end("commit").await
    }

    pub(super) async fn rollback(&mut self) -> Result<()> {
        self.is_rolled_back = false;
        self.end("rollback").await
    }

    async fn end(&mut self, how: &str) -> Result<()> {
        // MySQL keeps a parameter's type when its column is altered, and would store `007` as `7` in what is now text.
        if std::mem::take(&mut self.has_users_statement) {
            self.inner.clear_cached_statements().await.map_err(super::translate)?;
        }
        self.script(&format!("{how}; set session autocommit = 1, wait_timeout = default, net_write_timeout = default"))
            .await?;
        self.session = None;
        Ok(())
    }

    pub(crate) async fn script(&mut self, sql: &str) -> Result<Vec<Record>> {
        Ok(self.send(sql, None).await?.rows)
    }

    /// Runs one statement with parameters `$1`, `$2`, ….
    pub(super) async fn numbered(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Reply> {
        let mut parts = sql.split('$');
        let (mut sql, mut ordered) = (parts.next().unwrap_or_default().to_owned(), Vec::new());
        for part in parts {
            let rest = part.trim_start_matches(|c: char| c.is_ascii_digit());
            let number = part[..part.len() - rest.len()].parse::<usize>().ok();
            let arg = number.and_then(|number| args.get(number.checked_sub(1)?));
            ordered.extend(arg);
            sql += if arg.is_some() { "?" } else { "$" };
            sql += if arg.is_some() { rest } else { part };
        }
        self.run_prepared(&sql, &ordered).await
    }

    /// Runs one statement on users' tables, with a `?` for each of `args`.
    pub(crate) async fn run<'a>(&mut self, sql: &str, args: &[impl Borrow<Arg<'a>>]) -> Result<Reply> {
        self.has_users_statement = true;
        self.run_prepared(sql, args).await
    }

    async fn run_prepared<'a>(&mut self, sql: &str, args: &[impl Borrow<Arg<'a>>]) -> Result<Reply> {
        let (size, limit) = (packet_size(args), self.server.largest_packet);
        if size > limit {
            return Err(Error::invalid(format!(
                "{size} bytes are more than the server takes at once; run `set global max_allowed_packet = {}`",
                size.next_power_of_two()
            )));
        }
        self.send(sql, Some(bind(args))).await
    }

    /// The rows of a query with a `?` for each of `args`, as they come. Only a rollback may follow.
    pub(crate) fn stream(&mut self, sql: &str, args: &[Arg<'_>]) -> impl Stream<Item = Result<MySqlRow>> + use<'_> {
        (self.is_running, self.has_users_statement) = (true, true);
        let server = &self.server;
        self.inner.fetch(sqlx::query_with(AssertSqlSafe(sql), bind(args))).map_err(|error| server.explain(error))
    }

    /// How many of the rows in `args` go into the next statement.
    pub(crate) fn piece_size(&self, args: &[Arg<'_>], width: usize) -> usize {
        let mut rows = sqlite::piece_size(args.len() / width, width);
        while rows > 1 && packet_size(&args[..rows * width]) > self.server.largest_packet {
            rows /= 2;
        }
        rows
    }

    /// Runs a query with `rows` as its table `v`.
    pub(super) async fn with_rows(&mut self, rows: &Rows<'_>, sql: &str) -> Result<Vec<Record>> {
        let (select, mut left) = (format!("select {}", vec!["?"; rows.width].join(",")), &rows.values[..]);
        let mut records = Vec::new();
        while !left.is_empty() {
            let count = self.piece_size(left, rows.width);
            let (piece, rest) = left.split_at(count * rows.width);
            let sql = format!("with v({}) as ({}) {sql}", rows.names, vec![&*select; count].join(" union all "));
            records.extend(self.run(&sql, piece).await?.rows);
            left = rest;
        }
        Ok(records)
    }

    /// The message of the last statement's first note or warning with one of these numbers.
    pub(crate) async fn warning(&mut self, numbers: &[&str]) -> Result<Option<String>> {
        let warnings = self.script("show warnings").await?;
        let found = warnings.iter().find(|warning| warning.text(1).is_ok_and(|number| numbers.contains(&&*number)));
        found.map(|warning| warning.text(2)).transpose()
    }

    /// Fails if the last statement cut or rounded a value, which even a strict server only notes.
    pub(crate) async fn check_nothing_cut(&mut self) -> Result<()> {
        let Some(warning) = self.warning(&["1265", "1292"]).await? else { return Ok(()) };
        let what = warning.rsplit_once(" at row ").map_or(&*warning, |(what, _)| what);
        Err(Error::invalid(format!("{what}; round or cast the value to what the column keeps")))
    }

    async fn send(&mut self, sql: &str, args: Option<MySqlArguments>) -> Result<Reply> {
        if self.is_rolled_back {
            return Err(Error::new(ErrorKind::Transient, "the transaction has been rolled back"));
        }
        self.is_running = true;
        let results = match args {
            Some(args) => self.inner.fetch_many(sqlx::query_with(AssertSqlSafe(sql), args)),
            None => self.inner.fetch_many(sqlx::raw_sql(AssertSqlSafe(sql))),
        };
        let reply = results.try_fold(Reply::default(), |mut reply, result| {
            match result {
                Either::Left(done) => reply.matched += done.rows_affected(),
                Either::Right(row) => reply.rows.push(Record::Mysql(row)),
            }
            std::future::ready(Ok(reply))
        });
        let reply = reply.await;
        self.error_number = reply.as_ref().err().and_then(errors::number);
        self.is_running = reply.is_err() && self.error_number.is_none();
        let reply = reply.map_err(|error| self.server.explain(error));
        self.is_rolled_back = reply.as_ref().is_err_and(|error| error.kind() == ErrorKind::Transient);
        reply
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.is_running || self.session.is_some() {
            self.inner.close_on_drop();
        }
        if let Some(session) = self.session.take().filter(|_| self.is_running) {
            let server = Arc::clone(&self.server);
            tokio::spawn(async move {
                if let Ok(Err(error)) = tokio::time::timeout(CONNECT_TIMEOUT, server.kill(&session)).await {
                    tracing::debug!("stopping an abandoned statement: {error}");
                }
            });
        }
    }
}

fn check_version(version: &str) -> Result<()> {
    let numbers: Vec<u32> = version.split(['.', '-']).map_while(|number| number.parse().ok()).collect();
    if numbers[..] < if version.contains("MariaDB") { [10, 6, 0] } else { [8, 0, 17] }[..] {
        return Err(Error::failed(format!("Recoup needs MySQL 8.0.17 or MariaDB 10.6 or later, not {version}")));
    }
    Ok(())
}

fn bind<'a>(args: &[impl Borrow<Arg<'a>>]) -> MySqlArguments {
    let mut bound = MySqlArguments::default();
    bound.reserve(args.len(), packet_size(args));
    for arg in args {
        match arg.borrow() {
            Arg::Int(value) => Arguments::add(&mut bound, *value),
            Arg::Text(value) => Arguments::add(&mut bound, value.as_deref()),
        }
        .expect("MySQL encodes any integer and any text");
    }
    bound
}

/// No less than the bytes that carry `args`, with their types and lengths.
fn packet_size<'a>(args: &[impl Borrow<Arg<'a>>]) -> usize {
    let length = |arg: &Arg<'_>| if let Arg::Text(Some(text)) = arg { text.len() } else { 0 };
    args.iter().map(|arg| 12 + length(arg.borrow())).sum::<usize>() + 16
}
