//! The batch loop: commits chunk after chunk, checks the totals, and releases the items.

use std::{sync::Arc, time::Instant};

use async_trait::async_trait;
use recoup_store::{KnownKey, Tx};

use super::{
    Batch, Finished, Rejection, SkipClass, Tally,
    ahead::ReadAhead,
    books::{check_expected, skip_notice},
    journal::{Journal, Progress, Records, Reopening, Work},
    prepare::{Prepared, Preparer, RowPlan},
    write::WriteChunks,
};
use crate::{Engine, Error, ErrorKind, Result, TaskContext, context::Held, engine::read};

/// Past this many rows, a transaction goes on to further chunks.
const LARGE: u64 = 5000;

/// Runs a batch from its checkpoint to its end, and releases its items.
pub(crate) async fn execute(batch: &Batch, held: &Held) -> Result<()> {
    // Keys are checked against committed rows, so a batch that sends commits each group.
    let (mut reopening, mut may_go_on) = (Reopening::default(), batch.send.is_none());
    loop {
        let mut journal = Journal::open(held, batch.write.as_ref().and_then(|sink| sink.database())).await?;
        let result =
            if journal.progress.done { Ok(()) } else { run(batch, &held.context, &mut journal, &mut may_go_on).await };
        if !reopening.is_worthwhile(&result, journal.chunks()).await {
            return result;
        }
    }
}

async fn run(batch: &Batch, task: &TaskContext, journal: &mut Journal<'_>, may_go_on: &mut bool) -> Result<()> {
    journal.check_whole("a procedure that `write` calls")?;
    let meaning = batch.meaning();
    match journal.progress.meaning.iter().find(|(part, digest)| meaning.get(*part) != Some(digest)) {
        Some(_) if batch.is_all_or_nothing() && journal.progress.all_or_nothing => journal.restart().await?,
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
    let reader = batch.read.open(task, journal.progress.position.as_deref()).await?;
    let preparer = Arc::new(Preparer::new(batch, task, &reader.columns())?);
    let mut writer = match &batch.write {
        Some(sink) => Some(sink.open(task, &preparer.columns).await?),
        None => None,
    };

    let mut ahead = ReadAhead::start(reader, Arc::clone(&preparer), batch.chunk);
    loop {
        let (mut group, began) = (ahead.next_group().await, Instant::now());
        if group.is_empty() {
            break;
        }
        reject_known_keys(batch, task, &mut group).await?;
        let is_large = journal.progress.tally.as_ref().is_some_and(|tally| tally.read >= LARGE);
        // A failure must roll back its own chunk alone, so a group that fails goes again in halves.
        let (mut parts, mut went_on) = (vec![&group[..]], false);
        while let Some(chunks) = parts.pop() {
            let more = (*may_go_on && is_large && chunks.len() == group.len()).then_some(&mut ahead);
            let mut work = WriteChunks { batch, task, chunks, writer: &mut writer, more, went_on: false };
            let committed = journal.commit(&mut work).await;
            went_on = work.went_on;
            match committed {
                Err(error) if error.kind() == ErrorKind::Replaced => return Err(error),
                // The chunks that it went on to are not in memory any more. They are read again, and kept this time.
                Err(error) if went_on => {
                    *may_go_on = false;
                    return Err(error.with_kind(ErrorKind::Transient));
                }
                Err(error) if chunks.len() > 1 && error.kind() != ErrorKind::Transient => {
                    let (first, second) = chunks.split_at(chunks.len() / 2);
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
            ahead.written(group.len(), began.elapsed());
        }
    }
    let Finished { trailer, fingerprint } = ahead.finish().await?;

    journal.progress.tally.iter().try_for_each(|tally| check_expected(batch, task, tally, trailer.clone()))?;
    if let Some(writer) = &mut writer {
        writer.finish(&journal.progress.sink_position).await?;
    }
    let scale = item_scale(batch, task).await?;
    journal.commit_in_store(&mut Close { batch, task, preparer: &preparer, fingerprint, scale }).await?;
    task.shared.new_items.send_replace(());
    task.shared.new_events.send_replace(());
    Ok(())
}

/// The decimal places of the items' amounts, if they have any. It is 0 unless they are known to be in minor units.
async fn item_scale(batch: &Batch, task: &TaskContext) -> Result<Option<u32>> {
    if batch.send.as_ref().is_none_or(|send| send.amount.is_none() && batch.totals.is_empty()) {
        return Ok(None);
    }
    let glance = Engine(Arc::clone(&task.shared)).glance(task.run_id()).await?;
    Ok(Some(glance.tasks.get(task.task()).and_then(|task| task.item_scale).unwrap_or(0)))
}

async fn reject_known_keys(batch: &Batch, task: &TaskContext, group: &mut [Prepared]) -> Result<()> {
    let Some(send) = &batch.send else { return Ok(()) };
    let mut plans: Vec<_> =
        group.iter_mut().flat_map(|prepared| &mut prepared.plans).filter(|plan| plan.item().is_some()).collect();
    let known = send.known_keys(task, &plans.iter().filter_map(|plan| plan.item()).collect::<Vec<_>>()).await?;
    for (at, known) in known {
        let key = plans[at].item().map(|item| item.key.as_str()).unwrap_or_default();
        let rejection = |class, what| Rejection::new(class, format!("the item key `{key}` {what}"));
        *plans[at] = match known {
            KnownKey::Conflicting => {
                RowPlan::Reject(rejection(SkipClass::Conflict, "exists already, with another body"))
            }
            KnownKey::Carried => {
                if let RowPlan::Write(Some(effects)) = &mut *plans[at] {
                    effects.is_owed = true;
                }
                continue;
            }
            // The sink judges such a row, and its item is staged only once.
            KnownKey::Repeated if batch.write.is_some() => continue,
            KnownKey::Repeated => {
                RowPlan::Repeat(rejection(SkipClass::Duplicate, "is on an earlier row too, and is sent once"))
            }
        };
    }
    Ok(())
}

/// The last step: the input is read, and its totals agree.
struct Close<'a> {
    batch: &'a Batch,
    task: &'a TaskContext,
    preparer: &'a Preparer,
    fingerprint: String,
    scale: Option<u32>,
}

#[async_trait]
impl Work for Close<'_> {
    async fn apply(&mut self, tx: &mut Tx, progress: &mut Progress) -> Result<Records> {
        if let Some((send, terms)) = self.batch.send.as_ref().zip(self.preparer.terms.as_ref()) {
            send.release(self.task, terms, self.scale, tx).await?;
        }
        if let Some(notice) = progress.tally.as_ref().and_then(|tally| skip_notice(self.task, tally)) {
            self.task.shared.log_about(tx, &self.task.plan.name, &notice).await?;
        }
        (progress.done, progress.position, progress.permille) = (true, None, Some(1000));
        progress.fingerprint.clone_from(&self.fingerprint);
        Ok(Records::default())
    }
}
