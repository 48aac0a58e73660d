//! The batch loop: one task reads and prepares ahead, while this one commits chunk after chunk.

use std::sync::Arc;

use async_trait::async_trait;
use recoup_store::{KnownKey, Tx};
use tokio::{sync::mpsc, task::JoinSet};

use super::{
    Batch, Finished, Reader, Rejection, SkipClass, Tally, Writer,
    books::{check_expected, skip_notice},
    journal::{Journal, Progress, Records, Reopening, Work},
    prepare::{Prepared, Preparer, RowPlan},
    source::blocking,
};
use crate::{Error, Result, TaskContext, context::Held, engine::read};

/// Runs a batch from its checkpoint to its end, and releases its items.
pub(crate) async fn execute(batch: &Batch, held: &Held) -> Result<()> {
    let mut reopening = Reopening::default();
    loop {
        let mut journal = Journal::open(held, batch.write.as_ref().and_then(|sink| sink.database())).await?;
        let result = if journal.progress.done { Ok(()) } else { run(batch, &held.context, &mut journal).await };
        if !reopening.is_worthwhile(&result, journal.chunks()).await {
            return result;
        }
    }
}

async fn run(batch: &Batch, task: &TaskContext, journal: &mut Journal<'_>) -> Result<()> {
    let tally = journal.progress.tally.get_or_insert_with(|| Tally::new(&batch.totals));
    if !tally.totals.keys().eq(&batch.totals) {
        return Err(Error::failed("`totals` has changed since this batch began; change it back to finish the run"));
    }
    if let Some(send) = &batch.send {
        read!(task.shared, |tx| send.check_key_rule(task, tx).await)?;
    }
    let reader = batch.read.open(task, journal.progress.position.as_deref()).await?;
    let preparer = Arc::new(Preparer::new(batch, task, &reader.columns())?);
    let mut writer = match &batch.write {
        Some(sink) => Some(sink.open(task, &preparer.columns).await?),
        None => None,
    };

    let (ahead, mut chunks) = mpsc::channel(1);
    let mut reading = JoinSet::new();
    reading.spawn(read_ahead(reader, Arc::clone(&preparer), batch.chunk, ahead));
    while let Some(mut prepared) = chunks.recv().await {
        reject_known_keys(batch, task, &mut prepared).await?;
        journal.commit(&mut WriteChunk { batch, task, prepared: &prepared, writer: &mut writer }).await?;
    }
    let Some(finished) = reading.join_next().await else { return Ok(()) };
    let Finished { trailer, fingerprint } = finished.map_err(Error::failed)??;

    journal.progress.tally.iter().try_for_each(|tally| check_expected(batch, task, tally, trailer.clone()))?;
    if let Some(writer) = &mut writer {
        writer.finish(&journal.progress.sink_position).await?;
    }
    journal.commit_in_store(&mut Close { batch, task, preparer: &preparer, fingerprint }).await?;
    task.shared.new_items.send_replace(());
    task.shared.new_events.send_replace(());
    Ok(())
}

async fn read_ahead(
    mut reader: Box<dyn Reader>,
    preparer: Arc<Preparer>,
    rows: usize,
    ahead: mpsc::Sender<Prepared>,
) -> Result<Finished> {
    while let Some(chunk) = reader.next_chunk(rows).await? {
        let preparer = Arc::clone(&preparer);
        let prepared = blocking(move || preparer.prepare(chunk)).await?;
        ahead.send(prepared).await.map_err(|_| Error::failed("the batch has stopped"))?;
    }
    reader.finish().await
}

async fn reject_known_keys(batch: &Batch, task: &TaskContext, prepared: &mut Prepared) -> Result<()> {
    let Some(send) = &batch.send else { return Ok(()) };
    let (places, items): (Vec<_>, Vec<_>) =
        prepared.plans.iter().enumerate().filter_map(|(at, plan)| Some((at, plan.item()?))).unzip();
    let mut verdicts = Vec::new();
    for (at, known) in send.known_keys(task, &items).await? {
        let rejection = |class, what| Rejection::new(class, format!("the item key `{}` {what}", items[at].key));
        verdicts.push((
            places[at],
            match known {
                KnownKey::Conflicting => {
                    RowPlan::Reject(rejection(SkipClass::Conflict, "exists already, with another body"))
                }
                // The sink judges such a row, and its item is staged only once.
                KnownKey::Repeated if batch.write.is_some() => continue,
                KnownKey::Repeated => {
                    RowPlan::Repeat(rejection(SkipClass::Duplicate, "is on an earlier row too, and is sent once"))
                }
            },
        ));
    }
    verdicts.into_iter().for_each(|(at, plan)| prepared.plans[at] = plan);
    Ok(())
}

struct WriteChunk<'a> {
    batch: &'a Batch,
    task: &'a TaskContext,
    prepared: &'a Prepared,
    writer: &'a mut Option<Box<dyn Writer>>,
}

#[async_trait]
impl Work for WriteChunk<'_> {
    async fn apply(&mut self, tx: &mut Tx, progress: &mut Progress) -> Result<Records> {
        let mut rejected = Vec::new();
        if let Some(writer) = self.writer {
            let (places, rows) = self.prepared.writable();
            for (at, rejection) in writer.write(tx, &rows, &mut progress.sink_position).await? {
                let place =
                    places.get(at).ok_or_else(|| Error::failed("the sink rejected a row that it was not given"))?;
                rejected.push((*place, rejection));
            }
        }
        let chunk = &self.prepared.chunk;
        (progress.position, progress.permille) = (Some(chunk.position.clone()), chunk.permille);
        let tally = progress.tally.get_or_insert_with(|| Tally::new(&self.batch.totals));
        self.prepared.enter(self.batch, self.task, rejected, tally)
    }
}

/// The last step: the input is read, and its totals agree.
struct Close<'a> {
    batch: &'a Batch,
    task: &'a TaskContext,
    preparer: &'a Preparer,
    fingerprint: String,
}

#[async_trait]
impl Work for Close<'_> {
    async fn apply(&mut self, tx: &mut Tx, progress: &mut Progress) -> Result<Records> {
        if let Some((send, terms)) = self.batch.send.as_ref().zip(self.preparer.terms.as_ref()) {
            send.release(self.task, terms, tx).await?;
        }
        if let Some(notice) = progress.tally.as_ref().and_then(|tally| skip_notice(self.task, tally)) {
            self.task.shared.log(tx, &notice).await?;
        }
        (progress.done, progress.position, progress.permille) = (true, None, Some(1000));
        progress.fingerprint.clone_from(&self.fingerprint);
        Ok(Records::default())
    }
}
