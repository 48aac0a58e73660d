//! A YAML tree that remembers where each value was written, and typed ways to read it.
//!
//! Scalars stay text until a getter says what they are, so no float or YAML 1.1 rule ever touches one.

mod expand;
mod fields;
mod getters;
mod parse;
pub(crate) mod probe;

use std::{fmt, path::PathBuf, rc::Rc};

pub(crate) use expand::Unset;
use expand::Variable;
pub(crate) use fields::Fields;
use indexmap::IndexMap;
pub(crate) use parse::Reader;

use crate::{ConfigError, redact};

const UNEXPANDED: &str = " (variables expand only under `store`, `databases` and `destinations`)";

/// One file.
pub(crate) struct Source {
    pub path: PathBuf,
    pub text: String,
    /// What readers have asked of its one value, if it is a probe.
    pub asks: Option<std::cell::RefCell<Vec<probe::Ask>>>,
}

/// A place in a file. Lines count from 1 and columns from 0.
#[derive(Clone)]
pub(crate) struct Place {
    pub source: Rc<Source>,
    pub line: usize,
    pub column: usize,
}

/// A value. It is cheap to clone, which is all that an alias does.
#[derive(Clone)]
pub(crate) struct Node {
    /// Where a scalar is. For anything else, where its key is.
    place: Place,
    /// The key that it stands under, for messages.
    key: Option<(Rc<str>, Place)>,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    Null,
    Scalar(Rc<Scalar>),
    List(Rc<[Node]>),
    Map(Rc<Entries>),
}

pub(crate) type Entries = IndexMap<Rc<str>, Node>;

struct Scalar {
    text: String,
    /// Written without quotes or variables, so it may be a number, a bool or a date.
    bare: bool,
    /// The parts of `text` that came from the environment.
    variables: Vec<Variable>,
}

impl Node {
    /// A mistake in this value.
    pub(crate) fn error(&self, message: impl fmt::Display) -> ConfigError {
        let key = self.key.as_ref().map(|(key, _)| format!("{key}: ")).unwrap_or_default();
        if let Some(name) = self.kept_variable() {
            return ConfigError::at(
                &self.place,
                format!("{key}the environment variable `{name}{}", crate::error::NOT_SET),
            );
        }
        let is_unexpanded = matches!(&self.kind, Kind::Scalar(it) if it.bare && it.text.starts_with("${"));
        let message = message.to_string();
        let hint = if is_unexpanded && !message.contains("variable") { UNEXPANDED } else { "" };
        ConfigError::at(&self.place, format!("{key}{message}{hint}"))
    }

    /// A mistake in the key that this value stands under.
    pub(crate) fn key_error(&self, message: impl fmt::Display) -> ConfigError {
        ConfigError::at(self.key_place(), message)
    }

    /// The file and line of its key.
    pub(crate) fn origin(&self) -> String {
        format!("{}:{}", self.key_place().source.path.display(), self.key_place().line)
    }

    /// An error of the library's, at the nearest place to its setting, which is a path from this value.
    pub(crate) fn locate(&self, error: &recoup::Error) -> ConfigError {
        let (mut node, mut path) = (self, error.setting());
        while let Some(child) = path.first().and_then(|step| node.child(step)) {
            (node, path) = (child, &path[1..]);
        }
        let node = error.message().split('`').nth(1).and_then(|name| node.item_naming(name)).unwrap_or(node);
        let mut secrets = vec![redact::split_line(&node.place.source.text, node.place.line).1];
        node.collect_variables(&mut secrets);
        let message = redact::message(error.message(), &secrets);
        match (path, &node.kind) {
            ([_, ..], Kind::Map(_)) => node.error(format!("{}: {message}", path.join("."))),
            _ => node.error(message),
        }
    }

    /// The value under `step`, which is a key or an index.
    pub(crate) fn child(&self, step: &str) -> Option<&Self> {
        match &self.kind {
            Kind::Map(entries) => entries.get(step).or_else(|| (step == "0").then_some(self)),
            Kind::List(items) => match (step.parse::<usize>(), &**items) {
                (Ok(at), _) => items.get(at),
                (Err(_), [only]) => only.child(step),
                (Err(_), _) => None,
            },
            Kind::Null | Kind::Scalar(_) => None,
        }
    }

    /// A map of these entries, in the place of this value.
    pub(crate) fn with_entries(&self, entries: Entries) -> Self {
        self.with(Kind::Map(Rc::new(entries)))
    }

    fn with(&self, kind: Kind) -> Self {
        Self { kind, ..self.clone() }
    }

    fn key_place(&self) -> &Place {
        self.key.as_ref().map_or(&self.place, |(_, place)| place)
    }

    /// The item of a list that is `name`, or is SQL with that parameter.
    fn item_naming(&self, name: &str) -> Option<&Self> {
        let Kind::List(items) = &self.kind else { return None };
        let parameter = format!(":{name}");
        items
            .iter()
            .find(|item| matches!(&item.kind, Kind::Scalar(it) if it.text == name || it.text.contains(&parameter)))
    }

    fn collect_variables<'a>(&'a self, values: &mut Vec<&'a str>) {
        match &self.kind {
            Kind::Null => {}
            Kind::Scalar(scalar) => values.extend(scalar.variables.iter().map(|it| &scalar.text[it.range.clone()])),
            Kind::List(items) => items.iter().for_each(|item| item.collect_variables(values)),
            Kind::Map(entries) => entries.values().for_each(|value| value.collect_variables(values)),
        }
    }
}
