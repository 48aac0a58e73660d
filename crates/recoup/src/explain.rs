//! The policies in force, in words and timetables. It needs no store.

use indexmap::IndexMap;
use jiff::Timestamp;
use recoup_core::delivery::Rules;
use serde::Serialize;

use crate::{
    Deadline, Project, Result, RetryPolicy,
    define::{Checked, Outlet},
    duration::format,
};

const LONGEST_TIMETABLE: usize = 100;
const NEXT_RUNS: usize = 6;

/// What a pipeline does when things go wrong.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Explanation {
    /// The pipeline's name.
    pub pipeline: String,
    /// Its cron expression.
    pub schedule: Option<String>,
    /// The zone of its dates and schedule.
    pub timezone: String,
    /// Whether every fire gets its run, however late.
    pub catchup: bool,
    /// The next six fires, with the zone's offset.
    pub next_runs: Vec<String>,
    /// The longest that a run's work takes.
    pub timeout: Option<String>,
    /// When a run is late, in words.
    pub deadline: Option<String>,
    /// How many task retries a run may spend.
    pub retry_budget: Option<u32>,
    /// How many runs may be running at once.
    pub max_active_runs: Option<u32>,
    /// Its tasks, and then their undos and callbacks.
    pub tasks: IndexMap<String, TaskPolicy>,
    /// The destinations that its items go to.
    pub destinations: IndexMap<String, DestinationPolicy>,
}

/// A task's settings, after defaults.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct TaskPolicy {
    /// The tasks directly before it.
    pub after: Vec<String>,
    /// The longest that one attempt takes.
    pub timeout: Option<String>,
    /// How many retries it has.
    pub max_retries: u32,
    /// The first 100 of them.
    pub retries: Vec<Retry>,
    /// Where its items go.
    pub sends_to: Option<String>,
}

/// A destination's settings, after defaults.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct DestinationPolicy {
    /// The longest that one request takes.
    pub timeout: String,
    /// Requests at once.
    pub concurrency: usize,
    /// Requests at once from one node, if several nodes send.
    pub concurrency_per_node: Option<usize>,
    /// Requests over time.
    pub rate: Option<String>,
    /// What happens after a timeout, in one line.
    pub after_timeout: String,
    /// How many retries a delivery has.
    pub max_retries: u32,
    /// The first 100 of them.
    pub retries: Vec<Retry>,
}

/// One line of a timetable.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Retry {
    /// Its number, from 1.
    pub retry: usize,
    /// The wait before it.
    pub wait: String,
    /// The sum of the waits so far.
    pub at: String,
}

impl Project {
    /// The policies in force for a pipeline, and its fires from `from` on.
    ///
    /// # Errors
    /// If the project has a mistake, or no such pipeline.
    pub fn explain(&self, pipeline: &str, from: Timestamp) -> Result<Explanation> {
        let checked = Checked::new(self)?;
        let (mut tasks, mut destinations, plan) = (IndexMap::new(), IndexMap::new(), checked.plan(pipeline)?);
        for (planned, job) in plan.tasks.iter().zip(&plan.program.jobs) {
            let sends_to = planned.definition.batch().and_then(|batch| batch.send.as_ref()).map(|send| send.to.clone());
            if let Some(name) = &sends_to {
                destinations.insert(name.clone(), self.policy(&checked, checked.outlet(name)?));
            }
            let (after, timeout) = (planned.definition.after.clone(), planned.timeout.map(format));
            let (max_retries, retries) = (job.retry.max(), timetable(&job.retry));
            tasks.insert(planned.name.clone(), TaskPolicy { after, timeout, max_retries, retries, sends_to });
        }
        let definition = &self.pipelines[pipeline];
        let (schedule, zone) = (definition.schedule.as_ref(), &definition.timezone);
        let fires =
            schedule.iter().flat_map(|schedule| schedule.cron.from(zone, from.max(schedule.start.unwrap_or(from))));
        Ok(Explanation {
            pipeline: pipeline.to_owned(),
            schedule: schedule.map(|schedule| schedule.cron.to_string()),
            timezone: zone.iana_name().unwrap_or("UTC").to_owned(),
            catchup: schedule.is_some_and(|schedule| schedule.catchup),
            next_runs: fires.take(NEXT_RUNS).map(|fire| definition.local_time(fire)).collect(),
            timeout: definition.timeout.map(format),
            deadline: definition.deadline.map(deadline_in_words),
            retry_budget: definition.retry_budget,
            max_active_runs: definition.max_active_runs,
            tasks,
            destinations,
        })
    }

    /// The policy in force for each destination.
    ///
    /// # Errors
    /// If the project has a mistake.
    pub fn explain_destinations(&self) -> Result<IndexMap<String, DestinationPolicy>> {
        let checked = Checked::new(self)?;
        Ok(checked.outlets.iter().map(|(name, outlet)| (name.clone(), self.policy(&checked, outlet))).collect())
    }

    fn policy(&self, checked: &Checked, outlet: &Outlet) -> DestinationPolicy {
        let (name, rules) = (&outlet.name, &outlet.rules);
        let mut sends = self
            .pipelines
            .values()
            .flat_map(|pipeline| pipeline.tasks.values())
            .filter_map(|task| task.batch()?.send.as_ref());
        let takes_events = checked.alerted.contains(name) || self.routes.values().any(|to| to == name);
        let repeats = "an event or alert is sent again, with the same id";
        let what = match (sends.any(|send| send.to == *name), takes_events) {
            (false, true) => repeats.to_owned(),
            (true, true) => format!("{}; {repeats}", fate_of_item(rules)),
            (_, false) => fate_of_item(rules),
        };
        DestinationPolicy {
            timeout: format(outlet.timeout),
            concurrency: outlet.limits.concurrency,
            concurrency_per_node: outlet.limits.concurrency_per_node,
            rate: outlet.limits.rate.map(|rate| rate.to_string()),
            after_timeout: format!("after a timeout ({}), {what}", format(outlet.timeout)),
            max_retries: rules.retry.max(),
            retries: timetable(&rules.retry),
        }
    }
}

fn deadline_in_words(deadline: Deadline) -> String {
    match deadline {
        Deadline::AfterLogicalTime(wait) => format!("{} after the logical time", format(wait)),
        Deadline::AfterQueueing(wait) => format!("{} after queueing", format(wait)),
        Deadline::TimeOfDay(time) => format!("at the next {time} after the logical time"),
        Deadline::At(instant) => format!("at {instant}"),
        Deadline::AfterAverage { runs, margin } => {
            format!("the average runtime of the last {runs} successes and {} after queueing", format(margin))
        }
    }
}

fn fate_of_item(rules: &Rules) -> String {
    let looked_up =
        |after| format!("an item is looked up, and sent again only if it is still absent {} later", format(after));
    let repeated = |window| format!("sent again under the same idempotency key for up to {}", format(window));
    match (rules.lookup, rules.idempotent) {
        (Some(lookup), None) => looked_up(lookup.after),
        (Some(lookup), Some(window)) => {
            format!("{}; if lookups fail, it is {}", looked_up(lookup.after), repeated(window))
        }
        (None, Some(window)) => format!("an item is {}, and then a person is paged", repeated(window)),
        (None, None) => {
            "an item is never sent again and a person is paged, since there is no `lookup` or `idempotent`".to_owned()
        }
    }
}

fn timetable(policy: &RetryPolicy) -> Vec<Retry> {
    let line = |(at, (wait, total))| Retry { retry: at + 1, wait: format(wait), at: format(total) };
    policy.timetable().take(LONGEST_TIMETABLE).enumerate().map(line).collect()
}
