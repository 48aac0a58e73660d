//! Which fields are `sensitive`: those that are marked, and those that templates make from them.

mod mask;
mod shown;

use std::collections::BTreeSet;

pub(crate) use mask::Mask;
use regex_lite::{Regex, RegexBuilder};

use crate::{Error, Project, Result, Template, Value, batch::Batch};

const MOST_NAMES: usize = 1000;
const LONGEST_NAME: usize = 100;
/// The field names by which an item's key and whole body go, and an event's key and whole payload.
const ITEM_KEY: &str = "item_key";
const ITEM_BODY: &str = "body";
const EVENT_KEY: &str = "partition_key";
const EVENT_PAYLOAD: &str = "payload";

/// The names of the fields to mask, wherever they occur and in any letter case.
pub(crate) struct Sensitive {
    names: BTreeSet<String>,
    /// Finds `name=value` and `"name": "value"` in free text. Its group is all before the value.
    labelled: Option<Regex>,
}

impl Sensitive {
    const NOTHING: Self = Self { names: BTreeSet::new(), labelled: None };

    pub(crate) fn of(project: &Project) -> Result<Self> {
        if project.sensitive.iter().any(|name| !(1..=LONGEST_NAME).contains(&name.trim().chars().count())) {
            return Err(Error::usage(format!("a field's name has 1 to {LONGEST_NAME} characters")));
        }
        let tasks = project.pipelines.values().flat_map(|pipeline| pipeline.tasks.values());
        let batches: Vec<_> = tasks.filter_map(|task| task.batch()).collect();
        let columns = batches.iter().flat_map(|batch| batch.read.sensitive_columns());
        let marked = project.sensitive.iter().cloned().chain(columns);
        let mut names: BTreeSet<_> = marked.map(|name| name.trim().to_lowercase()).collect();
        if names.is_empty() {
            return Ok(Self::NOTHING);
        }
        let made: Vec<_> = batches.iter().flat_map(|batch| made_fields(batch)).collect();
        loop {
            let (known, used) = (names.len(), pattern(&names, r#"(?:\.\s*|\[\s*['"])"#, r"(?:\W|$)")?);
            names.extend(made.iter().filter(|(_, source)| used.is_match(source)).map(|(name, _)| name.to_lowercase()));
            if names.len() == known {
                // An item keeps its row, but not the params and outputs that its key may hold.
                let in_keys = batches.iter().flat_map(|batch| &batch.send).flat_map(|send| send.key.references());
                if in_keys.filter(|path| path[0] != "row").flatten().any(|name| names.contains(&name.to_lowercase())) {
                    names.insert(ITEM_KEY.to_owned());
                }
                let value = r#"\\?["']?\s*[:=]\s*)(?:"(?:[^"\\]|\\.)*"?|'[^']*'?|\[masked\]|[^\r\n,;&}\])`]+)"#;
                return Ok(Self { labelled: Some(pattern(&names, r"((?:^|[^\w`])", value)?), names });
            }
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        !self.is_empty() && self.names.contains(&name.to_lowercase())
    }
}

/// Matches any of `names` between two patterns.
fn pattern(names: &BTreeSet<String>, before: &str, after: &str) -> Result<Regex> {
    if names.len() > MOST_NAMES {
        return Err(Error::usage(format!("more than the limit of {MOST_NAMES} fields are sensitive")));
    }
    let names: Vec<_> = names.iter().map(|name| regex_lite::escape(name)).collect();
    let pattern = format!("{before}(?:{}){after}", names.join("|"));
    RegexBuilder::new(&pattern).case_insensitive(true).build().map_err(Error::usage)
}

/// Each field that a batch computes, with the text of its template.
fn made_fields(batch: &Batch) -> Vec<(&str, &str)> {
    let hooks = batch.send.iter().flat_map(|send| send.on_delivered.iter().chain(&send.on_refused));
    let emits = batch.emit.iter().chain(hooks.flat_map(|hook| &hook.emit));
    let of_events = emits.flat_map(|emit| [(EVENT_KEY, emit.key.as_ref()), (EVENT_PAYLOAD, emit.payload.as_ref())]);
    let of_item = batch.send.iter().map(|send| (ITEM_BODY, send.body.as_ref()));
    let of_row = batch.set.iter().map(|(name, template)| (name.as_str(), Some(template)));
    let named = of_events.chain(of_item).chain(of_row);
    let mut waiting: Vec<_> =
        named.filter_map(|(name, template)| Some((name, template.map(Template::source)?))).collect();
    let mut fields = Vec::new();
    while let Some((name, source)) = waiting.pop() {
        match source {
            Value::Map(map) => waiting.extend(map.iter().map(|(name, source)| (name.as_str(), source))),
            Value::List(sources) => waiting.extend(sources.iter().map(|source| (name, source))),
            Value::Text(text) => fields.push((name, text.as_str())),
            _ => {}
        }
    }
    fields
}
