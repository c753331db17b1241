//! Copies of a mod's data folder, one for each `dataVersion` that it has left.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use modhost_common::{
    error::{IoContext, Result},
    root::Root,
    util::files,
};
use modhost_protocol::ModId;

use crate::{
    agents::AgentKey,
    context::HostContext,
    instance::{cache, data_folder},
};

/// The folder among a mod's copies that holds those of agents' own folders.
pub const AGENTS: &str = "agents";

/// One data folder of a mod, and where its copies are.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub id: &'a ModId,
    /// Set for an agent's own folder.
    pub agent: Option<&'a AgentKey>,
}

impl<'a> Place<'a> {
    pub fn of_mod(id: &'a ModId) -> Self {
        Self { id, agent: None }
    }

    pub fn live(self, root: &Root) -> Result<PathBuf> {
        let folder = data_folder::of_package(root, self.id)?;
        Ok(self.agent.map(|agent| data_folder::of_agent(&folder, agent)).unwrap_or(folder))
    }

    pub fn copies(self, root: &Root) -> PathBuf {
        let folder = root.snapshots(self.id);
        self.agent.map(|agent| folder.join(AGENTS).join(agent.as_str())).unwrap_or(folder)
    }
}

pub fn exists(context: &HostContext, id: &ModId, version: u32) -> bool {
    context.root.snapshots(id).join(version.to_string()).is_dir()
}

/// The data versions of which there are copies.
pub fn versions(context: &HostContext, place: Place<'_>) -> Vec<u32> {
    let names = fs::read_dir(place.copies(&context.root)).into_iter().flatten().flatten();
    names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub async fn save(context: &HostContext, place: Place<'_>, version: u32) -> Result<()> {
    let live = place.live(&context.root)?;
    let snapshot = place.copies(&context.root).join(version.to_string());
    tokio::task::spawn_blocking(move || copy_whole(&live, &snapshot).cannot("copy", &live)).await?
}

pub async fn load(context: &HostContext, place: Place<'_>, version: u32) -> Result<()> {
    let live = place.live(&context.root)?;
    let snapshot = place.copies(&context.root).join(version.to_string());
    super::marks::forget_identity(&context.root, place.id)?;
    let replace = move || {
        // Nothing is removed unless there is something to put back.
        fs::metadata(&snapshot).cannot("find", &snapshot)?;
        // The operator may have linked the folder to another disk.
        let live = live.canonicalize().unwrap_or(live);
        let copy = || files::remove_tree(&live).and_then(|()| files::copy_tree(&snapshot, &live));
        copy()
            .and_then(|()| files::sync_tree(&live))
            .and_then(|()| files::sync_parent(&live))
            .cannot("restore", &live)
    };
    tokio::task::spawn_blocking(replace).await?
}

fn copy_whole(live: &Path, snapshot: &Path) -> io::Result<()> {
    let partial = snapshot.with_extension("partial");
    files::create_private_dir(live)?;
    files::remove_tree(&partial)?;
    files::copy_tree(live, &partial).inspect_err(|_| _ = files::remove_tree(&partial))?;
    files::sync_tree(&partial)?;
    files::remove_tree(snapshot)?;
    fs::rename(&partial, snapshot)?;
    files::sync_parent(snapshot)
}

/// Removes the mod's data, the copies of that, its caches and its log.
pub(super) async fn erase(context: &HostContext, id: &ModId) -> Result<()> {
    let mut folders = data_folder::all(&context.root, id);
    folders.extend(super::transfer::leftovers(&context.root, id));
    folders.extend(cache::all(&context.root, id));
    folders.push(context.root.snapshots(id));
    let log = context.logs.of(id);
    let erase = move || {
        folders.iter().try_for_each(|folder| files::remove_tree(folder).cannot("remove", folder))?;
        log.erase().cannot("remove the log beside", &folders[0])
    };
    tokio::task::spawn_blocking(erase).await?
}
