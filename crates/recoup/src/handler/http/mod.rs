//! A destination that is an HTTP API: its settings are here, and `client` acts on them.

mod address;
mod auth;
mod client;
mod redact;
mod request;
mod response;
mod rules;
mod signing;
#[cfg(test)]
mod tests;
mod transport;
mod vars;
mod webhook;

use std::fmt;

pub(crate) use address::is_loopback;
pub use auth::{Auth, ClientAuth, OAuth2};
pub(crate) use client::task::Caller;
pub use client::task::Request;
use indexmap::IndexMap;
use recoup_core::named_enum;
pub use signing::{HmacAlgorithm, SignatureEncoding, Signing};
pub use transport::Tls;

use crate::{Expression, LookupRules, Result, Secret, Template};

/// An HTTP API. By default an item is a POST of its JSON body, with an `Idempotency-Key` header.
///
/// Its templates see `key`, `idempotency_key` and `body`, and for events `topic` too.
///
/// ```
/// use recoup::handler::{Auth, Http, Lookup};
///
/// let lookup = Lookup::new(
///     "https://bank.example/transfers/{{ idempotency_key }}",
///     "response.status == 200 and response.json.state == 'paid'",
///     "response.status == 404 and response.json.code == 'NO_SUCH_TRANSFER'",
/// )?;
/// let http = Http::new("https://bank.example/transfers")
///     .auth(Auth::Bearer("token".into()))
///     .delivered("response.status == 201")?
///     .lookup(lookup);
/// let destination = recoup::Destination::http(http);
/// # Ok::<(), recoup::Error>(())
/// ```
#[derive(Clone)]
pub struct Http {
    /// A template. Values are percent-encoded, and may stand in the path and the query alone.
    pub url: Secret,
    /// POST by default.
    pub method: Method,
    /// Templates by name. Lookups send them too.
    pub headers: IndexMap<String, Secret>,
    /// What is sent in place of the item's own body.
    pub body: Option<Template>,
    /// How the body is written.
    pub format: BodyFormat,
    /// The header that carries an item's idempotency key, if any does.
    pub idempotency_header: Option<String>,
    /// Who the requests are from.
    pub auth: Option<Auth>,
    /// How requests are signed.
    pub signing: Option<Signing>,
    /// Keys that sign each request by the Standard Webhooks scheme, as `whsec_` and base64.
    pub webhook_secrets: Vec<Secret>,
    /// A private CA and a client certificate.
    pub tls: Tls,
    /// What replies mean.
    pub outcomes: Outcomes,
    /// How to ask whether an item was applied.
    pub lookup: Option<Lookup>,
}

/// Conditions on `response`. If none holds, the status decides; if two do, the outcome is unknown.
#[derive(Debug, Clone, Default)]
pub struct Outcomes {
    /// Applied. Items need it, since many providers answer a failure with 200.
    pub delivered: Option<Expression>,
    /// Taken on, to be settled later. It is then looked up, and never sent again.
    pub accepted: Option<Expression>,
    /// Certainly not applied, and worth another try.
    pub retry: Option<Expression>,
    /// Certainly not applied, and never will be.
    pub refused: Option<Expression>,
    /// Possibly applied, whatever the status suggests, as with a 400 that says "already paid".
    pub unknown: Option<Expression>,
}

/// A request that tells whether an item was applied. It shares the destination's `auth`, `signing` and `tls`.
#[derive(Clone)]
pub struct Lookup {
    /// A template, like [`Http::url`].
    pub url: Secret,
    /// By default POST if there is a body, and otherwise GET.
    pub method: Option<Method>,
    /// Templates by name, laid over [`Http::headers`].
    pub headers: IndexMap<String, Secret>,
    /// What is sent, in the destination's [`BodyFormat`].
    pub body: Option<Template>,
    /// Applied.
    pub delivered: Expression,
    /// The provider has never applied it. A wrong URL answers 404 too, so ask for more than the status.
    pub absent: Expression,
    /// Taken on, and not settled yet.
    pub accepted: Option<Expression>,
    /// Taken on, and then failed for good.
    pub refused: Option<Expression>,
    /// How far it is trusted.
    pub rules: LookupRules,
}

named_enum! {
    /// A request's method.
    #[derive(Default)]
    pub enum Method as "method" {
        /// `GET`, which has no body.
        Get = "GET",
        /// `POST`.
        #[default]
        Post = "POST",
        /// `PUT`.
        Put = "PUT",
        /// `PATCH`.
        Patch = "PATCH",
        /// `DELETE`.
        Delete = "DELETE",
    }
}

named_enum! {
    /// How a body is written.
    #[derive(Default)]
    pub enum BodyFormat as "format" {
        /// `application/json`.
        #[default]
        Json = "json",
        /// `application/x-www-form-urlencoded`, with nested values as `a[b][0]`.
        Form = "form",
    }
}

impl Http {
    /// A POST of JSON to `url`.
    pub fn new(url: impl Into<Secret>) -> Self {
        Self {
            url: url.into(),
            method: Method::default(),
            headers: IndexMap::new(),
            body: None,
            format: BodyFormat::default(),
            idempotency_header: Some("Idempotency-Key".to_owned()),
            auth: None,
            signing: None,
            webhook_secrets: Vec::new(),
            tls: Tls::default(),
            outcomes: Outcomes::default(),
            lookup: None,
        }
    }

    /// Sets the condition under which an item was applied.
    ///
    /// # Errors
    /// If `condition` is not a valid expression.
    pub fn delivered(mut self, condition: &str) -> Result<Self> {
        self.outcomes.delivered = Some(Expression::parse(condition)?);
        Ok(self)
    }

    /// Adds a header, whose value is a template.
    #[must_use]
    pub fn header(mut self, name: &str, value: impl Into<Secret>) -> Self {
        self.headers.insert(name.to_owned(), value.into());
        self
    }

    /// Sets who the requests are from.
    #[must_use]
    pub fn auth(mut self, auth: Auth) -> Self {
        self.auth = Some(auth);
        self
    }

    /// Sets how to ask whether an item was applied.
    #[must_use]
    pub fn lookup(mut self, lookup: Lookup) -> Self {
        self.lookup = Some(lookup);
        self
    }
}

impl Default for Http {
    fn default() -> Self {
        Self::new("")
    }
}

impl Lookup {
    /// A GET of `url`, with the conditions under which the item was applied and under which it never was.
    ///
    /// # Errors
    /// If a condition is not a valid expression.
    pub fn new(url: impl Into<Secret>, delivered: &str, absent: &str) -> Result<Self> {
        Ok(Self {
            url: url.into(),
            method: None,
            headers: IndexMap::new(),
            body: None,
            delivered: Expression::parse(delivered)?,
            absent: Expression::parse(absent)?,
            accepted: None,
            refused: None,
            rules: LookupRules::default(),
        })
    }
}

// Not derived, because a body's template may hold a secret.
impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { method, outcomes, lookup, .. } = self;
        let mut out = f.debug_struct("Http");
        out.field("method", method).field("outcomes", outcomes).field("lookup", lookup).finish_non_exhaustive()
    }
}

impl fmt::Debug for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { delivered, absent, rules, .. } = self;
        let mut out = f.debug_struct("Lookup");
        out.field("delivered", delivered).field("absent", absent).field("rules", rules).finish_non_exhaustive()
    }
}
