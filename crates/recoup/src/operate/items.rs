//! Commands on items, one at a time or by filter.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures_util::{StreamExt, stream};
use indexmap::IndexMap;
use recoup_core::in_minor_units;
use recoup_store::{Item, TaskId, to_json, transact};
use serde::Serialize;

use super::Order;
use crate::{
    Engine, Error, ErrorKind, ItemFilter, ItemState, Result, Row, Scales, Sum, Value,
    define::Values,
    dispatch::{Also, Change, PAST, Terms, idempotency_key, look_up, past_with_present, read_row},
    engine::{Shared, read},
    unknown_name,
};

const AT_ONCE: usize = 500;
const MOST_REFUSALS_LISTED: usize = 100;

/// What to do with each item.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ItemCommand {
    /// Asks the provider now, and acts on the answer.
    Lookup,
    /// Sends it again, with a fresh set of retries. If only its hook failed, runs the hook again.
    Retry {
        /// The operator's word that it was not applied. Without it, an item in doubt is left alone.
        not_applied: bool,
        /// For a provider that would replay its refusal under the old idempotency key.
        new_idempotency_key: bool,
    },
    /// Changes an item that is certainly not applied, and sends it again.
    Amend(Amendment),
    /// Closes it as applied, and runs `on_delivered`.
    Resolve {
        /// Leaves the hook out, for when the books were put right by hand.
        skip_hook: bool,
        /// What the hook sees as `response`.
        response: Option<Value>,
    },
    /// Closes it as never to be applied.
    Discard {
        /// As for [`ItemCommand::Retry`].
        not_applied: bool,
    },
}

/// What to change. The body, amount and hooks all follow the changed row, so they cannot disagree.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Amendment {
    /// New values for fields of the row, as text. Each keeps its field's type.
    pub set: IndexMap<String, String>,
    /// Takes the body and hooks from the present configuration. An item that may be applied takes only the hooks.
    pub from_config: bool,
    /// As for [`ItemCommand::Retry`].
    pub new_idempotency_key: bool,
}

/// What a command did, or would do.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Effect {
    /// The items that it took.
    pub changed: Sum,
    /// The states that they are in now. A dry run of a lookup leaves it empty.
    pub states: BTreeMap<ItemState, Sum>,
    /// The items that it left alone.
    pub refused: Sum,
    /// Why, for the first 100.
    pub refusals: Vec<Refusal>,
    /// The decimal places of these amounts, if all are in the same minor units. Otherwise they are money.
    pub scale: Option<u32>,
}

/// Why a command left an item alone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Refusal {
    /// The item's number.
    pub id: i64,
    /// Its key.
    pub key: String,
    /// The reason.
    pub reason: String,
}

impl ItemCommand {
    /// Its name on the command line.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Lookup => "lookup",
            Self::Retry { .. } => "retry",
            Self::Amend(_) => "amend",
            Self::Resolve { .. } => "resolve",
            Self::Discard { .. } => "discard",
        }
    }

    /// The command with all that the operator vouched for, for the audit trail.
    fn describe(&self) -> String {
        let flag = |set: bool, name: &str| if set { format!(" --{name}") } else { String::new() };
        let details = match self {
            Self::Lookup => String::new(),
            Self::Retry { not_applied, new_idempotency_key } => {
                flag(*not_applied, "confirm-not-applied") + &flag(*new_idempotency_key, "new-idempotency-key")
            }
            Self::Amend(Amendment { set, from_config, new_idempotency_key }) => {
                let set: String = set.iter().map(|(field, value)| format!(" --set {field}={value:?}")).collect();
                set + &flag(*from_config, "from-config") + &flag(*new_idempotency_key, "new-idempotency-key")
            }
            Self::Resolve { skip_hook, .. } => flag(*skip_hook, "skip-hook"),
            Self::Discard { not_applied } => flag(*not_applied, "confirm-not-applied"),
        };
        format!("items {}{details}", self.name())
    }
}

impl Effect {
    fn refuse(&mut self, by: &Operation<'_>, item: &Item, reason: &str) {
        self.refused.add(1, by.scales.money_of(item));
        if self.refusals.len() < MOST_REFUSALS_LISTED {
            self.refusals.push(Refusal {
                id: item.id,
                key: by.shared.unlisted().text_about(item, &item.key),
                reason: reason.to_owned(),
            });
        }
    }

    fn count(&mut self, by: &Operation<'_>, item: &Item, with_state: bool) {
        self.changed.add(1, by.scales.money_of(item));
        if with_state {
            self.states.entry(item.delivery.state).or_default().add(1, by.scales.money_of(item));
        }
    }
}

impl Engine {
    /// Applies a command to each open item that matches. Without an `order` it is a dry run, and changes nothing.
    ///
    /// With `version`, an item is taken only if it is still at the version that the operator saw.
    ///
    /// # Errors
    /// If the filter names an item or run that does not exist, or the store fails. An item that the command does not
    /// suit is no error: the effect lists it.
    pub async fn operate(
        &self,
        filter: &ItemFilter,
        version: Option<i64>,
        command: &ItemCommand,
        order: Option<&Order>,
    ) -> Result<Effect> {
        let is_as_seen = |item: &Item| version.is_none_or(|seen| seen == item.version);
        self.operate_on(filter, command, order, is_as_seen).await
    }

    /// As [`Engine::operate`]. `is_as_seen` is asked about each open item that matches, in order.
    pub(super) async fn operate_on(
        &self,
        filter: &ItemFilter,
        command: &ItemCommand,
        order: Option<&Order>,
        mut is_as_seen: impl FnMut(&Item) -> bool,
    ) -> Result<Effect> {
        let shared = &self.0;
        // Items that are named are told why they are refused. A filter simply passes over closed ones.
        let open = filter.open || (filter.ids.is_empty() && filter.key.is_none());
        let mut filter = ItemFilter { open, newest_first: false, limit: Some(AT_ONCE), ..filter.clone() };
        for ids in filter.ids.chunks(AT_ONCE) {
            let found = read!(shared, |tx| tx.items(&ItemFilter { ids: ids.to_vec(), ..ItemFilter::default() }).await)?;
            if let Some(id) = ids.iter().find(|id| found.iter().all(|item| item.id != **id)) {
                self.item(*id).await?;
            }
        }
        if let Some(run) = &filter.run {
            shared.find_run(run).await?;
        }
        let (mut effect, mut operation) = (
            Effect::default(),
            Operation { shared, command, order, scales: self.scales().await?, releases: HashMap::new() },
        );
        let mut destinations = BTreeSet::new();
        loop {
            let items = read!(shared, |tx| tx.items(&filter).await)?;
            destinations.extend(items.iter().map(|item| item.destination.clone()));
            let Some(last) = items.last() else { break };
            filter.after = Some(last.id);
            let mut changes = Vec::new();
            for change in shared.open_for_change(items).await? {
                let item = change.item.clone();
                let stale = item.delivery.state.is_open() && !is_as_seen(&item);
                let decided = if stale { Err(Error::usage(CHANGED_MEANWHILE)) } else { operation.decide(change).await };
                match decided {
                    Ok(change) => changes.push(change),
                    Err(error) if matches!(error.kind(), ErrorKind::Usage | ErrorKind::Invalid) => {
                        effect.refuse(&operation, &item, &error.to_string())
                    }
                    Err(error) => return Err(error),
                }
            }
            operation.carry_out(changes, &mut effect).await?;
        }
        shared.new_items.send_replace(());
        effect.scale = operation.scales.of(destinations);
        for sum in effect.states.values_mut().chain([&mut effect.changed, &mut effect.refused]) {
            sum.amount = in_minor_units(sum.amount, effect.scale);
        }
        Ok(effect)
    }
}

impl Shared {
    /// Items as an operator must see them: after a restore, even a pending one may have been paid.
    pub(super) async fn open_for_change(&self, items: Vec<Item>) -> Result<Vec<Change>> {
        let mut changes: Vec<Change> = items.into_iter().map(Change::new).collect();
        for same in changes.chunk_by_mut(|a, b| a.item.destination == b.item.destination) {
            let Ok(outlet) = self.checked.outlet(&same[0].item.destination) else { continue };
            let restored_at = read!(self, |tx| tx.destination_orders(&outlet.name).await)?.restored_at;
            for change in same {
                change.item.delivery.distrust(&outlet.rules, restored_at, self.clock.now());
            }
        }
        Ok(changes)
    }
}

const CHANGED_MEANWHILE: &str = "it has changed meanwhile; look at it again";

struct Operation<'a> {
    shared: &'a Shared,
    command: &'a ItemCommand,
    order: Option<&'a Order>,
    /// Amounts are added up as money, since destinations may differ in their units.
    scales: Scales,
    /// For each release, the one with the present configuration's terms.
    releases: HashMap<i64, (i64, Terms)>,
}

impl Operation<'_> {
    /// Applies the command in memory, or says why it does not suit the item.
    async fn decide(&mut self, mut change: Change) -> Result<Change> {
        let (rules, now) = (&self.shared.checked.outlet(&change.item.destination)?.rules, self.shared.clock.now());
        let delivery = &mut change.item.delivery;
        let mut rotate = false;
        match self.command {
            ItemCommand::Lookup if rules.lookup.is_none() => return Err(Error::usage("its destination has no lookup")),
            ItemCommand::Lookup => delivery.ensure_unsettled()?,
            ItemCommand::Retry { not_applied, new_idempotency_key } => {
                delivery.retry(rules, *not_applied, now)?;
                rotate = *new_idempotency_key;
            }
            ItemCommand::Amend(amendment) => {
                self.amend(&mut change, amendment).await?;
                rotate = amendment.new_idempotency_key;
                if !change.item.delivery.is_in_doubt() {
                    change.item.delivery.retry(rules, false, now)?;
                }
            }
            ItemCommand::Resolve { skip_hook, response } => {
                delivery.resolve()?;
                (change.skip_hook, change.response) = (*skip_hook, response.clone());
            }
            ItemCommand::Discard { not_applied } => delivery.discard(rules, *not_applied, now)?,
        }
        if rotate {
            change.item.delivery.ensure_amendable()?;
            change.item.idempotency_key = idempotency_key(&change.item.destination, &change.item.idempotency_key);
            change.amended = true;
        }
        Ok(change)
    }

    async fn amend(&mut self, change: &mut Change, amendment: &Amendment) -> Result<()> {
        let (item, shared) = (&mut change.item, self.shared);
        item.delivery.ensure_idle()?;
        let mut terms = shared.terms.of(shared, item).await?.map(|terms| (*terms).clone());
        if amendment.from_config {
            let (release, fresh) = self.fresh_terms(item, terms).await?;
            (item.release, terms, change.amended) = (Some(release), Some(fresh), true);
            if amendment.set.is_empty() && item.delivery.ensure_amendable().is_err() {
                return Ok(());
            }
        }
        item.delivery.ensure_amendable()?;
        let mut row = read_row(item)?;
        // A submitted item has no terms. Its row is its body, and its amount the field that held the same number.
        let money = row
            .iter()
            .find(|(_, value)| item.amount.is_some() && value.as_decimal() == item.amount)
            .map(|(field, _)| field.clone());
        if terms.is_none() && row.is_empty() {
            return Err(Error::usage("its body has no fields to amend"));
        }
        for (field, text) in &amendment.set {
            let old = row.get(field.as_str()).ok_or_else(|| Error::usage(unknown_name("field", field, row.keys())))?;
            if text.contains(crate::MASKED) {
                return Err(Error::usage(format!("`{field}`: give the whole new value, with nothing masked")));
            }
            let new = old.parse_like(text).map_err(|error| error.context(format!("`{field}`")))?;
            row.insert(field.into(), new);
        }
        let terms = terms.unwrap_or(Terms { amount: money, ..Terms::default() });
        let (columns, values): (Vec<_>, Vec<_>) = row.clone().into_iter().unzip();
        let values = Values::of_row(&terms.vars, Row { columns: &columns, values: &values });
        for condition in &terms.require {
            crate::batch::require(&crate::Expression::parse(condition)?, values.scope())?;
        }
        let (body, amount) = terms.render(values, &row)?;
        row.insert(PAST.into(), past_with_present(item)?);
        let was = std::mem::replace(&mut item.body, body.to_json());
        (item.row, item.amount, change.amended) = (to_json(&row), amount.or(item.amount), true);
        change.note(shared.clock.now(), "amend", "body", format!("was {was}"));
        Ok(())
    }

    async fn fresh_terms(&mut self, item: &Item, frozen: Option<Terms>) -> Result<(i64, Terms)> {
        let shared = self.shared;
        let (Some(old), Some(frozen)) = (item.release, frozen) else { return Err(Error::usage("no batch made it")) };
        if let Some(known) = self.releases.get(&old) {
            return Ok(known.clone());
        }
        let release = read!(shared, |tx| tx.release(old).await)?;
        let plan = shared.checked.plan(&shared.find_run(&release.run).await?.pipeline)?;
        let batch = plan.tasks[plan.index_of(&release.task)?].definition.batch();
        let terms = batch.and_then(|batch| Some(batch.send.as_ref()?.terms(batch, &release.run, frozen.vars)));
        let terms = terms.ok_or_else(|| Error::usage(format!("`{}` no longer sends items", release.task)))?;
        let id = TaskId { run: &release.run, task: &release.task };
        let new = match self.order {
            Some(_) => transact!(shared.store.repeatable(), |tx| tx.add_release(id, &to_json(&terms)).await)?,
            None => old,
        };
        Ok(self.releases.entry(old).or_insert((new, terms)).clone())
    }

    async fn carry_out(&self, mut changes: Vec<Change>, effect: &mut Effect) -> Result<()> {
        let (shared, is_lookup) = (self.shared, *self.command == ItemCommand::Lookup);
        let Some(order) = self.order else {
            changes.iter().for_each(|change| effect.count(self, &change.item, !is_lookup));
            return Ok(());
        };
        if is_lookup {
            changes = self.look_up_all(changes).await?;
        }
        let entry = order.entry(shared, &self.command.describe(), "");
        for change in &mut changes {
            // A lookup that is out now loses to this change, so the item needs a next step of its own.
            if change.item.delivery.state.is_open() && change.item.delivery.due.is_none() {
                change
                    .item
                    .delivery
                    .interrupted(&shared.checked.outlet(&change.item.destination)?.rules, shared.clock.now());
            }
            let state = change.item.delivery.state;
            change.note(
                shared.clock.now(),
                &entry.command,
                state.as_str(),
                format!("{}: {}", order.operator, order.why),
            );
        }
        let mut unsaved: BTreeMap<i64, Item> =
            changes.iter().map(|change| (change.item.id, change.item.clone())).collect();
        let node = shared.node().await?;
        for item in shared.commit_items(|| node.step(), changes, Also::Audit(&entry)).await?.saved {
            unsaved.remove(&item.id);
            effect.count(self, &item, true);
        }
        unsaved.values().for_each(|item| effect.refuse(self, item, CHANGED_MEANWHILE));
        Ok(())
    }

    async fn look_up_all(&self, changes: Vec<Change>) -> Result<Vec<Change>> {
        let shared = self.shared;
        let Some(first) = changes.first() else { return Ok(changes) };
        let limits = &shared.checked.outlet(&first.item.destination)?.limits;
        // The dispatcher may be using the destination's rate too, so under one the lookups go singly.
        let at_once = if limits.rate.is_some() { 1 } else { limits.at_once() };
        let ask = async |mut change: Change| {
            let (outlet, began) = (shared.checked.outlet(&change.item.destination)?, shared.clock.now());
            let (reply, ()) = tokio::join!(look_up(outlet, &change.item), async {
                if let Some(rate) = outlet.limits.rate {
                    tokio::time::sleep(rate.spacing()).await;
                }
            });
            change.looked_up(&outlet.rules, reply, began, shared.clock.now());
            Ok(change)
        };
        stream::iter(changes).map(ask).buffered(at_once).collect::<Vec<_>>().await.into_iter().collect()
    }
}
