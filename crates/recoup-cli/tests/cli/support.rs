//! A project in a folder of its own, with a store and a bank, and the binary to run in it.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use recoup_bank::{Bank, Behaviour, RequestKind};
use recoup_store::{Cursor, Database, Statement, transact};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};
pub(crate) use testbed::on_both_stores as on_both;

/// The run that most tests make. Its date is fixed, so that midnight cannot make it two.
pub(crate) const RUN: &str = "run settlement --date 2026-03-31";
pub(crate) const INVOICES: &str =
    "Ref,Supplier,Total\nA-1,Acme,\"1,200.50\"\nB-1,Birch,30.00\nH-1,한빛상사,7.25\nA-2,Acme,99.50\n";
const PATIENCE: Duration = Duration::from_secs(120);

/// `settlement.yaml` as recoup.yaml, [`INVOICES`] as invoices.csv, and a healthy bank.
pub(crate) struct World {
    pub bank: Bank,
    /// The URL that the configuration gets as `STORE`.
    pub store: String,
    folder: TempDir,
}

/// A process whose output goes to files, so that it never blocks. It is killed when dropped.
pub(crate) struct Running {
    child: Child,
    output: [NamedTempFile; 2],
}

#[derive(Debug)]
pub(crate) struct Ended {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// The binary with these arguments, split as a shell would, and with no variable but `PATH`.
pub(crate) fn recoup_in(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_recoup"));
    command.args(shlex::split(arguments).unwrap()).current_dir(folder).stdin(Stdio::null());
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

/// Waits until `condition` holds.
#[track_caller]
pub(crate) fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// What follows `mark`, up to a space or a quote.
#[track_caller]
pub(crate) fn word_after(text: &str, mark: &str) -> String {
    let (_, rest) = text.split_once(mark).unwrap_or_else(|| panic!("no {mark:?} in:\n{text}"));
    rest.chars().take_while(|c| !c.is_whitespace() && *c != '"').collect()
}

/// Shell code that waits until there is such a file.
pub(crate) fn wait_for(file: &str) -> String {
    format!("until test -e {file}; do sleep 0.02; done")
}

/// What [`INVOICES`] comes to, as [`World::paid`] and [`World::payouts`] give it.
pub(crate) fn owed() -> Vec<(String, i64)> {
    vec![("Acme".into(), 130_000), ("Birch".into(), 3000), ("한빛상사".into(), 725)]
}

impl World {
    pub(crate) fn sqlite() -> Self {
        Self::on("sqlite:store.db")
    }

    pub(crate) fn postgres() -> Self {
        Self::on(&testbed::postgres_url())
    }

    pub(crate) fn on(store: &str) -> Self {
        let (bank, folder) = (Bank::start(Behaviour::default()).unwrap(), tempfile::tempdir().unwrap());
        let world = Self { bank, store: store.to_owned(), folder };
        world.write("recoup.yaml", include_str!("settlement.yaml"));
        world.write("invoices.csv", INVOICES);
        world
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// The names in the folder, in order.
    pub(crate) fn files(&self) -> Vec<String> {
        let entries = fs::read_dir(self.folder.path()).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// The lines of a JSON Lines file, or none if it is not there.
    pub(crate) fn json_lines(&self, name: &str) -> Vec<Value> {
        self.read(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// A file's text, which is empty if there is no such file.
    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// The action and cause of each page.
    pub(crate) fn pages(&self) -> Vec<String> {
        let words = |page: &Value| ["action", "cause"].map(|key| page[key].as_str().unwrap_or_default()).join(" ");
        self.json_lines("pages.jsonl").iter().map(words).collect()
    }

    /// Replaces the configuration by one with these pipelines, which alerts `pages.jsonl` and `log.jsonl`.
    pub(crate) fn define(&self, pipelines: &str) {
        let head = "store: ${STORE}
alerts: { page: [oncall], log: [log] }
destinations:
  oncall: { file: pages.jsonl }
  log: { file: log.jsonl }
pipelines:";
        self.write("recoup.yaml", format!("{head}\n  {}\n", pipelines.replace('\n', "\n  ")));
    }

    /// Starts `serve`, and waits until it is at work.
    pub(crate) fn serve(&self) -> Running {
        let mut server = self.spawn("serve --listen 127.0.0.1:0");
        server.until_it_says("Serving");
        server
    }

    /// How many runs are in these states.
    pub(crate) fn runs(&self, states: &str) -> usize {
        self.json(0, &format!("runs --state {states}")).as_array().unwrap().len()
    }

    /// Replaces the first `old` in the configuration.
    #[track_caller]
    pub(crate) fn configure(&self, old: &str, new: &str) {
        let config = fs::read_to_string(self.path("recoup.yaml")).unwrap();
        assert!(config.contains(old), "the configuration has no {old:?}");
        self.write("recoup.yaml", config.replacen(old, new, 1));
    }

    /// Takes the bank's lookup away, so that only a person can settle a doubt.
    pub(crate) fn remove_lookup(&self) {
        let config = include_str!("settlement.yaml");
        self.configure(&config[config.find("      lookup:").unwrap()..config.find("    timeout:").unwrap()], "");
    }

    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = recoup_in(self.folder.path(), arguments);
        command.env("STORE", &self.store).env("BANK_URL", self.bank.url()).env("RECOUP_OPERATOR", "tester");
        command
    }

    pub(crate) fn spawn(&self, arguments: &str) -> Running {
        Running::start(&mut self.command(arguments))
    }

    /// Runs the binary to its end, and checks its exit code.
    #[track_caller]
    pub(crate) fn exits(&self, code: i32, arguments: &str) -> Ended {
        self.spawn(arguments).exits(code)
    }

    /// As [`World::exits`], with `--json`.
    #[track_caller]
    pub(crate) fn json(&self, code: i32, arguments: &str) -> Value {
        self.exits(code, &format!("{arguments} --json")).json()
    }

    /// The id of the latest run.
    pub(crate) fn run_id(&self) -> String {
        self.json(0, "runs")[0]["run"].as_str().unwrap().to_owned()
    }

    /// The first item for this supplier.
    pub(crate) fn item(&self, supplier: &str) -> Value {
        let items = self.json(0, "items");
        items.as_array().unwrap().iter().find(|item| item["body"]["payee"] == supplier).unwrap().clone()
    }

    /// The bank's ledger, by payee.
    pub(crate) fn paid(&self) -> Vec<(String, i64)> {
        let mut paid: Vec<_> = self.bank.ledger().into_iter().map(|line| (line.payee, line.amount)).collect();
        paid.sort();
        paid
    }

    /// How many transfers the bank has been asked for.
    pub(crate) fn transfer_requests(&self) -> usize {
        self.bank.requests().iter().filter(|request| request.kind == RequestKind::Transfer).count()
    }

    /// Our `payouts` table, by supplier.
    pub(crate) fn payouts(&self) -> Vec<(String, i64)> {
        let rows = self.rows("select supplier, amount from payouts", "supplier").into_iter();
        let mut payouts: Vec<_> = rows.map(|row| (row[0].clone(), row[1].parse().unwrap())).collect();
        payouts.sort();
        payouts
    }

    /// The rows of a query on the store, as text, in the order of the column `key`.
    pub(crate) fn rows(&self, query: &str, key: &str) -> Vec<Vec<String>> {
        self.with_store(async |store| {
            let query = &Statement::parse(query)?[0];
            let (mut cursor, mut rows) =
                (Cursor::open(store, query, Vec::new(), &[key.into()], None).await?, Vec::new());
            while let page @ [_, ..] = &cursor.next_page().await?[..] {
                rows.extend(page.iter().map(|row| row.iter().map(ToString::to_string).collect()));
            }
            Ok(rows)
        })
    }

    pub(crate) fn execute(&self, statement: &str) {
        self.with_store(async |store| {
            let statement = &Statement::parse(statement)?[0];
            transact!(store.repeatable(), |tx| tx.run_statement(statement, &[Vec::new()]).await)
        });
    }

    fn with_store<T>(&self, work: impl AsyncFnOnce(&Database) -> recoup::Result<T>) -> T {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let store = Database::connect(&self.store, self.folder.path(), 2, PATIENCE).await.unwrap();
            let value = work(&store).await.unwrap();
            store.close().await;
            value
        })
    }
}

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        let output = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let [stdout, stderr]: [File; 2] = output.each_ref().map(|file| file.reopen().unwrap());
        Self { child: command.stdout(stdout).stderr(stderr).spawn().unwrap(), output }
    }

    /// Sends a signal, unless the process has ended.
    pub(crate) fn signal(&mut self, signal: Signal) {
        if !self.has_ended() {
            kill_process(self.pid(), signal).unwrap();
        }
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits until stderr has `text`.
    #[track_caller]
    pub(crate) fn until_it_says(&mut self, text: &str) {
        until(text, || self.text(1).contains(text) || self.has_ended());
        assert!(self.text(1).contains(text), "it ended without saying {text:?}:\n{}", self.text(1));
    }

    #[track_caller]
    pub(crate) fn wait(mut self) -> Ended {
        until("recoup has ended", || self.has_ended());
        Ended { code: self.child.wait().unwrap().code(), stdout: self.text(0), stderr: self.text(1) }
    }

    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Ended {
        let ended = self.wait();
        assert_eq!(ended.code, Some(code), "stdout:\n{}\nstderr:\n{}", ended.stdout, ended.stderr);
        ended
    }

    /// All of stdout (0) or stderr (1) so far.
    pub(crate) fn text(&self, stream: usize) -> String {
        String::from_utf8_lossy(&fs::read(self.output[stream].path()).unwrap()).into_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Ended {
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}:\n{}", self.stdout))
    }

    /// Checks that stdout has `words`, however they are spaced.
    #[track_caller]
    pub(crate) fn prints(&self, words: &str) -> &Self {
        assert!(squeezed(&self.stdout).contains(words), "no {words:?} in:\n{}", self.stdout);
        self
    }

    /// As [`Ended::prints`], for stderr.
    #[track_caller]
    pub(crate) fn says(&self, words: &str) -> &Self {
        assert!(squeezed(&self.stderr).contains(words), "no {words:?} in:\n{}", self.stderr);
        self
    }

    /// The arguments of the commands that it suggested on lines of their own.
    pub(crate) fn suggestions(&self) -> Vec<&str> {
        self.stdout.lines().filter_map(|line| line.strip_prefix("  recoup ")).collect()
    }
}

pub(crate) fn squeezed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
