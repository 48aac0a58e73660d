//! The chunk loop: commits chunk after chunk of a batch, or of one of its partitions.

use std::{sync::Arc, time::Instant};

use super::{
    Batch, Finished, Reader, ahead::ReadAhead, journal::Journal, prepare::Preparer, sink::Writer, write::WriteChunks,
};
use crate::{ErrorKind, Result, TaskContext};

/// Past this many rows, a transaction goes on to further chunks.
const LARGE: u64 = 5000;

/// It outlives the journal, which is opened again after a lost connection.
pub(super) struct Pump<'a> {
    batch: &'a Batch,
    task: &'a TaskContext,
    may_go_on: bool,
    /// The writer of the last run.
    pub writer: Option<Box<dyn Writer>>,
}

impl<'a> Pump<'a> {
    pub(super) fn new(batch: &'a Batch, task: &'a TaskContext) -> Self {
        // Keys are checked against committed rows, so a batch that sends commits each group.
        Self { batch, task, may_go_on: batch.send.is_none(), writer: None }
    }

    /// Commits every row that `reader` has left.
    pub(super) async fn run(&mut self, journal: &mut Journal<'_>, reader: Box<dyn Reader>) -> Result<Finished> {
        let Self { batch, task, .. } = *self;
        let preparer = Arc::new(Preparer::new(batch, task, &reader.columns())?);
        if let Some(sink) = &batch.write {
            self.writer = Some(sink.open(task, &preparer.columns).await?);
        }
        let mut rows = journal.progress.tally.as_ref().map_or(0, |tally| tally.read);
        let mut ahead = ReadAhead::start(reader, preparer, batch.chunk);
        loop {
            let (mut group, began) = (ahead.next_group().await, Instant::now());
            let size = group.len();
            if size == 0 {
                return ahead.finish().await;
            }
            let may_go_on = self.may_go_on && rows >= LARGE;
            rows += group.iter().map(|prepared| prepared.plans.len() as u64).sum::<u64>();
            // A failure must roll back its own chunk alone, so a group that fails goes again in halves.
            let (mut parts, mut went_on) = (vec![&mut group[..]], false);
            while let Some(chunks) = parts.pop() {
                let more = (may_go_on && chunks.len() == size).then_some(&mut ahead);
                let (partition, writer) = (journal.partition, &mut self.writer);
                let mut work = WriteChunks { batch, task, partition, chunks, writer, more, went_on: false };
                let committed = journal.commit(&mut work).await;
                went_on = work.went_on;
                match committed {
                    Err(error) if error.kind() == ErrorKind::Replaced => return Err(error),
                    // The chunks that it went on to are not in memory any more. They are read again, and kept this time.
                    Err(error) if went_on => {
                        self.may_go_on = false;
                        return Err(error.with_kind(ErrorKind::Transient));
                    }
                    Err(error) if chunks.len() > 1 && error.kind() != ErrorKind::Transient => {
                        let (first, second) = chunks.split_at_mut(chunks.len() / 2);
                        parts.extend([second, first]);
                    }
                    // Only SQLite's deferred foreign keys fail as late as the commit, where no row can be blamed.
                    Err(error) if error.kind() == ErrorKind::Constraint => {
                        return Err(error.context(format!("the chunk that starts at {}", chunks[0].place())));
                    }
                    committed => committed?,
                }
            }
            if !went_on {
                ahead.written(size, began.elapsed());
            }
        }
    }
}
