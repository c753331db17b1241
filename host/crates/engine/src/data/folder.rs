//! A mod's data folder on this host.
//!
//! The store has the version of the mod's values, which all hosts share. Each folder has a label with its own version, and
//! is brought to its release's version when an instance starts, however long the host was offline.
//! A single host is never offline while its store changes, so there the label counts only during a migration. An agent's
//! own folder is treated like that of a host that was offline, since its instance starts only when it is called.

use std::{
    fs,
    path::{Path, PathBuf},
};

use modhost_common::{
    error::{IoContext, Result},
    root::Root,
    util::files,
};
use modhost_protocol::ModId;
use modhost_store::mods::Resets;
use serde::{Deserialize, Serialize};
use tokio::{sync::OwnedMutexGuard, task::spawn_blocking};

use super::{snapshots, snapshots::Place};
use crate::context::HostContext;

const LABEL_FILE: &str = "live.json";

/// What the store says of a mod's data.
#[derive(Clone, Copy)]
pub struct Stored {
    pub data_version: Option<u32>,
    pub resets: Resets,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Label {
    data_version: u32,
    purges: i64,
    rewinds: i64,
    /// A migration is unfinished, so the snapshot of `data_version` is the valid data, and the folder is not.
    is_migrating: bool,
}

/// A migration in progress. No other instance of the mod starts while this value lives. Unless it is
/// finished, the next start undoes it.
pub struct Migration {
    pub from: u32,
    to: Label,
    label_file: PathBuf,
    _lock: OwnedMutexGuard<()>,
}

/// Readies the folder for an instance of the data version `to`.
pub async fn prepare(
    context: &HostContext,
    place: Place<'_>,
    stored: Stored,
    to: u32,
) -> Result<Option<Migration>> {
    let is_always_current = !context.store.is_fleet() && place.agent.is_none();
    if is_always_current && stored.data_version.is_none_or(|version| version == to) {
        return Ok(None);
    }
    let lock = context.folder_locks.take(place.id.as_str()).await;
    let Resets { purges, rewinds, rewound_to } = stored.resets;
    let found = apply_purge(context, place, stored.resets.purges).await?;
    // Data that no release has activated on has no version yet.
    let shared = stored.data_version.unwrap_or(to);
    let own = found.filter(|_| stored.data_version.is_some()).map_or(shared, |found| found.data_version);
    let missed = found.filter(|found| found.rewinds < rewinds);
    let highest = missed.map_or(to, |_| rewound_to.min(to)).min(shared);
    let ready = Label { data_version: to, purges, rewinds, is_migrating: false };
    let label_file = label_file(&context.root, place);
    if found.is_some_and(|found| found.is_migrating) {
        snapshots::load(context, place, own).await?;
    }
    if own == to && own <= highest {
        return if found == Some(ready) { Ok(None) } else { write(&label_file, ready).await.map(|()| None) };
    }
    if found.is_none_or(|found| !found.is_migrating) {
        snapshots::save(context, place, own).await?;
    }
    let rewinds = missed.map_or(rewinds, |missed| missed.rewinds);
    write(&label_file, Label { data_version: own, purges, rewinds, is_migrating: true }).await?;
    let from = if own > highest { rewind(context, place, highest).await? } else { own };
    Ok(Some(Migration { from, to: ready, label_file, _lock: lock }))
}

/// The snapshots that this host's folder may yet be restored from, besides those of the `needed` data versions.
pub fn copies_needed(context: &HostContext, id: &ModId, needed: &[u32]) -> Vec<u32> {
    let Some((own_version, is_migrating)) = version(&context.root, id) else { return Vec::new() };
    if !context.store.is_fleet() {
        return Vec::from_iter(is_migrating.then_some(own_version));
    }
    let newest = needed.iter().filter_map(|&version| newest_copy(context, Place::of_mod(id), version));
    newest.chain([own_version]).collect()
}

/// Takes the folder back to `version`, and returns the version that it then has. That is a lower one if this
/// host was offline for as long as `version` was in use.
async fn rewind(context: &HostContext, place: Place<'_>, version: u32) -> Result<u32> {
    if let Some(copy) = newest_copy(context, place, version) {
        return snapshots::load(context, place, copy).await.map(|()| copy);
    }
    // This host joined later, so it had nothing then.
    super::marks::forget_identity(&context.root, place.id)?;
    remove(place.live(&context.root)?).await.map(|()| version)
}

fn newest_copy(context: &HostContext, place: Place<'_>, at_most: u32) -> Option<u32> {
    snapshots::versions(context, place).into_iter().filter(|&version| version <= at_most).max()
}

async fn remove(folder: PathBuf) -> Result<()> {
    spawn_blocking(move || files::remove_tree(&folder).cannot("remove", &folder)).await?
}

/// Erases the mod's files. It takes the folder's lock, since a host of a fleet also follows its own purge.
pub async fn erase(context: &HostContext, id: &ModId) -> Result<()> {
    let _lock = context.folder_locks.take(id.as_str()).await;
    snapshots::erase(context, id).await
}

/// Erases the mod's files if it was purged through another host.
pub async fn follow_purge(context: &HostContext, id: &ModId, purges: i64) -> Result<()> {
    let _lock = context.folder_locks.take(id.as_str()).await;
    apply_purge(context, Place::of_mod(id), purges).await.map(drop)
}

/// Call it before a migration begins, so that [`restore`] can tell whether the migration has touched the folder.
pub async fn label_before_migration(
    context: &HostContext,
    id: &ModId,
    data_version: u32,
    resets: Resets,
) -> Result<()> {
    let _lock = context.folder_locks.take(id.as_str()).await;
    let place = Place::of_mod(id);
    if context.store.is_fleet() && apply_purge(context, place, resets.purges).await?.is_some() {
        return Ok(());
    }
    let Resets { purges, rewinds, .. } = resets;
    write(&label_file(&context.root, place), Label { data_version, purges, rewinds, is_migrating: false })
        .await
}

/// Puts a single host's copy back, if an unfinished migration from `version` has touched the folder.
pub async fn restore(context: &HostContext, id: &ModId, version: u32) -> Result<()> {
    let _lock = context.folder_locks.take(id.as_str()).await;
    let label_file = label_file(&context.root, Place::of_mod(id));
    let label = read(&label_file).await?;
    // Only the migration can have put the folder at another version. A root of 0.1.0 has no label.
    let is_touched = label.is_none_or(|label| label.data_version != version);
    let data_version = match label {
        Some(label) if label.is_migrating => label.data_version,
        _ if is_touched => version,
        _ => return Ok(()),
    };
    snapshots::load(context, Place::of_mod(id), data_version).await?;
    match label {
        Some(label) => write(&label_file, Label { data_version, is_migrating: false, ..label }).await,
        None => Ok(()),
    }
}

/// Keeps a folder that was brought from a backup from being erased for a purge since then.
pub async fn exempt_from_purges(root: &Root, id: &ModId, purges: i64) -> Result<()> {
    for label_file in agents_label_files(root, id).into_iter().chain([label_file(root, Place::of_mod(id))]) {
        if let Some(label) = read(&label_file).await? {
            write(&label_file, Label { purges, ..label }).await?;
        }
    }
    Ok(())
}

/// The folder's data version, and whether it is being migrated from that. `None` if it has no label.
pub fn version(root: &Root, id: &ModId) -> Option<(u32, bool)> {
    let label: Label = serde_json::from_slice(&fs::read(label_file(root, Place::of_mod(id))).ok()?).ok()?;
    Some((label.data_version, label.is_migrating))
}

impl Migration {
    pub async fn finish(self) -> Result<()> {
        write(&self.label_file, self.to).await
    }
}

/// Erases the files if they predate the latest purge. Returns the folder's label, if it still has one.
async fn apply_purge(context: &HostContext, place: Place<'_>, purges: i64) -> Result<Option<Label>> {
    let root = &context.root;
    let own = read(&label_file(root, Place::of_mod(place.id))).await?;
    let mut is_purged =
        own.is_some_and(|label| label.purges < purges) && (context.store.is_fleet() || place.agent.is_none());
    // The mod's own folder has no label if only agents' instances have run.
    for file in agents_label_files(root, place.id) {
        is_purged |= read(&file).await?.is_some_and(|label| label.purges < purges);
    }
    if is_purged {
        return snapshots::erase(context, place.id).await.map(|()| None);
    }
    read(&label_file(root, place)).await
}

fn agents_label_files(root: &Root, id: &ModId) -> Vec<PathBuf> {
    let folders = fs::read_dir(root.snapshots(id).join(snapshots::AGENTS)).into_iter().flatten().flatten();
    folders.map(|entry| entry.path().join(LABEL_FILE)).collect()
}

async fn read(path: &Path) -> Result<Option<Label>> {
    let text = files::unless_missing(tokio::fs::read(path).await).cannot("read", path)?;
    text.map(|text| serde_json::from_slice(&text).map_err(Into::into).cannot("read", path)).transpose()
}

async fn write(path: &Path, label: Label) -> Result<()> {
    let path = path.to_owned();
    let write = move || {
        let text = serde_json::json!(label).to_string();
        files::create_private_dir(path.parent().unwrap_or(&path))
            .and_then(|()| files::write_atomically(&path, text.as_bytes()))
            .cannot("write", &path)
    };
    spawn_blocking(write).await?
}

fn label_file(root: &Root, place: Place<'_>) -> PathBuf {
    place.copies(root).join(LABEL_FILE)
}
