//! Commits what became of items, together with their history, hooks, events and incidents.

use std::{collections::BTreeSet, sync::Arc};

use indexmap::IndexMap;
use jiff::Timestamp;
use recoup_core::delivery::{Cause, Rules, State};
use recoup_store::{Attempt, AuditEntry, Item, Step, Tx, transact};

use super::{
    Terms,
    claim::{Candidates, Claim},
    hooks::Hooks,
    submissions::outcome_event,
};
use crate::{
    Error, ErrorKind, Hook, Result, Value,
    engine::Shared,
    handler::{Finding, Reply},
    incident::About,
    sensitive::Sensitive,
};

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
pub(crate) enum Also<'a> {
    Nothing,
    Claim(&'a mut Candidates),
    Audit(&'a AuditEntry),
}

#[derive(Default)]
pub(crate) struct Committed {
    /// The changes that were stored. The others' items had been changed by someone else.
    pub saved: Vec<Item>,
    pub claimed: Vec<Claim>,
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

    pub(super) fn hook(&self) -> Option<(&Terms, &Hook)> {
        let terms = self.terms.as_deref().filter(|_| !self.skip_hook)?;
        match self.item.delivery.state {
            State::Delivered | State::Resolved => Some((terms, terms.on_delivered.as_ref()?)),
            State::Refused => Some((terms, terms.on_refused.as_ref()?)),
            _ => None,
        }
    }

    /// Alerts repeat the last error, so it is stored masked. The history keeps the provider's own words.
    fn mask_error(&mut self, sensitive: &Sensitive) {
        if let Some(error) = self.item.last_error.as_deref().filter(|_| !sensitive.is_empty()) {
            self.item.last_error = Some(sensitive.text_about(&self.item, error));
        }
    }

    fn hook_failed(&mut self, rules: &Rules, error: &Error, now: Timestamp) {
        self.item.delivery.hook_failed(rules, now);
        self.item.last_error = Some(format!("hook: {error}"));
        self.item.response = self.response.as_ref().map(Value::to_json).or(self.item.response.take());
        self.note(now, "hook", "failed", error.to_string());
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
        mut also: Also<'_>,
    ) -> Result<Committed> {
        for change in &mut changes {
            change.terms = self.terms.of(self, &change.item).await?;
            if !change.was_critical && change.terms.as_ref().is_some_and(|terms| terms.on_refused.is_some()) {
                change.item.delivery.handle_refusal();
            }
        }
        let (mut parts, mut committed) = (vec![changes], Committed::default());
        while let Some(mut part) = parts.pop() {
            part.iter_mut().for_each(|change| change.mask_error(&self.checked.sensitive));
            let result = transact!(step(), |tx| {
                let (mut claims, mut seat) = (Vec::new(), 0);
                if let (Also::Claim(candidates), true) = (&mut also, parts.is_empty()) {
                    (claims, seat) = (candidates.take(tx, self.clock.now()).await?, candidates.seat);
                }
                let queued = self.record(tx, &mut part, (&mut claims, seat)).await?;
                if let (Also::Audit(entry), false) = (&also, part.is_empty()) {
                    let ids: Vec<_> = part.iter().map(|change| change.item.id.to_string()).collect();
                    tx.audit(&AuditEntry { target: format!("items {}", ids.join(" ")), ..(*entry).clone() }).await?;
                }
                Ok((queued, claims))
            });
            match result {
                Ok(((queued, paged), claims)) => {
                    committed.saved.extend(part.into_iter().map(|change| change.item));
                    committed.claimed = claims;
                    // A busy lane leaves its events to the relay's poll, which gathers them into fewer commits.
                    if paged || queued && !matches!(also, Also::Claim(_)) {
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

    /// Stores the changes and claims, and says whether that queued events, and whether it may have queued alerts.
    ///
    /// Those whose items someone else has changed are taken out.
    async fn record(
        &self,
        tx: &mut Tx,
        changes: &mut Vec<Change>,
        (claims, seat): (&mut Vec<Claim>, u32),
    ) -> Result<(bool, bool)> {
        let hooks = Hooks::of(changes)?;
        let mut events = hooks.events()?;
        events.extend(changes.iter().filter_map(|change| outcome_event(&change.item)));
        let items: Vec<_> = changes.iter().map(|change| &change.item).collect();
        let begun: Vec<_> = claims.iter().map(|claim| &claim.item).collect();
        let history: Vec<_> = changes.iter().flat_map(|change| &change.history).collect();
        let saved = tx.save_items_with(&items, (&begun, seat), &history, &events).await?;
        claims.retain(|claim| saved.contains(&claim.item.id));
        if changes.iter().any(|change| !saved.contains(&change.item.id)) {
            changes.retain(|change| saved.contains(&change.item.id));
            // Their history and events are written already, so the transaction goes again without them.
            return Err(Error::new(ErrorKind::Transient, "an item has changed meanwhile"));
        }
        let amended: Vec<_> = changes.iter().filter(|change| change.amended).map(|change| &change.item).collect();
        tx.amend_items(&amended).await?;
        hooks.run_sql(tx).await?;

        let mut by_destination: IndexMap<&str, Vec<&Change>> = IndexMap::new();
        for change in
            changes.iter().filter(|change| change.was_critical != (change.item.delivery.state == State::Critical))
        {
            by_destination.entry(&change.item.destination).or_default().push(change);
        }
        for (destination, changes) in &by_destination {
            self.review_critical(tx, destination, changes).await?;
        }
        Ok((!events.is_empty(), !by_destination.is_empty()))
    }

    /// Pages for items that have become critical, and closes the incident when the last one no longer is.
    async fn review_critical(&self, tx: &mut Tx, destination: &str, changes: &[&Change]) -> Result<()> {
        let critical: Vec<&Change> = changes.iter().copied().filter(|change| !change.was_critical).collect();
        if let Some(Change { item, .. }) = critical.last() {
            let summary = self.checked.sensitive.text_about(item, &critical_summary(item));
            let route = self.route_of_items(tx, &critical).await?;
            return self.raise_for(tx, About::Items(destination), &summary, critical.len(), &route).await;
        }
        match tx.lock_incident(&About::Items(destination).to_string()).await? {
            Some(incident) if !tx.has_critical_items(destination).await? => {
                self.resolve(tx, incident, &format!("No item for `{destination}` needs a person any more.")).await
            }
            _ => Ok(()),
        }
    }

    /// Whoever is paged for the pipelines that released these items.
    async fn route_of_items(&self, tx: &mut Tx, changes: &[&Change]) -> Result<BTreeSet<String>> {
        let runs: BTreeSet<_> = changes.iter().map(|change| change.terms.as_ref().map(|terms| &terms.run)).collect();
        let routes_differ = self.project.pipelines.values().any(|pipeline| pipeline.alerts.is_some());
        let mut route = BTreeSet::new();
        for id in runs {
            let pipeline = match id.filter(|_| routes_differ) {
                Some(id) => tx.run(id).await?.map(|run| run.pipeline),
                None => None,
            };
            route.extend(self.receivers(pipeline.as_deref()).page.iter().cloned());
        }
        Ok(route)
    }
}

fn critical_summary(item: &Item) -> String {
    let Item { id, key, destination, .. } = item;
    let what = match item.delivery.cause {
        Some(Cause::Refused) => "was refused",
        Some(Cause::Exhausted) => "has used up its retries",
        Some(Cause::Hook) => "is settled, but its hook keeps failing",
        Some(Cause::Unknown) | None => "may or may not have been applied, and will not be sent again on a guess",
    };
    let error = item.last_error.as_deref().unwrap_or("no error was recorded");
    format!("Item {id} (`{key}`) {what}: {error}. See `recoup items --destination {destination} --state critical`.")
}
