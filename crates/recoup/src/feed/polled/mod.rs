//! A table that is polled: its new rows are taken by state, and each hears what became of its event.
//!
//! A link in the store says that a row is taken. It is made with the event, and removed only after the row has been
//! marked, so a crash at any point neither loses nor repeats one.
//!
//! Rows that wait must not hide later ones. They are given the failed status if the table has one, and otherwise the
//! poll reads more rows.

mod report;
mod take;

use std::{convert::Infallible, time::Duration};

use async_trait::async_trait;
use recoup_core::feed::{WIDEST_WINDOW, WINDOW, next_width};
use recoup_store::{OutboxTable, Seen};
use report::Reporter;
use tokio::time::{Instant, sleep};

use super::{Intake, Kind, Source, in_time};
use crate::Result;

const POLL: Duration = Duration::from_millis(50);
/// The wait while a full window is on its way out.
const HURRIED: Duration = Duration::from_millis(5);
/// How often it looks for what other programs have done: marked rows as failed, or changed rows that are taken.
const SWEEP: Duration = Duration::from_secs(2);

pub(super) struct Polled;

#[async_trait]
impl Kind for Polled {
    async fn check(&self, source: Source<'_>) -> Result<Vec<String>> {
        open(source).await?.probe().await
    }

    async fn follow(&self, intake: &mut Intake<'_>) -> Result<Infallible> {
        let (source, table) = (intake.source, in_time(open(intake.source)).await?);
        let (mut reporter, mut taker, widens) = (Reporter::new(), take::Taker::default(), widens(source));
        // Until the rows that had failed before are in, new ones come only in their turn among them.
        let mut is_adopted = is_adopted(source).await?;
        let (mut last_failed, mut next_sweep, mut is_full, mut width) = (None::<Seen>, Instant::now(), false, WINDOW);
        loop {
            let (began, sweeps) = (Instant::now(), !is_adopted || next_sweep <= Instant::now());
            let reported = reporter.report(intake, &table, is_full).await?;
            let seen = in_time(table.scan(sweeps.then_some(last_failed.as_ref()), width)).await?;
            let is_at_end = seen.len() < width;
            // A page of failed rows says nothing of how many are new, unless those must wait for it.
            if !sweeps || !is_adopted || widens {
                is_full = !is_at_end && 2 * seen.iter().filter(|row| row.is_new).count() >= width;
            }
            let taken = taker.take(intake, &table, &seen, sweeps).await?;
            reporter.expect(taken.stages);
            if widens {
                width = next_width(width, seen.len(), taken.waiting);
            }
            if sweeps && taken.is_complete {
                reporter.forget_given_up(intake, &table).await?;
                last_failed = seen.into_iter().rfind(|row| !row.is_new).or(last_failed).filter(|_| !is_at_end);
                next_sweep = Instant::now() + SWEEP.max(began.elapsed() * 5);
                if (is_at_end || widens) && !is_adopted {
                    intake.take(&[], &adopted(source), 0).await?;
                    is_adopted = true;
                }
            }
            intake.is_well().await?;
            match (is_full, is_adopted) {
                (true, _) if reported || taken.stages != [false; 2] => sleep(HURRIED).await,
                (false, false) => {}
                // Neither a table with no index nor many rows that wait keep the databases busy all day.
                _ => sleep(POLL.max(began.elapsed() * 2).min(SWEEP)).await,
            }
        }
    }

    async fn is_drained(&self, source: Source<'_>) -> Result<bool> {
        let (table, width) = (open(source).await?, if widens(source) { WIDEST_WINDOW } else { WINDOW });
        let seen = table.scan(None, width).await?;
        let hides_more = seen.len() == width && !widens(source);
        Ok(!hides_more
            && is_adopted(source).await?
            && take::has_all(source, &table, &seen).await?
            && !report::has_news(source).await?)
    }
}

async fn open(source: Source<'_>) -> Result<OutboxTable> {
    OutboxTable::open(source.database().await?, source.name, &source.feed.mapping, source.feed.delete).await
}

/// Whether rows stay new until they are sent, since the table can say nothing else of them.
fn widens(source: Source<'_>) -> bool {
    !source.feed.delete && !source.feed.mapping.has_failed_status()
}

async fn is_adopted(source: Source<'_>) -> Result<bool> {
    Ok(source.position().await? == Some(adopted(source)))
}

/// The position of a feed whose table has been swept once.
fn adopted(source: Source<'_>) -> String {
    format!("polling {}", source.feed.mapping.table)
}
