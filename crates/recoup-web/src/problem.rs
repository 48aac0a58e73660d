//! Why a request was not served.

use std::fmt::Display;

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use recoup::ErrorKind;
use serde::Serialize;
use utoipa::ToSchema;

/// Why a request was not served.
// The guard shows it to a browser as the console's error page.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Problem {
    /// The cause, in words.
    pub error: String,
    /// The status of the response.
    #[serde(skip)]
    pub status: StatusCode,
}

impl Problem {
    /// A problem with any status.
    pub fn new(status: StatusCode, error: impl Display) -> Self {
        Self { error: error.to_string(), status }
    }

    /// The request is wrong.
    pub fn bad_request(error: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    /// What the address names does not exist.
    pub fn not_found(error: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, error)
    }

    /// The fault is ours.
    pub fn internal(error: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}

impl From<recoup::Error> for Problem {
    fn from(error: recoup::Error) -> Self {
        let status = match error.kind() {
            _ if error.is_not_found() => StatusCode::NOT_FOUND,
            _ if error.is_conflict() => StatusCode::CONFLICT,
            ErrorKind::Usage | ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::Replaced => StatusCode::CONFLICT,
            ErrorKind::Transient => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

impl From<askama::Error> for Problem {
    fn from(error: askama::Error) -> Self {
        Self::internal(error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(&self)).into_response();
        response.extensions_mut().insert(self);
        response
    }
}
