//! `schedules`, `backfill`, and pausing a pipeline.

use recoup::{Backfill, RunState, ScheduleSummary, counted};
use serde_json::json;

use crate::{
    args,
    exit::{Exit, Result},
    output::{Cell, Listed, Listing, Tone},
    session::{Session, ensure_known, order, quoted},
    stop,
};

pub(super) async fn schedules(session: &mut Session) -> Result {
    let schedules = session.connect(session.project()?).await?.schedules().await?;
    Listing::newest(&mut session.out, &schedules, usize::MAX);
    for ScheduleSummary { pipeline, missed, .. } in &schedules {
        if let Some((first, last)) = missed.first().zip(missed.last()) {
            let reason =
                format!("`{pipeline}` missed {}. To run what it missed:", counted(missed.len() as u64, "fire"));
            session.suggest(&reason, &format!("backfill {} --from {first} --to {last}", quoted(pipeline)));
        }
    }
    Ok(Exit::Success)
}

pub(super) async fn backfill(session: &mut Session, args: args::schedules::Backfill) -> Result {
    let backfill = Backfill { params: args.params.into_map()?, pipeline: args.pipeline, from: args.from, to: args.to };
    let engine = session.connect(session.project()?).await?;
    let mut runs =
        if args.dry_run { engine.backfill_runs(&backfill).await? } else { engine.queue_backfill(&backfill).await? };
    if args.dry_run || args.queue {
        Listing::newest(&mut session.out, &runs, usize::MAX);
        return Ok(Exit::Success);
    }
    engine.finish_backfill(&runs, stop::signal_or(args.patience.wait)?).await?;
    engine.stop_dispatcher().await;
    let count = runs.len();
    runs = engine.backfill_runs(&backfill).await?;
    runs.truncate(count);
    Listing::newest(&mut session.out, &runs, usize::MAX);
    let Some(first) = runs.iter().find(|run| run.state != RunState::Success) else { return Ok(Exit::Success) };
    session.suggest("To see the first run that has not succeeded:", &format!("show {}", quoted(&first.run)));
    let has_failed = runs.iter().any(|run| matches!(run.state, RunState::Failed | RunState::Cancelled));
    Ok(if has_failed { Exit::Failed } else { Exit::NotFinished })
}

pub(super) async fn set_paused(session: &mut Session, pipeline: &str, paused: bool, why: &str) -> Result {
    let (order, project) = (order(why)?, session.project()?);
    ensure_known("pipeline", pipeline, project.pipelines.keys())?;
    session.connect(project).await?.set_pipeline_paused(pipeline, paused, &order).await?;
    let what = if paused { "is paused. Runs that have begun go on" } else { "may go on" };
    session.out.either(&json!({ "pipeline": pipeline, "paused": paused }), &format!("`{pipeline}` {what}."));
    if paused {
        session.suggest("To let it go on:", &format!("resume {} --why REASON", quoted(pipeline)));
    }
    Ok(Exit::Success)
}

impl Listed for ScheduleSummary {
    const PLURAL: &str = "schedules";
    const HEADING: &[&str] = &["pipeline", "schedule", "next run", "missed"];

    fn cells(&self) -> Vec<Cell> {
        let next = match self.paused {
            true => Cell::from("paused").toned(Tone::Notable),
            false => self.next_run.as_deref().unwrap_or_default().into(),
        };
        vec![Cell::from(&self.pipeline), Cell::from(&self.schedule), next, Cell::number(Some(self.missed.len() as u64))]
    }
}
