//! A mod's data folder on one host of a fleet.
//!
//! The store has the version of the mod's values, which all hosts share. Each folder has a version of its own, and is
//! brought to its release's when an instance starts, however long the host was away.

use std::{fs, path::PathBuf};

use modhost_protocol::ModId;
use serde::{Deserialize, Serialize};
use tokio::{sync::OwnedMutexGuard, task::spawn_blocking};

use super::Presence;
use crate::{
    error::{IoContext, Result},
    files,
    package::data_folder,
    root::Root,
    store::Resets,
    supervisor::{Base, data},
};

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
    /// The copy of that version is the true data.
    is_migrating: bool,
}

/// No other instance starts while it lives. Unless it is finished, the next start undoes it.
pub struct Migration {
    pub from: u32,
    to: Label,
    _turn: OwnedMutexGuard<()>,
}

/// Readies the folder for an instance of the data version `to`.
pub async fn prepare(
    base: &Base,
    presence: &Presence,
    id: &ModId,
    stored: Stored,
    to: u32,
) -> Result<Option<Migration>> {
    let turn = presence.folders.take(id.as_str()).await;
    let (Resets { purges, rewinds, rewound_to }, found) =
        (stored.resets, purged(base, id, stored.resets.purges).await?);
    // Data that no release has activated on has no version yet.
    let shared = stored.data_version.unwrap_or(to);
    let own = found.filter(|_| stored.data_version.is_some()).map_or(shared, |found| found.data_version);
    let missed = found.filter(|found| found.rewinds < rewinds);
    let highest = missed.map_or(to, |_| rewound_to.min(to)).min(shared);
    let ready = Label { data_version: to, purges, rewinds, is_migrating: false };
    if found.is_some_and(|found| found.is_migrating) {
        data::load(base, id, own).await?;
    }
    if own == to && own <= highest {
        return if found == Some(ready) {
            Ok(None)
        } else {
            write(&base.root, id, ready).await.map(|()| None)
        };
    }
    if found.is_none_or(|found| !found.is_migrating) {
        data::save(base, id, own).await?;
    }
    let rewinds = missed.map_or(rewinds, |missed| missed.rewinds);
    write(&base.root, id, Label { data_version: own, purges, rewinds, is_migrating: true }).await?;
    let from = if own > highest { rewind(base, id, highest).await? } else { own };
    Ok(Some(Migration { from, to: ready, _turn: turn }))
}

/// Besides those of the `needed` data versions, the copies that this host's folder may yet be taken from.
pub fn copies_needed(base: &Base, id: &ModId, needed: &[u32]) -> Vec<u32> {
    let label = fs::read(label_file(&base.root, id))
        .ok()
        .and_then(|text| serde_json::from_slice::<Label>(&text).ok());
    let Some(label) = label else { return Vec::new() };
    needed.iter().filter_map(|&version| newest_copy(base, id, version)).chain([label.data_version]).collect()
}

/// Returns the version that the folder then has: a lower one, if this host was away for all of `version`.
async fn rewind(base: &Base, id: &ModId, version: u32) -> Result<u32> {
    if let Some(copy) = newest_copy(base, id, version) {
        return data::load(base, id, copy).await.map(|()| copy);
    }
    // This host joined later, so it had nothing then.
    let live = data_folder::of_package(&base.root, id)?;
    spawn_blocking(move || files::remove_tree(&live).cannot("remove", &live)).await?.map(|()| version)
}

fn newest_copy(base: &Base, id: &ModId, at_most: u32) -> Option<u32> {
    data::snapshots(base, id).into_iter().filter(|&version| version <= at_most).max()
}

/// Erases the mod's files if it was purged through another host.
pub async fn follow_purge(base: &Base, presence: &Presence, id: &ModId, purges: i64) -> Result<()> {
    let _turn = presence.folders.take(id.as_str()).await;
    purged(base, id, purges).await.map(drop)
}

/// A root that leaves its fleet migrates by the store alone, so the label would soon be wrong.
pub fn unlabel(root: &Root, id: &ModId) -> Result<()> {
    let path = label_file(root, id);
    files::unless_missing(fs::remove_file(&path)).map(drop).cannot("remove", &path)
}

/// The folder's data version, and whether it is being migrated from that. `None` if it has no label.
pub fn version(root: &Root, id: &ModId) -> Option<(u32, bool)> {
    let label: Label = serde_json::from_slice(&fs::read(label_file(root, id)).ok()?).ok()?;
    Some((label.data_version, label.is_migrating))
}

impl Migration {
    pub async fn finish(self, base: &Base, id: &ModId) -> Result<()> {
        write(&base.root, id, self.to).await
    }
}

/// Returns the label of what is left.
async fn purged(base: &Base, id: &ModId, purges: i64) -> Result<Option<Label>> {
    let path = label_file(&base.root, id);
    let text = files::unless_missing(tokio::fs::read(&path).await).cannot("read", &path)?;
    let label =
        text.map(|text| serde_json::from_slice::<Label>(&text).map_err(Into::into).cannot("read", &path));
    match label.transpose()? {
        Some(label) if label.purges < purges => data::erase(base, id).await.map(|()| None),
        label => Ok(label),
    }
}

async fn write(root: &Root, id: &ModId, label: Label) -> Result<()> {
    let (folder, path) = (root.snapshots(id), label_file(root, id));
    let write = move || {
        let text = serde_json::json!(label).to_string();
        files::create_private_dir(&folder)
            .and_then(|()| files::write_atomically(&path, text.as_bytes()))
            .cannot("write", &path)
    };
    spawn_blocking(write).await?
}

fn label_file(root: &Root, id: &ModId) -> PathBuf {
    root.snapshots(id).join("live.json")
}
