//! Turns what an instance needs into the paths that it is granted.

use std::{
    env,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use modhost_protocol::{manifest, manifest::Permissions};

use super::{Confinement, Network, kernel::Kernel};
use crate::program;

const SYSTEM: [&str; 17] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/etc",
    "/nix/store",
    // Often a link into `/run`.
    "/etc/resolv.conf",
    "/dev/urandom",
    "/dev/random",
    "/dev/zero",
    // Runtimes size their thread pools and heaps by these.
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/proc/stat",
    "/sys/devices/system/cpu",
];
/// Programs that run whichever interpreter `PATH` leads to.
const LAUNCHERS: [&str; 7] = ["sh", "bash", "dash", "env", "uv", "uvx", "npx"];
const INTERPRETERS: [&str; 4] = ["python3", "python", "node", "uv"];

pub struct Needs<'a> {
    pub permissions: &'a Permissions,
    pub release: &'a Path,
    /// What the host has made for it to read and run, such as its installed dependencies.
    pub prepared: Vec<PathBuf>,
    /// Its data and temporary folders.
    pub own_folders: [&'a Path; 2],
    pub socket: &'a Path,
    /// The program and its interpreters, as they were found.
    pub programs: &'a [PathBuf],
    pub search_path: &'a OsStr,
    /// Certificates and folders of packages that the host's own settings name.
    pub named_by_host: Vec<PathBuf>,
    /// Real paths that no grant may open up.
    pub private: &'a [PathBuf],
}

impl Needs<'_> {
    pub fn confinement(&self) -> Confinement {
        let own_folders = self.own_folders.map(|folder| folder.canonicalize().unwrap_or(folder.into()));
        let writable = self.permissions.write.iter().filter_map(|path| path.canonicalize().ok());
        let own_code = self.prepared.iter().cloned().chain([self.release.into()]);
        let controlled: Vec<_> = writable.chain(own_folders.clone()).chain(own_code.clone()).collect();
        // A path below a folder that the mod controls grants nothing, since the mod could point it anywhere. Such a
        // path needs no grant anyway.
        let is_fixed = |path: &PathBuf| {
            let mut above = path.ancestors().skip(1).filter_map(|above| above.canonicalize().ok());
            !above.any(|above| controlled.iter().any(|folder| above.starts_with(folder)))
        };
        let programs = self.programs.iter().cloned().chain(self.launched()).filter(is_fixed);
        let declared =
            self.permissions.read.iter().chain(&self.named_by_host).filter(|path| is_fixed(path)).cloned();
        let system = SYSTEM.map(PathBuf::from).into_iter();
        let mut read =
            self.around_private(system.chain(programs.flat_map(|path| installation(&path))).chain(declared));
        let mut write =
            self.around_private(self.permissions.write.iter().filter(|path| is_fixed(path)).cloned());
        read.extend(own_code);
        write.extend(own_folders);
        let network = match &self.permissions.network {
            manifest::Network::None => Network::None,
            manifest::Network::Ports(ports) => Network::Ports(ports.clone()),
            manifest::Network::Any => Network::Any,
        };
        let devices = vec!["/dev/null".into()];
        Confinement { read, write, devices, socket: self.socket.into(), network, kernel: Kernel::running() }
    }

    fn launched(&self) -> Vec<PathBuf> {
        let is_launcher =
            |path: &PathBuf| LAUNCHERS.iter().any(|name| path.file_name() == Some(name.as_ref()));
        let names = INTERPRETERS.iter().filter(|_| self.programs.iter().any(is_launcher));
        names.filter_map(|name| program::find(name, self.release, self.search_path).ok()).collect()
    }

    /// A folder above a private path is granted entry by entry, without it. A path that does not exist grants nothing.
    fn around_private(&self, paths: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
        let mut pending: Vec<_> = paths.filter_map(|path| path.canonicalize().ok()).collect();
        let mut granted = Vec::new();
        while let Some(path) = pending.pop() {
            if self.private.iter().any(|private| path.starts_with(private)) || granted.contains(&path) {
                continue;
            }
            if self.private.iter().any(|private| private.starts_with(&path)) {
                // Links are skipped, since granting a link would grant its target.
                let entries = fs::read_dir(&path).into_iter().flatten().flatten();
                pending.extend(entries.filter(|entry| !entry.path().is_symlink()).map(|entry| entry.path()));
            } else {
                granted.push(path);
            }
        }
        granted
    }
}

pub fn is_always_readable(path: &Path) -> bool {
    SYSTEM.iter().chain(&["/dev/null"]).any(|system| path.starts_with(system))
}

/// Whether `path`, once its links are followed, is in one of the private paths.
pub fn reaches_into(path: &Path, private: &[PathBuf]) -> bool {
    let real = path
        .ancestors()
        .find_map(|above| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?)));
    real.is_some_and(|real| private.iter().any(|private| real.starts_with(private)))
}

/// The program, and the folders that were installed with it: for the name that it was found by, and for its target.
fn installation(program: &Path) -> Vec<PathBuf> {
    let mut paths = vec![program.to_path_buf()];
    for name in [Some(program.to_path_buf()), program.canonicalize().ok()].into_iter().flatten() {
        let Some(prefix) = prefix_of(&name) else { continue };
        paths.extend(base_of_virtual_environment(prefix));
        paths.push(prefix.into());
    }
    paths
}

/// The folder above `bin`, if it looks like one product's and not like a person's or a shared one.
fn prefix_of(program: &Path) -> Option<&Path> {
    let folder = program.parent()?;
    let prefix = folder.parent().filter(|_| ["bin", "shims"].iter().any(|name| folder.ends_with(name)))?;
    let holds_a_product = ["lib", "libexec", "versions"].iter().any(|name| prefix.join(name).is_dir());
    let real = prefix.canonicalize().ok()?;
    let shared = env::home_dir().into_iter().chain([env::temp_dir(), "/tmp".into()]);
    let is_shared = real.ends_with(".local")
        || shared.filter_map(|s| s.canonicalize().ok()).any(|s| s.starts_with(&real));
    (holds_a_product && !is_shared).then_some(prefix)
}

fn base_of_virtual_environment(prefix: &Path) -> Option<PathBuf> {
    let settings = fs::read_to_string(prefix.join("pyvenv.cfg")).ok()?;
    let (_, home) =
        settings.lines().filter_map(|line| line.split_once('=')).find(|(key, _)| key.trim() == "home")?;
    prefix_of(&Path::new(home.trim()).join("python")).map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(paths: &[&str]) -> (tempfile::TempDir, PathBuf) {
        let top = tempfile::tempdir().unwrap();
        paths.iter().for_each(|path| fs::create_dir_all(top.path().join(path)).unwrap());
        let real = top.path().canonicalize().unwrap();
        (top, real)
    }

    #[test]
    fn a_folder_above_the_root_is_granted_without_it() {
        let (_keep, top) = tree(&["a/root/releases", "a/sibling", "b"]);
        std::os::unix::fs::symlink("/", top.join("everything")).unwrap();
        std::os::unix::fs::symlink(top.join("a/root"), top.join("b/link")).unwrap();
        let private = [top.join("a/root")];
        let needs = Needs {
            permissions: &Permissions::default(),
            release: &top,
            prepared: Vec::new(),
            own_folders: [&top, &top],
            socket: &top,
            programs: &[],
            search_path: "".as_ref(),
            named_by_host: Vec::new(),
            private: &private,
        };
        let mut granted = needs.around_private([top.clone(), top.join("b/link/releases")].into_iter());
        granted.sort();
        assert_eq!(granted, [top.join("a/sibling"), top.join("b")]);
        assert!(reaches_into(&top.join("b/link/not-there-yet"), &private));
        assert!(!reaches_into(&top.join("a"), &private));
    }

    #[test]
    fn an_installation_is_granted_and_a_persons_folder_is_not() {
        let (_keep, top) =
            tree(&["node/bin", "node/lib", ".local/bin", ".local/lib", ".cargo/bin", "venv/lib"]);
        assert_eq!(prefix_of(&top.join("node/bin/node")), Some(&*top.join("node")));
        assert_eq!(prefix_of(&top.join(".local/bin/uv")), None);
        assert_eq!(prefix_of(&top.join(".cargo/bin/tool")), None);
        fs::write(top.join("venv/pyvenv.cfg"), format!("home = {}/node/bin\n", top.display())).unwrap();
        assert!(installation(&top.join("venv/bin/python")).contains(&top.join("node")));
    }
}
