//! Mods that are folders in the root's `mods/`.

use std::{collections::BTreeMap, fs, path::PathBuf};

use futures_util::{StreamExt, stream};
use modhost_common::{
    error::{Code, IoContext, Result},
    util::files,
};
use modhost_package::source::FetchedPackage;
use modhost_protocol::{ModId, shell};
use modhost_store::mods::Source;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{InstallOutcome, Terms, install_staged, stage};
use crate::{
    engine::Engine,
    operations::{lifecycle, releases},
};

/// Several drop-ins are installed at once, so that one slow start does not hold up the rest.
const CONCURRENT_INSTALLS: usize = 8;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Reloaded {
    /// The folder's name.
    pub id: String,
    pub outcome: DropInOutcome,
    pub error: Option<String>,
    pub warnings: Vec<String>,
}

/// After `failed`, what was installed before serves on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum DropInOutcome {
    Installed,
    Upgraded,
    Unchanged,
    Removed,
    Failed,
}

/// Installs, upgrades and removes drop-ins to match their folders. Each succeeds or fails independently.
pub async fn reload(engine: &Engine, allows_new_permissions: bool) -> Result<Vec<Reloaded>> {
    scan(engine, allows_new_permissions, false).await
}

/// Installs the drop-ins, and clears what a killed install left. Call it before the supervisor starts.
pub async fn prepare_start(engine: &Engine) -> Result<()> {
    for Reloaded { id, error, warnings, .. } in scan(engine, false, true).await? {
        for problem in error.iter().chain(&warnings) {
            tracing::warn!("{}", modhost_protocol::text::one_line(&format!("drop-in {id}: {problem}")));
        }
    }
    if engine.store().is_fleet() {
        let unused = engine.root().database();
        if unused.exists() && engine.store().installed_ids().await?.is_empty() {
            let fix = "to move its mods here, run `modhost backup` without `database_url`, and `modhost restore` with it";
            tracing::warn!("the store in PostgreSQL has no mod, and {} is not used; {fix}", unused.display());
        }
        return Ok(());
    }
    let mut known = engine.store().release_counts().await?;
    for entry in fs::read_dir(engine.root().all_releases()).into_iter().flatten().flatten() {
        let Some(id) = entry.file_name().to_str().and_then(|name| name.parse::<ModId>().ok()) else {
            continue;
        };
        // Keep the files of a mod that the store does not know, because the host may be using the wrong store.
        let Some(count) = known.remove(id.as_str()) else { continue };
        if count == 0 || fs::read_dir(entry.path()).map_or(0, Iterator::count) > count {
            releases::prune(engine, &id).await?;
        }
    }
    Ok(())
}

async fn scan(
    engine: &Engine,
    allows_new_permissions: bool,
    is_host_starting: bool,
) -> Result<Vec<Reloaded>> {
    let _lock = engine.lock("").await?;
    let folders = drop_in_folders(engine)?;
    let each = folders.clone().into_iter().map(|(name, folder)| async move {
        let terms =
            Terms { source: Source::DropIn, allows_new_permissions, is_about_to_start: is_host_starting };
        report(name.clone(), install_drop_in(engine, &name, folder, terms).await)
    });
    let mut reloaded: Vec<_> = stream::iter(each).buffer_unordered(CONCURRENT_INSTALLS).collect().await;
    for record in engine.store().all_installed().await? {
        let is_gone = record.current.source == Source::DropIn && !folders.contains_key(record.id.as_str());
        if is_gone && !engine.store().is_fleet() {
            let removed = lifecycle::uninstall(engine, record.id.as_str(), false).await;
            reloaded.push(report(record.id.into(), removed.map(|_| (DropInOutcome::Removed, Vec::new()))));
        }
    }
    reloaded.sort_by(|a, b| a.id.cmp(&b.id));
    let problems = reloaded.iter().filter_map(|one| Some((one.id.clone(), one.error.clone()?))).collect();
    if problems != engine.store().drop_in_problems().await? {
        engine.store().replace_drop_in_problems(&problems).await?;
    }
    Ok(reloaded)
}

fn drop_in_folders(engine: &Engine) -> Result<BTreeMap<String, PathBuf>> {
    let mods = engine.root().drop_ins();
    files::create_private_dir(&mods).cannot("make", &mods)?;
    let entries =
        fs::read_dir(&mods).and_then(Iterator::collect::<std::io::Result<Vec<_>>>).cannot("read", &mods)?;
    let named =
        entries.into_iter().map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()));
    // A dangling link is a drop-in with a problem, not one that was removed.
    let is_folder = |path: &PathBuf| path.is_dir() || (path.is_symlink() && !path.exists());
    let is_ignored =
        |name: &str| name.starts_with('.') || [ModId::RESERVED, "__MACOSX", "lost+found"].contains(&name);
    Ok(named.filter(|(name, path)| is_folder(path) && !is_ignored(name)).collect())
}

async fn install_drop_in(
    engine: &Engine,
    name: &str,
    folder: PathBuf,
    mut terms: Terms,
) -> Result<(DropInOutcome, Vec<String>)> {
    if engine.store().is_fleet() {
        let path = shell::quote(&folder.to_string_lossy()).to_string();
        return Err(Code::Conflict
            .because("a fleet takes no drop-ins, since the other hosts do not have the folder")
            .fix(format!("run `modhost install {path}`, and then move the folder out of mods/")));
    }
    let installed = match name.parse() {
        Ok(id) => engine.store().installed(&id).await?,
        Err(_) => None,
    };
    if let Some(last) = installed.as_ref().and_then(|record| record.drop_in_release.as_ref()) {
        let root = engine.root().clone();
        let limits = engine.config().limits;
        let folder = folder.clone();
        if tokio::task::spawn_blocking(move || modhost_package::digest_of(&folder, &root, &limits)).await??
            == *last
        {
            return Ok((DropInOutcome::Unchanged, Vec::new()));
        }
    }
    let staged = stage(engine, FetchedPackage::at(&folder)?, None).await?;
    let id = &staged.inspected.manifest.id;
    if id.as_str() != name {
        return Err(Code::InvalidPackage
            .because(format!(
                "the id in {} is `{id}`, and a drop-in's folder must have its id as its name",
                folder.display()
            ))
            .fix(format!("rename the folder to `{id}`, or change the id")));
    }
    // A mod that is not enabled needs no consent yet, because enabling it shows its permissions.
    terms.allows_new_permissions |= installed.as_ref().is_none_or(|record| !record.enabled);
    let (outcome, mut warnings) = install_staged(engine, staged, terms).await?;
    if outcome == InstallOutcome::Upgraded
        && installed.is_some_and(|record| record.current.source != Source::DropIn)
    {
        warnings.push(format!("the drop-in replaced a release of `{name}` that `install` had put there; `modhost rollback {name}` undoes that"));
    }
    let outcome = match outcome {
        InstallOutcome::Installed => DropInOutcome::Installed,
        InstallOutcome::Upgraded => DropInOutcome::Upgraded,
        InstallOutcome::Unchanged => DropInOutcome::Unchanged,
    };
    Ok((outcome, warnings))
}

fn report(id: String, result: Result<(DropInOutcome, Vec<String>)>) -> Reloaded {
    match result {
        Ok((outcome, warnings)) => Reloaded { id, outcome, error: None, warnings },
        Err(error) => Reloaded {
            id,
            outcome: DropInOutcome::Failed,
            error: Some(error.to_string()),
            warnings: Vec::new(),
        },
    }
}
