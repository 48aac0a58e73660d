//! Builds a request from its templates.

use indexmap::IndexMap;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::{
    Request,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};
use url::form_urlencoded::Serializer;

use super::{
    BodyFormat, Method,
    address::Address,
    redact::Secrets,
    vars::{self, Subject},
};
use crate::{Error, Map, Result, Scope, Secret, Template, Value, define::Under, handler::Event};

/// These say where a request goes and where it ends.
const OF_THE_CONNECTION: [&str; 8] =
    ["connection", "content-length", "expect", "host", "te", "trailer", "transfer-encoding", "upgrade"];
const UNSAFE_IN_HEADERS: &AsciiSet = &CONTROLS.add(b'%');

/// One kind of request, with its templates parsed.
pub(super) struct Blueprint {
    pub method: Method,
    pub address: Address,
    pub headers: Headers,
    pub body: Body,
    pub format: BodyFormat,
    pub idempotency_header: Option<HeaderName>,
}

pub(super) enum Body {
    None,
    /// The item's body, or the event's payload.
    Own,
    Template(Template),
}

/// Templates by name. Of two with one name, the later wins.
#[derive(Clone)]
pub(super) struct Headers(pub Vec<(HeaderName, Template)>);

impl Blueprint {
    pub(super) fn templates(&self) -> impl Iterator<Item = &Template> {
        let body = if let Body::Template(body) = &self.body { Some(body) } else { None };
        self.headers.templates().chain([&self.address.template]).chain(body)
    }

    pub(super) fn needs_parsed_body(&self) -> bool {
        self.format == BodyFormat::Form || self.templates().any(|template| vars::mentions(template, "body"))
    }

    pub(super) fn render(&self, subject: Subject<'_>, vars: &Map) -> Result<Request> {
        let scope = Scope::new(vars);
        let mut request = Request::new(self.method.into(), self.address.render(scope).under("url")?);
        let body = match (&self.body, self.format) {
            (Body::None, _) => None,
            (Body::Own, BodyFormat::Json) => Some(subject.body.to_owned()),
            (Body::Own, format) => {
                let body =
                    vars.get("body").ok_or_else(|| Error::invalid("a binary payload cannot be sent as a form"))?;
                Some(format.write(body)?.into_bytes())
            }
            (Body::Template(body), format) => Some(format.write(&body.render(scope).under("body")?)?.into_bytes()),
        };
        let headers = request.headers_mut();
        let content_type = |body: &Vec<u8>| match str::from_utf8(body) {
            Ok(_) => self.format.content_type(),
            Err(_) => HeaderValue::from_static("application/octet-stream"),
        };
        headers.extend(body.as_ref().map(|body| (CONTENT_TYPE, content_type(body))));
        if let Some(event) = subject.event {
            add_event_headers(event, headers)?;
        } else if let Some(name) = &self.idempotency_header {
            headers.insert(name, header_value(&escape(subject.idempotency_key))?);
        }
        self.headers.render(scope, headers).under("headers")?;
        *request.body_mut() = body.map(Into::into);
        Ok(request)
    }
}

impl Body {
    pub(super) fn parse(
        body: &Template,
        method: Method,
        format: BodyFormat,
        names: &[&str],
        secrets: &mut Secrets,
    ) -> Result<Self> {
        if method == Method::Get {
            return Err(Error::usage("a GET has no body; put the values in the URL"));
        }
        vars::check(body, names)?;
        body.constant().map(|constant| format.write(constant)).transpose()?;
        secrets.add_setting("", body.source());
        Ok(Self::Template(body.clone()))
    }
}

impl Headers {
    pub(super) fn parse(sources: &IndexMap<String, Secret>, names: &[&str], secrets: &mut Secrets) -> Result<Self> {
        let mut parse = |name: &str, source: &str| {
            let template = vars::parse(source, names)?;
            header_value(source)?;
            secrets.add_setting(name, template.constant().unwrap_or(template.source()));
            Ok((header_name(name)?, template))
        };
        let parsed = sources.iter().map(|(name, source)| parse(name, source.expose()).under(name));
        parsed.collect::<Result<_>>().map(Self)
    }

    pub(super) fn templates(&self) -> impl Iterator<Item = &Template> {
        self.0.iter().map(|(_, template)| template)
    }

    pub(super) fn render(&self, scope: Scope<'_>, headers: &mut HeaderMap) -> Result<()> {
        for (name, template) in &self.0 {
            let text = template.render_escaped(scope, |value| Ok(escape(value)));
            headers.insert(name, text.and_then(|text| header_value(&text)).under(name)?);
        }
        Ok(())
    }
}

impl BodyFormat {
    pub(super) fn content_type(self) -> HeaderValue {
        HeaderValue::from_static(match self {
            Self::Json => "application/json",
            Self::Form => "application/x-www-form-urlencoded",
        })
    }

    fn write(self, body: &Value) -> Result<String> {
        match (self, body) {
            (Self::Json, _) => Ok(body.to_json()),
            (Self::Form, Value::Map(fields)) => {
                let mut form = Serializer::new(String::new());
                fields.iter().for_each(|(name, value)| add_field(&mut form, name, value));
                Ok(form.finish())
            }
            (Self::Form, _) => Err(Error::usage(format!("a form's body must be a map, not {}", body.type_name()))),
        }
    }
}

impl From<Method> for reqwest::Method {
    fn from(method: Method) -> Self {
        match method {
            Method::Get => Self::GET,
            Method::Post => Self::POST,
            Method::Put => Self::PUT,
            Method::Patch => Self::PATCH,
            Method::Delete => Self::DELETE,
        }
    }
}

pub(super) fn header_name(name: &str) -> Result<HeaderName> {
    match HeaderName::try_from(name) {
        Ok(name) if OF_THE_CONNECTION.contains(&name.as_str()) => Err(Error::usage("Recoup sets this header itself")),
        Ok(name) => Ok(name),
        Err(_) => Err(Error::usage("a header's name is made of ASCII letters, digits and `-`")),
    }
}

pub(super) fn header_value(text: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(text)
        .map_err(|_| Error::usage("a header cannot hold a line break or another control character"))?;
    value.set_sensitive(true);
    Ok(value)
}

/// Percent-encodes what a header would garble or lose, so that decoding gives `value` back.
fn escape(value: &str) -> String {
    let escaped = utf8_percent_encode(value, UNSAFE_IN_HEADERS).to_string();
    if value.starts_with(' ') || value.ends_with(' ') { escaped.replace(' ', "%20") } else { escaped }
}

fn add_field(form: &mut Serializer<'_, String>, name: &str, value: &Value) {
    match value {
        Value::Null => {}
        Value::Map(map) => map.iter().for_each(|(key, value)| add_field(form, &format!("{name}[{key}]"), value)),
        Value::List(list) => {
            list.iter().enumerate().for_each(|(at, value)| add_field(form, &format!("{name}[{at}]"), value));
        }
        _ => {
            form.append_pair(name, &value.to_string());
        }
    }
}

fn add_event_headers(event: &Event, headers: &mut HeaderMap) -> Result<()> {
    for (name, value) in event.own_headers()? {
        // `%` stays, since the writer may have encoded the value already.
        let value = header_value(&utf8_percent_encode(&value, &AsciiSet::EMPTY).to_string());
        let place = |error: Error| error.context(format!("the event's `headers`: {name:?}"));
        headers.insert(header_name(&name).map_err(place)?, value.map_err(place)?);
    }
    let ours =
        [("webhook-id", Some(&event.id)), ("recoup-topic", Some(&event.topic)), ("recoup-key", event.key.as_ref())];
    for (name, value) in ours {
        match value {
            Some(value) => headers.insert(name, header_value(&escape(value))?),
            None => headers.remove(name),
        };
    }
    Ok(())
}
