//! Retry policies.

use std::time::Duration;

use indexmap::IndexMap;
use recoup::{Error, RetryPolicy, unknown_name};

use crate::{
    Result,
    yaml::{Fields, Node},
};

/// The policies under `policies`, by name.
pub(crate) struct Policies(pub IndexMap<String, RetryPolicy>);

impl Policies {
    /// Reads `retry`, which is a policy or its name.
    pub(crate) fn retry(&self, node: &Node) -> Result<RetryPolicy> {
        if !node.is_scalar() {
            return policy(node);
        }
        node.parse_with(|name| match self.0.get(name) {
            Some(policy) => Ok(policy.clone()),
            None if name.parse::<u32>().is_ok() => Err(Error::usage("write a policy like { max: 3, delay: 5m }")),
            None => Err(Error::usage(unknown_name("policy", name, self.0.keys()))),
        })
    }
}

pub(crate) fn policy(node: &Node) -> Result<RetryPolicy> {
    node.fields(|fields| {
        let max_delay = fields.get("max_delay", Node::duration)?.unwrap_or(Duration::MAX);
        let jitter = fields.get("jitter", ratio)?.unwrap_or(0.0);
        let only = fields.get("only", |list| list.some(Node::parse))?.unwrap_or_default();
        let except = fields.get("except", |list| list.list(Node::parse))?.unwrap_or_default();
        let policy = match fields.one_of(&["max", "steps"])? {
            "max" => growing(fields)?,
            _ => RetryPolicy::stepped(fields.need("steps", |list| list.some(Node::parse))?),
        };
        fields.check(policy.max_delay(max_delay).only(only).except(except).jitter(jitter))
    })
}

fn growing(fields: &mut Fields<'_>) -> Result<RetryPolicy> {
    let factor = fields.get("factor", ratio)?.unwrap_or(1.0);
    let max = fields.need("max", Node::count)?;
    let delay = match max {
        0 => fields.get("delay", Node::duration)?.unwrap_or_default(),
        _ => fields.need("delay", Node::duration)?,
    };
    fields.check(RetryPolicy::every(delay, max).factor(factor))
}

fn ratio(node: &Node) -> Result<f64> {
    node.convert("a number", |text| text.parse().ok())
}
