//! How a request and its answer travel: what the client accepts, keep-alives, and the headers that a browser needs.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::Body,
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, future::BoxFuture, stream};
use http_body_util::BodyExt;
use modhost_common::json::Fields;
use tokio::time::timeout;

const EVENTS: &str = "text/event-stream";
pub(super) const JSON: &str = "application/json";
const BOTH: &str = "application/json, text/event-stream";
/// Proxies commonly cut a connection that has been silent for 30 s.
pub(super) const KEEP_ALIVE: Duration = Duration::from_secs(10);
pub(super) const COMMENT: Bytes = Bytes::from_static(b":\n\n");

/// Gives the request the headers that `rmcp` insists on.
pub(super) fn normalize(headers: &mut HeaderMap) {
    headers.insert(header::ACCEPT, HeaderValue::from_static(BOTH));
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(JSON));
}

pub(super) fn takes_only_json(headers: &HeaderMap) -> bool {
    if headers.get(header::ACCEPT).is_some_and(|accepted| accepted == BOTH) {
        return false;
    }
    let accepted: String =
        headers.get_all(header::ACCEPT).iter().filter_map(|line| line.to_str().ok()).collect();
    let has = |kind| accepted.to_ascii_lowercase().contains(kind);
    has(JSON) && !has(EVENTS) && !has("*/*")
}

/// Awaits a response. One that is long in coming becomes a stream of events, with comments until the answer.
pub(super) async fn keep_alive(mut answering: BoxFuture<'static, Response>) -> Response {
    if let Ok(response) = timeout(KEEP_ALIVE, &mut answering).await {
        return response;
    }
    let parts = stream::unfold(Some(answering), async |answering| {
        let mut answering = answering?;
        Some(match timeout(KEEP_ALIVE, &mut answering).await {
            Ok(response) => (as_events(response).await, None),
            Err(_) => (COMMENT.into(), Some(answering)),
        })
    });
    let parts = stream::iter([Body::from(COMMENT)]).chain(parts).flat_map(Body::into_data_stream);
    events(Body::from_stream(parts))
}

pub(super) fn events(body: Body) -> Response {
    let headers = [("content-type", EVENTS), ("cache-control", "no-cache"), ("x-accel-buffering", "no")];
    (headers, body).into_response()
}

/// The message stays the same buffer, which holds its charge until it has been written.
pub(super) fn event(message: Bytes) -> [Bytes; 3] {
    [Bytes::from_static(b"data: "), message, Bytes::from_static(b"\n\n")]
}

async fn as_events(response: Response) -> Body {
    if is_events(&response) {
        return response.into_body();
    }
    let json = response.into_body().collect().await.map(|whole| whole.to_bytes()).unwrap_or_default();
    Body::from_stream(stream::iter(event(json)).map(Ok::<_, Infallible>))
}

/// Turns a stream of events into its answer alone. Every other event becomes white space, which keeps the connection alive.
pub(super) fn as_json(mut response: Response) -> Response {
    if !is_events(&response) {
        return response;
    }
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(JSON));
    let answer_in = |event: Bytes| {
        let json = event.slice(
            event.iter().position(|byte| *byte == b'{')?..=event.iter().rposition(|byte| *byte == b'}')?,
        );
        (!Fields::parse(&json)?.has("method")).then_some(json)
    };
    let or_space = move |event| answer_in(event).unwrap_or(Bytes::from_static(b"\n"));
    response.map(|events| Body::from_stream(events.into_data_stream().map_ok(or_space)))
}

/// The answer to a browser's preflight. Its origin must have been checked.
pub(super) fn preflight(headers: &HeaderMap) -> Response {
    let mut response =
        (StatusCode::NO_CONTENT, [(header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE")])
            .into_response();
    let asked = headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
    response.headers_mut().extend(asked.map(|names| (header::ACCESS_CONTROL_ALLOW_HEADERS, names)));
    response
}

/// Lets a page of this origin, which must have been checked, read the response. No cookie counts here, so it gains nothing
/// without a token.
pub(super) fn allow_origin(mut response: Response, origin: Option<HeaderValue>) -> Response {
    if let Some(origin) = origin {
        response.headers_mut().extend([
            (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin),
            (
                header::ACCESS_CONTROL_EXPOSE_HEADERS,
                HeaderValue::from_static("mcp-session-id, www-authenticate"),
            ),
            (header::VARY, HeaderValue::from_static("origin")),
        ]);
    }
    response
}

fn is_events(response: &Response) -> bool {
    response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == EVENTS)
}
