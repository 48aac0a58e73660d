//! The commands about the configuration and the store's format.

use jiff::Timestamp;
use recoup::{Explanation, FORMAT_VERSION, Project, Retry, counted};
use serde_json::json;

use crate::{
    exit::{Exit, Result},
    output::{Cell, Out, Table, Tone, say_error, say_warning},
    session::Session,
};

pub(super) fn check(session: &mut Session) -> Result {
    let project = session.project()?;
    let (destinations, warnings) = (project.explain_destinations()?, warnings(&project));
    let (file, pipelines) = (session.config_path().display().to_string(), Vec::from_iter(project.pipelines.keys()));
    let out = &mut session.out;
    out.either(
        &json!({ "file": file, "pipelines": pipelines, "destinations": destinations, "warnings": warnings }),
        &format!(
            "{file} is valid: {}, {}.",
            counted(pipelines.len() as u64, "pipeline"),
            counted(destinations.len() as u64, "destination")
        ),
    );
    let mut table = Table::default();
    destinations.iter().for_each(|(name, policy)| table.row([&format!("  {name}:"), &policy.after_timeout]));
    table.print(out);
    if !project.feeds.is_empty() {
        out.line("");
        session.suggest("No database was asked. To hold `outbox.databases` against its tables and rights:", "migrate");
    }
    session.out.flush();
    warnings.iter().for_each(|warning| say_warning(warning));
    Ok(Exit::Success)
}

fn warnings(project: &Project) -> Vec<&'static str> {
    let mut senders = project.pipelines.values().filter(|pipeline| pipeline.sends_to().next().is_some());
    let is_unheard = senders.any(|pipeline| pipeline.alerts.as_ref().unwrap_or(&project.alerts).page.is_empty());
    let unheard = "`alerts.page` is empty, so nobody is told when an item needs a person; name a destination there";
    Vec::from_iter(is_unheard.then_some(unheard))
}

pub(super) async fn migrate(session: &mut Session) -> Result {
    let project = session.project_for_reading()?;
    let engine = session.connect(project).await?;
    let (store, found) = (engine.store_name(), engine.found_version());
    let mut text = match found {
        FORMAT_VERSION => format!("{store} is up to date, at format {FORMAT_VERSION}."),
        0 => format!("Created Recoup's tables in {store}, at format {FORMAT_VERSION}."),
        _ => format!("Migrated {store} from format {found} to {FORMAT_VERSION}."),
    };
    let feeds = engine.migrate_feeds().await;
    for (name, report) in feeds.iter().filter(|(_, report)| report.error.is_none()) {
        text += &format!("\nThe outbox `{name}` {}.", if report.created { "is created" } else { "can be read" });
    }
    session.out.either(&json!({ "store": store, "from": found, "to": FORMAT_VERSION, "outboxes": feeds }), &text);
    session.out.flush();
    for (name, report) in &feeds {
        report.warnings.iter().for_each(|warning| say_warning(&format!("outbox `{name}`: {warning}")));
        report.error.iter().for_each(|error| say_error(&session.with_config(&format!("outbox `{name}`: {error}"))));
    }
    if let Some(cause) = &session.store_only {
        say_warning(&format!("only the store was looked at, and nothing under `outbox.databases`: {cause}"));
    }
    Ok(if feeds.values().any(|report| report.error.is_some()) { Exit::Failed } else { Exit::Success })
}

pub(super) fn print_schema(session: &mut Session, feed: Option<&str>) -> Result {
    let project = if feed.is_some() { session.project()? } else { session.project_for_reading()? };
    let sql = project.schema(feed)?;
    session.out.either(&json!({ "sql": sql }), sql.trim());
    Ok(Exit::Success)
}

pub(super) fn explain(session: &mut Session, pipeline: &str, from: Option<&str>) -> Result {
    let project = session.project()?;
    let from = from.zip(project.pipelines.get(pipeline)).map(|(from, pipeline)| pipeline.time(from)).transpose()?;
    let (explanation, out) = (project.explain(pipeline, from.unwrap_or_else(Timestamp::now))?, &mut session.out);
    if out.is_json() {
        out.json(&explanation);
    }
    limits(out, &explanation);
    let mut table = Table::new(["task", "after", "timeout", "retries", "sends to"]);
    for (name, task) in &explanation.tasks {
        let (timeout, to) = (task.timeout.as_deref().unwrap_or("none"), task.sends_to.as_deref().unwrap_or_default());
        table.row([
            name.into(),
            task.after.join(", ").into(),
            timeout.into(),
            Cell::number(Some(task.max_retries)),
            to.into(),
        ]);
    }
    table.print(out);
    for (name, task) in explanation.tasks.iter().filter(|(_, task)| task.max_retries > 0) {
        out.toned(Tone::Heading, &format!("\nTask {name}"));
        timetable(out, &task.retries, task.max_retries, "the task fails");
    }
    for (name, policy) in &explanation.destinations {
        out.toned(Tone::Heading, &format!("\nDestination {name}"));
        let rate = policy.rate.as_ref().map(|rate| format!(", at most {rate}")).unwrap_or_default();
        let each = policy.concurrency_per_node.map(|each| format!(" ({each} from each node)")).unwrap_or_default();
        out.line(&format!("  {} at once{each}{rate}", counted(policy.concurrency as u64, "request")));
        out.line(&format!("  {}", policy.after_timeout));
        timetable(out, &policy.retries, policy.max_retries, "the item is critical, and a person is paged");
    }
    Ok(Exit::Success)
}

fn limits(out: &mut Out, it: &Explanation) {
    let catchup = if it.catchup { "every fire gets its run" } else { "after an outage only the latest fire runs" };
    let schedule = it.schedule.as_ref().map(|cron| ("schedule", format!("{cron} in {}; {catchup}", it.timezone)));
    let next = it.next_runs.iter().enumerate().map(|(at, fire)| (if at == 0 { "next runs" } else { "" }, fire.clone()));
    let limits = [
        ("timeout", it.timeout.clone()),
        ("deadline", it.deadline.clone()),
        ("retry budget", it.retry_budget.map(|budget| budget.to_string())),
        ("active runs", it.max_active_runs.map(|most| format!("at most {most}"))),
    ];
    let limits = limits.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let rows: Vec<_> = schedule.into_iter().chain(next).chain(limits).collect();
    let mut table = Table::default();
    rows.iter().for_each(|(name, value)| table.row([name, value.as_str()]));
    if !rows.is_empty() {
        table.print(out);
        out.line("");
    }
}

/// One line for each stretch of retries with the same wait.
fn timetable(out: &mut Out, retries: &[Retry], most: u32, in_the_end: &str) {
    let mut table = Table::new(["  retry", "waits", "waited in all"]);
    for stretch in retries.chunk_by(|a, b| a.wait == b.wait) {
        let (first, last) = (&stretch[0], &stretch[stretch.len() - 1]);
        let numbers =
            if first == last { format!("  {}", first.retry) } else { format!("  {}-{}", first.retry, last.retry) };
        table.row([numbers.into(), Cell::from(&last.wait).right(), Cell::from(&last.at).right()]);
    }
    if retries.len() < most as usize {
        table.row([format!("  … {most}")]);
    }
    if !retries.is_empty() {
        table.print(out);
    }
    out.line(&format!("  on failure {}, {in_the_end}", u64::from(most) + 1));
}
