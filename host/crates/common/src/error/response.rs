//! An error as an HTTP response.

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Error, Rejection};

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
    /// With `rejected`: who rejects it, and why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rejection: Option<Rejection>,
}

impl From<Error> for ErrorBody {
    fn from(error: Error) -> Self {
        let code = error.code().into();
        let Error { message, hint, rejection, .. } = error;
        Self { error: ErrorDetail { code, message, hint, rejection: rejection.map(|rejection| *rejection) } }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let allow = self.allowed_methods.as_deref().cloned();
        let extra = match status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            _ => allow.map(|methods| (header::ALLOW, methods)),
        };
        let retry_after = self.retry_after().map(|seconds| (header::RETRY_AFTER, seconds.into()));
        let mut response = (status, Json(ErrorBody::from(self))).into_response();
        response.headers_mut().extend(extra.into_iter().chain(retry_after));
        response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        response
    }
}
