//! From a file to a tree: anchors, merge keys, and the limits.

use std::{collections::HashMap, fs::File, io::Read, path::Path, rc::Rc};

use granit_parser::{Event, Marker, Parser, ScalarStyle, ScanError, StrInput, Tag};

use super::{Entries, Kind, Node, Place, Scalar, Source};
use crate::{ConfigError, Result};

const LARGEST_FILE: u64 = 4 << 20;
const DEEPEST: usize = 64;
/// Of all files together, with aliases written out.
const MOST_VALUES: usize = 1_000_000;
const MOST_TEXT: usize = 32 << 20;

const QUOTE_TEMPLATES: &str = "YAML reads `{` as the start of a map, so put the whole value in quotes: \"{{ … }}\"";

/// Reads files, within one budget.
#[derive(Default)]
pub(crate) struct Reader {
    values: usize,
    text: usize,
}

struct Builder<'a> {
    source: &'a Rc<Source>,
    parser: Parser<'a, StrInput<'a>>,
    spent: &'a mut Reader,
    anchors: HashMap<usize, Node>,
}

impl Reader {
    pub(crate) fn read(&mut self, path: &Path) -> Result<Node> {
        let source = read_text(path)?;
        let parser = Parser::new_from_str(&source.text);
        Builder { source: &source, parser, spent: self, anchors: HashMap::new() }.document()
    }
}

fn read_text(path: &Path) -> Result<Rc<Source>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
    if read.map_err(|error| ConfigError::unreadable(path, error))? as u64 > LARGEST_FILE {
        return Err(ConfigError::unreadable(path, "it is larger than the limit of 4 MiB"));
    }
    let text = String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned();
    let source = Rc::new(Source { path: path.to_owned(), text, asks: None });
    let Err(error) = std::str::from_utf8(&bytes) else { return Ok(source) };
    let line = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
    Err(ConfigError::at(&Place { source, line, column: 0 }, "this line is not UTF-8; save the file as UTF-8"))
}

impl<'a> Builder<'a> {
    fn document(mut self) -> Result<Node> {
        let mut root = None;
        while let Some((event, place)) = self.next()? {
            match event {
                Event::DocumentStart { .. } if root.is_some() => {
                    return Err(ConfigError::at(&place, "a file holds one YAML document; use `include` for more"));
                }
                event if event.is_node() => root = Some(self.node(event, place, 0)?),
                _ => {}
            }
        }
        // An empty file is more likely cut short than meant, and would quietly name the default store.
        let start = Place { source: Rc::clone(self.source), line: 1, column: 0 };
        root.filter(|root| !root.is_null()).ok_or_else(|| ConfigError::at(&start, "the file has no settings"))
    }

    fn node(&mut self, event: Event<'a>, place: Place, depth: usize) -> Result<Node> {
        let (anchor, is_text) = (event.anchor_id(), is_text(event.tag(), &place)?);
        let kind = match event {
            Event::Alias { anchor_id, .. } => {
                let anchored = self.anchors.get(&anchor_id).cloned();
                let node =
                    anchored.ok_or_else(|| ConfigError::at(&place, "an alias cannot be inside its own anchor"))?;
                self.spend_again(&node, &place, depth)?;
                return Ok(node);
            }
            Event::Scalar { value, style, .. } => {
                self.spend(value.len(), &place, depth)?;
                let bare = matches!(style, ScalarStyle::Plain { .. }) && !is_text;
                match &*value {
                    "" | "~" | "null" | "Null" | "NULL" if bare => Kind::Null,
                    _ => Kind::Scalar(Rc::new(Scalar { text: value.into_owned(), bare, variables: Vec::new() })),
                }
            }
            Event::SequenceStart { .. } => {
                self.spend(0, &place, depth)?;
                let items = std::iter::from_fn(|| self.child(depth).transpose());
                Kind::List(items.collect::<Result<_>>()?)
            }
            _ => {
                self.spend(0, &place, depth)?;
                Kind::Map(Rc::new(self.entries(&place, depth)?))
            }
        };
        let node = Node { place, key: None, kind };
        self.anchors.extend(anchor.map(|id| (id, node.clone())));
        Ok(node)
    }

    /// The next value in a list or map, or `None` at its end.
    fn child(&mut self, depth: usize) -> Result<Option<Node>> {
        let next = self.next()?.filter(|(event, _)| event.is_node());
        next.map(|(event, place)| self.node(event, place, depth + 1)).transpose()
    }

    fn entries(&mut self, start: &Place, depth: usize) -> Result<Entries> {
        let mut written = Entries::new();
        while let Some(key) = self.child(depth)? {
            let name: Rc<str> = match &key.kind {
                Kind::Scalar(scalar) => scalar.text.as_str().into(),
                Kind::Map(_) => return Err(ConfigError::at(start, QUOTE_TEMPLATES)),
                Kind::Null | Kind::List(_) => return Err(key.error("a key must be text; put it in quotes")),
            };
            if let Some(first) = written.get(&name) {
                return Err(
                    key.error(format!("duplicate key `{name}`; the first is on line {}", first.key_place().line))
                );
            }
            let value = self.child(depth)?.unwrap_or_else(|| key.with(Kind::Null));
            written.insert(Rc::clone(&name), value.under(name, key.place));
        }
        merged(written)
    }

    fn next(&mut self) -> Result<Option<(Event<'a>, Place)>> {
        let next = self.parser.next().transpose().map_err(|error| self.syntax_error(&error))?;
        Ok(next.map(|(event, span)| (event, self.place(&span.start))))
    }

    fn place(&self, marker: &Marker) -> Place {
        Place { source: Rc::clone(self.source), line: marker.line(), column: marker.col() }
    }

    fn syntax_error(&self, error: &ScanError) -> ConfigError {
        let place = self.place(error.marker());
        let line = self.source.text.lines().nth(place.line.saturating_sub(1)).unwrap_or_default();
        let unquoted = |start| line.split_once(start).is_some_and(|(before, _)| !before.contains(['"', '\'']));
        let hint = if unquoted("{{") || unquoted("{%") {
            format!("; {QUOTE_TEMPLATES}")
        } else if unquoted("${") && line.split("${").next().is_some_and(|before| before.contains(['{', '['])) {
            "; inside `{ }` or `[ ]`, put a variable in quotes: \"${NAME}\"".to_owned()
        } else if line.chars().nth(place.column) == Some('*') {
            "; YAML reads a leading `*` as an alias, so put a pattern in quotes".to_owned()
        } else {
            String::new()
        };
        ConfigError::at(&place, format!("this is not valid YAML: {}{hint}", error.info()))
    }

    fn spend(&mut self, text: usize, place: &Place, depth: usize) -> Result<()> {
        (self.spent.values, self.spent.text) = (self.spent.values + 1, self.spent.text + text);
        if depth > DEEPEST {
            return Err(ConfigError::at(place, format!("values are nested deeper than the limit of {DEEPEST}")));
        }
        if self.spent.values > MOST_VALUES || self.spent.text > MOST_TEXT {
            let limit = "with aliases written out, the configuration is past the limit of 1,000,000 values or 32 MiB";
            return Err(ConfigError::at(place, limit));
        }
        Ok(())
    }

    /// An alias costs what its anchor did, since whatever reads the tree reads it again.
    fn spend_again(&mut self, node: &Node, alias: &Place, depth: usize) -> Result<()> {
        let key = node.key.as_ref().map_or(0, |(key, _)| key.len());
        self.spend(key + if let Kind::Scalar(scalar) = &node.kind { scalar.text.len() } else { 0 }, alias, depth)?;
        match &node.kind {
            Kind::List(items) => items.iter().try_for_each(|item| self.spend_again(item, alias, depth + 1)),
            Kind::Map(entries) => entries.values().try_for_each(|value| self.spend_again(value, alias, depth + 1)),
            Kind::Null | Kind::Scalar(_) => Ok(()),
        }
    }
}

impl Node {
    fn under(mut self, key: Rc<str>, place: Place) -> Self {
        if let Kind::List(items) = &self.kind {
            let named = |item: &Self| Self { key: Some((Rc::clone(&key), item.place.clone())), ..item.clone() };
            self.kind = Kind::List(items.iter().map(named).collect());
        }
        if !matches!(self.kind, Kind::Scalar(_)) {
            self.place = place.clone();
        }
        Self { key: Some((key, place)), ..self }
    }
}

/// Applies `<<`. A map's own keys win, and then the earlier of the merged maps.
fn merged(mut written: Entries) -> Result<Entries> {
    let Some(bases) = written.shift_remove("<<") else { return Ok(written) };
    let mut entries = Entries::new();
    for (key, value) in bases.list(Node::entries)?.into_iter().flatten() {
        entries.entry(key).or_insert(value);
    }
    entries.extend(written);
    Ok(entries)
}

fn is_text(tag: Option<&Tag>, place: &Place) -> Result<bool> {
    match tag {
        Some(tag) if !tag.is_yaml_core_schema_tag("str") => {
            Err(ConfigError::at(place, "YAML reads a leading `!` as a tag, so put the whole value in quotes"))
        }
        _ => Ok(tag.is_some()),
    }
}
