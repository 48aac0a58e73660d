//! Takes in those rows of a scan that the store does not have yet.

use recoup_core::feed::FeedEvent;
use recoup_store::{Fate, Link, OutboxTable, Seen, Stage, transact};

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
}

impl Taker {
    pub(super) async fn take(&mut self, intake: &Intake<'_>, table: &OutboxTable, seen: &[Seen]) -> Result<Taken> {
        let (Source { shared, name, .. }, missed) = (intake.source, self.missed.take());
        let mut taken = Taken { stages: [false; 2], is_complete: true };
        if seen.is_empty() {
            return Ok(taken);
        }
        let links = read!(shared, |tx| tx.links_of(name, &ids(seen.iter())).await)?;
        let is_news = |it: &Seen| links.get(&it.row).is_none_or(|link| it.is_new && link.stage != Stage::InWindow);
        // A linked row ahead of the news is read too: after a truncation it is another event, and must go first.
        let ahead = &seen[..seen.iter().rposition(is_news).map_or(0, |last| last + 1)];
        let wanted: Vec<_> = ahead.iter().filter(|it| it.is_new || is_news(it)).collect();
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
                    Some(Link { stage: Stage::InWindow, .. }) => {}
                    // Somebody has reset its status, and its event is still on its way.
                    Some(link @ Link { stage: Stage::Aside, .. }) => {
                        back.push(Link { stage: Stage::InWindow, shown: None, ..link.clone() });
                    }
                    Some(Link { stage: Stage::GivenUp, .. }) | None => fresh.push((*row, event)),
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
