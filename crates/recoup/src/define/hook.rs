//! What commits together with a row or an outcome: SQL and events.

use recoup_store::NewEvent;
use serde::{Deserialize, Serialize};

use super::{Names, Sql, Under, Values};
use crate::{Error, Result, Template, Value};

const LONGEST_KEY: usize = 500;

/// Statements and events that commit with an item's outcome.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Hook {
    /// Runs on the store.
    pub sql: Option<Sql>,
    /// Go into the outbox.
    pub emit: Vec<Emit>,
}

/// An event for each row.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Emit {
    /// What routes it.
    pub topic: Template,
    /// Events of one key arrive in order.
    pub key: Option<Template>,
    /// What the receiver gets, as JSON. By default the row.
    pub payload: Option<Template>,
}

impl Hook {
    pub(crate) fn check(&self, names: &Names<'_>) -> Result<()> {
        if let Some(sql) = &self.sql {
            if sql.database.is_some() {
                return Err(Error::usage("a hook commits with the outcome, so it runs on the store").under("database"));
            }
            sql.check(names)?;
        }
        Emit::check_all(&self.emit, names)
    }
}

impl Emit {
    /// An event with no key, whose payload is the row.
    ///
    /// # Errors
    /// If `topic` is not a valid template.
    pub fn new(topic: &str) -> Result<Self> {
        Ok(Self { topic: Template::parse(topic)?, key: None, payload: None })
    }

    /// Checks a list that the configuration has under `emit`.
    pub(crate) fn check_all(list: &[Self], names: &Names<'_>) -> Result<()> {
        list.iter().enumerate().try_for_each(|(at, emit)| match list.len() {
            1 => emit.check(names).under("emit"),
            _ => emit.check(names).under(at).under("emit"),
        })
    }

    fn check(&self, names: &Names<'_>) -> Result<()> {
        names.template(&self.topic).under("topic")?;
        if let Some(topic) = self.topic.constant() {
            names.topic(&topic.to_string()).under("topic")?;
        }
        self.key.iter().try_for_each(|key| names.template(key)).under("key")?;
        self.payload.iter().try_for_each(|payload| names.template(payload)).under("payload")
    }

    pub(crate) fn render(&self, values: Values<'_>, run: &str) -> Result<NewEvent> {
        let payload = match &self.payload {
            Some(payload) => payload.render(values.scope())?,
            None => values.row.map_or(Value::Null, |row| row.to_map().into()),
        };
        Ok(NewEvent {
            topic: render_key(&self.topic, values, "topic")?,
            key: self.key.as_ref().map(|key| render_key(key, values, "event key")).transpose()?,
            payload: payload.to_json(),
            run: Some(run.to_owned()),
        })
    }
}

/// Renders text that goes into indexes and headers.
pub(crate) fn render_key(template: &Template, values: Values<'_>, what: &str) -> Result<String> {
    let key = template.render_text(values.scope())?;
    if !is_key(&key) {
        let start: String = key.chars().take(40).collect();
        return Err(Error::invalid(format!("the {what} {start:?} must be 1 to {LONGEST_KEY} characters on one line")));
    }
    Ok(key.into())
}

pub(crate) fn is_key(text: &str) -> bool {
    (1..=LONGEST_KEY).contains(&text.chars().count()) && !text.contains(char::is_control)
}
