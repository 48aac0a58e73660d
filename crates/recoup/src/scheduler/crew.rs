//! Finds the runs that need a driver, and gives each one.

use std::{
    collections::HashMap,
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use recoup_store::{Run, transact};
use tokio::{sync::watch, task::JoinSet};

use super::POLL;
use crate::{
    Error, ErrorKind, Result, RunState,
    engine::{Shared, read},
    incident::About,
    run::{Driven, Parked, Resume, Shift, is_driven},
};

/// So many runs of a pipeline go at once unless `max_active_runs` says otherwise.
const DEFAULT_ACTIVE_RUNS: usize = 16;
/// So many queued runs are read at once.
const PAGE: usize = 16;
/// A parked run is driven this often in any case, since another process may have changed its tasks.
const LONGEST_PARKING: Duration = Duration::from_secs(60);
const AFTER_ERROR: Duration = Duration::from_secs(10);

pub(super) struct Crew {
    shared: Arc<Shared>,
    shift: watch::Receiver<Shift>,
    drivers: JoinSet<(String, Result<Driven>)>,
    /// The runs that have a driver here, and whether it knows of a cancel.
    driven: HashMap<String, bool>,
    /// Runs that need no driver before the instant, unless what they wait for moves.
    resting: HashMap<String, (Instant, Option<Box<Parked>>)>,
}

impl Crew {
    pub(super) fn new(shared: Arc<Shared>, shift: watch::Receiver<Shift>) -> Self {
        Self { shared, shift, drivers: JoinSet::new(), driven: HashMap::new(), resting: HashMap::new() }
    }

    /// Returns once the server is leaving, and every driver has let go.
    pub(super) async fn work(mut self, mut queued: watch::Receiver<()>) {
        let mut orders = self.shared.new_orders.subscribe();
        while *self.shift.borrow_and_update() == Shift::Serving {
            if let Err(error) = self.assign().await {
                tracing::warn!("looking for runs: {error}");
            }
            let now = self.shared.clock.now();
            let due =
                self.resting.values().filter_map(|(_, parked)| parked.as_ref()?.due).filter(|due| *due > now).min();
            tokio::select! {
                Some(Ok(ended)) = self.drivers.join_next() => self.rest(ended),
                () = self.shared.clock.sleep(due, POLL) => {}
                Ok(()) = queued.changed() => {}
                _ = orders.changed() => {}
                _ = self.shift.changed() => {}
            }
            while let Some(Ok(ended)) = self.drivers.try_join_next() {
                self.rest(ended);
            }
        }
        while self.drivers.join_next().await.is_some() {}
    }

    fn rest(&mut self, (id, driven): (String, Result<Driven>)) {
        self.driven.remove(&id);
        let (wait, parked) = match driven {
            Ok(Driven::Ended) => return,
            Ok(Driven::Parked(parked)) => (LONGEST_PARKING, Some(parked)),
            Ok(Driven::Elsewhere) => (POLL, None),
            Err(_) => (AFTER_ERROR, None),
        };
        self.resting.insert(id, (Instant::now() + wait, parked));
    }

    async fn assign(&mut self) -> Result<()> {
        let shared = Arc::clone(&self.shared);
        let (mut active, queued) = read!(shared, |tx| Ok((tx.active_runs().await?, tx.queued_pipelines().await?)))?;
        // A run of a pipeline that this configuration lacks is left to a server that has it.
        active.retain(|run| shared.checked.plans.contains_key(&run.pipeline));
        let mut resting = std::mem::take(&mut self.resting);
        for run in &active {
            self.consider(run, &mut resting).await?;
        }
        let paused = if queued.is_empty() { Vec::new() } else { shared.paused_pipelines().await? };
        for plan in queued.iter().filter_map(|name| shared.checked.plans.get(name)) {
            let most = plan.program.max_active_runs.map_or(DEFAULT_ACTIVE_RUNS, |most| most as usize);
            let is_running = |run: &&Run| run.pipeline == plan.name && run.state == RunState::Running;
            let mut room = most.saturating_sub(active.iter().filter(is_running).count());
            if paused.contains(&plan.name) {
                room = 0;
            }
            // Blocked runs take no room, so it looks past them.
            let mut last = None;
            loop {
                let mut page = read!(shared, |tx| tx.queued_runs(&plan.name, last.as_ref(), room == 0, PAGE).await)?;
                for run in &page {
                    // One that has begun must get to its timeout and its cleanup, whatever else waits.
                    if (run.began_at.is_some() || room > 0) && self.consider(run, &mut resting).await? {
                        room = room.saturating_sub(1);
                    }
                }
                if page.len() < PAGE {
                    break;
                }
                last = page.pop();
            }
        }
        self.resting.extend(resting.into_iter().filter(|(_, (until, _))| *until > Instant::now()));
        Ok(())
    }

    /// Starts a driver for the run if it needs one. False if it is resting.
    async fn consider(
        &mut self,
        run: &Run,
        resting: &mut HashMap<String, (Instant, Option<Box<Parked>>)>,
    ) -> Result<bool> {
        if let Some(knows) = self.driven.get_mut(&run.id) {
            if std::mem::replace(knows, run.cancel_requested) != run.cancel_requested {
                self.shared.new_orders.send_replace(());
            }
            return Ok(true);
        }
        match resting.get(&run.id).filter(|(until, _)| *until > Instant::now()) {
            Some((_, None)) => return Ok(false),
            Some((_, Some(parked))) if !parked.has_moved(&self.shared, run).await? => return Ok(false),
            _ => resting.remove(&run.id),
        };
        if !read!(self.shared, |tx| is_driven(tx, &run.id).await)? {
            self.driven.insert(run.id.clone(), run.cancel_requested);
            self.drivers.spawn(drive(Arc::clone(&self.shared), run.clone(), self.shift.clone()));
        }
        Ok(true)
    }
}

/// Whatever goes wrong with one run is told once, and stays with that run.
async fn drive(shared: Arc<Shared>, run: Run, shift: watch::Receiver<Shift>) -> (String, Result<Driven>) {
    let id = &run.id;
    if run.began_at.is_none() && run.waiting_for.is_none() {
        tracing::info!("run {id} starts");
    }
    let driven = AssertUnwindSafe(shared.drive(id, Resume::Nothing, shift)).catch_unwind().await;
    let driven = driven.unwrap_or_else(|_| Err(Error::failed("its driver panicked")));
    match &driven {
        Ok(Driven::Ended) => {
            drop(shared.find_run(id).await.inspect(|run| tracing::info!("run {id} ended: {}", run.state)))
        }
        Ok(_) => {}
        Err(error) => {
            let summary = format!("Run {id} cannot go on: {error}");
            tracing::warn!("{summary}");
            if error.kind() != ErrorKind::Transient {
                let about = About::Pipeline(&run.pipeline);
                let _ = transact!(shared.store.repeatable(), |tx| shared.raise_once(tx, id, about, &summary).await);
            }
        }
    }
    (run.id, driven)
}
