//! A throwaway PostgreSQL cluster.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{env, fs};

use crate::{find_postgres, is_root};

const NOBODY: u32 = 65534;
/// Another process can take a free port before the server binds it.
const TRIES_TO_BIND: usize = 5;

/// The URL of a fresh database, on one cluster that the whole process shares.
pub fn postgres_url() -> String {
    // Never dropped: its keeper cleans up when the process ends.
    static SHARED: LazyLock<Result<Postgres, String>> =
        LazyLock::new(|| Postgres::try_start(&[("max_connections", "300")]));
    SHARED.as_ref().unwrap_or_else(|problem| panic!("{problem}")).new_database()
}

/// A cluster on a free port of 127.0.0.1, with fsync on, whose superuser `postgres` needs no password.
///
/// It is stopped and removed when this is dropped, or when the process dies in any way.
#[derive(Debug)]
pub struct Postgres {
    keeper: Mutex<Child>,
    home: PathBuf,
    programs: PathBuf,
    port: u16,
    databases: AtomicUsize,
}

impl Postgres {
    /// Starts a cluster with PostgreSQL's default settings.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts a cluster with these `postgresql.conf` settings.
    pub fn start_with(settings: &[(&str, &str)]) -> Self {
        Self::try_start(settings).unwrap_or_else(|problem| panic!("{problem}"))
    }

    /// Makes an empty database and gives its URL.
    pub fn new_database(&self) -> String {
        let name = format!("test_{}", self.databases.fetch_add(1, Ordering::Relaxed));
        self.order(&format!("create {} {name}", self.port)).unwrap_or_else(|problem| panic!("{problem}"));
        format!("postgres://postgres@127.0.0.1:{}/{name}", self.port)
    }

    /// Stops the server at once, as a crash would, and returns when it has recovered on the same port.
    pub fn restart(&self) {
        self.order("stop").and_then(|()| self.listen(|| self.port)).unwrap_or_else(|problem| panic!("{problem}"));
    }

    /// The path of one of PostgreSQL's programs, such as `psql`.
    pub fn bin(&self, name: &str) -> PathBuf {
        self.programs.join(name)
    }

    fn try_start(settings: &[(&str, &str)]) -> Result<Self, String> {
        let programs = find_postgres()?;
        let (home, keeper) = start_keeper(&programs)
            .map_err(|error| format!("cannot make a home for PostgreSQL in {}: {error}", env::temp_dir().display()))?;
        let mut postgres = Self { keeper: Mutex::new(keeper), home, programs, port: 0, databases: AtomicUsize::new(1) };
        postgres.order("init")?;
        postgres.configure(settings).map_err(|error| format!("cannot configure PostgreSQL: {error}"))?;
        postgres.port = postgres.listen(free_port)?;
        Ok(postgres)
    }

    fn configure(&self, settings: &[(&str, &str)]) -> std::io::Result<()> {
        let mut file = fs::File::options().append(true).open(self.home.join("data/postgresql.conf"))?;
        for (name, value) in [("listen_addresses", "127.0.0.1"), ("unix_socket_directories", "")].iter().chain(settings)
        {
            writeln!(file, "{name} = '{}'", value.replace('\\', r"\\").replace('\'', "''"))?;
        }
        Ok(())
    }

    fn listen(&self, choose_port: impl Fn() -> u16) -> Result<u16, String> {
        let start = || {
            let port = choose_port();
            self.order(&format!("start {port}")).map(|()| port)
        };
        (1..TRIES_TO_BIND).fold(start(), |started, _| started.or_else(|_| start()))
    }

    fn order(&self, order: &str) -> Result<(), String> {
        let mut keeper = self.keeper.lock().unwrap_or_else(PoisonError::into_inner);
        let mut status = String::new();
        let answered = writeln!(keeper.stdin.as_mut().expect("input is piped"), "{order}")
            .and_then(|()| BufReader::new(keeper.stdout.as_mut().expect("output is piped")).read_line(&mut status));
        if answered.is_ok() && status == "0\n" {
            return Ok(());
        }
        let log = |name| fs::read_to_string(self.home.join(name)).unwrap_or_default();
        Err(format!("PostgreSQL could not `{order}`:\n{}{}", log("order.log"), log("server.log")))
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Waiting closes the keeper's input, which is its sign to clean up.
        let _ = self.keeper.get_mut().unwrap_or_else(PoisonError::into_inner).wait();
    }
}

fn start_keeper(programs: &Path) -> std::io::Result<(PathBuf, Child)> {
    let home = tempfile::Builder::new().prefix("recoup-postgres-").tempdir()?;
    let mut keeper = Command::new("/bin/sh");
    keeper.args(["-c", include_str!("keeper.sh"), "postgres-keeper"]).arg(home.path()).arg(programs);
    // The developer's PG* variables are for some other server.
    keeper.env_clear().env("PATH", "/usr/bin:/bin").current_dir(home.path());
    // In a group of its own, it outlives a signal to the test's whole group.
    keeper.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    if is_root() {
        chown(home.path(), Some(NOBODY), Some(NOBODY))?;
        keeper.uid(NOBODY).gid(NOBODY);
    }
    let keeper = keeper.spawn()?;
    Ok((home.keep(), keeper))
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").and_then(|probe| probe.local_addr()).expect("a free port on 127.0.0.1").port()
}
