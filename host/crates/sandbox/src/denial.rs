//! What a mod was refused, and the command that would allow it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use modhost_common::release::{Overrides, overrides};
use modhost_protocol::{
    ModId,
    manifest::{NetworkRule, Policy},
    text::one_line,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{confine::is_always_readable, limits::Limits, logs::InstanceLog};

/// No more than this many are kept for a mod, so that one that tries everything cannot fill its status.
pub(crate) const MAX_DENIALS: usize = 32;
const OPEN_ERRORS: [&str; 4] = ["No such file or directory", "Permission denied", "ENOENT", "EACCES"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Denial {
    Connect(NetworkRule),
    /// The name was not resolved, so the port is not known.
    Resolve(String),
    Read(PathBuf),
    Write(PathBuf),
    /// Each limit has the value that was in force.
    Processes(u32),
    MemoryMb(u64),
    DiskMb(u64),
}

/// Reports an instance's denials in its log.
#[derive(Clone)]
pub struct DenialLog {
    pub log: Arc<InstanceLog>,
    /// `None` for a process whose rules no policy changes, such as a build.
    pub subject: Option<Arc<Subject>>,
}

/// The mod whose denials are reported.
pub struct Subject {
    pub policy: Policy,
    /// Called for a denial that the mod has not had before.
    pub on_new: Box<dyn Fn() + Send + Sync>,
}

impl DenialLog {
    pub fn record(&self, denial: Denial) {
        if let Some(subject) = &self.subject
            && let Some(explanation) = denial.explain(self.log.of_mod.id(), &subject.policy)
            && self.log.record_denial(denial, &explanation)
        {
            (subject.on_new)();
        }
    }
}

impl Denial {
    /// The path that a line of a mod's output says it could not open, if that is there and was not always readable.
    ///
    /// The kernel tells the host nothing of a file that it hides or refuses, and a hidden file seems not to exist.
    pub fn in_output(line: &str) -> Option<Self> {
        let is_write = line.contains("Read-only file system") || line.contains("EROFS");
        if !is_write && !OPEN_ERRORS.iter().any(|phrase| line.contains(phrase)) {
            return None;
        }
        let words = line.split([' ', '\'', '"', '`', ',']).map(|word| Path::new(word.trim_end_matches(':')));
        let path = words.rev().find(|path| path.is_absolute() && path.parent().is_some())?;
        if is_write {
            return path.ancestors().find_map(|above| above.canonicalize().ok()).map(Self::Write);
        }
        path.canonicalize()
            .ok()
            .filter(|path| !is_always_readable(path) && !path.starts_with("/proc"))
            .map(Self::Read)
    }

    pub fn path(&self) -> Option<&Path> {
        if let Self::Read(path) | Self::Write(path) = self { Some(path) } else { None }
    }

    /// Says what was refused and how to allow it. `None` if `policy` has been changed to allow it.
    pub fn explain(&self, id: &ModId, policy: &Policy) -> Option<String> {
        let (what, key, value) = self.remedy(policy)?;
        Some(one_line(&format!("{what}; to allow that, run: {}", overrides::command(id, key, &value))))
    }

    /// Explains each. A list replaces the one before, so one more command allows all that have a key in common.
    pub fn explain_all(denials: &[Self], id: &ModId, policy: &Policy) -> Vec<String> {
        let mut widened = policy.clone();
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for denial in denials {
            let Some((_, key, value)) = denial.remedy(&widened) else { continue };
            Overrides::of(key, value.clone()).apply_to(&mut widened);
            by_key.entry(key).or_default().push(value);
        }
        let together = by_key.iter().filter_map(|(key, values)| {
            let [_, .., all] = &values[..] else { return None };
            Some(one_line(&format!(
                "to allow all of these that need `{key}`, run: {}",
                overrides::command(id, key, all)
            )))
        });
        denials.iter().filter_map(|denial| denial.explain(id, policy)).chain(together).collect()
    }

    /// What was refused, and the key and value that allow it.
    fn remedy(&self, policy: &Policy) -> Option<(String, &'static str, Value)> {
        let permissions = &policy.permissions;
        let limits = Limits::of(policy);
        let with_rule = |rule: NetworkRule| {
            let mut network = permissions.network.clone();
            network.add(rule);
            ("permissions.network", network.to_json())
        };
        let (what, (key, value)): (String, (&str, Value)) = match self {
            Self::Connect(rule) if !permissions.network.0.contains(rule) && !is_allowed(rule, policy) => {
                (format!("it may not {}", rule.in_words()), with_rule(rule.clone()))
            }
            Self::Resolve(name)
                if !permissions.network.allows_any_name()
                    && permissions.network.ports_for_name(name).next().is_none() =>
            {
                (format!("it may not look up {name}"), with_rule(NetworkRule::to(name, 443)?))
            }
            Self::Read(path)
                if !permissions
                    .read
                    .iter()
                    .chain(&permissions.write)
                    .any(|granted| path.starts_with(granted)) =>
            {
                let paths = permissions.read.iter().chain([path]).map(|path| path.to_string_lossy());
                (format!("it may not read {}", path.display()), ("permissions.read", paths.collect()))
            }
            Self::Write(path) if !permissions.write.iter().any(|granted| path.starts_with(granted)) => {
                let paths = permissions.write.iter().chain([path]).map(|path| path.to_string_lossy());
                (
                    format!("it may not change or connect to {}", path.display()),
                    ("permissions.write", paths.collect()),
                )
            }
            Self::Processes(limit) if limits.processes <= *limit => (
                format!("it was at or near its limit of {limit} processes and threads"),
                ("processes", json!(u64::from(*limit) * 2)),
            ),
            Self::MemoryMb(limit) if limits.memory_mb() <= *limit => {
                (format!("it went past its limit of {limit} MiB of memory"), ("memoryMb", json!(limit * 2)))
            }
            Self::DiskMb(limit) if limits.disk_mb.is_some_and(|now| now <= *limit) => {
                (format!("it went past its limit of {limit} MiB on disk"), ("diskMb", json!(limit * 2)))
            }
            _ => return None,
        };
        Some((what, key, value))
    }
}

/// `*:*` does not count, since a name that was refused under it leads to this machine.
fn is_allowed(rule: &NetworkRule, policy: &Policy) -> bool {
    let mut network = policy.permissions.network.clone();
    network.0.retain(|own| *own != NetworkRule::OPEN);
    network.covers(rule)
        || matches!(rule, NetworkRule::Hosts(_, Some(port)) if network.0.contains(&NetworkRule::Port(*port)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_command_allows_all_that_share_a_list() {
        let denials = [
            Denial::Resolve("a.example".into()),
            Denial::Processes(1024),
            Denial::Resolve("b.example".into()),
        ];
        let lines = Denial::explain_all(&denials, &"m".parse().unwrap(), &Policy::default());
        assert_eq!(lines.len(), 4);
        assert!(
            lines[2].ends_with(r#"'["b.example:443"]'"#)
                && lines[3].ends_with(r#"'["a.example:443","b.example:443"]'"#)
        );
    }

    #[test]
    fn a_path_in_an_error_counts_only_if_it_exists() {
        let folder = tempfile::tempdir().unwrap();
        let there = folder.path().canonicalize().unwrap();
        let of = |line: &str| Denial::in_output(&line.replace("THERE", there.to_str().unwrap()));
        assert_eq!(of("/bin/cat: THERE: No such file or directory"), Some(Denial::Read(there.clone())));
        assert_eq!(
            of("Error: EROFS: read-only file system, open 'THERE/new'"),
            Some(Denial::Write(there.clone()))
        );
        for line in ["ENOENT: open 'THERE/absent'", "reading THERE", "/bin/sh: Permission denied"] {
            assert_eq!(of(line), None, "{line}");
        }
    }

    #[test]
    fn the_command_of_a_denial_ends_it() {
        let id = "m".parse().unwrap();
        for (denial, key, value) in [
            (
                Denial::Connect("localhost:80".parse().unwrap()),
                "permissions.network",
                json!(["a.example:1", "localhost:80"]),
            ),
            (Denial::Connect(NetworkRule::OPEN), "permissions.network", json!(["a.example:1", "*:*"])),
            (
                Denial::Resolve("b.example".into()),
                "permissions.network",
                json!(["a.example:1", "b.example:443"]),
            ),
            (Denial::Read("/a".into()), "permissions.read", json!(["/a"])),
            (Denial::Write("/it's".into()), "permissions.write", json!(["/it's"])),
            (Denial::Processes(1024), "processes", json!(2048)),
            (Denial::MemoryMb(10), "memoryMb", json!(20)),
            (Denial::DiskMb(5), "diskMb", json!(10)),
        ] {
            let mut policy = Policy::default();
            policy.apply(
                "",
                &json!({"permissions": {"network": ["a.example:1"]}, "memoryMb": 10, "diskMb": 5}),
            );
            let explanation = denial.explain(&id, &policy).unwrap();
            assert!(explanation.ends_with(&overrides::command(&id, key, &value)), "{explanation}");
            Overrides::of(key, value).apply_to(&mut policy);
            assert_eq!(denial.explain(&id, &policy), None);
        }
    }
}
