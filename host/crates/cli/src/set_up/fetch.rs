//! Fetches a set-up's sources with the operator's own credentials, for the host to check.

use std::{collections::BTreeSet, env, fs::File, io, io::Seek, path::Path};

use modhost_common::{
    config::{Config, Limits},
    error::{Code, IoContext, Result},
    release::Provenance,
    root::Root,
};
use modhost_package::{
    build, source,
    source::{Contents, FetchedPackage, Source},
};
use modhost_set_up::{Enclosure, ModSetUp, SetUp};

use super::faults::Faults;
use crate::{
    args::{Global, InstallArgs},
    mods::install,
};

#[derive(Default)]
pub struct Fetched {
    pub archives: Vec<Enclosure>,
    /// The archives, one after another.
    pub contents: Option<File>,
    /// The mods whose sources could not be fetched.
    pub failed: BTreeSet<String>,
    /// The mods whose folders have a build that was not asked for.
    unbuilt: BTreeSet<String>,
    pub warnings: Vec<String>,
}

/// Fetches each source that the host needs, and clears `source` in the entries whose source it must not read.
pub async fn sources(
    global: &Global,
    set_up: &mut SetUp,
    installed: &SetUp,
    builds: bool,
    faults: &mut Faults,
) -> Result<Fetched> {
    let root = global.host.is_none().then(|| Root::open(&global.root()?)).transpose()?;
    let limits = root
        .as_ref()
        .map_or(Ok(Limits::default()), |root| Config::load(root.path()).map(|config| config.limits))?;
    let mut fetched = Fetched::default();
    for (id, wanted) in &mut set_up.mods {
        let had = installed.mods.get(id);
        if had.is_some_and(|had| wanted.is_pinned_to(had)) {
            wanted.source = None;
        }
        let Some(written) = wanted.source.clone() else { continue };
        let source = Source::parse(&written)?.with_pre_releases(false, &had.and_then(tag_of));
        let has_build = matches!(&source, Source::Path(path) if has_build(path, &limits));
        fetched.unbuilt.extend((has_build && !builds).then(|| id.clone()));
        // `install --build` leaves files out of any folder, and the pin may be of what it kept.
        let is_pinned_to_less = || matches!(&source, Source::Path(path) if misses_pin(path, wanted, &limits));
        let build = builds && (has_build || is_pinned_to_less());
        let fetched_package = match &source {
            Source::Path(path) if !path.exists() => {
                let fix = if root.as_ref().is_some_and(|root| root.drop_ins().join(id).is_dir()) {
                    "to use the drop-in of this name, run `modhost reload`, and remove `source`"
                } else {
                    "name a folder or an archive; a relative path starts at this file's folder"
                };
                Err(Code::InvalidPackage.because(format!("{written} does not exist")).fix(fix))
            }
            // The host reads it where it is.
            Source::Path(_) if root.is_some() && !build => continue,
            _ => {
                // For a download, the pinned digest serves as the checksum.
                let sha256 = wanted.digest.clone().filter(|_| matches!(source, Source::Url(_)));
                install::fetch(
                    &source,
                    &InstallArgs { build, sha256, ..InstallArgs::default() },
                    root.as_ref(),
                    &limits,
                )
                .await
            }
        };
        // The location leaves out the URL's query, which may be a credential.
        wanted.source = fetched_package.is_ok().then(|| source.location());
        match fetched_package {
            Ok(fetched_package) => fetched.enclose(id, fetched_package)?,
            Err(error) if wanted.digest.is_some() && had.is_some_and(|had| had.digest == wanted.digest) => {
                fetched
                    .warnings
                    .push(format!("`{id}` has its pinned release, and keeps it, though {}", error.message));
            }
            Err(error) => {
                faults.add(&["mods", id, "source"], error.message(), &fetched.fix_for(id, error.hint()));
                fetched.failed.insert(id.clone());
            }
        }
    }
    Ok(fetched)
}

/// The repository and the tag that an installed mod came from.
fn tag_of(installed: &ModSetUp) -> Option<Provenance> {
    let (location, revision) = installed.source.as_ref()?.rsplit_once('#')?;
    Some(Provenance {
        location: Some(location.into()),
        revision: Some(revision.into()),
        ..Provenance::default()
    })
}

fn has_build(folder: &Path, limits: &Limits) -> bool {
    build::read_manifest(folder, limits)
        .is_ok_and(|inspected| inspected.manifest.build.is_some() || folder.join("Cargo.toml").is_file())
}

fn misses_pin(folder: &Path, wanted: &ModSetUp, limits: &Limits) -> bool {
    let digest = || build::Built::as_it_is(folder)?.digest(limits);
    wanted.digest.as_ref().is_some_and(|pin| digest().is_ok_and(|digest| digest != *pin))
}

impl Fetched {
    /// The fix for a fault in the mod's source. The error's own `hint` is written for `install`, so it is adapted.
    pub fn fix_for(&self, id: &str, hint: Option<&str>) -> String {
        match hint {
            None if self.unbuilt.contains(id) => "to build the folder first, add --build".into(),
            None => "correct the package, or name another".into(),
            Some(hint) => hint.replace("give the file's checksum with --sha256", "add its `digest`"),
        }
    }

    fn enclose(
        &mut self,
        id: &str,
        FetchedPackage { contents, name, provenance, signature, warning }: FetchedPackage,
    ) -> Result<()> {
        let Contents::Archive(mut archive) = contents else {
            return Err(modhost_package::has_no_checksum(&name));
        };
        let mut all = self.contents.take().map_or_else(|| source::spool_in(&env::temp_dir()), Ok)?;
        let bytes =
            archive.rewind().and_then(|()| io::copy(&mut archive, &mut all)).cannot("copy", name.as_ref())?;
        self.archives.push(Enclosure { mod_id: id.into(), bytes, revision: provenance.revision, signature });
        self.contents = Some(all);
        self.warnings.extend(warning.map(|warning| format!("`{id}`: {warning}")));
        Ok(())
    }
}
