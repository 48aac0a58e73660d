//! When a command that keeps going should stop.

use std::time::Duration;

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};

use crate::{
    exit::{Exit, Failure, Result},
    output::say,
};

/// Ends on SIGINT or SIGTERM, or once `wait` has passed. A second signal ends the process at once.
pub(crate) fn signal_or(wait: Option<Duration>) -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Failure::failed)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(Failure::failed)?;
    let (stop, signalled) = oneshot::channel();
    tokio::spawn(async move {
        let mut next = async || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} };
        next().await;
        say("Stopping once the work in flight is recorded. A second signal stops at once.");
        let _ = stop.send(());
        next().await;
        std::process::exit(Exit::NotFinished as i32);
    });
    Ok(async move {
        let _ = tokio::time::timeout(wait.unwrap_or(Duration::MAX), signalled).await;
    })
}
