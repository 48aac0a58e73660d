//! Judges a group's item keys against those that are staged or sent already.

use recoup_store::{KnownKey, Tx};

use super::{
    Rejection, SendItems, SkipClass,
    prepare::{Prepared, RowPlan},
};
use crate::{Result, TaskContext};

/// Overrules the plans of the rows whose keys repeat or conflict. It forgets what an earlier try found.
pub(super) async fn judge_keys(
    send: &SendItems,
    task: &TaskContext,
    has_sink: bool,
    store: &mut Tx,
    chunks: &mut [Prepared],
) -> Result<()> {
    let (mut places, mut items) = (Vec::new(), Vec::new());
    for (chunk, prepared) in chunks.iter().enumerate() {
        for (at, item) in prepared.plans.iter().enumerate().filter_map(|(at, plan)| Some((at, plan.item()?))) {
            places.push((chunk, at));
            items.push(item);
        }
    }
    let known = send.known_keys(task, store, &items).await?;
    for prepared in &mut *chunks {
        prepared.overruled.clear();
        prepared.owed.clear();
    }
    for (place, known) in known {
        let (prepared, at) = (&mut chunks[places[place].0], places[place].1);
        let key = prepared.plans[at].item().map(|item| item.key.as_str()).unwrap_or_default();
        let rejection = |class, what| Rejection::new(class, format!("the item key `{key}` {what}"));
        let plan = match known {
            KnownKey::Conflicting => {
                RowPlan::Reject(rejection(SkipClass::Conflict, "exists already, with another body"))
            }
            KnownKey::Carried => {
                prepared.owed.insert(at);
                continue;
            }
            // The sink judges such a row, and its item is staged only once.
            KnownKey::Repeated if has_sink => continue,
            KnownKey::Repeated => {
                RowPlan::Repeat(rejection(SkipClass::Duplicate, "is on an earlier row too, and is sent once"))
            }
        };
        prepared.overruled.insert(at, plan);
    }
    Ok(())
}
