//! Identifies who a request is from.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::{Request, State},
    http::{
        HeaderMap,
        header::{AUTHORIZATION, CONTENT_TYPE},
        request::Parts,
    },
    middleware::Next,
    response::{IntoResponse, Response},
};
use futures_util::{FutureExt, StreamExt, future::BoxFuture};
use modhost_common::{
    error::{Code, Error},
    net::web::bearer_token,
};
use modhost_protocol::{Caller, CallerKind, User};
use subtle::ConstantTimeEq;

use super::{App, Shared};
use crate::{
    engine::{Engine, TokenHolder},
    operators,
    operators::Operator,
    request::body::Unread,
    users::{TOKEN_PREFIX, UserToken},
};

pub(super) enum Bearer {
    Operator(Operator),
    /// An operator in a browser.
    Console(Box<dyn TokenHolder>),
    Agent(Box<dyn TokenHolder>),
    /// With their token, unless the application's authenticator has found them.
    User(User, Option<Box<UserToken>>),
    Anonymous,
}

impl Bearer {
    pub fn caller(&self) -> Caller {
        match self {
            Self::Operator(operator) => operator.caller(),
            Self::Console(holder) | Self::Agent(holder) => holder.caller(),
            Self::User(user, _) => user.clone().into(),
            Self::Anonymous => Caller::new(CallerKind::Anonymous),
        }
    }

    pub fn operator(&self) -> Option<&Operator> {
        match self {
            Self::Operator(operator) => Some(operator),
            Self::Console(session) => session.operator(),
            _ => None,
        }
    }

    /// For an operator: resolves once their token or session has ended.
    pub fn operator_ended(&self, engine: &Engine) -> BoxFuture<'static, ()> {
        match self {
            Self::Operator(operator) if operator.token_hash.is_some() => {
                let (operators, operator) = (Arc::clone(&engine.context().operators), operator.clone());
                async move { operators.token_ended(&operator).await }.boxed()
            }
            Self::Console(session) => session.revoked(None).map(drop).boxed(),
            _ => std::future::pending().boxed(),
        }
    }
}

impl Shared {
    /// Also asks the application's authenticator.
    pub(super) async fn bearer_or_user(&self, parts: &Parts) -> Bearer {
        match (self.bearer(&parts.headers).await, &self.authenticator) {
            // A request with a user's token may come from any origin, so it never falls back on a cookie.
            (Bearer::Anonymous, Some(authenticate)) if !shows_user_token(&parts.headers) => {
                authenticate(parts.clone()).await.map_or(Bearer::Anonymous, |user| Bearer::User(user, None))
            }
            (bearer, _) => bearer,
        }
    }

    async fn bearer(&self, headers: &HeaderMap) -> Bearer {
        let Some(token) = bearer_token(headers) else { return Bearer::Anonymous };
        if let Some(operator) = self.engine.operator_with(token) {
            return Bearer::Operator(operator);
        }
        if token.starts_with(TOKEN_PREFIX)
            && let Some(token) = Box::pin(self.engine.context().users.open_token(token)).await
        {
            return Bearer::User(token.user.clone(), Some(Box::new(token)));
        }
        match self.engine.services().iter().find_map(|service| Arc::clone(service).token_holder(token)) {
            Some(holder) if holder.operator().is_some() => Bearer::Console(holder),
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
            || [TOKEN_PREFIX, operators::TOKEN_PREFIX].iter().any(|prefix| value.contains(prefix))
            || self.engine.services().iter().any(|service| service.finds_token_in(&value));
        (!holds_token).then(|| value.into())
    }
}

/// Whether or not it is valid.
pub fn shows_user_token(headers: &HeaderMap) -> bool {
    bearer_token(headers).is_some_and(|token| token.starts_with(TOKEN_PREFIX))
}

/// Puts the [`Operator`] into the request. Each handler checks their role.
pub(super) async fn require_operator(State(app): State<App>, mut request: Request, next: Next) -> Response {
    let bearer = app.bearer(request.headers()).await;
    let refusal =
        match (app.engine.origin_policy().check_own_page(request.headers()), bearer.operator(), &bearer) {
            (Err(error), ..) => error,
            (_, Some(operator), _) => {
                request.extensions_mut().insert(operator.clone());
                let response = next.run(request).await;
                // A log that is followed must not outlive the token or the session.
                if response.headers().get(CONTENT_TYPE).is_none_or(|kind| kind != "text/event-stream") {
                    return response;
                }
                let ended = bearer.operator_ended(&app.engine);
                return response.map(|body| Body::from_stream(body.into_data_stream().take_until(ended)));
            }
            (.., Bearer::Agent(_)) => Code::Forbidden
                .because("this is an agent's token, and this is for the operator alone")
                .fix("an agent uses /mcp"),
            (.., Bearer::User(..)) => Code::Forbidden
                .because("this is a user's token, and this is for the operator alone")
                .fix("a user calls mods' routes under /api/mods/<id>/"),
            _ => Error::unauthenticated(),
        };
    drop(Unread::from(request.into_body()));
    refusal.into_response()
}
