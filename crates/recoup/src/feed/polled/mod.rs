//! A table that is polled: its new rows are taken by state, and each hears what became of its event.
//!
//! A link in the store says that a row is taken. It is made with the event, and removed only after the row has been
//! marked, so a crash at any point neither loses nor repeats one.

mod report;
mod take;

use std::{convert::Infallible, time::Duration};

use async_trait::async_trait;
use recoup_core::feed::WINDOW;
use recoup_store::{OutboxTable, Seen, Stage};
use report::Reporter;
use tokio::time::{Instant, sleep};

use super::{Intake, Kind, Source, in_time};
use crate::{Result, engine::read};

const POLL: Duration = Duration::from_millis(50);
/// The wait while a full window is on its way out.
const HURRIED: Duration = Duration::from_millis(5);
/// How often a page of failed rows is searched for any that another program has marked so.
const SWEEP: Duration = Duration::from_secs(2);

pub(super) struct Polled;

#[async_trait]
impl Kind for Polled {
    async fn check(&self, source: Source<'_>) -> Result<Vec<String>> {
        open(source).await?.probe().await
    }

    async fn follow(&self, intake: &mut Intake<'_>) -> Result<Infallible> {
        let (source, table) = (intake.source, in_time(open(intake.source)).await?);
        let (mut reporter, mut taker) = (Reporter::new(), take::Taker::default());
        // Until the rows that had failed before are in, new ones come only in their turn among them.
        let mut is_adopted = is_adopted(source).await?;
        let (mut last_failed, mut next_sweep, mut is_full) = (None::<Seen>, Instant::now(), false);
        loop {
            let reported = reporter.report(intake, &table, is_full).await?;
            let (began, sweeps) = (Instant::now(), !is_adopted || next_sweep <= Instant::now());
            let seen = in_time(table.scan(sweeps.then_some(last_failed.as_ref()), WINDOW)).await?;
            let cost = began.elapsed();
            is_full = seen.iter().filter(|row| row.is_new).count() == WINDOW;
            let taken = taker.take(intake, &table, &seen).await?;
            reporter.expect(taken.stages);
            if sweeps && taken.is_complete {
                let is_at_end = seen.len() < WINDOW;
                last_failed = seen.into_iter().rfind(|row| !row.is_new).or(last_failed).filter(|_| !is_at_end);
                next_sweep = Instant::now() + SWEEP.max(cost * 20);
                if is_at_end && !is_adopted {
                    intake.take(&[], &adopted(source), 0).await?;
                    is_adopted = true;
                }
            }
            intake.is_well().await?;
            match (is_full, is_adopted) {
                (true, _) if reported || taken.stages != [false; 2] => sleep(HURRIED).await,
                (false, false) => {}
                // A table with no index is not kept busy all day.
                _ => sleep(POLL.max(cost * 2).min(SWEEP)).await,
            }
        }
    }

    async fn is_drained(&self, source: Source<'_>) -> Result<bool> {
        if !open(source).await?.scan(None, 1).await?.is_empty() || !is_adopted(source).await? {
            return Ok(false);
        }
        for stage in [Stage::InWindow, Stage::Aside] {
            let mut next = Some(0);
            while let Some(after) = next {
                let page = read!(source.shared, |tx| tx.link_news(source.name, stage, after, WINDOW).await)?;
                if !page.news.is_empty() {
                    return Ok(false);
                }
                next = page.last;
            }
        }
        Ok(true)
    }
}

async fn open(source: Source<'_>) -> Result<OutboxTable> {
    OutboxTable::open(source.database().await?, source.name, &source.feed.mapping).await
}

async fn is_adopted(source: Source<'_>) -> Result<bool> {
    Ok(source.position().await? == Some(adopted(source)))
}

/// The position of a feed whose table has been swept once.
fn adopted(source: Source<'_>) -> String {
    format!("polling {}", source.feed.mapping.table)
}
