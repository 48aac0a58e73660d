//! `serve`, and the signals that steer it.

use std::{io::IsTerminal, net::SocketAddr, time::Duration};

use recoup::{Engine, Server, counted};
use recoup_web::{Access, App, Listener, Requests, Token};
use serde_json::json;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
    task::JoinSet,
};

use crate::{
    args::schedules::Serve,
    exit::{Exit, Failure, Result},
    output::{say, say_error, say_warning},
    session::{Session, operator},
    stop,
};

const BRIEF_LINK: Duration = Duration::from_secs(600);

pub(super) async fn serve(session: &mut Session, Serve { grace, listen, print_link }: Serve) -> Result {
    let mut hang_up = signal(SignalKind::hangup()).map_err(Failure::failed)?;
    let mut stop = std::pin::pin!(stop::signal_or(None)?);
    let mut project = session.project()?;
    let configured = project.console.listen;
    // The port and the tokens come first, so that a server that cannot have them starts no work.
    let listener = match listen.or(configured) {
        Some(address) => Some(Listener::bind(address).await?),
        None => None,
    };
    // Pages link to the port that it got.
    project.console.listen = listener.as_ref().map(Listener::address);
    let access = listener.as_ref().map(|_| Access::new(&project)).transpose()?;
    let engine = session.connect(project).await?;
    let app = access.map(|access| App::new(engine.clone(), access));
    let mut server = engine.serve().await?;
    let mut listening = None;
    if let Some((listener, app)) = listener.zip(app.clone()) {
        announce(&app, listener.address(), print_link);
        listening = Some(listener.serve(app));
    }
    say(&format!("Serving {}. SIGHUP reloads the configuration, and SIGTERM stops.", what(server.engine())));
    let (stopping, mut retiring) = (watch::Sender::new(false), JoinSet::new());
    loop {
        tokio::select! {
            () = &mut stop => break,
            error = server.engine().until_outdated() => return Err(error.into()),
            Some(_) = retiring.join_next() => {}
            _ = hang_up.recv() => match successor(session, server.engine(), configured, app.as_ref()).await {
                Ok((next, answered)) => {
                    let old = std::mem::replace(&mut server, next);
                    old.hand_over().await;
                    retiring.spawn(retire(old, answered, grace, stopping.subscribe()));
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
    let answered = async {
        if let Some(listening) = listening {
            listening.stop(grace).await;
        }
    };
    tokio::join!(server.stop(grace), retiring.join_all(), answered);
    engine.close().await;
    session.out.either(&json!({ "stopped": true }), "Stopped. What is unfinished goes on at the next start.");
    Ok(Exit::Success)
}

pub(super) fn token(session: &mut Session) -> Result {
    let token = Token::random();
    let (token, digest) = (token.expose(), token.sha256());
    let text = format!(
        "Give this token to its owner. It is kept nowhere else:\n  {token}\n\
         Put its digest in the configuration, under `console.operators`:\n  \
         NAME: {{ rights: operate, token_sha256: {digest} }}"
    );
    session.out.either(&json!({ "token": token, "token_sha256": digest }), &text);
    Ok(Exit::Success)
}

/// Says where the console is. A link that signs in is a secret, so a lasting one goes to a log only on request.
fn announce(app: &App, address: SocketAddr, print_link: bool) {
    let engine = app.engine();
    let console = &engine.project().console;
    let url = engine.project().console_link();
    say(&format!("Listening on http://{address}"));
    if !address.ip().is_loopback() && !url.starts_with("https:") {
        say_warning("tokens cross the network in the clear; put a TLS proxy in front, and set `console.url`");
    }
    let name = operator().unwrap_or_else(|_| "local".to_owned());
    if print_link || (console.operators.is_empty() && std::io::stderr().is_terminal()) {
        say(&format!("Sign in to the console: {url}{}", app.sign_in_path(&name)));
    } else if console.operators.is_empty() && address.ip().is_loopback() && url == format!("http://{address}") {
        say(&format!("Sign in to the console: {url}{}", app.brief_sign_in_path(&name, BRIEF_LINK)));
        say("This output may be a log, so the link works once, for 10 minutes. --print-link gives one that lasts.");
    } else if console.operators.is_empty() {
        say("Nobody can sign in to the console. Name someone under `console.operators`, or add --print-link.");
    } else {
        say(&format!("The console is at {url}"));
    }
}

/// A server for the configuration as it is now, and the requests that still use the old one.
async fn successor(
    session: &Session,
    current: &Engine,
    listen: Option<SocketAddr>,
    app: Option<&App>,
) -> Result<(Server, Requests)> {
    let mut project = session.project()?;
    if project.store.expose() != current.project().store.expose() {
        return Err(Failure::usage("`store` has changed, and that takes a restart"));
    }
    if std::mem::replace(&mut project.console.listen, current.project().console.listen) != listen {
        return Err(Failure::usage("`console.listen` has changed, and that takes a restart"));
    }
    let access = app.map(|_| Access::new(&project)).transpose()?;
    let server = Engine::connect(project).await?.serve().await?;
    let requests = app.zip(access).map(|(app, access)| app.reload(server.engine().clone(), access));
    Ok((server, requests.unwrap_or_default()))
}

async fn retire(mut server: Server, requests: Requests, grace: Duration, mut stopping: watch::Receiver<bool>) {
    let engine = server.engine().clone();
    tokio::select! {
        _ = async { tokio::join!(server.handed_over(), requests.answered()) } => {}
        _ = stopping.changed() => server.stop(grace).await,
    }
    engine.close().await;
}

fn what(engine: &Engine) -> String {
    let pipelines = &engine.project().pipelines;
    let scheduled = pipelines.values().filter(|pipeline| pipeline.schedule.is_some()).count();
    format!("{}, {scheduled} on a schedule, from {}", counted(pipelines.len() as u64, "pipeline"), engine.store_name())
}
