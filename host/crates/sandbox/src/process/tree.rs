//! Process trees, as `/proc` shows them.

use std::{
    collections::{HashMap, HashSet},
    fs,
    time::Duration,
};

use nix::{
    errno::Errno,
    libc,
    sys::{
        resource::{UsageWho, getrusage},
        signal::{Signal, kill, killpg},
        wait::{Id, WaitPidFlag, waitid},
    },
    unistd::{Pid, getpgid, getsid},
};

use procfs::process::{Process, Stat};

use super::launch::Exit;

const DESCRIBED_LEFTOVERS: usize = 20;

pub(super) enum Reaped {
    One(Pid, Exit),
    NoneYet,
    NoChildren,
}

/// Collects one child that has ended, without waiting.
pub(super) fn reap() -> Reaped {
    wait(-1, libc::WNOHANG)
}

/// Collects every child that has ended. True if none is left.
pub(super) fn reap_all() -> bool {
    loop {
        match reap() {
            Reaped::One(..) => {}
            Reaped::NoneYet => return false,
            Reaped::NoChildren => return true,
        }
    }
}

/// Kills this subreaper's children, and theirs as they become its own, until only the spared are left.
///
/// Only direct children and their groups are signalled. Their ids cannot be recycled before this process reaps them,
/// so no signal can reach a stranger.
pub(super) fn kill_children_except(spared: &HashSet<Pid>) {
    loop {
        let mut children = Table::read().children.remove(&Pid::this()).unwrap_or_default();
        children.retain(|child| !spared.contains(child) && is_own_child(*child));
        // One that took another user's identity is out of reach, and waiting for it would never end.
        children.retain(|&child| kill(child, Signal::SIGKILL).is_ok());
        if children.is_empty() {
            return;
        }
        for child in children {
            // A group never spans sessions, and a mod's session holds only its descendants. Killing the whole group at
            // once is faster than a fork bomb.
            if let Ok(group) = getpgid(Some(child))
                && getsid(Some(child)) != getsid(None)
            {
                _ = killpg(group, Signal::SIGKILL);
            }
            wait(child.as_raw(), 0);
        }
    }
}

/// Asks the kernel, since `/proc` may belong to another pid namespace.
fn is_own_child(pid: Pid) -> bool {
    let without_reaping =
        WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT | WaitPidFlag::__WALL;
    waitid(Id::Pid(pid), without_reaping) != Err(Errno::ECHILD)
}

/// Names this process's live descendants. Arguments are left out, since they may hold secrets.
pub(super) fn describe_descendants() -> Vec<String> {
    let table = Table::read();
    let all = table.descendants(Pid::this());
    let live = all.iter().filter_map(|pid| table.stats.get(pid)).filter(|stat| stat.state != 'Z');
    let live = live.map(|stat| format!("{} (pid {})", stat.comm, stat.pid));
    let mut described: Vec<_> = live.collect();
    if described.len() > DESCRIBED_LEFTOVERS {
        let more = described.split_off(DESCRIBED_LEFTOVERS).len();
        described.push(format!("{more} more"));
    }
    described
}

/// The bytes that the descendants of each of these processes hold.
pub fn memory_below(ancestors: &[u32]) -> Vec<u64> {
    let table = Table::read();
    ancestors.iter().map(|ancestor| table.memory_below(*ancestor)).collect()
}

/// Whether the process or thread is below this process.
pub(crate) fn is_descendant(pid: i32) -> bool {
    let parent = |pid: &i32| Some(Process::new(*pid).ok()?.stat().ok()?.ppid).filter(|parent| *parent > 0);
    std::iter::successors(parent(&pid), parent).any(|ancestor| ancestor == Pid::this().as_raw())
}

/// If so, all of the group is below this process, since a group never spans sessions and a mod has its own.
pub(crate) fn has_descendant_in_group(group: i32) -> bool {
    Table::read().stats_below(std::process::id()).any(|stat| stat.pgrp == group)
}

/// This process's running descendants, and the CPU time that all its descendants have used.
pub(crate) fn own_cpu_time() -> (Vec<Member>, Duration) {
    // `/proc` may belong to another pid namespace, so it is asked for this process's id too.
    let Ok(own) = Process::myself() else { return Default::default() };
    let table = Table::read();
    let stats = || table.stats_below(own.pid.cast_unsigned());
    let ticks: u64 =
        stats().map(|stat| stat.utime + stat.stime + (stat.cutime + stat.cstime).cast_unsigned()).sum();
    let reaped = getrusage(UsageWho::RUSAGE_CHILDREN).map(|usage| usage.user_time() + usage.system_time());
    let reaped = reaped.map_or(0.0, |time| time.tv_sec() as f64 + time.tv_usec() as f64 / 1e6);
    let members = stats()
        .filter(|stat| stat.state != 'T')
        .map(|stat| Member { pid: stat.pid, started: stat.starttime });
    (members.collect(), Duration::from_secs_f64(reaped + ticks as f64 / procfs::ticks_per_second() as f64))
}

/// A descendant. Its start time tells it from a later process with the same id.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Member {
    pid: i32,
    started: u64,
}

impl Member {
    pub fn signal(&self, signal: rustix::process::Signal) {
        // The descriptor stays with one process, so the check after opening it covers the signal too.
        let Ok(entry) = fs::File::open(format!("/proc/{}", self.pid)) else { return };
        if Process::new(self.pid)
            .and_then(|process| process.stat())
            .is_ok_and(|stat| stat.starttime == self.started)
        {
            _ = rustix::process::pidfd_send_signal(entry, signal);
        }
    }
}

/// Parsed by hand, because `procfs` fails on the `status` of a process whose name is not UTF-8. A mod could use that
/// to hide its memory.
fn memory(pid: Pid) -> u64 {
    let sum = |file: &str, fields: [&str; 2]| {
        let text = fs::read(format!("/proc/{pid}/{file}")).ok()?;
        let text = String::from_utf8_lossy(&text);
        let kilobytes = text.lines().filter_map(|line| {
            fields
                .iter()
                .find_map(|field| line.strip_prefix(field))?
                .split_whitespace()
                .next()?
                .parse::<u64>()
                .ok()
        });
        Some(kilobytes.sum::<u64>() * 1024)
    };
    // A process can hide the first file, but not the second.
    sum("smaps_rollup", ["Pss:", "SwapPss:"]).or_else(|| sum("status", ["VmRSS:", "VmSwap:"])).unwrap_or(0)
}

/// Calls `libc` directly, because `nix` fails on a real-time signal after it has already reaped the child.
fn wait(pid: libc::pid_t, options: libc::c_int) -> Reaped {
    let mut status = 0;
    // SAFETY: `status` outlives the call, which writes only to it.
    match unsafe { libc::waitpid(pid, &raw mut status, options | libc::__WALL) } {
        0 => Reaped::NoneYet,
        -1 => Reaped::NoChildren,
        pid => Reaped::One(
            Pid::from_raw(pid),
            Exit {
                code: libc::WIFEXITED(status).then(|| libc::WEXITSTATUS(status)),
                signal: libc::WIFSIGNALED(status).then(|| libc::WTERMSIG(status)),
            },
        ),
    }
}

#[derive(Default)]
pub(crate) struct Table {
    children: HashMap<Pid, Vec<Pid>>,
    stats: HashMap<Pid, Stat>,
}

impl Table {
    /// Not every kernel lists a process's children, so all processes are read.
    pub fn read() -> Self {
        let mut table = Self::default();
        for process in procfs::process::all_processes().into_iter().flatten().flatten() {
            let Ok(stat) = process.stat() else { continue };
            let pid = Pid::from_raw(process.pid());
            table.children.entry(Pid::from_raw(stat.ppid)).or_default().push(pid);
            table.stats.insert(pid, stat);
        }
        table
    }

    /// A process that has ended and is not reaped counts, since it still takes a process id.
    pub fn threads_below(&self, ancestor: u32) -> u64 {
        self.stats_below(ancestor).map(|stat| stat.num_threads.cast_unsigned()).sum()
    }

    pub fn resident_below(&self, ancestor: u32) -> u64 {
        self.stats_below(ancestor).map(|stat| stat.rss * procfs::page_size()).sum()
    }

    /// The bytes that the descendants hold, with shared pages divided among their users.
    pub fn memory_below(&self, ancestor: u32) -> u64 {
        self.stats_below(ancestor).map(|stat| memory(Pid::from_raw(stat.pid))).sum()
    }

    pub fn runnable_below(&self, ancestor: u32) -> u64 {
        self.thread_stats_below(ancestor).filter(|stat| stat.state == 'R').count() as u64
    }

    pub fn lower_priority_below(&self, ancestor: u32, niceness: i32) {
        let threads = self.thread_stats_below(ancestor).filter(|stat| stat.nice < niceness.into());
        for thread in threads.filter_map(|stat| rustix::process::Pid::from_raw(stat.pid)) {
            _ = rustix::process::setpriority_process(Some(thread), niceness);
        }
    }

    fn thread_stats_below(&self, ancestor: u32) -> impl Iterator<Item = Stat> {
        let processes = self.stats_below(ancestor).filter_map(|known| {
            Process::new(known.pid)
                .ok()
                .filter(|process| process.stat().is_ok_and(|stat| stat.starttime == known.starttime))
        });
        processes
            .filter_map(|process| process.tasks().ok())
            .flatten()
            .filter_map(|thread| thread.ok()?.stat().ok())
    }

    fn stats_below(&self, ancestor: u32) -> impl Iterator<Item = &Stat> {
        self.descendants(Pid::from_raw(ancestor.cast_signed()))
            .into_iter()
            .filter_map(|pid| self.stats.get(&pid))
    }

    fn descendants(&self, ancestor: Pid) -> Vec<Pid> {
        let mut found = vec![ancestor];
        let mut seen = HashSet::from([ancestor]);
        let mut next = 0;
        while let Some(parent) = found.get(next) {
            let children = self.children.get(parent).into_iter().flatten();
            found.extend(children.filter(|child| seen.insert(**child)));
            next += 1;
        }
        found.split_off(1)
    }
}

#[cfg(test)]
mod tests {
    use std::{
        ffi::OsStr,
        io::Read,
        os::unix::{ffi::OsStrExt, fs::symlink, process::CommandExt},
        process::{Command, Stdio},
    };

    use super::*;

    #[test]
    fn a_name_cannot_forge_a_parent_or_hide_a_process() {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join(OsStr::from_bytes(b"a) S 1 (\xFF"));
        symlink("/bin/sh", &program).unwrap();
        let mut command = Command::new(program);
        command.arg0("sh").args(["-c", "echo; read line"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let pid = Pid::from_raw(child.id().cast_signed());
        let table = Table::read();
        // This closes the shell's input, which ends it.
        child.wait().unwrap();
        assert!(table.children[&Pid::this()].contains(&pid));
        assert_eq!(table.stats[&pid].comm, "a) S 1 (\u{FFFD}");
    }
}
