//! `retention`.

use std::time::Duration;

use recoup::Retention;

use crate::{Result, yaml::Node};

pub(crate) fn retention(node: &Node) -> Result<Retention> {
    if node.is_scalar() {
        return kept(node).map(Retention::of);
    }
    node.fields(|fields| {
        let mut it = Retention::default();
        fields.set("runs", &mut it.runs, kept)?;
        fields.set("logs", &mut it.logs, kept)?;
        fields.set("bodies", &mut it.bodies, kept)?;
        fields.set("events", &mut it.events, kept)?;
        fields.set("incidents", &mut it.incidents, kept)?;
        fields.set("inbox", &mut it.inbox, kept)?;
        fields.set("audit", &mut it.audit, kept)?;
        Ok(it)
    })
}

fn kept(node: &Node) -> Result<Option<Duration>> {
    node.parse_with(|text| match text {
        "forever" => Ok(None),
        _ => recoup::duration::parse(text)
            .map(Some)
            .map_err(|error| recoup::Error::usage(format!("{error}, or `forever`"))),
    })
}
