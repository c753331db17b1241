//! A release's installed dependencies. They are made in place, since a virtual environment cannot be moved.
//!
//! In `envs/<id>/<digest>/`, each resolution has a folder, which its build may write, and markers beside it, which
//! nothing but the host may.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs,
    path::PathBuf,
    sync::Arc,
};

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use modhost_common::{
    error::{Code, IoContext, Result},
    release::{Release, Sandbox},
    root::Root,
    util::files,
};
use modhost_protocol::manifest::{Installer, Program};
use modhost_sandbox::{logs::ModLog, program};

use super::{Runtime, installer, npm, uv};

const LATEST: &str = "latest";
/// The file that names the resolution on which the release has started successfully.
const PROVEN: &str = "proven";

#[derive(Clone)]
pub struct Dependencies {
    installer: Installer,
    of_release: PathBuf,
    /// If set, only versions that were published by the end of this day are used.
    pub as_of: Option<Date>,
    /// The release has started successfully on these.
    pub has_started: bool,
    /// Flags for `uv sync` that choose extras and groups.
    selection: Vec<String>,
}

impl Dependencies {
    /// The dependencies that the release has started on before, or else the latest. `None` if it has none.
    pub fn of(release: &Release, root: &Root) -> Option<Self> {
        let installer = release.manifest.dependencies?;
        let of_release = root.environments(release.id()).join(&release.digest);
        let proven = fs::read_to_string(of_release.join(PROVEN)).ok();
        Some(Self {
            installer,
            of_release,
            selection: uv::selection(
                &release.manifest.program.as_ref().map(Program::words).unwrap_or_default(),
            ),
            has_started: proven.is_some(),
            as_of: proven.and_then(|name| name.parse().ok()),
        })
    }

    /// The dependencies to try if the release does not start. Without a lock file, it may have been given
    /// versions that are newer than itself.
    pub fn fallback(&self, release: &Release) -> Option<Self> {
        let today = Timestamp::now().to_zoned_datetime(TimeZone::UTC).date();
        let date = release.provenance.date.filter(|date| *date < today)?;
        let is_locked = self.installer == Installer::Npm || release.folder.join("uv.lock").exists();
        let is_open = !self.has_started && self.as_of.is_none() && !is_locked;
        is_open.then(|| Self { as_of: Some(date), ..self.clone() })
    }

    pub fn programs(&self) -> PathBuf {
        match self.installer {
            Installer::Uv => uv::virtual_environment(&self.folder()).join("bin"),
            Installer::Npm => installer::project(&self.folder()).join("node_modules/.bin"),
        }
    }

    /// The copy of the package that runs in place of the release, if one does. Node looks for a module's imports only in
    /// the folders above it.
    pub fn running_copy(&self) -> Option<PathBuf> {
        (self.installer == Installer::Npm).then(|| installer::project(&self.folder()))
    }

    pub(super) fn search_path(&self, rest: &OsStr) -> OsString {
        [self.programs().as_os_str(), rest].join(":".as_ref())
    }

    /// Makes a mod's programs use these.
    pub(super) fn activate(&self, variables: &mut BTreeMap<OsString, OsString>) {
        let rest = variables.remove(OsStr::new("PATH")).unwrap_or_default();
        variables.insert("PATH".into(), self.search_path(&rest));
        if self.installer == Installer::Uv {
            uv::activate(&self.folder(), variables);
        }
    }

    /// The interpreters that they may be based on.
    pub(super) fn interpreters(&self, search_path: &OsStr) -> Vec<PathBuf> {
        match self.installer {
            Installer::Uv => uv::pythons(search_path),
            Installer::Npm => Vec::from_iter(program::find("node", &self.of_release, search_path).ok()),
        }
    }

    /// The installer's arguments.
    fn arguments(&self) -> Vec<String> {
        if self.installer == Installer::Npm {
            return npm::ARGUMENTS.map(String::from).into();
        }
        let cutoff = self.as_of.map(|date| format!("--exclude-newer={date}T23:59:59Z"));
        // Nothing can write there later, so Python would otherwise compile them at every start.
        let fixed = ["sync", "--no-dev", "--compile-bytecode"].map(String::from);
        fixed.into_iter().chain(self.selection.clone()).chain(cutoff).collect()
    }

    pub(super) fn folder(&self) -> PathBuf {
        self.of_release.join(self.name())
    }

    fn name(&self) -> String {
        self.as_of.map_or(LATEST.into(), |date| date.to_string())
    }

    fn marker(&self) -> PathBuf {
        self.folder().with_extension("complete")
    }

    /// What the marker holds: where they were installed, and with which flags.
    fn description(&self) -> Vec<u8> {
        let flags = self.selection.iter().flat_map(|flag| [b"\n", flag.as_bytes()].concat());
        self.folder().into_os_string().into_encoded_bytes().into_iter().chain(flags).collect()
    }

    /// Whether the installation finished and is still usable. It is not once the root has been moved, or its
    /// Python is gone.
    fn is_complete(&self) -> bool {
        let entry = self.running_copy().unwrap_or_else(|| self.programs().join("python"));
        fs::read(self.marker()).is_ok_and(|held| held == self.description()) && entry.exists()
    }

    fn remove(&self) -> std::io::Result<()> {
        files::remove_tree(&self.marker()).and_then(|()| files::remove_tree(&self.folder()))
    }
}

impl Runtime {
    /// Does nothing if they are already installed.
    pub async fn install_dependencies(
        &self,
        wanted: &Dependencies,
        release: &Release,
        sandbox: Sandbox,
        log: &Arc<ModLog>,
    ) -> Result<()> {
        let _lock = self.installing.take(&wanted.of_release.to_string_lossy()).await;
        if wanted.is_complete() {
            return Ok(());
        }
        let folder = wanted.folder();
        let package = release.folder.clone();
        let own = wanted.clone();
        let begin = move || {
            own.remove().and_then(|()| installer::copy_project(own.installer, &package, &own.folder()))
        };
        tokio::task::spawn_blocking(begin).await?.cannot("write", &folder)?;
        let arguments = wanted.arguments();
        let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
        let command = format!("{} {}", wanted.installer.program(), arguments[0]);
        log.note("info", &format!("installing its dependencies with `{command}`"), None);
        let ran = self.run_installer(wanted.installer, &folder, &arguments, sandbox, log).await;
        let own = wanted.clone();
        let is_done = ran.is_ok();
        let end = move || {
            if is_done {
                files::sync_tree(&own.folder())
                    .and_then(|()| files::write_atomically(&own.marker(), &own.description()))
            } else {
                own.remove()
            }
        };
        let ended = tokio::task::spawn_blocking(end).await?.cannot("write", &folder);
        ran.map_err(|failure| {
            let message =
                format!("the dependencies of `{}` were not installed: {}", release.id(), failure.reason);
            Code::InvalidPackage.because(message).fix(failure.hint)
        })?;
        ended
    }

    /// Records that the release runs on these dependencies from now on, and removes its other resolutions.
    pub(super) async fn pin_dependencies(&self, proven: &Dependencies) -> Result<()> {
        let _lock = self.installing.take(&proven.of_release.to_string_lossy()).await;
        let own = proven.clone();
        let settle = move || {
            let kept = [own.folder(), own.marker(), own.of_release.join(PROVEN)];
            files::write_atomically(&kept[2], own.name().as_bytes())?;
            let others = fs::read_dir(&own.of_release)?.flatten().map(|entry| entry.path());
            others.filter(|path| !kept.contains(path)).try_for_each(|path| files::remove_tree(&path))
        };
        tokio::task::spawn_blocking(settle).await?.cannot("write in", &proven.of_release)
    }
}
