//! Who a request is from.

use axum::{
    extract::{Request, State},
    http::{HeaderMap, header::AUTHORIZATION},
    middleware::Next,
    response::{IntoResponse, Response},
};
use modhost_protocol::CallerKind;
use subtle::ConstantTimeEq;

use super::{App, Shared, body};
use crate::error::Error;

impl Shared {
    pub(super) fn caller(&self, headers: &HeaderMap) -> CallerKind {
        let credential = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        match credential {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") && self.is_token(token.trim()) => {
                CallerKind::Operator
            }
            _ => CallerKind::Anonymous,
        }
    }

    /// The `Authorization` header, unless one of the host's tokens is in it, under whatever scheme.
    pub(super) fn foreign_authorization(&self, headers: &HeaderMap) -> Option<String> {
        let value = headers.get(AUTHORIZATION)?.as_bytes();
        let holds_token =
            value.windows(self.token.len()).any(|part| part.ct_eq(self.token.as_bytes()).into());
        (!holds_token).then(|| String::from_utf8_lossy(value).into())
    }

    fn is_token(&self, token: &str) -> bool {
        token.as_bytes().ct_eq(self.token.as_bytes()).into()
    }
}

pub(super) async fn require_operator(State(app): State<App>, request: Request, next: Next) -> Response {
    if app.caller(request.headers()) == CallerKind::Operator {
        return next.run(request).await;
    }
    drop(body::Unread::from(request.into_body()));
    Error::unauthenticated().into_response()
}
