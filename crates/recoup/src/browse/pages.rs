//! Lists a page at a time. A search that finds little stops after a while, and says where to go on.

use std::time::{Duration, Instant};

use crate::{
    AuditEntry, Engine, EventFilter, EventRecord, ItemFilter, ItemSummary, Result, Skip, SkipFilter, engine::read,
};

/// So many rows are looked at in one statement.
const STRIDE: usize = 4000;
/// The same, where each row is fetched to be looked at.
const FETCHED_STRIDE: usize = 1000;

/// How much to fetch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Paging {
    /// The entries of a full page.
    pub size: usize,
    /// After this long, no further stretch of the list is searched.
    pub patience: Duration,
}

/// A stretch of a list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Page<T, Cursor> {
    /// What was found. It may be less than a full page though there is a next.
    pub entries: Vec<T>,
    /// Where the next page begins, unless this one is the last.
    pub next: Option<Cursor>,
}

impl Engine {
    /// The items that match, newest first, from `filter.before` on.
    ///
    /// # Errors
    /// As [`Engine::items`].
    pub async fn item_page(&self, filter: &ItemFilter, paging: Paging) -> Result<Page<ItemSummary, i64>> {
        let stretch = |before| async move {
            let filter = ItemFilter { before, newest_first: true, limit: Some(paging.size + 1), ..filter.clone() };
            let next = read!(self.0, |tx| tx.item_horizon(&filter, STRIDE).await)?;
            let within = ItemFilter { after: next.map(|id| id - 1).max(filter.after), ..filter };
            let mut entries = self.items(&within).await?;
            let next = entries.get(paging.size).map(|item| item.id).or(next);
            // A key may hold a masked field, about which a search must tell nothing.
            let text = within.search.unwrap_or_default().to_lowercase();
            entries.retain(|item| text.split('*').all(|piece| holds([&item.key, &item.idempotency_key], piece)));
            Ok(Page { entries, next })
        };
        gather(paging, filter.before, stretch, |item| item.id).await
    }

    /// The events that match, newest first, from `filter.before` on.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn find_events(&self, filter: &EventFilter, paging: Paging) -> Result<Page<EventRecord, i64>> {
        let stretch = |before| async move {
            let found =
                self.event_page(&EventFilter { before, limit: Some(paging.size + 1), ..filter.clone() }).await?;
            Ok(Page { entries: found.events, next: found.next })
        };
        gather(paging, filter.before, stretch, |event| event.id).await
    }

    /// The skipped rows that match and hold `text`, from `filter.after` on.
    ///
    /// # Errors
    /// As [`Engine::skips`].
    pub async fn skip_page(
        &self,
        filter: &SkipFilter,
        text: &str,
        paging: Paging,
    ) -> Result<Page<Skip, (String, u64)>> {
        let (text, place) = (&text.to_lowercase(), |skip: &Skip| (skip.task.clone(), skip.row));
        let stretch = |after| async move {
            let any = SkipFilter { after, classes: Vec::new(), limit: Some(FETCHED_STRIDE), ..filter.clone() };
            // What is searched is what is shown, so a search tells nothing about a masked field.
            let mut entries = self.skips(&any).await?;
            let next = entries.get(FETCHED_STRIDE - 1).map(place);
            entries.retain(|skip| {
                (filter.classes.is_empty() || filter.classes.contains(&skip.class))
                    && holds([&skip.raw, &skip.cause, &skip.file], text)
            });
            Ok(Page { entries, next })
        };
        gather(paging, filter.after.clone(), stretch, place).await
    }

    /// The operator commands that hold `text`, newest first, from before the one with this number.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn audit_page(&self, before: Option<i64>, text: &str, paging: Paging) -> Result<Page<AuditEntry, i64>> {
        let text = &text.to_lowercase();
        let stretch = |before| async move {
            let stored = read!(self.0, |tx| tx.audit_before(before, FETCHED_STRIDE).await)?;
            let mut entries: Vec<_> =
                stored.into_iter().map(|(number, entry)| (number, self.0.unlisted().audit_entry(entry))).collect();
            let next = entries.get(FETCHED_STRIDE - 1).map(|(number, _)| *number);
            entries.retain(|(_, entry)| holds([&entry.operator, &entry.command, &entry.target, &entry.why], text));
            Ok(Page { entries, next })
        };
        let Page { entries, next } = gather(paging, before, stretch, |(number, _)| *number).await?;
        Ok(Page { entries: entries.into_iter().map(|(_, entry)| entry).collect(), next })
    }
}

fn holds<const N: usize>(fields: [&String; N], lowercase: &str) -> bool {
    lowercase.is_empty() || fields.iter().any(|field| field.to_lowercase().contains(lowercase))
}

/// Joins stretches until there is a full page, the list ends, or time is up.
async fn gather<T, Cursor, Fetch: Future<Output = Result<Page<T, Cursor>>>>(
    paging: Paging,
    mut from: Option<Cursor>,
    stretch: impl Fn(Option<Cursor>) -> Fetch,
    place: impl Fn(&T) -> Cursor,
) -> Result<Page<T, Cursor>> {
    let (began, mut entries) = (Instant::now(), Vec::new());
    loop {
        let found = stretch(from).await?;
        entries.extend(found.entries);
        if entries.len() > paging.size {
            entries.truncate(paging.size);
            return Ok(Page { next: entries.last().map(place), entries });
        }
        if found.next.is_none() || began.elapsed() >= paging.patience {
            return Ok(Page { entries, next: found.next });
        }
        from = found.next;
    }
}
