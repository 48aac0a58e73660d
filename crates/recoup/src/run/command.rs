//! Runs a shell command in a process group that dies with the engine.

use std::{
    collections::VecDeque,
    io::{self, Read},
    os::unix::process::ExitStatusExt,
    path::Path,
    pin::pin,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStdout},
};

use super::attempt::{Ended, Interruption, Verdict};
use crate::{Command, Error, Failure, Map, Result, context::Held};

const SKIP_EXIT_CODE: i32 = 99;
const LONGEST_LOG: usize = 1 << 20;
const LONGEST_OUTPUTS: u64 = 1 << 20;
/// How long a command has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);

/// Leaves a watcher in the group, and becomes the command. The watcher reads a pipe that only the engine holds: a line
/// dismisses it, and the end of the pipe, as after `kill -9`, makes it kill the group.
const WRAPPER: &str = r#"exec 3<&0 </dev/null 2>&1
(trap '' TERM; read -r _ <&3 || kill -s KILL 0) >/dev/null 2>&1 &
exec sh -c "$1" 3<&-"#;

pub(super) async fn run(command: &Command, held: &Held, interrupted: impl Future<Output = Interruption>) -> Ended {
    let mut log = Log::default();
    let ended = async {
        let outputs = tempfile::NamedTempFile::new()
            .map_err(|error| Error::failed(format!("cannot create $RECOUP_OUTPUT: {error}")))?;
        let child = spawn(command, held, outputs.path())?;
        let verdict = match supervise(child, &mut log, interrupted).await.map_err(Error::failed)? {
            Ok(status) => judge(status, &log),
            Err(interruption) => interruption.into(),
        };
        // Outputs outlive a failure, which they may help to clean up after.
        match (read_outputs(outputs.path()), verdict) {
            (Err(error), Verdict::Success) => Err(error),
            (outputs, verdict) => Ok(Ended { outputs: outputs.unwrap_or_default(), ..Ended::new(verdict) }),
        }
    };
    let ended = ended.await.unwrap_or_else(|error| Err(error).into());
    Ended { log: log.text(), ..ended }
}

fn spawn(command: &Command, held: &Held, outputs: &Path) -> Result<Child> {
    let task = &held.context;
    let mut process = tokio::process::Command::new("sh");
    process.args(["-c", WRAPPER, "recoup", &command.script]).current_dir(task.base()).process_group(0);
    process.env("RECOUP_OUTPUT", outputs).env("RECOUP_RUN_ID", task.run_id()).env("RECOUP_TASK", task.task());
    process.env("RECOUP_DATE", task.vars["date"].to_string()).env("RECOUP_ATTEMPT", held.attempt.to_string());
    for (name, template) in &command.env {
        let value = template.render(task.scope()).map_err(|error| error.context(format!("env `{name}`")))?;
        process.env(name, value.to_string());
    }
    process.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    process.spawn().map_err(|error| Error::failed(format!("cannot start the command: {error}")))
}

async fn supervise(
    mut child: Child,
    log: &mut Log,
    interrupted: impl Future<Output = Interruption>,
) -> io::Result<Result<ExitStatus, Interruption>> {
    let (Some(mut lifeline), Some(mut output)) = (child.stdin.take(), child.stdout.take()) else {
        return Err(io::Error::other("the command has no pipes"));
    };
    let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    let signal = |signal| group.map(|group| kill_process_group(group, signal));
    let mut logging = pin!(log.follow(&mut output));
    let (mut interrupted, mut log_ended) = (pin!(interrupted), false);
    let ended = loop {
        tokio::select! {
            status = child.wait() => break Ok(status?),
            interruption = &mut interrupted => break Err(interruption),
            () = &mut logging, if !log_ended => log_ended = true,
        }
    };
    let rest_of_log = async |patience| {
        if !log_ended {
            let _ = tokio::time::timeout(patience, logging).await;
        }
    };
    if ended.is_ok() {
        // What the command left running on purpose, such as a server, stays. It may keep the log's pipe open.
        let _ = lifeline.write_all(b"\n").await;
        rest_of_log(Duration::from_millis(100)).await;
    } else {
        signal(Signal::TERM);
        let _ = tokio::join!(tokio::time::timeout(GRACE, child.wait()), rest_of_log(GRACE));
        signal(Signal::KILL);
        child.wait().await?;
    }
    Ok(ended)
}

fn judge(status: ExitStatus, log: &Log) -> Verdict {
    let (failure, what) = match status.code() {
        Some(0) => return Verdict::Success,
        Some(SKIP_EXIT_CODE) => return Verdict::Skipped,
        Some(code) => (Failure::Exit(code), format!("exit code {code}")),
        None => (Failure::Error, format!("killed by signal {}", status.signal().unwrap_or_default())),
    };
    let text = log.text();
    let last_line = text.lines().map(str::trim).rfind(|line| !line.is_empty());
    let last_line = last_line.map(|line| format!(": {}", &line[..line.floor_char_boundary(500)])).unwrap_or_default();
    Verdict::Failed(failure, Error::failed(what + &last_line))
}

fn read_outputs(path: &Path) -> Result<Map> {
    let unreadable = |cause: &dyn std::fmt::Display| Error::failed(format!("$RECOUP_OUTPUT: {cause}"));
    let mut text = String::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(LONGEST_OUTPUTS + 1).read_to_string(&mut text));
    if read.map_err(|error| unreadable(&error))? as u64 > LONGEST_OUTPUTS {
        return Err(unreadable(&"larger than the limit of 1 MiB"));
    }
    let output = |(at, line): (usize, &str)| match line.split_once('=') {
        Some((name, value)) => Ok((name.trim().into(), value.into())),
        None => Err(unreadable(&format!("line {} is not name=value", at + 1))),
    };
    text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()).map(output).collect()
}

/// The end of what a command printed.
#[derive(Default)]
struct Log {
    tail: VecDeque<u8>,
    dropped: usize,
}

impl Log {
    async fn follow(&mut self, output: &mut ChildStdout) {
        let mut buffer = vec![0; 16 * 1024];
        while let Ok(length @ 1..) = output.read(&mut buffer).await {
            self.tail.extend(&buffer[..length]);
            let excess = self.tail.len().saturating_sub(LONGEST_LOG);
            self.tail.drain(..excess);
            self.dropped += excess;
        }
    }

    fn text(&self) -> String {
        let kept = String::from_utf8_lossy(&self.tail.iter().copied().collect::<Vec<_>>()).into_owned();
        if self.dropped == 0 { kept } else { format!("[the first {} bytes are left out]\n{kept}", self.dropped) }
    }
}
