//! TLS and SASL in front of a mock broker, which speaks neither.

use std::{
    io::{self, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use rustls::{ServerConfig, ServerConnection, StreamOwned, crypto::aws_lc_rs::default_provider};

pub(crate) const USER: &str = "recoup";
pub(crate) const PASSWORD: &str = "HUSH-right";

const SASL_HANDSHAKE: i16 = 17;
const API_VERSIONS: i16 = 18;
const SASL_AUTHENTICATE: i16 = 36;
/// Each request's number and newest version. librdkafka wants to see Fetch (1) before it writes headers.
const OFFERED: [(i16, i16); 7] =
    [(0, 7), (1, 11), (3, 2), (22, 1), (SASL_HANDSHAKE, 1), (API_VERSIONS, 3), (SASL_AUTHENTICATE, 0)];
const AUTHENTICATION_FAILED: i16 = 58;
const SALT: &[u8] = b"salt";
const ROUNDS: u32 = 4096;

/// Listens until the process ends. Gives its address, and a certificate for `host` to trust.
pub(crate) fn start(broker: SocketAddr, host: &str) -> (SocketAddr, String) {
    let made = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
    let (pem, chain) = (made.cert.pem(), vec![made.cert.into()]);
    let config = ServerConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions();
    let config =
        Arc::new(config.unwrap().with_no_client_auth().with_single_cert(chain, made.signing_key.into()).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let front = listener.local_addr().unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let client = StreamOwned::new(ServerConnection::new(Arc::clone(&config)).unwrap(), client);
            thread::spawn(move || serve(client, front, broker));
        }
    });
    (front, pem)
}

/// Answers the requests that log in. Passes the others on, but only after that.
fn serve(mut client: impl Read + Write, front: SocketAddr, broker: SocketAddr) -> io::Result<()> {
    let (mut upstream, mut login) = (TcpStream::connect(broker)?, Login::default());
    loop {
        let request = read_frame(&mut client)?;
        let short = |at: usize| i16::from_be_bytes([request[at], request[at + 1]]);
        let (correlation, body) = (&request[4..8], &request[10 + short(8) as usize..]);
        let text = |from: usize| String::from_utf8_lossy(&body[from..]);
        let reply = match short(0) {
            API_VERSIONS => {
                let offered = OFFERED
                    .map(|(key, newest)| [&key.to_be_bytes()[..], &[0, 0], &newest.to_be_bytes(), &[0]].concat());
                [correlation, &[0, 0, OFFERED.len() as u8 + 1], &offered.concat(), &[0; 5]].concat()
            }
            SASL_HANDSHAKE => {
                login.mechanism = text(2).into_owned();
                [correlation, &[0; 6]].concat()
            }
            SASL_AUTHENTICATE => match login.answer(&text(4)) {
                Some(answer) => [correlation, &[0; 4], &framed(answer.as_bytes())].concat(),
                None => [correlation, &AUTHENTICATION_FAILED.to_be_bytes(), b"\0\x0ewrong password", &[0; 4]].concat(),
            },
            _ if login.is_done => {
                upstream.write_all(&framed(&request))?;
                let mut reply = read_frame(&mut upstream)?;
                // The client must not learn the broker's own port.
                let [own, ours] = [broker, front].map(|it| [&b"127.0.0.1\0\0"[..], &it.port().to_be_bytes()].concat());
                if let Some(at) = reply.windows(own.len()).position(|bytes| bytes == own) {
                    reply[at..at + own.len()].copy_from_slice(&ours);
                }
                reply
            }
            _ => return Ok(()),
        };
        client.write_all(&framed(&reply))?;
    }
}

fn read_frame(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut frame).map(|()| frame)
}

fn framed(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// The server's side of PLAIN (RFC 4616) and SCRAM (RFC 5802).
#[derive(Default)]
struct Login {
    mechanism: String,
    /// SCRAM's messages so far, which both sides sign.
    said: Option<String>,
    is_done: bool,
}

impl Login {
    fn answer(&mut self, message: &str) -> Option<String> {
        let (derivation, signing) = match &*self.mechanism {
            "SCRAM-SHA-256" => (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256),
            "SCRAM-SHA-512" => (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512),
            _ => {
                self.is_done = message == format!("\0{USER}\0{PASSWORD}");
                return self.is_done.then(String::new);
            }
        };
        let Some(said) = self.said.take() else {
            let nonce = message.strip_prefix(&format!("n,,n={USER},r="))?;
            let challenge = format!("r={nonce}server,s={},i={ROUNDS}", BASE64.encode(SALT));
            self.said = Some(format!("{},{challenge}", &message[3..]));
            return Some(challenge);
        };
        let (last, proof) = message.split_once(",p=")?;
        let (said, hash) = (format!("{said},{last}"), signing.digest_algorithm());
        let sign =
            |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(signing, key), text.as_bytes()).as_ref().to_vec();
        let mut salted = vec![0; hash.output_len()];
        pbkdf2::derive(derivation, ROUNDS.try_into().ok()?, SALT, PASSWORD.as_bytes(), &mut salted);
        let client_key = sign(&salted, "Client Key");
        let signature = sign(digest::digest(hash, &client_key).as_ref(), &said);
        let expected: Vec<_> = client_key.iter().zip(signature).map(|(key, signed)| key ^ signed).collect();
        self.is_done = BASE64.encode(expected) == proof;
        self.is_done.then(|| format!("v={}", BASE64.encode(sign(&sign(&salted, "Server Key"), &said))))
    }
}
