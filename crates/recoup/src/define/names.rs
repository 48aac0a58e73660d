//! Which names a template may use at each place, so that a misspelt one is found before anything runs.

use std::{cell::RefCell, collections::BTreeSet};

use recoup_core::graph::Graph;
use recoup_store::{Database, Syntax};

use super::{Pipeline, Project};
use crate::{Error, Expression, Result, Template, Text, unknown_name};

const EVERYWHERE: [&str; 7] = ["date", "logical_time", "interval", "params", "run", "task", "tasks"];

/// What is in reach at one place in a task.
#[derive(Clone)]
pub struct Names<'a> {
    project: &'a Project,
    pipeline: &'a Pipeline,
    graph: &'a Graph,
    task: usize,
    /// The tasks whose outputs have been named so far.
    used_tasks: &'a RefCell<BTreeSet<usize>>,
    more: Vec<&'static str>,
    /// The row's columns: none outside a batch, and `None` where only the database knows them.
    columns: Option<Vec<Text>>,
}

impl<'a> Names<'a> {
    pub(crate) fn new(
        project: &'a Project,
        pipeline: &'a Pipeline,
        graph: &'a Graph,
        task: usize,
        used_tasks: &'a RefCell<BTreeSet<usize>>,
    ) -> Self {
        Self { project, pipeline, graph, task, used_tasks, more: Vec::new(), columns: Some(Vec::new()) }
    }

    pub(crate) fn project(&self) -> &'a Project {
        self.project
    }

    /// How SQL is written for a database, or else for the store.
    pub(crate) fn syntax(&self, database: Option<&str>) -> Syntax {
        let url = database.and_then(|name| self.project.databases.get(name));
        url.map_or(Syntax::Standard, |url| Database::syntax_at(url.expose()))
    }

    pub(crate) fn with(&self, more: &[&'static str]) -> Self {
        Self { more: [&self.more, more].concat(), ..self.clone() }
    }

    pub(crate) fn with_row(&self, columns: Option<Vec<Text>>) -> Self {
        Self { columns, ..self.with(&["row"]) }
    }

    pub(crate) fn known_columns(&self) -> Option<&[Text]> {
        self.columns.as_deref()
    }

    pub(crate) fn params(&self) -> impl Iterator<Item = &'a Text> + use<'a> {
        self.pipeline.params.keys()
    }

    /// Checks the names in a template.
    ///
    /// # Errors
    /// If one is not in reach.
    pub fn template(&self, template: &Template) -> Result<()> {
        template.references().iter().try_for_each(|path| self.reference(path))
    }

    /// Checks the names in an expression.
    ///
    /// # Errors
    /// If one is not in reach.
    pub fn expression(&self, expression: &Expression) -> Result<()> {
        expression.references().iter().try_for_each(|path| self.reference(path))
    }

    /// Checks that the row has a column, if its columns are known yet.
    ///
    /// # Errors
    /// If it does not.
    pub fn column(&self, name: &str) -> Result<()> {
        self.columns.as_ref().map_or(Ok(()), |columns| one_of("column", name, columns))
    }

    /// Checks the setting `database`.
    ///
    /// # Errors
    /// If the project has no such database.
    pub fn database(&self, name: Option<&str>) -> Result<()> {
        let known = name.map_or(Ok(()), |name| one_of("database", name, self.project.databases.keys()));
        known.map_err(|error| error.under("database"))
    }

    pub(crate) fn topic(&self, topic: &str) -> Result<()> {
        // With no routes at all, another process relays the outbox.
        let routes = &self.project.routes;
        if routes.is_empty() || routes.keys().any(|pattern| matches(pattern, topic)) {
            return Ok(());
        }
        Err(Error::usage(format!("no pattern under `outbox.routes` matches `{topic}`")))
    }

    fn reference(&self, path: &[String]) -> Result<()> {
        let Some((root, rest)) = path.split_first() else { return Ok(()) };
        one_of("name", root, EVERYWHERE.iter().chain(&self.more))?;
        let Some(field) = rest.first() else { return Ok(()) };
        match root.as_str() {
            "params" => one_of("param", field, self.pipeline.params.keys()),
            "row" => self.column(field),
            "run" => one_of("field of `run`", field, ["id", "pipeline"]),
            "task" if self.follows_task() => one_of("field of `task`", field, ["name", "outputs"]),
            "task" => one_of("field of `task`", field, ["name"]),
            "interval" => one_of("field of `interval`", field, ["start", "end"]),
            "tasks" => self.earlier_task(field, rest.get(1)),
            _ => Ok(()),
        }
    }

    /// Whether the place is in an undo or a callback.
    fn follows_task(&self) -> bool {
        self.more.contains(&"error")
    }

    /// Every name that a path may start with.
    pub(crate) fn roots(&self) -> Vec<&'static str> {
        [&EVERYWHERE[..], &self.more].concat()
    }

    fn earlier_task(&self, name: &str, field: Option<&String>) -> Result<()> {
        let tasks = &self.pipeline.tasks;
        let other = tasks.get_index_of(name).ok_or_else(|| Error::usage(unknown_name("task", name, tasks.keys())))?;
        let is_known = self.used_tasks.borrow().contains(&other) || other == self.task && self.follows_task();
        if !is_known && !self.graph.before([self.task])[other] {
            return Err(Error::usage(format!("`{name}` may not have run yet; add it to `after`")));
        }
        self.used_tasks.borrow_mut().insert(other);
        field.map_or(Ok(()), |field| one_of("field of a task", field, ["outputs", "state"]))
    }
}

pub(super) fn one_of<S: AsRef<str>>(what: &str, name: &str, known: impl IntoIterator<Item = S> + Clone) -> Result<()> {
    match known.clone().into_iter().any(|candidate| candidate.as_ref() == name) {
        true => Ok(()),
        false => Err(Error::usage(unknown_name(what, name, known))),
    }
}

/// Whether `topic` fits `pattern`, in which `*` stands for any text.
pub(crate) fn matches(pattern: &str, topic: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == topic };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = topic.strip_prefix(start).and_then(|topic| topic.strip_suffix(end));
    between.and_then(|left| middle.split('*').try_fold(left, |left, part| Some(left.split_once(part)?.1))).is_some()
}
