//! `recoup drill`: what a failure would lead to.

use std::collections::HashSet;

use recoup::{
    Ending, counted, duration, grouped,
    testing::{Drill, Entry, Timeline, What},
};

use crate::{
    args,
    exit::{Exit, Result},
    output::{Cell, Out, Table, Tone},
    session::Session,
};

pub(super) fn drill(session: &mut Session, args: args::drill::Drill) -> Result {
    session.ensure_configured()?;
    let project = recoup_config::load_for_drill(session.config_path())?;
    let pipeline = project.pipeline_named(&args.pipeline)?;
    let mut drill = Drill::new(&project, &args.pipeline);
    drill = args.at.map(|at| pipeline.time(&at)).transpose()?.into_iter().fold(drill, Drill::at);
    drill = args.items.into_iter().fold(drill, Drill::items);
    drill = args.limit.into_iter().fold(drill, Drill::limit);
    drill = args.params.into_map()?.into_iter().fold(drill, |it, (name, value)| it.param(&name, value));
    drill = args.fail.into_iter().fold(drill, |it, ((task, times), how)| it.fail_with(&task, times, how));
    drill = args.slow.into_iter().fold(drill, |it, (task, time)| it.takes(&task, time));
    drill = args.skip.into_iter().fold(drill, |it, task| it.skips(&task));
    drill = args.down.into_iter().fold(drill, |it, (name, span)| it.down(&name, span));
    drill = args.refuse.into_iter().fold(drill, |it, (name, times)| it.refuse(&name, times));
    drill = args.lose_replies.into_iter().fold(drill, |it, (name, times)| it.lose_replies(&name, times));
    drill = args.lose_requests.into_iter().fold(drill, |it, (name, times)| it.lose_requests(&name, times));
    // The engine's warnings would read as if they were about the real thing.
    let timeline = tracing::dispatcher::with_default(&tracing::Dispatch::none(), || drill.run())?;
    let out = &mut session.out;
    if out.is_json() {
        out.json(&timeline);
    }
    out.line(&format!(
        "A drill of `{}` from {}. Nothing here is real.\n",
        args.pipeline,
        pipeline.local_time(timeline.start)
    ));
    let mut table = Table::new(["after", "who", "what", "detail"]);
    for Entry { after, subject, what, detail, .. } in timeline.folded() {
        let after = Cell::from(format!("+{}", duration::format(after)));
        table.row([after, subject.into(), Cell::from(what.as_str()).toned(tone(what)), detail.into()]);
    }
    table.print(out);
    outcome(out, &timeline);
    Ok(Exit::Success)
}

fn tone(what: What) -> Tone {
    match what {
        What::Success | What::Delivered | What::Found | What::Resolved => Tone::Good,
        What::Failed | What::Refused | What::Page | What::Reminder => Tone::Bad,
        What::Started | What::Released | What::Skipped | What::Notice => Tone::Plain,
        _ => Tone::Notable,
    }
}

fn outcome(out: &mut Out, timeline: &Timeline) {
    let (report, took) = (&timeline.report, duration::format(timeline.took));
    let (tone, ending) = match report.ending() {
        _ if timeline.cut_short => (Tone::Notable, "is not over; --limit lets a drill go on for longer"),
        Ending::Success => (Tone::Good, "has succeeded"),
        Ending::Failed => (Tone::Bad, "has failed"),
        Ending::NotFinished => (Tone::Bad, "waits for a person"),
    };
    out.toned(tone, &format!("\nAfter {took} the run {ending}."));
    let states = report.items.iter().filter(|(_, count)| **count > 0);
    let states: Vec<_> = states.map(|(state, count)| format!("{} {state}", grouped(*count))).collect();
    if !states.is_empty() {
        let (applied, mut keys) = (timeline.received.iter().filter(|it| it.topic.is_none()), HashSet::new());
        let twice = applied.filter(|it| !keys.insert((&it.destination, &it.key))).count();
        out.line(&format!(
            "Items: {}. {} applied, {twice} of them twice.",
            states.join(", "),
            grouped(keys.len() as u64)
        ));
    }
    match timeline.pages().len() {
        0 if report.ending() != Ending::Success && !timeline.cut_short => {
            out.toned(Tone::Bad, "No page has reached anybody. Name a receiver, or a second one, in `alerts.page`.");
        }
        pages => out.line(&format!("{} in all.", counted(pages as u64, "page"))),
    }
}
