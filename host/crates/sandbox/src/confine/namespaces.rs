//! Forks a process into namespaces of its own, in which it is the first process and keeps its user and group.

use std::{ffi::CStr, io};

use nix::{
    errno::Errno,
    libc,
    sys::wait::{WaitPidFlag, WaitStatus, waitpid},
    unistd::{Pid, getegid, geteuid},
};
use rustix::{
    fs::{Mode, OFlags},
    mount::{MountFlags, mount},
};

use super::Namespaces;

/// The lines for `uid_map` and `gid_map`. They are made before the fork, after which the ids are unknown.
pub(crate) struct IdMaps {
    user: String,
    group: String,
}

impl IdMaps {
    pub fn of_self() -> Self {
        Self { user: format!("{0} {0} 1", geteuid()), group: format!("{0} {0} 1", getegid()) }
    }

    /// It does not allocate.
    pub fn apply(&self) -> io::Result<()> {
        write(c"/proc/self/setgroups", "deny")?;
        write(c"/proc/self/uid_map", &self.user)?;
        write(c"/proc/self/gid_map", &self.group)
    }
}

/// Returns the child's pid in the parent, and `None` in the child.
///
/// # Safety
///
/// As for `fork`: if this process has other threads, the child may only make system calls.
pub(crate) unsafe fn fork_into(namespaces: Namespaces, exit_signal: libc::c_int) -> io::Result<Option<Pid>> {
    let common = libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWPID;
    let flags = match namespaces {
        Namespaces::None => 0,
        Namespaces::WithNetwork => common,
        Namespaces::WithoutNetwork => common | libc::CLONE_NEWNET,
    };
    // SAFETY: with no stack and no flag that shares memory, this is a fork, for which the caller vouches.
    let pid = Errno::result(unsafe {
        libc::syscall(libc::SYS_clone, libc::c_long::from(flags | exit_signal), 0, 0, 0, 0)
    })?;
    Ok((pid != 0).then(|| Pid::from_raw(pid as libc::pid_t)))
}

/// Tries each step that some machines refuse. Ubuntu 24.04, for one, makes the namespaces and refuses to mount in them.
pub(super) fn are_available() -> bool {
    let maps = IdMaps::of_self();
    // SAFETY: the child only makes system calls. With no exit signal, an embedding application never sees it.
    match unsafe { fork_into(Namespaces::WithoutNetwork, 0) } {
        Ok(Some(child)) => loop {
            match waitpid(child, Some(WaitPidFlag::__WALL)) {
                Err(Errno::EINTR) => {}
                status => break status == Ok(WaitStatus::Exited(child, 0)),
            }
        },
        Ok(None) => {
            let failed = maps.apply().and_then(|()| try_mounts()).is_err();
            // SAFETY: it ends the process without running any of the parent's exit handlers.
            unsafe { libc::_exit(failed.into()) }
        }
        Err(_) => false,
    }
}

/// Mounts the `/proc` of the caller's PID namespace. It is read-only, since root could otherwise write to `/proc/sys`.
pub(super) fn mount_proc(at: &CStr) -> io::Result<()> {
    let flags = MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    Ok(mount(c"proc", at, c"proc", flags, None)?)
}

fn try_mounts() -> io::Result<()> {
    mount(c"tmpfs", c"/dev", c"tmpfs", MountFlags::empty(), None)?;
    rustix::process::chdir(c"/dev")?;
    rustix::fs::mkdir(c"proc", Mode::RWXU)?;
    mount_proc(c"proc")?;
    Ok(rustix::process::pivot_root(c".", c".")?)
}

fn write(path: &CStr, text: &str) -> io::Result<()> {
    let file = rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::write(file, text.as_bytes())?;
    Ok(())
}
