//! What a server's command needs of this machine, and which of that confinement will keep from it.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsStr,
    fs,
    path::{Component, Path, PathBuf},
};

use modhost_common::release::overrides;
use modhost_protocol::{ModId, manifest::Permissions};
use modhost_sandbox::confine;
use serde_json::json;

use super::{DefinitionContext, ServerSpec, launcher::is_script, secrecy::looks_secret};

const DATABASE_EXTENSIONS: [&str; 4] = ["db", "duckdb", "sqlite", "sqlite3"];
const PROJECT_FILES: [&str; 5] =
    ["deno.json", "Gemfile", "package.json", "pyproject.toml", "requirements.txt"];
/// Words in the names of servers that keep a sign-in or a browser in the home folder.
const HOME_USERS: [&str; 12] = [
    "aws",
    "awslabs",
    "azure",
    "gcloud",
    "gdrive",
    "gmail",
    "k8s",
    "kubectl",
    "kubernetes",
    "playwright",
    "puppeteer",
    "ssh",
];
const DOCKER_SOCKET: &str = "/var/run/docker.sock";

#[derive(Default)]
pub(super) struct Needs {
    /// What it is granted.
    pub read: BTreeSet<PathBuf>,
    pub write: BTreeSet<PathBuf>,
    pub lacks: Vec<String>,
    lacks_read: BTreeSet<PathBuf>,
    lacks_write: BTreeSet<PathBuf>,
    lacks_all: bool,
    /// What the operator's overrides allow it.
    allowed: Permissions,
}

/// A server runs in a folder of its own, so each word that names a file from `base`, or from `~`, is made absolute.
pub fn anchored(word: &str, base: Option<&Path>) -> String {
    let from_home = (word == "~" || word.starts_with("~/"))
        .then(|| Some(env::home_dir()?.join(word[1..].trim_start_matches('/'))))
        .flatten();
    let is_plainly_a_path = word.starts_with("./") || word.starts_with("../");
    let from_base = base.map(|base| base.join(word)).filter(|path| {
        is_plainly_a_path || (word.contains(['/', '.']) && !word.starts_with('/') && path.exists())
    });
    from_home
        .or(from_base)
        .and_then(|path| tidy(&path).to_str().map(Into::into))
        .unwrap_or_else(|| word.into())
}

fn tidy(path: &Path) -> PathBuf {
    let goes_up = path.components().any(|part| part == Component::ParentDir);
    goes_up.then(|| path.canonicalize().ok()).flatten().unwrap_or_else(|| path.components().collect())
}

pub(super) fn of(spec: &ServerSpec, DefinitionContext { private, allowed, .. }: &DefinitionContext) -> Needs {
    let mut needs = Needs {
        read: spec.read.iter().chain(&spec.cwd).map(|path| tidy(path)).collect(),
        write: spec.write.iter().map(|path| tidy(path)).collect(),
        allowed: allowed.clone(),
        ..Needs::default()
    };
    let is_grantable =
        |path: &PathBuf| !confine::reaches_into(path, private) && !confine::is_always_readable(path);
    let program = Path::new(&spec.command[0]);
    let scripts = spec
        .command
        .iter()
        .map(Path::new)
        .filter(|path| path.is_absolute() && path.is_file() && (*path == program || is_script(path)));
    // The server's own code is always readable, without the operator having to allow it.
    for script in scripts.map(tidy).filter(is_grantable).collect::<Vec<_>>() {
        let project = project_of(&script);
        let has_siblings = |folder: &&Path| {
            fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .any(|entry| entry.path() != script && entry.path().extension() == script.extension())
        };
        if let Some(folder) = script
            .parent()
            .filter(|_| project.is_none() && is_script(&script) && !needs.can_read(&script))
            .filter(has_siblings)
        {
            needs.lack(
                folder.into(),
                false,
                &format!("the folder {}, if the script imports files from beside it", folder.display()),
            );
        }
        needs.read.extend(Some(project.unwrap_or(script)).filter(|path| !needs.can_read(path)));
    }
    let is_container = program.file_name().is_some_and(|name| name == "docker" || name == "podman");
    // A key in base64 may begin with a slash, and the report must not print it as a folder.
    let values = spec.command.iter().skip(1).filter(|_| !is_container).chain(
        spec.env
            .iter()
            .filter(|(name, value)| {
                !["HOME", "PATH", "TMPDIR"].contains(&name.as_str()) && !looks_secret(name, value)
            })
            .map(|(_, value)| value),
    );
    for path in values.flat_map(|value| named_paths(value)).filter(is_grantable) {
        // A file that is not there yet is one that it will make, and a database keeps its journal beside it.
        let is_written =
            |extension: &OsStr| !path.exists() || DATABASE_EXTENSIONS.iter().any(|known| extension == *known);
        let (path, writes) = match path.parent().filter(|_| path.extension().is_some_and(is_written)) {
            Some(folder) => (folder.to_path_buf(), true),
            None => (path.clone(), !path.is_file()),
        };
        match () {
            () if needs.write.iter().any(|granted| path.starts_with(granted)) => {}
            // What the operator named with `--read` is meant to be read only.
            () if spec.read.iter().any(|granted| path.starts_with(tidy(granted))) => {}
            () if !writes && needs.can_read(&path) => {}
            () if spec.allow_named_paths => {
                _ = if writes { needs.write.insert(path) } else { needs.read.insert(path) }
            }
            () => needs.lack(
                path.clone(),
                writes,
                &format!(
                    "the {} {}{}",
                    if path.is_file() { "file" } else { "folder" },
                    path.display(),
                    if needs.can_read(&path) { ", for writing" } else { "" }
                ),
            ),
        }
    }
    if let Some((home, why)) = env::home_dir()
        .filter(|home| !needs.write.contains(home))
        .and_then(|home| Some((home.clone(), use_of_home(spec, &home)?)))
    {
        needs.lack(home, true, &format!("the real home folder, {why}; it gets an empty one of its own"));
    }
    let is_browser =
        spec.command.iter().any(|word| word.contains("playwright") || word.contains("puppeteer"));
    if is_browser && !confine::Kernel::running().namespaces && !needs.can_read("/proc".as_ref()) {
        needs.lack(
            "/proc".into(),
            false,
            "/proc, which a browser needs, and which shows this machine's processes",
        );
    }
    match program.file_name().and_then(|name| name.to_str()) {
        Some("docker") if !needs.can_read(DOCKER_SOCKET.as_ref()) => needs.lack(
            DOCKER_SOCKET.into(),
            true,
            "Docker's socket, with which it could do all that root can",
        ),
        Some("podman") => {
            needs.lacks.push("the namespaces that Podman makes".into());
            needs.lacks_all = true;
        }
        _ => {}
    }
    needs
}

impl Needs {
    /// A policy's list takes the place of the one before, so it repeats what is already granted.
    pub fn commands(&self, id: &ModId) -> Option<String> {
        let list = |granted: &BTreeSet<PathBuf>, allowed: &[PathBuf], lacking: &BTreeSet<PathBuf>| {
            let all: BTreeSet<_> = granted.iter().chain(allowed).chain(lacking).collect();
            (!lacking.is_empty()).then(|| json!(all))
        };
        let read = list(&self.read, &self.allowed.read, &self.lacks_read);
        let write = list(&self.write, &self.allowed.write, &self.lacks_write);
        let paths = match (read, write) {
            (Some(read), Some(write)) => Some(("permissions", json!({"read": read, "write": write}))),
            (Some(read), None) => Some(("permissions.read", read)),
            (None, write) => write.map(|write| ("permissions.write", write)),
        };
        let sandbox = self.lacks_all.then(|| (overrides::SANDBOX, json!("off")));
        let commands =
            paths.into_iter().chain(sandbox).map(|(key, value)| overrides::command(id, key, &value));
        commands.reduce(|first, second| format!("{first}\n{second}"))
    }

    fn can_read(&self, path: &Path) -> bool {
        self.read.iter().chain(&self.write).any(|granted| path.starts_with(granted))
    }

    fn lack(&mut self, path: PathBuf, writes: bool, what: &str) {
        let allowed = self.allowed.write.iter().chain(self.allowed.read.iter().filter(|_| !writes));
        if allowed.into_iter().any(|granted| path.starts_with(granted)) {
            return;
        }
        if (if writes { &mut self.lacks_write } else { &mut self.lacks_read }).insert(path) {
            self.lacks.push(what.into());
        }
    }
}

/// Finds the paths in a value: alone, after `=`, in a list, or in a `file:` or `sqlite:` URL.
fn named_paths(value: &str) -> Vec<PathBuf> {
    let value =
        value.split_once('=').filter(|(name, _)| !name.contains('/')).map_or(value, |(_, value)| value);
    let value =
        ["file://", "sqlite:///"].iter().find_map(|scheme| value.strip_prefix(scheme)).unwrap_or(value);
    let parts = if Path::new(value).exists() { vec![value] } else { value.split([',', ':']).collect() };
    // `/api` is more likely a URL's path than a folder to be made.
    let is_plausible = |path: &&Path| path.is_absolute() && (path.exists() || path.components().count() > 2);
    parts
        .into_iter()
        .filter(|_| !value.contains("://") && !value.contains('\n'))
        .map(Path::new)
        .filter(is_plausible)
        .map(tidy)
        .collect()
}

/// The folder that holds a script with its dependencies, unless that is a person's or a shared one.
fn project_of(script: &Path) -> Option<PathBuf> {
    let with_dependencies = script.ancestors().filter(|above| above.ends_with("node_modules")).last();
    let project = with_dependencies.or_else(|| {
        script
            .ancestors()
            .skip(1)
            .take(4)
            .find(|above| PROJECT_FILES.iter().any(|name| above.join(name).is_file()))
    })?;
    env::home_dir()
        .into_iter()
        .chain([env::temp_dir()])
        .all(|shared| !shared.starts_with(project))
        .then(|| project.into())
}

fn use_of_home(spec: &ServerSpec, home: &Path) -> Option<&'static str> {
    let mut words = spec
        .command
        .iter()
        .filter(|word| !word.contains(' '))
        .filter_map(|word| word.rsplit('/').next())
        .flat_map(|word| word.split(|c: char| !c.is_ascii_alphanumeric()));
    let has_own_registry = || {
        fs::read_to_string(home.join(".npmrc")).is_ok_and(|text| {
            text.lines().any(|line| {
                line.split('=')
                    .next()
                    .is_some_and(|key| key.trim() == "registry" || key.trim().ends_with(":registry"))
            })
        })
    };
    if spec.env.contains_key("HOME")
        || spec.command.iter().any(|word| word.contains("$HOME") || word.contains(" ~/"))
    {
        Some("which its entry names")
    } else if spec.env.contains_key("AWS_PROFILE") || words.any(|word| HOME_USERS.contains(&word)) {
        Some("where such a server keeps its sign-in or its browser")
    } else {
        (spec.command[0].ends_with("npx") && has_own_registry()).then_some("whose .npmrc names a registry")
    }
}
