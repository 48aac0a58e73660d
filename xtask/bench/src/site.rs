//! A fresh folder and database for one measurement, and running the binary there.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    process::{Command, Stdio},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use clap::ValueEnum;
use tempfile::TempDir;

pub(crate) use crate::servers::Servers;
use crate::{Result, servers::Database};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Store {
    Sqlite,
    Postgres,
}

pub(crate) struct Site {
    folder: TempDir,
    url: String,
    /// Set on PostgreSQL.
    database: Option<Database>,
}

pub(crate) struct Cost {
    pub seconds: f64,
    pub peak_megabytes: f64,
}

impl Site {
    /// With no database, the store is SQLite.
    pub(crate) fn new(database: Option<Database>) -> Result<Self> {
        let url = database.as_ref().map_or_else(|| "sqlite:store.db".to_owned(), Database::url);
        Ok(Self { folder: tempfile::tempdir()?, url, database })
    }

    pub(crate) fn is_postgres(&self) -> bool {
        self.database.is_some()
    }

    /// An empty project here, for a workload that uses the library.
    pub(crate) fn project(&self) -> recoup::Project {
        recoup::Project::new(&*self.url).base(self.folder.path())
    }

    /// The store's URL, from any folder.
    pub(crate) fn url(&self) -> String {
        self.url.replace("sqlite:", &format!("sqlite:{}/", self.folder.path().display()))
    }

    pub(crate) fn write(&self, name: &str, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Result {
        let mut file = BufWriter::new(self.create(name)?);
        lines.into_iter().try_for_each(|line| writeln!(file, "{}", line.as_ref()))?;
        Ok(file.into_inner()?.sync_all()?)
    }

    pub(crate) fn create(&self, name: &str) -> Result<File> {
        Ok(File::create(self.folder.path().join(name))?)
    }

    pub(crate) fn sqlite(&self) -> Result<rusqlite::Connection> {
        Ok(rusqlite::Connection::open(self.folder.path().join("store.db"))?)
    }

    /// Runs one statement, and gives the number that it selects, if any.
    pub(crate) fn sql(&self, sql: &str) -> Result<Option<i64>> {
        let Some(database) = &self.database else {
            let connection = self.sqlite()?;
            return Ok(connection.prepare(sql)?.query_map([], |row| row.get(0))?.next().transpose()?);
        };
        Ok(database.psql(&["-c", sql], self.folder.path())?.trim().parse().ok())
    }

    /// Runs statements, each as a transaction of its own.
    pub(crate) fn script(&self, statements: impl IntoIterator<Item = String>) -> Result {
        let Some(database) = &self.database else {
            let connection = self.sqlite()?;
            return Ok(statements.into_iter().try_for_each(|statement| connection.execute_batch(&statement))?);
        };
        self.write("script.sql", statements.into_iter().map(|statement| statement + ";"))?;
        database.psql(&["-f", "script.sql"], self.folder.path()).map(drop)
    }

    /// Leaves no earlier work for the measurement to pay for.
    pub(crate) fn settle(&self) -> Result {
        if self.is_postgres() { self.sql("checkpoint").map(drop) } else { Ok(()) }
    }

    /// The binary that was built beside this one.
    pub(crate) fn command(&self, args: &[&str]) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?.with_file_name("recoup"));
        command.args(args).current_dir(&self.folder).env("DATABASE_URL", &self.url);
        command.stdout(Stdio::null()).stderr(File::create(self.folder.path().join("stderr"))?);
        Ok(command)
    }

    /// What the last command has printed to stderr.
    pub(crate) fn errors(&self) -> Result<String> {
        Ok(fs::read_to_string(self.folder.path().join("stderr"))?)
    }

    /// Runs the binary from its start to its exit.
    pub(crate) fn recoup(&self, args: &[&str], bank_url: &str) -> Result<Cost> {
        self.settle()?;
        let (mut command, began) = (self.command(args)?, Instant::now());
        let mut child = command.env("BANK_URL", bank_url).spawn()?;
        let (pid, ended) = (child.id(), AtomicBool::new(false));
        let (status, seconds, peak) = thread::scope(|scope| {
            let watcher = scope.spawn(|| {
                let mut peak = 0.0;
                while !ended.load(Ordering::Relaxed) {
                    peak = status_megabytes(pid, "VmHWM:").unwrap_or(peak);
                    thread::sleep(Duration::from_millis(10));
                }
                peak
            });
            let (status, seconds) = (child.wait(), began.elapsed().as_secs_f64());
            ended.store(true, Ordering::Relaxed);
            (status, seconds, watcher.join())
        });
        if !status?.success() {
            return Err(format!("recoup {}: {}", args.join(" "), self.errors()?).into());
        }
        Ok(Cost { seconds, peak_megabytes: peak.map_err(|_| "the memory watcher failed")? })
    }

    pub(crate) fn count_lines(&self, name: &str) -> Result<usize> {
        Ok(fs::read_to_string(self.folder.path().join(name))?.lines().count())
    }
}

/// Runs `work`, and gives the most megabytes that this process had resident meanwhile.
pub(crate) fn with_peak_memory<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    // This makes Linux forget the peak so far.
    fs::write("/proc/self/clear_refs", "5")?;
    Ok((work()?, status_megabytes(std::process::id(), "VmHWM:").ok_or("cannot read this process's memory")?))
}

/// A process's resident memory as Linux tells it: `VmRSS:` now, or `VmHWM:` at its peak.
pub(crate) fn status_megabytes(pid: u32, label: &str) -> Option<f64> {
    proc_megabytes(pid, "status", label)
}

pub(crate) fn proc_megabytes(pid: u32, file: &str, label: &str) -> Option<f64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    let kibibytes: f64 = text.split_once(label)?.1.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes * 1024.0 / 1e6)
}
