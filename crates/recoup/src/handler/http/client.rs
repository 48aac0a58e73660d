//! Checks an [`Http`] destination, and makes each of its requests once.

pub(super) mod task;

use std::{path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use reqwest::{Response, StatusCode, header::AUTHORIZATION};
use tokio::time::timeout;
use url::Url;

use super::{
    Auth, Http, Lookup, Method,
    address::Address,
    auth::{Credential, Credentials},
    redact::Secrets,
    request::{Blueprint, Body, Headers, header_name},
    response::{self, Answer},
    rules::{NOT_APPLIED, Rules},
    signing::Signer,
    transport::{Connector, Failure, Transport},
    vars::{self, Subject},
    webhook::WebhookKeys,
};
use crate::{
    Error, LookupRules, Map, Result,
    define::Under,
    duration,
    handler::{Event, Finding, Handler, Outcome, Outgoing, Queue, Reply},
};

// The dispatcher calls its timeout an unknown outcome, so what precedes the request gives up sooner. These are parts
// of that timeout.
const TO_PREPARE: f64 = 0.4;
const TO_CONNECT: f64 = 0.5;
/// The body of an acknowledgement is read only so that its connection can be used again.
const TO_DRAIN: Duration = Duration::from_millis(50);

pub(crate) struct Client {
    send: Call<Outcome>,
    lookup: Option<(Call<Finding>, LookupRules)>,
    credentials: Credentials,
    signer: Option<Signer>,
    webhook_keys: WebhookKeys,
    prepare_within: Duration,
}

/// One kind of request, and what its replies mean.
struct Call<T> {
    blueprint: Blueprint,
    rules: Rules<T>,
    transport: Arc<Transport>,
    needs_body: bool,
}

/// A request whose reply has begun.
struct Exchange {
    reply: Response,
    vars: Map,
    credential: Arc<Credential>,
}

impl Http {
    /// Checks the settings. It makes no request, and reads no file but those under `tls`.
    pub(crate) fn open(&self, base: &Path, timeout: Duration) -> Result<Client> {
        if self.outcomes.accepted.is_some() && self.lookup.is_none() {
            let error = Error::usage("needs a `lookup`, to learn how an accepted item ends");
            return Err(error.under("accepted").under("outcomes"));
        }
        let connector = Connector::open(&self.tls, base, timeout.mul_f64(TO_CONNECT)).under("tls")?;
        let mut secrets = Secrets::default();
        let blueprint = self.blueprint(vars::OF_EVENTS, &mut secrets)?;
        let send = Call::new(blueprint, Rules::of_sends(&self.outcomes).under("outcomes")?, &connector);
        let lookup = self.lookup.as_ref().map(|lookup| {
            let call =
                Call::new(lookup.blueprint(&send.blueprint, &mut secrets)?, Rules::of_lookups(lookup)?, &connector);
            call.check_names_the_item().map(|()| (call, lookup.rules))
        });
        let lookup = lookup.transpose().under("lookup")?;
        let signer = self.signing.as_ref().map(|signing| Signer::open(signing, &mut secrets));
        let signer = signer.transpose().under("signing")?;
        let webhook_keys = WebhookKeys::open(&self.webhook_secrets, &mut secrets).under("webhook_secret")?;
        let auth = self.effective_auth(&send.blueprint.address.start)?;
        let credentials = Credentials::open(auth.as_ref(), &connector, secrets).under("auth")?;
        Ok(Client { send, lookup, credentials, signer, webhook_keys, prepare_within: timeout.mul_f64(TO_PREPARE) })
    }

    /// Checks what only a destination for items needs.
    pub(crate) fn check_for_items(&self) -> Result<()> {
        if self.outcomes.delivered.is_none() {
            let message = "needs `http.outcomes.delivered`, since many providers answer a failure with 200";
            return Err(Error::usage(message));
        }
        let checked = self.blueprint(vars::OF_ITEMS, &mut Secrets::default());
        checked.map(drop).map_err(|error| Error::usage(error.under("http")))
    }

    fn blueprint(&self, names: &[&str], secrets: &mut Secrets) -> Result<Blueprint> {
        let address = Address::parse(self.url.expose(), names).under("url")?;
        secrets.add_url(address.template.source(), &address.start);
        let body = match &self.body {
            Some(body) => Body::parse(body, self.method, self.format, names, secrets).under("body")?,
            None if self.method == Method::Get => Body::None,
            None => Body::Own,
        };
        let idempotency_header = self.idempotency_header.as_deref().map(header_name).transpose();
        Ok(Blueprint {
            method: self.method,
            address,
            headers: Headers::parse(&self.headers, names, secrets).under("headers")?,
            body,
            format: self.format,
            idempotency_header: idempotency_header.under("idempotency_header")?,
        })
    }

    /// `auth`, or else the name and password in the URL.
    fn effective_auth(&self, url: &Url) -> Result<Option<Auth>> {
        let [username, password] = [url.username(), url.password().unwrap_or_default()]
            .map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned().into());
        let in_url = url.authority().contains('@').then_some(Auth::Basic { username, password });
        let in_headers = self.headers.keys().any(|name| name.eq_ignore_ascii_case(AUTHORIZATION.as_str()));
        if usize::from(self.auth.is_some()) + usize::from(in_url.is_some()) + usize::from(in_headers) > 1 {
            return Err(Error::usage("give only one of `auth`, an `Authorization` header and a password in the URL"));
        }
        Ok(self.auth.clone().or(in_url))
    }
}

impl Lookup {
    fn blueprint(&self, send: &Blueprint, secrets: &mut Secrets) -> Result<Blueprint> {
        let address = Address::parse(self.url.expose(), vars::OF_ITEMS).under("url")?;
        let (url, sent_to) = (&address.start, &send.address.start);
        if url.authority().contains('@') && (url.username(), url.password()) != (sent_to.username(), sent_to.password())
        {
            return Err(
                Error::usage("a lookup uses the destination's `auth`, and has no password of its own").under("url")
            );
        }
        secrets.add_url(address.template.source(), url);
        let method = self.method.unwrap_or(if self.body.is_some() { Method::Post } else { Method::Get });
        let body = self.body.as_ref().map(|body| Body::parse(body, method, send.format, vars::OF_ITEMS, secrets));
        let body = body.transpose().under("body")?.unwrap_or(Body::None);
        // A header may choose the account, and in another account every item is absent.
        let mut headers = send.headers.clone();
        headers.0.extend(Headers::parse(&self.headers, vars::OF_ITEMS, secrets).under("headers")?.0);
        Ok(Blueprint { method, address, headers, body, format: send.format, idempotency_header: None })
    }
}

impl<T: Copy> Call<T> {
    fn new(blueprint: Blueprint, rules: Rules<T>, connector: &Connector) -> Self {
        let needs_body = blueprint.needs_parsed_body() || rules.mention("body");
        Self { transport: connector.to(&blueprint.address.start), blueprint, rules, needs_body }
    }

    fn check_names_the_item(&self) -> Result<()> {
        let used = |name: &&str| {
            self.rules.mention(name) || self.blueprint.templates().any(|template| vars::mentions(template, name))
        };
        match vars::OF_ITEMS.iter().any(used) {
            true => Ok(()),
            false => Err(Error::usage("would ask the same of every item; put `{{ idempotency_key }}` in its `url`")),
        }
    }
}

#[async_trait]
impl Handler for Client {
    async fn send(&self, item: Outgoing<'_>) -> Reply<Outcome> {
        match self.request(&self.send, item.into()).await {
            Ok(Exchange { reply, vars, credential }) => {
                self.send.rules.outcome(Answer::read(reply).await, &vars, &credential.secrets)
            }
            // The provider has refused nothing, so `on_refused` must not run.
            Err(failure @ Failure::Malformed(_)) => Reply { verdict: NOT_APPLIED, ..self.failed(&failure) },
            Err(failure) => self.failed(&failure),
        }
    }

    fn lookup_rules(&self) -> Option<LookupRules> {
        self.lookup.as_ref().map(|(_, rules)| *rules)
    }

    async fn lookup(&self, item: Outgoing<'_>) -> Reply<Finding> {
        let Some((call, _)) = &self.lookup else { return Reply::new(Finding::Unknown, "there is no `lookup`") };
        match self.request(call, item.into()).await {
            Ok(Exchange { reply, vars, credential }) => {
                call.rules.finding(Answer::read(reply).await, &vars, &credential.secrets)
            }
            Err(failure) => Reply::new(Finding::Unknown, self.failed(&failure).note),
        }
    }

    async fn publish(&self, _queue: Queue, events: &[Event]) -> Reply<Outcome> {
        for event in events {
            if let Err(reply) = self.publish_one(event).await {
                return reply;
            }
        }
        Reply::new(Outcome::Delivered, "acknowledged")
    }
}

impl Client {
    async fn publish_one(&self, event: &Event) -> Result<(), Reply<Outcome>> {
        let Exchange { mut reply, vars, credential } =
            self.request(&self.send, event.into()).await.map_err(|failure| self.failed(&failure))?;
        if reply.status().is_success() {
            let _ = timeout(TO_DRAIN, response::read_text(&mut reply)).await;
            return Ok(());
        }
        let reply = self.send.rules.outcome(Answer::read(reply).await, &vars, &credential.secrets);
        if reply.verdict == Outcome::Delivered { Ok(()) } else { Err(reply) }
    }

    async fn request<T>(&self, call: &Call<T>, subject: Subject<'_>) -> Result<Exchange, Failure> {
        self.request_with(call, subject, subject.vars(call.needs_body)).await
    }

    async fn request_with<T>(&self, call: &Call<T>, subject: Subject<'_>, vars: Map) -> Result<Exchange, Failure> {
        let malformed = |error: Error| Failure::Malformed(error.to_string());
        let mut request = call.blueprint.render(subject, &vars).map_err(malformed)?;
        let credential = self.prepare(&call.transport).await?;
        if let Some(header) = &credential.header {
            request.headers_mut().insert(AUTHORIZATION, header.clone());
        }
        if let Some(signer) = &self.signer {
            signer.sign(&mut request, &vars).under("signing").map_err(malformed)?;
        }
        self.webhook_keys.sign(&mut request, subject.idempotency_key, Timestamp::now()).map_err(malformed)?;
        let reply = call.transport.send(request).await?;
        if reply.status() == StatusCode::UNAUTHORIZED {
            self.credentials.rejected(&credential);
        }
        Ok(Exchange { reply, vars, credential })
    }

    async fn prepare(&self, transport: &Arc<Transport>) -> Result<Arc<Credential>, Failure> {
        let mut step = "set up TLS";
        let prepared = timeout(self.prepare_within, async {
            transport.client().await?;
            step = "get an OAuth2 token";
            self.credentials.current().await
        });
        prepared.await.unwrap_or_else(|_| {
            Err(Failure::NotSent(format!("cannot {step} within {}", duration::format(self.prepare_within))))
        })
    }

    fn failed(&self, failure: &Failure) -> Reply<Outcome> {
        let (outcome, start) = match failure {
            Failure::Malformed(_) => (Outcome::Refused, "the request cannot be built: "),
            Failure::NotSent(_) => (NOT_APPLIED, ""),
            Failure::Lost(_) => (Outcome::Unknown, ""),
        };
        Reply::new(outcome, self.credentials.secrets().note(&format!("{start}{}", failure.reason())))
    }
}
