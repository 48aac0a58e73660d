//! What the binary costs apart from its work: its start, an idle `serve`, and many schedules.

use std::{
    fs,
    process::Child,
    thread::sleep,
    time::{Duration, Instant},
};

use crate::{
    Result, ensure_equal,
    outbox::PATIENCE,
    report::{Figures, median},
    site::{Site, proc_megabytes},
    tasks::WARM_UP_COMMANDS,
};

const STORE: &str = "store: ${DATABASE_URL}";
const CLOCK_TICKS_A_SECOND: f64 = 100.0;
const SUCCESSES: &str = "select count(*) from recoup_run where state = 'success'";

/// A `recoup serve`, which is killed when this is dropped.
pub(crate) struct Serving(pub Child);

/// The first run also creates the store, so it has a figure of its own.
pub(crate) fn start(site: &Site, runs: u64) -> Result<Figures> {
    site.write("recoup.yaml", [STORE, "pipelines: { one: { params: { n: 0 }, tasks: { only: { run: 'true' } } } }"])?;
    let run = |n| Ok(site.recoup(&["run", "one", "--param", &format!("n={n}")], "")?.seconds * 1000.0);
    let times = (0..=runs).map(run).collect::<Result<Vec<_>>>()?;
    ensure_equal("runs", site.sql(SUCCESSES)?, Some(runs as i64 + 1))?;
    Ok(vec![("ms", median(&times[1..])), ("ms, with a new store", times[0])])
}

/// A server with its console, three seconds after it has run some commands.
pub(crate) fn idle(site: &Site) -> Result<Figures> {
    let tasks = (0..WARM_UP_COMMANDS).map(|n| format!("      t{n}: {{ run: 'true' }}"));
    site.write(
        "recoup.yaml",
        [STORE, "pipelines:\n  warm-up:\n    tasks:"].map(String::from).into_iter().chain(tasks),
    )?;
    site.recoup(&["backfill", "warm-up", "--from", "2026-03-01", "--to", "2026-03-01", "--queue"], "")?;
    let mut server = Serving::start(site)?;
    server.until_runs_succeed(site, 1)?;
    sleep(Duration::from_secs(3));
    Ok(vec![
        ("MB, PSS", server.megabytes("Pss:")?),
        ("MB, RSS", server.megabytes("Rss:")?),
        ("MB, less mapped files", server.megabytes("Anonymous:")?),
    ])
}

/// Pipelines whose one fire of this year is due as the server starts. After that it has nothing to do but watch them.
pub(crate) fn schedules(site: &Site, pipelines: u64) -> Result<Figures> {
    let year = jiff::Timestamp::now().strftime("%Y");
    let schedule = format!("{{ cron: '@yearly', catchup: true, start: {year}-01-01 }}");
    let pipeline = |n| format!("  p{n}: {{ schedule: {schedule}, tasks: {{ only: {{ noop: true }} }} }}");
    site.write("recoup.yaml", [STORE, "pipelines:"].map(String::from).into_iter().chain((0..pipelines).map(pipeline)))?;
    site.recoup(&["migrate"], "")?;
    let (began, mut server) = (Instant::now(), Serving::start(site)?);
    server.until_runs_succeed(site, pipelines)?;
    let seconds = began.elapsed().as_secs_f64();
    let (cpu, memory) = (server.percent_of_a_core(Duration::from_secs(5))?, server.megabytes("Rss:")?);
    drop(server);
    ensure_equal("runs", site.sql("select count(*) from recoup_run")?, Some(pipelines as i64))?;
    Ok(vec![
        ("seconds to start and run all", seconds),
        ("idle, % of a core", cpu),
        ("idle, MB", memory),
        ("seconds, recoup schedules", site.recoup(&["schedules"], "")?.seconds),
    ])
}

impl Serving {
    fn start(site: &Site) -> Result<Self> {
        Ok(Self(site.command(&["serve", "--listen", "127.0.0.1:0"])?.spawn()?))
    }

    fn until_runs_succeed(&mut self, site: &Site, runs: u64) -> Result {
        let began = Instant::now();
        while site.sql(SUCCESSES)? < Some(runs as i64) {
            if self.0.try_wait()?.is_some() || began.elapsed() > PATIENCE {
                return Err(format!("recoup serve did not finish its runs: {}", site.errors()?).into());
            }
            sleep(Duration::from_millis(100));
        }
        Ok(())
    }

    /// One of the sums in Linux's `smaps_rollup`.
    pub(crate) fn megabytes(&self, label: &str) -> Result<f64> {
        Ok(proc_megabytes(self.0.id(), "smaps_rollup", label).ok_or("the server has ended")?)
    }

    /// Waits for so long, and gives the share of one core that the server took meanwhile.
    pub(crate) fn percent_of_a_core(&self, over: Duration) -> Result<f64> {
        let before = self.cpu_seconds()?;
        sleep(over);
        Ok(100.0 * (self.cpu_seconds()? - before) / over.as_secs_f64())
    }

    /// The time that the process has spent in user and kernel mode, as Linux tells it.
    fn cpu_seconds(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0.id()))?;
        let ticks =
            stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2).map(str::parse::<f64>);
        Ok(ticks.sum::<std::result::Result<f64, _>>()? / CLOCK_TICKS_A_SECOND)
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
