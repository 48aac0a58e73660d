//! One transaction of a batch: writes chunks, and enters them in the books.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use recoup_store::Tx;

use super::{
    Batch, Tally, Writer,
    ahead::ReadAhead,
    books::Entries,
    journal::{Progress, Records, Work},
    keys::judge_keys,
    partition::Partition,
    prepare::Prepared,
};
use crate::{Error, Result, TaskContext, engine::read};

/// How long a transaction goes on to further chunks. Each commit rewrites every index page that it touched.
const LONGEST: Duration = Duration::from_millis(750);
/// It holds its locks no longer than this for a source that has nothing ready.
const PATIENCE: Duration = Duration::from_millis(10);
const MOST_RECORDS: usize = 5000;

pub(super) struct WriteChunks<'a> {
    pub batch: &'a Batch,
    pub task: &'a TaskContext,
    pub partition: Option<Partition>,
    pub chunks: &'a mut [Prepared],
    pub writer: &'a mut Option<Box<dyn Writer>>,
    /// Further chunks, if the transaction may go on to them.
    pub more: Option<&'a mut ReadAhead>,
    /// Whether it did. It cannot be replayed then.
    pub went_on: bool,
}

#[async_trait]
impl Work for WriteChunks<'_> {
    async fn apply(&mut self, tx: &mut Tx, progress: &mut Progress) -> Result<Records> {
        if self.went_on {
            return Err(Error::failed("the transaction must be repeated"));
        }
        let (batch, task, mut entries, began) = (self.batch, self.task, Entries::new(self.batch), Instant::now());
        self.judge_keys(tx).await?;
        write(self.writer, task, tx, self.chunks, progress, &mut entries).await?;
        while began.elapsed() < LONGEST
            && entries.records.skips.len() + entries.records.events.len() < MOST_RECORDS
            && let Some(ahead) = &mut self.more
            && let Ok(group) = tokio::time::timeout(PATIENCE, ahead.next_group()).await
            && !group.is_empty()
        {
            let writing = Instant::now();
            self.went_on = true;
            write(self.writer, task, tx, &group, progress, &mut entries).await?;
            self.more.iter_mut().for_each(|ahead| ahead.written(group.len(), writing.elapsed()));
            // Freeing many rows takes a while, and the database would stand idle.
            tokio::task::spawn_blocking(move || drop(group));
        }
        let Some(partition) = self.partition else {
            return entries.post(batch, progress.tally.get_or_insert_with(|| Tally::new(&batch.totals)));
        };
        // The lock comes last, so partitions write side by side, and only commit one at a time.
        let mut books = partition.lock_books(tx, batch, task).await?;
        let records = entries.post(batch, &mut books)?;
        partition.keep_books(tx, batch, task, books).await.map(|()| records)
    }
}

impl WriteChunks<'_> {
    async fn judge_keys(&mut self, tx: &mut Tx) -> Result<()> {
        let (batch, task, has_sink) = (self.batch, self.task, self.writer.is_some());
        let Some(send) = &batch.send else { return Ok(()) };
        if batch.database().is_some() {
            return read!(task.shared, |store| judge_keys(send, task, has_sink, store, self.chunks).await);
        }
        // No other partition may stage a key between this look and the commit.
        if let Some(partition) = self.partition {
            partition.lock_books(tx, batch, task).await?;
        }
        judge_keys(send, task, has_sink, tx, self.chunks).await
    }
}

async fn write(
    writer: &mut Option<Box<dyn Writer>>,
    task: &TaskContext,
    tx: &mut Tx,
    chunks: &[Prepared],
    progress: &mut Progress,
    entries: &mut Entries,
) -> Result<()> {
    let mut rejected = vec![Vec::new(); chunks.len()];
    if let Some(writer) = writer {
        let (mut places, mut rows) = (Vec::new(), Vec::new());
        for (chunk, prepared) in chunks.iter().enumerate() {
            for (at, row) in prepared.writable() {
                places.push((chunk, at));
                rows.push(row);
            }
        }
        let written = writer.write(tx, &rows, &mut progress.sink_position).await;
        let fields =
            places.iter().zip(&rows).flat_map(|((chunk, _), row)| chunks[*chunk].chunk.columns.iter().zip(*row));
        for (at, rejection) in written.map_err(|error| task.mask(fields).error(error))? {
            let (chunk, at) =
                places.get(at).ok_or_else(|| Error::failed("the sink rejected a row that it was not given"))?;
            rejected[*chunk].push((*at, rejection));
        }
    }
    for (prepared, rejected) in chunks.iter().zip(rejected) {
        (progress.position, progress.permille) = (Some(prepared.chunk.position.clone()), prepared.chunk.permille);
        prepared.enter(task, rejected, entries)?;
    }
    Ok(())
}
