//! Tells rows what became of their events, and sets aside those that would hide later rows from the poll.

use std::time::Duration;

use recoup_core::feed::{Mapping, Role, Statuses, WAITING_AFTER, WIDEST_WINDOW, is_jammed};
use recoup_store::{EventStatus, Fate, Link, LinkNews, Mark, OutboxTable, Stage, transact};
use tokio::time::Instant;

use super::widens;
use crate::{
    Result,
    engine::read,
    feed::{Intake, Source, in_time},
};

/// How often the links that are set aside are looked at, while few have news.
const REVIEW: Duration = Duration::from_millis(250);
/// How many of them at a time, however many there are.
const PAGE: usize = 1000;
/// Links in the window outlast rows that the service deletes, so there may be more of them than a poll reads.
const MOST_IN_WINDOW: usize = 2 * WIDEST_WINDOW;

pub(super) struct Reporter {
    /// Whether there may be links in the window, and aside. An idle feed asks the store nothing.
    has_links: [bool; 2],
    next_review: Instant,
    /// The event up to which the links aside have been looked at in this round.
    reviewed: i64,
    /// The same for the links that are given up, unless there are none.
    swept: Option<i64>,
    /// From when a full window stops moving until it is no longer full.
    is_jammed: bool,
}

impl Reporter {
    pub(super) fn new() -> Self {
        Self { has_links: [true; 2], next_review: Instant::now(), reviewed: 0, swept: Some(0), is_jammed: false }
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
        self.is_jammed &= is_full;
        if self.has_links[0] {
            let page = read!(shared, |tx| tx.link_news(name, Stage::InWindow, 0, MOST_IN_WINDOW).await)?;
            let now = shared.clock.now();
            let waited = |link: &Link| now.duration_since(link.taken_at).unsigned_abs();
            if let Some((oldest, fate)) = page.news.iter().find(|(_, fate)| fate.status == EventStatus::Init) {
                self.is_jammed |= is_full && !widens(intake.source) && is_jammed(waited(oldest), fate.is_held);
            }
            self.has_links[0] = page.last.is_some();
            news.extend(page.news.into_iter().filter(|(link, fate)| {
                let is_in_the_way = self.is_jammed && (fate.is_held || waited(link) >= WAITING_AFTER);
                feed.delete || fate.status != EventStatus::Init || is_in_the_way
            }));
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
            match next_stage(fate, intake.source).filter(|_| is_same && !feed.delete) {
                Some(stage) => kept.push(Link { stage, shown: Some(fate.in_short()), ..link.clone() }),
                None => over.push(&*link.row),
            }
        }
        transact!(intake.lease.step(), |tx| {
            tx.save_links(name, &kept).await?;
            tx.remove_links(name, &over).await
        })?;
        self.has_links[1] |= kept.iter().any(|link| link.stage == Stage::Aside);
        self.swept = self.swept.or(kept.iter().any(|link| link.stage == Stage::GivenUp).then_some(0));
        Ok(true)
    }

    /// Looks at a page of the links that are given up, and removes those whose rows no scan can find any more.
    pub(super) async fn forget_given_up(&mut self, intake: &Intake<'_>, table: &OutboxTable) -> Result<()> {
        let (Source { shared, name, .. }, Some(after)) = (intake.source, self.swept) else { return Ok(()) };
        let links = read!(shared, |tx| tx.given_up_links(name, after, PAGE).await)?;
        self.swept = links.get(PAGE - 1).map(|last| last.event).or((after > 0 || !links.is_empty()).then_some(0));
        let mut rows: Vec<_> = links.iter().map(|link| &*link.row).collect();
        let unsent = in_time(table.unsent_among(&rows)).await?;
        rows.retain(|row| !unsent.contains(*row));
        if !rows.is_empty() {
            transact!(intake.lease.step(), |tx| tx.remove_links(name, &rows).await)?;
        }
        Ok(())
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

/// Whether a row has yet to hear what became of its event.
pub(super) async fn has_news(Source { shared, name, feed }: Source<'_>) -> Result<bool> {
    for stage in [Stage::InWindow, Stage::Aside] {
        let mut next = Some(0);
        while let Some(after) = next {
            let page = read!(shared, |tx| tx.link_news(name, stage, after, PAGE).await)?;
            let may_wait = |fate: &Fate| stage == Stage::InWindow && !feed.delete && fate.status == EventStatus::Init;
            if !page.news.iter().all(|(_, fate)| may_wait(fate)) {
                return Ok(true);
            }
            next = page.last;
        }
    }
    Ok(false)
}

fn mark(fate: &Fate, statuses: &Statuses) -> Mark {
    let own = match fate.status {
        EventStatus::Sent => Some(&statuses.sent),
        EventStatus::Critical => statuses.critical.as_ref(),
        EventStatus::Discarded => statuses.discarded.as_ref(),
        EventStatus::Init | EventStatus::Failed => None,
    };
    let value = own.or(statuses.failed.as_ref()).unwrap_or(&statuses.new).clone();
    let attempts = fate.failures + u64::from(fate.status == EventStatus::Sent);
    Mark::Status { value, attempts, last_error: fate.last_error.clone() }
}

/// `None` once no scan will see the row again.
fn next_stage(fate: &Fate, source: Source<'_>) -> Option<Stage> {
    let Mapping { statuses, columns, .. } = &source.feed.mapping;
    match fate.status {
        EventStatus::Sent => None,
        EventStatus::Discarded => {
            let own = statuses.discarded.as_deref().filter(|_| columns.contains_key(&Role::Status));
            own.is_none_or(|it| statuses.aside().contains(&it)).then_some(Stage::GivenUp)
        }
        EventStatus::Init | EventStatus::Failed | EventStatus::Critical => {
            Some(if widens(source) { Stage::InWindow } else { Stage::Aside })
        }
    }
}
