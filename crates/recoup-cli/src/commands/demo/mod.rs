//! `recoup demo`: a settlement against a bank that misbehaves, judged by that bank's own ledger.

mod history;
mod reconcile;
mod story;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use recoup::{Ending, RunRequest, Target};
use recoup_bank::{Bank, Behaviour, Fault};
use serde_json::json;

use super::{
    init::{change_to, write_project},
    run::start_and_finish,
};
use crate::{
    exit::{Exit, Failure, Result},
    output::{Cell, Out, Table, Tone, say, summary},
    session::{DEFAULT_CONFIG, Session},
    stop,
};

const CONFIG: &str = include_str!("../../../templates/demo/recoup.yaml");
const INVOICES: &str = include_str!("../../../templates/demo/invoices.csv");
const MORE_INVOICES: &str = include_str!("../../../templates/demo/more-invoices.csv");
const DATE: &str = "2026-03-31";
/// Leaves time to record the requests in flight and compare, within half a minute.
const LONGEST_RUN: Duration = Duration::from_secs(25);

pub(super) async fn demo(
    session: &mut Session,
    folder: Option<PathBuf>,
    serve: bool,
    listen: Option<SocketAddr>,
) -> Result {
    let folder = folder.unwrap_or_else(unused_folder);
    if folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Failure::usage(format!("{} is not empty; name a new folder", folder.display())));
    }
    if serve {
        return history::serve(session, &folder, listen).await;
    }
    let bank = start_bank(misbehaviour())?;
    let config = configuration(&bank);
    let files = [(DEFAULT_CONFIG, &*config), ("invoices.csv", INVOICES), ("more-invoices.csv", MORE_INVOICES)];
    write_project(session, &folder, &files)?;
    say(&format!("Wrote a settlement project to {}, and started a bank that misbehaves.", folder.display()));

    session.config = Some(folder.join(DEFAULT_CONFIG));
    let request = RunRequest::new("settlement").date(DATE);
    let (engine, report) = start_and_finish(session, &request, Some(LONGEST_RUN)).await?;
    let troubles = story::troubles(&engine, &bank).await?;
    let lines = reconcile::compare(bank.ledger(), reconcile::payouts(engine.project()).await?);
    let agree = reconcile::agree(&lines);

    if session.out.is_json() {
        let folder = folder.display().to_string();
        session.out.json(
            &json!({ "folder": folder, "agree": agree, "ledger": lines, "troubles": troubles, "report": report }),
        );
    } else {
        session.out.line("");
        summary::print(session, engine.project(), &report);
        story::print(&mut session.out, &troubles);
        reconcile::print(&mut session.out, &lines);
        what_next(&mut session.out, &folder, troubles.first().map_or(1, |trouble| trouble.item));
    }
    Ok(if agree && report.ending() == Ending::Success { Exit::Success } else { Exit::Failed })
}

/// Serves a demo project's bank on the port that its configuration names.
pub(super) async fn bank(session: &mut Session) -> Result {
    let project = session.project()?;
    let port = project.destinations.get("bank").and_then(|bank| match &bank.target {
        Target::Http(http) => http.url.expose().strip_prefix("http://127.0.0.1:")?.split('/').next()?.parse().ok(),
        _ => None,
    });
    let port =
        port.ok_or_else(|| Failure::usage("this is no demo project; run `recoup demo`, and go to its folder"))?;
    let taken = |error| format!("cannot listen on port {port}: {error}; change both of the bank's URLs to a free port");
    let bank = Bank::start_on(port, misbehaviour()).map_err(|error| Failure::failed(taken(error)))?;
    let stop = stop::signal_or(None)?;
    say(&format!("The bank is open at {}, with an empty ledger. Ctrl-C closes it.", bank.url()));
    stop.await;
    let ledger = bank.ledger();
    session.out.either(&ledger, &format!("The bank made {}.", recoup::counted(ledger.len() as u64, "payment")));
    Ok(Exit::Success)
}

fn start_bank(behaviour: Behaviour) -> Result<Bank> {
    Bank::start(behaviour).map_err(|error| Failure::failed(format!("cannot start the bank: {error}")))
}

fn configuration(bank: &Bank) -> String {
    CONFIG.replace("PORT", &bank.port().to_string())
}

/// It does not deduplicate, so a payment that is sent twice is paid twice.
fn misbehaviour() -> Behaviour {
    Behaviour { latency: Duration::from_millis(100), ..Behaviour::default() }
        .script("Alder Joinery", [Fault::HangAfterPaying])
        .script("Cobble Lane Bakery", [Fault::ErrorAfterPaying])
        .script("Dunlin Couriers", [Fault::ErrorBeforePaying])
        .always("Fenwick Paper", Fault::Refuse)
        .script("한빛상사", [Fault::Throttle])
}

fn unused_folder() -> PathBuf {
    let mut folder = PathBuf::from("recoup-demo");
    for number in 2.. {
        if folder.symlink_metadata().is_err() {
            break;
        }
        folder = format!("recoup-demo-{number}").into();
    }
    folder
}

fn what_next(out: &mut Out, folder: &Path, item: i64) {
    out.toned(Tone::Heading, "\nTry next");
    out.command(&change_to(folder));
    let mut table = Table::default();
    for (command, what) in [
        (format!("run settlement --date {DATE}"), "the same run again pays nothing"),
        (format!("items show {item}"), "one payment's whole history"),
        ("skips settlement".to_owned(), "the invoice that came twice"),
        ("explain settlement".to_owned(), "the retry timetable"),
        ("demo --bank".to_owned(), "in another terminal, and then:"),
        ("run settlement --param file=more-invoices.csv".to_owned(), "pays only the new invoices"),
    ] {
        table.row([Cell::from(format!("  recoup {command}")).toned(Tone::Command), format!("# {what}").into()]);
    }
    table.print(out);
    out.line("`recoup demo --serve` shows the console.");
}
