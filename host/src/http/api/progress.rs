//! Runs a change to its end, and tells a client that takes events what it does meanwhile.

use std::convert::Infallible;

use axum::{
    extract::Request,
    http::header::ACCEPT,
    middleware::Next,
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
};
use futures_util::{StreamExt, stream};
use serde_json::json;

use crate::{
    error::{Error, Result},
    operator::progress,
};

/// A client that leaves must not stop a verb halfway.
pub(super) async fn run_to_the_end(request: Request, next: Next) -> Result<Response> {
    let accepted = request.headers().get(ACCEPT).and_then(|kinds| kinds.to_str().ok());
    if !accepted.is_some_and(|kinds| kinds.contains("text/event-stream")) {
        return Ok(tokio::spawn(next.run(request)).await?);
    }
    let (work, mut lines) = progress::listen_to(next.run(request));
    let work = tokio::spawn(work);
    // Most verbs say nothing, and answer as they always do.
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
