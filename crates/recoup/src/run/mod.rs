//! Runs: starting one, driving its graph under a lease, and reporting on it.

mod alarms;
mod attempt;
mod command;
mod driver;
mod edits;
mod fit;
mod glance;
mod holding;
mod log;
mod outside;
mod rehearsal;
mod report;
mod request;
mod stored;

use std::{convert::Infallible, sync::Arc, time::Duration};

pub(crate) use driver::Shift;
pub(crate) use edits::{Edit, Resume, Target, ensure_unchanged};
pub(crate) use glance::Lookouts;
pub(crate) use holding::Driven;
use holding::Taken;
pub use log::{LogEntry, LogTail};
pub(crate) use outside::Parked;
use outside::is_driven;
use recoup_store::{Lease, Run, Tx, transact};
pub(crate) use report::plain;
pub use report::{Ending, RunReport, TaskProgress, TaskReport};
pub use request::RunRequest;
pub(crate) use request::span;
use stored::save_board;
use tokio::sync::watch;

use crate::{
    AuditEntry, Engine, Error, ErrorKind, Result, RunState,
    engine::{Shared, read},
    operate::Order,
    unknown_name,
};

/// What the names of runs' leases start with.
pub(crate) const RUN_LEASES: &str = "run:";
/// How long a driver that is told to stop has to end its attempts and record them.
const TO_LEAVE: Duration = Duration::from_secs(15);

/// A run that is in the store, and may have been driven before.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Started {
    /// The run's id.
    pub run: String,
    /// Whether it had succeeded already.
    pub already_complete: bool,
}

impl Engine {
    /// Runs a pipeline until it is finished or only a person can help. Running a run again resumes it.
    ///
    /// # Errors
    /// As [`Engine::start`] and [`Engine::finish`]. A failed task is no error: the report tells of it.
    pub async fn run(&self, request: &RunRequest) -> Result<RunReport> {
        let (started, taken) = match self.0.create_and_take(request).await? {
            Some((run, taken)) => (Started { run, already_complete: false }, Some(taken)),
            None => (self.start(request).await?, None),
        };
        self.finish_from(&started, taken, std::future::pending()).await
    }

    /// Finds or creates the run that `request` stands for, and queues what has failed of it. A server or
    /// [`Engine::finish`] does the work. A cancelled run stays so: see [`Engine::restart`].
    ///
    /// # Errors
    /// If the request is wrong, the store fails, or an input file has changed since a task of the run read it.
    pub async fn start(&self, request: &RunRequest) -> Result<Started> {
        let shared = &self.0;
        let new = request.resolve(&shared.project, shared.clock.now())?;
        let Some(run) = read!(shared, |tx| shared.stored_for(tx, request, &new).await)? else {
            transact!(shared.store.repeatable(), |tx| shared.queue_runs(tx, vec![new.clone()]).await)?;
            shared.new_runs.send_replace(());
            return Ok(Started { run: new.id, already_complete: false });
        };
        shared.take_up(run, Resume::Failures, None).await
    }

    /// As [`Engine::start`], for a run that exists, even if it was cancelled or an input file has changed since.
    ///
    /// # Errors
    /// If there is no such run, the store fails, or the run has succeeded and an input file has changed since.
    pub async fn restart(&self, run: &str) -> Result<Started> {
        self.0.take_up(self.0.find_run(run).await?, Resume::FailuresAndCancel, None).await
    }

    /// As [`Engine::restart`], with an entry in the audit trail unless the run has succeeded.
    ///
    /// # Errors
    /// As [`Engine::restart`].
    pub async fn resume(&self, run: &str, order: &Order) -> Result<Started> {
        let audit = order.entry(&self.0, "resume", format!("run {run}"));
        self.0.take_up(self.0.find_run(run).await?, Resume::FailuresAndCancel, Some(audit)).await
    }

    /// Drives a run, with its items, events and alerts, until it is finished, only a person can help, or `stop` ends.
    ///
    /// While another process drives the run, this waits, and takes over if that one dies.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn finish(&self, started: &Started, stop: impl Future<Output = ()>) -> Result<RunReport> {
        self.finish_from(started, None, stop).await
    }

    async fn finish_from(
        &self,
        started: &Started,
        taken: Option<Taken>,
        stop: impl Future<Output = ()>,
    ) -> Result<RunReport> {
        let (shared, id) = (&self.0, &*started.run);
        self.start_dispatcher();
        let (shift, mut last_glance, may_be_late) = (watch::Sender::new(Shift::Caller), None, taken.is_none());
        let finished = async {
            if !started.already_complete {
                tokio::select! {
                    driven = shared.drive_on(id, taken, shift.subscribe()) => driven?,
                    Err(error) = shared.watch_deadline(id), if may_be_late => return Err(error),
                }
            }
            let glance = shared.glance(id).await?;
            if !glance.sight.has_open_events && !glance.around.has_news {
                last_glance = Some(glance);
                return Ok(());
            }
            unless_leaving(shift.subscribe(), shared.deliver_events(id)).await.unwrap_or(Ok(()))
        };
        // Boxed, or every caller's future would be as large, and so its stack.
        tokio::select! {
            left = until_left(Box::pin(finished), stop, &shift) => left?,
            error = self.until_outdated() => return Err(error),
        }
        let mut report = match last_glance {
            Some(glance) => self.report_from(glance).await?,
            None => self.report(id).await?,
        };
        report.already_complete = started.already_complete;
        Ok(report)
    }
}

impl Shared {
    pub(crate) async fn find_run(&self, id: &str) -> Result<Run> {
        if let Some(run) = read!(self, |tx| tx.run(id).await)? {
            return Ok(run);
        }
        Err(self.unknown_run(id).await?)
    }

    /// The error for an id that is no run's.
    async fn unknown_run(&self, id: &str) -> Result<Error> {
        let recent = crate::RunFilter { limit: Some(5), ..Default::default() };
        let known = read!(self, |tx| tx.runs(&recent).await)?;
        Ok(Error::not_found(unknown_name("run", id, known.iter().map(|run| &run.id))))
    }

    pub(crate) async fn acquire_run(&self, id: &str) -> Result<Option<Lease>> {
        match self.node().await?.acquire_new(lease_name(id)).await? {
            None => self.acquire(&lease_name(id)).await,
            new => Ok(new),
        }
    }

    /// Stores new runs of one pipeline, each with its deadline.
    pub(crate) async fn queue_runs(&self, tx: &mut Tx, mut runs: Vec<Run>) -> Result<()> {
        let Some(name) = runs.first().map(|run| run.pipeline.clone()) else { return Ok(()) };
        let pipeline = self.project.pipeline_named(&name)?;
        if let Some(deadline) = pipeline.deadline {
            let runtimes = tx.runtimes(&name, deadline.history()).await?;
            runs.iter_mut().for_each(|run| run.deadline_at = deadline.of(run, &pipeline.timezone, &runtimes));
        }
        tx.create_runs(&runs).await
    }

    /// The run in the store that `request`, which resolves to `new`, stands for.
    pub(crate) async fn stored_for(&self, tx: &mut Tx, request: &RunRequest, new: &Run) -> Result<Option<Run>> {
        if request.names_a_day() { self.run_of_day(tx, new).await } else { tx.run(&new.id).await }
    }

    /// Refuses to take a run up if an input file has changed in a way that would be passed over.
    pub(crate) async fn check_inputs(self: &Arc<Self>, run: &Run, resume: Resume) -> Result<()> {
        let (id, already_complete) = (&run.id, run.state == RunState::Success);
        if let Some((task, file)) = self.changed_input(run).await? {
            let what = format!("{file} has changed since `{task}` read it");
            if already_complete {
                return Err(Error::conflict(format!(
                    "run {id} has succeeded, but {what}. Nothing was done. To take in the new rows, run with another date or \
                     file name"
                )).with_kind(ErrorKind::Failed));
            } else if resume == Resume::Failures {
                return Err(Error::conflict(format!(
                    "run {id} is not finished, and {what}. Nothing was done. `recoup resume {id}` goes on with what was read; \
                     to read the file again, first run `recoup clear {id} {task} --why REASON`"
                )).with_kind(ErrorKind::Failed));
            }
            tracing::warn!("{what}; the run goes on with what was read");
        }
        Ok(())
    }

    async fn take_up(self: &Arc<Self>, run: Run, resume: Resume, audit: Option<AuditEntry>) -> Result<Started> {
        let (id, already_complete) = (&run.id, run.state == RunState::Success);
        self.check_inputs(&run, resume).await?;
        // A repeated command leaves a run to the process that is at work on it.
        if resume.takes_up(&run) && (resume != Resume::Failures || run.state.is_final() || !self.has_driver(id).await?)
        {
            self.edit_run(id, &audit.map_or(Edit::Resume(resume), |audit| Edit::ResumeAsSeen(None, audit))).await?;
        } else if let Some(audit) = audit.filter(|_| !already_complete) {
            transact!(self.node().await?.step(), |tx| tx.audit(&audit).await)?;
        }
        Ok(Started { run: run.id, already_complete })
    }

    async fn watch_deadline(&self, id: &str) -> Result<Infallible> {
        if let Some(deadline) = self.find_run(id).await?.deadline_at {
            while self.clock.now() < deadline {
                self.clock.sleep(Some(deadline), Duration::from_secs(60)).await;
            }
            self.raise_deadlines(&[self.find_run(id).await?]).await?;
        }
        std::future::pending().await
    }
}

/// Waits for `work`. Once `stop` ends, its drivers are told to leave, and have a while to record what they were doing.
pub(crate) async fn until_left(
    work: impl Future<Output = Result<()>>,
    stop: impl Future<Output = ()>,
    shift: &watch::Sender<Shift>,
) -> Result<()> {
    let left = async {
        stop.await;
        shift.send_replace(Shift::Leaving);
        tokio::time::sleep(TO_LEAVE).await;
    };
    tokio::select! {
        done = work => done,
        () = left => Ok(()),
    }
}

/// What `waiting` gives, unless it is time to leave first.
pub(crate) async fn unless_leaving<T>(
    mut shift: watch::Receiver<Shift>,
    waiting: impl Future<Output = T>,
) -> Option<T> {
    tokio::select! {
        biased;
        true = async { shift.wait_for(|shift| *shift == Shift::Leaving).await.is_ok() } => None,
        value = waiting => Some(value),
    }
}

pub(crate) fn lease_name(run: &str) -> String {
    format!("{RUN_LEASES}{run}")
}
