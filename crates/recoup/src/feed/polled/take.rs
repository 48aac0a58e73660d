//! Takes in those rows of a scan that the store does not have yet.

use std::collections::HashMap;

use recoup_core::feed::{FeedEvent, WAITING_AFTER};
use recoup_store::{Fate, Link, OutboxTable, Seen, Stage, transact};

use super::widens;
use crate::{
    Error, Result,
    engine::read,
    feed::{Intake, Source, in_time},
};

#[derive(Default)]
pub(super) struct Taker {
    /// The row that the last scan found and that could not be read by its id.
    missed: Option<String>,
}

pub(super) struct Taken {
    /// Whether links were added in the window, and aside.
    pub stages: [bool; 2],
    /// Whether every row of the scan has a link now.
    pub is_complete: bool,
    /// How many of them were taken a while ago.
    pub waiting: usize,
}

impl Taker {
    /// With `rereads`, each new row is held against its link: it may have been changed, or its id used again.
    pub(super) async fn take(
        &mut self,
        intake: &Intake<'_>,
        table: &OutboxTable,
        seen: &[Seen],
        rereads: bool,
    ) -> Result<Taken> {
        let (Source { shared, name, .. }, missed) = (intake.source, self.missed.take());
        let mut taken = Taken { stages: [false; 2], is_complete: true, waiting: 0 };
        if seen.is_empty() {
            return Ok(taken);
        }
        let links = read!(shared, |tx| tx.links_of(name, &ids(seen.iter())).await)?;
        let now = shared.clock.now();
        taken.waiting =
            links.values().filter(|it| now.duration_since(it.taken_at).unsigned_abs() >= WAITING_AFTER).count();
        let is_news = |it: &Seen| links.get(&it.row).is_none_or(|link| it.is_new && !stays_new(intake.source, link));
        // After a truncation, linked rows ahead of the news are other events, and must go first. The last one tells.
        let ahead = &seen[..seen.iter().rposition(is_news).map_or(0, |last| last + 1)];
        let last_linked = ahead.iter().rfind(|it| it.is_new && !is_news(it));
        let rereads = rereads || !in_time(are_same(table, &ids(last_linked.into_iter()), &links)).await?;
        let wanted: Vec<_> = seen.iter().filter(|it| is_news(it) || (it.is_new && rereads)).collect();
        let mut left = &wanted[..];
        while !left.is_empty() && taken.is_complete {
            let events = in_time(table.events(&ids(left.iter().copied()))).await?;
            let (mut fresh, mut back, count) = (Vec::new(), Vec::new(), events.len());
            for (row, event) in left.iter().zip(events) {
                let Some(event) = event else {
                    if missed.as_ref() == Some(&row.row) {
                        let fault = format!(
                            "row {:?} is not found by its id, which is null or of another type than its column",
                            row.row
                        );
                        return Err(Error::usage(fault));
                    }
                    (self.missed, taken.is_complete) = (Some(row.row.clone()), false);
                    break;
                };
                match links.get(&row.row).filter(|link| link.digest == event.digest) {
                    Some(link) if stays_new(intake.source, link) => {}
                    // Somebody has reset its status, and its event is still on its way.
                    Some(link @ Link { stage: Stage::Aside, .. }) => {
                        back.push(Link { stage: Stage::InWindow, shown: None, ..link.clone() });
                    }
                    _ => fresh.push((*row, event)),
                }
            }
            taken.stages[0] |= !back.is_empty() || fresh.iter().any(|(row, _)| row.is_new);
            taken.stages[1] |= fresh.iter().any(|(row, _)| !row.is_new);
            store(intake, fresh, &back).await?;
            left = &left[count..];
        }
        Ok(taken)
    }
}

/// Whether the store has the event of each of these new rows.
pub(super) async fn has_all(source: Source<'_>, table: &OutboxTable, seen: &[Seen]) -> Result<bool> {
    let rows = ids(seen.iter());
    let links = read!(source.shared, |tx| tx.links_of(source.name, &rows).await)?;
    let are_linked = links.len() == rows.len() && links.values().all(|link| stays_new(source, link));
    Ok(are_linked && are_same(table, &rows, &links).await?)
}

/// Whether a row with this link is new because Recoup has left it so, and not because somebody has reset its status.
fn stays_new(source: Source<'_>, link: &Link) -> bool {
    link.stage == Stage::InWindow || (link.stage == Stage::GivenUp && widens(source))
}

/// Whether these linked rows still hold what was taken.
async fn are_same(table: &OutboxTable, mut rows: &[&str], links: &HashMap<String, Link>) -> Result<bool> {
    while !rows.is_empty() {
        let events = table.events(rows).await?;
        if !rows.iter().zip(&events).all(|(row, it)| it.as_ref().is_some_and(|it| it.digest == links[*row].digest)) {
            return Ok(false);
        }
        rows = &rows[events.len()..];
    }
    Ok(true)
}

fn ids<'a>(rows: impl Iterator<Item = &'a Seen>) -> Vec<&'a str> {
    rows.map(|it| &*it.row).collect()
}

async fn store(intake: &Intake<'_>, fresh: Vec<(&Seen, FeedEvent)>, back: &[Link]) -> Result<()> {
    if fresh.is_empty() && back.is_empty() {
        return Ok(());
    }
    let Source { shared, name, .. } = intake.source;
    let ((rows, events), taken_at): ((Vec<_>, Vec<_>), _) = (fresh.into_iter().unzip(), shared.clock.now());
    transact!(intake.lease.step(), |tx| {
        let mut links = back.to_vec();
        for (at, event) in tx.take_events(name, &events).await?.into_iter().enumerate() {
            let (stage, shown) =
                if rows[at].is_new { (Stage::InWindow, None) } else { (Stage::Aside, Some(Fate::UNTRIED.in_short())) };
            links.push(Link {
                row: rows[at].row.clone(),
                digest: events[at].digest.clone(),
                event,
                taken_at,
                stage,
                shown,
            });
        }
        tx.save_links(name, &links).await
    })?;
    shared.new_events.send_replace(());
    Ok(())
}
