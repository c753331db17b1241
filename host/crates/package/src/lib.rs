//! Turns any source and format into the files of a release, with one manifest.
//!
//! This crate is a part of [`modhost`](https://docs.rs/modhost), and has no stable API of its own.

pub mod archive;
pub mod build;
pub mod folder;
pub mod manifest;
pub mod servers;
pub mod source;
pub mod transfer;

use std::{
    fs,
    fs::File,
    io,
    io::Seek,
    path::{Path, PathBuf},
};

use cap_std::{ambient_authority, fs::Dir};
use modhost_common::{
    config::{Config, Limits},
    error::{Code, Error, IoContext, Result},
    release::Provenance,
    root::Root,
    util::{files, random},
};
use modhost_protocol::{manifest::Installer, text::excerpt};

use self::{
    folder::{Folder, exclusions::Purpose},
    manifest::{Inspected, foreign},
    source::{Contents, FetchedPackage, signature, signature::Signer},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// modhost's own format, which is also BURROW's.
    Mod,
    Biorouter,
    Bundle,
}

/// A checked copy of a package, not yet installed. Dropping it removes the copy.
pub struct Staged {
    pub inspected: Inspected,
    pub digest: String,
    pub provenance: Provenance,
    folder: Temporary,
}

/// A folder in `staging/`, which is removed when this is dropped.
pub struct Temporary(PathBuf);

/// The digest that [`stage`] would give, without the copy.
pub fn digest_of(source: &Path, root: &Root, limits: &Limits) -> Result<String> {
    Folder::open(source, Purpose::Install, &[root.path()], limits)?.digest(None)
}

/// Copies a package and checks the copy, so that what was checked is what runs. It blocks.
pub fn stage(
    fetched_package: FetchedPackage,
    sha256: Option<&str>,
    root: &Root,
    config: &Config,
) -> Result<Staged> {
    let FetchedPackage { mut contents, name, provenance, signature, warning } = fetched_package;
    let mut signer = Signer::Nobody;
    match &mut contents {
        Contents::Archive(file) if sha256.is_some() || signature.is_some() => {
            let mut copy = source::spool_in(&root.staging())?;
            file.rewind().and_then(|()| io::copy(file, &mut copy)).cannot("copy", name.as_ref())?;
            if let Some(expected) = sha256 {
                check_sha256(&copy, &name, expected)?;
            }
            signer = signature
                .map_or(Ok(signer), |signature| signature::verify(&copy, &name, &signature, config))?;
            *file = copy;
        }
        Contents::Folder(_) if sha256.is_some() => return Err(has_no_checksum(&name)),
        _ => {}
    }
    let admitted = signer.admit(&name, config).map_err(|error| warning.iter().fold(error, Error::during));
    let mut warnings = Vec::from_iter(admitted?.into_iter().chain(warning));
    let mut staged = match contents {
        Contents::Folder(folder) => stage_folder(&folder, Purpose::Install, root, &config.limits)?,
        Contents::Archive(file) => stage_archive(&file, &name, root, &config.limits)?,
    };
    for requirement in &staged.inspected.requirements {
        warnings.extend(requirement.check(&name)?);
    }
    warnings.extend(check_tag(&staged.inspected, &name, &provenance)?);
    staged.inspected.warnings.extend(warnings);
    let signed_by = if let Signer::Trusted(key) = signer { Some(key) } else { None };
    Ok(Staged { provenance: Provenance { signed_by, date: staged.provenance.date, ..provenance }, ..staged })
}

pub fn has_no_checksum(name: &str) -> Error {
    Code::InvalidArguments
        .because(format!("{name} is no file, so it has no SHA-256"))
        .fix("leave out --sha256")
}

fn check_sha256(file: &File, name: &str, written: &str) -> Result<()> {
    // Also accepts a whole line of `sha256sum`'s output.
    let expected =
        written.split_whitespace().next().unwrap_or_default().trim_start_matches("sha256:").to_lowercase();
    if expected.len() != 64 || hex::decode(&expected).is_err() {
        return Err(Code::InvalidArguments
            .because(format!("`{}` is not a SHA-256", excerpt(written)))
            .fix("give its 64 hex digits"));
    }
    match source::sha256_of(file).cannot("read", name.as_ref())? {
        found if found == expected => Ok(()),
        found => Err(Code::InvalidPackage
            .because(format!("the SHA-256 of {name} is {found}, and not {expected}"))
            .fix("it is another file than the one that you meant; check both")),
    }
}

/// Compares the manifest's version with the git tag. A mismatch is an error in our format, and a warning in others.
fn check_tag(inspected: &Inspected, name: &str, provenance: &Provenance) -> Result<Option<String>> {
    let tagged = provenance.revision.as_deref().and_then(source::tags::version_in);
    let differing =
        inspected.manifest.version.as_deref().zip(tagged).filter(|(stated, tagged)| stated != tagged);
    let fault = differing
        .map(|(stated, _)| format!("the manifest in {name} has the version {stated}, unlike its tag"));
    match fault {
        Some(fault) if inspected.format == Format::Mod => {
            Err(Code::InvalidPackage.because(fault).fix("make the two equal, and tag that"))
        }
        warning => Ok(warning),
    }
}

fn stage_archive(file: &File, name: &str, root: &Root, limits: &Limits) -> Result<Staged> {
    let (unpacked, folder) = Temporary::new(root)?;
    let package: PathBuf =
        unpacked.0.join(archive::unpack(file, name, &folder, limits)?).components().collect();
    let as_named = |message: &str| message.replace(&*package.to_string_lossy(), name);
    let mut staged = stage_folder(&package, Purpose::Keep, root, limits).map_err(|error| Error {
        message: as_named(&error.message),
        hint: error.hint.as_deref().map(as_named),
        ..error
    })?;
    let Inspected { warnings, check_errors, .. } = &mut staged.inspected;
    warnings.iter_mut().chain(check_errors).for_each(|warning| *warning = as_named(warning));
    Ok(staged)
}

/// Stages a package that consists only of this manifest. It blocks.
pub fn stage_manifest(manifest: &serde_json::Value, root: &Root, limits: &Limits) -> Result<Staged> {
    let (folder, package) = Temporary::new(root)?;
    package.write("mod.json", format!("{manifest:#}\n")).cannot("write in", &folder.0)?;
    let place = format!("{}/", folder.0.display());
    stage_folder(&folder.0, Purpose::Keep, root, limits)
        .map(|staged| Staged { provenance: Provenance::default(), ..staged })
        .map_err(|error| Error { message: error.message.replace(&place, ""), ..error })
}

fn stage_folder(source: &Path, purpose: Purpose, root: &Root, limits: &Limits) -> Result<Staged> {
    // Inspect before copying too, so that naming the wrong folder fails quickly.
    manifest::inspect(&open_source(source)?, source, limits, true)?;
    let (folder, copy) = Temporary::new(root)?;
    let package = Folder::open(source, purpose, &[root.path()], limits)?;
    let digest = package.digest(Some(&copy))?;
    let mut inspected = manifest::inspect(&copy, source, limits, true)?;
    inspected.warnings.extend(package.warning());
    if inspected.manifest.dependencies == Some(Installer::Uv) && package.dir.exists(".venv") {
        inspected
            .check_errors
            .push(format!("{} is left out, since each host makes its own", source.join(".venv").display()));
    }
    Ok(Staged {
        inspected,
        digest,
        provenance: Provenance { date: package.date(), ..Provenance::default() },
        folder,
    })
}

/// Returns the package's folder. `source` is that folder, or the manifest in it.
pub fn package_folder(source: &Path) -> Result<PathBuf> {
    let source = std::path::absolute(source).cannot("resolve", source)?;
    let is_manifest = modhost_protocol::manifest::FILE_NAMES
        .iter()
        .chain(&[foreign::FILE_NAME])
        .any(|name| source.ends_with(name));
    Ok(source.parent().filter(|_| is_manifest && source.is_file()).unwrap_or(&source).components().collect())
}

fn open_source(source: &Path) -> Result<Dir> {
    Dir::open_ambient_dir(source, ambient_authority()).map_err(|error| {
        let why = match error.kind() {
            io::ErrorKind::NotFound => "does not exist".into(),
            io::ErrorKind::NotADirectory => "is not a folder".into(),
            _ => format!("cannot be opened: {error}"),
        };
        Code::InvalidPackage
            .because(format!("{} {why}", source.display()))
            .fix("name the folder that holds mod.json")
    })
}

fn check_size(package: &Path, bytes: u64, entries: usize, limits: &Limits) -> Result<()> {
    let passed = if bytes > limits.package_bytes {
        format!("{} bytes (limits.package_bytes)", limits.package_bytes)
    } else if entries > limits.package_entries {
        format!("{} entries (limits.package_entries)", limits.package_entries)
    } else {
        return Ok(());
    };
    let message = format!("{} holds more than the limit of {passed}", package.display());
    Err(Code::TooLarge.because(message).fix("name what the mod does not need to run in a .modignore"))
}

impl Format {
    /// The file extension of this format's archives.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Mod => "zip",
            Self::Biorouter => "brxt",
            Self::Bundle => "mcpb",
        }
    }
}

impl Staged {
    /// Moves the copy to its place among the releases, whole and durably. It blocks.
    pub fn publish(&self, root: &Root, limits: &Limits) -> Result<()> {
        let target = root.releases(&self.inspected.manifest.id).join(&self.digest);
        let digest = || Folder::open(&target, Purpose::Keep, &[], limits)?.digest(None);
        if target.exists() && digest().is_ok_and(|digest| digest == self.digest) {
            return Ok(());
        }
        // Installing again mends a release whose files were damaged.
        files::remove_tree(&target).and_then(|()| self.folder.move_to(&target)).cannot("write", &target)
    }
}

impl Temporary {
    fn new(root: &Root) -> Result<(Self, Dir)> {
        let folder = Self(root.staging().join(random::hex::<8>()));
        files::create_private_dir(&folder.0).cannot("make", &folder.0)?;
        let opened = Dir::open_ambient_dir(&folder.0, ambient_authority()).cannot("open", &folder.0)?;
        Ok((folder, opened))
    }

    /// Moves the folder, atomically and durably, to a place among a mod's releases.
    fn move_to(&self, target: &Path) -> io::Result<()> {
        let releases = target.parent().unwrap_or(target);
        files::create_private_dir(releases)?;
        files::sync_tree(&self.0)?;
        fs::rename(&self.0, target)?;
        files::sync_parent(target).and_then(|()| files::sync_parent(releases))
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        _ = files::remove_tree(&self.0);
    }
}
