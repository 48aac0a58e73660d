//! Lists. A page is a plain array, and a `Link` header leads to the next.

use std::{fmt::Display, str::FromStr};

use axum::{
    Json,
    extract::{FromRequestParts, Query},
    http::{header, request::Parts},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use utoipa::IntoParams;

use super::ROOT;
use crate::Problem;

const USUAL_LIMIT: usize = 100;
const MOST: usize = 1000;

/// The parameters that every list takes.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Paging {
    /// At most so many; 100 by default.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
    /// Where the page begins. Take it from the `Link` header of the page before.
    after: Option<String>,
}

/// A request for a page of a list.
pub(super) struct List<Filter> {
    pub filter: Filter,
    pub page: Page,
}

pub(super) struct Page {
    pub limit: usize,
    after: Option<String>,
    /// The request's path and query, without `after`.
    link: String,
}

impl<Filter: DeserializeOwned, S: Sync> FromRequestParts<S> for List<Filter> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let Query(Paging { limit, after }) = Query::try_from_uri(&parts.uri).map_err(Problem::bad_request)?;
        let limit = limit.unwrap_or(USUAL_LIMIT);
        if !(1..=MOST).contains(&limit) {
            return Err(Problem::bad_request(format!("`limit` must be from 1 to {MOST}")));
        }
        let Query::<Vec<(String, String)>>(mut pairs) =
            Query::try_from_uri(&parts.uri).map_err(Problem::bad_request)?;
        pairs.retain(|(name, _)| name != "limit" && name != "after");
        let rest = serde_urlencoded::to_string(pairs).map_err(Problem::internal)?;
        let filter_alone = format!("/?{rest}").parse().map_err(Problem::bad_request)?;
        let Query(filter) = Query::try_from_uri(&filter_alone).map_err(Problem::bad_request)?;
        let link = format!("{ROOT}{}?{rest}{}limit={limit}", parts.uri.path(), if rest.is_empty() { "" } else { "&" });
        Ok(Self { filter, page: Page { limit, after, link } })
    }
}

impl Page {
    pub(super) fn after<T: FromStr>(&self) -> Result<Option<T>, Problem> {
        self.after.as_deref().map(|after| after.parse().map_err(|_| bad_cursor())).transpose()
    }

    /// How many to fetch. The one too many tells that there is a next page.
    pub(super) fn to_fetch(&self) -> Option<usize> {
        Some(self.limit + 1)
    }

    /// The response, from entries that were fetched with [`Page::to_fetch`].
    pub(super) fn of<T: Serialize, C: Display>(self, mut entries: Vec<T>, cursor: impl Fn(&T) -> C) -> Response {
        let has_next = entries.len() > self.limit;
        entries.truncate(self.limit);
        let next = entries.last().filter(|_| has_next).map(cursor);
        self.with_next(entries, next)
    }

    pub(super) fn with_next<T: Serialize>(self, entries: Vec<T>, next: Option<impl Display>) -> Response {
        let after = next.and_then(|next| serde_urlencoded::to_string([("after", next.to_string())]).ok());
        let link = after.map(|after| [(header::LINK, format!("<{}&{after}>; rel=\"next\"", self.link))]);
        (link, Json(entries)).into_response()
    }
}

pub(super) fn bad_cursor() -> Problem {
    Problem::bad_request("`after` is no place in this list; take it from a `Link` header")
}
