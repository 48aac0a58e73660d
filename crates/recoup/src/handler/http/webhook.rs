//! Signatures by the Standard Webhooks scheme: <https://www.standardwebhooks.com>.

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use reqwest::Request;

use super::{redact::Secrets, request::header_value};
use crate::{Error, Result, Secret};

/// The scheme's own least length of a key.
const SHORTEST_KEY: usize = 24;

/// One key, or several while receivers move from one to the next.
pub(super) struct WebhookKeys(Vec<hmac::Key>);

impl WebhookKeys {
    pub(super) fn open(given: &[Secret], secrets: &mut Secrets) -> Result<Self> {
        let open = |secret: &Secret| {
            let encoded = secret.expose().strip_prefix("whsec_").unwrap_or(secret.expose());
            secrets.add(encoded);
            let key = BASE64_STANDARD.decode(encoded).ok().filter(|key| key.len() >= SHORTEST_KEY);
            let expected = || Error::usage(format!("expected `whsec_` and {SHORTEST_KEY} or more bytes in base64"));
            Ok(hmac::Key::new(hmac::HMAC_SHA256, &key.ok_or_else(expected)?))
        };
        given.iter().map(open).collect::<Result<_>>().map(Self)
    }

    /// Signs the id, the time and the bytes that are sent. With no key it does nothing.
    pub(super) fn sign(&self, request: &mut Request, id: &str, now: Timestamp) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let (time, body) = (now.as_second().to_string(), request.body().and_then(reqwest::Body::as_bytes));
        let message = [format!("{id}.{time}.").as_bytes(), body.unwrap_or_default()].concat();
        let sign = |key| format!("v1,{}", BASE64_STANDARD.encode(hmac::sign(key, &message)));
        let signatures = self.0.iter().map(sign).collect::<Vec<_>>().join(" ");
        for (name, value) in [("webhook-id", id), ("webhook-timestamp", &time), ("webhook-signature", &signatures)] {
            request.headers_mut().insert(name, header_value(value)?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The example that the scheme's reference libraries are tested with.
    #[test]
    fn the_reference_example_has_the_reference_signature() {
        let keys = WebhookKeys::open(&["whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw".into()], &mut Secrets::default());
        let mut request = Request::new(reqwest::Method::POST, "http://127.0.0.1/".parse().unwrap());
        *request.body_mut() = Some(r#"{"test": 2432232314}"#.into());
        keys.unwrap()
            .sign(&mut request, "msg_p5jXN8AQM9LWM0D4loKWxJek", Timestamp::constant(1_614_265_330, 0))
            .unwrap();
        assert_eq!(request.headers()["webhook-signature"], "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
    }

    #[test]
    fn a_key_that_is_short_or_not_base64_is_refused() {
        for secret in ["", "whsec_c2hvcnQ=", "a password that is long enough, but no base64"] {
            assert!(WebhookKeys::open(&[secret.into()], &mut Secrets::default()).is_err(), "{secret}");
        }
    }
}
