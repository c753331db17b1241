//! A release: an immutable copy of a package's files, named by their digest, with one manifest.

use std::{collections::BTreeMap, io::ErrorKind, path::PathBuf, sync::OnceLock};

use cap_std::{ambient_authority, fs::Dir};
use jiff::civil::Date;
use modhost_protocol::{
    ModId, PackagePath,
    manifest::{Manifest, Trusting},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    error::{Code, Result},
    root::Root,
    schema::Schema,
};

pub struct Release {
    pub digest: String,
    pub manifest: Manifest,
    pub folder: PathBuf,
    pub provenance: Provenance,
    setting_schemas: OnceLock<BTreeMap<String, Schema>>,
}

/// Where a release came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Provenance {
    /// A path, an `https://` URL or a `git+` URL, with no credentials in it.
    pub location: Option<String>,
    /// The git tag, branch or commit.
    pub revision: Option<String>,
    /// The trusted key that its archive was signed with.
    pub signed_by: Option<String>,
    /// Of its newest file.
    #[schema(value_type = Option<String>, format = Date)]
    pub date: Option<Date>,
}

impl Release {
    pub fn load(
        root: &Root,
        id: &ModId,
        digest: &str,
        manifest: &str,
        provenance: Provenance,
    ) -> Result<Self> {
        let manifest =
            Manifest::read_foreign("mod.json", manifest.as_bytes(), &Trusting).manifest.ok_or_else(|| {
                Code::Internal
                    .because(format!("the stored manifest of `{id}` is damaged"))
                    .fix("install the mod again")
            })?;
        let folder = root.releases(id).join(digest);
        Ok(Self { digest: digest.into(), manifest, folder, provenance, setting_schemas: OnceLock::new() })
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
        check_file(&folder, path)
    }
}

/// Fails, with the cause, unless `path` is a file in the package.
pub fn check_file(package: &Dir, path: &PackagePath) -> Result<(), String> {
    match package.metadata(path) {
        Ok(metadata) if metadata.is_file() => Ok(()),
        Ok(_) => Err("is not a plain file".into()),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Err("is not in the package".into())
        }
        Err(error) => Err(format!("cannot be read: {error}")),
    }
}
