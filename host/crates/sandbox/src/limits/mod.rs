//! Limits on an instance's processes, memory, CPU time and disk.
//!
//! A cgroup enforces the first three where one is delegated to the host. Elsewhere there are resource limits, the
//! host's [`Watch`] and the warden's throttle.

pub(crate) mod cgroup;
mod disk;
pub(crate) mod throttle;
mod watch;

use std::{fs, io, path::Path, sync::LazyLock};

use modhost_protocol::manifest::Policy;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use procfs::{Current, Meminfo};
use serde::{Deserialize, Serialize};

pub use self::{
    cgroup::is_delegated as has_cgroup,
    disk::outgrown,
    watch::{Excess, Watch},
};

pub const MIB: u64 = 1024 * 1024;
/// The highest, so that the kernel takes any mod before the host when memory runs out.
const OOM_SCORE: &str = "1000";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    pub processes: u32,
    memory_mb: u64,
    /// The memory limit was set, and is not the default.
    is_memory_set: bool,
    pub(crate) millicores: Option<u32>,
    pub disk_mb: Option<u64>,
}

impl Limits {
    pub fn of(policy: &Policy) -> Self {
        Self {
            processes: policy.processes,
            memory_mb: policy.memory_mb.unwrap_or_else(|| *USABLE_MEMORY / 2 / MIB),
            is_memory_set: policy.memory_mb.is_some(),
            millicores: policy.cpus.map(|cpus| cpus.millicores),
            disk_mb: policy.disk_mb,
        }
    }

    pub fn memory_mb(&self) -> u64 {
        self.memory_mb
    }

    /// In the warden's child, before it is confined. `own_entry` is `/proc/self` on a mount that can be written.
    pub(crate) fn apply_to_self(&self, own_entry: &Path, has_namespaces: bool) -> io::Result<()> {
        // Some containers have `/proc` read-only.
        _ = fs::write(own_entry.join("oom_score_adj"), OOM_SCORE);
        // Elsewhere the kernel counts all of the user's processes. It never counts root's.
        if has_namespaces {
            let with_warden = u64::from(self.processes) + 1;
            let (_, hard) = getrlimit(Resource::RLIMIT_NPROC)?;
            setrlimit(Resource::RLIMIT_NPROC, with_warden.min(hard), with_warden.min(hard))?;
        }
        Ok(())
    }
}

/// The machine's memory, or what the host's cgroup allows if that is less.
static USABLE_MEMORY: LazyLock<u64> = LazyLock::new(|| {
    let total = Meminfo::current().map_or(u64::MAX, |info| info.mem_total);
    cgroup::memory_limits().fold(total, u64::min)
});
