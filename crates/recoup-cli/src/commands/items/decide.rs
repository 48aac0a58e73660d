//! `items lookup`, `retry`, `amend`, `resolve` and `discard`.

use recoup::{
    Engine, ItemFilter, RunFilter, RunState, grouped,
    operate::{Effect, ItemCommand},
};
use serde::Serialize;

use crate::{
    args::items::{Filter, Selection},
    commands::orders::suggest_relay,
    exit::{Exit, Failure, Result},
    output::{Cell, Out, Table, Tone, words},
    session::{Session, quoted},
};

const MOST_RUNS_SUGGESTED: usize = 20;

#[derive(Serialize)]
struct Decided<'a> {
    dry_run: bool,
    #[serde(flatten)]
    effect: &'a Effect,
}

pub(super) async fn decide(session: &mut Session, selection: Selection, command: &ItemCommand) -> Result {
    let Selection { ids, intent, version, filter } = selection;
    if ids.is_empty() && filter == Filter::default() {
        return Err(Failure::usage("say which items: give their ids, or a filter such as --state critical"));
    }
    if version.is_some() && ids.len() != 1 {
        return Err(Failure::usage("--version is one item's, so give exactly one id"));
    }
    let order = intent.order()?;
    let engine = session.open(session.project()?).await?;
    let filter = ItemFilter { ids, ..filter.resolve(session, &engine).await? };
    let runs = runs_waiting_for(&engine, &filter).await?;
    let effect = engine.operate(&filter, version, command, order.as_ref()).await?;
    let matched = effect.changed.count + effect.refused.count > 0;
    if !matched && (filter.key.is_some() || !filter.ids.is_empty()) {
        return Err(Failure::usage("no item matches all that was given; see `recoup items --open`"));
    }

    let out = &mut session.out;
    if out.is_json() {
        out.json(&Decided { dry_run: intent.dry_run, effect: &effect });
    } else if matched {
        describe(out, &effect, command, intent.dry_run);
    } else {
        out.line("No open item matches, so nothing was done.");
    }
    if order.is_some() && effect.changed.count > 0 {
        out.line("");
        if runs.is_empty() {
            suggest_relay(session);
        } else {
            out.line("Nothing is sent unless a run or relay is going. To go on:");
        }
        for run in runs {
            let command = session.command(&format!("resume {}", quoted(&run)));
            session.out.command(&command);
        }
    }
    Ok(if effect.refused.count > 0 { Exit::Failed } else { Exit::Success })
}

/// The unfinished runs that have an open item among those that match.
async fn runs_waiting_for(engine: &Engine, filter: &ItemFilter) -> Result<Vec<String>> {
    let states = vec![RunState::Running, RunState::Settling];
    let mut waiting = Vec::new();
    for run in engine.runs(&RunFilter { states, limit: Some(MOST_RUNS_SUGGESTED), ..RunFilter::default() }).await? {
        let first = ItemFilter { run: Some(run.run.clone()), open: true, limit: Some(1), ..filter.clone() };
        if filter.run.as_ref().is_none_or(|wanted| *wanted == run.run) && !engine.items(&first).await?.is_empty() {
            waiting.push(run.run);
        }
    }
    Ok(waiting)
}

fn describe(out: &mut Out, effect: &Effect, command: &ItemCommand, dry_run: bool) {
    let done = match command {
        ItemCommand::Lookup => "looked up",
        ItemCommand::Retry { .. } => "set to be tried again",
        ItemCommand::Amend(_) => "amended",
        ItemCommand::Resolve { .. } => "resolved",
        ItemCommand::Discard { .. } => "discarded",
    };
    let would = if dry_run { " would be" } else { "" };
    if effect.changed.count > 0 {
        out.line(&format!("{}{would} {done}.", words::items(effect.changed.as_money(effect.scale))));
        for (state, sum) in &effect.states {
            let when = if dry_run { "then" } else { "now" };
            out.toned(
                words::item_tone(*state),
                &format!("  {when} {state}: {}", words::items(sum.as_money(effect.scale))),
            );
        }
    }
    if effect.refused.count > 0 {
        out.toned(Tone::Bad, &format!("{}{would} left alone:", words::items(effect.refused.as_money(effect.scale))));
        let mut table = Table::default();
        for refusal in &effect.refusals {
            table.row([
                Cell::from(format!("  {}", refusal.id)).right(),
                Cell::from(&refusal.key),
                Cell::from(&refusal.reason),
            ]);
        }
        table.print(out);
        let unlisted = effect.refused.count - effect.refusals.len() as u64;
        if unlisted > 0 {
            out.line(&format!("  and {} more", grouped(unlisted)));
        }
    }
    if dry_run {
        out.line("This was a dry run. To do it, give --why in place of --dry-run.");
    }
}
