//! Signing in and out, and the cookies that remember it.

use std::time::Duration;

use axum::{
    Form, Router,
    extract::{Query, State},
    http::{HeaderMap, HeaderName, header},
    response::{AppendHeaders, IntoResponse, Redirect, Response},
    routing::{get, post},
};
use cookie::{Cookie, SameSite};
use jiff::Timestamp;
use serde::Deserialize;

use super::{Access, Digest, Token, host, not_signed_in, sessions, wrong_token};
use crate::{App, Problem};

pub(crate) const SIGN_IN: &str = "/sign-in";
pub(crate) const SIGN_OUT: &str = "/sign-out";
const SESSION: &str = "session";
/// Where someone was going when they were asked to sign in.
const NEXT: &str = "next";
const NEXT_LIFETIME: Duration = Duration::from_secs(600);

/// The cookies of one request.
pub(super) struct Jar<'a> {
    pub access: &'a Access,
    pub headers: &'a HeaderMap,
}

/// On a refusal to sign in: where the next attempt should lead.
#[derive(Clone)]
pub(super) struct Bound(pub String);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Claim {
    token: String,
    next: Option<String>,
}

pub(crate) fn routes() -> Router<App> {
    Router::new().route(SIGN_IN, get(by_link).post(by_form)).route(SIGN_OUT, post(sign_out))
}

/// A lasting token in a URL would end up in histories and proxies' logs, so only a link's own is taken here.
async fn by_link(State(app): State<App>, headers: HeaderMap, Query(claim): Query<Claim>) -> Response {
    let token = Token::parse(&claim.token).map(|token| token.digest());
    sign_in(&app, &headers, token.and_then(|token| app.sessions.follow_link(token, Timestamp::now())), claim)
}

async fn by_form(State(app): State<App>, headers: HeaderMap, Form(claim): Form<Claim>) -> Response {
    let pasted_link = claim.token.split_once(&format!("{SIGN_IN}?token="));
    let token = Token::parse(pasted_link.map_or(&claim.token, |(_, token)| token));
    let token = token.map(|token| token.digest());
    sign_in(&app, &headers, token.and_then(|token| app.sessions.follow_link(token, Timestamp::now())).or(token), claim)
}

fn sign_in(app: &App, headers: &HeaderMap, token: Option<Digest>, claim: Claim) -> Response {
    let access = &app.current().access;
    let jar = Jar { access, headers };
    let next = claim.next.or_else(|| jar.get(NEXT)).filter(|next| is_own_page(next)).unwrap_or_else(|| "/".to_owned());
    let Some((token, operator)) = token.and_then(|token| Some((token, app.sessions.owner(access, token)?))) else {
        let problem = if claim.token.is_empty() { not_signed_in() } else { wrong_token() };
        return (axum::Extension(Bound(next)), problem).into_response();
    };
    tracing::info!("{} signed in", operator.name);
    let id = app.sessions.open(token, Timestamp::now());
    let cookies = [jar.set(SESSION, id.expose(), sessions::LIFETIME), jar.set(NEXT, "", Duration::ZERO)];
    (AppendHeaders(cookies), Redirect::to(&next)).into_response()
}

async fn sign_out(State(app): State<App>, headers: HeaderMap) -> Result<Response, Problem> {
    let jar = Jar { access: &app.current().access, headers: &headers };
    app.sessions.close(jar.session().ok_or_else(not_signed_in)?);
    Ok(([jar.set(SESSION, "", Duration::ZERO)], Redirect::to(SIGN_IN)).into_response())
}

/// Browsers read `//host` and `/\host` as another site, and skip tabs and line breaks as they do.
pub(crate) fn is_own_page(path: &str) -> bool {
    let is_plain = path.bytes().all(|byte| byte.is_ascii_graphic()) && !path.starts_with("/\\");
    is_plain && path.starts_with('/') && !path.starts_with("//") && !path.starts_with(SIGN_IN)
}

impl Jar<'_> {
    pub(super) fn session(&self) -> Option<Digest> {
        self.get(SESSION).map(|id| Digest::of(&id))
    }

    /// Lets a link that signs in, opened in another tab, lead to `path`.
    pub(super) fn remember(&self, path: &str) -> (HeaderName, String) {
        self.set(NEXT, path, NEXT_LIFETIME)
    }

    fn get(&self, what: &str) -> Option<String> {
        let (name, lines) = (self.name(what), self.headers.get_all(header::COOKIE));
        // Other programs on this host may have set cookies that are not ASCII.
        let lines = lines.iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        let mut cookies = lines.flat_map(Cookie::split_parse_encoded).flatten();
        cookies.find(|cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned())
    }

    /// `Lax`, since `Strict` would withhold it from a link in Slack or mail.
    fn set(&self, what: &str, value: &str, lifetime: Duration) -> (HeaderName, String) {
        let cookie = Cookie::build((self.name(what), value)).path("/").http_only(true).same_site(SameSite::Lax);
        let cookie = cookie.secure(self.access.is_https()).max_age(lifetime.try_into().unwrap_or_default());
        (header::SET_COOKIE, cookie.build().encoded().to_string())
    }

    /// Browsers share cookies among a host's ports, so the name depends on the address.
    fn name(&self, what: &str) -> String {
        let address = Digest::of(&format!("{} {}", host(self.headers), self.access.url.as_deref().unwrap_or_default()));
        let prefix = if self.access.is_https() { "__Host-" } else { "" };
        format!("{prefix}recoup-{what}-{}", hex::encode(&address.bytes()[..4]))
    }
}
