//! An error as an HTTP response.

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Error;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ErrorBody {
    pub error: ErrorDetail,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ErrorDetail {
    /// A stable name, such as `mod_not_found`.
    pub code: String,
    /// The cause.
    pub message: String,
    /// The fix, when one is known.
    pub hint: Option<String>,
}

impl From<Error> for ErrorBody {
    fn from(error: Error) -> Self {
        Self { error: ErrorDetail { code: error.code().into(), message: error.message, hint: error.hint } }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let allow = self.allowed_methods.as_deref().and_then(|methods| HeaderValue::try_from(methods).ok());
        let extra = match status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, HeaderValue::from_static("1"))),
            _ => allow.map(|methods| (header::ALLOW, methods)),
        };
        let mut response = (status, Json(ErrorBody::from(self))).into_response();
        response.headers_mut().extend(extra);
        response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        response
    }
}
