//! The two routes that need no token. They tell nothing of the project.

use std::time::Duration;

use axum::{Router, extract::State, http::StatusCode, routing::get};

use crate::{App, Problem};

pub(crate) const HEALTH: &str = "/healthz";
pub(crate) const READY: &str = "/readyz";
const STORE_PATIENCE: Duration = Duration::from_secs(3);

pub(crate) fn routes() -> Router<App> {
    Router::new().route(HEALTH, get("ok\n")).route(READY, get(ready))
}

async fn ready(State(app): State<App>) -> Result<&'static str, Problem> {
    // Anyone may ask, so those who do take turns and hold at most one of the store's connections.
    static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let ping = async {
        let _turn = TURN.lock().await;
        app.engine().ping().await
    };
    match tokio::time::timeout(STORE_PATIENCE, ping).await {
        Ok(Ok(())) => Ok("ok\n"),
        _ => Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the store does not answer")),
    }
}
