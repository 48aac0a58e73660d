//! The listings of runs, skips and the audit trail.

use recoup::{AuditEntry, Pruned, RunFilter, RunSummary, Skip, SkipFilter, batch::SkipClass, sheet};

use crate::{
    args,
    exit::{Exit, Failure, Result},
    output::{Cell, Listed, Listing, PAGE, Tone, say, words},
    session::Session,
};

pub(super) async fn runs(session: &mut Session, args: args::Runs) -> Result {
    let limit = args.newest.limit as usize;
    let filter =
        RunFilter { pipeline: args.pipeline, states: args.state, limit: Some(limit + 1), ..RunFilter::default() };
    let mut runs = Vec::new();
    if let Some(engine) = session.read_if_any().await? {
        runs = engine.runs(&filter).await?;
        engine.check_pipeline_filter(filter.pipeline.as_deref().filter(|_| session.store_only.is_none())).await?;
    }
    Listing::newest(&mut session.out, &runs, limit);
    Ok(Exit::Success)
}

pub(super) async fn skips(session: &mut Session, args: args::Skips) -> Result {
    if args.csv && session.out.is_json() {
        return Err(Failure::usage("give --csv or --json, not both"));
    }
    let engine = session.read().await?;
    let run = engine.run_named(&args.run).await?;
    if engine.pruned_of(&run).await? == Some(Pruned::Details) {
        say(Pruned::Details.in_words());
        if session.out.is_json() {
            Listing::<Skip>::new(&mut session.out).end();
        }
        return Ok(Exit::Success);
    }
    engine.check_task_filter(&run, args.task.as_deref()).await?;
    let mut filter = SkipFilter { run, task: args.task, classes: args.class, after: None, limit: Some(PAGE) };
    let mut next_page = async || {
        let page = engine.skips(&filter).await?;
        filter.after = page.last().map(|skip| (skip.task.clone(), skip.row));
        Ok::<_, Failure>(Some(page).filter(|page| !page.is_empty()))
    };
    let out = &mut session.out;
    if args.csv {
        out.data(&sheet::heading::<Skip>()?);
        while let Some(page) = next_page().await?.filter(|_| out.is_open()) {
            out.data(&sheet::lines(&page)?);
        }
    } else {
        let mut listing = Listing::new(out);
        while next_page().await?.is_some_and(|page| listing.page(&page)) {}
        listing.end();
    }
    Ok(Exit::Success)
}

pub(super) async fn audit(session: &mut Session, limit: usize) -> Result {
    let entries = match session.read_if_any().await? {
        Some(engine) => engine.audit_trail(limit + 1).await?,
        None => Vec::new(),
    };
    Listing::newest(&mut session.out, &entries, limit);
    Ok(Exit::Success)
}

impl Listed for RunSummary {
    const PLURAL: &str = "runs";
    const HEADING: &[&str] = &["run", "state", "started", "took", "params"];

    fn cells(&self) -> Vec<Cell> {
        let took = self.ended_at.map(|end| words::span(self.started_at, end)).unwrap_or_default();
        let (started, params) = (words::time(self.started_at), words::params(&self.params));
        vec![
            Cell::from(&self.run),
            words::run_state(self.state),
            started.into(),
            Cell::from(took).right(),
            params.into(),
        ]
    }
}

impl Listed for Skip {
    const PLURAL: &str = "skipped rows";
    const HEADING: &[&str] = &["task", "file", "line", "class", "cause", "row"];

    fn cells(&self) -> Vec<Cell> {
        let tone = if self.class == SkipClass::Duplicate { Tone::Plain } else { Tone::Bad };
        let (line, class) = (Cell::from(self.line.to_string()).right(), Cell::from(self.class.as_str()).toned(tone));
        vec![
            Cell::from(&self.task),
            Cell::from(&self.file),
            line,
            class,
            Cell::from(&self.cause),
            Cell::from(&self.raw).shortened(),
        ]
    }
}

impl Listed for AuditEntry {
    const PLURAL: &str = "operator commands";
    const HEADING: &[&str] = &["time", "operator", "command", "on", "why"];

    fn cells(&self) -> Vec<Cell> {
        let (operator, target) = (Cell::from(&self.operator), Cell::from(&self.target).shortened());
        vec![words::time(self.at).into(), operator, Cell::from(&self.command), target, Cell::from(&self.why)]
    }
}
