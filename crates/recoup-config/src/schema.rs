//! The JSON Schema, learnt from the readers, so that a key is defined in one place.
//!
//! Each place in the configuration is given made-up values of every shape, inside a file that is right up to there.
//! What the readers ask of those values says what the place takes, and which places lie below it.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use recoup::Error;
use serde_json::{Map, Value as Json, json};

use crate::{
    handlers::Registry,
    project,
    yaml::{Entries, Node, probe::Ask},
};

/// A reader goes past a required key only if its value is right. One of these must do, or one of its choices.
const SAMPLES: [&str; 8] = ["0", "true", "1s", "select 1", "0 0 * * *", "06:00", "${NAME}", SHA256];
const SHA256: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

/// Reads a whole configuration that has this value in one place.
type Place<'a> = &'a dyn Fn(Node);

/// What is known of one place.
#[derive(Default)]
struct Learnt {
    /// A schema for each shape that it takes.
    shapes: Vec<Json>,
    /// A value that its reader takes.
    sample: Option<Node>,
    /// The names that it takes, any of which may bring further keys beside it.
    choices: Vec<&'static str>,
}

/// The maps of settings, each once however many places take it.
#[derive(Default)]
struct Definitions(Map<String, Json>);

/// A JSON Schema (draft 7) of the configuration, for editors. It knows keys, types and choices, and leaves names,
/// templates and SQL to [`load`](crate::load).
///
/// ```
/// assert!(recoup_config::schema()?["properties"]["workers"].is_object());
/// # Ok::<(), recoup::Error>(())
/// ```
///
/// # Errors
/// Only for a fault in this crate: a required key for which no value can be made up.
pub fn schema() -> recoup::Result<Json> {
    let mut definitions = Definitions::default();
    let read = |root: Node| drop(root.read_by(|root| project::whole(root, Registry::Absent)));
    let (mut schema, _) = definitions.settings(&read)?;
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "Recoup's configuration".into();
    let variable = json!({ "type": "string", "pattern": "\\$\\{" });
    definitions.0.insert("variable".into(), variable);
    schema["definitions"] = definitions.0.into();
    Ok(schema)
}

impl Definitions {
    fn learn(&mut self, name: &str, place: Place<'_>) -> recoup::Result<Learnt> {
        let (text, map) = (Node::of_text("?"), Node::of_entries(Entries::new()));
        let of_text = text.asks(place);
        // Nothing is asked of a value that is read elsewhere.
        if of_text.contains(&Ask::Anything) || of_text == [Ask::Taken(true)] || of_text.is_empty() {
            return Ok(Learnt { shapes: vec![json!({})], sample: Some(text), choices: Vec::new() });
        }
        let mut learnt = scalar(&of_text, place);
        if is_taken(&Node::null().asks(place)) {
            learnt.shapes.push(json!({ "type": "null" }));
        }
        let of_map = map.asks(place);
        if of_map.iter().any(|ask| matches!(ask, Ask::Keys(_))) {
            let (schema, sample) = self.settings(place)?;
            learnt.shapes.push(self.refer_to(name, schema));
            learnt.sample = learnt.sample.or(sample);
        } else if of_map.contains(&Ask::Entries) {
            let each = self.learn(&format!("{name}-entry"), &|value| place(with(&Entries::new(), "name", value)))?;
            learnt.shapes.push(json!({ "type": "object", "additionalProperties": each.schema() }));
            learnt.sample = learnt.sample.or(Some(map));
        }
        if Node::of_item(text).asks(place).contains(&Ask::Items) {
            let each = self.learn(name, &|item| place(Node::of_item(item)))?;
            learnt.shapes.push(json!({ "type": "array", "items": each.schema() }));
        }
        Ok(learnt)
    }

    /// Follows a map's reader down each of its branches. Gives its schema, and a map that it takes.
    fn settings(&mut self, place: Place<'_>) -> recoup::Result<(Json, Option<Node>)> {
        let (mut keys, mut alternatives) = (IndexMap::<&str, Learnt>::new(), Vec::new());
        let (mut branches, mut required, mut sample) = (vec![Entries::new()], None::<BTreeSet<&str>>, None);
        while let Some(entries) = branches.pop() {
            let asks = Node::of_entries(entries.clone()).asks(place);
            let (mut needed, mut one_of) = (BTreeSet::new(), &[][..]);
            for ask in &asks {
                match ask {
                    Ask::Needed(key) => drop(needed.insert(*key)),
                    Ask::OneOf(keys) => one_of = keys,
                    _ => {}
                }
            }
            let known = keys_in(&asks);
            for key in &known {
                if keys.contains_key(key) {
                    continue;
                }
                let learnt = self.learn(key, &|value| place(with(&entries, key, value))).map_err(|it| it.under(key))?;
                let chosen = learnt.choices.iter().map(|choice| with(&entries, key, Node::of_text(choice)));
                let brings_keys = |map: &Node| keys_in(&map.asks(place)).iter().any(|key| !known.contains(key));
                let is_optional = !needed.contains(key) && !one_of.contains(key);
                branches.extend(chosen.filter(|map| is_optional && brings_keys(map)).flat_map(|map| map.entries()));
                keys.insert(key, learnt);
            }
            let has = |key: &&str| entries.contains_key(*key);
            let next = match one_of.iter().any(has) || one_of.is_empty() {
                true => Vec::from_iter(needed.iter().copied().find(|key| !has(key))),
                false => one_of.to_vec(),
            };
            for key in &next {
                let no_sample = || Error::failed("the schema needs a sample of this required key").under(key);
                branches.extend(with(&entries, key, keys[key].sample.clone().ok_or_else(no_sample)?).entries());
            }
            if next.is_empty() {
                alternatives = one_of.iter().map(|key| json!({ "required": [key] })).collect();
                required = Some(required.map_or(needed.clone(), |so_far| &so_far & &needed));
                sample = sample.or(is_taken(&asks).then(|| Node::of_entries(entries)));
            }
        }
        let properties: Map<_, _> = keys.into_iter().map(|(key, learnt)| (key.to_owned(), learnt.schema())).collect();
        let mut schema = json!({ "type": "object", "properties": properties, "additionalProperties": false });
        if let Some(required) = required.filter(|keys| !keys.is_empty()) {
            schema["required"] = json!(required);
        }
        if !alternatives.is_empty() {
            schema["oneOf"] = alternatives.into();
        }
        Ok((schema, sample))
    }

    fn refer_to(&mut self, name: &str, schema: Json) -> Json {
        let same = self.0.iter().find(|(_, known)| **known == schema).map(|(name, _)| name.clone());
        let name = same.unwrap_or_else(|| {
            let name = if self.0.contains_key(name) { format!("{name}-{}", self.0.len()) } else { name.to_owned() };
            self.0.insert(name.clone(), schema);
            name
        });
        reference(&name)
    }
}

impl Learnt {
    fn schema(mut self) -> Json {
        if self.shapes.len() == 1 { self.shapes.remove(0) } else { json!({ "anyOf": self.shapes }) }
    }
}

/// What a place takes of single values, going by what was asked of a text that is hardly ever right.
fn scalar(asks: &[Ask], place: Place<'_>) -> Learnt {
    let times = |wanted: Ask| asks.iter().filter(|ask| **ask == wanted).count();
    if times(Ask::Text) == 0 {
        return Learnt::default();
    }
    let choices = asks.iter().flat_map(|ask| if let Ask::Choices(choices) = ask { &choices[..] } else { &[] });
    let choices = Vec::from_iter(choices.copied());
    let narrow = [
        (times(Ask::Bool), json!({ "type": "boolean" })),
        (times(Ask::Count), json!({ "type": "integer", "minimum": 0 })),
        (if choices.is_empty() { 0 } else { times(Ask::Exactly) }, json!({ "enum": choices })),
    ];
    let shapes = match narrow.into_iter().find(|(narrowed, _)| *narrowed == times(Ask::Text)) {
        Some((_, schema)) => vec![schema, reference("variable")],
        None if choices.is_empty() => vec![json!({ "type": ["string", "number", "boolean"] })],
        None => vec![json!({ "type": "string", "examples": choices })],
    };
    let mut samples = choices.iter().chain(&SAMPLES).map(|text| Node::of_text(text));
    let sample = if is_taken(asks) { Some(Node::of_text("?")) } else { samples.find(|it| is_taken(&it.asks(place))) };
    Learnt { shapes, sample, choices: if times(Ask::Bool) > 0 { vec!["true", "false"] } else { choices } }
}

/// A value may be read twice, and then the last reader decides.
fn is_taken(asks: &[Ask]) -> bool {
    asks.iter().rfind(|ask| matches!(ask, Ask::Taken(_))) == Some(&Ask::Taken(true))
}

fn keys_in(asks: &[Ask]) -> Vec<&'static str> {
    asks.iter().flat_map(|ask| if let Ask::Keys(keys) = ask { &keys[..] } else { &[] }).copied().collect()
}

fn with(entries: &Entries, key: &str, value: Node) -> Node {
    Node::of_entries(entries.clone().into_iter().chain([(key.into(), value)]).collect())
}

fn reference(name: &str) -> Json {
    json!({ "$ref": format!("#/definitions/{name}") })
}
