//! `send`: an item for each row, under a key that is unique for its destination across all runs.

use std::collections::HashMap;

use recoup_store::{KeyRule, KnownKey, NewItem, Tx, to_json};

use super::Batch;
use crate::{
    Decimal, Error, Hook, Map, Result, Target, TaskContext, Template, Text, Value,
    define::{Names, Under, Values, render_key},
    dispatch::{Terms, new_item},
    unknown_name,
};

const LARGEST_BODY: usize = 1 << 20;

/// What to send for each row, and what to do once it is settled.
#[derive(Debug, Clone)]
pub struct SendItems {
    /// The destination's name.
    pub to: String,
    /// Says which payment this is. The same key is never sent twice, by any run.
    pub key: Template,
    /// What is sent. By default the row.
    pub body: Option<Template>,
    /// The column that holds the item's money. By default the first of the batch's totals.
    pub amount: Option<Text>,
    /// Commits with the outcome when the item is delivered or resolved.
    pub on_delivered: Option<Hook>,
    /// Commits with the outcome when the item is refused for good, which then pages nobody.
    pub on_refused: Option<Hook>,
    /// Whether later tasks wait until the items are settled. The run does in any case.
    pub wait: bool,
}

impl SendItems {
    /// Sends each row to a destination, under `key`.
    ///
    /// # Errors
    /// If `key` is not a valid template.
    pub fn new(to: &str, key: &str) -> Result<Self> {
        let (to, key) = (to.to_owned(), Template::parse(key)?);
        Ok(Self { to, key, body: None, amount: None, on_delivered: None, on_refused: None, wait: true })
    }

    pub(super) fn check(&self, names: &Names<'_>) -> Result<()> {
        let destinations = &names.project().destinations;
        match destinations.get(&self.to).map(|destination| &destination.target) {
            None => Err(Error::usage(unknown_name("destination", &self.to, destinations.keys()))),
            Some(Target::Kafka(_)) => {
                Err(Error::usage(format!("`{}` is Kafka, which takes no items; use `emit`", self.to)))
            }
            Some(Target::Http(http)) => http.check_for_items().map_err(|error| error.context(format!("`{}`", self.to))),
            Some(_) => destinations[&self.to].takes(&self.to, "items"),
        }
        .under("to")?;
        names.template(&self.key).under("key")?;
        if !self.key.references().iter().any(|path| path[0] == "row") {
            return Err(Error::usage("the key must use `row`, or every row would be the same payment").under("key"));
        }
        self.body.iter().try_for_each(|body| names.template(body)).under("body")?;
        self.amount.iter().try_for_each(|column| names.column(column)).under("amount")?;
        let settled = names.with(&["response", "key", "idempotency_key"]);
        self.on_delivered.iter().try_for_each(|hook| hook.check(&settled)).under("on_delivered")?;
        self.on_refused.iter().try_for_each(|hook| hook.check(&settled)).under("on_refused")
    }

    pub(crate) fn terms(&self, batch: &Batch, run: &str, vars: Map) -> Terms {
        Terms {
            run: run.to_owned(),
            vars,
            body: self.body.clone(),
            amount: self.amount.as_ref().or(batch.totals.first()).cloned(),
            require: batch.require.iter().map(|condition| condition.source().to_owned()).collect(),
            on_delivered: self.on_delivered.clone(),
            on_refused: self.on_refused.clone(),
        }
    }

    pub(super) fn item(&self, terms: &Terms, values: Values<'_>) -> Result<NewItem> {
        let row = values.row.map(|row| row.to_map()).unwrap_or_default();
        let (body, amount) = terms.render(values, &row)?;
        let item = new_item(&self.to, render_key(&self.key, values, "key")?, &body, &row, amount);
        if item.body.len() > LARGEST_BODY {
            return Err(Error::invalid("the item's body is larger than the limit of 1 MiB"));
        }
        Ok(item)
    }

    /// Finds the keys that repeat or conflict with earlier rows and other runs, by their places in `items`.
    pub(super) async fn known_keys(
        &self,
        task: &TaskContext,
        store: &mut Tx,
        items: &[&NewItem],
    ) -> Result<HashMap<usize, KnownKey>> {
        let mut known = store.known_keys(task.id(), &self.to, items).await?;
        let mut digests = HashMap::new();
        for (at, item) in items.iter().enumerate() {
            if known.contains_key(&at) {
                continue;
            }
            match digests.get(&item.key) {
                Some(digest) if *digest == &item.digest => known.insert(at, KnownKey::Repeated),
                Some(_) => known.insert(at, KnownKey::Conflicting),
                None => digests.insert(&item.key, &item.digest).and(None),
            };
        }
        Ok(known)
    }

    pub(crate) fn key_rule(&self, task: &str) -> KeyRule {
        // Space inside the braces changes no key.
        let tidy = |part: &str| match part.split_once("}}") {
            Some((tag, text)) => format!(" {} }}}}{text}", tag.trim()),
            None => part.to_owned(),
        };
        let template = self.key.source().to_string().split("{{").map(tidy).collect::<Vec<_>>().join("{{");
        KeyRule { task: task.to_owned(), destination: self.to.clone(), template }
    }

    /// Refuses keys that are made otherwise than those already sent: they would not be recognised.
    pub(super) async fn check_key_rule(&self, task: &TaskContext, tx: &mut Tx) -> Result<()> {
        let (pipeline, ours) = (&task.plan.name, self.key_rule(task.task()));
        let rules = tx.key_rules(pipeline).await?;
        let is_gone = |rule: &&KeyRule| {
            let planned = task.plan.tasks.iter().find(|planned| planned.name == rule.task);
            planned.and_then(|planned| planned.definition.batch()?.send.as_ref()).is_none()
        };
        // A task with no rule may be a renamed one.
        let mut earlier: Vec<_> = rules.iter().filter(|rule| rule.task == ours.task).collect();
        if earlier.is_empty() {
            earlier.extend(rules.iter().filter(is_gone));
        }
        match earlier.first() {
            Some(old)
                if !earlier
                    .iter()
                    .any(|rule| (&rule.destination, &rule.template) == (&ours.destination, &ours.template)) =>
            {
                Err(Error::failed(format!(
                    "`{}` has sent items to `{}` with the key `{}`. Sending to `{}` with the key `{}` could pay a row \
                     again. Change it back, or if no paid row can come again, run `recoup items rekey {pipeline} {} --why …`",
                    old.task, old.destination, old.template, ours.destination, ours.template, ours.task
                )))
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn release(
        &self,
        task: &TaskContext,
        terms: &Terms,
        scale: Option<u32>,
        tx: &mut Tx,
    ) -> Result<()> {
        if tx.release_items(task.id(), &self.to, &to_json(terms), task.shared.clock.now()).await? {
            tx.save_key_rule(&task.plan.name, &self.key_rule(task.task())).await?;
            if let Some(scale) = scale {
                tx.note_scale(&self.to, scale).await?;
            }
        }
        Ok(())
    }
}

impl Terms {
    /// An item's body and amount.
    pub(crate) fn render(&self, values: Values<'_>, row: &Map) -> Result<(Value, Option<Decimal>)> {
        let body = self.body.as_ref().map_or_else(|| Ok(row.clone().into()), |body| body.render(values.scope()))?;
        let amount =
            self.amount.as_ref().map(|column| super::prepare::amount(column, row.get(column).unwrap_or(&Value::Null)));
        Ok((body, amount.transpose()?.flatten()))
    }
}
