//! What every request works with.

use std::sync::Arc;

use recoup::Engine;
use tokio::sync::{Semaphore, watch};

use crate::{
    Access,
    access::{SIGN_IN, Sessions},
};

/// Further requests wait, so that they leave most of the store's connections to the engine.
const REQUESTS_AT_ONCE: usize = 8;

/// The state of the web server. Clones share it.
#[derive(Clone)]
pub struct App {
    current: watch::Sender<Arc<Current>>,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) turns: Arc<Semaphore>,
}

/// What a reload replaces.
pub(crate) struct Current {
    engine: Engine,
    pub access: Access,
    /// Each request that is being answered holds a receiver.
    pub requests: watch::Sender<()>,
}

/// The requests that began before a reload.
#[derive(Default)]
pub struct Requests(watch::Sender<()>);

impl App {
    /// Serves `engine` to those whom `access` admits.
    pub fn new(engine: Engine, access: Access) -> Self {
        Self {
            current: watch::Sender::new(Current::new(engine, access)),
            sessions: Arc::default(),
            turns: Arc::new(Semaphore::new(REQUESTS_AT_ONCE)),
        }
    }

    /// The engine of the configuration in force. Ask again for each request, since a reload replaces it.
    pub fn engine(&self) -> Engine {
        self.current().engine.clone()
    }

    /// Puts another configuration in force. An operator whose token is gone from it is signed out.
    pub fn reload(&self, engine: Engine, access: Access) -> Requests {
        Requests(self.current.send_replace(Current::new(engine, access)).requests.clone())
    }

    /// Makes a token that operates as `name` until this process ends, and gives the path that signs in with it.
    pub fn sign_in_path(&self, name: &str) -> String {
        format!("{SIGN_IN}?token={}", self.sessions.invite(name).expose())
    }

    /// As [`App::sign_in_path`], for output that may be kept: it signs in one browser, within `patience`.
    pub fn brief_sign_in_path(&self, name: &str, patience: std::time::Duration) -> String {
        let until = recoup::duration::after(jiff::Timestamp::now(), patience);
        format!("{SIGN_IN}?token={}", self.sessions.invite_once(name, until).expose())
    }

    pub(crate) fn current(&self) -> Arc<Current> {
        Arc::clone(&self.current.borrow())
    }
}

impl Current {
    fn new(engine: Engine, access: Access) -> Arc<Self> {
        Arc::new(Self { engine, access, requests: watch::Sender::default() })
    }
}

impl Requests {
    /// Waits until they are answered, after which the old engine may be closed.
    pub async fn answered(&self) {
        self.0.closed().await;
    }
}
