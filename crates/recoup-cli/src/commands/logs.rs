//! `logs`.

use std::time::Duration;

use recoup::LogEntry;

use crate::{
    exit::{Exit, Result},
    output::{Cell, Listed, Listing, Out, Tone, say},
    session::Session,
};

const POLL: Duration = Duration::from_millis(250);

pub(super) async fn logs(session: &mut Session, run: &str, task: Option<&str>, follow: bool) -> Result {
    let engine = session.read().await?;
    let mut tail = engine.tail(&engine.run_named(run).await?, task);
    let mut tasks = tail.look().await?;
    let out = &mut session.out;
    let mut printer = if out.is_json() { Printer::Json(Listing::new(out)) } else { Printer::Text(out, None) };
    loop {
        for task in &tasks {
            if !printer.print(tail.entries_of(task).await?) {
                return Ok(Exit::Success);
            }
        }
        if !(follow && tail.is_live()) {
            break;
        }
        tokio::time::sleep(POLL).await;
        tasks = tail.look().await?;
    }
    match printer {
        Printer::Json(listing) => listing.end(),
        Printer::Text(out, Some(last)) => end_line(out, &last),
        Printer::Text(_, None) => say("No logs. Only `run` and `http` actions have them."),
    }
    Ok(Exit::Success)
}

enum Printer<'a> {
    Json(Listing<'a, LogEntry>),
    /// With the entry that was printed last.
    Text(&'a mut Out, Option<LogEntry>),
}

impl Printer<'_> {
    /// Says whether anything still reads the output.
    fn print(&mut self, entries: Vec<LogEntry>) -> bool {
        let (out, last) = match self {
            Self::Json(listing) => return listing.page(&entries),
            Self::Text(out, last) => (out, last),
        };
        for entry in entries {
            if last.as_ref().is_none_or(|last| (&last.task, last.attempt) != (&entry.task, entry.attempt)) {
                last.iter().for_each(|last| end_line(out, last));
                out.toned(Tone::Heading, &format!("== {}, attempt {}", entry.task, entry.attempt));
            }
            out.data(&last.insert(entry).log);
        }
        out.flush();
        out.is_open()
    }
}

fn end_line(out: &mut Out, last: &LogEntry) {
    out.data(if last.log.ends_with('\n') { "" } else { "\n" });
}

impl Listed for LogEntry {
    const PLURAL: &str = "logs";
    const HEADING: &[&str] = &["task", "attempt", "log"];

    fn cells(&self) -> Vec<Cell> {
        vec![Cell::from(&self.task), Cell::number(Some(self.attempt)), Cell::from(&self.log)]
    }
}
