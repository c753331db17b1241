//! An event stream that the host holds, with an event for each text that is published to its topics.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::Body,
    http::{HeaderValue, header, response},
};
use bytes::Bytes;
use futures_util::{StreamExt, future::BoxFuture, stream};
use tokio::time::timeout;

use super::pace::Held;
use crate::dispatch::sockets::Client;

/// Proxies close a connection that is silent for long.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const COMMENT: Bytes = Bytes::from_static(b":\n\n");

/// `ended` resolves when the caller may no longer listen.
pub(super) fn hold(
    head: &mut response::Parts,
    client: Client,
    start: Bytes,
    ended: BoxFuture<'static, ()>,
) -> Body {
    head.extensions.insert(Held);
    head.headers.remove(header::CONTENT_LENGTH);
    head.headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-cache"));
    let events =
        stream::unfold(client, async |client| match timeout(KEEP_ALIVE, client.queue.next()).await {
            Ok(message) => Some((message?.bytes, client)),
            Err(_) => Some((COMMENT, client)),
        });
    // Some clients and proxies report nothing before the first byte.
    let start = if start.is_empty() { COMMENT } else { start };
    Body::from_stream(stream::iter([start]).chain(events).take_until(ended).map(Ok::<_, Infallible>))
}
