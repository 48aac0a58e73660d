//! The console's pages.
//!
//! The guard has done its work before a handler runs: there is an [`Operator`], and any request but a `GET` came from
//! one of our own pages and from someone who may operate. So a form needs no hidden field, and a `GET` must change
//! nothing. A [`Problem`], an extractor's refusal or an unknown path reaches a browser as [`error_page`].

mod assets;
mod audit;
mod charts;
mod confirm;
mod events;
mod export;
mod frame;
mod incidents;
mod items;
mod look;
mod nodes;
mod now;
mod params;
mod parts;
mod pipelines;
mod runs;
mod skips;

use askama::Template;
use axum::{
    Router,
    http::{StatusCode, request::Parts},
    response::{Html, IntoResponse, Response},
    routing::get,
};
use frame::Frame;

use crate::{App, Operator, Problem, access::SIGN_IN};

/// The exact text of the one `<style>` of [`sign_in_page`], which can fetch no asset.
pub(crate) const SIGN_IN_STYLE: &str = include_str!("../../assets/sign-in.css");

type Result<T = Response> = std::result::Result<T, Problem>;

pub(crate) fn routes() -> Router<App> {
    Router::new()
        .route("/", get(now::show))
        .route("/incidents", get(incidents::list))
        .route("/incidents/{id}", get(incidents::show))
        .route("/incidents/{id}/{command}", get(incidents::ask).post(incidents::order))
        .route("/incidents/{id}/resume/{existing_rows}", get(incidents::ask_to_resume).post(incidents::resume))
        .route("/pipelines", get(pipelines::list))
        .route("/pipelines/{name}/start", get(pipelines::ask_to_start).post(pipelines::start))
        .route("/pipelines/{name}/{command}", get(pipelines::ask).post(pipelines::order))
        .route("/destinations/{name}/resume", get(now::ask_to_resume).post(now::resume))
        .route("/runs", get(runs::list))
        .route("/runs/{id}", get(runs::show))
        .route("/runs/{id}/{command}", get(runs::ask).post(runs::order))
        .route("/runs/{id}/tasks/{task}", get(runs::show_task))
        .route("/runs/{id}/tasks/{task}/log", get(runs::download_log))
        .route("/runs/{id}/tasks/{task}/{command}", get(runs::ask_about_task).post(runs::order_task))
        .route("/items", get(items::list))
        .route("/items.csv", get(items::export))
        .route("/items/review", get(items::review).post(items::decide))
        .route("/items/{id}", get(items::show))
        .route("/events", get(events::list))
        .route("/events.csv", get(events::export))
        .route("/events/review", get(events::review).post(events::decide))
        .route("/events/{id}", get(events::show))
        .route("/skips", get(skips::list))
        .route("/skips.csv", get(skips::export))
        .route("/charts", get(charts::show))
        .route("/nodes", get(nodes::list))
        .route("/audit", get(audit::list))
        .route("/audit.csv", get(audit::export))
        .route("/theme", get(frame::choose_theme))
        .route("/assets/{edition}/{name}", get(assets::serve))
}

/// A form that posts `token` and `next` to [`SIGN_IN`]. `refusal` says why the last attempt failed.
pub(crate) fn sign_in_page(next: &str, refusal: Option<&str>) -> askama::Result<String> {
    SignIn { next, refusal }.render()
}

/// What a signed-in person sees of a problem.
pub(crate) fn error_page(problem: &Problem, operator: &Operator, head: &Parts) -> askama::Result<String> {
    let title = match problem.status {
        StatusCode::NOT_FOUND => "Not found",
        StatusCode::FORBIDDEN => "Not allowed",
        status if status.is_server_error() => "Something went wrong",
        _ => "That could not be done",
    };
    ErrorPage { frame: Frame::new(operator.clone(), head), title, problem }.render()
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn<'a> {
    next: &'a str,
    refusal: Option<&'a str>,
}

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage<'a> {
    frame: Frame,
    title: &'a str,
    problem: &'a Problem,
}

fn page(template: &impl Template) -> Result {
    Ok(Html(template.render()?).into_response())
}

fn no_such_command(command: &str) -> Problem {
    Problem::not_found(format!("there is no command `{command}` here"))
}
