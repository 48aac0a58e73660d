//! The socket, and the limits that keep slow or idle clients from holding it.

use std::{io, net::SocketAddr, pin::pin, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use recoup::{Error, Result};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
    time::timeout,
};

use crate::App;

/// Further connections wait their turn, so that clients cannot use up the engine's file descriptors.
const MOST_CONNECTIONS: usize = 256;
const MOST_HEAD_BYTES: usize = 64 << 10;
/// How long a connection may be idle, or take to send a request's head.
const HEAD_PATIENCE: Duration = Duration::from_secs(10);
/// How long a connection takes new requests, and then how long its last response may take.
const LIFETIME: Duration = Duration::from_secs(300);

/// A bound port.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
}

/// A web server at work. Dropping it cuts every connection.
pub struct Listening {
    app: App,
    stopping: watch::Sender<bool>,
    accepting: JoinSet<()>,
}

impl Listener {
    /// Takes the port. Port 0 takes any free one.
    ///
    /// # Errors
    /// If the port is in use, or the address is not this machine's.
    pub async fn bind(address: SocketAddr) -> Result<Self> {
        let explain = |error: io::Error| {
            let cause = match error.kind() {
                io::ErrorKind::AddrInUse => "the port is in use".to_owned(),
                _ => error.to_string(),
            };
            let remedy = "choose another address with --listen or `console.listen`";
            Error::failed(format!("cannot listen on {address}: {cause}; {remedy}"))
        };
        let socket = TcpListener::bind(address).await.map_err(explain)?;
        Ok(Self { address: socket.local_addr().map_err(explain)?, socket })
    }

    /// The address, with the port that it got.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Answers requests in the background.
    pub fn serve(self, app: App) -> Listening {
        let (stopping, mut accepting) = (watch::Sender::new(false), JoinSet::new());
        accepting.spawn(accept(self.socket, crate::router(app.clone()), stopping.subscribe()));
        Listening { app, stopping, accepting }
    }
}

impl Listening {
    /// Frees the port at once, and gives the requests under way `grace` to be answered.
    pub async fn stop(mut self, grace: Duration) {
        self.stopping.send_replace(true);
        let answered = async {
            self.accepting.join_next().await;
            self.app.current().requests.closed().await;
        };
        let _ = timeout(grace, answered).await;
    }
}

async fn accept(mut socket: TcpListener, router: Router, mut stopping: watch::Receiver<bool>) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            (stream, _) = axum::serve::Listener::accept(&mut socket), if connections.len() < MOST_CONNECTIONS => {
                connections.spawn(converse(stream, router.clone(), stopping.clone()));
            }
            Some(_) = connections.join_next() => {}
            _ = stopping.changed() => break,
        }
    }
    drop(socket);
    while connections.join_next().await.is_some() {}
}

async fn converse(stream: TcpStream, router: Router, mut stopping: watch::Receiver<bool>) {
    let _ = stream.set_nodelay(true);
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_PATIENCE).max_buf_size(MOST_HEAD_BYTES);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)));
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = timeout(LIFETIME, stopping.changed()) => connection.as_mut().graceful_shutdown(),
    }
    let _ = timeout(LIFETIME, connection).await;
}
