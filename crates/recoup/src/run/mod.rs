//! Runs: starting one, driving its graph under a lease, and reporting on it.

mod attempt;
mod board;
mod command;
mod driver;
mod report;
mod request;

use std::{sync::Arc, time::Duration};

pub(crate) use board::Board;
use driver::Driver;
use recoup_store::{Lease, Run, transact};
pub(crate) use report::plain;
pub use report::{Ending, RunReport, TaskProgress, TaskReport};
pub use request::RunRequest;

use crate::{
    Engine, Error, ErrorKind, Result, RunState,
    engine::{Shared, read},
    unknown_name,
};

const LEASE_POLL: Duration = Duration::from_millis(200);

/// A run that is in the store, and may have been driven before.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Started {
    /// The run's id.
    pub run: String,
    /// Whether it had succeeded already.
    pub already_complete: bool,
    /// Whether failed tasks and a cancellation are taken up again.
    pub(crate) resume: bool,
}

impl Engine {
    /// Runs a pipeline until it is finished or only a person can help. Running a run again resumes it.
    ///
    /// # Errors
    /// As [`Engine::start`] and [`Engine::finish`]. A failed task is no error: the report tells of it.
    pub async fn run(&self, request: &RunRequest) -> Result<RunReport> {
        let started = self.start(request).await?;
        self.finish(&started, std::future::pending()).await
    }

    /// Finds or creates the run that `request` stands for.
    ///
    /// # Errors
    /// If the request is wrong, the store fails, or the run has succeeded and an input file has changed since.
    pub async fn start(&self, request: &RunRequest) -> Result<Started> {
        let shared = &self.0;
        let run = request.resolve(&shared.project, shared.clock.now())?;
        if read!(shared, |tx| tx.run(&run.id).await)?.is_none() {
            transact!(shared.store.repeatable(), |tx| tx.create_run(&run).await)?;
        }
        self.restart(&run.id).await
    }

    /// As [`Engine::start`], for a run that exists.
    ///
    /// # Errors
    /// As [`Engine::start`].
    pub async fn restart(&self, run: &str) -> Result<Started> {
        let run = self.0.find_run(run).await?;
        let already_complete = run.state == RunState::Success;
        if already_complete && let Some((task, file)) = self.0.changed_input(&run).await? {
            return Err(Error::failed(format!(
                "run {id} has succeeded, but {file} has changed since `{task}` read it. Nothing was done. To take in the new \
                 rows, run with another date or file name",
                id = run.id
            )));
        }
        Ok(Started { run: run.id, already_complete, resume: true })
    }

    /// Drives a run, with its items, events and alerts, until it is finished, only a person can help, or `stop` ends.
    ///
    /// While another process drives the run, this waits, and takes over if that one dies.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn finish(&self, started: &Started, stop: impl Future<Output = ()>) -> Result<RunReport> {
        let shared = &self.0;
        self.start_dispatcher();
        let finished = async {
            if !started.already_complete {
                shared.drive(started).await?;
            }
            shared.deliver_events(&started.run).await
        };
        tokio::select! {
            finished = finished => finished?,
            () = stop => {}
        }
        let mut report = self.report(&started.run).await?;
        report.already_complete = started.already_complete;
        Ok(report)
    }
}

impl Shared {
    pub(crate) async fn find_run(&self, id: &str) -> Result<Run> {
        if let Some(run) = read!(self, |tx| tx.run(id).await)? {
            return Ok(run);
        }
        let recent = crate::RunFilter { limit: Some(5), ..Default::default() };
        let known = read!(self, |tx| tx.runs(&recent).await)?;
        Err(Error::usage(unknown_name("run", id, known.iter().map(|run| &run.id))))
    }

    pub(crate) async fn acquire_run(&self, id: &str) -> Result<Option<Lease>> {
        self.acquire(&format!("run:{id}")).await
    }

    async fn drive(self: &Arc<Self>, started: &Started) -> Result<()> {
        let _turn = self.turns(&started.run).await;
        let (mut resume, mut told) = (started.resume, false);
        loop {
            if let Some(lease) = self.acquire_run(&started.run).await? {
                let driven = async { Driver::load(self, &lease, &started.run, resume).await?.drive().await };
                match driven.await {
                    Err(error) if error.kind() == ErrorKind::Replaced => tracing::warn!("run {}: {error}", started.run),
                    Err(error) => return Err(error),
                    Ok(()) => return lease.release().await,
                }
            } else if !std::mem::replace(&mut told, true) {
                tracing::info!("another process holds run {}; waiting until it ends or its lease does", started.run);
            }
            // What fails while this process watches is this request's outcome, and not one to try again.
            resume &= self.find_run(&started.run).await?.state.is_final();
            tokio::time::sleep(LEASE_POLL).await;
        }
    }
}
