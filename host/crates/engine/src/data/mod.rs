//! Moving a mod's values and its data folder from one `dataVersion` to another, with a copy to fall back on.
//!
//! No instance runs meanwhile. The values are in the store, and are copied by [`begin`]. Each host has a folder of its own,
//! which [`folder::prepare`] copies when the instance starts. Until a release activates, the copies are the valid data,
//! so [`undo`] puts them back after a failed start or a host's death.

pub mod claim;
pub mod folder;
pub mod marks;
pub mod release_files;
pub mod snapshots;
pub mod transfer;

use std::fs;

use modhost_common::{
    error::{Code, IoContext, Result},
    util::files,
};
use modhost_protocol::ModId;
use modhost_store::mods::ModRecord;

pub use self::{folder::Stored, snapshots::Place};
use crate::context::HostContext;

/// Copies the values, which are at `from`. To go down a version, the copy of that version then takes their place.
pub async fn begin(context: &HostContext, id: &ModId, from: u32, to: u32) -> Result<()> {
    let earlier = (to < from).then_some(to);
    if earlier.is_some_and(|version| !can_return_to(context, id, version)) {
        return Err(Code::Conflict
            .because(format!(
                "the data of `{id}` is at dataVersion {from}, and there is no copy of it at {to}"
            ))
            .fix(format!("install a release with dataVersion {from} or higher")));
    }
    let resets = context.store.installed(id).await?.map(|record| record.resets).unwrap_or_default();
    folder::label_before_migration(context, id, from, resets).await?;
    context.store.begin_migration(id, from, earlier).await
}

/// Whether the data can go back to `version`. In a fleet it always can: a host without a copy joined later,
/// and had no data then.
pub fn can_return_to(context: &HostContext, id: &ModId, version: u32) -> bool {
    context.store.is_fleet() || snapshots::exists(context, id, version)
}

/// Puts the copy back, if a migration was begun and no release activated.
pub async fn undo(context: &HostContext, id: &ModId) -> Result<()> {
    let record = context.store.installed(id).await?.filter(|record| record.restore_pending);
    let Some(version) = record.and_then(|record| record.data_version) else { return Ok(()) };
    // In a fleet, each host's folder is put back at its next start.
    if !context.store.is_fleet() {
        folder::restore(context, id, version).await?;
    }
    context.store.undo_migration(id, version).await
}

/// Takes a mod that is not running back to the release `digest`, with its data of the version `to`.
pub async fn roll_back(context: &HostContext, record: &ModRecord, digest: &str, to: u32) -> Result<()> {
    let id = &record.id;
    undo(context, id).await?;
    begin(context, id, record.data_version.unwrap_or(to), to).await?;
    let complete = async {
        // In a fleet, each host's folder follows at its next start.
        if !context.store.is_fleet() {
            let stored = Stored { data_version: record.data_version, resets: record.resets };
            if let Some(migration) = folder::prepare(context, Place::of_mod(id), stored, to).await? {
                migration.finish().await?;
            }
        }
        context.store.roll_back_with_data(id, digest, to).await
    };
    let outcome = complete.await;
    if outcome.is_err() {
        // If this fails too, the next start undoes it.
        _ = undo(context, id).await;
    }
    outcome.map(drop)
}

/// Deletes the copies that no rollback can need.
pub async fn prune(context: &HostContext, id: &ModId, needed: &[u32]) -> Result<()> {
    let also = folder::copies_needed(context, id, needed);
    for version in snapshots::versions(context, Place::of_mod(id))
        .into_iter()
        .filter(|version| !needed.contains(version) && !also.contains(version))
    {
        let folder = context.root.snapshots(id).join(version.to_string());
        // The folder is what says that a copy exists, so it goes first, and in one step.
        let discarded = folder.with_extension("partial");
        let remove = move || {
            files::remove_tree(&discarded)
                .and(fs::rename(&folder, &discarded))
                .and(files::remove_tree(&discarded))
                .cannot("remove", &folder)
        };
        tokio::task::spawn_blocking(remove).await??;
        context.store.delete_snapshot(id, version).await?;
    }
    Ok(())
}
