//! Commits what became of items, together with their history, hooks, events and incidents.

use std::sync::Arc;

use indexmap::IndexMap;
use jiff::Timestamp;
use recoup_core::delivery::{Cause, Rules, State};
use recoup_store::{Attempt, AuditEntry, Item, Step, Sum, Tx, transact};

use super::{
    Terms,
    claim::{Candidates, Claim},
    hooks::Hooks,
    submissions::outcome_event,
};
use crate::{
    Error, ErrorKind, Hook, Result, Value, counted,
    engine::Shared,
    grouped,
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
                let mut claims = Vec::new();
                if let (Also::Claim(candidates), true) = (&mut also, parts.is_empty()) {
                    claims = candidates.take(tx, self.clock.now()).await?;
                }
                let queued = self.record(tx, &mut part, &mut claims).await?;
                if let (Also::Audit(entry), false) = (&also, part.is_empty()) {
                    let ids: Vec<_> = part.iter().map(|change| change.item.id.to_string()).collect();
                    tx.audit(&AuditEntry { target: format!("items {}", ids.join(" ")), ..(*entry).clone() }).await?;
                }
                Ok((queued, claims))
            });
            match result {
                Ok((queued, claims)) => {
                    committed.saved.extend(part.into_iter().map(|change| change.item));
                    committed.claimed = claims;
                    // A busy lane leaves its events to the relay's poll, which gathers them into fewer commits.
                    if queued && !matches!(also, Also::Claim(_)) {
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

    /// Stores the changes and claims, and says whether that queued events or alerts.
    ///
    /// Those whose items someone else has changed are taken out.
    async fn record(&self, tx: &mut Tx, changes: &mut Vec<Change>, claims: &mut Vec<Claim>) -> Result<bool> {
        let hooks = Hooks::of(changes)?;
        let mut events = hooks.events()?;
        events.extend(changes.iter().filter_map(|change| outcome_event(&change.item)));
        let items = changes.iter().map(|change| &change.item).chain(claims.iter().map(|claim| &claim.item));
        let history: Vec<_> = changes.iter().flat_map(|change| &change.history).collect();
        let saved = tx.save_items_with(&items.collect::<Vec<_>>(), &history, &events).await?;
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
        Ok(!events.is_empty() || !by_destination.is_empty())
    }

    /// Pages for items that have become critical, and closes the incident when the last one no longer is.
    async fn review_critical(&self, tx: &mut Tx, destination: &str, changes: &[&Change]) -> Result<()> {
        let critical: Vec<&Item> =
            changes.iter().filter(|change| !change.was_critical).map(|change| &change.item).collect();
        if !critical.is_empty() {
            let summary = self.checked.sensitive.text_about(critical[0], &critical_summary(destination, &critical));
            return self.raise(tx, About::Items(destination), &summary, critical.len()).await;
        }
        match tx.lock_incident(&About::Items(destination).to_string()).await? {
            Some(incident) if !tx.has_critical_items(destination).await? => {
                self.resolve(tx, incident, &format!("No item for `{destination}` needs a person any more.")).await
            }
            _ => Ok(()),
        }
    }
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
