//! Pipelines: their schedule and limits.

use recoup::{Deadline, Error, Pipeline, Schedule};

use crate::{
    Result, alerts,
    task::{Shared, task, timeout},
    yaml::Node,
};

const AVERAGED_RUNS: u32 = 10;

pub(crate) fn pipeline(node: &Node, shared: &Shared) -> Result<Pipeline> {
    node.fields(|fields| {
        let mut pipeline = Pipeline::new();
        fields.set("params", &mut pipeline.params, |all| all.named(Node::value))?;
        let zone = fields.get("timezone", |node| node.parse_with(recoup::time_zone))?;
        let has_zone = zone.map(|zone| pipeline.timezone = zone).is_some();
        pipeline.schedule = fields.get("schedule", |node| schedule(node, &mut pipeline, has_zone))?;
        pipeline.timeout = fields.get("timeout", timeout)?;
        pipeline.deadline = fields.get("deadline", deadline)?;
        pipeline.retry_budget = fields.get("retry_budget", Node::count)?;
        pipeline.max_active_runs = fields.get("max_active_runs", Node::count)?;
        pipeline.alerts = fields.get("alerts", |node| node.fields(alerts::routes))?;
        fields.set("defaults", &mut pipeline.defaults, |node| node.fields(|fields| shared.settings(fields)))?;
        pipeline.tasks = fields.need("tasks", |all| all.named(|node| task(node, shared)))?;
        Ok(pipeline)
    })
}

/// A schedule's zone is its pipeline's, so it may be given in either place.
fn schedule(node: &Node, pipeline: &mut Pipeline, has_zone: bool) -> Result<Schedule> {
    if node.is_scalar() {
        return node.parse_with(Schedule::new);
    }
    node.fields(|fields| {
        fields.set("timezone", &mut pipeline.timezone, |node| match has_zone {
            true => Err(node.error("the pipeline has a `timezone` already; keep one")),
            false => node.parse_with(recoup::time_zone),
        })?;
        let catchup = fields.get("catchup", Node::bool)?.unwrap_or_default();
        let start = fields.get("start", |node| node.parse_with(|text| pipeline.time(text)))?;
        Ok(Schedule { cron: fields.need("cron", Node::parse)?, catchup, start })
    })
}

fn deadline(node: &Node) -> Result<Deadline> {
    if node.is_scalar() {
        return node.duration().map(Deadline::AfterLogicalTime);
    }
    node.fields(|fields| {
        if fields.one_of(&["after", "at"])? == "at" {
            return fields.need("at", fixed_time);
        }
        let wait = fields.need("after", Node::duration)?;
        let from = |name: &str| match name {
            "logical_time" => Ok(Deadline::AfterLogicalTime(wait)),
            "queued" => Ok(Deadline::AfterQueueing(wait)),
            "average_runtime" => Ok(Deadline::AfterAverage { runs: AVERAGED_RUNS, margin: wait }),
            _ => Err(Error::unknown_choice("start", name, ["logical_time", "queued", "average_runtime"])),
        };
        let mut deadline =
            fields.get("from", |node| node.parse_with(from))?.unwrap_or(Deadline::AfterLogicalTime(wait));
        if let Deadline::AfterAverage { runs, .. } = &mut deadline {
            fields.set("runs", runs, Node::count)?;
        }
        Ok(deadline)
    })
}

fn fixed_time(node: &Node) -> Result<Deadline> {
    node.convert("a time of day such as 06:00, or an instant such as 2026-03-31T06:00:00+09:00", |text| {
        match text.len() <= "06:00:00".len() {
            true => text.parse().ok().filter(|_| text.contains(':')).map(Deadline::TimeOfDay),
            false => text.parse().ok().map(Deadline::At),
        }
    })
}
