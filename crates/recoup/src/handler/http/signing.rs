//! HMAC signatures over the bytes that are sent.

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};
use indexmap::IndexMap;
use jiff::Timestamp;
use recoup_core::named_enum;
use reqwest::Request;
use url::Position;

use super::{redact::Secrets, request::Headers, vars};
use crate::{Error, Map, Result, Scope, Secret, Template, Value, define::Under};

const NAMES: [&str; 8] = ["signature", "timestamp", "timestamp_ms", "method", "path", "body", "key", "idempotency_key"];

/// An HMAC of each request.
#[derive(Debug, Clone)]
pub struct Signing {
    /// The key.
    pub secret: Secret,
    /// How the key is written, unless it is the text itself.
    pub secret_encoding: Option<SignatureEncoding>,
    /// The hash function.
    pub algorithm: HmacAlgorithm,
    /// A template of what is signed. It sees `timestamp` (Unix seconds), `timestamp_ms`, `method`, `path` (with the
    /// query), `body` (the text that is sent), `key` and `idempotency_key`.
    pub message: String,
    /// How the signature is written.
    pub encoding: SignatureEncoding,
    /// Templates by name, which also see `signature`.
    pub headers: IndexMap<String, Secret>,
}

named_enum! {
    /// The hash function of an HMAC.
    pub enum HmacAlgorithm as "algorithm" {
        /// SHA-256.
        Sha256 = "sha256",
        /// SHA-512.
        Sha512 = "sha512",
    }
}

named_enum! {
    /// How a signature or its key is written as text.
    pub enum SignatureEncoding as "encoding" {
        /// Hexadecimal, in lower case.
        Hex = "hex",
        /// Standard Base64, with padding.
        Base64 = "base64",
    }
}

impl Signing {
    /// HMAC-SHA256 of `TIMESTAMP.METHOD.PATH.BODY`, in hex, sent in `X-Signature` with `X-Timestamp`.
    pub fn new(secret: impl Into<Secret>) -> Self {
        let headers = [("X-Signature", "{{ signature }}"), ("X-Timestamp", "{{ timestamp }}")];
        Self {
            secret: secret.into(),
            secret_encoding: None,
            algorithm: HmacAlgorithm::Sha256,
            message: "{{ timestamp }}.{{ method }}.{{ path }}.{{ body }}".to_owned(),
            encoding: SignatureEncoding::Hex,
            headers: headers.into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect(),
        }
    }
}

pub(super) struct Signer {
    key: hmac::Key,
    message: Template,
    encoding: SignatureEncoding,
    headers: Headers,
}

impl Signer {
    pub(super) fn open(settings: &Signing, secrets: &mut Secrets) -> Result<Self> {
        let secret = settings.secret.expose();
        secrets.add(secret);
        let key = match settings.secret_encoding {
            _ if secret.is_empty() => Err("is empty"),
            None => Ok(secret.into()),
            Some(SignatureEncoding::Hex) => hex::decode(secret).or(Err("is not valid hex")),
            Some(SignatureEncoding::Base64) => BASE64_STANDARD.decode(secret).or(Err("is not valid base64")),
        };
        let algorithm = match settings.algorithm {
            HmacAlgorithm::Sha256 => hmac::HMAC_SHA256,
            HmacAlgorithm::Sha512 => hmac::HMAC_SHA512,
        };
        let headers = Headers::parse(&settings.headers, &NAMES, secrets).under("headers")?;
        if !headers.templates().any(|template| vars::mentions(template, "signature")) {
            return Err(Error::usage("none of them holds `{{ signature }}`").under("headers"));
        }
        Ok(Self {
            key: hmac::Key::new(algorithm, &key.map_err(Error::usage).under("secret")?),
            message: vars::parse(&settings.message, &NAMES[1..]).under("message")?,
            encoding: settings.encoding,
            headers,
        })
    }

    pub(super) fn sign(&self, request: &mut Request, vars: &Map) -> Result<()> {
        let (now, body) = (Timestamp::now(), request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default());
        let mut parts = Map::from([
            ("timestamp".into(), Value::Int(now.as_second())),
            ("timestamp_ms".into(), now.as_millisecond().into()),
            ("method".into(), request.method().as_str().into()),
            ("path".into(), request.url()[Position::BeforePath..].into()),
        ]);
        parts.extend(str::from_utf8(body).ok().map(|body| ("body".into(), body.into())));
        let message = self.message.render_text(Scope::new(vars).with(&parts)).under("message")?;
        let tag = hmac::sign(&self.key, message.as_bytes());
        let signature = match self.encoding {
            SignatureEncoding::Hex => hex::encode(tag),
            SignatureEncoding::Base64 => BASE64_STANDARD.encode(tag),
        };
        parts.insert("signature".into(), signature.into());
        self.headers.render(Scope::new(vars).with(&parts), request.headers_mut()).under("headers")
    }
}
