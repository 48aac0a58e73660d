//! Three real `recoup serve` processes settle jobs on PostgreSQL under a seeded schedule of faults.
//!
//! `world` starts the servers and nodes, `feeder` and `writer` give them work, and `faults` gets in their way. Then
//! `gather` reads the `history` of what happened, and `check` judges it. Nothing here uses a crate of the engine.

mod check;
mod faults;
mod feeder;
mod gather;
mod history;
mod options;
mod plan;
mod report;
mod settle;
mod world;
mod writer;

use std::{
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

pub use options::Options;
pub use report::Report;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};
use world::World;

/// An error of the harness itself, which says nothing of Recoup.
pub type Error = Box<dyn std::error::Error + Send + Sync>;
type Result<T = ()> = std::result::Result<T, Error>;

/// How long anything may take that is only waited for.
const PATIENCE: Duration = Duration::from_secs(150);
const POLL: Duration = Duration::from_millis(25);

/// Makes one run, and stops all that it started.
///
/// # Errors
/// If the run could not be made. A broken guarantee is in the report.
pub fn run(options: &Options) -> Result<Report> {
    block_on(options, std::future::pending())
}

/// As [`run`], but SIGINT and SIGTERM end it in good order. A frozen node would otherwise stay behind.
///
/// # Errors
/// As [`run`], or on such a signal.
pub fn run_until_signal(options: &Options) -> Result<Report> {
    block_on(options, async {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        tokio::select! {
            _ = interrupt.recv() => Err("interrupted".into()),
            _ = terminate.recv() => Err("terminated".into()),
        }
    })
}

fn block_on(options: &Options, interruption: impl Future<Output = Result<Report>>) -> Result<Report> {
    let folder = tempfile::Builder::new().prefix(&format!("recoup-chaos-{}-", options.seed)).tempdir()?.keep();
    eprintln!("seed {}, with {:?}, in {}", options.seed, options.features(), folder.display());
    let report = tokio::runtime::Runtime::new()?.block_on(async {
        tokio::select! {
            report = endure(options, &folder) => report,
            interrupted = interruption => interrupted,
        }
    });
    let report = report.map_err(|error| format!("{error}; see {}", folder.display()))?;
    match report.folder {
        Some(_) => std::fs::write(folder.join("report.json"), report.to_json())?,
        None => std::fs::remove_dir_all(&folder)?,
    }
    Ok(report)
}

async fn endure(options: &Options, folder: &Path) -> Result<Report> {
    let (world, began) = (Arc::new(World::start(options, folder).await?), Instant::now());
    let mut work = JoinSet::new();
    work.spawn(writer::write(Arc::clone(&world)));
    for _ in 0..options.jobs {
        work.spawn(feeder::feed(Arc::clone(&world)));
    }
    let landed = tokio::select! {
        landed = faults::inject(&world) => landed?,
        Some(ended) = work.join_next() => return Err(ended?.err().unwrap_or("the work ended early".into())),
    };
    let ending = settle::settle(&world, work).await?;
    let history = gather::gather(&world, ending).await?;
    let mut report = Report::new(options, &history, landed, began.elapsed());
    if options.keep || !report.passed {
        gather::save(&world, &history)?;
        report.folder = Some(folder.to_owned());
    }
    Ok(report)
}

/// Microseconds since 1970, on the clock that PostgreSQL has too.
fn now() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

/// Waits until `is_met`, for no longer than `limit`.
async fn wait_for(limit: Duration, mut is_met: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !is_met() {
        if began.elapsed() > limit {
            return false;
        }
        tokio::time::sleep(POLL).await;
    }
    true
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
