//! The destination against real sockets on 127.0.0.1.

mod auth;
mod events;
mod replies;
mod requests;
mod settings;
mod tls;

use std::{
    collections::HashMap,
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use super::{client::Client, rules::NOT_APPLIED, *};
use crate::{
    Value,
    handler::{Finding, Handler, Outcome, Outgoing, Reply},
};

const TIMEOUT: Duration = Duration::from_secs(60);
const ITEM: Outgoing<'static> =
    Outgoing { key: "run/Acme", idempotency_key: "id-1", body: r#"{"payee":"Acme","amount":1250}"# };

/// A request as it came over the wire.
#[derive(Debug, Clone)]
struct Seen {
    /// Such as `POST /pay`.
    line: String,
    headers: HashMap<String, String>,
    body: String,
}

/// Answers each request with the bytes that a function gives. It hangs up after a reply with no `content-length`.
#[derive(Clone)]
struct Server {
    url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    answer: Arc<dyn Fn(&Seen) -> String + Send + Sync>,
}

impl Server {
    async fn bind(answer: impl Fn(&Seen) -> String + Send + Sync + 'static) -> (Self, TcpListener) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        (Self { url, seen: Arc::default(), answer: Arc::new(answer) }, listener)
    }

    async fn start(answer: impl Fn(&Seen) -> String + Send + Sync + 'static) -> Self {
        let (server, listener) = Self::bind(answer).await;
        let serving = server.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serving.clone().serve(stream));
            }
        });
        server
    }

    async fn always(reply: String) -> Self {
        Self::start(move |_| reply.clone()).await
    }

    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Unpin) -> Option<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let mut lines = (&mut stream).lines();
            let line = lines.next_line().await.ok()??.replace(" HTTP/1.1", "");
            let mut headers = HashMap::new();
            while let Some((name, value)) = lines.next_line().await.ok()??.split_once(": ") {
                assert!(headers.insert(name.to_owned(), value.to_owned()).is_none(), "{name} is repeated");
            }
            let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
            stream.read_exact(&mut body).await.ok()?;
            let seen = Seen { line, headers, body: String::from_utf8(body).unwrap() };
            let reply = (self.answer)(&seen);
            self.seen.lock().unwrap().push(seen);
            stream.write_all(reply.as_bytes()).await.ok()?;
            if !reply.contains("content-length") {
                return stream.shutdown().await.ok();
            }
        }
    }

    fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    fn last(&self) -> Seen {
        self.seen().pop().unwrap()
    }

    fn http(&self, path: &str) -> Http {
        paying(&format!("{}{path}", self.url))
    }
}

fn reply(status: u16, headers: &[&str], body: &str) -> String {
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    format!("HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n{body}", body.len())
}

fn created() -> String {
    reply(201, &[], "{}")
}

fn paying(url: &str) -> Http {
    Http::new(url).delivered("response.status == 201").unwrap()
}

fn open(http: &Http) -> Client {
    http.open(Path::new("."), TIMEOUT).unwrap()
}

fn when(condition: &str) -> Option<Expression> {
    Some(Expression::parse(condition).unwrap())
}

fn template(json: &str) -> Option<Template> {
    Some(Template::from_value(&Value::from_json(json).unwrap()).unwrap())
}

#[track_caller]
fn assert_reply<T: PartialEq + fmt::Debug>(reply: &Reply<T>, verdict: T, words: &str) {
    assert!(reply.verdict == verdict && reply.note.contains(words), "expected {verdict:?} with {words:?}: {reply:?}");
}
