//! Spawns, watches and ends processes.
//!
//! ```text
//! host ── keeper ──┬── warden ── mod ── its descendants
//!                  └── warden ── mod
//! ```
//!
//! The keeper is this program, run again while it is still small and has one thread. It forks a warden for each
//! instance. A warden is the subreaper of its mod, so nothing that the mod starts can leave its tree, and it kills
//! that tree when its socket to the host closes. Where there are namespaces, it is also the first process of the
//! instance's PID namespace, so the kernel ends the tree if the warden is killed.

mod child;
mod events;
mod group;
pub mod keeper;
mod launch;
mod scratch;
mod spawner;
mod start;
pub(crate) mod tree;
mod warden;

pub use self::{
    child::Child,
    group::run_as_group,
    launch::{Ended, Exit, Launch},
    scratch::Scratch,
    spawner::{Pipes, Spawner, Warden},
    tree::memory_below,
};

/// Each instance costs the host six or seven descriptors, and the usual soft limit is 1,024.
pub fn raise_descriptor_limit() {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};

    if let Ok((soft, hard)) = getrlimit(RLIMIT_NOFILE) {
        _ = setrlimit(RLIMIT_NOFILE, soft.max(hard.min(65_536)), hard);
    }
}

pub fn descriptor_limit() -> usize {
    let limits = nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE);
    limits.ok().and_then(|(soft, _)| soft.try_into().ok()).unwrap_or(usize::MAX)
}

/// Has the kernel end a connection whose peer has taken nothing for this long. A writer could not tell that from a peer
/// that reads slowly, since it is woken only once a third of a buffer of megabytes has drained.
pub fn end_when_unread(socket: &impl std::os::fd::AsFd, time_limit: std::time::Duration) {
    use nix::sys::socket::{setsockopt, sockopt::TcpUserTimeout};

    let milliseconds = time_limit.as_millis().try_into().unwrap_or(i32::MAX).unsigned_abs();
    _ = setsockopt(socket, TcpUserTimeout, &milliseconds);
}

pub fn runs_as_root() -> bool {
    nix::unistd::geteuid().is_root()
}
