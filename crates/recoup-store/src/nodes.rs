//! The processes that share a store, and their heartbeats.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use jiff::Timestamp;
use recoup_core::{Error, ErrorKind, Result, pace};

use crate::{
    Database, Tx,
    driver::{Pool, Record, args},
    transact,
    turns::Lines,
};

/// A dead node's row stays this long, so that one which was only frozen can still look its commits up.
const KEEP_DEAD_MICROS: i64 = 7 * 86_400 * 1_000_000;
/// A connection whose server has vanished gives no error, so a heartbeat leaves it after this long.
const TO_ANSWER: Duration = Duration::from_secs(15);
/// An advisory lock's key has 31 bits for the node.
const MARKS: i64 = 1 << 31;

/// One process's membership of the store.
#[derive(Clone)]
pub struct Node(Arc<Membership>);

struct Membership {
    database: Database,
    id: i64,
    host: String,
    lease: Duration,
    tickets: Mutex<Tickets>,
    lines: Lines,
}

#[derive(Default)]
struct Tickets {
    next: i64,
    /// Those below it are deleted. Beside a long transaction, their dead index entries would be read at every beat.
    forgotten: i64,
    in_use: BTreeSet<i64>,
}

/// The number under which a transaction can be looked up, for as long as this lives.
pub(crate) struct Ticket<'a> {
    pub node: &'a Node,
    pub step: i64,
}

/// A node as the store has it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    /// A node that joins later has a higher one.
    pub id: i64,
    /// The host and the process id that it joined with.
    pub process: (String, u32),
    /// When it joined.
    pub joined_at: Timestamp,
    /// Its last heartbeat.
    pub seen_at: Timestamp,
    /// Whether its time has not run out.
    pub is_live: bool,
    /// Whether it has stopped in good order.
    pub has_left: bool,
    /// What it says of itself.
    pub profile: String,
}

impl Node {
    /// As [`Node::join_as`], for a process that says nothing of itself.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn join(database: &Database, host: &str, pid: u32, lease: Duration) -> Result<Self> {
        Self::join_as(database, (host, pid), lease, "{}").await
    }

    /// Joins. Processes that give the same `host` can see each other's process ids.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn join_as(
        database: &Database,
        (host, pid): (&str, u32),
        lease: Duration,
        profile: &str,
    ) -> Result<Self> {
        let id = transact!(database.repeatable(), |tx| {
            let now = tx.dialect().now;
            let gone = format!("select id from recoup_node where alive_until < {now} - {KEEP_DEAD_MICROS}");
            tx.script(&format!(
                "delete from recoup_commit where node in ({gone}); delete from recoup_node where id in ({gone})"
            ))
            .await?;
            let sql = format!(
                "insert into recoup_node (host, pid, joined_at, seen_at, alive_until, profile)
                values ($1, $2, {now}, {now}, {now} + $3, $4) returning id"
            );
            tx.query_one(&sql, &args![host, pid, micros(lease), profile]).await?.int(0)
        })?;
        database.contact.heard(pace::longest_gap(lease));
        let (database, host) = (database.clone(), host.to_owned());
        Ok(Self(Arc::new(Membership { database, id, host, lease, tickets: Mutex::default(), lines: Lines::default() })))
    }

    /// Its [`Member::id`].
    pub fn id(&self) -> i64 {
        self.0.id
    }

    /// The store.
    pub fn database(&self) -> &Database {
        &self.0.database
    }

    /// How long this node's leases outlive its last heartbeat.
    pub fn lease(&self) -> Duration {
        self.0.lease
    }

    /// Replaces its [`Member::profile`].
    ///
    /// # Errors
    /// If the store fails.
    pub async fn set_profile(&self, profile: &str) -> Result<()> {
        let sql = "update recoup_node set profile = $2 where id = $1";
        transact!(self.database().repeatable(), |tx| tx.execute(sql, &args![self.id(), profile]).await).map(drop)
    }

    /// Tries once to renew all of this node's leases.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn heartbeat(&self) -> Result<()> {
        let (first, oldest) = {
            let tickets = self.tickets();
            (tickets.forgotten, tickets.in_use.first().copied().unwrap_or(tickets.next))
        };
        let database = self.database();
        let beat = async {
            let forget =
                format!("delete from recoup_commit where node = {} and step >= {first} and step < {oldest}", self.id());
            let (mut tx, _) = database.begin(&forget).await?;
            tx.renew(self).await?;
            self.evict_silent(&mut tx).await?;
            tx.commit().await
        };
        let patience = if let Pool::Sqlite(_) = database.pool { Duration::MAX } else { TO_ANSWER };
        tokio::time::timeout(patience, beat).await.map_err(|_| Error::new(ErrorKind::Transient, "no answer"))??;
        self.tickets().forgotten = oldest;
        database.contact.heard(pace::longest_gap(self.lease()));
        Ok(())
    }

    /// Whether another node's silence says that it is dead.
    ///
    /// It does not while this node's own heartbeats fail, nor just after: what held them up may have held up everyone's.
    pub fn can_judge_silence(&self) -> bool {
        self.database().contact.steady_for() >= pace::time_to_return(self.lease())
    }

    /// Leaves, which frees all of this node's leases, and leaves no trace.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn leave(&self) -> Result<()> {
        self.end(|_| "delete from recoup_node".to_owned()).await
    }

    /// As [`Node::leave`], but [`Tx::members`] still tells what it was.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn sign_off(&self) -> Result<()> {
        self.end(|now| format!("update recoup_node set has_left = 1, seen_at = {now}, alive_until = {now}")).await
    }

    async fn end(&self, change: impl FnOnce(&str) -> String) -> Result<()> {
        let (id, (mut tx, _)) = (self.id(), self.database().begin("").await?);
        let change = change(tx.dialect().now);
        tx.script(&format!("{change} where id = {id}; delete from recoup_commit where node = {id}")).await?;
        tx.commit().await
    }

    /// A call by which a PostgreSQL transaction shows, until it ends, that it is this node's.
    pub(crate) fn mark(&self) -> String {
        format!("pg_advisory_xact_lock_shared('recoup_node'::regclass::oid::int, {})", self.id() % MARKS)
    }

    /// Ends the transactions that wait for a silent node. PostgreSQL's idle timeout misses those within a `COPY`.
    pub(crate) async fn evict_silent(&self, tx: &mut Tx) -> Result<()> {
        if !matches!(self.database().pool, Pool::Postgres(_)) || !self.can_judge_silence() {
            return Ok(());
        }
        let sql = format!(
            "select pg_terminate_backend(a.pid) from pg_locks l join pg_stat_activity a on a.pid = l.pid
            where l.locktype = 'advisory' and l.classid = 'recoup_node'::regclass and l.objsubid = 2
                and a.datname = current_database() and a.usename = current_user and a.wait_event_type = 'Client'
                and exists (select 1 from recoup_node n where n.id % {MARKS} = l.objid::bigint and n.id <> {} and {} = 0)",
            self.id(),
            tx.is_live()
        );
        tx.script(&sql).await.map(drop)
    }

    pub(crate) fn host(&self) -> &str {
        &self.0.host
    }

    pub(crate) fn lines(&self) -> &Lines {
        &self.0.lines
    }

    pub(crate) fn ticket(&self) -> Ticket<'_> {
        let mut tickets = self.tickets();
        let step = tickets.next;
        tickets.next += 1;
        tickets.in_use.insert(step);
        Ticket { node: self, step }
    }

    fn tickets(&self) -> MutexGuard<'_, Tickets> {
        self.0.tickets.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.node.tickets().in_use.remove(&self.step);
    }
}

impl Tx {
    /// The time on the database's clock, which every node shares.
    pub async fn now(&mut self) -> Result<Timestamp> {
        self.query_one(&format!("select {}", self.dialect().now), &[]).await?.time(0)
    }

    /// The nodes that are live, or were `within` the last so long, in the order in which they joined.
    pub async fn members(&mut self, within: Duration) -> Result<Vec<Member>> {
        let now = self.dialect().now;
        let sql = format!(
            "select id, host, pid, joined_at, seen_at, {}, has_left, profile from recoup_node n
            where alive_until > {now} - $1 order by id",
            self.is_live()
        );
        let read = |row: &Record| {
            Ok(Member {
                id: row.int(0)?,
                process: (row.text(1)?, row.int(2)?),
                joined_at: row.time(3)?,
                seen_at: row.time(4)?,
                is_live: row.flag(5)?,
                has_left: row.flag(6)?,
                profile: row.text(7)?,
            })
        };
        self.query(&sql, &args![micros(within)]).await?.iter().map(read).collect()
    }

    /// A column that says whether the time of the node `n` has not run out.
    pub(crate) fn is_live(&self) -> String {
        format!("cast(case when n.has_left = 0 and n.alive_until > {} then 1 else 0 end as bigint)", self.dialect().now)
    }

    pub(crate) async fn renew(&mut self, node: &Node) -> Result<()> {
        let now = self.dialect().now;
        let sql =
            format!("update recoup_node set seen_at = {now}, alive_until = {now} + $2 where id = $1 and has_left = 0");
        self.execute(&sql, &args![node.id(), micros(node.lease())]).await.map(drop)
    }
}

fn micros(duration: Duration) -> i64 {
    duration.as_micros().min(i64::MAX as u128 / 2) as i64
}
