//! What a run has done, as the store has it.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Deref,
};

use indexmap::IndexMap;
use jiff::Timestamp;
use recoup_store::{Backlog, ItemSums, Run, Task, TaskId};
use serde::{Serialize, Serializer};

use super::glance::{Around, Glance};
use crate::{
    Decimal, Engine, ItemFilter, ItemState, Map, Result, RunState, RunSummary, Sum, TaskState, Text,
    batch::{Tally, journal::Progress},
    engine::read,
};

/// A run, its tasks and its items.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct RunReport {
    /// What a list shows. Its fields can be read on the report itself.
    #[serde(flatten)]
    pub summary: RunSummary,
    /// Whether it had succeeded before it was asked for.
    pub already_complete: bool,
    /// Task retries spent since it was last resumed.
    pub retries: u32,
    /// The tasks, in the pipeline's order.
    pub tasks: IndexMap<String, TaskReport>,
    /// The undos and callbacks that have been due, by names such as `reserve:undo`.
    pub follow_ups: IndexMap<String, TaskReport>,
    /// How many of its items are in each state.
    pub items: BTreeMap<ItemState, u64>,
    /// Its events that are not delivered.
    pub events: Backlog,
    /// All alerts that are not delivered.
    pub alerts: Backlog,
    /// What a person should know besides.
    pub notes: Vec<String>,
}

/// One task of a run.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct TaskReport {
    /// Where it stands.
    pub state: TaskState,
    /// Attempts begun.
    pub attempts: u32,
    /// For [`Engine::clear`] and [`Engine::mark`]. It changes when the state does, and with each attempt.
    pub version: i64,
    /// Whether the run may succeed though it fails.
    pub allow_failure: bool,
    /// When its last attempt began.
    pub started_at: Option<Timestamp>,
    /// When it ended.
    pub ended_at: Option<Timestamp>,
    /// When it is tried again.
    pub next_attempt: Option<Timestamp>,
    /// Its last error.
    pub error: Option<String>,
    /// What it gave later tasks.
    #[serde(serialize_with = "plain")]
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub outputs: Map,
    /// A batch's books.
    #[serde(flatten)]
    pub tally: Option<Tally>,
    /// The decimal places of those totals that are in minor units.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    #[cfg_attr(feature = "openapi", schema(value_type = IndexMap<String, u32>))]
    pub scales: IndexMap<Text, u32>,
    /// Its items and their money, by state.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub items: BTreeMap<ItemState, Sum>,
    /// The decimal places of its items' money, if that is in minor units.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub item_scale: Option<u32>,
    /// Those of its items that another run or system had made first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub linked: Option<Sum>,
}

/// What a run has come to, for an exit code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// It succeeded, and its events are out.
    Success,
    /// A task failed for good, or the run was cancelled.
    Failed,
    /// Something is still open.
    NotFinished,
}

/// A cheap look at a task, for a progress bar.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskProgress {
    /// The task's name.
    pub name: String,
    /// Where it stands.
    pub state: TaskState,
    /// Its last error.
    pub error: Option<String>,
    /// When it, or its next item, is tried again.
    pub next_attempt: Option<Timestamp>,
    /// A batch's books.
    pub tally: Option<Tally>,
    /// How much of its input is read, in thousandths, if that is known.
    pub permille: Option<u16>,
    /// Its open items, by state.
    pub open_items: BTreeMap<ItemState, u64>,
}

impl Deref for RunReport {
    type Target = RunSummary;

    fn deref(&self) -> &RunSummary {
        &self.summary
    }
}

impl RunReport {
    /// What the run has come to.
    pub fn ending(&self) -> Ending {
        let failed = self.tasks.values().any(|task| task.state == TaskState::Failed && !task.allow_failure);
        match self.state {
            RunState::Success if self.events.waiting + self.events.critical == 0 => Ending::Success,
            RunState::Failed | RunState::Cancelled => Ending::Failed,
            RunState::Settling | RunState::Queued if failed => Ending::Failed,
            _ => Ending::NotFinished,
        }
    }

    /// The money of the items in this state, over all tasks.
    pub fn amount(&self, state: ItemState) -> Decimal {
        self.tasks.values().filter_map(|task| task.items.get(&state)).map(|sum| sum.amount).sum()
    }
}

impl Engine {
    /// What a run has done.
    ///
    /// # Errors
    /// If there is no such run, or the store fails.
    pub async fn report(&self, id: &str) -> Result<RunReport> {
        self.report_from(self.0.glance(id).await?).await
    }

    pub(super) async fn report_from(&self, Glance { sight, around }: Glance) -> Result<RunReport> {
        let (shared, mut tasks) = (&self.0, IndexMap::new());
        let (mut run, has_open_events) = (sight.run, sight.has_open_events);
        if sight.has_checkpoints {
            (run, tasks) = self.with_books(&run).await?;
        } else {
            for task in sight.tasks {
                let report = self.task_report(&run, &task, None, ItemSums::default(), &tasks);
                tasks.insert(task.name, report);
            }
        }
        let (mut follow_ups, tasks): (IndexMap<_, _>, IndexMap<_, _>) =
            tasks.into_iter().partition(|(name, _)| name.contains(':'));
        follow_ups.retain(|_, follow_up| follow_up.state != TaskState::Skipped);
        let count =
            |state: &ItemState| tasks.values().filter_map(|task| task.items.get(state)).map(|sum| sum.count).sum();
        let (events, alerts) = match has_open_events {
            true => shared.backlogs(Some(&run.id)).await?,
            false => (Backlog::default(), around.alerts.clone()),
        };
        Ok(RunReport {
            items: ItemState::ALL.iter().map(|state| (*state, count(state))).collect(),
            notes: self.notes(&run, &around),
            already_complete: false,
            retries: run.retries,
            summary: shared.unlisted().run(run),
            tasks,
            follow_ups,
            events,
            alerts,
        })
    }

    /// Where each task of a run stands.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn progress(&self, run: &str) -> Result<Vec<TaskProgress>> {
        read!(self.0, |tx| {
            let mut checkpoints: HashMap<_, _> = tx.checkpoints(run).await?.into_iter().collect();
            let mut tasks = Vec::new();
            for Task { name, state, error, due, .. } in tx.tasks(run).await? {
                let Progress { tally, permille, .. } = Progress::of(&checkpoints.remove(&name).unwrap_or_default())?;
                let open = if state == TaskState::Settling {
                    tx.open_item_counts(TaskId { run, task: &name }).await?
                } else {
                    Vec::new()
                };
                let next_attempt = due.or(open.iter().filter_map(|(_, _, due)| *due).min());
                let open_items = open.into_iter().map(|(state, count, _)| (state, count)).collect();
                tasks.push(TaskProgress { name, state, error, next_attempt, tally, permille, open_items });
            }
            Ok(tasks)
        })
    }

    /// A run as it is now, and its tasks with the tallies and items of its batches.
    async fn with_books(&self, known: &Run) -> Result<(Run, IndexMap<String, TaskReport>)> {
        let id = &*known.id;
        read!(self.0, snapshot, |tx| {
            let (run, mut tasks) = (tx.run(id).await?, IndexMap::new());
            let mut checkpoints: HashMap<_, _> = tx.checkpoints(id).await?.into_iter().collect();
            for task in tx.tasks(id).await? {
                let tally = checkpoints
                    .remove(&task.name)
                    .map(|checkpoint| Progress::of(&checkpoint))
                    .transpose()?
                    .and_then(|progress| progress.tally);
                let of_task =
                    ItemFilter { run: Some(id.to_owned()), task: Some(task.name.clone()), ..ItemFilter::default() };
                let sums = if tally.is_some() { tx.item_sums(&of_task).await? } else { ItemSums::default() };
                let report = self.task_report(known, &task, tally, sums, &tasks);
                tasks.insert(task.name, report);
            }
            Ok((run.unwrap_or_else(|| known.clone()), tasks))
        })
    }

    pub(crate) fn task_report(
        &self,
        run: &Run,
        task: &Task,
        tally: Option<Tally>,
        sums: ItemSums,
        earlier: &IndexMap<String, TaskReport>,
    ) -> TaskReport {
        let definition =
            self.project().pipelines.get(&run.pipeline).and_then(|pipeline| pipeline.tasks.get(&task.name));
        let scale = |name: &Text| {
            let earlier = earlier.values().filter_map(|other| Some((other.tally.as_ref()?, &other.scales)));
            Some((name.clone(), definition?.batch()?.scale_of(name, tally.as_ref(), earlier)?))
        };
        let money = || definition?.batch()?.money();
        TaskReport {
            item_scale: money().and_then(scale).map(|(_, scale)| scale),
            state: task.state,
            attempts: task.attempts,
            version: task.version(),
            allow_failure: definition.is_some_and(|definition| definition.allow_failure),
            started_at: task.started_at,
            ended_at: task.ended_at,
            next_attempt: task.due,
            error: task.error.clone(),
            outputs: self.0.unlisted().mask(run.params.iter().chain(&task.outputs)).map(&task.outputs),
            scales: tally.iter().flat_map(|tally| tally.totals.keys()).filter_map(scale).collect(),
            tally,
            items: sums.by_state,
            linked: Some(sums.linked).filter(|linked| linked.count > 0),
        }
    }

    fn notes(&self, run: &Run, around: &Around) -> Vec<String> {
        let (shared, mut notes) = (&self.0, Vec::from_iter(run.pruned.map(|pruned| pruned.in_words().to_owned())));
        let scheduled = shared.project.pipelines.get(&run.pipeline).filter(|pipeline| pipeline.schedule.is_some());
        if let Some(pipeline) = scheduled.filter(|_| run.logical_time > shared.clock.now()) {
            notes.push(format!(
                "This run stands for the fire at {}, which is still to come. Its interval is not over, and that fire \
                 will make no other run.",
                pipeline.local_time(run.logical_time)
            ));
        }
        // The default date moves at midnight, so "the same command again" may have started another run.
        for Run { id, state, .. } in around.undriven[&run.pipeline].iter().filter(|other| other.id != run.id) {
            notes.push(format!("Run {id} is not finished ({state}). `recoup resume {id}` takes it up."));
        }
        for name in &around.paused {
            notes.push(format!("`{name}` is paused. `recoup resume --destination {name} --why REASON` lets it go on."));
        }
        for name in around.busy.iter().filter(|name| !shared.checked.outlets.contains_key(*name)) {
            notes.push(format!("Items wait for the destination `{name}`, which this configuration does not have."));
        }
        notes
    }
}

pub(crate) fn plain<S: Serializer>(map: &Map, out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(map.iter().map(|(name, value)| (name, value.as_json())))
}
