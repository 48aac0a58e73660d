//! How things stand, counted only so far.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexMap;
use recoup_store::{ItemSums, OpenEvents};

use crate::{
    Engine, ItemFilter, ItemState, Result, RunFilter, RunSummary, Sum, TaskReport,
    batch::{SkipCounts, journal::Progress},
    engine::read,
};

/// A count stops at about so many rows.
pub const MOST_COUNTED: usize = 5000;

/// Items by destination and state.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Census {
    /// Their numbers, and their amounts [`as_money`](crate::as_money).
    pub sums: BTreeMap<(String, ItemState), Sum>,
    /// Whether counting stopped at [`MOST_COUNTED`], so that each sum is only a part.
    pub is_partial: bool,
}

/// A run and its tasks, without the sums of their items.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RunGlance {
    /// The run.
    pub run: RunSummary,
    /// Whether a cancel has been ordered.
    pub cancel_requested: bool,
    /// Its tasks, undos and callbacks, in the pipeline's order.
    pub tasks: IndexMap<String, TaskReport>,
}

/// How a pipeline stands.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct PipelineGlance {
    /// Whether servers leave it alone.
    pub paused: bool,
    /// Its latest runs by logical time, oldest first.
    pub runs: Vec<RunSummary>,
}

/// What one batch of one run skipped.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SkippedRows {
    /// The run's id.
    pub run: String,
    /// The task's name.
    pub task: String,
    /// The rows that it read.
    pub read: u64,
    /// Those that it skipped, by class.
    pub skipped: SkipCounts,
}

impl Census {
    /// The items in the states that `is_wanted`, over all destinations.
    pub fn sum(&self, is_wanted: impl Fn(ItemState) -> bool) -> Sum {
        let mut total = Sum::default();
        self.sums
            .iter()
            .filter(|((_, state), _)| is_wanted(*state))
            .for_each(|(_, sum)| total.add(sum.count, sum.amount));
        total
    }
}

impl Engine {
    /// Counts the items that match, oldest first.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn census(&self, filter: &ItemFilter) -> Result<Census> {
        let filter = &ItemFilter { newest_first: false, ..filter.clone() };
        read!(self.0, |tx| {
            let horizon = tx.item_horizon(filter, MOST_COUNTED).await?;
            let mut sums = tx.item_census(&ItemFilter { before: horizon.or(filter.before), ..filter.clone() }).await?;
            let scales = tx.scales().await?;
            sums.iter_mut().for_each(|((to, _), sum)| *sum = sum.as_money(scales.of([to])));
            Ok(Census { sums, is_partial: horizon.is_some() })
        })
    }

    /// Counts open events, up to [`MOST_COUNTED`] of each kind.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn open_events(&self) -> Result<OpenEvents> {
        read!(self.0, |tx| tx.open_events_up_to(MOST_COUNTED).await)
    }

    /// The destinations that are paused.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn paused_destinations(&self) -> Result<Vec<String>> {
        self.0.paused().await
    }

    /// A run and its tasks. Unlike [`Engine::report`], it reads no item or event.
    ///
    /// # Errors
    /// If there is no such run, or the store fails.
    pub async fn glance(&self, id: &str) -> Result<RunGlance> {
        let run = self.0.find_run(id).await?;
        let (stored, checkpoints) = read!(self.0, |tx| Ok((tx.tasks(id).await?, tx.checkpoints(id).await?)))?;
        let (checkpoints, mut tasks): (HashMap<_, _>, _) = (checkpoints.into_iter().collect(), IndexMap::new());
        for task in stored {
            let tally = checkpoints.get(&task.name).map(Progress::of).transpose()?.and_then(|progress| progress.tally);
            let report = self.task_report(&run, &task, tally, ItemSums::default(), &tasks);
            tasks.insert(task.name, report);
        }
        Ok(RunGlance { cancel_requested: run.cancel_requested, run: self.0.unlisted().run(run), tasks })
    }

    /// Each of these pipelines, with its latest `runs`.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn pipeline_glances(&self, names: &[&str], runs: usize) -> Result<HashMap<String, PipelineGlance>> {
        let (paused, mut runs) =
            read!(self.0, |tx| Ok((tx.pipelines(true).await?, tx.latest_runs(names, runs).await?)))?;
        let mut glances = HashMap::<_, PipelineGlance>::new();
        runs.sort_by_key(|run| (run.logical_time, run.started_at));
        for run in runs {
            glances.entry(run.pipeline.clone()).or_default().runs.push(self.0.unlisted().run(run));
        }
        paused.into_iter().for_each(|state| glances.entry(state.name).or_default().paused = true);
        Ok(glances)
    }

    /// The batches that skipped rows, in the runs that match, and the last of those runs if there may be more.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn skipped_rows(&self, filter: &RunFilter) -> Result<super::Page<SkippedRows, String>> {
        let runs = self.runs(filter).await?;
        let ids: Vec<&str> = runs.iter().map(|run| &*run.run).collect();
        let mut entries = Vec::new();
        for (run, task, checkpoint) in read!(self.0, |tx| tx.checkpoints_of(&ids).await)? {
            let tally = Progress::of(&checkpoint)?.tally.filter(|tally| tally.skipped.values().any(|count| *count > 0));
            entries.extend(tally.map(|tally| SkippedRows { run, task, read: tally.read, skipped: tally.skipped }));
        }
        entries.sort_by_cached_key(|batch| ids.iter().position(|id| *id == batch.run));
        let next = ids.last().filter(|_| Some(ids.len()) == filter.limit).map(|id| (*id).to_owned());
        Ok(super::Page { entries, next })
    }
}
