//! Settings, secrets and the master key.

use std::collections::BTreeMap;

use axum::{Json, extract::State};
use modhost_protocol::{RawJson, messages::ValueKind};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::extract::{OneMod, Path, Payload};
use crate::{
    error::{Error, Result},
    http::App,
    operator::SecretInfo,
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct OneValue {
    /// The mod's id.
    id: String,
    key: String,
}

#[derive(Serialize, ToSchema)]
pub struct SettingList {
    /// Stored values, and the defaults of the rest.
    #[schema(value_type = Object)]
    settings: BTreeMap<String, RawJson>,
    /// The JSON Schema of each declared key.
    #[schema(value_type = Object)]
    schemas: BTreeMap<String, Value>,
    /// The keys without which the mod does not start.
    required: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Deleted {
    /// Whether it had a value.
    existed: bool,
}

/// List a mod's settings.
#[utoipa::path(get, path = "/api/v1/mods/{id}/settings", params(OneMod),
    responses((status = OK, description = "By key", body = SettingList)))]
pub async fn list_settings(
    State(app): State<App>,
    Path(OneMod { id }): Path<OneMod>,
) -> Result<Json<SettingList>> {
    let (settings, schemas) = app.operator.settings(&id).await?;
    Ok(Json(SettingList { settings, schemas, required: app.operator.required_settings(&id).await? }))
}

/// Get a setting.
#[utoipa::path(get, path = "/api/v1/mods/{id}/settings/{key}", params(OneValue),
    responses((status = OK, description = "Its value, else its default, else null", body = Value)))]
pub async fn get_setting(State(app): State<App>, Path(at): Path<OneValue>) -> Result<Json<RawJson>> {
    app.operator.setting(&at.id, &at.key).await.map(Json)
}

/// Set a setting.
///
/// A `text/plain` body is read as on the command line: text for a key declared a string, else JSON, else text.
#[utoipa::path(put, path = "/api/v1/mods/{id}/settings/{key}", params(OneValue),
    request_body(content((Value = "application/json"), (String = "text/plain"))),
    responses((status = OK, description = "The value as it is stored", body = Value)))]
pub async fn set_setting(
    State(app): State<App>,
    Path(at): Path<OneValue>,
    body: Payload,
) -> Result<Json<RawJson>> {
    let value = match body.text()? {
        Some(typed) => app.operator.interpret_setting(&at.id, &at.key, typed).await?,
        None => body.json()?,
    };
    app.operator.set_value(&at.id, ValueKind::Setting, &at.key, &value).await.map(|()| Json(value))
}

/// Return a setting to its default.
#[utoipa::path(delete, path = "/api/v1/mods/{id}/settings/{key}", params(OneValue),
    responses((status = OK, description = "It has no stored value", body = Deleted)))]
pub async fn unset_setting(State(app): State<App>, Path(at): Path<OneValue>) -> Result<Json<Deleted>> {
    Ok(Json(Deleted { existed: app.operator.delete_value(&at.id, ValueKind::Setting, &at.key).await? }))
}

#[derive(Serialize, ToSchema)]
pub struct SecretList {
    secrets: Vec<SecretInfo>,
}

/// List a mod's secrets, without their values.
#[utoipa::path(get, path = "/api/v1/mods/{id}/secrets", params(OneMod),
    responses((status = OK, description = "Those that are declared or set", body = SecretList)))]
pub async fn list_secrets(
    State(app): State<App>,
    Path(OneMod { id }): Path<OneMod>,
) -> Result<Json<SecretList>> {
    Ok(Json(SecretList { secrets: app.operator.secrets(&id).await? }))
}

#[derive(Serialize, ToSchema)]
pub struct SecretSet {
    key: String,
}

/// Set a secret.
#[utoipa::path(put, path = "/api/v1/mods/{id}/secrets/{key}", params(OneValue),
    request_body(content((String = "application/json"), (String = "text/plain"))),
    responses((status = OK, description = "It is stored", body = SecretSet)))]
pub async fn set_secret(
    State(app): State<App>,
    Path(at): Path<OneValue>,
    body: Payload,
) -> Result<Json<SecretSet>> {
    let value = match body.text()? {
        Some(text) => RawJson::from_value(text).map_err(|why| Error::invalid_json("the secret", &why))?,
        None => body.json()?,
    };
    app.operator.set_value(&at.id, ValueKind::Secret, &at.key, &value).await?;
    Ok(Json(SecretSet { key: at.key }))
}

/// Clear a secret.
#[utoipa::path(delete, path = "/api/v1/mods/{id}/secrets/{key}", params(OneValue),
    responses((status = OK, description = "It has no value", body = Deleted)))]
pub async fn clear_secret(State(app): State<App>, Path(at): Path<OneValue>) -> Result<Json<Deleted>> {
    Ok(Json(Deleted { existed: app.operator.delete_value(&at.id, ValueKind::Secret, &at.key).await? }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RotateRequest {
    /// 32 bytes in base64. Needed when the key comes from `MODHOST_MASTER_KEY`; otherwise one is made.
    key: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Rotated {
    /// How many secrets were encrypted anew.
    secrets: usize,
    /// Where the host reads its key from.
    location: String,
}

/// Encrypt every secret under a new master key.
#[utoipa::path(post, path = "/api/v1/secrets/rotate-key", request_body = Option<RotateRequest>,
    responses((status = OK, description = "The old key opens nothing now", body = Rotated)))]
pub async fn rotate_key(State(app): State<App>, body: Payload) -> Result<Json<Rotated>> {
    let (secrets, location) = app.operator.rotate_key(body.object::<RotateRequest>()?.key.as_deref()).await?;
    Ok(Json(Rotated { secrets, location }))
}
