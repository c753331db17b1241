//! Which services there are, mods' hooks, and what mods are told of the operator.

use axum::{Json, extract::State};
use modhost_protocol::services::OperatorInfo;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::extract::{OneMod, Path, Payload};
use crate::{
    error::Result,
    http::App,
    operator::{HookStatus, ServiceStatus},
};

#[derive(Serialize, ToSchema)]
pub struct ServiceList {
    services: Vec<ServiceStatus>,
}

/// List the services, and who may use each.
#[utoipa::path(get, path = "/api/v1/services",
    responses((status = OK, description = "The host's, then the application's", body = ServiceList)))]
pub async fn list_services(State(app): State<App>) -> Result<Json<ServiceList>> {
    Ok(Json(ServiceList { services: app.operator.services().await? }))
}

#[derive(Serialize, ToSchema)]
pub struct HookList {
    hooks: Vec<HookStatus>,
}

/// List the enabled mods' hooks.
#[utoipa::path(get, path = "/api/v1/hooks", responses((status = OK, description = "By mod", body = HookList)))]
pub async fn list_hooks(State(app): State<App>) -> Result<Json<HookList>> {
    Ok(Json(HookList { hooks: app.operator.hooks().await? }))
}

/// Let agents' calls go by a mod's hooks.
#[utoipa::path(post, path = "/api/v1/mods/{id}/hooks/pause", params(OneMod),
    responses((status = OK, description = "All hooks", body = HookList)))]
pub async fn pause_hooks(app: State<App>, Path(OneMod { id }): Path<OneMod>) -> Result<Json<HookList>> {
    app.operator.pause_hooks(&id, true).await?;
    list_hooks(app).await
}

/// Put a mod's hooks back in force.
#[utoipa::path(post, path = "/api/v1/mods/{id}/hooks/resume", params(OneMod),
    responses((status = OK, description = "All hooks", body = HookList)))]
pub async fn resume_hooks(app: State<App>, Path(OneMod { id }): Path<OneMod>) -> Result<Json<HookList>> {
    app.operator.pause_hooks(&id, false).await?;
    list_hooks(app).await
}

/// What is absent stays, and what is empty goes back to its default.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Identity {
    name: Option<String>,
    /// An IANA name. The default is the host's machine's.
    timezone: Option<String>,
}

/// Show the operator's name and time zone.
#[utoipa::path(get, path = "/api/v1/operator", responses((status = OK, description = "As mods are told", body = Identity)))]
pub async fn show_operator(State(app): State<App>) -> Result<Json<OperatorInfo>> {
    app.operator.base.hub.operator().await.map(Json)
}

/// Set the operator's name or time zone.
#[utoipa::path(put, path = "/api/v1/operator", request_body = Identity,
    responses((status = OK, description = "As mods are told", body = Identity)))]
pub async fn set_operator(State(app): State<App>, body: Payload) -> Result<Json<OperatorInfo>> {
    let Identity { name, timezone } = body.object()?;
    app.operator.base.hub.set_operator(name.as_deref(), timezone.as_deref()).await.map(Json)
}
