//! Which of a batch's totals are in minor units, so that they can be shown as money.

use indexmap::IndexMap;
use recoup_store::TaskId;

use super::{Batch, Tally, journal::Progress};
use crate::{Result, TaskContext, Text, engine::read};

/// The books of an earlier batch, and the decimal places of its totals.
type Earlier<'a> = (&'a Tally, &'a IndexMap<Text, u32>);

impl Batch {
    /// The column that holds its items' money.
    pub(crate) fn money(&self) -> Option<&Text> {
        self.send.as_ref()?.amount.as_ref().or(self.totals.first())
    }

    /// The decimal places of a column, if it is in minor units.
    ///
    /// A query tells no unit. It has that of an `earlier` batch which wrote the very same sum under this name.
    pub(crate) fn scale_of<'a>(
        &self,
        column: &Text,
        tally: Option<&Tally>,
        earlier: impl Iterator<Item = Earlier<'a>>,
    ) -> Option<u32> {
        let inherited = || {
            let read = tally?.totals.get(column).map(|total| total.read).filter(|read| !read.is_zero())?;
            let wrote_it = |(other, _): &Earlier<'_>| other.totals.get(column).is_some_and(|it| it.written == read);
            earlier.filter(wrote_it).find_map(|(_, scales)| scales.get(column).copied())
        };
        self.read.scale_of(column).or_else(inherited).filter(|_| !self.set.contains_key(column))
    }
}

/// The decimal places of the items' amounts, if they have any. It is 0 unless they are known to be in minor units.
pub(super) async fn item_scale(batch: &Batch, task: &TaskContext, tally: Option<&Tally>) -> Result<Option<u32>> {
    let Some(money) = batch.money() else { return Ok(None) };
    // Only batches with a total of this name can hand a scale on, and none before the first that declares it.
    let summing = task.plan.tasks[..task.index].iter().filter_map(|planned| {
        planned.definition.batch().filter(|other| other.totals.contains(money)).map(|other| (&planned.name, other))
    });
    let (mut candidates, mut known) = (summing.skip_while(|(_, it)| it.read.scale_of(money).is_none()), Vec::new());
    let scale = |batch: &Batch, tally: Option<&Tally>, known: &[(Tally, IndexMap<Text, u32>)]| {
        batch.scale_of(money, tally, known.iter().map(|(tally, scales)| (tally, scales)))
    };
    while scale(batch, tally, &known).is_none()
        && let Some((name, other)) = candidates.next()
    {
        let checkpoint = read!(task.shared, |tx| tx.checkpoint(TaskId { run: task.run_id(), task: name }).await)?;
        if let Some(tally) = Progress::of(&checkpoint)?.tally
            && let Some(scale) = scale(other, Some(&tally), &known)
        {
            known.push((tally, [(money.clone(), scale)].into()));
        }
    }
    Ok(Some(scale(batch, tally, &known).unwrap_or(0)))
}
