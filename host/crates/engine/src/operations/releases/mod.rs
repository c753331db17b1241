//! What installs, upgrades and rollbacks share: the checks of a release, and clearing away old ones.

pub mod destinations;
pub mod housekeeping;
pub mod probe;
pub mod smoke_test;

use std::{fs, sync::Arc};

use modhost_common::{
    error::{Code, Error, IoContext, Result},
    release::Release,
    util::files,
};
use modhost_protocol::{ModId, manifest::Permissions};
use modhost_sandbox::confine;
use modhost_store::mods::{Generation, ModRecord};

pub use self::{destinations::after_failed_trial, smoke_test::StartFailure};
use super::{policy, status::permissions};
use crate::{data, engine::Engine, supervisor::plan};

/// Waits until the release is current, or is known not to be, and then clears away what is no longer needed.
pub async fn conclude(engine: &Engine, release: &Release, generation: Generation) -> Result<()> {
    let id = release.id();
    let digest = release.digest.as_str();
    let settled = engine.settle_start(release, generation).await;
    if let Err(error) = prune(engine, id).await {
        tracing::warn!("{id}: its old releases were not removed: {error}");
    }
    settled?;
    let record = engine.store().installed(id).await?;
    let failure = record.as_ref().and_then(|record| record.probation_failure.as_ref());
    if let Some(failure) = failure.filter(|failure| failure.is_taken_back && failure.release == digest) {
        return Err(Code::StartFailed.because(format!("`{id}` {}", failure.message)));
    }
    if record
        .is_some_and(|record| record.current.digest == digest || record.candidate.as_deref() == Some(digest))
    {
        return Ok(());
    }
    let or_lost = if engine.store().is_fleet() { ", or the host that tried it was lost," } else { "" };
    Err(Code::Conflict
        .because(format!("`{id}` was disabled{or_lost} before the release had activated"))
        .fix("run the command again"))
}

/// False if the release does not load or lacks a required value. Such a mod has nothing running that a trial would
/// protect.
pub async fn can_run(engine: &Engine, record: Option<&ModRecord>) -> bool {
    match record.map(|record| engine.current_release(record)) {
        Some(Ok(release)) => !plan::check_required(&engine.context().values(&release))
            .await
            .is_err_and(|e| e.code == Code::NeedsConfig),
        _ => false,
    }
}

/// Removes the releases, environments and data copies that are no longer needed. The caller must hold the mod's lock.
pub async fn prune(engine: &Engine, id: &ModId) -> Result<()> {
    let store = engine.store();
    store.prune_releases(id).await?;
    let releases = store.releases(id).await?;
    let in_use =
        engine.running().and_then(|supervisor| supervisor.observe(id)).unwrap_or_default().releases_in_use;
    let kept: Vec<_> = releases.iter().map(|release| release.digest.clone()).chain(in_use).collect();
    // Releases go last, because a starting host looks only among them for signs of an unfinished cleanup.
    let folders = [engine.root().environments(id), engine.root().releases(id)];
    let sweep = move || {
        for folder in folders {
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                if !kept.iter().any(|digest| entry.file_name() == digest.as_str()) {
                    files::remove_tree(&entry.path()).cannot("remove", &entry.path())?;
                }
            }
            // This succeeds only if the folder is empty.
            _ = fs::remove_dir(&folder);
        }
        Ok::<_, Error>(())
    };
    tokio::task::spawn_blocking(sweep).await??;
    // Remove the log of a first install that failed.
    if store.generation(id).await? == Some(0) {
        engine.logs().of(id).erase().cannot("remove", &engine.root().logs(id))?;
    }
    let loaded = releases.iter().filter_map(|release| engine.context().release(id, release).ok());
    let mut needed: Vec<_> = loaded.map(|release| data_version_of(engine, &release)).collect();
    needed.extend(store.data_version(id).await?);
    data::prune(engine.context(), id, &needed).await
}

pub fn data_version_of(engine: &Engine, release: &Release) -> u32 {
    engine.config().policy_for(release).data_version
}

pub async fn check_release(engine: &Engine, release: &Release) -> Result<()> {
    engine.context().adapter_for(release)?;
    let permissions = &release.manifest.policy.permissions;
    let private = engine.root().private_paths();
    for (field, paths) in [("read", &permissions.read), ("write", &permissions.write)] {
        if let Some(path) = paths.iter().find(|path| confine::reaches_into(path, &private)) {
            return Err(Code::InvalidPackage
                .because(format!("mod.json: permissions.{field}: {} is in the host's root", path.display()))
                .fix("remove it; a mod always has its own data folder"));
        }
    }
    policy::check_data_version(engine, &engine.config(), release).await
}

pub async fn check_permissions(engine: &Engine, old: &ModRecord, new: &Arc<Release>) -> Result<()> {
    refuse_gain(engine, old, "this release", new, &engine.context().permissions(new).await?).await
}

/// Fails with `new_permissions` if `new`, with the permissions `wanted`, could do more than the mod can. `release`
/// names it.
pub async fn refuse_gain(
    engine: &Engine,
    old: &ModRecord,
    release: &str,
    new: &Release,
    wanted: &Permissions,
) -> Result<()> {
    match gained(engine, Some(old), new, wanted).await?.as_slice() {
        [] => Ok(()),
        gained => Err(Code::NewPermissions
            .because(format!(
                "{release} of `{}` asks for more than the installed one: to {}",
                old.id,
                gained.join("; to ")
            ))
            .fix("if you agree, add --allow-new-permissions")),
    }
}

/// What `new` could do, with the permissions `wanted`, and the installed mod cannot. Each completes "it may".
pub async fn gained(
    engine: &Engine,
    old: Option<&ModRecord>,
    new: &Release,
    wanted: &Permissions,
) -> Result<Vec<String>> {
    let config = engine.config();
    let (had, extended) = match old.map(|old| engine.current_release(old)) {
        Some(Ok(release)) => {
            (engine.context().permissions(&release).await?, config.policy_for(&release).extends)
        }
        _ => Default::default(),
    };
    let points = config.policy_for(new).extends.into_keys().filter(|name| !extended.contains_key(name));
    Ok(permissions::gained(&had, wanted)
        .into_iter()
        .chain(points.map(|name| permissions::extending(&name)))
        .collect())
}

/// The release that a rollback returns to.
pub async fn earlier_release(engine: &Engine, ModRecord { id, current, .. }: &ModRecord) -> Result<Release> {
    let releases = engine.store().releases(id).await?;
    let earlier = releases.iter().find(|release| release.activated && release.digest != current.digest);
    let earlier = earlier.ok_or_else(|| {
        Code::Conflict
            .because(format!("no earlier release of `{id}` that has run is kept"))
            .fix("install the one that you want")
    })?;
    engine.context().release(id, earlier)
}
