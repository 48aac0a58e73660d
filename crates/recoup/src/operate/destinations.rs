//! Standing orders for a destination, and what it must know when moving in.

use std::collections::HashSet;

use recoup_store::{Attempt, transact};
use serde::Serialize;

use super::Order;
use crate::{Engine, Error, ItemState, Result, engine::read};

const AT_ONCE: usize = 5000;

/// What importing keys came to.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Imported {
    /// Keys that are now on record as paid.
    pub added: u64,
    /// Keys that were on record as paid already.
    pub known: u64,
    /// Keys of items that are open, refused or discarded. Those items were left as they are.
    pub unpaid_here: Vec<String>,
}

impl Engine {
    /// Stops or restarts all requests to a destination. Waiting spends no retries.
    ///
    /// # Errors
    /// If there is no such destination, or the store fails.
    pub async fn set_paused(&self, destination: &str, paused: bool, order: &Order) -> Result<()> {
        let shared = &self.0;
        shared.checked.outlet(destination)?;
        transact!(shared.node().await?.step(), |tx| {
            tx.set_paused(destination, paused).await?;
            tx.audit(&order.entry(
                shared,
                if paused { "pause" } else { "resume" },
                format!("destination {destination}"),
            ))
            .await
        })
    }

    /// Starts or ends the mode for after a restore from backup: each item is looked up before it is sent.
    ///
    /// # Errors
    /// If there is no such destination, it has no lookup, or the store fails.
    pub async fn set_restored(&self, destination: &str, restored: bool, order: &Order) -> Result<()> {
        let shared = &self.0;
        if shared.checked.outlet(destination)?.rules.lookup.is_none() && restored {
            return Err(Error::usage(format!(
                "`{destination}` has no lookup. Pause it, get the paid keys from the provider, and give them to \
                 `recoup items import` and `recoup items resolve`"
            )));
        }
        transact!(shared.node().await?.step(), |tx| {
            tx.set_restored_at(destination, restored.then(|| shared.clock.now())).await?;
            let command = if restored { "items verify" } else { "items verify --off" };
            tx.audit(&order.entry(shared, command, format!("destination {destination}"))).await
        })
    }

    /// Records keys that another system has paid. A row with such a key links to the record, and is never sent.
    ///
    /// Without an order it only counts.
    ///
    /// # Errors
    /// If there is no such destination, or the store fails.
    pub async fn import_keys(&self, destination: &str, keys: &[String], order: Option<&Order>) -> Result<Imported> {
        let (shared, mut imported, mut seen) = (&self.0, Imported::default(), HashSet::new());
        shared.checked.outlet(destination)?;
        if let Some(key) = keys.iter().find(|key| !crate::define::is_key(key)) {
            return Err(Error::usage(format!("{:?} cannot be a key: it must be 1 to 500 characters on one line", key)));
        }
        let keys: Vec<String> = keys.iter().filter(|key| seen.insert(*key)).cloned().collect();
        for keys in keys.chunks(AT_ONCE) {
            let added = match order {
                None => None,
                Some(order) => Some(transact!(shared.node().await?.step(), |tx| {
                    let entry = order.entry(shared, "items import", format!("{} keys for {destination}", keys.len()));
                    let added = tx.import_keys(destination, keys, entry.at).await?;
                    let line = |item: &i64| {
                        let reply = format!("{}: {}", order.operator, order.why);
                        Attempt {
                            item: *item,
                            at: entry.at,
                            action: "import".to_owned(),
                            outcome: "resolved".to_owned(),
                            reply,
                        }
                    };
                    tx.add_attempts(&added.iter().map(line).collect::<Vec<_>>().iter().collect::<Vec<_>>()).await?;
                    tx.audit(&entry).await?;
                    Ok(added.len())
                })?),
            };
            let wanted: Vec<&str> = keys.iter().map(String::as_str).collect();
            let stored = read!(shared, |tx| tx.items_by_key(destination, &wanted).await)?;
            let withdrawn = stored.iter().filter(|(item, _)| item.delivery.state == ItemState::Withdrawn).count();
            let added = added.unwrap_or(keys.len() - stored.len() + withdrawn);
            let is_unpaid = |state: ItemState| !state.is_paid() && (order.is_some() || state != ItemState::Withdrawn);
            let unpaid: Vec<_> = stored
                .into_iter()
                .filter(|(item, _)| is_unpaid(item.delivery.state))
                .map(|(item, _)| item.key)
                .collect();
            imported.added += added as u64;
            imported.known += (keys.len() - added - unpaid.len()) as u64;
            imported.unpaid_here.extend(unpaid);
        }
        Ok(imported)
    }

    /// Accepts a task's present destination and key template, though it has sent items under others.
    ///
    /// # Errors
    /// If there is no such task, it sends nothing, or the store fails.
    pub async fn rekey(&self, pipeline: &str, task: &str, order: &Order) -> Result<()> {
        let shared = &self.0;
        let plan = shared.checked.plan(pipeline)?;
        let send = plan.tasks[plan.index_of(task)?].definition.batch().and_then(|batch| batch.send.as_ref());
        let rule = send.ok_or_else(|| Error::usage(format!("`{task}` sends no items")))?.key_rule(task);
        transact!(shared.node().await?.step(), |tx| {
            tx.save_key_rule(pipeline, &rule).await?;
            let target = format!("{pipeline} {task}: to {} with the key {}", rule.destination, rule.template);
            tx.audit(&order.entry(shared, "items rekey", target)).await
        })
    }
}
