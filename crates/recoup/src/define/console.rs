//! Where the console and the HTTP API listen, and who may use them.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use indexmap::IndexMap;
use url::Url;

use crate::{Error, Project, Result};

const USUAL_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7311);

/// The settings of the web server that `recoup-web` runs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Console {
    /// The address to listen on, or `None` for no listener.
    pub listen: Option<SocketAddr>,
    /// The names it answers to, besides IP addresses, `localhost` and the host of its public URL.
    pub hosts: Vec<String>,
    /// Who may sign in, by the name that the audit trail gives them.
    pub operators: IndexMap<String, Account>,
}

/// An operator's way in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Account {
    /// What they may do.
    pub rights: Rights,
    /// How their token is recognized.
    pub credential: Credential,
}

/// Where a token is to be found. Neither variant holds the token.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Credential {
    /// In this environment variable, which only a process that listens needs.
    Variable(String),
    /// With its owner alone. This is its digest.
    Sha256([u8; 32]),
}

recoup_core::named_enum! {
    /// What an operator may do.
    pub enum Rights as "right" {
        /// See everything, and change nothing.
        Read = "read",
        /// Give commands too.
        Operate = "operate",
    }
}

impl Default for Console {
    fn default() -> Self {
        Self { listen: Some(USUAL_ADDRESS), hosts: Vec::new(), operators: IndexMap::new() }
    }
}

impl Project {
    /// Where people find the console: at its public URL, or else on this machine. It does not end in a slash.
    pub fn console_link(&self) -> String {
        let mut address = self.console.listen.unwrap_or(USUAL_ADDRESS);
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        self.console_url.as_ref().map_or_else(|| format!("http://{address}"), |url| url.trim_end_matches('/').into())
    }
}

impl Console {
    /// Reads an address to listen on.
    ///
    /// # Errors
    /// Unless it is an IP address or `localhost`, and a port.
    pub fn parse_listen(text: &str) -> Result<SocketAddr> {
        let address = text.replacen("localhost:", "127.0.0.1:", 1).parse();
        address.map_err(|_| Error::usage("expected an IP address and a port, such as `127.0.0.1:7311` or `[::]:7311`"))
    }

    /// Reads the public URL, and gives it as a browser names its origin.
    ///
    /// # Errors
    /// Unless it is `http` or `https`, a host and perhaps a port.
    pub fn parse_url(text: &str) -> Result<String> {
        let origin = Url::parse(text).ok().and_then(|url| {
            let origin = url.origin().ascii_serialization();
            (matches!(url.scheme(), "http" | "https") && url.as_str() == format!("{origin}/")).then_some(origin)
        });
        origin.ok_or_else(|| Error::usage("expected a URL with no path, such as `https://recoup.example.com`"))
    }

    /// Reads a host name, and gives it as a browser sends it.
    ///
    /// # Errors
    /// If it has a scheme, a port or a wildcard.
    pub fn parse_host(text: &str) -> Result<String> {
        let host = url::Host::parse(text).ok().filter(|_| !text.contains('*')).map(|host| host.to_string());
        host.ok_or_else(|| Error::usage("expected a host name with no port or wildcard, such as `recoup.internal`"))
    }
}

impl Credential {
    /// Reads a SHA-256 digest.
    ///
    /// # Errors
    /// Unless it is 64 hexadecimal digits.
    pub fn parse_sha256(text: &str) -> Result<Self> {
        let digest = hex::FromHex::from_hex(text).map(Self::Sha256);
        digest.map_err(|_| Error::usage("expected the 64 hexadecimal digits that `recoup token` prints"))
    }
}
