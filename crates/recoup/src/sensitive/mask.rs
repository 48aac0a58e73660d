//! Masks sensitive fields by their names, and their values wherever text repeats them.

use std::{collections::BTreeSet, fmt::Write, ops::Range};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::Sensitive;
use crate::{Error, MASKED, Map, Text, Value};

/// A value with fewer bytes turns up inside other words by chance, so it is masked only where it stands alone.
const SHORTEST_INSIDE: usize = 4;

/// Masks what belongs to one row, item, event or run.
pub(crate) struct Mask<'a> {
    sensitive: &'a Sensitive,
    /// The values at hand, by their letters and digits alone, since others print them with other spacing.
    values: Option<AhoCorasick>,
}

impl Sensitive {
    /// A mask that also knows the values of the sensitive ones among `fields`, at any depth.
    pub(crate) fn mask<'v>(&self, fields: impl IntoIterator<Item = (&'v Text, &'v Value)>) -> Mask<'_> {
        let mut waiting: Vec<_> =
            fields.into_iter().take_while(|_| !self.is_empty()).map(|(name, value)| (self.has(name), value)).collect();
        let mut values = BTreeSet::new();
        while let Some((is_sensitive, value)) = waiting.pop() {
            match value {
                Value::Map(map) => {
                    waiting.extend(map.iter().map(|(name, value)| (is_sensitive || self.has(name), value)))
                }
                Value::List(list) => waiting.extend(list.iter().map(|value| (is_sensitive, value))),
                _ if is_sensitive => values.extend(spellings(&value.to_string()).map(|text| letters(&text).0)),
                _ => {}
            }
        }
        values.remove("");
        // This kind is the quickest to build, and fails only past two gigabytes of values.
        let build = || AhoCorasick::builder().kind(Some(AhoCorasickKind::NoncontiguousNFA)).build(&values).ok();
        Mask { sensitive: self, values: (!values.is_empty()).then(build).flatten() }
    }
}

impl Mask<'_> {
    pub(crate) fn text(&self, text: &str) -> String {
        let Some(labelled) = &self.sensitive.labelled else { return text.to_owned() };
        let (mut masked, mut done) = (String::new(), 0);
        for place in self.places(text) {
            if place.start >= done {
                masked.extend([&text[done..place.start], MASKED]);
            }
            done = done.max(place.end);
        }
        masked += &text[done..];
        labelled.replace_all(&masked, format!("${{1}}{MASKED}")).into_owned()
    }

    pub(crate) fn error(&self, error: Error) -> Error {
        if self.sensitive.is_empty() { error } else { Error::new(error.kind(), self.text(&error.to_string())) }
    }

    pub(crate) fn map(&self, map: &Map) -> Map {
        map.iter().map(|(name, value)| (name.clone(), self.field(name, value))).collect()
    }

    pub(crate) fn field(&self, name: &str, value: &Value) -> Value {
        match value {
            Value::Null => Value::Null,
            _ if self.sensitive.has(name) => MASKED.into(),
            Value::Text(text) => self.text(text).into(),
            Value::List(values) => Value::List(values.iter().map(|value| self.field(name, value)).collect()),
            Value::Map(map) => self.map(map).into(),
            _ => value.clone(),
        }
    }

    /// Where `text` repeats a value, in the order of their starts.
    fn places(&self, text: &str) -> Vec<Range<usize>> {
        let Some(values) = &self.values else { return Vec::new() };
        let (letters, starts) = letters(text);
        let found = values.find_overlapping_iter(&letters).filter_map(|found| {
            let (start, last) = (starts[found.start()], starts[found.end() - 1]);
            let end = text.ceil_char_boundary(last + 1);
            let is_alone = !text[..start].ends_with(char::is_alphanumeric)
                && !text[end..].starts_with(char::is_alphanumeric)
                && end - start == found.len();
            (found.len() >= SHORTEST_INSIDE || is_alone).then_some(start..end)
        });
        let mut places: Vec<_> = found.collect();
        places.sort_by_key(|place| place.start);
        places
    }
}

/// A value as it is, and as a URL and as JSON may escape it.
fn spellings(value: &str) -> [String; 3] {
    let mut in_json = String::new();
    for unit in value.encode_utf16() {
        let _ = match u8::try_from(unit).ok().filter(u8::is_ascii) {
            Some(ascii) => in_json.write_char(ascii.into()),
            None => write!(in_json, "\\u{unit:04x}"),
        };
    }
    let in_url = utf8_percent_encode(value, const { &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_') });
    [value.to_owned(), in_url.to_string(), in_json]
}

/// The letters and digits of `text` in lower case, and for each of their bytes where its character starts in `text`.
fn letters(text: &str) -> (String, Vec<usize>) {
    let (mut letters, mut starts) = (String::new(), Vec::new());
    for (start, letter) in text.char_indices().filter(|(_, letter)| letter.is_alphanumeric()) {
        letters.extend(letter.to_lowercase());
        starts.resize(letters.len(), start);
    }
    (letters, starts)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Project;

    #[test]
    fn a_value_is_masked_however_it_is_repeated() {
        let sensitive = Sensitive::of(&Project::new("sqlite:").sensitive(["IBAN", "예금주", "pin"])).unwrap();
        let holder = Value::map([("예금주", "홍길동".into()), ("city", "Seoul".into())]);
        let row = [("iban".into(), "GB29 NWBK-6016".into()), ("holder".into(), holder), ("pin".into(), 40.into())];
        let row = Map::from(row);
        for (text, expected) in [
            ("no account gb29nwbk6016 in Seoul", "no account [masked] in Seoul"),
            ("GET /a/GB29%20NWBK-6016?x=1", "GET /a/[masked]?x=1"),
            (r#"홍길동님 or "\uD64D\uAE38\uB3D9""#, r#"[masked]님 or "\[masked]""#),
            ("HTTP 400 for (40), not 4.0", "HTTP 400 for ([masked]), not 4.0"),
            (r#"{"Iban": "other \" one", "n": 1}"#, r#"{"Iban": [masked], "n": 1}"#),
            ("iban=FR76 3000 6000\nspin=1, 예금주: 김 철수", "iban=[masked]\nspin=1, 예금주: [masked]"),
            ("column `iban`: is too long", "column `iban`: is too long"),
        ] {
            let mask = sensitive.mask(&row);
            assert_eq!((mask.text(text), mask.text(expected)), (expected.into(), expected.into()));
        }
        let masked = Value::from(sensitive.mask(&row).map(&row)).to_json();
        assert_eq!(masked, r#"{"iban":"[masked]","holder":{"예금주":"[masked]","city":"Seoul"},"pin":"[masked]"}"#);
    }
}
