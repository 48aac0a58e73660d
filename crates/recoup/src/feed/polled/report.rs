//! Tells rows what became of their events, and sets aside those that would hide later rows from the poll.

use std::time::Duration;

use recoup_core::feed::{Statuses, WINDOW, is_set_aside};
use recoup_store::{EventStatus, Fate, Link, LinkNews, Mark, OutboxTable, Stage, transact};
use tokio::time::Instant;

use crate::{
    Result,
    engine::read,
    feed::{Intake, Source, in_time},
};

/// How often the links that are set aside are looked at, while few have news.
const REVIEW: Duration = Duration::from_millis(250);
/// How many of them at a time, however many there are.
const PAGE: usize = 1000;

pub(super) struct Reporter {
    /// Whether there may be links in the window, and aside. An idle feed asks the store nothing.
    has_links: [bool; 2],
    next_review: Instant,
    /// The event up to which the links aside have been looked at in this round.
    reviewed: i64,
}

impl Reporter {
    pub(super) fn new() -> Self {
        Self { has_links: [true; 2], next_review: Instant::now(), reviewed: 0 }
    }

    /// Notes that links were added in the window, or aside.
    pub(super) fn expect(&mut self, [in_window, aside]: [bool; 2]) {
        self.has_links = [self.has_links[0] || in_window, self.has_links[1] || aside];
    }

    /// Says whether there was anything to tell.
    pub(super) async fn report(&mut self, intake: &Intake<'_>, table: &OutboxTable, is_full: bool) -> Result<bool> {
        let (Source { shared, name, feed }, mut news) = (intake.source, Vec::new());
        if self.has_links[1] && self.next_review <= Instant::now() {
            news = self.review(intake.source).await?;
        }
        if self.has_links[0] {
            let links = read!(shared, |tx| tx.link_news(name, Stage::InWindow, 0, WINDOW).await)?.news;
            let (count, before, now) = (links.len(), news.len(), shared.clock.now());
            news.extend(links.into_iter().filter(|(link, fate)| {
                let waited = now.duration_since(link.taken_at).unsigned_abs();
                feed.delete || fate.status != EventStatus::Init || is_set_aside(waited, fate.is_held, is_full)
            }));
            self.has_links[0] = count == WINDOW || news.len() - before < count;
        }
        if news.is_empty() {
            return Ok(false);
        }
        let statuses = &feed.mapping.statuses;
        let marks =
            news.iter().map(|(link, fate)| (link, if feed.delete { Mark::Delete } else { mark(fate, statuses) }));
        let marks: Vec<_> = marks.collect();
        let same = in_time(table.mark(&marks)).await?;
        let (mut kept, mut over) = (Vec::new(), Vec::new());
        for ((link, fate), is_same) in news.iter().zip(same) {
            // A row that is no longer the same is a new one to the next scan.
            match next_stage(fate, statuses).filter(|_| is_same && !feed.delete) {
                Some(stage) => kept.push(Link { stage, shown: Some(fate.in_short()), ..link.clone() }),
                None => over.push(&*link.row),
            }
        }
        transact!(intake.lease.step(), |tx| {
            tx.save_links(name, &kept).await?;
            tx.remove_links(name, &over).await
        })?;
        self.has_links[1] |= !kept.is_empty();
        Ok(true)
    }

    /// The news among the oldest links aside, which usually move first, and among the next page of the others.
    async fn review(&mut self, Source { shared, name, .. }: Source<'_>) -> Result<Vec<(Link, Fate)>> {
        let LinkNews { mut news, last } = read!(shared, |tx| tx.link_news(name, Stage::Aside, 0, PAGE).await)?;
        self.has_links[1] = last.is_some();
        if let Some(after) = last.map(|last| last.max(self.reviewed)) {
            let further = read!(shared, |tx| tx.link_news(name, Stage::Aside, after, PAGE).await)?;
            self.reviewed = further.last.unwrap_or(0);
            news.extend(further.news);
        }
        self.next_review = Instant::now() + if news.len() < PAGE / 10 { REVIEW } else { Duration::ZERO };
        Ok(news)
    }
}

fn mark(fate: &Fate, statuses: &Statuses) -> Mark {
    let own = match fate.status {
        EventStatus::Sent => Some(&statuses.sent),
        EventStatus::Critical => statuses.critical.as_ref(),
        EventStatus::Discarded => statuses.discarded.as_ref(),
        EventStatus::Init | EventStatus::Failed => None,
    };
    let value = own.unwrap_or(&statuses.failed).clone();
    let attempts = fate.failures + u64::from(fate.status == EventStatus::Sent);
    Mark::Status { value, attempts, last_error: fate.last_error.clone() }
}

/// `None` once no scan will see the row again.
fn next_stage(fate: &Fate, statuses: &Statuses) -> Option<Stage> {
    match fate.status {
        EventStatus::Sent => None,
        EventStatus::Discarded => {
            statuses.discarded.as_deref().is_none_or(|it| statuses.aside().contains(&it)).then_some(Stage::GivenUp)
        }
        EventStatus::Init | EventStatus::Failed | EventStatus::Critical => Some(Stage::Aside),
    }
}
