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
//! println!("{}{}", recoup_web::local_url(listener.address()), app.sign_in_path("alice"));
//! let listening = listener.serve(app);
//! // … until the process is told to stop.
//! listening.stop(Duration::from_secs(20)).await;
//! # Ok(()) }
//! ```

mod access;
mod app;
mod console;
mod health;
mod listener;
mod problem;

pub use access::{Access, Operator, Token};
pub use app::{App, Requests};
use axum::{Router, middleware};
pub use listener::{Listener, Listening, local_url};
pub use problem::Problem;

/// Every route. The guard wraps the whole router, so a route is closed unless the guard itself opens it.
fn router(app: App) -> Router {
    let routes = Router::new().merge(health::routes()).merge(access::routes()).merge(console::routes());
    let guard = middleware::from_fn_with_state(app.clone(), access::guard);
    Router::new().fallback_service(routes.with_state(app)).layer(guard)
}
