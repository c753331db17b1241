//! The embedding application's own users.

use std::sync::Arc;

use axum::http::request::Parts;
use futures_util::future::BoxFuture;
use modhost_protocol::{Caller, CallerKind};
use serde_json::{Map, Value};

pub type Authenticator = Arc<dyn Fn(Parts) -> BoxFuture<'static, Option<User>> + Send + Sync>;

/// The headers of a user's request that reach a mod unasked. The host cannot tell which header the application or its
/// proxy signs users in by, so it passes only those that are known to hold no credential.
const HARMLESS_HEADERS: [&str; 27] = [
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
    "traceparent",
    "tracestate",
    "user-agent",
    "x-request-id",
];

/// One of the application's users, as mods are told of them.
#[derive(Clone, Debug)]
#[must_use]
pub struct User {
    id: String,
    claims: Map<String, Value>,
    passed_headers: Vec<String>,
}

impl User {
    /// With no claims.
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), claims: Map::new(), passed_headers: Vec::new() }
    }

    /// Adds a fact about them, such as their role. Every mod that they call reads it.
    pub fn claim(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.claims.insert(name.into(), value.into());
        self
    }

    /// Lets a header of this request reach the mod. Without this, only standard headers that hold no credential do.
    /// Cookies and `Authorization` never do.
    pub fn pass_header(mut self, name: impl Into<String>) -> Self {
        self.passed_headers.push(name.into().to_ascii_lowercase());
        self
    }

    /// `name` is in lower case.
    pub(super) fn passes_header(&self, name: &str) -> bool {
        HARMLESS_HEADERS.contains(&name) || self.passed_headers.iter().any(|passed| passed == name)
    }

    pub(super) fn caller(&self) -> Caller {
        let mut caller = Caller::new(CallerKind::User).with_id(&self.id);
        caller.claims = Some(self.claims.clone());
        caller
    }
}
