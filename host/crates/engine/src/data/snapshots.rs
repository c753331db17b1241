//! Copies of a mod's data folder, one for each `dataVersion` that it has left.

use std::{fs, io, path::Path};

use modhost_common::{
    error::{IoContext, Result},
    util::files,
};
use modhost_protocol::ModId;

use crate::{
    context::HostContext,
    instance::{cache, data_folder},
};

pub fn exists(context: &HostContext, id: &ModId, version: u32) -> bool {
    context.root.snapshots(id).join(version.to_string()).is_dir()
}

/// The data versions of which there are copies.
pub fn versions(context: &HostContext, id: &ModId) -> Vec<u32> {
    let names = fs::read_dir(context.root.snapshots(id)).into_iter().flatten().flatten();
    names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub async fn save(context: &HostContext, id: &ModId, version: u32) -> Result<()> {
    let live = data_folder::of_package(&context.root, id)?;
    let snapshot = context.root.snapshots(id).join(version.to_string());
    tokio::task::spawn_blocking(move || copy_whole(&live, &snapshot).cannot("copy", &live)).await?
}

pub async fn load(context: &HostContext, id: &ModId, version: u32) -> Result<()> {
    let live = data_folder::of_package(&context.root, id)?;
    let snapshot = context.root.snapshots(id).join(version.to_string());
    super::marks::forget_identity(&context.root, id)?;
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
