//! A mount of `/etc` in which no file has an owner or a group, so that the kernel allows what it allows everyone.
//!
//! Only the machine's root can make one, and root is who could otherwise read the private files there. Unlike a rule
//! for each public file, it costs one mount, and stays right when files are replaced.

use std::{fs, fs::File, io, os::fd::OwnedFd, sync::LazyLock};

use nix::{libc, unistd::geteuid};

use super::{namespaces, system_files::ETC, view};

/// A mount needs a mapping of at least one id. No file has this one.
const UNUSED_ID: &str = "4294967294 4294967294 1";

/// `None` if this user, or a file system under `/etc`, cannot map ids.
pub(super) fn mount() -> Option<OwnedFd> {
    static ID_MAP: LazyLock<Option<File>> = LazyLock::new(|| geteuid().is_root().then(empty_id_map)?.ok());
    view::clone_tree(ETC.as_ref(), view::READ_ONLY, Some(ID_MAP.as_ref()?)).ok()
}

/// The kernel takes a mapping only as a user namespace, and makes that only for a process.
fn empty_id_map() -> io::Result<File> {
    // SAFETY: the child only exits. With no exit signal, an embedding application never sees it.
    let Some(child) = (unsafe { namespaces::fork_into(libc::CLONE_NEWUSER, 0) })? else {
        // SAFETY: it ends the process without running any of the parent's exit handlers.
        unsafe { libc::_exit(0) }
    };
    // Its namespace lasts until it is reaped.
    let mapped = ["uid_map", "gid_map"]
        .iter()
        .try_for_each(|map| fs::write(format!("/proc/{child}/{map}"), UNUSED_ID));
    let namespace = mapped.and_then(|()| File::open(format!("/proc/{child}/ns/user")));
    namespaces::reap(child)?;
    namespace
}
