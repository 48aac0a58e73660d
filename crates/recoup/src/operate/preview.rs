//! A command in two steps: see what it would do, then do exactly that or nothing.

use std::collections::{BTreeMap, HashMap};

use recoup_store::Item;

use super::{Amendment, Effect, ItemCommand, Order};
use crate::{Engine, ItemFilter, Result, Sum};

/// What a command would do to the items as they are now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Preview {
    /// What it would take and leave.
    pub effect: Effect,
    /// The open items that match and may have been applied, whether or not it would take them.
    pub in_doubt: Sum,
    /// Changes whenever an open item that matches does, or one is added.
    pub fingerprint: String,
    versions: HashMap<i64, i64>,
}

impl Engine {
    /// A dry run, which [`Engine::confirm`] can carry out.
    ///
    /// # Errors
    /// As [`Engine::operate`].
    pub async fn preview(&self, filter: &ItemFilter, command: &ItemCommand) -> Result<Preview> {
        let (mut versions, mut in_doubt, mut seen) = (HashMap::new(), Sum::default(), blake3::Hasher::new());
        let scales = self.scales().await?;
        let note = |item: &Item| {
            versions.insert(item.id, item.version);
            seen.update(&item.id.to_le_bytes()).update(&item.version.to_le_bytes());
            if item.delivery.is_in_doubt() {
                in_doubt.add(1, scales.money_of(item));
            }
            true
        };
        let effect = self.operate_on(filter, command, None, note).await?;
        in_doubt.amount = recoup_core::in_minor_units(in_doubt.amount, effect.scale);
        if let ItemCommand::Amend(Amendment { set, from_config, .. }) = command {
            seen.update(recoup_store::to_json(&(set.iter().collect::<BTreeMap<_, _>>(), from_config)).as_bytes());
        }
        // Time alone can make a command take an item that it left.
        seen.update(&effect.changed.count.to_le_bytes()).update(command.name().as_bytes());
        Ok(Preview { effect, in_doubt, fingerprint: seen.finalize().to_hex()[..32].to_owned(), versions })
    }

    /// Carries out a preview. An item that has changed since, or was not in it, is left alone.
    ///
    /// # Errors
    /// As [`Engine::operate`].
    pub async fn confirm(
        &self,
        filter: &ItemFilter,
        command: &ItemCommand,
        preview: &Preview,
        order: &Order,
    ) -> Result<Effect> {
        self.operate_on(filter, command, Some(order), |item| preview.versions.get(&item.id) == Some(&item.version))
            .await
    }
}
