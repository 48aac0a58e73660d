//! Which process may drive what. Time decides when a lease may be taken; only the epoch decides who may commit.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use jiff::Timestamp;
use recoup_core::Result;

use crate::{Database, Tx, driver::args, transact};

/// A dead node's row stays this long, so that one which was only frozen can still look its commits up.
const KEEP_DEAD_MICROS: i64 = 7 * 86_400 * 1_000_000;

/// One process's membership of the store.
#[derive(Clone)]
pub struct Node(Arc<Membership>);

struct Membership {
    database: Database,
    id: i64,
    host: String,
    lease: Duration,
    tickets: Mutex<Tickets>,
}

#[derive(Default)]
struct Tickets {
    next: i64,
    in_use: BTreeSet<i64>,
}

/// The number under which a transaction can be looked up, for as long as this lives.
pub(crate) struct Ticket<'a> {
    pub node: &'a Node,
    pub step: i64,
}

/// The right to drive one run or one destination.
#[derive(Clone)]
pub struct Lease {
    pub(crate) node: Node,
    pub(crate) id: i64,
    pub(crate) epoch: i64,
    pub(crate) name: Arc<str>,
    /// How many steps of one statement it has begun. They take turns by this lock.
    pub(crate) turns: Arc<tokio::sync::Mutex<i64>>,
}

impl Node {
    /// Joins. Processes that give the same `host` can see each other's process ids.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn join(database: &Database, host: &str, pid: u32, lease: Duration) -> Result<Self> {
        let id = transact!(database.repeatable(), |tx| {
            let now = tx.dialect().now;
            let gone = format!("select id from recoup_node where alive_until < {now} - {KEEP_DEAD_MICROS}");
            tx.script(&format!(
                "delete from recoup_commit where node in ({gone}); delete from recoup_node where id in ({gone})"
            ))
            .await?;
            let sql =
                format!("insert into recoup_node (host, pid, alive_until) values ($1, $2, {now} + $3) returning id");
            tx.query_one(&sql, &args![host, pid, micros(lease)]).await?.int(0)
        })?;
        let (database, host) = (database.clone(), host.to_owned());
        Ok(Self(Arc::new(Membership { database, id, host, lease, tickets: Mutex::default() })))
    }

    /// The store.
    pub fn database(&self) -> &Database {
        &self.0.database
    }

    /// How long this node's leases outlive its last heartbeat.
    pub fn lease(&self) -> Duration {
        self.0.lease
    }

    /// Renews all of this node's leases.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn heartbeat(&self) -> Result<()> {
        let oldest = {
            let tickets = self.tickets();
            tickets.in_use.first().copied().unwrap_or(tickets.next)
        };
        transact!(self.database().repeatable(), |tx| {
            tx.renew(self).await?;
            tx.execute("delete from recoup_commit where node = $1 and step < $2", &args![self.id(), oldest]).await
        })
        .map(drop)
    }

    /// Leaves, which frees all of this node's leases.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn leave(&self) -> Result<()> {
        let id = self.id();
        let sql = format!("delete from recoup_node where id = {id}; delete from recoup_commit where node = {id}");
        self.database().begin(&sql).await?.0.commit().await
    }

    /// Takes the lease `name` unless a live node holds it. `is_dead` judges a process id on this node's own host.
    ///
    /// Taking it again while holding it fences this node's earlier holder too.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn acquire(&self, name: &str, is_dead: impl Fn(u32) -> bool + Sync) -> Result<Option<Lease>> {
        transact!(self.database().repeatable(), |tx| {
            let (now, skip_locked) = (tx.dialect().now, tx.dialect().skip_locked);
            let create = "insert into recoup_lease (name, epoch) select $1, 0
                where not exists (select 1 from recoup_lease where name = $1) on conflict do nothing";
            tx.execute(create, &args![name]).await?;
            let lock = format!("select id, node from recoup_lease where name = $1 {skip_locked}");
            let Some(lease) = tx.query_first(&lock, &args![name]).await? else { return Ok(None) };
            let live = format!("select host, pid from recoup_node where id = $1 and id <> $2 and alive_until > {now}");
            if let Some(holder) = tx.query_first(&live, &args![lease.maybe_int(1)?, self.id()]).await?
                && !(holder.text(0)? == self.0.host && is_dead(holder.int(1)?))
            {
                return Ok(None);
            }
            let (id, take) = (
                lease.int(0)?,
                "update recoup_lease set node = $2, epoch = epoch + 1, turn = 0 where id = $1 returning epoch",
            );
            let epoch = tx.query_one(take, &args![id, self.id()]).await?.int(0)?;
            Ok(Some(Lease { node: self.clone(), id, epoch, name: name.into(), turns: Arc::default() }))
        })
    }

    /// Gives up this node's leases, except those whose names start with `kept`.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn release_all_but(&self, kept: &str) -> Result<()> {
        let sql = "update recoup_lease set node = null, epoch = epoch + 1 where node = $1 and name not like $2 || '%'";
        transact!(self.database().repeatable(), |tx| tx.execute(sql, &args![self.id(), kept]).await).map(drop)
    }

    pub(crate) fn id(&self) -> i64 {
        self.0.id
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

impl Lease {
    /// Gives the lease up, if it is still held.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn release(&self) -> Result<()> {
        let sql = "update recoup_lease set node = null, epoch = epoch + 1 where id = $1 and epoch = $2";
        transact!(self.node.database().repeatable(), |tx| tx.execute(sql, &args![self.id, self.epoch]).await).map(drop)
    }
}

impl Tx {
    /// The time on the database's clock, which every node shares.
    pub async fn now(&mut self) -> Result<Timestamp> {
        self.query_one(&format!("select {}", self.dialect().now), &[]).await?.time(0)
    }

    /// As [`Tx::holder`], for each lease that starts with `prefix` and was first taken later than `name`.
    pub async fn later_holders(&mut self, prefix: &str, name: &str) -> Result<Vec<(String, u32)>> {
        let sql = format!(
            "select n.host, n.pid from recoup_lease l join recoup_node n on n.id = l.node
            where l.name like $1 || '%' and l.id > (select id from recoup_lease where name = $2) and n.alive_until > {}",
            self.dialect().now
        );
        self.query(&sql, &args![prefix, name]).await?.iter().map(|row| Ok((row.text(0)?, row.int(1)?))).collect()
    }

    /// The host and process id of the node that holds the lease `name`, unless its time has run out.
    pub async fn holder(&mut self, name: &str) -> Result<Option<(String, u32)>> {
        let sql = format!(
            "select host, pid from recoup_node
            where id = (select node from recoup_lease where name = $1) and alive_until > {}",
            self.dialect().now
        );
        self.query_first(&sql, &args![name]).await?.map(|row| Ok((row.text(0)?, row.int(1)?))).transpose()
    }

    /// Whether `node` holds the lease `name`.
    pub async fn holds(&mut self, node: &Node, name: &str) -> Result<bool> {
        let sql = "select 1 from recoup_lease where name = $1 and node = $2";
        Ok(self.query_first(sql, &args![name, node.id()]).await?.is_some())
    }

    pub(crate) async fn renew(&mut self, node: &Node) -> Result<()> {
        let sql = format!("update recoup_node set alive_until = {} + $2 where id = $1", self.dialect().now);
        self.execute(&sql, &args![node.id(), micros(node.lease())]).await.map(drop)
    }
}

fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX / 2)
}
