//! What `/proc` says, read apart from the host's own code.

use std::fs;

/// A field of `/proc/<pid>/status`.
pub fn status(pid: u32, field: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    text.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().into()))
}

pub fn parent(pid: u32) -> Option<u32> {
    status(pid, "PPid")?.parse().ok()
}

/// The pid by which a process knows itself, in its own namespace.
pub fn own_pid(pid: u32) -> u32 {
    status(pid, "NSpid").unwrap().split_whitespace().last().unwrap().parse().unwrap()
}

/// A zombie exists too.
pub fn exists(pid: u32) -> bool {
    status(pid, "State").is_some()
}

/// For a process whose parent has died, so that reaping it is up to the system.
pub fn is_live(pid: u32) -> bool {
    status(pid, "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

pub fn descendants(ancestor: u32) -> Vec<u32> {
    let pids =
        fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let parents: Vec<(u32, u32)> = pids.filter_map(|pid| Some((pid, parent(pid)?))).collect();
    let (mut found, mut next) = (vec![ancestor], 0);
    while let Some(&parent) = found.get(next) {
        found.extend(parents.iter().filter(|(_, of)| *of == parent).map(|(pid, _)| pid));
        next += 1;
    }
    found.split_off(1)
}

/// What its descriptors lead to.
pub fn descriptors(pid: u32) -> Vec<String> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).unwrap();
    entries.filter_map(|entry| Some(fs::read_link(entry.ok()?.path()).ok()?.display().to_string())).collect()
}

pub fn peak_memory_mib(pid: u32) -> u64 {
    status(pid, "VmHWM").unwrap().trim_end_matches(" kB").parse::<u64>().unwrap() / 1024
}
