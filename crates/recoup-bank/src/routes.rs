//! The bank's HTTP API, and what each fault looks like on the wire.

use std::time::{Duration, Instant};
use std::{future, io};

use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{AppendHeaders, Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use futures_util::{Stream, StreamExt, stream};
use serde::Deserialize;
use serde_json::json;
use tokio::time::sleep;

use crate::books::{Books, History, SharedBooks};
use crate::timer::Timer;
use crate::{Fault, RequestKind, Transfer};

static PADDING: [u8; 64 * 1024] = [b' '; _];
const PADDINGS_IN_HUGE: usize = 1024;
const TRICKLE: Duration = Duration::from_millis(10);

/// Marks a response that is never sent: the connection closes instead.
#[derive(Clone)]
pub(crate) struct HangUp;

#[derive(Clone)]
struct Teller {
    books: SharedBooks,
    timer: Timer,
}

#[derive(Deserialize)]
struct Order {
    payee: String,
    amount: i64,
}

pub(crate) fn router(books: SharedBooks, timer: Timer) -> Router {
    Router::new()
        .route("/transfers", post(transfer))
        .route("/transfers/{*key}", get(lookup))
        .route("/ledger", get(ledger))
        .with_state(Teller { books, timer })
}

async fn transfer(State(teller): State<Teller>, headers: HeaderMap, body: Bytes) -> Response {
    let arrived = Instant::now();
    let _in_progress = InProgress::begin(&teller.books);
    let header = |name| headers.get(name).and_then(|text| str::from_utf8(text.as_bytes()).ok()).unwrap_or_default();
    let key = header("idempotency-key");
    let (reply, delay) = match serde_json::from_slice(&body) {
        _ if key.is_empty() => teller.reject(key, "the Idempotency-Key header is missing"),
        Err(error) => {
            teller.reject(key, &format!("the body must have a text `payee` and an integer `amount`: {error}"))
        }
        Ok(Order { payee, amount }) => teller.serve(Transfer { key: key.to_owned(), payee, amount }, header("sender")),
    };
    teller.timer.wait(arrived, delay).await;
    reply
}

async fn lookup(State(teller): State<Teller>, Path(key): Path<String>) -> Response {
    let arrived = Instant::now();
    let (reply, latency) = {
        let mut books = teller.books.lock();
        (look_up(&mut books, &key), books.behaviour.latency)
    };
    teller.timer.wait(arrived, latency).await;
    reply
}

async fn ledger(State(teller): State<Teller>) -> Response {
    Json(&teller.books.lock().ledger).into_response()
}

fn look_up(books: &mut Books, key: &str) -> Response {
    match books.receive_lookup(key) {
        None => unavailable(),
        Some(&History { line: Some(line), .. }) => {
            let Transfer { key, payee, amount } = &books.ledger[line];
            Json(json!({ "id": id(line), "state": "paid", "key": key, "payee": payee, "amount": amount }))
                .into_response()
        }
        Some(History { accepted: true, .. }) => pending(StatusCode::OK),
        Some(_) => failure(StatusCode::NOT_FOUND, "NO_SUCH_TRANSFER"),
    }
}

impl Teller {
    /// Acts on a transfer request, and gives the reply and how long to hold it.
    fn serve(&self, transfer: Transfer, sender: &str) -> (Response, Duration) {
        let mut books = self.books.lock();
        let fault = books.receive_transfer(&transfer, sender);
        let delay = match fault {
            Some(Fault::HangAfterPaying | Fault::HangBeforePaying) => books.behaviour.hang,
            Some(Fault::PayLate) => books.behaviour.hang.max(books.behaviour.late),
            _ => books.behaviour.latency,
        };
        let line = match fault {
            None
            | Some(Fault::HangAfterPaying | Fault::ErrorAfterPaying | Fault::DropAfterPaying)
            | Some(Fault::Html | Fault::Huge | Fault::CutShort | Fault::Endless) => Some(books.pay(transfer)),
            Some(Fault::PayLate) => self.pay_after(books.behaviour.late, transfer),
            Some(Fault::Accept) => self.pay_after(books.behaviour.settle, transfer),
            Some(Fault::HangBeforePaying | Fault::ErrorBeforePaying | Fault::DropBeforePaying)
            | Some(Fault::Throttle | Fault::Refuse | Fault::Unavailable) => None,
        };
        (reply(fault, line, books.behaviour.retry_after), delay)
    }

    /// Pays in a task of its own, which outlives the connection. There is no line in the ledger yet.
    fn pay_after(&self, wait: Duration, transfer: Transfer) -> Option<usize> {
        let (teller, start) = (self.clone(), Instant::now());
        tokio::spawn(async move {
            teller.timer.wait(start, wait).await;
            teller.books.lock().pay(transfer);
        });
        None
    }

    fn reject(&self, key: &str, message: &str) -> (Response, Duration) {
        self.books.lock().record(RequestKind::Malformed, key, "", None);
        let body = Json(json!({ "code": "BAD_REQUEST", "message": message }));
        ((StatusCode::BAD_REQUEST, body).into_response(), Duration::ZERO)
    }
}

fn reply(fault: Option<Fault>, line: Option<usize>, retry_after: Option<u64>) -> Response {
    let paid = Bytes::from(json!({ "id": line.map(id), "state": "paid" }).to_string());
    match fault {
        None | Some(Fault::HangAfterPaying) => created(paid.into()),
        Some(Fault::HangBeforePaying | Fault::PayLate) => failure(StatusCode::GATEWAY_TIMEOUT, "TIMEOUT"),
        Some(Fault::ErrorAfterPaying | Fault::ErrorBeforePaying) => {
            failure(StatusCode::INTERNAL_SERVER_ERROR, "INTERNAL")
        }
        Some(Fault::DropAfterPaying | Fault::DropBeforePaying) => Extension(HangUp).into_response(),
        Some(Fault::Throttle) => {
            let header = AppendHeaders(retry_after.map(|seconds| (header::RETRY_AFTER, seconds)));
            (header, failure(StatusCode::TOO_MANY_REQUESTS, "SLOW_DOWN")).into_response()
        }
        Some(Fault::Refuse) => failure(StatusCode::UNPROCESSABLE_ENTITY, "ACCOUNT_CLOSED"),
        Some(Fault::Accept) => pending(StatusCode::ACCEPTED),
        Some(Fault::Unavailable) => unavailable(),
        Some(Fault::Html) => Html("<!doctype html><title>Bank</title><p>We will be back soon.").into_response(),
        Some(Fault::Huge) => streamed(paid, stream::repeat_with(|| padding(PADDING.len())).take(PADDINGS_IN_HUGE)),
        Some(Fault::Endless) => streamed(paid, stream::repeat(()).then(|()| sleep(TRICKLE)).map(|()| padding(1))),
        Some(Fault::CutShort) => {
            // The pause lets the first half leave before the error closes the connection.
            let error = stream::once(sleep(TRICKLE)).map(|()| Err(io::ErrorKind::ConnectionAborted.into()));
            ([(header::CONTENT_LENGTH, paid.len())], streamed(paid.slice(..paid.len() / 2), error)).into_response()
        }
    }
}

fn id(line: usize) -> String {
    format!("T{}", line + 1)
}

fn padding(length: usize) -> io::Result<Bytes> {
    Ok(Bytes::from_static(&PADDING[..length]))
}

fn streamed(start: Bytes, rest: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Response {
    created(Body::from_stream(stream::once(future::ready(Ok(start))).chain(rest)))
}

fn created(body: Body) -> Response {
    (StatusCode::CREATED, [(header::CONTENT_TYPE, "application/json")], body).into_response()
}

fn pending(status: StatusCode) -> Response {
    (status, Json(json!({ "state": "pending" }))).into_response()
}

fn unavailable() -> Response {
    failure(StatusCode::SERVICE_UNAVAILABLE, "UNAVAILABLE")
}

fn failure(status: StatusCode, code: &str) -> Response {
    (status, Json(json!({ "code": code }))).into_response()
}

/// Counts a transfer request until its reply begins or its client goes.
struct InProgress<'a>(&'a SharedBooks);

impl<'a> InProgress<'a> {
    fn begin(shared: &'a SharedBooks) -> Self {
        let mut books = shared.lock();
        books.in_progress += 1;
        books.peak_concurrency = books.peak_concurrency.max(books.in_progress);
        Self(shared)
    }
}

impl Drop for InProgress<'_> {
    fn drop(&mut self) {
        self.0.lock().in_progress -= 1;
    }
}
