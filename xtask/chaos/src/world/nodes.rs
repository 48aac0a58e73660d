//! The three `recoup serve` processes, and what can be done to them.

use std::{
    fs::{self, File},
    ops::Range,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        Mutex,
        atomic::{AtomicI32, Ordering},
    },
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use super::config;
use crate::{Options, PATIENCE, POLL, Result, history::Process, lock, now, wait_for};

/// For the API of nodes that live for minutes, on loopback.
pub(crate) const TOKEN: &str = "chaos-chaos-chaos-chaos-chaos-chaos";

pub(crate) struct Nodes {
    /// Whoever does something to a node holds its lock.
    pub all: [tokio::sync::Mutex<Node>; 3],
    /// The process and address of each node, unless it is known not to answer.
    pub serving: Mutex<[Option<(Process, String)>; 3]>,
    pub freezes: Mutex<Vec<(Process, Range<i64>)>>,
    pub deaths: Mutex<Vec<Process>>,
    pub client: reqwest::Client,
    binary: PathBuf,
    faketime: PathBuf,
    folder: PathBuf,
    variables: Vec<(&'static str, String)>,
    last_process: AtomicI32,
}

pub(crate) struct Node {
    pub place: usize,
    running: Option<Running>,
}

/// It is killed when this is dropped.
struct Running {
    process: Process,
    child: Child,
    is_skewed: bool,
}

impl Nodes {
    pub(super) fn new(options: &Options, folder: &Path, variables: Vec<(&'static str, String)>) -> Result<Self> {
        let binary = options.binary.clone().unwrap_or(std::env::current_exe()?.with_file_name("recoup"));
        fs::create_dir(folder.join("logs"))?;
        Ok(Self {
            all: [0, 1, 2].map(|place| Node { place, running: None }.into()),
            serving: Mutex::default(),
            freezes: Mutex::default(),
            deaths: Mutex::default(),
            client: reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(10)).build()?,
            binary: binary.canonicalize().map_err(|error| format!("cannot find {}: {error}", binary.display()))?,
            faketime: testbed::find_faketime()?,
            folder: folder.to_owned(),
            variables,
            last_process: AtomicI32::new(0),
        })
    }

    pub(super) fn migrate(&self) -> Result {
        let output = self.command(0).arg("migrate").output()?;
        if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
    }

    /// Starts each node that is not running.
    pub(crate) async fn start_all(&self) -> Result {
        for node in &self.all {
            self.revive(&mut *node.lock().await).await?;
        }
        Ok(())
    }

    pub(crate) async fn stop_all(&self) {
        for node in &self.all {
            node.lock().await.running = None;
        }
    }

    /// Notes it if the node has exited unasked, and starts it again.
    pub(crate) async fn revive(&self, node: &mut Node) -> Result {
        if let Some(running) = &mut node.running {
            if running.child.try_wait()?.is_none() {
                return Ok(());
            }
            lock(&self.deaths).push(running.process);
        }
        self.start(node, 0).await.map(drop)
    }

    /// Kills the node and starts it again. Its process id stays taken for `unreaped`, as if it were on another host.
    pub(crate) async fn kill(&self, node: &mut Node, unreaped: Duration) -> Result {
        self.signal(node, Signal::KILL)?;
        tokio::time::sleep(unreaped).await;
        self.start(node, 0).await.map(drop)
    }

    /// Stops the node for a while, and says whether it did stop.
    pub(crate) async fn freeze(&self, node: &mut Node, length: Duration) -> Result<bool> {
        let (from, serving) = (now(), lock(&self.serving)[node.place].clone());
        let (process, pid) = self.signal(node, Signal::STOP)?;
        tokio::time::sleep(length).await;
        let stopped = waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED | WaitIdOptions::NOHANG);
        kill_process(pid, Signal::CONT)?;
        lock(&self.freezes).push((process, from..now()));
        lock(&self.serving)[node.place] = serving;
        Ok(matches!(stopped, Ok(Some(_))))
    }

    /// Stops the node in good order, and starts it with its wall clock so many hours off until it is next killed.
    pub(crate) async fn skew(&self, node: &mut Node, hours: i64) -> Result {
        self.signal(node, Signal::TERM)?;
        if let Some(running) = &mut node.running {
            wait_for(Duration::from_secs(10), || !matches!(running.child.try_wait(), Ok(None))).await;
        }
        let url = self.start(node, hours).await?;
        let reply = self.client.get(format!("{url}/healthz")).timeout(PATIENCE).send().await?;
        let date = reply.headers().get("date").ok_or("a node's reply has no date")?.to_str()?;
        let minutes = (jiff::fmt::rfc2822::parse(date)?.timestamp().as_microsecond() - now()) / 60_000_000;
        if (minutes - hours * 60).abs() > 5 {
            return Err(format!("a clock that should be {hours} hours off says {date}").into());
        }
        Ok(())
    }

    fn signal(&self, node: &Node, signal: Signal) -> Result<(Process, Pid)> {
        let running = node.running.as_ref().ok_or("the node was never started")?;
        lock(&self.serving)[node.place] = None;
        let pid = Pid::from_child(&running.child);
        kill_process(pid, signal)?;
        Ok((running.process, pid))
    }

    /// A node does not start while the database is down, so this tries until it does. Gives its address.
    async fn start(&self, node: &mut Node, skew_hours: i64) -> Result<String> {
        let began = Instant::now();
        loop {
            node.running = None;
            let process = self.last_process.fetch_add(1, Ordering::Relaxed) + 1;
            let log = self.folder.join(format!("logs/{process}.log"));
            let mut command = self.command(process);
            command.args(["serve", "--grace", "1s", "--log-format", "json", "-c"]);
            command.arg(if skew_hours == 0 { config::TRUE_CLOCK } else { config::SKEWED_CLOCK });
            if skew_hours != 0 {
                command.env("LD_PRELOAD", &self.faketime).env("FAKETIME", format!("{skew_hours:+}h"));
                // The wall clock alone. The second is the first one's name in older versions.
                command.envs(
                    ["FAKETIME_DONT_FAKE_MONOTONIC", "DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"].map(|name| (name, "1")),
                );
            }
            let child = command.stdout(Stdio::null()).stderr(File::create(&log)?).spawn()?;
            let running = node.running.insert(Running { process, child, is_skewed: skew_hours != 0 });
            wait_for(PATIENCE, || address(&log).is_some() || !matches!(running.child.try_wait(), Ok(None))).await;
            if let Some(url) = address(&log) {
                lock(&self.serving)[node.place] = Some((process, url.clone()));
                return Ok(url);
            }
            if began.elapsed() > PATIENCE {
                return Err(format!("a node does not start: {}", fs::read_to_string(log)?).into());
            }
            tokio::time::sleep(10 * POLL).await;
        }
    }

    fn command(&self, process: Process) -> Command {
        let mut command = Command::new(&self.binary);
        command.env_clear().envs(self.variables.iter().cloned()).current_dir(&self.folder).stdin(Stdio::null());
        command.envs([("PATH", "/usr/bin:/bin"), ("TOKEN", TOKEN), ("PROCESS", &process.to_string())]);
        command
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        // libfaketime removes these only on a clean exit, and fails in the next process that has this id.
        for name in ["faketime_shm", "sem.faketime_sem"].iter().filter(|_| self.is_skewed) {
            let _ = fs::remove_file(format!("/dev/shm/{name}_{}", self.child.id()));
        }
    }
}

/// Where a node listens, once it serves.
fn address(log: &Path) -> Option<String> {
    let log = fs::read_to_string(log).ok()?;
    Some(log.split_once("Listening on ")?.1.split_once('"')?.0.to_owned())
}
