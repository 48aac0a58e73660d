//! The checks that every request passes before it reaches a route.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, Bytes, HttpBody},
    extract::{Request, State},
    http::{StatusCode, header, request::Parts},
    middleware::Next,
    response::{IntoResponse, Response},
};
use jiff::Timestamp;

use super::{Access, Operator, SIGN_IN, SIGN_OUT, Token, not_signed_in, reply, sign_in::Jar, text, wrong_token};
use crate::{
    App, Problem,
    health::{HEALTH, READY},
};

const MOST_BODY_BYTES: usize = 1 << 20;
/// For those who have shown no token yet.
const MOST_ANONYMOUS_BYTES: usize = 16 << 10;
const BODY_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) async fn guard(State(app): State<App>, request: Request, next: Next) -> Response {
    let (current, (head, body)) = (app.current(), request.into_parts());
    let under_way = current.requests.subscribe();
    let mut operator = None;
    let answer = async {
        admit(&app, &current.access, &head, &mut operator)?;
        let most = if operator.is_some() { MOST_BODY_BYTES } else { MOST_ANONYMOUS_BYTES };
        let body = read(body, most).await?;
        check_for_nul(&head, &body)?;
        let mut request = Request::from_parts(head.clone(), Body::from(body));
        let Some(operator) = &operator else { return Ok(next.run(request).await) };
        request.extensions_mut().insert(operator.clone());
        let turn = Arc::clone(&app.turns).acquire_owned().await;
        if head.method.is_safe() {
            return Ok(next.run(request).await);
        }
        // A command goes on to its end even if the client hangs up.
        let command = tokio::spawn(async move { (next.run(request).await, turn, under_way).0 });
        command.await.map_err(Problem::internal)
    };
    let response = answer.await.into_response();
    reply::finish(response, &head, &current.access, operator.as_ref()).await
}

/// Sets `operator` as soon as it is known, so that a refusal can be shown to them as a page of the console.
fn admit(app: &App, access: &Access, head: &Parts, operator: &mut Option<Operator>) -> Result<(), Problem> {
    let (path, headers) = (head.uri.path(), &head.headers);
    if [HEALTH, READY].contains(&path) {
        return Ok(());
    }
    access.check_host(headers)?;
    let bearer = text(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
    let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token);
    if path != SIGN_IN {
        let token = match bearer {
            Some(token) => Token::parse(token).map(|token| token.digest()),
            None => Jar { access, headers }.session().and_then(|id| app.sessions.token(id, Timestamp::now())),
        };
        let owner = token.and_then(|token| app.sessions.owner(access, token));
        *operator = Some(owner.ok_or_else(if bearer.is_some() { wrong_token } else { not_signed_in })?);
    }
    if head.method.is_safe() {
        return Ok(());
    }
    // A browser adds a cookie to any site's request, but never a bearer token.
    if bearer.and(operator.as_ref()).is_none() && !access.is_from_own_page(headers) {
        let message = "this request did not come from the console's own pages; behind a proxy, set `console.url`";
        return Err(Problem::new(StatusCode::FORBIDDEN, message));
    }
    operator.as_ref().filter(|_| path != SIGN_OUT).map_or(Ok(()), Operator::check_may_operate)
}

async fn read(body: Body, most: usize) -> Result<Bytes, Problem> {
    let too_large = || {
        let message = format!("the request's body is cut short, or past the limit of {} KiB", most >> 10);
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    };
    if body.size_hint().lower() > most as u64 {
        return Err(too_large());
    }
    let too_slow = |_| {
        let message = format!("the request's body did not arrive within {} seconds", BODY_PATIENCE.as_secs());
        Problem::new(StatusCode::REQUEST_TIMEOUT, message)
    };
    let bytes = tokio::time::timeout(BODY_PATIENCE, axum::body::to_bytes(body, most)).await.map_err(too_slow)?;
    bytes.map_err(|_| too_large())
}

/// PostgreSQL takes no NUL in text, so it is refused on every store, however the request spells it.
fn check_for_nul(head: &Parts, body: &[u8]) -> Result<(), Problem> {
    let is_json = text(&head.headers, header::CONTENT_TYPE).is_some_and(|kind| kind.contains("json"));
    let body = String::from_utf8_lossy(body);
    let in_body = if is_json { body.replace(r"\\", "").contains(r"\u0000") } else { body.contains("%00") };
    match in_body || body.contains('\0') || head.uri.to_string().contains("%00") {
        true => Err(Problem::bad_request("the request has a NUL character")),
        false => Ok(()),
    }
}
