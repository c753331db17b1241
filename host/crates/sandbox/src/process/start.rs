//! How a warden starts its mod.

use std::{
    convert::Infallible,
    fs, io,
    io::{Read, Write},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    path::Path,
    process,
    process::Command,
};

use nix::{
    errno::Errno,
    libc,
    sys::{
        prctl,
        signal::{SigSet, Signal},
        wait::waitpid,
    },
    unistd,
    unistd::{ForkResult, Pid},
};
use rustix::process::{PidfdFlags, pidfd_open};

use super::launch::{Launch, Report};
use crate::{
    confine::{Broker, FileRules},
    descriptors,
    descriptors::HeldPath,
    limits::cgroup::Cgroup,
};

pub(super) struct Started {
    /// As the warden knows it.
    pub pid: Pid,
    pub broker: Option<Broker>,
    /// It has the pids that the host knows.
    pub report: Report,
}

pub(super) fn start(
    launch: &Launch,
    standard: [OwnedFd; 3],
    public_etc: Option<OwnedFd>,
    cgroup: Option<&Cgroup>,
) -> io::Result<Started> {
    let has_namespaces = launch.has_namespaces();
    let outer_self = HeldPath::new("/proc/self".as_ref())?;
    let warden = if has_namespaces {
        parse_pid(&fs::read_link(outer_self.get())?.to_string_lossy())?
    } else {
        process::id()
    };
    let pins = launch.confinement.as_ref().map(Broker::pin_proc).unwrap_or_default();
    let rules = launch
        .confinement
        .as_ref()
        .map(|confinement| confinement.prepare(&launch.limits, public_etc))
        .transpose()?;
    if has_namespaces {
        // The mod would otherwise have the same pid in every instance, and programs name files and locks by their pid.
        // This gives it the number that the warden has outside, which no other instance has.
        _ = fs::write(outer_self.get().with_file_name("sys/kernel/ns_last_pid"), (warden - 1).to_string());
    }
    let (from_child, to_warden) = UnixStream::pair()?;
    let (mut failure, mut failure_end) = io::pipe()?;
    // SAFETY: a warden has one thread, so its child may allocate and take locks.
    let Some(pid) = (unsafe { fork_into(cgroup) })? else {
        let Err(error) = become_mod(launch, rules, standard, &outer_self.get(), &to_warden);
        _ = write!(
            failure_end,
            "{}",
            error.raw_os_error().map_or_else(|| error.to_string(), |errno| errno.to_string())
        );
        // SAFETY: it ends the process without running the warden's destructors.
        unsafe { libc::_exit(1) }
    };
    drop((standard, to_warden, failure_end));
    // The pipe closes when the child has run `exec`.
    let mut cause = String::new();
    failure.read_to_string(&mut cause)?;
    if !cause.is_empty() {
        _ = waitpid(pid, None);
        return Err(cause.parse().map_or_else(|_| io::Error::other(cause), io::Error::from_raw_os_error));
    }
    let listener = descriptors::receive(from_child.as_raw_fd())?.and_then(|(_, mut received)| received.pop());
    let broker = listener.zip(launch.confinement.as_ref());
    let broker =
        broker.map(|(listener, confinement)| Broker::new(listener, confinement, pid, pins)).transpose()?;
    let outer =
        if has_namespaces { outer_pid(pid, &outer_self.get())? } else { pid.as_raw().cast_unsigned() };
    Ok(Started { pid, broker, report: Report::Started { pid: outer, warden } })
}

/// Returns `None` in the child. Moving a process to a cgroup afterwards takes the kernel milliseconds.
///
/// # Safety
///
/// This process must have one thread.
unsafe fn fork_into(cgroup: Option<&Cgroup>) -> io::Result<Option<Pid>> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    let Some(cgroup) = cgroup else {
        // SAFETY: the caller vouches for it.
        return Ok(if let ForkResult::Parent { child } = unsafe { unistd::fork() }? {
            Some(child)
        } else {
            None
        });
    };
    // The kernel's `clone_args`, of which only the flags, the exit signal and the cgroup are set.
    let arguments =
        [CLONE_INTO_CGROUP, 0, 0, 0, libc::SIGCHLD as u64, 0, 0, 0, 0, 0, cgroup.as_fd().as_raw_fd() as u64];
    // SAFETY: with no stack and no flag that shares memory, this is a fork. The kernel reads only the array.
    let pid = Errno::result(unsafe {
        libc::syscall(libc::SYS_clone3, arguments.as_ptr(), size_of_val(&arguments))
    })?;
    Ok((pid != 0).then(|| Pid::from_raw(pid as libc::pid_t)))
}

fn become_mod(
    launch: &Launch,
    rules: Option<FileRules>,
    [stdin, stdout, stderr]: [OwnedFd; 3],
    outer_self: &Path,
    to_warden: &UnixStream,
) -> io::Result<Infallible> {
    unistd::setsid()?;
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    reset_inheritance()?;
    launch.limits.apply_to_self(outer_self, launch.has_namespaces())?;
    std::env::set_current_dir(&launch.folder)?;
    if let Some((confinement, rules)) = launch.confinement.as_ref().zip(rules) {
        confinement.restrict_self(rules, to_warden)?;
    }
    let mut command = Command::new(&launch.program);
    command.args(&launch.arguments).env_clear().envs(launch.environment.iter().cloned());
    Err(command.stdin(stdin).stdout(stdout).stderr(stderr).exec())
}

/// Resets signals and descriptors, so that a mod inherits nothing from how the host was started, as under `nohup`.
fn reset_inheritance() -> io::Result<()> {
    // SAFETY: neither call touches memory. The default is a valid action, and the descriptors stay open until `exec`.
    unsafe {
        (1..libc::SIGRTMIN()).for_each(|signal| _ = libc::signal(signal, libc::SIG_DFL));
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
    }
    Ok(SigSet::empty().thread_set_mask()?)
}

/// A child's pid in the host's namespace, whose `/proc` shows it in the description of a descriptor for the child.
fn outer_pid(child: Pid, outer_self: &Path) -> io::Result<u32> {
    let handle =
        pidfd_open(rustix::process::Pid::from_raw(child.as_raw()).ok_or(Errno::ESRCH)?, PidfdFlags::empty())?;
    let description = fs::read_to_string(outer_self.join(format!("fdinfo/{}", handle.as_raw_fd())))?;
    parse_pid(description.lines().find_map(|line| line.strip_prefix("Pid:")).unwrap_or_default())
}

fn parse_pid(text: &str) -> io::Result<u32> {
    text.trim().parse().map_err(io::Error::other)
}
