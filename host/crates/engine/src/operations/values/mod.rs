//! Settings and secrets, from the operator's side. A secret goes in and never comes out.

mod swap;
pub mod verbs;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use modhost_common::error::{Code, Error, Result};
use modhost_protocol::{
    RawJson,
    manifest::{Source, check_key},
    messages::ValueKind,
    shell,
};
use modhost_sandbox::confine;
use modhost_store::values::Written;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

pub use self::swap::{StoredValue, restore_values, swap_values};
use super::releases::{destinations, smoke_test};
use crate::{
    agents::AgentKey,
    engine::Engine,
    values::{Author, Values},
};

/// Whose values are meant: a mod's, or one agent's own for that mod.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    pub id: &'a str,
    pub agent: Option<&'a str>,
}

impl<'a> Owner<'a> {
    pub fn of_mod(id: &'a str) -> Self {
        Self { id, agent: None }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SecretInfo {
    pub key: String,
    /// Whether it has a value.
    pub set: bool,
    pub required: bool,
    pub description: Option<String>,
    /// It has no value here, and one is kept for this other origin or program, which had the mod's id before.
    #[serde(default, rename = "keptFor", skip_serializing_if = "Option::is_none")]
    pub kept_for: Option<String>,
    /// The agents that have a value of their own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agents: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct UnsetValue {
    /// `setting` or `secret`.
    #[schema(value_type = String)]
    pub kind: ValueKind,
    pub key: String,
    /// The mod does not start without it.
    pub required: bool,
    pub description: Option<String>,
    /// The variable that the mod gets it in.
    pub variable: Option<String>,
}

pub async fn unset_values(engine: &Engine, name: &str) -> Result<Vec<UnsetValue>> {
    let release = values(engine, Owner::of_mod(name)).await?.release;
    let mut unset = Vec::new();
    let manifest = &release.manifest;
    let settings = manifest.settings.iter().map(|(key, setting)| {
        let description = setting.schema["description"].as_str().or(setting.schema["title"].as_str());
        (
            ValueKind::Setting,
            key,
            setting.required && setting.default_value().is_none(),
            description,
            &setting.env,
        )
    });
    let secrets = manifest.secrets.iter().map(|(key, secret)| {
        (ValueKind::Secret, key, secret.required, secret.description.as_deref(), &secret.env)
    });
    for (kind, key, required, description, env) in settings.chain(secrets).collect::<Vec<_>>() {
        if !engine.context().values(&release).has(kind, key).await? {
            let variable =
                env.as_deref().or_else(|| manifest.mcp_server()?.variable_of(kind, key)).map(Into::into);

            let key = key.clone();
            let description = description.map(Into::into);
            unset.push(UnsetValue { kind, key, required, description, variable });
        }
    }
    Ok(unset)
}

/// The keys of the settings without which the mod does not start.
pub async fn required_settings(engine: &Engine, name: &str) -> Result<Vec<String>> {
    let (_, release) = engine.or_last_known().current(name).await?;
    let required = release.manifest.settings.iter().filter(|(_, setting)| setting.required);
    Ok(required.map(|(key, _)| key.clone()).collect())
}

/// The declared settings and the parts of their schemas, in the order of the manifest.
pub async fn settings_order(engine: &Engine, name: &str) -> Result<Vec<String>> {
    let text = engine.or_last_known().find(name).await?.current.manifest;
    Ok(Source::parse("mod.json", text.as_bytes())
        .map(|source| source.order_below("settings"))
        .unwrap_or_default())
}

/// The values with their defaults, and the schemas of those that the manifest declares.
pub async fn settings(
    engine: &Engine,
    owner: Owner<'_>,
) -> Result<(BTreeMap<String, RawJson>, BTreeMap<String, Value>)> {
    let values = values(&engine.or_last_known(), owner).await?;
    let declared = values.release.manifest.settings.iter();
    let schemas = declared.map(|(key, setting)| (key.clone(), setting.schema.clone())).collect();
    Ok((values.settings().await?, schemas))
}

pub async fn setting(engine: &Engine, owner: Owner<'_>, key: &str) -> Result<RawJson> {
    values(&engine.or_last_known(), owner).await?.setting(key).await
}

/// Reads a value as people type it: text for a key that is declared a string, else JSON, else text.
pub async fn interpret_setting(engine: &Engine, name: &str, key: &str, typed: &str) -> Result<RawJson> {
    interpret(&values(engine, Owner::of_mod(name)).await?, key, typed).await
}

pub async fn interpret(values: &Values, key: &str, typed: &str) -> Result<RawJson> {
    let text = RawJson::from_value(typed).map_err(|why| Error::invalid_json("the value", &why))?;
    let schema = values.release.manifest.settings.get(key).map(|setting| &setting.schema);
    let is_string = schema.is_some_and(|schema| schema["type"] == "string");
    let json = RawJson::from_slice(typed.as_bytes()).ok().filter(|_| !is_string);
    // Prefer the form that fits the schema. For example, `8080` is text if the setting is a choice among strings.
    let fits = async |value: &RawJson| values.check_setting(key, value).await.is_ok();
    let text_fits = fits(&text).await;
    Ok(match (json, RawJson::from_value(&[typed])) {
        (Some(json), _) if !text_fits || fits(&json).await => json,
        (None, Ok(list)) if !text_fits && fits(&list).await => list,
        _ => text,
    })
}

pub async fn set_value(
    engine: &Engine,
    owner: Owner<'_>,
    kind: ValueKind,
    key: &str,
    value: &RawJson,
) -> Result<()> {
    let values = values(engine, owner).await?;
    require_own_instance(engine, &values)?;
    check_given(engine, &values, kind, key, value)?;
    let written = values.set(kind, key, value, None, Author::Operator).await?;
    applied(engine, &values, &written).await?;
    if engine.awaits_smoke_test(&values.release) {
        smoke_test::run_on_current(engine, owner.id)
            .await
            .map_err(|error| error.during("the value is stored, but"))?;
    }
    Ok(())
}

/// An agent's own value reaches only an instance that is its own.
pub fn require_own_instance(engine: &Engine, values: &Values) -> Result<()> {
    let id = values.release.id();
    if values.agent.is_none() || engine.config().policy_for(&values.release).is_per_agent() {
        return Ok(());
    }
    Err(Code::Conflict
        .because(format!("all agents share the instance of `{id}`, so none can have a value of its own"))
        .fix(format!("give each its own with `modhost policy set {id} instances per-agent`")))
}

/// Checks the rules that apply only to values that the operator gives.
pub fn check_given(
    engine: &Engine,
    values: &Values,
    kind: ValueKind,
    key: &str,
    value: &RawJson,
) -> Result<()> {
    let name = values.release.id();
    let manifest = &values.release.manifest;
    match kind {
        ValueKind::Setting if manifest.secrets.contains_key(key) && !manifest.settings.contains_key(key) => {
            let error = Code::InvalidArguments
                .because(format!("`{key}` is a secret, and a setting is stored as plain text"));
            return Err(error.fix(format!("run `modhost secrets set {name} {}`", shell::operand(key))));
        }
        ValueKind::Secret if value.as_str() == r#""""# => {
            return Err(Code::InvalidArguments
                .because("the secret is empty")
                .fix("to delete a secret, clear it"));
        }
        ValueKind::Setting if values.grants_paths(key) => check_paths(engine, value)?,
        _ => {}
    }
    Ok(())
}

fn check_paths(engine: &Engine, value: &RawJson) -> Result<()> {
    let paths =
        value.parse::<Vec<PathBuf>>().or_else(|_| value.parse().map(|path| vec![path])).unwrap_or_default();
    for path in paths.iter().filter(|path| !path.as_os_str().is_empty()) {
        let (fault, fix) = if !path.is_absolute() {
            ("is not an absolute path", "write it in full from `/`, without `~`")
        } else if confine::reaches_into(path, &engine.root().private_paths()) {
            ("is in the host's root", "name a place outside it")
        } else {
            continue;
        };
        return Err(Code::InvalidArguments.because(format!("{} {fault}", path.display())).fix(fix));
    }
    Ok(())
}

/// Returns whether it had a value.
pub async fn delete_value(engine: &Engine, owner: Owner<'_>, kind: ValueKind, key: &str) -> Result<bool> {
    let values = match values(engine, owner).await {
        Err(error) if error.code == Code::ModNotFound && kind == ValueKind::Secret => {
            return delete_kept_secret(engine, owner, key).await?.then_some(true).ok_or(error);
        }
        found => found?,
    };
    let written = values.delete(kind, key, Author::Operator).await?;
    // Erase the copies of a cleared secret too, so that no rollback brings it back.
    let was_copied = kind == ValueKind::Secret
        && engine.store().erase_secret(values.release.id(), &values.own_key(key)).await?;
    applied(engine, &values, &written).await.map(|()| written.existed || was_copied)
}

/// Deletes a secret that an uninstall kept. If the master key is lost, such a secret would keep the host from starting.
async fn delete_kept_secret(engine: &Engine, owner: Owner<'_>, key: &str) -> Result<bool> {
    let (Ok(id), Ok(())) = (owner.id.parse(), check_key(key)) else { return Ok(false) };
    let agent = owner.agent.map(|name| engine.context().agents.find(name)).transpose()?;
    engine.store().erase_secret(&id, &agent.map_or_else(|| key.into(), |agent| agent.own_key(key))).await
}

/// Deletes all the values that an agent has of its own, for every mod.
pub async fn delete_agents_values(engine: &Engine, agent: &AgentKey) -> Result<()> {
    engine.store().erase_values_containing(&agent.own_key("")).await
}

/// Lists the secrets that are declared or stored.
pub async fn secrets(engine: &Engine, name: &str) -> Result<Vec<SecretInfo>> {
    let last_known = engine.or_last_known();
    let values = values(&last_known, Owner::of_mod(name)).await?;
    let mut of_agents = values.agents_values(ValueKind::Secret).await?;
    let declarations = &values.release.manifest.secrets;
    let set = values.keys(ValueKind::Secret).await?;
    let kept = destinations::secrets_kept_for_others(&last_known, &values.release).await?;
    let all: BTreeSet<_> =
        declarations.keys().chain(&set).chain(kept.keys()).chain(of_agents.keys()).cloned().collect();
    let describe = |key: &String| {
        let declared = declarations.get(key).cloned().unwrap_or_default();
        SecretInfo {
            key: key.clone(),
            set: set.contains(key),
            required: declared.required,
            description: declared.description,
            kept_for: kept.get(key).cloned(),
            agents: of_agents.remove(key).unwrap_or_default(),
        }
    };
    Ok(all.iter().map(describe).collect())
}

/// Returns how many secrets there are, and where the key is read from.
pub async fn rotate_key(engine: &Engine, supplied: Option<&str>) -> Result<(usize, String)> {
    Ok((engine.store().rotate_key(supplied).await?, engine.store().unlock().await?))
}

pub async fn values(engine: &Engine, Owner { id, agent }: Owner<'_>) -> Result<Values> {
    let (_, release) = engine.current(id).await?;
    let agent = agent.map(|name| engine.context().agents.find(name)).transpose()?;
    Ok(engine.context().values_for(&release, agent.as_ref()))
}

async fn applied(engine: &Engine, values: &Values, written: &Written) -> Result<()> {
    let Some(generation) = written.generation else { return Ok(()) };
    engine
        .settle_start(&values.release, generation)
        .await
        .map_err(|error| error.during("the value is stored, but"))
}
