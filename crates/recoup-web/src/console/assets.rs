//! The files that pages load, from inside the binary.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::LazyLock,
};

use axum::{extract::Path, http::header, response::IntoResponse};

use super::Result;
use crate::Problem;

pub(super) const ICON: &str = include_str!("../../assets/icon.svg");

static FILES: [(&str, &str, &[u8]); 4] = [
    ("console.css", "text/css; charset=utf-8", include_bytes!("../../assets/console.css")),
    ("icon.svg", "image/svg+xml", ICON.as_bytes()),
    ("htmx-4.0.2.min.js", "text/javascript; charset=utf-8", include_bytes!("../../assets/vendor/htmx-4.0.2.min.js")),
    ("inter-latin-6.0.1.woff2", "font/woff2", include_bytes!("../../assets/vendor/inter-latin-6.0.1.woff2")),
];

/// It changes with the files, so a browser may keep them for good.
static EDITION: LazyLock<u64> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    FILES.hash(&mut hasher);
    hasher.finish()
});

pub(super) fn url(name: &str) -> String {
    format!("/assets/{:x}/{name}", *EDITION)
}

pub(super) async fn serve(Path((_, name)): Path<(String, String)>) -> Result {
    let file = FILES.iter().find(|(known, ..)| *known == name);
    let (_, kind, content) = file.ok_or_else(|| Problem::not_found(format!("there is no file {name}")))?;
    let headers = [(header::CONTENT_TYPE, *kind), (header::CACHE_CONTROL, "private, max-age=31536000, immutable")];
    Ok((headers, *content).into_response())
}
