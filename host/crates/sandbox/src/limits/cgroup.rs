//! A cgroup for each instance, where cgroup v2 is delegated to the host.
//!
//! ```text
//! the host's cgroup ─┬─ host      the host, the keeper and the wardens
//!                    └─ mods ─── one for each instance
//! ```

use std::{
    fs,
    fs::File,
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
    sync::LazyLock,
};

use nix::unistd::geteuid;
use procfs::process::Process;

use super::{Limits, MIB};
use crate::descriptors::HeldPath;

const MOUNT: &str = "/sys/fs/cgroup";
const CONTROLLERS: [&str; 3] = ["+cpu", "+memory", "+pids"];
const CPU_PERIOD_MICROS: u64 = 100_000;

/// The parent of the instances' cgroups. The first use moves the host, so it must come before the keeper starts.
static MODS: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| own().filter(|own| is_ours(own)).and_then(|own| divide(&own).ok()));

/// One instance's cgroup, as its warden has it. Dropping this removes it.
pub(crate) struct Cgroup {
    path: HeldPath,
    folder: File,
    pub limits_cpu: bool,
}

pub fn is_delegated() -> bool {
    MODS.is_some()
}

/// Where an instance with this name is to have its cgroup.
pub(crate) fn path_for(name: &str) -> Option<PathBuf> {
    MODS.as_ref().map(|mods| mods.join(name))
}

/// The limits of the host's cgroup and of those above it, in either version.
pub(super) fn memory_limits() -> impl Iterator<Item = u64> {
    let groups = Process::myself().and_then(|own| own.cgroups()).map(|groups| groups.0).unwrap_or_default();
    let files = groups.into_iter().filter_map(|group| match group.hierarchy {
        0 => Some((PathBuf::from(format!("{MOUNT}{}", group.pathname)), "memory.max")),
        _ if group.controllers.iter().any(|name| name == "memory") => {
            Some((format!("{MOUNT}/memory{}", group.pathname).into(), "memory.limit_in_bytes"))
        }
        _ => None,
    });
    let files =
        files.flat_map(|(folder, name)| Vec::from_iter(folder.ancestors().map(|folder| folder.join(name))));
    files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok())
}

impl Cgroup {
    pub fn create(path: &Path, limits: &Limits) -> io::Result<Self> {
        fs::create_dir(path)?;
        // A controller that was not delegated has no files.
        let set = |name: &str, value: String| fs::write(path.join(name), value).is_ok();
        set("pids.max", limits.processes.to_string());
        // The host replaces a mod at its limit, and lets its calls finish. This is for one that grows faster than that.
        set("memory.max", (limits.memory_mb() * MIB / 4 * 5).to_string());
        set("memory.oom.group", "1".into());
        let quota = limits.millicores.map(|millicores| u64::from(millicores) * CPU_PERIOD_MICROS / 1000);
        let limits_cpu = quota.is_some_and(|quota| set("cpu.max", format!("{quota} {CPU_PERIOD_MICROS}")));
        Ok(Self { path: HeldPath::new(path)?, folder: File::open(path)?, limits_cpu })
    }

    /// Whether the kernel has killed a process in it for its memory.
    pub fn ran_out_of_memory(&self) -> bool {
        self.counts("memory.events", "oom ")
    }

    pub fn refused_a_process(&self) -> bool {
        self.counts("pids.events", "max ")
    }

    fn counts(&self, file: &str, event: &str) -> bool {
        let events = fs::read_to_string(self.path.get().join(file)).unwrap_or_default();
        events.lines().filter_map(|line| line.strip_prefix(event)).any(|count| count != "0")
    }
}

impl AsFd for Cgroup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.folder.as_fd()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        _ = fs::remove_dir(self.path.get());
    }
}

fn own() -> Option<PathBuf> {
    let groups = Process::myself().ok()?.cgroups().ok()?;
    let unified = groups.0.iter().find(|group| group.hierarchy == 0)?;
    Some(format!("{MOUNT}{}", unified.pathname).into())
}

/// Root may write any cgroup, so for root only systemd's mark counts. Nobody else's process may be in it.
fn is_ours(group: &Path) -> bool {
    let is_marked = |name: &&str| {
        let mut value = [0];
        rustix::fs::getxattr(group, *name, &mut value).is_ok() && value == *b"1"
    };
    let is_owned = group.metadata().is_ok_and(|found| found.uid() != 0 && found.uid() == geteuid().as_raw());
    let is_alone = fs::read_to_string(group.join("cgroup.procs"))
        .is_ok_and(|pids| pids.trim() == std::process::id().to_string());
    is_alone && (is_owned || ["user.delegate", "trusted.delegate"].iter().any(is_marked))
}

/// A cgroup that passes controllers on may hold no process itself.
fn divide(own: &Path) -> io::Result<PathBuf> {
    let [host, mods] = ["host", "mods"].map(|name| own.join(name));
    fs::create_dir_all(&host)?;
    fs::create_dir_all(&mods)?;
    fs::write(host.join("cgroup.procs"), "0")?;
    let enable = |name: &&str| {
        [own, &mods].iter().all(|group| fs::write(group.join("cgroup.subtree_control"), name).is_ok())
    };
    if CONTROLLERS.into_iter().filter(enable).count() == 0 {
        return Err(io::ErrorKind::Unsupported.into());
    }
    Ok(mods)
}
