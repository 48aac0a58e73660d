//! The shell that runs a throwaway server, and removes it when the test process ends in any way.

use std::env;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

use crate::is_root;

const NOBODY: u32 = 65534;
/// Another process can take a free port before the server binds it.
const TRIES_TO_BIND: usize = 5;

#[derive(Debug)]
pub(crate) struct Keeper {
    server: &'static str,
    shell: Mutex<Child>,
    pub home: PathBuf,
    pub port: u16,
    databases: AtomicUsize,
}

impl Keeper {
    /// `orders` is the script that defines `init`, `start`, `stop` and `create`.
    pub(crate) fn new(server: &'static str, orders: &str, programs: &Path) -> Result<Self, String> {
        let (home, shell) = start_shell(server, orders, programs)
            .map_err(|error| format!("cannot make a home for {server} in {}: {error}", env::temp_dir().display()))?;
        Ok(Self { server, shell: Mutex::new(shell), home, port: 0, databases: AtomicUsize::new(1) })
    }

    /// Starts the server on a free port.
    pub(crate) fn start(&mut self) -> Result<(), String> {
        self.port = self.listen(free_port)?;
        Ok(())
    }

    /// Makes an empty database and gives its name.
    pub(crate) fn new_database(&self) -> String {
        let name = format!("test_{}", self.databases.fetch_add(1, Ordering::Relaxed));
        self.order(&format!("create {} {name}", self.port)).unwrap_or_else(|problem| panic!("{problem}"));
        name
    }

    pub(crate) fn restart(&self) {
        self.restart_after(|| ());
    }

    pub(crate) fn restart_after(&self, outage: impl FnOnce()) {
        let restarted = self.order("stop").map(|()| outage()).and_then(|()| self.listen(|| self.port));
        restarted.unwrap_or_else(|problem| panic!("{problem}"));
    }

    fn listen(&self, choose_port: impl Fn() -> u16) -> Result<u16, String> {
        let start = || {
            let port = choose_port();
            self.order(&format!("start {port}")).map(|()| port)
        };
        (1..TRIES_TO_BIND).fold(start(), |started, _| started.or_else(|_| start()))
    }

    pub(crate) fn order(&self, order: &str) -> Result<(), String> {
        let mut keeper = self.shell.lock().unwrap_or_else(PoisonError::into_inner);
        let mut status = String::new();
        let answered = writeln!(keeper.stdin.as_mut().expect("input is piped"), "{order}")
            .and_then(|()| BufReader::new(keeper.stdout.as_mut().expect("output is piped")).read_line(&mut status));
        if answered.is_ok() && status == "0\n" {
            return Ok(());
        }
        let log = |name| fs::read_to_string(self.home.join(name)).unwrap_or_default();
        Err(format!("{} could not `{order}`:\n{}{}", self.server, log("order.log"), log("server.log")))
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // Waiting closes the keeper's input, which is its sign to clean up.
        let _ = self.shell.get_mut().unwrap_or_else(PoisonError::into_inner).wait();
    }
}

fn start_shell(server: &str, orders: &str, programs: &Path) -> std::io::Result<(PathBuf, Child)> {
    let home = tempfile::Builder::new().prefix(&format!("recoup-{server}-")).tempdir()?;
    let mut keeper = Command::new("/bin/sh");
    keeper.args(["-c", &[orders, include_str!("keeper.sh")].concat(), "keeper"]).arg(home.path()).arg(programs);
    // The developer's PG* and MYSQL* variables are for some other server.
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
