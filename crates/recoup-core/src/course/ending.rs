//! What the end of an attempt, a crash, a cancel and a run's timeout lead to.

use std::{fmt, sync::Arc};

use jiff::Timestamp;

use super::{Course, Occasion, next_callback, seen_state};
use crate::{Error, ErrorKind, Map, duration, graph::TaskState, retry::Failure};

/// A job that is cut off this often without progress has failed.
const MOST_CRASHES: u32 = 25;

/// How an attempt ended.
#[derive(Debug, Clone)]
pub enum Verdict {
    /// Its work is done.
    Success,
    /// Its work is done, and it has released items.
    Released,
    /// It skipped itself.
    Skipped,
    /// It failed.
    Failed(Failure, Error),
    /// The engine stopped it in order to stop itself.
    Lost,
}

/// Why a run's work is stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Halt {
    /// A person cancelled the run.
    Cancel,
    /// The run's timeout came.
    Timeout,
}

/// Something for people to hear of, in words.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum News {
    /// It needs nobody.
    Log(String),
    /// The job of this name failed, and is tried again.
    Retry(String, String),
    /// A task failed for good, or the run timed out.
    Failure(String),
    /// A teardown or an undo failed for good.
    FailedCleanup(String),
}

impl From<Error> for Verdict {
    fn from(error: Error) -> Self {
        Self::Failed(Failure::Error, error)
    }
}

impl fmt::Display for Halt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cancel => "cancelled",
            Self::Timeout => "the run timed out",
        })
    }
}

impl Course {
    /// Records the end of an attempt. The outputs of failed attempts add up, so that a callback can clean up after all.
    pub fn end(&mut self, job: usize, verdict: Verdict, outputs: Map, now: Timestamp) {
        self.running.remove(&job);
        let task = self.board.edit(job);
        if !matches!(verdict, Verdict::Failed(..) | Verdict::Lost) {
            (task.outputs, task.error) = (Map::new(), None);
        }
        task.outputs.extend(outputs);
        match verdict {
            Verdict::Failed(failure, error) => self.fail(job, failure, &error, now),
            Verdict::Lost => {
                // A process that lives to stop in good order is in no crash loop.
                task.crashes = 0;
                self.lose(job, now);
            }
            Verdict::Skipped if self.program.jobs[job].follows.is_none() => self.set(job, TaskState::Skipped, now),
            Verdict::Success | Verdict::Skipped => self.succeed(job, now),
            Verdict::Released => {
                self.stuck = false;
                self.settling.insert(job);
                self.set(job, TaskState::Settling, now);
            }
        }
    }

    /// Records that a settling task has no open item left.
    pub fn settled(&mut self, task: usize, now: Timestamp) {
        self.settling.remove(&task);
        if self.board.run.cancel_requested { self.give_up(task, Halt::Cancel, now) } else { self.succeed(task, now) }
    }

    /// Ends all work but cleanup. Attempts under way learn of it through [`Course::halt_of`].
    pub fn cancel(&mut self, now: Timestamp) {
        self.board.run.cancel_requested = true;
        self.halt(Halt::Cancel, now);
    }

    /// Why a job's attempt should be stopped, if it should.
    pub fn halt_of(&self, job: usize) -> Option<Halt> {
        self.halted.get(&job).copied()
    }

    pub(super) fn time_out(&mut self, now: Timestamp) {
        self.board.run.timeout_at = None;
        let is_open = |task: usize| !self.board.jobs[task].state.is_final() && !self.settling.contains(&task);
        let has_work = self.program.tasks().any(|task| !self.program.is_cleanup(task) && is_open(task));
        if self.board.run.cancel_requested || !has_work && self.settling.is_empty() {
            return;
        }
        let (run, limit) = (&self.board.run.id, duration::format(self.program.timeout.unwrap_or_default()));
        let items = if self.settling.is_empty() { "" } else { " The items that it has released go on." };
        let remedy = if has_work { format!(" Mend the cause, then run `recoup resume {run}`.") } else { String::new() };
        self.news.push(News::Failure(format!("Run {run} timed out after {limit}.{items}{remedy}")));
        if has_work {
            self.board.run.timed_out = true;
            self.halt(Halt::Timeout, now);
        }
    }

    pub(super) fn halt(&mut self, halt: Halt, now: Timestamp) {
        let program = Arc::clone(&self.program);
        let queued = std::mem::take(&mut self.ready);
        self.waiting.retain(|&(_, job)| program.is_cleanup(job));
        self.blocked.clear();
        self.parked.clear();
        for task in program.tasks().filter(|&task| !program.is_cleanup(task)) {
            match self.board.jobs[task].state {
                TaskState::Pending => {
                    self.board.edit(task).error = Some(halt.to_string());
                    self.set(task, TaskState::Skipped, now);
                }
                TaskState::RetryWaiting => self.give_up(task, halt, now),
                TaskState::Running => drop(self.halted.insert(task, halt)),
                _ => {}
            }
        }
        // It may have committed just before a crash. Its attempt sees that, and ends at once.
        self.cleanup.extend(queued.into_iter().filter(|task| self.halted.contains_key(task)));
    }

    /// Deals with an attempt whose end nobody saw.
    pub(super) fn lose(&mut self, job: usize, now: Timestamp) {
        let rules = &self.program.jobs[job];
        let goes_on = rules.kind.has_checkpoint();
        if !(goes_on || self.program.is_cleanup(job) && rules.retry.covers(Failure::Lost)) {
            return self.fail(job, Failure::Lost, &Error::failed("Recoup stopped during this attempt"), now);
        }
        let task = self.board.edit(job);
        task.crashes += 1;
        if task.crashes >= MOST_CRASHES {
            let cause = format!("Recoup stopped {MOST_CRASHES} times during this task, with no progress");
            return self.fail(job, Failure::Lost, &Error::failed(cause), now);
        }
        task.attempts = task.attempts.saturating_add((!goes_on).into());
        self.enqueue(job);
    }

    pub(super) fn succeed(&mut self, job: usize, now: Timestamp) {
        self.arm(job, Occasion::Success);
        self.set(job, TaskState::Success, now);
        if let Some((task, Occasion::Undo)) = self.program.jobs[job].follows {
            self.board.edit(task).state = TaskState::Undone;
        }
    }

    fn fail(&mut self, job: usize, failure: Failure, error: &Error, now: Timestamp) {
        let (program, is_halted) = (Arc::clone(&self.program), self.halted.contains_key(&job));
        let is_cleanup = program.is_cleanup(job);
        let is_halted = is_halted || self.board.run.cancel_requested && !is_cleanup;
        let (run, retry, task) = (self.board.run.id.clone(), &program.jobs[job].retry, self.board.edit(job));
        task.failures = task.failures.saturating_add(1);
        task.error = Some(error.to_string());
        let mut what = format!("`{}` of run {run} failed on attempt {}: {error}.", task.name, task.attempts);
        let may_retry = retry.covers(failure) && error.kind() != ErrorKind::Permanent && !is_halted;
        let wait = retry.jittered_delay(task.failures, self.random.f64()).filter(|_| may_retry);
        match (wait, program.retry_budget.filter(|&budget| !is_cleanup && self.board.run.retries >= budget)) {
            (Some(wait), None) => {
                self.board.run.retries = self.board.run.retries.saturating_add((!is_cleanup).into());
                self.board.edit(job).due = Some(duration::after(now, wait));
                let words = format!("{what} It is tried again in {}.", duration::format(wait));
                self.news.push(News::Retry(program.jobs[job].name.clone(), words));
                self.arm(job, Occasion::Retry);
                return self.set(job, TaskState::RetryWaiting, now);
            }
            (Some(_), Some(budget)) => {
                what += &format!(" The run has spent its `retry_budget` of {budget}.");
                self.board.edit(job).error = Some(format!("{error} (the run's retry budget is spent)"));
            }
            (None, _) => {}
        }
        let remedy = format!("{what} Mend the cause, then run `recoup resume {run}`.");
        match program.jobs[job].follows {
            Some((_, Occasion::Undo)) => {
                self.undoing.clear();
                self.news.push(News::FailedCleanup(remedy));
            }
            Some(_) => self.news.push(News::Log(what)),
            None if is_halted || program.graph.allows_failure(job) => {}
            // A resume would go on with the work that was cancelled.
            None if is_cleanup && self.board.run.cancel_requested => self.news.push(News::FailedCleanup(format!(
                "{what} Mend the cause, then run `recoup clear {run} {} --why REASON`.",
                program.jobs[job].name
            ))),
            None if is_cleanup => self.news.push(News::FailedCleanup(remedy)),
            None => self.news.push(News::Failure(remedy)),
        }
        self.arm(job, Occasion::Failure);
        self.set(job, TaskState::Failed, now);
    }

    fn give_up(&mut self, task: usize, halt: Halt, now: Timestamp) {
        let stored = self.board.edit(task);
        stored.error = Some(stored.error.as_ref().map_or(halt.to_string(), |error| format!("{halt}, after: {error}")));
        stored.due = None;
        self.arm(task, Occasion::Failure);
        self.set(task, TaskState::Failed, now);
    }

    /// Makes a task's follow-ups for this occasion due.
    pub(super) fn arm(&mut self, task: usize, occasion: Occasion) {
        for job in Arc::clone(&self.program).follow_ups(task, occasion) {
            // One that failed may have committed all the same, and its checkpoint knows.
            if occasion != Occasion::Undo || self.board.jobs[job].state == TaskState::Success {
                self.board.restart(job);
            }
            self.board.renew(job, TaskState::Pending);
        }
    }

    fn set(&mut self, job: usize, state: TaskState, now: Timestamp) {
        let task = self.board.edit(job);
        (task.state, task.ended_at) = (state, state.is_final().then_some(now));
        let due = task.due.unwrap_or(now);
        self.halted.remove(&job);
        match self.program.jobs[job].follows {
            None => self.proceed(job),
            Some(_) if state == TaskState::RetryWaiting => self.waiting.extend([(due, job)]),
            Some((_, Occasion::Undo)) => {}
            Some((task, _)) => {
                self.calling.remove(&task);
                self.proceed(task);
            }
        }
    }

    /// Queues a task's next callback. Once none is left, its retry or its dependents may follow.
    pub(super) fn proceed(&mut self, task: usize) {
        let stored = &self.board.jobs[task];
        match next_callback(&self.board, task) {
            Some(callback) if self.calling.insert(task) => self.enqueue(callback),
            None if stored.state == TaskState::RetryWaiting => {
                self.waiting.insert((stored.due.unwrap_or_default(), task));
            }
            _ => {}
        }
        self.show(task, seen_state(&self.board, task));
        if self.program.is_cleanup(task) {
            std::mem::take(&mut self.parked).into_iter().for_each(|task| self.show(task, TaskState::Pending));
        }
    }
}
