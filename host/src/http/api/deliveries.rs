//! The application's events, on their way to mods.

use axum::{Json, extract::State};
use modhost_protocol::services::Page;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    extract::{OneMod, Path, Payload, Query},
    pages::{PageOptions, Paged},
};
use crate::{
    error::Result,
    http::App,
    operator::Subscriber,
    services::{Emitted, Event},
    store::PendingEvent,
};

/// Emit an event to the mods that subscribe to it.
#[utoipa::path(post, path = "/api/v1/emit", request_body = Event,
    responses((status = OK, description = "It is stored for each", body = Emitted)))]
pub async fn emit(State(app): State<App>, body: Payload) -> Result<Json<Emitted>> {
    app.operator.emit(body.object()?).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DeliveryFilter {
    /// Only this mod's.
    #[serde(rename = "mod")]
    mod_id: Option<String>,
    /// Only those that have used up their attempts.
    #[serde(default)]
    failed: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Deliveries {
    items: Vec<PendingEvent>,
    next_cursor: Option<String>,
}

/// List the events that mods have yet to take.
#[utoipa::path(get, path = "/api/v1/deliveries", params(DeliveryFilter, PageOptions),
    responses((status = OK, description = "Oldest first", body = Deliveries)))]
pub async fn list_deliveries(
    State(app): State<App>,
    Query(filter): Query<DeliveryFilter>,
    Paged(paging): Paged,
) -> Result<Json<Deliveries>> {
    let id = match &filter.mod_id {
        Some(name) => Some(app.operator.installed_id(name).await?),
        None => None,
    };
    let Page { items, next_cursor, .. } =
        app.operator.base.store.deliveries(id.as_ref(), filter.failed, &paging).await?;
    Ok(Json(Deliveries { items, next_cursor }))
}

#[derive(Serialize, ToSchema)]
pub struct Subscribers {
    subscribers: Vec<Subscriber>,
}

/// List the enabled mods' subscriptions.
#[utoipa::path(get, path = "/api/v1/subscribers", responses((status = OK, description = "By mod", body = Subscribers)))]
pub async fn list_subscribers(State(app): State<App>) -> Result<Json<Subscribers>> {
    Ok(Json(Subscribers { subscribers: app.operator.subscribers().await? }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct WhichEvent {
    /// An event's id. Without it, all of the mod's.
    event: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Count {
    count: u64,
}

/// Try a mod's events again now, from their first attempt.
#[utoipa::path(post, path = "/api/v1/mods/{id}/deliveries/retry", params(OneMod), request_body = WhichEvent,
    responses((status = OK, description = "How many", body = Count)))]
pub async fn retry_deliveries(
    State(app): State<App>,
    Path(OneMod { id }): Path<OneMod>,
    body: Payload,
) -> Result<Json<Count>> {
    let WhichEvent { event } = body.object()?;
    Ok(Json(Count { count: app.operator.settle_deliveries(&id, event.as_deref(), true).await? }))
}

/// Drop events that a mod has yet to take.
#[utoipa::path(post, path = "/api/v1/mods/{id}/deliveries/discard", params(OneMod), request_body = WhichEvent,
    responses((status = OK, description = "How many", body = Count)))]
pub async fn discard_deliveries(
    State(app): State<App>,
    Path(OneMod { id }): Path<OneMod>,
    body: Payload,
) -> Result<Json<Count>> {
    let WhichEvent { event } = body.object()?;
    Ok(Json(Count { count: app.operator.settle_deliveries(&id, event.as_deref(), false).await? }))
}
