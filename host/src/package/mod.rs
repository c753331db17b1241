//! Turns a source into a [`Release`]: an immutable copy of its files, named by their digest, with one manifest.

pub mod build;
mod folder;
mod manifest;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use cap_std::{ambient_authority, fs::Dir};
pub use manifest::Inspected;
use modhost_protocol::{
    ModId, PackagePath,
    manifest::{Manifest, Trusting},
};

use self::folder::Folder;
use crate::{
    config::Limits,
    error::{Code, IoContext, Result},
    files, random,
    root::Root,
    schema::Schema,
    store::ReleaseRecord,
};

pub struct Release {
    pub digest: String,
    pub manifest: Manifest,
    pub folder: PathBuf,
    setting_schemas: OnceLock<BTreeMap<String, Schema>>,
}

/// A checked copy of a package, not yet installed. Dropping it removes the copy.
pub struct Staged {
    pub inspected: Inspected,
    pub digest: String,
    folder: PathBuf,
}

impl Release {
    pub fn load(root: &Root, id: &ModId, record: &ReleaseRecord) -> Result<Self> {
        let manifest =
            Manifest::read("mod.json", record.manifest.as_bytes(), &Trusting).manifest.ok_or_else(|| {
                Code::Internal
                    .because(format!("the stored manifest of `{id}` is damaged"))
                    .fix("install the mod again")
            })?;
        let folder = root.releases(id).join(&record.digest);
        Ok(Self { digest: record.digest.clone(), manifest, folder, setting_schemas: OnceLock::new() })
    }

    pub fn id(&self) -> &ModId {
        &self.manifest.id
    }

    /// For people: its version, or else the start of its digest.
    pub fn label(&self) -> &str {
        self.manifest.version.as_deref().unwrap_or(self.digest.get(..12).unwrap_or(&self.digest))
    }

    pub fn setting_schema(&self, key: &str) -> Option<&Schema> {
        let compile = || {
            let settings = self.manifest.settings.iter();
            settings
                .filter_map(|(key, setting)| Some((key.clone(), Schema::compile(&setting.schema).ok()?)))
                .collect()
        };
        self.setting_schemas.get_or_init(compile).get(key)
    }

    /// Fails, with the cause, unless `path` is a file of this release.
    pub fn check_file(&self, path: &PackagePath) -> Result<(), String> {
        let folder =
            Dir::open_ambient_dir(&self.folder, ambient_authority()).map_err(|error| error.to_string())?;
        manifest::check_file(&folder, path)
    }
}

/// The digest that [`stage`] would give, without the copy.
pub fn digest_of(source: &Path, root: &Root, limits: &Limits) -> Result<String> {
    Folder::open(source, Some(root), limits)?.digest(None)
}

/// Copies a folder and checks the copy, so that what was checked is what runs. It blocks.
pub fn stage(source: &Path, root: &Root, limits: &Limits) -> Result<Staged> {
    // Before the copy too, so that naming the wrong folder costs nothing.
    let source = &package_folder(source)?;
    let inspected = manifest::inspect(&folder::open_source(source)?, source, limits, true)?;
    let mut staged =
        Staged { inspected, digest: String::new(), folder: root.staging().join(random::hex::<8>()) };
    files::create_private_dir(&staged.folder).cannot("make", &staged.folder)?;
    let copy = Dir::open_ambient_dir(&staged.folder, ambient_authority()).cannot("open", &staged.folder)?;
    staged.digest = Folder::open(source, Some(root), limits)?.digest(Some(&copy))?;
    staged.inspected = manifest::inspect(&copy, source, limits, true)?;
    Ok(staged)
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
            files::sync_tree(&self.folder)?;
            // Installing again mends a release whose files were damaged.
            files::remove_tree(&target)?;
            fs::rename(&self.folder, &target)?;
            files::sync_parent(&target).and_then(|()| files::sync_parent(&releases))
        };
        publish().cannot("write", &target)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        _ = files::remove_tree(&self.folder);
    }
}
