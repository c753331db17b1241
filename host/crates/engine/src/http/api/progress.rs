//! Runs a change to completion, and streams its progress to a client that accepts server-sent events.

use std::convert::Infallible;

use axum::response::{
    IntoResponse, Response, Sse,
    sse::{Event, KeepAlive},
};
use futures_util::{StreamExt, stream};
use modhost_common::error::{Error, Result};
use serde_json::json;

use crate::engine::progress;

/// Runs `work` in a task of its own, so that a client that disconnects cannot stop a verb halfway.
pub(super) async fn run_to_the_end(
    work: impl Future<Output = Response> + Send + 'static,
    takes_events: bool,
) -> Result<Response> {
    if !takes_events {
        return Ok(tokio::spawn(work).await?);
    }
    let (work, mut lines) = progress::listen_to(work);
    let work = tokio::spawn(work);
    // Most verbs report no progress, and give their ordinary response.
    let Some(first) = lines.recv().await else { return Ok(work.await?) };
    let lines = stream::iter([first]).chain(stream::poll_fn(move |context| lines.poll_recv(context)));
    let output = lines.map(|line| Event::default().event("output").data(json!(line).to_string()));
    let answer = stream::once(async {
        let response = work.await.unwrap_or_else(|error| Error::from(error).into_response());
        let name = if response.status().is_success() { "result" } else { "error" };
        let body = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
        Event::default().event(name).data(String::from_utf8_lossy(&body).replace(['\r', '\n'], " "))
    });
    Ok(Sse::new(output.chain(answer).map(Ok::<_, Infallible>))
        .keep_alive(KeepAlive::default())
        .into_response())
}
