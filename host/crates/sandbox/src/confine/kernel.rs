//! What the running kernel offers.

use std::{env, ptr, sync::LazyLock};

use nix::libc;
use serde::{Deserialize, Serialize};

use super::{bpf, namespaces};

/// The newest Landlock ABI that has been tested.
const NEWEST_LANDLOCK: u32 = 10;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Kernel {
    /// The Landlock ABI, or 0 without Landlock.
    pub landlock: u32,
    pub seccomp: bool,
    /// This user may make user, mount, PID and network namespaces.
    pub namespaces: bool,
}

impl Kernel {
    pub fn running() -> Self {
        static RUNNING: LazyLock<Kernel> = LazyLock::new(|| Kernel {
            landlock: landlock_abi(),
            seccomp: has_seccomp(),
            namespaces: namespaces::are_available(),
        });
        *RUNNING
    }

    /// What this machine lacks to confine a mod. `None` if it can.
    pub fn lack(self) -> Option<&'static str> {
        if !self.seccomp {
            Some("no seccomp")
        } else if self.landlock == 0 && !self.namespaces {
            Some("neither Landlock nor user namespaces")
        } else {
            None
        }
    }

    /// What a confined mod can do here, and could not with namespaces.
    pub fn gaps(self) -> Vec<String> {
        let gap = "learn which paths exist, since this machine refuses user namespaces";
        Vec::from_iter((!self.namespaces).then(|| gap.into()))
    }

    /// The mechanisms in use, for people.
    pub fn mechanisms(self) -> String {
        let namespaces = self.namespaces.then(|| "namespaces".into());
        let landlock = (self.landlock > 0).then(|| format!("Landlock ABI {}", self.landlock));
        let others: Vec<String> = namespaces.into_iter().chain(landlock).collect();
        format!("{} and seccomp", others.join(", "))
    }

    /// Landlock's first ABI refuses every move or link from one folder to another.
    pub(super) fn refuses_moves(self) -> bool {
        self.landlock == 1
    }

    /// A read-only mount guards against it too.
    pub(super) fn guards_truncation(self) -> bool {
        self.landlock >= 3 || self.namespaces
    }

    pub(super) fn scopes_signals(self) -> bool {
        self.landlock >= 6
    }

    pub(super) fn guards_unix_sockets(self) -> bool {
        self.landlock >= 9
    }
}

fn landlock_abi() -> u32 {
    const ASK_FOR_VERSION: u32 = 1;
    // SAFETY: with this flag the kernel reads no attributes, and only returns its version.
    let abi =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<u8>(), 0, ASK_FOR_VERSION) };
    // Tests hold a debug build to the ABI of an older kernel.
    let held = env::var("MODHOST_TEST_LANDLOCK_ABI").ok().filter(|_| cfg!(debug_assertions));
    let newest = held.and_then(|text| text.parse().ok()).unwrap_or(NEWEST_LANDLOCK);
    u32::try_from(abi).unwrap_or(0).min(newest)
}

fn has_seccomp() -> bool {
    let action = libc::SECCOMP_RET_USER_NOTIF;
    // SAFETY: the kernel reads the one `u32` that is passed, which outlives the call.
    let answer =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_GET_ACTION_AVAIL, 0, &raw const action) };
    answer == 0 && bpf::ARCHITECTURE.is_some()
}
