//! A batch in partitions, each of which runs the chunk loop under a lease, checkpoint and receipt of its own.
//!
//! The task's own checkpoint keeps the one set of books, and a gate. The attempt ([`lead`]) opens the gate for a round,
//! and a partition commits only while the task is running and that round is open. Any server may take one ([`help`]).

mod help;
mod lead;
mod work;

pub(crate) use help::help;
pub(crate) use lead::stop;
pub(super) use lead::{halt, lead, plan};
use recoup_store::{Checkpoint, TaskId, Tx, to_json};
use serde::{Deserialize, Serialize};

use super::{Batch, Divisible, Finished, Tally, journal::Progress};
use crate::{
    Error, ErrorKind, Expression, Result, TaskContext,
    engine::{Shared, read},
    host,
};

/// How often the store is asked what other nodes have done.
const POLL: std::time::Duration = std::time::Duration::from_millis(250);

/// What the task's checkpoint says of its partitions.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Split {
    parts: Vec<Part>,
    round: u64,
    is_open: bool,
    /// Why a partition shut the gate, and whether no retry can mend that.
    failure: Option<(String, bool)>,
    /// What a node must see just as the attempt does, to take a partition.
    view: View,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Part {
    permille: Option<u16>,
    finished: Option<Finished>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct View {
    settings: String,
    input: String,
}

/// One partition in one round.
#[derive(Debug, Clone, Copy)]
pub(super) struct Partition {
    /// From 0.
    number: usize,
    of: usize,
    generation: i64,
    /// `None` for the attempt itself, which records the last receipts behind a shut gate.
    round: Option<u64>,
}

/// The task's own checkpoint.
struct Head {
    is_running: bool,
    checkpoint: Checkpoint,
    progress: Progress,
    split: Split,
}

impl Split {
    pub(super) fn lease_names(&self, id: TaskId<'_>) -> Vec<String> {
        (0..self.parts.len()).map(|number| lease_name(id, number)).collect()
    }
}

impl View {
    async fn of(batch: &Batch, task: &TaskContext) -> Result<Self> {
        let (source, require) = (divisible(batch)?, batch.require.iter().map(Expression::source).collect::<Vec<_>>());
        let (read, write) = (source.settings(task).await?, task.shared.whereabouts(batch.database()).await?);
        let settings = to_json(&(batch.meaning(), require, batch.skip.meaning(), batch.processors.len(), read, write));
        Ok(Self { settings: digest(&settings), input: digest(&source.fingerprint(task).await?) })
    }
}

impl Head {
    async fn read(tx: &mut Tx, id: TaskId<'_>) -> Result<Self> {
        let is_running = tx.is_running(id).await?;
        Self::new(is_running, tx.checkpoint(id).await?)
    }

    /// Until the transaction ends, no partition commits in the store, and the task keeps its state.
    async fn lock(tx: &mut Tx, id: TaskId<'_>) -> Result<Self> {
        let is_running = tx.lock_running(id).await?;
        Self::new(is_running, tx.checkpoint(id).await?)
    }

    fn new(is_running: bool, checkpoint: Checkpoint) -> Result<Self> {
        let mut progress = Progress::of(&checkpoint)?;
        Ok(Self { is_running, split: progress.split.take().unwrap_or_default(), progress, checkpoint })
    }

    async fn save(&self, tx: &mut Tx, id: TaskId<'_>) -> Result<()> {
        let parts = &self.split.parts;
        let known: Vec<_> = parts.iter().filter_map(|part| part.permille.map(usize::from)).collect();
        let permille = (!known.is_empty()).then(|| (known.iter().sum::<usize>() / parts.len()) as u16);
        let progress = Some(to_json(&Progress { split: Some(self.split.clone()), permille, ..self.progress.clone() }));
        tx.advance_checkpoint(id, &Checkpoint { chunks: self.checkpoint.chunks + 1, progress, ..self.checkpoint }).await
    }

    fn partitions(&self) -> impl Iterator<Item = Partition> + use<> {
        let (of, generation, round) = (self.split.parts.len(), self.checkpoint.generation, Some(self.split.round));
        (0..of).map(move |number| Partition { number, of, generation, round })
    }

    fn unfinished(&self) -> Vec<Partition> {
        self.partitions().filter(|partition| self.split.parts[partition.number].finished.is_none()).collect()
    }

    /// The fence that a partition's lease cannot give: the task's end, and its start from the first row.
    fn admit(&self, partition: Partition) -> Result<()> {
        let is_unfinished = self.split.parts.get(partition.number).is_some_and(|part| part.finished.is_none());
        let is_open = |round| self.is_open() && self.split.round == round && is_unfinished;
        if self.checkpoint.generation == partition.generation && partition.round.is_none_or(is_open) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Replaced, "the partition's round is over"))
    }

    fn is_open(&self) -> bool {
        self.is_running && self.split.is_open
    }
}

impl Partition {
    /// The name of its checkpoint and receipt. No task can have it.
    pub(super) fn name(self, task: &str) -> String {
        format!("{task}#{}", self.number + 1)
    }

    /// Fails unless it may commit.
    pub(super) async fn check(self, tx: &mut Tx, task: &TaskContext) -> Result<()> {
        Head::read(tx, task.id()).await?.admit(self)
    }

    /// The books of all partitions, in the database that decides whether a chunk commits. They are locked.
    pub(super) async fn lock_books(self, tx: &mut Tx, batch: &Batch, task: &TaskContext) -> Result<Tally> {
        let tally = if batch.database().is_some() {
            let id = TaskId { run: task.run_id(), task: &books_name(task) };
            let receipt = tx.lock_receipt(id, self.generation).await?;
            // The attempt fences the receipts as it ends, but it may have died, or found this one locked.
            read!(task.shared, |store| self.check(store, task).await)?;
            Progress::of(&receipt)?.tally
        } else {
            self.enter(tx, task).await?.progress.tally
        };
        Ok(tally.unwrap_or_else(|| Tally::new(&batch.totals)))
    }

    /// Stores what [`Partition::lock_books`] gave. The store's own books follow in [`Partition::report`].
    pub(super) async fn keep_books(self, tx: &mut Tx, batch: &Batch, task: &TaskContext, tally: Tally) -> Result<()> {
        if batch.database().is_none() {
            return Ok(());
        }
        let progress = to_json(&Progress { tally: Some(tally), ..Progress::default() });
        tx.amend_receipt(TaskId { run: task.run_id(), task: &books_name(task) }, &progress).await
    }

    /// Adds a commit's rows to the task's books, if it may commit.
    pub(super) async fn report(
        self,
        tx: &mut Tx,
        task: &TaskContext,
        permille: Option<u16>,
        rows: Option<&Tally>,
    ) -> Result<()> {
        let mut head = self.enter(tx, task).await?;
        head.split.parts[self.number].permille = permille;
        if let Some((all, rows)) = head.progress.tally.as_mut().zip(rows) {
            all.add(rows)?;
        }
        head.save(tx, task.id()).await
    }

    async fn enter(self, tx: &mut Tx, task: &TaskContext) -> Result<Head> {
        let head = Head::lock(tx, task.id()).await?;
        head.admit(self).map(|()| head)
    }
}

impl std::fmt::Display for Partition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "partition {} of {}", self.number + 1, self.of)
    }
}

impl Shared {
    /// Tells SQLite files apart, which each node may have its own of. A server has many addresses, and gives nothing.
    pub(super) async fn whereabouts(&self, database: Option<&str>) -> Result<String> {
        let opened = self.database(database).await?;
        Ok(if database.is_some() && opened.is_file() {
            [host::identity(), opened.name()].concat()
        } else {
            String::new()
        })
    }
}

fn divisible(batch: &Batch) -> Result<&dyn Divisible> {
    batch.read.divisible().ok_or_else(|| Error::failed("the batch began in partitions, which its source no longer has"))
}

/// The receipt in which another database keeps the books of all partitions.
fn books_name(task: &TaskContext) -> String {
    format!("{}#0", task.task())
}

fn lease_name(id: TaskId<'_>, number: usize) -> String {
    format!("part:{}/{}#{}", id.run, id.task, number + 1)
}

fn digest(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..32].to_owned()
}
