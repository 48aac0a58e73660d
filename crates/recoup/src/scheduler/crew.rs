//! Finds the runs that need a driver, and gives one to each that there is a worker for. The rest are any node's to take.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use recoup_store::{Queued, Run, transact};
use tokio::{
    sync::{OwnedSemaphorePermit, watch},
    task::JoinSet,
};

use super::{POLL, hiring::Hiring};
use crate::{
    Error, ErrorKind, Result, RunState,
    engine::{Shared, read},
    incident::About,
    run::{Driven, Parked, Shift},
};

/// A server lets so many runs of a pipeline go at once, or one for each worker, unless `max_active_runs` says otherwise.
const DEFAULT_ACTIVE_RUNS: usize = 16;
/// So many queued runs are read at once.
const PAGE: usize = 16;
/// A parked run is driven this often in any case, since another process may have changed its tasks.
const LONGEST_PARKING: Duration = Duration::from_secs(60);
/// The same for a blocked run, of which there may be thousands.
const LONGEST_BLOCKING: Duration = Duration::from_secs(3600);
const AFTER_ERROR: Duration = Duration::from_secs(10);

pub(super) struct Crew {
    shared: Arc<Shared>,
    shift: watch::Receiver<Shift>,
    drivers: JoinSet<(Run, Result<Driven>)>,
    hiring: Hiring,
    /// The runs that have a driver here, and whether it knows of a cancel.
    driven: HashMap<String, bool>,
    /// Runs that need no driver before the instant, unless what they wait for moves.
    resting: HashMap<String, (Instant, Option<Box<Parked>>)>,
    /// The runs of this pass that a live node drives.
    elsewhere: HashSet<String>,
    /// The runs whose driver has let go since the last pass.
    moved: Vec<Run>,
    /// For each pipeline, how far the passes have come in the line of its waiting runs.
    swept: HashMap<String, Run>,
    /// When a pass last looked for what other processes have done. Passes can follow each other much faster.
    last_round: Instant,
}

impl Crew {
    pub(super) fn new(shared: Arc<Shared>, shift: watch::Receiver<Shift>) -> Self {
        Self {
            hiring: Hiring::new(&shared.workers),
            shared,
            shift,
            drivers: JoinSet::new(),
            driven: HashMap::new(),
            resting: HashMap::new(),
            elsewhere: HashSet::new(),
            moved: Vec::new(),
            swept: HashMap::new(),
            last_round: Instant::now(),
        }
    }

    /// Returns once the server is leaving, and every driver has let go.
    pub(super) async fn work(mut self) {
        let (mut orders, mut queued) = (self.shared.new_orders.subscribe(), self.shared.new_runs.subscribe());
        while *self.shift.borrow_and_update() == Shift::Serving {
            if let Err(error) = self.assign().await {
                tracing::warn!("looking for runs: {error}");
            }
            self.hiring.end_pass();
            let now = self.shared.clock.now();
            let due =
                self.resting.values().filter_map(|(_, parked)| parked.as_ref()?.due).filter(|due| *due > now).min();
            tokio::select! {
                Some(Ok(ended)) = self.drivers.join_next() => self.rest(ended),
                () = self.shared.clock.sleep(due, POLL) => {}
                () = self.hiring.worker_is_free() => {}
                Ok(()) = queued.changed() => {}
                _ = orders.changed() => {}
                _ = self.shift.changed() => {}
            }
            while let Some(Ok(ended)) = self.drivers.try_join_next() {
                self.rest(ended);
            }
        }
        drop(self.hiring);
        while self.drivers.join_next().await.is_some() {}
    }

    fn rest(&mut self, (run, driven): (Run, Result<Driven>)) {
        let id = run.id.clone();
        self.driven.remove(&id);
        self.moved.push(run);
        let (wait, parked) = match driven {
            Ok(Driven::Ended) => return,
            Ok(Driven::Parked(parked)) if parked.run.state == RunState::Queued => (LONGEST_BLOCKING, Some(parked)),
            Ok(Driven::Parked(parked)) => (LONGEST_PARKING, Some(parked)),
            Ok(Driven::Elsewhere) => (POLL, None),
            Ok(Driven::Unfit) | Err(_) => (AFTER_ERROR, None),
        };
        self.resting.insert(id, (Instant::now() + wait, parked));
    }

    async fn assign(&mut self) -> Result<()> {
        let (shared, instant) = (Arc::clone(&self.shared), Instant::now());
        self.resting.retain(|_, (until, _)| *until > instant);
        let round = self.last_round.elapsed() > POLL / 2;
        if round {
            self.last_round = instant;
        }
        let (mut active, ready, waiting, edited) = read!(shared, |tx| Ok((
            tx.active_runs().await?,
            tx.queued_pipelines(Queued::Ready).await?,
            tx.queued_pipelines(Queued::Waiting).await?,
            tx.runs_with_open_edits(shared.clock.now()).await?,
        )))?;
        // The signal wakes this loop too, so it must not be sent on every pass.
        if round && edited.iter().any(|run| self.driven.contains_key(run)) {
            shared.new_orders.send_replace(());
        }
        // A run of a pipeline that this configuration lacks is left to a server that has it.
        let is_dropped = |run: &Run| run.cancel_requested && run.began_at.is_none();
        active.retain(|run| shared.checked.plans.contains_key(&run.pipeline) || is_dropped(run));
        active.sort_by_key(|run| run.began_at);
        self.elsewhere.clear();
        self.find_drivers(&active).await?;
        for run in &active {
            self.consider(run).await?;
        }
        self.wake_blocked_runs().await?;
        let moved = std::mem::take(&mut self.moved);
        let queued: BTreeSet<_> = ready.iter().chain(&waiting).collect();
        let paused = if queued.is_empty() { Vec::new() } else { shared.paused_pipelines().await? };
        for plan in queued.into_iter().filter_map(|name| shared.checked.plans.get(name)) {
            let limit = plan.program.max_active_runs;
            let most = limit.map_or(DEFAULT_ACTIVE_RUNS.max(shared.project.workers), |most| most as usize);
            let counts = |run: &Run| limit.is_some() || !self.elsewhere.contains(&run.id);
            let is_running = |run: &&Run| run.pipeline == plan.name && run.state == RunState::Running && counts(run);
            let mut room = most.saturating_sub(active.iter().filter(is_running).count());
            if paused.contains(&plan.name) {
                room = 0;
            }
            if waiting.contains(&plan.name) {
                let runs = self.some_waiting_runs(&plan.name, &moved, round).await?;
                self.offer(&runs, &mut room).await?;
            }
            // Resting runs take no room, so it looks past them.
            let (mut last, mut has_more) = (None, ready.contains(&plan.name));
            while has_more {
                let which = if room == 0 { Queued::Begun } else { Queued::Ready };
                let mut page = read!(shared, |tx| tx.queued_runs(&plan.name, which, last.as_ref(), PAGE).await)?;
                self.offer(&page, &mut room).await?;
                (has_more, last) = (page.len() == PAGE, page.pop());
            }
        }
        Ok(())
    }

    /// Gives a driver to the blocked runs whose timeout has come, wherever they stand in line.
    async fn wake_blocked_runs(&mut self) -> Result<()> {
        let now = self.shared.clock.now();
        let is_due = |parked: &Parked| parked.run.state == RunState::Queued && parked.due.is_some_and(|due| due <= now);
        let due = self.resting.extract_if(|_, (_, parked)| parked.as_deref().is_some_and(is_due));
        for id in due.map(|(id, _)| id).collect::<Vec<_>>() {
            let run = read!(self.shared, |tx| tx.run(&id).await)?.filter(|run| run.state == RunState::Queued);
            self.offer(run.as_slice(), &mut 0).await?;
        }
        Ok(())
    }

    /// Keeps a pass cheap however long the line is: those behind a run that has `moved`, and on a `round` also the head
    /// of the line and one more page in turn.
    async fn some_waiting_runs(&mut self, pipeline: &str, moved: &[Run], round: bool) -> Result<Vec<Run>> {
        let (shared, mut runs) = (&self.shared, Vec::new());
        if round {
            runs = read!(shared, |tx| tx.queued_runs(pipeline, Queued::Waiting, None, PAGE).await)?;
        }
        if runs.len() == PAGE {
            let swept = self.swept.remove(pipeline).or_else(|| runs.last().cloned());
            let page = read!(shared, |tx| tx.queued_runs(pipeline, Queued::Waiting, swept.as_ref(), PAGE).await)?;
            self.swept.extend(page.get(PAGE - 1).map(|last| (pipeline.to_owned(), last.clone())));
            runs.extend(page);
        }
        for run in moved.iter().filter(|run| run.pipeline == pipeline) {
            runs.extend(read!(shared, |tx| tx.queued_runs(pipeline, Queued::Waiting, Some(run), 1).await)?);
        }
        runs.sort_by(|a, b| (a.logical_time, &a.id).cmp(&(b.logical_time, &b.id)));
        runs.dedup();
        Ok(runs)
    }

    async fn offer(&mut self, queued: &[Run], room: &mut usize) -> Result<()> {
        self.find_drivers(queued).await?;
        for run in queued {
            // One that has begun must get to its timeout and its cleanup, whatever else waits.
            if (run.began_at.is_some() || *room > 0) && self.consider(run).await? {
                *room = if self.hiring.is_short() { 0 } else { room.saturating_sub(1) };
            }
        }
        Ok(())
    }

    /// Notes which of these runs other nodes drive. What was known of one that another has touched is out of date.
    async fn find_drivers(&mut self, runs: &[Run]) -> Result<()> {
        let ids: Vec<_> = runs.iter().map(|run| &*run.id).filter(|id| !self.driven.contains_key(*id)).collect();
        for (id, is_alive) in self.shared.other_drivers(&ids).await? {
            if self.resting.get(&id).is_some_and(|(_, parked)| parked.is_some()) {
                self.resting.remove(&id);
            }
            self.elsewhere.extend(is_alive.then_some(id));
        }
        Ok(())
    }

    /// Starts a driver for the run if it needs one. False if it is resting.
    async fn consider(&mut self, run: &Run) -> Result<bool> {
        if let Some(knows) = self.driven.get_mut(&run.id) {
            if std::mem::replace(knows, run.cancel_requested) != run.cancel_requested {
                self.shared.new_orders.send_replace(());
            }
            return Ok(true);
        }
        match self.resting.get(&run.id) {
            Some((_, None)) => return Ok(false),
            Some((_, Some(parked))) if !parked.has_moved(&self.shared, run).await? => return Ok(false),
            _ => self.resting.remove(&run.id),
        };
        if self.elsewhere.contains(&run.id) || self.shared.is_driven_here(&run.id) {
            return Ok(true);
        }
        // These have something to do that takes no worker.
        let is_urgent = run.cancel_requested
            || run.state == RunState::Settling
            || run.timeout_at.is_some_and(|at| at <= self.shared.clock.now());
        let worker = if is_urgent { None } else { self.hiring.take_worker() };
        if is_urgent || worker.is_some() {
            self.driven.insert(run.id.clone(), run.cancel_requested);
            self.drivers.spawn(drive(Arc::clone(&self.shared), run.clone(), self.shift.clone(), worker));
        }
        Ok(true)
    }
}

/// Whatever goes wrong with one run is told once, and stays with that run.
async fn drive(
    shared: Arc<Shared>,
    run: Run,
    shift: watch::Receiver<Shift>,
    worker: Option<OwnedSemaphorePermit>,
) -> (Run, Result<Driven>) {
    let id = &run.id;
    if run.began_at.is_none() && run.waiting_for.is_none() {
        tracing::info!("run {id} starts");
    }
    let driven = AssertUnwindSafe(shared.drive(id, shift, worker)).catch_unwind().await;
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
    (run, driven)
}
