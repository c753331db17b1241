//! A release's installed dependencies. They are made in place, since a virtual environment cannot be moved.
//!
//! In `envs/<id>/<digest>/`, each resolution has a folder, which its build may write, and markers beside it, which
//! nothing but the host may.

use std::{fs, path::PathBuf, sync::Arc};

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use modhost_common::{
    error::{Code, IoContext, Result},
    release::{Release, Sandbox},
    root::Root,
    util::files,
};
use modhost_protocol::manifest::Program;
use modhost_sandbox::logs::ModLog;

use super::{Runtime, uv};

const LATEST: &str = "latest";
/// The file that names the resolution on which the release has started successfully.
const PROVEN: &str = "proven";

#[derive(Clone)]
pub struct Dependencies {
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
        release.manifest.dependencies?;
        let of_release = root.environments(release.id()).join(&release.digest);
        let proven = fs::read_to_string(of_release.join(PROVEN)).ok();
        Some(Self {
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
        let is_open = !self.has_started && self.as_of.is_none() && !release.folder.join("uv.lock").exists();
        is_open.then(|| Self { as_of: Some(date), ..self.clone() })
    }

    pub fn programs(&self) -> PathBuf {
        uv::virtual_environment(&self.folder()).join("bin")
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
        let python = uv::virtual_environment(&self.folder()).join("bin/python");
        fs::read(self.marker()).is_ok_and(|held| held == self.description()) && python.exists()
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
        let begin = move || own.remove().and_then(|()| uv::copy_project(&package, &own.folder()));
        tokio::task::spawn_blocking(begin).await?.cannot("write", &folder)?;
        log.note("info", "installing its dependencies with `uv sync`", None);
        let cutoff = wanted.as_of.map(|date| format!("--exclude-newer={date}T23:59:59Z"));
        // Nothing can write there later, so Python would otherwise compile them at every start.
        let flags = wanted.selection.iter().chain(&cutoff).map(String::as_str);
        let arguments = ["sync", "--no-dev", "--compile-bytecode"].into_iter().chain(flags);
        let ran = self.run_uv(&folder, &Vec::from_iter(arguments), sandbox, log).await;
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
