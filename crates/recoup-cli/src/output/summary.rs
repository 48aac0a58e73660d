//! A run's report, for a finance person: what was read, written and paid, and what to do about the rest.

use recoup::{
    Action, Decimal, Ending, ItemState, Project, RunReport, RunState, Sum, TaskReport, TaskState,
    batch::{SkipClass, Tally, Total},
    counted,
};

use super::{Cell, Out, Table, Tone, words};
use crate::session::{Session, quoted};

pub(crate) fn print(session: &mut Session, project: &Project, report: &RunReport) {
    let out = &mut session.out;
    if out.is_json() {
        return out.json(report);
    }
    headline(out, report);
    tasks(out, report);
    for (name, task) in &report.tasks {
        task.tally.iter().for_each(|tally| books(out, name, task, tally));
        items(out, name, task);
    }
    remarks(session, report);
    if report.ending() != Ending::Success {
        next_steps(session, project, report);
    }
}

fn headline(out: &mut Out, report: &RunReport) {
    let (tone, what) = match (report.ending(), report.state) {
        (Ending::Success, _) if report.already_complete => (Tone::Good, "was already complete. Nothing was done again"),
        (Ending::Success, _) => (Tone::Good, "succeeded"),
        (_, RunState::Cancelled) => (Tone::Notable, "is cancelled"),
        (Ending::Failed, _) => (Tone::Bad, "failed"),
        (Ending::NotFinished, _) => (Tone::Notable, "is not finished"),
    };
    out.toned(tone, &format!("Run {} {what}.", report.run));
    let params =
        if report.params.is_empty() { String::new() } else { format!(" with {}", words::params(&report.params)) };
    out.line(&format!("For {}{params}, started {}.", report.date, words::time(report.started_at)));
}

fn tasks(out: &mut Out, report: &RunReport) {
    if report.tasks.is_empty() {
        return;
    }
    let mut table = Table::new(["task", "state", "attempts", "took"]);
    for (name, task) in report.tasks.iter().chain(&report.follow_ups) {
        let took = task.started_at.zip(task.ended_at).map(|(start, end)| words::span(start, end));
        let attempts = Cell::number(Some(task.attempts).filter(|attempts| *attempts > 0));
        table.row([name.into(), words::task_state(task.state), attempts, Cell::from(took.unwrap_or_default()).right()]);
    }
    out.line("");
    table.print(out);
}

/// read = written + skipped + filtered, in rows and in each amount.
fn books(out: &mut Out, name: &str, task: &TaskReport, tally: &Tally) {
    let mut heading = vec![name.to_owned(), "rows".to_owned()];
    for total in tally.totals.keys() {
        heading.push(total.to_string());
        heading.extend(task.scales.get(total).filter(|scale| **scale > 0).map(|_| "as money".to_owned()));
    }
    let mut table = Table::new(heading);
    let mut row = |label: &str, tone, rows: u64, part: Option<fn(&Total) -> Decimal>| {
        let mut cells = vec![Cell::from(format!("  {label}")), Cell::number(Some(rows))];
        for (total, amount) in tally.totals.iter().filter_map(|(name, total)| Some((name, part?(total)))) {
            cells.push(Cell::number(Some(amount)));
            cells.extend(as_money(amount, task.scales.get(total)));
        }
        table.row(cells.into_iter().map(|cell| cell.toned(tone)));
    };
    row("read", Tone::Plain, tally.read, Some(|total| total.read));
    row("written", Tone::Plain, tally.written, Some(|total| total.written));
    row("skipped", Tone::Plain, tally.skipped.values().sum(), Some(|total| total.skipped));
    for (class, rows) in tally.skipped.iter().filter(|(_, rows)| **rows > 0) {
        match class {
            SkipClass::Duplicate => row("  duplicate", Tone::Plain, *rows, None),
            _ => row(&format!("! {class}"), Tone::Bad, *rows, None),
        }
    }
    row("filtered", Tone::Plain, tally.filtered, Some(|total| total.filtered));
    out.line("");
    table.print(out);
}

fn items(out: &mut Out, name: &str, task: &TaskReport) {
    if task.items.is_empty() {
        return;
    }
    let scale = task.item_scale.filter(|scale| *scale > 0);
    let mut table = Table::new([name, "items", "amount"].into_iter().chain(scale.map(|_| "as money")));
    let mut row = |label: &str, tone, sum: Sum| {
        let cells = [format!("  {label}").into(), Cell::number(Some(sum.count)), Cell::number(Some(sum.amount))];
        table.row(cells.into_iter().chain(as_money(sum.amount, scale.as_ref())).map(|cell| cell.toned(tone)));
    };
    let kind = |state: ItemState| {
        if state.is_paid() {
            "paid"
        } else if state.is_open() {
            "open"
        } else {
            "not paid"
        }
    };
    for group in ["paid", "open", "not paid"] {
        let states: Vec<_> = task.items.iter().filter(|(state, _)| kind(**state) == group).collect();
        let mut total = Sum::default();
        states.iter().for_each(|(_, sum)| total.add(sum.count, sum.amount));
        if total.count > 0 || group != "not paid" {
            row(group, Tone::Plain, total);
        }
        if !matches!(states[..], [(ItemState::Delivered, _)]) {
            states.iter().for_each(|(state, sum)| row(&format!("  {state}"), words::item_tone(**state), **sum));
        }
    }
    if let Some(linked) = task.linked {
        let all_paid = task.items.keys().all(|state| state.is_paid());
        row(if all_paid { "of these, paid earlier" } else { "of these, recorded earlier" }, Tone::Notable, linked);
    }
    out.line("");
    table.print(out);
}

/// Minor units with their decimal places, if there are any.
fn as_money(amount: Decimal, scale: Option<&u32>) -> Option<Cell> {
    scale.filter(|scale| **scale > 0).map(|scale| Cell::number(Some(recoup::as_money(amount, Some(*scale)))))
}

/// What a person should know, even of a run that succeeded.
fn remarks(session: &mut Session, report: &RunReport) {
    let mut remarks = Vec::new();
    for (name, task) in &report.tasks {
        let skips = task.tally.iter().flat_map(|tally| &tally.skipped);
        let (classes, rows): (Vec<_>, Vec<_>) = skips
            .filter(|(class, rows)| **class != SkipClass::Duplicate && **rows > 0)
            .map(|(class, rows)| (class.as_str(), *rows))
            .unzip();
        if !classes.is_empty() {
            let (rows, run, classes) = (counted(rows.iter().sum(), "bad row"), quoted(&report.run), classes.join(","));
            remarks.push(format!("`{name}` left out {rows}. See `recoup skips {run} --class {classes}`."));
        }
        remarks.extend(task.linked.map(|linked| {
            let linked = words::items(linked.as_money(task.item_scale));
            format!("`{name}` met {linked} that another run or system had first. None is sent twice.")
        }));
        if let (TaskState::Failed, true, Some(error)) = (task.state, task.allow_failure, &task.error) {
            remarks.push(format!("`{name}` failed, as it may: {error}"));
        }
    }
    for (name, follow_up) in report.follow_ups.iter().filter(|(_, it)| it.state == TaskState::Failed) {
        remarks.push(format!("`{name}` failed: {}", follow_up.error.as_deref().unwrap_or_default()));
    }
    remarks.extend(report.waiting_for.clone());
    remarks.extend(words::backlog(&report.events, "event"));
    remarks.extend(words::backlog(&report.alerts, "alert"));
    remarks.extend(report.notes.iter().cloned());
    if !remarks.is_empty() {
        session.out.line("");
    }
    for remark in remarks {
        let remark = session.with_config(&remark);
        session.out.toned(Tone::Notable, &remark);
    }
}

fn next_steps(session: &mut Session, project: &Project, report: &RunReport) {
    let (run, mut needs_mending) = (quoted(&report.run), false);
    session.out.line("");
    if report.state == RunState::Cancelled {
        return session.suggest("To take it up again, and send what was withdrawn:", &format!("resume {run}"));
    }
    if let Some(error) = report.error.as_ref().filter(|error| !error.starts_with('`')) {
        session.out.toned(Tone::Bad, &format!("It failed because {error}."));
    }
    let definitions = project.pipelines.get(&report.pipeline).map(|pipeline| &pipeline.tasks);
    for (name, task) in &report.tasks {
        let error = session.with_config(task.error.as_deref().unwrap_or_default());
        match (task.state, task.next_attempt) {
            (TaskState::Failed, _) if !task.allow_failure => {
                session.out.toned(Tone::Bad, &format!("`{name}` failed: {error}"));
                needs_mending = true;
            }
            (TaskState::RetryWaiting, Some(due)) => {
                session.out.line(&format!("`{name}` is due again at {}. It failed: {error}", words::time(due)));
            }
            _ => continue,
        }
        if definitions.and_then(|tasks| tasks.get(name)).is_some_and(|task| matches!(task.action, Action::Run(_))) {
            session.suggest("To see what it printed:", &format!("logs {run} {}", quoted(name)));
        }
    }
    let sum = |state| Sum { count: report.items.get(&state).copied().unwrap_or(0), amount: report.amount(state) };
    let stuck = report.tasks.values().filter(|task| task.items.contains_key(&ItemState::Critical));
    let scale = stuck.map(|task| task.item_scale).reduce(|one, other| one.filter(|_| one == other));
    let critical = sum(ItemState::Critical).as_money(scale.flatten());
    let moving: u64 = report.items.iter().filter(|(state, _)| **state < ItemState::Critical).map(|(_, n)| n).sum();
    if moving > 0 {
        session.suggest(
            &format!("To see the {} still under way:", counted(moving, "item")),
            &format!("items --run {run} --open"),
        );
    }
    if critical.count > 0 {
        let reason = format!("A person must decide on {}. To see why:", words::items(critical));
        session.suggest(&reason, &format!("items --run {run} --state critical"));
    }
    if report.events.critical > 0 {
        session.suggest("Once the events can be delivered:", "events retry --why REASON");
    }
    let reason = match (needs_mending, critical.count + report.events.critical > 0) {
        (true, _) => "Mend the cause, then go on from where it stopped:",
        (false, true) => "Then, to finish the run:",
        (false, false) => "To finish the run:",
    };
    session.suggest(reason, &format!("resume {run}"));
}
