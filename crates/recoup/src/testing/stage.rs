//! What a drill's stand-ins share: the clock, the script, and the record of what has happened.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use indexmap::IndexMap;
use jiff::Timestamp;
use recoup_core::{
    course::{Board, Task, Verdict},
    duration::{after, between, format},
};

use super::{DestinationScript, Drill, Entry, Received, TaskScript, Timeline, What, take_next};
use crate::{Clock, Error, Failure, RunReport, TaskContext, TaskState};

pub(crate) struct Stage {
    pub(super) clock: Clock,
    start: Timestamp,
    /// Each attempt that is at work holds a clone.
    at_work: Arc<()>,
    record: Mutex<Record>,
}

#[derive(Default)]
pub(super) struct Record {
    tasks: IndexMap<String, TaskScript>,
    pub destinations: IndexMap<String, DestinationScript>,
    pub received: Vec<Received>,
    /// The destinations whose last event or alert failed.
    pub failing: HashSet<String>,
    /// Whether something has happened that only a poll would follow up.
    pub has_news: bool,
    entries: Vec<Entry>,
    /// Each task as it was last stored.
    seen: HashMap<String, Task>,
}

impl Stage {
    pub(super) fn new(drill: &Drill, start: Timestamp) -> Arc<Self> {
        let record =
            Record { tasks: drill.tasks.clone(), destinations: drill.destinations.clone(), ..Record::default() };
        let clock = Clock::starting_at(start);
        Arc::new(Self { start: clock.now(), clock, at_work: Arc::default(), record: record.into() })
    }

    /// How long a task's next attempt takes, and how it then ends, unless it does its work.
    pub(crate) fn cue(&self, task: &TaskContext) -> (Duration, Option<Verdict>) {
        let mut record = self.record();
        let Some(script) = record.tasks.get_mut(task.task()) else { return (Duration::ZERO, None) };
        script.outputs.iter().for_each(|(name, value)| task.set_output(name, value.clone()));
        let failed = |failure, words: &str| (script.takes, Some(Verdict::Failed(failure, Error::failed(words))));
        match take_next(&mut script.failures) {
            Some(Failure::Timeout) => (Duration::MAX, None),
            Some(failure @ Failure::Exit(code)) => failed(failure, &format!("scripted code {code}")),
            Some(failure @ Failure::Lost) => failed(failure, "scripted crash"),
            Some(failure @ Failure::Error) => failed(failure, "scripted failure"),
            None => (script.takes, script.skips.then_some(Verdict::Skipped)),
        }
    }

    /// Waits for so much virtual time.
    pub(crate) async fn pass(&self, time: Duration) {
        let end = after(self.clock.now(), time);
        while self.clock.now() < end {
            self.clock.sleep(Some(end), Duration::MAX).await;
        }
    }

    /// Does work that takes real time, and no virtual time.
    pub(crate) async fn holding_time<T>(&self, work: impl Future<Output = T>) -> T {
        let _at_work = Arc::clone(&self.at_work);
        work.await
    }

    /// Notes what a commit has changed.
    pub(crate) fn saw(&self, board: &Board) {
        let (mut changes, now) = (Vec::new(), self.clock.now());
        for task in board.changed() {
            let mut record = self.record();
            let before = record.seen.insert(task.name.clone(), task.clone()).unwrap_or_else(|| Task::new("", 0));
            let takes_time = record.tasks.get(&task.name).is_some_and(|script| {
                !script.takes.is_zero()
                    || script.failures.iter().any(|(left, how)| *left > 0 && *how == Failure::Timeout)
            });
            let was_at_work = matches!(before.state, TaskState::Running | TaskState::Settling);
            let changed = changes_of(&before, task, takes_time, now).into_iter();
            changes.extend(changed.map(|(what, detail)| ((what == What::Started, !was_at_work), task, what, detail)));
        }
        // Ends come before what they lead to.
        changes.sort_by_key(|(order, ..)| *order);
        for (_, task, what, detail) in changes {
            self.note(&task.name, what, &detail);
        }
        self.record().has_news = true;
    }

    /// Adds a line to the timeline. The same at the same moment is counted on one line.
    pub(super) fn note(&self, subject: &str, what: What, detail: &str) {
        let (at, entries) = (self.clock.now(), &mut self.record().entries);
        let mut just_now = entries.iter_mut().rev().take_while(|entry| entry.at == at);
        match just_now.find(|entry| (&*entry.subject, entry.what, &*entry.detail) == (subject, what, detail)) {
            Some(entry) if what.is_request() => entry.count += 1,
            _ => {
                let (subject, detail) = (subject.to_owned(), detail.to_owned());
                // Items go out before their task has stored that it released them.
                let is_overtaking = |it: &&Entry| what == What::Released && it.at == at && it.what >= What::Delivered;
                let place = entries.len() - entries.iter().rev().take_while(is_overtaking).count();
                entries.insert(place, Entry { after: self.elapsed(), at, subject, what, count: 1, detail });
            }
        }
    }

    pub(super) fn elapsed(&self) -> Duration {
        between(self.start, self.clock.now())
    }

    pub(super) fn is_down(&self, destination: &str) -> bool {
        let is_now = |script: &DestinationScript| script.down.iter().any(|span| span.contains(&self.elapsed()));
        self.record().destinations.get(destination).is_some_and(is_now)
    }

    pub(super) fn lets_time_pass(&self) -> bool {
        Arc::strong_count(&self.at_work) == 1
    }

    pub(super) fn take_news(&self) -> bool {
        std::mem::take(&mut self.record().has_news)
    }

    pub(super) fn has_failing_receiver(&self) -> bool {
        !self.record().failing.is_empty()
    }

    pub(super) fn timeline(&self, report: RunReport, cut_short: bool) -> Timeline {
        let Record { entries, received, .. } = std::mem::take(&mut *self.record());
        Timeline { start: self.start, took: self.elapsed(), cut_short, entries, received, report }
    }

    pub(super) fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What has happened to a task between two commits. A retry with no wait fails and starts in one.
fn changes_of(before: &Task, task: &Task, takes_time: bool, now: Timestamp) -> Vec<(What, String)> {
    let (attempt, error) = (task.attempts, task.error.as_deref().unwrap_or_default());
    let mut changes = Vec::new();
    if task.failures > before.failures && task.state != TaskState::Failed {
        let wait = format(between(now, task.due.unwrap_or(now)));
        changes.push((What::Retry, format!("attempt {}: {error}; again in {wait}", before.attempts)));
    }
    let change = match task.state {
        TaskState::Running if takes_time && attempt > before.attempts => (What::Started, format!("attempt {attempt}")),
        state if state == before.state => return changes,
        TaskState::Pending | TaskState::Running | TaskState::RetryWaiting => return changes,
        // That is how an undo or a callback waits until it is due.
        TaskState::Skipped if task.name.contains(':') => return changes,
        TaskState::Skipped => (What::Skipped, error.to_owned()),
        TaskState::Settling => (What::Released, String::new()),
        TaskState::Success if attempt > 1 => (What::Success, format!("attempt {attempt}")),
        TaskState::Success => (What::Success, String::new()),
        TaskState::Failed => (What::Failed, format!("attempt {attempt}: {error}")),
        TaskState::UpstreamFailed => (What::UpstreamFailed, String::new()),
        TaskState::Undone => (What::Undone, String::new()),
    };
    changes.push(change);
    changes
}
