//! Drives one run while holding its lease. Each turn commits what has ended and what starts in one transaction.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use recoup_core::graph::Walk;
use recoup_store::{Lease, OpenItems, TaskId, Tx, transact};
use tokio::{sync::watch, task::JoinSet};

use super::{
    Board,
    attempt::{Ended, Verdict, attempt},
};
use crate::{
    Action, Error, ErrorKind, Failure, ItemFilter, Result, Role, RunFilter, RunState, TaskState,
    batch::journal::Progress,
    context::Held,
    duration,
    engine::{Shared, read},
    incident::About,
};

/// How often it looks for a cancellation and for items that others have settled.
const POLL: Duration = Duration::from_millis(200);
/// A task that crashes the engine this often without progress has failed.
const MOST_CRASHES: u32 = 25;

pub(super) struct Driver<'a> {
    shared: &'a Arc<Shared>,
    lease: &'a Lease,
    board: Board,
    walk: Walk,
    ready: VecDeque<usize>,
    starting: Vec<usize>,
    running: JoinSet<(usize, Ended)>,
    waiting: BTreeSet<(Timestamp, usize)>,
    settling: BTreeSet<usize>,
    /// Whether all that is settling needs a person.
    stuck: bool,
    /// Batches whose items are released, and which must therefore never start over.
    released: BTreeSet<usize>,
    /// Settling tasks whose items have been revived or withdrawn, as the run now wants them.
    briefed: BTreeSet<usize>,
    /// Settling tasks whose items this configuration cannot send.
    orphaned: BTreeSet<usize>,
    cancelled: watch::Sender<bool>,
    news: News,
}

/// What goes into the next commit besides the board.
#[derive(Default)]
struct News {
    logs: Vec<(usize, u32, String)>,
    retries: Vec<String>,
    failures: Vec<String>,
}

impl<'a> Driver<'a> {
    /// Reads the run, and deals with what the last driver left. With `resume`, what has failed goes again.
    pub(super) async fn load(shared: &'a Arc<Shared>, lease: &'a Lease, id: &str, resume: bool) -> Result<Self> {
        let mut board = Board::load(shared, id).await?;
        if let Some(task) =
            board.removed.iter().find(|task| matches!(task.state, TaskState::Running | TaskState::Settling))
        {
            return Err(Error::failed(format!(
                "run {id} is in the middle of the task `{}`, which the pipeline no longer has; put it back to finish the run",
                task.name
            )));
        }
        let state = board.run.state;
        if resume
            && (matches!(state, RunState::Failed | RunState::Cancelled)
                || state == RunState::Settling && !board.run.cancel_requested)
        {
            board.resume();
            if std::mem::take(&mut board.run.cancel_requested) {
                transact!(lease.step(), |tx| tx.set_cancel_requested(id, false).await)?;
            }
        }
        let mut released = BTreeSet::new();
        for (name, checkpoint) in read!(shared, |tx| tx.checkpoints(id).await)? {
            let done = Progress::of(&checkpoint)?.done;
            released.extend(shared.project.pipelines[&board.run.pipeline].tasks.get_index_of(&name).filter(|_| done));
        }
        let states = (0..board.tasks.len()).map(|task| seen_state(&board, task)).collect();
        let mut driver = Self {
            shared,
            lease,
            walk: Walk::new(&board.plan.graph, states),
            board,
            ready: VecDeque::new(),
            starting: Vec::new(),
            running: JoinSet::new(),
            waiting: BTreeSet::new(),
            settling: BTreeSet::new(),
            stuck: false,
            released,
            briefed: BTreeSet::new(),
            orphaned: BTreeSet::new(),
            cancelled: watch::Sender::new(false),
            news: News::default(),
        };
        (0..driver.board.tasks.len()).for_each(|task| driver.take_over(task));
        Ok(driver)
    }

    /// Returns when the run has ended, or only a person can help.
    pub(super) async fn drive(mut self) -> Result<()> {
        if self.board.run.state == RunState::Success
            || (self.board.run.state.is_final() && !self.board.run.cancel_requested)
        {
            return Ok(());
        }
        let (mut idle, mut polled) = (self.shared.went_idle.subscribe(), Instant::now());
        self.poll().await?;
        loop {
            self.advance();
            self.commit().await?;
            if self.is_idle() && (self.settling.is_empty() || self.stuck) {
                return Ok(());
            }
            let (due, mut look) = (self.waiting.first().map(|(due, _)| *due), false);
            tokio::select! {
                biased;
                Some(joined) = self.running.join_next() => {
                    let mut joined = Some(joined);
                    while let Some(next) = joined {
                        let (task, ended) = next.map_err(Error::failed)?;
                        self.end(task, ended)?;
                        look |= self.settling.contains(&task);
                        joined = self.running.try_join_next();
                    }
                }
                _ = idle.changed(), if !self.settling.is_empty() => look = true,
                () = self.shared.clock.sleep(due, POLL) => {}
            }
            if look || polled.elapsed() >= POLL {
                self.poll().await?;
                polled = Instant::now();
            }
        }
    }

    fn take_over(&mut self, task: usize) {
        let stored = &self.board.tasks[task];
        match stored.state {
            TaskState::Running if self.board.plan.tasks[task].definition.action.is_exactly_once() => {
                self.board.edit(task).crashes += 1;
                if self.board.tasks[task].crashes < MOST_CRASHES {
                    return self.ready.push_back(task);
                }
                let error =
                    Error::failed(format!("Recoup stopped {MOST_CRASHES} times during this task, with no progress"));
                self.fail(task, Failure::Lost, &error);
            }
            TaskState::Running => self.fail(task, Failure::Lost, &Error::failed("Recoup stopped during this attempt")),
            TaskState::RetryWaiting => self.waiting.extend([(stored.due.unwrap_or_default(), task)]),
            TaskState::Settling => self.settling.extend([task]),
            _ => {}
        }
    }

    fn is_idle(&self) -> bool {
        self.running.is_empty() && self.starting.is_empty() && self.ready.is_empty() && self.waiting.is_empty()
    }

    fn is_cancelled(&self, task: usize) -> bool {
        *self.cancelled.borrow() && self.board.plan.tasks[task].definition.role != Role::Teardown
    }

    /// Decides all that follows from what is known, and picks the tasks to start.
    fn advance(&mut self) {
        let (plan, now) = (Arc::clone(&self.board.plan), self.shared.clock.now());
        while let Some((_, task)) = self.waiting.first().copied().filter(|(due, _)| *due <= now) {
            self.waiting.pop_first();
            self.ready.push_back(task);
        }
        loop {
            let step = self.walk.advance(&plan.graph);
            step.decided.into_iter().for_each(|(task, state)| self.board.edit(task).state = state);
            self.ready.extend(step.ready);
            if self.stuck && self.is_idle() {
                self.ready.extend(self.walk.stalled_teardowns(&plan.graph));
            }
            let has_room = self.running.len() + self.starting.len() < self.shared.project.workers;
            let Some(task) = self.ready.pop_front_if(|_| has_room) else { break };
            self.start(task, now);
        }
        let ended = self.walk.outcome(&plan.graph).filter(|_| self.settling.is_empty());
        let run = &mut self.board.run;
        run.ended_at = ended.map(|_| now);
        self.board.run.state = match ended {
            Some(_) if *self.cancelled.borrow() => RunState::Cancelled,
            Some(state) => state,
            None if self.is_idle() => RunState::Settling,
            None => RunState::Running,
        };
        if self.board.run.state == RunState::Failed {
            let mut fatal =
                self.board.tasks.iter().zip(&plan.tasks).filter(|(_, planned)| !planned.definition.allow_failure);
            let failed = fatal.find(|(task, _)| task.state == TaskState::Failed).map(|(task, _)| task);
            self.board.run.error =
                failed.map(|task| format!("`{}`: {}", task.name, task.error.as_deref().unwrap_or("failed")));
        }
    }

    fn start(&mut self, task: usize, now: Timestamp) {
        let definition = &self.board.plan.tasks[task].definition;
        let is_noop = matches!(definition.action, Action::Noop);
        let starts_over =
            definition.batch().is_some_and(|batch| batch.is_all_or_nothing()) && !self.released.contains(&task);
        let stored = self.board.edit(task);
        // One that is still running was cut off by a crash, and goes on with the same attempt.
        if stored.state != TaskState::Running {
            stored.attempts = stored.attempts.saturating_add(1);
            (stored.started_at, stored.ended_at, stored.due, stored.crashes) = (Some(now), None, None, 0);
            if stored.attempts > 1 && starts_over {
                self.board.restart(task);
            }
        }
        if is_noop {
            return self.set(task, TaskState::Success);
        }
        self.set(task, TaskState::Running);
        self.starting.push(task);
    }

    fn end(&mut self, task: usize, Ended { verdict, outputs, log }: Ended) -> Result<()> {
        let stored = self.board.edit(task);
        (stored.outputs, stored.error) = (outputs, None);
        if !log.is_empty() {
            self.news.logs.push((task, stored.attempts, log));
        }
        match verdict {
            Verdict::Failed(_, error) if error.kind() == ErrorKind::Replaced => return Err(error),
            Verdict::Failed(failure, error) => self.fail(task, failure, &error),
            Verdict::Skipped => self.set(task, TaskState::Skipped),
            Verdict::Success
                if self.board.plan.tasks[task].definition.batch().is_some_and(|batch| batch.send.is_some()) =>
            {
                self.stuck = false;
                self.settling.insert(task);
                self.set(task, TaskState::Settling);
            }
            Verdict::Success => self.set(task, TaskState::Success),
        }
        Ok(())
    }

    fn fail(&mut self, task: usize, failure: Failure, error: &Error) {
        let (plan, run, cancelled) = (Arc::clone(&self.board.plan), self.board.run.id.clone(), self.is_cancelled(task));
        let (planned, stored) = (&plan.tasks[task], self.board.edit(task));
        stored.failures = stored.failures.saturating_add(1);
        stored.error = Some(error.to_string());
        let what = format!("`{}` of run {run} failed on attempt {}: {error}", planned.name, stored.attempts);
        let wait = planned.retry.jittered_delay(stored.failures, fastrand::f64());
        if let Some(wait) = wait.filter(|_| planned.retry.covers(failure) && !cancelled) {
            let due = *stored.due.insert(duration::after(self.shared.clock.now(), wait));
            self.news.retries.push(format!("{what}. It is tried again in {}.", duration::format(wait)));
            self.waiting.insert((due, task));
            return self.set(task, TaskState::RetryWaiting);
        }
        if !planned.definition.allow_failure && !cancelled {
            self.news.failures.push(format!("{what}. Mend the cause, then run `recoup resume {run}`."));
        }
        self.set(task, TaskState::Failed);
    }

    fn set(&mut self, task: usize, state: TaskState) {
        let stored = self.board.edit(task);
        stored.state = state;
        stored.ended_at = state.is_final().then(|| self.shared.clock.now());
        self.walk.set(&self.board.plan.graph, task, seen_state(&self.board, task));
    }

    /// Stores the board, and only then starts what it shows as running.
    async fn commit(&mut self) -> Result<()> {
        if self.board.has_changes() {
            transact!(self.lease.step(), |tx| self.save(tx).await)?;
            if !self.news.retries.is_empty() || !self.news.failures.is_empty() || self.board.run.state.is_final() {
                self.shared.new_events.send_replace(());
            }
            self.board.saved();
            self.news = News::default();
        }
        for task in std::mem::take(&mut self.starting) {
            let stored = &self.board.tasks[task];
            let context = self.board.context(self.shared, task);
            let held = Held { context, lease: self.lease.clone(), attempt: stored.attempts, crashes: stored.crashes };
            // Cleanup always runs, so a teardown listens to a sender that never speaks.
            let is_teardown = self.board.plan.tasks[task].definition.role == Role::Teardown;
            let cancelled = if is_teardown { watch::channel(false).1 } else { self.cancelled.subscribe() };
            self.running.spawn(async move { (task, attempt(held, cancelled).await) });
        }
        Ok(())
    }

    async fn save(&self, tx: &mut Tx) -> Result<()> {
        let (shared, run) = (self.shared, &self.board.run);
        self.board.save(tx).await?;
        for (task, attempt, log) in &self.news.logs {
            tx.save_log(self.board.id(*task), *attempt, log).await?;
        }
        for retry in &self.news.retries {
            shared.log(tx, retry).await?;
        }
        if let Some(failure) = self.news.failures.first() {
            shared.raise(tx, About::Pipeline(&run.pipeline), failure, self.news.failures.len()).await?;
        }
        if matches!(run.state, RunState::Success | RunState::Cancelled)
            && let Some(incident) = tx.lock_incident(&About::Pipeline(&run.pipeline).to_string()).await?
        {
            // A later run's success does not make up for an earlier run's failure.
            let unfinished =
                RunFilter { pipeline: Some(run.pipeline.clone()), unfinished: true, ..RunFilter::default() };
            for other in tx.runs(&unfinished).await? {
                if tx.tasks(&other.id).await?.iter().any(|task| task.state == TaskState::Failed) {
                    return Ok(());
                }
            }
            shared.resolve(tx, incident, &format!("No run of `{}` is failed any more.", run.pipeline)).await?;
        }
        Ok(())
    }

    /// Learns what others have done: a cancellation, and items that have settled.
    async fn poll(&mut self) -> Result<()> {
        let run = self.shared.find_run(&self.board.run.id).await?;
        if run.cancel_requested && !self.cancelled.send_replace(true) {
            self.cancel();
        }
        let cancelled = *self.cancelled.borrow();
        self.stuck = !self.settling.is_empty();
        for task in self.settling.clone() {
            let id = TaskId { run: &run.id, task: &self.board.plan.tasks[task].name };
            let newly = self.briefed.insert(task);
            if cancelled && newly {
                self.shared.withdraw_items(&run.id).await?;
            }
            let open = read!(self.shared, |tx| tx.open_items(id).await)?;
            // Items that a cancellation withdrew, this run's or another's, are still owed.
            let revive = !cancelled && (open == OpenItems::None || newly);
            if revive && transact!(self.lease.step(), |tx| tx.revive_items(id, self.shared.clock.now()).await)? > 0 {
                self.stuck = false;
                self.shared.new_items.send_replace(());
            } else if open == OpenItems::None {
                self.settling.remove(&task);
                self.board.edit(task).error = cancelled.then(|| "cancelled".to_owned());
                self.set(task, if cancelled { TaskState::Failed } else { TaskState::Success });
            } else {
                if newly && self.lacks_destination(id).await? {
                    self.orphaned.insert(task);
                }
                self.stuck &= open == OpenItems::Stuck || self.orphaned.contains(&task);
            }
        }
        Ok(())
    }

    /// Whether a task's open items are for a destination that has been renamed or removed.
    async fn lacks_destination(&self, id: TaskId<'_>) -> Result<bool> {
        let (run, task) = (Some(id.run.to_owned()), Some(id.task.to_owned()));
        let first = ItemFilter { run, task, open: true, limit: Some(1), ..ItemFilter::default() };
        let items = read!(self.shared, |tx| tx.items(&first).await)?;
        Ok(items.iter().any(|item| self.shared.checked.outlet(&item.destination).is_err()))
    }

    /// Ends all work but teardowns. Running attempts have heard of it, and end by themselves.
    fn cancel(&mut self) {
        self.briefed.clear();
        let queued: BTreeSet<usize> = self.ready.iter().copied().collect();
        let work: BTreeSet<usize> = (0..self.board.tasks.len()).filter(|task| self.is_cancelled(*task)).collect();
        self.ready.retain(|task| !work.contains(task));
        self.waiting.retain(|(_, task)| !work.contains(task));
        for task in work {
            match self.board.tasks[task].state {
                TaskState::Pending => self.set(task, TaskState::Skipped),
                TaskState::RetryWaiting => self.set(task, TaskState::Failed),
                // It may have released its items just before the crash. Its attempt sees that, and ends at once.
                TaskState::Running if queued.contains(&task) => self.ready.push_back(task),
                _ => {}
            }
        }
    }
}

/// The state that a task's dependents go by.
fn seen_state(board: &Board, task: usize) -> TaskState {
    let waits =
        || board.plan.tasks[task].definition.batch().and_then(|batch| batch.send.as_ref()).is_none_or(|send| send.wait);
    match board.tasks[task].state {
        TaskState::Settling if !waits() => TaskState::Success,
        state => state,
    }
}
