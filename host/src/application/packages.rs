//! Installing, with and without a person's consent.

use std::{fmt, path::Path};

use modhost_common::error::{Error, IoContext, Result};
use modhost_engine::{
    audit::About,
    operations::{
        install::{self, InstallRequest, Staged, verbs::INSTALL},
        releases,
    },
};

use super::{Host, ModStatus};

/// A package that has been fetched and checked, and has not run. [`Host::inspect`] makes one.
///
/// It is the host's own copy, so what is installed is what was shown. Dropping it deletes the copy.
#[non_exhaustive]
pub struct Package {
    /// The mod's id.
    pub id: String,
    /// Its name, for people.
    pub name: String,
    /// The version of this release.
    pub version: Option<String>,
    /// What it does, for people.
    pub description: Option<String>,
    /// All that it would be allowed, as phrases that each complete "It may".
    pub permissions: Vec<String>,
    /// Those that the installed release lacks. For a new mod, that is all of them.
    pub new_permissions: Vec<String>,
    /// Set if it would also get the secrets of a mod from another source. It is a sentence to show.
    pub takeover: Option<String>,
    staged: Staged,
}

impl Host {
    /// Installs the mod in a folder or an archive, or upgrades the one with its id, and returns that id.
    ///
    /// A new mod is disabled. An upgrade that fails, or that asks for more permissions, changes nothing.
    pub async fn install(&self, source: impl AsRef<Path>) -> Result<String, Error> {
        let source = absolute(source.as_ref())?;
        let about = About { subject: Some(source.clone()), ..About::default() };
        let staged = match self.stage(source).await {
            Ok(staged) => staged,
            Err(error) => return self.change(INSTALL.action(), about, async |_| Err(error)).await,
        };
        Ok(self.install_staged(staged, false).await?.id)
    }

    /// Fetches a package, so that a person can see what it asks for. The source is a folder, an archive, an `https://`
    /// URL or `git+URL#TAG`.
    pub async fn inspect(&self, source: &str) -> Result<Package, Error> {
        let engine = self.engine();
        let is_remote = source.contains("://") || source.starts_with("git+");
        let staged = self.stage(if is_remote { source.into() } else { absolute(source.as_ref())? }).await?;
        let release = install::release_of(engine, &staged).await?;
        releases::check_release(engine, &release).await?;
        let installed = engine.store().installed(release.id()).await?;
        let wanted = engine.context().permissions(&release).await?;
        let manifest = &release.manifest;
        Ok(Package {
            id: manifest.id.to_string(),
            name: manifest.name.clone(),
            version: manifest.version.clone(),
            description: manifest.description.clone(),
            permissions: releases::gained(engine, None, &release, &wanted).await?,
            new_permissions: releases::gained(engine, installed.as_ref(), &release, &wanted).await?,
            takeover: releases::destinations::check_source(engine, &release)
                .await
                .err()
                .map(|error| error.message),
            staged,
        })
    }

    /// Installs a package with all that it asks for, or upgrades the mod with its id. A new mod is disabled. An upgrade
    /// that fails changes nothing.
    pub async fn install_with_consent(&self, package: Package) -> Result<ModStatus, Error> {
        self.install_staged(package.staged, true).await
    }

    async fn stage(&self, source: String) -> Result<Staged> {
        let fetched =
            install::fetch(self.engine(), &InstallRequest { source, ..InstallRequest::default() }).await?;
        install::stage(self.engine(), fetched, None).await
    }

    async fn install_staged(&self, staged: Staged, allow_new_permissions: bool) -> Result<ModStatus> {
        let subject = staged.provenance.location.clone();
        let name = subject.clone().unwrap_or_else(|| "the package".into());
        let about =
            About { mod_id: Some(staged.inspected.manifest.id.to_string()), subject, ..About::default() };
        let request = InstallRequest { allow_new_permissions, ..InstallRequest::default() };
        let installing =
            async move |engine| install::install_requested(&engine, staged, &name, request).await;
        Ok(ModStatus::of(self.change(INSTALL.action(), about, installing).await?.status))
    }
}

fn absolute(path: &Path) -> Result<String> {
    Ok(std::path::absolute(path).cannot("resolve", path)?.to_string_lossy().into())
}

impl fmt::Debug for Package {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Package")
            .field("id", &self.id)
            .field("version", &self.version)
            .finish_non_exhaustive()
    }
}
