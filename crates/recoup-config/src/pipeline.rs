//! Pipelines and their tasks.

use std::time::Duration;

use recoup::{Action, Command, Defaults, Pipeline, Task};

use crate::{
    Result,
    batch::batch,
    retry::Policies,
    sql::sql,
    yaml::{Fields, Node},
};

pub(crate) fn pipeline(node: &Node, policies: &Policies) -> Result<Pipeline> {
    node.fields(|fields| {
        let mut pipeline = Pipeline::new();
        fields.set("params", &mut pipeline.params, |all| all.named(Node::value))?;
        fields.set("timezone", &mut pipeline.timezone, |node| node.parse_with(recoup::time_zone))?;
        fields.set("defaults", &mut pipeline.defaults, |node| node.fields(|fields| defaults(fields, policies)))?;
        pipeline.tasks = fields.need("tasks", |all| all.named(|node| task(node, policies)))?;
        Ok(pipeline)
    })
}

/// The settings that a task, its pipeline and the project may each give.
pub(crate) fn defaults(fields: &mut Fields<'_>, policies: &Policies) -> Result<Defaults> {
    Ok(Defaults { retry: fields.get("retry", |node| policies.retry(node))?, timeout: fields.get("timeout", timeout)? })
}

fn timeout(node: &Node) -> Result<Duration> {
    Some(node.duration()?).filter(|limit| !limit.is_zero()).ok_or_else(|| node.error("must be longer than 0s"))
}

fn task(node: &Node, policies: &Policies) -> Result<Task> {
    node.fields(|fields| {
        let mut task = Task::new(Action::Noop);
        fields.set("after", &mut task.after, Node::names)?;
        task.trigger_rule = fields.get("trigger_rule", Node::parse)?;
        fields.set("role", &mut task.role, Node::parse)?;
        fields.set("allow_failure", &mut task.allow_failure, Node::bool)?;
        task.settings = defaults(fields, policies)?;
        task.action = match fields.one_of(&["run", "sql", "batch", "noop"])? {
            "run" => command(fields)?.into(),
            "sql" => sql(fields)?.into(),
            "batch" => fields.need("batch", batch)?.into(),
            _ => fields.need("noop", noop)?,
        };
        Ok(task)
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

fn noop(node: &Node) -> Result<Action> {
    node.bool()?.then_some(Action::Noop).ok_or_else(|| node.error("can only be `true`"))
}
