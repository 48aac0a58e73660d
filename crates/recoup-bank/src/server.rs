//! Starting, steering and stopping a bank.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::thread::{self, JoinHandle};

use axum::Router;
use axum::serve::Listener;
use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::oneshot;

use crate::books::SharedBooks;
use crate::routes::{HangUp, router};
use crate::timer::Timer;
use crate::{Behaviour, Request, Transfer};

/// Room for all of a client's connections at once: one that overflows the queue is retried a whole second later.
const BACKLOG: u32 = 4096;

/// A running bank. It has its own thread and runtime, so any code may use it, and it stops when dropped.
#[derive(Debug)]
pub struct Bank {
    address: SocketAddr,
    books: SharedBooks,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Bank {
    /// Starts a bank on a free port of 127.0.0.1.
    ///
    /// # Errors
    ///
    /// If the system refuses a socket or a thread.
    pub fn start(behaviour: Behaviour) -> io::Result<Self> {
        Self::start_on(0, behaviour)
    }

    /// Starts a bank on this port of 127.0.0.1.
    ///
    /// # Errors
    ///
    /// As [`start`](Self::start), or if the port is taken.
    pub fn start_on(port: u16, behaviour: Behaviour) -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
        let address = socket.local_addr()?;
        let books = SharedBooks::default();
        books.lock().behaviour = behaviour;
        let routes = router(books.clone(), Timer::start()?);

        // The runtime is made and dropped on its own thread, since a caller may be inside another.
        let (stop, stopped) = oneshot::channel();
        let (report, started) = std::sync::mpsc::channel();
        let thread = thread::Builder::new().name("bank".to_owned()).spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let ran = runtime.and_then(|runtime| {
                runtime.block_on(async {
                    tokio::spawn(serve(socket.listen(BACKLOG)?, routes));
                    let _ = report.send(Ok(()));
                    let _ = stopped.await;
                    Ok(())
                })
            });
            let _ = report.send(ran);
        })?;
        started.recv().map_err(io::Error::other)??;
        Ok(Self { address, books, running: Some((stop, thread)) })
    }

    /// Its address, such as `http://127.0.0.1:40123`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// Everything that it has paid, oldest first.
    pub fn ledger(&self) -> Vec<Transfer> {
        self.books.lock().ledger.clone()
    }

    /// What it would have paid again, but for [`Behaviour::deduplicate`].
    pub fn deduplicated(&self) -> Vec<Transfer> {
        self.books.lock().deduplicated.clone()
    }

    /// How many requests it has seen, and how many of them met a fault.
    pub fn traffic(&self) -> (usize, usize) {
        let books = self.books.lock();
        (books.requests.len(), books.faults_met)
    }

    /// Every transfer request and lookup that it has seen, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.books.lock().requests.clone()
    }

    /// The most transfer requests that clients have waited on at once. Lookups do not count.
    pub fn peak_concurrency(&self) -> usize {
        self.books.lock().peak_concurrency
    }

    /// Changes how it treats the requests that arrive from now on. Each key's count of requests goes on.
    pub fn set_behaviour(&self, behaviour: Behaviour) {
        self.books.lock().behaviour = behaviour;
    }

    /// Begins or ends an outage, in which transfer requests and lookups get 503 and have no effect.
    pub fn set_down(&self, down: bool) {
        self.books.lock().down = down;
    }
}

impl Drop for Bank {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// `axum::serve` must answer every request, and this must be able to close a connection instead.
async fn serve(mut listener: TcpListener, routes: Router) {
    loop {
        let (connection, _) = Listener::accept(&mut listener).await;
        let _ = connection.set_nodelay(true);
        let routes = TowerToHyperService::new(routes.clone());
        let service = service_fn(move |request| {
            routes.call(request).map(|Ok(reply)| match reply.extensions().get::<HangUp>() {
                Some(HangUp) => Err("hung up on purpose"),
                None => Ok(reply),
            })
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(connection), service));
    }
}
