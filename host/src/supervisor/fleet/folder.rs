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
    root::Root,
    supervisor::{Base, data},
};

/// What the store says of a mod's data.
#[derive(Clone, Copy)]
pub struct Stored {
    pub data_version: Option<u32>,
    pub purges: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Label {
    data_version: u32,
    purges: i64,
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
    let found = purged(base, id, stored.purges).await?;
    // Data that no release has activated on has no version yet.
    let from = stored.data_version.map_or(to, |stored| found.map_or(stored, |found| found.data_version));
    let label = Label { data_version: from, purges: stored.purges, is_migrating: from != to };
    if found.is_some_and(|found| found.is_migrating) {
        data::load(base, id, from).await?;
    } else if from != to {
        data::save(base, id, from).await?;
    }
    if found != Some(label) {
        write(&base.root, id, label).await?;
    }
    if to < from && data::has_snapshot(base, id, to) {
        data::load(base, id, to).await?;
    } else if to < from {
        // This host joined later, so it had nothing then.
        let live = base.root.data(id);
        spawn_blocking(move || files::remove_tree(&live).cannot("remove", &live)).await??;
    }
    let to = Label { data_version: to, is_migrating: false, ..label };
    Ok(label.is_migrating.then_some(Migration { from, to, _turn: turn }))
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
