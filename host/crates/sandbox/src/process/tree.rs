//! Process trees, as `/proc` shows them.

use std::{
    collections::{HashMap, HashSet},
    fs,
};

use nix::{
    errno::Errno,
    libc,
    sys::{
        signal::{Signal, kill, killpg},
        wait::{Id, WaitPidFlag, waitid},
    },
    unistd::{Pid, getpgid, getsid},
};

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
/// Only direct children are signalled. Their pids cannot be recycled before this process reaps them, so no signal
/// can reach a stranger.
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
            // A group never spans sessions, and a mod's session holds only its descendants. This outruns a fork bomb.
            if let Ok(group) = getpgid(Some(child))
                && getsid(Some(child)) != getsid(None)
            {
                _ = killpg(group, Signal::SIGKILL);
            }
            wait(child.as_raw(), 0);
        }
    }
}

/// The kernel's own word, since `/proc` may be that of another pid namespace.
fn is_own_child(pid: Pid) -> bool {
    let without_reaping =
        WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT | WaitPidFlag::__WALL;
    waitid(Id::Pid(pid), without_reaping) != Err(Errno::ECHILD)
}

/// Names this process's live descendants. Arguments are left out, since they may hold secrets.
pub(super) fn describe_descendants() -> Vec<String> {
    let table = Table::read();
    let all = table.descendants(Pid::this());
    let live = all.iter().filter_map(|pid| Some(format!("{} (pid {pid})", table.live_names.get(pid)?)));
    let mut described: Vec<_> = live.collect();
    if described.len() > DESCRIBED_LEFTOVERS {
        let more = described.split_off(DESCRIBED_LEFTOVERS).len();
        described.push(format!("{more} more"));
    }
    described
}

/// The bytes that the descendants of each of these processes hold, with shared pages divided among their users.
pub fn memory_below(ancestors: &[u32]) -> Vec<u64> {
    let table = Table::read();
    let total = |ancestor: &u32| {
        table.descendants(Pid::from_raw(ancestor.cast_signed())).into_iter().map(memory).sum()
    };
    ancestors.iter().map(total).collect()
}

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

/// `nix` fails on a real-time signal, after the child is already reaped.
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
struct Table {
    children: HashMap<Pid, Vec<Pid>>,
    live_names: HashMap<Pid, String>,
}

impl Table {
    /// Not every kernel lists a process's children, so all processes are read.
    fn read() -> Self {
        let mut table = Self::default();
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
            let Ok(stat) = fs::read(entry.path().join("stat")) else { continue };
            if let Some((name, state, parent)) = parse_stat(&String::from_utf8_lossy(&stat)) {
                table.children.entry(parent).or_default().push(Pid::from_raw(pid));
                table.live_names.extend((state != "Z").then(|| (Pid::from_raw(pid), name.to_owned())));
            }
        }
        table
    }

    fn descendants(&self, ancestor: Pid) -> Vec<Pid> {
        let (mut found, mut seen, mut next) = (vec![ancestor], HashSet::from([ancestor]), 0);
        while let Some(parent) = found.get(next) {
            let children = self.children.get(parent).into_iter().flatten();
            found.extend(children.filter(|child| seen.insert(**child)));
            next += 1;
        }
        found.split_off(1)
    }
}

/// A process chooses its own name, so the fields are counted from the last parenthesis.
fn parse_stat(stat: &str) -> Option<(&str, &str, Pid)> {
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
    let mut fields = rest.split_whitespace();
    Some((name, fields.next()?, Pid::from_raw(fields.next()?.parse().ok()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_a_parent() {
        assert_eq!(parse_stat("7 (a) S 1 (b) R 42 7 7 0"), Some(("a) S 1 (b", "R", Pid::from_raw(42))));
    }
}
