//! Who may do what, and from where.

mod guard;
mod reply;
mod sessions;
mod sign_in;
mod token;

use std::net::IpAddr;

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, StatusCode, Uri, header, request::Parts, uri::Authority},
};
pub(crate) use guard::guard;
use recoup::{Credential, Error, Project, Result, Rights, operate::Order};
pub(crate) use sessions::Sessions;
pub(crate) use sign_in::{SIGN_IN, SIGN_OUT, is_own_page, routes};
use token::Digest;
pub use token::Token;

use crate::Problem;

/// The operators and host names that a configuration admits.
pub struct Access {
    operators: Vec<(Digest, Operator)>,
    hosts: Vec<String>,
    /// The public URL.
    url: Option<String>,
}

/// Whoever made a request.
#[derive(Debug, Clone, serde::Serialize, utoipa::ToSchema)]
pub struct Operator {
    /// Their name in the audit trail.
    pub name: String,
    /// False for someone who may only read.
    pub may_operate: bool,
}

impl Access {
    /// Reads the operators' tokens from the environment, and keeps only their digests.
    ///
    /// # Errors
    /// If a token is not set, is too short, or is also another operator's.
    pub fn new(project: &Project) -> Result<Self> {
        let mut operators: Vec<(Digest, Operator)> = Vec::new();
        for (name, account) in &project.console.operators {
            let place = |error: Error| error.under(name).under("operators").under("console");
            let digest = match &account.credential {
                Credential::Sha256(digest) => Digest::from(*digest),
                Credential::Variable(variable) => Token::from_variable(variable).map_err(place)?.digest(),
            };
            if let Some((_, other)) = operators.iter().find(|(known, _)| *known == digest) {
                let message =
                    format!("`{}` has the same token, so the audit trail could not tell them apart", other.name);
                return Err(place(Error::usage(message)));
            }
            operators.push((digest, Operator { name: name.clone(), may_operate: account.rights == Rights::Operate }));
        }
        let url = project.console_url.as_deref().map(recoup::Console::parse_url).transpose()?;
        let public = url.as_ref().and_then(|url| Some(url.parse::<Uri>().ok()?.host()?.to_owned()));
        let hosts = project.console.hosts.iter().cloned().chain(public).chain(["localhost".to_owned()]).collect();
        Ok(Self { operators, hosts, url })
    }

    /// Another site can point a name of its own at this server, but not an IP address or a name of ours.
    fn check_host(&self, headers: &HeaderMap) -> Result<(), Problem> {
        let authority = text(headers, header::HOST).and_then(|host| host.parse::<Authority>().ok());
        let host = authority.as_ref().map_or("", Authority::host);
        let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        if is_address || self.hosts.iter().any(|known| known.eq_ignore_ascii_case(host)) {
            return Ok(());
        }
        let message =
            format!("this server does not answer to `{host}`; set `console.url`, or add it to `console.hosts`");
        Err(Problem::new(StatusCode::MISDIRECTED_REQUEST, message))
    }

    /// Whether a browser vouches that one of our own pages made the request. No page can forge these headers.
    fn is_from_own_page(&self, headers: &HeaderMap) -> bool {
        // Browsers send this one only over HTTPS and to loopback.
        if let Some(site) = text(headers, "sec-fetch-site") {
            return site == "same-origin";
        }
        text(headers, header::ORIGIN).is_some_and(|origin| {
            let direct = !self.is_https() && origin.strip_prefix("http://").is_some_and(|it| it == host(headers));
            direct || self.url.as_deref() == Some(origin)
        })
    }

    fn is_https(&self) -> bool {
        self.url.as_ref().is_some_and(|url| url.starts_with("https:"))
    }
}

impl Operator {
    /// An order in their name, for one of the engine's commands.
    ///
    /// # Errors
    /// If they may only read, or `why` is blank.
    pub fn order(&self, why: &str) -> Result<Order, Problem> {
        self.check_may_operate()?;
        Order::new(&self.name, why).map_err(|_| Problem::bad_request("give a reason; it goes into the audit trail"))
    }

    pub(crate) fn check_may_operate(&self) -> Result<(), Problem> {
        match self.may_operate {
            true => Ok(()),
            false => Err(Problem::new(StatusCode::FORBIDDEN, format!("`{}` may read, but not operate", self.name))),
        }
    }
}

impl<S: Sync> FromRequestParts<S> for Operator {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        parts.extensions.get().cloned().ok_or_else(not_signed_in)
    }
}

fn not_signed_in() -> Problem {
    Problem::new(StatusCode::UNAUTHORIZED, "sign in, or send a token as `Authorization: Bearer TOKEN`")
}

fn wrong_token() -> Problem {
    Problem::new(StatusCode::UNAUTHORIZED, "this token is not known here")
}

fn host(headers: &HeaderMap) -> &str {
    text(headers, header::HOST).unwrap_or_default()
}

fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}
