//! Runs a shell command in a process group that dies with the engine.

use std::{
    io::{self, Read},
    os::unix::process::ExitStatusExt,
    path::Path,
    pin::pin,
    process::{ExitStatus, Stdio},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use recoup_core::course::Verdict;
use recoup_store::transact;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStdout},
    sync::oneshot,
};

use super::{
    attempt::{Ended, Interruption},
    log::{LONGEST_LOG, Log},
};
use crate::{Command, Error, Failure, Map, Result, context::Held};

const SKIP_EXIT_CODE: i32 = 99;
/// How often the log and outputs of a running command are stored.
const SAVE_EVERY: Duration = Duration::from_millis(250);
const LONGEST_OUTPUTS: u64 = 1 << 20;
/// How long a command has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);

/// What every command is told, and where among the task's variables each is.
const VARIABLES: [(&str, &[&str]); 8] = [
    ("RECOUP_RUN_ID", &["run", "id"]),
    ("RECOUP_TASK", &["task", "name"]),
    ("RECOUP_DATE", &["date"]),
    ("RECOUP_LOGICAL_TIME", &["logical_time"]),
    ("RECOUP_INTERVAL_START", &["interval", "start"]),
    ("RECOUP_INTERVAL_END", &["interval", "end"]),
    ("RECOUP_ATTEMPT", &["attempt"]),
    ("RECOUP_ERROR", &["error"]),
];

/// Leaves a watcher in the group, and becomes the command. The watcher reads a pipe that only the engine holds: a line
/// dismisses it, and the end of the pipe, as after `kill -9`, makes it kill the group.
const WRAPPER: &str = r#"exec 3<&0 </dev/null 2>&1
(trap '' TERM; read -r _ <&3 || { rm -f "$RECOUP_OUTPUT"; kill -s KILL 0; }) >/dev/null 2>&1 &
exec sh -c "$1" 3<&-"#;

pub(super) async fn run(command: &Command, held: &Held, interrupted: impl Future<Output = Interruption>) -> Ended {
    let log = Mutex::default();
    let ended = async {
        let outputs = tempfile::NamedTempFile::new()
            .map_err(|error| Error::failed(format!("cannot create $RECOUP_OUTPUT: {error}")))?;
        let (child, (running, ended)) = (spawn(command, held, outputs.path())?, oneshot::channel());
        let supervised = async {
            let _running = running;
            supervise(child, &log, interrupted).await
        };
        let (status, ()) = tokio::join!(supervised, keep_saving(held, &log, outputs.path(), ended));
        let verdict = status.map_err(Error::failed)?.map_or_else(Verdict::from, |status| judge(status, &locked(&log)));
        // Outputs outlive a failure, which they may help to clean up after.
        match (read_outputs(outputs.path()), verdict) {
            (Err(error), Verdict::Success) => Err(error),
            (outputs, verdict) => Ok((verdict, outputs.unwrap_or_default())),
        }
    };
    let (verdict, outputs) = ended.await.unwrap_or_else(|error| (error.into(), Map::new()));
    Ended { verdict, outputs, log: locked(&log).take(held.attempt, true) }
}

/// Stores the log and the outputs as they grow, so that both outlive a crash.
async fn keep_saving(held: &Held, log: &Mutex<Log>, outputs: &Path, mut ended: oneshot::Receiver<()>) {
    let (id, mut saved) = (held.context.id(), Map::new());
    while tokio::time::timeout(SAVE_EVERY, &mut ended).await.is_err() {
        let piece = locked(log).take(held.attempt, false);
        let given = read_outputs(outputs).ok().filter(|given| *given != saved);
        if piece.is_none() && given.is_none() {
            continue;
        }
        let stored = transact!(held.lease.step(), |tx| {
            if let Some(piece) = &piece {
                tx.append_log(id, piece, LONGEST_LOG).await?;
            }
            if let Some(given) = &given {
                let mut all = tx.task(id).await?.map(|task| task.outputs).unwrap_or_default();
                all.extend(given.clone());
                tx.save_outputs(id, &all).await?;
            }
            Ok(())
        });
        match stored {
            Ok(()) => saved = given.unwrap_or(saved),
            Err(error) => tracing::warn!("cannot store the log of `{}`: {error}", id.task),
        }
    }
}

fn spawn(command: &Command, held: &Held, outputs: &Path) -> Result<Child> {
    let task = &held.context;
    let mut process = tokio::process::Command::new("sh");
    process.args(["-c", WRAPPER, "recoup", &command.script]).current_dir(task.base()).process_group(0);
    process.env("RECOUP_OUTPUT", outputs);
    for (name, path) in VARIABLES {
        let found =
            task.vars.get(path[0]).and_then(|root| path[1..].iter().try_fold(root, |value, key| value.get(key)));
        // An error may quote a NUL that a command printed, and no variable can hold one.
        process.envs(found.map(|value| (name, value.to_string().replace('\0', " "))));
    }
    for (name, template) in &command.env {
        let value = template.render(task.scope()).map_err(|error| error.context(format!("env `{name}`")))?;
        process.env(name, value.to_string());
    }
    process.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    process.spawn().map_err(|error| Error::failed(format!("cannot start the command: {error}")))
}

async fn supervise(
    mut child: Child,
    log: &Mutex<Log>,
    interrupted: impl Future<Output = Interruption>,
) -> io::Result<Result<ExitStatus, Interruption>> {
    let (Some(mut lifeline), Some(mut output)) = (child.stdin.take(), child.stdout.take()) else {
        return Err(io::Error::other("the command has no pipes"));
    };
    let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    let signal = |signal| group.map(|group| kill_process_group(group, signal));
    let mut logging = pin!(follow(&mut output, log));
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
    let last_line = log.last_line().map(|line| format!(": {line}")).unwrap_or_default();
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

async fn follow(output: &mut ChildStdout, log: &Mutex<Log>) {
    let mut buffer = vec![0; 16 * 1024];
    while let Ok(length @ 1..) = output.read(&mut buffer).await {
        locked(log).push(&buffer[..length]);
    }
}

fn locked(log: &Mutex<Log>) -> MutexGuard<'_, Log> {
    log.lock().unwrap_or_else(PoisonError::into_inner)
}
