//! The embedding application's own users.

use std::sync::Arc;

use axum::http::request::Parts;
use futures_util::future::BoxFuture;
use modhost_protocol::{Caller, CallerKind};
use serde_json::{Map, Value};

pub type Authenticator = Arc<dyn Fn(Parts) -> BoxFuture<'static, Option<User>> + Send + Sync>;

/// One of the application's users, as mods are told of them.
#[derive(Clone, Debug)]
#[must_use]
pub struct User {
    id: String,
    claims: Map<String, Value>,
}

impl User {
    /// With no claims.
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), claims: Map::new() }
    }

    /// Adds a fact about them, such as their role. Every mod that they call reads it.
    pub fn claim(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.claims.insert(name.into(), value.into());
        self
    }

    pub(super) fn caller(&self) -> Caller {
        let mut caller = Caller::new(CallerKind::User).with_id(&self.id);
        caller.claims = Some(self.claims.clone());
        caller
    }
}
