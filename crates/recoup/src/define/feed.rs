//! Another service's outbox.

use std::time::Duration;

use recoup_core::feed::{Mapping, Role};

use super::{Cdc, Project, Under, check::check_name, names::one_of};
use crate::{Error, Result};

/// An outbox table in one of the project's other databases, whose events go out as the store's own do.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Feed {
    /// The name of its database.
    pub database: String,
    /// What its rows mean.
    pub mapping: Mapping,
    /// Whether a polled row is deleted once the store has its event. A table that cannot mark rows as sent needs it.
    pub delete: bool,
    /// If set, inserts are read from the log, and the table is not polled.
    pub cdc: Option<Cdc>,
    /// How long it may be out of reach before that pages.
    pub page_after: Duration,
}

impl Feed {
    /// The table of a [`Mapping`] or a [`Preset`](crate::outbox::Preset), in the database of this name.
    pub fn new(database: &str, mapping: impl Into<Mapping>) -> Self {
        let (database, mapping) = (database.to_owned(), mapping.into());
        Self { database, mapping, delete: false, cdc: None, page_after: Duration::from_secs(60) }
    }

    pub(super) fn check(&self, name: &str, project: &Project) -> Result<()> {
        check_name(name)?;
        one_of("database", &self.database, project.databases.keys()).under("database")?;
        if project.routes.is_empty() {
            return Err(Error::usage("its events have nowhere to go; add `outbox.routes`"));
        }
        let table =
            |feed: &Self| (project.databases.get(&feed.database).map(|url| url.expose()), feed.mapping.table.clone());
        if let Some((other, _)) = project.feeds.iter().find(|(other, it)| *other != name && table(it) == table(self)) {
            return Err(Error::usage(format!("`{other}` reads the same table")));
        }
        self.mapping.check()?;
        match &self.cdc {
            Some(cdc) => self.check_capture(cdc, name, project),
            None => self.check_polling(),
        }
    }

    fn check_capture(&self, cdc: &Cdc, name: &str, project: &Project) -> Result<()> {
        let url = |feed: &Self| project.databases.get(&feed.database).map(|url| url.expose());
        if !url(self).is_some_and(|url| url.starts_with("postgres")) {
            return Err(Error::usage("needs PostgreSQL").under("cdc"));
        }
        if self.delete {
            return Err(Error::usage("is for polling; with `cdc` the table is never written to").under("delete"));
        }
        let shares_slot = |(other, it): &(&String, &Self)| {
            *other != name && url(it) == url(self) && it.cdc.as_ref().is_some_and(|it| it.slot(other) == cdc.slot(name))
        };
        match project.feeds.iter().find(shares_slot) {
            Some((other, _)) => Err(Error::usage(format!("`{other}` has the same slot")).under("cdc")),
            None => cdc.check(name).under("cdc"),
        }
    }

    fn check_polling(&self) -> Result<()> {
        match (self.mapping.column(Role::Status), self.delete) {
            (Some(_), false) | (None, true) => Ok(()),
            (None, false) if self.mapping.column(Role::SentAt).is_some() => Ok(()),
            (None, false) => Err(Error::usage(
                "the table has no status column, so polling must delete each row once it is stored; allow that with \
                 `delete: true`, or name `columns.status` or `columns.sent_at`",
            )),
            (Some(_), true) => {
                Err(Error::usage("is for a table with no status column, which `columns: { status: null }` says")
                    .under("delete"))
            }
        }
    }
}
