//! Recoup's HTTP API and console.
//!
//! ```
//! use std::time::Duration;
//!
//! use recoup::{Engine, Project};
//! use recoup_web::{Access, App, Listener};
//!
//! # #[tokio::main] async fn main() -> recoup::Result<()> {
//! # let folder = tempfile::tempdir().unwrap();
//! let project = Project::new("sqlite:books.db").base(folder.path());
//! let listener = Listener::bind(([127, 0, 0, 1], 0).into()).await?;
//! let access = Access::new(&project)?;
//! let app = App::new(Engine::connect(project).await?, access);
//! println!("http://{}{}", listener.address(), app.sign_in_path("alice"));
//! let listening = listener.serve(app);
//! // … until the process is told to stop.
//! listening.stop(Duration::from_secs(20)).await;
//! # Ok(()) }
//! ```

mod access;
mod api;
mod app;
mod console;
mod health;
mod listener;
mod metrics;
mod problem;

pub use access::{Access, Operator, Token};
pub use api::openapi;
pub use app::{App, Requests};
use axum::{Router, middleware};
pub use listener::{Listener, Listening};
pub use problem::Problem;

/// Every route. The guard wraps the whole router, so a route is closed unless the guard itself opens it.
fn router(app: App) -> Router {
    let routes = [health::routes(), access::routes(), metrics::routes(), api::routes(), console::routes()];
    let routes = routes.into_iter().fold(Router::new(), Router::merge);
    let guard = middleware::from_fn_with_state(app.clone(), access::guard);
    Router::new().fallback_service(routes.with_state(app)).layer(guard)
}
