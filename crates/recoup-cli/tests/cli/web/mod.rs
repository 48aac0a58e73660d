//! The web server of `recoup serve`, as programs and browsers reach it.

mod access;
mod api;
mod browser;
mod chromium;
mod client;
mod console;
mod decisions;
mod limits;
mod listening;
mod monitoring;
mod nodes;
mod schema;
