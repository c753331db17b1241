//! How a host of a fleet knows that its data folder is the mod's own, and not an empty one or an old copy.
//!
//! The store has a random mark, and the folder's host has it in a file that no mod can reach. The mark changes at each
//! stop and new lease, and often in between, so a copy of the root soon stops counting.

use std::{fs, os::unix::fs::MetadataExt, path::PathBuf};

use modhost_common::{
    error::{IoContext, Result},
    root::Root,
    util::{files, random},
};
use modhost_protocol::ModId;
use modhost_store::mods::FolderHome;

use super::{claim::has_entries, folder};
use crate::instance::data_folder;

/// Earlier marks are kept, since the store may miss a new one, or return in an earlier state.
const KEPT_MARKS: usize = 256;

/// Whether the folder is pinned, and this root has it.
pub fn is_here(root: &Root, id: &ModId, home: &FolderHome) -> bool {
    let has_mark = home.mark().is_some_and(|mark| read(root, id).iter().any(|own| own == mark));
    // A migration removes the folder for a moment.
    has_mark
        && (has_folder(root, id) || folder::version(root, id).is_some_and(|(_, is_migrating)| is_migrating))
}

/// An empty folder counts only if it is the one that was marked, and not the mount point of a missing disk or a new volume.
fn has_folder(root: &Root, id: &ModId) -> bool {
    let Some(found) = identity(root, id) else { return false };
    has_entries(&root.data(id))
        || fs::read_to_string(identity_file(root, id)).ok().is_none_or(|marked| marked == found)
        || data_folder::all(root, id).iter().any(|folder| has_entries(folder))
}

/// Call it before the host itself replaces the folder. It blocks.
pub fn forget_identity(root: &Root, id: &ModId) -> Result<()> {
    let path = identity_file(root, id);
    files::unless_missing(fs::remove_file(&path)).map(drop).cannot("remove", &path)
}

fn identity(root: &Root, id: &ModId) -> Option<String> {
    let found = fs::metadata(root.data(id)).ok().filter(|found| found.is_dir())?;
    let made = found.created().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    Some(format!("{} {}", found.ino(), made.unwrap_or_default().as_nanos()))
}

fn identity_file(root: &Root, id: &ModId) -> PathBuf {
    root.snapshots(id).join("identity")
}

/// Gives the folder a new mark, and keeps `current`, which the store has until it gets the new one. It blocks.
pub fn add(root: &Root, id: &ModId, current: Option<&str>) -> Result<String> {
    let mark = random::hex::<16>();
    let earlier = read(root, id).into_iter().filter(|own| Some(own.as_str()) != current);
    let marks = [mark.clone()].into_iter().chain(current.map(Into::into)).chain(earlier);
    let text = Vec::from_iter(marks.take(KEPT_MARKS)).join("\n");
    let path = file(root, id);
    files::create_private_dir(&root.snapshots(id))
        .and_then(|()| files::write_atomically(&path, text.as_bytes()))
        .cannot("write", &path)?;
    let path = identity_file(root, id);
    if let Some(found) =
        identity(root, id).filter(|found| fs::read_to_string(&path).ok().as_ref() != Some(found))
    {
        files::write_atomically(&path, found.as_bytes()).cannot("write", &path)?;
    }
    Ok(mark)
}

/// It blocks.
pub fn remove(root: &Root, id: &ModId) -> Result<()> {
    let path = file(root, id);
    let removed = files::unless_missing(fs::remove_file(&path).and_then(|()| files::sync_parent(&path)));
    removed.map(drop).cannot("remove", &path)
}

fn read(root: &Root, id: &ModId) -> Vec<String> {
    fs::read_to_string(file(root, id)).unwrap_or_default().lines().map(Into::into).collect()
}

fn file(root: &Root, id: &ModId) -> PathBuf {
    root.snapshots(id).join("marks")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stores_mark_outlasts_any_number_that_it_never_got_and_needs_the_folder() {
        let folder = tempfile::tempdir().unwrap();
        let (root, id) = (Root::open(folder.path()).unwrap(), "m".parse().unwrap());
        let stored = add(&root, &id, None).unwrap();
        (0..=KEPT_MARKS).for_each(|_| _ = add(&root, &id, Some(&stored)).unwrap());
        let is_home =
            |mark: &str| is_here(&root, &id, &FolderHome::Pinned { mark: mark.into(), host: "a".into() });
        assert!(!is_home(&stored));
        fs::create_dir_all(root.data(&id)).unwrap();
        assert!(is_home(&stored) && !is_home("another"));
        add(&root, &id, Some(&stored)).unwrap();
        fs::rename(root.data(&id), folder.path().join("unmounted")).unwrap();
        fs::create_dir(root.data(&id)).unwrap();
        assert!(!is_home(&stored));
        fs::write(root.data(&id).join("copied"), "").unwrap();
        assert!(is_home(&stored));
        remove(&root, &id).unwrap();
        assert!(!is_home(&stored));
    }
}
