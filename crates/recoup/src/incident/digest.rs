//! Retries need nobody, so they are gathered in the store and told together.

use std::cmp::Reverse;

use jiff::Timestamp;
use recoup_core::duration::after;
use recoup_store::{Retries, TaskId, Tx, transact};

use crate::{
    Result, counted,
    engine::{Shared, read},
};

const MOST_LINES: usize = 10;
const LONGEST_LINE: usize = 500;

impl Shared {
    /// Keeps retries for the pipeline's next digest, if anybody would hear of it.
    pub(crate) async fn note_retries(&self, tx: &mut Tx, pipeline: &str, retries: &[(TaskId<'_>, &str)]) -> Result<()> {
        if retries.is_empty() || self.receivers(Some(pipeline)).log.is_empty() {
            return Ok(());
        }
        tx.note_retries(pipeline, retries, self.clock.now()).await
    }

    /// Queues the digests that are due by `until`, of all pipelines or of one run's. Gives when the next one is.
    pub(super) async fn send_digests(&self, run: Option<&str>, until: Timestamp) -> Result<Option<Timestamp>> {
        let mut later = Vec::new();
        for (pipeline, since) in read!(self, |tx| tx.pending_digests(run).await)? {
            let due = after(since, self.project.paging.digest_every);
            if due > until {
                later.push(due);
                continue;
            }
            transact!(self.store.repeatable(), |tx| match in_words(&pipeline, tx.take_digest(&pipeline).await?) {
                Some(digest) => self.log_about(tx, &pipeline, &digest).await,
                None => Ok(()),
            })?;
            self.new_events.send_replace(());
        }
        Ok(later.into_iter().min())
    }
}

fn in_words(pipeline: &str, mut tasks: Vec<Retries>) -> Option<String> {
    tasks.sort_by_key(|task| (Reverse(task.count), task.since));
    let (since, total) = (tasks.iter().map(|task| task.since).min()?, tasks.iter().map(|task| task.count).sum());
    let (attempts, of) = (counted(total, "failed attempt"), counted(tasks.len() as u64, "task"));
    let mut lines = vec![format!("`{pipeline}` has retried {attempts} of {of} since {since:.0}.")];
    for Retries { latest, .. } in tasks.iter().take(MOST_LINES) {
        lines.push(format!("- {}", &latest[..latest.floor_char_boundary(LONGEST_LINE)]));
    }
    if tasks.len() > MOST_LINES {
        lines.push(format!("- And {}.", counted((tasks.len() - MOST_LINES) as u64, "more task")));
    }
    Some(lines.join("\n"))
}
