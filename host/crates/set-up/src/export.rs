//! Reads the set-up from the store.

use std::{collections::BTreeSet, sync::Arc};

use modhost_agents::catalog::{
    AgentStatus,
    definitions::queries as definition_queries,
    queries as agent_queries,
    queries::AgentRecord,
    skills::{Label, queries as skill_queries},
};
use modhost_common::{
    config::Limits,
    error::Result,
    release::{
        Provenance, Release, destination,
        overrides::{Overrides, SANDBOX, Sandbox},
    },
};
use modhost_engine::engine::Engine;
use modhost_package::{
    servers::{ServerSpec, could_be_credential},
    source::lacks_query,
};
use modhost_protocol::{RawJson, messages::ValueKind, text::excerpt};
use modhost_services::models::queries as model_queries;
use modhost_store::mods::{ModRecord, Source};

use crate::{AgentSetUp, Exported, ModSetUp, SetUp};

pub async fn export(engine: &Engine) -> Result<Exported> {
    let config = engine.config();
    let mut set_up = SetUp {
        require_signatures: config.require_signatures,
        disabled_skills: disabled_skills(engine).await?,
        ..SetUp::default()
    };
    let mut warnings = Vec::new();
    let budgets = model_queries::budgets(engine.store()).await?;
    let mut pins = definition_queries::pins_in_force(engine.store()).await?;
    for record in engine.store().all_installed().await? {
        let daily_tokens = budgets.get(record.id.as_str()).and_then(|tokens| u64::try_from(*tokens).ok());
        let entry = export_mod(engine, &record, &mut warnings).await?;
        let pins = pins.remove(&record.id);
        set_up.mods.insert(record.id.into(), ModSetUp { daily_tokens, pins, ..entry });
    }
    for agent in agent_queries::agents_and_groups(engine.store()).await? {
        if agent.person.is_none() {
            set_up.agents.insert(agent.id.clone(), export_agent(&agent));
        } else if !agent.grants.is_empty() || !agent.rate_limits.is_empty() {
            let id = agent.id;
            warnings.push(format!("`{id}` signs in through the identity provider, so only what their groups have is in the set-up"));
        }
    }
    if serde_json::json!(config.limits) != serde_json::json!(Limits::default()) {
        warnings.push("this host's own `limits` are not in a set-up, so copy its modhost.toml too".into());
    }
    Ok(Exported { set_up, warnings })
}

fn export_agent(agent: &AgentRecord) -> AgentSetUp {
    let AgentStatus { calls_per_minute, mod_calls_per_minute, .. } = agent.into();
    let mut set_up = AgentSetUp { calls_per_minute, mod_calls_per_minute, ..AgentSetUp::default() };
    for (id, grant) in &agent.grants {
        set_up.grants.insert(id.to_string(), grant.tools.names().cloned());
        set_up.ask.extend((!grant.asked.is_empty()).then(|| (id.to_string(), grant.asked.names().cloned())));
        set_up.pinned.extend(grant.is_pinned.then(|| id.to_string()));
    }
    set_up
}

async fn export_mod(engine: &Engine, record: &ModRecord, warnings: &mut Vec<String>) -> Result<ModSetUp> {
    let id = &record.id;
    let release = engine.current_release(record)?;
    let mut entry = ModSetUp { policy: exported_policy(engine, &release), ..origin_of(engine, record) };
    let mut doubtful = BTreeSet::new();
    if let Some(server) = entry.server.take() {
        let (server, withheld) = server.printable(&release.provenance.plain);
        entry.server = Some(server);
        doubtful.extend(withheld.into_keys());
        entry.secrets.extend(doubtful.iter().map(|key| (key.clone(), None)));
    }
    let own = export_values(engine, &release, &mut entry, warnings).await?;
    doubtful.extend(entry.secret_settings.keys().cloned());
    let listed = |keys: BTreeSet<String>| excerpt(&Vec::from_iter(keys).join(", "));
    if !doubtful.is_empty() {
        let keys = listed(doubtful);
        warnings
            .push(format!("these values of `{id}` could be secret, so the file only refers to them: {keys}"));
    }
    if !own.is_empty() {
        warnings.push(format!("what `{id}` has stored for itself is left out: {}", listed(own)));
    }
    for (kind, words) in [(ValueKind::Secret, "secrets"), (ValueKind::Setting, "settings")] {
        if !engine.context().values(&release).agents_values(kind).await?.is_empty() {
            warnings.push(format!(
                "the agents' own {words} for `{id}` are left out, so those agents would use the mod's"
            ));
        }
    }
    if entry.source.is_none() && entry.server.is_none() {
        warnings.push(format!("`{id}` was uploaded, so another host needs a `source` added for it"));
    }
    if entry.source.as_deref().is_some_and(lacks_query) {
        warnings.push(format!(
            "the `source` of `{id}` had a query, which was not kept; another host needs it put back"
        ));
    }
    if record.current.source == Source::DropIn {
        warnings.push(format!("`{id}` is a drop-in, so its `source` is inside this root"));
    }
    Ok(entry)
}

/// Includes what `modhost.toml` sets for the mod, because another host has its own file.
fn exported_policy(engine: &Engine, release: &Release) -> Overrides {
    let config = engine.config();
    let mut policy = release.overrides.clone();
    if config.sandbox == Sandbox::Required {
        policy.0.insert(SANDBOX.into(), serde_json::json!(Sandbox::Required));
    }
    policy.0.extend(config.mods.get(release.id()).cloned().unwrap_or_default().0);
    policy
}

/// Returns the keys that are left out as the mod's own state.
async fn export_values(
    engine: &Engine,
    release: &Arc<Release>,
    entry: &mut ModSetUp,
    warnings: &mut Vec<String>,
) -> Result<BTreeSet<String>> {
    let id = release.id();
    let manifest = &release.manifest;
    let values = engine.context().values(release);
    let mut left_out = own_keys(engine, release, ValueKind::Secret).await?;
    let secrets = values.keys(ValueKind::Secret).await?;
    left_out.retain(|key| secrets.contains(key));
    entry.secrets.extend(secrets.difference(&left_out).map(|key| (key.clone(), None)));
    let own = own_keys(engine, release, ValueKind::Setting).await?;
    for key in values.keys(ValueKind::Setting).await? {
        // A declared one is configuration, even if the mod's own page has set it.
        let is_declared = manifest.settings.contains_key(&key);
        if entry.server.is_some() && is_declared && entry.secrets.contains_key(&key) {
            // It is a variable that is not marked plain, and the file refers to it already.
        } else if manifest.secrets.contains_key(&key) && !is_declared {
            let key = excerpt(&key);
            warnings.push(format!("the setting `{key}` is left out, since `{id}` now declares it a secret"));
        } else if own.contains(&key) && !is_declared {
            left_out.insert(key);
        } else {
            let value = values.setting(&key).await?;
            if is_doubtful(release, &key, &value) {
                entry.secret_settings.insert(key, None);
            } else {
                entry.settings.insert(key, value);
            }
        }
    }
    Ok(left_out)
}

/// Returns the mod's entry without its values. A server's entry includes all that its manifest writes out.
pub fn origin_of(engine: &Engine, record: &ModRecord) -> ModSetUp {
    let Provenance { location, revision, .. } = &record.current.provenance;
    let release = engine.current_release(record).ok().filter(|_| location.is_none());
    let server = release.and_then(|release| ServerSpec::recall(&release.manifest));
    let revision = revision.as_ref().map(|revision| format!("#{revision}")).unwrap_or_default();
    ModSetUp {
        source: location.as_ref().map(|location| format!("{location}{revision}")),
        digest: server.is_none().then(|| record.current.digest.clone()),
        server,
        enabled: record.enabled,
        ..ModSetUp::default()
    }
}

/// The keys that the mod has stored for itself. They include a sign-in's tokens, which the host renews on the server's
/// behalf.
pub async fn own_keys(engine: &Engine, release: &Release, kind: ValueKind) -> Result<BTreeSet<String>> {
    let names = engine.store().own_keys(release.id(), kind).await?;
    let signs_in = kind == ValueKind::Secret && release.manifest.mcp_server().is_some();
    let own = names.iter().filter_map(|name| release.key_in(kind, name));
    Ok(own.chain(signs_in.then(|| destination::SIGN_IN_SECRET.into())).collect())
}

fn is_doubtful(release: &Release, key: &str, value: &RawJson) -> bool {
    if release.provenance.plain.contains(key) {
        return false;
    }
    let schema = release.manifest.settings.get(key).map(|setting| &setting.schema);
    schema.is_some_and(|schema| schema["format"] == "password" || schema["writeOnly"] == true)
        || value.parse().is_ok_and(|value| could_be_credential(key, &value))
}

pub async fn disabled_skills(engine: &Engine) -> Result<BTreeSet<String>> {
    let labels = skill_queries::skill_labels(engine.store()).await?.into_iter();
    Ok(labels.filter(|(_, label)| serde_json::json!(Label::Disabled) == *label).map(|(id, _)| id).collect())
}
