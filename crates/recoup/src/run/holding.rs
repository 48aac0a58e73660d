//! Taking a run's lease, driving it, and letting go.

use std::{sync::Arc, time::Duration};

use recoup_store::{Lease, Run, Sight};
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit, watch};

use super::{Parked, RunRequest, Shift, driver::Driver, lease_name, unless_leaving};
use crate::{Error, ErrorKind, Result, engine::Shared};

const LEASE_POLL: Duration = Duration::from_millis(200);

/// How a turn at driving a run ended.
pub(crate) enum Driven {
    Ended,
    Parked(Box<Parked>),
    /// Another process has it.
    Elsewhere,
    /// It has a task that only another server can do.
    Unfit,
}

/// A run that nobody else drives, in this process or any other.
pub(super) struct Taken {
    _turn: OwnedMutexGuard<()>,
    lease: Lease,
    /// The run, if it was stored with its lease and so need not be read.
    new: Option<Run>,
}

impl Shared {
    /// Stores a request's run and takes it, in one commit. `None` if it exists, or the store has a say in what it is.
    pub(super) async fn create_and_take(&self, request: &RunRequest) -> Result<Option<(String, Taken)>> {
        let pipeline = self.project.pipeline_named(&request.pipeline)?;
        if pipeline.schedule.is_some() || pipeline.deadline.is_some() {
            return Ok(None);
        }
        let run = request.resolve(&self.project, self.clock.now())?;
        let (name, Ok(turn)) = (lease_name(&run.id), self.turn(&run.id).try_lock_owned()) else { return Ok(None) };
        let created = self.node().await?.create_and_acquire(run, name).await?;
        Ok(created.map(|(lease, run)| (run.id.clone(), Taken { _turn: turn, lease, new: Some(run) })))
    }

    /// Drives a run for as long as there is something to do, if its lease is free. `worker` is for its first job.
    pub(crate) async fn drive(
        self: &Arc<Self>,
        id: &str,
        shift: watch::Receiver<Shift>,
        worker: Option<OwnedSemaphorePermit>,
    ) -> Result<Driven> {
        let Some(turn) = unless_leaving(shift.clone(), self.turn(id).lock_owned()).await else {
            return Ok(Driven::Elsewhere);
        };
        let Some(lease) = self.acquire_run(id).await? else { return Ok(Driven::Elsewhere) };
        self.drive_taken(id, Taken { _turn: turn, lease, new: None }, shift, worker).await
    }

    /// Drives a run, waiting out other processes, until it has ended, only a person can help, or it is time to leave.
    pub(crate) async fn drive_until_stuck(self: &Arc<Self>, id: &str, shift: watch::Receiver<Shift>) -> Result<()> {
        self.drive_on(id, None, shift).await
    }

    /// The same, for a run that may be taken already.
    pub(super) async fn drive_on(
        self: &Arc<Self>,
        id: &str,
        mut taken: Option<Taken>,
        shift: watch::Receiver<Shift>,
    ) -> Result<()> {
        let mut told = false;
        loop {
            let driven = match taken.take() {
                Some(taken) => Box::pin(self.drive_taken(id, taken, shift.clone(), None)).await?,
                None => Box::pin(self.drive(id, shift.clone(), None)).await?,
            };
            match driven {
                Driven::Ended => return Ok(()),
                _ if *shift.borrow() == Shift::Leaving => return Ok(()),
                Driven::Parked(parked) => {
                    if !unless_leaving(shift.clone(), self.wait_for_other_runs(&parked)).await.unwrap_or(Ok(false))? {
                        return Ok(());
                    }
                }
                Driven::Elsewhere | Driven::Unfit => {
                    if !std::mem::replace(&mut told, true) {
                        tracing::info!("another process holds run {id}; waiting until it ends or its lease does");
                    }
                    tokio::time::sleep(LEASE_POLL).await;
                }
            }
        }
    }

    async fn drive_taken(
        self: &Arc<Self>,
        id: &str,
        Taken { _turn, lease, new }: Taken,
        shift: watch::Receiver<Shift>,
        worker: Option<OwnedSemaphorePermit>,
    ) -> Result<Driven> {
        let driven = async {
            let (orders, for_caller) = (self.new_orders.subscribe(), *shift.borrow() == Shift::Caller);
            let sight = match new {
                Some(run) => Sight::of_new(run),
                None => self.sight(id).await?,
            };
            let loaded = match self.load_if_fit(&lease, sight, for_caller).await? {
                Ok(loaded) => loaded,
                Err(driven) => return Ok::<_, Error>(driven),
            };
            let parked = Driver::load(self, &lease, loaded, (shift, orders), worker).await?.drive().await?;
            Ok(parked.map_or(Driven::Ended, |parked| Driven::Parked(Box::new(parked))))
        };
        match driven.await {
            Err(error) if error.kind() == ErrorKind::Replaced => {
                tracing::warn!("run {id}: {error}");
                Ok(Driven::Elsewhere)
            }
            Err(error) if error.kind() == ErrorKind::Transient => Err(error),
            driven => lease.release().await.and(driven),
        }
    }

    /// Waits until the run can go on. False as soon as nobody drives what it waits for.
    async fn wait_for_other_runs(&self, parked: &Parked) -> Result<bool> {
        let mut unsaid = parked.run.waiting_for.as_ref();
        loop {
            // In this order, so that a run which ends in between is not taken for one that nobody drives.
            let is_live = parked.waits_for_live_run(self).await?;
            let has_moved = parked.has_moved(self, &self.find_run(&parked.run.id).await?).await?;
            if has_moved || !is_live {
                return Ok(has_moved);
            }
            unsaid.take().inspect(|words| tracing::info!("run {}: {words}", parked.run.id));
            self.clock.sleep(parked.due, LEASE_POLL).await;
        }
    }
}
