//! A server with two operators, and an HTTP client that sends exactly what a test says.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::OnceLock,
    time::Duration,
};

use serde_json::{Value, json};

use super::schema;
use crate::support::{Running, World, until, word_after};

pub(super) const ALICE: &str = "alice-operates-0123456789abcdefghij";
pub(super) const BOB: &str = "bob-only-reads-0123456789abcdefghij";
const CONSOLE: &str = "
console:
  listen: 127.0.0.1:0
  operators:
    alice: { rights: operate, token: '${ALICE_TOKEN}' }
    bob: { rights: read, token: '${BOB_TOKEN}' }
";

pub(super) struct Web {
    pub process: Running,
    /// Host and port.
    pub address: String,
}

#[derive(Debug)]
pub(super) struct Reply {
    pub status: u16,
    head: String,
    pub body: String,
}

impl World {
    /// Adds alice, who operates, and bob, who reads, to the configuration.
    pub(super) fn add_operators(&self) {
        self.write("recoup.yaml", self.read("recoup.yaml") + CONSOLE);
    }

    /// Adds the operators, and starts `serve`.
    pub(super) fn web(&self) -> Web {
        self.add_operators();
        self.web_with("serve")
    }

    pub(super) fn web_with(&self, arguments: &str) -> Web {
        let mut process = Running::start(self.command(arguments).env("ALICE_TOKEN", ALICE).env("BOB_TOKEN", BOB));
        process.until_it_says("Serving");
        Web { address: word_after(&process.text(1), "Listening on http://"), process }
    }
}

pub(super) fn bearer(token: &str) -> String {
    format!("Authorization: Bearer {token}")
}

impl Web {
    pub(super) fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        stream
    }

    /// Sends a request such as `GET /`, adding `Host` and `Content-Length` unless `headers` has them.
    pub(super) fn send(&self, request: &str, headers: &[&str], body: &str) -> Reply {
        let usual = [("Host", self.address.clone()), ("Content-Length", body.len().to_string())];
        let usual = usual.iter().filter(|(name, _)| !headers.iter().any(|header| header.starts_with(name)));
        let lines = usual.map(|(name, value)| format!("{name}: {value}")).chain(headers.iter().map(|it| (*it).into()));
        let (head, mut stream) = (lines.map(|line| line + "\r\n").collect::<String>(), self.connect());
        stream.write_all(format!("{request} HTTP/1.1\r\nConnection: close\r\n{head}\r\n{body}").as_bytes()).unwrap();
        Reply::read(stream)
    }

    /// Reads from the API as bob.
    pub(super) fn get(&self, path: &str) -> Reply {
        self.call("get", path, &[&bearer(BOB)], "")
    }

    /// Gives a command as alice.
    pub(super) fn post(&self, path: &str, body: impl ToString) -> Reply {
        self.call("post", path, &[&bearer(ALICE), "Content-Type: application/json"], &body.to_string())
    }

    /// The OpenAPI document.
    pub(super) fn document(&self) -> &'static Value {
        static DOCUMENT: OnceLock<Value> = OnceLock::new();
        DOCUMENT.get_or_init(|| self.send("GET /api/v1/openapi.json", &[&bearer(ALICE)], "").json(200))
    }

    fn call(&self, method: &str, path: &str, headers: &[&str], body: &str) -> Reply {
        let path = format!("/api/v1{path}");
        let reply = self.send(&format!("{} {path}", method.to_uppercase()), headers, body);
        if reply.status < 400 {
            schema::check(self.document(), method, &path, reply.status, &reply.json(reply.status));
        }
        reply
    }

    /// Gives a command that needs only a reason.
    pub(super) fn order(&self, path: &str) -> Reply {
        self.post(path, json!({ "why": "a test" }))
    }

    /// Every entry of a list, fetched one to a page.
    pub(super) fn one_by_one(&self, path: &str) -> Value {
        let mut next = Some(format!("{path}{}limit=1", if path.contains('?') { '&' } else { '?' }));
        let mut entries = Vec::new();
        while let Some(path) = next {
            let reply = self.get(&path);
            entries.extend(reply.json(200).as_array().unwrap().iter().cloned());
            next = reply.header("link").map(|link| word_after(link, "</api/v1").trim_end_matches(">;").to_owned());
        }
        entries.into()
    }

    /// Starts a run of the last day of March, and gives its path.
    #[track_caller]
    pub(super) fn start(&self, pipeline: &str) -> String {
        let reply = self.post("/runs", json!({ "pipeline": pipeline, "date": "2026-03-31" }));
        format!("/runs/{}", reply.json(201)["run"].as_str().unwrap())
    }

    /// Waits until the JSON at `path` has `value` at `pointer`.
    #[track_caller]
    pub(super) fn until(&self, path: &str, pointer: &str, value: impl Into<Value>) {
        let value = value.into();
        until(&format!("{path} has {value} at {pointer}"), || {
            std::thread::sleep(Duration::from_millis(50));
            self.get(path).json(200).pointer(pointer) == Some(&value)
        });
    }
}

impl Reply {
    pub(super) fn read(mut stream: TcpStream) -> Self {
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap_or_else(|| panic!("no response: {text:?}"));
        Self { status: head[9..12].parse().unwrap(), head: head.to_owned(), body: body.to_owned() }
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    /// The header with which a browser would send the first cookie back.
    pub(super) fn cookie(&self) -> String {
        format!("Cookie: {}", self.header("set-cookie").unwrap().split(';').next().unwrap())
    }

    #[track_caller]
    pub(super) fn has(&self, status: u16) -> &Self {
        assert_eq!(self.status, status, "{self:?}");
        self
    }

    #[track_caller]
    pub(super) fn json(&self, status: u16) -> Value {
        assert_eq!(self.has(status).header("content-type"), Some("application/json"), "{self:?}");
        serde_json::from_str(&self.body).unwrap()
    }

    /// Checks that it is an error in JSON which has `words`.
    #[track_caller]
    pub(super) fn refuses(&self, status: u16, words: &str) {
        assert!(self.json(status)["error"].as_str().unwrap().contains(words), "no {words:?} in {self:?}");
    }
}
