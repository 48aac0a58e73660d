//! What is stored of a run and its tasks.

use jiff::{Timestamp, civil::Date};

use crate::{
    Map,
    graph::{RunState, TaskState},
    named_enum,
};

/// One run of a pipeline.
#[derive(Debug, Clone, PartialEq)]
pub struct Run {
    /// Derived from the pipeline, logical time and params.
    pub id: String,
    /// The pipeline's name.
    pub pipeline: String,
    /// Where it stands.
    pub state: RunState,
    /// The time that it stands for.
    pub logical_time: Timestamp,
    /// The logical time's day in the pipeline's zone.
    pub date: Date,
    /// The stretch of time that it covers, without its end.
    pub interval: (Timestamp, Timestamp),
    /// Every param, defaults included.
    pub params: Map,
    /// Whether a person has asked to cancel it.
    pub cancel_requested: bool,
    /// Why it failed.
    pub error: Option<String>,
    /// When it was first queued.
    pub started_at: Timestamp,
    /// When its first task started, since it was last resumed.
    pub began_at: Option<Timestamp>,
    /// When it last ended.
    pub ended_at: Option<Timestamp>,
    /// When its timeout comes, until it has come.
    pub timeout_at: Option<Timestamp>,
    /// Whether its timeout has cut work off.
    pub timed_out: bool,
    /// When a person is told that it is late, until that is done or needless.
    pub deadline_at: Option<Timestamp>,
    /// Retries spent from its budget, since it was last resumed.
    pub retries: u32,
    /// The other run or the turn that it waits for, in words.
    pub waiting_for: Option<String>,
    /// What retention has removed of it.
    pub pruned: Option<Pruned>,
}

named_enum! {
    /// What retention has removed of a run.
    pub enum Pruned as "pruned part" {
        /// Its logs, up to some end of it.
        Logs = "logs",
        /// Its logs, skipped rows and most tasks. It has succeeded, and can never go again.
        Details = "details",
    }
}

#[cfg(feature = "openapi")]
crate::enum_schema!(Pruned as "Pruned");

impl Pruned {
    /// What a person is told.
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Logs => "Old logs of this run have been pruned.",
            Self::Details => {
                "This run's logs, skipped rows and plain tasks have been pruned. Its counts and sums are whole."
            }
        }
    }
}

impl Run {
    /// A run that is queued at `now`. Its logical time is the end of `interval`.
    pub fn new(id: &str, pipeline: &str, date: Date, interval: (Timestamp, Timestamp), now: Timestamp) -> Self {
        Self {
            id: id.to_owned(),
            pipeline: pipeline.to_owned(),
            state: RunState::Queued,
            logical_time: interval.1,
            date,
            interval,
            params: Map::new(),
            cancel_requested: false,
            error: None,
            started_at: now,
            began_at: None,
            ended_at: None,
            timeout_at: None,
            timed_out: false,
            deadline_at: None,
            retries: 0,
            waiting_for: None,
            pruned: None,
        }
    }

    /// Changes when its state does, when it is cancelled, and when it goes again.
    pub fn version(&self) -> i64 {
        let since = self.ended_at.or(self.began_at).unwrap_or(self.started_at).as_millisecond();
        (since * RunState::ALL.len() as i64 + self.state as i64) * 2 + i64::from(self.cancel_requested)
    }
}

/// The stored state of a task or a follow-up. A follow-up is `skipped` until it is due.
#[derive(Debug, Clone, PartialEq)]
pub struct Task {
    /// Its name in the pipeline.
    pub name: String,
    /// Its place in listings.
    pub position: usize,
    /// Where it stands.
    pub state: TaskState,
    /// Attempts begun, over all resumes.
    pub attempts: u32,
    /// Failures since the run was last resumed.
    pub failures: u32,
    /// Crashes since it last made progress.
    pub crashes: u32,
    /// Rises each time that its work is to be done anew, as after an undo or a `clear`.
    pub generation: u32,
    /// When its next attempt is due.
    pub due: Option<Timestamp>,
    /// When its last attempt began.
    pub started_at: Option<Timestamp>,
    /// When its last attempt ended.
    pub ended_at: Option<Timestamp>,
    /// Its last error.
    pub error: Option<String>,
    /// What it gave later tasks.
    pub outputs: Map,
}

impl Task {
    /// A task that has not started.
    pub fn new(name: &str, position: usize) -> Self {
        Self {
            name: name.to_owned(),
            position,
            state: TaskState::Pending,
            attempts: 0,
            failures: 0,
            crashes: 0,
            generation: 0,
            due: None,
            started_at: None,
            ended_at: None,
            error: None,
            outputs: Map::new(),
        }
    }

    /// Changes when its state does, and with each attempt. What other tasks do leaves it alone.
    pub fn version(&self) -> i64 {
        (i64::from(self.attempts) + i64::from(self.generation)) * TaskState::ALL.len() as i64 + self.state as i64
    }

    /// Whether a cancel or the run's timeout kept it from starting. Such a task is `skipped`, with the reason.
    pub fn was_cut_off(&self) -> bool {
        self.state == TaskState::Skipped && self.error.is_some()
    }
}
