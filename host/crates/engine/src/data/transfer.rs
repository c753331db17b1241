//! A mod's data folders and snapshots on their way from one root to another. All of it blocks.
//!
//! They travel as a backup with no tables, so a whole backup can take the place of the host that had them.

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use modhost_common::{
    error::{Code, IoContext, Result},
    root::Root,
    util::files,
};
use modhost_protocol::{ModId, text::excerpt};

use super::{claim::has_entries, marks};
use crate::{
    backup::{
        Owner, Writer, read,
        read::{Item, Kind},
        target::Unpacking,
    },
    instance::data_folder,
};

/// No id has a dot, so these names are never another mod's.
const INCOMING: &str = ".incoming";
const REPLACED: &str = ".replaced-";

/// Files that have arrived whole, in a root of their own on the data folders' disk.
pub struct Staged {
    pub root: Root,
}

pub fn write(writer: &mut Writer, root: &Root, id: &ModId) -> Result<()> {
    for parent in parents() {
        writer.bare_folder(&parent)?;
    }
    writer.tree(root.path(), &Path::new("snapshots").join(id.as_str()), Owner::Host, &[])?;
    for folder in data_folder::all(root, id) {
        writer.tree(root.path(), folder.strip_prefix(root.path()).unwrap_or(&folder), Owner::Mod, &[])?;
    }
    Ok(())
}

/// The folders of a root that hold all mods' data and snapshots, outermost first.
pub fn parents() -> [PathBuf; 3] {
    ["snapshots".into(), "mods".into(), Path::new("mods").join(ModId::RESERVED)]
}

/// Whether a path within a root is in the mod's data or snapshots.
pub fn belongs_to(path: &Path, id: &ModId) -> bool {
    let [snapshots, _, all_data] = parents();
    let inner = path.strip_prefix(snapshots).or_else(|_| path.strip_prefix(all_data));
    let name = inner.ok().and_then(|inner| inner.iter().next()?.to_str());
    name.is_some_and(|name| name.split('@').next() == Some(id.as_str()))
}

pub fn is_incoming(name: &str) -> bool {
    name.ends_with(INCOMING)
}

/// The folders that transfers have set aside, or left unfinished.
pub fn leftovers(root: &Root, id: &ModId) -> Vec<PathBuf> {
    let entries = fs::read_dir(root.all_data()).into_iter().flatten().flatten();
    let prefix = format!("{id}.");
    entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix))
        .map(|entry| entry.path())
        .collect()
}

/// Removes the folders of a mod that has moved. Its label stays, by which a later purge finds the rest.
pub fn remove(root: &Root, id: &ModId) -> Result<()> {
    marks::remove(root, id)?;
    let snapshots =
        fs::read_dir(root.snapshots(id)).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut folders = data_folder::all(root, id).into_iter().chain(snapshots.filter(|path| path.is_dir()));
    folders.try_for_each(|folder| files::remove_tree(&folder).cannot("remove", &folder))
}

impl Staged {
    /// Takes the mod's files out of a backup.
    pub fn read(backup: impl Read, into: &Root, id: &ModId) -> Result<Self> {
        let folder = into.all_data().join(format!("{id}{INCOMING}"));
        files::remove_tree(&folder).cannot("remove", &folder)?;
        let staged = Self { root: Root::open(&folder)? };
        let mut unpacking = Unpacking::begin(&staged.root, false)?;
        let parents = parents();
        let is_wanted = |path: &Path| belongs_to(path, id) || parents.iter().any(|parent| parent == path);
        read::each(backup, "the copy".as_ref(), |item| match item {
            // The host itself opens what is at these depths, and would follow a link.
            Item::Node { path, kind: Kind::Link(_), .. } if is_wanted(path) && path.iter().count() <= 3 => {
                let error = Code::InvalidArguments
                    .because(format!("the backup has a link at {}", excerpt(&path.to_string_lossy())));
                Err(error.fix("name a file that `modhost backup` wrote"))
            }
            Item::Node { path, mode, modified, kind } if is_wanted(path) => {
                unpacking.add(path, mode, modified, kind)
            }
            _ => Ok(()),
        })?;
        unpacking.finish()?;
        if !staged.root.data(id).symlink_metadata().is_ok_and(|found| found.is_dir()) {
            let error = Code::InvalidArguments.because(format!("the backup has no data folder of `{id}`"));
            return Err(error.fix("name a backup that was made after the mod had first run"));
        }
        marks::remove(&staged.root, id)?;
        Ok(staged)
    }

    /// Puts the files in place of the root's own. Returns where those are now, if there were any.
    pub fn place(self, root: &Root, id: &ModId) -> Result<Option<PathBuf>> {
        marks::remove(root, id)?;
        let aside = root.all_data().join(format!("{id}{REPLACED}{}", Timestamp::now().as_millisecond()));
        let (used, unused): (Vec<_>, Vec<_>) =
            data_folder::all(root, id).into_iter().partition(|folder| has_entries(folder));
        for folder in &used {
            files::create_private_dir(&aside)
                .and_then(|()| move_into(folder, &aside))
                .cannot("set aside", folder)?;
        }
        let snapshots = root.snapshots(id);
        for folder in unused.iter().chain([&snapshots]) {
            files::remove_tree(folder).cannot("remove", folder)?;
        }
        for folder in data_folder::all(&self.root, id) {
            move_into(&folder, &root.all_data()).cannot("move", &folder)?;
        }
        let copy_snapshots = || {
            files::create_private_dir(&self.root.snapshots(id))?;
            files::create_private_dir(&root.path().join("snapshots"))?;
            // They may be on another disk.
            files::copy_tree(&self.root.snapshots(id), &snapshots)?;
            files::sync_tree(&snapshots).and_then(|()| files::sync_parent(&snapshots))
        };
        copy_snapshots().cannot("write", &snapshots)?;
        Ok((!used.is_empty()).then_some(aside))
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        _ = files::remove_tree(self.root.path());
    }
}

fn move_into(folder: &Path, parent: &Path) -> std::io::Result<()> {
    let target = parent.join(folder.file_name().unwrap_or_default());
    fs::rename(folder, &target).and_then(|()| files::sync_parent(&target))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_mods_own_folders_belong_to_it() {
        let belongs = |path: &str| belongs_to(path.as_ref(), &"m".parse().unwrap());
        assert_eq!(["snapshots/m/1/a", "mods/mod-data/m", "mods/mod-data/m@1f/a"].map(belongs), [true; 3]);
        assert_eq!(
            ["snapshots", "mods/m", "mods/mod-data/mm/m", "mods/mod-data/m.replaced-1"].map(belongs),
            [false; 4]
        );
    }
}
