//! Reads a reply under a limit, and turns it into what conditions and hooks see.

use std::time::{Duration, SystemTime};

use reqwest::{
    Response,
    header::{CONTENT_TYPE, DATE, HeaderMap, RETRY_AFTER},
};

use super::{
    redact::{Secrets, is_telling},
    transport::cause,
};
use crate::{Map, Text, Value};

const LONGEST_REPLY: usize = 1 << 20;

/// A reply, as far as it could be read.
pub(super) struct Answer {
    pub status: u16,
    pub retry_after: Option<Duration>,
    /// `status`, `headers`, `text`, and `json` if the text is JSON.
    pub response: Value,
    /// Why nothing but its status can be trusted.
    pub flaw: Option<String>,
}

impl Answer {
    pub(super) async fn read(mut reply: Response) -> Self {
        let (text, broken) = match read_text(&mut reply).await {
            Ok(text) => (text, None),
            Err(why) => (String::new(), Some(why)),
        };
        let (status, headers) = (reply.status().as_u16(), reply.headers());
        let content = text.trim_start_matches('\u{feff}').trim_start();
        let json = Value::from_json(content).ok();
        let flaw = broken.or_else(|| json.is_none().then(|| flaw(headers, content)).flatten().map(str::to_owned));
        let fields =
            [("status", u32::from(status).into()), ("headers", header_map(headers).into()), ("text", text.into())];
        let response = Value::map(fields.into_iter().chain(json.map(|json| ("json", json))));
        Self { status, retry_after: retry_after(headers), response, flaw }
    }
}

pub(super) async fn read_text(reply: &mut Response) -> Result<String, String> {
    let mut body = Vec::new();
    while let Some(part) = reply.chunk().await.map_err(|error| format!("the reply was cut short: {}", cause(&error)))? {
        if body.len() + part.len() > LONGEST_REPLY {
            return Err("the reply is longer than the limit of 1 MiB".to_owned());
        }
        body.extend_from_slice(&part);
    }
    Ok(String::from_utf8(body).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

/// Makes a response fit to be stored.
pub(super) fn scrub(response: &mut Value, secrets: &Secrets) {
    let Value::Map(fields) = response else { return };
    // JSON has many spellings of one string, so a secret in it may not show in the text.
    if let Some(json) = fields.get_mut("json")
        && secrets.scrub(json)
    {
        let text = json.to_json();
        fields.insert("text".into(), text.into());
    }
    if let Some(Value::Map(headers)) = fields.get_mut("headers") {
        headers.retain(|name, _| name == "idempotency-key" || !is_telling(name));
    }
    for (_, value) in fields.iter_mut().filter(|(name, _)| *name != "json") {
        secrets.scrub(value);
    }
}

/// What is wrong with a body that is not JSON.
fn flaw(headers: &HeaderMap, content: &str) -> Option<&'static str> {
    let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let declared = |word| content_type.to_ascii_lowercase().contains(word);
    let opens = |tag: &str| content.get(..tag.len()).is_some_and(|start| start.eq_ignore_ascii_case(tag));
    // Some frameworks call a plain `OK` HTML.
    if (declared("html") && content.contains('<')) || opens("<!doctype html") || opens("<html") {
        Some("the reply is a web page")
    } else {
        (declared("json") && !content.is_empty()).then_some("the reply is not the JSON that it claims to be")
    }
}

fn header_map(headers: &HeaderMap) -> Map {
    let joined = |name| {
        let values = headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        values.reduce(|all, next| format!("{all}, {next}").into()).map(Text::from)
    };
    headers.keys().map(|name| (name.as_str().into(), joined(name).into())).collect()
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let wait = text(RETRY_AFTER)?;
    if let Ok(seconds) = wait.parse() {
        return Some(Duration::from_secs(seconds));
    }
    // Counted on the provider's own clock where it shows it.
    let now = text(DATE).and_then(|date| httpdate::parse_http_date(date).ok()).unwrap_or_else(SystemTime::now);
    httpdate::parse_http_date(wait).ok()?.duration_since(now).ok()
}
