//! A mod's permissions, limits and timeouts as it runs with them, each with its source.

use modhost_common::release::{Release, overrides::SANDBOX};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::engine::Engine;

/// One field, as the mod runs with it.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PolicyValue {
    pub key: String,
    /// `null` for a limit that it does not have.
    pub value: Value,
    pub source: PolicySource,
    /// What `policy set` has stored, if `modhost.toml` hides it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hidden: Option<Value>,
}

/// A later one wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum PolicySource {
    /// With the defaults of the fields that it leaves out.
    Manifest,
    Policy,
    #[serde(rename = "modhost.toml")]
    Config,
}

pub fn overridden(engine: &Engine, release: &Release) -> Vec<PolicyValue> {
    // Most mods have no overrides, and this shortcut keeps listing them fast.
    if release.overrides.is_empty() && engine.config().overrides_for(release).is_empty() {
        return Vec::new();
    }
    policy_values(engine, release)
        .into_iter()
        .filter(|field| field.source != PolicySource::Manifest)
        .collect()
}

pub fn policy_values(engine: &Engine, release: &Release) -> Vec<PolicyValue> {
    let config = engine.config();
    let from_config = config.overrides_for(release);
    let sandbox = (SANDBOX, json!(config.sandbox_for(release)));
    let fields = config.policy_for(release).fields().into_iter().chain([sandbox]);
    let describe = |(key, value): (&str, Value)| {
        let stored = release.overrides.0.get(key);
        let source = if from_config.0.contains_key(key) {
            PolicySource::Config
        } else if stored.is_some() {
            PolicySource::Policy
        } else {
            PolicySource::Manifest
        };
        let hidden = stored.filter(|_| source == PolicySource::Config).cloned();
        PolicyValue { key: key.into(), value, source, hidden }
    };
    fields.map(describe).collect()
}
