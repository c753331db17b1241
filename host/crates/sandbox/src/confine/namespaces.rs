//! Forks a process into namespaces of its own, in which it is the first process and keeps its user and group.

use std::{ffi::CStr, io};

use nix::{
    errno::Errno,
    libc,
    sched::{CloneFlags, unshare},
    sys::wait::{WaitPidFlag, WaitStatus, waitpid},
    unistd::{Pid, getegid, geteuid},
};
use rustix::{
    fs::{Mode, OFlags},
    mount::{MountFlags, mount, mount_move},
};

pub(crate) const OF_INSTANCE: libc::c_int = libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWPID;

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

/// Moves this process, which must have one thread, into a network namespace with no interface that is up.
pub(crate) fn leave_network() -> io::Result<()> {
    let maps = IdMaps::of_self();
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNET)?;
    maps.apply()
}

/// Takes `CLONE_NEW*` flags. Returns the child's pid in the parent, and `None` in the child.
///
/// # Safety
///
/// As for `fork`: if this process has other threads, the child may only make system calls.
pub(crate) unsafe fn fork_into(flags: libc::c_int, exit_signal: libc::c_int) -> io::Result<Option<Pid>> {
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
    match unsafe { fork_into(OF_INSTANCE | libc::CLONE_NEWNET, 0) } {
        Ok(Some(child)) => reap(child) == Ok(WaitStatus::Exited(child, 0)),
        Ok(None) => {
            let failed = maps.apply().and_then(|()| try_mounts()).is_err();
            // SAFETY: it ends the process without running any of the parent's exit handlers.
            unsafe { libc::_exit(failed.into()) }
        }
        Err(_) => false,
    }
}

/// Waits for a child that has no exit signal.
pub(super) fn reap(child: Pid) -> nix::Result<WaitStatus> {
    loop {
        match waitpid(child, Some(WaitPidFlag::__WALL)) {
            Err(Errno::EINTR) => {}
            status => return status,
        }
    }
}

/// Mounts the `/proc` of the caller's PID namespace. It is read-only, since root could otherwise write to `/proc/sys`.
pub(super) fn mount_proc(at: &CStr) -> io::Result<()> {
    let flags = MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    Ok(mount(c"proc", at, c"proc", flags, None)?)
}

/// Makes the working folder, which is a mount, the root.
///
/// `pivot_root` would visit every thread on the machine, so each of many mods would start more slowly than the last.
/// The old root is covered whole, and a mod may neither unmount nor `chroot`.
pub(super) fn switch_root() -> io::Result<()> {
    mount_move(c".", c"/")?;
    Ok(rustix::process::chroot(c".")?)
}

fn try_mounts() -> io::Result<()> {
    mount(c"tmpfs", c"/dev", c"tmpfs", MountFlags::empty(), None)?;
    rustix::process::chdir(c"/dev")?;
    rustix::fs::mkdir(c"proc", Mode::RWXU)?;
    mount_proc(c"proc")?;
    switch_root()
}

fn write(path: &CStr, text: &str) -> io::Result<()> {
    let file = rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::write(file, text.as_bytes())?;
    Ok(())
}
