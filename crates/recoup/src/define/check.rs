//! Checks a project, and works out what the engine needs of it.

use std::{collections::BTreeSet, fmt::Display, sync::Arc, time::Duration};

use indexmap::IndexMap;
use recoup_core::{delivery::Rules, gate::Limits};
use recoup_store::Database;

use super::{Action, Alerts, Plan, Project, names::one_of};
use crate::{Error, Result, handler::Handler, sensitive::Sensitive, unknown_name};

const LONGEST_NAME: usize = 100;
const SHORTEST_LEASE: Duration = Duration::from_millis(200);

/// Puts a key in front of an error's setting.
pub(crate) trait Under {
    fn under(self, key: impl Display) -> Self;
}

impl<T> Under for Result<T> {
    fn under(self, key: impl Display) -> Self {
        self.map_err(|error| error.under(key))
    }
}

/// A project with no mistake that can be found ahead.
pub(crate) struct Checked {
    pub outlets: IndexMap<String, Arc<Outlet>>,
    pub plans: IndexMap<String, Arc<Plan>>,
    /// The destinations that alerts and notices go to.
    pub alerted: BTreeSet<String>,
    pub sensitive: Arc<Sensitive>,
}

/// A destination, ready to send.
pub(crate) struct Outlet {
    pub name: String,
    pub handler: Arc<dyn Handler>,
    pub timeout: Duration,
    pub rules: Rules,
    pub limits: Limits,
}

impl Checked {
    pub(crate) fn new(project: &Project) -> Result<Self> {
        Database::check_store_url(project.store.expose()).under("store")?;
        for (name, url) in &project.databases {
            check_name(name).and_then(|()| Database::check_url(url.expose())).under(name).under("databases")?;
        }
        if project.lease < SHORTEST_LEASE {
            return Err(Error::usage("must be 200ms or more").under("lease"));
        }
        if !(1..=1000).contains(&project.workers) {
            return Err(Error::usage("must be between 1 and 1000").under("workers"));
        }
        let mut outlets = IndexMap::new();
        for (name, destination) in &project.destinations {
            let opened = check_name(name).and_then(|()| destination.open(project));
            let (handler, rules) = opened.under(name).under("destinations")?;
            let (timeout, limits) = (destination.timeout, destination.limits());
            outlets.insert(name.clone(), Arc::new(Outlet { name: name.clone(), handler, timeout, rules, limits }));
        }
        let destination = |name: &String| one_of("destination", name, project.destinations.keys());
        for (pattern, name) in &project.routes {
            destination(name)
                .and_then(|()| project.destinations[name].takes(name, "events"))
                .under(pattern)
                .under("routes")
                .under("outbox")?;
        }
        for (name, feed) in &project.feeds {
            feed.check(name, project).under(name).under("databases").under("outbox")?;
        }
        project.paging.check().under("alerts")?;
        // One that has left every route must still hear the end of what it was paged for.
        let for_people = project.destinations.iter().filter(|(_, destination)| destination.for_people().is_some());
        let mut alerted: BTreeSet<_> = for_people.map(|(name, _)| name.clone()).collect();
        let reader = |name: &String| destination(name).and_then(|()| project.destinations[name].takes_notices(name));
        let mut add_receivers = |alerts: &Alerts| {
            alerted.extend(alerts.page.iter().chain(&alerts.log).cloned());
            let page = alerts.page.iter().try_for_each(destination).under("page");
            page.and_then(|()| alerts.log.iter().try_for_each(reader).under("log")).under("alerts")
        };
        add_receivers(&project.alerts)?;
        let mut plans = IndexMap::new();
        for (name, pipeline) in &project.pipelines {
            let named = check_name(name).and_then(|()| pipeline.alerts.iter().try_for_each(&mut add_receivers));
            let plan = named.and_then(|()| Plan::new(project, name, pipeline));
            plans.insert(name.clone(), Arc::new(plan.under(name).under("pipelines")?));
        }
        for planned in plans.values().flat_map(|plan| &plan.tasks) {
            if let Action::Notify(notice) = &planned.definition.action {
                alerted.insert(notice.to.clone());
            }
        }
        Ok(Self { outlets, plans, alerted, sensitive: Sensitive::of(project).under("sensitive")?.into() })
    }

    pub(crate) fn plan(&self, pipeline: &str) -> Result<&Arc<Plan>> {
        self.plans.get(pipeline).ok_or_else(|| Error::not_found(unknown_name("pipeline", pipeline, self.plans.keys())))
    }

    pub(crate) fn outlet(&self, name: &str) -> Result<&Arc<Outlet>> {
        self.outlets.get(name).ok_or_else(|| Error::not_found(unknown_name("destination", name, self.outlets.keys())))
    }
}

/// Names go into run ids, file names and the commands that messages suggest.
pub(super) fn check_name(name: &str) -> Result<()> {
    let plain = name.starts_with(|c: char| c.is_alphanumeric() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-' | '.'));
    if plain && name.chars().count() <= LONGEST_NAME {
        return Ok(());
    }
    Err(Error::usage(format!("a name is up to {LONGEST_NAME} letters, digits, `_`, `-` and `.`")))
}
