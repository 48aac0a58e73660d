//! What every run does to the store: it is claimed, saves a turn for each task, and is released.
//!
//! The runs of one node do each of these [`Together`]. Each is still fenced by its own lease.

use std::collections::{HashMap, HashSet};

use futures_util::FutureExt;
use recoup_core::Result;

use crate::{
    Lease, Node, Run, Task, Together, Tx,
    driver::{Arg, Pool, Rows, args, postgres},
    runs, tasks, transact,
};

/// An upsert finds its row by the index, whatever the statistics say.
const FENCE: &str = "insert into recoup_lease as l (name, epoch, turn) select name, 0, turn from v
    on conflict (name) do update set turn = excluded.turn
    where (l.id, l.epoch) in (select id, epoch from v) and l.turn < excluded.turn returning l.id";

#[derive(Default)]
pub(crate) struct Lines {
    claims: Together<Claim, Option<(Lease, Option<Run>)>>,
    turns: Together<Turn, bool>,
    releases: Together<(i64, i64), ()>,
}

/// A lease's name, and the run that must be new for it to be taken.
type Claim = (String, Option<Run>);

struct Turn {
    lease: Lease,
    number: i64,
    run_id: String,
    run: Option<Run>,
    tasks: Vec<Task>,
}

impl Node {
    /// Takes the lease `name` if there is none of that name, which is less work than [`Node::acquire`].
    ///
    /// # Errors
    /// If the store fails.
    pub async fn acquire_new(&self, name: String) -> Result<Option<Lease>> {
        Ok(self.claim((name, None)).await?.map(|(lease, _)| lease))
    }

    /// Stores a run unless it exists. If it is new, takes the lease `name` in the same commit, and gives the run as stored.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn create_and_acquire(&self, run: Run, name: String) -> Result<Option<(Lease, Run)>> {
        Ok(self.claim((name, Some(run))).await?.and_then(|(lease, run)| Some((lease, run?))))
    }

    async fn claim(&self, claim: Claim) -> Result<Option<(Lease, Option<Run>)>> {
        self.lines().claims.ask(self, claim, |node, claims| node.claim_all(claims).boxed()).await
    }

    async fn claim_all(&self, claims: &[Claim]) -> Result<Vec<Option<(Lease, Option<Run>)>>> {
        // Nodes that lock in one order cannot deadlock.
        let mut sorted: Vec<_> = claims.iter().collect();
        sorted.sort_by_key(|(name, _)| name);
        let (mut created, taken) = transact!(self.step(), |tx| {
            let created = tx.create_new_runs(sorted.iter().filter_map(|(_, run)| run.as_ref())).await?;
            let wanted = sorted.iter().filter(|(_, run)| run.as_ref().is_none_or(|run| created.contains_key(&run.id)));
            let sql = "insert into recoup_lease (name, node, epoch) select name, node, 1 from v where true
                on conflict do nothing returning id, epoch, name";
            let rows = Rows::new("name, node", wanted.map(|(name, _)| args![name, self.id()]));
            let taken = tx.with_rows(&rows, sql).await?;
            tx.check_format().await?;
            Ok((created, taken))
        })?;
        let mut taken = taken.iter().map(|row| Ok((row.text(2)?, row))).collect::<Result<HashMap<_, _>>>()?;
        let answer = |(name, run): &Claim| {
            let Some(row) = taken.remove(name) else { return Ok(None) };
            Ok(Some((self.lease_of(name, row)?, run.as_ref().and_then(|run| created.remove(&run.id)))))
        };
        claims.iter().map(answer).collect()
    }

    /// Says of each turn whether this call has applied it.
    async fn save_turns(&self, turns: &[Turn]) -> Result<Vec<bool>> {
        let passed = match &self.database().pool {
            Pool::Postgres(pool) if pool.keeps_sessions => self.save_at_once(pool, turns).await?,
            _ => transact!(self.step(), |tx| tx.save_turns(turns).await)?,
        };
        Ok(turns.iter().map(|turn| passed.contains(&(turn.lease.id, turn.lease.epoch))).collect())
    }

    /// One statement. Each turn's number is stored on its lease, so neither a replay nor a first try that arrives late
    /// can apply twice.
    async fn save_at_once(&self, pool: &postgres::Pool, turns: &[Turn]) -> Result<HashSet<(i64, i64)>> {
        let turns = latest_of_each_lease(turns);
        let fence = turns.iter().map(|Turn { lease, number, .. }| args![&*lease.name, lease.id, lease.epoch, *number]);
        let fence = Rows::new("name, id, epoch, turn", fence);
        let (writes, mut step) = (writes(&turns, "lease = any(array(select id from fence))"), self.step());
        let passed = loop {
            match pool.at_once((&fence, FENCE), &writes).await {
                Ok(passed) => break passed.iter().map(|row| row.int(0)).collect::<Result<HashSet<i64>>>()?,
                Err(error) => step.wait_out(error).await?,
            }
        };
        Ok(turns.iter().map(|turn| (turn.lease.id, turn.lease.epoch)).filter(|(id, _)| passed.contains(id)).collect())
    }

    async fn release_all(&self, leases: &[(i64, i64)]) -> Result<Vec<()>> {
        let rows = Rows::new("lease, held", leases.iter().map(|(id, epoch)| args![*id, *epoch]));
        let sql = "delete from recoup_lease where (id, epoch) in (select lease, held from v)";
        transact!(self.database().repeatable(), |tx| tx.with_rows(&rows, sql).await)?;
        Ok(vec![(); leases.len()])
    }
}

impl Lease {
    /// A step that does nothing but [`Tx::save_tasks`] and, if it is given the run, [`Tx::save_run`].
    ///
    /// # Errors
    /// As any step.
    pub async fn save_turn(&self, run_id: &str, run: Option<&Run>, tasks: Vec<Task>) -> Result<()> {
        let mut number = self.turns.lock().await;
        *number += 1;
        let turn = Turn { lease: self.clone(), number: *number, run_id: run_id.to_owned(), run: run.cloned(), tasks };
        if !self.node.lines().turns.ask(&self.node, turn, |node, turns| node.save_turns(turns).boxed()).await? {
            // Either an earlier try has committed, or the ordinary fence fails too.
            self.step().begin().await?.rollback().await;
        }
        Ok(())
    }

    /// Gives the lease up, if it is still held. Its id is never used again, so the fence stays shut.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn release(&self) -> Result<()> {
        let releases = &self.node.lines().releases;
        releases.ask(&self.node, (self.id, self.epoch), |node, leases| node.release_all(leases).boxed()).await
    }
}

impl Tx {
    async fn save_turns(&mut self, turns: &[Turn]) -> Result<HashSet<(i64, i64)>> {
        let mut turns = latest_of_each_lease(turns);
        let leases = (self.dialect().lookup)("recoup_lease", "l", "l.id = v.lease");
        let fence = format!("select l.id, l.epoch from v {leases} {}", self.fence_lock());
        let held = self.with_rows(&Rows::new("lease", turns.iter().map(|turn| args![turn.lease.id])), &fence).await?;
        let held = held.iter().map(|row| Ok((row.int(0)?, row.int(1)?))).collect::<Result<HashSet<_>>>()?;
        turns.retain(|turn| held.contains(&(turn.lease.id, turn.lease.epoch)));
        for (rows, sql) in writes(&turns, "true") {
            self.with_rows(&rows, &sql).await?;
        }
        Ok(held)
    }
}

/// A driver that was dropped may have left a turn in the line, beside that of the driver which has replaced it.
fn latest_of_each_lease(turns: &[Turn]) -> Vec<&Turn> {
    let mut turns: Vec<_> = turns.iter().collect();
    turns.sort_by_key(|Turn { lease, .. }| (&lease.name, -lease.id, -lease.epoch));
    turns.dedup_by(|one, other| one.lease.name == other.lease.name);
    turns
}

/// The statements that store those turns for whose `lease` the `condition` holds.
fn writes<'a>(turns: &[&'a Turn], condition: &str) -> [(Rows<'a>, String); 2] {
    let runs = turns.iter().filter_map(|turn| Some((runs::row(turn.run.as_ref()?), turn.lease.id)));
    let tasks = turns.iter().flat_map(|turn| turn.tasks.iter().map(|it| (tasks::row(&turn.run_id, it), turn.lease.id)));
    [(leased(runs::RUN, runs), runs::upsert(condition)), (leased(tasks::TASK, tasks), tasks::upsert(condition))]
}

fn leased<'a, const N: usize>(names: &str, rows: impl Iterator<Item = ([Arg<'a>; N], i64)>) -> Rows<'a> {
    let values = rows.flat_map(|(row, lease)| row.into_iter().chain([lease.into()])).collect();
    Rows { names: format!("{names}, lease").into(), width: N + 1, values }
}
