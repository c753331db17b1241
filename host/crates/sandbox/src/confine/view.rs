//! The file system that a mod with namespaces sees: an empty root, with each granted path mounted at its own place.

use std::{
    collections::{BTreeMap, HashSet},
    env,
    ffi::{CString, OsString},
    fs, io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::{FileTypeExt, symlink},
    },
    path::{Component, Path, PathBuf},
};

use nix::{errno::Errno, libc};
use rustix::{
    fs::{CWD, FileType},
    mount::{
        MountFlags, MoveMountFlags, OpenTreeFlags, mount, mount_bind, mount_remount, move_mount, open_tree,
    },
};
use serde::{Deserialize, Serialize};

use super::{namespaces, system_files};

/// Where the new root is put together. Any folder that every machine has would do.
const STAGING: &str = "/dev";
const SHARED_MEMORY: &str = "/dev/shm";
const TERMINALS: &str = "/dev/pts";
const NEW_TERMINAL: &str = "/dev/ptmx";
const DEVICE_LINKS: [(&str, &str); 4] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];
pub(super) const READ_ONLY: u64 = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NODEV;
const PLAIN: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);
/// As many links as the kernel follows in one path.
const MAX_LINKS: usize = 40;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct View {
    /// In this order, a folder comes before what is in it.
    mounts: BTreeMap<PathBuf, Mount>,
    links: BTreeMap<PathBuf, PathBuf>,
    /// What root may read in `/proc` and others may not.
    masked: Vec<PathBuf>,
    has_own_shared_memory: bool,
    has_own_terminals: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Mount {
    ReadOnly,
    /// A device can be written through a read-only mount, but its mode and times cannot be changed.
    Device,
    Writable,
    /// The mount that the host has made of `/etc`.
    PublicEtc,
}

impl View {
    /// `read` and `write` are real paths. `names` are the paths by which programs know them, which may have links.
    pub fn new<'a>(
        read: impl Iterator<Item = &'a Path>,
        write: &[PathBuf],
        names: impl Iterator<Item = &'a Path>,
    ) -> Self {
        let is_device = |path: &Path| {
            path.starts_with("/dev")
                && path.metadata().is_ok_and(|found| {
                    found.file_type().is_char_device() || found.file_type().is_block_device()
                })
        };
        let kind = |path: &Path, otherwise| {
            (path.to_owned(), if is_device(path) { Mount::Device } else { otherwise })
        };
        let read = read.map(|path| kind(path, Mount::ReadOnly));
        let all: BTreeMap<_, _> = read.chain(write.iter().map(|path| kind(path, Mount::Writable))).collect();
        let is_needed = |path: &Path, mount: Mount| {
            let mut above = path.ancestors().skip(1).filter_map(|above| all.get(above));
            let is_covered = above.any(|&above| above == Mount::Writable || above == mount);
            !is_covered
                && !path.starts_with("/proc")
                && !path.starts_with(TERMINALS)
                && path != Path::new(NEW_TERMINAL)
        };
        let mounts = all.iter().filter(|(path, mount)| is_needed(path, **mount));
        let mut links = BTreeMap::from(DEVICE_LINKS.map(|(link, target)| (link.into(), target.into())));
        names.filter(|name| !all.contains_key(*name)).for_each(|name| add_links(name, &mut links));
        let may_write = |path: &str| write.iter().any(|granted| Path::new(path).starts_with(granted));
        let has_own_terminals = may_write(TERMINALS);
        if has_own_terminals {
            links.insert(NEW_TERMINAL.into(), "pts/ptmx".into());
        }
        links.retain(|link, _| {
            !link.ancestors().any(|above| all.contains_key(above) && above != Path::new(NEW_TERMINAL))
        });
        Self {
            mounts: mounts.map(|(path, mount)| (path.clone(), *mount)).collect(),
            links,
            masked: system_files::private_in_proc().to_vec(),
            has_own_shared_memory: !may_write(SHARED_MEMORY),
            has_own_terminals,
        }
    }

    /// The settings of an empty network namespace are not the machine's.
    pub fn leave_network_unmasked(&mut self) {
        self.masked.retain(|path| !path.starts_with("/proc/sys/net"));
    }

    pub fn use_public_etc(&mut self) {
        self.mounts.insert(system_files::ETC.into(), Mount::PublicEtc);
    }

    pub fn own_writable(&self) -> impl Iterator<Item = &Path> {
        let own = [(self.has_own_shared_memory, SHARED_MEMORY), (self.has_own_terminals, TERMINALS)];
        own.into_iter().filter(|(is_own, _)| *is_own).map(|(_, path)| Path::new(path))
    }

    /// Builds the new root, which becomes the working folder.
    pub fn build(&self, memory_mb: u64, mut public_etc: Option<OwnedFd>) -> io::Result<()> {
        // All are taken first, so that none has the new root in it.
        let mut trees = Vec::new();
        for (path, &kind) in &self.mounts {
            let tree = match kind {
                Mount::ReadOnly => clone_tree(path, READ_ONLY, None),
                Mount::Device => clone_tree(path, libc::MOUNT_ATTR_RDONLY, None),
                Mount::Writable => clone_tree(path, 0, None),
                Mount::PublicEtc => public_etc.take().ok_or(io::ErrorKind::InvalidInput.into()),
            };
            match tree {
                Ok(tree) => trees.push((path, tree)),
                // A path that is gone, or that this user cannot reach, grants nothing.
                Err(error)
                    if [io::ErrorKind::NotFound, io::ErrorKind::PermissionDenied].contains(&error.kind()) => {
                }
                Err(error) => return Err(failed("mount", path, &error)),
            }
        }
        mount(c"tmpfs", STAGING, c"tmpfs", PLAIN, c"mode=755")?;
        env::set_current_dir(STAGING)?;
        let mut folders = Folders::default();
        let mut attach_all = |trees: Vec<(&PathBuf, OwnedFd)>| {
            trees.iter().try_for_each(|(path, tree)| {
                attach(tree, relative(path), &mut folders).map_err(|error| failed("mount", path, &error))
            })
        };
        // The instance's own mounts go over a granted `/dev`, and under what is granted in `/dev/shm`.
        let (inner, outer) = trees.into_iter().partition(|(path, _)| path.starts_with(SHARED_MEMORY));
        attach_all(outer)?;
        self.mount_own(memory_mb)?;
        attach_all(inner)?;
        for (link, target) in &self.links {
            let made = folders.make_parent(relative(link)).and_then(|()| symlink(target, relative(link)));
            made.map_err(|error| failed("link", link, &error))?;
        }
        Ok(())
    }

    fn mount_own(&self, memory_mb: u64) -> io::Result<()> {
        let mount_at = |path: &str, kind, flags, options: String| {
            let path = relative(path.as_ref());
            fs::create_dir_all(path)?;
            io::Result::Ok(mount(kind, path, kind, flags | MountFlags::NOSUID, &*CString::new(options)?)?)
        };
        if self.has_own_shared_memory {
            mount_at(SHARED_MEMORY, c"tmpfs", MountFlags::NODEV, format!("mode=700,size={memory_mb}m"))?;
        }
        if self.has_own_terminals {
            mount_at(TERMINALS, c"devpts", MountFlags::NOEXEC, "ptmxmode=600".into())?;
        }
        fs::create_dir_all("proc")?;
        namespaces::mount_proc(c"proc")?;
        for path in self.masked.iter().map(|path| relative(path)) {
            match mount_bind(c"dev/null", path) {
                Err(rustix::io::Errno::NOTDIR) => mount(c"tmpfs", path, c"tmpfs", MountFlags::RDONLY, None)?,
                // It has gone since the scan.
                Err(rustix::io::Errno::NOENT) if !path.exists() => {}
                masked => masked?,
            }
        }
        Ok(())
    }
}

/// Makes the working folder the root, and read-only.
pub(super) fn enter() -> io::Result<()> {
    namespaces::switch_root()?;
    Ok(mount_remount(c"/", PLAIN | MountFlags::BIND | MountFlags::RDONLY, c"")?)
}

/// Notes each link that resolving `name` follows.
fn add_links(name: &Path, links: &mut BTreeMap<PathBuf, PathBuf>) {
    let mut rest = name.to_owned();
    for _ in 0..MAX_LINKS {
        let mut real = PathBuf::new();
        let mut parts = rest.components();
        let found = parts.by_ref().find_map(|part| {
            if part == Component::ParentDir {
                real.pop();
            } else {
                real.push(part);
            }
            real.parent().and_then(|_| fs::read_link(&real).ok())
        });
        let Some(target) = found.filter(|_| !real.starts_with("/proc")) else { return };
        rest = real.with_file_name("").join(&target).join(parts.as_path());
        links.insert(real, target);
    }
}

/// Copies a mount with all below it, and sets `MOUNT_ATTR_*` on the copy. `id_map` is a user namespace.
pub(super) fn clone_tree(path: &Path, attributes: u64, id_map: Option<&fs::File>) -> io::Result<OwnedFd> {
    let flags =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let tree = open_tree(CWD, path, flags | OpenTreeFlags::AT_SYMLINK_NOFOLLOW)?;
    if attributes == 0 {
        return Ok(tree);
    }
    let attr_set = attributes | id_map.map_or(0, |_| libc::MOUNT_ATTR_IDMAP);
    let userns_fd = id_map.map_or(0, |file| file.as_raw_fd().cast_unsigned().into());
    // Private, or what is later mounted below it on the machine would appear here, and be writable.
    let attributes = libc::mount_attr { attr_set, attr_clr: 0, propagation: libc::MS_PRIVATE, userns_fd };
    let whole_tree = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: the kernel reads the empty string and one `mount_attr` of the given size, which outlive the call.
    Errno::result(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            whole_tree,
            &raw const attributes,
            size_of_val(&attributes),
        )
    })?;
    Ok(tree)
}

fn attach(tree: &OwnedFd, place: &Path, folders: &mut Folders) -> io::Result<()> {
    folders.make_parent(place)?;
    if FileType::from_raw_mode(rustix::fs::fstat(tree)?.st_mode).is_dir() {
        folders.make(place)?;
    } else if !place.exists() {
        fs::File::create_new(place)?;
    }
    Ok(move_mount(tree, c"", CWD, place, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

/// The folders of the new root that have been made, so that each is made once.
#[derive(Default)]
struct Folders(HashSet<OsString>);

impl Folders {
    fn make(&mut self, path: &Path) -> io::Result<()> {
        if path.as_os_str().is_empty() || !self.0.insert(path.into()) {
            return Ok(());
        }
        self.make_parent(path)?;
        fs::create_dir_all(path)
    }

    fn make_parent(&mut self, path: &Path) -> io::Result<()> {
        path.parent().map_or(Ok(()), |parent| self.make(parent))
    }
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

fn failed(verb: &str, path: &Path, error: &io::Error) -> io::Error {
    io::Error::other(format!("cannot {verb} {} in its namespace: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_link_on_the_way_to_a_granted_path_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        ["a", "real/inner"].iter().for_each(|path| fs::create_dir_all(top.join(path)).unwrap());
        let links = [("a/first", "../second"), ("second", "real"), ("real/last", "inner"), ("loop", "loop")];
        links.iter().for_each(|(link, target)| symlink(target, top.join(link)).unwrap());
        let mut found = BTreeMap::new();
        ["a/first/last", "loop"].iter().for_each(|name| add_links(&top.join(name), &mut found));
        assert_eq!(found, links.map(|(link, target)| (top.join(link), target.into())).into());
    }

    #[test]
    fn a_path_has_a_mount_of_its_own_only_if_it_allows_more() {
        let read = ["/r", "/r/inner", "/w/inner", "/proc/stat"].map(Path::new);
        let view = View::new(read.into_iter(), &["/w".into(), "/r/w".into()], [].into_iter());
        let expected = [("/r", Mount::ReadOnly), ("/r/w", Mount::Writable), ("/w", Mount::Writable)];
        assert_eq!(view.mounts, expected.map(|(path, mount)| (path.into(), mount)).into());
    }
}
