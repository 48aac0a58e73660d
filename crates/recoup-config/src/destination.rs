//! `destinations`.

use recoup::{BreakerRules, Destination, Window};

use crate::{Result, alerts, http::http, kafka::kafka, task::Shared, yaml::Node};

pub(crate) fn destination(node: &Node, shared: &Shared) -> Result<Destination> {
    node.fields(|fields| {
        // What all kinds share comes first, so that a key that is left over can be named as no kind.
        let mut it = Destination::file("");
        fields.set("timeout", &mut it.timeout, Node::duration)?;
        fields.set("retry", &mut it.retry, |node| shared.policies.retry(node))?;
        fields.set("concurrency", &mut it.limits.concurrency, Node::count)?;
        it.limits.concurrency_per_node = fields.get("concurrency_per_node", Node::count)?;
        it.limits.rate = fields.get("rate", Node::parse)?;
        it.idempotent = fields.get("idempotent", Node::duration)?;
        fields.set("closed", &mut it.limits.closed, |list| list.list(window))?;
        fields.set("breaker", &mut it.limits.breaker, breaker)?;
        it.target = match fields.one_of(&["http", "kafka", "slack", "pagerduty", "email", "file", "handler"])? {
            "kafka" => recoup::Target::Kafka(Box::new(fields.need("kafka", kafka)?)),
            "slack" => recoup::Target::Slack(fields.need("slack", alerts::slack)?),
            "pagerduty" => recoup::Target::PagerDuty(fields.need("pagerduty", alerts::pagerduty)?),
            "email" => recoup::Target::Email(Box::new(fields.need("email", alerts::email)?)),
            "http" => recoup::Target::Http(Box::new(fields.need("http", http)?)),
            "handler" => fields.need("handler", |node| shared.registry.destination(node))?,
            _ => recoup::Target::File(fields.need("file", path)?.into()),
        };
        Ok(it)
    })
}

fn path(node: &Node) -> Result<String> {
    let path = node.text()?;
    if path.is_empty() || path.contains("{{") {
        return Err(node.error("expected a path, which is not a template here"));
    }
    Ok(path)
}

fn window(node: &Node) -> Result<Window> {
    node.fields(|fields| {
        let days = fields.get("days", |list| list.some(Node::text))?.unwrap_or_default();
        let [from, to, zone] = ["from", "to", "timezone"].map(|key| fields.need(key, Node::text));
        fields.check(Window::new(&from?, &to?, &zone?).and_then(|window| window.on(&days)))
    })
}

fn breaker(node: &Node) -> Result<BreakerRules> {
    let mut rules = BreakerRules::default();
    if node.is_scalar() {
        return Ok(if node.bool()? { rules } else { BreakerRules { failures: 0, ..rules } });
    }
    node.fields(|fields| {
        fields.set("failures", &mut rules.failures, Node::count)?;
        fields.set("page_after", &mut rules.page_after, Node::duration)?;
        Ok(rules)
    })
}
