//! What a destination's templates and conditions can see.

use crate::{
    Error, Map, Result, Template, Text, Value,
    handler::{Event, Outgoing},
    unknown_name,
};

pub(super) const OF_ITEMS: &[&str] = &["key", "idempotency_key", "body"];
pub(super) const OF_EVENTS: &[&str] = &["key", "idempotency_key", "body", "topic"];

/// An item or an event on its way out.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub key: Option<&'a str>,
    pub idempotency_key: &'a str,
    pub body: &'a [u8],
    pub event: Option<&'a Event>,
}

impl<'a> From<Outgoing<'a>> for Subject<'a> {
    fn from(Outgoing { key, idempotency_key, body }: Outgoing<'a>) -> Self {
        Self { key: Some(key), idempotency_key, body: body.as_bytes(), event: None }
    }
}

impl<'a> From<&'a Event> for Subject<'a> {
    fn from(event: &'a Event) -> Self {
        Self { key: event.key.as_deref(), idempotency_key: &event.id, body: &event.payload, event: Some(event) }
    }
}

impl Subject<'_> {
    /// The body is parsed only if it is wanted. A payload that is not JSON is text, and a binary one is undefined.
    pub(super) fn vars(self, with_body: bool) -> Map {
        let text = with_body.then(|| str::from_utf8(self.body).ok()).flatten();
        let body = text.map(|text| ("body", Value::from_json(text).unwrap_or_else(|_| text.into())));
        let topic = self.event.map(|event| ("topic", event.topic.as_str().into()));
        let keys = [("key", self.key.into()), ("idempotency_key", self.idempotency_key.into())];
        keys.into_iter().chain(body).chain(topic).map(|(name, value)| (Text::const_new(name), value)).collect()
    }
}

/// Whether a template may use `name`. Its references would miss a use that `default` guards.
pub(super) fn mentions(template: &Template, name: &str) -> bool {
    template.constant().is_none() && template.source().to_string().contains(name)
}

pub(super) fn parse(source: &str, known: &[&str]) -> Result<Template> {
    let template = Template::parse(source)?;
    check(&template, known)?;
    Ok(template)
}

pub(super) fn check(template: &Template, known: &[&str]) -> Result<()> {
    template.references().iter().filter_map(|path| path.first()).try_for_each(|name| check_name("name", name, known))
}

pub(super) fn check_name(what: &str, name: &str, known: &[&str]) -> Result<()> {
    if known.contains(&name) { Ok(()) } else { Err(Error::usage(unknown_name(what, name, known))) }
}
