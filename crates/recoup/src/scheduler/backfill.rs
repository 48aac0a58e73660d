//! Runs for a stretch of the past.

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::{Timestamp, ToSpan};
use recoup_store::{Run, transact};
use tokio::sync::watch;

use crate::{
    Engine, Error, Map, Result, RunRequest, RunSummary,
    engine::read,
    run::{Shift, span, unless_leaving, until_left},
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
        Ok(self.stored_or_new(backfill).await?.into_iter().map(RunSummary::from).collect())
    }

    /// Queues the runs of a backfill, for a server or for [`Engine::finish_backfill`].
    ///
    /// A run that exists stays as it is, even if it has failed. The new ones have no deadline.
    ///
    /// # Errors
    /// As [`Engine::backfill_runs`].
    pub async fn queue_backfill(&self, backfill: &Backfill) -> Result<Vec<RunSummary>> {
        let runs = self.stored_or_new(backfill).await?;
        transact!(self.0.store.repeatable(), |tx| tx.create_runs(&runs).await)?;
        self.0.new_runs.send_replace(());
        Ok(runs.into_iter().map(RunSummary::from).collect())
    }

    /// Drives those of `runs` that have not ended: in order, and one at a time unless `max_active_runs` allows more.
    /// Once `stop` ends, it stops as [`Engine::finish`] does, and the rest stay queued.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn finish_backfill(&self, runs: &[RunSummary], stop: impl Future<Output = ()>) -> Result<()> {
        let shared = &self.0;
        let Some(first) = runs.first() else { return Ok(()) };
        let at_once = shared.checked.plan(&first.pipeline)?.program.max_active_runs.unwrap_or(1) as usize;
        self.start_dispatcher();
        let shift = watch::Sender::new(Shift::Caller);
        let finish = async |run: &RunSummary| {
            if !run.state.is_final() {
                shared.drive_until_stuck(&run.run, shift.subscribe()).await?;
                let state = shared.find_run(&run.run).await?.state;
                tracing::info!("run {}: {state}", run.run);
            }
            unless_leaving(shift.subscribe(), shared.deliver_events(&run.run)).await.unwrap_or(Ok(()))
        };
        let wanted = runs.iter().take_while(|_| *shift.borrow() == Shift::Caller);
        until_left(stream::iter(wanted).map(Ok).try_for_each_concurrent(at_once, finish), stop, &shift).await
    }

    pub(crate) async fn stored_or_new(&self, backfill: &Backfill) -> Result<Vec<Run>> {
        let (shared, new) = (&self.0, self.runs_of(backfill)?);
        read!(shared, |tx| {
            let mut runs = Vec::new();
            for run in &new {
                runs.push(shared.run_of_day(tx, run).await?.unwrap_or_else(|| run.clone()));
            }
            Ok(runs)
        })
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
