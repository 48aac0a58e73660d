//! Checks a project, and works out what the engine needs of it.

use std::{cell::RefCell, collections::BTreeSet, fmt::Display, sync::Arc, time::Duration};

use indexmap::IndexMap;
use recoup_core::{
    delivery::Rules,
    gate::Limits,
    graph::{Graph, Node},
};
use recoup_store::Database;

use super::{Action, Command, Names, Pipeline, Project, Task, names::one_of};
use crate::{Error, Result, RetryPolicy, handler::Handler, unknown_name};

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
}

/// A destination, ready to send.
pub(crate) struct Outlet {
    pub name: String,
    pub handler: Arc<dyn Handler>,
    pub timeout: Duration,
    pub rules: Rules,
    pub limits: Limits,
}

/// A pipeline, ready to run. Tasks are known by their place in it.
pub(crate) struct Plan {
    pub name: String,
    pub graph: Graph,
    pub tasks: Vec<PlannedTask>,
}

pub(crate) struct PlannedTask {
    pub name: String,
    pub definition: Task,
    pub retry: RetryPolicy,
    pub timeout: Option<Duration>,
    /// The tasks whose outputs it sees: those directly before it, and those that it names.
    pub sees: BTreeSet<usize>,
}

impl Checked {
    pub(crate) fn new(project: &Project) -> Result<Self> {
        Database::check_url(project.store.expose()).under("store")?;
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
            let (timeout, limits) = (destination.timeout, destination.limits.clone());
            outlets.insert(name.clone(), Arc::new(Outlet { name: name.clone(), handler, timeout, rules, limits }));
        }
        let destination = |name: &String| one_of("destination", name, project.destinations.keys());
        for (pattern, name) in &project.routes {
            destination(name).under(pattern).under("routes").under("outbox")?;
        }
        project.alerts.page.iter().try_for_each(destination).under("page").under("alerts")?;
        project.alerts.log.iter().try_for_each(destination).under("log").under("alerts")?;
        let mut plans = IndexMap::new();
        for (name, pipeline) in &project.pipelines {
            let plan = check_name(name).and_then(|()| plan(project, name, pipeline).under("tasks"));
            plans.insert(name.clone(), Arc::new(plan.under(name).under("pipelines")?));
        }
        Ok(Self { outlets, plans })
    }

    pub(crate) fn plan(&self, pipeline: &str) -> Result<&Arc<Plan>> {
        self.plans.get(pipeline).ok_or_else(|| Error::usage(unknown_name("pipeline", pipeline, self.plans.keys())))
    }

    pub(crate) fn outlet(&self, name: &str) -> Result<&Arc<Outlet>> {
        self.outlets.get(name).ok_or_else(|| Error::usage(unknown_name("destination", name, self.outlets.keys())))
    }
}

impl Plan {
    pub(crate) fn index_of(&self, task: &str) -> Result<usize> {
        let found = self.tasks.iter().position(|planned| planned.name == task);
        found.ok_or_else(|| Error::usage(unknown_name("task", task, self.tasks.iter().map(|planned| &planned.name))))
    }
}

fn plan(project: &Project, name: &str, pipeline: &Pipeline) -> Result<Plan> {
    if pipeline.tasks.is_empty() {
        return Err(Error::usage("a pipeline needs at least one task"));
    }
    let node = |(name, task): (&String, &Task)| Node {
        name: name.clone(),
        after: task.after.clone(),
        rule: task.trigger_rule,
        role: task.role,
        allow_failure: task.allow_failure,
    };
    let graph = Graph::new(&pipeline.tasks.iter().map(node).collect::<Vec<_>>())?;
    let defaults = pipeline.defaults.or(&project.defaults);
    let mut tasks = Vec::new();
    for (index, (name, task)) in pipeline.tasks.iter().enumerate() {
        let sees = RefCell::new(task.after.iter().filter_map(|before| pipeline.tasks.get_index_of(before)).collect());
        let names = Names::new(project, pipeline, &graph, index, &sees);
        check_name(name).and_then(|()| check_action(&task.action, &names)).under(name)?;
        let settings = task.settings.or(&defaults);
        tasks.push(PlannedTask {
            name: name.clone(),
            definition: task.clone(),
            retry: settings.retry.unwrap_or_else(RetryPolicy::none).max_delay(project.max_retry_delay),
            timeout: settings.timeout,
            sees: sees.into_inner(),
        });
    }
    Ok(Plan { name: name.to_owned(), graph, tasks })
}

fn check_action(action: &Action, names: &Names<'_>) -> Result<()> {
    match action {
        Action::Noop | Action::Function(_) => Ok(()),
        Action::Run(command) => check_command(command, &names.with(&["attempt"])),
        Action::Sql(sql) => sql.check(&names.with(&["attempt"])),
        // A batch resumes across attempts, so what it makes of a row must not depend on the attempt.
        Action::Batch(batch) => batch.check(names).under("batch"),
    }
}

fn check_command(command: &Command, names: &Names<'_>) -> Result<()> {
    // Other tools' own braces, such as `{{.State}}`, are left alone.
    let ours = |tag: &str| {
        ["date", "logical_time", "interval.", "params.", "run.", "tasks."]
            .iter()
            .any(|name| tag.trim_start().starts_with(name))
    };
    if command.script.split("{{").skip(1).any(ours) {
        return Err(
            Error::usage("a command is never templated; set the value under `env` and write \"$NAME\"").under("run")
        );
    }
    for (name, template) in &command.env {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(Error::usage("this cannot be the name of a variable").under(name).under("env"));
        }
        names.template(template).under(name).under("env")?;
    }
    Ok(())
}

/// Names go into run ids, file names and the commands that messages suggest.
fn check_name(name: &str) -> Result<()> {
    let plain = name.starts_with(|c: char| c.is_alphanumeric() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-' | '.'));
    if plain && name.chars().count() <= LONGEST_NAME {
        return Ok(());
    }
    Err(Error::usage(format!("a name is up to {LONGEST_NAME} letters, digits, `_`, `-` and `.`")))
}
