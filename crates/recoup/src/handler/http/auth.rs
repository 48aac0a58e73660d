//! The `Authorization` header: fixed, or an OAuth2 token that is fetched when it is needed.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use indexmap::IndexMap;
use recoup_core::named_enum;
use reqwest::{
    Request,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderValue},
};
use tokio::sync::Mutex;
use url::{Url, form_urlencoded};

use super::{
    BodyFormat,
    address::Address,
    redact::Secrets,
    request::header_value,
    response,
    transport::{Connector, Failure, Transport},
};
use crate::{Error, Result, Secret, Value, define::Under};

/// For a token that does not state its life.
const ASSUMED_LIFE: Duration = Duration::from_secs(300);
/// A token is replaced when this part of its life has passed, so that none expires on the way.
const USED_LIFE: f64 = 0.8;

/// Who the requests are from.
#[derive(Debug, Clone)]
pub enum Auth {
    /// `Authorization: Bearer TOKEN`.
    Bearer(Secret),
    /// HTTP Basic.
    Basic {
        /// Some providers take their API key here.
        username: Secret,
        /// It may be empty.
        password: Secret,
    },
    /// A bearer token from OAuth2's client credentials grant.
    OAuth2(OAuth2),
}

/// OAuth2's client credentials grant.
#[derive(Debug, Clone, Default)]
pub struct OAuth2 {
    /// Where tokens are issued.
    pub token_url: Secret,
    /// The client's id.
    pub client_id: Secret,
    /// The client's secret. It may be empty where a client certificate stands for it.
    pub client_secret: Secret,
    /// Scopes, separated by spaces.
    pub scope: Option<String>,
    /// Further fields of the request, such as `audience`.
    pub params: IndexMap<String, Secret>,
    /// Where the id and the secret go.
    pub client_auth: ClientAuth,
}

named_enum! {
    /// Where a request for a token carries the client's id and secret.
    #[derive(Default)]
    pub enum ClientAuth as "place" {
        /// In an HTTP Basic header.
        #[default]
        Basic = "basic",
        /// In the form.
        Body = "body",
    }
}

/// What one request proves itself with.
pub(super) struct Credential {
    pub header: Option<HeaderValue>,
    /// The destination's secrets, with this header's.
    pub secrets: Secrets,
}

pub(super) enum Credentials {
    Fixed(Arc<Credential>),
    Issued(Box<Issuer>),
}

pub(super) struct Issuer {
    transport: Arc<Transport>,
    url: Url,
    client: Credential,
    form: String,
    /// Held during a fetch, so that there is one at a time.
    last: Mutex<Option<Fetched>>,
}

struct Fetched {
    token: Result<Arc<Credential>, Failure>,
    /// A failure is good until it happened, so it answers only those who were already waiting.
    good_until: Instant,
}

impl Credentials {
    pub(super) fn open(auth: Option<&Auth>, connector: &Connector, mut secrets: Secrets) -> Result<Self> {
        let header = match auth {
            None => None,
            Some(Auth::Bearer(token)) => Some(bearer(token.expose(), &mut secrets).under("bearer")?),
            Some(Auth::Basic { username, password }) => {
                Some(basic(username.expose(), password.expose(), &mut secrets).under("basic")?)
            }
            Some(Auth::OAuth2(settings)) => {
                return Ok(Self::Issued(Box::new(Issuer::open(settings, connector, secrets).under("oauth2")?)));
            }
        };
        Ok(Self::Fixed(Arc::new(Credential { header, secrets })))
    }

    /// The secrets that are known without a fetch.
    pub(super) fn secrets(&self) -> &Secrets {
        match self {
            Self::Fixed(credential) => &credential.secrets,
            Self::Issued(issuer) => &issuer.client.secrets,
        }
    }

    pub(super) async fn current(&self) -> Result<Arc<Credential>, Failure> {
        match self {
            Self::Fixed(credential) => Ok(Arc::clone(credential)),
            Self::Issued(issuer) => issuer.token().await,
        }
    }

    /// Forgets a token that was answered with 401, unless it has been replaced already.
    pub(super) fn rejected(&self, used: &Arc<Credential>) {
        // If the lock is taken, a fetch is replacing the token, or its holder is about to meet the same 401.
        if let Self::Issued(issuer) = self
            && let Ok(mut last) = issuer.last.try_lock()
        {
            last.take_if(|last| last.token.as_ref().is_ok_and(|token| Arc::ptr_eq(token, used)));
        }
    }
}

impl Issuer {
    fn open(settings: &OAuth2, connector: &Connector, mut secrets: Secrets) -> Result<Self> {
        let Address { template, start: url } = Address::parse(settings.token_url.expose(), &[]).under("token_url")?;
        let (id, secret) = (settings.client_id.expose(), settings.client_secret.expose());
        if id.is_empty() {
            return Err(Error::usage("is empty").under("client_id"));
        }
        if url.authority().contains('@') {
            return Err(Error::usage("cannot hold a password; use `client_secret`").under("token_url"));
        }
        secrets.add_url(template.source(), &url);
        secrets.add(secret);
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        form.extend_pairs(settings.scope.iter().map(|scope| ("scope", scope)));
        for (name, value) in &settings.params {
            secrets.add_setting(name, &value.expose().into());
            form.append_pair(name, value.expose());
        }
        let header = match settings.client_auth {
            ClientAuth::Basic => {
                let [id, secret] =
                    [id, secret].map(|part| form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>());
                Some(basic(&id, &secret, &mut secrets)?)
            }
            ClientAuth::Body => {
                form.append_pair("client_id", id);
                form.extend_pairs((!secret.is_empty()).then_some(("client_secret", secret)));
                None
            }
        };
        let (transport, client) = (connector.to(&url), Credential { header, secrets });
        Ok(Self { transport, url, client, form: form.finish(), last: Mutex::new(None) })
    }

    async fn token(&self) -> Result<Arc<Credential>, Failure> {
        let asked = Instant::now();
        let mut last = self.last.lock().await;
        if let Some(last) = last.as_ref().filter(|last| asked < last.good_until) {
            return last.token.clone();
        }
        let (token, life) = match self.fetch().await {
            Ok((token, life)) => (Ok(Arc::new(token)), life.mul_f64(USED_LIFE)),
            Err(why) => (Err(Failure::NotSent(format!("cannot get an OAuth2 token: {why}"))), Duration::ZERO),
        };
        last.insert(Fetched { token, good_until: Instant::now() + life }).token.clone()
    }

    async fn fetch(&self) -> Result<(Credential, Duration), String> {
        let mut request = Request::new(reqwest::Method::POST, self.url.clone());
        request.headers_mut().extend(self.client.header.clone().map(|value| (AUTHORIZATION, value)));
        request.headers_mut().insert(CONTENT_TYPE, BodyFormat::Form.content_type());
        request.headers_mut().insert(ACCEPT, BodyFormat::Json.content_type());
        *request.body_mut() = Some(self.form.clone().into());
        let mut reply = self.transport.send(request).await.map_err(|failure| failure.reason().to_owned())?;
        let json = Value::from_json(&response::read_text(&mut reply).await?).unwrap_or_default();
        let field = |name| json.get(name).and_then(Value::as_str);
        let Some(token) = field("access_token").filter(|_| reply.status().is_success()) else {
            // Only these fields are quoted: any other may be a token.
            let error = field("error").unwrap_or("with no `access_token`");
            let description = field("error_description").unwrap_or_default();
            return Err(format!("{} {error} {description}", reply.status().as_u16()).trim_end().to_owned());
        };
        let seconds = json.get("expires_in").and_then(|seconds| seconds.to_string().parse::<u32>().ok());
        let mut secrets = self.client.secrets.clone();
        let header = Some(bearer(token, &mut secrets).map_err(|error| error.to_string())?);
        Ok((
            Credential { header, secrets },
            seconds.map_or(ASSUMED_LIFE, |seconds| Duration::from_secs(seconds.into())),
        ))
    }
}

fn bearer(token: &str, secrets: &mut Secrets) -> Result<HeaderValue> {
    if token.is_empty() {
        return Err(Error::usage("the token is empty"));
    }
    secrets.add(token);
    header_value(&format!("Bearer {token}"))
}

fn basic(username: &str, password: &str, secrets: &mut Secrets) -> Result<HeaderValue> {
    if username.contains(':') || (username.is_empty() && password.is_empty()) {
        return Err(Error::usage("must not be empty, or hold `:`").under("username"));
    }
    let encoded = BASE64_STANDARD.encode(format!("{username}:{password}"));
    secrets.add(&encoded);
    secrets.add(password);
    // Beside no password, the name is an API key.
    if password.is_empty() {
        secrets.add(username);
    }
    secrets.add_setting("username", &username.into());
    header_value(&format!("Basic {encoded}"))
}
