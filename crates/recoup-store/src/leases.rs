//! Which process may drive what. Time decides when a lease may be taken; only the epoch decides who may commit.

use std::sync::Arc;

use recoup_core::Result;

use crate::{
    Node, Tx,
    driver::{Connection, Record, Rows, args},
    transact,
};

/// The right to drive one run or one destination.
#[derive(Clone)]
pub struct Lease {
    pub(crate) node: Node,
    pub(crate) id: i64,
    pub(crate) epoch: i64,
    pub(crate) name: Arc<str>,
    /// How many turns it has begun to save. They follow each other by this lock.
    pub(crate) turns: Arc<tokio::sync::Mutex<i64>>,
}

/// A lease, and the node that took it last and has neither released it nor left.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Holding {
    /// The lease's name.
    pub name: String,
    /// The node's id.
    pub node: i64,
    /// Its host and process id.
    pub process: (String, u32),
    /// Whether its time has not run out.
    pub is_live: bool,
}

impl Node {
    /// Takes the lease `name` unless a live node holds it. `is_dead` judges a process id on this node's own host.
    ///
    /// Taking it again while holding it fences this node's earlier holder too.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn acquire(&self, name: &str, is_dead: impl Fn(u32) -> bool + Sync) -> Result<Option<Lease>> {
        transact!(self.database().repeatable(), |tx| {
            let create = "insert into recoup_lease (name, node, epoch) select $1, $2, 1
                where not exists (select 1 from recoup_lease where name = $1) on conflict do nothing returning id, epoch";
            let taken = match tx.query_first(create, &args![name, self.id()]).await? {
                None => self.take_over(tx, name, &is_dead).await?,
                created => created,
            };
            // Only now, since a migration ends the leases that were written before it.
            tx.check_format().await?;
            taken.map(|row| self.lease_of(name, &row)).transpose()
        })
    }

    /// Gives up this node's leases, except those whose names start with `kept`.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn release_all_but(&self, kept: &str) -> Result<()> {
        let sql = "delete from recoup_lease where node = $1 and name not like $2 || '%'";
        transact!(self.database().repeatable(), |tx| tx.execute(sql, &args![self.id(), kept]).await).map(drop)
    }

    async fn take_over(&self, tx: &mut Tx, name: &str, is_dead: &impl Fn(u32) -> bool) -> Result<Option<Record>> {
        let lock = format!("select id from recoup_lease where name = $1 {}", tx.dialect().skip_locked);
        let lease = tx.query_first(&lock, &args![name]).await?;
        let is_kept = |Holding { node, process: (host, pid), is_live, .. }: &Holding| {
            *node != self.id() && (*is_live || !self.can_judge_silence()) && !(host == self.host() && is_dead(*pid))
        };
        if tx.holdings(&[name]).await?.iter().any(is_kept) {
            return Ok(None);
        }
        let Some(lease) = lease else { return self.evict_silent(tx).await.map(|()| None) };
        let take = "update recoup_lease set node = $2, epoch = epoch + 1, turn = 0 where id = $1 returning id, epoch";
        tx.query_first(take, &args![lease.int::<i64>(0)?, self.id()]).await
    }

    pub(crate) fn lease_of(&self, name: &str, row: &Record) -> Result<Lease> {
        Ok(Lease { node: self.clone(), id: row.int(0)?, epoch: row.int(1)?, name: name.into(), turns: Arc::default() })
    }
}

impl Tx {
    /// Who holds these leases.
    pub async fn holdings(&mut self, names: &[impl AsRef<str> + Sync]) -> Result<Vec<Holding>> {
        let sql = self.holdings_in(&format!("v {}", (self.dialect().lookup)("recoup_lease", "l", "l.name = v.wanted")));
        let names = Rows::new("wanted", names.iter().map(|name| args![name.as_ref()]));
        self.with_rows(&names, &sql).await?.iter().map(read_holding).collect()
    }

    /// Who holds what, by the lease's name.
    pub async fn all_holdings(&mut self) -> Result<Vec<Holding>> {
        let sql = self.holdings_in("recoup_lease l") + " order by l.name";
        self.query(&sql, &[]).await?.iter().map(read_holding).collect()
    }

    /// The host and process id of the node that holds the lease `name`, unless its time has run out.
    pub async fn holder(&mut self, name: &str) -> Result<Option<(String, u32)>> {
        Ok(self.holdings(&[name]).await?.pop().filter(|holding| holding.is_live).map(|holding| holding.process))
    }

    /// Whether `node` holds the lease `name`.
    pub async fn holds(&mut self, node: &Node, name: &str) -> Result<bool> {
        Ok(self.holdings(&[name]).await?.iter().any(|holding| holding.node == node.id()))
    }

    /// The words that keep a lease from changing hands until the transaction ends.
    pub(crate) fn fence_lock(&self) -> &'static str {
        if let Connection::Postgres(_) = self.connection { "for key share" } else { "" }
    }

    fn holdings_in(&self, leases: &str) -> String {
        let node = (self.dialect().lookup)("recoup_node", "n", "n.id = l.node and n.has_left = 0");
        format!("select l.name, n.id, n.host, n.pid, {} from {leases} {node}", self.is_live())
    }
}

fn read_holding(row: &Record) -> Result<Holding> {
    Ok(Holding { name: row.text(0)?, node: row.int(1)?, process: (row.text(2)?, row.int(3)?), is_live: row.flag(4)? })
}
