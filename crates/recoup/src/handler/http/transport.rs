//! Connections to one host, and whether a request that failed can have been applied.

use std::{
    error::Error as StdError,
    io, iter,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::Duration,
};

use reqwest::{Certificate, Client, ClientBuilder, Identity, Request, Response};
use rustls::AlertDescription as Alert;
use url::Url;

use super::address::is_loopback;
use crate::{Error, Result, define::Under, duration};

/// A request that crosses the server's closing of an idle connection has an unknown outcome, so we close first.
/// Common servers wait 2 s or more.
const LONGEST_IDLE: Duration = Duration::from_millis(1500);

/// PEM files, relative to the project's folder.
#[derive(Debug, Clone, Default)]
pub struct Tls {
    /// The certificates to trust in place of the system's.
    pub ca: Option<PathBuf>,
    /// The client's certificate, followed by its chain.
    pub cert: Option<PathBuf>,
    /// The client's private key, unless `cert` holds it too.
    pub key: Option<PathBuf>,
}

/// Why there is no reply.
#[derive(Clone)]
pub(super) enum Failure {
    /// No request can be made of this item.
    Malformed(String),
    /// The provider has certainly not seen the request.
    NotSent(String),
    /// It may have.
    Lost(String),
}

/// What all of a destination's connections have in common.
#[derive(Clone)]
pub(super) struct Connector {
    ca: Option<Vec<Certificate>>,
    identity: Option<Identity>,
    connect_within: Duration,
}

pub(super) struct Transport {
    connector: Connector,
    is_secure: bool,
    is_loopback: bool,
    client: OnceLock<Result<Client, Failure>>,
}

impl Connector {
    pub(super) fn open(tls: &Tls, base: &Path, connect_within: Duration) -> Result<Self> {
        let read = |path: &PathBuf| {
            crate::handler::pem::read(&base.join(path))
                .map_err(|error| Error::usage(format!("cannot read {}: {error}", shown(path))))
        };
        let mut connector = Self { ca: None, identity: None, connect_within };
        if let Some(path) = &tls.ca {
            connector.trust(&read(path).under("ca")?).under("ca")?;
        }
        match (&tls.cert, &tls.key) {
            (Some(cert), key) => {
                let key = key.as_ref().map(read).transpose().under("key")?.unwrap_or_default();
                connector.identify(&[read(cert).under("cert")?, key].join(&b'\n')).under("cert")?;
            }
            (None, Some(_)) => return Err(Error::usage("needs `cert` beside it").under("key")),
            (None, None) => {}
        }
        Ok(connector)
    }

    pub(super) fn to(&self, url: &Url) -> Arc<Transport> {
        let (is_secure, is_loopback) = (url.scheme() == "https", is_loopback(url));
        Arc::new(Transport { connector: self.clone(), is_secure, is_loopback, client: OnceLock::new() })
    }

    fn trust(&mut self, pem: &[u8]) -> Result<()> {
        self.ca = Certificate::from_pem_bundle(pem).ok().filter(|certificates| !certificates.is_empty());
        match self.ca {
            Some(_) => self.check("a certificate cannot be used"),
            None => Err(Error::usage("holds no certificate in PEM form")),
        }
    }

    fn identify(&mut self, pem: &[u8]) -> Result<()> {
        self.identity = Identity::from_pem(pem).ok();
        match self.identity {
            Some(_) => self.check("the certificate and the key cannot be used together"),
            None => Err(Error::usage("needs a certificate and an unencrypted private key, both in PEM form")),
        }
    }

    fn check(&self, problem: &str) -> Result<()> {
        self.builder(false).build().map(drop).map_err(|error| Error::usage(cause(&error)).context(problem))
    }

    fn builder(&self, system_roots: bool) -> ClientBuilder {
        // With these, hyper moves a request to another connection only if it has not written a byte of it.
        let mut builder = Client::builder()
            .http1_only()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(self.connect_within)
            .pool_idle_timeout(LONGEST_IDLE)
            .user_agent(concat!("recoup/", env!("CARGO_PKG_VERSION")));
        if self.ca.is_some() || !system_roots {
            builder = builder.tls_certs_only(self.ca.clone().unwrap_or_default());
        }
        self.identity.clone().into_iter().fold(builder, ClientBuilder::identity)
    }
}

impl Transport {
    /// Made on first use and off the runtime, since reading the system's certificates is slow.
    pub(super) async fn client(self: &Arc<Self>) -> Result<Client, Failure> {
        if let Some(client) = self.client.get() {
            return client.clone();
        }
        let this = Arc::clone(self);
        let built = tokio::task::spawn_blocking(move || this.client.get_or_init(|| this.build()).clone());
        built.await.map_err(|error| Failure::NotSent(error.to_string()))?
    }

    /// Sends the request once, and gives the reply as soon as its headers have come.
    pub(super) async fn send(self: &Arc<Self>, request: Request) -> Result<Response, Failure> {
        self.client().await?.execute(request).await.map_err(|error| {
            let cause = cause(&error);
            if error.is_builder() {
                Failure::Malformed(cause)
            } else if error.is_connect() && error.is_timeout() {
                let limit = duration::format(self.connector.connect_within);
                Failure::NotSent(format!("cannot connect within {limit}"))
            } else if error.is_connect() {
                Failure::NotSent(format!("cannot connect: {cause}"))
            } else if causes(&error).any(refuses_our_certificate) {
                Failure::NotSent(format!("the server refused the client certificate: {cause}"))
            } else {
                Failure::Lost(format!("no reply: {cause}"))
            }
        })
    }

    fn build(&self) -> Result<Client, Failure> {
        let builder = self.connector.builder(self.is_secure);
        let builder = if self.is_loopback { builder.no_proxy() } else { builder };
        builder.build().map_err(|error| Failure::NotSent(format!("cannot set up TLS: {}", cause(&error))))
    }
}

impl Failure {
    pub(super) fn reason(&self) -> &str {
        let (Self::Malformed(reason) | Self::NotSent(reason) | Self::Lost(reason)) = self;
        reason
    }
}

/// What lies beneath the error. Its own message names the URL and little else.
pub(super) fn cause(error: &reqwest::Error) -> String {
    causes(error).last().map_or_else(|| "the request failed".to_owned(), ToString::to_string)
}

fn causes<'a>(error: &'a reqwest::Error) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    iter::successors(error.source(), |&error| match error.downcast_ref::<io::Error>() {
        // Its `source` skips the error that it wraps.
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

/// In TLS 1.3 the client writes its request before it hears that the handshake, and so all after it, was refused.
fn refuses_our_certificate(error: &(dyn StdError + 'static)) -> bool {
    matches!(
        error.downcast_ref(),
        Some(rustls::Error::AlertReceived(
            Alert::BadCertificate
                | Alert::CertificateExpired
                | Alert::CertificateRequired
                | Alert::CertificateRevoked
                | Alert::CertificateUnknown
                | Alert::UnknownCA
                | Alert::UnsupportedCertificate
        ))
    )
}

/// A key that was pasted in place of its file's name must not be quoted.
fn shown(path: &Path) -> String {
    let name = path.to_string_lossy();
    if name.contains("-----") { "it: give the name of a file, not its contents".to_owned() } else { name.into_owned() }
}
