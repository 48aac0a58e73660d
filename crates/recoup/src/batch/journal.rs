//! Makes a task's database work happen exactly once, a chunk at a time.
//!
//! On the store, a chunk commits with its checkpoint. On another database it commits with a receipt, which the store
//! copies afterwards, so a crash between the two repeats nothing.

use std::time::Instant;

use async_trait::async_trait;
use indexmap::IndexMap;
use recoup_store::{Checkpoint, Database, NewEvent, NewItem, Queue, Skip, TaskId, Tx, to_json, transact};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    Tally,
    partition::{Partition, Split},
};
use crate::{Error, ErrorKind, Result, context::Held, engine::worth_another_try};

/// How far a task has come. It is stored with each chunk.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Progress {
    pub done: bool,
    pub position: Option<String>,
    pub sink_position: String,
    pub permille: Option<u16>,
    pub tally: Option<Tally>,
    /// Whether nothing that it has committed shows yet.
    pub all_or_nothing: bool,
    pub meaning: IndexMap<String, String>,
    pub fingerprint: String,
    /// Of a batch in partitions, until it is done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split: Option<Split>,
    /// Of one partition: which of the source's rows are its own.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub slice: String,
}

/// What the store keeps of one chunk, besides its progress.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Records {
    pub skips: Vec<Skip>,
    pub items: Vec<NewItem>,
    pub events: Vec<NewEvent>,
    /// The books of its own rows.
    pub tally: Option<Tally>,
}

/// The work of one transaction. It may be run again, each time from the committed progress.
#[async_trait]
pub(crate) trait Work: Send {
    async fn apply(&mut self, tx: &mut Tx, progress: &mut Progress) -> Result<Records>;
}

pub(crate) struct Journal<'a> {
    held: &'a Held,
    pub(super) partition: Option<Partition>,
    /// The task's, or the partition's.
    name: String,
    /// The other database, and this process's epoch there.
    other: Option<(&'a Database, i64)>,
    checkpoint: Checkpoint,
    pub progress: Progress,
    has_crashes: bool,
    /// Whether a statement of the next chunk committed by itself, and the chunk then never ended.
    pub is_torn: bool,
}

impl Progress {
    pub(crate) fn of(checkpoint: &Checkpoint) -> Result<Self> {
        parse(checkpoint.progress.as_deref())
    }
}

impl<'a> Journal<'a> {
    /// Reads where the task stands on `database`, or else on the store.
    pub(crate) async fn open(held: &'a Held, database: Option<&str>) -> Result<Self> {
        Self::open_part(held, database, None).await
    }

    /// The same for one partition, or else for the whole task.
    pub(super) async fn open_part(
        held: &'a Held,
        database: Option<&str>,
        partition: Option<Partition>,
    ) -> Result<Self> {
        let task = &held.context;
        let own_name = partition.map_or_else(|| task.task().to_owned(), |partition| partition.name(task.task()));
        let id = TaskId { run: task.run_id(), task: &own_name };
        let checkpoint = match held.take_opened() {
            Some(checkpoint) if partition.is_none() => checkpoint,
            _ => transact!(held.lease.step(), |tx| {
                check_gate(partition, tx, held).await?;
                tx.open_checkpoint(id).await
            })?,
        };
        let mut journal = Self {
            held,
            partition,
            name: own_name.clone(),
            other: None,
            progress: Progress::of(&checkpoint)?,
            checkpoint,
            has_crashes: held.crashes > 0,
            is_torn: false,
        };
        let has_receipt = !journal.progress.done && journal.progress.split.is_none();
        let Some(name) = database.filter(|_| has_receipt) else { return Ok(journal) };
        let other = held.context.shared.database(Some(name)).await?;
        let receipt = other.take_over_receipt(id, journal.checkpoint.generation).await?;
        journal.other = Some((other, receipt.epoch));
        let ahead = receipt.checkpoint.chunks - journal.checkpoint.chunks;
        match ahead {
            // The fence shows that this process was not replaced before it took the receipt over.
            0 if receipt.checkpoint.generation == journal.checkpoint.generation => {
                transact!(held.lease.step(), |tx| check_gate(partition, tx, held).await)?
            }
            1 if receipt.checkpoint.generation == journal.checkpoint.generation => match receipt.records.as_deref() {
                None => journal.is_torn = true,
                records => journal.copy(Progress::of(&receipt.checkpoint)?, &parse(records)?).await?,
            },
            _ => {
                // Its successor may have moved on meanwhile.
                transact!(held.lease.step(), |tx| check_gate(partition, tx, held).await)?;
                return Err(Error::failed(format!(
                    "the store has {} chunks of this task and the database `{name}` has {}: one of them was restored or \
                     replaced. Remove what the task wrote there and its rows in recoup_receipt, then run `recoup clear {} {}`",
                    journal.checkpoint.chunks,
                    receipt.checkpoint.chunks,
                    id.run,
                    task.task()
                )));
            }
        }
        Ok(journal)
    }

    /// Refuses to go on after a torn chunk, which `what` was cut off in.
    pub(crate) fn check_whole(&self, what: &str) -> Result<()> {
        if !self.is_torn {
            return Ok(());
        }
        let TaskId { run, task } = self.held.context.id();
        Err(Error::permanent(format!(
            "{what} commits by itself and was cut off, so nobody knows how much of it is done. Look in the database. \
             Then finish the task by hand and run `recoup mark`, or undo it and run `recoup clear {run} {task} --why …`"
        )))
    }

    /// Lets the work of a torn chunk be done again.
    pub(crate) async fn pass_over_torn(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_torn) {
            self.copy(self.progress.clone(), &Records::default()).await?;
        }
        Ok(())
    }

    /// Goes back to the first row. Only for work that is all on the store.
    pub(crate) async fn restart(&mut self) -> Result<()> {
        let id = self.held.context.id();
        self.checkpoint = transact!(self.held.lease.step(), |tx| {
            tx.restart_batch(id).await?;
            tx.open_checkpoint(id).await
        })?;
        self.progress = Progress::default();
        Ok(())
    }

    /// Commits the next chunk.
    pub(crate) async fn commit(&mut self, work: &mut impl Work) -> Result<()> {
        let Some((other, epoch)) = self.other else { return self.commit_in_store(work).await };
        let id = self.id();
        let (progress, records) = transact!(other.repeatable(), |tx| {
            tx.claim_receipt(id, epoch, self.checkpoint.chunks + 1).await?;
            let mut progress = self.progress.clone();
            let records = work.apply(tx, &mut progress).await?;
            tx.fill_receipt(id, epoch, &to_json(&progress), &to_json(&records)).await?;
            Ok((progress, records))
        })
        // Our own commit may have lost its reply. Opening the journal again tells.
        .map_err(|error| {
            if error.kind() == ErrorKind::Replaced { error.with_kind(ErrorKind::Transient) } else { error }
        })?;
        self.copy(progress, &records).await
    }

    /// Commits work that is all on the store, whichever database the chunks go to.
    pub(crate) async fn commit_in_store(&mut self, work: &mut impl Work) -> Result<()> {
        let (progress, checkpoint, has_events) = transact!(self.held.lease.step(), |tx| {
            let mut progress = self.progress.clone();
            let records = work.apply(tx, &mut progress).await?;
            let checkpoint = self.record(tx, &progress, &records).await?;
            Ok((progress, checkpoint, !records.events.is_empty()))
        })?;
        self.committed(progress, checkpoint, has_events);
        Ok(())
    }

    async fn copy(&mut self, progress: Progress, records: &Records) -> Result<()> {
        let checkpoint = transact!(self.held.lease.step(), |tx| self.record(tx, &progress, records).await)?;
        self.committed(progress, checkpoint, !records.events.is_empty());
        Ok(())
    }

    async fn record(&self, tx: &mut Tx, progress: &Progress, records: &Records) -> Result<Checkpoint> {
        let id = self.held.context.id();
        let next =
            Checkpoint { chunks: self.checkpoint.chunks + 1, progress: Some(to_json(progress)), ..self.checkpoint };
        if let Some(partition) = self.partition {
            partition.report(tx, &self.held.context, progress.permille, records.tally.as_ref()).await?;
        }
        tx.advance_checkpoint(self.id(), &next).await?;
        tx.add_skips(&records.skips).await?;
        tx.stage_items(id, &records.items).await?;
        tx.add_events(Queue::Outbox, &records.events).await?;
        if self.has_crashes {
            tx.forget_crashes(id).await?;
        }
        Ok(next)
    }

    fn committed(&mut self, progress: Progress, checkpoint: Checkpoint, has_events: bool) {
        (self.progress, self.checkpoint, self.has_crashes) = (progress, checkpoint, false);
        if has_events {
            self.held.context.shared.new_events.send_replace(());
        }
    }

    pub(crate) fn chunks(&self) -> i64 {
        self.checkpoint.chunks
    }

    fn id(&self) -> TaskId<'_> {
        TaskId { run: self.held.context.run_id(), task: &self.name }
    }
}

async fn check_gate(partition: Option<Partition>, tx: &mut Tx, held: &Held) -> Result<()> {
    if let Some(partition) = partition { partition.check(tx, &held.context).await } else { Ok(()) }
}

/// Decides whether a task opens its journal again after a lost connection.
#[derive(Default)]
pub(crate) struct Reopening(Option<(i64, Instant)>);

impl Reopening {
    /// It does for as long as it makes progress, and for a while without.
    pub(crate) async fn is_worthwhile<T: Sync>(&mut self, result: &Result<T>, chunks: i64) -> bool {
        let since = self.0.filter(|(seen, _)| *seen == chunks).map_or_else(Instant::now, |(_, since)| since);
        self.0 = Some((chunks, since));
        worth_another_try(result.as_ref().err(), since).await
    }
}

fn parse<T: DeserializeOwned + Default>(stored: Option<&str>) -> Result<T> {
    let parsed = stored.map_or_else(|| Ok(T::default()), serde_json::from_str);
    parsed.map_err(|error| Error::failed(format!("the task's checkpoint cannot be read: {error}")))
}
