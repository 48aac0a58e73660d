//! One run's course: what starts, what a failure, cancel or timeout leads to, which callbacks are due, and what is
//! undone.
//!
//! The engine tells a [`Course`] what has happened and calls [`Course::advance`]. It commits the [`Board`]'s changes
//! with the [`News`], and only then starts the attempts. All that matters is on the board, so a course made from the
//! stored board goes on where the last one stopped.
//!
//! ```
//! use recoup_core::{course::*, graph::*};
//!
//! let graph = Graph::new(&[Node::new("reserve", &[]), Node::new("ship", &["reserve"])])?;
//! let mut program = Program::new(graph, vec![Job::new("reserve", Kind::Outside), Job::new("ship", Kind::Outside)]);
//! program.follow(0, Occasion::Undo, Job::new("reserve:undo", Kind::Outside));
//! let now = jiff::Timestamp::UNIX_EPOCH;
//! let run = Run::new("order-1", "order", jiff::civil::date(1970, 1, 1), (now, now), now);
//! let mut course = Course::new(Board::new(program.into(), run, Vec::new()), Default::default(), now, 0);
//!
//! assert_eq!(course.advance(now, || true), [0]);
//! course.end(0, Verdict::Success, Default::default(), now);
//! assert_eq!(course.advance(now, || true), [1]);
//! course.end(1, recoup_core::Error::failed("no courier").into(), Default::default(), now);
//! assert_eq!(course.advance(now, || true), [2]);
//! # Ok::<(), recoup_core::Error>(())
//! ```

mod board;
mod cleanup;
mod editing;
mod ending;
mod past;
mod program;
mod record;
mod starting;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

pub use board::Board;
pub use ending::{Halt, News, Verdict};
use jiff::Timestamp;
pub use past::Past;
pub use program::{Job, Kind, Occasion, Program};
pub use record::{Pruned, Run, Task};

use crate::graph::{RunState, TaskState, Walk};

/// A run under way.
#[derive(Debug)]
pub struct Course {
    /// What is stored, or about to be.
    pub board: Board,
    /// What people should hear of, with the next commit.
    pub news: Vec<News>,
    /// Whether every settling task's items need a person.
    pub stuck: bool,
    /// Sending tasks with an item that is, or may yet be, applied. Nothing before them is undone.
    pub applied: BTreeSet<usize>,
    program: Arc<Program>,
    walk: Walk,
    /// Jobs that may start: work, and cleanup, which goes first.
    ready: VecDeque<usize>,
    cleanup: VecDeque<usize>,
    running: BTreeSet<usize>,
    waiting: BTreeSet<(Timestamp, usize)>,
    settling: BTreeSet<usize>,
    /// Tasks that wait for the run before, with what was last seen of it.
    blocked: BTreeMap<usize, Option<Past>>,
    /// Tasks whose run before has let them pass.
    freed: BTreeSet<usize>,
    /// Teardowns that wait for halted work to stop, or to see whether anything is undone first.
    held: Vec<usize>,
    /// Tasks whose teardown began early, and must end before their setup goes again.
    parked: Vec<usize>,
    /// Tasks to undo, the next one last.
    undoing: Vec<usize>,
    /// Tasks that have a callback queued, running or waiting.
    calling: BTreeSet<usize>,
    halted: BTreeMap<usize, Halt>,
    /// Batches that are read to their end, and must never start over.
    released: BTreeSet<usize>,
    has_undo: bool,
    has_turn: bool,
    random: fastrand::Rng,
}

impl Course {
    /// Takes a run over from whoever drove it last. `released` are the batches that are read to their end.
    pub fn new(board: Board, released: BTreeSet<usize>, now: Timestamp, seed: u64) -> Self {
        let mut course = Self::idle(board, released, seed);
        course.take_over(now);
        course
    }

    fn idle(board: Board, released: BTreeSet<usize>, seed: u64) -> Self {
        let program = Arc::clone(&board.program);
        Self {
            walk: Walk::new(&program.graph, first_states(&board)),
            news: Vec::new(),
            stuck: false,
            applied: BTreeSet::new(),
            ready: VecDeque::new(),
            cleanup: VecDeque::new(),
            running: BTreeSet::new(),
            waiting: BTreeSet::new(),
            settling: BTreeSet::new(),
            blocked: BTreeMap::new(),
            freed: BTreeSet::new(),
            held: Vec::new(),
            parked: Vec::new(),
            undoing: Vec::new(),
            calling: BTreeSet::new(),
            halted: BTreeMap::new(),
            released,
            has_undo: (0..program.jobs.len()).any(|job| program.is_undo(job)),
            has_turn: program.max_active_runs.is_none() || board.run.state == RunState::Running,
            random: fastrand::Rng::with_seed(seed),
            program,
            board,
        }
    }

    /// Decides all that follows from what is known, and gives the jobs to start. `take_worker` is asked for each.
    pub fn advance(&mut self, now: Timestamp, mut take_worker: impl FnMut() -> bool) -> Vec<usize> {
        if self.board.run.timeout_at.is_some_and(|at| at <= now) {
            self.time_out(now);
        }
        while let Some((_, job)) = self.waiting.first().copied().filter(|(due, _)| *due <= now) {
            self.waiting.pop_first();
            self.enqueue(job);
        }
        let mut started = Vec::new();
        loop {
            while self.follow_graph() {}
            if let Some(job) = self.next_job(&mut take_worker) {
                started.extend(self.start(job, now));
            } else if !(self.may_clean_up() && self.begin_cleanup()) {
                break;
            }
        }
        self.conclude(now);
        started
    }

    /// When [`Course::advance`] has more to do, though nothing happens.
    pub fn next_due(&self) -> Option<Timestamp> {
        self.waiting.first().map(|(due, _)| *due).into_iter().chain(self.board.run.timeout_at).min()
    }

    /// Whether a job would start if there were a worker for it.
    pub fn wants_worker(&self) -> bool {
        !self.cleanup.is_empty() || self.has_turn && !self.ready.is_empty()
    }

    /// Whether work would start if `max_active_runs` let it.
    pub fn wants_turn(&self) -> bool {
        !self.has_turn && !self.ready.is_empty()
    }

    /// Notes that the run is stored as running, which lets it work until it next has nothing to do.
    pub fn grant_turn(&mut self) {
        self.has_turn = true;
        self.board.stored.state = RunState::Running;
    }

    /// Whether an attempt is under way, or will be without anybody's help.
    pub fn is_active(&self) -> bool {
        !self.running.is_empty() || !self.waiting.is_empty() || self.wants_worker()
    }

    /// The tasks that wait for their items.
    pub fn settling(&self) -> &BTreeSet<usize> {
        &self.settling
    }

    /// Whether the run will do no more, unless cleanup begins or a person acts.
    fn is_quiet(&self) -> bool {
        let waits_briefly = |past: &Option<Past>| matches!(past, None | Some(Past::UnderWay(_)));
        !self.is_active()
            && self.ready.is_empty()
            && (self.settling.is_empty() || self.stuck)
            && !self.blocked.values().any(waits_briefly)
    }

    fn take_over(&mut self, now: Timestamp) {
        let program = Arc::clone(&self.program);
        // Follow-ups come first, so that a task that is lost finds those that it has already.
        for job in (0..program.jobs.len()).rev() {
            let Task { state, due, .. } = self.board.jobs[job];
            let follows = program.jobs[job].follows;
            if let (Some((task, _)), TaskState::Running | TaskState::RetryWaiting) = (follows, state)
                && !program.is_undo(job)
            {
                self.calling.insert(task);
            }
            match (state, follows) {
                (TaskState::Running, _) if self.running.contains(&job) => {}
                (TaskState::Running, _) => {
                    if self.board.run.timed_out && !program.is_cleanup(job) {
                        self.halted.insert(job, Halt::Timeout);
                    }
                    self.lose(job, now);
                }
                (TaskState::RetryWaiting, Some(_)) => self.waiting.extend([(due.unwrap_or(now), job)]),
                (TaskState::Pending, Some((_, Occasion::Undo))) => self.enqueue(job),
                (TaskState::Settling, _) => self.settling.extend([job]),
                (TaskState::RetryWaiting, None) => self.proceed(job),
                (_, None) if next_callback(&self.board, job).is_some() => self.proceed(job),
                _ => {}
            }
        }
        if self.board.run.cancel_requested {
            self.halt(Halt::Cancel, now);
        }
    }

    fn conclude(&mut self, now: Timestamp) {
        let is_over = !self.is_active() && self.settling.is_empty();
        let outcome = self.walk.outcome(&self.program.graph).filter(|_| is_over);
        let state = match outcome {
            Some(_) if self.board.run.cancel_requested => RunState::Cancelled,
            Some(_) if self.board.run.timed_out => RunState::Failed,
            Some(RunState::Success) => self.confirm_success(),
            Some(state) => state,
            None if self.is_active() => RunState::Running,
            None if self.settling.is_empty() || self.wants_turn() => RunState::Queued,
            None => RunState::Settling,
        };
        // While the run before is being looked at, this one keeps its place.
        if self.unchecked().next().is_some() {
            return;
        }
        self.has_turn &= state == RunState::Running || self.program.max_active_runs.is_none();
        let (error, waiting_for) = ((state == RunState::Failed).then(|| self.cause_of_failure()), self.waiting_for());
        let run = &mut self.board.run;
        (run.state, run.error, run.waiting_for) = (state, error.flatten(), waiting_for);
        run.ended_at = outcome.map(|_| run.ended_at.unwrap_or(now));
        run.timeout_at = run.timeout_at.filter(|_| outcome.is_none());
    }

    /// A task that was held back has not done its work, even if the failure that held it back is gone.
    fn confirm_success(&mut self) -> RunState {
        let Some(cause) = self.left_out() else { return RunState::Success };
        let Run { id, state, .. } = &self.board.run;
        if *state != RunState::Failed {
            self.news.push(News::Failure(format!("Run {id} failed: {cause}. Run `recoup resume {id}`.")));
        }
        RunState::Failed
    }

    fn left_out(&self) -> Option<String> {
        let task = self.board.jobs.iter().find(|task| task.state == TaskState::UpstreamFailed)?;
        Some(format!("`{}` has not run", task.name))
    }

    fn cause_of_failure(&self) -> Option<String> {
        if self.board.run.timed_out {
            return Some(Halt::Timeout.to_string());
        }
        let Some(task) = self.program.tasks().find(|&task| self.board.has_failed(task)) else { return self.left_out() };
        let task = &self.board.jobs[task];
        Some(format!("`{}`: {}", task.name, task.error.as_deref().unwrap_or("failed")))
    }
}

/// The states that a walk starts from.
fn first_states(board: &Board) -> Vec<TaskState> {
    let program = &board.program;
    let mut states: Vec<_> = program.tasks().map(|task| seen_state(board, task)).collect();
    // A task that stands is not done twice. But those after it must wait until what was undone before it is redone.
    let redone = program.tasks().filter(|&task| program.undo_of(task).is_some() && !states[task].is_final());
    for (task, behind) in program.graph.behind(redone).into_iter().enumerate() {
        let stands = states[task] == TaskState::Success && board.jobs[task].state == TaskState::Success;
        if behind && stands && !program.is_cleanup(task) {
            states[task] = TaskState::Pending;
        }
    }
    states
}

/// The state that a task's dependents go by. It has not ended until its callbacks have.
fn seen_state(board: &Board, task: usize) -> TaskState {
    match board.jobs[task].state {
        TaskState::Settling | TaskState::Success if board.program.jobs[task].passes_while_settling => {
            TaskState::Success
        }
        _ if next_callback(board, task).is_some() => TaskState::Running,
        state => state,
    }
}

fn next_callback(board: &Board, task: usize) -> Option<usize> {
    let is_due = |&job: &usize| !board.program.is_undo(job) && !board.jobs[job].state.is_final();
    board.program.jobs[task].follow_ups.iter().copied().find(is_due)
}
