//! Getting a package from its source, and finding a newer one there.

use std::fs::File;

use modhost_common::{
    error::{Code, Error, Result},
    release::Provenance,
};
use modhost_package::source::{
    Contents, FetchedPackage, Fetching, Source, lacks_query, tags, tags::PreReleases,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Installed, cancellation, install_fetched};
use crate::engine::Engine;

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct InstallRequest {
    /// An `https://` URL, `git+URL[#TAG]`, or the absolute path of a folder or an archive on the host's machine.
    pub source: String,
    /// What the archive's SHA-256 must be.
    pub sha256: Option<String>,
    /// What the package's id must be.
    pub id: Option<String>,
    #[serde(default)]
    pub enable: bool,
    #[serde(default)]
    pub allow_new_permissions: bool,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Upload {
    /// Where the archive came from, as a `source` is written.
    pub location: Option<String>,
    /// The git tag that it was made of.
    pub revision: Option<String>,
    /// The text of its `.minisig` file.
    pub signature: Option<String>,
    /// What its SHA-256 must be.
    pub sha256: Option<String>,
    /// What the package's id must be.
    pub id: Option<String>,
    #[serde(default)]
    pub enable: bool,
    #[serde(default)]
    pub allow_new_permissions: bool,
}

/// What a mod's git source has.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Latest {
    /// The tag that is installed.
    pub current: String,
    /// The highest release. From a pre-release that has none after it, the highest pre-release.
    pub latest: String,
    pub outdated: bool,
    /// What to install, to have that.
    pub source: String,
}

impl InstallRequest {
    /// The source's location, for the audit trail.
    pub fn location(&self) -> Option<String> {
        Source::parse(&self.source).ok().map(|source| source.location())
    }
}

impl Upload {
    pub fn location(&self) -> Option<String> {
        Source::parse(self.location.as_ref()?).ok().map(|source| source.location())
    }
}

impl Latest {
    /// `None` for a mod that did not come from a version's tag.
    pub async fn of(
        provenance: &Provenance,
        asks_for_pre_releases: bool,
        may_ask: bool,
    ) -> Option<Result<Self>> {
        let current = provenance.revision.clone().filter(|tag| tags::version_in(tag).is_some())?;
        let Source::Git { repository, .. } = Source::parse(provenance.location.as_ref()?).ok()? else {
            return None;
        };
        let pre_releases = PreReleases::new(asks_for_pre_releases, Some(&current));
        Some(repository.highest_tag(&pre_releases, may_ask).await.map(|latest| Self {
            outdated: tags::is_higher(&latest, &current),
            source: format!("{}#{latest}", repository.location()),
            current,
            latest,
        }))
    }

    pub fn has_no_tags(id: &str, provenance: &Provenance) -> Error {
        let error = Code::Conflict.because(format!("`{id}` was not installed from a version's git tag"));
        let revision =
            provenance.revision.as_ref().map(|revision| format!("#{revision}")).unwrap_or_default();
        // A URL whose query was not stored would not work in a command.
        let location = provenance.location.as_ref().filter(|location| !lacks_query(location));
        match location.map(|location| format!("{location}{revision}")) {
            Some(source) => error.fix(format!(
                "to get what is there now, run `modhost install {}`",
                modhost_protocol::shell::quote(&source)
            )),
            None => error.fix("install or connect its new release in its place"),
        }
    }
}

pub async fn from_source(engine: &Engine, request: InstallRequest) -> Result<Installed> {
    install_fetched(engine, cancellation::interrupting(fetch(engine, &request)).await?, request).await
}

pub async fn fetch(engine: &Engine, request: &InstallRequest) -> Result<FetchedPackage> {
    let source = source(engine, &request.source).await?;
    match &source {
        Source::Path(path) if !path.is_absolute() => {
            let message = format!("the source {} is not an absolute path", path.display());
            return Err(Code::InvalidArguments
                .because(message)
                .fix("write it in full, as the host's machine has it"));
        }
        Source::Git { .. } if request.sha256.is_some() => {
            return Err(modhost_package::has_no_checksum(&source.location()));
        }
        _ => {}
    }
    let folder = engine.root().staging();
    let limits = &engine.limits();
    let is_pinned = request.sha256.is_some();
    let how = Fetching { folder: &folder, limits, may_ask: false, is_pinned, on_progress: &|_, _| () };
    source.fetch(&how).await
}

/// Parses a source. For a repository with no tag, it makes sure that a mod on a pre-release is not downgraded to an
/// earlier release.
pub async fn source(engine: &Engine, written: &str) -> Result<Source> {
    let source = Source::parse(written)?;
    if !source.is_untagged() {
        return Ok(source);
    }
    let installed = engine.store().all_installed().await?;
    Ok(source.with_pre_releases(false, installed.iter().map(|record| &record.current.provenance)))
}

pub async fn from_upload(engine: &Engine, archive: File, upload: Upload) -> Result<Installed> {
    let location = upload.location();
    let Upload { revision, signature, sha256, id, enable, allow_new_permissions, .. } = upload;
    let name = match (&location, &revision) {
        (Some(location), Some(revision)) => format!("{location}#{revision}"),
        (location, _) => location.clone().unwrap_or("the upload".into()),
    };
    let provenance = Provenance { location, revision, ..Provenance::default() };
    let package =
        FetchedPackage { contents: Contents::Archive(archive), name, provenance, signature, warning: None };
    install_fetched(
        engine,
        package,
        InstallRequest { source: String::new(), sha256, id, enable, allow_new_permissions },
    )
    .await
}

/// Asks the mod's repository, with the git credentials of the host's user.
pub async fn latest(engine: &Engine, name: &str) -> Result<Latest> {
    let provenance = engine.find(name).await?.current.provenance;
    Latest::of(&provenance, false, false).await.unwrap_or_else(|| Err(Latest::has_no_tags(name, &provenance)))
}
