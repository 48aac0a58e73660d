//! The top level.

use recoup::{Defaults, Project};

use crate::{
    Result, alerts,
    console::console,
    destination::destination,
    handlers::Registry,
    outbox::outbox,
    pipeline::pipeline,
    retention::retention,
    retry::{Policies, policy},
    task::Shared,
    yaml::{Fields, Node},
};

pub(crate) fn whole(root: &Node, registry: Registry) -> Result<Project> {
    root.fields(|top| {
        let mut project = store(top)?;
        rest(top, &mut project, registry)?;
        Ok(project)
    })
}

/// The other keys must still be known ones, or `stor:` would quietly open the default store.
pub(crate) fn store_only(root: &Node) -> Result<Project> {
    root.fields(|top| {
        let project = store(top)?;
        top.skim(|top| rest(top, &mut project.clone(), Registry::Absent))?;
        Ok(project)
    })
}

/// Runs the library's checks, and places what they find.
pub(crate) fn checked(project: Project, root: &Node) -> Result<Project> {
    project.check().map_err(|error| root.locate(&error))?;
    Ok(project)
}

fn store(top: &mut Fields<'_>) -> Result<Project> {
    let mut project = Project::default();
    top.set("store", &mut project.store, Node::secret)?;
    top.set("lease", &mut project.lease, Node::duration)?;
    Ok(project)
}

fn rest(top: &mut Fields<'_>, project: &mut Project, registry: Registry) -> Result<()> {
    let policies = Policies(top.get("policies", |all| all.named(policy))?.unwrap_or_default());
    let mut shared = Shared { policies, registry, presets: Defaults::presets() };
    let presets = top.get("presets", |all| all.named(|node| node.fields(|fields| shared.settings(fields))))?;
    shared.presets.extend(presets.unwrap_or_default());
    top.set("databases", &mut project.databases, |all| all.named(Node::secret))?;
    top.get("console", |node| console(node, project))?;
    top.set("workers", &mut project.workers, Node::count)?;
    top.set("max_retry_delay", &mut project.max_retry_delay, Node::duration)?;
    top.set("defaults", &mut project.defaults, |node| node.fields(|fields| shared.settings(fields)))?;
    top.set("destinations", &mut project.destinations, |all| all.named(|node| destination(node, &shared)))?;
    top.get("outbox", |node| outbox(node, project))?;
    top.set("shutdown_grace", &mut project.shutdown_grace, Node::duration)?;
    top.get("alerts", |node| alerts::of_project(node, project))?;
    top.set("retention", &mut project.retention, retention)?;
    top.set("sensitive", &mut project.sensitive, Node::names)?;
    top.set("pipelines", &mut project.pipelines, |all| all.named(|node| pipeline(node, &shared)))?;
    top.allow(&["include"]);
    Ok(())
}
