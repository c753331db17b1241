//! Who a request is from.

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
use modhost_protocol::{Caller, CallerKind};
use subtle::ConstantTimeEq;

use super::{App, Shared, User, body};
use crate::{
    catalog::Agent,
    error::{Code, Error},
    web::bearer_token,
};

pub(super) enum Bearer {
    Operator,
    /// The operator, in a browser.
    Console,
    Agent(Arc<Agent>),
    User(User),
    Stranger,
}

impl Bearer {
    pub fn caller(&self) -> Caller {
        match self {
            Self::Operator | Self::Console => Caller::new(CallerKind::Operator),
            Self::Agent(agent) => Caller::new(CallerKind::Agent).with_id(&agent.record.id),
            Self::User(user) => user.caller(),
            Self::Stranger => Caller::new(CallerKind::Anonymous),
        }
    }
}

impl Shared {
    pub(super) fn bearer(&self, headers: &HeaderMap) -> Bearer {
        match bearer_token(headers) {
            Some(token) if self.is_operator_token(token) => Bearer::Operator,
            Some(token) if self.operator.catalog.is_session(token) => Bearer::Console,
            token => token
                .and_then(|token| self.operator.catalog.agent_with_token(token))
                .map_or(Bearer::Stranger, Bearer::Agent),
        }
    }

    pub(super) fn is_operator_token(&self, token: &str) -> bool {
        token.as_bytes().ct_eq(self.token.as_bytes()).into()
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
    let refusal = match (app.operator.site.check_own_page(request.headers()), app.bearer(request.headers())) {
        (Err(error), _) => error,
        (_, Bearer::Operator) => return next.run(request).await,
        (_, Bearer::Console) => {
            let token = bearer_token(request.headers()).unwrap_or_default().to_owned();
            return until_signed_out(app, token, next.run(request).await);
        }
        (_, Bearer::Agent(_)) => Code::Forbidden
            .because("this is an agent's token, and this is for the operator alone")
            .fix("an agent uses /mcp"),
        (_, Bearer::User(_) | Bearer::Stranger) => Error::unauthenticated(),
    };
    drop(body::Unread::from(request.into_body()));
    refusal.into_response()
}

/// A log that a browser follows must not outlive its session.
fn until_signed_out(app: App, token: String, response: Response) -> Response {
    if response.headers().get(CONTENT_TYPE).is_none_or(|kind| kind != "text/event-stream") {
        return response;
    }
    let ended = async move { app.operator.catalog.session_ended(&token).await };
    response.map(|body| Body::from_stream(body.into_data_stream().take_until(ended)))
}
