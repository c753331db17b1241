//! Builds a package for its author. Only the command line does this; a host never runs a build.

mod npm;

use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Stdio,
};

use cap_std::{ambient_authority, fs::Dir};
use modhost_common::{
    config::Limits,
    error::{Code, Error, IoContext, Result},
    util::files,
};
use modhost_protocol::{
    PackagePath,
    manifest::{Installer, Manifest, Program},
};
use modhost_sandbox::{egress::Egress, process};
use serde::Deserialize;
use tempfile::TempDir;
use tokio::process::Command;

use crate::{
    archive,
    folder::{Folder, exclusions, exclusions::Purpose},
    manifest,
    manifest::Inspected,
    open_source, package_folder,
    source::{Contents, FetchedPackage, spool_in},
};

const HOST_SECRETS: [&str; 6] = [
    "MODHOST_CLIENT_SECRET",
    "MODHOST_DATABASE_URL",
    "MODHOST_MASTER_KEY",
    "MODHOST_NEW_MASTER_KEY",
    "MODHOST_OPERATOR_TOKEN",
    "MODHOST_TOKEN",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Profile {
    Debug,
    Release,
    /// Nothing is built, and an empty file stands in for the server: its author runs that by hand.
    Without,
}

/// A package that is ready to install: the same files whether it is then run, checked or packed.
pub struct Built {
    source: PathBuf,
    /// A copy with Cargo's binary at `server`, so that the author's folder is unchanged. A ZIP file needs no copy.
    copy: Option<TempDir>,
}

impl Built {
    pub fn as_it_is(source: &Path) -> Result<Self> {
        Ok(Self { source: package_folder(source)?, copy: None })
    }

    pub fn path(&self) -> &Path {
        self.copy.as_ref().map_or(&self.source, TempDir::path)
    }

    /// Replaces the copy's path in a message with the author's own folder.
    pub fn as_authored(&self, message: &str) -> String {
        message.replace(&*self.path().to_string_lossy(), &self.source.to_string_lossy())
    }

    /// Packs the build into one file, for a host that may not see this machine's folders.
    pub fn into_package(self, limits: &Limits) -> Result<FetchedPackage> {
        let fetched_package = FetchedPackage::at(&self.source)?;
        if matches!(fetched_package.contents, Contents::Archive(_)) {
            return Ok(fetched_package);
        }
        manifest::inspect(&open_source(self.path())?, &self.source, limits, true)?;
        let package = Folder::open(self.path(), Purpose::Install, &[], limits)?;
        let file = spool_in(&std::env::temp_dir())?;
        archive::write::tar(&package, &file).cannot("pack", &self.source)?;
        Ok(FetchedPackage {
            contents: Contents::Archive(file),
            warning: package.warning(),
            ..fetched_package
        })
    }

    pub fn digest(&self, limits: &Limits) -> Result<String> {
        Folder::open(self.path(), Purpose::Install, &[], limits)?.digest(None)
    }

    /// Writes the ZIP file, and returns its SHA-256.
    pub fn pack(&self, output: &Path, limits: &Limits) -> Result<String> {
        archive::write::zip(&Folder::open(self.path(), Purpose::Install, &[], limits)?, output)
    }
}

/// Reads the manifest of a folder whose files may not have been built yet.
pub fn read_manifest(source: &Path, limits: &Limits) -> Result<Inspected> {
    let source = package_folder(source)?;
    manifest::inspect(&open_source(&source)?, &source, limits, false)
}

/// Runs the manifest's `build`, or else that of the folder's npm project or Cargo package. Their output goes to standard error.
pub async fn build(
    source: &Path,
    profile: Profile,
    left_out: Option<&Path>,
    limits: &Limits,
) -> Result<Built> {
    let Built { source, .. } = Built::as_it_is(source)?;
    if source.is_file() {
        return Ok(Built { source, copy: None });
    }
    let manifest = read_manifest(&source, limits)?.manifest;
    let server = compile(&source, &manifest, profile).await?;
    let copy = TempDir::with_prefix("modhost-build-").cannot("make a folder in", &std::env::temp_dir())?;
    let folder = Dir::open_ambient_dir(&copy, ambient_authority()).cannot("open", copy.path())?;
    let left_out: Vec<_> = left_out.into_iter().chain([copy.path()]).collect();
    Folder::open(&source, Purpose::Distribute, &left_out, limits)?.digest(Some(&folder))?;
    server.iter().try_for_each(|(path, binary)| place(&folder, path, binary).cannot("pack", binary))?;
    exclusions::keep_credentials(&folder).cannot("write in", copy.path())?;
    manifest::inspect(&folder, &source, limits, true)?;
    Ok(Built { source, copy: Some(copy) })
}

/// Returns a file that is to go at `server`.
async fn compile<'a>(
    source: &Path,
    manifest: &'a Manifest,
    profile: Profile,
) -> Result<Option<(&'a PackagePath, PathBuf)>> {
    if manifest.dependencies == Some(Installer::Npm) && profile != Profile::Without {
        npm::install(source).await?;
        if manifest.build.is_none() {
            return npm::build(source).await.map(|()| None);
        }
    }
    match (manifest.build.as_deref(), &manifest.program) {
        (None, Some(program)) if program.is_burrow() => Ok(None),
        (_, Some(program @ Program::Server(server)))
            if profile == Profile::Without && !program.is_burrow() =>
        {
            Ok(Some((server, "/dev/null".into())))
        }
        (Some([program, arguments @ ..]), _) if profile != Profile::Without => {
            let path = if program.contains('/') { source.join(program) } else { program.into() };
            run(Command::new(path).args(arguments).current_dir(source).stdout(io::stderr()))
                .await
                .map(|_| None)
        }
        (_, Some(Program::Server(server))) if source.join("Cargo.toml").is_file() => {
            Ok(Some((server, cargo_build(source, server, profile).await?)))
        }
        _ => Ok(None),
    }
}

/// Returns what the command printed, if that is piped.
async fn run(command: &mut Command) -> Result<Vec<u8>> {
    let program = modhost_protocol::text::one_line(&command.as_std().get_program().to_string_lossy());
    // Dependencies' build scripts see these variables, and often print them.
    let egress = Egress::proxies().map_err(|why| failed(&why))?;
    command.envs(&egress.variables);
    for name in HOST_SECRETS {
        command.env_remove(name);
    }
    let ran = process::run_as_group(command.stdin(Stdio::null())).await;
    let (status, output) = ran.map_err(|error| {
        failed(&format!("cannot run `{program}`: {error}"))
            .fix("install it, or correct `build` in the manifest")
    })?;
    if !status.success() {
        return Err(failed(&format!("`{program}` ended with {status}")).fix("its output is above"));
    }
    Ok(output)
}

async fn cargo_build(source: &Path, server: &PackagePath, profile: Profile) -> Result<PathBuf> {
    #[derive(Deserialize)]
    struct Artifact {
        executable: PathBuf,
    }

    let mut cargo = Command::new("cargo");
    cargo
        .args(["build", "--message-format=json-render-diagnostics"])
        .current_dir(source)
        .stdout(Stdio::piped());
    let messages = run(cargo.args((profile == Profile::Release).then_some("--release"))).await?;
    let artifacts =
        messages.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
    let binaries: Vec<_> = artifacts.map(|Artifact { executable }| executable).collect();
    let named = binaries.iter().find(|binary| binary.file_name() == server.as_ref().file_name());
    named.or(binaries.first().filter(|_| binaries.len() == 1)).cloned().ok_or_else(|| {
        failed(&format!("cargo made {} binaries, and none is named like `{server}`", binaries.len()))
            .fix("end `server` in the manifest with the name of the mod's binary")
    })
}

fn place(package: &Dir, server: &PackagePath, binary: &Path) -> io::Result<()> {
    if let Some(parent) = server.as_ref().parent() {
        package.create_dir_all(parent)?;
    }
    files::unless_missing(package.remove_file(server))?;
    let mut placed = package.create(server)?.into_std();
    io::copy(&mut fs::File::open(binary)?, &mut placed)?;
    placed.set_permissions(fs::Permissions::from_mode(0o555))
}

fn failed(why: &str) -> Error {
    Code::InvalidPackage.because(format!("the build failed: {why}"))
}
