//! Keeps secrets out of what is stored, even if a provider echoes them.

use std::{cmp::Reverse, iter};

use percent_encoding::{percent_decode_str, utf8_percent_encode};
use url::Url;

use super::address::RESERVED;
use crate::{Text, Value};

const HIDDEN: &str = "[secret]";
const TAG: &str = "\0";
/// Anything shorter turns up in replies by chance.
const SHORTEST_SECRET: usize = 4;
/// A constant this long may be a secret, if it has a telling name.
const SHORTEST_NAMED: usize = 8;
/// A constant this long may be a token, whatever it is called.
const SHORTEST_TOKEN: usize = 16;
const TELLING_NAMES: [&str; 8] = ["auth", "cookie", "credential", "key", "pass", "secret", "sig", "token"];
const PUBLIC_NAMES: [&str; 3] = ["accept", "content-type", "user-agent"];

#[derive(Clone, Default)]
pub(super) struct Secrets {
    /// Longest first, so that hiding one leaves no part of another that contains it.
    texts: Vec<String>,
    /// Hidden in notes alone: a hook may need a link to the provider.
    hosts: Vec<String>,
}

pub(super) fn is_telling(name: &str) -> bool {
    let name = name.to_lowercase();
    TELLING_NAMES.iter().any(|word| name.contains(word))
}

impl Secrets {
    pub(super) fn add(&mut self, secret: &str) {
        if secret.len() < SHORTEST_SECRET {
            return;
        }
        let encoded = utf8_percent_encode(secret, RESERVED).to_string();
        let decoded = percent_decode_str(secret).decode_utf8_lossy().into_owned();
        for text in [secret.to_owned(), secret.replace('/', "\\/"), encoded, decoded] {
            if !self.texts.contains(&text) {
                self.texts.push(text);
            }
        }
        self.texts.sort_by_key(|text| Reverse(text.len()));
    }

    /// Adds the words of a template that may be secrets, going by their length and by the setting's name.
    pub(super) fn add_setting(&mut self, name: &str, source: &Value) {
        match source {
            Value::Map(map) => map.iter().for_each(|(name, value)| self.add_setting(name, value)),
            Value::List(values) => values.iter().for_each(|value| self.add_setting(name, value)),
            Value::Text(text) if !PUBLIC_NAMES.contains(&&*name.to_lowercase()) => {
                let text = without_tags(text);
                // What touches a tag is usually a prefix, as in `cust_{{ key }}`, which hooks must still see.
                for word in text.split_whitespace() {
                    let is_named = is_telling(name) && !word.contains(TAG);
                    let shortest = if is_named { SHORTEST_NAMED } else { SHORTEST_TOKEN };
                    word.split(TAG)
                        .filter(|part| part.len() >= shortest && part.is_ascii())
                        .for_each(|part| self.add(part));
                }
            }
            _ => {}
        }
    }

    pub(super) fn add_url(&mut self, source: &Value, start: &Url) {
        let text = without_tags(source.as_str().unwrap_or_default());
        let (path, query) = text.split_once('?').unwrap_or((&text, ""));
        let segments = path.split('/').skip(3).map(|segment| ("", segment));
        for (name, value) in segments.chain(query.split('&').map(|pair| pair.split_once('=').unwrap_or(("", pair)))) {
            self.add_setting(name, &value.into());
        }
        self.hosts.extend(start.host_str().filter(|host| host.contains(['.', ':'])).map(str::to_owned));
    }

    /// Text for a person to read, on one line.
    pub(super) fn note(&self, text: &str) -> String {
        let hidden = self.texts.iter().chain(&self.hosts).fold(text.to_owned(), hide);
        // PostgreSQL stores no NUL, and a terminal obeys escapes.
        if hidden.contains(char::is_control) { hidden.replace(char::is_control, " ") } else { hidden }
    }

    /// Hides the secrets in `value`, and says whether it had any.
    pub(super) fn scrub(&self, value: &mut Value) -> bool {
        match value {
            Value::Text(text) if self.are_in(text) => {
                *text = self.hidden(text);
                true
            }
            Value::List(values) => values.iter_mut().fold(false, |found, value| self.scrub(value) | found),
            Value::Map(map) => {
                let in_names = map.keys().any(|name| self.are_in(name));
                if in_names {
                    **map = map.drain(..).map(|(name, value)| (self.hidden(&name), value)).collect();
                }
                map.values_mut().fold(in_names, |found, value| self.scrub(value) | found)
            }
            _ => false,
        }
    }

    fn are_in(&self, text: &str) -> bool {
        self.texts.iter().any(|secret| text.contains(secret))
    }

    fn hidden(&self, text: &str) -> Text {
        self.texts.iter().fold(text.to_owned(), hide).into()
    }
}

fn hide(text: String, secret: &String) -> String {
    if text.contains(secret) { text.replace(secret, HIDDEN) } else { text }
}

/// A template's literal text, with [`TAG`] for each tag.
fn without_tags(source: &str) -> String {
    let source = source.replace("{%", "{{").replace("%}", "}}");
    let mut pieces = source.split("{{");
    let first = pieces.next().unwrap_or_default();
    let rest = pieces.map(|piece| piece.split_once("}}").map_or("", |(_, after)| after));
    iter::once(first).chain(rest).collect::<Vec<_>>().join(TAG)
}
