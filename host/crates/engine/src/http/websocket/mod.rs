//! A WebSocket's handshake, which the mod's `socket.open` may refuse.

mod metered;
mod session;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::{
    body::Body,
    http::{HeaderName, HeaderValue, Method, StatusCode, header, request::Parts},
    response::Response,
};
use futures_util::future::BoxFuture;
use hyper::upgrade::OnUpgrade;
use modhost_common::error::{Code, Result};
use modhost_protocol::registrations::Access;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use self::session::Session;
use super::pace::Held;
use crate::dispatch::{ModDispatcher, Request, RouteRequest, sockets::SocketEvent};

/// A browser cannot set `Authorization` on a WebSocket, so it offers its token as a subprotocol with this prefix.
const TOKEN_PROTOCOL: &str = "bearer.";

/// The subprotocol that held a token. A client fails unless one that it has offered is chosen.
#[derive(Clone)]
struct TokenProtocol(String);

/// Counts a message against its client's rate, or says how long to wait.
#[derive(Clone)]
pub(super) struct MessageRate(pub Arc<dyn Fn() -> Result<(), Duration> + Send + Sync>);

pub(super) fn is_asked_for(parts: &Parts) -> bool {
    parts.method == Method::GET
        && listed(parts, header::UPGRADE).any(|name| name.eq_ignore_ascii_case("websocket"))
}

/// Moves the token to `Authorization`, so that it is checked, and withheld from the mod, like any other.
pub(super) fn take_token_from_protocols(parts: &mut Parts) {
    if !parts.headers.contains_key(header::SEC_WEBSOCKET_PROTOCOL) {
        return;
    }
    let offered = listed(parts, header::SEC_WEBSOCKET_PROTOCOL).map(String::from);
    let (mut tokens, others): (Vec<_>, Vec<_>) = offered.partition(|name| name.starts_with(TOKEN_PROTOCOL));
    let Some(protocol) = tokens.pop() else { return };
    parts.headers.remove(header::SEC_WEBSOCKET_PROTOCOL);
    let value = |text: String| HeaderValue::try_from(text).ok().filter(|value| !value.is_empty());
    parts.headers.extend(value(others.join(", ")).map(|others| (header::SEC_WEBSOCKET_PROTOCOL, others)));
    let bearer = value(protocol.replacen(TOKEN_PROTOCOL, "Bearer ", 1));
    parts.headers.extend(bearer.map(|bearer| (header::AUTHORIZATION, bearer)));
    parts.extensions.insert(TokenProtocol(protocol));
}

/// `ended` resolves when the caller may no longer use the socket.
pub(super) async fn open(
    mod_dispatcher: Arc<ModDispatcher>,
    request: &Arc<Request>,
    asked: RouteRequest<'_>,
    parts: &Parts,
    ended: BoxFuture<'static, ()>,
) -> Result<Response> {
    let key = parts.headers.get(header::SEC_WEBSOCKET_KEY);
    let is_current = parts.headers.get(header::SEC_WEBSOCKET_VERSION).is_some_and(|version| version == "13");
    let Some((key, upgrade)) = key.zip(parts.extensions.get::<OnUpgrade>().cloned()).filter(|_| is_current)
    else {
        return Err(Code::InvalidArguments
            .because("this is no WebSocket handshake that the server can take")
            .fix("use HTTP/1.1, with `Sec-WebSocket-Version: 13` and a `Sec-WebSocket-Key`"));
    };
    let is_public = |registered: Arc<crate::instance::CheckedRegistrations>| {
        registered.socket(asked.path).is_ok_and(|(socket, _)| socket.access == Access::Public)
    };
    let authorization =
        asked.foreign_authorization.clone().filter(|_| mod_dispatcher.registered().is_none_or(is_public));
    let headers = BTreeMap::from_iter(
        asked.headers_as_text().chain(authorization.map(|value| ("authorization".into(), value))),
    );

    let client = mod_dispatcher.sockets.connect(request, None, asked.path, asked.is_granted)?;
    let mut session =
        Session::new(mod_dispatcher, Arc::clone(request), client, asked.path, asked.is_granted, ended);
    let rate = parts.extensions.get::<MessageRate>().cloned();
    let mut opening = session.request(SocketEvent::Open);
    (opening.call.query, opening.call.headers) = (Some(asked.query.into()), Some(headers));
    let (accepted, acceptance) = tokio::sync::oneshot::channel();
    // A task of its own, so that a mod which was told of a socket is told of its end, even if the client leaves now.
    tokio::spawn(async move {
        let opened = Box::pin(session.deliver(opening)).await;
        let is_open = opened.is_ok();
        _ = accepted.send(opened);
        if is_open {
            session.run(upgrade, rate).await;
        }
    });
    let chosen =
        acceptance.await.map_err(|_| Code::ModUnavailable.because("the host is shutting down"))??;

    let chosen = chosen
        .filter(|chosen| listed(parts, header::SEC_WEBSOCKET_PROTOCOL).any(|offered| offered == chosen));
    let protocol = chosen.or_else(|| parts.extensions.get().map(|TokenProtocol(name)| name.clone()));
    let mut response = Response::builder()
        .status(StatusCode::SWITCHING_PROTOCOLS)
        .header(header::CONNECTION, "upgrade")
        .header(header::UPGRADE, "websocket")
        .header(header::SEC_WEBSOCKET_ACCEPT, derive_accept_key(key.as_bytes()))
        .extension(Held);
    if let Some(protocol) = protocol {
        response = response.header(header::SEC_WEBSOCKET_PROTOCOL, protocol);
    }
    response.body(Body::empty()).map_err(|why| Code::Internal.because(why.to_string()))
}

fn listed(parts: &Parts, name: HeaderName) -> impl Iterator<Item = &str> {
    let values = parts.headers.get_all(name).into_iter().flat_map(|value| value.to_str());
    values.flat_map(|value| value.split(',')).map(str::trim)
}
