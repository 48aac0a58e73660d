//! `recoup demo --serve`: two weeks of real runs on a fast clock, and then the console.

use std::{convert::Infallible, fmt::Write, net::SocketAddr, path::Path, time::Duration};

use jiff::{SignedDuration, Timestamp, civil::Date, tz::TimeZone};
use recoup::{Clock, Engine, Project, RunRequest, duration::between};
use recoup_bank::{Behaviour, Fault};

use super::{configuration, start_bank};
use crate::{
    args::schedules::Serve,
    commands::{init::write_project, serve},
    exit::Result,
    output::say,
    session::{DEFAULT_CONFIG, Session},
};

const OPERATIONS: &str = include_str!("../../../templates/demo/operations.yaml");
const DAYS: i64 = 14;
const SUPPLIERS: [&str; 10] = [
    "Alder Joinery",
    "Brightwater Laundry",
    "Cobble Lane Bakery",
    "Dunlin Couriers",
    "Ember Glassworks",
    "Fenwick Paper",
    "Gorse Hill Dairy",
    "한빛상사",
    "누리물산",
    "Juniper Print",
];
/// The card network pays this customer's refund, and answers 500.
const UNLUCKY: &str = "Kestrel Cycles";

pub(super) async fn serve(session: &mut Session, folder: &Path, listen: Option<SocketAddr>) -> Result {
    let rates = vec![(Fault::ErrorAfterPaying, 15), (Fault::ErrorBeforePaying, 15), (Fault::Throttle, 40)];
    let bank = start_bank(Behaviour { rates, only_first: Some(1), ..Behaviour::default() })?;
    let network = start_bank(Behaviour::default().script(UNLUCKY, [Fault::ErrorAfterPaying]))?;
    let last = Timestamp::now() - SignedDuration::from_mins(20);
    let times: Vec<_> = (0..DAYS).rev().map(|ago| last - SignedDuration::from_hours(24 * ago)).collect();

    let mut files = vec![
        (DEFAULT_CONFIG.to_owned(), configuration(&bank) + "\ninclude: [operations.yaml]\n"),
        ("operations.yaml".to_owned(), OPERATIONS.replace("PORT", &network.port().to_string())),
    ];
    let mut dice = fastrand::Rng::with_seed(7);
    for (day, is_last) in times.iter().map(|time| (day_of(*time), *time == last)) {
        files.push((format!("invoices/{day}.csv"), invoices(day, &mut dice)));
        files.push((format!("refunds/{day}.csv"), refunds(day, is_last, &mut dice)));
    }
    write_project(session, folder, &files.iter().map(|(name, text)| (&**name, &**text)).collect::<Vec<_>>())?;
    say(&format!(
        "Wrote a project to {}. Running its last {DAYS} days against banks that misbehave.",
        folder.display()
    ));

    session.config = Some(folder.join(DEFAULT_CONFIG));
    let clock = Clock::starting_at(times[0] - SignedDuration::from_hours(24));
    let project = Project { clock: Some(clock.clone()), ..session.project()? };
    tokio::select! {
        lived = live_through(&project, &clock, &times) => lived?,
        never = hurry(&clock) => match never {},
    }
    say(&format!("The refund to {UNLUCKY} waits for your decision. The card network did pay it, so resolve it."));
    serve::serve(session, Serve { grace: Duration::from_secs(1), listen, print_link: true }).await
}

async fn live_through(project: &Project, clock: &Clock, times: &[Timestamp]) -> Result<()> {
    for time in times {
        let run = |pipeline| RunRequest::new(pipeline).date(&day_of(*time).to_string());
        let settlement = run("settlement").param("file", format!("invoices/{}.csv", day_of(*time)));
        for (hours_earlier, request) in [(3, settlement), (1, run("statements")), (0, run("refunds"))] {
            clock.advance(between(clock.now(), *time - SignedDuration::from_hours(hours_earlier)));
            // Each engine leaves the charts a sample as it closes.
            let engine = Engine::connect(project.clone()).await?;
            let ran = engine.run(&request).await;
            engine.close().await;
            ran?;
        }
    }
    Ok(())
}

/// Makes time pass ten times as fast, so that retries and lookups come soon.
async fn hurry(clock: &Clock) -> Infallible {
    loop {
        tokio::time::sleep(Duration::from_millis(5)).await;
        clock.advance(Duration::from_millis(50));
    }
}

fn day_of(time: Timestamp) -> Date {
    TimeZone::UTC.to_datetime(time).date()
}

fn invoices(day: Date, dice: &mut fastrand::Rng) -> String {
    let mut text = "Invoice,Supplier,Issued,Total\n".to_owned();
    for number in 0..dice.u32(8..60) {
        let supplier = SUPPLIERS[dice.usize(..SUPPLIERS.len())];
        let line = format!("{}-{number},{supplier},{day},{}\n", day.strftime("%m%d"), money(2500, dice));
        text += &line.repeat(if dice.u8(..25) == 0 { 2 } else { 1 });
    }
    text
}

fn refunds(day: Date, is_last: bool, dice: &mut fastrand::Rng) -> String {
    let mut text = "Order,Customer,Card,Total\n".to_owned();
    for number in 0..dice.u32(5..40) {
        let (customer, total) = match number {
            2 if is_last => (UNLUCKY.to_owned(), "1840.00".to_owned()),
            3 if is_last => ("Customer 17".to_owned(), "see note".to_owned()),
            _ => (format!("Customer {}", dice.u32(100..1000)), money(200, dice)),
        };
        let _ = writeln!(text, "{}-{number},{customer},tok_{:012x},{total}", day.strftime("%m%d"), dice.u64(..1 << 48));
    }
    text
}

fn money(most: u32, dice: &mut fastrand::Rng) -> String {
    format!("{}.{:02}", dice.u32(5..most), dice.u32(..100))
}
