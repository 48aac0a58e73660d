//! Commits what became of items, together with their history, hooks, events and incidents.

use std::{collections::HashSet, sync::Arc, time::Duration};

use indexmap::IndexMap;
use jiff::Timestamp;
use recoup_core::delivery::{Cause, Rules, State};
use recoup_store::{Attempt, AuditEntry, Item, Queue, Step, Sum, Tx, transact};

use super::{
    Terms,
    items::{Claimed, claim},
    lane::Room,
    submissions::outcome_event,
};
use crate::{
    Error, ErrorKind, Hook, Map, Result, Row, Value, counted,
    define::{Outlet, Values},
    duration,
    engine::Shared,
    grouped,
    handler::{Finding, Reply},
    incident::About,
};

/// A hook that waits on a lock must not hold every other outcome up.
const HOOK_TIMEOUT: Duration = Duration::from_secs(10);
/// Hooks that take longer together, plus as much again for every 200, are tried in halves.
const SHARED_HOOK_TIMEOUT: Duration = Duration::from_secs(1);

/// An item in its next state, not stored yet.
pub(crate) struct Change {
    pub item: Item,
    /// What its hook sees, if there is a new reply.
    pub response: Option<Value>,
    pub skip_hook: bool,
    pub amended: bool,
    was_critical: bool,
    history: Vec<Attempt>,
    terms: Option<Arc<Terms>>,
}

/// What else goes into the transaction.
#[derive(Clone, Copy)]
pub(crate) enum Also<'a> {
    Nothing,
    Claim(&'a Outlet, Room),
    Audit(&'a AuditEntry),
}

#[derive(Default)]
pub(crate) struct Committed {
    /// The changes that were stored. The others' items had been changed by someone else.
    pub saved: Vec<Item>,
    pub claimed: Vec<Claimed>,
}

impl Change {
    pub(crate) fn new(item: Item) -> Self {
        let was_critical = item.delivery.state == State::Critical;
        Self { item, response: None, skip_hook: false, amended: false, was_critical, history: Vec::new(), terms: None }
    }

    /// For an item that was claimed. It is stored as begun, whatever state it has reached since.
    pub(super) fn of_claimed(item: Item) -> Self {
        Self { was_critical: false, ..Self::new(item) }
    }

    /// Adds a line to the item's history.
    pub(crate) fn note(&mut self, at: Timestamp, action: &str, outcome: &str, reply: impl Into<String>) {
        let (action, outcome) = (action.to_owned(), outcome.to_owned());
        self.history.push(Attempt { item: self.item.id, at, action, outcome, reply: reply.into() });
    }

    pub(crate) fn looked_up(&mut self, rules: &Rules, reply: Reply<Finding>, began: Timestamp, now: Timestamp) {
        self.item.delivery.looked_up(rules, reply.verdict, began, now);
        if matches!(reply.verdict, Finding::Unknown | Finding::Refused) {
            self.item.last_error = Some(format!("lookup: {}", reply.note));
        }
        self.note(began, "lookup", reply.verdict.as_str(), reply.note);
        self.response = Some(reply.response);
    }

    fn hook(&self) -> Option<(&Terms, &Hook)> {
        let terms = self.terms.as_deref().filter(|_| !self.skip_hook)?;
        match self.item.delivery.state {
            State::Delivered | State::Resolved => Some((terms, terms.on_delivered.as_ref()?)),
            State::Refused => Some((terms, terms.on_refused.as_ref()?)),
            _ => None,
        }
    }

    fn hook_failed(&mut self, rules: &Rules, error: &Error, now: Timestamp) {
        self.item.delivery.hook_failed(rules, now);
        self.item.last_error = Some(format!("hook: {error}"));
        self.item.response = self.response.as_ref().map(Value::to_json).or(self.item.response.take());
        self.note(now, "hook", "failed", error.to_string());
    }

    /// What the item's hook sees besides the run's variables and the row.
    fn hook_vars(&self) -> Result<Map> {
        let kept = || self.item.response.as_deref().map(Value::from_json).transpose();
        let response = self.response.clone().map_or_else(kept, |response| Ok(Some(response)))?;
        let own =
            [("key", self.item.key.as_str().into()), ("idempotency_key", self.item.idempotency_key.as_str().into())];
        let response = response.filter(|response| !response.is_null()).map(|response| ("response", response));
        Ok(own.into_iter().chain(response).map(|(name, value)| (name.into(), value)).collect())
    }
}

impl Shared {
    /// Stores `changes`, in one transaction if every hook succeeds.
    ///
    /// Otherwise it halves them until each failing hook stands alone. That item stays open and is never sent again.
    pub(crate) async fn commit_items<'a>(
        &self,
        step: impl Fn() -> Step<'a>,
        mut changes: Vec<Change>,
        also: Also<'_>,
    ) -> Result<Committed> {
        for change in &mut changes {
            change.terms = self.terms.of(self, &change.item).await?;
            if !change.was_critical && change.terms.as_ref().is_some_and(|terms| terms.on_refused.is_some()) {
                change.item.delivery.handle_refusal();
            }
        }
        let (mut parts, mut committed) = (vec![changes], Committed::default());
        while let Some(mut part) = parts.pop() {
            let result = transact!(step(), |tx| {
                let (saved, queued) = self.record(tx, &part).await?;
                let mut claimed = Vec::new();
                match also {
                    Also::Claim(outlet, room) if parts.is_empty() => {
                        claimed = claim(tx, outlet, room, self.clock.now()).await?
                    }
                    Also::Audit(entry) if !saved.is_empty() => {
                        let ids = part.iter().map(|change| change.item.id).filter(|id| saved.contains(id));
                        let target = format!("items {}", ids.map(|id| id.to_string()).collect::<Vec<_>>().join(" "));
                        tx.audit(&AuditEntry { target, ..entry.clone() }).await?;
                    }
                    _ => {}
                }
                Ok((saved, queued, claimed))
            });
            match result {
                Ok((saved, queued, claimed)) => {
                    committed
                        .saved
                        .extend(part.into_iter().map(|change| change.item).filter(|item| saved.contains(&item.id)));
                    committed.claimed = claimed;
                    // A busy lane leaves its events to the relay's poll, which gathers them into fewer commits.
                    if queued && !matches!(also, Also::Claim(..)) {
                        self.new_events.send_replace(());
                    }
                }
                Err(error) if matches!(error.kind(), ErrorKind::Transient | ErrorKind::Replaced) => return Err(error),
                Err(error) if part.iter().all(|change| change.hook().is_none()) => return Err(error),
                Err(error) if part.len() == 1 => {
                    let rules = &self.checked.outlet(&part[0].item.destination)?.rules;
                    part[0].hook_failed(rules, &error, self.clock.now());
                    parts.push(part);
                }
                Err(_) => parts.extend([part.split_off(part.len() / 2), part]),
            }
        }
        Ok(committed)
    }

    /// Gives the ids that were stored, and whether that queued events or alerts.
    async fn record(&self, tx: &mut Tx, changes: &[Change]) -> Result<(HashSet<i64>, bool)> {
        let ids = tx.save_items(&changes.iter().map(|change| &change.item).collect::<Vec<_>>()).await?;
        let saved: Vec<&Change> = changes.iter().filter(|change| ids.contains(&change.item.id)).collect();
        tx.amend_items(&saved.iter().filter(|change| change.amended).map(|change| &change.item).collect::<Vec<_>>())
            .await?;
        tx.add_attempts(&saved.iter().flat_map(|change| &change.history).collect::<Vec<_>>()).await?;

        let limit =
            if changes.len() == 1 { HOOK_TIMEOUT } else { SHARED_HOOK_TIMEOUT * (200 + changes.len() as u32) / 200 };
        let Ok(events) = tokio::time::timeout(limit, run_hooks(tx, &saved)).await else {
            tx.abandon();
            return Err(Error::failed(format!("it took longer than {}", duration::format(limit))));
        };
        let mut events = events?;
        events.extend(saved.iter().filter_map(|change| outcome_event(&change.item)));
        tx.add_events(Queue::Outbox, &events).await?;

        let mut by_destination: IndexMap<&str, Vec<&Change>> = IndexMap::new();
        for change in
            saved.iter().filter(|change| change.was_critical != (change.item.delivery.state == State::Critical))
        {
            by_destination.entry(&change.item.destination).or_default().push(change);
        }
        for (destination, changes) in &by_destination {
            self.review_critical(tx, destination, changes).await?;
        }
        Ok((ids, !events.is_empty() || !by_destination.is_empty()))
    }

    /// Pages for items that have become critical, and closes the incident when the last one no longer is.
    async fn review_critical(&self, tx: &mut Tx, destination: &str, changes: &[&Change]) -> Result<()> {
        let critical: Vec<&Item> =
            changes.iter().filter(|change| !change.was_critical).map(|change| &change.item).collect();
        if !critical.is_empty() {
            return self
                .raise(tx, About::Items(destination), &critical_summary(destination, &critical), critical.len())
                .await;
        }
        match tx.lock_incident(&About::Items(destination).to_string()).await? {
            Some(incident) if !tx.has_critical_items(destination).await? => {
                self.resolve(tx, incident, &format!("No item for `{destination}` needs a person any more.")).await
            }
            _ => Ok(()),
        }
    }
}

/// Runs each hook once for all the items that share it, and gives the events.
async fn run_hooks(tx: &mut Tx, changes: &[&Change]) -> Result<Vec<recoup_store::NewEvent>> {
    let hooked: Vec<_> = changes.iter().filter_map(|change| Some((*change, change.hook()?))).collect();
    let mut events = Vec::new();
    for group in hooked.chunk_by(|(_, (_, a)), (_, (_, b))| std::ptr::eq(*a, *b)) {
        let (terms, hook) = group[0].1;
        let unpack = |(change, _): &(&Change, _)| {
            let (columns, values): (Vec<_>, Vec<_>) = super::terms::read_row(&change.item)?.into_iter().unzip();
            Ok((change.hook_vars()?, columns, values))
        };
        let unpacked = group.iter().map(unpack).collect::<Result<Vec<_>>>()?;
        let mut rows = Vec::with_capacity(unpacked.len());
        for (more, columns, values) in &unpacked {
            rows.push(Values { vars: &terms.vars, more: Some(more), row: Some(Row { columns, values }) });
        }
        events.extend(hook.run(tx, &rows, &terms.run).await?);
    }
    Ok(events)
}

fn critical_summary(destination: &str, items: &[&Item]) -> String {
    let mut sum = Sum::default();
    items.iter().for_each(|item| sum.add(1, item.amount.unwrap_or_default()));
    let money = if items.iter().any(|item| item.amount.is_some()) {
        format!(", amount {}", grouped(sum.amount))
    } else {
        String::new()
    };
    let first = items[0];
    let what = match first.delivery.cause {
        Some(Cause::Refused) => "was refused",
        Some(Cause::Exhausted) => "has used up its retries",
        Some(Cause::Hook) => "is settled, but its hook keeps failing",
        Some(Cause::Unknown) | None => "may or may not have been applied, and will not be sent again on a guess",
    };
    format!(
        "Items for `{destination}` need a person ({}{money}; more may follow). Item {} (`{}`) {what}: {}. \
         See `recoup items --destination {destination} --state critical`.",
        counted(sum.count, "item"),
        first.id,
        first.key,
        first.last_error.as_deref().unwrap_or("no error was recorded"),
    )
}
