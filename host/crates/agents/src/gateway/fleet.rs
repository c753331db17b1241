//! MCP behind a load balancer. Any host serves any request, and passes on the few that concern another.
//!
//! - An answer to a question goes to the host that asked, whose id is in the question's.
//! - A message that changes a session, such as a cancellation or a subscription, is sent to every host.

use std::time::Duration;

use axum::{
    body::Body,
    http::{HeaderMap, HeaderName, Method, header, request::Parts},
    response::Response,
};
use bytes::Bytes;
use futures_util::future::join_all;
use modhost_common::{
    error::{Code, Result, with_causes},
    json::Fields,
};
use modhost_engine::dispatch::OtherHost;
use rmcp::model::{
    ClientJsonRpcMessage, JsonRpcMessage, RequestId, ServerJsonRpcMessage, ServerNotification,
};

use super::{Gateway, parked::PARKED_PREFIX};
use crate::wire::SESSION_HEADER;

pub(super) const PREFIX: &str = "/api/fleet";
const FOR_EVERY_HOST: [&str; 5] = [
    "logging/setLevel",
    "notifications/cancelled",
    "notifications/roots/list_changed",
    "resources/subscribe",
    "resources/unsubscribe",
];
const BROADCAST_TIMEOUT: Duration = Duration::from_secs(2);

/// Marks a request that another host has passed on.
#[derive(Clone)]
pub(super) struct PassedOn;

/// Prefixes a question's id with the host's id.
pub(super) fn mark(message: &mut ServerJsonRpcMessage, host_id: &str) {
    let id = match message {
        JsonRpcMessage::Request(question) => Some(&mut question.id),
        JsonRpcMessage::Notification(notice) => match &mut notice.notification {
            ServerNotification::CancelledNotification(withdrawn) => withdrawn.params.request_id.as_mut(),
            _ => None,
        },
        _ => None,
    };
    if let Some(id) = id {
        *id = RequestId::String(format!("{host_id}:{id}").into());
    }
}

/// Removes the host's id from an answer's id.
pub(super) fn unmark(message: &mut ClientJsonRpcMessage, host_id: &str) {
    let id = match message {
        JsonRpcMessage::Response(answer) => Some(&mut answer.id),
        JsonRpcMessage::Error(refusal) => refusal.id.as_mut(),
        _ => None,
    };
    let number = |id: &RequestId| id.to_string().strip_prefix(host_id)?.strip_prefix(':')?.parse().ok();
    if let Some((number, id)) = id.and_then(|id| Some((number(id)?, id))) {
        *id = RequestId::Number(number);
    }
}

impl Gateway {
    /// Forwards a request to the other hosts that it concerns. Returns a response if another host has answered it.
    pub(super) async fn pass_on(
        &self,
        parts: &Parts,
        message: &Fields,
        body: &Bytes,
    ) -> Result<Option<Response>> {
        if parts.extensions.get::<PassedOn>().is_some() {
            return Ok(None);
        }
        let method = message.text("method");
        let others = self.host.engine.other_hosts();
        let concerns_all =
            method.as_deref().map_or(parts.method == Method::DELETE, |name| FOR_EVERY_HOST.contains(&name));
        if concerns_all && parts.headers.contains_key(SESSION_HEADER) {
            let tell = async |other| {
                request_to(other, parts, body)
                    .ok()?
                    .timeout(BROADCAST_TIMEOUT)
                    .send()
                    .await
                    .ok()?
                    .bytes()
                    .await
                    .ok()
            };
            join_all(others.iter().map(|other| tell(other))).await;
            return Ok(None);
        }
        let state = message.object("params").text("requestState");
        let mark = match method {
            Some(_) => state.as_deref().and_then(|state| state.strip_prefix(PARKED_PREFIX)).map(Into::into),
            None => message.text("id"),
        };
        let asker =
            mark.and_then(|mark| others.iter().find(|other| mark.split(':').next() == Some(&other.id)));
        let Some(asker) = asker else { return Ok(None) };
        let response = request_to(asker, parts, body)?.send().await.map_err(|error| {
            tracing::warn!(
                "the host {} takes no answer: {}; check its `peer_url`",
                asker.name,
                with_causes(&error)
            );
            if !error.is_connect() {
                return Code::OutcomeUnknown
                    .because("the host that asked was sent the answer, so the call may or may not have taken effect")
                    .fix("check whether it did before you send it again");
            }
            Code::ModUnavailable
                .because("the host that asked cannot be reached")
                .fix("make the call again from its start")
        })?;
        let mut response = Response::from(response).map(Body::new);
        *response.headers_mut() = end_to_end(response.headers());
        Ok(Some(response))
    }
}

fn request_to(other: &OtherHost, parts: &Parts, body: &Bytes) -> Result<reqwest::RequestBuilder> {
    let request = other.request(parts.method.clone(), parts.uri.path().trim_start_matches('/'))?;
    Ok(request.headers(end_to_end(&parts.headers)).body(body.clone()))
}

fn end_to_end(headers: &HeaderMap) -> HeaderMap {
    let is_kept = |name: &HeaderName| {
        name.as_str().starts_with("mcp-")
            || [header::ACCEPT, header::AUTHORIZATION, header::CACHE_CONTROL, header::CONTENT_TYPE]
                .contains(name)
    };
    headers
        .iter()
        .filter(|(name, _)| is_kept(name))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}
