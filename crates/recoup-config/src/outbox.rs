//! `outbox`: its routes, and other services' tables.

use recoup::{
    Feed, Project,
    outbox::{Column, Mapping, Preset, Statuses},
};

use crate::{
    Result,
    yaml::{Fields, Node},
};

pub(crate) fn outbox(node: &Node, project: &mut Project) -> Result<()> {
    node.fields(|outbox| {
        outbox.set("routes", &mut project.routes, |all| all.named(Node::text))?;
        outbox.set("databases", &mut project.feeds, |all| match all.entries() {
            Ok(entries) => entries
                .iter()
                .map(|(name, node)| Ok((name.to_string(), node.read_by(|node| feed(name, node))?)))
                .collect(),
            Err(_) if all.is_null() => Ok(Default::default()),
            Err(_) => Ok(all.names::<String>()?.iter().map(|it| (it.clone(), Feed::new(it, Preset::Recoup))).collect()),
        })
    })
}

fn feed(name: &str, node: &Node) -> Result<Feed> {
    if node.is_null() {
        return Ok(Feed::new(name, Preset::Recoup));
    }
    node.fields(|fields| {
        let mut feed = Feed::new(name, mapping(fields)?);
        fields.set("database", &mut feed.database, Node::text)?;
        fields.set("delete", &mut feed.delete, Node::bool)?;
        fields.set("cdc", &mut feed.cdc, crate::cdc::cdc)?;
        fields.set("page_after", &mut feed.page_after, Node::duration)?;
        Ok(feed)
    })
}

fn mapping(fields: &mut Fields<'_>) -> Result<Mapping> {
    let table = fields.get("table", Node::text)?;
    let usual = if table.is_some() { Preset::Plain } else { Preset::Recoup };
    let mut it = Mapping::from(fields.get("preset", Node::parse)?.unwrap_or(usual));
    it.table = table.unwrap_or(it.table);
    it.topic = fields.get("topic", Node::text)?;
    if it.topic.is_some() {
        it.columns.shift_remove(&Column::Topic);
        it.topic_prefix.clear();
    }
    fields.set("topic_prefix", &mut it.topic_prefix, Node::text)?;
    fields.get("columns", |node| node.fields(|fields| columns(fields, &mut it)))?;
    fields.set("headers", &mut it.headers, |all| all.named(Node::text))?;
    fields.get("status", |node| node.fields(|fields| statuses(fields, &mut it.statuses)))?;
    Ok(it)
}

fn columns(fields: &mut Fields<'_>, mapping: &mut Mapping) -> Result<()> {
    for role in Column::ALL {
        match fields.get(role.as_str(), text_or_null)? {
            Some(Some(name)) => drop(mapping.columns.insert(*role, name)),
            Some(None) => drop(mapping.columns.shift_remove(role)),
            None => {}
        }
    }
    Ok(())
}

fn statuses(fields: &mut Fields<'_>, it: &mut Statuses) -> Result<()> {
    let (new, sent) = (fields.get("new", Node::text)?, fields.get("sent", Node::text)?);
    // A service with words of its own could not read the preset's other values.
    if new.is_some() && sent.is_some() {
        (it.failed, it.critical, it.discarded) = (None, None, None);
    }
    (it.new, it.sent) = (new.unwrap_or(it.new.clone()), sent.unwrap_or(it.sent.clone()));
    fields.set("failed", &mut it.failed, text_or_null)?;
    fields.set("critical", &mut it.critical, text_or_null)?;
    fields.set("discarded", &mut it.discarded, text_or_null)
}

fn text_or_null(node: &Node) -> Result<Option<String>> {
    (!node.is_null()).then(|| node.text()).transpose()
}
