//! Runs for a stretch of the past.

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::{Timestamp, ToSpan};
use recoup_store::{Run, transact};

use crate::{
    Engine, Error, Map, Result, RunRequest, RunSummary, Started,
    engine::read,
    run::{Resume, Shift, span},
};

const MOST_RUNS: usize = 10_000;

/// A run for each fire between two times, or for each day if the pipeline has no schedule.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Backfill {
    /// The pipeline's name.
    pub pipeline: String,
    /// The first day or instant.
    pub from: String,
    /// The last day or instant. Nothing later than now is run.
    pub to: String,
    /// Params that differ from their defaults.
    pub params: Map,
}

impl Engine {
    /// The runs that a backfill stands for, oldest first. One that does not exist yet shows as queued.
    ///
    /// # Errors
    /// If the request is wrong, it covers no run or more than 10,000, or the store fails.
    pub async fn backfill_runs(&self, backfill: &Backfill) -> Result<Vec<RunSummary>> {
        let runs = self.runs_of(backfill)?;
        read!(self.0, |tx| {
            let mut summaries = Vec::new();
            for run in &runs {
                summaries.push(tx.run(&run.id).await?.unwrap_or_else(|| run.clone()).into());
            }
            Ok(summaries)
        })
    }

    /// Queues the runs of a backfill, for a server or for [`Engine::finish_backfill`].
    ///
    /// A run that exists stays as it is, even if it has failed. The new ones have no deadline.
    ///
    /// # Errors
    /// As [`Engine::backfill_runs`].
    pub async fn queue_backfill(&self, backfill: &Backfill) -> Result<Vec<RunSummary>> {
        let runs = self.runs_of(backfill)?;
        transact!(self.0.store.repeatable(), |tx| tx.create_runs(&runs).await)?;
        self.0.new_orders.send_replace(());
        self.backfill_runs(backfill).await
    }

    /// Drives those of `runs` that have not ended: in order, and one at a time unless `max_active_runs` allows more.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn finish_backfill(&self, runs: &[RunSummary]) -> Result<()> {
        let shared = &self.0;
        let Some(first) = runs.first() else { return Ok(()) };
        let at_once = shared.checked.plan(&first.pipeline)?.program.max_active_runs.unwrap_or(1) as usize;
        self.start_dispatcher();
        let finish = async |run: &RunSummary| {
            if !run.state.is_final() {
                let started = Started { run: run.run.clone(), already_complete: false, resume: Resume::Nothing };
                shared.drive_until_stuck(&started, tokio::sync::watch::channel(Shift::Caller).1).await?;
                let state = shared.find_run(&run.run).await?.state;
                tracing::info!("run {}: {state}", run.run);
            }
            shared.deliver_events(&run.run).await
        };
        stream::iter(runs).map(Ok).try_for_each_concurrent(at_once, finish).await
    }

    fn runs_of(&self, backfill: &Backfill) -> Result<Vec<Run>> {
        let (pipeline, now) = (self.0.project.pipeline_named(&backfill.pipeline)?, self.0.clock.now());
        let zone = &pipeline.timezone;
        let (start, end) = (span(&backfill.from, zone)?.0, span(&backfill.to, zone)?.1.min(now));
        let midnights =
            zone.to_datetime(start).date().series(1.day()).map_while(|day| zone.to_timestamp(day.into()).ok());
        let times: Box<dyn Iterator<Item = Timestamp>> = match &pipeline.schedule {
            Some(schedule) => Box::new(schedule.cron.from(zone, start)),
            None => Box::new(midnights.filter(|midnight| *midnight >= start)),
        };
        let times: Vec<_> = times.take_while(|time| *time <= end).take(MOST_RUNS + 1).collect();
        let Backfill { pipeline: name, from, to, params } = backfill;
        match times.len() {
            0 => Err(Error::usage(format!("`{name}` has no run from {from} to {to} that is due by now"))),
            1..=MOST_RUNS => {
                let request = RunRequest { params: params.clone(), ..RunRequest::new(name) };
                times.into_iter().map(|time| request.run_at(pipeline, time, now)).collect()
            }
            _ => Err(Error::usage(format!("a backfill has at most {MOST_RUNS} runs; split this one"))),
        }
    }
}
