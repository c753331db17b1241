//! Connections to models, and what mods spend on them.

use axum::{Json, extract::State};
use modhost_protocol::services::Generation;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use super::extract::{OneMod, Path, Payload, Query};
use crate::{
    error::{Code, Result},
    http::App,
    operator::ModelUsage,
    services::ConnectionChange,
    store::ConnectionRecord,
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct OneConnection {
    /// The connection's id.
    connection: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Connections {
    /// The default one first.
    pub connections: Vec<ConnectionRecord>,
    /// Those that this host has.
    pub adapters: Vec<String>,
}

/// List the connections, without their keys.
#[utoipa::path(get, path = "/api/v1/models/connections", responses((status = OK, description = "All", body = Connections)))]
pub async fn list_connections(State(app): State<App>) -> Result<Json<Connections>> {
    let base = &app.operator.base;
    Ok(Json(Connections {
        connections: base.store.connections().await?,
        adapters: base.hub.adapters.names(),
    }))
}

/// Add a connection, or change one.
#[utoipa::path(put, path = "/api/v1/models/connections/{connection}", params(OneConnection), request_body = ConnectionChange,
    responses((status = OK, description = "As it now is", body = ConnectionRecord)))]
pub async fn set_connection(
    State(app): State<App>,
    Path(OneConnection { connection }): Path<OneConnection>,
    body: Payload,
) -> Result<Json<ConnectionRecord>> {
    app.operator.base.hub.set_connection(&connection, body.object()?).await.map(Json)
}

/// Remove a connection with its key.
#[utoipa::path(delete, path = "/api/v1/models/connections/{connection}", params(OneConnection),
    responses((status = OK, description = "`{id}`", body = Object)))]
pub async fn remove_connection(
    State(app): State<App>,
    Path(OneConnection { connection }): Path<OneConnection>,
) -> Result<Json<Value>> {
    app.operator.base.hub.remove_connection(&connection).await?;
    Ok(Json(json!({"id": connection})))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Trial {
    /// Without it, the connection's first.
    model: Option<String>,
}

/// Ask a connection's model for one word.
#[utoipa::path(post, path = "/api/v1/models/connections/{connection}/test", params(OneConnection), request_body = Trial,
    responses((status = OK, description = "The generation, with any failure in its `error`", body = Object)))]
pub async fn test_connection(
    State(app): State<App>,
    Path(OneConnection { connection }): Path<OneConnection>,
    body: Payload,
) -> Result<Json<Generation>> {
    let Trial { model } = body.object()?;
    app.operator.base.hub.try_connection(&connection, model).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Days {
    /// Today and the days before it: 7 without it, and 366 at most.
    days: Option<u32>,
}

/// Show what each mod has used, and may use.
#[utoipa::path(get, path = "/api/v1/models/usage", params(Days),
    responses((status = OK, description = "By day, mod and model", body = ModelUsage)))]
pub async fn model_usage(
    State(app): State<App>,
    Query(Days { days }): Query<Days>,
) -> Result<Json<ModelUsage>> {
    app.operator.model_usage(days.unwrap_or(7)).await.map(Json)
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Budget {
    /// Input and output together.
    daily_tokens: Option<u64>,
}

/// Give a mod a daily budget.
#[utoipa::path(put, path = "/api/v1/mods/{id}/budget", params(OneMod), request_body = Budget,
    responses((status = OK, description = "It is in force", body = Budget)))]
pub async fn set_budget(
    State(app): State<App>,
    Path(OneMod { id }): Path<OneMod>,
    body: Payload,
) -> Result<Json<Budget>> {
    let (id, Budget { daily_tokens }) = (app.operator.installed_id(&id).await?, body.object()?);
    daily_tokens.ok_or_else(|| {
        Code::InvalidArguments.because("the body has no `dailyTokens`").fix("DELETE removes a budget")
    })?;
    app.operator.base.store.set_budget(&id, daily_tokens).await.map(|()| Json(Budget { daily_tokens }))
}

/// Remove a mod's budget.
#[utoipa::path(delete, path = "/api/v1/mods/{id}/budget", params(OneMod),
    responses((status = OK, description = "It has none", body = Budget)))]
pub async fn remove_budget(
    State(app): State<App>,
    Path(OneMod { id }): Path<OneMod>,
) -> Result<Json<Budget>> {
    let id = app.operator.installed_id(&id).await?;
    app.operator.base.store.set_budget(&id, None).await.map(|()| Json(Budget { daily_tokens: None }))
}
