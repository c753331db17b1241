//! `modhost policy`: the operator's overrides of a manifest, which the store keeps.

pub mod verbs;

use modhost_common::{
    config::Config,
    error::{Code, Result},
    release::{
        Release, overrides,
        overrides::{Overrides, Sandbox},
    },
};
use modhost_protocol::ModId;
use modhost_sandbox::confine;
use modhost_store::mods::ModRecord;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{
    status,
    status::{PolicySource, PolicyValue, permissions::missing_path},
};
use crate::{engine::Engine, needs, supervisor::State};

const DATA_VERSION: &str = "dataVersion";

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PolicyReport {
    pub policy: Vec<PolicyValue>,
    /// Of the change that was just made.
    pub warnings: Vec<String>,
}

pub async fn report(engine: &Engine, name: &str) -> Result<PolicyReport> {
    let (_, release) = engine.or_last_known().current(name).await?;
    Ok(PolicyReport { policy: status::policy_values(engine, &release), warnings: Vec::new() })
}

pub async fn set_policy(engine: &Engine, name: &str, key: &str, value: Value) -> Result<PolicyReport> {
    engine.find(name).await?;
    overrides::keys_below(key)?;
    let given = Overrides::of(key, value);
    if given.is_empty() {
        let error = Code::InvalidArguments.because("the object is empty, so it sets nothing");
        return Err(error.fix(format!("`modhost policy unset` returns to the manifest's `{key}`")));
    }
    given.0.iter().try_for_each(|(key, value)| check_override(engine, key, value))?;
    let keys: Vec<_> = given.0.keys().cloned().collect();
    let (release, failure) = change_policy(engine, name, |stored| stored.0.extend(given.0)).await?;
    let warnings = keys.iter().flat_map(|key| override_warnings(engine, &release, key));
    let warnings = failure.into_iter().chain(warnings).collect();
    Ok(PolicyReport { policy: status::policy_values(engine, &release), warnings })
}

pub async fn unset_policy(engine: &Engine, name: &str, key: &str) -> Result<PolicyReport> {
    engine.find(name).await?;
    let keys = overrides::keys_below(key)?;
    let unset = |stored: &mut Overrides| stored.0.retain(|key, _| !keys.contains(&key.as_str()));
    let (release, failure) = change_policy(engine, name, unset).await?;
    let warnings = keys.iter().filter_map(|key| hidden_warning(engine, &release, key));
    let warnings = failure.into_iter().chain(warnings).collect();
    Ok(PolicyReport { policy: status::policy_values(engine, &release), warnings })
}

/// Returns the current release with the overrides as they then are, and a warning if the mod is down with them.
async fn change_policy(
    engine: &Engine,
    name: &str,
    edit: impl FnOnce(&mut Overrides),
) -> Result<(Release, Option<String>)> {
    let _lock = engine.lock(name).await?;
    let ModRecord { id, current, enabled, .. } = engine.find(name).await?;
    let before = engine.context().release(&id, &current)?;
    let mut after = before.with_overrides(current.overrides);
    edit(&mut after.overrides);
    if after.overrides == before.overrides {
        return Ok((after, None));
    }
    check_data_version(engine, &engine.config(), &after).await?;
    let was_serving = matches!(status::of(engine, name).await?.state, State::Running | State::Idle);
    let [needed, needs] = [&before, &after].map(|release| engine.config().policy_for(release).depends_on);
    let needs_lock = engine.lock(needs::LOCK).await?;
    if enabled && needed != needs {
        needs::check_own(engine.context(), &after, true).await?;
    }
    let generation = engine.store().set_policy(&id, &after.overrides).await?;
    drop(needs_lock);
    let error = match engine.settle(&id, generation).await {
        Ok(()) => return Ok((after, None)),
        Err(error) if error.code == Code::StartFailed => error,
        Err(error) => return Err(error),
    };
    // Keep the change in two cases: a mod must not retain a permission by failing to start without it, and one that was
    // already down may need several changes.
    if !was_serving || takes_away(engine, &before, &after) {
        return Ok((after, Some(format!("the policy is in force, and {}", error.message))));
    }
    if let Ok(generation) = engine.store().set_policy(&id, &before.overrides).await {
        _ = engine.settle(&id, generation).await;
    }
    Err(error.during("the policy is as it was, since with the change").fix("choose another value"))
}

/// Drops the overrides that loosen the mod's policy. An uninstall does this because another program may be the next to
/// have the id. The caller must hold the mod's lock.
pub async fn keep_only_restrictions(engine: &Engine, id: &ModId) -> Result<()> {
    let Some(ModRecord { current, .. }) = engine.store().installed(id).await? else { return Ok(()) };
    let declared =
        engine.context().release(id, &current).map(|release| release.manifest.policy).unwrap_or_default();
    let mut kept = current.overrides.clone();
    kept.0.retain(|key, value| {
        let alone = Overrides::of(key, value.clone());
        let mut policy = declared.clone();
        alone.apply_to(&mut policy);
        let is_about_this_program = overrides::BY_NAME.contains(&key.as_str())
            || (key == overrides::INSTANCES && !policy.is_per_agent());
        !is_about_this_program
            && !policy.permissions.exceed(&declared.permissions)
            && alone.sandbox() != Some(Sandbox::Off)
    });
    if kept != current.overrides {
        engine.store().set_policy(id, &kept).await?;
    }
    Ok(())
}

/// Whether the mod may do less under `after`.
pub fn takes_away(engine: &Engine, before: &Release, after: &Release) -> bool {
    let config = engine.config();
    config.policy_for(before).permissions.exceed(&config.policy_for(after).permissions)
        || config.sandbox_for(before).is_weaker_than(config.sandbox_for(after))
}

pub fn check_override(engine: &Engine, key: &str, value: &Value) -> Result<()> {
    overrides::check(key, value)?;
    let is_paths = ["permissions.read", "permissions.write"].contains(&key);
    let private = engine.root().private_paths();
    let mut paths = value.as_array().into_iter().flatten().filter_map(Value::as_str).filter(|_| is_paths);
    match paths.find(|path| confine::reaches_into(path.as_ref(), &private)) {
        Some(path) => Err(Code::InvalidArguments
            .because(format!("{key}: {path:?} is in the host's root"))
            .fix("name a place outside it; a mod always has its own data folder")),
        None => Ok(()),
    }
}

/// An override must neither undo a migration of the mod's data nor keep one from running.
pub async fn check_data_version(engine: &Engine, config: &Config, release: &Release) -> Result<()> {
    let id = release.id();
    let declared = release.manifest.policy.data_version;
    let wanted = config.policy_for(release).data_version;
    if wanted < declared && release.overrides.0.contains_key(DATA_VERSION) {
        return Err(Code::Conflict
            .because(format!("the manifest of `{id}` has dataVersion {declared}, and its policy {wanted}"))
            .fix(format!("run `{}`", overrides::command(id, DATA_VERSION, &declared.into()))));
    }
    match engine.store().data_version(id).await? {
        Some(stored) if stored > wanted && release.manifest.program.is_some() => Err(Code::Conflict
            .because(format!("the data of `{id}` is at dataVersion {stored}, and this release has {wanted}"))
            .fix(format!("go back with `modhost rollback {id} --restore-data`, or start afresh with `modhost uninstall {id} --purge`"))),
        _ => Ok(()),
    }
}

/// Why the override of this key does not do what the operator may expect.
pub fn override_warnings(engine: &Engine, release: &Release, key: &str) -> Vec<String> {
    let policy = engine.config().policy_for(release);
    let mut warnings = Vec::from_iter(hidden_warning(engine, release, key));
    let missing = |paths: &[std::path::PathBuf]| {
        let missing = paths.iter().filter(|path| !path.exists());
        missing.map(|path| missing_path(path)).collect::<Vec<_>>()
    };
    match key {
        "permissions.read" => warnings.extend(missing(&policy.permissions.read)),
        "permissions.write" => warnings.extend(missing(&policy.permissions.write)),
        "permissions.services" => warnings.extend(status::unknown_services(engine, &policy.permissions)),
        _ if overrides::BY_NAME.contains(&key) => {
            let unknown = release.overrides.unknown_names(key, &release.manifest.policy);
            warnings.extend(
                unknown.map(|name| {
                    format!("the manifest's `{key}` has no {name:?}, so that entry does nothing")
                }),
            );
        }
        "replicas" if policy.replicas > policy.instance_count() => {
            let field = if policy.singleton { "singleton" } else { "exclusive" };
            warnings.push(format!("`{}` runs one instance while `{field}` is true", release.id()));
        }
        _ => {}
    }
    warnings
}

fn hidden_warning(engine: &Engine, release: &Release, key: &str) -> Option<String> {
    let values = status::policy_values(engine, release);
    let field = values.iter().find(|field| field.key == key && field.source == PolicySource::Config)?;
    (release.overrides.0.get(key) != Some(&field.value))
        .then(|| format!("modhost.toml sets `{key}` to {}, which wins", field.value))
}
