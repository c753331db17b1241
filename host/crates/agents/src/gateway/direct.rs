//! Serves a session's tool calls without `rmcp`, whose trees, tasks and event stream cost several times the call itself.
//!
//! A quick call is answered as plain JSON. One that is slow, or has something to tell the client first, becomes a stream.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    body::Body,
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use modhost_common::json::{Fields, one_line};
use modhost_engine::request::to_the_end;
use modhost_protocol::RawJson;
use rmcp::{
    ErrorData,
    model::{JsonRpcVersion2_0, RequestId},
    transport::streamable_http_server::session::ServerSseMessage,
};
use serde::Serialize;
use serde_json::json;
use tokio::{task::JoinHandle, time::sleep};

use super::{
    client_request::{Caching, ClientRequest, Origin},
    endpoint::{AgentEndpoint, protocol_error},
    framing::{self, COMMENT, JSON, KEEP_ALIVE},
    message::Message,
    session::{DirectCall, ResponseStream},
    verbatim::Exchange,
};
use crate::wire::{REVISION_HEADER, SESSION_HEADER, has_sessions, meta, method};

/// A call that takes longer gets the head of its response, since some clients do not wait long for that.
const QUICK: Duration = Duration::from_millis(100);

/// The id of a well-formed tool call in a session's revision. `rmcp` serves or refuses every other message.
pub(super) fn id_of_call(headers: &HeaderMap, Message { fields, params, .. }: &Message) -> Option<RequestId> {
    let starts_with = |name, first| params.raw(name).map(|value| value.get().starts_with(first));
    let is_repeated = |name| headers.get_all(name).iter().nth(1).is_some();
    let is_plain = fields.get("method") == Some(method::CALL_TOOL)
        && fields.get("jsonrpc") == Some("2.0")
        && ![SESSION_HEADER, REVISION_HEADER].into_iter().any(is_repeated)
        && headers.get(REVISION_HEADER).is_none_or(|asked| asked.to_str().is_ok_and(has_sessions))
        && starts_with("name", '"') == Some(true)
        && ["arguments", "_meta"].into_iter().all(|name| starts_with(name, '{') != Some(false))
        && params.raw("_meta").is_none_or(|meta| RawJson::check(meta.get().as_bytes()).is_ok())
        && !["task", "requestState", "inputResponses"].into_iter().any(|name| params.has(name))
        && !params.object("_meta").has(meta::REVISION);
    fields.get("id").filter(|_| is_plain)
}

pub(super) async fn serve(
    endpoint: Arc<AgentEndpoint>,
    exchange: Arc<Exchange>,
    call: DirectCall,
    mut messages: ResponseStream,
) -> Response {
    // It outlives a client that leaves. Dropping `messages` then cancels it, unless it may write.
    let mut answering = to_the_end(async move {
        let DirectCall { id, client, peer, cancelled, .. } = &call;
        let origin = Origin { id, peer, cancelled, direct: Some(&call), is_stateless: false };
        let request = ClientRequest::new(&endpoint, &exchange, Some(client), origin);
        let result = request.call_tool().await.map(|result| request.fit_to_revision(result, Caching::Never));
        answer(id, result, &exchange)
    });
    let first = tokio::select! {
        biased;
        // A message that is still queued must go first.
        first = messages.next() => first,
        answer = &mut answering => match messages.next_queued() {
            None => return ([(header::CONTENT_TYPE, JSON)], answer).into_response(),
            first => return as_stream(first, messages, tokio::spawn(async { answer })),
        },
        () = sleep(QUICK) => None,
    };
    as_stream(first, messages, tokio::spawn(answering))
}

fn as_stream(
    first: Option<ServerSseMessage>,
    messages: ResponseStream,
    answering: JoinHandle<Bytes>,
) -> Response {
    let rest = stream::unfold(Some((messages, answering)), async |state| {
        let (mut messages, mut answering) = state?;
        let events = tokio::select! {
            biased;
            // The stream closes with no answer when the client cancels the call.
            message = messages.next() => event(&message?),
            answer = &mut answering => {
                let queued = Vec::from_iter(std::iter::from_fn(|| messages.next_queued()).flat_map(|last| event(&last)));
                return Some(([queued, framing::event(answer.ok()?).into()].concat(), None));
            }
            () = sleep(KEEP_ALIVE) => vec![COMMENT],
        };
        Some((events, Some((messages, answering))))
    });
    let parts = stream::iter(first.as_ref().map(event)).chain(rest).flat_map(stream::iter);
    framing::events(Body::from_stream(parts.map(Ok::<_, Infallible>)))
}

fn event(message: &ServerSseMessage) -> Vec<Bytes> {
    framing::event(json!(message.message.as_deref()).to_string().into()).into()
}

fn answer(id: &RequestId, outcome: Result<Fields, ErrorData>, exchange: &Exchange) -> Bytes {
    #[derive(Serialize)]
    struct Success<'a> {
        jsonrpc: JsonRpcVersion2_0,
        id: &'a RequestId,
        result: Fields,
    }
    let charged = outcome.and_then(|result| {
        let success = Success { jsonrpc: JsonRpcVersion2_0, id, result };
        exchange
            .charge_answer(one_line(serde_json::to_vec(&success).unwrap_or_default()))
            .map_err(protocol_error)
    });
    charged.unwrap_or_else(|error| json!({"jsonrpc": "2.0", "id": id, "error": error}).to_string().into())
}
