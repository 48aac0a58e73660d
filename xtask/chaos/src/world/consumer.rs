//! Receives events and pages over HTTP, and logs each that it takes.

use std::sync::{Arc, Mutex, MutexGuard};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use serde_json::Value;
use tokio::net::TcpListener;

use super::event_id;
use crate::{
    Result,
    history::{Arrival, Page},
    lock,
};

pub(crate) struct Consumer {
    pub url: String,
    log: Arc<Mutex<Log>>,
}

#[derive(Default)]
pub(crate) struct Log {
    pub trouble: Option<Trouble>,
    pub arrivals: Vec<Arrival>,
    pub pages: Vec<Page>,
    requests: usize,
    troubled: usize,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Trouble {
    Down,
    /// Of three requests, it fails one, and takes another but says that it failed.
    Flaky,
}

impl Consumer {
    /// It stops with the runtime.
    pub(super) async fn start() -> Result<Self> {
        let (listener, log) = (TcpListener::bind("127.0.0.1:0").await?, Arc::<Mutex<Log>>::default());
        let url = format!("http://{}", listener.local_addr()?);
        let routes = Router::new().route("/events", post(event)).route("/pages", post(page));
        tokio::spawn(axum::serve(listener, routes.with_state(Arc::clone(&log))).into_future());
        Ok(Self { url, log })
    }

    /// How many requests it has seen, and how many of them met trouble.
    pub(crate) fn traffic(&self) -> (usize, usize) {
        let log = self.log();
        (log.requests, log.troubled)
    }

    pub(crate) fn log(&self) -> MutexGuard<'_, Log> {
        lock(&self.log)
    }
}

impl Log {
    fn receive(&mut self, take: impl FnOnce(&mut Self)) -> StatusCode {
        self.requests += 1;
        let (is_taken, status) = match (self.trouble, self.requests % 3) {
            (Some(Trouble::Down), _) | (Some(Trouble::Flaky), 0) => (false, StatusCode::SERVICE_UNAVAILABLE),
            (Some(Trouble::Flaky), 1) => (true, StatusCode::INTERNAL_SERVER_ERROR),
            _ => (true, StatusCode::NO_CONTENT),
        };
        self.troubled += usize::from(!status.is_success());
        if is_taken {
            take(self);
        }
        status
    }
}

async fn event(State(log): State<Arc<Mutex<Log>>>, headers: HeaderMap, payload: String) -> StatusCode {
    let [topic, key, id] = ["recoup-topic", "recoup-key", "webhook-id"].map(|name| header(&headers, name));
    lock(&log).receive(|log| log.arrivals.push(Arrival { topic, key, payload, id: event_id(&id) }))
}

async fn page(State(log): State<Arc<Mutex<Log>>>, headers: HeaderMap, body: String) -> StatusCode {
    let alert: Value = serde_json::from_str(&body).unwrap_or_default();
    let [cause, action] = ["cause", "action"].map(|name| alert[name].as_str().unwrap_or_default().to_owned());
    let (id, incident) = (event_id(&header(&headers, "webhook-id")), alert["incident"].as_i64().unwrap_or_default());
    lock(&log).receive(|log| log.pages.push(Page { id, incident, cause, action }))
}

fn header(headers: &HeaderMap, name: &str) -> String {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().to_owned()
}
