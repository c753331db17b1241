//! Identifies who a request is from.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::{Request, State},
    http::{
        HeaderMap,
        header::{AUTHORIZATION, CONTENT_TYPE},
    },
    middleware::Next,
    response::{IntoResponse, Response},
};
use futures_util::StreamExt;
use modhost_common::{
    error::{Code, Error},
    net::web::bearer_token,
};
use modhost_protocol::{Caller, CallerKind};
use subtle::ConstantTimeEq;

use super::{App, Shared, users::User};
use crate::{engine::TokenHolder, request::body::Unread};

pub(super) enum Bearer {
    Operator,
    /// The operator, in a browser.
    Console(Box<dyn TokenHolder>),
    Agent(Box<dyn TokenHolder>),
    User(User),
    Anonymous,
}

impl Bearer {
    pub fn caller(&self) -> Caller {
        match self {
            Self::Operator => Caller::new(CallerKind::Operator),
            Self::Console(holder) | Self::Agent(holder) => holder.caller(),
            Self::User(user) => user.caller(),
            Self::Anonymous => Caller::new(CallerKind::Anonymous),
        }
    }
}

impl Shared {
    pub(super) fn bearer(&self, headers: &HeaderMap) -> Bearer {
        let Some(token) = bearer_token(headers) else { return Bearer::Anonymous };
        if self.engine.is_operator_token(token) {
            return Bearer::Operator;
        }
        match self.engine.services().iter().find_map(|service| Arc::clone(service).token_holder(token)) {
            Some(holder) if holder.caller().kind == CallerKind::Operator => Bearer::Console(holder),
            Some(holder) => Bearer::Agent(holder),
            None => Bearer::Anonymous,
        }
    }

    /// The `Authorization` header, unless one of the host's tokens is in it, under whatever scheme.
    pub(super) fn foreign_authorization(&self, headers: &HeaderMap) -> Option<String> {
        let value = String::from_utf8_lossy(headers.get(AUTHORIZATION)?.as_bytes());
        let token = self.engine.operator_token().as_bytes();
        let mut parts = value.as_bytes().windows(token.len());
        let holds_token = parts.any(|part| part.ct_eq(token).into())
            || self.engine.services().iter().any(|service| service.finds_token_in(&value));
        (!holds_token).then(|| value.into())
    }
}

pub(super) async fn require_operator(State(app): State<App>, request: Request, next: Next) -> Response {
    let refusal =
        match (app.engine.origin_policy().check_own_page(request.headers()), app.bearer(request.headers())) {
            (Err(error), _) => error,
            (_, Bearer::Operator) => return next.run(request).await,
            (_, Bearer::Console(session)) => {
                let response = next.run(request).await;
                return until_signed_out(&*session, response);
            }
            (_, Bearer::Agent(_)) => Code::Forbidden
                .because("this is an agent's token, and this is for the operator alone")
                .fix("an agent uses /mcp"),
            (_, Bearer::User(_) | Bearer::Anonymous) => Error::unauthenticated(),
        };
    drop(Unread::from(request.into_body()));
    refusal.into_response()
}

/// A log that a browser follows must not outlive its session.
fn until_signed_out(session: &dyn TokenHolder, response: Response) -> Response {
    if response.headers().get(CONTENT_TYPE).is_none_or(|kind| kind != "text/event-stream") {
        return response;
    }
    let ended = session.revoked(None);
    response.map(|body| Body::from_stream(body.into_data_stream().take_until(ended)))
}
