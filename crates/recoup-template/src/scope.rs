//! The names that an expression can see.

use recoup_core::{Map, Row, Value};

pub(crate) const ROW: &str = "row";

/// The names that an expression can see. It only borrows, so making one for each row is free.
#[derive(Debug, Clone, Copy)]
pub struct Scope<'a> {
    vars: &'a Map,
    more: Option<&'a Map>,
    pub(crate) row: Option<Row<'a>>,
}

impl<'a> Scope<'a> {
    /// A scope of these names.
    pub fn new(vars: &'a Map) -> Self {
        Self { vars, more: None, row: None }
    }

    /// Lays `more` over the names given to [`Scope::new`]. There is one such layer, so a second call replaces it.
    #[must_use]
    pub fn with(self, more: &'a Map) -> Self {
        Self { more: Some(more), ..self }
    }

    /// Makes `row` visible as `row`, hiding any entry of that name.
    #[must_use]
    pub fn with_row(self, row: Row<'a>) -> Self {
        Self { row: Some(row), ..self }
    }

    pub(crate) fn get(&self, name: &str) -> Option<&'a Value> {
        self.more.and_then(|more| more.get(name)).or_else(|| self.vars.get(name))
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &'a str> {
        let entries = self.vars.keys().chain(self.more.into_iter().flat_map(Map::keys));
        entries.map(|name| name.as_str()).chain(self.row.map(|_| ROW))
    }
}
