//! A connection that speaks PostgreSQL's protocol itself, since sqlx cannot ask for replication.

use std::time::Duration;

use futures_util::FutureExt;
use md5::{Digest, Md5};
use pgwire_replication::{
    PgWireError,
    auth::ScramClient,
    protocol::{
        BackendMessage, ErrorFields,
        framing::{MessageReader, write_copy_data, write_password_message, write_query, write_startup_message},
        messages::auth,
        parse_auth_request,
    },
};
use recoup_core::{Error, ErrorKind, Result};
use sqlx::{ConnectOptions, postgres::PgConnectOptions};
use sqlx_core::{bytes::Bytes, percent_encoding::percent_decode_str};
use tokio::io::BufReader;

use super::{
    pgoutput,
    socket::{self, Wire},
};
use crate::driver::translate;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PROTOCOL_VERSION: i32 = 3 << 16;
const READ_BUFFER: usize = 256 * 1024;

const SETTINGS: [(&str, &str); 9] = [
    // Values come as text, which must not depend on the server's defaults.
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO, MDY"),
    ("TimeZone", "UTC"),
    ("bytea_output", "hex"),
    ("standard_conforming_strings", "on"),
    // A policy that would hide rows is then an error.
    ("row_security", "off"),
    ("statement_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    // A frozen node gives the slot up about when it loses its lease.
    ("wal_sender_timeout", "15s"),
];

pub(super) struct Session {
    wire: BufReader<Wire>,
    reader: MessageReader,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Queries,
    Replication,
}

impl Session {
    pub(super) async fn open(options: &PgConnectOptions, purpose: Purpose) -> Result<Self> {
        let opened = tokio::time::timeout(CONNECT_TIMEOUT, Self::sign_in(options, purpose).boxed()).await;
        opened.map_err(|_| Error::new(ErrorKind::Transient, "no answer in 10 s"))?
    }

    async fn sign_in(options: &PgConnectOptions, purpose: Purpose) -> Result<Self> {
        // sqlx does not escape these two, and panics if that spoils the URL.
        let url = options.clone().username("user").host("host").to_url_lossy();
        let wire = socket::connect(options, &url).await.map_err(translate)?;
        let mut session = Self { wire: BufReader::with_capacity(READ_BUFFER, wire), reader: MessageReader::new() };
        let given = [
            ("user", Some(options.get_username())),
            ("database", options.get_database()),
            ("application_name", options.get_application_name()),
            ("options", options.get_options()),
            ("replication", (purpose == Purpose::Replication).then_some("database")),
        ];
        let parameters: Vec<_> =
            given.into_iter().filter_map(|(name, value)| Some((name, value?))).chain(SETTINGS).collect();
        write_startup_message(&mut session.wire, PROTOCOL_VERSION, &parameters).await.map_err(broken)?;
        let password = percent_decode_str(url.password().unwrap_or_default()).decode_utf8_lossy();
        session.authenticate(options.get_username(), &password).await?;
        while session.next_row().await?.is_some() {}
        Ok(session)
    }

    async fn authenticate(&mut self, user: &str, password: &str) -> Result<()> {
        loop {
            match self.challenge().await? {
                (auth::OK, _) => return Ok(()),
                (auth::CLEARTEXT_PASSWORD, _) => self.answer(format!("{password}\0").as_bytes()).await?,
                (auth::MD5_PASSWORD, salt) => {
                    let stored = hex::encode(Md5::digest(format!("{password}{user}")));
                    let salted = hex::encode(Md5::digest([stored.as_bytes(), &salt].concat()));
                    self.answer(format!("md5{salted}\0").as_bytes()).await?;
                }
                (auth::SASL, _) => self.scram(&stringprep::saslprep(password).unwrap_or(password.into())).await?,
                (method, _) => return Err(Error::failed(format!("authentication method {method} is not supported"))),
            }
        }
    }

    async fn scram(&mut self, password: &str) -> Result<()> {
        let client = ScramClient::new("");
        let first = client.client_first.as_bytes();
        self.answer(&[b"SCRAM-SHA-256\0", &(first.len() as u32).to_be_bytes()[..], first].concat()).await?;
        let (_, salt) = self.challenge().await?;
        let (proof, signed, salted) = client.client_final(password, &String::from_utf8_lossy(&salt)).map_err(broken)?;
        self.answer(proof.as_bytes()).await?;
        let (_, signature) = self.challenge().await?;
        ScramClient::verify_server_final(&String::from_utf8_lossy(&signature), &salted, &signed).map_err(broken)
    }

    async fn challenge(&mut self) -> Result<(i32, Vec<u8>)> {
        let message = self.receive(b"R").await?;
        parse_auth_request(&message.payload).map(|(method, data)| (method, data.to_vec())).map_err(broken)
    }

    async fn answer(&mut self, answer: &[u8]) -> Result<()> {
        write_password_message(&mut self.wire, answer).await.map_err(broken)
    }

    /// Runs statements or a replication command, and gives the last row, with null as empty text.
    pub(super) async fn query(&mut self, sql: &str) -> Result<Vec<String>> {
        self.send(sql).await?;
        let mut last = Vec::new();
        while let Some(row) = self.next_row().await? {
            last = row;
        }
        Ok(last.into_iter().map(|cell| String::from_utf8_lossy(&cell.unwrap_or_default()).into_owned()).collect())
    }

    pub(super) async fn send(&mut self, sql: &str) -> Result<()> {
        write_query(&mut self.wire, sql).await.map_err(broken)
    }

    /// The next row of what was sent. The server waits while they are not read.
    pub(super) async fn next_row(&mut self) -> Result<Option<Vec<Option<Bytes>>>> {
        let message = self.receive(b"DZ").await?;
        (message.tag == b'D').then(|| pgoutput::data_row(message.payload)).transpose()
    }

    pub(super) async fn send_copy_data(&mut self, data: &[u8]) -> Result<()> {
        write_copy_data(&mut self.wire, data).await.map_err(broken)
    }

    /// The next message with one of these tags. Nothing is lost if this is cancelled.
    pub(super) async fn receive(&mut self, tags: &[u8]) -> Result<BackendMessage> {
        loop {
            let message = self.reader.read(&mut self.wire).await.map_err(broken)?;
            if message.is_error() {
                return Err(refusal(ErrorFields::parse(&message.payload)));
            }
            if tags.contains(&message.tag) {
                return Ok(message);
            }
        }
    }
}

pub(super) fn broken(error: PgWireError) -> Error {
    Error::new(if error.is_io() { ErrorKind::Transient } else { ErrorKind::Failed }, error)
}

/// A missing right is a usage error.
fn refusal(error: ErrorFields) -> Error {
    let kind = match error.code.as_deref().unwrap_or_default() {
        "42501" => ErrorKind::Usage,
        // Too many connections, the slot is in use, or the server is stopping or starting.
        "53300" | "55006" | "57P01" | "57P02" | "57P03" => ErrorKind::Transient,
        _ => ErrorKind::Failed,
    };
    Error::new(kind, error.message.unwrap_or_default())
}
