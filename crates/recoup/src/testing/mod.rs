//! Tests of a pipeline in virtual time, with scripted failures.
//!
//! A [`Drill`] runs the real engine on a throwaway store. Whenever all is idle its clock jumps to what is due next, so
//! hours of retries take a moment. Stand-ins take the place of every task and destination.
//!
//! ```
//! use std::time::Duration;
//!
//! use recoup::{Pipeline, Project, RetryPolicy, RunState, Task, testing::{Drill, What}};
//!
//! const HOUR: Duration = Duration::from_secs(3600);
//! let order = Pipeline::new()
//!     .task("reserve", Task::command("./reserve").undo(recoup::Command::new("./release")))
//!     .task("ship", Task::command("./ship").after(["reserve"]).retry(RetryPolicy::every(HOUR, 2)));
//! let project = Project::default().pipeline("order", order);
//!
//! let timeline = Drill::new(&project, "order").fail("ship", Drill::ALWAYS).run()?;
//! assert_eq!(timeline.report.state, RunState::Failed);
//! assert_eq!(timeline.times("ship", What::Retry), [Duration::ZERO, HOUR]);
//! assert_eq!(timeline.times("reserve", What::Undone), [2 * HOUR]);
//! # Ok::<(), recoup::Error>(())
//! ```

mod conduct;
mod receiver;
mod stage;
mod stand_in;
mod timeline;

use std::{collections::BTreeSet, ops::Range, time::Duration};

use indexmap::IndexMap;
use jiff::Timestamp;
pub(crate) use stage::Stage;
pub use timeline::{Entry, Received, Timeline, What};

use crate::{Error, Failure, Map, Project, Result, Value, define::Checked};

const MOST_ITEMS: u32 = 10_000;

/// One run of a pipeline, and what is to go wrong in it.
///
/// Wherever a task is named, an undo or a callback may be too, as in `reserve:undo` or `ship:on_failure`.
#[derive(Clone)]
#[must_use]
pub struct Drill {
    project: Project,
    pipeline: String,
    params: Map,
    start: Option<Timestamp>,
    limit: Duration,
    items: u32,
    real: BTreeSet<String>,
    tasks: IndexMap<String, TaskScript>,
    destinations: IndexMap<String, DestinationScript>,
}

#[derive(Clone, Default)]
struct TaskScript {
    takes: Duration,
    /// How its first attempts fail, in order.
    failures: Vec<(u32, Failure)>,
    skips: bool,
    outputs: Map,
}

#[derive(Clone, Default)]
struct DestinationScript {
    down: Vec<Range<Duration>>,
    /// What becomes of the first requests that reach it, in order.
    faults: Vec<(u32, What)>,
    response: Value,
}

impl Drill {
    /// A number of times that is never used up.
    pub const ALWAYS: u32 = u32::MAX;

    /// A drill in which nothing goes wrong yet. Each batch that sends or emits has 20 rows.
    pub fn new(project: &Project, pipeline: &str) -> Self {
        Self {
            project: project.clone(),
            pipeline: pipeline.to_owned(),
            params: Map::new(),
            start: None,
            limit: Duration::from_secs(7 * 86_400),
            items: 20,
            real: BTreeSet::new(),
            tasks: IndexMap::new(),
            destinations: IndexMap::new(),
        }
    }

    /// Sets when the run starts, which is also its logical time. By default at its next fire, or else now.
    pub fn at(mut self, start: Timestamp) -> Self {
        self.start = Some(start);
        self
    }

    /// Stops after this much virtual time, wherever the run then is. By default after seven days.
    pub fn limit(mut self, limit: Duration) -> Self {
        self.limit = limit;
        self
    }

    /// Sets how many rows each stand-in for a batch has, and so how many items it sends. At most 10,000.
    pub fn items(mut self, count: u32) -> Self {
        self.items = count;
        self
    }

    /// Sets a param. One that has no default and is not set is the text `drill`.
    pub fn param(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.params.insert(name.into(), value.into());
        self
    }

    /// Lets these tasks do their own work, with their undos, callbacks and hooks. The clock stands still meanwhile.
    ///
    /// Commands run, and files are read and written, in the project's folder. Every database is an empty SQLite file.
    /// Destinations and `http` tasks remain stand-ins.
    pub fn real<'a>(mut self, tasks: impl IntoIterator<Item = &'a str>) -> Self {
        self.real.extend(tasks.into_iter().map(str::to_owned));
        self
    }

    /// Fails so many attempts of a task with an error.
    pub fn fail(self, task: &str, times: u32) -> Self {
        self.fail_with(task, times, Failure::Error)
    }

    /// Fails so many attempts of a task in this way, after those that are scripted already.
    ///
    /// With [`Failure::Timeout`] the attempt hangs until something stops it.
    pub fn fail_with(self, task: &str, times: u32, failure: Failure) -> Self {
        self.task(task, |script| script.failures.push((times, failure)))
    }

    /// Makes each attempt of a task take this long.
    pub fn takes(self, task: &str, time: Duration) -> Self {
        self.task(task, |script| script.takes = time)
    }

    /// Makes a task skip itself, as exit code 99 does.
    pub fn skips(self, task: &str) -> Self {
        self.task(task, |script| script.skips = true)
    }

    /// Makes a task give an output, for real tasks after it.
    pub fn gives(self, task: &str, output: &str, value: impl Into<Value>) -> Self {
        self.task(task, |script| drop(script.outputs.insert(output.into(), value.into())))
    }

    /// Lets nothing connect to a destination during this span from the start. `http` tasks that use it fail too.
    pub fn down(self, destination: &str, span: Range<Duration>) -> Self {
        self.destination(destination, |script| script.down.push(span))
    }

    /// Makes a destination refuse so many requests for good.
    pub fn refuse(self, destination: &str, times: u32) -> Self {
        self.destination(destination, |script| script.faults.push((times, What::Refused)))
    }

    /// Makes a destination apply so many requests and lose their replies.
    pub fn lose_replies(self, destination: &str, times: u32) -> Self {
        self.destination(destination, |script| script.faults.push((times, What::ReplyLost)))
    }

    /// Loses so many requests on their way, which looks the same to the sender as a lost reply.
    pub fn lose_requests(self, destination: &str, times: u32) -> Self {
        self.destination(destination, |script| script.faults.push((times, What::RequestLost)))
    }

    /// Sets what the hooks of real tasks see as `response`.
    pub fn responds(self, destination: &str, response: Value) -> Self {
        self.destination(destination, |script| script.response = response)
    }

    /// Runs it until the run is finished, only a person can help, or the limit is reached.
    ///
    /// It blocks, and has a runtime of its own, so it suits `#[test]` and `#[tokio::test]` alike.
    ///
    /// # Errors
    /// If the project or the script has a mistake, or no temporary folder can be written. A failed run is no error.
    pub fn run(self) -> Result<Timeline> {
        if self.items > MOST_ITEMS {
            return Err(Error::usage(format!("a drill has at most {MOST_ITEMS} items; a few dozen show the same")));
        }
        conduct::on_own_thread(self)
    }

    /// Finds the mistakes that a drill of any of a project's pipelines would meet. What stand-ins replace may be
    /// incomplete, as when its secrets are not at hand.
    ///
    /// # Errors
    /// As [`Project::check`].
    pub fn check(project: &Project) -> Result<()> {
        let drill = Self::new(project, "");
        let stage = Stage::new(&drill, Timestamp::UNIX_EPOCH);
        Checked::new(&stand_in::project(&drill, &stage, "drill".as_ref())?).map(drop)
    }

    fn task(mut self, name: &str, edit: impl FnOnce(&mut TaskScript)) -> Self {
        edit(self.tasks.entry(name.to_owned()).or_default());
        self
    }

    fn destination(mut self, name: &str, edit: impl FnOnce(&mut DestinationScript)) -> Self {
        edit(self.destinations.entry(name.to_owned()).or_default());
        self
    }
}

/// Uses up one of the first step that has any left.
fn take_next<T: Copy>(steps: &mut [(u32, T)]) -> Option<T> {
    let (left, step) = steps.iter_mut().find(|(left, _)| *left > 0)?;
    *left -= u32::from(*left != Drill::ALWAYS);
    Some(*step)
}
