//! Builds a package for its author. Only the command line does this; a host never runs a build.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use cap_std::{ambient_authority, fs::Dir};
use modhost_protocol::{PackagePath, manifest::Program};
use serde::Deserialize;
use tempfile::TempDir;

use super::{folder, manifest};
use crate::{
    config::Limits,
    error::{Code, Error, IoContext, Result},
    files,
    root::Root,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Profile {
    Debug,
    Release,
}

/// A folder that is ready to install.
pub enum Built {
    InPlace(PathBuf),
    /// The source's files with Cargo's binary at `server`, so that the author's folder stays as it was.
    Assembled(TempDir),
}

impl Built {
    pub fn folder(&self) -> &Path {
        match self {
            Self::InPlace(folder) => folder,
            Self::Assembled(folder) => folder.path(),
        }
    }
}

/// Runs the manifest's `build`, or else Cargo if the folder is a Cargo package. Their output goes to standard error.
pub fn build(source: &Path, profile: Profile, root: Option<&Root>, limits: &Limits) -> Result<Built> {
    let source = super::package_folder(source)?;
    let manifest = manifest::inspect(&folder::open_source(&source)?, &source, limits, false)?.manifest;
    match (manifest.build.as_deref(), &manifest.program) {
        (Some([program, arguments @ ..]), _) => {
            let path = if program.contains('/') { source.join(program) } else { program.into() };
            run(Command::new(path).args(arguments).current_dir(&source).stdout(io::stderr()))?;
            Ok(Built::InPlace(source))
        }
        (_, Some(Program::Server(server))) if source.join("Cargo.toml").is_file() => {
            let binary = cargo_build(&source, server, profile)?;
            assemble(&source, server, &binary, root, limits).map(Built::Assembled)
        }
        _ => Ok(Built::InPlace(source)),
    }
}

fn run(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).stderr(Stdio::inherit()).output().map_err(|error| {
        failed(&format!("cannot run `{program}`: {error}"))
            .fix("install it, or correct `build` in the manifest")
    })?;
    if !output.status.success() {
        return Err(failed(&format!("`{program}` ended with {}", output.status)).fix("its output is above"));
    }
    Ok(output.stdout)
}

fn cargo_build(source: &Path, server: &PackagePath, profile: Profile) -> Result<PathBuf> {
    #[derive(Deserialize)]
    struct Artifact {
        executable: PathBuf,
    }

    let mut cargo = Command::new("cargo");
    cargo
        .args(["build", "--message-format=json-render-diagnostics"])
        .current_dir(source)
        .stdout(Stdio::piped());
    let messages = run(cargo.args((profile == Profile::Release).then_some("--release")))?;
    let artifacts =
        messages.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
    let binaries: Vec<_> = artifacts.map(|Artifact { executable }| executable).collect();
    let named = binaries.iter().find(|binary| binary.file_name() == server.as_ref().file_name());
    named.or(binaries.first().filter(|_| binaries.len() == 1)).cloned().ok_or_else(|| {
        failed(&format!("cargo made {} binaries, and none is named like `{server}`", binaries.len()))
            .fix("end `server` in the manifest with the name of the mod's binary")
    })
}

fn assemble(
    source: &Path,
    server: &PackagePath,
    binary: &Path,
    root: Option<&Root>,
    limits: &Limits,
) -> Result<TempDir> {
    let assembled =
        TempDir::with_prefix("modhost-build-").cannot("make a folder in", &std::env::temp_dir())?;
    let copy = Dir::open_ambient_dir(&assembled, ambient_authority()).cannot("open", assembled.path())?;
    folder::Folder::open(source, root, limits)?.digest(Some(&copy))?;
    let place = || {
        server.as_ref().parent().into_iter().try_for_each(|parent| copy.create_dir_all(parent))?;
        files::unless_missing(copy.remove_file(server))?;
        let (mut from, mut to) = (fs::File::open(binary)?, copy.create(server)?.into_std());
        io::copy(&mut from, &mut to)?;
        to.set_permissions(from.metadata()?.permissions())
    };
    place().cannot("pack", binary)?;
    Ok(assembled)
}

fn failed(why: &str) -> Error {
    Code::InvalidPackage.because(format!("the build failed: {why}"))
}
