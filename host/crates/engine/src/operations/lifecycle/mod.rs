//! Enabling, disabling, restarting, rolling back and uninstalling.

pub mod verbs;

use std::{path::PathBuf, sync::Arc};

use modhost_common::{
    error::{Code, Result},
    release::Release,
};
use modhost_protocol::{
    ModId,
    manifest::{PathAccess, Permissions},
};
use modhost_store::mods::{Generation, ModRecord, Replacement};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{
    policy, releases,
    releases::{after_failed_trial, destinations, probe},
    status,
    status::Status,
};
use crate::{
    data,
    engine::Engine,
    needs,
    supervisor::{State, plan},
};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Uninstalled {
    pub id: String,
    /// Its settings, secrets, data and logs are gone too.
    pub purged: bool,
    pub warnings: Vec<String>,
}

pub async fn enable(engine: &Engine, name: &str) -> Result<Status> {
    let _lock = engine.lock(name).await?;
    let record = engine.find(name).await?;
    let store = engine.store();
    let id = &record.id;
    let observed = engine.running().and_then(|supervisor| supervisor.observe(id));
    let is_down_elsewhere = store.is_fleet()
        && status::of(engine, name)
            .await?
            .hosts
            .iter()
            .any(|there| ["backoff", "failed", "exited"].contains(&&*there.state));
    // Enabling a mod that is already enabled but down restarts it.
    let is_down =
        record.enabled && (is_down_elsewhere || observed.is_some_and(|observed| observed.is_held_back));
    let release = engine.current_release(&record)?;
    if !record.enabled {
        probe::check_fit(engine, id, &record.current, Some(&record)).await?;
    }
    let needs_lock = engine.lock(needs::LOCK).await?;
    if !record.enabled {
        needs::check_own(engine.context(), &release, true).await?;
    }
    let generation = if is_down { store.restart(id).await? } else { store.enable(id).await? };
    drop(needs_lock);
    if let Err(error) = engine.settle_start(&release, generation).await {
        // It could never serve, and would fail every run of its points.
        let is_misfit = !record.enabled && error.message.lines().any(probe::is_misfit);
        if is_misfit && disable(engine, name).await.is_ok() {
            return Err(error.fix(format!("it is disabled again; {}", probe::FIX)));
        }
        return Err(error);
    }
    started(engine, &record).await
}

pub async fn disable(engine: &Engine, name: &str) -> Result<Status> {
    let ModRecord { id, .. } = engine.find(name).await?;
    engine.settle(&id, record_disabled(engine, &id).await?).await?;
    status::of(engine, name).await
}

/// A mod that fills the disk would also fill the room that is made for this write, so it is stopped first.
async fn record_disabled(engine: &Engine, id: &ModId) -> Result<Generation> {
    let store = engine.store();
    let _lock = engine.lock(needs::LOCK).await?;
    needs::check_dependents(engine.context(), id, None).await?;
    match (store.disable(id).await, engine.running()) {
        (Err(_), Some(supervisor)) if !store.is_fleet() => {
            let _halt = supervisor.halt(id).await;
            engine.root().make_room_for_operator();
            store.disable(id).await
        }
        (outcome, _) => outcome,
    }
}

pub async fn restart(engine: &Engine, name: &str) -> Result<Status> {
    let _lock = engine.lock(name).await?;
    let record = engine.find(name).await?;
    let id = &record.id;
    if !record.enabled {
        return Err(Code::Conflict
            .because(format!("`{id}` is disabled"))
            .fix(format!("run `modhost enable {id}`")));
    }
    engine.settle(id, engine.store().restart(id).await?).await?;
    started(engine, &record).await
}

/// Returns to the last release before the current one that had activated.
pub async fn roll_back(
    engine: &Engine,
    name: &str,
    restores_data: bool,
    allows_new_permissions: bool,
) -> Result<Status> {
    let _lock = engine.lock(name).await?;
    let record = engine.find(name).await?;
    let context = engine.context();
    let id = &record.id;
    destinations::claim_data_folder(engine, &record)?;
    let earlier = Arc::new(releases::earlier_release(engine, &record).await?);
    let to = releases::data_version_of(engine, &earlier);
    let from = record.data_version.filter(|&from| from > to && earlier.manifest.program.is_some());
    if let Some(from) = from {
        let situation =
            format!("{} needs dataVersion {to}, and the data of `{id}` is at {from}", earlier.label());
        if !data::can_return_to(context, id, to) {
            return Err(Code::Conflict
                .because(format!("{situation}, with no copy from before"))
                .fix("install a newer release"));
        }
        if !restores_data {
            let hint = "add --restore-data to put back its data, settings and secrets as they were before the upgrade";
            return Err(Code::Conflict.because(situation).fix(hint));
        }
    }
    if !allows_new_permissions {
        let mut regained = context.permissions(&earlier).await?;
        if from.is_some() {
            add_restored_paths(engine, &mut regained, &earlier, to).await?;
        }
        releases::refuse_gain(
            engine,
            &record,
            &format!("the release {}", earlier.label()),
            &earlier,
            &regained,
        )
        .await?;
    }
    let has_host = engine.has_host().await?;
    let is_running = has_host && record.enabled && releases::can_run(engine, Some(&record)).await;
    if !is_running {
        // Nothing runs once this has settled.
        _ = engine.settle(id, record.generation).await;
    }
    let replacement = if is_running { Replacement::OnTrial } else { Replacement::AtOnce };
    let needs_lock = engine.lock(needs::LOCK).await?;
    needs::check_replacement(context, &earlier, record.enabled, false).await?;
    // Restore the data now. Doing it at the next start would also undo any values that are set in between.
    if from.is_some() && !is_running && (!has_host || !record.enabled) {
        data::roll_back(context, &record, &earlier.digest, to).await?;
    } else {
        let generation = context.store.roll_back(id, &earlier.digest, replacement).await?;
        drop(needs_lock);
        let concluded = releases::conclude(engine, &earlier, generation).await;
        concluded.map_err(|error| match engine.current_release(&record) {
            Ok(running) if is_running => after_failed_trial(&running, &earlier, error),
            _ => error,
        })?;
    }
    status::of(engine, name).await
}

/// The settings that come back with the data of this version may grant paths that today's do not.
async fn add_restored_paths(
    engine: &Engine,
    permissions: &mut Permissions,
    release: &Release,
    version: u32,
) -> Result<()> {
    for (key, setting) in &release.manifest.settings {
        let granted = match setting.grants {
            Some(PathAccess::Read) => &mut permissions.read,
            Some(PathAccess::Write) => &mut permissions.write,
            None => continue,
        };
        let copied = engine.store().copied_setting(release.id(), version, key).await?;
        let value = copied.and_then(|json| serde_json::from_str(&json).ok());
        let items = match value.or_else(|| setting.default_value().cloned()) {
            Some(Value::Array(items)) => items,
            value => Vec::from_iter(value),
        };
        for path in items.iter().filter_map(Value::as_str).map(PathBuf::from) {
            if path.is_absolute() && !granted.contains(&path) {
                granted.push(path);
            }
        }
    }
    Ok(())
}

/// With `purge`, it also clears what an earlier uninstall kept.
pub async fn uninstall(engine: &Engine, name: &str, purge: bool) -> Result<Uninstalled> {
    let store = engine.store();
    let root = engine.root();
    let id = match (engine.find(name).await, name.parse::<ModId>()) {
        (Ok(record), _) => destinations::claim_data_folder(engine, &record).map(|()| record.id)?,
        (_, Ok(id)) if purge && store.generation(&id).await?.is_some() => id,
        (Err(error), _) => return Err(error),
    };
    // Disable it before taking the lock, to cancel a trial. Disable it again under the lock, in case a waiting verb has
    // enabled it.
    record_disabled(engine, &id).await?;
    let _lock = engine.lock(name).await?;
    engine.settle(&id, record_disabled(engine, &id).await?).await?;
    if let Some(supervisor) = engine.running() {
        supervisor.crashes_written(&id).await;
    }
    root.make_room_for_operator();
    data::undo(engine.context(), &id).await?;
    policy::keep_only_restrictions(engine, &id).await?;
    engine.settle(&id, store.edit_cached(store.uninstall(&id, purge)).await?).await?;
    releases::prune(engine, &id).await?;
    if purge {
        data::folder::erase(engine.context(), &id).await?;
    }
    let drop_in = Some(root.drop_ins().join(name)).filter(|folder| folder.is_dir() && !store.is_fleet());
    let warning = drop_in
        .map(|folder| format!("{} is still there, so the next reload finds the mod again", folder.display()));
    Ok(Uninstalled { id: name.into(), purged: purge, warnings: warning.into_iter().collect() })
}

/// Returns the status, or an error if the mod could not start, for example because it lacks a required value.
async fn started(engine: &Engine, record: &ModRecord) -> Result<Status> {
    let release = engine.current_release(record)?;
    plan::check_required(&engine.context().values(&release)).await.map_err(|error| {
        match error.hint.clone() {
            Some(hint) if error.code == Code::NeedsConfig => {
                error.fix(format!("{hint}; it is enabled, and starts then"))
            }
            _ => error,
        }
    })?;
    let status = status::of(engine, record.id.as_str()).await?;
    match (status.enabled, status.state) {
        (false, _) => {
            Err(Code::Conflict.because(format!("`{}` was disabled before it had started", status.id)))
        }
        (_, State::Invalid) => Err(Code::StartFailed.because(status.error.unwrap_or_default())),
        (_, State::NeedsConfig) => Err(Code::NeedsConfig.because(status.error.unwrap_or_default())),
        _ => Ok(status),
    }
}
