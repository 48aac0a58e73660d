//! `serve`, and the signals that steer it.

use std::time::Duration;

use recoup::{Engine, Server, counted};
use serde_json::json;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
    task::JoinSet,
};

use crate::{
    exit::{Exit, Failure, Result},
    output::{say, say_error},
    session::Session,
    stop,
};

pub(super) async fn serve(session: &mut Session, grace: Duration) -> Result {
    let mut hang_up = signal(SignalKind::hangup()).map_err(Failure::failed)?;
    let mut stop = std::pin::pin!(stop::signal_or(None)?);
    let mut server = session.connect(session.project()?).await?.serve().await?;
    say(&format!("Serving {}. SIGHUP reloads the configuration, and SIGTERM stops.", what(server.engine())));
    let (stopping, mut retiring) = (watch::Sender::new(false), JoinSet::new());
    loop {
        tokio::select! {
            () = &mut stop => break,
            Some(_) = retiring.join_next() => {}
            _ = hang_up.recv() => match successor(session, server.engine()).await {
                Ok(next) => {
                    let old = std::mem::replace(&mut server, next);
                    old.hand_over().await;
                    retiring.spawn(retire(old, grace, stopping.subscribe()));
                    say(&format!("Reloaded. Serving {}.", what(server.engine())));
                }
                Err(failure) => {
                    say_error(failure.rendered.as_ref().unwrap_or(&failure.error));
                    say("The configuration was not reloaded. The old one stays in force.");
                }
            },
        }
    }
    stopping.send_replace(true);
    let engine = server.engine().clone();
    tokio::join!(server.stop(grace), retiring.join_all());
    engine.close().await;
    session.out.either(&json!({ "stopped": true }), "Stopped. What is unfinished goes on at the next start.");
    Ok(Exit::Success)
}

/// A server for the configuration as it is now.
async fn successor(session: &Session, current: &Engine) -> Result<Server> {
    let project = session.project()?;
    if project.store.expose() != current.project().store.expose() {
        return Err(Failure::usage("`store` has changed, and that takes a restart"));
    }
    Ok(Engine::connect(project).await?.serve().await?)
}

async fn retire(mut server: Server, grace: Duration, mut stopping: watch::Receiver<bool>) {
    let engine = server.engine().clone();
    tokio::select! {
        () = server.handed_over() => {}
        _ = stopping.changed() => server.stop(grace).await,
    }
    engine.close().await;
}

fn what(engine: &Engine) -> String {
    let pipelines = &engine.project().pipelines;
    let scheduled = pipelines.values().filter(|pipeline| pipeline.schedule.is_some()).count();
    format!("{}, {scheduled} on a schedule, from {}", counted(pipelines.len() as u64, "pipeline"), engine.store_name())
}
