//! The console's pages.
//!
//! The guard has done its work before a handler runs: there is an [`Operator`], and any request but a `GET` came from
//! one of our own pages and from someone who may operate. So a form needs no hidden field, and a `GET` must change
//! nothing. A [`Problem`], an extractor's refusal or an unknown path reaches a browser as [`error_page`].

use askama::Template;
use axum::{Router, extract::State, response::Html, routing::get};

use crate::{
    App, Operator, Problem,
    access::{SIGN_IN, SIGN_OUT},
};

/// The exact text of the one `<style>` of [`sign_in_page`], which can fetch no asset.
pub(crate) const SIGN_IN_STYLE: &str = ":root{color-scheme:light dark;font-family:system-ui}";

pub(crate) fn routes() -> Router<App> {
    Router::new().route("/", get(home))
}

/// A form that posts `token` and `next` to [`SIGN_IN`]. `refusal` says why the last attempt failed.
pub(crate) fn sign_in_page(next: &str, refusal: Option<&str>) -> askama::Result<String> {
    SignIn { next, refusal }.render()
}

/// What a signed-in person sees of a problem.
pub(crate) fn error_page(problem: &Problem, operator: &Operator) -> askama::Result<String> {
    Message { text: &problem.error, operator }.render()
}

async fn home(State(app): State<App>, operator: Operator) -> Result<Html<String>, Problem> {
    Ok(Html(Message { text: app.engine().store_name(), operator: &operator }.render()?))
}

#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<!doctype html><title>Sign in</title><style>{{ SIGN_IN_STYLE|safe }}</style>
<form method="post" action="{{ SIGN_IN }}">{% if let Some(refusal) = refusal %}<p>{{ refusal }}</p>{% endif %}
<input type="hidden" name="next" value="{{ next }}"><label>Token <input type="password" name="token"></label>
<button>Sign in</button></form>"#
)]
struct SignIn<'a> {
    next: &'a str,
    refusal: Option<&'a str>,
}

#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<!doctype html><title>Recoup</title><p>{{ text }}</p>
<form method="post" action="{{ SIGN_OUT }}">{{ operator.name }} <button>Sign out</button></form>"#
)]
struct Message<'a> {
    text: &'a str,
    operator: &'a Operator,
}
