//! Logs, crashes, events and the doctor.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Json,
    extract::State,
    response::{
        IntoResponse, Response, Sse,
        sse::{self, KeepAlive},
    },
};
use futures_util::{Stream, StreamExt, stream};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast::{self, error::RecvError};
use utoipa::{IntoParams, ToSchema};

use super::extract::{OneMod, Path, Query};
use crate::{
    error::Result,
    http::App,
    operator::{Activity, Check, Timeline},
    process::logs::{Entry, Selection},
    supervisor::CrashRecord,
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LogOptions {
    /// Only this many of the newest.
    lines: Option<usize>,
    /// Only those from this time on.
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<Timestamp>,
    /// Answer with server-sent events, an entry in each, and go on as more are written.
    #[serde(default)]
    follow: bool,
}

#[derive(Serialize, ToSchema)]
pub struct LogList {
    entries: Vec<Entry>,
}

/// Read a mod's log.
#[utoipa::path(get, path = "/api/v1/mods/{id}/logs", params(OneMod, LogOptions),
    responses((status = OK, description = "Oldest first", content((LogList = "application/json"), (Entry = "text/event-stream")))))]
pub async fn logs(
    State(app): State<App>,
    Path(OneMod { id }): Path<OneMod>,
    Query(options): Query<LogOptions>,
) -> Result<Response> {
    let selection = Selection { last: options.lines.unwrap_or(usize::MAX), since: options.since };
    let (entries, later) = app.operator.logs(&id, selection).await?;
    if !options.follow {
        return Ok(Json(LogList { entries }).into_response());
    }
    let earlier = stream::iter(entries).map(|entry| event(&entry));
    until_closing(&app, earlier.chain(subscription(later, |entry: Arc<Entry>| event(&*entry))))
}

#[derive(Serialize, ToSchema)]
pub struct CrashList {
    crashes: Vec<CrashRecord>,
}

/// List a mod's last 100 crashes.
#[utoipa::path(get, path = "/api/v1/mods/{id}/crashes", params(OneMod),
    responses((status = OK, description = "Newest first", body = CrashList)))]
pub async fn crashes(State(app): State<App>, Path(OneMod { id }): Path<OneMod>) -> Result<Json<CrashList>> {
    Ok(Json(CrashList { crashes: app.operator.crashes(&id).await? }))
}

/// Follow changes of state, as server-sent events.
///
/// A client that falls behind gets a `skipped` event, whose data is the number that it missed.
#[utoipa::path(get, path = "/api/v1/events",
    responses((status = OK, description = "One in each event", body = crate::supervisor::Event, content_type = "text/event-stream")))]
pub async fn events(State(app): State<App>) -> Result<Response> {
    until_closing(&app, subscription(app.operator.supervisor()?.events(), |change| event(&change)))
}

#[derive(Serialize, ToSchema)]
pub struct Changed {
    id: String,
}

/// Hear whenever a mod's status may have changed, as server-sent events. After a `skipped` event, any may have.
#[utoipa::path(get, path = "/api/v1/changes",
    responses((status = OK, description = "One in each event", body = Changed, content_type = "text/event-stream")))]
pub async fn changes(State(app): State<App>) -> Result<Response> {
    let ids = app.operator.supervisor()?.runtime.bulletin.statuses();
    until_closing(&app, subscription(ids, |id| event(&Changed { id: id.into() })))
}

/// List a mod's releases, crashes and restarts.
#[utoipa::path(get, path = "/api/v1/mods/{id}/timeline", params(OneMod),
    responses((status = OK, description = "The last 100", body = Timeline)))]
pub async fn timeline(State(app): State<App>, Path(OneMod { id }): Path<OneMod>) -> Result<Json<Timeline>> {
    app.operator.timeline(&id).await.map(Json)
}

/// Read each mod's memory, and its calls of the last ten minutes.
#[utoipa::path(get, path = "/api/v1/activity", responses((status = OK, description = "On this host", body = Activity)))]
pub async fn activity(State(app): State<App>) -> Result<Json<Activity>> {
    app.operator.activity().await.map(Json)
}

#[derive(Serialize, ToSchema)]
pub struct CheckList {
    checks: Vec<Check>,
}

/// Check the host's surroundings and its mods.
#[utoipa::path(get, path = "/api/v1/doctor", responses((status = OK, description = "Every check", body = CheckList)))]
pub async fn doctor(State(app): State<App>) -> Result<Json<CheckList>> {
    Ok(Json(CheckList { checks: app.operator.doctor().await? }))
}

fn event(data: &impl Serialize) -> sse::Event {
    sse::Event::default().data(serde_json::json!(data).to_string())
}

fn subscription<T: Clone>(
    receiver: broadcast::Receiver<T>,
    show: fn(T) -> sse::Event,
) -> impl Stream<Item = sse::Event> {
    stream::unfold(receiver, move |mut receiver| async move {
        let next = match receiver.recv().await {
            Ok(item) => show(item),
            Err(RecvError::Lagged(count)) => sse::Event::default().event("skipped").data(count.to_string()),
            Err(RecvError::Closed) => return None,
        };
        Some((next, receiver))
    })
}

/// A stream that went on would keep a graceful shutdown waiting.
fn until_closing(app: &App, events: impl Stream<Item = sse::Event> + Send + 'static) -> Result<Response> {
    let closing = app.operator.supervisor()?.closing().clone().cancelled_owned();
    // The comment makes proxies and clients pass the response's head on at once.
    let events = stream::iter([sse::Event::default().comment("open")]).chain(events).take_until(closing);
    Ok(Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default()).into_response())
}
