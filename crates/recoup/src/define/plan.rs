//! Checks a pipeline, and lays its tasks, undos and callbacks out for the engine.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use recoup_core::{
    course::{Job, Occasion, Program},
    graph::{Graph, Node},
};

use super::{
    Action, Command, Defaults, FollowUp, Names, Pipeline, Project, Task, Under, check::check_name, names::one_of,
};
use crate::{Deadline, Error, Result, RetryPolicy, Role, Template, handler::Caller, unknown_name};

/// A callback holds up its task's dependents and teardowns, so it never goes without a limit.
const CALLBACK_TIMEOUT: Duration = Duration::from_secs(600);
const MOST_AVERAGED: u32 = 1000;

/// A pipeline, ready to run.
pub(crate) struct Plan {
    pub name: String,
    pub program: Arc<Program>,
    /// One for each of the program's jobs.
    pub tasks: Vec<PlannedTask>,
    index: HashMap<String, usize>,
}

pub(crate) struct PlannedTask {
    pub name: String,
    pub definition: Task,
    pub timeout: Option<Duration>,
    /// The tasks whose outputs it sees: those directly before it, and those that it names.
    pub sees: BTreeSet<usize>,
    /// What makes the request of an `http` action.
    pub caller: Option<Caller>,
}

struct Planner<'a> {
    project: &'a Project,
    pipeline: &'a Pipeline,
    graph: &'a Graph,
    defaults: Defaults,
}

impl Plan {
    pub(super) fn new(project: &Project, name: &str, pipeline: &Pipeline) -> Result<Self> {
        check_limits(pipeline)?;
        let node = |(name, task): (&String, &Task)| Node {
            name: name.clone(),
            after: task.after.clone(),
            rule: task.trigger_rule,
            role: task.role,
            allow_failure: task.allow_failure,
        };
        let graph = Graph::new(&pipeline.tasks.iter().map(node).collect::<Vec<_>>()).under("tasks")?;
        let planner = Planner { project, pipeline, graph: &graph, defaults: pipeline.defaults.or(&project.defaults) };
        let (mut jobs, mut tasks, mut follow_ups) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (name, task)) in pipeline.tasks.iter().enumerate() {
            let (job, planned) = planner.task(index, name, task).under(name).under("tasks")?;
            jobs.push(job);
            tasks.push(planned);
            follow_ups.push(planner.follow_ups(index, name, task).under(name).under("tasks")?);
        }
        let &Pipeline { timeout, retry_budget, max_active_runs, .. } = pipeline;
        let mut program = Program { timeout, retry_budget, max_active_runs, ..Program::new(graph, jobs) };
        for (task, follow_ups) in follow_ups.into_iter().enumerate() {
            for (occasion, job, planned) in follow_ups {
                program.follow(task, occasion, job);
                tasks.push(planned);
            }
        }
        let index = tasks.iter().enumerate().map(|(at, planned)| (planned.name.clone(), at)).collect();
        Ok(Self { name: name.to_owned(), program: Arc::new(program), tasks, index })
    }

    pub(crate) fn find(&self, task: &str) -> Option<usize> {
        self.index.get(task).copied()
    }

    pub(crate) fn index_of(&self, task: &str) -> Result<usize> {
        let names = self.tasks.iter().map(|planned| &planned.name);
        self.find(task).ok_or_else(|| Error::not_found(unknown_name("task", task, names)))
    }
}

impl Planner<'_> {
    fn task(&self, index: usize, name: &str, task: &Task) -> Result<(Job, PlannedTask)> {
        check_name(name)?;
        if task.role == Role::Teardown && task.depends_on_past {
            return Err(
                Error::usage("a teardown always runs, so it cannot wait for another run").under("depends_on_past")
            );
        }
        if task.role == Role::Teardown && task.undo.is_some() {
            return Err(Error::usage("undos run before teardowns, so a teardown cannot have one").under("undo"));
        }
        self.job(index, name, task.clone(), &self.defaults, &[])
    }

    fn follow_ups(&self, index: usize, name: &str, task: &Task) -> Result<Vec<(Occasion, Job, PlannedTask)>> {
        let for_callbacks = Defaults { retry: None, timeout: Some(CALLBACK_TIMEOUT) };
        let mut planned = Vec::new();
        for (occasion, list, defaults) in [
            (Occasion::Retry, &task.on_retry[..], &for_callbacks),
            (Occasion::Failure, &task.on_failure, &for_callbacks),
            (Occasion::Success, &task.on_success, &for_callbacks),
            (Occasion::Undo, task.undo.as_slice(), &self.defaults),
        ] {
            for (at, follow_up) in list.iter().enumerate() {
                let number = if at == 0 { String::new() } else { format!(".{}", at + 1) };
                let name = format!("{name}:{occasion}{number}");
                let job = as_task(follow_up).and_then(|task| self.job(index, &name, task, defaults, &["error"]));
                let (job, task) = if list.len() > 1 { job.under(at) } else { job }.under(occasion)?;
                planned.push((occasion, job, task));
            }
        }
        Ok(planned)
    }

    /// `owner` is the task itself, or the one that it follows.
    fn job(
        &self,
        owner: usize,
        name: &str,
        task: Task,
        defaults: &Defaults,
        more: &[&'static str],
    ) -> Result<(Job, PlannedTask)> {
        let tasks = &self.pipeline.tasks;
        let sees = RefCell::new(tasks[owner].after.iter().filter_map(|before| tasks.get_index_of(before)).collect());
        let names = Names::new(self.project, self.pipeline, self.graph, owner, &sees).with(more);
        let caller = check_action(&task.action, &names)?;
        let settings = task.settings.or(defaults);
        let job = Job {
            retry: settings.retry.unwrap_or_else(RetryPolicy::none).max_delay(self.project.max_retry_delay),
            depends_on_past: task.depends_on_past,
            passes_while_settling: task.batch().and_then(|batch| batch.send.as_ref()).is_some_and(|send| !send.wait),
            ..Job::new(name, task.action.kind())
        };
        let timeout = settings.timeout.or(caller.as_ref().map(Caller::timeout));
        Ok((job, PlannedTask { name: name.to_owned(), definition: task, timeout, sees: sees.into_inner(), caller }))
    }
}

fn as_task(follow_up: &FollowUp) -> Result<Task> {
    let mut task = Task { settings: follow_up.settings.clone(), ..Task::new(follow_up.action.clone()) };
    match &mut task.action {
        Action::Batch(_) => return Err(Error::usage("a batch can only be a task").under("batch")),
        Action::Sql(sql) => {
            for (name, value) in [("error", "{{ error }}"), ("attempt", "{{ attempt }}"), ("task", "{{ task.name }}")] {
                sql.bind.entry(name.into()).or_insert(Template::parse(value)?);
            }
        }
        _ => {}
    }
    Ok(task)
}

fn check_limits(pipeline: &Pipeline) -> Result<()> {
    if pipeline.tasks.is_empty() {
        return Err(Error::usage("a pipeline needs at least one task").under("tasks"));
    }
    if pipeline.max_active_runs == Some(0) {
        return Err(Error::usage("must be 1 or more; `recoup pause` holds a pipeline").under("max_active_runs"));
    }
    if matches!(pipeline.deadline, Some(Deadline::AfterAverage { runs, .. }) if !(1..=MOST_AVERAGED).contains(&runs)) {
        return Err(Error::usage(format!("must be between 1 and {MOST_AVERAGED}")).under("runs").under("deadline"));
    }
    match pipeline.params.iter().find(|(_, default)| default.is_null() && pipeline.schedule.is_some()) {
        Some((name, _)) => {
            Err(Error::usage("a scheduled run needs a default for each param").under(name).under("params"))
        }
        None => Ok(()),
    }
}

fn check_action(action: &Action, names: &Names<'_>) -> Result<Option<Caller>> {
    let of_attempt = &names.with(&["attempt"]);
    match action {
        Action::Noop | Action::Function(_) => {}
        Action::Run(command) => check_command(command, of_attempt)?,
        Action::Sql(sql) => sql.check(of_attempt)?,
        // A batch resumes across attempts, so what it makes of a row must not depend on the attempt.
        Action::Batch(batch) => batch.check(names).under("batch")?,
        Action::Http(request) => return Caller::open(request, of_attempt).map(Some).under("http"),
        Action::Notify(notice) => {
            one_of("destination", &notice.to, names.project().destinations.keys()).under("notify")?;
            names.project().destinations[&notice.to].takes_notices(&notice.to).under("notify")?;
            notice.message.iter().try_for_each(|message| of_attempt.template(message)).under("message")?;
        }
    }
    Ok(None)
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
