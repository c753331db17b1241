//! `/api/fleet/`: where the other hosts of a fleet forward calls.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::{Path, Request, State},
    http::StatusCode,
    middleware,
    middleware::Next,
    response::Response,
    routing::{get, post},
};
use bytes::Bytes;
use futures_util::StreamExt;
use modhost_common::error::Result;

use super::App;
use crate::request::body::Unread;

pub(super) fn router(app: &App) -> Router<App> {
    Router::new()
        .route("/api/fleet/", get(async || StatusCode::NO_CONTENT))
        .route("/api/fleet/calls/{id}", post(call))
        .route("/api/fleet/answers/{token}", post(answer))
        .route_layer(middleware::from_fn_with_state(App::clone(app), require_host))
}

async fn require_host(State(app): State<App>, request: Request, next: Next) -> Result<Response> {
    app.engine.admit_host(request.headers())?;
    Ok(next.run(request).await)
}

async fn call(State(app): State<App>, Path(id): Path<String>, body: Body) -> Result<Body> {
    let dispatcher = Arc::clone(app.engine.dispatcher()?);
    let mut frames = dispatcher.take_forwarded(id, &read(body).await?).await?;
    let frames = futures_util::stream::poll_fn(move |context| frames.poll_recv(context));
    Ok(Body::from_stream(frames.map(Ok::<_, Infallible>)))
}

async fn answer(State(app): State<App>, Path(token): Path<String>, body: Body) -> Result<StatusCode> {
    app.engine.dispatcher()?.take_answer(&token, &read(body).await?);
    Ok(StatusCode::NO_CONTENT)
}

/// Reads without a size limit, because the forwarding host has already enforced it.
async fn read(body: Body) -> Result<Bytes> {
    Unread::from(body).read(usize::MAX, |_| Ok(())).await
}
