//! Turns a folder or a ZIP file into the files of a release.

mod archive;
pub mod build;
mod exclusions;
mod folder;
mod manifest;
pub mod servers;

use std::{
    fs,
    path::{Path, PathBuf},
};

use cap_std::{ambient_authority, fs::Dir};
pub use manifest::Inspected;

use self::{exclusions::Purpose, folder::Folder};
use crate::{
    config::Limits,
    error::{Error, IoContext, Result},
    files, random,
    root::Root,
};

/// A checked copy of a package, not yet installed. Dropping it removes the copy.
pub struct Staged {
    pub inspected: Inspected,
    pub digest: String,
    folder: Temporary,
}

/// A folder in `staging/`, which goes when this is dropped.
struct Temporary(PathBuf);

/// The digest that [`stage`] would give, without the copy.
pub fn digest_of(source: &Path, root: &Root, limits: &Limits) -> Result<String> {
    Folder::open(source, Purpose::Install, &[root.path()], limits)?.digest(None)
}

/// Copies a folder or a ZIP file and checks the copy, so that what was checked is what runs. It blocks.
pub fn stage(source: &Path, root: &Root, limits: &Limits) -> Result<Staged> {
    let source = &package_folder(source)?;
    if !source.is_file() {
        return stage_folder(source, root, limits);
    }
    let (unpacked, folder) = Temporary::new(root)?;
    let package = unpacked.0.join(archive::unpack(source, &folder, limits)?);
    let package: PathBuf = package.components().collect();
    let as_named = |message: &str| message.replace(&*package.to_string_lossy(), &source.to_string_lossy());
    let mut staged = stage_folder(&package, root, limits).map_err(|error| Error {
        message: as_named(&error.message),
        hint: error.hint.as_deref().map(as_named),
        ..error
    })?;
    staged.inspected.warnings.iter_mut().for_each(|warning| *warning = as_named(warning));
    Ok(staged)
}

/// A package that is nothing but its manifest. It blocks.
pub fn stage_manifest(manifest: &serde_json::Value, root: &Root, limits: &Limits) -> Result<Staged> {
    let (folder, package) = Temporary::new(root)?;
    package.write("mod.json", format!("{manifest:#}\n")).cannot("write in", &folder.0)?;
    let place = format!("{}/", folder.0.display());
    stage_folder(&folder.0, root, limits)
        .map_err(|error| Error { message: error.message.replace(&place, ""), ..error })
}

fn stage_folder(source: &Path, root: &Root, limits: &Limits) -> Result<Staged> {
    // Before the copy too, so that naming the wrong folder costs nothing.
    manifest::inspect(&folder::open_source(source)?, source, limits, true)?;
    let (folder, copy) = Temporary::new(root)?;
    let digest = Folder::open(source, Purpose::Install, &[root.path()], limits)?.digest(Some(&copy))?;
    Ok(Staged { inspected: manifest::inspect(&copy, source, limits, true)?, digest, folder })
}

/// A manifest stands for the folder that it is in.
pub fn package_folder(source: &Path) -> Result<PathBuf> {
    let source = std::path::absolute(source).cannot("resolve", source)?;
    let is_manifest = modhost_protocol::manifest::FILE_NAMES.iter().any(|name| source.ends_with(name));
    Ok(source.parent().filter(|_| is_manifest && source.is_file()).unwrap_or(&source).components().collect())
}

impl Staged {
    /// Moves the copy to its place among the releases, whole and durably. It blocks.
    pub fn publish(&self, root: &Root, limits: &Limits) -> Result<()> {
        let releases = root.releases(&self.inspected.manifest.id);
        let target = releases.join(&self.digest);
        if target.exists() && digest_of(&target, root, limits).is_ok_and(|digest| digest == self.digest) {
            return Ok(());
        }
        let publish = || {
            files::create_private_dir(&releases)?;
            files::sync_tree(&self.folder.0)?;
            // Installing again mends a release whose files were damaged.
            files::remove_tree(&target)?;
            fs::rename(&self.folder.0, &target)?;
            files::sync_parent(&target).and_then(|()| files::sync_parent(&releases))
        };
        publish().cannot("write", &target)
    }
}

impl Temporary {
    fn new(root: &Root) -> Result<(Self, Dir)> {
        let folder = Self(root.staging().join(random::hex::<8>()));
        files::create_private_dir(&folder.0).cannot("make", &folder.0)?;
        let opened = Dir::open_ambient_dir(&folder.0, ambient_authority()).cannot("open", &folder.0)?;
        Ok((folder, opened))
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        _ = files::remove_tree(&self.0);
    }
}
