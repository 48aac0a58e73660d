//! Stand-ins for those who get alerts: an HTTP server, and a mail server that speaks SMTP and TLS.

use std::{
    collections::VecDeque,
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
    time::Instant,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{ServerConfig, ServerConnection, StreamOwned, crypto::aws_lc_rs::default_provider};
use serde_json::Value;

/// Answers each POST as scripted, and then with 200.
#[derive(Clone)]
pub(crate) struct Hook {
    pub url: String,
    script: Arc<Mutex<VecDeque<(u16, String)>>>,
    seen: Arc<Mutex<Vec<(Instant, u16, Value)>>>,
}

/// Takes mail for anybody but `gone@…`.
#[derive(Clone)]
pub(crate) struct MailServer {
    pub port: u16,
    /// Its certificate.
    pub pem: String,
    tls: Option<Arc<ServerConfig>>,
    mails: Arc<Mutex<Vec<Mail>>>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Mail {
    pub is_encrypted: bool,
    pub login: String,
    pub recipients: Vec<String>,
    /// Unfolded.
    pub headers: Vec<String>,
    /// Decoded.
    pub body: String,
}

fn serve(each: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> u16 {
    let (listener, each) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(each));
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for (stream, each) in listener.incoming().flatten().map(|stream| (stream, Arc::clone(&each))) {
            thread::spawn(move || each(stream));
        }
    });
    port
}

fn line(from: &mut impl BufRead) -> io::Result<String> {
    from.lines().next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()))
}

fn lines_until(from: &mut impl BufRead, end: &str) -> io::Result<Vec<String>> {
    std::iter::repeat_with(|| line(from)).take_while(|line| !line.as_ref().is_ok_and(|line| line == end)).collect()
}

impl Hook {
    pub(crate) fn start() -> Self {
        let hook = Self { url: String::new(), script: Arc::default(), seen: Arc::default() };
        let served = hook.clone();
        let port = serve(move |stream| served.answer(BufReader::new(stream)));
        Self { url: format!("http://127.0.0.1:{port}"), ..hook }
    }

    /// Has the next `count` requests answered so. A 429 asks for two seconds' rest.
    pub(crate) fn fail(&self, count: usize, status: u16, text: &str) {
        *self.script.lock().unwrap() = vec![(status, text.to_owned()); count].into();
    }

    /// When each request came.
    pub(crate) fn times(&self) -> Vec<Instant> {
        self.seen.lock().unwrap().iter().map(|(at, ..)| *at).collect()
    }

    /// The bodies that it took.
    pub(crate) fn taken(&self) -> Vec<Value> {
        self.seen
            .lock()
            .unwrap()
            .iter()
            .filter(|(_, status, _)| *status == 200)
            .map(|(.., body)| body.clone())
            .collect()
    }

    fn answer(&self, mut stream: BufReader<TcpStream>) -> io::Result<()> {
        let head = lines_until(&mut stream, "")?;
        assert!(head.contains(&"content-type: application/json".to_owned()), "{head:?}");
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap();
        let mut body = vec![0; length];
        stream.read_exact(&mut body)?;
        let (status, text) = self.script.lock().unwrap().pop_front().unwrap_or((200, "ok".to_owned()));
        self.seen.lock().unwrap().push((Instant::now(), status, serde_json::from_slice(&body)?));
        let rest = if status == 429 { "retry-after: 2\r\n" } else { "" };
        let head = format!("HTTP/1.1 {status} X\r\n{rest}connection: close\r\ncontent-length: {}", text.len());
        write!(stream.get_mut(), "{head}\r\n\r\n{text}")
    }
}

impl MailServer {
    /// `tls` is `starttls`, `implicit` or `none`.
    pub(crate) fn start(tls: &'static str) -> Self {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let config =
            ServerConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions();
        let config = config.unwrap().with_no_client_auth();
        let config = config.with_single_cert(vec![made.cert.der().clone()], made.signing_key.into()).unwrap();
        let server =
            Self { port: 0, pem: made.cert.pem(), tls: (tls != "none").then(|| config.into()), mails: Arc::default() };
        let served = server.clone();
        let port = serve(move |mut stream| {
            if tls != "implicit" {
                stream.write_all(b"220 ready\r\n")?;
                served.converse(&mut stream, false)?;
            }
            let Some(config) = served.tls.clone() else { return Ok(()) };
            let mut stream = StreamOwned::new(ServerConnection::new(config).unwrap(), stream);
            if tls == "implicit" {
                stream.write_all(b"220 ready\r\n")?;
            }
            served.converse(&mut stream, true)
        });
        Self { port, ..server }
    }

    pub(crate) fn mails(&self) -> Vec<Mail> {
        self.mails.lock().unwrap().clone()
    }

    /// Returns at `QUIT`, or when TLS is to begin.
    fn converse(&self, stream: &mut (impl Read + Write), is_encrypted: bool) -> io::Result<()> {
        let (mut stream, mut mail) = (BufReader::new(stream), Mail { is_encrypted, ..Mail::default() });
        loop {
            let command = line(&mut stream)?;
            let answer = match command.split_once(' ').unwrap_or((&command, "")) {
                ("EHLO", _) if self.tls.is_some() && !is_encrypted => "250-hello\r\n250 STARTTLS",
                ("EHLO", _) => "250-hello\r\n250 AUTH PLAIN",
                ("STARTTLS", _) => return stream.get_mut().write_all(b"220 go on\r\n"),
                ("QUIT", _) => return stream.get_mut().write_all(b"221 bye\r\n"),
                ("AUTH", login) => {
                    let login = BASE64_STANDARD.decode(login.trim_start_matches("PLAIN ")).unwrap();
                    mail.login = String::from_utf8(login).unwrap().replace('\0', " ").trim().to_owned();
                    "235 welcome"
                }
                ("RCPT", to) if to.contains("gone@") => "550 no such user",
                ("RCPT", to) => {
                    mail.recipients.push(to.trim_start_matches("TO:").to_owned());
                    "250 ok"
                }
                ("DATA", _) => {
                    stream.get_mut().write_all(b"354 go on\r\n")?;
                    let headers = lines_until(&mut stream, "")?.join("\n").replace("\n ", " ");
                    mail.headers = headers.lines().map(str::to_owned).collect();
                    mail.body = decoded(&headers, &lines_until(&mut stream, ".")?);
                    self.mails.lock().unwrap().push(mail.clone());
                    "250 queued"
                }
                _ => "250 ok",
            };
            write!(stream.get_mut(), "{answer}\r\n")?;
        }
    }
}

fn decoded(headers: &str, lines: &[String]) -> String {
    let text = lines.iter().map(|line| line.strip_prefix('.').unwrap_or(line)).collect::<Vec<_>>().join("\r\n");
    let bytes = match headers.lines().find_map(|line| line.strip_prefix("Content-Transfer-Encoding: ")) {
        Some("base64") => BASE64_STANDARD.decode(text.replace("\r\n", "")).unwrap(),
        Some("quoted-printable") => quoted_printable::decode(text, quoted_printable::ParseMode::Robust).unwrap(),
        _ => text.into_bytes(),
    };
    String::from_utf8(bytes).unwrap().replace("\r\n", "\n")
}
