//! A batch from its checkpoint to its end: has its rows committed, checks the totals, and releases the items.

use async_trait::async_trait;
use recoup_store::Tx;

use super::{
    Batch, Finished, Tally,
    books::{check_expected, skip_notice},
    journal::{Journal, Progress, Records, Reopening, Work},
    partition,
    pump::Pump,
    scale::item_scale,
};
use crate::{Error, Result, TaskContext, context::Held, engine::read};

/// Runs a batch from its checkpoint to its end, and releases its items.
pub(crate) async fn execute(batch: &Batch, held: &Held) -> Result<()> {
    let (mut reopening, mut pump) = (Reopening::default(), Pump::new(batch, &held.context));
    loop {
        let mut journal = Journal::open(held, batch.database()).await?;
        let result = if journal.progress.done { Ok(()) } else { run(batch, held, &mut journal, &mut pump).await };
        if !reopening.is_worthwhile(&result, journal.chunks()).await {
            if result.is_err() && journal.progress.split.is_some() {
                partition::stop(batch, held).await;
            }
            return result;
        }
    }
}

async fn run<'a>(batch: &Batch, held: &'a Held, journal: &mut Journal<'a>, pump: &mut Pump<'_>) -> Result<()> {
    let task = &held.context;
    journal.check_whole("a procedure that `write` calls")?;
    let meaning = batch.meaning();
    if journal.progress.split.is_some() && journal.progress.meaning != meaning {
        partition::halt(batch, held).await?;
        *journal = Journal::open(held, None).await?;
    }
    match journal.progress.meaning.iter().find(|(part, digest)| meaning.get(*part) != Some(digest)) {
        Some(_) if journal.progress.is_unseen(batch) => {
            journal.restart().await?;
            *journal = Journal::open(held, batch.database()).await?;
        }
        Some((part, _)) => {
            return Err(Error::failed(format!(
                "`{part}` has changed since the first rows were committed. Change it back, or start again with \
                 `recoup clear {} {} --why …`",
                task.run_id(),
                task.task()
            )));
        }
        None => {}
    }
    (journal.progress.meaning, journal.progress.all_or_nothing) = (meaning, batch.is_all_or_nothing());
    journal.progress.tally.get_or_insert_with(|| Tally::new(&batch.totals));
    if let Some(send) = &batch.send {
        read!(task.shared, |tx| send.check_key_rule(task, tx).await)?;
    }
    if batch.partitions > 1 && journal.chunks() == 0 {
        partition::plan(batch, task, journal).await?;
    }
    let Finished { trailer, fingerprint, .. } = if journal.progress.split.is_some() {
        let finished = partition::lead(batch, held).await?;
        *journal = Journal::open(held, None).await?;
        finished
    } else {
        let reader = batch.read.open(task, journal.progress.position.as_deref()).await?;
        pump.run(journal, reader).await?
    };

    journal.progress.tally.iter().try_for_each(|tally| check_expected(batch, task, tally, trailer.clone()))?;
    if let Some(writer) = &mut pump.writer {
        writer.finish(&journal.progress.sink_position).await?;
    }
    let scale = item_scale(batch, task, journal.progress.tally.as_ref()).await?;
    journal.commit_in_store(&mut Close { batch, task, fingerprint, scale }).await?;
    task.shared.new_items.send_replace(());
    task.shared.new_events.send_replace(());
    Ok(())
}

impl Progress {
    /// Whether the batch can start again under other settings, since nothing of it has shown.
    fn is_unseen(&self, batch: &Batch) -> bool {
        let has_no_rows = self.split.is_some() && self.tally.as_ref().is_none_or(|tally| tally.read == 0);
        has_no_rows || batch.is_all_or_nothing() && self.all_or_nothing
    }
}

/// The last step: the input is read, and its totals agree.
struct Close<'a> {
    batch: &'a Batch,
    task: &'a TaskContext,
    fingerprint: String,
    scale: Option<u32>,
}

#[async_trait]
impl Work for Close<'_> {
    async fn apply(&mut self, tx: &mut Tx, progress: &mut Progress) -> Result<Records> {
        let Self { batch, task, .. } = *self;
        if let Some(split) = progress.split.take() {
            tx.drop_leases(&split.lease_names(task.id())).await?;
        }
        if let Some(send) = &batch.send {
            send.release(task, &send.terms(batch, task.run_id(), (*task.vars).clone()), self.scale, tx).await?;
        }
        if let Some(notice) = progress.tally.as_ref().and_then(|tally| skip_notice(task, tally)) {
            task.shared.log_about(tx, &task.plan.name, &notice).await?;
        }
        (progress.done, progress.position, progress.permille) = (true, None, Some(1000));
        progress.fingerprint.clone_from(&self.fingerprint);
        Ok(Records::default())
    }
}
