//! A whole list as a CSV file, fetched a page at a time while the browser takes it.

use std::time::Duration;

use axum::{body::Body, http::header, response::IntoResponse};
use futures_util::{StreamExt, stream};
use recoup::{
    browse::{Page, Paging},
    sheet::{self, Line},
};

use super::Result;

pub(super) const PAGING: Paging = Paging { size: 1000, patience: Duration::from_secs(1) };

/// A later error breaks the connection, so that no one takes a part of the file for the whole.
pub(super) async fn csv<T, Cursor, Fetched>(
    name: &str,
    fetch: impl Fn(Option<Cursor>) -> Fetched + Send + 'static,
) -> Result
where
    T: Line + Send + 'static,
    Cursor: Send + 'static,
    Fetched: Future<Output = recoup::Result<Page<T, Cursor>>> + Send + 'static,
{
    let first = fetch(None).await?;
    let start = sheet::heading::<T>()? + &sheet::lines(&first.entries)?;
    let rest = stream::try_unfold(first.next, move |from| {
        let fetched = from.map(|from| fetch(Some(from)));
        async move {
            let Some(fetched) = fetched else { return Ok::<_, recoup::Error>(None) };
            let page = fetched.await?;
            Ok(Some((sheet::lines(&page.entries)?, page.next)))
        }
    });
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8".to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{name}.csv\"")),
    ];
    Ok((headers, Body::from_stream(stream::iter([Ok(start)]).chain(rest))).into_response())
}
