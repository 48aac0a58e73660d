//! Makes the requests of an [`Http`] destination, and judges the replies.

use std::{path::Path, time::Duration};

use async_trait::async_trait;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{RequestBuilder, header::CONTENT_TYPE};

use super::Http;
use crate::{
    Error, Expression, LookupRules, Map, Result, Scope, Template, Value,
    define::Under,
    handler::{Finding, Handler, Outcome, Outgoing, Reply},
};

const LONGEST_REPLY: usize = 1 << 20;
const NOT_APPLIED: Outcome = Outcome::NotApplied { retry_after: None };

pub(crate) struct Client {
    settings: Http,
    url: Template,
    lookup_url: Option<Template>,
    client: reqwest::Client,
}

impl Http {
    /// Checks the settings. It makes no request.
    pub(crate) fn open(&self, _base: &Path, timeout: Duration) -> Result<Client> {
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(timeout.mul_f64(0.8));
        let lookup_url = self.lookup.as_ref().map(|lookup| Template::parse(lookup.url.expose()));
        Ok(Client {
            settings: self.clone(),
            url: Template::parse(self.url.expose()).under("url")?,
            lookup_url: lookup_url.transpose().under("url").under("lookup")?,
            client: client.build().map_err(Error::usage)?,
        })
    }

    /// Checks what only a destination for items needs. Errors are under `http`.
    pub(crate) fn check_for_items(&self) -> Result<()> {
        match self.outcomes.delivered {
            Some(_) => Ok(()),
            None => {
                Err(Error::usage("needs `http.outcomes.delivered`, since many providers answer a failure with 200"))
            }
        }
    }
}

#[async_trait]
impl Handler for Client {
    async fn send(&self, item: Outgoing<'_>) -> Reply<Outcome> {
        let url = match address(&self.url, item) {
            Ok(url) => url,
            Err(error) => return Reply::new(Outcome::Refused, error.to_string()),
        };
        let request = self.client.post(url).header("idempotency-key", item.idempotency_key);
        let (status, response) =
            match exchange(request.header(CONTENT_TYPE, "application/json").body(item.body.to_owned())).await {
                Ok(answer) => answer,
                Err(failure) => return failure,
            };
        let outcomes = &self.settings.outcomes;
        let rules = [
            (outcomes.delivered.as_ref(), Outcome::Delivered),
            (outcomes.accepted.as_ref(), Outcome::Accepted),
            (outcomes.retry.as_ref(), NOT_APPLIED),
            (outcomes.refused.as_ref(), Outcome::Refused),
        ];
        let by_status = match status {
            401 | 403 | 429 => NOT_APPLIED,
            400..500 if status != 408 && status != 409 => Outcome::Refused,
            _ => Outcome::Unknown,
        };
        judge(rules, response, by_status, Outcome::Unknown)
    }

    fn lookup_rules(&self) -> Option<LookupRules> {
        self.settings.lookup.as_ref().map(|lookup| lookup.rules)
    }

    async fn lookup(&self, item: Outgoing<'_>) -> Reply<Finding> {
        let (Some(lookup), Some(Ok(url))) =
            (&self.settings.lookup, self.lookup_url.as_ref().map(|url| address(url, item)))
        else {
            return Reply::new(Finding::Unknown, "the lookup has no valid URL");
        };
        let rules = [
            (Some(&lookup.delivered), Finding::Delivered),
            (Some(&lookup.absent), Finding::Absent),
            (lookup.accepted.as_ref(), Finding::Accepted),
            (lookup.refused.as_ref(), Finding::Refused),
        ];
        match exchange(self.client.get(url)).await {
            Ok((_, response)) => judge(rules, response, Finding::Unknown, Finding::Unknown),
            Err(failure) => Reply::new(Finding::Unknown, failure.note),
        }
    }
}

fn address(url: &Template, item: Outgoing<'_>) -> Result<String> {
    let vars = [
        ("key", item.key.into()),
        ("idempotency_key", item.idempotency_key.into()),
        ("body", Value::from_json(item.body)?),
    ];
    let vars: Map = vars.into_iter().map(|(name, value)| (name.into(), value)).collect();
    const RESERVED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    url.render_escaped(Scope::new(&vars), |part| Ok(utf8_percent_encode(part, RESERVED).to_string()))
}

async fn exchange(request: RequestBuilder) -> Result<(u16, Value), Reply<Outcome>> {
    let failed = |error: reqwest::Error| {
        Reply::new(if error.is_connect() { NOT_APPLIED } else { Outcome::Unknown }, error.without_url().to_string())
    };
    let mut reply = request.send().await.map_err(failed)?;
    let mut body = Vec::new();
    while let Some(part) = reply.chunk().await.map_err(failed)? {
        body.extend(part);
        if body.len() > LONGEST_REPLY {
            return Err(Reply::new(Outcome::Unknown, "the reply is longer than 1 MiB"));
        }
    }
    let (status, text) = (reply.status().as_u16(), String::from_utf8_lossy(&body));
    let json = Value::from_json(&text).map(|json| ("json", json));
    Ok((status, Value::map([("status", u32::from(status).into()), ("text", (*text).into())].into_iter().chain(json))))
}

fn judge<T: Copy>(rules: [(Option<&Expression>, T); 4], response: Value, by_status: T, unknown: T) -> Reply<T> {
    let field = |name| response.get(name).map(Value::to_string).unwrap_or_default();
    let note = format!("{} {}", field("status"), field("text"));
    let vars = Map::from([("response".into(), response.clone())]);
    let tested = rules
        .iter()
        .filter_map(|(rule, verdict)| Some((*rule)?.test(Scope::new(&vars)).map(|holds| holds.then_some(*verdict))));
    let verdict = match tested.filter_map(Result::transpose).collect::<Result<Vec<T>>>().as_deref() {
        Ok([]) => by_status,
        Ok([verdict]) => *verdict,
        _ => unknown,
    };
    Reply { verdict, note, response }
}
