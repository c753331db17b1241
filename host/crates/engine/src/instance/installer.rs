//! Runs `uv` or `npm` on a copy of a package. They run the code of its dependencies, so they are confined as a mod is.

use std::{
    env, fs, io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use modhost_common::{release::Sandbox, root::Root, util::files};
use modhost_protocol::{
    ModId,
    manifest::{Installer, Network, Permissions, Policy},
};
use modhost_sandbox::{
    confine::Needs,
    denial::DenialLog,
    egress::{Egress, Lease},
    limits::Limits,
    logs::{InstanceLog, ModLog},
    process::{Launch, Scratch},
    program,
};
use tokio::{sync::broadcast::error::TryRecvError, time::sleep};

use super::{Runtime, baseline, cache, npm, uv};

const TIMEOUT: Duration = Duration::from_secs(600);

pub struct Failure {
    /// Includes the last lines of the output.
    pub reason: String,
    pub hint: String,
}

/// Where the copy of the package is.
pub(super) fn project(folder: &Path) -> PathBuf {
    folder.join("project")
}

/// Sets up a folder for [`Runtime::run_installer`]. It blocks.
pub fn copy_project(installer: Installer, package: &Path, folder: &Path) -> io::Result<()> {
    let project = project(folder);
    files::copy_tree(package, &project)?;
    // The installer and the build rewrite some of the files.
    for entry in ignore::WalkBuilder::new(&project).standard_filters(false).build().flatten() {
        if entry.file_type().is_some_and(|kind| !kind.is_symlink()) {
            let mode = fs::metadata(entry.path())?.mode();
            fs::set_permissions(entry.path(), fs::Permissions::from_mode(mode | 0o200))?;
        }
    }
    match installer {
        Installer::Uv => uv::set_up(folder),
        Installer::Npm => npm::set_up(&project),
    }
}

impl Runtime {
    /// Runs the installer in a folder that [`copy_project`] has set up. Its output goes to `log`.
    pub async fn run_installer(
        &self,
        installer: Installer,
        folder: &Path,
        arguments: &[&str],
        sandbox: Sandbox,
        log: &Arc<ModLog>,
    ) -> Result<(), Failure> {
        let unstarted = |reason: String| Failure { reason, hint: "then try again".into() };
        let (launch, _scratch, _leases) =
            prepare(installer, folder, arguments, sandbox, log.id(), &self.root).map_err(unstarted)?;
        let mut lines = log.follow();
        let own_log = InstanceLog::new(Arc::clone(log));
        // No policy changes what a build may do, so there is no command to suggest.
        let denials = DenialLog { log: Arc::clone(&own_log), subject: None };
        let namespaces = baseline::namespaces(sandbox, &Network::open());
        let spawned = async { self.spawner.warden(namespaces).await?.start(&launch, denials).await }.await;
        let mut child = spawned.map_err(|error| unstarted(program::explain(&launch.program, &error)))?;
        let excess = self.watch.excess(child.warden, child.limits, child.denials().clone());
        let cut_short = tokio::select! {
            () = child.ended() => None,
            _ = excess => Some("used too many processes or too much memory".into()),
            () = sleep(TIMEOUT) => Some(format!("did not finish within {} minutes", TIMEOUT.as_secs() / 60)),
        };
        let exit = child.finish().await.exit;
        child.cleaned_up().await;
        let ending = match (exit, cut_short) {
            (_, Some(why)) => why,
            (exit, None) if exit.code == Some(0) => return Ok(()),
            (exit, None) => exit.to_string(),
        };
        let mut output = Vec::new();
        loop {
            match lines.try_recv() {
                Ok(entry) => output.push(entry.message.trim().to_owned()),
                Err(TryRecvError::Lagged(_)) => {}
                Err(_) => break,
            }
        }
        let hint = match installer {
            Installer::Uv => uv::hint_for(&output.join(" ")),
            Installer::Npm => npm::hint_for(&output.join(" ")),
        };
        let before_usage = npm::before_usage(&output).filter(|_| installer == Installer::Npm);
        let reason = format!(
            "`{} {}` {ending}\n{}",
            installer.program(),
            arguments.first().unwrap_or(&""),
            before_usage.unwrap_or_else(|| own_log.last_lines().join("\n"))
        );
        Err(Failure { reason, hint: hint.into() })
    }
}

/// An installer gets network access, but not the mod's values, its data, or any credential of the host's.
fn prepare(
    installer: Installer,
    folder: &Path,
    arguments: &[&str],
    sandbox: Sandbox,
    id: &ModId,
    root: &Root,
) -> Result<(Launch, Scratch, Vec<Lease>), String> {
    let permissions = Permissions { network: Network::open(), ..Permissions::default() };
    baseline::check_sandbox(sandbox, id)?;
    let cache = cache::of_builds(root, id);
    files::create_private_dir(&cache).map_err(|error| format!("cannot make {}: {error}", cache.display()))?;
    let mut scratch =
        Scratch::create(root).map_err(|error| format!("cannot make a temporary folder: {error}"))?;
    scratch.stop_listening();
    let egress = Egress::open(&permissions.network, root, &scratch.temporary)?;
    let mut variables = baseline::inherited(&egress);
    let search_path = program::search_path();
    let program = program::find(installer.program(), root.path(), &search_path)?;
    // npm needs one too, to compile an addon.
    let pythons = uv::pythons(&search_path);
    let folders = env::split_paths(&search_path)
        .chain(pythons.iter().filter_map(|python| Some(python.parent()?.into())));
    let needs = Needs {
        permissions: &permissions,
        release: folder,
        prepared: Vec::new(),
        own_folders: &[folder, &cache, &scratch.temporary],
        socket: &scratch.socket,
        programs: &[program::with_interpreters(program.clone(), folder, &search_path)?, pythons.clone()]
            .concat(),
        search_path: &search_path,
        named_by_host: egress.readable,
        named_by_operator: egress.reachable,
        private: &root.private_paths(),
    };
    variables.extend(match installer {
        Installer::Uv => uv::variables(folder, &cache),
        Installer::Npm => npm::variables(&cache),
    });
    variables.extend(["HOME", "TMPDIR"].map(|name| (name.into(), scratch.temporary.clone().into())));
    variables.insert("PATH".into(), env::join_paths(folders).unwrap_or_else(|_| search_path.clone()));
    let launch = Launch {
        program,
        arguments: arguments.iter().map(ToString::to_string).collect(),
        environment: variables.into_iter().collect(),
        folder: project(folder),
        confinement: (sandbox != Sandbox::Off).then(|| needs.confinement()),
        scratch: scratch.folders.clone(),
        limits: Limits::of(&Policy::default()),
    };
    Ok((launch, scratch, egress.leases))
}
