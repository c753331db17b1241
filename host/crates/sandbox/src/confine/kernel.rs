//! What the running kernel can enforce.

use std::{env, ptr, sync::LazyLock};

use modhost_protocol::manifest::Network;
use nix::libc;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Kernel {
    /// The Landlock ABI, or 0 without Landlock.
    pub landlock: u32,
    pub seccomp: bool,
}

impl Kernel {
    pub fn running() -> Self {
        static RUNNING: LazyLock<Kernel> = LazyLock::new(|| {
            const ASK_FOR_VERSION: u32 = 1;
            // SAFETY: with this flag the kernel reads no attributes, and only returns its version.
            let landlock = unsafe {
                libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<u8>(), 0, ASK_FOR_VERSION)
            };
            let action = libc::SECCOMP_RET_ERRNO;
            // SAFETY: the kernel reads the one `u32` that is passed, which outlives the call.
            let filters = unsafe {
                libc::syscall(libc::SYS_seccomp, libc::SECCOMP_GET_ACTION_AVAIL, 0, &raw const action)
            };
            let seccomp = filters == 0 && seccompiler::TargetArch::try_from(env::consts::ARCH).is_ok();
            Kernel { landlock: landlock.try_into().unwrap_or(0), seccomp }
        });
        *RUNNING
    }

    /// What a mod with this network permission could do here, though its permissions forbid it.
    pub fn gaps(self, network: &Network) -> Vec<String> {
        let has_ports = matches!(network, Network::Ports(_));
        let needs = [
            (1, true, "read and write every file that the host can, the store and the master key among them"),
            (3, true, "truncate files that it may not write"),
            (4, has_ports, "connect to any TCP port"),
            (6, true, "signal the host, and connect to abstract Unix sockets"),
            (9, true, "connect to Unix sockets outside its folders"),
            (10, has_ports, "send UDP to any port"),
        ];
        let missing = needs.into_iter().filter(|&(abi, applies, _)| applies && self.landlock < abi);
        let missing = missing.map(|(abi, _, act)| {
            format!("{act} (needs Landlock ABI {abi}; this kernel has {})", self.landlock)
        });
        let unfiltered = "open any socket, change files' modes, and trace or limit the host (needs seccomp)";
        missing.chain((!self.seccomp).then(|| unfiltered.into())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_is_named_only_where_it_applies() {
        let count = |landlock, seccomp, network| Kernel { landlock, seccomp }.gaps(&network).len();
        assert_eq!(count(10, true, Network::Ports(vec![443])), 0);
        assert_eq!(count(9, true, Network::None), 0);
        assert_eq!(count(0, false, Network::Ports(vec![443])), 7);
        assert_eq!(
            Kernel { landlock: 9, seccomp: true }.gaps(&Network::Ports(vec![443])),
            ["send UDP to any port (needs Landlock ABI 10; this kernel has 9)"]
        );
    }
}
