//! Opens a file that a mod may change at any time, and detects such changes.

use std::{io, io::ErrorKind, path::Path};

use cap_std::fs::{Dir, File, Metadata, MetadataExt, OpenOptions, OpenOptionsExt};
use nix::libc;

/// How many times a file that keeps changing is read.
pub(super) const ATTEMPTS: usize = 5;

/// Anything but a plain file counts as missing: sockets and pipes hold no data.
pub(super) fn open(top: &Dir, path: &Path) -> io::Result<(File, Metadata)> {
    if !top.symlink_metadata(path)?.is_file() {
        return Err(ErrorKind::NotFound.into());
    }
    let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW;
    let file = top.open_with(path, OpenOptions::new().read(true).custom_flags(flags))?;
    let metadata = file.metadata()?;
    if metadata.is_file() { Ok((file, metadata)) } else { Err(ErrorKind::NotFound.into()) }
}

/// Returns a value that changes when the file is written to.
pub(super) fn version(file: &File) -> io::Result<(u64, i64, i64)> {
    file.metadata().map(|metadata| (metadata.len(), metadata.mtime(), metadata.mtime_nsec()))
}
