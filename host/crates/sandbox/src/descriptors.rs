//! Passes file descriptors over a Unix socket.

use std::{
    io,
    io::{IoSlice, IoSliceMut},
    os::fd::{FromRawFd, OwnedFd, RawFd},
};

use nix::{
    errno::Errno,
    sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg},
};

/// Sends the descriptors in a message of one byte.
pub(crate) fn send(socket: RawFd, descriptors: &[RawFd], flags: MsgFlags) -> io::Result<()> {
    sendmsg::<()>(socket, &[IoSlice::new(&[0])], &[ControlMessage::ScmRights(descriptors)], flags, None)?;
    Ok(())
}

/// Returns the descriptors of one message, four at most, or `None` once the other end has closed.
pub(crate) fn receive(socket: RawFd) -> io::Result<Option<Vec<OwnedFd>>> {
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
    Ok(Some(received.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }).collect()))
}
