//! What the guard does to every response: errors in the form that the client reads, and protective headers.

use std::sync::LazyLock;

use axum::{
    http::{HeaderValue, Method, StatusCode, header, request::Parts},
    response::{Html, IntoResponse, Response},
};
use base64::{Engine as _, prelude::BASE64_STANDARD};

use super::{
    Access, Digest, Operator, not_signed_in,
    sign_in::{Bound, Jar},
    text,
};
use crate::{Problem, console};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; font-src 'self'; \
                      connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// No stylesheet is served without a token, so the page that asks for one carries its own, pinned by its digest.
static SIGN_IN_POLICY: LazyLock<String> = LazyLock::new(|| {
    let style = BASE64_STANDARD.encode(Digest::of(console::SIGN_IN_STYLE).bytes());
    format!(
        "default-src 'none'; style-src 'sha256-{style}'; img-src data:; form-action 'self'; base-uri 'none'; \
         frame-ancestors 'none'"
    )
});

/// A route may set its own.
const HEADERS: [(&str, &str); 7] = [
    ("content-security-policy", POLICY),
    ("cache-control", "no-store"),
    // With `no-referrer`, browsers would hide the origin of our own forms.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

pub(super) async fn finish(response: Response, head: &Parts, access: &Access, operator: Option<&Operator>) -> Response {
    let mut response = as_problem(response, head).await;
    if let Some(problem) = response.extensions_mut().remove::<Problem>() {
        if problem.status.is_server_error() && operator.is_some() {
            tracing::warn!("{} {}: {}", head.method, head.uri.path(), problem.error);
        }
        if is_for_a_person(head) {
            response = match (problem.status, operator) {
                (StatusCode::UNAUTHORIZED, _) => ask_to_sign_in(&problem, response.extensions().get(), head, access),
                (status, Some(operator)) => {
                    (status, page(console::error_page(&problem, operator, head))).into_response()
                }
                (status, None) => (status, problem.error).into_response(),
            };
        }
    }
    let challenge = (response.status() == StatusCode::UNAUTHORIZED).then_some(("www-authenticate", "Bearer"));
    for (name, value) in HEADERS.into_iter().chain(challenge) {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// The router and the extractors refuse in plain text, or with no words at all.
async fn as_problem(response: Response, head: &Parts) -> Response {
    let is_bare = text(response.headers(), header::CONTENT_TYPE).is_none_or(|kind| kind.starts_with("text/plain"));
    if response.status().as_u16() < 400 || !is_bare {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let words = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    let problem = match parts.status {
        StatusCode::NOT_FOUND if words.is_empty() => Problem::not_found(format!("there is no {}", head.uri.path())),
        status if words.is_empty() => Problem::new(status, format!("{} takes no {}", head.uri.path(), head.method)),
        StatusCode::UNPROCESSABLE_ENTITY => Problem::bad_request(String::from_utf8_lossy(&words)),
        status => Problem::new(status, String::from_utf8_lossy(&words)),
    };
    let mut response = problem.into_response();
    response.headers_mut().extend(parts.headers.remove(header::ALLOW).map(|methods| (header::ALLOW, methods)));
    response
}

fn is_for_a_person(head: &Parts) -> bool {
    let takes_html = text(&head.headers, header::ACCEPT).is_some_and(|accept| accept.contains("text/html"));
    !head.uri.path().starts_with("/api/") && (takes_html || head.headers.contains_key("hx-request"))
}

fn ask_to_sign_in(problem: &Problem, bound: Option<&Bound>, head: &Parts, access: &Access) -> Response {
    if head.headers.contains_key("hx-request") {
        // The whole page must ask, not a part of it.
        return (problem.status, [("hx-refresh", "true")]).into_response();
    }
    let asked = head.uri.path_and_query().filter(|_| head.method == Method::GET).map_or("/", |path| path.as_str());
    let next = bound.map_or(asked, |Bound(next)| next);
    let refusal = (problem.error != not_signed_in().error).then_some(&*problem.error);
    let headers = [Jar { access, headers: &head.headers }.remember(next)];
    let policy = [(header::CONTENT_SECURITY_POLICY, &**SIGN_IN_POLICY)];
    (problem.status, headers, policy, page(console::sign_in_page(next, refusal))).into_response()
}

fn page(rendered: askama::Result<String>) -> Result<Html<String>, Problem> {
    Ok(Html(rendered?))
}
