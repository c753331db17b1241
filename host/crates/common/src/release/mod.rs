//! A release: an immutable copy of a package's files, named by their digest, with one manifest.

pub mod destination;
pub mod overrides;

use std::{
    collections::{BTreeMap, BTreeSet},
    io::ErrorKind,
    path::PathBuf,
    sync::OnceLock,
};

use cap_std::{ambient_authority, fs::Dir};
use jiff::civil::Date;
use modhost_protocol::{
    ModId, PackagePath,
    manifest::{Manifest, McpServer, Trusting},
    messages::ValueKind,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::overrides::{Overrides, SANDBOX, SANDBOX_CHOICES, Sandbox, command};
use crate::{
    error::{Code, Result},
    json::Schema,
    root::Root,
};

pub struct Release {
    pub digest: String,
    pub manifest: Manifest,
    pub folder: PathBuf,
    pub provenance: Provenance,
    /// The mod's stored policy, as it was when this was loaded.
    pub overrides: Overrides,
    /// The destination that its secrets are stored for.
    pub destination: Option<String>,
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
    /// Of a connected server: the variables, headers and arguments that the operator has marked as no secret.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub plain: BTreeSet<String>,
}

impl Provenance {
    /// The git repository, or the origin of the URL. `None` for a path.
    pub fn remote_place(&self) -> Option<String> {
        let location = self.location.as_ref()?;
        if location.starts_with("git+") {
            return Some(location.trim_end_matches('/').trim_end_matches(".git").into());
        }
        destination::origin_of(location)
    }
}

impl Release {
    /// Whether the operator wrote its entry, with `connect`, `import` or `apply`. A package may have a manifest like one.
    pub fn is_operators_entry(&self) -> bool {
        self.provenance.location.is_none() && destination::is_connected(&self.manifest)
    }

    pub fn load(
        root: &Root,
        id: &ModId,
        digest: &str,
        manifest: &str,
        provenance: Provenance,
        overrides: Overrides,
    ) -> Result<Self> {
        let manifest =
            Manifest::read_foreign("mod.json", manifest.as_bytes(), &Trusting).manifest.ok_or_else(|| {
                Code::Internal
                    .because(format!("the stored manifest of `{id}` is damaged"))
                    .fix("install the mod again")
            })?;
        let folder = root.releases(id).join(digest);
        Ok(Self {
            digest: digest.into(),
            destination: destination::of(&manifest),
            manifest,
            folder,
            provenance,
            overrides,
            setting_schemas: OnceLock::new(),
        })
    }

    /// The same release under another stored policy.
    pub fn with_overrides(&self, overrides: Overrides) -> Self {
        Self {
            digest: self.digest.clone(),
            manifest: self.manifest.clone(),
            folder: self.folder.clone(),
            provenance: self.provenance.clone(),
            overrides,
            destination: self.destination.clone(),
            setting_schemas: OnceLock::new(),
        }
    }

    /// The name under which the store has this release's value.
    pub fn stored_name(&self, kind: ValueKind, key: &str) -> String {
        destination::name(key, self.destination.as_deref().filter(|_| kind == ValueKind::Secret))
    }

    /// The key in a stored name. `None` if the name is that of a secret for another destination.
    pub fn key_in(&self, kind: ValueKind, name: &str) -> Option<String> {
        let (key, destination) = destination::split(name);
        (kind == ValueKind::Setting || destination == self.destination.as_deref()).then(|| key.into())
    }

    pub fn id(&self) -> &ModId {
        &self.manifest.id
    }

    /// False for a remote server, and for a mod with no program.
    pub fn has_process(&self) -> bool {
        self.manifest.program.is_some()
            && !matches!(self.manifest.mcp_server(), Some(McpServer::Remote { .. }))
    }

    /// A label for messages: the version, or else the start of the digest.
    pub fn label(&self) -> &str {
        self.manifest.version.as_deref().unwrap_or(self.digest.get(..12).unwrap_or(&self.digest))
    }

    pub fn setting_schema(&self, key: &str) -> Option<&Schema> {
        let compile = || {
            let settings = self.manifest.settings.iter();
            settings.map(|(key, setting)| (key.clone(), Schema::new(&setting.schema))).collect()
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
