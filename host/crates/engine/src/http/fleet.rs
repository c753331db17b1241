//! `/api/fleet/`: where the other hosts of a fleet forward calls, and fetch or bring data folders.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Json, Router,
    body::Body,
    extract::{Path, Query, Request, State},
    http::StatusCode,
    middleware,
    middleware::Next,
    response::Response,
    routing::{get, post},
};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use modhost_common::error::Result;
use modhost_protocol::ModId;
use tokio_util::io::StreamReader;

use super::App;
use crate::{
    dispatch::CarriedError,
    operations::folders::{
        here,
        here::{HandOver, Holdings, Receive},
        parts_of,
    },
    request::{body::Unread, to_the_end},
};

type Answer<T> = Json<Result<T, CarriedError>>;

pub(super) fn router(app: &App) -> Router<App> {
    Router::new()
        .route("/api/fleet/", get(async || StatusCode::NO_CONTENT))
        .route("/api/fleet/calls/{id}", post(call))
        .route("/api/fleet/answers/{token}", post(answer))
        .route("/api/fleet/folders/{id}", get(holdings))
        .route("/api/fleet/folders/{id}/fingerprint", get(fingerprint))
        .route("/api/fleet/folders/{id}/contents", get(export).put(receive))
        .route("/api/fleet/folders/{id}/hand-over", post(hand_over))
        .route_layer(middleware::from_fn_with_state(App::clone(app), require_host))
}

async fn require_host(State(app): State<App>, request: Request, next: Next) -> Result<Response> {
    app.engine.admit_host(request.headers())?;
    Ok(next.run(request).await)
}

async fn call(State(app): State<App>, Path(id): Path<String>, body: Body) -> Result<Body> {
    let dispatcher = Arc::clone(app.engine.dispatcher()?);
    let call = StreamReader::new(Unread::from(body).into_parts().map_err(std::io::Error::other));
    let mut frames = dispatcher.take_forwarded(id, call).await?;
    let frames = futures_util::stream::poll_fn(move |context| frames.poll_recv(context));
    Ok(Body::from_stream(frames.map(Ok::<_, Infallible>)))
}

async fn answer(State(app): State<App>, Path(token): Path<String>, body: Body) -> Result<StatusCode> {
    app.engine.dispatcher()?.take_answer(&token, &read(body).await?);
    Ok(StatusCode::NO_CONTENT)
}

async fn holdings(State(app): State<App>, Path(id): Path<ModId>) -> Answer<Holdings> {
    carried(here::holdings(&app.engine, &id).await)
}

async fn fingerprint(State(app): State<App>, Path(id): Path<ModId>) -> Answer<Option<String>> {
    carried(here::fingerprint(&app.engine, &id).await)
}

async fn export(State(app): State<App>, Path(id): Path<ModId>) -> Body {
    Body::from_stream(here::export(&app.engine, &id))
}

async fn receive(
    State(app): State<App>,
    Path(id): Path<ModId>,
    Query(order): Query<Receive>,
    body: Body,
) -> Answer<Vec<String>> {
    let contents = order.has_contents.then(|| parts_of(body.into()));
    // It goes on if the asking host leaves, so that the mod does not start while its files are replaced.
    carried(to_the_end(async move { here::receive(&app.engine, &id, order.mark, contents).await }).await)
}

async fn hand_over(
    State(app): State<App>,
    Path(id): Path<ModId>,
    Query(order): Query<HandOver>,
) -> Answer<Vec<String>> {
    carried(to_the_end(async move { here::hand_over(&app.engine, &id, order).await }).await)
}

fn carried<T>(outcome: Result<T>) -> Answer<T> {
    Json(outcome.map_err(|error| CarriedError::from(&error)))
}

/// Reads without a size limit, because the forwarding host has already enforced it.
async fn read(body: Body) -> Result<Bytes> {
    Unread::from(body).read(usize::MAX, |_| Ok(())).await
}
