//! Tasks, with their actions, undos and callbacks.

use std::time::Duration;

use indexmap::IndexMap;
use recoup::{Action, Command, Defaults, Error, FollowUp, Notice, Task, handler::Request, unknown_name};

use crate::{
    Result,
    batch::batch,
    handlers::Registry,
    http::{headers, method},
    retry::Policies,
    sql::sql,
    yaml::{Fields, Node},
};

/// What tasks refer to by name.
pub(crate) struct Shared {
    pub policies: Policies,
    pub registry: Registry,
    pub presets: IndexMap<String, Defaults>,
}

impl Shared {
    /// The settings that a task, its pipeline and the project may each give. Its own keys override its preset.
    pub(crate) fn settings(&self, fields: &mut Fields<'_>) -> Result<Defaults> {
        let find = |name: &str| {
            self.presets.get(name).ok_or_else(|| Error::usage(unknown_name("preset", name, self.presets.keys())))
        };
        let preset = fields.get("preset", |node| node.parse_with(find))?;
        let retry = fields.get("retry", |node| self.policies.retry(node))?;
        let own = Defaults { retry, timeout: fields.get("timeout", timeout)? };
        Ok(own.or(preset.unwrap_or(&Defaults::default())))
    }
}

pub(crate) fn timeout(node: &Node) -> Result<Duration> {
    Some(node.duration()?).filter(|limit| !limit.is_zero()).ok_or_else(|| node.error("must be longer than 0s"))
}

pub(crate) fn task(node: &Node, shared: &Shared) -> Result<Task> {
    node.fields(|fields| {
        let mut task = Task::new(Action::Noop);
        fields.set("after", &mut task.after, Node::names)?;
        task.trigger_rule = fields.get("trigger_rule", Node::parse)?;
        fields.set("role", &mut task.role, Node::parse)?;
        fields.set("allow_failure", &mut task.allow_failure, Node::bool)?;
        fields.set("depends_on_past", &mut task.depends_on_past, Node::bool)?;
        task.settings = shared.settings(fields)?;
        task.undo = fields.get("undo", |node| follow_up(node, shared))?;
        let callbacks = |list: &Node| list.list(|node| follow_up(node, shared));
        fields.set("on_retry", &mut task.on_retry, callbacks)?;
        fields.set("on_failure", &mut task.on_failure, callbacks)?;
        fields.set("on_success", &mut task.on_success, callbacks)?;
        task.action = action(fields, shared, &["run", "sql", "http", "batch", "notify", "noop", "handler"])?;
        Ok(task)
    })
}

fn follow_up(node: &Node, shared: &Shared) -> Result<FollowUp> {
    node.fields(|fields| {
        let settings = shared.settings(fields)?;
        Ok(FollowUp { action: action(fields, shared, &["run", "sql", "http", "notify", "handler"])?, settings })
    })
}

fn action(fields: &mut Fields<'_>, shared: &Shared, kinds: &[&'static str]) -> Result<Action> {
    Ok(match fields.one_of(kinds)? {
        "run" => command(fields)?.into(),
        "sql" => sql(fields)?.into(),
        "http" => fields.need("http", request)?.into(),
        "batch" => fields.need("batch", |node| batch(node, &shared.registry))?.into(),
        "handler" => fields.need("handler", |node| shared.registry.task(node))?,
        "notify" => {
            Notice { to: fields.need("notify", Node::text)?, message: fields.get("message", Node::text_template)? }
                .into()
        }
        _ => fields.need("noop", noop)?,
    })
}

fn command(fields: &mut Fields<'_>) -> Result<Command> {
    let mut command = Command::new(fields.need("run", script)?);
    fields.set("env", &mut command.env, |all| all.named(Node::text_template))?;
    Ok(command)
}

fn script(node: &Node) -> Result<String> {
    Some(node.text()?).filter(|script| !script.trim().is_empty()).ok_or_else(|| node.error("the command is empty"))
}

fn request(node: &Node) -> Result<Request> {
    node.fields(|fields| {
        Ok(Request {
            to: fields.get("to", Node::text)?,
            method: fields.get("method", method)?,
            headers: fields.get("headers", headers)?.unwrap_or_default(),
            body: fields.get("body", Node::template)?,
            success: fields.get("success", Node::expression)?,
            outputs: fields.get("outputs", |all| all.named(Node::template))?.unwrap_or_default(),
            url: fields.need("url", Node::template_source)?,
        })
    })
}

fn noop(node: &Node) -> Result<Action> {
    node.bool()?.then_some(Action::Noop).ok_or_else(|| node.error("can only be `true`"))
}
