//! A project connected to its store.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::{Duration, Instant},
};

use recoup_core::pace::Pace;
use recoup_store::{Database, Lease};
use tokio::{
    sync::{OnceCell, Semaphore, watch},
    task::JoinSet,
};

use crate::{
    Clock, Error, ErrorKind, Project, Result, define::Checked, dispatch::TermsCache, host, node::Membership,
    unknown_name,
};

/// How long a task tries again while its database is out of reach.
const READ_PATIENCE: Duration = Duration::from_secs(60);

/// Runs pipelines, sends what they record, and answers operators. Clones share one connection pool.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub project: Project,
    pub checked: Checked,
    pub store: Database,
    pub clock: Clock,
    pub terms: TermsCache,
    /// Tell the dispatcher of new work. Polling alone would find it too.
    pub new_items: Signal,
    pub new_events: Signal,
    /// Tells runs that a destination has nothing more to do for now.
    pub went_idle: Signal,
    /// Tells runs and the scheduler of an operator's command. Polling alone would find it too.
    pub new_orders: Signal,
    /// Tells the scheduler of a queued run. Polling alone would find it too.
    pub new_runs: Signal,
    /// One permit for each task that may run.
    pub workers: Arc<Semaphore>,
    pub stopping: watch::Sender<bool>,
    /// The dispatcher's loops, once they are started.
    pub lanes: Mutex<Option<JoinSet<()>>>,
    pub offers: crate::dispatch::Offers,
    pub meters: crate::vitals::Meters,
    /// The feeds that this process has paged about, each with its error.
    pub failing_feeds: Mutex<HashMap<String, Error>>,
    /// Set in a drill.
    pub stage: std::sync::OnceLock<Arc<crate::testing::Stage>>,
    pub lookouts: crate::run::Lookouts,
    found_version: usize,
    pub membership: OnceCell<Membership>,
    databases: HashMap<String, OnceCell<Database>>,
    turns: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
}

pub(crate) type Signal = watch::Sender<()>;

/// Runs a block of reads on the store, again if the connection is lost.
macro_rules! read {
    ($shared:expr, |$tx:ident| $body:expr) => {
        read!($shared, read, |$tx| $body)
    };
    ($shared:expr, $open:ident, |$tx:ident| $body:expr) => {{
        let began = ::std::time::Instant::now();
        loop {
            let result: $crate::Result<_> = async {
                let mut owned = $shared.store.$open().await?;
                let $tx = &mut owned;
                let value: $crate::Result<_> = async { $body }.await;
                owned.finish_reading().await;
                value
            }
            .await;
            if !result.as_ref().is_err_and(|error| $shared.store.is_worth_waiting_for(error, began)) {
                break result;
            }
            $crate::engine::back_off(began).await;
        }
    }};
}
pub(crate) use read;

/// Whether `error` may pass. If so, it first waits a little.
pub(crate) async fn worth_another_try(error: Option<&Error>, failing_since: Instant) -> bool {
    let again =
        error.is_some_and(|error| error.kind() == ErrorKind::Transient) && failing_since.elapsed() < READ_PATIENCE;
    if again {
        back_off(failing_since).await;
    }
    again
}

pub(crate) async fn back_off(failing_since: Instant) {
    tokio::time::sleep((failing_since.elapsed() / 2).clamp(Duration::from_millis(5), Duration::from_secs(1))).await;
}

impl Engine {
    /// Checks the project, connects to its store, and migrates the store if need be.
    ///
    /// # Errors
    /// Of kind `Usage`, before anything is written, if the project has a mistake. Otherwise if the store fails.
    pub async fn connect(project: Project) -> Result<Self> {
        let checked = Checked::new(&project)?;
        let store = connect(&project, project.store.expose()).await.map_err(|error| error.context("store"))?;
        Self::on(project, checked, store).await
    }

    pub(crate) async fn on(project: Project, checked: Checked, store: Database) -> Result<Self> {
        let found_version = store.migrate().await?;
        let clock = match &project.clock {
            Some(clock) => clock.clone(),
            None => Clock::following(store.read().await?.now().await?),
        };
        Ok(Self(Arc::new(Shared {
            databases: project.databases.keys().map(|name| (name.clone(), OnceCell::new())).collect(),
            workers: Arc::new(Semaphore::new(project.workers)),
            new_orders: Signal::default(),
            new_runs: Signal::default(),
            project,
            checked,
            store,
            clock,
            terms: TermsCache::default(),
            new_items: Signal::default(),
            new_events: Signal::default(),
            went_idle: Signal::default(),
            stopping: watch::Sender::new(false),
            lanes: Mutex::default(),
            failing_feeds: Mutex::default(),
            offers: Default::default(),
            meters: Default::default(),
            stage: Default::default(),
            lookouts: Default::default(),
            found_version,
            membership: OnceCell::new(),
            turns: Mutex::default(),
        })))
    }

    /// The project.
    pub fn project(&self) -> &Project {
        &self.0.project
    }

    /// Which database the store is, without its password.
    pub fn store_name(&self) -> &str {
        self.0.store.name()
    }

    /// Asks the store one question, once.
    ///
    /// # Errors
    /// If it does not answer.
    pub async fn ping(&self) -> Result<()> {
        self.0.store.read().await?.now().await.map(drop)
    }

    /// The format version that the store had before [`Engine::connect`] migrated it. A new store had 0.
    pub fn found_version(&self) -> usize {
        self.0.found_version
    }

    /// Ends once a newer Recoup has migrated the store. This process then gets no more work, and should stop.
    pub async fn until_outdated(&self) -> Error {
        loop {
            tokio::time::sleep(self.0.project.lease / 3).await;
            match async { self.0.store.read().await?.check_format().await }.await {
                Err(error) if error.message().starts_with(recoup_store::OUTDATED) => {
                    return error.context(self.store_name());
                }
                _ => {}
            }
        }
    }

    /// Stops claiming work, waits for the requests that are out, records them, and gives up every lease.
    ///
    /// Without it nothing is lost, but those requests become doubtful and leases must run out.
    pub async fn close(&self) {
        self.0.store.wait_out_outages(false);
        self.0.stop_dispatcher().await;
        if let Some(membership) = self.0.membership.get() {
            match tokio::time::timeout(Duration::from_secs(5), membership.end()).await {
                Ok(Ok(())) => {}
                _ => tracing::debug!("could not leave the store; the leases will run out"),
            }
        }
        for database in self.0.databases.values().filter_map(OnceCell::get).chain([&self.0.store]) {
            let _ = tokio::time::timeout(Duration::from_secs(5), database.close()).await;
        }
    }
}

impl Shared {
    pub(crate) async fn acquire(&self, name: &str) -> Result<Option<Lease>> {
        self.node().await?.acquire(name, host::is_dead).await
    }

    /// A lease is this node's, so callers within the process take turns by this.
    pub(crate) fn turn(&self, name: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(name).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(name.to_owned(), Arc::downgrade(&turn));
        turn
    }

    /// The database of this name, or else the store. One that is down holds up only those who ask for it.
    pub(crate) async fn database(&self, name: Option<&str>) -> Result<&Database> {
        let Some(name) = name else { return Ok(&self.store) };
        let (Some(cell), Some(url)) = (self.databases.get(name), self.project.databases.get(name)) else {
            return Err(Error::usage(unknown_name("database", name, self.project.databases.keys())));
        };
        let opened = cell.get_or_try_init(|| connect(&self.project, url.expose())).await;
        opened.map_err(|error| error.context(format!("database `{name}`")))
    }
}

async fn connect(project: &Project, url: &str) -> Result<Database> {
    Database::connect(url, &project.base, connections(project), idle_limit(project)).await
}

/// A task may read on one connection and write on another, and each destination has up to three loops.
pub(crate) fn connections(project: &Project) -> u32 {
    (4 + 2 * project.workers + 3 * project.destinations.len()).try_into().unwrap_or(u32::MAX)
}

/// A frozen node must have lost its locks by the time its work is free.
pub(crate) fn idle_limit(project: &Project) -> Duration {
    Pace::of(project.lease).silence
}
