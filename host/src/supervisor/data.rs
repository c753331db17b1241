//! Moving a mod's data and values from one `dataVersion` to another, with a copy to fall back on.
//!
//! No instance runs meanwhile. From the moment the store notes a pending restore until a release activates, the
//! copy is the true data, so a host that dies in between puts it back when it starts. In a fleet only the values move
//! here: each host has a folder of its own, which [`folder`] moves.

use std::{fs, io, path::Path};

use modhost_protocol::ModId;

use super::{Base, fleet::folder};
use crate::{
    error::{Code, IoContext, Result},
    files,
    package::data_folder,
};

/// Copies the data, which is at `from`. To go down a version, the copy of that version then takes its place.
pub async fn begin(base: &Base, id: &ModId, from: u32, to: u32) -> Result<()> {
    let earlier = (to < from).then_some(to);
    if base.store.fleet().is_some() {
        return base.store.begin_migration(id, from, earlier).await;
    }
    if earlier.is_some_and(|version| !has_snapshot(base, id, version)) {
        return Err(Code::Conflict
            .because(format!(
                "the data of `{id}` is at dataVersion {from}, and there is no copy of it at {to}"
            ))
            .fix(format!("install a release with dataVersion {from} or higher")));
    }
    folder::unlabel(&base.root, id)?;
    save(base, id, from).await?;
    base.store.begin_migration(id, from, earlier).await?;
    match earlier {
        Some(version) => load(base, id, version).await,
        None => Ok(()),
    }
}

/// Puts the copy back, if a migration was begun and no release activated.
pub async fn undo(base: &Base, id: &ModId) -> Result<()> {
    let record = base.store.installed(id).await?.filter(|record| record.restore_pending);
    let Some(version) = record.and_then(|record| record.data_version) else { return Ok(()) };
    if base.store.fleet().is_none() {
        load(base, id, version).await?;
    }
    base.store.undo_migration(id, version).await
}

pub fn has_snapshot(base: &Base, id: &ModId, version: u32) -> bool {
    base.root.snapshots(id).join(version.to_string()).is_dir()
}

/// The data versions of which there are copies.
pub(super) fn snapshots(base: &Base, id: &ModId) -> Vec<u32> {
    let names = fs::read_dir(base.root.snapshots(id)).into_iter().flatten().flatten();
    names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Deletes the copies that no rollback can need.
pub async fn prune(base: &Base, id: &ModId, needed: &[u32]) -> Result<()> {
    let also = folder::copies_needed(base, id, needed);
    for version in
        snapshots(base, id).into_iter().filter(|version| !needed.contains(version) && !also.contains(version))
    {
        let folder = base.root.snapshots(id).join(version.to_string());
        // The folder is what says that a copy exists, so it goes first, and in one step.
        let doomed = folder.with_extension("partial");
        let remove = move || {
            files::remove_tree(&doomed)
                .and(fs::rename(&folder, &doomed))
                .and(files::remove_tree(&doomed))
                .cannot("remove", &folder)
        };
        tokio::task::spawn_blocking(remove).await??;
        base.store.delete_snapshot(id, version).await?;
    }
    Ok(())
}

/// Removes its data, the copies of that, and its log.
pub async fn erase(base: &Base, id: &ModId) -> Result<()> {
    let mut folders = data_folder::all(&base.root, id);
    folders.push(base.root.snapshots(id));
    let log = base.logs.of(id);
    let erase = move || {
        folders.iter().try_for_each(|folder| files::remove_tree(folder).cannot("remove", folder))?;
        log.erase().cannot("remove the log beside", &folders[0])
    };
    tokio::task::spawn_blocking(erase).await?
}

pub(super) async fn save(base: &Base, id: &ModId, version: u32) -> Result<()> {
    let (live, snapshot) =
        (data_folder::of_package(&base.root, id)?, base.root.snapshots(id).join(version.to_string()));
    tokio::task::spawn_blocking(move || copy_whole(&live, &snapshot).cannot("copy", &live)).await?
}

pub(super) async fn load(base: &Base, id: &ModId, version: u32) -> Result<()> {
    let (live, snapshot) =
        (data_folder::of_package(&base.root, id)?, base.root.snapshots(id).join(version.to_string()));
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
