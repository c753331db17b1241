//! The keeper: forks a warden for each request from the host, and ends what a killed warden leaves.
//!
//! Its standard input is a socket to the host. Its standard output is a locked file, which wardens inherit: the
//! next host on the root takes that lock, and so never overlaps with the mods of the last.

use std::{
    collections::HashSet,
    env, fs, io,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    process,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use modhost_common::json::checker;
use nix::{
    errno::Errno,
    libc,
    poll::{PollFd, PollFlags},
    sys::{prctl, wait::waitpid},
    unistd,
    unistd::{ForkResult, Pid, fork},
};

use super::{
    events::{child_deaths, wait_for},
    tree, warden,
};
use crate::{
    confine::{namespaces, namespaces::IdMaps},
    descriptors,
};

pub(super) const ROLE_VARIABLE: &str = "MODHOST_KEEPER_ROLE";
/// The role of the keeper whose wardens have no network. They share its network namespace, since one for each
/// would take a seventh of a mod's start.
pub(super) const WITHOUT_NETWORK: &str = "without-network";
/// The keeper's first message. The protocol is not versioned, so the host and the keeper must be the same version.
pub(super) const GREETING: &str = concat!("modhost keeper ", env!("CARGO_PKG_VERSION"));

/// This path stays valid when the binary is replaced on disk.
pub(super) const OWN_PROGRAM: &str = "/proc/self/exe";

static CAN_BE_KEEPER: AtomicBool = AtomicBool::new(false);

/// Lets this program start mods. Call it first in `main`.
///
/// A host starts its mods through a second, tiny run of the same program, which is how no process outlives a host
/// that is killed. In that run this function takes over and never returns; in any other it returns at once. Where
/// there is no `main` of your own, as in a test, set `Config::keeper` instead.
pub fn init() {
    CAN_BE_KEEPER.store(true, Relaxed);
    checker::serve_if_asked();
    checker::use_program(OWN_PROGRAM.into());
    if env::var_os(ROLE_VARIABLE).is_some() {
        if let Err(error) = keep() {
            eprintln!("modhost: the keeper failed: {error}");
            process::exit(1);
        }
        process::exit(0);
    }
}

pub(super) fn can_be_keeper() -> bool {
    CAN_BE_KEEPER.load(Relaxed)
}

fn keep() -> io::Result<()> {
    // SAFETY: the default is a valid action. Were the signal ignored, as it may be inherited, no exit would be seen.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    shed_other_threads()?;
    if env::var_os(ROLE_VARIABLE).is_some_and(|role| role == WITHOUT_NETWORK) {
        namespaces::leave_network()?;
    }
    prctl::set_name(c"mod-keeper")?;
    prctl::set_child_subreaper(true)?;
    let deaths = child_deaths()?;
    let host = io::stdin();
    unistd::write(&host, GREETING.as_bytes())?;
    let mut wardens = HashSet::new();
    let mut host_is_connected = true;
    while host_is_connected || !wardens.is_empty() {
        let mut events = [deaths.as_fd(), host.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        wait_for(&mut events[..1 + usize::from(host_is_connected)], None)?;
        if events[1].any() == Some(true) {
            match descriptors::receive(host.as_raw_fd())? {
                None => host_is_connected = false,
                // A request that fails closes its descriptors, which tells the host.
                Some((byte, descriptors)) => wardens.extend(fork_warden(byte != 0, descriptors)),
            }
        }
        while deaths.read_signal()?.is_some() {}
        let mut has_orphans = false;
        while let tree::Reaped::One(pid, exit) = tree::reap() {
            has_orphans |= wardens.remove(&pid) && exit.code != Some(0);
        }
        if has_orphans {
            tree::kill_children_except(&wardens);
        }
    }
    Ok(())
}

/// Under `#[tokio::main]`, threads exist before `init` runs. They are idle, and a fork leaves them behind.
fn shed_other_threads() -> io::Result<()> {
    if fs::read_dir("/proc/self/task")?.count() > 1 {
        // SAFETY: the other threads have been given no work, so the only locks that they can hold are the
        // allocator's, which the C library resets across a fork.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            // SAFETY: this process only waits from here on, and the host must see the socket close with the child.
            unsafe { libc::close(libc::STDIN_FILENO) };
            while waitpid(child, None) == Err(Errno::EINTR) {}
            process::exit(0);
        }
    }
    Ok(())
}

fn fork_warden(has_namespaces: bool, descriptors: Vec<OwnedFd>) -> Option<Pid> {
    let [control, standard @ ..]: [OwnedFd; 4] = descriptors.try_into().ok()?;
    let maps = has_namespaces.then(IdMaps::of_self);
    let flags = if has_namespaces { namespaces::OF_INSTANCE } else { 0 };
    // SAFETY: this process has one thread, so its child may do all that it could.
    match unsafe { namespaces::fork_into(flags, libc::SIGCHLD) }.ok()? {
        Some(child) => Some(child),
        None => process::exit(i32::from(warden::run(control.into(), standard, maps).is_err())),
    }
}
