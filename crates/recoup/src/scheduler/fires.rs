//! Turns fires into queued runs. Each is stored with the schedule's progress under the pipeline's lock, so it happens once.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use jiff::Timestamp;
use recoup_core::{duration::after, window::time_zone};
use recoup_store::{PipelineState, Tx, transact};
use serde::Serialize;

use crate::{
    Engine, Pipeline, Result, RunRequest, Schedule, counted,
    engine::{Shared, read},
    incident::About,
    node::Peer,
    run::span,
};

/// How soon a schedule that is due, but paused or failing, is looked at again.
const LOOK_AGAIN: Duration = Duration::from_secs(1);
const MOST_MISSED_SHOWN: usize = 1000;

/// A pipeline's schedule, and how it stands.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ScheduleSummary {
    /// The pipeline's name.
    pub pipeline: String,
    /// Its cron expression.
    pub schedule: String,
    /// Whether servers leave it alone.
    pub paused: bool,
    /// The first fire that no server has dealt with, with the zone's offset. If it has passed, none is at work.
    pub next_run: Option<String>,
    /// The latest 1000 fires that got no run, oldest first.
    pub missed: Vec<String>,
}

/// When each scheduled pipeline is next due.
pub(super) struct Fires {
    due: BTreeSet<(Timestamp, String)>,
    /// The fires that are put off, each since when it has been due.
    put_off: HashMap<String, Timestamp>,
}

/// When a schedule is looked at again.
enum Next {
    Fire(Option<Timestamp>),
    /// Soon, since the fire that is due is not dealt with.
    Again,
}

impl Fires {
    /// Makes this server's schedules the ones that hold.
    pub(super) async fn register(shared: &Shared) -> Result<Self> {
        let mut scheduled: Vec<_> = scheduled(shared).collect();
        scheduled.sort_by_key(|(name, ..)| *name);
        transact!(shared.store.repeatable(), |tx| {
            let (now, mut due) = (shared.clock.now(), BTreeSet::new());
            for (name, pipeline, schedule) in &scheduled {
                let mut state = tx.lock_pipeline(name).await?;
                if state.schedule != pipeline.schedule_in_words() {
                    take_over(shared, tx, &mut state, schedule, now).await?;
                }
                let next = schedule.next(&pipeline.timezone, state.seen_until.unwrap_or(now));
                due.extend(next.map(|next| (next, (*name).clone())));
            }
            Ok(Self { due, put_off: HashMap::new() })
        })
    }

    pub(super) fn next(&self) -> Option<Timestamp> {
        self.due.first().map(|(due, _)| *due)
    }

    /// Deals with the schedules that are due, and says whether there were any. One that fails holds up no other.
    pub(super) async fn fire(&mut self, shared: &Shared) -> bool {
        let now = shared.clock.now();
        let due: Vec<_> =
            self.due.extract_if(..(after(now, Duration::from_nanos(1)), String::new()), |_| true).collect();
        if due.is_empty() {
            return false;
        }
        let paused = shared.paused_pipelines().await.unwrap_or_default();
        for (at, name) in due {
            let mut next = Some(after(now, LOOK_AGAIN));
            let at = self.put_off.remove(&name).unwrap_or(at);
            if !paused.contains(&name) {
                match transact!(shared.store.repeatable(), |tx| fire(shared, tx, &name, at).await) {
                    Ok(Next::Fire(fire)) => next = fire,
                    Ok(Next::Again) => drop(self.put_off.insert(name.clone(), at)),
                    Err(error) => tracing::warn!("the schedule of `{name}`: {error}"),
                }
            }
            self.due.extend(next.map(|next| (next, name)));
        }
        shared.new_events.send_replace(());
        true
    }
}

impl Engine {
    /// The pipelines that have a schedule.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn schedules(&self) -> Result<Vec<ScheduleSummary>> {
        let (shared, now) = (&self.0, self.0.clock.now());
        read!(shared, snapshot, |tx| {
            let stored = tx.pipelines(false).await?.into_iter().map(|state| (state.name.clone(), state));
            let (mut stored, mut summaries) = (stored.collect::<HashMap<_, _>>(), Vec::new());
            for (name, pipeline, schedule) in scheduled(shared) {
                let state = stored.remove(name).unwrap_or_default();
                let seen = state.seen_until.filter(|_| state.schedule == pipeline.schedule_in_words());
                let missed = tx.missed_fires(name, MOST_MISSED_SHOWN).await?;
                summaries.push(ScheduleSummary {
                    pipeline: name.clone(),
                    schedule: schedule.cron.to_string(),
                    paused: state.paused,
                    next_run: schedule
                        .next(&pipeline.timezone, seen.unwrap_or(now))
                        .map(|fire| pipeline.local_time(fire)),
                    missed: missed.into_iter().rev().map(|fire| pipeline.local_time(fire)).collect(),
                });
            }
            Ok(summaries)
        })
    }
}

fn scheduled(shared: &Shared) -> impl Iterator<Item = (&String, &Pipeline, &Schedule)> {
    shared.project.pipelines.iter().filter_map(|(name, pipeline)| Some((name, pipeline, pipeline.schedule.as_ref()?)))
}

impl Pipeline {
    /// Its cron expression and zone. Two schedules are the same if these words are.
    pub(crate) fn schedule_in_words(&self) -> Option<String> {
        Some(format!("{} {}", self.schedule.as_ref()?.cron, self.timezone.iana_name().unwrap_or("UTC")))
    }
}

/// The stored schedule's first fire that no server has dealt with.
fn owed(state: &PipelineState) -> Option<Timestamp> {
    let (cron, zone) = state.schedule.as_ref()?.rsplit_once(' ')?;
    Schedule::new(cron).ok()?.next(&time_zone(zone).ok()?, state.seen_until?)
}

/// Stores a schedule that is new or changed. A changed one makes no run for a fire up to `now`.
async fn take_over(
    shared: &Shared,
    tx: &mut Tx,
    state: &mut PipelineState,
    schedule: &Schedule,
    now: Timestamp,
) -> Result<()> {
    let pipeline = shared.project.pipeline_named(&state.name)?;
    let (zone, mut seen) = (&pipeline.timezone, schedule.first_seen(now));
    if state.schedule.is_some() {
        let (_, tonight) = span(&zone.to_datetime(now).date().to_string(), zone)?;
        let last_run = tx.last_logical_time(&state.name, tonight).await?;
        let missed;
        (seen, missed) = schedule.take_over(zone, owed(state), last_run, now);
        miss(shared, tx, state, &missed).await?;
    }
    (state.schedule, state.seen_until) = (pipeline.schedule_in_words(), Some(seen));
    tx.save_pipeline(state).await
}

/// Queues a pipeline's runs that have been due since `at`, and gives the time to look again.
async fn fire(shared: &Shared, tx: &mut Tx, name: &str, at: Timestamp) -> Result<Next> {
    let pipeline = shared.project.pipeline_named(name)?;
    let Some(schedule) = &pipeline.schedule else { return Ok(Next::Fire(None)) };
    let (mut state, zone, now) = (tx.lock_pipeline(name).await?, &pipeline.timezone, shared.clock.now());
    if state.paused {
        return Ok(Next::Fire(schedule.next(zone, now)));
    }
    // Where servers differ, as during a deploy, the schedule is that of the one that started last, while it lives.
    if state.schedule != pipeline.schedule_in_words() {
        let differs = |theirs: &String| Some(theirs) != pipeline.schedule_in_words().as_ref();
        let is_rival = |it: &Peer| it.is_later && it.is_server() && it.profile.schedules.get(name).is_some_and(differs);
        let rivals: Vec<_> = shared.peers(tx).await?.into_iter().filter(is_rival).collect();
        if rivals.iter().any(|rival| rival.is_live) {
            tracing::info!("`{name}` does not fire here, since a later server has another schedule for it");
            return Ok(Next::Fire(schedule.next(zone, now)));
        } else if !rivals.is_empty() {
            // It may only be restarting.
            return Ok(Next::Again);
        }
        let just_before = at.checked_sub(Duration::from_micros(1)).unwrap_or(at);
        take_over(shared, tx, &mut state, schedule, just_before).await?;
    }
    let seen = state.seen_until.unwrap_or(now);
    let due = schedule.due(zone, seen, state.unpaused_at, now);
    let run_at = |fire: &Timestamp| RunRequest::new(name).run_at(pipeline, *fire, now);
    shared.queue_runs(tx, due.fires.iter().map(run_at).collect::<Result<_>>()?).await?;
    miss(shared, tx, &state, &due.missed).await?;
    let seen = *due.fires.last().or(due.missed.last()).unwrap_or(&seen);
    state.seen_until = Some(seen);
    tx.save_pipeline(&state).await?;
    Ok(Next::Fire(schedule.next(zone, seen)))
}

/// Records fires that get no run, and tells of them.
async fn miss(shared: &Shared, tx: &mut Tx, state: &PipelineState, missed: &[Timestamp]) -> Result<()> {
    let Some((first, last)) = missed.first().zip(missed.last()) else { return Ok(()) };
    let (name, pipeline) = (&*state.name, shared.project.pipeline_named(&state.name)?);
    tx.add_missed_fires(name, missed).await?;
    let (count, [from, to]) = (counted(missed.len() as u64, "fire"), [first, last].map(|it| pipeline.local_time(*it)));
    let summary = format!("`{name}` missed {count}. To run them: `recoup backfill {name} --from {from} --to {to}`.");
    let run = RunRequest::new(name).run_at(pipeline, *last, shared.clock.now())?;
    // A run that never was has missed its deadline too, unless a person wanted it so.
    let was_wanted = !state.paused && state.unpaused_at < Some(*last);
    if pipeline.deadline.is_some() && was_wanted && tx.run(&run.id).await?.is_none() {
        shared.raise_once(tx, &run.id, About::Deadline(name), &summary).await?;
    }
    shared.log_about(tx, name, &summary).await
}
