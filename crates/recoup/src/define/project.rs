//! Everything that one Recoup process knows.

use std::{path::PathBuf, time::Duration};

use indexmap::IndexMap;
use recoup_core::retry::DEFAULT_MAX_DELAY;

use super::{Checked, Console, Defaults, Destination, Feed, Pipeline, Retention, Secret};
use crate::{Clock, Error, Result};

/// A store, and the destinations and pipelines that use it.
#[derive(Clone)]
pub struct Project {
    /// The folder that paths are relative to, and that commands run in.
    pub base: PathBuf,
    /// `sqlite:PATH` or `postgres://…`.
    pub store: Secret,
    /// Other databases, by name.
    pub databases: IndexMap<String, Secret>,
    /// Where the console and the HTTP API listen, and who may use them.
    pub console: Console,
    /// How long the work of a silent process stays its own.
    pub lease: Duration,
    /// How many tasks this process runs at once, over all runs.
    pub workers: usize,
    /// The longest wait of any retry policy.
    pub max_retry_delay: Duration,
    /// Settings for tasks whose pipeline has none.
    pub defaults: Defaults,
    /// Where items, events and alerts go, by name.
    pub destinations: IndexMap<String, Destination>,
    /// Topic patterns, in which `*` stands for any text, and their destinations. The first match wins.
    pub routes: IndexMap<String, String>,
    /// Other services' outboxes, by name.
    pub feeds: IndexMap<String, Feed>,
    /// How long a stop waits for the acknowledgements of events and alerts that are out.
    pub shutdown_grace: Duration,
    /// Who hears of what.
    pub alerts: Alerts,
    /// How often they hear.
    pub paging: Paging,
    /// Where people reach the console, for the links in pages. By default where it listens.
    pub console_url: Option<String>,
    /// The pipelines, by name.
    pub pipelines: IndexMap<String, Pipeline>,
    /// How long finished work is kept.
    pub retention: Retention,
    /// The names of the fields that errors, alerts and listings mask, beside the columns that are marked.
    pub sensitive: Vec<String>,
    /// Whether listings give those fields in full. Errors and alerts still mask them.
    pub show_sensitive: bool,
    /// What tells the time. By default the store's clock.
    pub clock: Option<Clock>,
}

/// The destinations that alerts go to.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Alerts {
    /// For what needs a person.
    pub page: Vec<String>,
    /// For retries, skips and recoveries.
    pub log: Vec<String>,
}

/// When alerts are sent that no single failure causes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Paging {
    /// How often an incident that nobody has acknowledged pages again, if it does.
    pub remind_every: Option<Duration>,
    /// How long a pipeline's retries are gathered for one message.
    pub digest_every: Duration,
    /// How long an event that could be sent may wait before that pages, if it does.
    pub stalled_after: Option<Duration>,
}

impl Default for Paging {
    fn default() -> Self {
        let minutes = |count: u64| Duration::from_secs(60 * count);
        // A stall takes longer than a breaker's `page_after`, so that an outage is paged as one.
        Self { remind_every: Some(minutes(4 * 60)), digest_every: minutes(5), stalled_after: Some(minutes(15)) }
    }
}

impl Paging {
    pub(super) fn check(&self) -> Result<()> {
        let Self { remind_every, digest_every, stalled_after } = *self;
        let all =
            [("remind_every", remind_every), ("digest_every", Some(digest_every)), ("stalled_after", stalled_after)];
        match all.iter().find(|(_, wait)| wait.is_some_and(|wait| wait < Duration::from_secs(1))) {
            Some((key, _)) => Err(Error::usage("must be 1s or more").under(key)),
            None => Ok(()),
        }
    }
}

impl Project {
    /// An empty project on this store.
    pub fn new(store: impl Into<Secret>) -> Self {
        Self {
            base: PathBuf::from("."),
            store: store.into(),
            databases: IndexMap::new(),
            console: Console::default(),
            lease: Duration::from_secs(15),
            workers: 8,
            max_retry_delay: DEFAULT_MAX_DELAY,
            defaults: Defaults::default(),
            destinations: IndexMap::new(),
            routes: IndexMap::new(),
            feeds: IndexMap::new(),
            shutdown_grace: Duration::from_secs(30),
            alerts: Alerts::default(),
            paging: Paging::default(),
            console_url: None,
            pipelines: IndexMap::new(),
            retention: Retention::default(),
            sensitive: Vec::new(),
            show_sensitive: false,
            clock: None,
        }
    }

    /// Sets the folder that paths are relative to.
    #[must_use]
    pub fn base(mut self, folder: impl Into<PathBuf>) -> Self {
        self.base = folder.into();
        self
    }

    /// Adds another database.
    #[must_use]
    pub fn database(mut self, name: &str, url: impl Into<Secret>) -> Self {
        self.databases.insert(name.to_owned(), url.into());
        self
    }

    /// Adds a destination.
    #[must_use]
    pub fn destination(mut self, name: &str, destination: Destination) -> Self {
        self.destinations.insert(name.to_owned(), destination);
        self
    }

    /// Sends the events whose topic matches `pattern`, and no earlier one, to a destination.
    #[must_use]
    pub fn route(mut self, pattern: &str, destination: &str) -> Self {
        self.routes.insert(pattern.to_owned(), destination.to_owned());
        self
    }

    /// Relays another service's outbox too.
    #[must_use]
    pub fn feed(mut self, name: &str, feed: Feed) -> Self {
        self.feeds.insert(name.to_owned(), feed);
        self
    }

    /// Tells a destination of what needs a person.
    #[must_use]
    pub fn page(mut self, destination: &str) -> Self {
        self.alerts.page.push(destination.to_owned());
        self
    }

    /// Masks the columns, params, outputs and fields of bodies and payloads that have these names.
    #[must_use]
    pub fn sensitive<'a>(mut self, names: impl IntoIterator<Item = &'a str>) -> Self {
        self.sensitive.extend(names.into_iter().map(str::to_owned));
        self
    }

    /// Sets how long finished work is kept.
    #[must_use]
    pub fn retention(mut self, retention: Retention) -> Self {
        self.retention = retention;
        self
    }

    /// Adds a pipeline.
    #[must_use]
    pub fn pipeline(mut self, name: &str, pipeline: Pipeline) -> Self {
        self.pipelines.insert(name.to_owned(), pipeline);
        self
    }

    /// False while the store is an SQLite file that nothing has created yet.
    pub fn has_store(&self) -> bool {
        !recoup_store::Database::is_missing(self.store.expose(), &self.base)
    }

    /// Finds every mistake that can be found without a database or an input file.
    ///
    /// # Errors
    /// The first mistake, with [`Error::setting`](crate::Error::setting) giving its path as the configuration names it.
    pub fn check(&self) -> Result<()> {
        Checked::new(self).map(drop)
    }
}
