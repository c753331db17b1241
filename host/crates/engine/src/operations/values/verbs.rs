//! The verbs for settings, secrets and the master key.

use std::collections::BTreeMap;

use modhost_common::error::Error;
use modhost_protocol::{RawJson, messages::ValueKind};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::{Owner, SecretInfo};
use crate::engine::verb::{AuditNote, Input, JsonOrText, NoBody, Verb, Verbs};

pub const LIST_SETTINGS: Verb<1, SettingList, NoBody, Whose> =
    Verb::get("list_settings", "mods/{id}/settings")
        .for_viewers()
        .summary("List a mod's settings.")
        .answers("The settings, by key");

pub const GET_SETTING: Verb<2, RawJson, NoBody, Whose> = Verb::get("get_setting", "mods/{id}/settings/{key}")
    .for_viewers()
    .summary("Get a setting.")
    .answers_as::<Value>("The stored value, else the default, else null");

pub const SET_SETTING: Verb<2, RawJson, JsonOrText, Whose> = Verb::put("set_setting", "mods/{id}/settings/{key}")
    .summary("Set a setting.")
    .description("A `text/plain` body is read as on the command line: text for a key declared a string, else JSON, else text.")
    .answers_as::<Value>("The value as it is stored")
    .audit("settings.set");

pub const UNSET_SETTING: Verb<2, Deleted, NoBody, Whose> =
    Verb::delete("unset_setting", "mods/{id}/settings/{key}")
        .summary("Return a setting to its default.")
        .answers("The setting no longer has a stored value")
        .audit("settings.unset");

pub const LIST_SECRETS: Verb<1, SecretList> = Verb::get("list_secrets", "mods/{id}/secrets")
    .for_viewers()
    .summary("List a mod's secrets, without their values.")
    .answers("The secrets that are declared or set");

pub const SET_SECRET: Verb<2, SecretSet, JsonOrText, Whose> =
    Verb::put("set_secret", "mods/{id}/secrets/{key}")
        .summary("Set a secret.")
        .answers("The secret is stored")
        .audit("secrets.set");

pub const CLEAR_SECRET: Verb<2, Deleted, NoBody, Whose> =
    Verb::delete("clear_secret", "mods/{id}/secrets/{key}")
        .summary("Clear a secret.")
        .answers("The secret no longer has a value")
        .audit("secrets.clear");

pub const ROTATE_KEY: Verb<0, Rotated, RotateRequest> = Verb::post("rotate_key", "secrets/rotate-key")
    .summary("Encrypt every secret under a new master key.")
    .answers("The old key no longer decrypts anything")
    .audit("secrets.rotate-key");

pub(crate) fn verbs() -> Verbs {
    Verbs::new()
        .add(LIST_SETTINGS, async |engine, Input { path: [id], query, audit, .. }| {
            let (settings, schemas) = super::settings(&engine, query.owner(&id, &audit)).await?;
            let required = super::required_settings(&engine, &id).await?;
            Ok(SettingList { settings, schemas, required, order: super::settings_order(&engine, &id).await? })
        })
        .add(GET_SETTING, async |engine, Input { path: [id, key], query, audit, .. }| {
            super::setting(&engine, query.owner(&id, &audit), &key).await
        })
        .add(SET_SETTING, async |engine, Input { path: [id, key], body, query, audit, .. }| {
            let value = match body {
                JsonOrText::Text(typed) => super::interpret_setting(&engine, &id, &key, &typed).await?,
                JsonOrText::Json(json) => json,
            };
            super::set_value(&engine, query.owner(&id, &audit), ValueKind::Setting, &key, &value).await?;
            Ok(value)
        })
        .add(UNSET_SETTING, async |engine, Input { path: [id, key], query, audit, .. }| {
            Ok(Deleted {
                existed: super::delete_value(&engine, query.owner(&id, &audit), ValueKind::Setting, &key)
                    .await?,
            })
        })
        .add(LIST_SECRETS, async |engine, Input { path: [id], .. }| {
            Ok(SecretList { secrets: super::secrets(&engine, &id).await? })
        })
        .add(SET_SECRET, async |engine, Input { path: [id, key], body, query, audit, .. }| {
            let value = match body {
                JsonOrText::Text(text) => {
                    RawJson::from_value(&text).map_err(|why| Error::invalid_json("the secret", &why))?
                }
                JsonOrText::Json(json) => json,
            };
            super::set_value(&engine, query.owner(&id, &audit), ValueKind::Secret, &key, &value).await?;
            Ok(SecretSet { key })
        })
        .add(CLEAR_SECRET, async |engine, Input { path: [id, key], query, audit, .. }| {
            Ok(Deleted {
                existed: super::delete_value(&engine, query.owner(&id, &audit), ValueKind::Secret, &key)
                    .await?,
            })
        })
        .add(ROTATE_KEY, async |engine, Input { body, .. }| {
            let (secrets, location) = super::rotate_key(&engine, body.key.as_deref()).await?;
            Ok(Rotated { secrets, location })
        })
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Whose {
    /// This agent's own, for a mod of which each agent has an instance. The mod's is the fallback.
    pub agent: Option<String>,
}

impl Whose {
    /// Also names the agent in the audit entry.
    pub fn owner<'a>(&'a self, id: &'a str, audit: &AuditNote) -> Owner<'a> {
        self.agent.iter().for_each(|agent| audit.set_agent(agent));
        Owner { id, agent: self.agent.as_deref() }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SettingList {
    /// Stored values, and the defaults of the rest.
    #[schema(value_type = Object)]
    pub settings: BTreeMap<String, RawJson>,
    /// The JSON Schema of each declared key.
    #[schema(value_type = Object)]
    pub schemas: BTreeMap<String, Value>,
    /// The keys without which the mod does not start.
    pub required: Vec<String>,
    /// The declared keys in the manifest's order, each followed by the paths of its parts, such as `limits/properties/daily`.
    #[serde(default)]
    pub order: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Deleted {
    /// Whether it had a value.
    pub existed: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SecretList {
    pub secrets: Vec<SecretInfo>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SecretSet {
    pub key: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RotateRequest {
    /// 32 bytes in base64. Needed when the key comes from `MODHOST_MASTER_KEY`; otherwise one is made.
    pub key: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Rotated {
    /// How many secrets were encrypted anew.
    pub secrets: usize,
    /// Where the host reads its key from.
    pub location: String,
}
