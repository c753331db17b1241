//! Turns what an instance needs into the paths that it is granted.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use modhost_protocol::manifest::{Network, Permissions};

use super::{Confinement, kernel::Kernel, public_etc, system_files, system_files::ETC, view::View};
use crate::program;

const SYSTEM: [&str; 17] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
    // Often a link into `/run`.
    "/etc/resolv.conf",
    "/dev/urandom",
    "/dev/random",
    "/dev/zero",
    "/dev/null",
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
    /// Its data, cache and temporary folders.
    pub own_folders: &'a [&'a Path],
    pub socket: &'a Path,
    /// The program and its interpreters, as they were found.
    pub programs: &'a [PathBuf],
    pub search_path: &'a OsStr,
    /// Certificates and folders of packages that the host's own settings name.
    pub named_by_host: Vec<PathBuf>,
    /// The host's proxy and mirrors, and the local addresses in a server's entry.
    pub named_by_operator: Network,
    /// Real paths that no grant may open up.
    pub private: &'a [PathBuf],
}

impl Needs<'_> {
    pub fn confinement(&self) -> Confinement {
        let real = |path: &Path| path.canonicalize().unwrap_or(path.into());
        let own_folders = Vec::from_iter(self.own_folders.iter().map(|folder| real(folder)));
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
        let to_read =
            Vec::from_iter(system.chain(programs.flat_map(|path| installation(&path))).chain(declared));
        let to_write = Vec::from_iter(self.permissions.write.iter().filter(|path| is_fixed(path)).cloned());
        let mut links = Vec::new();
        let mut read =
            self.around_private(to_read.iter().filter_map(|path| path.canonicalize().ok()), &mut links);
        let mut write =
            self.around_private(to_write.iter().filter_map(|path| path.canonicalize().ok()), &mut links);
        read.extend(own_code.clone().map(|path| real(&path)));
        write.extend(own_folders);
        let socket = real(self.socket);
        let kernel = Kernel::running();
        let may_use_public_etc = kernel.namespaces && self.needs_only_public_etc(&read, &write);
        let public_etc = may_use_public_etc.then(public_etc::mount).flatten();
        let scan = public_etc.is_none().then(system_files::etc);
        let whole = [ETC.into()];
        let in_etc = match &scan {
            Some(scan) => self.around_private(scan.public.iter().cloned(), &mut links),
            None => whole.to_vec(),
        };
        let mut view = kernel.namespaces.then(|| {
            let (etc, etc_links) = match &scan {
                Some(scan) if kernel.landlock == 0 => (&in_etc[..], &scan.links[..]),
                // One mount is quicker than many, and Landlock guards what is private in it.
                _ => (&whole[..], &[][..]),
            };
            let shown = read.iter().chain(etc).chain([&socket]).map(PathBuf::as_path);
            let own_code = Vec::from_iter(own_code);
            let names = [&to_read[..], &to_write, &own_code, &links, etc_links]
                .into_iter()
                .flatten()
                .map(PathBuf::as_path);
            View::new(shown, &write, names.chain(self.own_folders.iter().copied()).chain([self.socket]))
        });
        if let Some(view) = view.as_mut().filter(|_| public_etc.is_some()) {
            view.use_public_etc();
        }
        if let Some(view) = view.as_mut().filter(|_| self.permissions.network.is_closed()) {
            view.leave_network_unmasked();
        }
        read.extend(in_etc);
        let network = self.permissions.network.clone();
        Confinement {
            read,
            write,
            socket,
            network,
            named_by_operator: self.named_by_operator.clone(),
            view,
            public_etc,
            kernel,
        }
    }

    /// Whether the mod is to have exactly what everyone may read there, no more and no less.
    fn needs_only_public_etc(&self, read: &[PathBuf], write: &[PathBuf]) -> bool {
        let overlaps = |path: &&PathBuf| path.starts_with(ETC) || path.parent().is_none();
        let is_public_file = |path: &PathBuf| path.is_file() && system_files::is_public(path);
        write.iter().chain(self.private).find(overlaps).is_none()
            && read.iter().filter(overlaps).all(is_public_file)
    }

    fn launched(&self) -> Vec<PathBuf> {
        let is_launcher =
            |path: &PathBuf| LAUNCHERS.iter().any(|name| path.file_name() == Some(name.as_ref()));
        let names = INTERPRETERS.iter().filter(|_| self.programs.iter().any(is_launcher));
        names.filter_map(|name| program::find(name, self.release, self.search_path).ok()).collect()
    }

    /// Takes real paths. A folder above a private path is granted entry by entry, without it, and its links are added to `links`.
    fn around_private(&self, paths: impl Iterator<Item = PathBuf>, links: &mut Vec<PathBuf>) -> Vec<PathBuf> {
        let mut pending: BTreeSet<_> = paths.collect();
        let mut granted = Vec::new();
        while let Some(path) = pending.pop_first() {
            if self.private.iter().any(|private| path.starts_with(private)) {
                continue;
            }
            if self.private.iter().any(|private| private.starts_with(&path)) {
                // Links are skipped, since granting a link would grant its target.
                let entries = fs::read_dir(&path).into_iter().flatten().flatten();
                let (found, others): (Vec<_>, Vec<_>) =
                    entries.map(|entry| entry.path()).partition(|path| path.is_symlink());
                links.extend(found);
                pending.extend(others);
            } else {
                granted.push(path);
            }
        }
        granted
    }
}

pub fn is_always_readable(path: &Path) -> bool {
    SYSTEM.iter().any(|system| path.starts_with(system))
        || (path.starts_with(ETC) && system_files::is_public(path))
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
            own_folders: &[],
            socket: &top,
            programs: &[],
            search_path: "".as_ref(),
            named_by_host: Vec::new(),
            named_by_operator: Network::default(),
            private: &private,
        };
        let mut links = Vec::new();
        let granted =
            needs.around_private([top.clone(), top.join("a/root/releases")].into_iter(), &mut links);
        assert_eq!(links, [top.join("everything")]);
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
