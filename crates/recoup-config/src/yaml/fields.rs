//! Reads a map of settings. The keys that are asked for are the keys that exist, so none is listed twice.

use recoup::unknown_name;

use super::{Entries, Node, probe::Ask};
use crate::{ConfigError, Result};

/// The settings in one map.
pub(crate) struct Fields<'a> {
    node: &'a Node,
    entries: Entries,
    known: Vec<&'static str>,
}

impl Node {
    /// Reads this map with `read`, and refuses any key that `read` did not ask for.
    pub(crate) fn fields<T>(&self, read: impl FnOnce(&mut Fields<'_>) -> Result<T>) -> Result<T> {
        let mut fields = Fields { node: self, entries: self.entries()?, known: Vec::new() };
        let value = read(&mut fields);
        self.asked(|| Ask::Keys(fields.known.clone()));
        let value = value?;
        fields.unknown_key().map_or(Ok(value), Err)
    }
}

impl Fields<'_> {
    /// An optional setting.
    pub(crate) fn get<T>(&mut self, key: &'static str, read: impl FnOnce(&Node) -> Result<T>) -> Result<Option<T>> {
        if !self.known.contains(&key) {
            self.known.push(key);
        }
        self.entries.get(key).map(|node| node.read_by(read)).transpose()
    }

    /// An optional setting that replaces the default in `target`.
    pub(crate) fn set<T>(
        &mut self,
        key: &'static str,
        target: &mut T,
        read: impl FnOnce(&Node) -> Result<T>,
    ) -> Result<()> {
        if let Some(value) = self.get(key, read)? {
            *target = value;
        }
        Ok(())
    }

    /// A required setting.
    pub(crate) fn need<T>(&mut self, key: &'static str, read: impl FnOnce(&Node) -> Result<T>) -> Result<T> {
        let value = self.get(key, read)?;
        self.node.asked(|| Ask::Needed(key));
        value.ok_or_else(|| self.misspelt(&[key]).unwrap_or_else(|| self.node.error(format!("`{key}` is missing"))))
    }

    /// Accepts keys that are read elsewhere.
    pub(crate) fn allow(&mut self, keys: &[&'static str]) {
        self.known.extend(keys);
    }

    /// Accepts the keys that `read` asks for, without reading their values.
    pub(crate) fn skim(&mut self, read: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let entries = std::mem::take(&mut self.entries);
        read(self)?;
        self.entries = entries;
        Ok(())
    }

    /// Which one of `keys` the map has. Ask for the keys that they all share first, for a better message.
    pub(crate) fn one_of(&mut self, keys: &[&'static str]) -> Result<&'static str> {
        self.allow(keys);
        self.node.asked(|| Ask::OneOf(keys.to_vec()));
        let mut given =
            self.entries.iter().filter_map(|(key, value)| Some((*keys.iter().find(|it| ***it == **key)?, value)));
        match (given.next(), given.next()) {
            (Some((key, _)), None) => Ok(key),
            (Some((first, _)), Some((second, value))) => {
                Err(value.key_error(format!("`{first}` and `{second}` cannot go together; keep one")))
            }
            (None, _) => Err(self.misspelt(keys).unwrap_or_else(|| {
                let other = self.unknown().next().map(|(key, _)| format!("; `{key}` is none of them"));
                self.node.error(format!("needs one of `{}`{}", keys.join("`, `"), other.unwrap_or_default()))
            })),
        }
    }

    /// Places the error of a library call that took these settings.
    pub(crate) fn check<T>(&self, result: recoup::Result<T>) -> Result<T> {
        result.map_err(|error| self.node.locate(&error))
    }

    fn unknown(&self) -> impl Iterator<Item = (&str, &Node)> {
        self.entries.iter().map(|(key, value)| (&**key, value)).filter(|(key, _)| !self.known.contains(key))
    }

    fn unknown_key(&self) -> Option<ConfigError> {
        let (key, value) = self.unknown().next()?;
        // The rest of a value is not quoted here, since the value may be a password.
        let is_rest_of_value = value.is_null() && self.is_on_line_of_earlier_key(key, value);
        Some(value.key_error(match is_rest_of_value {
            true => "this is read as a key with no value; inside `{ }`, text with a comma needs quotes".to_owned(),
            false => unknown_name("key", key, &self.known),
        }))
    }

    fn is_on_line_of_earlier_key(&self, key: &str, value: &Node) -> bool {
        let earlier = self.entries.get_index_of(key).and_then(|at| self.entries.get_index(at.checked_sub(1)?));
        earlier.is_some_and(|(_, earlier)| earlier.place.line == value.place.line)
    }

    /// A key that is missing may be there under a slip, which is then the better error.
    fn misspelt(&self, wanted: &[&str]) -> Option<ConfigError> {
        self.unknown().find_map(|(key, value)| {
            // Keys that are not asked for yet look unknown too, and `max_delay` is no slip for `max`.
            let message = unknown_name("key", key, wanted.iter().filter(|it| it.len().abs_diff(key.len()) <= 1));
            message.ends_with('?').then(|| value.key_error(message))
        })
    }
}
