//! File descriptors: passing them over a Unix socket, and keeping a path by one.

use std::{
    ffi::OsString,
    fs::File,
    io,
    io::{IoSlice, IoSliceMut},
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd, RawFd},
        unix::fs::OpenOptionsExt,
    },
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    libc,
    sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg},
};

/// A path that stays usable after this process has moved into a root that lacks it.
pub(crate) struct HeldPath {
    folder: File,
    name: OsString,
}

impl HeldPath {
    pub fn new(path: &Path) -> io::Result<Self> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        Ok(Self { folder: pin(folder)?, name: name.into() })
    }

    pub fn get(&self) -> PathBuf {
        path_to(&self.folder).join(&self.name)
    }
}

/// Opens a path only to name its file, which needs no right to read it.
pub(crate) fn pin(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_PATH).open(path)
}

/// A path that leads to this very file, whatever is renamed meanwhile.
pub(crate) fn path_to(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Sends the descriptors in a message of one byte.
pub(crate) fn send(socket: RawFd, byte: u8, descriptors: &[RawFd], flags: MsgFlags) -> io::Result<()> {
    sendmsg::<()>(socket, &[IoSlice::new(&[byte])], &[ControlMessage::ScmRights(descriptors)], flags, None)?;
    Ok(())
}

/// Returns the byte of one message and its descriptors, four at most, or `None` once the other end has closed.
pub(crate) fn receive(socket: RawFd) -> io::Result<Option<(u8, Vec<OwnedFd>)>> {
    let mut byte = [0];
    let mut space = nix::cmsg_space!([RawFd; 4]);
    let mut data = [IoSliceMut::new(&mut byte)];
    let message = match recvmsg::<()>(socket, &mut data, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC) {
        Ok(message) if message.bytes > 0 => message,
        Ok(_) | Err(Errno::ECONNRESET) => return Ok(None),
        Err(errno) => return Err(errno.into()),
    };
    let received = message.cmsgs()?.flat_map(|control| match control {
        ControlMessageOwned::ScmRights(descriptors) => descriptors,
        _ => Vec::new(),
    });
    // SAFETY: the kernel has just opened these descriptors for this process, and nothing else owns them.
    let descriptors = received.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }).collect();
    Ok(Some((byte[0], descriptors)))
}
