//! The fields of a query or a form, and addresses made from them.

use std::{fmt::Display, str::FromStr, time::Duration};

use recoup::browse::Paging;
use serde::Deserialize;

use super::Result;
use crate::Problem;

/// The fields that say where in a list a page begins, and how long it is searched for.
const PLACE: [&str; 3] = ["from", "row", "thorough"];
const PAGE: usize = 50;

/// Names and values, in order. A blank value counts as none, as a form sends it.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Params(pub Vec<(String, String)>);

impl Params {
    pub(super) fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        let named = self.0.iter().filter(move |(known, _)| known == name);
        named.map(|(_, value)| value.trim()).filter(|value| !value.is_empty())
    }

    pub(super) fn text(&self, name: &str) -> &str {
        self.all(name).next().unwrap_or_default()
    }

    pub(super) fn has(&self, name: &str) -> bool {
        !self.text(name).is_empty()
    }

    pub(super) fn parse_all<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Vec<T>> {
        let parse = |text: &str| text.parse().map_err(|error| Problem::bad_request(format!("`{name}`: {error}")));
        self.all(name).map(parse).collect()
    }

    pub(super) fn parse<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        Ok(self.parse_all(name)?.into_iter().next())
    }

    pub(super) fn without(&self, names: &[&str]) -> Self {
        let is_kept = |(name, value): &&(String, String)| !names.contains(&&**name) && !value.is_empty();
        Self(self.0.iter().filter(is_kept).cloned().collect())
    }

    pub(super) fn with(&self, name: &str, value: impl Display) -> Self {
        let mut params = self.without(&[name]);
        params.0.push((name.to_owned(), value.to_string()));
        params.without(&[])
    }

    /// The filter alone, which leads to the first page.
    pub(super) fn filter(&self) -> Self {
        self.without(&PLACE)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `path` with these as its query.
    pub(super) fn on(&self, path: &str) -> String {
        let query = serde_urlencoded::to_string(&self.0).unwrap_or_default();
        if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
    }

    /// A page comes at once, unless the person has asked to search further.
    pub(super) fn paging(&self) -> Paging {
        Paging { size: PAGE, patience: Duration::from_millis(if self.has("thorough") { 5000 } else { 30 }) }
    }
}

/// `path` with these fields as its query.
pub(super) fn address(path: &str, fields: &[(&str, &str)]) -> String {
    fields.iter().fold(Params::default(), |params, (name, value)| params.with(name, value)).on(path)
}

/// The page of a run, pipeline or destination.
pub(super) fn path_of(section: &str, name: &str) -> String {
    let Ok(segment) = askama::filters::urlencode_strict(name);
    format!("{section}/{}", segment.0)
}
