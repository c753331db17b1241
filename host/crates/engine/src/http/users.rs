//! The embedding application's own users.

use std::sync::Arc;

use axum::http::request::Parts;
use futures_util::future::BoxFuture;
use modhost_protocol::User;

pub type Authenticator = Arc<dyn Fn(Parts) -> BoxFuture<'static, Option<User>> + Send + Sync>;

/// The headers of a user's request that reach a mod unasked. The host cannot tell which header the application or its
/// proxy signs users in by, so it passes only those that are known to hold no credential.
const HARMLESS_HEADERS: [&str; 28] = [
    "accept",
    "accept-encoding",
    "accept-language",
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-length",
    "content-range",
    "content-type",
    "host",
    "idempotency-key",
    "if-match",
    "if-modified-since",
    "if-none-match",
    "if-range",
    "if-unmodified-since",
    "last-event-id",
    "origin",
    "prefer",
    "range",
    "sec-fetch-mode",
    "sec-fetch-site",
    "sec-websocket-protocol",
    "traceparent",
    "tracestate",
    "user-agent",
    "x-request-id",
];

/// `name` is in lower case.
pub(super) fn passes_header(user: &User, name: &str) -> bool {
    HARMLESS_HEADERS.contains(&name) || user.passed_headers().iter().any(|passed| passed == name)
}
