//! PostgreSQL. Every setting is local to its transaction, so a pooler in transaction mode can stand in between.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::TryStreamExt;
use recoup_core::{Error, ErrorKind, Result};
use sqlx::{
    Arguments, AssertSqlSafe, Connection as _, Executor, PgConnection, Postgres, Row, SqlSafeStr,
    postgres::{PgArguments, PgDatabaseError, PgPoolOptions, PgSeverity, PgTransactionManager},
    query::Query,
};
use sqlx_core::transaction::TransactionManager;

pub(super) use super::postgres_url::{Url, describe};
use super::{
    Arg, CONNECT_TIMEOUT, Dialect, Record, Rows, Tables, like_pattern,
    spare::{Connections, Lent},
};

const OLDEST_SERVER: u32 = 140_000;

/// The server's durability, and whether it got our startup message. A pooler sends its own, and sets ours afterwards.
const FIRST_QUESTION: &str =
    "select current_setting('synchronous_commit'), bool_and(source = 'client') from pg_settings
    where name in ('application_name', 'client_encoding', 'DateStyle', 'TimeZone') and setting <> ''";

/// Our statements are all index lookups, and queues outgrow their statistics and any cached plan within seconds.
const PLANNER_SETTINGS: [(&str, &str); 7] = [
    ("enable_seqscan", "off"),
    ("enable_bitmapscan", "off"),
    ("enable_hashjoin", "off"),
    ("enable_mergejoin", "off"),
    ("enable_material", "off"),
    ("jit", "off"),
    ("plan_cache_mode", "force_custom_plan"),
];

pub(crate) const DIALECT: Dialect = Dialect {
    now: "(extract(epoch from clock_timestamp()) * 1000000)::bigint",
    for_update: "for update",
    for_share: "for share",
    skip_locked: "for update skip locked",
    same_as: "is not distinct from",
    matches: ("like", like_pattern),
    // The planner cannot see through `offset 0`.
    lookup: |table, alias, on| {
        format!("cross join lateral (select * from {table} {alias} where {on} offset 0) {alias}")
    },
    schema: &[
        ("{id}", "bigint generated always as identity primary key"),
        ("{bigint}", "bigint"),
        ("{bytes}", "bytea"),
        ("{compact}", ""),
        // Room for a second version of each row, so that an update stays on its page and touches no index.
        ("{roomy}", " with (fillfactor = 30)"),
        ("{uuid}", "uuid"),
        ("{new_uuid}", "gen_random_uuid()"),
        ("{instant}", "timestamptz"),
        ("{current_instant}", "now()"),
    ],
};

/// The casts that the server wants for the parameters of users' statements, by statement.
pub(crate) type Casts = Arc<Mutex<HashMap<String, Arc<[String]>>>>;

#[derive(Clone)]
pub(crate) struct Pool {
    pub connections: Connections,
    /// The value of `synchronous_commit` for our own commits.
    durability: &'static str,
    /// Whether a connection keeps its session between transactions, and with that its prepared statements.
    pub keeps_sessions: bool,
    pub begin: Arc<str>,
    pub begin_snapshot: Arc<str>,
    casts: Casts,
    tables: Tables,
}

pub(crate) struct Connection {
    pub inner: Lent,
    pub casts: Casts,
    pub tables: Tables,
    /// `None` if it is not known.
    pub planner: Option<Planner>,
    keeps_session: bool,
}

/// Whose settings the planner has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Planner {
    Ours,
    Users,
}

impl Planner {
    fn script(self) -> String {
        let set = |(name, ours)| format!("set local {name} to {};", if self == Self::Ours { ours } else { "default" });
        PLANNER_SETTINGS.map(set).concat()
    }
}

impl Pool {
    pub(super) async fn open(url: Url, connections: u32, idle_limit: Duration) -> Result<Self> {
        // A pool hides why it cannot connect, so the first connection is made by hand.
        let mut first = url.connect().await?;
        let pool = PgPoolOptions::new().max_connections(connections).acquire_timeout(CONNECT_TIMEOUT);
        let connections = |keeps_sessions| {
            let options = url.options.statement_cache_capacity(if keeps_sessions { 256 } else { 0 });
            Connections::new(pool.test_before_acquire(false).connect_lazy_with(options))
        };
        let opened = Self::on(connections, &mut first, url.allows_prepared, idle_limit).await;
        let _ = first.close().await;
        opened
    }

    /// Learns from `first` how to begin transactions. `connections` is told whether they will keep their sessions.
    pub(super) async fn on(
        connections: impl FnOnce(bool) -> Connections,
        first: &mut PgConnection,
        allows_prepared: bool,
        idle_limit: Duration,
    ) -> Result<Self> {
        if first.server_version_num().is_some_and(|version| version < OLDEST_SERVER) {
            return Err(Error::failed("Recoup needs PostgreSQL 14 or later"));
        }
        let mut begin = format!(
            "begin isolation level read committed; set local idle_in_transaction_session_timeout = {}",
            idle_limit.as_millis().min(i32::MAX as u128)
        );
        let answer = first.fetch_one(FIRST_QUESTION).await.map_err(super::translate)?;
        let durability: &str = answer.try_get(0).map_err(super::translate)?;
        let keeps_sessions = allows_prepared && answer.try_get(1).map_err(super::translate)?;
        // A stricter setting, such as remote_apply, is left alone.
        let durability = if durability == "remote_apply" { "remote_apply" } else { "on" };
        begin += &format!("; set local synchronous_commit = {durability}");
        let mut begin_snapshot = "begin isolation level repeatable read read only".to_owned();
        // Stops the statement of a client that died. Servers on Windows lack it.
        let notice_death = "; set local client_connection_check_interval = 1000";
        if first.execute(AssertSqlSafe(format!("begin{notice_death}; rollback"))).await.is_ok() {
            begin += notice_death;
            begin_snapshot += notice_death;
        } else {
            first.execute("rollback").await.map_err(super::translate)?;
        }
        begin += &format!("; {}", Planner::Ours.script());
        Ok(Self {
            connections: connections(keeps_sessions),
            durability,
            keeps_sessions,
            begin: begin.into(),
            begin_snapshot: begin_snapshot.into(),
            casts: Casts::default(),
            tables: Tables::default(),
        })
    }

    pub(super) async fn acquire(&self, planner: Planner) -> Result<Connection> {
        let inner = self.connections.acquire().await.map_err(super::translate)?;
        Ok(Connection {
            inner,
            casts: Arc::clone(&self.casts),
            tables: Arc::clone(&self.tables),
            planner: Some(planner),
            keeps_session: self.keeps_sessions,
        })
    }

    /// Runs `fence` and then `writes`, each over its rows as `v`, as one durable statement outside any transaction block.
    /// It is planned with the server's own settings. The fence returns ids, which the writes see and the caller gets.
    ///
    /// Only if it `keeps_sessions`: a pooler may parse the statement in one session and run it in another.
    pub(crate) async fn at_once(&self, fence: (&Rows<'_>, &str), writes: &[(Rows<'_>, String)]) -> Result<Vec<Record>> {
        let mut bound = PgArguments::default();
        let mut sql = format!("with fence as ({})", over_arrays(fence.0, fence.1, &mut bound)?);
        for (at, (rows, write)) in writes.iter().enumerate().filter(|(_, (rows, _))| !rows.values.is_empty()) {
            sql += &format!(", s{at} as ({})", over_arrays(rows, write, &mut bound)?);
        }
        sql +=
            &format!(" select id, (select set_config('synchronous_commit', '{}', true)) from fence", self.durability);
        let mut connection = self.acquire(Planner::Users).await?;
        let passed = connection.fetch(sql, bound).await?;
        connection.inner.set_idle();
        Ok(passed)
    }

    /// A connection in a read-only transaction, which carries our planner settings and ends when it is dropped.
    pub(super) async fn reader(&self) -> Result<Connection> {
        let mut connection = self.acquire(Planner::Ours).await?;
        let begin = format!("begin isolation level read committed read only; {}", Planner::Ours.script());
        let begun = PgTransactionManager::begin(&mut connection.inner, Some(AssertSqlSafe(begin).into_sql_str()));
        begun.await.map_err(super::translate)?;
        Ok(connection)
    }
}

impl Connection {
    pub(super) fn query(&self, sql: &str, args: &[Arg<'_>]) -> Query<'static, Postgres, PgArguments> {
        args.iter().fold(sqlx::query(AssertSqlSafe(sql)).persistent(self.keeps_session), |query, arg| match arg {
            Arg::Int(value) => query.bind(*value),
            Arg::Text(value) => query.bind(value.as_deref()),
        })
    }

    pub(super) fn end_reading(&mut self) {
        PgTransactionManager::start_rollback(&mut self.inner);
    }

    pub(super) async fn use_planner(&mut self, planner: Planner) -> Result<()> {
        if self.planner != Some(planner) {
            self.inner.execute(AssertSqlSafe(planner.script())).await.map_err(super::translate)?;
            self.planner = Some(planner);
        }
        Ok(())
    }

    pub(crate) async fn with_arrays(&mut self, rows: &Rows<'_>, sql: &str) -> Result<Vec<Record>> {
        let mut bound = PgArguments::default();
        let sql = over_arrays(rows, sql, &mut bound)?;
        self.fetch(sql, bound).await
    }

    pub(super) async fn with_each(&mut self, statements: &[&(Rows<'_>, &str)]) -> Result<Vec<Record>> {
        let (mut bound, mut parts, mut returned) =
            (PgArguments::default(), Vec::new(), "select 0 where false".to_owned());
        for (at, (rows, sql)) in statements.iter().enumerate() {
            parts.push(format!("s{at} as ({})", over_arrays(rows, sql, &mut bound)?));
            if sql.ends_with("returning id") {
                returned += &format!(" union all select id from s{at}");
            }
        }
        self.fetch(format!("with {} {returned}", parts.join(", ")), bound).await
    }

    async fn fetch(&mut self, sql: String, bound: PgArguments) -> Result<Vec<Record>> {
        let returned = self.inner.fetch(sqlx::query_with(AssertSqlSafe(sql), bound).persistent(self.keeps_session));
        returned.map_ok(Record::Postgres).try_collect().await.map_err(super::translate)
    }
}

/// Binds each column as an array, and gives `sql` with their rows as its table `v`.
fn over_arrays(rows: &Rows<'_>, sql: &str, bound: &mut PgArguments) -> Result<String> {
    let mut arrays = Vec::new();
    for column in 0..rows.width {
        let cells = rows.values[column..].iter().step_by(rows.width);
        match rows.values[column] {
            Arg::Int(_) => bound.add(cells.map(int).collect::<Vec<_>>()),
            Arg::Text(_) => bound.add(cells.map(text).collect::<Vec<_>>()),
        }
        .map_err(Error::failed)?;
        arrays.push(format!("${}", bound.len()));
    }
    Ok(format!("with v({}) as (select * from unnest({})) {sql}", rows.names, arrays.join(", ")))
}

fn int(arg: &Arg<'_>) -> Option<i64> {
    if let Arg::Int(value) = arg { *value } else { None }
}

fn text<'a>(arg: &'a Arg<'_>) -> Option<&'a str> {
    if let Arg::Text(value) = arg { value.as_deref() } else { None }
}

pub(super) fn translate(error: &PgDatabaseError) -> Error {
    let code = error.code();
    // https://www.postgresql.org/docs/current/errcodes-appendix.html
    let kind = match (code.get(..2).unwrap_or_default(), code) {
        (_, "23505" | "23P01") => ErrorKind::Unique,
        ("23", _) | (_, "P0001") => ErrorKind::Constraint,
        ("22", _) | (_, "54000") => ErrorKind::Invalid,
        ("08" | "40", _) | (_, "25P03" | "53300" | "55P03" | "57P01" | "57P02" | "57P03") => ErrorKind::Transient,
        (_, "53100") => ErrorKind::Full,
        (_, "0A000") if error.routine() == Some("RevalidateCachedQuery") => ErrorKind::Transient,
        ("57", _) if error.severity() == PgSeverity::Fatal => ErrorKind::Transient,
        _ => ErrorKind::Failed,
    };
    match error.detail().filter(|_| kind == ErrorKind::Unique || code == "23503") {
        Some(detail) => Error::new(kind, format!("{}: {detail}", error.message())),
        None => Error::new(kind, error.message()),
    }
}
