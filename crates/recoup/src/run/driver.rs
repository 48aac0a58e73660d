//! Drives one run while holding its lease. The course decides; each turn commits what has ended and what starts in one
//! transaction, and only then starts it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use recoup_core::{
    course::{Course, Verdict},
    duration::between,
};
use recoup_store::{Checkpoint, Lease, LogPiece, TaskId, Tx, transact};
use tokio::{
    sync::{OwnedSemaphorePermit, watch},
    task::JoinSet,
};

use super::{
    attempt::{Ended, Interruption, attempt},
    fit::{Loaded, is_over},
    log::LONGEST_LOG,
    outside::{Outside, Parked},
    save_board,
};
use crate::{Error, ErrorKind, Result, TaskContext, context::Held, define::Plan, engine::Shared};

/// How often it looks at the store for what other processes have done.
const POLL: Duration = Duration::from_millis(500);
/// The same for a run that only an operator could surprise. Its server looks out for that, for all runs at once.
const SLOW_POLL: Duration = Duration::from_secs(10);
/// A server lets go of a run that has nothing to do for this long.
const LONG_WAIT: Duration = Duration::from_secs(2);
/// And of one that has waited this long for a worker, since another node may have one.
const WORKER_WAIT: Duration = Duration::from_secs(1);

/// For whom a run is driven, and so when the driver lets go of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shift {
    /// A caller who waits for the run.
    Caller,
    /// A server, which comes back when a long wait is over.
    Serving,
    /// A server with a successor. It lets go as soon as no attempt is under way.
    HandingOver,
    /// A server that is stopping. It starts nothing.
    Finishing,
    /// The same, out of patience. It stops the attempts.
    Leaving,
}

pub(super) struct Driver<'a> {
    shared: &'a Arc<Shared>,
    lease: &'a Lease,
    plan: Arc<Plan>,
    course: Course,
    outside: Outside<'a>,
    shift: watch::Receiver<Shift>,
    orders: watch::Receiver<()>,
    /// Taken for the jobs in `starting`, or for the next one.
    workers: Vec<OwnedSemaphorePermit>,
    /// Since when it has wanted a worker, with no attempt under way.
    starved_since: Option<Instant>,
    starting: Vec<usize>,
    attempts: JoinSet<(usize, Ended)>,
    interrupters: HashMap<usize, watch::Sender<Option<Interruption>>>,
    logs: Vec<(usize, LogPiece)>,
    /// False only while it is certain that the run keeps no incident open.
    may_have_alarms: bool,
}

impl<'a> Driver<'a> {
    /// Deals with what the last driver left. `orders` must date from before the board was read.
    pub(super) async fn load(
        shared: &'a Arc<Shared>,
        lease: &'a Lease,
        Loaded { plan, board, has_checkpoints, has_alarms }: Loaded,
        (shift, orders): (watch::Receiver<Shift>, watch::Receiver<()>),
        worker: Option<OwnedSemaphorePermit>,
    ) -> Result<Self> {
        let released =
            if has_checkpoints { shared.released_batches(&plan, &board.run.id).await? } else { BTreeSet::new() };
        Ok(Self {
            outside: Outside::new(shared, lease, Arc::clone(&plan)),
            course: Course::new(board, released, shared.clock.now(), fastrand::u64(..)),
            shared,
            lease,
            plan,
            shift,
            orders,
            workers: worker.into_iter().collect(),
            starved_since: None,
            starting: Vec::new(),
            attempts: JoinSet::new(),
            interrupters: HashMap::new(),
            logs: Vec::new(),
            may_have_alarms: has_alarms,
        })
    }

    /// Returns when the run has ended, or with what it waits for when there is nothing to do here.
    pub(super) async fn drive(mut self) -> Result<Option<Parked>> {
        if is_over(&self.course.board.run) {
            return Ok(None);
        }
        let mut idle = self.shared.went_idle.subscribe();
        self.outside.find_applied(&mut self.course).await?;
        let (mut polled, mut look) = (Instant::now(), !self.course.settling().is_empty());
        loop {
            let shift = *self.shift.borrow_and_update();
            if std::mem::take(&mut look) || polled.elapsed() >= self.poll(shift) {
                self.outside.look(&mut self.course).await?;
                polled = Instant::now();
            }
            self.decide(shift).await?;
            self.commit(shift).await?;
            if self.outside.take_edits(&mut self.course).await? {
                look = true;
                continue;
            }
            let is_starved = self.attempts.is_empty() && self.course.wants_worker();
            self.starved_since = is_starved.then(|| self.starved_since.unwrap_or_else(Instant::now));
            if self.attempts.is_empty() && self.lets_go(shift) {
                return Ok(self.outside.parked(&self.course));
            }
            let (wants_worker, poll) = (self.course.wants_worker() && self.may_start(shift), self.poll(shift));
            tokio::select! {
                biased;
                Some(joined) = self.attempts.join_next() => {
                    let mut joined = Some(joined);
                    while let Some(next) = joined {
                        let (job, ended) = next.map_err(Error::failed)?;
                        look |= matches!(ended.verdict, Verdict::Released);
                        self.end(job, ended, shift)?;
                        joined = self.attempts.try_join_next();
                    }
                }
                Ok(worker) = Arc::clone(&self.shared.workers).acquire_owned(), if wants_worker => self.workers.push(worker),
                _ = idle.changed(), if !self.course.settling().is_empty() => look = true,
                _ = self.orders.changed() => look = true,
                Ok(()) = self.shift.changed() => {}
                () = self.shared.clock.sleep(self.course.next_due(), poll) => {}
            }
        }
    }

    fn poll(&self, shift: Shift) -> Duration {
        let course = &self.course;
        let looks_out = !course.settling().is_empty() || course.blocked().next().is_some() || course.wants_turn();
        if shift == Shift::Serving && !looks_out && self.starved_since.is_none() { SLOW_POLL } else { POLL }
    }

    fn may_start(&self, shift: Shift) -> bool {
        matches!(shift, Shift::Caller | Shift::Serving) || shift == Shift::HandingOver && !self.attempts.is_empty()
    }

    /// Asked when no attempt is under way.
    fn lets_go(&self, shift: Shift) -> bool {
        let course = &self.course;
        let has_moving_items = !course.settling().is_empty() && !course.stuck;
        let is_due_soon = course.next_due().is_some_and(|due| between(self.shared.clock.now(), due) < LONG_WAIT);
        match shift {
            Shift::Caller => !course.is_active() && !has_moving_items,
            Shift::Serving => match self.starved_since {
                // A cancelled run would be taken again at once, and only lose its place in line.
                Some(since) => since.elapsed() >= WORKER_WAIT && !course.board.run.cancel_requested,
                None => !has_moving_items && !is_due_soon,
            },
            Shift::HandingOver | Shift::Finishing | Shift::Leaving => true,
        }
    }

    async fn decide(&mut self, shift: Shift) -> Result<()> {
        let (may_start, mut taken) = (self.may_start(shift), 0);
        loop {
            let take_worker = || {
                if may_start && self.workers.len() == taken {
                    self.workers.extend(Arc::clone(&self.shared.workers).try_acquire_owned());
                }
                let is_free = may_start && self.workers.len() > taken;
                taken += usize::from(is_free);
                is_free
            };
            self.starting.extend(self.course.advance(self.shared.clock.now(), take_worker));
            if !self.outside.answer(&mut self.course).await? {
                self.workers.truncate(taken);
                return Ok(());
            }
        }
    }

    fn end(&mut self, job: usize, Ended { verdict, outputs, log }: Ended, shift: Shift) -> Result<()> {
        // A full disk is no fault of the task's, so it stops the run as a crash would. A server waits for its own
        // store, and leaves a task that has filled another database to its retry policy.
        if let Verdict::Failed(_, error) = &verdict
            && (error.kind() == ErrorKind::Replaced || error.kind() == ErrorKind::Full && shift != Shift::Serving)
        {
            return Err(error.clone());
        }
        self.interrupters.remove(&job);
        self.logs.extend(log.map(|piece| (job, piece)));
        self.course.end(job, verdict, outputs, self.shared.clock.now());
        Ok(())
    }

    /// Stores the board, and only then starts and stops attempts as it says.
    async fn commit(&mut self, shift: Shift) -> Result<()> {
        let mut checkpoints = HashMap::new();
        if self.course.board.has_changes() || !self.starting.is_empty() {
            let board = &self.course.board;
            if self.is_plain_turn() {
                let run = Some(&board.run).filter(|run| *run != board.stored());
                self.lease.save_turn(&board.run.id, run, board.changed().cloned().collect()).await?;
                if board.run.state.is_final() {
                    self.shared.new_events.send_replace(());
                }
            } else {
                self.may_have_alarms = true;
                let has_alerts;
                (checkpoints, has_alerts) = transact!(self.lease.step(), |tx| self.save(tx).await)?;
                if has_alerts {
                    self.shared.new_events.send_replace(());
                }
            }
            self.shared.stage.get().inspect(|stage| stage.saw(&self.course.board));
            self.course.board.saved();
            self.course.news.clear();
            self.logs.clear();
        }
        let interruption = |job| {
            let halted = self.course.halt_of(job).map(Interruption::Halted);
            halted.or((shift == Shift::Leaving).then_some(Interruption::Leaving))
        };
        for (job, interrupter) in &self.interrupters {
            interruption(*job).map(|interruption| interrupter.send(Some(interruption)));
        }
        for (job, worker) in self.starting.drain(..).zip(self.workers.drain(..)) {
            let stored = &self.course.board.jobs()[job];
            let held = Held {
                context: TaskContext::new(self.shared, &self.plan, &self.course.board, job),
                lease: self.lease.clone(),
                attempt: stored.attempts,
                crashes: stored.crashes,
                generation: stored.generation,
                opened: Mutex::new(checkpoints.remove(&job)),
            };
            let (interrupter, interrupted) = watch::channel(interruption(job));
            self.interrupters.insert(job, interrupter);
            self.attempts.spawn(async move {
                let ended = attempt(held, interrupted).await;
                drop(worker);
                (job, ended)
            });
        }
        Ok(())
    }

    /// True of most turns: they store the board and tell nobody, and so can share a statement with other runs' turns.
    fn is_plain_turn(&self) -> bool {
        let Course { board, news, .. } = &self.course;
        let (run, stored) = (&board.run, board.stored());
        let may_end_alarms = run.state.is_final() && (self.may_have_alarms || run.deadline_at.is_some());
        let may_tell = !news.is_empty() || run.waiting_for != stored.waiting_for || may_end_alarms;
        let has_more = may_tell || board.restarted().next().is_some() || !self.logs.is_empty();
        !has_more && board.has_changes() && self.starting_with_checkpoints().next().is_none()
    }

    fn starting_with_checkpoints(&self) -> impl Iterator<Item = usize> {
        self.starting.iter().copied().filter(|job| self.course.board.program.jobs[*job].kind.has_checkpoint())
    }

    /// Gives the checkpoints of the jobs that start, and whether there may be a new alert.
    async fn save(&self, tx: &mut Tx) -> Result<(HashMap<usize, Checkpoint>, bool)> {
        let board = &self.course.board;
        let id = |job: usize| TaskId { run: &board.run.id, task: &board.jobs()[job].name };
        save_board(tx, board).await?;
        for (job, piece) in &self.logs {
            tx.append_log(id(*job), piece, LONGEST_LOG).await?;
        }
        let mut checkpoints = HashMap::new();
        for job in self.starting_with_checkpoints() {
            checkpoints.insert(job, tx.open_checkpoint(id(job)).await?);
        }
        Ok((checkpoints, self.shared.announce(tx, &self.course).await?))
    }
}
