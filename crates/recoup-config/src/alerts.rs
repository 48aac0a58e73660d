//! `alerts`, and a destination's `slack`, `pagerduty` or `email`.

use std::time::Duration;

use recoup::{
    Alerts, Project,
    handler::{Email, PagerDuty, Slack},
};

use crate::{
    Result,
    yaml::{Fields, Node},
};

pub(crate) fn of_project(node: &Node, project: &mut Project) -> Result<()> {
    node.fields(|fields| {
        project.alerts = routes(fields)?;
        fields.set("remind_every", &mut project.paging.remind_every, duration_or_never)?;
        fields.set("digest_every", &mut project.paging.digest_every, Node::duration)?;
        fields.set("stalled_after", &mut project.paging.stalled_after, duration_or_never)
    })
}

pub(crate) fn routes(fields: &mut Fields<'_>) -> Result<Alerts> {
    let mut alerts = Alerts::default();
    fields.set("page", &mut alerts.page, Node::names)?;
    fields.set("log", &mut alerts.log, Node::names)?;
    Ok(alerts)
}

fn duration_or_never(node: &Node) -> Result<Option<Duration>> {
    if node.text()? == "never" { Ok(None) } else { node.duration().map(Some) }
}

pub(crate) fn slack(node: &Node) -> Result<Slack> {
    if node.is_scalar() {
        return node.secret().map(Slack::new);
    }
    node.fields(|fields| {
        let mention = fields.get("mention", Node::names)?.unwrap_or_default();
        Ok(Slack { url: fields.need("url", Node::secret)?, mention })
    })
}

pub(crate) fn pagerduty(node: &Node) -> Result<PagerDuty> {
    if node.is_scalar() {
        return node.secret().map(PagerDuty::new);
    }
    node.fields(|fields| {
        let mut it = PagerDuty::new("");
        fields.set("severity", &mut it.severity, Node::parse)?;
        fields.set("url", &mut it.url, Node::secret)?;
        Ok(PagerDuty { routing_key: fields.need("routing_key", Node::secret)?, ..it })
    })
}

pub(crate) fn email(node: &Node) -> Result<Email> {
    node.fields(|fields| {
        let login = match (fields.get("username", Node::secret)?, fields.get("password", Node::secret)?) {
            (Some(_), None) | (None, Some(_)) => return Err(node.error("`username` and `password` go together")),
            (username, password) => username.zip(password),
        };
        Ok(Email {
            login,
            port: fields.get("port", Node::count)?,
            tls: fields.get("tls", Node::parse)?,
            ca: fields.get("ca", Node::text)?.map(Into::into),
            host: fields.need("host", Node::text)?,
            from: fields.need("from", Node::text)?,
            to: fields.need("to", |list| list.some(Node::text))?,
        })
    })
}
