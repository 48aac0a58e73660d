//! Pages about runs, and the end of their incidents: each closes when no run keeps it open any more.

use jiff::Timestamp;
use recoup_core::course::{Course, News, Past};
use recoup_store::{Run, TaskId, Tx, transact};

use super::outside::past;
use crate::{
    Result, RunState, TaskState,
    engine::{Shared, read},
    incident::About,
};

const LATE_AT_ONCE: usize = 100;

impl Shared {
    /// Tells what has happened in a run, in the transaction that stores it. True if that may have queued an alert.
    pub(super) async fn announce(&self, tx: &mut Tx, course: &Course) -> Result<bool> {
        let (run, stored) = (&course.board.run, course.board.stored());
        let pipeline = &*run.pipeline;
        let (mut failures, mut cleanups, mut retries) = (Vec::new(), Vec::new(), Vec::new());
        for news in &course.news {
            match news {
                News::Log(text) => self.log_about(tx, pipeline, text).await?,
                News::Retry(task, text) => retries.push((TaskId { run: &run.id, task }, text.as_str())),
                News::Failure(text) => failures.push(text),
                News::FailedCleanup(text) => cleanups.push(text),
            }
        }
        self.note_retries(tx, pipeline, &retries).await?;
        for (about, texts) in [(About::Pipeline(pipeline), failures), (About::Cleanup(pipeline), cleanups)] {
            if let Some(first) = texts.first() {
                tx.set_alarm(&run.id, &about.to_string()).await?;
                self.raise(tx, about, first, texts.len()).await?;
            }
        }
        if run.waiting_for == stored.waiting_for && (run.state == stored.state || !run.state.is_final()) {
            return Ok(!course.news.is_empty());
        }
        if let Some(text) = course.blocked_for_good() {
            self.raise_once(tx, &run.id, About::Blocked(pipeline), &format!("Run {} is blocked. {text}", run.id))
                .await?;
        }
        let is_done = matches!(run.state, RunState::Success | RunState::Cancelled);
        match run.deadline_at.filter(|_| is_done) {
            Some(deadline) if run.state == RunState::Success && deadline <= self.clock.now() => {
                self.raise_if_late(tx, run, deadline).await?;
            }
            Some(_) => drop(tx.take_deadline(&run.id).await?),
            None => {}
        }
        self.end_alarms(tx, course, is_done).await.map(|()| true)
    }

    /// Raises an incident for a run, unless that run has raised it already.
    pub(crate) async fn raise_once(&self, tx: &mut Tx, run: &str, about: About<'_>, summary: &str) -> Result<()> {
        if tx.set_alarm(run, &about.to_string()).await? { self.raise(tx, about, summary, 1).await } else { Ok(()) }
    }

    /// Whether a run that has paged as blocked still is, going by the store and not by its last driver.
    pub(crate) async fn has_blocked_run(&self, tx: &mut Tx, pipeline: &str) -> Result<bool> {
        let Some(plan) = self.checked.plans.get(pipeline) else { return Ok(true) };
        for id in tx.alarmed_runs(&About::Blocked(pipeline).to_string(), usize::MAX).await?.1 {
            let Some(run) = tx.run(&id).await?.filter(|run| !run.state.is_final()) else { continue };
            for task in plan.program.tasks().filter(|task| plan.program.jobs[*task].depends_on_past) {
                let stored = tx.task(TaskId { run: &id, task: &plan.tasks[task].name }).await?;
                let waits = stored.is_none_or(|stored| stored.state == TaskState::Pending);
                if waits && matches!(past(tx, plan, &run, task).await?, Past::Failed(_)) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Pages for the deadlines that have come, and gives the next one.
    pub(crate) async fn watch_deadlines(&self) -> Result<Option<Timestamp>> {
        let next = read!(self, |tx| tx.next_deadline().await)?;
        if next.is_some_and(|deadline| deadline <= self.clock.now()) {
            let late = read!(self, |tx| tx.late_runs(self.clock.now(), LATE_AT_ONCE).await)?;
            self.raise_deadlines(&late).await?;
        }
        Ok(next)
    }

    pub(super) async fn raise_deadlines(&self, runs: &[Run]) -> Result<()> {
        transact!(self.store.repeatable(), |tx| {
            for run in runs {
                self.raise_if_late(tx, run, run.deadline_at.unwrap_or_default()).await?;
            }
            Ok(())
        })?;
        self.new_events.send_replace(());
        Ok(())
    }

    async fn raise_if_late(&self, tx: &mut Tx, run: &Run, deadline: Timestamp) -> Result<()> {
        if !tx.take_deadline(&run.id).await? {
            return Ok(());
        }
        let Run { id, state, .. } = run;
        let summary = format!("Run {id} missed its deadline of {deadline:.0} ({state}). See `recoup show {id}`.");
        self.raise_once(tx, id, About::Deadline(&run.pipeline), &summary).await
    }

    async fn end_alarms(&self, tx: &mut Tx, course: &Course, is_done: bool) -> Result<()> {
        let alarms = tx.alarms(&course.board.run.id).await?;
        if alarms.is_empty() {
            return Ok(());
        }
        let run = &course.board.run;
        let (pipeline, is_clean) = (&*run.pipeline, run.state.is_final() && !course.board.has_failed_cleanup());
        for (about, is_over, what) in [
            (About::Pipeline(pipeline), is_done, "is failed"),
            (About::Cleanup(pipeline), is_clean, "has failed to clean up"),
            (About::Blocked(pipeline), course.blocked_for_good().is_none(), "is blocked"),
            (About::Deadline(pipeline), is_done, "is late"),
        ] {
            let cause = about.to_string();
            if !is_over || !alarms.contains(&cause) {
                continue;
            }
            // Under this lock, two runs that end together cannot each leave the incident to the other.
            let incident = tx.lock_incident(&cause).await?;
            if let (true, Some(incident)) = (tx.clear_alarm(Some(&run.id), &cause).await?, incident) {
                self.resolve(tx, incident, &format!("No run of `{pipeline}` {what} any more.")).await?;
            }
        }
        Ok(())
    }
}
