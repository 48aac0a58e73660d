//! The policies in force, in words and timetables. It needs no store.

use indexmap::IndexMap;
use recoup_core::delivery::Rules;
use serde::Serialize;

use crate::{
    Project, Result, RetryPolicy,
    define::{Checked, Outlet},
    duration::format,
};

const LONGEST_TIMETABLE: usize = 100;

/// What a pipeline does when things go wrong.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The pipeline's name.
    pub pipeline: String,
    /// Its tasks.
    pub tasks: IndexMap<String, TaskPolicy>,
    /// The destinations that its items go to.
    pub destinations: IndexMap<String, DestinationPolicy>,
}

/// A task's settings, after defaults.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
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
pub struct DestinationPolicy {
    /// The longest that one request takes.
    pub timeout: String,
    /// Requests at once.
    pub concurrency: usize,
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
pub struct Retry {
    /// Its number, from 1.
    pub retry: usize,
    /// The wait before it.
    pub wait: String,
    /// The sum of the waits so far.
    pub at: String,
}

impl Project {
    /// The policies in force for a pipeline.
    ///
    /// # Errors
    /// If the project has a mistake, or no such pipeline.
    pub fn explain(&self, pipeline: &str) -> Result<Explanation> {
        let checked = Checked::new(self)?;
        let (mut tasks, mut destinations) = (IndexMap::new(), IndexMap::new());
        for planned in &checked.plan(pipeline)?.tasks {
            let sends_to = planned.definition.batch().and_then(|batch| batch.send.as_ref()).map(|send| send.to.clone());
            if let Some(name) = &sends_to {
                destinations.insert(name.clone(), self.policy(checked.outlet(name)?));
            }
            let (after, timeout) = (planned.definition.after.clone(), planned.timeout.map(format));
            let (max_retries, retries) = (planned.retry.max(), timetable(&planned.retry));
            tasks.insert(planned.name.clone(), TaskPolicy { after, timeout, max_retries, retries, sends_to });
        }
        Ok(Explanation { pipeline: pipeline.to_owned(), tasks, destinations })
    }

    /// The policy in force for each destination.
    ///
    /// # Errors
    /// If the project has a mistake.
    pub fn explain_destinations(&self) -> Result<IndexMap<String, DestinationPolicy>> {
        Ok(Checked::new(self)?.outlets.iter().map(|(name, outlet)| (name.clone(), self.policy(outlet))).collect())
    }

    fn policy(&self, outlet: &Outlet) -> DestinationPolicy {
        let (name, rules) = (&outlet.name, &outlet.rules);
        let mut sends = self
            .pipelines
            .values()
            .flat_map(|pipeline| pipeline.tasks.values())
            .filter_map(|task| task.batch()?.send.as_ref());
        let takes_events = self.routes.values().chain(&self.alerts.page).chain(&self.alerts.log).any(|to| to == name);
        let repeats = "an event or alert is sent again, with the same id";
        let what = match (sends.any(|send| send.to == *name), takes_events) {
            (false, true) => repeats.to_owned(),
            (true, true) => format!("{}; {repeats}", fate_of_item(rules)),
            (_, false) => fate_of_item(rules),
        };
        DestinationPolicy {
            timeout: format(outlet.timeout),
            concurrency: outlet.limits.concurrency,
            rate: outlet.limits.rate.map(|rate| rate.to_string()),
            after_timeout: format!("after a timeout ({}), {what}", format(outlet.timeout)),
            max_retries: rules.retry.max(),
            retries: timetable(&rules.retry),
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
