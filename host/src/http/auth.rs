//! Who a request is from.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, header::AUTHORIZATION},
    middleware::Next,
    response::{IntoResponse, Response},
};
use modhost_protocol::{Caller, CallerKind};
use subtle::ConstantTimeEq;

use super::{App, Shared, body};
use crate::{
    catalog::Agent,
    error::{Code, Error},
    web::bearer_token,
};

pub(super) enum Bearer {
    Operator,
    Agent(Arc<Agent>),
    Stranger,
}

impl Bearer {
    pub fn caller(&self) -> Caller {
        match self {
            Self::Operator => Caller::new(CallerKind::Operator),
            Self::Agent(agent) => Caller::new(CallerKind::Agent).with_id(&agent.record.id),
            Self::Stranger => Caller::new(CallerKind::Anonymous),
        }
    }
}

impl Shared {
    pub(super) fn bearer(&self, headers: &HeaderMap) -> Bearer {
        match bearer_token(headers) {
            Some(token) if token.as_bytes().ct_eq(self.token.as_bytes()).into() => Bearer::Operator,
            token => token
                .and_then(|token| self.operator.catalog.agent_with_token(token))
                .map_or(Bearer::Stranger, Bearer::Agent),
        }
    }

    /// The `Authorization` header, unless one of the host's tokens is in it, under whatever scheme.
    pub(super) fn foreign_authorization(&self, headers: &HeaderMap) -> Option<String> {
        let value = String::from_utf8_lossy(headers.get(AUTHORIZATION)?.as_bytes());
        let mut parts = value.as_bytes().windows(self.token.len());
        let holds_token = parts.any(|part| part.ct_eq(self.token.as_bytes()).into())
            || self.operator.catalog.holds_token(&value);
        (!holds_token).then(|| value.into())
    }
}

pub(super) async fn require_operator(State(app): State<App>, request: Request, next: Next) -> Response {
    let refusal = match app.bearer(request.headers()) {
        Bearer::Operator => return next.run(request).await,
        Bearer::Agent(_) => Code::Forbidden
            .because("this is an agent's token, and this is for the operator alone")
            .fix("an agent uses /mcp"),
        Bearer::Stranger => Error::unauthenticated(),
    };
    drop(body::Unread::from(request.into_body()));
    refusal.into_response()
}
